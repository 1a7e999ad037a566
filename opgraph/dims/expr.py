"""`Dim`, a symbolic integer, and its arithmetic.

A dim is a polynomial whose variables are atoms. An atom is either a `Symbol`, or a `Function` of other dims: a floor
division, min, max or broadcast. Dims and functions contain each other, so both are defined here.

Every operation returns a normal form. Products are multiplied out, common factors cancel, nested divisions merge, and a
min or max loses the operands that cannot win. Only the symbols' own bounds are used for that; reasoning from conditions
is left to `opgraph.dims.facts`. Dims are immutable, and a model has few distinct ones, so the operations are memoized.

The file has, in order: `Dim`, the function atoms, constructors, arithmetic, and substitution and evaluation.
"""

from __future__ import annotations

import itertools
import math
import numbers
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache, reduce, singledispatch
from typing import Any, SupportsIndex, TypeAlias, TypeVar, overload

import numpy as np
import sympy

from opgraph.dims.atoms import INF, Atom, AtomOrder, Bound, Interval, Origin, Symbol
from opgraph.dims.equality import equal_in_rule, running_rule
from opgraph.dims.keys import SymbolLike, values_by_symbol
from opgraph.dims.polynomial import (
    Term,
    TermOrder,
    Terms,
    cancel,
    coefficient_gcd,
    leading_coefficient,
    multiply,
    negate,
    polynomial_bounds,
    sorted_terms,
    term_order,
    weighted_sum,
)
from opgraph.dims.printer import format_latex, format_terms, split_type_limit, terms_to_sympy
from opgraph.errors import ArgumentTypeError, ShapeError, UsageError

# A result that exceeds one of these limits becomes an unknown dim. That loses precision, but is never wrong.
MAX_DEGREE = 12
_MAX_COMPLEXITY = 256
_MAX_DEPTH = 12
_MAX_COEFFICIENT = 2**128
_MAX_BROADCAST_OPERANDS = 6  # Each proof about a broadcast has a case for every operand.
_MAX_EXTREME_OPERANDS = 16  # Each operand of a min or max is compared with every other.

CACHE_SIZE = 8192

_T = TypeVar("_T")
_F = TypeVar("_F", bound="Function")
Numbers: TypeAlias = int | Any
"""An integer, or a numpy array of integers."""
IntegerLike: TypeAlias = "Dim | int | sympy.Expr"
"""An integer, a dim, or a sympy expression that a dim can express."""

_NO_SYMBOLS = frozenset[Symbol]()
_own_bounds: Callable[[Atom], Interval] = operator.attrgetter("lower", "upper")
# The random start keeps symbols that were pickled in another process distinct from those made in this one.
_serials = itertools.count(int.from_bytes(os.urandom(7)))
_interned: weakref.WeakValueDictionary[tuple[object, ...], Any] = weakref.WeakValueDictionary()
_interning_lock = threading.RLock()


