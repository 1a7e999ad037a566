"""Atoms, the variables that a dim is a polynomial in, and the simplest kind of atom, the symbol.

The dim `2*N*(H//2) + 1` has two atoms: the symbol `N`, and the floor division `H//2`. Atoms that have dims as operands
(floor division, min, max and broadcast) are defined beside `Dim`, in `opgraph.dims.expr`.

Every atom is also a sympy node. Atoms are interned: creating an equal one returns the same object. They therefore hash
and compare by identity, which is several times faster than sympy's structural comparison.
"""

from __future__ import annotations

import enum
import keyword
import threading
import weakref

import sympy

Bound = int | float
"""A lower or upper bound. It is a float only if it is infinite."""
Interval = tuple[Bound, Bound]
"""A lower and an upper bound, both inclusive."""
AtomOrder = tuple[int, str, int]
"""A key that sorts atoms, symbols first, without depending on hashes or addresses."""

INF = float("inf")

_interned: weakref.WeakValueDictionary[tuple[object, ...], Symbol] = weakref.WeakValueDictionary()
_interning_lock = threading.RLock()


class Origin(enum.Enum):
    """What a symbol stands for."""

    INPUT = enum.auto()  # A size that the user or the model has named. Equal names mean equal sizes.
    UNKNOWN = enum.auto()  # An anonymous size, which prints as `?` or as an interval.
    DATA = enum.auto()  # A size that depends on tensor values, such as the number of results of NonZero.
    VALUE = enum.auto()  # An element of an integer tensor, which may be negative.


class Atom:
    """A variable of a polynomial. This base class has all that polynomial arithmetic and printing need to know.

    Attributes:
        lower: The least possible value, or minus infinity.
        upper: The greatest possible value, or infinity.
        symbols: The symbols that occur in the atom. A symbol contains itself.
        depth: How deeply functions are nested in the atom: 0 for `H`, and 1 for `H//2`.
        complexity: The number of symbols, integers and functions in the atom.
        order: The key by which atoms are sorted within a product.
        is_clamped: Whether the atom is or contains a min, max or broadcast. Such a "clamp" equals one of its operands,
            so it can be removed once it is known which.
        is_quotient: Whether the atom is a floor division, whose text needs parentheses inside a product.
    """

    lower: Bound
    upper: Bound
    symbols: frozenset[Symbol]
    depth: int
    complexity: int
    order: AtomOrder
    is_clamped = False
    is_quotient = False

    def format(self) -> str:
        """Return the atom as a Python expression."""
        raise NotImplementedError

    def format_plus(self, constant: int) -> str | None:
        """Return a better text for `atom + constant` than the plain sum, or None if there is none."""
        return None

    def to_sympy(self) -> sympy.Expr:
        """Return the atom in terms of sympy's standard symbols and functions."""
        raise NotImplementedError


class Symbol(Atom, sympy.Symbol):  # type: ignore[misc]
    """An integer variable with bounds.

    Attributes:
        name: The name that the symbol prints as.
        origin: What the symbol stands for.
        serial: A number that tells apart generated symbols of the same name, such as two `?`. It is 0 for a symbol
            that is identified by its name.
        reason: Why a generated symbol was needed, in words that can be shown to the user.
    """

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
        with _interning_lock:
            self: Symbol | None = _interned.get(key)
            if self is None:
                # `__xnew__` bypasses sympy's own cache, which knows nothing of bounds and serials.
                self = sympy.Symbol.__xnew__(cls, name, integer=True)
                self.lower, self.upper = lower, upper
                self.origin, self.serial, self.reason = origin, serial, reason
                self.symbols = frozenset([self])
                self.depth = 0
                self.complexity = 1
                self.order = (0, name, serial)
                _interned[key] = self
        return self

    def format(self) -> str:
        """Return the name, quoted if it could be misread as part of a formula, as `batch size` or `a-b` could."""
        is_identifier = self.name.isidentifier() and not keyword.iskeyword(self.name)
        return self.name if is_identifier or self.origin is Origin.UNKNOWN else repr(self.name)

    def to_sympy(self) -> sympy.Expr:
        return sympy.Dummy("unknown") if self.origin is Origin.UNKNOWN else sympy.Symbol(self.name)

    def _hashable_content(self) -> tuple[object, ...]:
        """Return what sympy compares when it sorts nodes."""
        return (self.name, self.serial, self.lower, self.upper)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        # Unpickling goes through the constructor, so that the result is interned.
        return Symbol, (self.name, self.lower, self.upper, self.origin, self.serial, self.reason)


def name_of_sympy_symbol(symbol: sympy.Symbol) -> str:
    """Return the name that a sympy symbol has as a size. Dummies of one name differ, so theirs end with their index."""
    return f"{symbol.name}_{symbol.dummy_index}" if isinstance(symbol, sympy.Dummy) else str(symbol.name)
