"""Runs three commands on `m.onnx`, under caps on memory and time, in each folder that standard input names.

Each folder gets a process of its own, forked from this one so that opgraph is imported only once. That process prints
to the files `stdout` and `stderr` in the folder, and ends with a line of the commands' exit statuses.
"""

import multiprocessing
import os
import resource
import sys

import opgraph.analysis.sizes
import opgraph.formats.onnx.writing
import opgraph.passes.pipelines  # noqa: F401
from opgraph.cli import main

COMMANDS = ["shapes m.onnx", "sizes m.onnx", "simplify m.onnx out.onnx"]


def run_commands(folder):
    os.chdir(folder)
    for name, stream in ("stdout", sys.stdout), ("stderr", sys.stderr):
        with open(name, "w") as file:
            os.dup2(file.fileno(), stream.fileno())
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    print(*(main(command.split()) for command in COMMANDS))


if __name__ == "__main__":
    for line in sys.stdin:
        process = multiprocessing.get_context("fork").Process(target=run_commands, args=[line.rstrip("\n")])
        process.start()
        process.join()
        print("done", flush=True)
