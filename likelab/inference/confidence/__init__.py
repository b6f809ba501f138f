"""Confidence intervals, regions and tests."""
