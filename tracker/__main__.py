"""Run the ``feature-tracker`` command as ``python -m tracker``."""

import sys

from tracker._cli import main

if __name__ == "__main__":
    sys.exit(main())
