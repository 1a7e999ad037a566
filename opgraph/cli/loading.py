"""The options that every command shares, and loading a model under them."""

import functools
import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple

import attrs
import numpy as np
import typer

from opgraph.analysis.sizes.requirements import data_dependent_symbols
from opgraph.cli.overwriting import check_outputs
from opgraph.cli.plugins import import_ops
from opgraph.comparison.model_pair import pair_values
from opgraph.dims import Dim
from opgraph.errors import FormatError, UsageError, unknown_name_error
from opgraph.formats import load
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph
from opgraph.graph.editing.interface import name_anonymous_dims
from opgraph.graph.node import parameter_op
from opgraph.types import ElementType, PartialShape
from opgraph.types.value_types import inner_tensor_type

_INPUT = typer.Option(
    "--input", metavar="NAME=N,3,H,W", help="Declare an input's shape. With one input, NAME= may be left out."
)
_SET = typer.Option("--set", metavar="H=224", help="Give a symbol a value, or bounds such as 1..8.")
_VALUE = typer.Option(
    "--value", metavar="NAME=VALUE", help="Turn an input into a constant: true, 16000, [1, 2] or a .npy file."
)
_OVERHANG = typer.Option("--overhang", help="Let a pooling window overhang a short input, as ONNX Runtime does.")
_OPS = typer.Option("--ops", metavar="FILE.py", help="Run a Python file that defines custom ops.")


class Loaded(NamedTuple):
    """A model, and the numbers from `--set` that were not put into it."""

    graph: Graph
    sizes: dict[str, int]


@attrs.frozen
class Loading:
    """How the user wants a model read."""

    inputs: Annotated[list[str] | None, _INPUT] = None
    sets: Annotated[list[str] | None, _SET] = None
    values: Annotated[list[str] | None, _VALUE] = None
    overhang: Annotated[bool, _OVERHANG] = False
    op_files: Annotated[list[Path] | None, _OPS] = None

    def model(self, path: Path, name_dims: bool = False) -> Graph:
        """The model with every option applied."""
        graph, data_sizes = self.for_a_report(path, name_dims)
        for name in data_sizes:
            raise UsageError(f"--set {name}: that size depends on the data, so only a report can take it as given")
        return graph

    def for_a_report(self, path: Path, name_dims: bool = True) -> Loaded:
        """The model with every option applied, and the numbers for sizes that depend on data."""
        graph = self._read(path, name_dims or bool(self.sets))
        given = self._assignments(graph)
        if own := {name: given.pop(name) for name in graph.symbols if name in given}:
            graph.assume(own)
        return Loaded(graph, _data_sizes(graph, given, path))

    def pair(self, first: Path, second: Path) -> tuple[Graph, Graph]:
        """Two models. What the options name, the first must have; the second gets those that it has too."""
        graph, other = self.model(first), Loading(overhang=self.overhang).model(second, name_dims=bool(self.sets))
        names = {value.name for value in other.inputs}
        values = [text for text in self.values or () if any(text.startswith(f"{name}=") for name in names)]
        if values:
            other.bind(dict(_value(other, text) for text in values))
        if self.inputs or self.sets:
            pairs = pair_values(graph.required_inputs, other.required_inputs)
            other.reshape({y.name: x.shape for x, y in pairs if x.shape.compatible(y.shape) and not y.shape.is_static})
        return graph, other

    def symbolic(self, path: Path) -> Loaded:
        """The model with its symbols kept, and the numbers that `--set` gives them."""
        graph = self._read(path, name_dims=True)
        given = self._assignments(graph)
        own = {name: given.pop(name) for name in list(given) if name in graph.symbols}
        if formulas := {name: dim for name, dim in own.items() if not dim.is_static}:
            graph.assume(formulas)
        numbers = {name: int(dim) for name, dim in own.items() if dim.is_static}
        return Loaded(graph, numbers | _data_sizes(graph, given, path))

    def _read(self, path: Path, name_dims: bool) -> Graph:
        import_ops(self.op_files)
        graph = load(path, overhang=self.overhang)
        if self.inputs:
            graph.reshape(_shapes(graph, self.inputs))
        if self.values:
            graph.bind(dict(_value(graph, text) for text in self.values))
        if name_dims:
            name_anonymous_dims(graph)
        return graph

    def _assignments(self, graph: Graph) -> dict[str, Dim]:
        found = {}
        for text in (part for group in self.sets or () for part in re.split(r",(?=[^=,()]+=)", group)):
            name, separator, size = (part.strip() for part in text.rpartition("="))
            if not separator or not size:
                raise UsageError(f"--set {text}: expected SYMBOL=VALUE, such as H=224")
            dims = PartialShape(size)
            if dims.rank != 1 or size.startswith("-") or not dims[0].symbols <= set(graph.symbols):
                raise UsageError(f"--set {text}: expected a size, bounds such as 1..8, or a formula of other symbols")
            found[name] = dims[0]
        return found


def with_loading(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that typer sees the fields of `Loading` in the place of its parameter `loading`.

    The wrapper also refuses to run the command if that would overwrite one of its inputs.
    """
    shared = inspect.signature(Loading).parameters

    @functools.wraps(command)
    def run(**arguments: object) -> None:
        check_outputs(arguments)
        command(loading=Loading(**{name: arguments.pop(name) for name in shared}), **arguments)  # type: ignore[arg-type]

    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        expanded = shared.values() if parameter.annotation is Loading else [parameter]
        parameters += (each.replace(kind=each.KEYWORD_ONLY) for each in expanded)
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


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


def _value(graph: Graph, text: str) -> tuple[str, object]:
    types = {value.name: inner_tensor_type(parameter_op(value).type) for value in graph.inputs}
    name = max((name for name in types if text.startswith(f"{name}=")), key=len, default=text.partition("=")[0])
    name, written = name if name in types else name.strip(), text[len(name) + 1 :]
    if "=" not in text:
        raise UsageError(f"--value {text}: expected NAME=VALUE, such as use_cache_branch=true")
    if name not in types:
        raise unknown_name_error("input", name, types)
    if written.lower().endswith(".npy"):
        with naming_file_in_errors(Path(written)), Path(written).open("rb") as file:
            try:
                return name, np.lib.format.read_array(file, allow_pickle=False)
            except (ValueError, EOFError) as error:
                raise FormatError(f"expected an array, as numpy.save writes it ({error})") from None
    if types[name].dtype is ElementType.STRING:
        return name, written
    try:
        return name, json.loads(written.lower())
    except (ValueError, RecursionError):
        raise UsageError(
            f"--value {text}: expected true, false, a number, a list such as [1, 2] or a .npy file"
        ) from None


def _data_sizes(graph: Graph, given: dict[str, Dim], path: Path) -> dict[str, int]:
    if not given:
        return {}
    with naming_file_in_errors(path):
        known = data_dependent_symbols(graph.infer())
    for name, size in given.items():
        if name not in known:
            raise unknown_name_error("symbol", name, [*graph.symbols, *known])
        if not size.is_static:
            raise UsageError(f"--set {name}: that size depends on the data, and takes only a number")
    return {name: int(size) for name, size in given.items()}
