"""NIST's certified nonlinear regressions, from both starts, with default settings.

Every problem whose file is in the reference folder is run.
"""

import nist_curves
import pytest
from shared_data import FOLDER, shared

import likelab as lk

PRESENT = [name for name in nist_curves.CURVES if (FOLDER / "nist" / "nonlinear" / f"{name}.dat").exists()]


@pytest.mark.parametrize("name", PRESENT or ["Misra1a"])
def test_certified_values_from_both_starts(name):
    problem = nist_curves.read(shared(f"nist/nonlinear/{name}.dat"))
    for start in problem.starts:
        fit = lk.fit(lk.Curve(nist_curves.CURVES[name], {"b": start}), x=problem.x, y=problem.y)
        assert fit.status == "ok"
        assert nist_curves.digits(fit.estimate.iloc[:-1], problem.estimate) >= 8
        # Lanczos1's residuals are the rounding of its data.
        assert nist_curves.digits(fit.stderr.iloc[:-1], problem.stderr) >= (2 if name == "Lanczos1" else 6)
