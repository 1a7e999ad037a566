"""What a value shares with a numpy array. The nodes are built a layer above, where the ops are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Self, SupportsIndex, overload

import numpy as np

from ..dims import Dim
from ..errors import InputTypeError
from ..types import Array, DTypeLike, PartialShape
from ..upcalls import Upcalls


class ArrayMethods:
    __slots__ = ()
    __array_ufunc__ = None  # so that `array + value` comes to us
    __hash__ = object.__hash__

    def _build(self, operation: str, *arguments: object) -> Self:
        return Upcalls.operation(operation)(*arguments)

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
        return self._build("Less", self, other)

    def __le__(self, other: object) -> Self:
        return self._build("LessOrEqual", self, other)

    def __gt__(self, other: object) -> Self:
        return self._build("Greater", self, other)

    def __ge__(self, other: object) -> Self:
        return self._build("GreaterOrEqual", self, other)

    if TYPE_CHECKING:  # or a checker takes `x != 0` for a comparison that is always true

        def __eq__(self, other: object) -> bool: ...

    @overload
    def __ne__(self, other: float | Dim | np.generic | Array) -> Self: ...
    @overload
    def __ne__(self, other: object) -> bool: ...
    def __ne__(self, other: object) -> Self | bool:
        """With numbers, a mask. Between values it is the opposite of `==`, which tells whether they are one."""
        if isinstance(other, int | float | Dim | np.generic | np.ndarray):
            return ~self._build("Equal", self, other)
        return self is not other

    def __and__(self, other: object) -> Self:
        return self._build("And", self, other)

    def __or__(self, other: object) -> Self:
        return self._build("Or", self, other)

    def __xor__(self, other: object) -> Self:
        return self._build("Xor", self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Self:
        return self._build("Not", self)


_Index = SupportsIndex | slice | EllipsisType | None
