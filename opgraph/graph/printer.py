"""The readable form of a graph."""

from __future__ import annotations

from collections.abc import Iterator

from opgraph.graph.attributes import AttributeKind, collect_attributes
from opgraph.graph.store import Store
from opgraph.graph.value import Value, type_or_none


def printable(text: str) -> str:
    """Text from a model, safe for one line of a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def graph_text(graph: Store) -> str:
    return "\n".join(_lines(graph, f"graph {printable(graph.name)}", {}))


def _lines(graph: Store, title: str, outer: dict[Value, str]) -> Iterator[str]:
    def name(value: Value | None) -> str:
        return "_" if value is None else outer.get(value) or f"%{printable(value.name)}"

    def typed(value: Value) -> str:
        kind = type_or_none(value)  # a faulty graph prints with the types that it has
        return name(value) + ("" if kind is None else f": {printable(str(kind))}")

    yield f"{title}({', '.join(map(typed, graph.inputs))}) {{"
    for node in graph.nodes:
        op = node.op
        if node.outputs and (tensor := node.outputs[0].tensor) is not None:
            yield f"  {name(node.outputs[0])} = Constant {tensor}"
            continue
        graphs = {id(value): a.name for a, value in collect_attributes(op) if a.kind is AttributeKind.GRAPH}
        settings = [text for text in op.format_attributes() if text.partition("=")[0] not in graphs.values()]
        arguments = ", ".join([*map(name, node.inputs), *settings])
        yield f"  {', '.join(map(typed, node.outputs))} = {printable(op.name)}({arguments})"
        for inner in node.subgraphs:
            names = dict(zip(inner.placeholders, map(name, inner.captures)))
            yield from (f"    {line}" for line in _lines(inner, graphs.get(id(inner), "graph"), names))
    yield f"  return {', '.join(map(name, graph.outputs))}"
    yield "}"
