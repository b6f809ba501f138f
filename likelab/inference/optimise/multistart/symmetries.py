"""Of equal maxima, the one nearest the start: signs that do not matter, phases, and components that can be swapped."""

import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from likelab.inference.optimise.diagnosis import FLAT
from likelab.inference.optimise.newton import Optimum, magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.structure import structure
from likelab.inference.optimise.whitening import diagonal_matrices, diagonals
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Ints, Mask, any_along, quietly

# The most maps that are tried on one model, and the operations that trying them may take.
MOST_MAPS, BUDGET = 2048, 20_000_000
MOST_FLIPS = 3
MOST_PASSES = 4
MOST_REMEMBERED = 256
# Starts that are alike, such as all ones, are told apart by this share, so that the components come out in order.
TIE_BREAK = 1e-6


class Map(NamedTuple):
    """``z`` to ``sign * z[order] + shift``."""

    order: Ints
    sign: Floats
    shift: Floats

    def __call__(self, z: Floats) -> Floats:
        return self.sign * z[..., self.order] + self.shift

    @property
    def swaps(self) -> bool:
        return bool((self.order != np.arange(len(self.order))).any())


class Symmetries(NamedTuple):
    maps: list[Map]
    periodic: Mask
    """P: the coordinates that are angles."""


_remembered: dict[Hashable, Symmetries] = {}


