"""Adds to a refusal where the model can be cut, so that the parts around the node at fault can be made static.

The refusal comes from a simplified copy of the model. The advice must use the names in the caller's model, so it takes
the nearest tensors that both have.
"""

import shlex
from collections.abc import Callable, Iterable

from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.traversal import ancestors, nodes_downstream
from opgraph.types import ElementType, TensorType


def with_cut_advice(error: AdaptationError, original: Graph) -> AdaptationError:
    """Return an error that also says where to cut the caller's model, and whose `node` is that model's if possible."""
    node: Node | None = error.node
    if node is None or node.graph is None:
        return error
    while node.graph.parent is not None:  # Only the outermost graph can be cut.
        subgraph = node.graph
        node = next(outer for outer in node.graph.parent.nodes if subgraph in outer.subgraphs)
    tensors = {value.name: value for other in original.nodes for value in other.outputs if other.operands}

    def can_cut_at(value: Value) -> bool:
        own = tensors.get(value.name)
        return own is not None and isinstance(own.local_type, TensorType) and own.dtype is not ElementType.DYNAMIC

    variable = set(nodes_downstream(node.graph.required_inputs))
    before = _nearest(node.operands, can_cut_at, lambda value: value.node.operands)
    ends = [value.name for value in before if value.node in variable]
    after = _nearest(node.outputs, can_cut_at, lambda value: [x for user in value.users for x in user.outputs])
    starts = [value.name for value in after if value.users and not value.is_output]

    parts = []
    if ends and _can_extract(original, [], ends):
        parts.append(f"{_options('--to', ends)} for the part before it")
    if starts and _can_extract(original, starts, []):
        parts.append(f"{_options('--from', starts)} for the part after it")
    advice = [f"use `opgraph cut` with {', and with '.join(parts)}"] if parts else []
    if not parts:
        advice.append("no `cut` helps, as nothing that could be made static lies before or after it")
    if _reads_integer_default(node):
        advice.append("if an input's default sets a size, first use `freeze_defaults` or `fold --freeze-defaults`")

    advised = AdaptationError("; ".join([str(error), *advice]))
    advised.node = next((tensors[value.name].node for value in node.outputs if value.name in tensors), error.node)
    return advised


def _nearest(
    starts: Iterable[Value | None],
    is_wanted: Callable[[Value], bool],
    step: Callable[[Value], Iterable[Value | None]],
) -> list[Value]:
    """Return the first wanted value on each path that leads from the starts by repeated steps."""
    queue = list(dict.fromkeys(starts))
    seen, found = set(queue), []
    for value in queue:
        if value is not None and is_wanted(value):
            found.append(value)
        elif value is not None:
            further = [other for other in dict.fromkeys(step(value)) if other not in seen]
            seen.update(further)
            queue += further
    return found


def _can_extract(graph: Graph, starts: list[str], ends: list[str]) -> bool:
    try:
        return all(value.is_used for value in graph.extract(starts, ends).inputs)
    except OpgraphError:
        return False


def _options(option: str, names: list[str]) -> str:
    return " ".join(f"{option} {shlex.quote(name)}" for name in names)


def _reads_integer_default(node: Node) -> bool:
    defaults = set(node.graph.inputs) - set(node.graph.required_inputs)
    return any(value in defaults and value.dtype.is_integer for other in ancestors([node]) for value in other.outputs)
