"""Plots of fits, intervals, posteriors, studies and model choices.

A plot with one panel takes ``ax=`` and returns the Axes. One with several takes ``figure=`` and returns the Figure,
and can draw a single panel on ``ax=``. Given neither, a plot makes a pyplot figure. None calls ``show``.
"""

from likelab.comparisons.plot.criteria import selection
from likelab.comparisons.plot.curves import fit
from likelab.comparisons.plot.drawing.palette import COLOURS
from likelab.comparisons.plot.draws import posterior
from likelab.comparisons.plot.landscapes import likelihood, profile
from likelab.comparisons.plot.misfit import residuals
from likelab.comparisons.plot.posterior_checks import predictive
from likelab.comparisons.plot.ranges import intervals
from likelab.comparisons.plot.replications import study

__all__ = [
    "COLOURS",
    "fit",
    "intervals",
    "likelihood",
    "posterior",
    "predictive",
    "profile",
    "residuals",
    "selection",
    "study",
]
