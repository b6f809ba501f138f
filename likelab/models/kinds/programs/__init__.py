"""Reading a NumPyro program: its sites, which of them are latent, and its likelihood."""
