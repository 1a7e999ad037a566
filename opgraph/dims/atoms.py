"""The sympy nodes that dims are polynomials over: symbols, floor division, min, max and broadcast.

Atoms are interned, so they hash and compare by identity, which is several times faster than sympy's own way.
"""

from __future__ import annotations

import enum
import threading
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import sympy

if TYPE_CHECKING:
    from opgraph.dims.expr import Dim

Bound = int | float  # a float only for infinity
INF = float("inf")

_interned: weakref.WeakValueDictionary[tuple[object, ...], Any] = weakref.WeakValueDictionary()
_lock = threading.RLock()
_F = TypeVar("_F", bound="Function")


class Origin(enum.Enum):
    """What a symbol stands for."""

    INPUT = enum.auto()  # named by the user or the model; one name is one value
    UNKNOWN = enum.auto()  # anonymous: prints as `?` or as an interval
    DATA = enum.auto()  # a size that depends on tensor values
    VALUE = enum.auto()  # an element of an integer tensor, which may be negative


class Atom:
    """What the algebra needs to know of any node."""

    lower: Bound
    upper: Bound
    operands: tuple[Dim, ...]
    symbols: frozenset[Symbol]
    depth: int
    size: int
    clamped = False  # holds a min, max or broadcast, which later facts may settle
    order: tuple[int, str, int]


class Symbol(Atom, sympy.Symbol):  # type: ignore[misc]
    """An integer with bounds. `serial` tells apart fresh symbols of one name; `reason` says why one exists."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__
    name: str
    origin: Origin
    serial: int
    reason: str

    def __new__(
        cls, name: str, lower: Bound, upper: Bound, origin: Origin = Origin.INPUT, serial: int = 0, reason: str = ""
    ) -> Symbol:
        key = (name, lower, upper, origin, serial, reason)
        with _lock:
            self: Symbol | None = _interned.get(key)
            if self is None:
                self = sympy.Symbol.__xnew__(cls, name, integer=True)
                self.lower, self.upper, self.origin, self.serial, self.reason = key[1:]
                self.operands, self.symbols = (), frozenset([self])
                self.depth, self.size, self.order = 0, 1, (0, name, serial)
                _interned[key] = self
        return self

    def _hashable_content(self) -> tuple[object, ...]:
        return (self.name, self.serial, self.lower, self.upper)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return Symbol, (self.name, self.lower, self.upper, self.origin, self.serial, self.reason)


class Function(Atom, sympy.Expr):  # type: ignore[misc]
    """A node over dims. It does no simplifying of its own: `_dim` builds only normal forms."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__
    is_commutative = True
    is_integer = True
    label: str

    def __new__(cls: type[_F], *operands: Dim) -> _F:
        with _lock:
            self: _F | None = _interned.get((cls, operands))
            if self is None:
                self = sympy.Expr.__new__(cls)
                self.operands = operands
                self.clamped = cls is not FloorDiv or any(operand.is_clamped for operand in operands)
                self.symbols = frozenset().union(*(operand.variables for operand in operands))
                self.depth = 1 + max(operand._depth for operand in operands)
                self.size = 1 + sum(operand.complexity for operand in operands)
                self.lower, self.upper = cls.interval([(operand.lower, operand.upper) for operand in operands])
                names = " ".join(sorted(symbol.name for symbol in self.symbols))
                self.order = (1, f"{names} {cls.label}{[list(operand._order()) for operand in operands]}", 0)
                _interned[cls, operands] = self
        return self

    @cached_property
    def args(self) -> tuple[sympy.Expr, ...]:
        """The operands as sympy sees them, which inference seldom needs."""
        return tuple(operand._polynomial() for operand in self.operands)

    def _hashable_content(self) -> tuple[sympy.Expr, ...]:
        return self.args

    @staticmethod
    def interval(operands: list[tuple[Bound, Bound]]) -> tuple[Bound, Bound]:
        """Bounds of the result, from bounds of the operands."""
        raise NotImplementedError

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return type(self), self.operands


class FloorDiv(Function):
    label = "//"

    @staticmethod
    def interval(operands: list[tuple[Bound, Bound]]) -> tuple[Bound, Bound]:
        (low, high), (least, most) = operands
        if least < 0:
            reach = max(abs(low), abs(high))
            return -reach, reach

        def divide(x: Bound, by: Bound) -> Bound:
            if abs(x) == INF:
                return x
            return (0 if x >= 0 else -1) if by == INF else x // max(by, 1)

        # A formula of one branch is also read at the other's sizes, where its divisor may be 0. That gives 0.
        by_zero = [] if least else [0]
        lows, highs = ([divide(x, least), divide(x, most), *by_zero] for x in (low, high))
        return min(lows), max(highs)


class Min(Function):
    label = "min"

    @staticmethod
    def interval(operands: list[tuple[Bound, Bound]]) -> tuple[Bound, Bound]:
        return min(low for low, _ in operands), min(high for _, high in operands)


class Max(Function):
    label = "max"

    @staticmethod
    def interval(operands: list[tuple[Bound, Bound]]) -> tuple[Bound, Bound]:
        return max(low for low, _ in operands), max(high for _, high in operands)


class Broadcast(Function):
    """The operand that is not 1, or 1. Defined where all such operands are equal."""

    label = "broadcast"

    @staticmethod
    def interval(operands: list[tuple[Bound, Bound]]) -> tuple[Bound, Bound]:
        return min(low for low, _ in operands), max(high for _, high in operands)
