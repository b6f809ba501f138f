"""One conformance test for every kind of term, against simulation and against the formulas in K."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import likelab as lk
from likelab.models.arrays import float64
from likelab.models.kinds.joint import bound
from likelab.models.problem import Problem
from likelab.models.terms.protocol import Term

DRAWS = 8000
X = np.array([0.0, 1, 2, 4, 5, 8])
COVARIANCE = 0.2 * 0.6 ** np.abs(X - X[:, None])
decay = lk.Curve(lambda x, a, k: a * jnp.exp(-k * x), {"a": 2.0, "k": 0.2})
counts = lk.Model(lambda x, a, k: dist.Poisson(a * jnp.exp(-k * x)), {"a": 2.0, "k": 0.2})
life = lk.Model(lambda x, a, k: dist.Weibull(a + k * x, 1.5), {"a": 2.0, "k": 0.2})


def pair(x, a, s, r):
    factor = jnp.array([[s, 0], [r, 1.0]])
    return dist.MultivariateNormal(jnp.stack([a * x, a + x], axis=1), scale_tril=factor)


def series(x, a, s, r):
    return lk.AR1(a * x, s, r, time=x)


TERMS = {
    "least squares": lambda: decay.on(x=X, yerr=0.1 + X / 10, rescale=True),
    "known covariance": lambda: decay.on(x=X, ycov=COVARIANCE, rescale=True),
    "several responses": lambda: lk.Curve(lambda x, a: jnp.stack([a * x, a + x], 1), {"a": 1.0}).on(
        x=X, y=np.ones((6, 2))
    ),
    "multivariate": lambda: lk.Model(pair, {"a": 1.0, "s": 0.7, "r": 0.4}).on(x=X, y=np.ones((6, 2))),
    "autoregressive": lambda: lk.Model(series, {"a": 1.0, "s": 0.7, "r": 0.4}).on(x=X[[3, 0, 5, 1, 2, 4]]),
    "independent": lambda: counts.on(x=X),
    "truncated": lambda: life.on(x=X, truncated=(X / 4, None)),
    "censored": lambda: life.on(x=X, y=[1, 2, 3, 0.5, 2.5, 4], censored=[0, 1, 0, -1, 0, 1]),
    "classes": lambda: life.on(x=X, between=([0, 1, 1, 2, 4, 2], [1, 2, 2, 3, np.inf, 3])),
    "joint": lambda: {"curve": decay.on(x=X), "counts": counts.on(x=X), "rate": lk.measured(k=(0.2, 0.05))},
    "vectors": lambda: lk.Model(lambda x, a: dist.Dirichlet(a), {"a": [2.0, 3, 4]}).on(y=np.full((5, 3), 1 / 3)),
    "grouped": lambda: lk.Regression("y ~ (x | g)").on(data={"x": X / 4, "g": list("aabbba")}),
    "crossed": lambda: lk.Regression("y ~ (1 | g) + (1 | h)").on(data={"g": list("aabbcc"), "h": list("xyxyyx")}),
    "quadrature": lambda: decay.random("g", "k").on(data={"x": X, "g": list("aabbba")}, x="x"),
    # With no error in x, each true x is known, and the profile over them is a true likelihood.
    "errors in x": lambda: decay.on(x=X, yerr=0.3, xerr=1e-4),
}


def assert_mean(samples, expected):
    """Within 4.5 Monte Carlo errors."""
    errors = samples.std(axis=0) / np.sqrt(len(samples))
    assert (np.abs(samples.mean(axis=0) - expected) < 4.5 * errors).all()


@pytest.mark.parametrize("kind", TERMS)
@float64
def test_a_term_conforms(kind):
    subject = bound(TERMS[kind](), {})
    problem = Problem.bind(subject.model, subject.design)
    term, z, axes = problem.term, problem.layout.start, np.eye(problem.size)
    other = z * np.linspace(0.9, 1.15, z.size)

    def measures(key):
        y = term.sample(z, key)
        score, hessian = jax.grad(term.total)(z, y), jax.jacfwd(jax.grad(term.total))(z, y)
        residuals = z if kind == "vectors" else term.residuals(z, y, jax.random.fold_in(key, 7))
        return y, score, -hessian, term.loglik(other, y) - term.loglik(z, y), residuals

    drawn = jax.jit(jax.vmap(measures))(jax.random.split(jax.random.key(0), DRAWS))
    y, scores, observed, ratios, residuals = jax.tree.map(np.asarray, drawn)
    products = scores[:, :, None] * scores[:, None, :]
    assert ratios.shape == (DRAWS, term.units)
    assert_mean(scores, 0.0)
    assert_mean(products - observed, 0.0)
    if kind != "vectors":
        assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-4
        assert_mean(residuals[:, :, None] * residuals[:, None, :], np.eye(term.observations))
    if problem.obstacle("expectation"):
        assert kind in ("censored", "classes", "vectors", "errors in x", "quadrature")
        return

    rule = term.rules(y.values)[0]

    @jax.jit
    def expectations(y):
        def by(kind):
            moments = kind.moments(term, rule, z, y, axes)
            return moments.information, moments.adjustment, kind.score_covariances(term, rule, z, axes, other, axes, y)

        return term.expected_loglik(z, other, y, rule) - term.expected_loglik(z, z, y, rule), by(type(term)), by(Term)

    ratio, own, from_k = expectations(y[0])
    assert_mean(ratios, np.asarray(ratio))
    assert_mean(products, np.asarray(own[0]))
    for quick, general in zip(own, from_k, strict=True):
        np.testing.assert_allclose(quick, general, rtol=1e-6, atol=1e-7)
