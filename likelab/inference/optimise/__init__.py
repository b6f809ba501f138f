"""The search for the maximum, and the status that it ends with."""
