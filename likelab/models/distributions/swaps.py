"""Which stand-in takes the place of which NumPyro class, at any depth of a user's distribution.

A stand-in means what NumPyro's class means, and masks by the support as that does. Each is here because NumPyro's own
is wrong somewhere, which tests/test_stand_ins.py shows.
"""

import numpyro.distributions as dist

from likelab.models.distributions import compound, continuous, counts
from likelab.models.distributions.tails import TRUNCATIONS

_NAMESAKES = {
    getattr(dist, name): kind
    for module in (continuous, counts)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and kind.__module__ == module.__name__
}
_TRUNCATED = {
    kind: type(kind.__name__, (compound.Truncated, kind), {"__module__": compound.__name__}) for kind in TRUNCATIONS
}
_OTHERS: dict[type, tuple[type, ...]] = {
    continuous.Beta: (dist.BetaProportion,),
    continuous.Gamma: (dist.Chi2,),
    counts.GammaPoisson: (
        dist.NegativeBinomial2,
        dist.NegativeBinomialLogits,
        dist.NegativeBinomialProbs,
        # The one inside a hurdle is a private subclass.
        *(kind for kind in dist.NegativeBinomial2.__subclasses__() if kind.__module__.startswith("numpyro.")),
    ),
    compound.MixtureSameFamily: (dist.MixtureSameFamily,),
    compound.MixtureGeneral: (dist.MixtureGeneral,),
    compound.Transformed: (dist.TransformedDistribution,),
    compound.Folded: (dist.FoldedDistribution,),
    compound.ZeroInflated: (
        dist.discrete.ZeroInflatedProbs,
        dist.discrete.ZeroInflatedLogits,
        dist.ZeroInflatedPoisson,
    ),
    compound.Hurdle: (
        dist.discrete.HurdleProbs,
        dist.discrete.HurdleLogits,
        dist.HurdlePoisson,
        dist.HurdleGamma,
        dist.HurdleLogNormal,
    ),
    compound.IntervalCensored: (dist.IntervalCensoredDistribution,),
    compound.LeftCensored: (dist.LeftCensoredDistribution,),
    compound.RightCensored: (dist.RightCensoredDistribution,),
}
SWAPS: dict[type, type] = _NAMESAKES | _TRUNCATED | {old: new for new, olds in _OTHERS.items() for old in olds}
