"""What a picture of modules is made of, and what it has in common with a picture of nodes."""

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from opgraph.dims import Dim, interval
from opgraph.graph import Node, Value
from opgraph.graph.value import type_or_none
from opgraph.types import TensorType


@attrs.define(eq=False)
class Box:
    """One box in a picture of modules.

    Attributes:
        lines: Its text, not yet escaped.
        nodes: The nodes that it stands for.
        frames: The titles of the subgraphs that it lies in, from the outermost inward.
        is_module: Whether it is a module, rather than nodes that lie in none.
        is_interface: Whether it is an input or an output of the model.
    """

    lines: list[str]
    nodes: list[Node]
    frames: tuple[str, ...] = ()
    is_module: bool = True
    is_interface: bool = False


class Overview(NamedTuple):
    """A picture of modules.

    Attributes:
        boxes: The boxes.
        edges: For each source and target that an edge connects, whether it carries only sizes.
        caption: The lines above the picture.
    """

    boxes: list[Box]
    edges: dict[tuple[Box, Box], bool]
    caption: list[str]


def describe_value(value: Value, sizes: Mapping[str, int]) -> str:
    """Return a tensor's shape at these sizes, the type of any other value, or "" if inference has not reached it."""
    value_type = type_or_none(value)
    if value_type is None:
        return ""
    if not isinstance(value_type, TensorType):
        return str(value_type)
    if value_type.known_dims is None:
        return str(value_type.shape)
    return str(_substitute_sizes(value, sizes))


def is_shape_op(node: Node) -> bool:
    """Return whether inference knows the elements of all a node's outputs, as it does for arithmetic on sizes."""
    if not node.operands:
        return False
    output_types = map(type_or_none, node.outputs)
    return all(isinstance(output, TensorType) and output.elements is not None for output in output_types)


def _substitute_sizes(value: Value, sizes: Mapping[str, int]) -> list[Dim]:
    """Return a value's dims with the sizes put in.

    The formulas may assume a limit on the sizes. Past that limit the shape as a whole evaluates to something other than
    its dims do, and all dims are shown as unknown.
    """
    shape = value.shape
    if sizes and shape.evaluate(sizes) != tuple(dim.evaluate(sizes) for dim in shape):
        return [interval() for _ in shape]
    return [dim.substitute(sizes) for dim in shape]
