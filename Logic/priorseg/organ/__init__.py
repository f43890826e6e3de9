"""Organs by m-reps: training, Bayesian segmentation and studies."""
