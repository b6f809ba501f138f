"""The commands, called in-process: results against outside answers, and refusals that name their cause."""

import io
import json
import os
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from shared_data import shared

import likelab as lk
from likelab.cli.main import main

OLYMPICS = Path(__file__).parents[1] / "examples" / "olympics.csv"
LINE = "olympics.csv --x year --y seconds"
DECAY = 'decay.csv --x t --y signal --curve "a*exp(-k*x) + c"'
QUICK = "--routes analytic,hessian"
MODELS = """\
import likelab as lk
from neighbour_of_models import DEGREE

print("chatter")
line = lk.Polynomial(DEGREE)
both = {"flat": lk.Polynomial(0), "line": line}
typo = lk.Curve(lambda x, a: a * missing, start={"a": 1})
raises = lk.Curve(lambda x, a: a * x, start={"a": 1}, closed_form=lambda x, y: 1 / 0)
wrong = lk.Curve(lambda x, a: a * x, start={"a": 1}, closed_form=lambda x, y: {"a": 1.0, "sigma": 1.0})
function = len
if __name__ == "__main__":
    raise SystemExit("run as a script")
"""


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not strict JSON"))


@pytest.fixture
def decay():
    t = np.linspace(0, 10, 40)
    errors = 0.05 + 0.01 * t
    signal = 5 * np.exp(-0.5 * t) + 1 + np.random.default_rng(1).normal(0, errors)
    return pd.DataFrame({"t": t, "signal": signal, "err": errors, "u": np.cos(t)})


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, decay):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "restores the path afterwards")
    shutil.copy(OLYMPICS, tmp_path)
    decay.to_csv("decay.csv", index=False)
    Path("models.py").write_text(MODELS)
    Path("neighbour_of_models.py").write_text("DEGREE = 1")
    return lambda line: Result(main(shlex.split(line)), *capsys.readouterr())


def numbers(named):
    return list(named.values())


def test_version_and_help(run):
    assert run("--version") == (0, f"likelab {lk.__version__}\n", "")
    for command in ("fit", "compare", "select", "study", "reproduce"):
        assert command in run("--help").out
        assert "--json" in run(f"{command} --help").out


def test_a_line_and_its_intervals_match_statsmodels(run):
    data = pd.read_csv(OLYMPICS)
    peer = sm.OLS(data["seconds"], sm.add_constant(data["year"])).fit()
    result = run(f"fit {LINE} --degree 1 --level 0.9 --json")
    found = result.json
    assert (result.code, result.err, found["n"], found["status"]) == (0, "", len(data), "ok")
    assert numbers(found["estimate"])[:2] == pytest.approx(peer.params.tolist(), rel=1e-9)
    assert numbers(found["stderr"])[:2] == pytest.approx(peer.bse.tolist(), rel=1e-9)
    slope = found["intervals"]["auto"]["w1"]
    assert [slope["lower"], slope["upper"]] == pytest.approx(peer.conf_int(0.1).loc["year"].tolist(), rel=1e-9)
    assert f"{peer.conf_int().loc['year', 0]:.6g}" in run(f"fit {LINE}").out
    assert "intervals" not in run(f"fit {LINE} --intervals none").out


@pytest.mark.parametrize("rescale", [False, True])
def test_several_predictors_with_errors(run, decay, rescale):
    model = sm.WLS(decay["signal"], decay[["t", "u"]], weights=decay["err"] ** -2)
    peer = model.fit() if rescale else model.fit(cov_type="fixed scale")
    found = run("fit decay.csv --x t --x u --y signal --yerr err --no-intercept --json" + " --rescale" * rescale).json
    assert list(found["estimate"]) == ["t", "u", "sigma"][: 2 + rescale]
    assert numbers(found["estimate"])[:2] == pytest.approx(peer.params.tolist(), rel=1e-10)
    assert numbers(found["stderr"])[:2] == pytest.approx(peer.bse.tolist(), rel=1e-10)


def test_yerr_is_a_number_if_it_has_a_point_and_otherwise_a_column(run, decay):
    found = run("fit decay.csv --y signal --yerr 3.0 --json").json
    assert found["stderr"] == {"mu": pytest.approx(3 / np.sqrt(len(decay)))}
    assert "--yerr 3 is column 'err'" in run("fit decay.csv --y signal --yerr 3").err


