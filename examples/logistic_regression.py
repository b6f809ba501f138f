"""Which cars have a manual gearbox? With 32 rows the estimates are biased outwards, and Firth's method mends that."""

import numpyro.distributions as dist

import likelab as lk


def manual(x, intercept, weight, power):
    return dist.Bernoulli(logits=intercept + weight * x["wt"] + power * x["hp"])


model = lk.Model(manual, start={"intercept": 0, "weight": 0, "power": 0})
cars = {"data": lk.datasets.mtcars(), "x": ["wt", "hp"], "y": "am"}

print(lk.fit(model, **cars))
print(lk.fit(model, **cars, method="firth"))
