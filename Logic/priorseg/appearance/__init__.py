"""Appearance near a boundary: object-relative samples, quantile functions and the image matches."""