def test_a_curve_matches_curve_fit(run, decay):
    expected, covariance = optimize.curve_fit(
        lambda t, a, k: a * np.exp(-k * t) + 1, decay["t"], decay["signal"], [4, 1], xtol=1e-14, ftol=1e-14
    )
    options = f"fit {DECAY} --start a=4 --start k=1 --fix c=1 --bounds k=0:"
    found = run(f"{options} --derive 'half=max(log(2)/k, 0)' --intervals wald --json").json
    assert numbers(found["estimate"])[:2] == pytest.approx(expected, rel=1e-6)
    assert numbers(found["stderr"])[:2] == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-5)
    assert found["intervals"]["wald"]["half"]["estimate"] == pytest.approx(np.log(2) / expected[1], rel=1e-6)
    assert "Add --intervals auto" in run(options).out


def test_censoring_matches_scipy(run):
    y = np.random.default_rng(2).normal(size=30)
    pd.DataFrame({"y": np.minimum(y, 0.5), "over": y > 0.5}).to_csv("censored.csv", index=False)
    expected = stats.norm.fit(stats.CensoredData.right_censored(np.minimum(y, 0.5), y > 0.5))
    found = run("fit censored.csv --y y --censored over --json").json
    # SciPy's simplex stops within 1e-4.
    assert numbers(found["estimate"]) == pytest.approx(expected, abs=2e-4)


def test_standard_input_with_one_column(run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"1\n2\n6\n")))
    assert run("fit - --json").json["estimate"] == pytest.approx({"mu": 3, "sigma": np.sqrt(14 / 3)})


def test_a_fit_that_is_not_ok_exits_1_with_strict_json(run):
    Path("flat.csv").write_text("y\n2\n2\n2\n")
    result = run("fit flat.csv --json")
    assert (result.code, result.json["status"], result.json["stderr"]["sigma"]) == (1, "unbounded", None)
    assert result.json["loglik"] == "inf"
    assert result.err.startswith("Warning: The fit is unbounded")
    assert run(f"compare flat.csv {QUICK}").code == 1


def test_notes_go_to_standard_error_and_names_stay_as_typed(run):
    Path("log.csv").write_text("day;[red]y[/b]\n-;V\n2024-01-01;1,5\n2024-01-02;\n2024-01-03;2,4\n2024-01-05;3,5\n")
    options = "log.csv --x DAY --y '[red]y[/b]'"
    assert "Line 4, column '[red]y[/b]'" in run(f"fit {options}").err
    assert "of [red]y[/b] against day" in run(f"fit {options} --drop-missing").out
    for command in ("fit", "select --degrees 0,1", f"compare {QUICK}"):
        result = run(f"{command} {options} --drop-missing --json")
        for note in ("row of units", "Dropped 1 of 4 rows", "days since 2024-01-01"):
            assert result.err.count(note) == " ".join(result.json["notes"]).count(note) == 1
    assert run(f"fit {options} --drop-missing --json").json["estimate"]["w1"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "columns", "reading"),
    [
        ("Excel_output.csv", "--x x --y y", {"sep": ";", "decimal": ",", "usecols": [0, 1]}),
        ("PicoScopeData.txt", "--x frequenz --y 'Kanal A'", {"sep": "\t", "skiprows": [1], "usecols": [0, 1]}),
        (
            "mn_cpmnco3.dat",
            "--x E --y 'xmu(trans)'",
            {"sep": r"\s+", "comment": "#", "header": None, "usecols": [0, 1]},
        ),
        ("kilpisjarvi-summer-temp.csv", "--x year --y temp.summer", {"sep": ";", "usecols": [0, 4]}),
    ],
)
def test_real_files(run, name, columns, reading):
    path = shared(f"files/{name}")
    x, y = pd.read_csv(path, **reading).to_numpy().T
    found = run(f"fit {shlex.quote(str(path))} {columns} --json").json
    assert (found["n"], found["estimate"]["w1"]) == (len(x), pytest.approx(stats.linregress(x, y).slope, rel=1e-9))


