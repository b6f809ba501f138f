"""The 100-year sea level at Port Pirie. Its likelihood is skewed, so the Wald interval is too low at both ends."""

import likelab as lk

model = lk.Model(
    lambda x, loc, scale, shape: lk.GEV(loc, scale, shape),
    start={"loc": 4, "scale": 0.2, "shape": 0},
    bounds={"scale": (0, None)},
).derive(level_100=lambda loc, scale, shape: lk.GEV(loc, scale, shape).icdf(0.99))
fit = lk.fit(model, data=lk.datasets.port_pirie(), y="sea_level")

print(fit)
for method in ("wald", "profile"):
    print(lk.intervals(fit, method=method).loc[["level_100"]])
