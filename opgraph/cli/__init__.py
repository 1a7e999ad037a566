"""The `opgraph` command line.

A command is a plain function in `commands/`. Typer turns its parameters into options and its docstring into its
`--help` text. The function loads a model, calls the library and prints a report or writes a file. It signals failure by
raising an `OpgraphError`, which `main` turns into one line on stderr and an exit status. A command's module is imported
only when the command is called, so that `opgraph --help` starts quickly.

Modules:
    app: `main`, and the table of commands.
    program: The entry point of the `opgraph` process, which calls `main`.
    options: The options that several commands have, and the wrapper that adds those for loading to every command.
    loading: Loads a model under `--input`, `--set`, `--value`, `--overhang` and `--ops`.
    input_shapes, input_arrays, renaming: Read `--input`, `--inputs` and `--rename`.
    plugins: Imports custom ops from files and from installed packages.
    checks: Stops a command from overwriting its inputs, or from writing a model that is wrong.
    refused_sizes: Gives the rule that the user's sizes break, and the nearest sizes that work.
    baked_sizes, lost_batch, mixed_samples: Say where an input size is baked in, and when sizes mix samples.
    unchecked: Words what `sizes` could not check.
    output: Prints text, tables, JSON and progress bars.
    shape_text: Writes shapes in their short forms, with a legend.
    findings, load_problems, metadata: The parts of `info`: its notes, why a model will not load, and its metadata.
    data_sizes: The part of a report that is about the sizes which depend on the data.
    cost_totals, module_table: The totals and the breakdown by module in a report of a model's cost.
    field_report: The wording of receptive fields.
"""

from opgraph.cli.app import main
from opgraph.cli.program import run_program as run_program  # The installed `opgraph` script imports it from here.

__all__ = ["main"]
