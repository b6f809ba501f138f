"""Keeping clear of the places where a formula has no digits left, since a search takes rounding there for a gain."""

import numpy as np

from likelab.inference.optimise.diagnosis import FLAT, rounding_noise
from likelab.inference.optimise.newton import Optimum, magnitude, maximise
from likelab.inference.optimise.objective import Objective
from likelab.models.arrays import Floats, quietly

# A log-likelihood that jitters by this much has lost half of its digits, and its curvature all of them.
NOISY = 1e-10
# A search stops this many standard errors short of a point where the formula is 0 / 0.
SHORT = 1e-3
# In multiples of the start's size: a coordinate that has run off, and one that has travelled with it.
RAN_OFF, TRAVELLED = 1e4, 100
# The shares of the way back, in logs, that are tried in turn.
RETREATS = (0.1, 0.25, 0.4, 0.55)


@quietly
def stop_short(objective: Objective, optimum: Optimum, start: Floats) -> None:
    """Replace each search that drowned in rounding by one that halts a thousandth of an error from the maximum.

    The maximum may lie just where a formula is 0 / 0, as at two equal rates. Newton's method lands in the noise there.
    """
    if not len(members := np.flatnonzero(~optimum.converged & np.isfinite(optimum.value))):
        return
    noise = rounding_noise(objective.take(members), optimum.z[members])
    if len(members := members[noisy := noise > NOISY]):
        part, z = objective.take(members), optimum.z[members]
        begun = np.where(part.fixed, z, z + (start[members] - z) / 10)
        short = maximise(part, begun, tolerance=SHORT, steps=part.affordable_steps(60), stride=0.5)
        kept = short.converged & (short.value > optimum.value[members] - 10 * (noise[noisy] + FLAT))
        optimum.put(members[kept], short.take(kept))


@quietly
def pull_back(objective: Objective, optimum: Optimum, start: Floats) -> None:
    """Bring each search that ran off until rounding drowned it back along its ridge, to where it has digits left.

    One that a bound stopped on the way, as ``k`` does in ``v * (1 - exp(-k * x))``, has not converged either.
    """
    home, layout = magnitude(start), objective.problem.layout
    growth = np.where(objective.fixed, 1.0, np.abs(optimum.z) / home)
    unfinished = (~optimum.converged | optimum.active.any(axis=1)) & np.isfinite(optimum.value)
    if not len(members := np.flatnonzero(unfinished & (growth > RAN_OFF).any(axis=1))):
        return
    z, growth, value = optimum.z[members], growth[members], optimum.value[members]
    noise = rounding_noise(objective.take(members), z)
    farthest = np.eye(z.shape[1], dtype=bool)[np.argmax(growth, axis=1)]
    travelled = (growth > TRAVELLED) | (growth < 1 / TRAVELLED) & (z != 0)
    live = np.flatnonzero((noise > FLAT / 10) | (optimum.active[members] & travelled).any(axis=1))
    for power in RETREATS if len(live) else ():
        part = objective.take(members[live])
        begun = np.clip(np.where(travelled, z * growth**-power, z)[live], layout.low, layout.high)
        nearer = maximise(part.fixing(farthest[live]), begun, steps=part.affordable_steps(15))
        clean = rounding_noise(part, nearer.z) < FLAT / 10
        on_ridge = (nearer.value > (value - 10 * noise)[live] - 1e-3) & ~(nearer.active & travelled[live]).any(axis=1)
        if (kept := clean & on_ridge).any():
            optimum.put(members[live[kept]], maximise(part.take(kept), nearer.z[kept], steps=0))
        if not len(live := live[~clean]):
            break
