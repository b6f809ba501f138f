"""Every NumPyro distribution with scalar rows, beside the same distribution built from SciPy's."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms
from scipy import special, stats


class Peer(NamedTuple):
    """``below`` is P(Y < y) and ``above`` is P(Y > y). At a point mass, ``logpdf`` is the log of that mass."""

    logpdf: Callable
    below: Callable
    above: Callable
    draw: Callable
    discrete: bool = False

    def between(self, low, high):
        return self.above(low) - self.above(high)


def peer(frozen):
    if isinstance(frozen, Peer):
        return frozen

    def draw(rng, n):
        return frozen.rvs(n, random_state=rng).astype(float)

    if hasattr(frozen, "pmf"):
        return Peer(frozen.logpmf, lambda y: frozen.cdf(np.ceil(y) - 1), lambda y: frozen.sf(np.floor(y)), draw, True)
    return Peer(frozen.logpdf, frozen.cdf, frozen.sf, draw)


def point(at):
    return Peer(
        lambda y: np.log(y == at), lambda y: 1.0 * (at < y), lambda y: 1.0 * (at > y), lambda _, n: [at] * n, True
    )


def blend(weight, first, second):
    first, second = peer(first), peer(second)
    return Peer(
        lambda y: np.logaddexp(np.log(weight) + first.logpdf(y), np.log1p(-weight) + second.logpdf(y)),
        lambda y: weight * first.below(y) + (1 - weight) * second.below(y),
        lambda y: weight * first.above(y) + (1 - weight) * second.above(y),
        lambda rng, n: np.where(rng.random(n) < weight, first.draw(rng, n), second.draw(rng, n)),
        first.discrete and second.discrete,
    )


def cut(whole, low, high):
    """Given that low < Y <= high."""
    whole = peer(whole)
    mass = whole.between(low, high)

    def draw(rng, n):
        drawn = whole.draw(rng, int(2 * n / mass) + 200)
        return drawn[(drawn > low) & (drawn <= high)][:n]

    return Peer(
        lambda y: np.where((y > low) & (y <= high), whole.logpdf(y) - np.log(mass), -np.inf),
        lambda y: np.clip((whole.below(y) - 1 + whole.above(low)) / mass, 0, 1),
        lambda y: np.clip(whole.between(y, high) / mass, 0, 1),
        draw,
        whole.discrete,
    )


def mapped(base, forward, inverse, log_slope, falling=False):
    """The distribution of ``forward(X)``. ``log_slope`` is that of the inverse."""
    base = peer(base)
    below, above = (base.above, base.below) if falling else (base.below, base.above)
    return Peer(
        lambda y: np.nan_to_num(base.logpdf(inverse(y)) + log_slope(y), nan=-np.inf, neginf=-np.inf),
        lambda y: below(inverse(y)),
        lambda y: above(inverse(y)),
        lambda rng, n: forward(np.asarray(base.draw(rng, n))),
        base.discrete,
    )


def hurdle(gate, base):
    return blend(gate, point(0.0), cut(base, 0, np.inf))


def categories(probs):
    return stats.rv_discrete(values=(np.arange(len(probs)), probs))()


def nbinom(mean, size):
    return stats.nbinom(size, size / (size + mean))


def gamma(shape, rate):
    return stats.gamma(shape, 0, 1 / rate)


def kumaraswamy(a, b):
    def log_slope(y):
        return np.where(y < 1, np.log(a) + (a - 1) * np.log(y), np.nan)

    return mapped(stats.beta(1, b), lambda x: x ** (1 / a), lambda y: np.clip(y, 0, 1) ** a, log_slope)


def von_mises(m, k):
    """SciPy's is periodic, and NumPyro's lives on one turn."""
    turning = stats.vonmises(k, m)
    return Peer(
        lambda y: np.where(np.abs(y) <= np.pi, turning.logpdf(y), -np.inf),
        lambda y: turning.cdf(np.clip(y, -np.pi, np.pi)) - turning.cdf(-np.pi),
        lambda y: turning.cdf(np.pi) - turning.cdf(np.clip(y, -np.pi, np.pi)),
        lambda rng, n: rng.vonmises(m, k, n),
    )


def relaxed(t, logit):
    base = stats.logistic(logit / t, 1 / t)
    return mapped(base, special.expit, lambda y: special.logit(np.clip(y, 0, 1)), lambda y: -np.log(y * (1 - y)))


def quantile_laplace(m, s, q):
    kappa = np.sqrt(q / (1 - q))
    return stats.laplace_asymmetric(kappa, m, s * kappa / q)


def polya_gamma():
    """A quarter of the time that Brownian motion takes to leave (-1, 1), by the series that suits long times."""
    odd = 2 * np.arange(200)[:, None] + 1.0
    signs, rates = (-1.0) ** np.arange(200)[:, None], (odd * np.pi) ** 2 / 2

    def series(y, power):
        terms = signs * 2 * np.pi * odd * np.exp(-rates * np.maximum(np.ravel(y), 1e-3)) / rates**power
        return terms.sum(axis=0).reshape(np.shape(y))

    return Peer(
        lambda y: np.where((y > 4e-3) & (y < 2.5), np.log(series(y, 0)), -np.inf),
        lambda y: np.clip(1 - series(y, 1), 0, 1),
        lambda y: np.clip(series(y, 1), 0, 1),
        lambda rng, n: np.minimum((rng.exponential(size=(200, n)) / rates).sum(axis=0), 2.4),
    )


class Family(NamedTuple):
    ours: Callable
    peer: Callable
    truth: dict
    regular: bool = True
    """Whether the likelihood is smooth at its maximum, so that differences of SciPy's give the standard errors."""
    roughness: float = 0.0
    """How far NumPyro's own definition is from the exact distribution."""


