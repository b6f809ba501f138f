"""Densities and tails that keep their digits and derivatives."""
