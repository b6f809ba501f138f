"""The scripts in examples/ run, and reach the answers that R gives for the same data."""

import json
import runpy
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
# The R case that each script fits, and what its output must show.
EXPECTED = {
    "check_a_derivation": (None, "is not:"),
    "dose_response": (None, "potency"),
    "enzyme_kinetics": ("puromycin", "efficiency"),
    "flood_level": ("portpirie_gev", "5.2607"),
    "impedance_spectrum": (None, "microfarads"),
    "trend_in_a_series": (None, "rstar"),
    "signal_on_background": (None, "unbinned: 20.3 events"),
    "logistic_regression": (None, "13.43"),
    "numpyro_model": ("puromycin", "posterior mean"),
}


@pytest.mark.parametrize("script", sorted((TESTS.parent / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(script, capsys):
    case, shown = EXPECTED[script.stem]
    names = runpy.run_path(str(script))
    assert shown in capsys.readouterr().out
    if case:
        reference = json.loads((TESTS / "reference" / f"{case}.json").read_text())
        assert list(names["fit"].estimate) == pytest.approx(list(reference["estimate"].values()), rel=1e-6)
