"""An existing NumPyro model: its maximum-likelihood fit beside its posterior, which shows what the priors do."""

import numpyro
import numpyro.distributions as dist
import pandas as pd

import likelab as lk


def saturation(x, y=None):
    vmax = numpyro.sample("vmax", dist.Normal(180, 10))
    km = numpyro.sample("km", dist.LogNormal(-2, 1))
    sigma = numpyro.sample("sigma", dist.HalfNormal(20))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(vmax * x / (km + x), sigma), obs=y)


fit = lk.fit(lk.Model.from_numpyro(saturation), data=lk.datasets.puromycin(), x="conc", y="rate")
draws = lk.posterior(fit, draws=500).posterior
means = {name: float(draws[name].mean()) for name in fit.estimate.index}

print(pd.DataFrame({"maximum likelihood": fit.estimate, "posterior mean": means}))
