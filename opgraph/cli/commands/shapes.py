"""`opgraph shapes`."""

import enum
import fnmatch
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, NamedTuple, cast

import typer

from opgraph import analysis
from opgraph.analysis.costs.counting import subgraph_attribute_name
from opgraph.cli.loading import Loading
from opgraph.cli.options import Json, Model, listed
from opgraph.cli.output import counted, print_json, print_table, report_unknown_ops, say
from opgraph.dims import Condition, Dim
from opgraph.dims.atoms import Origin
from opgraph.dims.ratio import Ratio
from opgraph.errors import UsageError, unknown_name_error
from opgraph.formats.files import naming_file_in_errors
from opgraph.graph import Graph, Value
from opgraph.graph.inference.cache import refinement_of
from opgraph.ops import Constant
from opgraph.types import TensorType, ValueType
from opgraph.types.value_types import inner_tensor_type, map_dims

_MAX_CONTENTS = 16  # elements that are shown


class _Language(enum.StrEnum):
    PYTHON = "python"
    C = "c"


class _Tensor(NamedTuple):
    value: Value
    op: str
    inside: tuple[str, ...]  # the subgraphs that it lies in
    given: Mapping[str, int]

    @property
    def kind(self) -> ValueType:
        return map_dims(self.value.type, lambda dim: dim.substitute(self.given))

    @property
    def contents(self) -> list[object] | None:
        """The elements, if they all follow from sizes and constants."""
        elements = self.value.tensor_type.elements
        if elements is None or None in elements:
            return None
        sizes = (item.top if isinstance(item, Ratio) else item for item in elements)
        symbols = (symbol for size in sizes if isinstance(size, Dim | Condition) for symbol in size.variables)
        if any(symbol.origin is Origin.VALUE for symbol in symbols):
            return None
        return [self._shown(item) for item in elements]

    def _shown(self, item: object) -> object:
        if isinstance(item, Ratio):
            top, bottom = (self._shown(part) for part in item[:2])
            return top if bottom == 1 else f"{_grouped(top)}/{_grouped(bottom)}"
        if isinstance(item, Dim):
            size = refinement_of(cast(Graph, self.value.node.graph)).size(item).substitute(self.given)
            return str(size) if size.value is None else size.value
        is_plain = isinstance(item, int) or (isinstance(item, float) and math.isfinite(item))
        return item if is_plain else str(item)

    @property
    def is_routine(self) -> bool:
        """Shape arithmetic, or a second name for a weight."""
        if self.op == "input" or self.value.is_output:
            return False
        return self.contents is not None or (self.op == "Identity" and self.value.node.inputs[0].tensor is not None)

    def cells(self) -> list[str]:
        kind, indent, contents = self.kind, "  " * len(self.inside), self.contents
        shape = str(kind.shape if isinstance(kind, TensorType) else kind)
        if contents:
            texts = [f"{item:.7g}" if isinstance(item, float) else str(item) for item in contents[:_MAX_CONTENTS]]
            listed = ", ".join(texts) + (", ..." if len(contents) > _MAX_CONTENTS else "")
            shape += f" = [{listed}]" if self.value.shape else f" = {listed}"
        return [indent + self.value.node.name, indent + self.value.name, self.op, str(self.value.dtype), shape]

    def to_json(self) -> dict[str, object]:
        dims = inner_tensor_type(self.kind).known_dims
        return {
            "name": self.value.name,
            "node": self.value.node.name,
            "op": self.op,
            "dtype": str(self.value.dtype),
            "shape": None if dims is None else [str(dim) if dim.value is None else dim.value for dim in dims],
            "type": str(self.kind),
            "contents": self.contents,
            "inside": "/".join(self.inside),
        }


def _grouped(formula: object) -> str:
    return str(formula) if re.fullmatch(r"\w+", str(formula)) else f"({formula})"


def _tensors(graph: Graph, inside: tuple[str, ...], given: Mapping[str, int]) -> Iterator[_Tensor]:
    yield from (_Tensor(value, "input", inside, given) for value in graph.required_inputs)
    for node in (node for node in graph.nodes if not node.op.is_a(Constant)):
        for inner in node.subgraphs:
            yield from _tensors(inner, (*inside, subgraph_attribute_name(node, inner)), given)
        yield from (_Tensor(value, node.op.name, inside, given) for value in node.outputs)


def _matcher(pattern: str) -> Callable[[str], bool]:
    """Part of a name as it stands, or a regular expression; text that is none, such as `*attn*`, has wildcards."""
    try:
        regular = re.compile(pattern)
    except (re.error, RecursionError, OverflowError):
        regular = re.compile(fnmatch.translate(pattern))
    return lambda name: pattern in name or regular.search(name) is not None


def _chosen(rows: list[_Tensor], op_names: list[str], patterns: list[str]) -> list[_Tensor]:
    known = {row.op.lower(): row.op for row in rows}
    for name in op_names:
        if name.lower() not in known:
            raise unknown_name_error("op in the model", name, known.values())
    if op_names:
        rows = [row for row in rows if row.op.lower() in map(str.lower, op_names)]
    if tests := list(map(_matcher, patterns)):
        rows = [row for row in rows if any(test(row.value.name) or test(row.value.node.name) for test in tests)]
    return rows


def _print(rows: list[_Tensor]) -> None:
    # Exporters name a tensor after its node, or leave nodes unnamed; then one column says it all.
    names = [(row.value.name, row.value.node.name) for row in rows if row.op != "input" and not row.value.is_output]
    skipped = 1 if names and all(tensor.startswith(node) or node.endswith(tensor) for tensor, node in names) else 0
    cells, last = [], None
    for row in rows:
        graph = row.value.node.graph
        if row.inside and graph is not last:
            cells.append([f"{'  ' * (len(row.inside) - 1)}{row.inside[-1]}:"])
        cells.append(row.cells()[skipped:])
        last = graph
    print_table(["node", "tensor", "op", "type", "shape"][skipped:], cells)


def shapes(
    model: Model,
    loading: Loading,
    show_all: Annotated[bool, typer.Option("--all", help="Show shape arithmetic too, with what it holds.")] = False,
    op_names: Annotated[list[str] | None, typer.Option("--op", metavar="OP", help="Only this op's outputs.")] = None,
    patterns: Annotated[
        list[str] | None, typer.Option("--match", metavar="TEXT", help="Only names that have this text or pattern.")
    ] = None,
    emit: Annotated[
        _Language | None, typer.Option(help="Print a function from the input sizes to the output shapes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the shape of every tensor, as formulas of the input sizes.

    Example: opgraph shapes model.onnx --input image=N,3,H,W --op Conv
    """
    graph, given = loading.for_a_report(model, name_dims=emit is not None or model.suffix.lower() != ".xml")
    with naming_file_in_errors(model):
        graph.infer()
    unknown = report_unknown_ops(graph)
    if emit is not None:
        if show_all or op_names or patterns or as_json or given:
            raise UsageError("--emit goes with none of --all, --op, --match, --json and sizes that depend on the data")
        return print(analysis.shape_code(graph, emit))
    rows = _chosen(list(_tensors(graph, (), given)), listed(op_names), patterns or [])
    if as_json:
        return print_json({"tensors": [row.to_json() for row in rows], "unknown_ops": unknown})
    if not rows and patterns:
        return say(f"No name has {' or '.join(map(repr, patterns))}.")
    shown = rows if show_all or op_names else [row for row in rows if not row.is_routine]
    _print(shown)
    if len(shown) < len(rows):
        say(f"({counted(len(rows) - len(shown), 'tensor')} of shape arithmetic or weights left out; --all shows them)")
    return None
