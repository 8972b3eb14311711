"""`python -m metricfit`."""

import sys

from metricfit._cli import main

if __name__ == "__main__":
    sys.exit(main())
