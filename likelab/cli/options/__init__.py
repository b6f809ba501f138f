"""The groups of options that the commands share, and what each builds."""
