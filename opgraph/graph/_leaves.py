"""The ops at a graph's edges."""

from ..types import Array, Datum, Tensor, ValueType
from ._context import Context
from ._op import Op

# The source of a constant that its file holds as an attribute of the node that uses it.
IN_ATTRIBUTE = "in an attribute"


class Parameter(Op):
    """An input. With a `default` it is an initializer that a caller may override."""

    type: ValueType
    default: Tensor | None = None

    def infer(self, ctx: Context) -> ValueType:
        return self.type


class Constant(Op):
    """A fixed tensor."""

    value: Tensor

    def infer(self, ctx: Context) -> ValueType:
        return self.value.type

    def compute(self) -> Array:
        return self.value.numpy()


def constant_op(tensor: Tensor) -> Constant:
    """Skips the checks of `Op.__init__`: half the nodes of an exported model are constants."""
    op = Constant.__new__(Constant)
    object.__setattr__(op, "value", tensor)
    return op


class Identity(Op):
    """Its input."""

    takes_any_kind = is_view = is_elementwise = True

    def infer(self, ctx: Context, x: ValueType) -> ValueType:
        return x

    def compute(self, x: Datum) -> Datum:
        return x


class Result(Op):
    """Holds a graph's outputs, which makes them uses like any other."""
