"""`opgraph shapes`, which lists every tensor of a model with its shape as a formula of the input sizes.

Inference also follows the elements of small tensors that are computed from sizes, such as the result of Shape. Those
elements are a tensor's "contents" here. Such shape arithmetic is left out of the table unless the user asks for it.
"""

import enum
import fnmatch
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, NamedTuple, cast

import typer

from opgraph import analysis
from opgraph.analysis.costs.counting import subgraph_attribute_name
from opgraph.analysis.short_forms import ShortForms
from opgraph.cli.data_sizes import load_and_measure, symbols_in
from opgraph.cli.input_arrays import SampleInputs
from opgraph.cli.loading import LoadOptions
from opgraph.cli.options import Json, Model, Runtime, split_commas
from opgraph.cli.output import SCREEN_WIDTH, print_json, print_lines, print_table, warn_of_unknown_ops
from opgraph.cli.shape_text import notes_on_shapes
from opgraph.dims import Condition, Dim
from opgraph.dims.atoms import Origin
from opgraph.dims.printer import format_integer
from opgraph.dims.ratio import Ratio
from opgraph.errors import UsageError, unknown_name_error
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph, Value
from opgraph.graph.inference.cache import refinement_of
from opgraph.graph.names import name_of
from opgraph.ops import Constant
from opgraph.types import TensorType, ValueType
from opgraph.types.value_types import inner_tensor_type, map_dims
from opgraph.wording import pluralize

_MAX_ELEMENTS_SHOWN = 16
_MAX_DATA_SIZES = 4
_REDUNDANT_SHARE = 0.9  # The column of nodes is left out if this share of the tensors are named after their nodes.


class _Language(enum.StrEnum):
    """The choices of `--emit`."""

    PYTHON = "python"
    C = "c"


def shapes(
    model: Model,
    loading: LoadOptions,
    show_all: Annotated[
        bool,
        typer.Option("--all", help="Give exact formulas, and list shape arithmetic too, with its values."),
    ] = False,
    op_names: Annotated[
        list[str] | None, typer.Option("--op", metavar="OP", help="List only the outputs of this op, such as Conv.")
    ] = None,
    patterns: Annotated[
        list[str] | None,
        typer.Option(
            "--match",
            metavar="TEXT",
            help="List only tensors or nodes whose name matches this text, regex or wildcard pattern.",
        ),
    ] = None,
    emit: Annotated[
        _Language | None, typer.Option(help="Print source code that computes the output shapes from the input sizes.")
    ] = None,
    arrays: SampleInputs = None,
    runtime: Runtime = "opgraph",
    as_json: Json = False,
) -> None:
    """Print the shape of every tensor, as formulas of the input sizes.

    In a formula, // divides and rounds down. If the model is meant for multiples of some number, the formulas are
    shortened for those, and a line below the table says so. For plain numbers, give the sizes with --set.

    Example: opgraph shapes model.onnx --input image=N,3,H,W --op Conv
    """
    # The anonymous dims of OpenVINO IR are shown as they are, except that emitted code needs names for its parameters.
    name_dims = emit is not None or model.suffix.lower() != ".xml"
    if emit is not None and arrays:
        raise UsageError("--emit writes code for all input sizes, so it does not go with --inputs")
    graph, from_data = load_and_measure(model, loading, arrays, runtime, name_dims)
    data_sizes = from_data.numbers
    with naming_file_in_errors(model):
        graph.infer()
    unknown_ops = warn_of_unknown_ops(graph)
    if emit is not None:
        if show_all or op_names or patterns or as_json or data_sizes:
            raise UsageError("--emit goes with none of --all, --op, --match, --json and sizes that depend on the data")
        print(analysis.shape_code(graph, emit))
        return

    rows = _filter_rows(list(_collect_rows(graph, (), data_sizes)), split_commas(op_names), patterns or [])
    if as_json:
        print_json(
            {"tensors": [row.to_json() for row in rows], "unknown_ops": unknown_ops, "data_sizes": from_data.to_json()}
        )
        return
    if not rows and patterns:
        print_lines(f"No name has {' or '.join(map(repr, patterns))}.")
        return
    shown = rows if show_all or op_names else [row for row in rows if not row.is_hidden_by_default]
    short_forms = ShortForms(graph)
    types = [row.value_type if show_all else short_forms.shorten(row.value_type) for row in shown]
    is_detailed = show_all or bool(op_names or patterns)
    if shown:
        _print_rows(shown, types, is_detailed)
    if any(row.subgraph_path for row in shown):
        print_lines(
            "Indented tensors are inside a branch or a body. The outputs of the node that has it come after them."
        )
    print_lines(*notes_on_shapes(types, short_forms, "--all"))
    if len(shown) < len(rows):
        hidden = pluralize(len(rows) - len(shown), "tensor")
        print_lines(f"Not listed: {hidden} of shape arithmetic or weights. Add --all to see every tensor.")
    if from_data.sizes:
        limit = None if is_detailed else _MAX_DATA_SIZES
        print_lines(*from_data.section(limit, symbols_in(row.value.type for row in shown)))