def family(ours, theirs, regular=True, **truth):
    return Family(ours, lambda *values: peer(theirs(*values)), truth, regular)


def located(ours, theirs, regular=True):
    return family(ours, theirs, regular, m=1.0, s=2.0)


def truncated(base, theirs, low, high, regular=True):
    ends = -np.inf if low is None else low, np.inf if high is None else high
    return located(
        lambda m, s: dist.TruncatedDistribution(base(m, s), low, high), lambda m, s: cut(theirs(m, s), *ends), regular
    )


def truncated_gamma(low, high):
    ends = low or 0.0, high or np.inf
    return family(
        lambda a, r: dist.TruncatedGamma(a, r, low=low, high=high), lambda a, r: cut(gamma(a, r), *ends), a=6.0, r=2.0
    )


def shares(weight):
    return dist.Categorical(jnp.stack([weight, 1 - weight]))


expit = special.expit
FAMILIES = {
    "AsymmetricLaplace": family(
        dist.AsymmetricLaplace, lambda m, s, k: stats.laplace_asymmetric(k, m, s), False, m=1.0, s=2.0, k=0.7
    ),
    "AsymmetricLaplaceQuantile": located(
        lambda m, s: dist.AsymmetricLaplaceQuantile(m, s, 0.3), lambda m, s: quantile_laplace(m, s, 0.3), False
    ),
    "Beta": family(dist.Beta, stats.beta, a=0.8, b=3.0),
    "BetaProportion": family(dist.BetaProportion, lambda m, k: stats.beta(m * k, (1 - m) * k), m=0.3, k=90.0),
    "Cauchy": located(dist.Cauchy, stats.cauchy),
    "Chi2": family(dist.Chi2, stats.chi2, df=3.0),
    "Dagum": family(dist.Dagum, lambda p, a, s: stats.burr(a, p, 0, s), p=0.8, a=3.0, s=2.0),
    "DoublyTruncatedPowerLaw": family(
        lambda a: dist.DoublyTruncatedPowerLaw(a, 1.0, 30.0), lambda a: stats.truncpareto(-a - 1, 30.0), a=-1.6
    ),
    "Exponential": family(dist.Exponential, lambda r: stats.expon(0, 1 / r), r=0.5),
    "FoldedDistribution": family(
        lambda m, s: dist.FoldedDistribution(dist.Normal(m, s)),
        lambda m, s: stats.foldnorm(abs(m) / s, 0, s),
        m=3.0,
        s=1.5,
    ),
    "Gamma": family(dist.Gamma, gamma, a=0.7, r=0.5),
    "Gompertz": family(dist.Gompertz, lambda c, r: stats.gompertz(c, 0, 1 / r), c=0.2, r=0.5),
    "Gumbel": located(dist.Gumbel, stats.gumbel_r),
    "HalfCauchy": family(dist.HalfCauchy, lambda s: stats.halfcauchy(0, s), s=2.0),
    "HalfNormal": family(dist.HalfNormal, lambda s: stats.halfnorm(0, s), s=2.0),
    "HurdleGamma": family(dist.HurdleGamma, lambda g, a, r: hurdle(g, gamma(a, r)), g=0.2, a=2.0, r=0.5),
    "HurdleLogNormal": family(
        dist.HurdleLogNormal, lambda g, m, s: hurdle(g, stats.lognorm(s, 0, np.exp(m))), g=0.2, m=1.0, s=0.5
    ),
    "InverseGamma": family(dist.InverseGamma, lambda a, r: stats.invgamma(a, 0, r), a=3.0, r=2.0),
    "Kumaraswamy": family(dist.Kumaraswamy, kumaraswamy, a=2.0, b=3.0),
    "Laplace": located(dist.Laplace, stats.laplace, False),
    "LeftTruncatedDistribution": truncated(dist.Normal, stats.norm, -1.0, None),
    "LeftTruncatedGamma": truncated_gamma(1.5, None),
    "Levy": family(lambda s: dist.Levy(1.0, s), lambda s: stats.levy(1.0, s), s=2.0),
    "LogNormal": family(dist.LogNormal, lambda m, s: stats.lognorm(s, 0, np.exp(m)), m=1.0, s=0.5),
    "LogUniform": family(lambda b: dist.LogUniform(1.0, b), lambda b: stats.loguniform(1.0, b), False, b=9.0),
    "Logistic": located(dist.Logistic, stats.logistic),
    "LowerTruncatedPowerLaw": family(
        lambda a: dist.LowerTruncatedPowerLaw(a, 2.0), lambda a: stats.pareto(-a - 1, 0, 2.0), a=-3.5
    ),
    "Normal": located(dist.Normal, stats.norm),
    "Pareto": family(lambda a: dist.Pareto(2.0, a), lambda a: stats.pareto(a, 0, 2.0), a=2.5),
    "RelaxedBernoulliLogits": family(dist.RelaxedBernoulliLogits, relaxed, t=1.5, logit=0.5),
    "RightTruncatedDistribution": truncated(
        lambda m, s: dist.StudentT(4.0, m, s), lambda m, s: stats.t(4, m, s), None, 4.0
    ),
    "RightTruncatedGamma": truncated_gamma(None, 5.0),
    "SoftLaplace": located(dist.SoftLaplace, stats.hypsecant),
    "StudentT": family(dist.StudentT, stats.t, df=2.5, m=1.0, s=2.0),
    # NumPyro keeps seven terms of a series, and does not make up for the 6e-6 that lies past its cut at 2.5.
    "TruncatedPolyaGamma": family(dist.TruncatedPolyaGamma, polya_gamma)._replace(roughness=1e-5),
    "TwoSidedTruncatedDistribution": truncated(dist.Normal, stats.norm, -3.0, 6.0),
    "TwoSidedTruncatedDistribution of a Cauchy": truncated(dist.Cauchy, stats.cauchy, -6.0, 9.0),
    "TwoSidedTruncatedGamma": truncated_gamma(1.0, 6.0),
    "Uniform": family(lambda b: dist.Uniform(1.0, b), lambda b: stats.uniform(1.0, b - 1), False, b=4.0),
    "VonMises": family(dist.VonMises, von_mises, m=1.0, k=2.0),
    "Weibull": family(dist.Weibull, lambda s, k: stats.weibull_min(k, 0, s), s=3.0, k=1.5),
    "MixtureSameFamily": family(
        lambda w, a: dist.MixtureSameFamily(shares(w), dist.Gamma(jnp.stack([a, 12.0]), 1.0)),
        lambda w, a: blend(w, gamma(a, 1), gamma(12, 1)),
        w=0.4,
        a=2.0,
    ),
    "MixtureGeneral": family(
        lambda w, r: dist.MixtureGeneral(shares(w), [dist.Delta(0.0), dist.Exponential(r)], support=constraints.real),
        lambda w, r: hurdle(w, stats.expon(0, 1 / r)),
        w=0.2,
        r=0.5,
    ),
    "TransformedDistribution": family(
        lambda m, s: dist.TransformedDistribution(dist.LogNormal(m, s), transforms.AffineTransform(2.0, 1.0)),
        lambda m, s: stats.lognorm(s, 2.0, np.exp(m)),
        m=1.0,
        s=0.5,
    ),
    "BernoulliLogits": family(dist.BernoulliLogits, lambda t: stats.bernoulli(expit(t)), t=0.0),
    "BernoulliProbs": family(dist.BernoulliProbs, stats.bernoulli, p=0.3),
    "BetaBinomial": family(
        lambda a, b: dist.BetaBinomial(a, b, 20.0), lambda a, b: stats.betabinom(20, a, b), a=2.0, b=3.0
    ),
    "BetaNegativeBinomial": family(
        lambda a, b: dist.BetaNegativeBinomial(a, b, 9.0), lambda a, b: stats.betanbinom(9, b, a), a=4.0, b=6.0
    ),
    "BinomialLogits": family(lambda t: dist.BinomialLogits(t, 20.0), lambda t: stats.binom(20, expit(t)), t=0.0),
    "BinomialProbs": family(lambda p: dist.BinomialProbs(p, 20.0), lambda p: stats.binom(20, p), p=0.3),
    "CategoricalLogits": family(
        lambda t: dist.CategoricalLogits(t * np.arange(6.0)),
        lambda t: categories(special.softmax(t * np.arange(6))),
        t=0.2,
    ),
    "CategoricalProbs": family(
        lambda p: dist.CategoricalProbs(jnp.stack([0.1, 0.1, p, 0.6 - p, 0.1, 0.1])),
        lambda p: categories([0.1, 0.1, p, 0.6 - p, 0.1, 0.1]),
        p=0.25,
    ),
    "DiscreteUniform": family(lambda: dist.DiscreteUniform(2.0, 11.0), lambda: stats.randint(2, 12)),
    "GammaPoisson": family(dist.GammaPoisson, lambda a, r: nbinom(a / r, a), a=3.0, r=0.4),
    "GeometricLogits": family(dist.GeometricLogits, lambda t: stats.geom(expit(t), -1), t=-1.5),
    "GeometricProbs": family(dist.GeometricProbs, lambda p: stats.geom(p, -1), p=0.2),
    "HurdleLogits": family(
        lambda t, p: dist.HurdleDistribution(dist.Binomial(40, p), gate_logits=t),
        lambda t, p: hurdle(expit(t), stats.binom(40, p)),
        t=-1.5,
        p=0.08,
    ),
    "HurdlePoisson": family(dist.HurdlePoisson, lambda g, r: hurdle(g, stats.poisson(r)), g=0.2, r=3.0),
    "HurdleProbs": family(dist.HurdleNegativeBinomial2, lambda g, m, k: hurdle(g, nbinom(m, k)), g=0.2, m=6.0, k=3.0),
    "NegativeBinomial2": family(dist.NegativeBinomial2, nbinom, m=8.0, k=3.0),
    "NegativeBinomialLogits": family(
        dist.NegativeBinomialLogits, lambda k, t: stats.nbinom(k, expit(-t)), k=3.0, t=1.0
    ),
    "NegativeBinomialProbs": family(dist.NegativeBinomialProbs, lambda k, p: stats.nbinom(k, 1 - p), k=3.0, p=0.7),
    "OrderedLogistic": family(
        lambda t: dist.OrderedLogistic(t, np.arange(-2.0, 3)),
        lambda t: categories(np.diff(expit(np.r_[-np.inf, -2:3, np.inf] - t))),
        t=0.4,
    ),
    "Poisson": family(dist.Poisson, stats.poisson, r=7.0),
    "ZeroInflatedLogits": family(
        lambda t, m, k: dist.ZeroInflatedNegativeBinomial2(m, k, gate_logits=t),
        lambda t, m, k: blend(expit(t), point(0.0), nbinom(m, k)),
        t=-1.5,
        m=8.0,
        k=4.0,
    ),
    "ZeroInflatedPoisson": family(
        dist.ZeroInflatedPoisson, lambda g, r: blend(g, point(0.0), stats.poisson(r)), g=0.2, r=4.0
    ),
    "ZeroInflatedProbs": family(
        lambda g, p: dist.ZeroInflatedDistribution(dist.Binomial(12.0, p), gate=g),
        lambda g, p: blend(g, point(0.0), stats.binom(12, p)),
        g=0.2,
        p=0.4,
    ),
}
# These have no entry: the wrappers, those with no density of their own, and the distributions of vectors and matrices.
# fmt: off
OTHERS = {
    "ExpandedDistribution", "Independent", "MaskedDistribution", "LeftCensoredDistribution",
    "RightCensoredDistribution", "Delta", "Distribution", "ImproperUniform", "Unit",
    "CAR", "CirculantNormal", "Dirichlet", "DirichletMultinomial", "EulerMaruyama", "GaussianCopula",
    "GaussianCopulaBeta", "GaussianRandomWalk", "GaussianStateSpace", "IntervalCensoredDistribution", "InverseWishart",
    "InverseWishartCholesky", "LKJ", "LKJCholesky", "LowRankMultivariateNormal", "MatrixNormal", "MultinomialLogits",
    "MultinomialProbs", "MultivariateNormal", "MultivariateStudentT", "ProjectedNormal", "SineBivariateVonMises",
    "SineSkewed", "Wishart", "WishartCholesky", "ZeroSumNormal",
}
# fmt: on
FORMS = ("plain", "mixture", "transform", "censored", "truncated")


