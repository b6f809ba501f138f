"""The routes of a comparison, and the checks and findings that each makes."""
