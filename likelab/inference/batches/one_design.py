"""A batch whose data sets share one design, and what is kept of each fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from likelab.inference.estimation import check_support, route_for
from likelab.inference.fitted import Fitted
from likelab.inference.integration.refinement import refined_fit
from likelab.inference.resampling.replicates import task_size
from likelab.inference.results import Fit
from likelab.inference.runtime.batching import in_parallel
from likelab.models.arrays import Floats, Ints, quietly
from likelab.models.problem import Problem
from likelab.models.response import Response


class Results(NamedTuple):
    places: Ints
    values: Floats
    errors: Floats
    loglik: Floats
    status: Ints
    chi2: Floats


def column_names(problem: Problem) -> list[str]:
    return (
        [name for name in problem.names if name != problem.variance_name]
        if problem.model.quantities
        else problem.layout.labels
    )


@quietly
def results_of(places: Ints, fitted: Fitted, n: Any, log_errors: Any) -> Results:
    problem, solution = fitted.problem, fitted.solution
    values, errors = solution.theta, None
    if problem.model.quantities:
        wanted = [k for k, name in enumerate(problem.names) if name != problem.variance_name]
        values, errors = fitted.values[:, wanted], fitted.errors()[:, wanted]
    chi2 = -2 * (solution.loglik + n * np.log(np.sqrt(2 * np.pi) * problem.fixed_noise) + log_errors)
    chi2 = np.maximum(chi2, 0) * (1 if problem.least_squares and not problem.has_noise else np.nan)
    errors = fitted.parameter_errors() if errors is None else errors
    return Results(places, values, errors, solution.loglik, solution.status, chi2)


def fitted_by(problem: Problem, y: Response, method: str, first: int | None = None) -> Fitted:
    route = route_for(problem, method)
    check_support(problem, y, first)
    return refined_fit(problem, y, route)[0]


@dataclass(frozen=True, eq=False)
class OneDesign:
    problem: Problem
    y: Response
    method: str

    def fit(self, place: int) -> Fit:
        return Fit(fitted_by(self.problem, self.y[np.array([place])], self.method))

    def results(self) -> Iterator[Results]:
        problem = self.problem
        size = task_size(problem, route_for(problem, self.method), len(self.y))

        def of_block(begin: int) -> Results:
            fitted = fitted_by(problem, self.y[begin : begin + size], self.method, begin)
            return results_of(begin + np.arange(len(fitted.y)), fitted, problem.n, problem.design.log_errors)

        return in_parallel(of_block, range(0, len(self.y), size))
