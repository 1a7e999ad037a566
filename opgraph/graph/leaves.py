"""The few ops that the graph layer itself needs: those for a graph's inputs, constants and outputs, and Identity.

All other built-in ops are in `opgraph.ops`, which is built on this layer.
"""

from opgraph.arguments import wrong_kind_error
from opgraph.dims import Dim
from opgraph.dims.expr import unwrap_static
from opgraph.dims.ratio import Ratio
from opgraph.graph.attributes import AttributeAlias
from opgraph.graph.inference.context import Context
from opgraph.graph.op import Op
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import has_tracked_elements, tensor_type

IN_ATTRIBUTE = "in an attribute"
"""The `Node.source` of a constant that the model file holds as an attribute of the node that uses it."""

_EXACT_FLOAT_LIMIT = 2**11  # Even float16 holds every integer below this.


class Parameter(Op):
    """An input of a graph. With a `default` it is an initializer that a caller may override."""

    type: ValueType
    default: Tensor | None = None

    def validate(self) -> None:
        if not isinstance(self.type, ValueType):
            raise wrong_kind_error(self.type, "type", "a type such as a TensorType", "og.parameter('x', 'float32')")

    def infer(self, ctx: Context) -> ValueType:
        return self.type


def _literal_alias(annotation: str, dtype: str) -> AttributeAlias:
    """Return an alias that gives a Constant's `value` as Python data, which becomes a tensor of this element type."""
    return AttributeAlias(annotation, lambda data: {"value": Tensor(data, dtype)})


class Constant(Op):
    """A fixed tensor."""

    # These are the other attributes of ONNX's Constant.
    attribute_aliases = {
        "value_float": _literal_alias("float", "float32"),
        "value_floats": _literal_alias("Sequence[float]", "float32"),
        "value_int": _literal_alias("int", "int64"),
        "value_ints": _literal_alias("Sequence[int]", "int64"),
        "value_string": _literal_alias("str", "string"),
        "value_strings": _literal_alias("Sequence[str]", "string"),
    }
    value: Tensor

    def infer(self, ctx: Context) -> ValueType:
        return self.value.type

    def compute(self) -> Array:
        return self.value.numpy()


def constant_op(tensor: Tensor) -> Constant:
    """Return `Constant(value=tensor)` without the constructor's checks, as half of a model's nodes may be constants."""
    op = Constant.__new__(Constant)
    object.__setattr__(op, "value", tensor)
    return op


class Sizes(Op):
    """A temporary stand-in for symbolic dims that are used as an input, as in `Reshape()(x, [n * h, -1])`.

    It has no kernel. When a graph adopts the node, it puts nodes in its place that compute the dims from the shapes of
    tensors. That must wait for the graph, since only the graph knows which tensors are at hand.

    Attributes:
        dims: The elements, in row-major order.
        shape: The shape of the tensor that they make up.
        dtype: Its element type.
    """

    dims: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: ElementType

    def infer(self, ctx: Context) -> TensorType:
        is_wide_and_signed = self.dtype.bits >= 32 and not self.dtype.startswith("u")
        if not (is_wide_and_signed and has_tracked_elements(self.dtype, len(self.dims))):
            return tensor_type(self.dtype, self.shape, None)
        elements = tuple(self._element(ctx, dim) for dim in unwrap_static(self.dims))
        return tensor_type(self.dtype, self.shape, elements)

    def _element(self, ctx: Context, dim: Dim | int) -> object:
        """Return a dim as an element of the output's type, or None if the element type may not hold it exactly."""
        if isinstance(dim, int):
            if self.dtype.is_float and abs(dim) < _EXACT_FLOAT_LIMIT:
                return float(dim)
            return dim if self.dtype.is_integer else None
        formula = Ratio(dim) if self.dtype.is_float else dim
        return formula if ctx.fits(formula, self.dtype) else None

    def __repr__(self) -> str:
        return str(list(self.dims) if self.shape else self.dims[0])


class Identity(Op):
    """Returns its input unchanged."""

    takes_non_tensors = True
    is_view = True
    is_elementwise = True

    def infer(self, ctx: Context, x: ValueType) -> ValueType:
        return x

    def compute(self, x: Datum) -> Datum:
        return x


class Result(Op):
    """The op of a graph's hidden last node. It takes the graph's outputs, so that each has an ordinary use."""
