"""The command's formulas, labels and kinds of data, against R's answers for the same files."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from test_command import Result

from likelab.cli.main import main

REFERENCE = Path(__file__).parent / "reference"
BREAKS = "warpbreaks.csv --formula 'breaks ~ wool * tension'"
ENZYME = "puromycin_both.csv --x conc --y rate --curve 'v*x/(k + x)' --start v=200,k=0.1"


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.chdir(REFERENCE)
    return lambda line: Result(main(shlex.split(line)), *capsys.readouterr())


@pytest.fixture
def written(tmp_path):
    def write(text):
        (path := tmp_path / "data.csv").write_text(text)
        return shlex.quote(str(path))

    return write


def known(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())


def test_a_formula_reads_text_as_labels_and_says_so(run):
    result, reference = run(f"fit {BREAKS} --test terms --json"), known("warpbreaks")["fit"]
    assert result.json["tests"]["wool:tension"]["pvalue"] == pytest.approx(known("warpbreaks")["p"])
    assert list(result.json["estimate"].values())[:6] == pytest.approx(list(reference["estimate"].values()))
    assert result.json["intervals"]["auto"]["tension[M]"]["method"] == "exact"
    assert "'tension' is read as labels: 'H', 'L', 'M'" in result.err


def test_a_family_with_an_offset(run):
    line = "fit insurance.csv --formula 'claims ~ District + Age + offset(log(Holders))' --family poisson --json"
    assert run(line).json["loglik"] == pytest.approx(known("insurance")["fit"]["loglik"])


def test_categories_and_counts(run):
    line = "fit housing.csv --formula 'Sat ~ Infl + Cont' --family ordinal --categories 2,1,0 --counts Freq --json"
    found, reference = run(line).json, known("housing")["fit"]
    assert found["n"] == 1681
    assert found["estimate"]["Infl[Low]"] == pytest.approx(-reference["estimate"]["InflLow"])
    assert found["estimate"]["cut[2|1]"] == pytest.approx(-reference["cuts"][1])


def test_trials_and_a_link(run, written):
    data = written("dose,dead,n\n0,2,20\n1,15,20\n")
    for trials in ("n", "20"):
        line = f"fit {data} --formula 'dead ~ dose' --family binomial --link probit --trials {trials} --json"
        low, high = stats.norm.ppf([0.1, 0.75])
        assert run(line).json["estimate"] == pytest.approx({"Intercept": low, "dose": high - low})


def test_clusters(run):
    found = run("fit chickweight.csv --formula 'weight ~ Time + Diet' --cluster Chick --intervals none --json").json
    assert list(found["stderr"].values())[:5] == pytest.approx(list(known("chickweight")["se"].values()))


def test_a_curve_by_group(run):
    found, reference = run(f"fit {ENZYME} --by state:v,k --test shared:k --json").json, known("puromycin_both")
    assert list(found["estimate"]) == ["v[treated]", "v[untreated]", "k[treated]", "k[untreated]", "sigma"]
    assert list(found["estimate"].values())[:4] == pytest.approx(list(reference["own_k"]["estimate"].values()))
    gain = reference["own_k"]["loglik"] - reference["shared_k"]["loglik"]
    assert found["tests"]["shared:k"]["statistic"] == pytest.approx(2 * gain)


def test_values_are_tested_together(run):
    peer = smf.ols("breaks ~ tension", pd.read_csv(REFERENCE / "warpbreaks.csv")).fit()
    printed = run("fit warpbreaks.csv --formula 'breaks ~ tension' --test tension[L]=0,tension[M]=0").out
    assert printed.split()[-3:] == ["2", f"{peer.f_pvalue:.4g}", "exact"]


@pytest.mark.parametrize("model", ["--formula 'Yield ~ (1 | Batch)'", "--y Yield --random Batch:mu"])
def test_random_effects_by_reml(run, model):
    found, reference = run(f"fit dyestuff.csv {model} --method reml --json").json, known("dyestuff")["reml"]
    assert list(found["estimate"].values())[1:] == pytest.approx(list(reference["sd_cor"].values()), rel=1e-5)


def test_a_known_covariance(run, written, tmp_path):
    (tmp_path / "cov.csv").write_text("1,1\n1,4\n")
    data = written("y\n3\n7\n")
    # The second value is the first plus noise of its own, so it adds nothing.
    found = run(f"fit {data} --ycov {shlex.quote(str(tmp_path / 'cov.csv'))} --json").json
    assert (found["estimate"], found["stderr"]) == (pytest.approx({"mu": 3}), pytest.approx({"mu": 1}))


def test_each_label_gets_its_own_fit(run):
    line, data = (
        "fit warpbreaks.csv --formula 'breaks ~ tension' --each wool",
        pd.read_csv(REFERENCE / "warpbreaks.csv"),
    )
    found = run(f"{line} --level 0.9 --json").json["fits"]
    assert [fit["label"] for fit in found] == ["A", "B"]
    peer = smf.ols("breaks ~ tension", data[data["wool"] == "B"]).fit()
    assert list(found[1]["stderr"].values())[:3] == pytest.approx(list(peer.bse))
    assert found[1]["intervals"]["auto"]["tension[M]"]["upper"] == pytest.approx(peer.conf_int(0.1).iloc[2, 1])
    row = run(line).out.splitlines()[-1].split()
    assert (row[0], float(row[1]), row[-2:]) == ("B", pytest.approx(peer.params.iloc[0], abs=0.05), ["27", "ok"])


def test_errors_in_x(run):
    found = run("fit pearson_york.csv --x x --y y --xerr xerr --yerr yerr --json").json
    assert list(found["estimate"].values()) == pytest.approx(list(known("pearson_york")["estimate"].values()))


def test_values_between_two_columns(run):
    found = run("fit cracks.csv --formula '~ 1' --family weibull --between low,high --counts count --json").json
    assert found["loglik"] == pytest.approx(known("cracks")["loglik"])
    assert np.exp(found["estimate"]["Intercept"]) == pytest.approx(known("cracks")["estimate"]["scale"])


def test_a_window_with_an_empty_cell_is_open_there(run, written):
    data = written("entry,exit\n1,3\n,2\n4,9\n2,3\n")
    result = run(f"fit {data} --formula 'exit ~ 1' --family weibull --fix shape=1 --truncated entry, --json")
    # An exponential's scale is the time at risk for each event.
    assert np.exp(result.json["estimate"]["Intercept"]) == pytest.approx((2 + 2 + 5 + 1) / 4)
    assert "'entry' has no value in 1 of its rows" in result.err


def test_serial_noise(run):
    found, reference = run("fit lake_huron.csv --x t --y y --ar1 --json").json, known("lake_huron")["ml"]
    assert [*found["estimate"].values(), found["loglik"]] == pytest.approx(list(reference.values()), rel=1e-5)


def test_select_ranks_formulas(run):
    formulas, data = ["breaks ~ tension", "breaks ~ wool * tension"], pd.read_csv(REFERENCE / "warpbreaks.csv")
    found = run("select warpbreaks.csv --json " + " ".join(f"--formula '{text}'" for text in formulas)).json
    assert [row["loglik"] for row in found["models"]] == pytest.approx(
        [smf.ols(text, data).fit().llf for text in formulas]
    )
    assert found["best"]["aic"] == formulas[1]


def test_compare_passes_on_a_formula(run):
    result = run(f"compare {BREAKS} --routes analytic,hessian --json")
    assert (result.code, result.json["passed"]) == (0, True)


def test_a_study_on_a_files_rows_or_on_a_range(run):
    options = "--replicates 4000 --intervals none --json"
    truth = "--truth 'Intercept=1,wool[B]=2,sigma=3'"
    rows = run(f"study --design warpbreaks.csv --formula 'y ~ wool' {truth} {options}").json["summary"]
    assert (rows[1]["n"], rows[1]["sd"]) == (54, pytest.approx(3 * np.sqrt(2 / 27), rel=0.045))
    rows = run(f"study --n 5 --range 0,4 --formula 'y ~ x' --truth Intercept=1,x=2,sigma=3 {options}").json["summary"]
    assert rows[1]["sd"] == pytest.approx(3 / np.sqrt(10), rel=0.045)


def test_a_censored_study_loses_the_information_that_theory_says(run):
    line = "study --fix sigma=1 --truth mu=0 --n 200 --censor-at 0 --replicates 1500 --intervals none --json"
    information = 0.5 + 2 * stats.norm.pdf(0) ** 2
    assert run(line).json["summary"][0]["sd"] == pytest.approx((200 * information) ** -0.5, rel=0.06)


def test_labels_keep_their_meaning(run, written):
    rows = zip(["none", "high"] * 6, [2, 10, 10] * 4, ["1.1"] * 6 + ["1.10"] * 6, np.arange(12) ** 2 % 7, strict=True)
    data = written("arm,dose,plot,y\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    found = run(f"fit {data} --formula 'y ~ arm + C(dose) + C(plot)' --json").json
    assert list(found["estimate"]) == ["Intercept", "arm[none]", "C(dose)[10]", "C(plot)[1.10]", "sigma"]


def test_a_slip_among_numbers_or_a_missing_label_is_refused(run, written):
    data = written("g,x,y\na,1,2\nb,2o,3\nNA,3,5\na,4,4\nb,5,9\n")
    line = f"fit {data} --formula"
    assert "Line 3, column 'x': '2o' is not a number" in run(f"{line} 'y ~ x'").err
    assert "Line 4, column 'g': the value is missing" in run(f"{line} 'y ~ g'").err
    assert run(f"{line} 'y ~ g' --drop-missing --json").json["estimate"]["g[b]"] == pytest.approx(3)


REFUSALS = {
    "fit warpbreaks.csv --formula 'breaks ~ open(wool)'": "cannot call 'open'",
    "fit warpbreaks.csv --formula 'breaks ~ woll'": "no column 'woll'",
    "fit warpbreaks.csv --formula 'wool ~ breaks'": "is not a number",
    "fit warpbreaks.csv --formula '~ wool'": "--y",
    "fit warpbreaks.csv --formula 'tension ~ wool' --family ordinal": "--categories low,medium,high",
    "fit warpbreaks.csv --y breaks --family poisson": "--family applies to a --formula",
    "fit warpbreaks.csv --y breaks --x wool": "--formula",
    "fit chickweight.csv --formula 'weight ~ Diet' --x Time": "no --x",
    f"fit {BREAKS} --degree 2": "each name a model",
    f"fit {BREAKS} --ar1": "no --formula",
    f"fit {ENZYME} --by state": "as in state:vmax,k",
    f"fit {ENZYME} --by state:q": "by names 'q'",
    f"fit {ENZYME} --by state:v --test shared:k": "a copy of 'k'",
    f"fit {ENZYME} --test k": "as in k=0.05",
    f"fit {ENZYME} --ycov cracks.csv": "N lines of N numbers",
    "fit cracks.csv --between low": "needs low,high",
    "fit cracks.csv --between low,high --y count": "in place of --y",
    "study --truth mu=0,sigma=1": "--n",
    "study --truth mu=0,sigma=1 --n 5 --cluster g": "--design",
    "study --truth a=1 --n 5 --formula 'y ~ dose'": "column 'dose'",
    "study --truth a=1 --n 5 --design warpbreaks.csv": "no --n",
}


@pytest.mark.parametrize(("line", "cause"), REFUSALS.items(), ids=range(len(REFUSALS)))
def test_bad_input_exits_2_and_names_its_cause(run, line, cause):
    result = run(line)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err.partition("Error: ")[2]
