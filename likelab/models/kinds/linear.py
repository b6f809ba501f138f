"""The built-in models: curves that are linear in their weights, and so have a closed form."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from likelab.models.arrays import Array
from likelab.models.design import Design, Predictors, columns_of
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.basis import Basis, Chebyshev, Lift, Standardised
from likelab.models.kinds.model import Curve
from likelab.models.limits import MAX_DEGREE, flag, whole_number
from likelab.models.parameters import Parameter, quoted


@functools.lru_cache(maxsize=1024)
def _weight(name: str) -> Parameter:
    return Parameter(name, np.array(0.0), np.array(-np.inf), np.array(np.inf))


class LinearInWeights(Curve):
    """What the built-in models share. Each names its weights and says which columns they multiply."""

    def __init__(self, intercept: bool = True) -> None:
        self._begin()
        self.intercept = flag("intercept", intercept)

    def weight_names(self, design: Design) -> list[str]:
        raise NotImplementedError

    def terms(self, x: Predictors, n: int, lift: Lift) -> list[Any]:
        raise NotImplementedError

    def parameters(self, design: Design) -> list[Parameter]:
        if design.responses:
            raise DataError(
                f"'{design.y_name}' must be one column for {self!r}; its shape is {design.y_shape}. Several responses "
                "need a Curve, and many data sets go to fit_many."
            )
        if design.levels:
            return self._with_noise(self._weights(Design(design.n, design.users_x(design.x))), design)
        return self._with_noise(self._weights(design), design)

    def _weights(self, design: Design) -> list[Parameter]:
        for name, values in design.columns.items():
            # Categories 0 and 1 are their own indicator.
            if name in design.categorical and not np.isin(values, (0, 1)).all():
                raise DataError(
                    f"'{name}' is categorical, so a slope in it has no meaning. Use Regression, which takes it as a "
                    "factor. If the numbers are amounts, use .astype(float)."
                )
        return [_weight(name) for name in self.weight_names(design)]

    def observe(self, x: Any, values: Mapping[str, Array], n: int) -> Any:
        # Reached only where there is no basis.
        weights = [values[name] for name in self.weight_names(Design(n, x))]
        return sum(term * weight for term, weight in zip(self.terms(x, n, lambda v: v), weights, strict=True))

    def basis(self, design: Design) -> Basis | None:
        if self.copies or self.varying or design.xerr is not None:
            return None
        names = self.weight_names(design)
        free = [k for k, name in enumerate(names) if name not in self.fixed]
        held = {k: float(self.fixed[name]) for k, name in enumerate(names) if name in self.fixed}
        return (
            self._conditioned(Basis(self.terms, free, held, self.intercept and free[0] == 0, True), design)
            if free
            else None
        )

    def _conditioned(self, plain: Basis, design: Design) -> Basis:
        return Standardised.of(plain, design.x, design.n)


class Gaussian(LinearInWeights):
    """Independent normal observations with mean ``mu`` and standard deviation ``sigma``. It takes no ``x``.

    Raises
    ------
    DataError
        From ``fit``, if it is given an ``x``.

    Examples
    --------
    >>> lk.fit(lk.Gaussian(), y=[1.0, 3.0]).estimate.to_dict()
    {'mu': 2.0, 'sigma': 1.0}
    """

    takes_x = False

    def __init__(self) -> None:
        super().__init__()

    def _names(self) -> list[str]:
        return ["mu", "sigma"]

    def weight_names(self, design: Design) -> list[str]:
        if design.x is not None:
            raise DataError("Gaussian() takes no x. For a mean that depends on x, use Polynomial or Linear.")
        return ["mu"]

    def terms(self, x: Predictors, n: int, lift: Lift) -> list[Any]:
        return [lift(np.ones(n))]

    def _title(self) -> str:
        return "Gaussian()"


class Polynomial(LinearInWeights):
    """``w0 + w1 x + ... + wK x**K`` plus Gaussian noise ``sigma``, with the weights in the units of the data.

    Parameters
    ----------
    degree
        K, which is at most 50.
    intercept
        Whether there is a ``w0``.

    Raises
    ------
    ModelError
        If the degree is not a whole number in range.

    Examples
    --------
    >>> lk.fit(lk.Polynomial(1), x=[0, 1, 2], y=[0, 2, 1]).estimate.round(3).tolist()
    [0.5, 0.5, 0.707]
    """

    def __init__(self, degree: int, intercept: bool = True) -> None:
        super().__init__(intercept)
        self.degree = whole_number("degree", degree, 0 if intercept else 1, MAX_DEGREE)
        self._powers = range(0 if intercept else 1, self.degree + 1)

    def _names(self) -> list[str]:
        return [*(f"w{power}" for power in self._powers), "sigma"]

    def weight_names(self, design: Design) -> list[str]:
        if len(design.columns) != 1 and (self.degree or design.x is not None):
            raise DataError(f"A polynomial needs one column of x, not {len(design.columns)}. Linear takes several.")
        return self._names()[:-1]

    def terms(self, x: Predictors, n: int, lift: Lift) -> list[Any]:
        powers = [lift(np.ones(n))]
        for _ in range(self.degree):
            powers.append(powers[-1] * next(iter(columns_of(x).values())))
        return powers[self._powers.start :]

    def _conditioned(self, plain: Basis, design: Design) -> Basis:
        if design.x is None or plain.free[-1] - plain.free[0] >= len(plain.free):
            return super()._conditioned(plain, design)
        return Chebyshev.of(plain, next(iter(design.columns.values())), self._powers[plain.free[0]])

    def _title(self) -> str:
        return f"Polynomial({self.degree}{'' if self.intercept else ', intercept=False'})"


class Linear(LinearInWeights):
    """``w0 + w1 x1 + ... + wK xK`` plus Gaussian noise ``sigma``. A frame's columns name the slopes.

    Parameters
    ----------
    intercept
        Whether there is a ``w0``.

    Raises
    ------
    DataError
        From ``fit``, if the columns are collinear, or one is categorical.

    Examples
    --------
    >>> list(lk.fit(lk.Linear(), data=lk.datasets.mtcars(), x=["wt", "am"], y="hp").estimate.index)
    ['w0', 'wt', 'am', 'sigma']
    """

    def _names(self) -> list[str]:
        return []

    def weight_names(self, design: Design) -> list[str]:
        if not design.columns:
            raise DataError("Linear() needs x: an N x K array, a frame, or column names. Gaussian() takes none.")
        slopes = list(design.x) if isinstance(design.x, dict) else [f"w{k + 1}" for k in range(len(design.columns))]
        reserved = ["sigma", "sigma2", *["w0"] * self.intercept]
        if taken := [name for name in slopes if name in reserved]:
            raise ModelError(f"The column {quoted(taken)} has the name of one of the model's parameters. Rename it.")
        return ["w0"] * self.intercept + slopes

    def terms(self, x: Predictors, n: int, lift: Lift) -> list[Any]:
        return [lift(column) for column in [np.ones(n)] * self.intercept + list(columns_of(x).values())]

    def _title(self) -> str:
        return f"Linear({'' if self.intercept else 'intercept=False'})"
