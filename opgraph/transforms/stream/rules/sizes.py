"""Rules for the ops that read sizes."""

from opgraph import ops
from opgraph.graph import Node
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.rules.tables import RULES
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed


@RULES.register(ops.Shape, ops.Size)
def _shape(_builder: Builder, _node: Node, x: Converted) -> Converted | None:
    if not isinstance(x, Streamed):
        return None
    return CannotStream("it reads the length of the whole input, and the result depends on that")
