"""Lessons on t = Xw + noise: the likelihood, the normal equations, and how the estimates vary from set to set."""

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

MODEL = lk.Polynomial(2)
W, SIGMA = np.array([1.0, -2.0, 0.5]), 0.7
WEIGHTS = ["w0", "w1", "w2"]
TRUTH = dict(zip(WEIGHTS, W, strict=True)) | {"sigma": SIGMA}
N, D = 12, 3
POINTS = np.linspace(0, 4, N)
X = np.vander(POINTS, D, increasing=True)
COVARIANCE = SIGMA**2 * np.linalg.inv(X.T @ X)


def outer(rows: np.ndarray) -> np.ndarray:
    """Each row's products with itself, on and above the diagonal."""
    first, second = np.triu_indices(rows.shape[1])
    return rows[:, first] * rows[:, second]


def upper(matrix: np.ndarray) -> np.ndarray:
    return matrix[np.triu_indices(len(matrix))]


def least_squares(seed: int) -> Lesson:
    sets = lk.simulate(MODEL, truth=TRUTH, x=POINTS, size=REPLICATES, seed=seed)
    noise = (sets - X @ W)[:, ::3]
    yield on_average("t has mean Xw", X @ W, sets)
    yield on_average("t has covariance σ²I", upper(SIGMA**2 * np.eye(noise.shape[1])), outer(noise))
    yield on_average("t is normal: 95% of it lies within 1.96σ", 0.95, np.abs(noise.ravel()) < 1.959964 * SIGMA)

    t = sets[0]
    fit = lk.fit(MODEL, x=POINTS, y=t)
    joint = stats.multivariate_normal(X @ W, SIGMA**2 * np.eye(N)).logpdf(t)
    yield agrees("log L is the log-density of N(Xw, σ²I)", joint, lk.loglik(fit, **TRUTH), "the model's own")

    with jax.enable_x64(True):
        score = jax.jit(jax.grad(lambda w, sigma: dist.Normal(X @ w, sigma).log_prob(t).sum(), argnums=(0, 1)))
        in_w, in_sigma = map(np.array, score(W, SIGMA))
    misses = t - X @ W
    yield within("The score in w is Xᵀ(t − Xw) / σ²", X.T @ misses / SIGMA**2, in_w, 1e-9, "autodiff")
    formula = -N / SIGMA + misses @ misses / SIGMA**3
    yield within("The score in σ is −N / σ + RSS / σ³", formula, in_sigma, 1e-9, "autodiff")

    # This route maximises the likelihood, and knows nothing of the closed form.
    found = lk.fit(MODEL, x=POINTS, y=t, method="autodiff").estimate
    w, variance = found[WEIGHTS].to_numpy(), found["sigma"] ** 2
    yield within("The normal equations hold: XᵀXw = Xᵀt", X.T @ t, X.T @ X @ w, 1e-7, "optimiser")
    yield within("w = (XᵀX)⁻¹Xᵀt", np.linalg.solve(X.T @ X, X.T @ t), w, 1e-8, "optimiser")
    yield agrees("σ² = RSS / N", np.linalg.lstsq(X, t)[1] / N, variance, "optimiser")
    yield agrees("σ² = (tᵀt − tᵀXw) / N", (t @ t - t @ X @ w) / N, variance, "optimiser", digits=7)

    for method, route in (("hessian", "autodiff"), ("numerical", "finite differences")):
        curvature = lk.covariance(fit, method).loc[WEIGHTS, WEIGHTS].to_numpy()
        claim = f"cov(w) = −(∂² log L / ∂w∂wᵀ)⁻¹ is σ²(XᵀX)⁻¹ at the estimate, by {route}"
        yield agrees(claim, upper(variance * np.linalg.inv(X.T @ X)), upper(curvature), route, digits=6)


