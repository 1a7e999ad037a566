"""Builds the nodes behind the operators and methods of a `Value`, such as `x + 1`, `x % y` and `x.reshape(2, -1)`.

`opgraph.graph.array_methods` maps Python's syntax to the name of an operation, and looks that up with `get_operation`.
Most operations are one op. The others have a function here, mostly because numpy's meaning differs from ONNX's.

In a binary operation, either operand may be the `Value`. The other may be a number, a dim, a list or an array.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from opgraph.dims import at_least
from opgraph.errors import InputTypeError, ShapeError
from opgraph.graph import Node, Op, Operand, Value, constant
from opgraph.graph.input_dtypes import PythonNumbers
from opgraph.graph.node import as_value
from opgraph.ops.building.reductions import build_max, build_mean, build_min, build_sum
from opgraph.ops.building.subscripts import build_subscript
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

# Operators.


def _operand_dtype(operands: Sequence[object]) -> ElementType:
    """Return the element type of the first operand that is a `Value`."""
    return next(x.dtype for x in operands if isinstance(x, Value))


def _apply(op: Op, *operands: object) -> Value:
    """Apply an op as an operator does: an array takes the element type of the `Value` beside it, as a number would."""
    dtype = _operand_dtype(operands)
    return Node(op, [_convert_array(operand, dtype) for operand in operands]).outputs[0]


def _convert_array(operand: object, dtype: ElementType) -> object:
    """Turn an array into a constant of this element type, and return any other operand as it is.

    A float type may round the elements. Any other type must hold them exactly.
    """
    if dtype is ElementType.DYNAMIC or not isinstance(operand, np.ndarray | np.generic | Tensor):
        return operand
    if not dtype.is_float:
        array = np.asarray(operand)
        if np.any(array.astype(dtype.numpy) != array):
            raise InputTypeError(f"{operand!r} cannot be held by {dtype}, the element type of the other operand")
    return constant(operand, dtype)


def _apply_logical(bool_op: Op, bitwise_op: Op, *operands: object) -> Value:
    """Build `&`, `|`, `^` or `~`, for which ONNX has one op on bools and another on integers."""
    return _apply(bitwise_op if _operand_dtype(operands).is_integer else bool_op, *operands)


def _power(a: object, b: object) -> Value:
    """Build `a ** b`. Refuse a case such as `x ** 0.5` for an integer `x`, whose type cannot hold the number."""
    other_operand = b if isinstance(a, Value) else a
    numbers = PythonNumbers.of(other_operand)  # This is None for a `Value` or an array.
    if numbers is not None:
        dtype = _operand_dtype([a, b])
        if dtype.is_integer and not numbers.fit(dtype):
            raise InputTypeError(f"the power would be cut down to {dtype}; convert the value with astype first")
    return _apply(Pow(), a, b)


def _remainder(a: object, b: object) -> Value:
    """Build `a % b`, which has the sign of the divisor. Before opset 28, ONNX's Mod gives that only for integers."""
    if not _operand_dtype([a, b]).is_float:
        return _apply(Mod(), a, b)
    with_dividend_sign = _apply(Mod(fmod=True), a, b)
    return fmod_to_mod(with_dividend_sign)  # This finds the divisor among the inputs of the Mod node.


def _floor_divide(a: object, b: object) -> Value:
    """Build `a // b` by taking the remainder off first, so that the division is exact.

    Div alone would round integers toward zero, and `floor(a / b)` would give 10 for `1 // 0.1`, where Python gives 9.
    """
    quotient = (a - _remainder(a, b)) / b
    return Round()(quotient) if quotient.dtype.is_float else quotient


# Methods.


def _astype(x: Value, dtype: DTypeLike) -> Value:
    return Cast(to=TensorType(dtype).dtype)(x)


def _as_one_sequence(arguments: tuple[Operand, ...]) -> Operand:
    """Return the sequence that a method was given. As in numpy, `f(1, 2)` and `f((1, 2))` mean the same."""
    if len(arguments) != 1:
        return arguments
    (argument,) = arguments
    is_vector = isinstance(argument, Value | np.ndarray) and argument.shape != ()
    return argument if is_vector or isinstance(argument, Sequence | PartialShape) else arguments


def _reshape(x: Value, arguments: tuple[Operand, ...]) -> Value:
    """Build `x.reshape(*arguments)`, in which a size of 0 means an empty axis, as in numpy."""
    sizes = _as_one_sequence(arguments)
    numbers = PythonNumbers.of(sizes)
    if numbers is not None and not numbers.fit(ElementType.INT64):
        raise InputTypeError(f"a shape must be integers or dims, found {numbers.items}; write x.reshape(n // 2, -1)")
    shape = as_value(sizes, ElementType.INT64)
    return Reshape(allowzero=_needs_allowzero(x, shape))(x, shape)


