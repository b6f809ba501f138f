"""Formulas: their columns against formulae's and patsy's, and their refusals. Nothing here is compiled."""

import itertools
import pickle

import formulae
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import likelab as lk

N = 72


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(list(itertools.product("pq", "LMH", [4, 6, 10])) * 4, columns=["a", "b", "c"])
    return cells.assign(x=rng.normal(size=N), z=rng.uniform(1, 3, N), y=rng.uniform(1, 9, N))


def matrix_of(formula, table):
    design = lk.Regression(formula).on(data=table).design
    columns = design.formula.terms(design.x, design.n)
    return pd.DataFrame(dict(zip(design.formula.labels, columns, strict=False)))


@pytest.mark.parametrize(
    "right",
    [
        "a * b + x",
        "0 + b + a",
        "b - 1",
        "a * x + log(z)",
        "x + a:x",
        "(a + b + x)**2",
        "a * b * x - a:b:x",
        "C(c) + I(x**2) + {x / z}",
        "T(b, 'M') + S(a)",
        "C(b, Treatment('M')) + C(a, Sum)",
        "poly(x, 3) + scale(z) + center(c)",
        "bs(x, df=5) + cr(z, df=3)",
    ],
)
def test_columns_and_names_are_those_of_formulae(right, table):
    peer = formulae.design_matrices(f"y ~ {right}", table, extra_namespace={"log": np.log}).common.as_dataframe()
    pd.testing.assert_frame_equal(matrix_of(f"y ~ {right}", table), peer.astype(float))


def test_any_set_of_terms_spans_what_statsmodels_spans_with_no_column_to_spare(table):
    rng, variables = np.random.default_rng(1), ["a", "b", "C(c)", "x", "z"]
    for _ in range(40):
        terms = [":".join(rng.choice(variables, rng.integers(1, 4), replace=False)) for _ in range(rng.integers(1, 5))]
        formula = "y ~ " + " + ".join(terms) + rng.choice(["", " - 1"])
        fit, peer = lk.fit(lk.Regression(formula), data=table), smf.ols(formula, table).fit()
        assert (fit.status, fit.dof) == ("ok", peer.df_resid), formula
        assert fit.loglik == pytest.approx(peer.llf, rel=1e-10), formula


def test_arithmetic_follows_the_usual_rules(table):
    x, z = table["x"], table["z"]
    found = matrix_of("y ~ exp(-x^2) + I((x + 1) * z) + I(x + 1 * z) + I(1e-3 * z) + I(b == 'M') - 1", table)
    assert found.T.to_numpy() == pytest.approx(np.array([np.exp(-(x**2)), (x + 1) * z, x + z, z / 1e3, table.b == "M"]))
    assert list(matrix_of("y ~ a / x", table)) == ["Intercept", "a[q]", "a[p]:x", "a[q]:x"]
    assert list(matrix_of("y ~ `dose (mg)`", table.rename(columns={"x": "dose (mg)"}))) == ["Intercept", "dose (mg)"]


def test_a_number_that_also_names_groups_stays_a_number(table):
    assert list(matrix_of("y ~ c + (1 | c)", table)["c"]) == list(table["c"])
    assert list(matrix_of("y ~ c + x:C(c)", table))[:3] == ["Intercept", "c", "x:C(c)[4]"]


def test_a_categorical_keeps_its_order_and_loses_its_empty_levels(table):
    ordered = table.assign(b=pd.Categorical(table["b"], ["L", "unused", "M", "H"]))
    assert list(matrix_of("y ~ b", ordered)) == ["Intercept", "b[M]", "b[H]"]


def test_new_rows_take_the_fitted_state_and_levels(table):
    model = lk.Regression("log(y) ~ b * scale(x) + poly(z, 2) + offset(z)")
    fit, new = lk.fit(model, data=table), pd.DataFrame({"z": [1.5, 4.0], "x": [3.0, 2.0], "b": ["M", "M"]})
    peer = smf.ols("I(np.log(y) - z) ~ b * x + z + I(z**2)", table).fit().get_prediction(new).summary_frame()
    found = lk.predict(pickle.loads(pickle.dumps(fit)), new)
    for own, theirs in {"mean": "mean", "lower": "mean_ci_lower", "obs_upper": "obs_ci_upper"}.items():
        assert found[own].to_numpy() == pytest.approx(peer[theirs] + new["z"], rel=1e-9)
    with pytest.raises(lk.DataError, match=r"'b' is 'X' in row 1.*'H', 'L', 'M'"):
        lk.predict(fit, new.assign(b=["M", "X"]))
    with pytest.raises(lk.DataError, match="no column 'z'"):
        lk.predict(fit, new.drop(columns="z"))


