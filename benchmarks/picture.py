"""Draw docs/coverage.png: how often nominal 95% intervals hold the truth, measured by ``lk.study``.

Usage: python benchmarks/picture.py [OUT.png]
"""

import sys
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
from matplotlib.figure import Figure

import likelab as lk

SIZES = [5, 8, 12, 20, 40]
REPLICATES = 10_000

# The title, the parameter shown, the model, its true values, and x as a function of N.
CASES = [
    ("Slope of a line", "w1", lk.Polynomial(1), {"w0": 1, "w1": 2, "sigma": 0.5}, lambda n: np.linspace(0, 1, n)),
    (
        "Michaelis–Menten constant",
        "k",
        lk.Curve(lambda x, vmax, k: vmax * x / (k + x), start={"vmax": 150, "k": 0.1}),
        {"vmax": 212, "k": 0.064, "sigma": 10},
        lambda n: np.geomspace(0.02, 1.1, n),
    ),
    (
        "Exponential mean lifetime",
        "mean",
        lk.Model(lambda x, mean: dist.Exponential(1 / mean), start={"mean": 1}, bounds={"mean": (0, None)}),
        {"mean": 3},
        None,
    ),
]


def main(target: Path) -> None:
    figure = Figure(figsize=(9, 3.7), layout="constrained")
    axes = figure.subplots(1, len(CASES), sharey=True)
    for ax, (title, name, model, truth, x) in zip(axes, CASES, strict=True):
        study = lk.study(model, truth=truth, x=x, n=SIZES, replicates=REPLICATES)
        print(title, study.summary.xs(name, level=-1).filter(like="coverage").round(4), sep="\n")
        lk.plot.study(study, name, kind="coverage", ax=ax)
        ax.get_legend().remove()
        ax.set(title=title, xlabel="data points", ylabel="", ylim=(0.72, 1.0))
    axes[0].set_ylabel("intervals that hold the truth")
    names = ["what was promised", "estimate ± 1.96 Hessian errors", "likelab's default interval"]
    figure.legend(axes[0].get_legend_handles_labels()[0], names, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle("On small samples, the Hessian's 95% error bar is not 95%", fontweight="bold")
    figure.savefig(target, dpi=130)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs" / "coverage.png")
