"""nGraph's classes for adaptive pooling, which `ops.v8` and the later opsets export.

As in `opgraph.ops.pooling.ngraph`, each takes two classes: a node with nGraph's constructor, and the op that it
applies. These ops differ from the built-in ones only in that the output size is always an input.
"""

from opgraph.graph.single_output import MultiOutputNode, SingleOutputNode
from opgraph.ops.pooling.adaptive import AdaptiveAvgPool, AdaptiveMaxPool
from opgraph.types import ElementType
from opgraph.types.element_type import DTypeLike


class _AdaptiveAvgPoolOpV8(AdaptiveAvgPool):
    version = 8
    exposed_attributes = ()

    @property
    def name(self) -> str:
        return "AdaptiveAvgPool"


class _AdaptiveMaxPoolOpV8(AdaptiveMaxPool):
    version = 8
    exposed_attributes = ("index_element_type",)
    with_indices: bool = True

    @property
    def name(self) -> str:
        return "AdaptiveMaxPool"


def _given_inputs(data: object, output_shape: object) -> list[object]:
    """Return the inputs of a node, which has none if it is left for `set_arguments` to fill."""
    return [] if data is None and output_shape is None else [data, output_shape]


class AdaptiveAvgPoolV8(SingleOutputNode):
    """A node that divides the spatial axes into bins and takes the mean of each, as `v8::AdaptiveAvgPool` does.

    Args:
        data: The input, `[batch, channels, *spatial]`. Without any input, the node is left for `set_arguments` to fill.
        output_shape: The number of bins along each spatial axis, in any form that `ops.AdaptiveAvgPool` takes.
        name: The name of the node.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, "H", "W"])
        >>> print(ops.v8.AdaptiveAvgPool(x, [x.shape[2] // 2, 7]).shape)
        [1, 3, H//2, 7]
    """

    __slots__ = ()
    op_class = _AdaptiveAvgPoolOpV8
    """The class of the op that such a node applies."""

    def __init__(self, data: object = None, output_shape: object = None, *, name: str = "") -> None:
        inputs = _given_inputs(data, output_shape)
        super().__init__(self.op_class(), inputs, name=name, lazy=not inputs)


class AdaptiveMaxPoolV8(MultiOutputNode):
    """A node that divides the spatial axes into bins and takes the maximum of each, as `v8::AdaptiveMaxPool` does.

    Its second output has the position of each maximum within its channel.

    Args:
        data: The input, `[batch, channels, *spatial]`. Without any input, the node is left for `set_arguments` to fill.
        output_shape: The number of bins along each spatial axis, in any form that `ops.AdaptiveMaxPool` takes.
        index_element_type: The element type of the indices: int32 or int64.
        name: The name of the node.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, "H", "W"])
        >>> values, indices = ops.v8.AdaptiveMaxPool(x, [7, 7], "i32").outputs
        >>> print(values.type, indices.type)
        float32[1, 3, 7, 7] int32[1, 3, 7, 7]
    """

    __slots__ = ()
    op_class = _AdaptiveMaxPoolOpV8
    """The class of the op that such a node applies."""

    def __init__(
        self,
        data: object = None,
        output_shape: object = None,
        index_element_type: DTypeLike = ElementType.INT64,
        *,
        name: str = "",
    ) -> None:
        inputs = _given_inputs(data, output_shape)
        op = self.op_class(index_element_type=index_element_type)  # type: ignore[arg-type]
        super().__init__(op, inputs, name=name, lazy=not inputs)

    def get_index_element_type(self) -> ElementType:
        """Return the element type of the indices."""
        return ElementType(self.op.field_values()["index_element_type"])

    def set_index_element_type(self, index_element_type: DTypeLike) -> None:
        """Set the element type of the indices: int32 or int64."""
        self.op = self.op.evolve(index_element_type=index_element_type)
