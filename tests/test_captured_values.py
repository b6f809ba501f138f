"""The model that is fitted is the one that the user wrote, with the values that it holds at the time."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import statsmodels.api as sm
from curve_cases import NOISE, N, X
from numpy.testing import assert_allclose
from scipy import stats

import likelab as lk
from likelab.inference.bayes.priors import priors_for
from likelab.models.arrays import float64
from likelab.models.data import read_data
from likelab.models.problem import Problem
from likelab.models.tracing.snapshots import snapshot
from likelab.models.tracing.traced import trace


def bound(model, x=X):
    return Problem.bind(model, read_data({"x": x})[0])


def test_a_users_distribution_follows_a_changed_value_and_an_earlier_fit_does_not():
    y, least = 2 * (1 + np.random.default_rng(0).pareto(3, N)), 1.0

    class PowerLaw(dist.Distribution):
        support = dist.constraints.positive

        def __init__(self, alpha):
            self.alpha = alpha
            super().__init__(jnp.shape(alpha))

        def log_prob(self, value):
            return jnp.log(self.alpha) + self.alpha * jnp.log(least) - (self.alpha + 1) * jnp.log(value)

    model = lk.Model(lambda x, alpha: PowerLaw(alpha), {"alpha": 1.0})
    first = lk.fit(model, y=y)
    least = 2.0
    assert lk.fit(model, y=y).estimate["alpha"] == pytest.approx(1 / np.log(y / 2).mean())
    alpha = 1 / np.log(y).mean()
    sandwich = alpha**4 * np.sum((1 / alpha - np.log(y)) ** 2) / N**2
    assert lk.covariance(first, "sandwich").iloc[0, 0] == pytest.approx(sandwich)


@float64
def test_a_users_transform_compiles_again_only_when_its_value_changes():
    settings = types.SimpleNamespace(shift=1.0)

    class Shift(dist.transforms.Transform):
        def __call__(self, value):
            return value + settings.shift

        def _inverse(self, value):
            return value - settings.shift

        def log_abs_det_jacobian(self, x, y, intermediates=None):
            return 0 * x

        def tree_flatten(self):
            return (), ((), {})

    def traced():
        return trace(lambda m: dist.TransformedDistribution(dist.Normal(m), Shift()), np.zeros(()))

    first = traced()
    assert traced().program == first.program
    settings.shift = 3.0
    assert traced().program != first.program
    assert [model(0.0).log_prob(1.0) for model in (first, traced())] == pytest.approx(stats.norm.logpdf([0, 2]))


@float64
@pytest.mark.parametrize("kind", ["jit", "scan", "fori_loop", "cond"])
def test_functions_that_jax_remembers_follow_a_changed_value(kind):
    gain = 2.0

    def scaled(value):
        return gain * value

    def step(value, _):
        return scaled(value), None

    def turn(_, value):
        return scaled(value)

    function = {
        "jit": jax.jit(scaled),
        "scan": lambda b: jax.lax.scan(step, b, length=1)[0],
        "fori_loop": lambda b: jax.lax.fori_loop(0, 1, turn, b),
        "cond": lambda b: jax.lax.cond(b > 0, scaled, scaled, b),
    }[kind]
    one = np.ones(())
    assert function(one) == 2
    gain = 3.0
    first = trace(function, one)
    assert trace(function, one).program == first.program
    gain = 5.0
    assert [trace(function, one)(one), first(one)] == [5, 3]


def test_a_snapshot_keeps_globals_containers_and_attributes():
    names = {"np": np}
    exec("class Box: pass\ndef helper(): return gain * table['a'][0] * box.value\ndef f(): return helper()", names)
    names["Box"].__module__ = "__main__"
    names.update(gain=2, table={"a": np.array([3])}, box=names["Box"]())
    names["box"].value = 5
    kept = snapshot(names["f"])
    names["gain"], names["table"]["a"][0], names["box"].value = 7, 11, 13
    assert (kept(), names["f"]()) == (30, 1001)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_large_float32_constant_is_pointed_out(wrap):
    epoch = jnp.array([2459001.12])
    with pytest.warns(lk.FitWarning, match="float32"):
        bound(lk.Curve(wrap(lambda x, b: b * (x - epoch[0])), {"b": 1}))
    epoch = jnp.array([2000.5, np.inf])
    bound(lk.Curve(wrap(lambda x, b: b * (x - epoch[0])), {"b": 1}))


@float64
def test_a_jitted_function_has_a_derivative_at_dose_zero():
    traced = trace(jax.jit(lambda k, x: (x / k) ** 0.5), np.ones(()), np.zeros(2))
    slopes = jax.jit(jax.jacfwd(lambda k: traced(k, np.array([0.0, 4.0]))))(np.ones(()))
    assert_allclose(slopes, [0, -1])


LEVELS = {"level": np.zeros(2)}


@pytest.mark.parametrize(
    "model",
    [
        lk.Curve(lambda x, level: level[x.astype(int)], LEVELS),
        lk.Curve(lambda x, level: level[2] + x, LEVELS),
        lk.Curve(jax.jit(lambda x, level: jnp.take(level, x.astype(int))), LEVELS),
        lk.Curve(lambda x, level: jax.lax.scan(lambda _, g: (None, level[g]), None, x.astype(int))[1], LEVELS),
        lk.Model(lambda x, level: dist.Poisson(jnp.exp(level)[x.astype(int)]), LEVELS),
        lk.Model.from_logpdf(lambda x, y, level: -((y - level[x.astype(int)]) ** 2), LEVELS),
    ],
)
def test_an_index_past_the_end_is_refused(model):
    with pytest.raises(lk.DataError, match="element 2 of 'level', which has 2"):
        bound(model, np.arange(N) % 3)


def test_a_new_group_is_refused_in_a_prediction():
    fit = lk.fit(lk.Curve(lambda x, level: level[x.astype(int)], LEVELS), x=np.arange(N) % 2, y=NOISE)
    assert lk.predict(fit, [1])["mean"].iloc[0] == pytest.approx(NOISE[1::2].mean())
    with pytest.raises(lk.DataError, match="element 5 of 'level'"):
        lk.predict(fit, [0, 5])


def test_an_index_that_the_user_has_dealt_with_is_allowed():
    def function(x, level):
        return level.at[x.astype(int)].get(mode="clip") + level[-1] + jnp.interp(x, np.arange(2.0), level)

    assert bound(lk.Curve(function, LEVELS)).size == 3


@pytest.mark.parametrize("start", [{"a": 0, "b": 0}, None])
def test_a_program_on_calendar_years(start):
    def program(x, y=None):
        a, b = numpyro.sample("a", dist.Normal(0, 10)), numpyro.sample("b", dist.Normal(0, 10))
        numpyro.sample("y", dist.Poisson(jnp.exp(a + b * x)), obs=y)

    years = np.arange(1980.0, 2020)
    y = np.random.default_rng(0).poisson(np.exp(2 + 0.02 * (years - 2000)))
    fit = lk.fit(lk.Model.from_numpyro(program, start=start), x=years, y=y)
    assert_allclose(fit.estimate, sm.GLM(y, sm.add_constant(years), sm.families.Poisson()).fit().params, rtol=1e-6)


@float64
def test_a_scaled_prior_is_tempered():
    def program(x, y=None):
        with numpyro.handlers.scale(scale=4.0):
            m = numpyro.sample("m", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(m, 1), obs=y)

    density = priors_for(lk.fit(lk.Model.from_numpyro(program), y=NOISE).fitted, None).log_density
    assert density(np.ones(1)) - density(np.zeros(1)) == pytest.approx(-2)


def test_a_mask_under_to_event_is_refused():
    def program(x, y=None):
        numpyro.sample("y", dist.Normal(numpyro.sample("m", dist.Normal()) * x).mask(x > 1).to_event(1), obs=y)

    with pytest.raises(lk.ModelError, match="no scale or mask"):
        bound(lk.Model.from_numpyro(program))
