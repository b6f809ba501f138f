"""The command line: arguments and files in, comparisons out."""
