"""Do two drugs have the same EC50? One dose-response curve, a copy of that parameter for each drug, and a test."""

import numpy as np
import pandas as pd

import likelab as lk


def logistic(log_dose, bottom, top, log_ec50, hill):
    return bottom + (top - bottom) / (1 + 10 ** (hill * (log_ec50 - log_dose)))


# A simulated plate: eight doses in triplicate, with true EC50s of 30 and 40 nM.
plate = pd.DataFrame({"drug": np.repeat(["new", "old"], 24), "log_dose": np.tile(np.linspace(0, 3.5, 8), 6)})
true_log_ec50 = np.log10(plate["drug"].map({"new": 30, "old": 40}))
plate["effect"] = np.random.default_rng(0).normal(logistic(plate["log_dose"], 5, 100, true_log_ec50, 1.2), 5)

curve = lk.Curve(logistic, start={"bottom": 0, "top": 90, "log_ec50": 2, "hill": 1})
each = curve.by("drug", "log_ec50").derive(
    ec50=lambda log_ec50: 10**log_ec50, potency=lambda log_ec50: 10 ** (log_ec50[1] - log_ec50[0])
)
shared = lk.fit(curve, data=plate, x="log_dose", y="effect")
fit = lk.fit(each, data=plate, x="log_dose", y="effect")

print(lk.lr_test(fit, shared))
print(lk.intervals(fit).loc[["ec50[new]", "ec50[old]", "potency"]])
