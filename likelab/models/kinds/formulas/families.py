"""The families and links of a regression: from a linear predictor to the distribution of the response."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special

from likelab.models.arrays import Array, Floats
from likelab.models.distributions.special import chances, log_chances, log_complement, log_normal_tail

SHRINKINGS, REWEIGHTINGS = 30, 12
# With fewer, heavy tails reward a fit that passes through a few rows and ignores the rest.
ROWS_A_WEIGHT = 5


class Link(NamedTuple):
    of: Callable[[Floats], Floats]
    """From the mean to the predictor, on the host."""
    inverse: Callable[[Array], Array]
    log_tails: Callable[[Array], tuple[Array, Array]] | None = None
    """For a probability p, ``log p`` and ``log (1 - p)``, each with all its digits."""


def _probit(eta: Array) -> tuple[Array, Array]:
    smaller = log_normal_tail(jnp.where(eta > 0, eta, -eta))
    larger = log_complement(smaller)
    return jnp.where(eta > 0, larger, smaller), jnp.where(eta > 0, smaller, larger)


def _cloglog(eta: Array) -> tuple[Array, Array]:
    # Below -40, 1 - exp(-t) is t to the last digit. Above 300 the derivatives would overflow.
    hazard = jnp.exp(jnp.where(eta < -40, 0.0, jnp.where(eta > 300, 300.0, eta)))
    return jnp.where(eta < -40, eta, log_complement(-hazard)), jnp.where(eta < -40, 0.0, -hazard)


def _loglog(eta: Array) -> tuple[Array, Array]:
    return _cloglog(-eta)[::-1]


def _cauchit(eta: Array) -> tuple[Array, Array]:
    return jnp.log(jnp.arctan2(1.0, -eta) / np.pi), jnp.log(jnp.arctan2(1.0, eta) / np.pi)


def _of_chance(of: Callable[[Floats], Floats], log_tails: Callable[[Array], tuple[Array, Array]]) -> Link:
    return Link(of, lambda eta: jnp.exp(log_tails(eta)[0]), log_tails)


LINKS = {
    "identity": Link(np.asarray, lambda eta: eta, lambda eta: (jnp.log(eta), jnp.log1p(-eta))),
    "log": Link(np.log, jnp.exp, lambda eta: (eta, jnp.log(-jnp.expm1(eta)))),
    # A negative root would be a mirror image of the fit.
    "sqrt": Link(np.sqrt, lambda eta: jnp.sqrt(eta) ** 4),
    "inverse": Link(np.reciprocal, lambda eta: 1 / eta),
    "logit": Link(special.logit, lambda eta: chances(eta)[0], log_chances),
    "probit": _of_chance(special.ndtri, _probit),
    "cloglog": _of_chance(lambda p: np.log(-np.log1p(-p)), _cloglog),
    "loglog": _of_chance(lambda p: -np.log(-np.log(p)), _loglog),
    "cauchit": _of_chance(lambda p: np.tan(np.pi * (p - 0.5)), _cauchit),
}
REAL = ("identity", "log", "sqrt", "inverse")
POSITIVE = ("log", "identity", "sqrt", "inverse")
CUMULATIVE = ("logit", "probit", "cloglog", "loglog", "cauchit")
CHANCE = (*CUMULATIVE, "log", "identity")

Values = Mapping[str, Any]


class Family(NamedTuple):
    links: tuple[str, ...]
    """The usual one first."""
    range: tuple[float, float]
    """That of the mean, or of what the link acts on in its place."""
    extras: tuple[str, ...] = ()
    """The parameters beside the coefficients. All are positive."""
    distribution: Callable[[Link, Array, Values], dist.Distribution] | None = None
    """From the link, the predictor and the extras. An ordinal response has cuts instead."""


def _log_tails(link: Link, eta: Array) -> tuple[Array, Array]:
    assert link.log_tails is not None
    return link.log_tails(eta)


def _normal(link: Link, eta: Array, given: Values) -> dist.Distribution:
    return dist.Normal(link.inverse(eta), given.get("sigma", 1.0), validate_args=False)


def _student(link: Link, eta: Array, given: Values) -> dist.Distribution:
    return dist.StudentT(given["nu"], link.inverse(eta), given["sigma"], validate_args=False)


def _binomial(link: Link, eta: Array, given: Values) -> dist.Distribution:
    logits = eta if link is LINKS["logit"] else jnp.subtract(*_log_tails(link, eta))
    if given.get("trials") is None:
        return dist.BernoulliLogits(logits, validate_args=False)
    return dist.BinomialLogits(logits, given["trials"], validate_args=False)


def _poisson(link: Link, eta: Array, given: Values) -> dist.Distribution:
    return dist.Poisson(link.inverse(eta), validate_args=False)


def _negative_binomial(link: Link, eta: Array, given: Values) -> dist.Distribution:
    return dist.NegativeBinomial2(link.inverse(eta), given["theta"], validate_args=False)


def _gamma(link: Link, eta: Array, given: Values) -> dist.Distribution:
    return dist.Gamma(given["shape"], given["shape"] / link.inverse(eta), validate_args=False)


def _beta(link: Link, eta: Array, given: Values) -> dist.Distribution:
    return dist.Beta(*(given["phi"] * jnp.exp(tail) for tail in _log_tails(link, eta)), validate_args=False)


def _weibull(link: Link, eta: Array, given: Values) -> dist.Distribution:
    return dist.Weibull(link.inverse(eta), given["shape"], validate_args=False)


def _log_normal(link: Link, eta: Array, given: Values) -> dist.Distribution:
    log_median = eta if link is LINKS["log"] else jnp.log(link.inverse(eta))
    return dist.LogNormal(log_median, given["sigma"], validate_args=False)


FAMILIES = {
    "normal": Family(REAL, (-np.inf, np.inf), ("sigma",), _normal),
    "student": Family(REAL, (-np.inf, np.inf), ("sigma", "nu"), _student),
    "binomial": Family(CHANCE, (0.0, 1.0), (), _binomial),
    "poisson": Family(POSITIVE, (0.0, np.inf), (), _poisson),
    "negative-binomial": Family(POSITIVE, (0.0, np.inf), ("theta",), _negative_binomial),
    "gamma": Family(POSITIVE, (0.0, np.inf), ("shape",), _gamma),
    "beta": Family(CHANCE, (0.0, 1.0), ("phi",), _beta),
    "weibull": Family(POSITIVE, (0.0, np.inf), ("shape",), _weibull),
    "log-normal": Family(POSITIVE, (0.0, np.inf), ("sigma",), _log_normal),
    "ordinal": Family(CUMULATIVE, (0.0, 1.0)),
}


def start_values(
    family: Family, link: Link, columns: Floats, offset: Floats, y: Floats, trials: Floats | None
) -> tuple[Floats, dict[str, Floats]]:
    """B x D weights and B of each extra, for B x N responses and N x D columns.

    The weights are those of least squares on the link's scale, with y first drawn in from the ends of its range.
    """
    low, high = family.range
    if high == 1:
        sizes = 1.0 if trials is None else trials
        y = np.clip(y, 1e-6, 1 - 1e-6) if family.extras else (y + 0.5) / (sizes + 1)
    if link is not LINKS["identity"] or low == 0:
        # The inverse link of a normal mean works on either side of 0.
        sign = np.where(y.mean(axis=1, keepdims=True) < 0, -1, 1) if link is LINKS["inverse"] else 1
        typical = np.abs(y).mean(axis=1, keepdims=True)
        y = np.where(sign * y > 0, y, sign * np.where(typical > 0, typical / 10, 0.1))
    linked, inverse = link.of(y), np.linalg.pinv(columns.T @ columns, hermitian=True)
    weights, nu = (linked - offset) @ columns @ inverse, np.full(len(y), 5.0)
    spread = np.sqrt(np.mean((linked - offset - weights @ columns.T) ** 2, axis=1))
    if "nu" in family.extras and len(columns) >= ROWS_A_WEIGHT * columns.shape[1] > 0:
        weights, spread, nu = _robust_start(columns, linked - offset, np.vecdot(columns @ inverse, columns))
    eta = weights @ columns.T + offset
    if low == 0 or link is LINKS["sqrt"]:
        # Some links allow only some predictors, so the start shrinks towards a constant until it has only those.
        least, greatest = (0, np.inf) if high > 1 and link is not LINKS["log"] else link.of(np.array([0.0, high]))
        flat = np.broadcast_to(link.of(y.mean(axis=1, keepdims=True)), y.shape)
        centre = (flat - offset) @ columns @ inverse
        for _ in range(SHRINKINGS):
            if not (outside := ((eta <= least) | (eta >= greatest)).any(axis=1)).any():
                break
            weights[outside] = (weights[outside] + centre[outside]) / 2
            eta = weights @ columns.T + offset
    # A change on the link's scale, as a change of y and of log y.
    middle = np.abs(np.median(y, axis=1))
    slope = np.abs(link.of(middle * 1.0001) - link.of(middle)) / 1e-4
    relative = np.clip(np.nan_to_num(spread / slope, nan=1.0), 1e-8, 3.0)
    absolute = spread if link is LINKS["identity"] else relative * middle
    extras = {
        "sigma": relative if low == 0 else np.where(absolute > 0, absolute, 1.0),
        "nu": nu,
        "theta": 1 / np.maximum(relative**2, 0.1),
        "shape": 1 / relative if family.distribution is _weibull else 1 / relative**2,
        "phi": np.maximum((1 - middle) / middle / relative**2, 1.0),
    }
    return weights, {name: extras[name] for name in family.extras}


def _robust_start(columns: Floats, y: Floats, leverage: Floats) -> tuple[Floats, Floats, Floats]:
    """Student's weights, scale and degrees of freedom: the best of a few fits by EM (Lange, Little and Taylor 1989).

    Outliers that are far out in x hold least squares at a maximum of their own, so some fits begin without them.
    """
    central, fits = np.where(leverage <= np.median(leverage), 1.0, 1e-6), []
    for nu, trimmed in [(10.0, False), (3.0, False), (1.0, False), (3.0, True), (1.0, True)]:
        trust = np.broadcast_to(central if trimmed else 1.0, y.shape)
        for _ in range(REWEIGHTINGS):
            gram = (columns.T * trust[:, None, :]) @ columns
            ridge = 1e-12 * np.trace(gram, axis1=1, axis2=2)[:, None, None] + 1e-300
            weights = np.linalg.solve(gram + ridge * np.eye(gram.shape[1]), ((trust * y) @ columns)[..., None])[..., 0]
            squares = (y - weights @ columns.T) ** 2
            variance = np.maximum(
                np.average(squares, 1, trust, keepdims=True), 1e-20 * y.var(1, keepdims=True) + 1e-300
            )
            trust = (nu + 1) / (nu + squares / variance)
        density = np.log(trust * nu / (nu + 1)) * (nu + 1) / 2 - np.log(nu * variance) / 2 - special.betaln(nu / 2, 0.5)
        fits.append((density.sum(axis=1), weights, np.sqrt(variance[:, 0]), np.full(len(y), nu)))
    loglik, *found = map(np.array, zip(*fits, strict=True))
    weights, scale, freedom = (part[loglik.argmax(axis=0), np.arange(len(y))] for part in found)
    return weights, scale, freedom


def start_cuts(link: Link, y: Floats, count: int) -> Floats:
    """B x (count - 1), from the categories' shares, as if no predictor mattered. ``y`` holds codes from 0."""
    at_most = (y[:, :, None] <= np.arange(count - 1)).sum(axis=1)
    return link.of((at_most + np.arange(1, count) / 2) / (y.shape[1] + count / 2))