def test_counts_weigh_in_a_transforms_state(table):
    counted, model = table.assign(n=np.arange(N) % 4), lk.Regression("y ~ scale(x) + bs(z, df=4)")
    expanded = lk.fit(model, data=counted.loc[counted.index.repeat(counted["n"])])
    pd.testing.assert_series_equal(lk.fit(model, data=counted, counts="n").estimate, expanded.estimate)


def test_a_term_is_tested_with_the_interactions_that_contain_it(table):
    model = lk.Regression("y ~ a * x + b")
    assert model.formula_terms(model.on(data=table).design) == {
        "a": ["a[q]", "a[q]:x"],
        "x": ["x", "a[q]:x"],
        "a:x": ["a[q]:x"],
        "b": ["b[L]", "b[M]"],
    }


def test_bars_become_groupings_with_their_effects(table):
    design = lk.Regression("y ~ x + (x | c) + (1 | a/b) + (0 + x + z || b)").on(data=table.iloc[3:18]).design
    found = design.formula.random_terms(design.x, design.n)
    assert [(term.grouping, term.effects) for term in found] == [
        ("c", ["Intercept", "x"]),
        ("a", ["Intercept"]),
        ("a:b", ["Intercept"]),
        ("b", ["x"]),
        ("b", ["z"]),
    ]
    rows = table.iloc[3:18]
    assert found[0].levels == ["4", "6", "10"]
    assert found[0].columns == pytest.approx(np.column_stack([np.ones(15), rows["x"]]))
    assert len(found[2].levels) == 5
    assert list(np.array(found[2].levels)[found[2].codes]) == list(rows["a"] + ":" + rows["b"])


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x z", "'z' is out of place"),
        ("y ~ x +", "ends too soon"),
        ("y ~ `x", "cannot hold '`'"),
        ("y ~ .", "Name each column"),
        ("x + z", "has one '~'"),
        ("y ~ x^2", r"write I\(x \*\* 2\)"),
        ("y ~ 2 * x", "inside I"),
        ("y ~ x | a", "in brackets"),
        ("y + z ~ x", "left of '~'"),
        ("y ~ y + x", "both sides"),
        ("y ~ a:offset(x)", "cannot stand"),
        ("y ~ log(x, 2)", "1 argument"),
        ("y ~ poly(x, 1000000)", "limit is 50"),
        ("y ~ poly(x, order=2)", "wrong arguments"),
        ("cbind(y, z) ~ x", "trials="),
        ("y ~ print(x)", "cannot call 'print'"),
        ("y ~ np.load('file')", r"cannot call 'np\.load'"),
        ("y ~ (log)(x)", "cannot stand"),
        ("y ~ " + "(" * 2000 + "x" + ")" * 2000, "nested too deeply"),
        ("y ~ " + " * ".join(f"v{k}" for k in range(40)), "too many terms"),
    ],
    ids=lambda text: text[:20],
)
def test_text_that_is_no_formula_is_refused_before_any_data(formula, cause):
    with pytest.raises(lk.ModelError, match=cause):
        lk.Regression(formula)


@pytest.mark.parametrize(
    ("formula", "change", "cause"),
    [
        ("y ~ w", {}, "no column 'w'"),
        ("w ~ x", {}, "no column 'w' for the response"),
        ("y ~ log(x)", {}, r"'log\(x\)' is NaN in row 1 "),
        ("y ~ log(b)", {}, "'b' holds labels"),
        ("y ~ offset(b)", {}, "offset needs numbers"),
        ("y ~ C(b, 'X')", {}, "not among 'H', 'L', 'M'"),
        ("y ~ poly(c, 3)", {}, "more than 3 distinct"),
        ("y ~ b", {"b": "L"}, "'L' in every row"),
        ("y ~ b", {"b": [None, *"LM" * 35, "L"]}, "row 0.*needs a label"),
        ("y ~ x", {"x": [*range(N - 1), "n/a"]}, "'n/a' in row 71"),
        ("y ~ C(x):C(z)", {}, "5,184 levels, and the limit is 500"),
        ("y ~ sigma", {"sigma": range(N)}, "'sigma' would name two parameters"),
    ],
)
def test_data_that_do_not_suit_the_formula_are_named(formula, change, cause, table):
    with pytest.raises((lk.DataError, lk.ModelError), match=cause):
        lk.fit(lk.Regression(formula), data=table.assign(**change))
