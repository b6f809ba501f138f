"""Formulas give the values that the standard library does, and everything else is refused."""

import inspect
import math

import jax
import numpy as np
import pytest

from likelab.cli.expression import MAX_CHARACTERS, MAX_DEPTH, parse_curve
from likelab.models.errors import ModelError


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a*exp(-x) + 1", 3 * math.exp(-2) + 1),
        ("a*x^2 + 1", 13),
        ("-x^2 + a", -1),
        ("x^a^2", 512),
        ("a*time**-2", 0.75),
        ("a*x1^0.5", 3 * math.sqrt(2)),
        (" +a −\n x×1/4", 2.5),
        ("a*pi + e", 3 * math.pi + math.e),
        ("max(a, x) - minimum(a, x) + abs(-x) + ln(x)", 3 + math.log(2)),
        ("atan2(a, x) + arcsinh(x)", math.atan2(3, 2) + math.asinh(2)),
        ("a + 9**9**9**9", math.inf),
        ("a + 1/0", math.inf),
        ("a*x^70", 3 * 2.0**70),
        ("a" + "+x" * (MAX_DEPTH - 1), 3 + 2 * (MAX_DEPTH - 1)),
    ],
)
def test_values(text, expected):
    assert parse_curve(text, ["a"], ["time"])(np.array([2]), a=3) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize("name", ["expm1", "log10", "log2", "log1p", "cbrt", "tan", "acos", "erfc", "gamma", "lgamma"])
def test_functions(name):
    assert parse_curve(f"{name}(a*x)", ["a"], ["x"])(0.2, 2.0) == pytest.approx(getattr(math, name)(0.4), rel=1e-13)


def test_signature_and_name():
    curve = parse_curve("a*exp(-k*x) + c", ["a", "k", "c"], ["t"])
    assert str(inspect.signature(curve)) == "(x, a, k, c)"
    assert curve.__name__ == "a*exp(-k*x) + c"


def test_several_predictors():
    curve = parse_curve("a*dose + x2 + e", ["a"], ["dose", "age (years)", "e"])
    assert curve({"dose": 2.0, "age (years)": 10.0, "e": 100.0}, a=3.0) == 116


@pytest.mark.parametrize("name", ["e", "pi", "gamma", "x1", "lambda_", "\u00b5"])
def test_a_parameter_wins_over_other_meanings(name):
    assert parse_curve(f"{name}*x", [name], ["t"])(2.0, **{name: 5.0}) == 10


@pytest.mark.parametrize("x", [0.0, -3.0])
def test_whole_powers_have_second_derivatives_everywhere(x):
    curve = parse_curve("(x - a)^1 + (x - a)^2", ["a"], ["x"])
    assert jax.jit(jax.hessian(lambda a: curve(x, a)))(0.0) == 2


@pytest.mark.parametrize(
    ("text", "parameters", "message"),
    [
        ("a*x + b", ["a"], "'b'.*--start"),
        ("a*x", ["a", "b"], "'b', which the curve does not use"),
        ("gamma(x)", ["gamma"], "does not use"),
        ("a*x", ["a", "a"], "twice"),
        ("t*x", ["t"], "both a column and a parameter"),
        ("x", ["x"], "predictor"),
        ("x", ["a b"], "cannot name"),
        ("exp(-lambda*x)", ["lambda"], "lambda_"),
        ("exp(a, x)", ["a"], "takes 1 argument,"),
        ("max(a)", ["a"], "takes 2 arguments"),
        ("a(x + 1)", ["a"], r"a\*\("),
        ("open(a)", ["a"], "not a function"),
        ("np.exp(a)", ["a"], "cannot hold"),
        ("exp(x=a)", ["a"], "cannot hold"),
        ("a[0]", ["a"], "cannot hold"),
        ("a % x", ["a"], "cannot hold"),
        ("a < x", ["a"], "cannot hold"),
        ("a*'x'", ["a"], "cannot hold"),
        ("a*2j", ["a"], "cannot hold"),
        ("a # + x", ["a"], "cannot hold"),
        ("a if x else 1", ["a"], "reserved"),
        ("y = a*x", ["a"], "right-hand side"),
        ("2a", ["a"], "product"),
        ("", ["a"], "Cannot read"),
        ("a*1e999", ["a"], "too large"),
        pytest.param("a*" + "9" * 400, ["a"], "too large", id="huge"),
        pytest.param("a" + " " * MAX_CHARACTERS, ["a"], "limit", id="long"),
        pytest.param("(" * 1000 + "a" + ")" * 1000, ["a"], "nests", id="brackets"),
        pytest.param("-" * 3900 + "a", ["a"], "nests", id="signs"),
        pytest.param("a" + "^a" * 1900, ["a"], "nests", id="powers"),
        pytest.param("[a" + "+a" * 900 + "]", ["a"], "cannot hold", id="deep list"),
    ],
)
def test_refusals(text, parameters, message):
    with pytest.raises(ModelError, match=message):
        parse_curve(text, parameters, ["t"])
