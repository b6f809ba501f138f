"""The corpus's families of problems. Each is written for likelab, and again in NumPy and SciPy for the reference."""

import functools
import inspect
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

import likelab as lk


class Range(NamedTuple):
    """The true values of a parameter are uniform on this range. Its unit is a power of x's times a power of y's."""

    low: float
    high: float
    x_power: int = 0
    y_power: int = 0


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    x: np.ndarray
    ranges: dict[str, Range]
    mean: Callable[..., Any] | None = None
    """For a curve: ``mean(xp, x, *parameters)`` in the array library ``xp``."""
    noise: float = 0.0
    distribution: Callable[..., Any] | None = None
    """For any other model: the function that ``lk.Model`` takes, with ``logpdf`` and ``sample`` in SciPy."""
    logpdf: Callable[..., Any] | None = None
    sample: Callable[..., Any] | None = None
    bounds: dict[str, tuple[float | None, float | None]] = field(default_factory=dict)
    proper: Callable[..., bool] = lambda *parameters: True
    """Whether a maximum counts. A mixture's likelihood has spikes that nobody wants."""
    corners: bool = False
    scales: tuple[bool, bool] = (True, True)
    """Whether x, and y, can be given in other units."""

    @property
    def typical(self) -> np.ndarray:
        return np.array([(each.low + each.high) / 2 for each in self.ranges.values()])

    def truth(self, rng: np.random.Generator) -> np.ndarray:
        return np.array([rng.uniform(each.low, each.high) for each in self.ranges.values()])

    def generator(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([zlib.crc32(self.name.encode()), seed])

    def data(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The true parameters, and a response drawn at them."""
        rng = self.generator(seed)
        truth = self.truth(rng)
        if self.mean:
            return truth, self.mean(np, self.x, *truth) + self.noise * rng.normal(size=len(self.x))
        return truth, np.asarray(self.sample(rng, self.x, *truth), float)

    def loglik(self, y: np.ndarray, parameters: np.ndarray) -> float:
        """With a curve's noise at its best value."""
        if self.mean:
            value = -len(y) / 2 * (np.log(2 * np.pi * np.mean((y - self.mean(np, self.x, *parameters)) ** 2)) + 1)
        else:
            value = self.logpdf(self.x, y, *parameters).sum()
        return float(value) if np.isfinite(value) else -np.inf

    def units(self, x_unit: float, y_unit: float) -> np.ndarray:
        return np.array([x_unit**each.x_power * y_unit**each.y_power for each in self.ranges.values()])

    def model(self, start: np.ndarray) -> Any:
        named = dict(zip(self.ranges, start, strict=True))
        if not self.mean:
            return lk.Model(self.distribution, named, bounds=self.bounds)
        return lk.Curve(_with_names(functools.partial(self.mean, jnp), list(named)), named, bounds=self.bounds)


def _with_names(function: Callable[..., Any], names: list[str]) -> Callable[..., Any]:
    def named(x: Any, **values: Any) -> Any:
        return function(x, *(values[name] for name in names))

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    named.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in ["x", *names]])
    return named


def height(low: float, high: float) -> Range:
    return Range(low, high, 0, 1)


def place(low: float, high: float) -> Range:
    return Range(low, high, 1, 0)


def rate(low: float, high: float) -> Range:
    return Range(low, high, -1, 0)


def slope(low: float, high: float) -> Range:
    return Range(low, high, -1, 1)


def bell(xp: Any, x: Any, centre: Any, width: Any) -> Any:
    return xp.exp(-(((x - centre) / width) ** 2) / 2)


def two_normals(x: Any, p: Any, m1: Any, s1: Any, m2: Any, s2: Any) -> Any:
    shares = dist.Categorical(probs=jnp.stack([p, 1 - p]))
    return dist.MixtureSameFamily(shares, dist.Normal(jnp.stack([m1, m2]), jnp.stack([s1, s2])))


def _normal(y: Any, mean: Any, sd: Any) -> Any:
    return -(((y - mean) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))


def _poisson(y: Any, mean: Any) -> Any:
    return y * np.log(mean) - mean - special.gammaln(y + 1)


def _student(y: Any, df: Any, centre: Any, scale: Any) -> Any:
    tail = -(df + 1) / 2 * np.log1p(((y - centre) / scale) ** 2 / df)
    return tail - special.betaln(df / 2, 0.5) - np.log(scale * np.sqrt(df))


def _gev(x: Any, y: Any, centre: Any, scale: Any, shape: Any) -> Any:
    reduced = np.log1p(shape * (y - centre) / scale) / shape
    return -np.log(scale) - (1 + shape) * reduced - np.exp(-reduced)