class Dim:
    """The size of an axis: an integer, or a formula of symbols. Make one with `dim`, `symbol` or `interval`.

    Dims support `+`, `-`, `*`, `//`, `%` and small powers, with each other and with integers. A static dim, one that is
    just an integer, also supports `<`, `/` and `int()`, and hashes as its integer does. Arithmetic with a sympy
    symbol gives a sympy expression, which `dim` converts back.

    `==` compares normal forms: True means equal at all sizes, but False does not mean different. Use `equal` and
    `prove` to ask that. Inside a custom op's shape rule, `==` gives a proved answer or raises an error.

    Example:
        >>> half = (og.symbol("H") + 1) // 2
        >>> (half + 1) // 2
        (H + 3)//4
        >>> half.evaluate({"H": 7})
        4
    """

    __slots__ = (
        "_depth",
        "_hash",
        "complexity",
        "has_parity",
        "is_clamped",
        "is_known",
        "lower",
        "terms",
        "upper",
        "value",
        "variables",
    )
    value: int | None
    """The integer if the dim is static, and otherwise None."""
    terms: Terms
    """The polynomial, as the coefficient of each product of atoms. It is shared, and must not be changed."""
    variables: frozenset[Symbol]
    """The `Symbol` objects in the formula, including anonymous ones. `symbols` has just the names."""
    lower: Bound
    """A lower bound on the value, or minus infinity."""
    upper: Bound
    """An upper bound on the value, or infinity."""
    is_clamped: bool
    """Whether the formula contains a min, max or broadcast, which more knowledge about the sizes may remove."""
    is_known: bool
    """Whether this is an integer or a formula of named symbols, rather than `?` or an interval."""
    has_parity: bool
    """Whether the formula contains a symbol that is declared to be even or odd."""
    complexity: int
    """The number of symbols, integers and functions in the formula. Simplification tries to lower it."""
    _depth: int  # How deeply functions are nested. It is 0 for a polynomial in symbols alone.
    _hash: int

    @property
    def is_static(self) -> bool:
        """Whether this is a plain integer."""
        return self.value is not None

    @property
    def bounds(self) -> tuple[int | None, int | None]:
        """The lower and upper bound of the value, both inclusive, with None for a missing bound."""
        lower = None if self.lower == -INF else int(self.lower)
        upper = None if self.upper == INF else int(self.upper)
        return lower, upper

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the symbols in the formula."""
        return frozenset(symbol.name for symbol in self.variables if symbol.origin is not Origin.UNKNOWN)

    def evaluate(self, sizes: Mapping[SymbolLike, IntegerLike]) -> int | None:
        """Return the dim's value at some sizes.

        Args:
            sizes: A size for each symbol. A key is a name, a sympy symbol or a dim that is one symbol. Symbols that
                the dim does not use are ignored.

        Returns:
            The value, or None if a symbol is missing from `sizes` or is anonymous.

        Raises:
            UsageError: If a key is not a symbol, or a size is not an integer.
        """
        values = integers_by_symbol(self.variables, sizes)
        return int(evaluate_dim(self, values)) if len(values) == len(self.variables) else None

    def substitute(self, sizes: Mapping[SymbolLike, IntegerLike]) -> Dim:
        """Return the dim with some symbols replaced.

        Args:
            sizes: The integer, dim or sympy expression to put in place of each symbol. The keys are as in `evaluate`.
                Other symbols stay.

        Example:
            >>> og.dim("H*W + 1").substitute({"H": 2})
            2*W + 1
        """
        values = values_by_symbol(self.variables, sizes)
        return replace_symbols(self, {symbol: as_dim(size) for symbol, size in values.items()})

    def to_sympy(self) -> sympy.Expr:
        """Return a sympy expression, with the standard `floor`, `Min` and `Max`.

        A size that was declared as a sympy symbol is that symbol again. One that was declared by name is a
        `sympy.Symbol` without assumptions, and an anonymous one is a `sympy.Dummy`. One that depends on the data is a
        symbol of its own, which `subs` also finds by name.
        """
        return terms_to_sympy(self.terms)

    _sympy_ = to_sympy  # `sympy.sympify` and sympy's operators look for a method of this name.

    def as_atom(self) -> Atom | None:
        """Return the symbol or function if the dim consists of nothing else, and otherwise None."""
        if len(self.terms) != 1:
            return None
        ((atoms, coeff),) = self.terms.items()
        return atoms[0] if coeff == 1 and len(atoms) == 1 else None

    def _as_sympy_node(self) -> sympy.Expr:
        """Return a sympy sum over the atoms themselves. The terms are collected already, so sympy need not do that."""
        products = []
        for atoms, coeff in self.terms.items():
            factors = atoms if coeff == 1 and atoms else (sympy.Integer(coeff), *atoms)
            products.append(sympy.Mul(*factors, evaluate=False))
        return sympy.Add(*products, evaluate=False)

    def _sort_key(self) -> tuple[bool, int, list[tuple[TermOrder, int]]]:
        """Return a key that sorts dims the same way in every process: simple formulas first, and integers last."""
        terms = [(term_order(atoms), coeff) for atoms, coeff in self.terms.items()]  # The terms are sorted already.
        return self.value is not None, self.complexity, terms

    def __add__(self, other: Dim | int) -> Dim:
        return _binary(operator.add, _add, self, other)

    __radd__ = __add__

    def __sub__(self, other: Dim | int) -> Dim:
        return _binary(operator.sub, _subtract, self, other)

    def __rsub__(self, other: int) -> Dim:
        return _binary(operator.sub, _subtract, other, self)

    def __mul__(self, other: Dim | int) -> Dim:
        return _binary(operator.mul, _multiply, self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim | int) -> Dim:
        if isinstance(other, (int, Dim, np.integer, sympy.Integer)) and other == 0:
            raise ShapeError(f"cannot divide {self} by 0")
        return _binary(operator.floordiv, _floor_divide, self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return as_dim(other) // self

    def __mod__(self, other: Dim | int) -> Dim:
        if not hasattr(other, "__index__"):
            return NotImplemented
        remainder = self - self // other * other
        return _settle_by_parity(remainder) if self.has_parity else remainder

    def __rmod__(self, other: int) -> Dim:
        return as_dim(other) % self

    def __truediv__(self, other: Dim | float) -> float:
        return _apply_to_static(operator.truediv, self, other)

    def __rtruediv__(self, other: float) -> float:
        return _apply_to_static(operator.truediv, other, self)

    @overload
    def __pow__(self, exponent: int) -> Dim: ...
    @overload
    def __pow__(self, exponent: float) -> float: ...
    def __pow__(self, exponent: float) -> Dim | float:
        if isinstance(exponent, int | sympy.Integer) and 0 <= exponent <= MAX_DEGREE:
            return product([self] * int(exponent))
        return _apply_to_static(operator.pow, self, exponent)

    def __neg__(self) -> Dim:
        return self * -1

    def __eq__(self, other: object) -> bool:
        # This is very hot, so the commonest types of operand are tested first.
        if type(other) is int:
            if self.value is not None:
                return self.value == other
        elif isinstance(other, Dim):
            if self is other or (self._hash == other._hash and self.terms == other.terms):
                return True
            if self.value is not None and other.value is not None:
                return False
        elif isinstance(other, float) and other.is_integer():
            return self == int(other)
        elif isinstance(other, sympy.Expr):
            try:
                return bool(operator.eq(*_unify_symbols(self, as_dim(other))))
            except UsageError:
                if running_rule.get() is not None:
                    raise
                return False
        elif not isinstance(other, int | np.integer):
            # This is numpy's convention for an object that handles operators itself, as a graph's `Value` does.
            handles_operators = getattr(other, "__array_ufunc__", True) is None
            return NotImplemented if handles_operators else False
        elif self.value is not None:
            return bool(self.value == other)
        # The forms differ and one is symbolic. That means False, unless a custom shape rule is asking.
        decide = running_rule.get()
        return decide is not None and equal_in_rule(decide, self, other)

    def __hash__(self) -> int:
        return self._hash

    def __index__(self) -> int:
        if self.value is None:
            raise NotStaticError(f"{self} is not a static dim")
        return self.value

    def __bool__(self) -> bool:
        if self.value is not None:
            return self.value != 0
        decide = running_rule.get()
        return decide is None or not equal_in_rule(decide, self, 0)

    def __lt__(self, other: Dim | int) -> bool:
        return _apply_to_static(operator.lt, self, other)

    def __le__(self, other: Dim | int) -> bool:
        return _apply_to_static(operator.le, self, other)

    def __gt__(self, other: Dim | int) -> bool:
        return _apply_to_static(operator.gt, self, other)

    def __ge__(self, other: Dim | int) -> bool:
        return _apply_to_static(operator.ge, self, other)

    def __repr__(self) -> str:
        return str(self.value) if self.value is not None else _format_symbolic(self)

    def _repr_latex_(self) -> str:
        return f"${dim_latex(self)}$"

    def __reduce__(self) -> tuple[object, ...]:
        return from_terms, (self.terms,)


class NotStaticError(ShapeError, TypeError):
    """A symbolic dim was used as a number. This is a TypeError too, as numpy expects of a failed `__index__`."""


@lru_cache(CACHE_SIZE)
def _format_symbolic(dim: Dim) -> str:
    """Return the formula, or just the bounds (`?`, `2..` or `1..8`) if the formula has anonymous symbols."""
    if not dim.is_known:
        return format_interval(max(dim.lower, 0), dim.upper)
    atom = dim.as_atom()
    # A name on its own needs no quotes, whatever characters it has.
    return atom.name if isinstance(atom, Symbol) else format_terms(dim.terms)


def format_interval(lower: Bound, upper: Bound) -> str:
    """Return the bounds of an anonymous size as text: `1..8`, `2..` without an upper bound, or `?` without any.

    An upper bound that only comes from the range of an integer type is left out.
    """
    if upper < 2**31 and split_type_limit(int(upper)) is None:
        return f"{lower}..{upper}"
    return f"{lower}.." if lower else "?"


def dim_latex(dim: Dim) -> str:
    """Return a dim as LaTeX, without the surrounding dollar signs."""
    return format_latex(dim.to_sympy()) if dim.is_known else str(dim)


# Function atoms.


class Function(Atom, sympy.Expr):  # type: ignore[misc]
    """An atom that applies a function to dims. Like symbols, these are interned and compare by identity.

    The constructor does not simplify. Use `//`, `minimum`, `maximum` and `broadcast`, which build only normal forms.
    """

    __hash__ = object.__hash__
    __eq__ = object.__eq__
    is_commutative = True
    is_integer = True
    label: str
    """The function's name or operator in a formula."""
    operands: tuple[Dim, ...]

    def __new__(cls: type[_F], *operands: Dim) -> _F:
        with _interning_lock:
            self: _F | None = _interned.get((cls, operands))
            if self is None:
                self = sympy.Expr.__new__(cls)
                self.operands = operands
                self.is_clamped, self.symbols, self.depth, self.complexity = cls is not FloorDiv, _NO_SYMBOLS, 1, 1
                for operand in operands:
                    self.is_clamped |= operand.is_clamped
                    self.symbols |= operand.variables
                    self.depth = max(self.depth, 1 + operand._depth)
                    self.complexity += operand.complexity
                self.lower, self.upper = cls.result_bounds([(operand.lower, operand.upper) for operand in operands])
                _interned[cls, operands] = self
        return self

    @cached_property
    def order(self) -> AtomOrder:  # type: ignore[override]
        """Functions sort by the names of their symbols, and then by their structure. Many are never compared."""
        names = " ".join(sorted(symbol.name for symbol in self.symbols))
        structure = [list(operand._sort_key()) for operand in self.operands]
        return 1, f"{names} {self.label}{structure}", 0

    @staticmethod
    def result_bounds(operands: list[Interval]) -> Interval:
        """Return bounds on the function's result, given bounds on each operand."""
        raise NotImplementedError

    @staticmethod
    def build(*operands: Dim) -> Dim:
        """Return this function of other operands, in normal form."""
        raise NotImplementedError

    def apply(self, a: Numbers, b: Numbers) -> Numbers:
        """Return the function of two integers, or of arrays of them. Further operands are folded in one at a time.

        The subclasses multiply by masks rather than branch or call `np.where`. That works for arrays too, and never
        turns one of Python's unbounded integers into an int64.
        """
        raise NotImplementedError

    def format(self) -> str:
        return f"{self.label}({', '.join(format_terms(operand.terms) for operand in self.operands)})"

    @cached_property
    def args(self) -> tuple[sympy.Expr, ...]:
        """The operands as sympy sees them. They are built on demand, since inference seldom needs them."""
        return tuple(operand._as_sympy_node() for operand in self.operands)

    def _hashable_content(self) -> tuple[sympy.Expr, ...]:
        return self.args

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return type(self), self.operands


