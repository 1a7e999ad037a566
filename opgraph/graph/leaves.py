"""The ops at a graph's edges."""

from opgraph.dims import Dim
from opgraph.dims.expr import unwrap_static
from opgraph.dims.ratio import Ratio
from opgraph.graph.attributes import AttributeAlias
from opgraph.graph.inference.context import Context
from opgraph.graph.op import Op
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import has_tracked_elements, tensor_type

# The source of a constant that its file holds as an attribute of the node that uses it.
IN_ATTRIBUTE = "in an attribute"


class Parameter(Op):
    """An input. With a `default` it is an initializer that a caller may override."""

    type: ValueType
    default: Tensor | None = None

    def infer(self, ctx: Context) -> ValueType:
        return self.type


def _literal(annotation: str, dtype: str) -> AttributeAlias:
    return AttributeAlias(annotation, lambda data: {"value": Tensor(data, dtype)})


class Constant(Op):
    """A fixed tensor."""

    attribute_aliases = {
        "value_float": _literal("float", "float32"),
        "value_floats": _literal("Sequence[float]", "float32"),
        "value_int": _literal("int", "int64"),
        "value_ints": _literal("Sequence[int]", "int64"),
        "value_string": _literal("str", "string"),
        "value_strings": _literal("Sequence[str]", "string"),
    }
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


class Sizes(Op):
    """Dims as a tensor. It lasts until a graph claims it, and puts nodes that compute them in its place."""

    dims: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: ElementType

    def infer(self, ctx: Context) -> TensorType:
        def element(dim: Dim | int) -> object:
            if isinstance(dim, int):
                return (
                    float(dim) if self.dtype.is_float and abs(dim) < 2**11 else dim if self.dtype.is_integer else None
                )
            number = Ratio(dim) if self.dtype.is_float else dim
            return number if ctx.fits(number, self.dtype) else None

        is_tracked = has_tracked_elements(self.dtype, len(self.dims)) and self.dtype.bits >= 32 and self.dtype[0] != "u"
        return tensor_type(
            self.dtype, self.shape, tuple(map(element, unwrap_static(self.dims))) if is_tracked else None
        )

    def __repr__(self) -> str:
        return str(list(self.dims) if self.shape else self.dims[0])


class Identity(Op):
    """Its input."""

    takes_non_tensors = is_view = is_elementwise = True

    def infer(self, ctx: Context, x: ValueType) -> ValueType:
        return x

    def compute(self, x: Datum) -> Datum:
        return x


class Result(Op):
    """Holds a graph's outputs, which makes them uses like any other."""