def olympics(seed: int) -> Lesson:
    times = lk.datasets.olympics()
    early = times[times["year"] <= 2008]
    line = lk.fit(lk.Polynomial(1), data=early, x="year", y="seconds").estimate
    yield within("Up to 2008, w₀ = 36.4164559025", 36.4164559025, line["w0"], 1e-10, "fit")
    yield within("Up to 2008, w₁ = −0.0133308857110", -0.0133308857110, line["w1"], 1e-13, "fit")
    yield within("Up to 2008, σ² = 0.0503071105", 0.0503071105, line["sigma"] ** 2, 1e-10, "fit")

    year = times["year"].to_numpy(float)
    fit = lk.fit(lk.Polynomial(1), data=times, x="year", y="seconds")
    in_days = lk.fit(lk.Polynomial(1), x=365.25 * year, y=times["seconds"])
    claim = "A covariance depends on units: with years counted in days, cov(w₀, w₁) is 365.25 times smaller"
    yield agrees(claim, fit.cov.loc["w0", "w1"] / 365.25, in_days.cov.loc["w0", "w1"], "fit")
    claim = "That tiny covariance is not independence: the correlation is −mean(x) / rms(x) in any units"
    correlations = [each.corr.loc["w0", "w1"] for each in (fit, in_days)]
    yield agrees(claim, -year.mean() / np.sqrt((year**2).mean()), correlations, "fit")

    figure, (left, right) = new_figure(1, 2, sharey=True)
    lk.plot.fit(fit, ax=left)
    imagined = lk.simulate(fit.model, truth=fit.estimate, x=year, seed=seed)
    right.plot(year, lk.predict(fit)["mean"], color=lk.plot.COLOURS["fit"], linewidth=1.8)
    right.plot(year, imagined, "o", color=lk.plot.COLOURS["data"], markerfacecolor="none", label="simulated")
    left.set(title="Winning times", ylim=(8.8, 12.2))
    right.set(title="Simulated from the fit", xlabel="year")
    legend_below(figure, columns=5)
    caption = (
        "The men's 100 m from 1896 to 2012 with its line, and times simulated from that fit. The simulated noise is "
        "even, while the real times scatter most in the early years."
    )
    yield Picture(6, "olympics", caption, figure)


def sampling(seed: int) -> Lesson:
    sets = lk.simulate(MODEL, truth=TRUTH, x=POINTS, size=REPLICATES, seed=seed)
    w = lk.fit_many(MODEL, x=POINTS, y=sets).estimate[WEIGHTS].to_numpy()
    yield on_average("E[ŵ] is the true w", W, w)
    yield on_average("E[ŵŵᵀ] = wwᵀ + σ²(XᵀX)⁻¹", upper(np.outer(W, W) + COVARIANCE), outer(w))
    yield on_average("cov(ŵ) = σ²(XᵀX)⁻¹", upper(COVARIANCE), outer(w - W))

    # Two normal errors with correlation r have the same sign with chance 1/2 + arcsin(r) / pi.
    errors = np.sqrt(np.diag(COVARIANCE))
    same_sign = 0.5 + np.arcsin(COVARIANCE[0, 1:] / (errors[0] * errors[1:])) / np.pi
    together = (w - W)[:, :1] * (w - W)[:, 1:] > 0
    claim = "cov(ŵ₀, ŵ₁) is negative, so they seldom err the same way: with chance ½ + arcsin(correlation) / π"
    yield on_average(claim, same_sign[0], together[:, 0])
    yield on_average("cov(ŵ₀, ŵ₂) is positive, so they mostly err the same way", same_sign[1], together[:, 1])

    # Mixing the rows gives t a covariance that is not diagonal, and A need not be symmetric.
    mixing, a = np.random.default_rng(seed).normal(size=(2, N, N))
    t, m, s = sets @ mixing.T, mixing @ X @ W, SIGMA**2 * mixing @ mixing.T
    claim = "E[tᵀAt] = mᵀAm + tr(AS), for t with mean m and covariance S"
    yield on_average(claim, m @ a @ m + np.trace(a @ s), ((t @ a) * t).sum(axis=1))

    new = np.array([0.5, 2.0, 5.0])
    rows = np.vander(new, D, increasing=True)
    predictions, spread = w @ rows.T, np.diag(rows @ COVARIANCE @ rows.T)
    yield on_average("A prediction is unbiased", rows @ W, predictions)
    yield on_average("A prediction has variance σ²xᵀ(XᵀX)⁻¹x", spread, (predictions - rows @ W) ** 2)
    fresh = lk.simulate(MODEL, truth=TRUTH, x=new, size=REPLICATES, seed=seed + 1)
    claim = "A new observation misses it by more, with variance σ² + σ²xᵀ(XᵀX)⁻¹x"
    yield on_average(claim, SIGMA**2 + spread, (fresh - predictions) ** 2)


def noise_bias(seed: int) -> Lesson:
    sizes = np.array([8, 20, 200])
    for degree in (0, 1, 3, 5):
        truth = {f"w{power}": 1.0 for power in range(degree + 1)} | {"sigma": SIGMA}
        study = lk.study(
            lk.Polynomial(degree),
            truth=truth,
            x=lambda n: np.linspace(-1, 1, n),
            n=list(sizes),
            replicates=REPLICATES // 5,
            intervals=(),
            seed=seed,
        )
        variance, size = study.summary.xs("sigma2", level=-1), degree + 1
        claim = f"E[ML variance] = σ²(1 − D / N), for D = {size} and N = 8, 20 and 200"
        yield simulated(claim, SIGMA**2 * (1 - size / sizes), variance["mean"], variance["mean_mcse"])
    claim = f"The bias vanishes as N grows: N × bias stays at −Dσ², for D = {size}"
    yield simulated(claim, -size * SIGMA**2, sizes * variance["bias"], sizes * variance["bias_mcse"])