class _Row(NamedTuple):
    """One tensor of the report."""

    value: Value
    op: str  # The name of the op that produces it, or "input".
    subgraph_path: tuple[str, ...]  # The subgraphs that it lies in, outermost first, such as ("body", "then_branch").
    data_sizes: Mapping[str, int]  # The numbers that --set gives to sizes that depend on the data.

    @property
    def value_type(self) -> ValueType:
        """The tensor's type, with `data_sizes` substituted."""
        return map_dims(self.value.type, lambda dim: dim.substitute(self.data_sizes))

    @property
    def contents(self) -> list[object] | None:
        """The elements as numbers or formulas, or None unless they all follow from sizes and constants."""
        elements = self.value.tensor_type.elements
        if elements is None or None in elements or any(map(_depends_on_tensor_values, elements)):
            return None
        return [self._format_element(element) for element in elements]

    def _format_element(self, element: object) -> object:
        """Return an element as a number if JSON can hold it, and otherwise as text."""
        if isinstance(element, Ratio):  # A float that was computed from sizes, held as a fraction.
            numerator, denominator = self._format_element(element.numerator), self._format_element(element.denominator)
            return numerator if denominator == 1 else f"{_parenthesize(numerator)}/{_parenthesize(denominator)}"
        if isinstance(element, Dim):
            # Like a shape, the formula is simplified under the conditions that the model needs in order to run.
            simplified = refinement_of(cast(Graph, self.value.node.graph)).size(element)
            size = simplified.substitute(self.data_sizes)
            return str(size) if size.value is None else size.value
        is_finite_number = isinstance(element, int) or (isinstance(element, float) and math.isfinite(element))
        return element if is_finite_number else str(element)

    @property
    def is_hidden_by_default(self) -> bool:
        """Whether this is an inner tensor that is only shape arithmetic, or a second name for a weight."""
        if self.op == "input" or self.value.is_output:
            return False
        return self.contents is not None or (self.op == "Identity" and self.value.node.inputs[0].tensor is not None)

    def cells(self, value_type: ValueType) -> list[str]:
        """Return the cells for the columns node, tensor, op, type and shape. Any contents follow the shape."""
        contents = self.contents
        shape = str(value_type.shape if isinstance(value_type, TensorType) else value_type)
        if contents:
            texts = [_element_text(item) for item in contents[:_MAX_ELEMENTS_SHOWN]]
            if len(contents) > _MAX_ELEMENTS_SHOWN:
                texts.append("...")
            listing = ", ".join(texts)
            shape += f" = [{listing}]" if self.value.shape else f" = {listing}"  # A scalar has no brackets.
        indent = "  " * len(self.subgraph_path)
        return [indent + name_of(self.value.node), indent + self.value.name, self.op, str(self.value.dtype), shape]

    def to_json(self) -> dict[str, object]:
        value_type = self.value_type
        dims = inner_tensor_type(value_type).known_dims
        shape = None
        if dims is not None:
            shape = [str(dim) if dim.value is None else dim.value for dim in dims]
        return {
            "name": self.value.name,
            "node": name_of(self.value.node),
            "op": self.op,
            "dtype": str(self.value.dtype),
            "shape": shape,
            "type": str(value_type),
            "contents": self.contents,
            "inside": "/".join(self.subgraph_path),
        }