def test_a_model_file_may_print_and_import_its_neighbours(run):
    result = run(f"fit {LINE} --model models.py:line --json")
    assert result.json["estimate"] == run(f"fit {LINE} --json").json["estimate"]
    assert result.err == "chatter\n"


def test_compare_saves_its_report_and_takes_its_options(run):
    result = run(f"compare {LINE} {QUICK} --level 0.9 --seed 7 --out report.json --json")
    fit = lk.fit(lk.Polynomial(1), data=pd.read_csv(OLYMPICS), x="year", y="seconds")
    expected = json.loads(lk.compare(fit, routes=["analytic", "hessian"], level=0.9, seed=7).to_json())
    assert result.code == 0
    assert result.json == json.loads(Path("report.json").read_text())
    assert all(result.json[key] == expected[key] for key in ("passed", "checks", "intervals", "level", "seed"))


def test_a_wrong_derivation_exits_1(run):
    result = run("compare decay.csv --x t --y signal --model models.py:wrong --routes analytic,autodiff")
    assert result.code == 1
    assert "FAILED" in result.out


def test_a_prior_reaches_the_posterior(run, monkeypatch):
    seen, compare = {}, lk.compare

    def without_sampling(fit, priors, **options):
        seen.update(priors)
        return compare(fit, routes=["analytic"])

    monkeypatch.setattr(lk, "compare", without_sampling)
    run(f"compare {LINE} --prior 'w1=Normal(-0.1, 2),sigma=HalfCauchy(3)'")
    assert (float(seen["w1"].loc), float(seen["w1"].scale), float(seen["sigma"].scale)) == (-0.1, 2, 3)


def test_select_matches_statsmodels(run, decay):
    found = run("select decay.csv --x t --y signal --degrees 1-3,5 --model models.py:both --json").json
    peers = [sm.OLS(decay["signal"], np.vander(decay["t"], degree + 1)).fit() for degree in (1, 2, 3, 5, 0, 1)]
    assert [row["degree"] for row in found["models"]] == [1, 2, 3, 5, None, None]
    # statsmodels does not count sigma.
    assert [row["aic"] for row in found["models"]] == pytest.approx([peer.aic + 2 for peer in peers], rel=1e-8)
    assert found["best"]["aic"] == found["models"][np.argmin([peer.aic for peer in peers])]["model"]


def test_select_marks_a_failure_and_shares_the_starts(run):
    result = run(f"select {DECAY} --curve b*x --start a=4,k=1,b=1 --fix c=1 --bounds k=0: --degrees 1,45")
    assert (result.code, run(f"select {LINE} --degrees 1,2").code) == (1, 0)
    assert "lowest aic: a*exp(-k*x) + c" in result.out
    assert "Polynomial(45) is unidentified" in result.out


def test_a_list_of_predictors_is_split_unless_it_names_a_column(run, decay):
    expected = sm.OLS(decay["signal"], sm.add_constant(decay[["t", "u"]])).fit().params
    decay.assign(**{"t,err": decay["u"]}).to_csv("commas.csv", index=False)
    for predictors, name in (("t,u", "u"), ("'1, 4'", "u"), ("t --x t,err", "t,err")):
        found = run(f"fit commas.csv --x {predictors} --y signal --seed 3 --json").json["estimate"]
        assert [found["t"], found[name]] == pytest.approx(list(expected[["t", "u"]]), rel=1e-9)


def test_advice_names_options_and_not_python_calls(run):
    x = np.linspace(0, 1, 100)
    np.savetxt("fan.txt", np.transpose([x, (0.1 + x) * np.random.default_rng(0).normal(size=100)]))
    result = run("compare fan.txt --x 1 --y 2 --routes hessian --json").json
    assert "quote `likelab fit --intervals sandwich`" in result["verdict"]["assumptions"]
    assert "lk." not in json.dumps(result)
    np.savetxt("flat.txt", np.ones(5))
    assert all(
        "give --yerr" in run(f"{command} flat.txt --json").out for command in ("fit", "compare --routes hessian")
    )


