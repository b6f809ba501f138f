"""From a file to named columns."""
