"""What users write: a curve, a linear model, a distribution, a log-density or a NumPyro program."""