class FloorDiv(Function):
    """The quotient `numerator // denominator`, rounded down.

    Division by 0 gives 0. Every division that a model really performs is guarded by a condition, but the formula for
    one branch of an If is also evaluated at sizes that take the other branch, and its divisor may be 0 there.
    """

    label = "//"
    is_quotient = True

    @staticmethod
    def result_bounds(operands: list[Interval]) -> Interval:
        (numerator_low, numerator_high), (denominator_low, denominator_high) = operands
        if denominator_low == denominator_high > 0:  # The usual divisor is a number, which keeps an infinite bound.
            low = numerator_low if numerator_low == -INF else numerator_low // denominator_low
            return low, numerator_high if numerator_high == INF else numerator_high // denominator_low
        if denominator_low < 0:
            largest = max(abs(numerator_low), abs(numerator_high))
            return -largest, largest

        def divide(numerator: Bound, denominator: Bound) -> Bound:
            if abs(numerator) == INF:
                return numerator
            if denominator == INF:
                return 0 if numerator >= 0 else -1
            return numerator // max(denominator, 1)

        if_divisor_is_zero = [0] if denominator_low == 0 else []
        lows = divide(numerator_low, denominator_low), divide(numerator_low, denominator_high)
        highs = divide(numerator_high, denominator_low), divide(numerator_high, denominator_high)
        return min(*lows, *if_divisor_is_zero), max(*highs, *if_divisor_is_zero)

    @staticmethod
    def build(*operands: Dim) -> Dim:
        numerator, denominator = operands
        return ZERO if denominator.value == 0 else numerator // denominator

    def apply(self, a: Numbers, b: Numbers) -> Numbers:
        if self.operands[1].value:
            return a // b
        return a // (b + (b == 0)) * (b != 0)

    def format(self) -> str:
        return self._format_with_numerator(self.operands[0].terms)

    def format_plus(self, constant: int) -> str | None:
        """Move the constant into a numerator that has one already, as `(H + 1)//2 - 1` reads better as `(H - 1)//2`."""
        numerator, denominator = self.operands
        if () not in numerator.terms or not denominator.value:
            return None
        return self._format_with_numerator(weighted_sum(numerator.terms, 1, {(): constant}, denominator.value))

    def _format_with_numerator(self, numerator: Terms) -> str:
        denominator = self.operands[1]
        numerator_text, denominator_text = format_terms(numerator), format_terms(denominator.terms)
        if len(numerator) != 1 or (() in numerator and " " in numerator_text):  # A constant may be `2**31 - 1`.
            numerator_text = f"({numerator_text})"
        if not denominator_text.isdigit() and not isinstance(denominator.as_atom(), Symbol):
            denominator_text = f"({denominator_text})"
        return f"{numerator_text}//{denominator_text}"

    def to_sympy(self) -> sympy.Expr:
        numerator, denominator = self.operands
        return sympy.floor(numerator.to_sympy() / denominator.to_sympy())


