"""The numpy-style operators and methods of a `Value`, each of which adds nodes to the computation.

This module only maps Python's syntax to named operations, which `opgraph.ops.building.operators` implements.

`==` needs care, because Python also calls it for `value in values`, where the caller wants a bool and no new node.
Compared with numbers, a value builds an `Equal` node at once, whose output tests as false until it is used. Compared
with anything else, it returns a `Comparison`, which builds the node only if it is used as an operand.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, overload

import numpy as np
import sympy

from opgraph.dims import Dim
from opgraph.errors import InputTypeError
from opgraph.graph.numpy_calls import call_numpy_function, checks_keywords
from opgraph.types import Array, PartialShape, Tensor
from opgraph.types.element_type import DTypeLike

_NUMBER_TYPES = (int, float, complex, Dim, sympy.Expr, np.generic, np.ndarray, Tensor)
_Index = SupportsIndex | slice | EllipsisType | None
_Axis = int | np.integer[Any] | Sequence[int] | None


@functools.cache
def _find_operation(name: str) -> Callable[..., Any]:
    """Return the function that builds the nodes for an operation, such as "Add" or "reshape"."""
    # `x + y` needs the ops, which are themselves defined in terms of values.
    from opgraph.ops.building.operators import get_operation

    return get_operation(name)


class ArrayMethods:
    """The operators that `Value` and `Comparison` share."""

    __slots__ = ()
    __array_ufunc__ = None  # This makes numpy leave `array + value` to `__radd__`.
    __hash__ = object.__hash__  # Defining `__eq__` would otherwise make values unhashable.

    def __array_function__(
        self, function: Callable[..., Any], types: object, positional: Sequence[object], named: Mapping[str, object]
    ) -> Any:
        return call_numpy_function(self, function, positional, named)

    if not TYPE_CHECKING:  # A type checker that saw this method would accept a value where an array belongs.

        def __array__(self, dtype: object = None, copy: bool | None = None) -> Array:
            """Refuse `np.asarray(x)`, unless the caller asks for an array of objects in which to keep values."""
            if dtype is None or np.dtype(dtype) != object:
                raise InputTypeError(
                    f"{self!r} is part of a graph and not an array; get an array from og.evaluate, or from "
                    "value.constant if the value is a constant"
                )
            holder = np.empty((), object)
            holder[()] = self
            return holder

    def _build(self, operation: str, *arguments: object) -> Self:
        """Add the nodes for a named operation, and return its result."""
        operands = (item._as_operand() if isinstance(item, ArrayMethods) else item for item in arguments)
        return _find_operation(operation)(*operands)

    def _as_operand(self) -> Any:
        """Return the plain value to use as a node's input. Only the results of comparisons override this."""
        return self

    @checks_keywords
    def astype(self, dtype: DTypeLike) -> Self:
        """Return the value with its elements converted to another type, such as `"float16"`."""
        return self._build("astype", self, dtype)

    @checks_keywords
    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex | Self] | PartialShape | Self) -> Self:
        """Return the value with the same elements in another shape.

        Args:
            *shape: The new dims, separately or as one sequence. They may be symbolic, and one may be -1. As in numpy,
                and unlike ONNX's default, 0 means a size of 0.

        Example:
            >>> x = og.parameter("x", "float32", ["N", 2, 3])
            >>> print(x.reshape(-1, 6).shape)
            [N, 6]
        """
        return self._build("reshape", self, shape)

    @checks_keywords
    def transpose(self, *axes: int | Sequence[int] | None) -> Self:
        """Return the value with its axes permuted.

        Args:
            *axes: The old axis for each new one, separately or as one sequence. By default the axes are reversed.
        """
        return self._build("transpose", self, axes)

    @property
    def T(self) -> Self:
        """The value with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Self:
        """The value with its last two axes swapped, which transposes each matrix of a batch."""
        return self._build("matrix_transpose", self)

    @checks_keywords
    def sum(self, axis: _Axis = None, dtype: DTypeLike | None = None, out: None = None, keepdims: bool = False) -> Self:
        """Return the sum of the elements along some axes, as numpy does.

        Args:
            axis: An axis or a tuple of them. None stands for all axes, and an empty tuple for none.
            dtype: The element type to sum in. By default it is int64 for bools and signed integers, uint64 for
                unsigned integers, and otherwise the value's own.
            out: This must be None.
            keepdims: Whether each reduced axis stays in the result, with size 1.

        Raises:
            OpgraphError: If an axis is out of range or repeated, or the element type is unknown or not numeric.

        Example:
            >>> x = og.parameter("x", "uint8", ["N", 3, "W"])
            >>> print(x.sum((1, 2)).type, x.sum(-1, "float32", keepdims=True).type)
            uint64[N] float32[N, 3, 1]
        """
        return self._build("sum", self, axis, dtype, out, keepdims)

    @checks_keywords
    def mean(
        self, axis: _Axis = None, dtype: DTypeLike | None = None, out: None = None, keepdims: bool = False
    ) -> Self:
        """Return the mean of the elements along some axes, as numpy does. The arguments are those of `sum`.

        Bools and integers give float64, unless `dtype` names another float type. The mean of no elements is NaN, which
        takes a few nodes after the ReduceMean if a reduced axis may be empty.
        """
        return self._build("mean", self, axis, dtype, out, keepdims)

    @checks_keywords
    def max(self, axis: _Axis = None, out: None = None, keepdims: bool = False) -> Self:
        """Return the greatest element along some axes, as numpy does. The arguments are those of `sum`.

        An axis of size 0 is refused. If a symbolic size turns out to be 0, the result is the least number of the type.
        """
        return self._build("max", self, axis, out, keepdims)

    @checks_keywords
    def min(self, axis: _Axis = None, out: None = None, keepdims: bool = False) -> Self:
        """Return the least element along some axes, as numpy does. The arguments are those of `sum`.

        An axis of size 0 is refused. If a symbolic size turns out to be 0, the result is the type's greatest number.
        """
        return self._build("min", self, axis, out, keepdims)

    def __getitem__(self, index: _Index | Self | tuple[_Index | Self, ...]) -> Self:
        return self._build("index", self, index)

    def __iter__(self) -> Iterator[Self]:
        # Iterating over rows, as numpy does, would let `a, b = op(x)` hide a missing output. Defining the method
        # also lets type checkers accept the unpacking of an op's results, which are annotated as one value.
        raise InputTypeError(f"{self!r} is one value, not several; index it, or call its op with `outputs=`")

    def __add__(self, other: object) -> Self:
        return self._build("Add", self, other)

    def __radd__(self, other: object) -> Self:
        return self._build("Add", other, self)

    def __sub__(self, other: object) -> Self:
        return self._build("Sub", self, other)

    def __rsub__(self, other: object) -> Self:
        return self._build("Sub", other, self)

    def __mul__(self, other: object) -> Self:
        return self._build("Mul", self, other)

    def __rmul__(self, other: object) -> Self:
        return self._build("Mul", other, self)

    def __truediv__(self, other: object) -> Self:
        return self._build("Div", self, other)

    def __rtruediv__(self, other: object) -> Self:
        return self._build("Div", other, self)

    def __floordiv__(self, other: object) -> Self:
        return self._build("floor_divide", self, other)

    def __rfloordiv__(self, other: object) -> Self:
        return self._build("floor_divide", other, self)

    def __mod__(self, other: object) -> Self:
        return self._build("remainder", self, other)

    def __rmod__(self, other: object) -> Self:
        return self._build("remainder", other, self)

    def __pow__(self, other: object) -> Self:
        return self._build("power", self, other)

    def __rpow__(self, other: object) -> Self:
        return self._build("power", other, self)

    def __matmul__(self, other: object) -> Self:
        return self._build("MatMul", self, other)

    def __rmatmul__(self, other: object) -> Self:
        return self._build("MatMul", other, self)

    def __neg__(self) -> Self:
        return self._build("Neg", self)

    def __abs__(self) -> Self:
        return self._build("Abs", self)

    def __lt__(self, other: object) -> Self:
        return self._build("Less", self, other)._without_truth_until_used()

    def __le__(self, other: object) -> Self:
        return self._build("LessOrEqual", self, other)._without_truth_until_used()

    def __gt__(self, other: object) -> Self:
        return self._build("Greater", self, other)._without_truth_until_used()

    def __ge__(self, other: object) -> Self:
        return self._build("GreaterOrEqual", self, other)._without_truth_until_used()

    @overload
    def __eq__(self, other: float | Dim | np.generic | Array) -> Self: ...
    @overload
    def __eq__(self, other: object) -> bool: ...
    def __eq__(self, other: object) -> Self | bool:
        """Compare elementwise. In an `if` or with `in`, the result tells whether both sides are the same object."""
        if isinstance(other, sympy.Expr):
            return self._build("Equal", self, other)._refusing_sympys_negation()
        if isinstance(other, _NUMBER_TYPES):
            return self._build("Equal", self, other)._false_until_used()
        if other is None:
            return False
        return Comparison(self, other, negated=False, truth=_is_same_value(self, other))  # type: ignore[return-value]

    @overload
    def __ne__(self, other: float | Dim | np.generic | Array) -> Self: ...
    @overload
    def __ne__(self, other: object) -> bool: ...
    def __ne__(self, other: object) -> Self | bool:
        """Compare elementwise. In an `if`, the result tells whether the two sides are different objects."""
        if isinstance(other, _NUMBER_TYPES):
            return ~self._build("Equal", self, other)
        if other is None:
            return True
        return Comparison(self, other, negated=True, truth=not _is_same_value(self, other))  # type: ignore[return-value]

    def _false_until_used(self) -> Self:
        """Make the new result of `==` test as false until it is used as an operand. `Value` implements this."""
        raise NotImplementedError

    def _without_truth_until_used(self) -> Self:
        """Make the new result of `<` or its like refuse truth tests until it is used. `Value` implements this."""
        raise NotImplementedError

    def _refusing_sympys_negation(self) -> Self:
        """Do the same for the new result of `==` with a sympy expression. `Value` implements this."""
        raise NotImplementedError

    def __and__(self, other: object) -> Self:
        return self._build("And", self, other)

    def __or__(self, other: object) -> Self:
        return self._build("Or", self, other)

    def __xor__(self, other: object) -> Self:
        return self._build("Xor", self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Self:
        return self._build("Not", self)


class Comparison(ArrayMethods):
    """The result of `==` or `!=` between a value and anything but numbers, such as another value.

    Python calls `==` for each item in `value in values`, and needs to be told whether the two are the same object. An
    op needs the elementwise comparison. This object serves both: its truth value is the first, and it builds the second
    when it is used as an operand or an attribute of a value is read from it.
    """

    __slots__ = ("_built", "_left", "_negated", "_right", "_truth")
    __hash__ = object.__hash__

    def __init__(self, left: ArrayMethods, right: object, negated: bool, truth: bool) -> None:
        self._left, self._right = left, right
        self._negated = negated  # This is true for `!=`.
        self._truth = truth
        self._built = None  # The elementwise result is stored here once it is needed.

    def __bool__(self) -> bool:
        return self._truth

    def __eq__(self, other: object) -> Any:
        if isinstance(other, bool):  # `(x == y) == False` has both meanings too.
            return Comparison(self, other, negated=False, truth=self._truth == other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        if isinstance(other, bool):
            return Comparison(self, other, negated=True, truth=self._truth != other)
        return super().__ne__(other)

    def _as_operand(self) -> Any:
        if self._built is None:
            equal = self._left._build("Equal", self._left, self._right)
            self._built = ~equal if self._negated else equal  # type: ignore[assignment]
        return self._built

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Libraries probe for protocols such as `_repr_html_`, which must build nothing.
            raise AttributeError(name)
        return getattr(self._as_operand(), name)

    @property
    def name(self) -> str:
        """The name of the elementwise result. This is a property because `__getattr__` cannot forward assignment."""
        return self._as_operand().name

    @name.setter
    def name(self, name: str) -> None:
        self._as_operand().name = name

    def __repr__(self) -> str:
        return f"<Comparison {self._left!r} {'!=' if self._negated else '=='} {self._right!r}>"


def _is_same_value(left: object, right: object) -> bool:
    """Return whether two objects are identical, or stand for the same value."""
    return left is right or (type(left) is not type(right) and _existing_value(left) is _existing_value(right))


def _existing_value(operand: object) -> object:
    """Return the value that a node or a comparison stands for, without building one, or else the operand itself."""
    if type(operand) is Comparison:
        return operand if operand._built is None else operand._built
    return operand._as_operand() if isinstance(operand, ArrayMethods) else operand
