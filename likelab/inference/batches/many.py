"""The public call that fits many data sets."""

from typing import Any, Unpack

import numpy as np
import pandas as pd

from likelab.inference.batches.fits import Fits
from likelab.inference.batches.one_design import OneDesign, Results, column_names
from likelab.inference.batches.own_designs import OwnDesigns
from likelab.inference.display import counted
from likelab.inference.fitting import level_of, observed
from likelab.inference.results import status_column, stderr_method
from likelab.inference.runtime.alerts import warn_user
from likelab.inference.runtime.progress import progress
from likelab.models.data import Data
from likelab.models.errors import ModelError
from likelab.models.kinds.base import BaseModel, Bound
from likelab.models.limits import one_of
from likelab.models.problem import Problem
from likelab.models.stacks import read_arrays, read_long


def fit_many(
    model: BaseModel, *, by: Any = None, missing: str = "raise", method: str = "auto", **data: Unpack[Data]
) -> Fits:
    """Fit one model to many data sets. Each gets the fit that it would get alone.

    Parameters
    ----------
    model, method, **data
        As in ``fit``, but ``y`` is R x N, with a row for each data set. ``x``, ``yerr`` and ``censored`` are those of
        all, or R x N too. Masked values are left out.
    by
        For a long table in place of that: the column that says which data set each row belongs to.
    missing
        ``"drop"`` also leaves out the rows that hold a NaN.

    Returns
    -------
    ``Fits``. A data set that cannot be fitted gets its own status, and disturbs no other.

    Raises
    ------
    DataError, ModelError
        As in ``fit``.

    Examples
    --------
    >>> lk.fit_many(lk.Gaussian(), y=[[1, 2, 6], [2, 4, 9]]).estimate["mu"].tolist()
    [3.0, 5.0]
    >>> lk.fit_many(lk.Polynomial(1), data=lk.datasets.mtcars(), x="wt", y="hp", by="am").n.to_dict()
    {0: 19, 1: 13}
    """
    if not isinstance(model, BaseModel):
        raise ModelError(f"Expected a model, such as lk.Polynomial(1) or lk.Curve(f, start), not {model!r:.200}.")
    one_of("missing", missing, ("raise", "drop"))
    drop, labelled = missing == "drop", data.get("y")
    data, stack = read_arrays(model, data, drop) if by is None else (data, read_long(model, data, by, drop))
    batch: OneDesign | OwnDesigns
    if stack is None:
        subject = Bound(model, *model.read(data, many=True))
        y = observed(subject)
        batch = OneDesign(Problem.bind(model, subject.design, level_of(y)), y, method)
        index = labelled.index if isinstance(labelled, pd.DataFrame) else pd.RangeIndex(len(y))
        n, left_out = np.full(len(y), batch.problem.n), np.zeros(len(y), int)
    else:
        batch, index, n, left_out = OwnDesigns(model, stack, method), stack.index, stack.lengths, stack.missing
        if stack.design.counts is not None:
            n = np.bincount(np.repeat(np.arange(len(n)), n), stack.design.counts, len(n)).astype(int)
    parts = []
    with progress("Fitting", len(index)) as advance:
        for part in batch.results():
            parts.append(part)
            advance(len(part.places))
    found = Results(*map(np.concatenate, zip(*parts, strict=True)))
    if stack is not None:
        found = Results._make(field[np.argsort(found.places)] for field in found)
    problem, status = batch.problem, status_column(found.status).set_axis(index)
    if found.status.any():
        first = index.tolist()[np.argmax(found.status > 0)]
        warn_user(f"Not every fit is ok: {counted(status)}. The fit of one, such as fits.fit({first!r}), says why.")
    values, errors = (
        pd.DataFrame(table, index, column_names(problem), copy=False) for table in (found.values, found.errors)
    )
    columns = {"loglik": found.loglik, "chi2": found.chi2, "n": n, "missing": left_out}
    loglik, chi2, sizes, dropped = (pd.Series(column, index, name=name) for name, column in columns.items())
    return Fits(
        model,
        values,
        errors,
        stderr_method(problem, method),
        loglik,
        status,
        chi2,
        sizes,
        dropped,
        problem.size,
        batch.fit,
    )
