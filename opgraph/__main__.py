"""Runs the command line, as `python -m opgraph`."""

import sys

from opgraph.cli.program import run_program

sys.exit(run_program())
