"""NIST's 27 nonlinear regression problems: their curves, and a reader for their files."""

import re
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np


def saturation(x, b):
    return b[0] * (1 - jnp.exp(-b[1] * x))


def chwirut(x, b):
    return jnp.exp(-b[0] * x) / (b[1] + b[2] * x)


def enso(x, b):
    cycles = ((12, b[1], b[2]), (b[3], b[4], b[5]), (b[6], b[7], b[8]))
    return b[0] + sum(c * jnp.cos(2 * np.pi * x / t) + s * jnp.sin(2 * np.pi * x / t) for t, c, s in cycles)


def gauss(x, b):
    return b[0] * jnp.exp(-b[1] * x) + sum(b[k] * jnp.exp(-((x - b[k + 1]) ** 2) / b[k + 2] ** 2) for k in (2, 5))


def cubic_ratio(x, b):
    return (b[0] + b[1] * x + b[2] * x**2 + b[3] * x**3) / (1 + b[4] * x + b[5] * x**2 + b[6] * x**3)


def lanczos(x, b):
    return sum(b[k] * jnp.exp(-b[k + 1] * x) for k in (0, 2, 4))


CURVES = {
    "Bennett5": lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda x, b: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda x, b: b[0] / b[1] * jnp.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": cubic_ratio,
    "Kirby2": lambda x, b: (b[0] + b[1] * x + b[2] * x**2) / (1 + b[3] * x + b[4] * x**2),
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": lambda x, b: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda x, b: b[0] * jnp.exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1] * jnp.exp(-x * b[3]) + b[2] * jnp.exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda x, b: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda x, b: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda x, b: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda x, b: b[0] - b[1] * x[:, 0] * jnp.exp(-b[2] * x[:, 1]),
    "Rat42": lambda x, b: b[0] / (1 + jnp.exp(b[1] - b[2] * x)),
    "Rat43": lambda x, b: b[0] / (1 + jnp.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda x, b: b[0] - b[1] * x - jnp.arctan(b[2] / (x - b[3])) / np.pi,
    "Thurber": cubic_ratio,
}


class Certified(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    starts: np.ndarray
    estimate: np.ndarray
    stderr: np.ndarray


def read(path):
    lines = path.read_text().splitlines()
    table = np.array([line.split()[2:] for line in lines[:60] if re.match(r"\s*b\d+ =", line)], float)
    y, *x = np.loadtxt(lines[60:]).T
    y = np.log(y) if path.stem == "Nelson" else y
    return Certified(np.squeeze(np.transpose(x)), y, table[:, :2].T, table[:, 2], table[:, 3])


def digits(found, certified):
    """The fewest correct significant digits, up to the 11 that NIST certifies."""
    return -np.log10(np.maximum(np.abs(np.asarray(found) / certified - 1).max(), 1e-11))
