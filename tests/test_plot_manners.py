"""What holds for every plot: where it draws, the text it shows, the state it leaves, and the fits it copes with."""

import io
import subprocess
import sys
import warnings

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from figure_tools import assert_legible, bare_axes, drawn, rendered_texts
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

import likelab as lk

NAMES, RESPONSE = ["<b>x</b>", r"$a$ and $\b$", "_hidden"], "cost_$"
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(28, 4)), columns=[*NAMES, RESPONSE])
X = np.linspace(0, 5, 28)
Y = X + RNG.normal(size=28)


@pytest.fixture(scope="module")
def fit():
    return lk.fit(lk.Linear(), data=DATA, x=NAMES, y=RESPONSE)


@pytest.fixture(scope="module")
def tree(fit):
    """Normal draws stand in for the sampler's, which has its own tests."""
    rng = np.random.default_rng(1)
    values = {name: rng.normal(fit.estimate[name], fit.stderr[name], (2, 60)) for name in NAMES}
    variables = {name.replace("/", "\N{DIVISION SLASH}"): (("chain", "draw"), each) for name, each in values.items()}
    diverging = xr.Dataset({"diverging": (("chain", "draw"), rng.uniform(size=(2, 60)) < 0.05)})
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables), "sample_stats": diverging})


@pytest.fixture(scope="module")
def plots(fit, tree):
    """By name: the call, what it returns, and the names that it must show."""
    rivals = {name: lambda x, y: {"mu": np.median(y)} for name in NAMES}
    plain, swept = (
        lk.study(lk.Gaussian(), truth={"mu": 0, "sigma": 1}, n=n, replicates=200, estimators=rivals)
        for n in (5, [4, 5, 6, 1000])
    )
    table = lk.select({name: lk.Polynomial(k) for k, name in enumerate(NAMES)}, x=X, y=Y)
    line = lk.fit(lk.Polynomial(1), data=DATA, x=NAMES[1], y=RESPONSE)
    comparison = lk.compare(fit, routes=["analytic", "profile"])
    return {
        "curve": (lambda **on: lk.plot.fit(line, **on), Axes, [NAMES[1], RESPONSE]),
        "several predictors": (lambda **on: lk.plot.fit(comparison, **on), Axes, [RESPONSE]),
        "residuals": (lambda **on: lk.plot.residuals(line, **on), Figure, [NAMES[1]]),
        "intervals": (lambda **on: lk.plot.intervals(fit, **on), Figure, NAMES),
        "comparison": (lambda **on: lk.plot.intervals(comparison, **on), Figure, NAMES),
        "likelihood": (lambda **on: lk.plot.likelihood(fit, *NAMES[:2], posterior=tree, **on), Axes, NAMES[:2]),
        "profile": (lambda **on: lk.plot.profile(fit, **on), Figure, NAMES),
        "one profile": (lambda **on: lk.plot.profile(fit, NAMES[1], **on), Axes, [NAMES[1]]),
        "posterior": (lambda **on: lk.plot.posterior(tree, fit=fit, **on), Figure, NAMES),
        "trace": (lambda **on: lk.plot.posterior(tree, kind="trace", **on), Figure, NAMES),
        "rank": (lambda **on: lk.plot.posterior(tree, NAMES[1], kind="rank", **on), Axes, [NAMES[1]]),
        "study": (lambda **on: lk.plot.study(plain, **on), Figure, NAMES),
        "sweep": (lambda **on: lk.plot.study(swept, "mu", **on), Figure, NAMES),
        "selection": (lambda **on: lk.plot.selection(table, **on), Axes, NAMES),
    }


PLOTS = ["curve", "several predictors", "residuals", "intervals", "comparison", "likelihood", "profile", "one profile"]
PLOTS += ["posterior", "trace", "rank", "study", "sweep", "selection"]


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_is_legible_shows_names_as_typed_and_changes_no_setting(plots, name, monkeypatch):
    (draw, kind, names), figures = plots[name], plt.get_fignums()
    plt.get_backend()
    settings = dict(mpl.rcParams)
    monkeypatch.setattr(plt, "show", lambda *_, **__: pytest.fail("show was called"))

    target = bare_axes() if kind is Axes else Figure()
    assert draw(**{"ax" if kind is Axes else "figure": target}) is target
    assert plt.get_fignums() == figures

    own = draw()
    try:
        assert isinstance(own, kind) and plt.get_fignums() == [*figures, own.figure.number]
        assert set(names) <= set(assert_legible(own))
        assert not any(text.get_parse_math() for text in rendered_texts(own) if "$" in text.get_text())
    finally:
        plt.close(own.figure)
    assert dict(mpl.rcParams) == settings


def test_importing_loads_neither_pyplot_nor_arviz():
    code = "import sys, likelab.comparisons.plot; print([m for m in sys.modules if 'pyplot' in m or 'arviz' in m])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_the_legend_hides_no_data():
    ax = lk.plot.fit(lk.fit(lk.Polynomial(0), x=X, y=Y), ax=Figure(figsize=(3.4, 2.6)).add_subplot())
    ax.figure.draw_without_rendering()
    assert ax.transData.transform(ax.dataLim.max)[1] < ax.get_legend().get_window_extent().y0


def test_a_long_name_is_folded_to_fit():
    name = "dissolved oxygen at the outflow of the second settling tank (mg/L, corrected for temperature)"
    ax = lk.plot.fit(lk.fit(lk.Polynomial(1), x=X, y=pd.Series(Y, name=name)), ax=bare_axes())
    assert name in [text.replace("\n", " ") for text in assert_legible(ax)]