def _element_text(element: object) -> str:
    """Return an element for the table. The greatest int64, which exporters use for "to the end", is `2**63 - 1`."""
    if isinstance(element, float):
        return f"{element:.7g}"
    return format_integer(element) if type(element) is int else str(element)


def _depends_on_tensor_values(element: object) -> bool:
    """Return whether an element's formula has a symbol that stands for an element of a tensor, rather than a size."""
    formula = element.numerator if isinstance(element, Ratio) else element
    return isinstance(formula, Dim | Condition) and any(symbol.origin is Origin.VALUE for symbol in formula.variables)


def _parenthesize(formula: object) -> str:
    """Return a formula as text, in parentheses unless it is a single name or number."""
    return str(formula) if re.fullmatch(r"\w+", str(formula)) else f"({formula})"


def _collect_rows(graph: Graph, subgraph_path: tuple[str, ...], data_sizes: Mapping[str, int]) -> Iterator[_Row]:
    """Yield a row for each required input and each node output, constants aside. A node's subgraphs come before it."""
    for value in graph.required_inputs:
        yield _Row(value, "input", subgraph_path, data_sizes)
    for node in graph.nodes:
        if node.op.is_a(Constant):
            continue
        for subgraph in node.subgraphs:
            yield from _collect_rows(subgraph, (*subgraph_path, subgraph_attribute_name(node, subgraph)), data_sizes)
        for value in node.outputs:
            yield _Row(value, node.op.name, subgraph_path, data_sizes)


def _filter_rows(rows: list[_Row], op_names: list[str], patterns: list[str]) -> list[_Row]:
    """Return the rows that `--op` and `--match` let through. Names of ops are compared without regard to case."""
    ops_in_model = {row.op.lower(): row.op for row in rows}
    for name in op_names:
        if name.lower() not in ops_in_model:
            raise unknown_name_error("op in the model", name, ops_in_model.values())
    if op_names:
        wanted_ops = {name.lower() for name in op_names}
        rows = [row for row in rows if row.op.lower() in wanted_ops]
    if patterns:
        matchers = [_make_matcher(pattern) for pattern in patterns]
        rows = [
            row for row in rows if any(match(row.value.name) or match(name_of(row.value.node)) for match in matchers)
        ]
    return rows


def _make_matcher(pattern: str) -> Callable[[str], bool]:
    """Return a test of whether a name contains `pattern`, either literally or as a regular expression.

    A pattern that is not a valid regular expression, such as `*attn*`, is read as shell wildcards.
    """
    try:
        regex = re.compile(pattern)
    except (re.error, RecursionError, OverflowError):
        regex = re.compile(fnmatch.translate(pattern))
    return lambda name: pattern in name or regex.search(name) is not None


def _print_rows(rows: list[_Row], types: list[ValueType], is_detailed: bool) -> None:
    """Print the rows with these types, and with a heading wherever they pass into a different subgraph.

    Unless `is_detailed`, the column of nodes is left out if it would push the shapes off the screen.
    """
    cells = [row.cells(value_type) for row, value_type in zip(rows, types)]
    is_too_wide = sum(max(map(len, column)) + 2 for column in zip(*cells)) - 2 > SCREEN_WIDTH
    first_column = 1 if (is_too_wide and not is_detailed) or _node_names_are_redundant(rows) else 0
    table = []
    previous_graph = None
    for row, row_cells in zip(rows, cells):
        graph = row.value.node.graph
        if row.subgraph_path and graph is not previous_graph:
            indent = "  " * (len(row.subgraph_path) - 1)
            table.append([f"{indent}{row.subgraph_path[-1]}:"])
        table.append(row_cells[first_column:])
        previous_graph = graph
    print_table(["node", "tensor", "op", "type", "shape"][first_column:], table)


def _node_names_are_redundant(rows: list[_Row]) -> bool:
    """Return whether the inner tensors' names say nearly all, as when an exporter names them after their nodes.

    That is also so if the nodes have no names.
    """
    names = [(row.value.name, name_of(row.value.node)) for row in rows if row.op != "input" and not row.value.is_output]
    redundant = sum(tensor.startswith(node) or node.endswith(tensor) for tensor, node in names)
    return bool(names) and redundant >= _REDUNDANT_SHARE * len(names)
