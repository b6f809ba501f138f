"""Measurements of likelab's speed and coverage. They are not part of the package."""
