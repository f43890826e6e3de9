"""Medial models: atoms, their implied boundary, legality, fitting, statistics and file formats."""
