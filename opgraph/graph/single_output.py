"""A node that can be used wherever its only output can, as nGraph's nodes can, and its counterpart with several."""

from typing import TYPE_CHECKING, Any, NoReturn

from opgraph.errors import InputTypeError, NotAValueError
from opgraph.graph.array_methods import ArrayMethods
from opgraph.graph.node import Node
from opgraph.graph.value import Value
from opgraph.types import ElementType, PartialShape, ValueType


class SingleOutputNode(Node, ArrayMethods):
    """The base of the node classes that always have one output, such as `ops.v1.MaxPool`.

    Such a node has the operators, methods and attributes of its output, and every function that takes a value takes
    the node too. Only `name` and `source`, which nodes have as well, stay the node's own. It is equal to its
    output, so `node in graph.outputs` works, but in a set or a dict the two are different keys.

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


class MultiOutputNode(Node):
    """The base of the node classes that have several outputs, such as `ops.v8.MaxPool`.

    As in nGraph, such a node stands for its first output where it is the input of an op. It has no operators or
    attributes of a value, because `node[1]` or `node.dtype` could mean either output. They raise an error that says so.
    """

    __slots__ = ()
    __array_ufunc__ = None  # This makes numpy leave `array + node` to `__radd__`.

    def _advice(self) -> str:
        return f"{self} has {len(self.outputs)} outputs; choose one, as in node.outputs[0]"

    def _refuse(self, *operands: object, **options: object) -> NoReturn:
        raise InputTypeError(self._advice())

    def _refuse_unless_value(self, other: object) -> Any:
        """Leave a binary operator to the other operand if that is a value, which takes this node as an op would."""
        return NotImplemented if isinstance(other, ArrayMethods) else self._refuse()

    if not TYPE_CHECKING:  # A type checker should go on reporting these as missing.
        __neg__ = __abs__ = __invert__ = __getitem__ = __array__ = __array_function__ = _refuse
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse_unless_value
        __matmul__ = __and__ = __or__ = __xor__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_unless_value
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse
        __rmatmul__ = __rand__ = __ror__ = __rxor__ = _refuse

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(Node, name) or not hasattr(Value, name):
                return object.__getattribute__(self, name)  # This raises Python's usual error.
            raise NotAValueError(f"{self._advice()}.{name}")
