"""The text that `print(graph)` shows: one line per node, with each subgraph indented below its node.

>>> x = og.parameter("x", "float32", ["N", 3])
>>> print(og.Graph([x], [ops.Softmax(axis=0)(x)], "demo"))
graph demo(%x: float32[N, 3]) {
  %softmax_0: float32[N, 3] = Softmax(%x, axis=0)
  return %softmax_0
}
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opgraph.graph.attributes import AttributeKind, collect_attributes
from opgraph.graph.value import Value, type_or_none

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph


def printable(text: str) -> str:
    """Escape the control characters in text from a model, so that it is safe on one line of a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shorten_name(name: str, width: int) -> str:
    """Fit a name into `width` columns by leaving out its middle, which says less than its ends.

    >>> shorten_name("/encoder/layer.11/output", 16)
    '/encod.../output'
    """
    name = printable(name)
    if len(name) <= width:
        return name
    head, tail = (width - 3) // 2, (width - 2) // 2
    return f"{name[:head]}...{name[-tail:]}"


def format_graph(graph: Graph) -> str:
    """Return the text form of a graph and its subgraphs."""
    return "\n".join(_graph_lines(graph, f"graph {printable(graph.name)}", {}))


def _graph_lines(graph: Graph, title: str, outer_names: dict[Value, str]) -> Iterator[str]:
    """Yield the lines for one graph.

    Inside a subgraph, a placeholder stands for each outer value that it uses. `outer_names` maps those placeholders to
    the printed names of the outer values, so that the text reads as if scopes were nested.
    """

    def name(value: Value | None) -> str:
        if value is None:  # An optional input is omitted.
            return "_"
        return outer_names.get(value) or f"%{printable(value.name)}"

    def name_and_type(value: Value) -> str:
        value_type = type_or_none(value)  # A graph with an error still prints, with the types that it has.
        if value_type is None:
            return name(value)
        return f"{name(value)}: {printable(str(value_type))}"

    yield f"{title}({', '.join(map(name_and_type, graph.inputs))}) {{"
    for condition in graph.assumed:
        yield f"  assume {printable(str(condition))}"
    for node in graph.nodes:
        op = node.op
        if node.outputs and node.outputs[0].tensor is not None:
            yield f"  {name(node.outputs[0])} = Constant {node.outputs[0].tensor}"
            continue
        # A subgraph is printed below the node, titled with its attribute's name, rather than among the attributes.
        subgraph_titles = {
            id(value): attribute.name
            for attribute, value in collect_attributes(op)
            if attribute.kind is AttributeKind.GRAPH
        }
        attributes = [text for text in op.format_attributes() if text.partition("=")[0] not in subgraph_titles.values()]
        arguments = ", ".join([*map(name, node.inputs), *attributes])
        yield f"  {', '.join(map(name_and_type, node.outputs))} = {printable(op.name)}({arguments})"
        for subgraph in node.subgraphs:
            captured_names = dict(zip(subgraph.placeholders, map(name, subgraph.captures)))
            for line in _graph_lines(subgraph, subgraph_titles.get(id(subgraph), "graph"), captured_names):
                yield f"    {line}"
    yield f"  return {', '.join(map(name, graph.outputs))}"
    yield "}"
