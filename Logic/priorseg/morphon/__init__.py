"""Morphon registration in any dimension, and its statistical deformation model."""
