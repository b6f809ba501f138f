"""Functions written for other fitters, unchanged: python -m benchmarks.existing [shapes] [nist FOLDER] [speed].

FOLDER holds NIST's nonlinear regression files, such as Misra1a.dat. Times are CPU times.
"""

import subprocess
import sys
import time
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import lmfit
import numpy as np
from lmfit import lineshapes
from scipy import integrate, special

import likelab as lk
from benchmarks import batches
from tests import nist_curves

X = np.linspace(0.2, 10, 120)
PEAK = {"amplitude": 6.0, "center": 5.0, "sigma": 0.9}
# The truth of each line shape that is not a plain peak. thermal_distribution's amplitude repeats its center.
TRUTHS = {
    "gaussian2d": {"amplitude": 30.0, "centerx": 5.0, "centery": 4.0, "sigmax": 1.5, "sigmay": 2.0},
    "voigt": PEAK | {"gamma": 0.5},
    "pvoigt": PEAK | {"fraction": 0.4},
    "moffat": PEAK | {"beta": 1.5},
    "pearson4": PEAK | {"expon": 1.8, "skew": 0.7},
    "pearson7": PEAK | {"expon": 1.8},
    "breit_wigner": PEAK | {"q": 1.5},
    "damped_oscillator": PEAK | {"sigma": 0.15},
    "dho": PEAK | {"gamma": 3.0},
    "lognormal": PEAK | {"center": 1.2, "sigma": 0.4},
    "students_t": PEAK | {"sigma": 3.0},
    "expgaussian": PEAK | {"center": 3.0, "gamma": 0.8},
    "doniach": PEAK | {"gamma": 0.2},
    "skewed_gaussian": PEAK | {"gamma": 2.0},
    "skewed_voigt": PEAK | {"gamma": 0.4, "skew": 1.0},
    "thermal_distribution": {"center": -1.0, "kt": 3.0},
    "bose": {"amplitude": 2.0, "center": -1.0, "kt": 3.0},
    "fermi": {"amplitude": 2.0, "center": 5.0, "kt": 0.8},
    "step": PEAK | {"sigma": 3.0},
    "rectangle": {"amplitude": 4.0, "center1": 3.0, "sigma1": 0.8, "center2": 7.0, "sigma2": 1.1},
    "exponential": {"amplitude": 5.0, "decay": 2.0},
    "powerlaw": {"amplitude": 2.0, "exponent": 0.6},
    "linear": {"slope": 0.5, "intercept": 1.0},
    "parabolic": {"a": 0.2, "b": -1.0, "c": 2.0},
    "sine": {"amplitude": 2.0, "frequency": 1.0, "shift": 0.5},
    "expsine": {"amplitude": 2.0, "frequency": 1.0, "shift": 0.5, "decay": 0.2},
    "split_lorentzian": PEAK | {"sigma_r": 1.5},
}
ELIMINATION = {"vmax": 1.0, "km": 2.0, "dose": 5.0}


def elimination(x, vmax, km, dose):
    return integrate.solve_ivp(lambda t, c: -vmax * c / (km + c), (0, x.max()), [dose], t_eval=x, rtol=1e-8).y[0]


def cases() -> Iterator[tuple[str, Callable[..., Any], dict[str, float], np.ndarray]]:
    for name in lineshapes.functions:
        if name == "gaussian2d":
            plane = np.random.default_rng(0).uniform(0, 10, (len(X), 2))
            yield name, lambda x, **p: lineshapes.gaussian2d(*x.T, **p), TRUTHS[name], plane
        else:
            yield name, getattr(lineshapes, name), TRUTHS.get(name, PEAK), X
    models = lmfit.models
    sum_of = models.GaussianModel(prefix="g_") + models.LorentzianModel(prefix="l_") + models.LinearModel()
    truth = {"g_amplitude": 4, "g_center": 3, "g_sigma": 0.6, "l_amplitude": 5, "l_center": 7, "l_sigma": 0.5}
    yield "composite", lambda x, **p: sum_of.eval(x=x, **p), truth | {"slope": 0.1, "intercept": 1}, X
    yield "voigt_profile", lambda x, sigma, gamma: special.voigt_profile(x, sigma, gamma), {"sigma": 1, "gamma": 0.5}, X
    yield "solve_ivp", elimination, ELIMINATION, X


