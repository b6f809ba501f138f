"""A trend in a simulated yearly series. Taking correlated rows as independent makes its interval far too short."""

import numpy as np

import likelab as lk

trend = lk.Model(
    lambda x, level, slope, sd, rho: lk.AR1(level + slope * (x - 2000), sd, rho, time=x),
    start={"level": 0, "slope": 0, "sd": 1, "rho": 0.3},
)
years = np.arange(1970, 2020)
anomaly = lk.simulate(trend, truth={"level": 0.4, "slope": 0.02, "sd": 0.15, "rho": 0.6}, x=years)

fit = lk.fit(trend, x=years, y=anomaly)
print(fit)
print(lk.intervals(fit).loc[["slope"]])
print("As if the rows were independent:")
print(lk.intervals(lk.fit(lk.Polynomial(1), x=years, y=anomaly)).loc[["w1"]])
