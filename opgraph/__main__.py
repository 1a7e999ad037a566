"""Runs the command line, as `python -m opgraph`."""

import sys

from opgraph.cli import main

sys.exit(main())
