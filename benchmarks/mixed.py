"""Mixed models: the CPU time of large fits, and the coverage of intervals with few groups.

python benchmarks/mixed.py grouped binary crossed
python benchmarks/mixed.py linear logistic nonlinear --replicates 1000
"""

import argparse
import resource
import time

import jax.numpy as jnp
import numpy as np
import pandas as pd

import likelab as lk

SIZES = [3, 4, 6, 8, 10, 12, 15, 22]


def large(kind, share):
    rng = np.random.default_rng(0)
    rows = int((75_000 if kind == "crossed" else 500_000) * share)
    table = pd.DataFrame({"x": rng.normal(size=rows)})
    levels = {"a": int(3000 * share), "b": int(1000 * share)} if kind == "crossed" else {"a": rows // 4}
    eta = 0.5 * table.x
    for name, count in levels.items():
        table[name] = rng.permutation(rows) % count
        eta += rng.normal(0, 0.7, count)[table[name]]
    table["y"] = (eta + rng.logistic(size=rows) > 0) * 1.0 if kind == "binary" else eta + rng.normal(size=rows)
    formula = "y ~ x" + "".join(f" + (1 | {name})" for name in levels)
    began = time.process_time()
    fit = lk.fit(lk.Regression(formula, "binomial" if kind == "binary" else "normal"), data=table)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{kind}: {time.process_time() - began:.1f} CPU seconds, {peak:.1f} GB at most so far\n{fit}", flush=True)


def coverage(kind, replicates):
    """Eight unbalanced groups, half of them treated."""
    group = np.repeat(np.arange(len(SIZES)), SIZES)
    table = pd.DataFrame({"g": group, "treated": group % 2, "t": np.concatenate([np.linspace(0, 4, n) for n in SIZES])})
    if kind == "nonlinear":
        curve = lk.Curve(lambda x, a, k: a * jnp.exp(-jnp.exp(k) * x), {"a": 10, "k": -1})
        model, truth = curve.random("g", "k").on(data=table, x="t"), {"a": 10, "k": -1, "sd(k|g)": 0.3, "sigma": 0.5}
    else:
        model = lk.Regression("y ~ treated + (1 | g)", "normal" if kind == "linear" else "binomial").on(data=table)
        truth = {"Intercept": 0, "treated": 0.5, "sd(Intercept|g)": 1} | ({"sigma": 1} if kind == "linear" else {})
    began = time.process_time()
    study = lk.study(model, truth=truth, replicates=replicates, intervals=["wald", "profile", "auto"])
    print(f"{kind}: {time.process_time() - began:.1f} CPU seconds\n{study}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=["grouped", "binary", "crossed", "linear", "logistic", "nonlinear"])
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--share", type=float, default=1.0, help="the share of the large fits' size")
    options = parser.parse_args()
    for kind in options.kinds:
        if kind in ("grouped", "binary", "crossed"):
            large(kind, options.share)
        else:
            coverage(kind, options.replicates)
