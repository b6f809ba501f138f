"""Warnings that point at the user's own line, however deep the call that raises them."""

import inspect
import warnings

from likelab.models.errors import FitWarning


def warn_user(message: str) -> None:
    """Attribute the warning to whoever made the outermost call into likelab."""
    frame, depth, level = inspect.currentframe(), 1, 1
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("likelab."):
            # NumPy's errstate decorator puts a frame of its own around some of ours.
            wrapped = frame.f_back is not None and frame.f_back.f_globals.get("__name__", "").startswith("numpy.")
            level = depth + 1 + wrapped
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, FitWarning, stacklevel=level)
