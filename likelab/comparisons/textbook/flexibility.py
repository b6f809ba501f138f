"""Lessons on the degree of a polynomial: prediction bands around a gap in the data, and overfitting."""

import numpy as np
from scipy import stats

import likelab as lk
from likelab.comparisons.textbook.records import Lesson, Picture, agrees, legend_below, new_figure, on_average, within

VARIANCE = 300.0
CUBIC = lk.Polynomial(3)
TRUTH = {"w0": 0.0, "w1": 1.0, "w2": -1.0, "w3": 5.0, "sigma": VARIANCE**0.5}
GRID = np.linspace(-5, 5, 101)

TRUE = {"color": lk.plot.COLOURS["truth"], "linestyle": "--", "linewidth": 1.2}
DATA = {"color": lk.plot.COLOURS["data"], "marker": "o", "markersize": 3.5, "linestyle": "none"}


def cubic(x: np.ndarray) -> np.ndarray:
    return 5 * x**3 - x**2 + x


def bands(seed: int) -> Lesson:
    every_x = np.random.default_rng(seed).uniform(-5, 5, 100)
    every_t = lk.simulate(CUBIC, truth=TRUTH, x=every_x, seed=seed)
    kept = (every_x <= 0) | (every_x >= 2)
    x, t, n = every_x[kept], every_t[kept], int(kept.sum())
    fits = {degree: lk.fit(lk.Polynomial(degree), x=x, y=t) for degree in range(1, 9)}
    tables = {degree: lk.predict(fit, GRID) for degree, fit in fits.items()}

    design, rows = np.vander(x, 4), np.vander(GRID, 4)
    (rss,) = np.linalg.lstsq(design, t)[1]
    claim = f"With rows removed, σ² is RSS over the {n} that are left, not over 100"
    yield agrees(claim, rss / n, fits[3].estimate["sigma"] ** 2, "fit")
    noise, quantile = rss / (n - 4), stats.t.ppf(0.975, n - 4)
    variance, table = noise * np.diag(rows @ np.linalg.solve(design.T @ design, rows.T)), tables[3]
    claim = "The curve's band is Student's quantile times the standard deviation, the root of s²xᵀ(XᵀX)⁻¹x"
    yield agrees(claim, quantile * np.sqrt(variance), table["upper"] - table["mean"], "formula")
    claim = "A new observation's band has the noise too: it uses the root of s² + s²xᵀ(XᵀX)⁻¹x"
    yield agrees(claim, quantile * np.sqrt(noise + variance), table["obs_upper"] - table["mean"], "formula")

    surest = min(tables, key=lambda degree: (tables[degree]["stderr"] ** 2).mean())
    yield within("The cubic is the surest: the degree with the least mean prediction variance", 3, surest, 0, "fit")
    missed = {
        degree: ((cubic(GRID) < table["lower"]) | (cubic(GRID) > table["upper"])).mean()
        for degree, table in tables.items()
    }
    claim = "Degrees 1 and 2 are confident and wrong: how many of their bands miss the truth at most x"
    yield within(claim, 2, sum(missed[degree] > 0.5 for degree in (1, 2)), 0, "fit")

    for number, name, shown in ((7, "cubic", np.full(100, True)), (8, "cubic-with-gap", kept)):
        figure, ax = new_figure()
        ax.plot(GRID, cubic(GRID), label="t = 5x³ − x² + x", **TRUE)
        ax.plot(every_x[shown], every_t[shown], label=f"{shown.sum()} points", **DATA)
        if not shown.all():
            ax.axvspan(0, 2, color="0.92", zorder=0, label="removed: 0 < x < 2")
        ax.set(xlabel="x", ylabel="t", ylim=(-750, 700))
        legend_below(figure)
        caption = "100 points of a cubic, with x uniform on (−5, 5) and noise of variance 300 (σ = 17.3)."
        yield Picture(number, name, caption if shown.all() else "The same points, without those in 0 < x < 2.", figure)

    # On the scale of t the bands are too thin to compare, so each is drawn about the true curve as well.
    figure, axes = new_figure(4, 4, height=8.4, sharex=True)
    for (degree, fit), above, below in zip(fits.items(), axes[::2].flat, axes[1::2].flat, strict=True):
        above.plot(GRID, cubic(GRID), label="truth", zorder=4, **TRUE)
        lk.plot.fit(fit, x=GRID, ax=above)
        above.set(title=f"degree {degree}", xlabel="", ylabel="t" if degree % 4 == 1 else "", ylim=(-800, 800))
        error = tables[degree][["mean", "lower", "upper"]].sub(cubic(GRID), axis=0)
        below.axvspan(0, 2, color="0.92", zorder=0, label="no data")
        below.fill_between(GRID, error["lower"], error["upper"], color=lk.plot.COLOURS["fit"], alpha=0.3, linewidth=0)
        below.plot(GRID, error["mean"], color=lk.plot.COLOURS["fit"])
        below.axhline(0, **TRUE)
        below.set(ylabel="fit − truth" if degree % 4 == 1 else "", xlabel="x" if degree > 4 else "")
        below.set_ylim((-320, 320) if degree < 3 else (-55, 55))
    legend_below(figure, columns=3)
    caption = (
        "Degrees 1 to 8 fitted to those points, and under each its error with the 95% band of the curve, "
        "on a wider scale for degrees 1 and 2. The cubic's "
        f"band is the narrowest. A band assumes its model: those of degrees 1 and 2 miss the truth at {missed[1]:.0%} "
        f"and {missed[2]:.0%} of x. Higher degrees grow unsure in the gap and at the ends."
    )
    yield Picture(9, "degrees", caption, figure)


