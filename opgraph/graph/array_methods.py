"""What a value shares with a numpy array. The nodes are built a layer above, where the ops are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any, Self, SupportsIndex, overload

import numpy as np

from opgraph.dims import Dim
from opgraph.errors import InputTypeError
from opgraph.types import Array, PartialShape, Tensor
from opgraph.types.element_type import DTypeLike
from opgraph.upcalls import Upcalls


class ArrayMethods:
    __slots__ = ()
    __array_ufunc__ = None  # so that `array + value` comes to us
    __hash__ = object.__hash__

    def _build(self, operation: str, *arguments: object) -> Self:
        operands = (x._as_operand() if isinstance(x, ArrayMethods) else x for x in arguments)
        return Upcalls.operation(operation)(*operands)

    def _as_operand(self) -> Any:
        """The plain value that stands for this object in a node. Only the results of comparisons have work to do."""
        return self

    def astype(self, dtype: DTypeLike) -> Self:
        """The elements converted to another type."""
        return self._build("astype", self, dtype)

    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex | Self] | PartialShape | Self) -> Self:
        """The elements in another shape, which may hold dims and one -1. As in numpy, 0 means 0."""
        return self._build("reshape", self, shape)

    def transpose(self, *axes: int | Sequence[int] | None) -> Self:
        """The axes in another order; by default, reversed."""
        return self._build("transpose", self, axes)

    @property
    def T(self) -> Self:
        """The axes reversed."""
        return self.transpose()

    def __getitem__(self, index: _Index | Self | tuple[_Index | Self, ...]) -> Self:
        return self._build("index", self, index)

    def __iter__(self) -> Iterator[Self]:
        # To go through the rows would hide a missing output. Checkers take this as leave to unpack an op's results.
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
        """The elementwise comparison. In an `if` or with `in`, it tells whether both sides are the same object."""
        if isinstance(other, _NUMBERS):
            return self._build("Equal", self, other)._false_until_used()
        if other is None:
            return False
        return Comparison(self, other, negated=False, truth=_is_same_value(self, other))  # type: ignore[return-value]

    @overload
    def __ne__(self, other: float | Dim | np.generic | Array) -> Self: ...
    @overload
    def __ne__(self, other: object) -> bool: ...
    def __ne__(self, other: object) -> Self | bool:
        """The opposite of `==`."""
        if isinstance(other, _NUMBERS):
            return ~self._build("Equal", self, other)
        if other is None:
            return True
        return Comparison(self, other, negated=True, truth=not _is_same_value(self, other))  # type: ignore[return-value]

    def _false_until_used(self) -> Self:
        raise NotImplementedError

    def _without_truth_until_used(self) -> Self:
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
        self._left, self._right, self._negated, self._truth = left, right, negated, truth
        self._built = None

    def __bool__(self) -> bool:
        return self._truth

    def __eq__(self, other: object) -> Any:
        if isinstance(other, bool):  # `(x == y) == False` has both meanings too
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
        if name.startswith("_"):  # libraries probe for protocols such as `__array__`
            raise AttributeError(name)
        return getattr(self._as_operand(), name)

    @property
    def name(self) -> str:
        return self._as_operand().name

    @name.setter
    def name(self, name: str) -> None:
        self._as_operand().name = name

    def __repr__(self) -> str:
        return f"<Comparison {self._left!r} {'!=' if self._negated else '=='} {self._right!r}>"


def _is_same_value(a: object, b: object) -> bool:
    """Whether two objects are one, or one is a comparison that has built the other."""
    return a is b or (type(a) is Comparison and a._built is b) or (type(b) is Comparison and b._built is a)


_NUMBERS = (int, float, complex, Dim, np.generic, np.ndarray, Tensor)
_Index = SupportsIndex | slice | EllipsisType | None