def problem(function: Callable[..., Any], truth: dict[str, float], x: np.ndarray) -> tuple[np.ndarray, dict]:
    mean = function(x.copy(), **truth)
    y = mean + 0.01 * np.ptp(mean) * np.random.default_rng(0).normal(size=len(x))
    return y, {name: 1.07 * value for name, value in truth.items()}


def by_lmfit(
    function: Callable[..., Any], start: dict[str, float], x: np.ndarray, y: np.ndarray, **options: Any
) -> Any:
    parameters = lmfit.create_params(**start)
    return lmfit.minimize(lambda p: function(x.copy(), **p.valuesdict()) - y, parameters, **options).params


def shapes() -> None:
    """Each against lmfit, with intervals and a verdict by the routes that draw no random numbers."""
    print("| Function | Derivatives | Estimates, in errors | Errors, relative | Intervals | Verdict |")
    print("|---" * 6 + "|")
    for name, function, truth, x in cases():
        y, start = problem(function, truth, x)
        fit = lk.fit(lk.Curve(function, start), x=x, y=y)
        peer = by_lmfit(function, start, x, y, xtol=1e-13, ftol=1e-13, epsfcn=1e-14)
        values, errors = np.array([(peer[key].value, peer[key].stderr) for key in start]).T
        gap = np.abs((fit.estimate[list(start)] - values) / errors).max()
        ratio = np.abs(fit.stderr[list(start)] / errors - 1).max()
        table = lk.intervals(fit)
        ends = ", ".join(table["method"].unique()) if np.isfinite(table[["lower", "upper"]]).all(axis=None) else "open"
        passed = lk.compare(fit, routes=["autodiff", "hessian", "numerical", "profile"]).passed
        how = fit.derivatives.split(" of ")[0]
        print(f"| {name} | {how} | {gap:.0e} | {ratio:.0e} | {ends} | {'passed' if passed else 'FAILED'} |", flush=True)


def nist(folder: str) -> None:
    """The curves in NumPy, behind ``np.asarray`` so that they cannot be traced."""
    print("| Problem | Status | Digits of estimates | Digits of errors |\n" + "|---" * 4 + "|")
    for path in sorted(Path(folder).glob("*.dat")):
        name = path.stem
        in_numpy = types.FunctionType(nist_curves.CURVES[name].__code__, vars(nist_curves) | {"jnp": np})
        data = nist_curves.read(path)
        curves = [lk.Curve(lambda x, b, f=in_numpy: f(x, np.asarray(b)), {"b": start}) for start in data.starts]
        fits = [lk.fit(curve, x=data.x, y=data.y) for curve in curves]
        assert all(fit.derivatives != "autodiff" for fit in fits)
        estimates = min(nist_curves.digits(fit.estimate.iloc[:-1], data.estimate) for fit in fits)
        errors = min(nist_curves.digits(fit.stderr.iloc[:-1], data.stderr) for fit in fits)
        print(f"| {name} | {', '.join(fit.status for fit in fits)} | {estimates:.1f} | {errors:.1f} |", flush=True)


def cpu_time(call: Callable[[], Any]) -> float:
    begin = time.process_time()
    call()
    return time.process_time() - begin


def first_fit() -> None:
    """In a fresh process, after the imports."""
    y, start = problem(elimination, ELIMINATION, X)
    theirs = cpu_time(lambda: by_lmfit(elimination, start, X, y))
    fit, curve = lk.fit, lk.Curve(elimination, start)
    print(f"A first fit of an ODE: {cpu_time(lambda: fit(curve, x=X, y=y)):.2f} s, and {theirs:.2f} s by lmfit")


def speed() -> None:
    for name, (in_numpy, start, truth) in batches.curves(np).items():
        y = in_numpy(batches.X, *truth) + np.random.default_rng(0).normal(0, 0.2, (20_000, len(batches.X)))
        models = [lk.Curve(function, start) for function in (in_numpy, batches.curves(jnp)[name][0])]
        runs = [[cpu_time(lambda m=m, y=y: lk.fit_many(m, x=batches.X, y=y)) for m in models] for _ in range(5)]
        ours, twin = np.min(runs, axis=0)
        print(f"20,000 fits of the {name} curve: {ours:.3f} s in NumPy, and {twin:.3f} s in jax.numpy")
    subprocess.run([sys.executable, "-c", "from benchmarks.existing import first_fit; first_fit()"], check=True)


if __name__ == "__main__":
    words = sys.argv[1:] or ["shapes", "speed"]
    if "shapes" in words:
        shapes()
    if "nist" in words:
        nist(words[words.index("nist") + 1])
    if "speed" in words:
        speed()
