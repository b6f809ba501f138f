"""Generated regressions against statsmodels: how often each reaches the higher likelihood, and how the fits end."""

import collections
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special

import likelab as lk

ROWS, PROBLEMS, RIGHT = 40, 25, "g + x + z"
links, families = sm.families.links, sm.families
CASES = {
    ("binomial", "logit"): (families.Binomial(), lambda rng, eta: 1.0 * rng.binomial(1, special.expit(eta))),
    ("binomial", "probit"): (families.Binomial(links.Probit()), lambda rng, eta: rng.binomial(1, special.ndtr(eta))),
    ("poisson", "log"): (families.Poisson(), lambda rng, eta: rng.poisson(np.exp(eta + rng.uniform(-1, 12)))),
    ("poisson", "sqrt"): (families.Poisson(links.Sqrt()), lambda rng, eta: rng.poisson((eta - eta.min() + 2) ** 2)),
    ("poisson", "identity"): (families.Poisson(links.Identity()), lambda rng, eta: rng.poisson(5 * np.exp(eta / 2))),
    ("gamma", "log"): (
        families.Gamma(links.Log()),
        lambda rng, eta: rng.gamma(10 ** rng.uniform(-0.5, 4), np.exp(eta)),
    ),
    ("gamma", "inverse"): (families.Gamma(), lambda rng, eta: rng.gamma(3, np.exp(eta)) * 10 ** rng.uniform(-6, 6)),
    ("normal", "log"): (families.Gaussian(links.Log()), lambda rng, eta: rng.normal(1e4 * np.exp(eta), 2e3)),
}

warnings.simplefilter("ignore")
for (family, link), (peer_family, draw) in CASES.items():
    endings: collections.Counter[str] = collections.Counter()
    for seed in range(PROBLEMS):
        rng = np.random.default_rng(seed)
        x, z, level = rng.normal(size=ROWS), rng.exponential(size=ROWS), rng.permutation(ROWS) % 3
        eta = rng.normal(0, 0.5, 3)[level] + rng.normal(0, 0.5) * x + rng.normal(0, 0.3) * z
        # The peer gets the columns in units that suit it.
        table = pd.DataFrame({"g": np.array(list("abc"))[level], "x": x, "z": z, "y": draw(rng, eta)})
        awkward = table.assign(x=x + 10 ** rng.uniform(0, 6), z=z * 10 ** rng.uniform(-8, 8))
        fit = lk.fit(lk.Regression(f"y ~ {RIGHT}", family, link), data=awkward)
        peer = smf.glm(f"y ~ {RIGHT}", table, family=peer_family).fit(tol=1e-12, maxiter=500)
        gap = abs(fit.estimate["x"] - peer.params["x"]) / peer.bse["x"]
        possible = family == "normal" or (peer.mu > 0).all()
        outcome = "agrees" if gap < 1e-5 else "differs" if possible else "the peer has a negative mean"
        endings[f"{fit.status}, {outcome}"] += 1
    print(f"{family}, {link}: {dict(endings)}")
