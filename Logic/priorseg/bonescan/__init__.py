"""Whole-body bone scans: paired views, the skeleton model, uptake and hot spots."""
