"""Loads a model under the options that every command has: `--input`, `--set`, `--value`, `--overhang` and `--ops`.

The commands differ in what they do with `--set H=224`. Most put the number into the model, whose shapes then have 224
where they had the symbol H. `sizes`, `field` and `draw` keep the symbol, and take the number separately, so that they
can say why a size fails or how to tile it. `--set` may also name a data-dependent size, such as `nonzero_0` for the
number of results of a NonZero. That cannot be put into a model, so only a report can use it.

`--set` also takes a condition, such as `H % 4 == 0`, which every command has the model assume.
"""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

import attrs
import numpy as np
import typer

from opgraph.cli.input_shapes import read_input_shapes
from opgraph.cli.plugins import import_custom_ops
from opgraph.dims import Condition, Dim, condition
from opgraph.dims.conditions import all_of
from opgraph.errors import FormatError, UsageError, unknown_name_error
from opgraph.formats.api import load_path
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph
from opgraph.graph.assumed import on_input_symbols, restate
from opgraph.graph.editing.assuming import assume_condition
from opgraph.graph.editing.interface import input_symbols, name_anonymous_dims
from opgraph.graph.inference.cache import keep_size_names
from opgraph.graph.node import parameter_op
from opgraph.types import Array, ElementType, PartialShape, TensorType
from opgraph.types.value_types import inner_tensor_type

_INPUT = typer.Option(
    "--input", metavar="NAME=N,3,H,W", help="Declare an input's shape. With one input, NAME= may be left out."
)
_SET = typer.Option(
    "--set", metavar="H=224", help='Give a named axis a size or bounds (H=1..8), or assume "H % 4 == 0".'
)
_VALUE = typer.Option(
    "--value", metavar="NAME=VALUE", help="Turn an input into a constant: true, 16000, [1, 2] or a .npy file."
)
_OVERHANG = typer.Option("--overhang", help="Allow a pooling window larger than its input, as ONNX Runtime does.")
_OPS = typer.Option("--ops", metavar="FILE.py", help="Run a Python file that defines custom ops.")

_COMPARISON = re.compile(r"[<>]|[=!]=|\bin\s*[([{]")


class LoadedModel(NamedTuple):
    """A model, and the numbers from `--set` that were not put into it, by the name of their symbol."""

    graph: Graph
    sizes: dict[str, int]


