"""From a user's function to something that a compiled kernel can take."""
