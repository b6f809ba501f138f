"""Simulating data sets and fitting them again."""
