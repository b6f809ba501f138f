"""Routes side by side: checks, findings, studies, order selection, plots and reports."""
