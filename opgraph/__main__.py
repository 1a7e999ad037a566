"""Runs the command line, as `python -m opgraph`."""

import sys

from opgraph.cli import run_program

sys.exit(run_program())