def test_study_measures_the_known_bias(run):
    options = "study --degree 1 --truth w0=0,w1=-1,sigma=2 --range -5,5 --replicates 2e3 --intervals exact --json"
    found = run(f"{options} --n 5,10").json
    rows = {(row["n"], row["name"]): row for row in found["summary"]}
    for n in (5, 10):
        variance, slope = rows[n, "sigma2"], rows[n, "w1"]
        assert variance["bias"] == pytest.approx(-4 * 2 / n, abs=4 * variance["bias_mcse"])
        assert slope["sd"] == pytest.approx(2 / np.linalg.norm(np.linspace(-5, 5, n)), abs=4 * slope["sd_mcse"])
        assert slope["coverage_exact"] == pytest.approx(0.95, abs=4 * np.sqrt(0.95 * 0.05 / 2000))
    assert found["status"] == [{"n": 5, "ok": 2000}, {"n": 10, "ok": 2000}]
    assert run(f"{options} --n 5").out == run(f"{options} --n 5").out != run(f"{options} --n 5 --seed 1").out


@pytest.mark.parametrize("holds", [True, False])
def test_reproduce_exits_1_if_a_claim_fails(run, monkeypatch, holds):
    # The figures take a minute and have tests of their own.
    claims = pd.DataFrame({"claim": ["a", "b"], "theory": 1.0, "measured": 2.0, "tolerance": 0.5})
    claims["passed"] = [True, holds]
    monkeypatch.setattr("likelab.comparisons.textbook.reproduce", lambda folder, seed: claims)
    result = run("reproduce new/figures")
    assert (result.code, Path("new/figures").is_dir()) == (int(not holds), True)
    assert f"{1 + holds} of 2 claims hold" in result.out
    assert run("reproduce new/figures --json").json["passed"] is holds