def _swaps(size: int) -> Iterator[Ints]:
    """Exchanges of two components, with the parameters listed by component (a1 m1 a2 m2) or kind (a1 a2 m1 m2)."""
    seen = set()
    for length in (*range(2, size // 2 + 1), 1):
        for count in range(2, size // length + 1):
            for first in range(size - count * length + 1):
                run = first + np.arange(count * length)
                for components in (run.reshape(count, length), run.reshape(length, count).T):
                    for one, other in itertools.combinations(components, 2):
                        order = np.arange(size)
                        order[one], order[other] = other, one
                        if order.tobytes() not in seen:
                            seen.add(order.tobytes())
                            yield order


def _possible_maps(size: int, periodic: Mask) -> Iterator[Map]:
    """The likeliest first."""
    same, axes, zero = np.arange(size), np.eye(size), np.zeros(size)
    half_turns = [zero, *np.pi * axes[periodic]]

    def flips(count: int) -> Iterator[Map]:
        for chosen, shift in itertools.product(itertools.combinations(axes, count), half_turns):
            if count or shift.any():
                yield Map(same, 1 - 2 * sum(chosen, zero), shift)

    yield from itertools.chain(flips(0), flips(1), (Map(order, zero + 1, zero) for order in _swaps(size)))
    for count in range(2, MOST_FLIPS + 1):
        yield from flips(count)
    # A swap may reverse a slope or a log-odds, or turn a weight p into 1 - p.
    for order in _swaps(size):
        for axis, shift in itertools.product(axes[order == same], (0.0, 1.0)):
            yield Map(order, 1 - 2 * axis, shift * axis)


def _discover(objective: Objective, optimum: Optimum) -> Symmetries:
    """Try each map at a point near one member's maximum. What holds at an arbitrary point belongs to the model."""
    problem, z = objective.problem, optimum.z[0]
    size = problem.size - problem.free_noise
    jitter = np.fmin(lengths(optimum.root[0]), magnitude(z) / 10) * np.random.default_rng(0).uniform(0.1, 0.2, len(z))
    point = z + jitter * np.where(problem.layout.high - z < z - problem.layout.low, -1, 1)

    def unchanged(images: list[Floats]) -> Mask:
        points = np.tile(point, (len(images) + 1, 1))
        points[1:, :size] = np.reshape(images, (-1, size))
        values = objective.take(np.zeros(len(points), int)).value_in_slices(points)
        return np.abs(values[1:] - values[0]) < 1e-11 * (np.abs(values[0]) + problem.cost)

    periodic = unchanged(list(point[:size] + 2 * np.pi * np.eye(size)))
    maps = list(itertools.islice(_possible_maps(size, periodic), int(np.clip(BUDGET // problem.cost, size, MOST_MAPS))))
    holds = unchanged([each(point[:size]) for each in maps])
    rest = np.arange(size, problem.size)
    whole = [
        Map(np.append(order, rest), np.append(sign, rest * 0 + 1), np.append(shift, rest * 0))
        for order, sign, shift in itertools.compress(maps, holds)
    ]
    return Symmetries(whole, np.append(periodic, rest < 0))


def symmetries(objective: Objective, optimum: Optimum) -> Symmetries:
    """Those of the model. They are only proposals: ``nearest`` checks each image that it takes."""
    problem = objective.problem
    usable = optimum.converged * 1 + (optimum.value > -np.inf)
    if structure(problem.term).unimodal or problem.size == problem.free_noise or not usable.any():
        return Symmetries([], np.zeros(problem.size, bool))
    leaves, tree = jax.tree.flatten(problem.term)
    # Fixed values can make or break a symmetry. Predictors seldom do, and a loop over designs must stay quick.
    key = tree, tuple(np.asarray(leaf).tobytes() for leaf in leaves if np.size(leaf) <= problem.size)
    if (known := _remembered.get(key)) is None:
        witness = np.argmax(usable, keepdims=True)
        known = _discover(objective.take(witness), optimum.take(witness))
        if optimum.converged[witness].all():
            if len(_remembered) >= MOST_REMEMBERED:
                _remembered.clear()
            _remembered[key] = known
    return known


def signless(objective: Objective, optimum: Optimum) -> Mask:
    """P: the coordinates whose own sign does not matter, such as a width that enters squared."""
    flips = [each.sign < 0 for each in symmetries(objective, optimum).maps if not (each.swaps or each.shift.any())]
    return any_along(np.array([flip for flip in flips if flip.sum() == 1], bool).reshape(-1, objective.problem.size), 0)


def distance(z: Floats, start: Floats, errors: Floats) -> Floats:
    """From the start, in standard errors."""
    tilted = start + TIE_BREAK * magnitude(start) * np.arange(start.shape[-1])
    return lengths((z - tilted) / np.where((errors > 0) & (errors < np.inf), errors, magnitude(start)))


@quietly
def nearest(objective: Objective, optimum: Optimum, start: Floats) -> None:
    """Replace each maximum by its image nearest the start. Among mirror images, the start's signs come first."""
    (maps, periodic), layout = symmetries(objective, optimum), objective.problem.layout
    if periodic.any():
        maps = [Map(np.arange(len(periodic)), np.ones(len(periodic)), np.zeros(len(periodic))), *maps]

    def replace(members: Ints, image_of: Map) -> Ints:
        z, home = optimum.z[members], start[members]
        image = image_of(z)
        image[:, periodic] -= 2 * np.pi * np.round((image - home)[:, periodic] / (2 * np.pi))
        errors = lengths(optimum.root[members])
        errors = np.hypot(errors, errors[:, image_of.order])
        nearer = distance(image, home, errors) < distance(z, home, errors)
        if not image_of.swaps:
            wrong_signs = [(point * home < 0) @ (1 - periodic) for point in (image, z)]
            nearer = np.where(wrong_signs[0] == wrong_signs[1], nearer, wrong_signs[0] < wrong_signs[1])
        nearer &= ((image >= layout.low) & (image <= layout.high)).all(axis=1)
        if nearer.any():
            values, before = objective.take(members[nearer]).value(image[nearer]), optimum.value[members[nearer]]
            nearer[nearer] = np.abs(values - before) < FLAT + 1e-12 * np.abs(before)
        moved = members[nearer]
        optimum.z[moved], optimum.active[moved] = image[nearer], optimum.active[moved][:, image_of.order]
        for root in (optimum.root, optimum.gauss_newton_root):
            root[moved] = _triangular(image_of.sign[:, None] * root[moved][:, image_of.order], image_of)
        return moved

    members = np.arange(len(start))
    if not (periodic.any() or any(each.swaps for each in maps)):
        members = members[any_along(optimum.z * start < 0)] if maps else members[:0]
    for _ in range(MOST_PASSES):
        if len(members):
            members = np.unique(np.concatenate([replace(members, each) for each in maps]))


def _triangular(roots: Floats, image_of: Map) -> Floats:
    """Roots of the same covariances that are upper triangular again, with a column of zeros for each row of zeros."""
    if not image_of.swaps:
        return roots
    fixed = diagonal_matrices((roots == 0).all(axis=2) * 1.0)
    padded = np.concatenate([roots, fixed], axis=2)[:, ::-1]
    upper = np.asarray(np.linalg.qr(padded.mT, mode="r")).mT[:, ::-1, ::-1]
    return upper * np.sign(diagonals(upper))[:, None, :] - fixed
