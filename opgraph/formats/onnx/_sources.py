"""What a graph remembers of the file that it came from, so that saving loses nothing."""

from typing import Any, NamedTuple

from onnx import GraphProto, NodeProto

from ...graph import Op


class NodeSource(NamedTuple):
    proto: NodeProto
    op: Op
    opset: int
    names: tuple[list[str], list[str], str]  # inputs, outputs, and the node's own


class InitializerSource(NamedTuple):
    op: Op
    position: int


class GraphSource(NamedTuple):
    proto: GraphProto
    size: int  # the number of nodes as read
    model: Any = None  # at the top level, the ModelProto
    opsets: dict[str, int] = {}

    @property
    def opset(self) -> int:
        return self.opsets.get("", 1)
