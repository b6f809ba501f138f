"""What is assumed: data, parameters, densities and the built-in models."""
