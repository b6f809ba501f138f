"""An argument of the wrong kind gets one of our errors, and not a traceback from a library."""

import numpy as np
import pytest

import likelab as lk

X = np.linspace(1, 5, 8)
LINE, TRUTH, ARRAY = lk.Polynomial(1), {"w0": 0, "w1": 1, "sigma": 1}, np.ones(3)


def study(**changes):
    return lk.study(LINE, **{"truth": TRUTH, "x": X, "replicates": 20, "intervals": []} | changes)


def noise(rng, x):
    return rng.normal(x)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fit: lk.intervals(fit, method=ARRAY), "must be one of"),
        (lambda fit: lk.fit(LINE, x=X, y=X, yerr=1, rescale="no"), "True or False"),
        (lambda fit: lk.compare(fit, routes="analytic").save(None), "file's name"),
        (lambda fit: study(intervals=[["wald"]]), "must be one of"),
        (lambda fit: study(yerr=lambda n: np.ones(n)), "n is needed when yerr"),
        (lambda fit: study(generate=lambda x: x), "rng, x"),
        (lambda fit: study(generate=noise, truth={"sigma2": "one"}), "'sigma2' in truth"),
        (lambda fit: study(estimators={"mean": lambda y: {"w0": y.mean()}}), "lambda x, y"),
        (lambda fit: study(estimators={"mean": lambda x, y: {"w0": "low"}}), "must return numbers"),
        (lambda fit: study(estimators={"mean": lambda x, y: {"w0": y}}), "8 values for 'w0'"),
        (lambda fit: study(generate=lambda rng, x: {"y": x}), "as numbers"),
        (lambda fit: lk.simulate(LINE, truth=[0, 1, 1], x=X), "truth goes by name"),
        (lambda fit: lk.Polynomial(1, intercept="no"), "True or False"),
        (lambda fit: lk.predict(fit, simultaneous=ARRAY), "True or False"),
        (lambda fit: lk.Curve(lambda x, a: a * x, {"a": 1}, bounds=np.array([0, 1])), "by name"),
        (lambda fit: lk.Model.from_numpyro(lambda x, y=None: None, start=ARRAY), "by name"),
        (lambda fit: lk.compare(fit, priors=ARRAY), "by name"),
        (lambda fit: lk.contour(fit, ["w0"], ["w1"]), "two different parameters"),
        (lambda fit: lk.loglik(fit, w0=10**400), "must be a number"),
        (lambda fit: lk.fit(LINE, x=X, y={}), "one value a row"),
        (lambda fit: lk.fit(LINE, x=X, y=X, cluster=[{}] * 8), "labels"),
        (lambda fit: lk.plot.likelihood(fit, ["w0", "w1"]), "two names"),
        (lambda fit: lk.plot.intervals(fit, methods=[["wald"], "exact"]), "must be one of"),
    ],
)
def test_the_error_names_the_cause(call, cause):
    with pytest.raises((lk.DataError, lk.ModelError), match=cause):
        call(lk.fit(LINE, x=X, y=2 * X + np.sin(7 * X)))