class Min(Function):
    """The least of two or more operands."""

    label = "min"

    @staticmethod
    def result_bounds(operands: list[Interval]) -> Interval:
        return min(low for low, _ in operands), min(high for _, high in operands)

    @staticmethod
    def build(*operands: Dim) -> Dim:
        return minimum(*operands)

    def apply(self, a: Numbers, b: Numbers) -> Numbers:
        return a + (b - a) * (b < a)

    def to_sympy(self) -> sympy.Expr:
        return sympy.Min(*map(Dim.to_sympy, self.operands))


class Max(Function):
    """The greatest of two or more operands."""

    label = "max"

    @staticmethod
    def result_bounds(operands: list[Interval]) -> Interval:
        return max(low for low, _ in operands), max(high for _, high in operands)

    @staticmethod
    def build(*operands: Dim) -> Dim:
        return maximum(*operands)

    def apply(self, a: Numbers, b: Numbers) -> Numbers:
        return a + (b - a) * (b > a)

    def to_sympy(self) -> sympy.Expr:
        return sympy.Max(*map(Dim.to_sympy, self.operands))


class Broadcast(Function):
    """The operand that is not 1, or 1 if they all are. It is defined only where the operands other than 1 are equal."""

    label = "broadcast"

    @staticmethod
    def result_bounds(operands: list[Interval]) -> Interval:
        return min(low for low, _ in operands), max(high for _, high in operands)

    @staticmethod
    def build(*operands: Dim) -> Dim:
        return broadcast(*operands)

    def apply(self, a: Numbers, b: Numbers) -> Numbers:
        return a + (b - a) * (a == 1)

    def format(self) -> str:
        texts = [format_terms(operand.terms) for operand in self.operands]
        return reduce(lambda a, b: f"broadcast({a}, {b})", texts)

    def to_sympy(self) -> sympy.Expr:
        *others, last = map(Dim.to_sympy, self.operands)
        if len(others) == 1:
            return sympy.Piecewise((last, sympy.Eq(others[0], 1)), (others[0], True))
        # One flat Piecewise is used, because a nested one would double in size with each operand.
        cases = [(operand, sympy.Ne(operand, 1)) for operand in others]
        return sympy.Piecewise(*cases, (last, True), evaluate=False)


