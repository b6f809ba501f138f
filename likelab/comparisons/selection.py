"""Choosing among models of the same data: information criteria, leave-one-out prediction, and weights."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd

from likelab.comparisons.arguments import listed
from likelab.inference.fitting import fit_problem, level_of, observed
from likelab.inference.prediction.cross_validation import loo
from likelab.inference.runtime.progress import progress
from likelab.inference.solution import MAXIMA
from likelab.models.arrays import quietly
from likelab.models.data import Data
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.base import BaseModel, Bound
from likelab.models.kinds.joint import Subject, bound
from likelab.models.problem import Problem

COLUMNS = ["parameters", "loglik", "aic", "aicc", "bic", "loo", "loo_mse", "loo_method", "weight", "status", "message"]


@quietly
def select(models: Iterable[Subject] | Mapping[Any, Subject], **data: Unpack[Data]) -> pd.DataFrame:
    """Fit each model to the same data, and score it.

    Parameters
    ----------
    models
        A list of models, or a dict whose keys name the rows.
    **data
        As in ``lk.fit``, unless each model is bound to the data already.

    Returns
    -------
    DataFrame
        A row for each model, in the order given. Lower is better in ``aic``, ``aicc``, ``bic`` and ``loo``. ``loo`` is
        minus twice the log-density of each row under the fit to the others, summed; ``loo_mse`` is a curve's mean
        squared error in predicting it. ``weight`` is Akaike's, from ``aicc``. A model with no maximum has its
        ``status`` and ``message``, and NaN for all of those.

    Raises
    ------
    DataError
        If the data cannot be read, or a model cannot take them.
    ModelError
        If ``models`` is empty, or holds something that is not a model.

    Examples
    --------
    >>> models = {degree: lk.Polynomial(degree) for degree in (0, 1)}
    >>> table = lk.select(models, data=lk.datasets.olympics(), x="year", y="seconds")
    >>> table["weight"].round(3).to_dict()
    {0: 0.0, 1: 1.0}
    """
    candidates = listed(models.values() if isinstance(models, Mapping) else models)
    if isinstance(models, BaseModel | Bound) or not candidates:
        raise ModelError("select takes a list of models, such as [lk.Polynomial(1), lk.Polynomial(2)].")
    subjects = [bound(model, data if getattr(model, "takes_x", True) else data | {"x": None}) for model in candidates]
    for subject in subjects[1:]:
        if (
            not observed(subject).equals(observed(subjects[0]))
            or subject.design.sample_size != subjects[0].design.sample_size
        ):
            raise DataError(
                f"{subject.model!r} is not of the same y as {subjects[0].model!r}, so they cannot be compared."
            )
    rows: list[dict[str, Any]] = []
    with progress("Fitting each model", len(candidates)) as advance:
        for subject in subjects:
            response = observed(subject)
            problem = Problem.bind(subject.model, subject.design, level_of(response))
            rows.append({"parameters": problem.size} | _scores(problem, response))
            advance(1)
    names = pd.Series(list(models) if isinstance(models, Mapping) else [repr(subject.model) for subject in subjects])
    repeat = names.groupby(names).cumcount()
    distinct = names.where(repeat == 0, names.astype(str) + " #" + (repeat + 1).astype(str))
    table = pd.DataFrame(rows, pd.Index(distinct, name="model"), COLUMNS)
    # With very few rows no model has a finite AICc.
    criterion = table["aicc" if np.isfinite(table["aicc"]).any() else "aic"]
    odds = np.exp((criterion.min() - criterion) / 2)
    return table.assign(weight=odds / odds.sum())


def _scores(problem: Problem, y: Any) -> dict[str, Any]:
    try:
        fit = fit_problem(problem, y, "auto")
    except (DataError, ModelError) as error:
        return {
            "status": "unidentified" if problem.basis or problem.dof < 0 else "not-converged",
            "message": str(error),
        }
    ending = {"status": fit.status, "message": "" if fit.status == "ok" else fit.message}
    if fit.fitted.solution.cause[0] not in MAXIMA:
        return ending
    size, spare = problem.size, fit.n - problem.size - 1
    aicc = fit.aic + 2 * size * (size + 1) / spare if spare > 0 else np.inf
    return {"loglik": fit.loglik, "aic": fit.aic, "aicc": aicc, "bic": fit.bic} | loo(fit)._asdict() | ending
