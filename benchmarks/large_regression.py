"""Time and memory of one regression with 100 columns, as in ``python benchmarks/large_regression.py 1e6 normal``."""

import resource
import sys
import time

import numpy as np
import pandas as pd

import likelab as lk

rows, family = int(float(sys.argv[1])), sys.argv[2]
rng = np.random.default_rng(0)
table = pd.DataFrame({f"x{k}": rng.normal(size=rows) for k in range(80)})
predictor = table.sum(axis="columns") / 20
table["site"] = pd.Categorical(rng.integers(20, size=rows))
model = lk.Regression("y ~ " + " + ".join(table), family)
table["y"] = rng.normal(predictor) if family == "normal" else rng.poisson(np.exp(predictor))

begin = time.process_time()
fit = lk.fit(model, data=table)
errors = fit.stderr
seconds, peak = time.process_time() - begin, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(f"{rows:,} rows, {len(errors)} parameters: {fit.status} in {seconds:.1f} CPU-seconds, {peak:.1f} GB at the peak")