# Constructors.


@lru_cache(CACHE_SIZE)
def static_dim(value: int) -> Dim:
    """Return the dim for a Python integer, which may be negative."""
    dim = Dim()
    dim.value = dim.lower = dim.upper = value
    dim.terms = {(): value} if value else {}
    dim.variables = _NO_SYMBOLS
    dim.is_clamped = dim.has_parity = False
    dim.is_known = True
    dim.complexity = 1
    dim._depth = 0
    dim._hash = hash(value)
    return dim


ZERO, ONE = static_dim(0), static_dim(1)


def as_dim(value: Dim | SupportsIndex | sympy.Expr) -> Dim:
    """Return the plain dim for a dim, an integer of any type or a sympy expression; see `opgraph.dims.narrowed`."""
    if type(value) is Dim:
        return value
    return static_dim(value) if type(value) is int else convert_to_dim(value)


@singledispatch
def convert_to_dim(value: object) -> Dim:
    """Convert the rarer operands of `as_dim`. `opgraph.dims.from_sympy`, which builds on this module, registers how."""
    raise NotImplementedError


def is_torch_size(value: object) -> bool:
    """Return whether a value is a `torch.SymInt`. Using one as an integer would fix it at torch's example size."""
    return type(value).__name__ == "SymInt" and hasattr(value, "node")


def unwrap_static(dims: Iterable[Dim]) -> tuple[Dim | int, ...]:
    """Return the dims with each static one replaced by its integer."""
    return tuple(dim if dim.value is None else dim.value for dim in dims)


def from_terms(terms: Terms) -> Dim:
    """Return the dim for a polynomial, or an unknown dim if the polynomial is too complex."""
    if not terms or (len(terms) == 1 and () in terms):
        return static_dim(terms.get((), 0))
    return _symbolic_dim(frozenset(terms.items()))


@lru_cache(CACHE_SIZE)
def from_atom(atom: Atom) -> Dim:
    """Return the dim that consists of one symbol or function."""
    return from_terms({(atom,): 1})


@lru_cache(CACHE_SIZE)
def _symbolic_dim(terms: frozenset[Term]) -> Dim:
    """Build the dim for a polynomial that is not constant, and work out its bounds and other summary fields."""
    dim = Dim()
    dim.value = None
    dim.terms = sorted_terms(terms)
    symbols = _NO_SYMBOLS
    depth = complexity = degree = 0
    is_clamped = False
    for atoms, coeff in terms:
        if abs(coeff) > _MAX_COEFFICIENT:
            return _too_complex(-INF, INF)
        if coeff != 1 or not atoms:
            complexity += 1
        if len(atoms) > degree:
            degree = len(atoms)
        for atom in atoms:
            symbols = symbols | atom.symbols if symbols else atom.symbols
            if atom.depth > depth:
                depth = atom.depth
            complexity += atom.complexity
            is_clamped = is_clamped or atom.is_clamped
    dim.lower, dim.upper = polynomial_bounds(dim.terms, _own_bounds)
    if complexity > _MAX_COMPLEXITY or depth > _MAX_DEPTH or degree > MAX_DEGREE:
        return _too_complex(dim.lower, dim.upper)
    dim.variables = symbols
    dim.complexity = complexity
    dim.is_clamped = is_clamped
    dim.has_parity, dim.is_known = False, True
    for variable in symbols:
        dim.has_parity |= variable.parity is not None
        dim.is_known &= variable.origin is not Origin.UNKNOWN
    dim._depth = depth
    dim._hash = hash(terms)
    return dim


def _too_complex(lower: Bound, upper: Bound) -> Dim:
    """Return an unknown dim to stand for a formula with these bounds. Of a huge bound, only the sign is kept."""
    if abs(lower) > 2**63:
        lower = 0 if lower >= 0 else -INF
    if abs(upper) > 2**63:
        upper = 0 if upper <= 0 else INF
    return fresh_symbol("?", lower, upper, reason="the formula grew past the limit")


