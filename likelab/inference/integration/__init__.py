"""What a likelihood with latent values needs beyond the usual routes: its rule, its error, and the values themselves."""