class Case(NamedTuple):
    """A family in one form, with data. ``peer`` is the distribution of the rows before any censoring."""

    family: Family
    form: str
    y: np.ndarray
    side: np.ndarray | None = None
    window: tuple[float, float] | None = None
    """Above the first and up to the second. For a count they lie between whole numbers."""

    def peer(self, values):
        whole = self.family.peer(*values)
        return cut(whole, *self.window) if self.window else whole

    def rows(self, values):
        """SciPy's log-likelihood of each row."""
        rows, y = self.peer(values), self.y
        if self.side is None:
            return rows.logpdf(y)
        return np.choose(self.side + 1, [np.log(rows.below(y)), rows.logpdf(y), np.log(rows.above(y))])


def _in_a_mixture(plain, sample):
    """Beside a wide component, which puts rows outside the family's own support."""
    centre, spread = np.median(sample), np.ptp(np.quantile(sample, [0.1, 0.9]))
    if plain.peer(*plain.truth.values()).discrete:
        rate = centre + 2 * spread + 3
        other, theirs, support = lambda: dist.Poisson(rate), stats.poisson(rate), constraints.nonnegative_integer
    else:
        centre -= 2 * spread
        other, theirs, support = lambda: dist.Normal(centre, spread), stats.norm(centre, spread), constraints.real
    return plain._replace(
        ours=lambda share, *rest: dist.MixtureGeneral(shares(share), [plain.ours(*rest), other()], support=support),
        peer=lambda share, *rest: blend(share, plain.peer(*rest), theirs),
        truth={"share": 0.75} | plain.truth,
    )


