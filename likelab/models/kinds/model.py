"""The models that users write as one function: of a distribution, or of a mean with Gaussian noise."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from likelab.models.arrays import Array, Floats
from likelab.models.design import Design
from likelab.models.errors import ModelError
from likelab.models.kinds.base import BaseModel
from likelab.models.kinds.logpdf import LogpdfModel
from likelab.models.kinds.program import NumpyroModel
from likelab.models.kinds.signatures import Function, arguments_of
from likelab.models.parameters import Parameter
from likelab.models.response import Response
from likelab.models.tracing import adapting


class Model(BaseModel):
    """A likelihood, written as ``f(x, a, b, ...)`` that returns the NumPyro distribution of the observations.

    Parameters
    ----------
    f
        Gets ``x`` as an array, as a dict of arrays if it was a frame or several columns, or as ``None``.
        It must compute with ``jax.numpy``.
    start
        Where the search begins: a number or an array for each parameter.
    bounds
        ``(low, high)`` by name, with ``None`` for an open end.
    closed_form, closed_form_cov
        A derivation to be checked by ``compare``: functions of ``(x, y)`` that return the estimates by name, and
        their covariance matrix in the order of the parameters.

    Raises
    ------
    ModelError
        If a start is missing, is not finite or lies outside its bounds.

    Examples
    --------
    >>> manual = lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), start={"a": 0, "b": 0})
    >>> lk.fit(manual, data=lk.datasets.mtcars(), x="wt", y="am").estimate.round(2).tolist()
    [12.04, -4.02]
    """

    @staticmethod
    def from_logpdf(f: Function, start: Mapping[str, Any], sample: Function | None = None, **options: Any) -> BaseModel:
        """A model from ``f(x, y, a, b, ...)``, which returns one log-density a row, with all its constants.

        Parameters
        ----------
        f, start, **options
            As in ``Model``, but ``f`` may also be written in NumPy or SciPy.
        sample
            ``sample(key, x, a, b, ...)`` draws one data set with ``jax.random``, and opens the routes that simulate.
            It is also given ``n``, the number of rows, if it has an argument of that name.

        Returns
        -------
        A model.

        Raises
        ------
        ModelError
            As ``Model`` does.

        Examples
        --------
        >>> waits = lk.Model.from_logpdf(lambda x, y, rate: jnp.log(rate) - rate * y, {"rate": 1})
        >>> lk.fit(waits, y=[1.0, 2.0, 3.0]).estimate.round(6).tolist()
        [0.5]
        """
        return LogpdfModel(f, start, sample, **options)

    @staticmethod
    def from_numpyro(
        f: Function, start: Mapping[str, Any] | None = None, *, latent: Sequence[str] | None = None, **options: Any
    ) -> NumpyroModel:
        """A model from a NumPyro program, whose priors serve the posterior and not the fit.

        Parameters
        ----------
        f
            Any program, whose arguments then go in ``.on(...)``; or ``f(x, y=None)``, for ``x=`` and ``y=``.
        start
            Where the search begins, by site. By default at the priors' medians.
        latent
            The sites to integrate out. By default those whose prior depends on another site, or that one scales.
            Discrete sites are always summed out.
        **options
            Those of ``Model``.

        Returns
        -------
        A model whose parameters are the other sample sites.

        Raises
        ------
        ModelError
            If ``f`` is no function, or ``start`` or ``latent`` does not go by name.

        Examples
        --------
        >>> import numpyro
        >>> def program(x, y=None):
        ...     numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.HalfNormal())), obs=y)
        >>> lk.fit(lk.Model.from_numpyro(program), y=[3, 5, 4]).estimate.round(6).to_dict()
        {'rate': 4.0}
        """
        if latent is None and isinstance(start, list | tuple) and all(isinstance(name, str) for name in start):
            start, latent = None, start
        return NumpyroModel(f, {} if start is None else start, latent, **options)


class Curve(Model):
    """A mean ``f(x, a, b, ...)`` plus Gaussian noise.

    The noise's standard deviation is the parameter ``sigma``, or ``noise`` if ``f`` has a ``sigma`` of its own.

    Parameters
    ----------
    f, start, bounds, closed_form, closed_form_cov
        As in ``Model``, but ``f`` may also be written in NumPy or SciPy, as for ``curve_fit``. For several responses it
        returns N x K means, and for complex data complex ones.

    Raises
    ------
    ModelError
        As ``Model`` does.

    Examples
    --------
    >>> enzyme = lk.Curve(lambda x, vmax, k: vmax * x / (k + x), start={"vmax": 200, "k": 0.1})
    >>> lk.fit(enzyme, data=lk.datasets.puromycin(), x="conc", y="rate").estimate.round(3).tolist()
    [212.684, 0.064, 9.981]
    """

    returns_mean = True
    noise: str = "sigma"
    _noise_bounds: Any = (0.0, None)

    def _read_parameters(self, start: Mapping[str, Any], bounds: Mapping[str, Any]) -> list[Parameter]:
        names, _, takes_any = arguments_of(self.function, 1)
        names = [*names, *start.keys()] if takes_any and hasattr(start, "keys") else names
        if "sigma" in names and "noise" in names:
            raise ModelError("A curve needs one of the names 'sigma' and 'noise' for its noise. Rename one of them.")
        self.noise = "noise" if "sigma" in names else "sigma"
        if hasattr(start, "keys") and hasattr(bounds, "keys"):
            # The noise needs no start: its best value is known for every mean.
            self._noise_bounds = bounds.get(self.noise, self._noise_bounds)
            start, bounds = ({k: v for k, v in dict(given).items() if k != self.noise} for given in (start, bounds))
        return super()._read_parameters(start, bounds)

    def _names(self) -> list[str]:
        return [*super()._names(), self.noise]

    def parameters(self, design: Design) -> list[Parameter]:
        return self._with_noise(self._declared, design)

    def _with_noise(self, others: Sequence[Parameter], design: Design) -> list[Parameter]:
        if design.known_noise:
            return list(others)
        low, high = self._noise_bounds
        low, high = max(low or 0.0, 0.0), np.inf if high is None else high
        if not low < high:
            raise ModelError(f"The bounds of '{self.noise}' must have 0 <= low < high; they are {self._noise_bounds}.")
        shape = () if design.is_complex else design.y_shape[1:]
        start = np.full(shape, min(max(1.0, low), high))
        return [*others, Parameter(self.noise, start, np.full(shape, low), np.full(shape, high))]

    def starts(self, design: Design, y: Response) -> dict[str, Floats]:
        """The noise starts at the spread of y."""
        if design.known_noise:
            return {}
        scaled = y.values if design.yerr is None else y.values / design.yerr
        spread = scaled.reshape(len(y), *((-1,) if design.is_complex else design.y_shape)).std(axis=1)
        return {self.noise: np.where(spread > 0, spread, 1.0)}

    def observe(self, x: Any, values: Mapping[str, Array], n: int) -> Any:
        own = {name: value for name, value in values.items() if name != self.noise}
        return adapting.call(self.function, (x,), own, self._limits)