def fresh_symbol(name: str, lower: Bound, upper: Bound, origin: Origin = Origin.UNKNOWN, reason: str = "") -> Dim:
    """Return a symbol that differs from all others whatever its name, or a static dim if the bounds meet."""
    if lower == upper:
        return static_dim(int(lower))
    return from_atom(Symbol(name, lower, upper, origin, next(_serials), reason))


def merge_symbols_by_name(symbols: Iterable[Symbol]) -> dict[Symbol, Dim]:
    """Return replacements that merge input symbols which share a name but were declared differently.

    Such symbols are distinct objects, but mean the same size. Each maps to one symbol that has the bounds of all, and
    that keeps the sympy symbol if any of them was made from one.

    Raises:
        ShapeError: If no size lies within all the bounds of a name, or two different sympy symbols have the name.
    """
    by_name: dict[str, set[Symbol]] = {}
    for variable in symbols:
        if variable.origin is Origin.INPUT:
            by_name.setdefault(variable.name, set()).add(variable)
    replacements = {}
    for name, group in by_name.items():
        if len(group) > 1:
            lower = max(variable.lower for variable in group)
            upper = min(variable.upper for variable in group)
            if lower > upper:
                raise ShapeError(f"{name} is declared to be at least {lower}, and also at most {upper}")
            sources = {variable.source for variable in group} - {None}
            if len(sources) > 1:
                listed = " and ".join(sorted(map(sympy.srepr, sources)))
                raise ShapeError(f"one name is one size, but {listed} are different sympy symbols; use one of them")
            merged = Symbol(name, lower, upper, source=next(iter(sources), None)).with_bounds(lower, upper)
            replacements.update(dict.fromkeys(group, from_atom(merged)))
    return replacements


def _unify_symbols(*dims: Dim) -> tuple[Dim, ...]:
    """Return an operation's operands with one symbol for each name, so that `N - N` is 0 even if the bounds differ."""
    symbols = _NO_SYMBOLS
    for dim in dims:
        symbols = symbols | dim.variables if symbols else dim.variables
    if len(symbols) < 2 or len({variable.name for variable in symbols}) == len(symbols):
        return dims
    try:
        replacements = merge_symbols_by_name(symbols)
    except ShapeError:
        return dims  # No graph can have both symbols, so they come from different graphs and are unrelated.
    return tuple(replace_symbols(dim, replacements) for dim in dims)


# Arithmetic.


def _binary(on_ints: Callable[[int, int], int], on_dims: Callable[[Dim, Dim], Dim], a: Dim | int, b: Dim | int) -> Dim:
    """Implement a binary operator, by `on_ints` if both operands are static and by `on_dims` otherwise."""
    if type(b) is int:
        b = static_dim(b)
    if type(a) is not Dim or type(b) is not Dim:
        if not (hasattr(a, "__index__") and hasattr(b, "__index__")):
            return NotImplemented  # A sympy symbol, which need not be a size, computes the result itself.
        try:
            a, b = as_dim(a), as_dim(b)
        except TypeError:
            return NotImplemented
    if a.value is None or b.value is None:
        return on_dims(a, b)
    result = on_ints(a.value, b.value)
    return static_dim(result) if abs(result) <= _MAX_COEFFICIENT else _too_complex(result, result)


def _apply_to_static(function: Callable[[Any, Any], _T], a: Dim | float, b: Dim | float) -> _T:
    """Implement an operator that only static dims support, such as `<` or `/`."""
    if not all(isinstance(operand, Dim | numbers.Real | np.ndarray) for operand in (a, b)):
        return NotImplemented  # The other operand, such as a graph's `Value`, may implement the operator.
    for operand in a, b:
        if isinstance(operand, Dim) and operand.value is None:
            advice = (
                "compare with at_least or equal, divide with //, and for a float use a value, as in ops.Sqrt()(dim)"
            )
            raise NotStaticError(f"{operand} is not a static dim; {advice}")
    return function(*(int(operand) if isinstance(operand, Dim) else operand for operand in (a, b)))


def difference(a: Dim, b: Dim) -> Terms:
    """Return `a - b` as a bare polynomial, to which the limits on a dim's complexity do not apply."""
    a, b = _unify_symbols(a, b)
    return weighted_sum(a.terms, 1, b.terms, -1)


@lru_cache(CACHE_SIZE)
def _add(a: Dim, b: Dim) -> Dim:
    if b.value == 0:
        return a
    if a.value == 0:
        return b
    a, b = _unify_symbols(a, b)
    return from_terms(weighted_sum(a.terms, 1, b.terms, 1))


@lru_cache(CACHE_SIZE)
def _subtract(a: Dim, b: Dim) -> Dim:
    return a if b.value == 0 else from_terms(difference(a, b))


@lru_cache(CACHE_SIZE)
def _multiply(a: Dim, b: Dim) -> Dim:
    if a.value == 1:
        return b
    if b.value == 1:
        return a
    a, b = _unify_symbols(a, b)
    return from_terms(multiply(a.terms, b.terms))


