"""An estimator derived on paper, checked against autodiff. The function `check` could be a pytest test as it stands."""

import numpyro.distributions as dist

import likelab as lk


def check(derivation):
    model = lk.Model(lambda x, rate: dist.Exponential(rate), start={"rate": 1}, closed_form=derivation)
    fit = lk.fit(model, y=[0.8, 2.9, 0.3, 1.7, 4.1, 0.6, 1.2, 2.2])
    lk.compare(fit, routes=["analytic", "autodiff"]).assert_passed()


check(lambda x, y: {"rate": len(y) / y.sum()})
print("N / sum(y) is the maximum-likelihood estimate.")

try:
    check(lambda x, y: {"rate": (len(y) - 1) / y.sum()})
except AssertionError as failure:
    print(f"(N - 1) / sum(y) is not:\n{failure}")
