"""The routes from a model and its data to estimates, errors and intervals."""
