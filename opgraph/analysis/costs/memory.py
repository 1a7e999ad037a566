"""What the evaluator holds, from node to node."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from opgraph.analysis.costs.counting import BodyCost, NodeCost, bytes_of, output_bytes, weight
from opgraph.dims import Dim
from opgraph.dims.expr import ZERO
from opgraph.errors import UsageError
from opgraph.graph import Graph, Value
from opgraph.graph.execution.interpreter import last_uses


class Change(NamedTuple):
    """The sizes of what one node allocates, and of what is freed once it has run."""

    made: list[Dim]
    freed: list[Dim]


def memory_changes(graph: Graph, rows: Sequence[NodeCost], from_weights: Collection[Value]) -> list[Change]:
    """First the inputs, then node by node."""
    inputs = Change([bytes_of(value) or ZERO for value in graph.inputs if not weight(value)], [])
    return [inputs, *_of_nodes(graph, rows, from_weights)]


def _of_nodes(graph: Graph, rows: Sequence[NodeCost], from_weights: Collection[Value]) -> Iterator[Change]:
    owners: dict[Value, Value] = {}  # a reshaped tensor is its source's memory
    sizes: dict[Value, Dim | None] = {}
    holders = Counter[Value]()
    bodies = {row.node: row.bodies for row in rows}
    for node, unneeded in last_uses(graph).items():
        for body in bodies.get(node, ()):
            yield from _of_body(body, from_weights)
        change = Change([], [])
        sizes |= zip(node.outputs, output_bytes(node, bodies.get(node, ())))
        for value in (value for value in node.outputs if value.tensor is None and value not in from_weights):
            owner = owners.get(node.inputs[0]) if node.op.is_view else value
            if owner is not None:
                owners[value] = owner
                holders[owner] += 1
                if owner is value:
                    change.made.append(sizes[value] or ZERO)
        for owner in (owners[value] for value in unneeded if value in owners):
            holders[owner] -= 1
            if not holders[owner]:
                change.freed.append(sizes[owner] or ZERO)
        yield change


def _of_body(body: BodyCost, from_weights: Collection[Value]) -> Iterator[Change]:
    """One run, which leaves nothing behind; the first and the last if sizes change from run to run."""
    changes = list(_of_nodes(body.graph, body.nodes, from_weights))
    held = Counter(size for change in changes for size in change.made)
    held.subtract(size for change in changes for size in change.freed)
    changes.append(Change([], list(held.elements())))
    ends = {size: body.at_the_ends(size) for size in held}
    for end in (0, 1) if any(first != last for first, last in ends.values()) else (0,):
        for made, freed in changes:
            yield Change([ends[size][end] for size in made], [ends[size][end] for size in freed])


# Amounts of memory, as users type them.


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(i?))?b?\s*", text.lower())
    if not match:
        raise UsageError(f"cannot read {text!r} as an amount of memory; expected one such as 512MB or 2GiB")
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))
