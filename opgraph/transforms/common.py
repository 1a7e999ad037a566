"""What following a batch and narrowing one share."""

from opgraph import ops
from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Node, Value
from opgraph.graph.node import as_value
from opgraph.transforms.batch.batch_dim import Dims


def refusal(node: Node, reason: str) -> OpgraphError:
    return node.attach_location(AdaptationError(reason))


def with_sizes(node: Node, operands: list[Value | None], dims: Dims) -> list[Value | None]:
    """A Resize's `sizes` name every axis, so they follow the dims that its output is to have."""
    op = node.op
    if isinstance(op, ops.Resize) and (sizes := node.input(3)) is not None and sizes.tensor_type.size != 0:
        return [*operands[:3], as_value([dims[axis] for axis in op.axes or range(len(dims))])]
    return operands
