"""Gauss-Hermite product rules, and the ladder of ever finer ones that a model can afford."""

import functools
import itertools

import numpy as np
from scipy import special

from likelab.models.arrays import Floats

# Nodes for each latent value. One node is Laplace's approximation.
SIZES = (1, 3, 5, 7, 11, 15, 21, 31, 45, 65, 95, 141, 201)
# The most nodes in a rule and in the first rule tried; and the same for nodes times the cost of one evaluation.
MOST_NODES, MOST_FIRST_NODES = 5000, 50
MOST_WORK, MOST_FIRST_WORK = 50_000_000, 4_000_000
FINEST_FIRST = 15


@functools.lru_cache(maxsize=64)
def gauss_hermite(size: int, dimensions: int) -> tuple[Floats, Floats]:
    """K x q nodes, and the logs of their weights over the standard normal density's kernel."""
    line, weights = special.roots_hermitenorm(size)
    log_weights = np.log(weights / weights.sum()) + line**2 / 2
    index = np.array(list(itertools.product(range(size), repeat=dimensions)))
    return line[index], log_weights[index].sum(axis=1)


def ladder(dimensions: int, cost: int) -> list[int]:
    """The sizes to try in turn, for groups of this many latent values."""
    sizes = [size for size in SIZES if size == 1 or size**dimensions <= min(MOST_NODES, MOST_WORK // cost)]
    quick = [size for size in sizes if size**dimensions <= max(min(MOST_FIRST_NODES, MOST_FIRST_WORK // cost), 1)]
    return sizes[sizes.index(min(quick[-1], FINEST_FIRST)) :]
