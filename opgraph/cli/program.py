"""Runs the command line as a process of its own, which lets it skip work that only a long-lived program needs.

Nearly every object that a command creates is in use until the process ends: the imported modules, and one graph. So
Python's cycle collector would scan them several times to find little, and then free them one by one at exit. Together
that is a third of the time of a command on a typical model.
"""

import gc
import os
import sys

from opgraph.cli.app import main

# The commands that do not run the model, unless `--check` is given. The others may leave large arrays in cycles of few
# objects, so for them the collector keeps its usual pace.
_COMMANDS_WITH_LITTLE_GARBAGE = frozenset(
    ["info", "shapes", "sizes", "explain", "cost", "infer", "fold", "simplify", "cut", "pad", "convert", "draw"]
)
# A model of 10,000 nodes stays below this, while the garbage that a larger one leaves is still bounded.
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


def run_program() -> int:
    """Run the command that `sys.argv` names, and return the exit status, with which the process must then end.

    This changes the settings of the cycle collector for good. To run a command inside another program, call `main`.
    """
    if sys.stdout is None:  # The process was started with its standard output closed.
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    arguments = sys.argv[1:]
    if arguments and arguments[0] in _COMMANDS_WITH_LITTLE_GARBAGE and "--check" not in arguments:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = main()
    # This hides what exists now from the collections at exit. Python still joins threads, calls the functions of
    # `atexit` and flushes the standard streams, and a command has closed every file that it wrote.
    gc.freeze()
    return status