@attrs.frozen
class LoadOptions:
    """The options that say how to load a model, as the user typed them. A repeatable option is None if it is absent."""

    inputs: Annotated[list[str] | None, _INPUT] = None
    sets: Annotated[list[str] | None, _SET] = None
    values: Annotated[list[str] | None, _VALUE] = None
    overhang: Annotated[bool, _OVERHANG] = False
    op_files: Annotated[list[Path] | None, _OPS] = None
    # This is no option. Loading a model fills it in with the inputs' dims from before `--input` and `--set`.
    shapes_in_file: dict[str, tuple[Dim, ...]] = attrs.field(init=False, factory=dict, eq=False)
    # Nor is this. It gets the numbers from `--set` that have taken the place of input symbols.
    fixed_sizes: dict[str, int] = attrs.field(init=False, factory=dict, eq=False)

    def as_words(self) -> list[str]:
        """Return these options as the words of a command line, for a command that a report suggests."""
        repeatable = {"--ops": self.op_files, "--input": self.inputs, "--value": self.values, "--set": self.sets}
        words = [
            word for option, values in repeatable.items() for value in values or () for word in (option, str(value))
        ]
        return [*words, "--overhang"] if self.overhang else words

    def without_constants(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """Return the arrays of `--inputs` without those for inputs that `--value` has turned into constants."""
        texts = self.values or ()
        return {name: x for name, x in arrays.items() if not any(text.startswith(f"{name}=") for text in texts)}

    def load_model(self, path: Path, name_dims: bool = False, keep_names: bool = False) -> Graph:
        """Load a model to write or run, with every option applied.

        `name_dims` is as for `load_for_report`. With `keep_names`, which is for a command that changes no node, the
        data-dependent sizes get the names that reports show.
        """
        graph, assignments = self._load_with_input_sizes(path, name_dims)
        if assignments or keep_names:
            self._keep_size_names(graph, path, name_dims)
        if assignments:
            _read_data_sizes(graph, assignments, path)  # This raises if a name is unknown.
            name = next(iter(assignments))
            raise UsageError(f"--set {name}: that size depends on the data, so only a report can take it as given")
        return graph

    def load_for_report(self, path: Path, name_dims: bool = True) -> LoadedModel:
        """Load a model with every option applied, and return it with the numbers for its data-dependent sizes.

        With `name_dims`, each anonymous dim of an input gets a name such as `image_2`. That also happens whenever
        `--set` is given, since it may use those names.
        """
        graph, assignments = self._load_with_input_sizes(path, name_dims)
        self._keep_size_names(graph, path, name_dims)
        return LoadedModel(graph, _read_data_sizes(graph, assignments, path))

    def load_symbolic(self, path: Path) -> LoadedModel:
        """Load a model with its symbols kept, and return it with the numbers that `--set` gives them.

        Bounds, formulas and conditions from `--set` are still put into the model.
        """
        graph = self._load_without_sets(path, name_dims=True)
        assignments, conditions = self._parse_sets(graph)
        symbols = set(graph.symbols)
        input_sizes = {name: assignments.pop(name) for name in list(assignments) if name in symbols}
        formulas = {name: dim for name, dim in input_sizes.items() if not dim.is_static}
        _assume(graph, formulas, conditions, keep_symbols=True)
        self._keep_size_names(graph, path, name_dims=True)
        numbers = {name: int(dim) for name, dim in input_sizes.items() if dim.is_static}
        return LoadedModel(graph, numbers | _read_data_sizes(graph, assignments, path))

    def load_without_sizes(self, path: Path) -> tuple[Graph, dict[str, str]]:
        """Load a model with its symbols kept, and return it with the text of each size that `--set` gives.

        Only the conditions from `--set` are put into the model.
        """
        graph = self._load_without_sets(path, name_dims=True)
        sizes, conditions = self._split_sets(graph)
        _assume(graph, {}, conditions, keep_symbols=True)
        return graph, sizes

    def load_pair(self, first_path: Path, second_path: Path) -> tuple[Graph, Graph]:
        """Load two models to compare.

        The first must have every input and symbol that the options name. The second may lack some, for example because
        it was written with those options. It gets each `--value` whose input it has, and the first model's input
        shapes where its own are compatible and not static.
        """
        from opgraph.comparison.model_pair import pair_values  # Every command imports this module, and few compare.

        first = self.load_model(first_path)
        second = LoadOptions(overhang=self.overhang).load_model(second_path, name_dims=bool(self.sets))
        prefixes = tuple(f"{value.name}=" for value in second.inputs)
        value_texts = [text for text in self.values or () if text.startswith(prefixes)]
        if value_texts:
            second.bind(dict(_parse_value(second, text) for text in value_texts))
        if self.inputs or self.sets:
            shapes = {}
            for first_input, second_input in pair_values(first.required_inputs, second.required_inputs):
                if first_input.shape.compatible(second_input.shape) and not second_input.shape.is_static:
                    shapes[second_input.name] = first_input.shape
            second.reshape(shapes)
        return first, second

    def _load_with_input_sizes(self, path: Path, name_dims: bool) -> tuple[Graph, dict[str, Dim]]:
        """Load a model with every option applied, and return it with the `--set` assignments to other symbols."""
        graph = self._load_without_sets(path, name_dims or bool(self.sets))
        assignments, conditions = self._parse_sets(graph)
        input_sizes = {name: assignments.pop(name) for name in graph.symbols if name in assignments}
        _assume(graph, input_sizes, conditions, keep_symbols=False)
        self.fixed_sizes.update({name: int(dim) for name, dim in input_sizes.items() if dim.is_static})
        self.warn_of_mixed_samples(graph, {})
        return graph, assignments

    def _keep_size_names(self, graph: Graph, path: Path, name_dims: bool) -> None:
        """Have the data-dependent sizes keep the names that a report without `--input`, `--set` or `--value` shows."""

        def load_as_declared() -> Graph:
            declared = load_path(path, overhang=self.overhang, in_place=True)
            name_anonymous_dims(declared)
            return declared

        if path.is_file():  # A pipe cannot be read again.
            is_changed = bool(self.inputs or self.sets or self.values) or not name_dims
            keep_size_names(graph, load_as_declared, is_changed)

    def warn_of_mixed_samples(self, graph: Graph, sizes: Mapping[str, int]) -> None:
        """Warn if the options give a batch size at which the model mixes samples. `sizes` is as in `LoadedModel`."""
        batches = {}
        for name, dims in declared_shapes(graph).items() if self.shapes_in_file else ():
            old_dims = self.shapes_in_file.get(name)
            if old_dims and len(dims) > 1:
                first = dims[0].substitute(sizes)
                if (first.value or 0) > 1 and first != old_dims[0]:
                    batches[name] = old_dims[0]
        if batches:
            from opgraph.cli.mixed_samples import warn_of_mixed_samples  # Few calls get this far.

            warn_of_mixed_samples(graph, batches, sizes)

    def _load_without_sets(self, path: Path, name_dims: bool) -> Graph:
        """Load a model, and apply every option but `--set`."""
        import_custom_ops(self.op_files)
        graph = load_path(path, overhang=self.overhang, in_place=True)
        if self.inputs or self.sets:
            self.shapes_in_file.update(declared_shapes(graph))
        if self.inputs:
            graph.reshape(read_input_shapes(graph, self.inputs))
        if self.values:
            graph.bind(dict(_parse_value(graph, text) for text in self.values))
        if name_dims:
            name_anonymous_dims(graph)
        return graph

    def _parse_sets(self, graph: Graph) -> tuple[dict[str, Dim], list[Condition]]:
        """Return the dim that `--set` gives each symbol (a number, bounds or a formula), and the conditions."""
        sizes, conditions = self._split_sets(graph)
        symbols = set(graph.symbols) if sizes else set()
        assignments = {}
        for name, size in sizes.items():
            # The size is parsed as a shape of one dim, in which -1 would pass for "unknown".
            dims = PartialShape(size)
            if dims.rank != 1 or size.startswith("-") or not dims[0].symbols <= symbols:
                expected = "a size, bounds such as 1..8, or a formula of other symbols"
                raise UsageError(f"--set {name}={size}: expected {expected}")
            assignments[name] = dims[0]
        return assignments, conditions

    def _split_sets(self, graph: Graph) -> tuple[dict[str, str], list[Condition]]:
        """Return the text that `--set` gives each symbol, and the conditions."""
        sizes, conditions = {}, []
        symbols = set(graph.symbols) if self.sets else set()
        for text in (text for option in self.sets or () for text in _split_set(option, symbols)):
            if _is_condition(text, symbols):
                try:
                    conditions.append(on_input_symbols(condition(text), input_symbols(graph)))
                except UsageError as error:
                    raise UsageError(f"--set {text}: {error}") from None
                continue
            name, separator, size = (part.strip() for part in text.rpartition("="))
            if not separator or not size:
                raise UsageError(f"--set {text}: expected SYMBOL=VALUE, such as H=224, or a condition such as H>=32")
            sizes[name] = size
        return sizes, conditions


def declared_shapes(graph: Graph) -> dict[str, tuple[Dim, ...]]:
    """Return the dims that each input is declared with, by its name. Only tensors of known rank are included."""
    types = {value.name: parameter_op(value).type for value in graph.inputs}
    return {name: x.dims for name, x in types.items() if isinstance(x, TensorType) and x.known_dims is not None}


def _is_condition(text: str, symbols: Collection[str]) -> bool:
    """Return whether a part of `--set` is a condition. It is not if it gives a value to a symbol, however named."""
    return _COMPARISON.search(text) is not None and text.rpartition("=")[0].strip() not in symbols


def _split_set(option: str, symbols: Collection[str]) -> list[str]:
    """Return the assignments and conditions that commas separate in the text of one `--set`."""
    # A comma separates assignments only before `NAME=`, so `H=max(W,8),N=1` splits in two.
    texts = re.split(r",(?=[^=,()]+=)", option)
    if not any(_is_condition(text, symbols) or _COMPARISON.search(text.rpartition("=")[2]) for text in texts):
        return texts
    texts, start, depth = [], 0, 0
    for token in re.finditer(r"""'[^']*'|"[^"]*"|[][(){},]""", option):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "," and depth == 0:
            texts.append(option[start : token.start()])
            start = token.end()
    return [*texts, option[start:]]


def _assume(graph: Graph, sizes: dict[str, Dim], conditions: list[Condition], keep_symbols: bool) -> None:
    """Put the assignments and the conditions of `--set` into a model. A condition may name an assigned symbol."""
    if sizes:
        graph.assume(sizes)
    if conditions:
        named = {name: size for name, size in sizes.items() if size.is_known}  # The others are only bounds.
        assume_condition(graph, all_of(restate(conditions, named)), keep_symbols)


def _parse_value(graph: Graph, text: str) -> tuple[str, object]:
    """Return the name of the input and the data in the text of one `--value NAME=VALUE`."""
    input_types = {value.name: inner_tensor_type(parameter_op(value).type) for value in graph.inputs}
    if "=" not in text:
        raise UsageError(f"--value {text}: expected NAME=VALUE, such as use_cache_branch=true")
    # An input's name may contain `=`, so the longest name that fits is taken.
    candidates = [name for name in input_types if text.startswith(f"{name}=")]
    name = max(candidates, key=len, default=text.partition("=")[0])
    literal = text[len(name) + 1 :]
    if name not in input_types:
        name = name.strip()
    if name not in input_types:
        raise unknown_name_error("input", name, input_types)

    if literal.lower().endswith(".npy"):
        with naming_file_in_errors(Path(literal)), Path(literal).open("rb") as file:
            try:
                return name, np.lib.format.read_array(file, allow_pickle=False)
            except (ValueError, EOFError) as error:
                raise FormatError(f"expected an array, as numpy.save writes it ({error})") from None
    if input_types[name].dtype is ElementType.STRING:
        return name, literal
    try:
        return name, json.loads(literal.lower())  # In lower case, Python's `True` is JSON too.
    except (ValueError, RecursionError):
        raise UsageError(
            f"--value {text}: expected true, false, a number, a list such as [1, 2] or a .npy file"
        ) from None


def _read_data_sizes(graph: Graph, assignments: dict[str, Dim], path: Path) -> dict[str, int]:
    """Return the numbers of these `--set` assignments. Raise unless each gives a number to a data-dependent size."""
    if not assignments:
        return {}
    from opgraph.analysis.data_sizes import resolve_data_sizes  # Most calls do not get this far.

    with naming_file_in_errors(path):
        graph.infer()
    return resolve_data_sizes(graph, assignments)
