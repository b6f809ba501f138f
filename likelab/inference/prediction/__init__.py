"""Bands, inverse prediction and cross-validation."""
