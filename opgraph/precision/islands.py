"""Keeps in float32 the small groups of cheap nodes that would need more casts than they have nodes.

In `kept -> Mul -> kept`, converting the Mul adds two casts, rounds its data twice, and saves nothing.
"""

from collections.abc import Iterator

from opgraph import ops
from opgraph.graph import Graph, Node, Op, Value
from opgraph.precision.assignment import TypeAssignment, read_inputs
from opgraph.precision.choices import Cause, Choices
from opgraph.precision.forms import keep_unconvertible
from opgraph.precision.weights import is_large
from opgraph.types import ElementType

_FLOAT16, _FLOAT32 = ElementType.FLOAT16, ElementType.FLOAT32
_MAX_ISLAND_NODES = 4


def keep_for_fewer_casts(graph: Graph, choices: Choices, *, io: ElementType = _FLOAT32) -> None:
    """Keep each island that is not worth its casts. An island is a set of nodes that float16 tensors connect.

    One that borders on no kept node is converted whatever its size, as it is all that there is to convert.
    """
    keep_unconvertible(graph, choices)
    types = TypeAssignment(graph, choices, io)
    for island in _islands(types):
        if len(island) <= _MAX_ISLAND_NODES and all(_is_cheap(node, types) for node in island):
            casts, neighbours = _border(island, types)
            if len(island) < casts and any(node in choices.kept for node in neighbours):
                choices.keep(island, Cause.FEWER_CASTS)


def _islands(types: TypeAssignment) -> Iterator[list[Node]]:
    readers = {node for value in types.readers for node in types.reading_nodes(value, _FLOAT16)}
    unvisited = {node for node in types.forms if node in readers}
    seen: set[Value] = set()
    for start in types.forms:
        if start not in unvisited:
            continue
        unvisited.remove(start)
        island = [start]
        for node in island:  # The list grows as the loop goes.
            for value in _float16_tensors(node, types):
                if types.produced.get(value) is not _FLOAT16 or value in seen:
                    continue
                seen.add(value)
                for other in (value.node, *types.reading_nodes(value, _FLOAT16)):
                    if other is not None and other in unvisited:
                        unvisited.remove(other)
                        island.append(other)
        yield island


def _float16_tensors(node: Node, types: TypeAssignment) -> list[Value]:
    """Return the tensors that a converted node reads or gives in float16."""
    form = types.forms[node]
    inputs = [types.origin(x) for index, x in enumerate(read_inputs(node)) if x is not None and index in form.inputs]
    return [*inputs, *(node.outputs[index] for index in sorted(form.outputs))]


def _is_cheap(node: Node, types: TypeAssignment) -> bool:
    """Return whether float16 would save little at a node, as it has no products to sum and no large weights."""
    op = node.op
    if op.sums_products or op.subgraphs or type(op).macs is not Op.macs or isinstance(op, ops.Opaque):
        return False
    return not any(value.tensor is not None and is_large(value.tensor) for value in _float16_tensors(node, types))


def _border(island: list[Node], types: TypeAssignment) -> tuple[int, list[Node | None]]:
    """Return how many casts would be saved by keeping an island, and the nodes on the other side of its casts."""
    saved = 0
    neighbours: list[Node | None] = []
    for value in {value for node in island for value in _float16_tensors(node, types)}:
        produced = types.produced.get(value)
        if produced is None:  # A constant, for example, needs no cast.
            continue
        float16_readers, float32_readers = (types.reading_nodes(value, dtype) for dtype in (_FLOAT16, _FLOAT32))
        if produced is _FLOAT32:
            saved += all(reader in island for reader in float16_readers)
            neighbours.append(value.node)
        elif value.node in island:
            saved += bool(float32_readers) - (None in float16_readers)
            neighbours += float32_readers
        elif not float32_readers:
            saved -= 1  # It is a float16 input of the graph, which would now need a cast.
    return saved, neighbours
