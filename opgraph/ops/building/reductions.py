"""Builds the nodes for `x.sum()`, `x.mean()`, `x.max()` and `x.min()`, which give what numpy gives.

Each is one Reduce node where ONNX and numpy agree. They differ in three ways, which take further nodes:

- numpy sums bools and narrow integers in 64 bits, and averages them in float64. ONNX keeps the element type.
- In numpy an empty tuple of axes reduces none. In ONNX it reduces all.
- numpy's mean of no elements is NaN. ONNX leaves it undefined, and ONNX Runtime gives 0.

    >>> mask = og.parameter("mask", "bool", ["N", 8])
    >>> count = mask.sum(axis=1)
    >>> print(count.type, *(node.op.name for node in og.Graph([mask], [count]).nodes if node.inputs))
    int64[N] Cast ReduceSum
"""

import contextvars
import functools
import operator

import numpy as np

from opgraph.dims import at_least
from opgraph.errors import InputTypeError, ShapeError, UsageError
from opgraph.graph import Value
from opgraph.graph.leaves import Identity
from opgraph.ops.building.helpers import cast_to, size_of
from opgraph.ops.numerical.reductions import ReduceMax, ReduceMean, ReduceMin, ReduceSum, Reduction
from opgraph.ops.tensors.shapes import Size
from opgraph.types import ElementType
from opgraph.types.element_type import BOOLS, FLOATS, INTEGERS, NUMBERS, DTypeLike, element_type

_Axes = list[int] | None  # As in numpy, None stands for all axes, and an empty list for none.

building_a_pattern = contextvars.ContextVar("building_a_pattern", default=False)
"""True while a function is traced for a rewrite pattern. Its values have no type, and each method is its one op."""


def build_sum(x: Value, axis: object, dtype: DTypeLike | None, out: object, keepdims: object) -> Value:
    """Return `x.sum(axis, dtype, out, keepdims)`."""
    axes = _check_arguments("sum", x, axis, out, keepdims)
    _check_dtype("sum", x, NUMBERS | BOOLS)
    if dtype is not None:
        result_dtype = element_type(dtype)
        x = cast_to(x, result_dtype)
    elif x.dtype in INTEGERS | BOOLS:
        result_dtype = ElementType.UINT64 if x.dtype.startswith("u") else ElementType.INT64
    else:
        result_dtype = x.dtype
    if result_dtype in INTEGERS | BOOLS:
        # ONNX Runtime sums few integer types. A sum in int64 has the same low bits as one in any other.
        x = cast_to(x, ElementType.INT64)
    return cast_to(_reduce(ReduceSum, x, axes, keepdims), result_dtype)


def build_mean(x: Value, axis: object, dtype: DTypeLike | None, out: object, keepdims: object) -> Value:
    """Return `x.mean(axis, dtype, out, keepdims)`."""
    axes = _check_arguments("mean", x, axis, out, keepdims)
    _check_dtype("mean", x, FLOATS | INTEGERS | BOOLS)
    if dtype is not None:
        if not element_type(dtype).is_float:
            raise InputTypeError(f"mean: the dtype must be a float type, found {element_type(dtype)}")
        x = cast_to(x, element_type(dtype))
    elif x.dtype in INTEGERS | BOOLS:
        x = cast_to(x, ElementType.FLOAT64)
    mean = _reduce(ReduceMean, x, axes, keepdims)
    has_terms = None if building_a_pattern.get() else _has_terms(x, axes)
    # Dividing by 1 changes nothing, and 0/0 is NaN. Once the sizes are fixed, `simplify` removes the division.
    return mean if has_terms is None else mean / has_terms.astype(x.dtype)


def _build_extremum(
    method: str, op_class: type[Reduction], x: Value, axis: object, out: object, keepdims: object
) -> Value:
    """Return `x.max(axis, out, keepdims)`, or the same for `min`."""
    axes = _check_arguments(method, x, axis, out, keepdims)
    _check_dtype(method, x, FLOATS | INTEGERS | BOOLS)
    for number, size in enumerate(x.tensor_type.known_dims or ()):
        if size.value == 0 and (axes is None or number in axes):
            raise ShapeError(f"{method}: axis {number} of the shape {x.shape} has no elements to choose from")
    return _reduce(op_class, x, axes, keepdims)


build_max = functools.partial(_build_extremum, "max", ReduceMax)
build_min = functools.partial(_build_extremum, "min", ReduceMin)


def _check_arguments(method: str, x: Value, axis: object, out: object, keepdims: object) -> _Axes:
    """Check the arguments that all the methods have. Return the axes, counted from the front if the rank is known."""
    if out is not None:
        raise UsageError(f"{method}: a value cannot be written to `out`; call x.{method}(axis, keepdims=...)")
    if not isinstance(keepdims, int | np.bool_ | np.integer):
        raise UsageError(f"{method}: keepdims must be True or False, found {keepdims!r:.60}")
    if axis is None:
        return None
    items = axis if isinstance(axis, tuple | list | range) else [axis]
    axes = [int(item) for item in items if isinstance(item, int | np.integer) and not isinstance(item, bool)]
    if len(axes) < len(items):
        raise UsageError(f"{method}: the axis must be None, an integer or a tuple of integers, found {axis!r:.60}")
    rank = x.shape.rank
    if rank is not None:
        for number in axes:
            if not -rank <= number < rank:
                raise ShapeError(f"{method}: axis {number} is out of range for the shape {x.shape}")
        axes = [number % rank for number in axes]
    if len(set(axes)) < len(axes):
        raise UsageError(f"{method}: {axis} names an axis twice")
    return axes


def _check_dtype(method: str, x: Value, allowed: frozenset[ElementType]) -> None:
    """Raise unless the method takes this element type. It must be known, since it decides which nodes are built."""
    if x.dtype is ElementType.DYNAMIC:
        if not building_a_pattern.get():
            raise InputTypeError(f"{method}: the element type of {x!r} is unknown; give it one with astype")
    elif x.dtype not in allowed:
        raise InputTypeError(f"{method}: cannot reduce elements of type {x.dtype}")


def _reduce(op_class: type[Reduction], x: Value, axes: _Axes, keepdims: object) -> Value:
    """Apply a Reduce op to axes in numpy's form. The result is always a new value."""
    op = op_class(keepdims=bool(keepdims))
    if axes is None:
        return op(x)
    return op(x, axes) if axes else Identity()(x)


def _has_terms(x: Value, axes: _Axes) -> Value | None:
    """Return a bool scalar that is false if a reduction over these axes has no terms, or None if it always has some."""
    dims = x.tensor_type.known_dims
    if dims is None:
        # If only an axis that stays is empty, so is the result, and the answer does not matter.
        return None if axes == [] else Size()(x) > 0
    reduced_axes = range(len(dims)) if axes is None else axes
    sizes = [size_of(x, axis) for axis in reduced_axes if not x.facts.decide(at_least(dims[axis], 1))]
    return functools.reduce(operator.mul, sizes) > 0 if sizes else None
