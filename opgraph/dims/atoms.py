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

from opgraph.errors import ShapeError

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
        source: The user's sympy symbol, which `to_sympy` gives back. It is None for a size that was declared by name.
        parity: 0 if the size is known to be even, 1 if it is known to be odd, and otherwise None.
    """

    __hash__ = object.__hash__
    __eq__ = object.__eq__
    name: str
    origin: Origin
    serial: int
    reason: str
    source: sympy.Symbol | None
    parity: int | None

    def __new__(
        cls,
        name: str,
        lower: Bound,
        upper: Bound,
        origin: Origin = Origin.INPUT,
        serial: int = 0,
        reason: str = "",
        source: sympy.Symbol | None = None,
        parity: int | None = None,
    ) -> Symbol:
        key = (name, lower, upper, origin, serial, reason, source, parity)
        with _interning_lock:
            self: Symbol | None = _interned.get(key)
            if self is None:
                # `__xnew__` bypasses sympy's own cache, which knows nothing of bounds and serials.
                self = sympy.Symbol.__xnew__(cls, name, integer=True)
                self.lower, self.upper = lower, upper
                self.origin, self.serial, self.reason = origin, serial, reason
                self.source, self.parity = source, parity
                self.symbols = frozenset([self])
                self.depth = 0
                self.complexity = 1
                self.order = (0, name, serial)
                _interned[key] = self
        return self

    def with_bounds(self, lower: Bound, upper: Bound) -> Symbol:
        """Return this named size with other bounds. What its sympy symbol assumes still holds, and may narrow them.

        Raises:
            ShapeError: If no size within the bounds meets those assumptions.
        """
        if self.source is None:
            return Symbol(self.name, lower, upper)
        least, parity = declared_by(self.source)
        low, high = max(lower, least), upper
        if parity is not None:
            low += (low - parity) % 2
            high -= 0 if high == INF else (high - parity) % 2
        if low > high:
            raise ShapeError(f"no size from {lower} to {upper} meets the assumptions of {sympy.srepr(self.source)}")
        return Symbol(self.name, low, high, source=self.source, parity=parity)

    def unrestricted(self) -> Symbol:
        """Return this named size without bounds or parity, so that a condition can state those."""
        return Symbol(self.name, 0, INF, source=self.source)

    def format(self) -> str:
        """Return the name, quoted if it could be misread as part of a formula, as `batch size` or `a-b` could."""
        is_identifier = self.name.isidentifier() and not keyword.iskeyword(self.name)
        return self.name if is_identifier or self.origin is Origin.UNKNOWN else repr(self.name)

    def to_sympy(self) -> sympy.Expr:
        if self.source is not None:
            return self.source
        if self.origin is Origin.INPUT:
            return sympy.Symbol(self.name)
        return AnonymousDummy(self) if self.origin is Origin.UNKNOWN else DataSymbol(self)

    def _hashable_content(self) -> tuple[object, ...]:
        """Return what sympy compares when it sorts nodes."""
        return (self.name, self.serial, self.lower, self.upper)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        # Unpickling goes through the constructor, so that the result is interned.
        fields = self.name, self.lower, self.upper, self.origin, self.serial, self.reason, self.source, self.parity
        return Symbol, fields


class AnonymousDummy(sympy.Dummy):  # type: ignore[misc]
    """What stands for an anonymous size in a sympy expression. Converted back, it is that size again."""

    atom: Symbol

    def __new__(cls, atom: Symbol) -> AnonymousDummy:
        self: AnonymousDummy = super().__new__(cls, "unknown", dummy_index=atom.serial)
        self.atom = atom
        return self

    def _hashable_content(self) -> tuple[object, ...]:
        return (*super()._hashable_content(), self.atom.lower, self.atom.upper)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return AnonymousDummy, (self.atom,)


class DataSymbol(sympy.Symbol):  # type: ignore[misc]
    """What stands for a data-dependent size in a sympy expression. Converted back, it is that size again."""

    atom: Symbol

    def __new__(cls, atom: Symbol) -> DataSymbol:
        self: DataSymbol = sympy.Symbol.__xnew__(cls, atom.name)
        self.atom = atom
        return self

    def _hashable_content(self) -> tuple[object, ...]:
        return self.atom._hashable_content()

    @classmethod
    def class_key(cls) -> object:
        """Have sympy sort and print it by name, among the other symbols."""
        return sympy.Symbol.class_key()

    def _eval_subs(self, old: sympy.Basic, new: sympy.Basic) -> sympy.Basic | None:
        """Let `subs` take the size's name too, as text or as a symbol without assumptions."""
        return new if old == sympy.Symbol(self.name) else None

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return DataSymbol, (self.atom,)


def declared_by(symbol: sympy.Symbol) -> tuple[int, int | None]:
    """Return the lower bound and the parity that a sympy symbol's assumptions give to a size."""
    assumptions = symbol.assumptions0
    lower = 1 if assumptions.get("zero") is False else 0
    if assumptions.get("odd") or assumptions.get("even") is False:
        return 1, 1
    is_even = assumptions.get("even") or assumptions.get("odd") is False
    return lower, 0 if is_even else None


def name_of_sympy_symbol(symbol: sympy.Symbol) -> str:
    """Return the name that a sympy symbol has as a size. Dummies of one name differ, so theirs end with their index."""
    return f"{symbol.name}_{symbol.dummy_index}" if isinstance(symbol, sympy.Dummy) else str(symbol.name)
