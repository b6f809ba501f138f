"""The term that integrates latent values out of another: random effects, and the latent sites of a program."""