def _needs_allowzero(x: Value, shape: Value) -> bool:
    """Return whether a size in `shape` may be 0 while the dim of `x` on the same axis may differ from it.

    Without `allowzero`, Reshape takes a 0 as a copy of that dim. Old opsets lack the flag, so it is set only if needed.
    """
    sizes = shape.tensor_type.elements
    input_dims = x.tensor_type.known_dims or ()
    facts = x.facts.merge(shape.facts)
    if sizes is None:
        return True
    for axis, size in enumerate(sizes):
        if size is None:
            return True
        if size == -1 or (axis < len(input_dims) and size == input_dims[axis]):
            continue
        if not facts.decide(at_least(size, 1)):
            return True
    return False


def _transpose(x: Value, arguments: tuple[Operand, ...]) -> Value:
    """Build `x.transpose(*arguments)`. The method takes negative axes, which the Transpose op does not."""
    if not arguments or arguments[0] is None:
        return Transpose()(x)
    op = Transpose().evolve(perm=_as_one_sequence(arguments))  # This checks that the axes are integers.
    axes = op.perm or ()
    rank = len(axes)
    # An axis that is out of range stays as it is, so that the error shows what the caller wrote.
    return op.evolve(perm=[axis + rank if -rank <= axis < 0 else axis for axis in axes])(x)


def _matrix_transpose(x: Value) -> Value:
    """Build `x.mT`, which swaps the last two axes."""
    rank = x.ndim
    if rank < 2:
        raise ShapeError(f"mT needs at least two axes, found the shape {x.shape}")
    return Transpose(perm=(*range(rank - 2), rank - 1, rank - 2))(x)


# Lists as inputs.


def concat_scalars(items: Sequence[object], dtype: ElementType | None) -> Value:
    """Build a vector from a list that cannot be one constant, such as `[value, 1]` or `[dim, 0.5]`.

    Args:
        items: Numbers, dims, and values of one element.
        dtype: The element type to use if no item is a `Value`. With None, that is float32.
    """
    values = [item for item in items if isinstance(item, Value)]
    if values:
        dtype = values[0].dtype
    elif dtype is None:
        dtype = ElementType.FLOAT32
    parts = [_as_vector_of_one(item, dtype) for item in items]
    return Concat(axis=0)(*parts) if len(parts) > 1 else parts[0]


def _as_vector_of_one(item: object, dtype: ElementType) -> Value:
    """Return one item of a list as a value of the shape `[1]`. A number or a dim takes this element type."""
    if isinstance(item, Value):
        if item.tensor_type.static_shape not in ((), (1,)):
            raise ShapeError(f"a value in a list of numbers must have one element, found {item.type}")
        return item if item.shape.rank else Unsqueeze()(item, [0])
    is_dtype_unknown = dtype is ElementType.DYNAMIC
    numbers = PythonNumbers.of([item.item() if isinstance(item, np.generic) else item])
    if numbers is None or numbers.shape != (1,) or not (is_dtype_unknown or numbers.fit(dtype)):
        raise InputTypeError(f"a list of {dtype} cannot hold {item!r}")
    return as_value(numbers, None if is_dtype_unknown else dtype)


# The table of operations.

# Each of these ops is all that its operator needs, as Add is for `+`.
_PLAIN_OPERATOR_OPS = (Add, Sub, Mul, Div, MatMul, Neg, Abs, Equal, Less, LessOrEqual, Greater, GreaterOrEqual)

_OPERATIONS: dict[str, Callable[..., Value]] = {
    **{op_class.__name__: functools.partial(_apply, op_class()) for op_class in _PLAIN_OPERATOR_OPS},
    "And": functools.partial(_apply_logical, And(), BitwiseAnd()),
    "Or": functools.partial(_apply_logical, Or(), BitwiseOr()),
    "Xor": functools.partial(_apply_logical, Xor(), BitwiseXor()),
    "Not": functools.partial(_apply_logical, Not(), BitwiseNot()),
    "power": _power,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "astype": _astype,
    "reshape": _reshape,
    "transpose": _transpose,
    "matrix_transpose": _matrix_transpose,
    "sum": build_sum,
    "mean": build_mean,
    "max": build_max,
    "min": build_min,
    "index": build_subscript,
}


def get_operation(name: str) -> Callable[..., Value]:
    """Return the function that builds an operation, such as `"Add"` or `"reshape"`, from its operands."""
    return _OPERATIONS[name]
