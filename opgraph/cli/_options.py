"""The options that every command shares, and loading a model under them."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from ..dims import Dim
from ..errors import UsageError, no_such
from ..formats import load
from ..graph import Graph, name_anonymous_dims
from ..types import PartialShape
from ._plugins import import_ops

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or OpenVINO IR file.", readable=False)]
Source = Annotated[Path, typer.Argument(metavar="IN", help="An ONNX or OpenVINO IR file.", readable=False)]
Target = Annotated[Path, typer.Argument(metavar="OUT", help="The file to write; its extension gives the format.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", metavar="NAME=N,3,H,W", help="Declare an input's shape. With one input, NAME= may be left out."
    ),
]
Sets = Annotated[
    list[str] | None, typer.Option("--set", metavar="H=224", help="Give a symbol a value, or bounds such as 1..8.")
]
Overhang = Annotated[
    bool, typer.Option("--overhang", help="Let a pooling window overhang a short input, as ONNX Runtime does.")
]
OpFiles = Annotated[  # its callback does the work, before the command runs
    list[Path] | None,
    typer.Option("--ops", metavar="FILE.py", callback=import_ops, help="Run a Python file that defines custom ops."),
]
Skip = Annotated[list[str] | None, typer.Option(metavar="PASS", help="Leave out a pass.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
MaxGrowth = Annotated[str, typer.Option(metavar="BYTES", help="Leave nodes whose result would grow the file by more.")]
Dequantize = Annotated[bool, typer.Option("--dequantize", help="Also fold DequantizeLinear on weights.")]
Freeze = Annotated[bool, typer.Option("--freeze-defaults", help="Treat inputs that have an initializer as constants.")]


def _shapes(graph: Graph, texts: list[str]) -> dict[str, PartialShape]:
    names = [value.name for value in graph.inputs]
    needed = [value.name for value in graph.required_inputs]
    shapes = {}
    for text in texts:
        name, separator, shape = text.rpartition("=")
        if not separator and text.rpartition(":")[0] in names:  # as onnxsim spells it
            name, separator, shape = text.rpartition(":")
        if not separator:
            if len(needed) != 1:
                raise UsageError(f"--input {text} needs a name, as NAME={text}; the inputs are {', '.join(needed)}")
            name = needed[0]
        if not shape.strip():
            raise UsageError(f"--input {text} has no shape; a scalar is []")
        shapes[name if name in names else name.strip()] = PartialShape(shape)
    return shapes


def _assignments(graph: Graph, texts: list[str]) -> dict[str, Dim]:
    found = {}
    for text in (part for group in texts for part in re.split(r",(?=[^=,()]+=)", group)):
        name, separator, size = (part.strip() for part in text.rpartition("="))
        if not separator or not size:
            raise UsageError(f"--set {text}: expected SYMBOL=VALUE, such as H=224")
        if name not in graph.symbols:
            raise no_such("symbol", name, graph.symbols)
        dims = PartialShape(size)
        if dims.rank != 1 or size.startswith("-") or not dims[0].symbols <= set(graph.symbols):
            raise UsageError(f"--set {text}: expected a size, bounds such as 1..8, or a formula of other symbols")
        found[name] = dims[0]
    return found


def load_symbolic(
    path: Path, inputs: list[str] | None, sets: list[str] | None, overhang: bool
) -> tuple[Graph, dict[str, int]]:
    """The model with its symbols kept, and the numbers that `--set` gives them."""
    graph = _load(path, inputs, overhang, name_dims=True)
    given = _assignments(graph, sets or [])
    if others := {name: dim for name, dim in given.items() if not dim.is_static}:
        graph.assume(others)
    return graph, {name: int(dim) for name, dim in given.items() if dim.is_static}


def load_model(
    path: Path, inputs: list[str] | None, sets: list[str] | None, overhang: bool, name_dims: bool = False
) -> Graph:
    """The model with `--input` and `--set` applied."""
    graph = _load(path, inputs, overhang, name_dims or bool(sets))
    if sets:
        graph.assume(_assignments(graph, sets))
    return graph


def _load(path: Path, inputs: list[str] | None, overhang: bool, name_dims: bool) -> Graph:
    graph = load(path, overhang=overhang)
    if inputs:
        graph.reshape(_shapes(graph, inputs))
    if name_dims:
        name_anonymous_dims(graph)
    return graph


def pass_names(texts: list[str] | None) -> list[str]:
    return [name.strip() for text in texts or () for name in text.split(",")]


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(i?))?b?\s*", text.lower())
    if not match:
        raise UsageError(f"cannot read {text!r} as an amount of memory; expected one such as 512MB or 2GiB")
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
