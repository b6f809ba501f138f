"""The undocumented interfaces of JAX and NumPyro that likelab leans on. docs/code.md says what each is for.

A failure here means that a new release has changed one, and names the file to mend.
"""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.interpreters import ad, batching, mlir

from likelab.inference.runtime import batching as runtime
from likelab.inference.runtime.one_call import in_one_call
from likelab.models.tracing import jaxprs
from likelab.models.tracing.interruptions import calls_jax

HALVES = dist.Categorical(np.array([0.5, 0.5]))
FIELDS = [
    (dist.Normal, "_batch_shape"),
    (lambda: dist.Normal().mask(np.array([True])), "_mask"),
    (lambda: dist.HurdlePoisson(0.3, 1.0), "_is_discrete"),
    (lambda: dist.AsymmetricLaplaceQuantile(), "_ald"),
    (lambda: dist.GammaPoisson(1.0, 1.0), "_gamma"),
    (lambda: dist.BetaBinomial(1.0, 1.0, 3), "_beta"),
    (lambda: dist.MixtureSameFamily(HALVES, dist.Normal(np.zeros(2))), "_mixing_distribution"),
    (lambda: dist.MixtureSameFamily(HALVES, dist.Normal(np.zeros(2))), "_component_distribution"),
    (lambda: dist.MixtureGeneral(HALVES, [dist.Normal(), dist.Cauchy()]), "_component_distributions"),
]


@pytest.mark.parametrize(("build", "field"), FIELDS, ids=[field for _, field in FIELDS])
def test_numpyro_keeps_its_fields(build, field):
    assert field in vars(build()), f"models/distributions or models/terms/choice.py uses {field}"


def test_numpyro_keeps_its_other_private_names():
    assert hasattr(dist.IntervalCensoredDistribution, "_get_censoring_masks"), "models/distributions/compound.py"
    assert hasattr(type(dist.constraints.boolean), "_instance"), "models/tracing/parts.py finds singletons by it"


def test_a_distribution_can_be_rebuilt_from_its_fields_with_its_mask_off():
    rebuilt = dist.Exponential.__new__(dist.Exponential)
    vars(rebuilt).update(vars(dist.Exponential(1.0, validate_args=True)), _validate_args=False)
    assert rebuilt.log_prob(-1.0) == 1.0, "models/tracing/parts.py and models/distributions/densities.py"


def test_an_equation_can_be_bound_again_and_its_rule_read():
    double = jax.custom_jvp(lambda v: 2 * v)
    double.defjvp(lambda primals, tangents: (2 * primals[0], 2 * tangents[0]))
    (equation,) = jax.make_jaxpr(double)(1.0).eqns
    settings = equation.primitive.get_bind_params(equation.params)
    assert equation.primitive.bind(3.0, **settings) == [6.0], "models/tracing/jaxprs.py"
    rule, _, _ = equation.params["jvp_jaxpr_fun"].call_wrapped(False)
    assert equation.params["num_consts"] == 0 and len(rule.outvars) == 2, "models/tracing/jaxprs.py"


def test_the_names_of_primitives_and_their_settings():
    def function(v):
        return jax.lax.while_loop(
            lambda w: w[0] < 1, jnp.exp, jax.lax.scan(lambda c, _: (jnp.abs(c) ** v, 0), v, length=3)[0]
        )

    text = str(jax.make_jaxpr(function)(jnp.ones(2)))
    missing = [name for name in ("while[", "scan[", "length=3", " abs ", " pow ", " exp ") if name not in text]
    assert not missing, "models/tracing and inference/optimise/structure.py know operations by name"


def test_a_scan_can_be_run_again_from_its_settings():
    def function(rate, steps):
        return jax.lax.scan(lambda total, step: (rate * total + step, (total, rate)), jnp.zeros(()), steps)

    traced = jax.make_jaxpr(function)(2.0, jnp.ones(3))
    (equation,) = (equation for equation in traced.eqns if equation.primitive.name == "scan")
    body = jax.extend.core.jaxpr_as_fun(equation.params["jaxpr"])
    found = jaxprs.scan(lambda *inputs: (body(*inputs), None), [2.0, jnp.zeros(()), jnp.ones(3)], equation.params)[0]
    assert found[0] == 7 and found[1].tolist() == [0, 1, 3], "models/tracing/jaxprs.py"


def test_a_primitive_can_call_back():
    assert {"has_side_effect", "returns_token"} <= set(inspect.signature(mlir.emit_python_callback).parameters)
    assert "cacheable" in inspect.signature(mlir.register_lowering).parameters, "models/tracing/callbacks.py"
    assert hasattr(ad.primitive_jvps, "__setitem__") and hasattr(batching.primitive_batchers, "__setitem__")


def test_a_call_into_jax_is_seen_by_its_modules_names():
    assert calls_jax(jnp.exp, 1.0) and not calls_jax(np.exp, 1.0), "models/tracing/interruptions.py"


def test_xla_takes_or_refuses_our_hints_cleanly():
    assert float(runtime.compiled(lambda v: v + 1)(1.0)) == 2.0, "inference/runtime/batching.py"
    marked = jax.jit(lambda v: in_one_call(jnp.sin, v)).lower(1.0).as_text()
    assert "xla_cpu_small_call" in marked, "inference/runtime/one_call.py"
