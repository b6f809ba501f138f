"""likelab tells you whether a maximum-likelihood fit and its error bars can be trusted.

>>> import likelab as lk
>>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
>>> intervals = lk.intervals(fit)
>>> lk.compare(fit).save("olympics.html")  # doctest: +SKIP
"""

import importlib
import warnings
from typing import TYPE_CHECKING, Any

from likelab.models.errors import DataError, FitWarning, ModelError

if TYPE_CHECKING:
    from likelab import datasets
    from likelab.comparisons import plot
    from likelab.comparisons.comparison import Comparison, compare
    from likelab.comparisons.paper import table
    from likelab.comparisons.selection import select
    from likelab.comparisons.studies import Study, study
    from likelab.inference.batches.fits import Fits
    from likelab.inference.batches.many import fit_many
    from likelab.inference.bayes.nuts import posterior
    from likelab.inference.confidence.hypotheses.likelihood_ratio import lr_test
    from likelab.inference.confidence.surfaces import contour, profile
    from likelab.inference.fitting import fit, loglik, simulate
    from likelab.inference.prediction.bands import predict
    from likelab.inference.prediction.inverse import invert
    from likelab.inference.results import Fit
    from likelab.inference.uncertainty import bias, covariance, intervals
    from likelab.models.distributions.ar1 import AR1
    from likelab.models.distributions.gev import GEV
    from likelab.models.kinds.joint import measured
    from likelab.models.kinds.linear import Gaussian, Linear, Polynomial
    from likelab.models.kinds.model import Curve, Model
    from likelab.models.kinds.regression import Regression

__version__ = "0.1.0"

# Names load on first use, so that `likelab --help` does not wait for JAX.
_HOMES = {
    "comparisons.comparison": ("Comparison", "compare"),
    "comparisons.paper": ("table",),
    "comparisons.selection": ("select",),
    "comparisons.studies": ("Study", "study"),
    "inference.prediction.inverse": ("invert",),
    "inference.fitting": ("fit", "loglik", "simulate"),
    "inference.prediction.bands": ("predict",),
    "inference.results": ("Fit",),
    "inference.batches.many": ("fit_many",),
    "inference.batches.fits": ("Fits",),
    "inference.bayes.nuts": ("posterior",),
    "inference.confidence.hypotheses.likelihood_ratio": ("lr_test",),
    "inference.confidence.surfaces": ("contour", "profile"),
    "inference.uncertainty": ("bias", "covariance", "intervals"),
    "models.kinds.regression": ("Regression",),
    "models.kinds.linear": ("Gaussian", "Linear", "Polynomial"),
    "models.distributions.gev": ("GEV",),
    "models.distributions.ar1": ("AR1",),
    "models.kinds.joint": ("measured",),
    "models.kinds.model": ("Curve", "Model"),
}
_MODULES = {"datasets": "datasets", "plot": "comparisons.plot"}

__all__ = [
    "AR1", "GEV", "Comparison", "Curve", "DataError", "Fit", "FitWarning", "Fits", "Gaussian", "Linear", "Model",
    "ModelError", "Polynomial", "Regression", "Study", "bias", "compare", "contour", "covariance", "datasets", "fit",
    "fit_many", "intervals", "invert", "loglik", "lr_test", "measured", "plot", "posterior", "predict", "profile",
    "select", "simulate", "study", "table",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    home = _MODULES.get(name) or next((module for module, names in _HOMES.items() if name in names), None)
    if home is None:
        raise AttributeError(f"module 'likelab' has no attribute {name!r}")
    # NumPyro adds a warning filter when it is imported, and using likelab should change no global setting.
    with warnings.catch_warnings():
        module = importlib.import_module(f"likelab.{home}")
    globals()[name] = module if name in _MODULES else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
