"""Michaelis-Menten kinetics: a curve, a derived quantity, and intervals that allow for a small sample."""

import likelab as lk


def michaelis_menten(conc, vmax, km):
    return vmax * conc / (km + conc)


model = lk.Curve(michaelis_menten, start={"vmax": 200, "km": 0.1}).derive(efficiency=lambda vmax, km: vmax / km)
fit = lk.fit(model, data=lk.datasets.puromycin(), x="conc", y="rate")

print(fit)
print(lk.intervals(fit))