def test_a_letter_that_the_usual_font_lacks_comes_from_another():
    # Matplotlib's STIX fonts have this letter, and its DejaVu Sans does not.
    ax = lk.plot.fit(lk.fit(lk.Polynomial(1), x=pd.Series(X, name="\U0001d49c"), y=Y), ax=bare_axes())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ax.figure.savefig(io.BytesIO(), format="png")


def test_a_posterior_has_the_hessians_normal_and_an_arrays_elements(fit, tree):
    grid, density = drawn(lk.plot.posterior(fit, NAMES[0], posterior=tree, ax=bare_axes()), "Hessian").get_data()
    error = fit.stderr[NAMES[0]] * np.sqrt(24 / 28)
    assert density == pytest.approx(stats.norm.pdf(grid, fit.estimate[NAMES[0]], error))
    beta = xr.Dataset({"beta": (("chain", "draw", "k"), RNG.uniform(size=(1, 50, 2)) + np.array([0, 10]))})
    first, second = lk.plot.posterior(xr.DataTree.from_dict({"posterior": beta}), "beta", figure=Figure()).axes
    assert (first.get_title(), second.get_title()) == ("beta[0]", "beta[1]") and first.get_xlim()[1] < 2


FAILURES = {
    "unbounded": lambda: lk.fit(
        lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), {"a": 0, "b": 0}), x=X, y=X > 2
    ),
    "unbounded ": lambda: lk.fit(lk.Gaussian(), y=np.full(5, 3.0)),
    "unidentified": lambda: lk.fit(lk.Curve(lambda x, a, b: a * b * x, {"a": 1, "b": 2}), x=X, y=Y),
}


@pytest.mark.parametrize("status", FAILURES)
def test_a_failed_fit_is_drawn_with_its_status(status):
    with pytest.warns(lk.FitWarning):
        fit = FAILURES[status]()
    single = [draw(fit, ax=bare_axes()) for draw in (lk.plot.fit, lk.plot.likelihood)]
    several = [draw(fit, figure=Figure()) for draw in (lk.plot.residuals, lk.plot.intervals, lk.plot.profile)]
    for plot in single + several:
        assert f"The fit's status is {status.strip()}." in assert_legible(plot)


def test_a_bare_log_density_shows_each_rows_log_likelihood():
    fit = lk.fit(lk.Model.from_logpdf(lambda x, y, b: -((y - b * x) ** 2) / 2, {"b": 1}), x=X, y=Y)
    ax = lk.plot.residuals(fit, ax=bare_axes())
    assert ax.lines[-1].get_ydata() == pytest.approx(-((Y - X @ Y / (X @ X) * X) ** 2) / 2)
    assert "no mean" in lk.plot.fit(fit, ax=bare_axes()).get_title()


def test_fifty_parameters_share_one_legible_panel():
    fit = lk.fit(lk.Linear(), x=RNG.normal(size=(200, 50)), y=RNG.normal(size=200))
    figure = lk.plot.intervals(fit, methods=["wald", "exact"], figure=Figure())
    assert len(figure.axes) == 1 and sum(text.startswith("w") for text in assert_legible(figure)) == 51


def test_many_rows_make_a_small_vector_file():
    x = RNG.uniform(size=100_000)
    fit = lk.fit(lk.Polynomial(2), x=x, y=x + RNG.normal(size=len(x)), yerr=1.0)
    for plot in (lk.plot.fit(fit, ax=bare_axes()), lk.plot.residuals(fit, figure=Figure())):
        plot.figure.savefig(file := io.BytesIO(), format="pdf")
        assert len(file.getvalue()) < 400_000


def test_plots_share_a_page_as_subfigures(fit):
    page = Figure(figsize=(8, 7))
    top, bottom = page.subfigures(2)
    assert lk.plot.residuals(fit, figure=top) is top
    lk.plot.intervals(fit, NAMES, figure=bottom)
    assert list(page.get_size_inches()) == [8, 7] and set(NAMES) <= set(assert_legible(page))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: lk.plot.fit(DATA), "Expected the result of lk.fit, not DataFrame"),
        (lambda fit: lk.plot.fit(fit, ax=Figure()), "ax must be one Matplotlib Axes"),
        (lambda fit: lk.plot.fit(fit, x=[1, 2]), "one predictor"),
        (lambda fit: lk.plot.fit(fit, level=95), "level must lie between 0 and 1"),
        (lambda fit: lk.plot.residuals(fit, "qq"), "kind must be one of trend, normal, order"),
        (lambda fit: lk.plot.residuals(fit, figure=bare_axes().figure), "has axes already"),
        (lambda fit: lk.plot.profile(fit, "slope"), "There is no 'slope' to plot"),
        (lambda fit: lk.plot.profile(fit, ax=bare_axes()), "5 panels, and ax= holds one"),
        (lambda fit: lk.plot.likelihood(fit, "w0", "w0"), "two different parameters"),
        (lambda fit: lk.plot.likelihood(fit, posterior=DATA), "Expected the result of lk.posterior"),
        (lambda fit: lk.plot.intervals(DATA), "a table from lk.intervals"),
        (lambda fit: lk.plot.intervals(lk.intervals(fit), level=0.9), "computed already"),
        (lambda fit: lk.plot.study(fit), "Expected the result of lk.study"),
        (lambda fit: lk.plot.selection(DATA), "Expected the table from lk.select"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_figure(fit, call, words):
    figures = plt.get_fignums()
    with pytest.raises(lk.ModelError, match=words):
        call(fit)
    assert plt.get_fignums() == figures
