"""`python -m likelab` runs the command."""

import sys

from likelab.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