EVEN, FINE = np.linspace(0, 10, 50), np.linspace(0, 10, 120)
UNEVEN = np.sort(np.random.default_rng(0).uniform(0, 10, 50))
DOSES = np.repeat(np.geomspace(0.01, 100, 10), 3)
POSITIVE, SHARE = (0, None), (0, 1)
NEITHER, X_ONLY, Y_ONLY = (False, False), (True, False), (False, True)

CURVES = [
    Family(
        "wave",
        UNEVEN,
        {"a": height(2, 4), "w": rate(0.7, 8), "p": Range(-3, 3), "c": height(2, 8)},
        lambda xp, x, a, w, p, c: a * xp.sin(w * x + p) + c,
        0.3,
    ),
    Family(
        "ringing",
        FINE,
        {"a": height(1, 3), "tau": place(2, 6), "f": rate(0.3, 4), "p": Range(-3, 3), "c": height(0, 1)},
        lambda xp, x, a, tau, f, p, c: a * xp.exp(-x / tau) * xp.cos(2 * np.pi * f * x + p) + c,
        0.1,
    ),
    Family(
        "peak",
        EVEN,
        {"a": height(2, 8), "m": place(1, 9), "s": place(0.2, 1), "c": height(0, 2)},
        lambda xp, x, a, m, s, c: a * bell(xp, x, m, s) + c,
        0.3,
    ),
    Family(
        "overlapping peaks",
        FINE,
        {"a": height(2, 6), "m": place(3, 4.5), "s": place(0.3, 0.9)}
        | {"b": height(1, 4), "n": place(5, 7), "t": place(0.3, 0.9)},
        lambda xp, x, a, m, s, b, n, t: a * bell(xp, x, m, s) + b * bell(xp, x, n, t),
        0.15,
    ),
    Family(
        "dip on a slope",
        FINE,
        {"a": height(1, 3), "m": place(1, 9), "g": place(0.1, 0.5), "b": slope(-0.2, 0.4), "c": height(4, 6)},
        lambda xp, x, a, m, g, b, c: c + b * x - a / (1 + ((x - m) / g) ** 2),
        0.15,
    ),
    Family(
        "decay",
        EVEN,
        {"a": height(2, 8), "k": rate(0.2, 2), "c": height(0, 2)},
        lambda xp, x, a, k, c: a * xp.exp(-k * x) + c,
        0.2,
    ),
    Family(
        "two exponentials",
        EVEN,
        {"a": height(2, 6), "k": rate(1, 3), "b": height(1, 4), "m": rate(0.1, 0.4)},
        lambda xp, x, a, k, b, m: a * xp.exp(-k * x) + b * xp.exp(-m * x),
        0.08,
    ),
    Family(
        "4PL",
        DOSES,
        {"low": height(0, 20), "top": height(80, 120), "c": place(0.1, 8), "h": Range(0.6, 2.5)},
        lambda xp, x, low, top, c, h: low + (top - low) / (1 + (c / x) ** h),
        5.0,
    ),
    Family(
        "5PL",
        DOSES,
        {"low": height(0, 20), "top": height(80, 120), "c": place(0.3, 3), "h": Range(0.8, 2), "g": Range(0.5, 2)},
        lambda xp, x, low, top, c, h, g: low + (top - low) / (1 + (c / x) ** h) ** g,
        2.0,
    ),
    Family(
        "power law",
        np.geomspace(1, 100, 30),
        {"a": height(1, 4), "b": Range(0.3, 1.2), "c": height(0, 5)},
        lambda xp, x, a, b, c: a * x**b + c,
        0.5,
        scales=Y_ONLY,
    ),
    Family(
        "broken line",
        np.linspace(0, 10, 30),
        {"a": height(0, 2), "b": slope(0, 0.4), "c": slope(0.4, 1.5), "k": place(2, 8)},
        lambda xp, x, a, b, c, k: a + b * x + c * xp.maximum(x - k, 0),
        0.5,
        corners=True,
    ),
    Family(
        "Gompertz",
        EVEN,
        {"top": height(5, 15), "k": rate(0.5, 2), "m": place(2, 7)},
        lambda xp, x, top, k, m: top * xp.exp(-xp.exp(-k * (x - m))),
        0.4,
    ),
]

