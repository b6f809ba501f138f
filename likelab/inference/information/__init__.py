"""Observed and expected information, and what is built from them."""
