"""The search for a higher maximum: whom to search, from where, and which of equal maxima to give."""
