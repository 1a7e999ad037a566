"""A node that can be used wherever its only output can, as nGraph's nodes can."""

from typing import TYPE_CHECKING, Any

from opgraph.graph.array_methods import ArrayMethods
from opgraph.graph.node import Node
from opgraph.graph.value import Value
from opgraph.types import ElementType, PartialShape, ValueType


class SingleOutputNode(Node, ArrayMethods):
    """The base of the node classes that always have one output, such as `ops.v1.MaxPool`.

    Such a node has the operators, methods and attributes of its output, and every function that takes a value takes
    the node too. Only `name` and `source`, which nodes have as well, stay the node's own.

    Example:
        >>> pool = ops.v1.MaxPool(og.parameter("x", "float32", [1, 3, 4]), strides=[2], kernel=[2])
        >>> print(pool.shape, (pool + 1).T.shape)
        [1, 3, 2] [2, 3, 1]
    """

    __slots__ = ()

    def _as_operand(self) -> Value:
        return self.outputs[0]

    @property
    def type(self) -> ValueType:
        """The type of the output."""
        return self.outputs[0].type

    @property
    def shape(self) -> PartialShape:
        """The shape of the output."""
        return self.outputs[0].shape

    @property
    def dtype(self) -> ElementType:
        """The element type of the output."""
        return self.outputs[0].dtype

    if not TYPE_CHECKING:  # A type checker that saw this method would accept any misspelled getter.

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or not hasattr(Value, name):
                return object.__getattribute__(self, name)  # This raises Python's usual error.
            return getattr(self.outputs[0], name)
