"""A lesson on what the curvature of the likelihood says: less noise makes a sharper peak."""

import numpy as np

import likelab as lk
from likelab.comparisons.textbook.records import Lesson, Picture, agrees, legend_below, new_figure

LINE = {"w0": -2.0, "w1": 3.0}
SIGMAS = (0.5, 0.2)


def sharpness(seed: int) -> Lesson:
    x, model = np.linspace(0, 1, 20), lk.Polynomial(1)
    # One seed gives both the same noise, but for its scale.
    fits = [lk.fit(model, x=x, y=lk.simulate(model, truth=LINE | {"sigma": sigma}, x=x, seed=seed)) for sigma in SIGMAS]
    noisy, quiet = (np.linalg.inv(lk.covariance(fit, "hessian").loc[list(LINE), list(LINE)]) for fit in fits)
    claim = "Less noise, sharper curvature: from σ = 0.5 to 0.2 the Hessian grows by (0.5 / 0.2)²"
    yield agrees(claim, (SIGMAS[0] / SIGMAS[1]) ** 2, quiet / noisy, "autodiff")

    figure, axes = new_figure(1, 2, sharey=True)
    for ax, fit, sigma in zip(axes, fits, SIGMAS, strict=True):
        ax.plot([0, 1], [-2, 1], "--", color=lk.plot.COLOURS["truth"], linewidth=1.2, label="t = 3x − 2", zorder=4)
        lk.plot.fit(fit, ax=ax)
        ax.set(title=f"σ = {sigma}", ylabel="t" if ax is axes[0] else "", ylim=(-4, 3))
    legend_below(figure, columns=5)
    yield Picture(10, "two-noises", "Twenty points of t = 3x − 2, with noise of σ = 0.5 and of σ = 0.2.", figure)

    figure, axes = new_figure(1, 2, height=4.6)
    view = {name: fits[0].estimate[name] + fits[0].stderr[name] * np.array([-4, 4]) for name in LINE}
    for ax, fit, sigma in zip(axes, fits, SIGMAS, strict=True):
        lk.plot.likelihood(fit, "w0", "w1", posterior=lk.posterior(fit, seed=seed), ax=ax)
        ax.plot(*LINE.values(), "*", color=lk.plot.COLOURS["truth"], markersize=10, label="truth")
        ax.set(title=f"σ = {sigma}", xlim=view["w0"], ylim=view["w1"])
    legend_below(figure, columns=3)
    caption = (
        "Their likelihoods over (w₀, w₁), on the same axes. With less noise the peak is sharper. The slope and the "
        f"intercept have correlation {fits[0].corr.loc['w0', 'w1']:.2f} in both. The Hessian's ellipses are a little "
        "too small, since they take σ as known."
    )
    yield Picture(11, "likelihood-contours", caption, figure)
