"""Time likelab beside its peers and print a Markdown table: python -m benchmarks [word in a group's name ...]."""

import platform
import sys

import jax

from benchmarks import batches, commands, posteriors, singles
from likelab.inference.runtime.batching import cores

GROUPS = (
    batches.curve_batches,
    batches.regression_batches,
    batches.polynomial_studies,
    batches.coverage_studies,
    posteriors.warm_posteriors,
    posteriors.cold_posteriors,
    singles.huge_fit,
    singles.small_linear_fits,
    singles.small_curves,
    commands.commands,
)

print(f"Python {platform.python_version()}, JAX {jax.__version__} on {jax.devices()[0].device_kind}, {cores()} cores\n")
print("| Work | likelab | Peer | Peer's time | Ratio | Target | |\n" + "|---" * 7 + "|")
for group in GROUPS:
    if any(word in group.__name__ for word in sys.argv[1:] or [""]):
        for row in group():
            print(row, flush=True)