DISTRIBUTIONS = [
    Family(
        "mixture",
        FINE,
        {"p": Range(0.2, 0.8), "m1": height(3, 6), "s1": height(0.6, 1.5), "m2": height(8, 12), "s2": height(0.6, 1.5)},
        distribution=two_normals,
        logpdf=lambda x, y, p, m1, s1, m2, s2: np.logaddexp(
            np.log(p) + _normal(y, m1, s1), np.log1p(-p) + _normal(y, m2, s2)
        ),
        sample=lambda rng, x, p, m1, s1, m2, s2: np.where(
            rng.random(len(x)) < p, rng.normal(m1, s1, len(x)), rng.normal(m2, s2, len(x))
        ),
        bounds={"p": SHARE, "s1": POSITIVE, "s2": POSITIVE},
        proper=lambda p, m1, s1, m2, s2: min(s1, s2) > 0.15 * max(s1, s2),
        scales=Y_ONLY,
    ),
    Family(
        "GEV",
        EVEN,
        {"m": height(5, 30), "s": height(1, 5), "xi": Range(-0.3, 0.5)},
        distribution=lambda x, m, s, xi: lk.GEV(m, s, xi),
        logpdf=_gev,
        sample=lambda rng, x, m, s, xi: stats.genextreme.rvs(-xi, m, s, len(x), random_state=rng),
        proper=lambda m, s, xi: -1 < xi < 3,
        scales=Y_ONLY,
    ),
    Family(
        "Pareto II",
        FINE,
        {"s": height(1, 5), "alpha": Range(1, 4)},
        distribution=lambda x, s, alpha: dist.TransformedDistribution(
            dist.Pareto(s, alpha), dist.transforms.AffineTransform(-s, 1.0)
        ),
        logpdf=lambda x, y, s, alpha: np.log(alpha / s) - (alpha + 1) * np.log1p(y / s),
        sample=lambda rng, x, s, alpha: s * rng.pareto(alpha, len(x)),
        bounds={"s": POSITIVE, "alpha": POSITIVE},
        scales=Y_ONLY,
    ),
    Family(
        "Student-t line",
        EVEN,
        {"a": height(0, 10), "b": slope(-1, 3), "s": height(0.3, 2), "df": Range(1, 4)},
        distribution=lambda x, a, b, s, df: dist.StudentT(df, a + b * x, s),
        logpdf=lambda x, y, a, b, s, df: _student(y, df, a + b * x, s),
        sample=lambda rng, x, a, b, s, df: a + b * x + s * rng.standard_t(df, len(x)),
        bounds={"s": POSITIVE, "df": POSITIVE},
        proper=lambda a, b, s, df: df > 0.2,
    ),
    Family(
        "Cauchy location",
        np.arange(6.0),
        {"m": Range(-5, 9)},
        distribution=lambda x, m: dist.Cauchy(m, 0.3),
        logpdf=lambda x, y, m: _student(y, 1.0, m, 0.3),
        sample=lambda rng, x, m: m + rng.standard_cauchy(len(x)),
        scales=NEITHER,
    ),
    Family(
        "zero-inflated counts",
        FINE,
        {"p": Range(0.1, 0.6), "a": Range(0, 1.5), "b": rate(-0.1, 0.2)},
        distribution=lambda x, p, a, b: dist.ZeroInflatedPoisson(p, jnp.exp(a + b * x)),
        logpdf=lambda x, y, p, a, b: np.logaddexp(np.log(p * (y == 0)), np.log1p(-p) + _poisson(y, np.exp(a + b * x))),
        sample=lambda rng, x, p, a, b: rng.poisson(np.exp(a + b * x)) * (rng.random(len(x)) > p),
        bounds={"p": SHARE},
        scales=X_ONLY,
    ),
    Family(
        "peak in counts",
        EVEN,
        {"a": Range(15, 40), "m": place(2, 8), "s": place(0.3, 0.8), "c": Range(5, 20)},
        distribution=lambda x, a, m, s, c: dist.Poisson(a * bell(jnp, x, m, s) + c),
        logpdf=lambda x, y, a, m, s, c: _poisson(y, a * bell(np, x, m, s) + c),
        sample=lambda rng, x, a, m, s, c: rng.poisson(a * bell(np, x, m, s) + c),
        scales=X_ONLY,
    ),
    Family(
        "logistic",
        EVEN,
        {"a": Range(-4, -1), "b": rate(0.2, 0.9)},
        distribution=lambda x, a, b: dist.Bernoulli(logits=a + b * x),
        logpdf=lambda x, y, a, b: -np.logaddexp(0, (1 - 2 * y) * (a + b * x)),
        sample=lambda rng, x, a, b: rng.random(len(x)) < special.expit(a + b * x),
        scales=X_ONLY,
    ),
]

FAMILIES = {family.name: family for family in CURVES + DISTRIBUTIONS}
