"""The arguments and options that several commands have, and the functions that read their values.

Each option is a type alias that carries its Typer declaration, so a command takes it by annotating a parameter, as in
`as_json: Json = False`. The options that every command has are the fields of `LoadOptions`, and `with_load_options`
adds them to a command's signature.
"""

import functools
import inspect
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from opgraph.cli.checks import add_baked_sizes, refuse_to_overwrite_inputs
from opgraph.cli.loading import LoadOptions
from opgraph.cli.output import warn
from opgraph.errors import FormatError, ShapeError, UsageError
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph
from opgraph.types import Array

if TYPE_CHECKING:
    from opgraph.transforms.tile.plan import Tiling

# A command that only reads a model takes `Model`. One that writes a changed model takes `Source` and `Target`.
# `readable=False` turns off Typer's own check, so that the loader reports a file that cannot be read.
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or OpenVINO IR file.", readable=False)]
Source = Annotated[Path, typer.Argument(metavar="IN", help="An ONNX or OpenVINO IR file.", readable=False)]
Target = Annotated[Path, typer.Argument(metavar="OUT", help="The file to write; its extension gives the format.")]
Opset = Annotated[int | None, typer.Option(metavar="N", help="Write ONNX at this opset (9 or later).")]
Renames = Annotated[
    list[str] | None,
    typer.Option("--rename", metavar="OLD=NEW", help="Rename a tensor. All other options take the old names."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

# Options for the passes.
Skip = Annotated[
    list[str] | None, typer.Option(metavar="PASS", help="Skip a pass; `simplify --list-passes` names them.")
]
MaxGrowth = Annotated[
    str, typer.Option(metavar="BYTES", help="Do not fold a node if that would grow the file by more than this.")
]
Dequantize = Annotated[bool, typer.Option("--dequantize", help="Also expand quantised and float16 weights.")]
FreezeDefaults = Annotated[
    bool, typer.Option("--freeze-defaults", help="Treat inputs that have an initializer as constants.")
]

# Options for running a model, or comparing two.
InputsFile = Annotated[
    Path | None, typer.Option("--inputs", metavar="IN.npz", help="Real input arrays, stored by name.")
]
Runtime = Annotated[str, typer.Option(metavar="opgraph|onnxruntime", help="The runtime that runs the model.")]
Tolerance = Annotated[
    float | None,
    typer.Option(min=0, metavar="1e-3", help="The largest error allowed, relative to a tensor's largest element."),
]

# Options for cutting an input into tiles.
TileSizes = Annotated[
    list[str] | None, typer.Option("--tile", metavar="H=512", help="The largest size of a tile along a named axis.")
]
ExactTile = Annotated[bool, typer.Option("--exact", help="Give every tile precisely the sizes of --tile.")]
Memory = Annotated[str | None, typer.Option(metavar="2GiB", help="Choose tiles that fit this much memory.")]
Approximate = Annotated[bool, typer.Option("--approximate", help="Use tiles even where they cannot be exact.")]


def with_load_options(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that Typer sees the fields of `LoadOptions` in place of its parameter `loading`.

    The wrapper collects those options into a `LoadOptions` again. As it sees all the arguments, it is also the place
    that refuses to run a command whose output would overwrite one of its inputs, and that adds to an error about the
    user's sizes where the old ones are baked into the model.
    """
    load_parameters = inspect.signature(LoadOptions).parameters

    @functools.wraps(command)
    def wrapper(**arguments: object) -> None:
        refuse_to_overwrite_inputs(arguments)
        load_arguments = {name: arguments.pop(name) for name in load_parameters}
        loading = LoadOptions(**load_arguments)  # type: ignore[arg-type]
        try:
            command(loading=loading, **arguments)
        except ShapeError as error:
            add_baked_sizes(error, loading, arguments)
            raise

    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        parameters += load_parameters.values() if parameter.annotation is LoadOptions else [parameter]
    # Only keyword-only parameters may have and lack defaults in any order.
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def split_commas(texts: list[str] | None) -> list[str]:
    """Return the items of an option that may be repeated, or given a list with commas.

    >>> split_commas(["Conv, Relu", "Add"])
    ['Conv', 'Relu', 'Add']
    """
    return [item.strip() for text in texts or () for item in text.split(",")]


def read_arrays(path: Path) -> dict[str, Array]:
    """Return the arrays of an `.npz` file by name."""
    with naming_file_in_errors(path), path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return dict(archive)
        except (ValueError, EOFError, NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise FormatError(f"expected plain arrays, as numpy.savez writes them ({error})") from None


def plan_tiles(
    graph: Graph, sizes: Mapping[str, int], tile: list[str] | None, memory: str | None, approximate: bool, exact: bool
) -> "Tiling":
    """Return the tiling that `--tile`, `--memory`, `--approximate` and `--exact` ask for, and print any warnings.

    `sizes` gives the value of each symbol for the whole input.
    """
    # Every command imports this module, and few of them need the transforms.
    from opgraph.transforms import tiling

    max_tile_sizes = {}
    for text in split_commas(tile):
        match = re.fullmatch(r"(.+?)\s*=\s*([0-9]{1,18})", text)
        if not match:
            raise UsageError(f"--tile {text}: expected SYMBOL=SIZE, such as H=512")
        max_tile_sizes[match[1]] = int(match[2])
    with warnings.catch_warnings(record=True, action="always") as caught:
        plan = tiling(graph, sizes, max_tile_sizes, memory=memory, approximate=approximate, exact=exact)
    for warning in caught or ():
        warn(f"warning: {warning.message}")
    return plan
