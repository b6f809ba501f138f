"""Tables for a paper: their numbers against the intervals, and users' names after a parser has read them."""

import html
import re
import string

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import likelab as lk
from likelab.cli.main import main
from likelab.comparisons.paper import typeset

OLYMPICS = lk.datasets.olympics()
INF, NAN = np.inf, np.nan


@pytest.fixture(scope="module")
def fit():
    return lk.fit(lk.Polynomial(1), data=OLYMPICS, x="year", y="seconds")


def one_row(fit, values, format="markdown", name="a"):
    frame = pd.DataFrame([[*values, "profile"]], [name], ["estimate", "lower", "upper", "method"])
    return typeset(fit, frame, 0.95, format)


def cells(text, row=0):
    return [cell.strip() for cell in text.splitlines()[2 + row].split("|")[1:-1]]


@pytest.mark.parametrize("level", [0.6827, 0.95])
def test_a_slope_is_rounded_to_its_error(fit, level):
    peer = stats.linregress(OLYMPICS.year, OLYMPICS.seconds)
    slope, reach, text = peer.slope, peer.stderr * stats.t.ppf((1 + level) / 2, 26), lk.table(fit, level=level)
    assert cells(text, 1) == [
        "w1",
        f"{slope:.4f} ± {reach:.4f}",
        f"[{slope - reach:.4f}, {slope + reach:.4f}]",
        "exact",
    ]
    assert f"{100 * level:g}% interval" in text and "method exact uses" in text


@pytest.mark.parametrize(
    ("values", "estimate", "interval"),
    [
        ((212.684, 197.3, 229.29), "213 +17 / -15", "[197, 229]"),
        ((1.23456, 1.13496, 1.33416), "1.23 ± 0.10", "[1.13, 1.33]"),
        ((123456.0, 121000.0, 125912.0), "123500 ± 2500", "[121000, 125900]"),
        ((2459001.123456, 2459001.1222, 2459001.124712), "2459001.1235 ± 0.0013", "[2459001.1222, 2459001.1247]"),
        ((6.626e-34, 6.5e-34, 6.8e-34), "6.63e-34 +1.7e-35 / -1.3e-35", "[6.50e-34, 6.80e-34]"),
        ((5.0, 0.004, 10.5), "5.0 +5.5 / -5.0", "[0.004, 10.5]"),
        ((2.0, 1.5, 3.2345e9), "2.00 +3.2e9 / -0.50", "[1.50, 3.2e9]"),
        ((0.0, 0.0, 0.1234), "0 +0.12 / -0", "[0, 0.12]"),
        ((-0.003, -1.203, 1.197), "0.0 ± 1.2", "[-1.2, 1.2]"),
        ((3.14159, 2.5, INF), "3.14 +∞ / -0.64", "[2.50, ∞]"),
        ((3.14159, -INF, INF), "3.142 ± ∞", "[-∞, ∞]"),
        ((INF, 1.28412, INF), "∞", "[1.284, ∞]"),
        ((3.14159, NAN, 4.0), "3.14 +0.86 / -?", "[?, 4.00]"),
        ((NAN, NAN, NAN), "?", "[?, ?]"),
        ((1.0, 1.2, 1.9), "1.00", "[1.20, 1.90]"),
    ],
)
def test_rounding(fit, values, estimate, interval):
    text = one_row(fit, values)
    assert cells(text)[1:3] == [estimate, interval]
    assert ("could not be computed" in text) == np.isnan(values).any()


def test_rounding_moves_no_number_by_more_than_a_twentieth_of_its_error(fit):
    rng = np.random.default_rng(0)
    for _ in range(200):
        scale = 10.0 ** rng.uniform(-120, 120)
        estimate = scale * rng.normal() * 10 ** rng.uniform(-3, 9)
        down, up = scale * 10 ** rng.uniform(-2, 2, 2)
        _, centre, interval, _ = cells(one_row(fit, (estimate, estimate - down, estimate + up)))
        read = np.array([centre.split()[0], *interval.strip("[]").split(",")], float)
        assert (
            np.abs(read - (estimate + np.array([0, -down, up]))) <= 0.051 * np.array([min(down, up), down, up])
        ).all()


def test_latex_has_asymmetric_errors_and_open_ends(fit):
    assert r"a & ${3.14}^{+\infty}_{-0.64}$ & $[2.50, \infty]$ & profile \\" in one_row(
        fit, (3.14159, 2.5, INF), "latex"
    )
    assert r"$3.00 \times 10^{8} \pm 1.0 \times 10^{7}$" in one_row(fit, (3e8, 2.9e8, 3.1e8), "latex")
    assert r"95\% interval" in lk.table(fit, "latex")


NAMES = [
    string.punctuation,
    "a|b",
    r"a\|b",
    "*k*_1_",
    "<b>x</b>",
    "[x](y)",
    "`x`",
    "&amp;",
    "$x$",
    r"\input{x}",
    "~~x~~",
]


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text(fit, name):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(one_row(fit, (1, 0, 2), name=name))
    found = re.findall(r"<td[^>]*>(.*?)</td>", page)
    assert len(found) == 4 and "<" not in found[0] and html.unescape(found[0]) == name
    cell = one_row(fit, (1, 0, 2), "latex", name).splitlines()[4].split(" & ")[0]
    harmless = r"\\[#$%&_{}]|\\text[a-z]+\{\}|\{[][*]\}|\\texttt\{\\char34\}"
    assert not set(re.sub(harmless, "", cell)) & set("\\#$%&_{}^~[*<>|")


def test_greek_and_line_breaks_in_names(fit):
    assert "$\\lambda$ $\\Delta$t & " in one_row(fit, (1, 0, 2), "latex", "λ\nΔt")


def test_the_note_gives_a_bad_status_and_the_origin_of_dates():
    with pytest.warns(lk.FitWarning):
        fit = lk.fit(lk.Polynomial(1), x=pd.date_range("2024-03-01", periods=4, name="day_%"), y=[1.0] * 4)
    note = one_row(fit, (1, 0, 2), "latex").splitlines()[-1]
    assert "status is unbounded" in note and r"'day\_\%' is in days since 2024-03-01" in note


def test_bad_requests(fit):
    with pytest.raises(lk.ModelError, match="markdown, latex"):
        lk.table(fit, format="html")
    with pytest.raises(lk.ModelError, match=r"lk\.fit"):
        lk.table(fit.estimate)


@pytest.mark.parametrize("format", ["markdown", "latex"])
def test_the_command_prints_the_same_table(fit, tmp_path, capsys, format):
    OLYMPICS.to_csv(tmp_path / "times.csv", index=False)
    command = ["fit", str(tmp_path / "times.csv"), "--x", "year", "--y", "seconds", "--format", format]
    assert main([*command, "--level", "0.9", "--intervals", "wald"]) == 0
    assert capsys.readouterr().out == lk.table(fit, format, level=0.9, method="wald") + "\n"
    for conflict in (["--json"], ["--intervals", "none"]):
        assert main([*command, *conflict]) == 2 and "--format" in capsys.readouterr().err
