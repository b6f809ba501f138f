"""Lessons on the Gaussian: its moments, its likelihood, and the bias of its maximum-likelihood variance."""

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import stats

import likelab as lk
from likelab.comparisons.textbook.records import (
    REPLICATES,
    Lesson,
    Picture,
    agrees,
    legend_below,
    new_figure,
    on_average,
    simulated,
    within,
)

MU, SIGMA = 1.5, 2.0
TRUTH = {"mu": MU, "sigma": SIGMA}
STANDARD = {"mu": 0.0, "sigma": 1.0}
PAIRS = np.array([[1.331587, 0.715279], [-1.545400, -0.008384], [0.621336, -0.720086]])
SIZES = np.array([2, 3, 5, 10, 20, 50])

TRUE = {"color": lk.plot.COLOURS["truth"], "linestyle": "--", "linewidth": 1.2}
ML, UNBIASED, POSTERIOR = (lk.plot.COLOURS[route] for route in ("wald", "exact", "posterior"))


def density(x: np.ndarray, mu: float, sigma: float) -> np.ndarray:
    """The model's own density. The likelihood of one reading at 0 with mean ``mu - x`` is the density at ``x``."""
    one_reading = lk.fit(lk.Gaussian(), y=[0.0], yerr=sigma)
    return np.exp(lk.loglik(one_reading, mu=mu - x))


def moments(seed: int) -> Lesson:
    x = np.linspace(MU - 12 * SIGMA, MU + 12 * SIGMA, 201)
    p = density(x, MU, SIGMA)
    yield agrees("The density integrates to 1", 1.0, np.trapezoid(p, x), "quadrature")
    yield agrees("E[x] = μ", MU, np.trapezoid(x * p, x), "quadrature")
    yield agrees("var[x] = σ²", SIGMA**2, np.trapezoid((x - MU) ** 2 * p, x), "quadrature")
    yield agrees("E[x²] = μ² + σ²", MU**2 + SIGMA**2, np.trapezoid(x**2 * p, x), "quadrature")

    first, second = lk.simulate(lk.Gaussian(), truth=TRUTH, n=2, size=REPLICATES, seed=seed).T
    yield on_average("The sample average of x approaches E[x]", MU, first)
    yield on_average("The sample average of (x − μ)² approaches var[x]", SIGMA**2, (first - MU) ** 2)
    yield on_average("E[xᵢxⱼ] = μ² + σ² where i = j, so the average of x² approaches it", MU**2 + SIGMA**2, first**2)
    yield on_average("E[xᵢxⱼ] = μ² where i ≠ j", MU**2, first * second)

    figure, ax = new_figure()
    grid = np.linspace(-3, 3, 201)
    ax.plot(grid, density(grid, 0.0, 1.0), color=lk.plot.COLOURS["fit"], linewidth=2)
    ax.set(xlabel="x", ylabel="density", xlim=(-3, 3), ylim=(0, 0.42))
    yield Picture(1, "standard-normal", "The standard normal density, with mean 0 and variance 1.", figure)


def likelihood(seed: int) -> Lesson:
    n = 20
    x = lk.simulate(lk.Gaussian(), truth=TRUTH, n=n, seed=seed)
    fit = lk.fit(lk.Gaussian(), y=x)
    at_truth = lk.loglik(fit, mu=MU, sigma=SIGMA)
    formula = -((x - MU) ** 2).sum() / (2 * SIGMA**2) - n / 2 * np.log(SIGMA**2) - n / 2 * np.log(2 * np.pi)
    yield agrees("log L = −RSS / (2σ²) − N/2 log σ² − N/2 log 2π", formula, at_truth, "the model's own")
    terms = stats.norm.logpdf(x, MU, SIGMA)
    yield agrees("log L is the sum over independent points", terms.sum(), at_truth, "the model's own")

    mean, variance = fit.estimate["mu"], fit.estimate["sigma"] ** 2
    with jax.enable_x64(True):
        score = jax.jit(jax.grad(lambda theta: dist.Normal(theta[0], theta[1] ** 0.5).log_prob(x).sum()))
        at_estimate = np.array(score(np.array([mean, variance])))
        elsewhere = [float(score(np.array([mean, other]))[0]) for other in (0.1, 1.0, 100.0)]
    yield within("The score in μ vanishes at the sample mean", 0.0, at_estimate[0], 1e-10, "autodiff")
    yield within("The score in σ² vanishes at RSS / N", 0.0, at_estimate[1], 1e-10, "autodiff")
    yield within("The score in μ vanishes there whatever σ² is", 0.0, elsewhere, 1e-10, "autodiff")

    # This route maximises the likelihood, and knows nothing of the closed form.
    found = lk.fit(lk.Gaussian(), y=x, method="autodiff").estimate
    yield within("The maximum has μ at the sample mean", x.mean(), found["mu"], 1e-8 * SIGMA, "optimiser")
    yield agrees("The maximum has σ² = RSS / N", x.var(), found["sigma"] ** 2, "optimiser")
    held = [lk.fit(lk.Gaussian().fix(sigma=sigma), y=x, method="autodiff").estimate["mu"] for sigma in (0.3, 10.0)]
    yield within("The best μ does not depend on σ²", x.mean(), held, 1e-8 * SIGMA, "optimiser")