def _transformed(plain):
    """Reversed, stretched and shifted. NumPyro divides by the stretch even at a point mass."""
    return plain._replace(
        ours=lambda *values: dist.TransformedDistribution(plain.ours(*values), transforms.AffineTransform(3.0, -2.0)),
        peer=lambda *values: mapped(
            plain.peer(*values), lambda x: 3 - 2 * x, lambda y: (3 - y) / 2, lambda _: -np.log(2), True
        ),
    )


def case(name, form, n=200):
    chosen, rng = FAMILIES[name], np.random.default_rng(1)
    whole = chosen.peer(*chosen.truth.values())
    sample = whole.draw(rng, n)
    chosen = (
        _in_a_mixture(chosen, sample) if form == "mixture" else _transformed(chosen) if form == "transform" else chosen
    )
    y = chosen.peer(*chosen.truth.values()).draw(rng, n)
    low, high = np.quantile(y, [0.25, 0.85], method="lower")
    if form == "censored":
        # Half of the rows are exact, so that a binary response still says something.
        side = ((y > high) * 1 - (y < low)) * (np.arange(n) % 2)
        return Case(chosen, form, np.where(side, np.clip(y, low, high), y), side)
    if form == "truncated":
        low, high = np.quantile(y, [0.05, 0.97], method="lower")
        window = (low - 0.5, high + 0.5) if whole.discrete else (low - 1e-3 * abs(high), high)
        return Case(chosen, form, cut(whole, *window).draw(rng, n), None, window)
    return Case(chosen, form, y)
