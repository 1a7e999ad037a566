"""Turning dims that were passed as inputs, as in `x.reshape(x.shape[0], -1)`, into nodes that compute them.

Such a dim first becomes a `Sizes` node, a stand-in that has no inputs and only records the formula. When a graph adopts
the stand-in, it is replaced by nodes that read the dim from the shapes of tensors, such as `Shape` and `Gather`. This
waits for the graph because only the graph knows which tensors are available, and so can read each size once and
without creating a cycle.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from opgraph.errors import GraphError
from opgraph.graph.leaves import Parameter, Sizes
from opgraph.graph.node import Node
from opgraph.graph.traversal import ancestors
from opgraph.graph.value import Value, type_or_none
from opgraph.types import TensorType

if TYPE_CHECKING:
    from opgraph.ops.building.formulas import SizeBuilder


class SizeSources(NamedTuple):
    """Where in a graph sizes may be read from, and with which ops."""

    opset: int
    """The ONNX opset that the new nodes must fit."""
    leaves: Iterable[Value]
    """The graph's inputs and captured values, which are tried first."""
    fallback_nodes: Callable[[], Iterable[Node]]
    """Returns further nodes, which are searched only for sizes that are found nowhere else."""


def materialize_sizes(nodes: Sequence[Node], anchors: Iterable[Value], sources: SizeSources) -> dict[Value, Value]:
    """Build the nodes that compute each `Sizes` stand-in among some nodes that a graph is about to adopt.

    Args:
        nodes: The new nodes, producers first.
        anchors: The values already in the graph that the new nodes use.
        sources: The other places to read sizes from.

    Returns:
        The computed value for the output of each stand-in.

    Raises:
        GraphError: If a dim cannot be computed from the shape of any available tensor.
    """
    # Computing a dim takes ops such as Shape and Mul, which lie a layer above.
    from opgraph.ops.building.formulas import SizeBuilder

    builder = SizeBuilder(sources.opset)
    computed: dict[Value, Value] = {}
    available = dict.fromkeys([*sources.leaves, *anchors])
    _offer_shapes(builder, available)
    blocked = _build_sizes(builder, nodes, computed)
    if blocked:
        # The size may belong to a tensor that is otherwise unused, such as the result of a NonZero.
        candidates = ancestors([*sources.fallback_nodes(), *blocked], lambda value: value not in available)
        untried = [node for node in candidates if available.keys().isdisjoint(node.outputs)]
        blocked = _build_sizes(builder, untried, computed)
    for node in nodes:
        if isinstance(node._op, Sizes) and node in blocked:
            advice = "a subgraph must capture a tensor that has it"
            raise GraphError(f"{node._op} cannot be computed from the shape of any tensor at hand; {advice}")
    return computed


def _offer_shapes(builder: SizeBuilder, values: Iterable[Value]) -> None:
    """Let the builder read sizes from those of the values that are tensors with a dynamic shape."""
    for value in values:
        value_type = type_or_none(value)
        if isinstance(value_type, TensorType) and value_type.static_shape is None:
            builder.read_from(value, value_type)


def _build_sizes(builder: SizeBuilder, nodes: Sequence[Node], computed: dict[Value, Value]) -> dict[Node, None]:
    """Add to `computed` a value for each stand-in that can be built, and return the nodes that stay blocked.

    A node is blocked if it is a stand-in that cannot be built yet, is a parameter that the graph does not have, or
    depends on a blocked node. No shape is read from a blocked node, which rules out cycles. Each sweep may offer shapes
    that unblock earlier nodes, so sweeps repeat until one makes no progress.
    """
    while True:
        blocked: dict[Node, None] = {}
        for node in nodes:
            op = node._op
            if type(op) is Parameter or any(value is not None and value.node in blocked for value in node._operands):
                blocked[node] = None
            elif isinstance(op, Sizes):
                result = builder.build(op)
                if result is None:
                    blocked[node] = None
                else:
                    computed[node.outputs[0]] = result
            else:
                _offer_shapes(builder, node.outputs)
        if not blocked or len(blocked) == len(nodes):
            return blocked
        nodes = list(blocked)
