"""For a likelihood with latent values: the rule for its integral, that rule's error, and the values themselves."""
