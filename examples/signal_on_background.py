"""A search for a peak on a falling background, in simulated events: its significance, and an upper limit."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.stats import norm
from scipy import stats

import likelab as lk

PLACE, WIDTH, TOP = 4.0, 0.3, 10.0
START, BOUNDS = {"signal": 10, "background": 400, "slope": 0.3}, {"signal": (0, None), "background": (0, None)}
rng = np.random.default_rng(1)
energies = np.concatenate([rng.normal(PLACE, WIDTH, 25), rng.exponential(4, 600)])
energies = energies[energies < TOP]


def report(name, fit):
    test = lk.lr_test(fit, signal=0)
    # The upper end of a 90% interval is a one-sided 95% limit.
    limit = lk.intervals(fit, level=0.9).loc["signal", "upper"]
    print(f"{name}: {fit.estimate['signal']:.1f} events, {stats.norm.isf(test.pvalue):.1f} sigma, below {limit:.0f}")


def in_bins(x, signal, background, slope):
    def below(edge):
        return signal * norm.cdf(edge, PLACE, WIDTH) + background * jnp.expm1(-slope * edge) / jnp.expm1(-slope * TOP)

    return dist.Poisson(below(x["high"]) - below(x["low"]))


counts, edges = np.histogram(energies, 40, (0, TOP))
binned = lk.fit(lk.Model(in_bins, START, bounds=BOUNDS), x={"low": edges[:-1], "high": edges[1:]}, y=counts)
report("binned", binned)


def one_event(x, y, signal, background, slope):
    falling = -slope * jnp.exp(-slope * y) / jnp.expm1(-slope * TOP)
    return jnp.log((signal * norm.pdf(y, PLACE, WIDTH) + background * falling) / (signal + background))


# The extended likelihood is a joint fit: of each event's energy, and of their number.
total = lk.Model(lambda x, signal, background: dist.Poisson(signal + background), {"signal": 10, "background": 400})
events = lk.Model.from_logpdf(one_event, START, bounds=BOUNDS)
unbinned = lk.fit({"energies": events.on(y=energies), "total": total.on(y=[len(energies)])})
report("unbinned", unbinned)