def overfitting(seed: int) -> Lesson:
    n, degrees, count = 15, np.arange(1, 11), 20_000
    x = np.linspace(-5, 5, n)
    training, held_out = (lk.simulate(CUBIC, truth=TRUTH, x=x, size=count, seed=seed + k) for k in (0, 1))
    trained, tested, variances = np.empty((3, count, len(degrees)))
    for k, degree in enumerate(map(int, degrees)):
        estimates = lk.fit_many(lk.Polynomial(degree), x=x, y=training).estimate
        curves = estimates.drop(columns="sigma").to_numpy() @ np.vander(x, degree + 1, increasing=True).T
        trained[:, k], tested[:, k] = (((t - curves) ** 2).mean(axis=1) for t in (training, held_out))
        variances[:, k] = estimates["sigma"] ** 2

    rises = (np.diff(trained) > 1e-9 * VARIANCE).sum()
    yield within("Training error never rises with the degree: the number of times that it did", 0, rises, 0, "fit")
    yield agrees("The ML variance is the mean squared training error", trained[0], variances[0], "fit")
    enough, share = degrees >= 3, (degrees + 1) / n
    claim = "From the cubic on, training error falls as σ²(1 − D / N)"
    yield on_average(claim, VARIANCE * (1 - share[enough]), trained[:, enough])
    claim = "From the cubic on, the error on new t at the same x rises as σ²(1 + D / N)"
    yield on_average(claim, VARIANCE * (1 + share[enough]), tested[:, enough])

    figure, (left, right) = new_figure(1, 2, height=4.2)
    ml, unbiased, new = (lk.plot.COLOURS[route] for route in ("wald", "exact", "profile"))
    left.axhline(VARIANCE, label="true noise variance", **TRUE)
    left.plot(degrees, trained.mean(axis=0), "s-", color=ml, label="training error, which is the ML variance")
    left.plot(degrees, tested.mean(axis=0), "^-", color=new, label="held-out error")
    left.set(yscale="log", xlabel="degree", ylabel="mean squared error", xticks=degrees)
    ticks = [100, 300, 1000, 3000, 10_000]
    left.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
    right.axhline(VARIANCE, **TRUE)
    average = variances.mean(axis=0)[enough]
    right.plot(degrees[enough], average, "s-", color=ml)
    right.plot(degrees[enough], average / (1 - share[enough]), "o", color=unbiased, label="unbiased: RSS / (N − D)")
    right.set(xlabel="degree", ylabel="average estimate of σ²", ylim=(0, 1.15 * VARIANCE), xticks=degrees[enough])
    legend_below(figure, columns=2)
    caption = (
        f"Averages over {count:,} sets of {n} points of the cubic. Past degree 3 the fit follows the noise: its "
        "training error keeps falling, its error on new data rises, and the ML variance sinks ever further below 300."
    )
    yield Picture(12, "overfitting", caption, figure)
