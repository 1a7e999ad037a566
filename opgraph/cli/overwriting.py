"""Keeps a command from writing its result over one of the files that it reads."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from opgraph.errors import UsageError
from opgraph.formats.side_files import is_same_file, side_files_of

# The names of the commands' parameters that hold paths.
_OUTPUTS = ("target", "output", "draw")
_MODELS = ("source", "model")
_OTHER_INPUTS = ("arrays", "values", "op_files")


def check_outputs(arguments: Mapping[str, object]) -> None:
    """Raise if an output among a command's arguments is one of its inputs, or holds the weights of one.

    The exception is a command that changes a model (`IN OUT`), which may replace that model.
    """
    outputs = [path for name in _OUTPUTS for path in _paths(arguments.get(name)) if os.path.exists(path)]
    if not outputs:
        return
    inputs = [path for name in ("model", *_OTHER_INPUTS) for path in _paths(arguments.get(name))]
    inputs += [side for name in _MODELS for model in _paths(arguments.get(name)) for side in side_files_of(model)]
    for output in outputs:
        if any(is_same_file(output, path) for path in inputs):
            raise UsageError(f"{output}: the command reads this file, so it cannot be the output; choose another name")


def _paths(argument: object) -> Iterator[Path]:
    """Every path that an argument may stand for. In `NAME=FILE`, both the name and the file may hold an `=`."""
    given: Iterable[object] = argument if isinstance(argument, list) else [argument]
    for item in given:
        if isinstance(item, Path):
            yield item
        elif isinstance(item, str):
            starts = [0, *(match.end() for match in re.finditer("=", item))]
            yield from (Path(item[start:]) for start in starts)