@lru_cache(CACHE_SIZE)
def _floor_divide(a: Dim, b: Dim) -> Dim:
    if b.value is not None:
        return a if b.value == 1 else _divide_by_constant(a.terms, b.value)
    if not a.terms:
        return ZERO
    a, b = _unify_symbols(a, b)
    numerator, denominator = map(from_terms, cancel(a.terms, b.terms))
    if denominator.value is not None:
        return _divide_by_constant(numerator.terms, denominator.value)
    return from_atom(FloorDiv(numerator, denominator))


def _divide_by_constant(terms: Terms, divisor: int) -> Dim:
    """Return `terms // divisor` in normal form, in which as little as possible is left inside the division."""
    if divisor < 0:
        return _divide_by_constant(negate(terms), -divisor)
    if math.gcd(*terms.values()) % divisor == 0:
        return from_terms({atoms: coeff // divisor for atoms, coeff in terms.items()})

    # Multiples of the divisor move outside: (4*N + H + 9)//4 is N + 2 + (H + 1)//4.
    whole = {atoms: coeff // divisor for atoms, coeff in terms.items() if not atoms or coeff % divisor == 0}
    inside = weighted_sum(terms, 1, whole, -divisor)
    outside = from_terms({atoms: coeff for atoms, coeff in whole.items() if coeff})

    # The bounds may leave only one possible quotient: H//4 is 0 if H is at most 3.
    low, high = polynomial_bounds(inside, _own_bounds)
    if low > -INF and high < INF and low // divisor == high // divisor:
        return outside + int(low // divisor)

    # The leading term is made positive: (-H)//4 is -((H + 3)//4).
    if leading_coefficient(inside) < 0:
        return outside - _divide_by_constant(weighted_sum(inside, -1, {(): divisor - 1}, 1), divisor)

    # A common factor cancels, even if the constant lacks it: (2*H + 1)//4 is H//2.
    gcd = math.gcd(coefficient_gcd(inside), divisor)
    if gcd > 1:
        return outside + _divide_by_constant({atoms: coeff // gcd for atoms, coeff in inside.items()}, divisor // gcd)

    # A single nested division merges with this one: (x//a + y)//b is (x + a*y)//(a*b).
    nested = [atom for atoms in inside for atom in atoms if isinstance(atom, FloorDiv)]
    if len(nested) == 1 and inside.get((nested[0],)) == 1:
        inner_numerator, inner_denominator = nested[0].operands
        if inner_denominator.value:
            del inside[(nested[0],)]
            merged_numerator = weighted_sum(inner_numerator.terms, 1, inside, inner_denominator.value)
            return outside + _divide_by_constant(merged_numerator, inner_denominator.value * divisor)

    return outside + from_atom(FloorDiv(from_terms(inside), static_dim(divisor)))


def _settle_by_parity(dim: Dim) -> Dim:
    """Return an integer if the declared parities fix the dim, as they do `H % 2` for an even `H`, or else the dim."""
    doubled = {
        variable: 2 * from_atom(variable.unrestricted()) + variable.parity
        for variable in dim.variables
        if variable.parity is not None
    }
    settled = replace_symbols(dim, doubled)
    return settled if settled.is_static else dim


def _flatten(function: type[Function], operands: Iterable[Dim | int]) -> list[Dim]:
    """Return the distinct operands, with nested calls of the same function opened up: `a, min(b, c)` is `a, b, c`."""
    flat: dict[Dim, None] = {}
    for operand in _unify_symbols(*map(as_dim, operands)):
        atom = operand.as_atom()
        flat.update(dict.fromkeys(atom.operands if isinstance(atom, function) else [operand]))
    return list(flat)


def _commutative_call(function: type[Function], operands: list[Dim]) -> Dim:
    """Return a min, max or broadcast of the operands in their canonical order, or the operand if there is just one."""
    return operands[0] if len(operands) == 1 else from_atom(function(*sorted(operands, key=Dim._sort_key)))


def min_or_max(function: type[Function], operands: Iterable[Dim | int], never_less: Callable[[Dim, Dim], bool]) -> Dim:
    """Return a min or max without the operands that cannot affect its result.

    Args:
        function: `Min` or `Max`.
        operands: The dims to take the least or the greatest of.
        never_less: Returns True for `(a, b)` if it can prove that `a >= b`.
    """
    loses_to = never_less if function is Min else lambda a, b: never_less(b, a)
    flat = _flatten(function, operands)
    survivors: list[Dim] = []
    # The simplest operands go first, so that they are the ones to survive a tie.
    for operand in sorted(flat, key=lambda dim: dim.complexity):
        if not any(loses_to(operand, other) for other in survivors):
            survivors = [other for other in survivors if not loses_to(other, operand)] + [operand]
        if len(survivors) > _MAX_EXTREME_OPERANDS:
            return _too_complex(*function.result_bounds([(dim.lower, dim.upper) for dim in flat]))
    return _commutative_call(function, survivors)


def _never_less(a: Dim, b: Dim) -> bool:
    """Return True if `a >= b` follows from the atoms' own bounds."""
    return a.lower >= b.upper or polynomial_bounds(weighted_sum(a.terms, 1, b.terms, -1), _own_bounds)[0] >= 0


def minimum(*operands: IntegerLike) -> Dim:
    """Return the least of some dims or integers.

    Example:
        >>> T = og.symbol("T")
        >>> og.dims.minimum(T, T + 1, 64)
        min(T, 64)
    """
    return min_or_max(Min, operands, _never_less)


def maximum(*operands: IntegerLike) -> Dim:
    """Return the greatest of some dims or integers.

    Example:
        >>> og.dims.maximum(og.symbol("T") - 4, 0)
        max(T - 4, 0)
    """
    return min_or_max(Max, operands, _never_less)


def broadcast(*operands: IntegerLike) -> Dim:
    """Return the size that some dims or integers broadcast to. Whether they do broadcast is not checked.

    Example:
        >>> N, M = og.symbol("N"), og.symbol("M")
        >>> og.dims.broadcast(N, 1), og.dims.broadcast(N, 8), og.dims.broadcast(N, M)
        (N, 8, broadcast(M, N))
    """
    flat = [operand for operand in _flatten(Broadcast, operands) if operand != 1] or [ONE]
    never_one = [operand for operand in flat if operand.lower > 1 or operand.upper < 1]
    if never_one:
        # Each of these equals the result, so an integer is taken, or else the simplest formula.
        return min(never_one, key=lambda dim: (dim.value is None, dim.complexity))
    if len(flat) > _MAX_BROADCAST_OPERANDS:
        return _too_complex(max(min(dim.lower for dim in flat), 0), max(dim.upper for dim in flat))
    return _commutative_call(Broadcast, flat)


def product(dims: Iterable[Dim | int]) -> Dim:
    """Return the product of some dims or integers, which is 1 if there are none."""
    constant, result = 1, ONE
    for dim in map(as_dim, dims):
        if dim.value is None:
            result = dim if result is ONE else result * dim
        else:
            constant *= dim.value
    return result if constant == 1 else result * constant


def total(dims: Iterable[Dim | int]) -> Dim:
    """Return the sum of some dims or integers, which is 0 if there are none."""
    return reduce(operator.add, dims, ZERO)


# Substitution and evaluation.


def map_atoms(dim: Dim, transform: Callable[[Atom], Dim]) -> Dim:
    """Return the dim with `transform(atom)` in place of each atom, or the same object if no atom changes.

    Only the polynomial's own atoms are visited. It is up to `transform` to look inside a function's operands.
    """
    new_terms = []
    has_changed = False
    for atoms, coeff in dim.terms.items():
        factors = []
        for atom in atoms:
            factor = transform(atom)
            has_changed = has_changed or factor.as_atom() is not atom
            factors.append(factor)
        new_terms.append((factors, coeff))
    if not has_changed:
        return dim
    return total(product(factors) * coeff for factors, coeff in new_terms)


def replace_symbols(dim: Dim, replacements: Mapping[Symbol, Dim]) -> Dim:
    """Return the dim with some symbols replaced at any depth, in normal form."""
    if dim.variables.isdisjoint(replacements):
        return dim

    def replace_in_atom(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return replacements.get(atom, from_atom(atom))
        assert isinstance(atom, Function)
        return atom.build(*(replace_symbols(operand, replacements) for operand in atom.operands))

    return map_atoms(dim, replace_in_atom)


def integers_by_symbol(symbols: Iterable[Symbol], sizes: Mapping[SymbolLike, Any]) -> dict[Symbol, int]:
    """Do as `values_by_symbol`, and convert each size to a Python integer, which cannot overflow."""
    values = values_by_symbol(symbols, sizes)
    for variable, size in values.items():
        if type(size) is not int:
            values[variable] = _as_integer(size, f"the size of {variable.name}")
    return values


def _as_integer(value: Any, what: str) -> int:
    """Convert a whole number of any type. `what` says in the error what it is for."""
    is_whole_float = isinstance(value, float) and value.is_integer()
    try:
        return int(value if is_whole_float else as_dim(value))
    except TypeError:
        raise ArgumentTypeError(f"{what} must be an integer, found {value!r}") from None


def evaluate_dim(dim: Dim, values: Mapping[Symbol, Numbers]) -> Numbers:
    """Return the dim's value, given an integer or an array of integers for every symbol. Division by 0 gives 0."""
    integers = 0
    arrays = []  # These are added last, so that no array is passed over once for each integer term.
    for atoms, coeff in dim.terms.items():
        term: Numbers = coeff
        for atom in atoms:
            if isinstance(atom, Symbol):
                term = term * values[atom]
            else:
                assert isinstance(atom, Function)
                term = term * reduce(atom.apply, [evaluate_dim(operand, values) for operand in atom.operands])
        if type(term) is int:
            integers += term
        else:
            arrays.append(term)
    return sum(arrays, integers) if arrays else integers
