"""The check of our log-likelihood against NumPyro's: it sees planted faults, and raises no false alarm."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import likelab as lk
from benchmarks.distribution_cases import shares
from likelab.comparisons.checks.density import NAME, density
from likelab.comparisons.checks.evidence import Case, Evidence
from likelab.models.distributions import compound, densities, family_tails

WAITS = np.random.default_rng(0).exponential(2.0, 40)


def checks(fit):
    """This check alone, since the others take seconds to compile."""
    evidence = Evidence()
    density(Case(fit, 0.95, 0, None), evidence)
    return evidence.checks


@pytest.mark.parametrize("planted", [False, True])
def test_a_component_that_loses_its_mask(monkeypatch, planted):
    def mixture(x, share):
        # Another constant is another program, so the kernels with the planted fault serve no other test.
        parts = [dist.Normal(0.0, 1.0), dist.HalfNormal(3.0 + planted)]
        return dist.MixtureGeneral(shares(share), parts, support=dist.constraints.real)

    if planted:
        monkeypatch.setattr(compound, "log_part", densities._unmasked)
    y = np.r_[stats.norm.rvs(size=40, random_state=1), stats.halfnorm(0, 3).rvs(40, random_state=2)]
    (check,) = checks(lk.fit(lk.Model(mixture, {"share": 0.5}), y=y))
    assert check.passed != planted and "80 of 80 rows" in check.detail


def test_a_wrong_tail_fails_this_check_and_no_other(monkeypatch):
    monkeypatch.setitem(family_tails.CLOSED, dist.Exponential, lambda d, y: (-d.rate * y * 1.001, np.True_))
    model = lk.Model(lambda x, rate: dist.Exponential(rate * 1.25), {"rate": 1.0})
    table = lk.compare(lk.fit(model, y=np.minimum(WAITS, 3), censored=WAITS > 3), routes=["hessian"]).checks
    assert list(table.index[~table["passed"]]) == [NAME]


def test_rows_that_numpyro_clips_are_left_out():
    """It gives -36 for the last row, whose log-likelihood is about -48."""
    model = lk.Model(lambda x, rate: dist.RightCensoredDistribution(dist.Exponential(rate), x), {"rate": 1.0})
    (check,) = checks(lk.fit(model, x=np.arange(81) == 80, y=np.r_[WAITS, WAITS, 250]))
    assert check.passed and "80 of 81 rows" in check.detail


def test_a_value_that_changes_after_the_fit_is_no_failure():
    unit = 1.0
    fit = lk.fit(lk.Model(lambda x, rate: dist.Exponential(rate * unit), {"rate": 1.0}), y=WAITS)
    assert checks(fit)[0].passed
    unit = 2.0
    assert not checks(fit)
