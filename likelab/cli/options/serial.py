"""--ar1: a curve whose noise is first-order autoregressive."""

import warnings
from typing import Any

import numpy as np

import likelab as lk
from likelab.cli.options.data import Dataset
from likelab.cli.wiring import say
from likelab.models.errors import ModelError
from likelab.models.kinds.base import BaseModel


def with_serial_noise(curve: BaseModel, dataset: Dataset, fixed_rho: Any = None) -> BaseModel:
    """The same mean, with `lk.AR1` noise along x. It starts from the fit that takes the rows as independent."""
    if not curve.returns_mean or len(dataset.predictors) > 1:
        raise ModelError("--ar1 needs a curve or a polynomial in one --x, which is the time, or no --x at all.")
    if unfit := [name for name in ("yerr", "ycov", "xerr") if dataset.arguments.get(name) is not None]:
        raise ModelError(f"--ar1 estimates the noise, so it goes with no --{unfit[0]}.")
    with warnings.catch_warnings(action="ignore"):
        plain = lk.fit(curve, **dataset.arguments)
    layout, (_, fixed, everything) = plain.problem.layout, plain.problem.parameters
    if "rho" in everything.shapes:
        raise ModelError("--ar1 adds a parameter 'rho', which the curve has already. Rename it.")

    rows = np.asarray(dataset.arguments["data"].index)
    times = np.asarray(plain.x if dataset.predictors else rows)
    gaps = np.diff(np.unique(times))
    step = float(np.median(gaps)) if len(gaps) else 1.0
    is_even = np.allclose(np.diff(times), step, rtol=1e-6, atol=0)
    if not (is_even or dataset.predictors):
        raise ModelError("The rows have gaps between them, so --ar1 needs their times. Give --x, and --degree 0.")
    say(f"rho is the correlation at a distance of {f'{step:.6g} in x' if dataset.predictors else 'one row'}.")

    def series(x: Any, **values: Any) -> Any:
        rho, sigma = values.pop("rho"), values[str(curve.noise)]
        mean = curve.observe(x, values, len(rows) if x is None else len(x))
        return lk.AR1(mean, sigma, rho, None if is_even else x / step)

    series.__name__ = f"{curve!r} with AR1 noise"
    usable = np.where(np.isfinite(plain.estimate) & (plain.status == "ok"), plain.estimate, layout.start)
    start = layout.split(usable) | fixed
    bounds = {own.name: (own.low, own.high) for own in everything.parameters}
    # A negative correlation has a meaning only at whole numbers of steps.
    signed = is_even or not (np.diff(np.sort(times) / step) % 1).any()
    model = lk.Model(
        series,
        {name: start[name] for name in everything.shapes} | {"rho": 0.3},
        bounds=bounds | {"rho": (-1 if signed else 0, 1)},
    )
    return model.fix(**fixed, **({} if fixed_rho is None else {"rho": fixed_rho}))
