"""Reads the arrays that `--inputs` names, for `run` and for the reports that take sizes from a run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from opgraph.cli.options import read_arrays
from opgraph.errors import FormatError, UsageError
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph
from opgraph.types import Array

SampleInputs = Annotated[
    list[str] | None,
    typer.Option(
        "--inputs",
        metavar="IN.npz",
        help="Run on these arrays to find the input sizes and data-dependent sizes. Also takes [NAME=]FILE.npy.",
    ),
]


def read_inputs(graph: Graph, texts: Iterable[str]) -> dict[str, Array]:
    """Return the arrays of all the `--inputs` options, by input name. Those in `.npy` files are mapped from disk."""
    feed: dict[str, Array] = {}
    for text in texts:
        feed |= _read_option(graph, text)
    return feed


def read_runs(graph: Graph, texts: Iterable[str]) -> list[dict[str, Array]]:
    """Return the arrays of the `--inputs` options for several runs. One that repeats an input starts a new run."""
    runs: list[dict[str, Array]] = []
    for text in texts:
        arrays = _read_option(graph, text)
        if runs and runs[-1].keys().isdisjoint(arrays):
            runs[-1] |= arrays
        else:
            runs.append(arrays)
    return runs


def _read_option(graph: Graph, text: str) -> dict[str, Array]:
    """Return the arrays, by input name, of one `--inputs` option: `FILE.npz`, `FILE.npy` or `NAME=FILE.npy`."""
    # An input's name may contain `=`, so the longest name that fits is taken.
    candidates = [value.name for value in graph.inputs if text.startswith(f"{value.name}=")]
    name = max(candidates, key=len, default=None)
    path = Path(text if name is None else text[len(name) + 1 :])
    with naming_file_in_errors(path), path.open("rb") as file:
        is_one_array = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    if name is None:
        if not is_one_array:
            return read_arrays(path)
        required = [value.name for value in graph.required_inputs]
        if len(required) != 1:
            raise UsageError(f"--inputs {text} needs a name, as NAME={text}; the inputs are {', '.join(required)}")
        name = required[0]
    with naming_file_in_errors(path):
        try:
            return {name: np.lib.format.open_memmap(path, "r")}
        except (ValueError, EOFError) as error:
            raise FormatError(f"expected an array, as numpy.save writes it ({error})") from None