STUDY = "study --truth mu=0,sigma=1"
REFUSALS = {
    "fit absent.csv --y a": "absent.csv",
    "fit olympics.csv --x yaer --y seconds": "'year', 'seconds'",
    "fit olympics.csv --x year": "--y",
    "fit olympics.csv --x 1 --y year": "twice",
    "fit olympics.csv --y seconds --degree 2": "--x",
    "fit olympics.csv --y seconds --curve a --start a=1": "--x",
    "fit decay.csv --x t --x u --y signal --degree 2": "one --x",
    f"fit {LINE} --y year": "--y is given 2 times",
    f"fit {LINE} --rescale": "no --yerr",
    f"fit {LINE} --degree 1 --curve x": "--degree and --curve",
    f"fit {LINE} --degree -1": "at least 0",
    f"fit {LINE} --degree 1000000": "limit",
    f"fit {LINE} --start w0=1": "--start applies to --curve",
    f"fit {LINE} --fix q=1": "'q'",
    f"fit {LINE} --level 95": "0.95",
    f"fit {LINE} --replicates 99": "bootstrap",
    "fit decay.csv --x t,signal --y signal": "twice",
    "fit decay.csv --x t,v --y signal": "no column 'v'",
    "fit decay.csv --x t --y signal,u": "Only --x",
    f"fit {LINE} --intervals none,wald": "none",
    f"fit {LINE} --intervals best": "rstar",
    f"fit {LINE} --derive h=z": "'z'",
    f"fit {DECAY}": "--start",
    f"fit {DECAY} --start a=1,k=0,5,c=1": "points for decimals",
    f"fit {DECAY} --start a=1,k=nan,c=1": "'k' in --start",
    f"fit {DECAY} --start a=1,a=2": "twice",
    f"fit {DECAY} --start a=1,k=1,c=1,d=1": "'d'",
    f"fit {DECAY} --start a=1,k=1,c=1 --bounds k=0": "low:high",
    f"fit {DECAY} --start a=1,k=1,c=1 --bounds k=2:3": "outside its bounds",
    f"fit {DECAY} --no-intercept": "--no-intercept",
    f"fit {LINE} --curve 'a*np.exp(x)' --start a=1": "no module",
    f"fit {LINE} --model models.py": "models.py:decay",
    f"fit {LINE} --model absent.py:m": "no file",
    f"fit {LINE} --model olympics.csv:m": "olympics.csv",
    f"fit {LINE} --model models.py:lime": "'line'",
    f"fit {LINE} --model models.py:function": "not a model",
    f"fit {LINE} --model models.py:both": "several models",
    f"fit {LINE} --model models.py:typo": "models.py, line 7",
    f"fit {LINE} --model models.py:raises --method analytic": "models.py, line 8",
    f"compare {LINE} --routes psychic": "posterior",
    f"compare {LINE} {QUICK} --prior 'w0=Normal(0,1)'": "--routes",
    f"compare {LINE} --prior 'w0=Normal(0,-1)'": "scale",
    f"compare {LINE} --prior 'w0=enable_validation(0)'": "distribution",
    f"compare {LINE} --out absent/report.html": "absent/report.html",
    f"compare {LINE} --out .": "not a plain file",
    f"compare {LINE} --out report.pdf": ".html or .json",
    f"compare {LINE} --out -": "--json",
    f"compare {LINE} --out absent/": "not a plain file",
    f"fit {LINE} --degree {10**309}": "limit",
    f"fit {LINE} --fix self=1": "'self'",
    f"fit {LINE} --derive 'q=w0 w1'": "the formula 'w0 w1'",
    f"fit {DECAY} --start a=1,k=1,c=1, --bounds k=2:3,": "outside its bounds",
    "fit lk.study.csv": "'lk.study.csv'",
    f"{STUDY} --n 5 --intervals none,wald": "no other method",
    f"compare {LINE} --seed -1": "--seed",
    f"select {LINE}": "--degrees",
    f"select {LINE} --degrees 1-1000000000000": "limit",
    f"select {LINE} --degrees 3-1": "backwards",
    f"select {LINE} --degrees 1-3,2": "2 twice",
    f"select {LINE} --degrees 1.5": "whole number",
    f"{STUDY} --n 5 --replicates 1e12": "limit",
    f"{STUDY} --n 1e7 --replicates 1e8": "--n times --replicates",
    f"fit absent.csv --y y --x {'x,' * 501}": "columns in --x",
    f"{STUDY} --n 1e9": "limit",
    f"{STUDY} --n 1-100000": "too many",
    f"{STUDY} --n 5 --degree 1": "--range",
    f"{STUDY} --n 5 --range 5,-5": "low < high",
    "study --truth mu=0 --n 5": "'sigma'",
    "reproduce olympics.csv": "olympics.csv",
}


@pytest.mark.parametrize(("line", "cause"), REFUSALS.items(), ids=[line[:100] for line in REFUSALS])
def test_bad_input_exits_2_and_names_its_cause(run, line, cause):
    result = run(line)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err.partition("Error: ")[2]


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("source", ["olympics.csv", "models.py"])
def test_the_report_never_replaces_an_input(run, source, link):
    before = Path(source).read_bytes()
    link(source, "report.html")
    for out in (source, "report.html"):
        result = run(f"compare {LINE} --model models.py:line --out {out}")
        assert (result.code, "would overwrite" in result.err) == (2, True)
    assert Path(source).read_bytes() == before


def test_the_report_never_replaces_standard_input(run, monkeypatch):
    shutil.copy(OLYMPICS, "data")
    with open("data") as redirected:
        monkeypatch.setattr("sys.stdin", redirected)
        assert "would overwrite" in run("compare - --x year --y seconds --out data").err


def test_a_report_keeps_its_permissions_and_takes_no_other_formats_name(run):
    report = lk.compare(lk.fit(lk.Gaussian(), y=[1.0, 2.0, 4.0]), routes=["analytic"])
    with pytest.raises(lk.DataError, match=r"'r\.pdf' in \.html or \.json"):
        report.save("r.pdf")
    assert not Path("r.pdf").exists()
    Path("r.json").touch(mode=0o600)
    mode = Path("r.json").stat().st_mode
    assert report.save("r.json").stat().st_mode == mode


def test_a_failed_run_leaves_an_earlier_report(run):
    Path("report.html").write_text("earlier")
    assert run(f"compare {LINE} --model models.py:typo --out report.html").code == 2
    assert Path("report.html").read_text() == "earlier"
