"""The nodes behind a value's operators and methods."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from opgraph.dims import at_least
from opgraph.errors import InputTypeError, ShapeError
from opgraph.graph import Node, Op, Operand, Value, constant
from opgraph.graph.input_dtypes import PythonNumbers
from opgraph.graph.node import as_value
from opgraph.ops.building.subscripts import index
from opgraph.ops.elementwise.arithmetic import Add, Div, Mod, Mul, Pow, Sub, fmod_to_mod
from opgraph.ops.elementwise.casts import Cast
from opgraph.ops.elementwise.logic import (
    And,
    BitwiseAnd,
    BitwiseNot,
    BitwiseOr,
    BitwiseXor,
    Equal,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    Not,
    Or,
    Xor,
)
from opgraph.ops.elementwise.unary import Abs, Neg, Round
from opgraph.ops.numerical.products import MatMul
from opgraph.ops.tensors.rearranging import Transpose
from opgraph.ops.tensors.reshaping import Reshape, Unsqueeze
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import ElementType, PartialShape, Tensor, TensorType
from opgraph.types.element_type import DTypeLike

_PLAIN = (Add, Sub, Mul, Div, MatMul, Neg, Abs, Equal, Less, LessOrEqual, Greater, GreaterOrEqual)
_LOGICAL = ((And, BitwiseAnd), (Or, BitwiseOr), (Xor, BitwiseXor), (Not, BitwiseNot))


def _dtype(operands: Sequence[object]) -> ElementType:
    return next(x.dtype for x in operands if isinstance(x, Value))


def _apply(op: Op, *operands: object) -> Value:
    """Beside an operator, an array takes the value's element type as a number does."""
    dtype = _dtype(operands)

    def converted(x: object) -> object:
        if dtype is ElementType.DYNAMIC or not isinstance(x, np.ndarray | np.generic | Tensor):
            return x
        if not dtype.is_float and np.any(np.asarray(x).astype(dtype.numpy) != np.asarray(x)):
            raise InputTypeError(f"{x!r} cannot be held by {dtype}, the element type of the other operand")
        return constant(x, dtype)

    return Node(op, map(converted, operands)).outputs[0]


def _logical(on_bools: Op, on_integers: Op, *operands: object) -> Value:
    return _apply(on_integers if _dtype(operands).is_integer else on_bools, *operands)


def power(a: object, b: object) -> Value:
    numbers = PythonNumbers.of(b if isinstance(a, Value) else a)
    if numbers is not None and (dtype := _dtype([a, b])).is_integer and not numbers.fit(dtype):
        raise InputTypeError(f"the power would be cut down to {dtype}; convert the value with astype first")
    return _apply(Pow(), a, b)


def remainder(a: object, b: object) -> Value:
    """With the divisor's sign, which ONNX's Mod has only for integers before opset 28."""
    if not _dtype([a, b]).is_float:
        return _apply(Mod(), a, b)
    return fmod_to_mod(_apply(Mod(fmod=True), a, b))


def floor_divide(a: object, b: object) -> Value:
    """Div rounds integers toward zero, and `floor(a / b)` makes 10 of `1 // 0.1`. So the remainder goes first."""
    quotient = (a - remainder(a, b)) / b
    return Round()(quotient) if quotient.dtype.is_float else quotient


def astype(x: Value, dtype: DTypeLike) -> Value:
    return Cast(to=TensorType(dtype).dtype)(x)


def _spread(arguments: tuple[Operand, ...]) -> Operand:
    """numpy takes `f(1, 2)` for `f((1, 2))`."""
    if len(arguments) != 1:
        return arguments
    (only,) = arguments
    is_vector = isinstance(only, Value | np.ndarray) and only.shape != ()
    return only if is_vector or isinstance(only, Sequence | PartialShape) else arguments


def reshape(x: Value, arguments: tuple[Operand, ...]) -> Value:
    shape = as_value(_spread(arguments), ElementType.INT64)
    sizes, dims = shape.tensor_type.elements, x.tensor_type.known_dims or ()
    facts = x.facts.merge(shape.facts)
    # Without `allowzero`, which old opsets lack, a 0 copies a dim.
    is_plain = sizes is not None and all(
        size is not None and (size == -1 or (size,) == dims[at : at + 1] or facts.decide(at_least(size, 1)))
        for at, size in enumerate(sizes)
    )
    return Reshape(allowzero=not is_plain)(x, shape)


def transpose(x: Value, arguments: tuple[Operand, ...]) -> Value:
    if not arguments or arguments[0] is None:
        return Transpose()(x)
    op = Transpose().evolve(perm=_spread(arguments))
    axes = op.perm or ()
    return op.evolve(perm=[axis + len(axes) if -len(axes) <= axis < 0 else axis for axis in axes])(x)


def vector(items: Sequence[object], dtype: ElementType | None) -> Value:
    """A list that has values among its numbers, or both dims and floats."""
    values = [item for item in items if isinstance(item, Value)]
    dtype = values[0].dtype if values else dtype or ElementType.FLOAT32
    parts = []
    for item in items:
        if isinstance(item, Value):
            if item.tensor_type.static_shape not in ((), (1,)):
                raise ShapeError(f"a value in a list of numbers must have one element, found {item.type}")
            parts.append(item if item.shape.rank else Unsqueeze()(item, [0]))
            continue
        numbers = PythonNumbers.of([item.item() if isinstance(item, np.generic) else item])
        if numbers is None or numbers.shape != (1,) or not (dtype is ElementType.DYNAMIC or numbers.fit(dtype)):
            raise InputTypeError(f"a list of {dtype} cannot hold {item!r}")
        parts.append(as_value(numbers, None if dtype is ElementType.DYNAMIC else dtype))
    return Concat(axis=0)(*parts) if len(parts) > 1 else parts[0]


_OPERATIONS: dict[str, Callable[..., Value]] = {
    **{kind.__name__: functools.partial(_apply, kind()) for kind in _PLAIN},
    **{on_bools.__name__: functools.partial(_logical, on_bools(), on_integers()) for on_bools, on_integers in _LOGICAL},
    **{each.__name__: each for each in (power, remainder, floor_divide, astype, reshape, transpose, vector, index)},
}


def get_operation(name: str) -> Callable[..., Value]:
    return _OPERATIONS[name]
