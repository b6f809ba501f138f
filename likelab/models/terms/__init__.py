"""The terms that a log-likelihood is a sum of."""