def two_points(seed: int) -> Lesson:
    estimates = lk.fit_many(lk.Gaussian(), y=PAIRS).estimate
    means, variances = estimates["mu"].to_numpy(), estimates["sigma"].to_numpy() ** 2
    unbiased = np.array([lk.fit(lk.Gaussian(), y=pair).residual_sd ** 2 for pair in PAIRS])
    yield within("Over the three samples, the ML variance averages 0.37847", 0.37847, variances.mean(), 5e-6, "fit")
    yield within("The unbiased variance averages 0.75694", 0.75694, unbiased.mean(), 5e-6, "fit")

    # With sigma = 1, the unbiased variance of two points is twice the ML one.
    ml = lk.study(lk.Gaussian(), truth=STANDARD, n=2, replicates=REPLICATES, intervals=(), seed=seed).estimates[
        "sigma2"
    ]
    yield on_average("At N = 2 the ML variance has mean squared error 0.75σ⁴", 0.75, (ml - 1) ** 2)
    yield on_average("The unbiased variance is further off, with mean squared error 2σ⁴", 2.0, (2 * ml - 1) ** 2)

    grid = np.linspace(-4, 4, 401)
    for k, pair in enumerate(PAIRS):
        figure, ax = new_figure()
        ax.plot(grid, density(grid, 0.0, 1.0), label="true density, variance 1", **TRUE)
        for name, each, colour in (("ML", variances, ML), ("unbiased", unbiased, UNBIASED)):
            name = f"{name} variance {each[k]:.3f} (average of the three: {each.mean():.5f})"
            ax.plot(grid, density(grid, means[k], each[k] ** 0.5), color=colour, linewidth=2, label=name)
        ax.plot(pair, [0, 0], "o", color=lk.plot.COLOURS["data"], clip_on=False, zorder=3, label="the two points")
        ax.set(xlabel="x", ylabel="density", xlim=(-4, 4), ylim=(0, 1.35))
        legend_below(figure, columns=1)
        caption = (
            f"Sample {k + 1} of 3, ({pair[0]:.6f}, {pair[1]:.6f}). The ML variance is measured about the sample's own "
            "mean, so on average it is half the truth. Doubling it removes that bias, "
            "but raises its mean squared error from 0.75 to 2."
        )
        yield Picture(2 + k, f"two-points-{k + 1}", caption, figure)


def variance_bias(seed: int) -> Lesson:
    study = lk.study(lk.Gaussian(), truth=STANDARD, n=list(SIZES), replicates=REPLICATES, intervals=(), seed=seed)
    mu, variance = (study.summary.xs(name, level=-1) for name in ("mu", "sigma2"))
    repair = SIZES / (SIZES - 1)
    yield simulated("The mean is unbiased, for N from 2 to 50", 0.0, mu["mean"], mu["mean_mcse"])
    yield simulated("E[ML variance] = (N − 1) / N × σ²", 1 / repair, variance["mean"], variance["mean_mcse"])
    yield simulated("The factor N / (N − 1) repairs it", 1.0, repair * variance["mean"], repair * variance["mean_mcse"])

    n = 10
    fit = lk.fit(lk.Gaussian(), y=lk.simulate(lk.Gaussian(), truth=STANDARD, n=n, seed=seed))
    tree = lk.posterior(fit, seed=seed)
    exact = stats.invgamma((n - 1) / 2, scale=fit.residuals @ fit.residuals / 2)
    below = (tree.posterior["sigma2"].to_numpy() < exact.median()).mean()
    claim = "Under the prior 1 / σ, half the posterior of σ² lies below RSS / median(χ² on N − 1)"
    yield simulated(claim, 0.5, below, 0.5 / np.sqrt(min(tree.attrs["ess"], tree.posterior["sigma2"].size)))

    figure, (left, right) = new_figure(1, 2, height=4.2)
    fine = np.geomspace(SIZES[0], SIZES[-1], 100)
    left.axhline(1, label="truth", **TRUE)
    left.plot(fine, (fine - 1) / fine, color=ML, linewidth=1, label="(N − 1) / N")
    left.plot(SIZES, variance["mean"], "s", color=ML, label="ML: RSS / N")
    left.plot(SIZES, repair * variance["mean"], "o", color=UNBIASED, label="unbiased: RSS / (N − 1)")
    left.set(xscale="log", xlabel="N", ylabel="average estimate of σ²", title=f"{REPLICATES:,} samples of each size")
    left.set_xticks(SIZES, map(str, SIZES))
    left.minorticks_off()
    lk.plot.posterior(tree, "sigma2", ax=right)
    grid = np.linspace(0, exact.ppf(0.985), 200)
    right.plot(grid, exact.pdf(grid), color=POSTERIOR, label="exact posterior")
    right.axvline(1, **TRUE)
    right.axvline(fit.estimate["sigma"] ** 2, color=ML)
    right.axvline(fit.residual_sd**2, color=UNBIASED)
    right.set(xlabel="σ²", xlim=(0, max(grid[-1], 1.1)), title=f"One sample of {n}")
    legend_below(figure, columns=3)
    caption = (
        "Left: the ML variance falls short by the factor (N − 1) / N. Right: the posterior of σ² from one sample, with "
        "its ML and unbiased estimates as lines. The posterior allows for the unknown mean, and lies mostly above both."
    )
    yield Picture(5, "variance-bias", caption, figure)
