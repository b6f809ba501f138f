"""NumPyro programs as tutorials write them, each with its arguments."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.experimental.ode import odeint
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from r_cases import data

BCG = data("bcg")
STUDIES = len(BCG), BCG.se.to_numpy(), BCG.effect.to_numpy()
AT_BATS = np.array([45, 60, 30, 80, 52, 41, 75, 66, 38, 90])
HITS = np.array([18, 11, 12, 14, 21, 6, 30, 13, 5, 33])
X = np.linspace(-1, 1, 60)


def centred(count, sigma, y=None):
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("J", count):
        theta = numpyro.sample("theta", dist.Normal(mu, tau))
        numpyro.sample("obs", dist.Normal(theta, sigma), obs=y)
    numpyro.deterministic("ratio", jnp.exp(mu))


non_centred = numpyro.handlers.reparam(centred, {"theta": LocScaleReparam(0)})


def beta_pooled(at_bats, hits=None):
    m, kappa = numpyro.sample("m", dist.Uniform(0, 1)), numpyro.sample("kappa", dist.Pareto(1, 1.5))
    with numpyro.plate("players", at_bats.shape[0]):
        phi = numpyro.sample("phi", dist.Beta(m * kappa, (1 - m) * kappa))
        return numpyro.sample("obs", dist.Binomial(at_bats, probs=phi), obs=hits)


def slopes(group, t, y=None):
    mean = numpyro.sample("mean", dist.Normal(0, jnp.array([400.0, 10.0])))
    sigma = numpyro.sample("sigma", dist.HalfNormal(30 * jnp.ones(2)))
    factor = sigma[..., jnp.newaxis] * numpyro.sample("L", dist.LKJCholesky(2, concentration=2))
    z = numpyro.sample("z", dist.Normal(jnp.zeros((len(np.unique(group)), 2)), 1))
    v = jnp.dot(factor, z.T).T
    noise = numpyro.sample("noise", dist.HalfNormal(50))
    numpyro.sample("y", dist.Normal(mean[0] + v[group, 0] + (mean[1] + v[group, 1]) * t, noise), obs=y)


def ordinal(x, y, classes=3):
    b = numpyro.sample("b", dist.Normal(0, 5))
    ordered = dist.TransformedDistribution(dist.Normal(0, 1).expand([classes - 1]), dist.transforms.OrderedTransform())
    cuts = numpyro.sample("cuts", ordered)
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.OrderedLogistic(x * b, cuts), obs=y)


def ar2(y):
    a, sigma = numpyro.sample("a", dist.Normal(0, 1).expand([3])), numpyro.sample("sigma", dist.HalfNormal(1))

    def transition(carry, _):
        mean = a[0] + a[1] * carry[0] + a[2] * carry[1]
        return (numpyro.sample("y", dist.Normal(mean, sigma)), carry[0]), mean

    with numpyro.handlers.condition(data={"y": y[2:]}):
        numpyro.deterministic("mu", scan(transition, (y[1], y[0]), jnp.arange(y.shape[0] - 2))[1])


def mixture(y):
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(2)))
    places = numpyro.sample("places", dist.Normal(0, 3).expand([2]))
    with numpyro.plate("rows", len(y)):
        label = numpyro.sample("label", dist.Categorical(weights), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Normal(places[label], 1.0), obs=y)


def two_sites(a, b, pull=None):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    with numpyro.handlers.mask(mask=~np.isnan(a)):
        numpyro.sample("a", dist.Normal(mu, 1.0), obs=a)
    numpyro.sample("b", dist.Normal(mu, 2.0), obs=b)
    if pull is not None:
        numpyro.factor("pull", -((mu - pull) ** 2) / 2)


def predator_prey(t, y=None):
    def rates(z, _, theta):
        return jnp.stack([(theta[0] - theta[1] * z[1]) * z[0], (theta[3] * z[0] - theta[2]) * z[1]])

    first = numpyro.sample("first", dist.LogNormal(jnp.log(10), 1).expand([2]))
    theta = numpyro.sample(
        "theta",
        dist.TruncatedNormal(low=0.0, loc=jnp.array([1, 0.05, 1, 0.05]), scale=jnp.array([0.5, 0.05, 0.5, 0.05])),
    )
    z = odeint(rates, first, t, theta, rtol=1e-6, atol=1e-5, mxstep=1000)
    numpyro.sample("y", dist.LogNormal(jnp.log(z), numpyro.sample("sigma", dist.LogNormal(-1, 1).expand([2]))), obs=y)
