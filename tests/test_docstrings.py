"""Every public call says what it takes, gives and raises, and its example runs."""

import doctest
import inspect

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import likelab as lk

RESULTS = (lk.Comparison, lk.Fit, lk.Fits, lk.Study)
CALLS = {name: getattr(lk, name) for name in lk.__all__}
CALLS |= {f"plot.{name}": getattr(lk.plot, name) for name in lk.plot.__all__}
CALLS |= {
    f"Model.{name}": getattr(lk.Model, name) for name in ("from_logpdf", "from_numpyro", "derive", "fix", "by", "on")
}
CALLS = {
    name: call
    for name, call in CALLS.items()
    if callable(call) and call not in RESULTS and not (inspect.isclass(call) and issubclass(call, Exception))
}


@pytest.mark.parametrize("name", CALLS)
def test_a_public_call_is_documented_and_its_example_runs(name):
    call = CALLS[name]
    text = inspect.getdoc(call)
    wanted = ["Parameters"] * bool(inspect.signature(call).parameters) + ["Returns"] * (not inspect.isclass(call))
    assert [section for section in [*wanted, "Raises", "Examples"] if f"\n{section}\n---" not in text] == []
    names = {"lk": lk, "np": np, "pd": pd, "jnp": jnp, "dist": dist, "numpyro": numpyro}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS).run(example)
    plt.close("all")
    assert tried and not failed
