"""The nodes that stay in float32, and why."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

from opgraph.graph import Node
from opgraph.types import ElementType
from opgraph.types.value_types import ValueType, inner_tensor_type


class Cause(enum.Enum):
    """Why a node stays in float32. The value completes the sentence "These nodes stay in float32 because ..."."""

    REQUESTED = "they were named to be kept"
    NO_FLOAT16_FORM = "the op has no float16 form in this opset"
    SIZES = "they compute with sizes, positions or phases"
    ROUNDED = "their result is rounded to an integer, or used as an index"
    GROWING_SUM = "they sum over a size that can grow"
    EXTREME_CONSTANT = "a constant is too large or too small for float16"
    OVERFLOW = "a value would overflow"
    UNDERFLOW = "a value would underflow"
    CANCELLATION = "nearly equal values cancel"
    TOLERANCE = "the outputs would miss the tolerance"
    FEWER_CASTS = "converting them would only add casts"


class Kept(NamedTuple):
    """Why one node stays in float32.

    Attributes:
        cause: The kind of reason.
        detail: What was found at this node, such as "reaches 2.6e+05". It may be empty.
    """

    cause: Cause
    detail: str = ""


class Choices:
    """The nodes of one graph, and of its subgraphs, that stay in float32. All others are converted.

    Attributes:
        kept: The first reason that was found for each such node. Constants need no entry, as they follow their users.
    """

    def __init__(self) -> None:
        self.kept: dict[Node, Kept] = {}

    def keep(self, nodes: Iterable[Node], cause: Cause, detail: str = "") -> None:
        """Have these nodes stay in float32. A node that reads and gives no float32 tensor is left out."""
        for node in filter(has_float32, nodes):
            self.kept.setdefault(node, Kept(cause, detail))

    def copy(self) -> "Choices":
        """Return choices that can be extended without affecting these."""
        copy = Choices()
        copy.kept = dict(self.kept)
        return copy


def holds_float32(value_type: ValueType) -> bool:
    """Return whether a type is that of a float32 tensor, or of a container of those."""
    return inner_tensor_type(value_type).dtype is ElementType.FLOAT32


def has_float32(node: Node) -> bool:
    """Return whether a node reads or gives float32 data."""
    return any(value is not None and holds_float32(value.local_type) for value in (*node.operands, *node.outputs))
