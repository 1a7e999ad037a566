"""Symbolic integers and their arithmetic."""

from __future__ import annotations

import itertools
import math
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any, SupportsIndex, TypeAlias, TypeVar, overload

import numpy as np
import sympy

from opgraph.dims import algebra, polynomial as _terms, printer
from opgraph.dims.atoms import INF, Atom, Bound, Broadcast, FloorDiv, Function, Max, Min, Origin, Symbol
from opgraph.dims.equality import equal_in_rule, running_rule
from opgraph.dims.polynomial import Terms
from opgraph.errors import ShapeError, UsageError

# Past these a result is an unknown dim, which is always sound.
MAX_SIZE = 256
MAX_DEPTH = 12
MAX_DEGREE = 12
MAX_BROADCAST = 6  # different sizes; each proof about them has a case for every one
_MAX_EXTREME = 16  # operands of a min or max, each of which is compared with every other
_MAX_MAGNITUDE = 2**128

_T = TypeVar("_T")
Numbers: TypeAlias = int | Any  # an integer, or an array of them

CACHE_SIZE = 8192
_NO_SYMBOLS = frozenset[Symbol]()
# The random start keeps symbols that were pickled in another process distinct from ours.
_serials = itertools.count(int.from_bytes(os.urandom(7)))


class Dim:
    """An integer, or a formula of symbols. Make one with `dim`, `symbol` or `interval`.

    `==` compares normal forms: True means equal at all sizes, but False does not mean different. In a user's shape
    rule, it gives a proved answer or raises an error.
    """

    __slots__ = (
        "_depth",
        "_hash",
        "complexity",
        "is_clamped",
        "lower",
        "terms",
        "upper",
        "value",
        "variables",
    )
    value: int | None
    """The integer, if the dim is static."""
    terms: Terms
    """The polynomial: a coefficient for each product of symbols and function nodes. Not to be changed."""
    variables: frozenset[Symbol]
    """The symbols themselves, anonymous ones too."""
    lower: Bound
    """The least value, or minus infinity."""
    upper: Bound
    """The greatest value, or infinity."""
    is_clamped: bool
    """Whether it holds a min, max or broadcast, which later facts may settle."""
    complexity: int
    """The number of parts in the formula."""
    _depth: int
    _hash: int

    @property
    def is_static(self) -> bool:
        """Whether this is a plain integer."""
        return self.value is not None

    @property
    def is_known(self) -> bool:
        """Whether this is an integer or a formula of named symbols, rather than `?` or an interval."""
        return all(s.origin is not Origin.UNKNOWN for s in self.variables)

    @property
    def bounds(self) -> tuple[int | None, int | None]:
        """Least and greatest value; None where there is no bound."""
        return (None if self.lower == -INF else int(self.lower), None if self.upper == INF else int(self.upper))

    @property
    def symbols(self) -> frozenset[str]:
        """Names of the symbols in the formula."""
        return frozenset(s.name for s in self.variables if s.origin is not Origin.UNKNOWN)

    def evaluate(self, sizes: Mapping[str, int]) -> int | None:
        """The value at these sizes, or None if a symbol is missing."""
        values = values_by_symbol(self.variables, sizes)
        return int(evaluate_dim(self, values)) if len(values) == len(self.variables) else None

    def substitute(self, sizes: Mapping[str, Dim | int]) -> Dim:
        """The dim with the named symbols replaced."""
        return replace_symbols(self, {s: as_dim(size) for s, size in values_by_symbol(self.variables, sizes).items()})

    def to_sympy(self) -> sympy.Expr:
        """A sympy expression over plain `sympy.Symbol`s, with the standard `floor`, `Min` and `Max`."""
        return printer.to_sympy(self)

    _sympy_ = to_sympy  # what `sympy.sympify` and sympy's operators ask for

    def _polynomial(self) -> sympy.Expr:
        """The polynomial over our own nodes. Its terms are collected already, so sympy is spared doing that again."""
        factors = (atoms if c == 1 and atoms else (sympy.Integer(c), *atoms) for atoms, c in self.terms.items())
        return sympy.Add(*(sympy.Mul(*term, evaluate=False) for term in factors), evaluate=False)

    def _order(self) -> tuple[bool, int, list[tuple[_terms.TermOrder, int]]]:
        """Sorts operands the same way in every process: symbols first, integers last."""
        ranked = sorted((_terms.term_order(atoms), c) for atoms, c in self.terms.items())
        return self.value is not None, self.complexity, ranked

    def as_atom(self) -> Atom | None:
        """The symbol or function node, if the dim is nothing more."""
        if len(self.terms) != 1:
            return None
        ((atoms, c),) = self.terms.items()
        return atoms[0] if c == 1 and len(atoms) == 1 else None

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
        if isinstance(other, Dim | int | np.integer) and other == 0:
            raise ShapeError(f"cannot divide {self} by 0")
        return _binary(operator.floordiv, _floor_divide, self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return as_dim(other) // self

    def __mod__(self, other: Dim | int) -> Dim:
        return self - self // other * other if hasattr(other, "__index__") else NotImplemented

    def __rmod__(self, other: int) -> Dim:
        return as_dim(other) % self

    def __truediv__(self, other: Dim | float) -> float:
        return _on_numbers(operator.truediv, self, other)

    def __rtruediv__(self, other: float) -> float:
        return _on_numbers(operator.truediv, other, self)

    @overload
    def __pow__(self, exponent: int) -> Dim: ...
    @overload
    def __pow__(self, exponent: float) -> float: ...
    def __pow__(self, exponent: float) -> Dim | float:
        if isinstance(exponent, int) and 0 <= exponent <= MAX_DEGREE:
            return product([self] * exponent)
        return _on_numbers(operator.pow, self, exponent)

    def __neg__(self) -> Dim:
        return self * -1

    def __eq__(self, other: object) -> bool:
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
        elif not isinstance(other, int | np.integer):
            # This is numpy's convention for an object that handles operators itself, as a graph's value does.
            return NotImplemented if getattr(other, "__array_ufunc__", True) is None else False
        elif self.value is not None:
            return bool(self.value == other)
        decide = running_rule.get()
        return decide is not None and equal_in_rule(decide, self, other)

    def __hash__(self) -> int:
        return self._hash

    def __index__(self) -> int:
        if self.value is None:
            raise _NotStaticError(f"{self} is not a static dim")
        return self.value

    def __bool__(self) -> bool:
        if self.value is not None:
            return self.value != 0
        decide = running_rule.get()
        return decide is None or not equal_in_rule(decide, self, 0)

    def __lt__(self, other: Dim | int) -> bool:
        return _on_numbers(operator.lt, self, other)

    def __le__(self, other: Dim | int) -> bool:
        return _on_numbers(operator.le, self, other)

    def __gt__(self, other: Dim | int) -> bool:
        return _on_numbers(operator.gt, self, other)

    def __ge__(self, other: Dim | int) -> bool:
        return _on_numbers(operator.ge, self, other)

    def __repr__(self) -> str:
        return str(self.value) if self.value is not None else printer.dim_text(self)

    def _repr_latex_(self) -> str:
        return f"${printer.dim_latex(self)}$"

    def __reduce__(self) -> tuple[object, ...]:
        return from_terms, (self.terms,)


class _NotStaticError(ShapeError, TypeError):
    """Also a TypeError, which is what numpy and others expect of a failed `__index__`."""


@lru_cache(CACHE_SIZE)
def static_dim(value: int) -> Dim:
    dim = Dim()
    dim.value = dim.lower = dim.upper = value
    dim.terms = {(): value} if value else {}
    dim.variables, dim.is_clamped, dim._depth, dim.complexity = _NO_SYMBOLS, False, 0, 1
    dim._hash = hash(value)
    return dim


ZERO, ONE = static_dim(0), static_dim(1)


def as_dim(value: Dim | SupportsIndex) -> Dim:
    return value if type(value) is Dim else static_dim(operator.index(value))


def unwrap_static(dims: Iterable[Dim]) -> tuple[Dim | int, ...]:
    """Static dims as plain integers, and the others as they are."""
    return tuple(dim if dim.value is None else dim.value for dim in dims)


def _own_bounds(atom: Atom) -> tuple[Bound, Bound]:
    return atom.lower, atom.upper


def from_terms(terms: Terms) -> Dim:
    if not terms or (len(terms) == 1 and () in terms):
        return static_dim(terms.get((), 0))
    return _from_items(frozenset(terms.items()))


@lru_cache(CACHE_SIZE)
def _from_items(items: frozenset[tuple[_terms.Monomial, int]]) -> Dim:
    dim = Dim()
    dim.value = None
    dim.terms = dict(sorted(items, key=lambda item: _terms.term_order(item[0])) if len(items) > 1 else items)
    symbols = _NO_SYMBOLS
    depth = size = degree = 0
    clamped = False
    for atoms, c in items:
        if abs(c) > _MAX_MAGNITUDE:
            return _too_complex(-INF, INF)
        if c != 1 or not atoms:
            size += 1
        degree = max(degree, len(atoms))
        for atom in atoms:
            symbols, depth = symbols | atom.symbols if symbols else atom.symbols, max(depth, atom.depth)
            size, clamped = size + atom.size, clamped or atom.clamped
    dim.lower, dim.upper = _terms.interval(dim.terms, _own_bounds)
    if size > MAX_SIZE or depth > MAX_DEPTH or degree > MAX_DEGREE:
        return _too_complex(dim.lower, dim.upper)
    dim.variables, dim._depth, dim.complexity, dim.is_clamped, dim._hash = symbols, depth, size, clamped, hash(items)
    return dim


def _too_complex(lower: Bound, upper: Bound) -> Dim:
    return fresh_symbol(
        "?", 0 if lower >= 0 else -INF, 0 if upper <= 0 else INF, reason="the formula grew past the limit"
    )


@lru_cache(CACHE_SIZE)
def from_atom(atom: Atom) -> Dim:
    return from_terms({(atom,): 1})


def _checked_bounds(lower: int, upper: int | None) -> tuple[Bound, Bound]:
    if lower < 0 or (upper is not None and upper < lower):
        raise UsageError(f"bounds must satisfy 0 <= lower <= upper, found {lower}..{upper}")
    return lower, INF if upper is None else upper


def symbol(name: str, lower: int = 0, upper: int | None = None) -> Dim:
    """A named size. One name is one value throughout a graph; the bounds are assumptions."""
    return from_atom(Symbol(name, *_checked_bounds(lower, upper)))


def interval(lower: int = 0, upper: int | None = None) -> Dim:
    """An anonymous size within bounds, as nGraph's `1..8`. With no bounds it is `?`."""
    return fresh_symbol("?", *_checked_bounds(lower, upper), reason="it is declared without a name")


def fresh_symbol(name: str, lower: Bound, upper: Bound, origin: Origin = Origin.UNKNOWN, reason: str = "") -> Dim:
    if lower == upper:
        return static_dim(int(lower))
    return from_atom(Symbol(name, lower, upper, origin, next(_serials), reason))


def _binary(plain: Callable[[int, int], int], general: Callable[[Dim, Dim], Dim], a: Dim | int, b: Dim | int) -> Dim:
    if type(a) is not Dim or type(b) is not Dim:
        try:
            a, b = as_dim(a), as_dim(b)
        except TypeError:
            return NotImplemented
    if a.value is None or b.value is None:
        return general(a, b)
    result = plain(a.value, b.value)
    return static_dim(result) if abs(result) <= _MAX_MAGNITUDE else _too_complex(result, result)


def _on_numbers(function: Callable[[Any, Any], _T], a: Dim | float, b: Dim | float) -> _T:
    """What only static dims can do. Anything that is no number, such as a graph's value, gets its own turn."""
    if not all(isinstance(x, Dim | numbers.Real | np.ndarray) for x in (a, b)):
        return NotImplemented
    for x in a, b:
        if isinstance(x, Dim) and x.value is None:
            advice = (
                "compare with at_least or equal, divide with //, and for a float use a value, as in ops.Sqrt()(dim)"
            )
            raise _NotStaticError(f"{x} is not a static dim; {advice}")
    return function(*(int(x) if isinstance(x, Dim) else x for x in (a, b)))


def merge_symbols_by_name(symbols: Iterable[Symbol]) -> dict[Symbol, Dim]:
    """One name is one size: for each symbol that is declared with several bounds, the one that has them all."""
    by_name: dict[str, set[Symbol]] = {}
    for each in symbols:
        if each.origin is Origin.INPUT:
            by_name.setdefault(each.name, set()).add(each)
    merged = {}
    for name, group in by_name.items():
        if len(group) > 1:
            lower, upper = max(each.lower for each in group), min(each.upper for each in group)
            if lower > upper:
                raise ShapeError(f"{name} is declared to be at least {lower}, and also at most {upper}")
            merged.update(dict.fromkeys(group, from_atom(Symbol(name, lower, upper))))
    return merged


def _reconciled(*dims: Dim) -> tuple[Dim, ...]:
    symbols = _NO_SYMBOLS.union(*[dim.variables for dim in dims])
    if len(symbols) < 2 or len({each.name for each in symbols}) == len(symbols):
        return dims
    try:
        merged = merge_symbols_by_name(symbols)
    except ShapeError:
        return dims  # no graph can hold both, so they come from different ones
    return tuple(replace_symbols(dim, merged) for dim in dims)


def difference(a: Dim, b: Dim) -> Terms:
    """`a - b`, however many terms that has."""
    a, b = _reconciled(a, b)
    return _terms.combine(a.terms, 1, b.terms, -1)


@lru_cache(CACHE_SIZE)
def _add(a: Dim, b: Dim) -> Dim:
    a, b = _reconciled(a, b)
    return from_terms(_terms.combine(a.terms, 1, b.terms, 1))


@lru_cache(CACHE_SIZE)
def _subtract(a: Dim, b: Dim) -> Dim:
    return from_terms(difference(a, b))


@lru_cache(CACHE_SIZE)
def _multiply(a: Dim, b: Dim) -> Dim:
    if a.value == 1 or b.value == 1:
        return b if a.value == 1 else a
    a, b = _reconciled(a, b)
    return from_terms(_terms.multiply(a.terms, b.terms))


@lru_cache(CACHE_SIZE)
def _floor_divide(a: Dim, b: Dim) -> Dim:
    if b.value is not None:
        return _divide_by_constant(a.terms, b.value)
    if not a.terms:
        return ZERO
    a, b = _reconciled(a, b)
    top, bottom = map(from_terms, algebra.cancel(a.terms, b.terms))
    if bottom.value is not None:
        return _divide_by_constant(top.terms, bottom.value)
    return from_atom(FloorDiv(top, bottom))


def _divide_by_constant(terms: Terms, divisor: int) -> Dim:
    if divisor < 0:
        return _divide_by_constant(_terms.negate(terms), -divisor)
    if all(c % divisor == 0 for c in terms.values()):
        return from_terms({atoms: c // divisor for atoms, c in terms.items()})
    whole = {atoms: c // divisor for atoms, c in terms.items() if not atoms or c % divisor == 0}
    rest = _terms.combine(terms, 1, whole, -divisor)
    outside = from_terms({atoms: c for atoms, c in whole.items() if c})
    low, high = _terms.interval(rest, _own_bounds)
    if low > -INF and high < INF and low // divisor == high // divisor:
        return outside + int(low // divisor)
    if _terms.leading(rest) < 0:
        return outside - _divide_by_constant(_terms.combine(rest, -1, {(): divisor - 1}, 1), divisor)
    if (gcd := math.gcd(_terms.content(rest), divisor)) > 1:
        return outside + _divide_by_constant({atoms: c // gcd for atoms, c in rest.items()}, divisor // gcd)
    nested = [(atom, len(atoms), c) for atoms, c in rest.items() for atom in atoms if isinstance(atom, FloorDiv)]
    if len(nested) == 1 and nested[0][1:] == (1, 1) and (inner := nested[0][0].operands[1].value):
        # (x//a + y)//b == (x + a*y)//(a*b)
        del rest[nested[0][0],]
        merged = _terms.combine(nested[0][0].operands[0].terms, 1, rest, inner)
        return outside + _divide_by_constant(merged, inner * divisor)
    return outside + from_atom(FloorDiv(from_terms(rest), static_dim(divisor)))


def _flatten(kind: type[Function], operands: Iterable[Dim | int]) -> list[Dim]:
    flat: dict[Dim, None] = {}
    for operand in _reconciled(*map(as_dim, operands)):
        atom = operand.as_atom()
        flat.update(dict.fromkeys(atom.operands if isinstance(atom, kind) else [operand]))
    return list(flat)


def _node(kind: type[Function], operands: list[Dim]) -> Dim:
    return operands[0] if len(operands) == 1 else from_atom(kind(*sorted(operands, key=Dim._order)))


def extreme(kind: type[Function], operands: Iterable[Dim | int], never_less: Callable[[Dim, Dim], bool]) -> Dim:
    """A min or max without the operands that `never_less` shows cannot win."""
    kept: list[Dim] = []
    loses = never_less if kind is Min else lambda a, b: never_less(b, a)
    flat = _flatten(kind, operands)
    for operand in sorted(flat, key=lambda d: d.complexity):
        if not any(loses(operand, other) for other in kept):
            kept = [other for other in kept if not loses(other, operand)] + [operand]
        if len(kept) > _MAX_EXTREME:
            pick = min if kind is Min else max
            return _too_complex(pick(d.lower for d in flat), pick(d.upper for d in flat))
    return _node(kind, kept)


def _never_less(a: Dim, b: Dim) -> bool:
    return a.lower >= b.upper or _terms.interval(_terms.combine(a.terms, 1, b.terms, -1), _own_bounds)[0] >= 0


def minimum(*operands: Dim | int) -> Dim:
    """The least of some dims."""
    return extreme(Min, operands, _never_less)


def maximum(*operands: Dim | int) -> Dim:
    """The greatest of some dims."""
    return extreme(Max, operands, _never_less)


def broadcast(*operands: Dim | int) -> Dim:
    """The size that these broadcast to, given that they do."""
    flat = [operand for operand in _flatten(Broadcast, operands) if operand != 1] or [ONE]
    decided = [operand for operand in flat if operand.lower > 1 or operand.upper < 1]
    if decided:
        return min(decided, key=lambda d: (d.value is None, d.complexity))
    return _node(Broadcast, flat) if len(flat) <= MAX_BROADCAST else _too_complex(0, INF)


def product(dims: Iterable[Dim | int]) -> Dim:
    constant, result = 1, ONE
    for dim in map(as_dim, dims):
        if dim.value is None:
            result = dim if result is ONE else result * dim
        else:
            constant *= dim.value
    return result if constant == 1 else result * constant


def total(dims: Iterable[Dim | int]) -> Dim:
    return reduce(operator.add, dims, ZERO)


BUILDERS: dict[type, Callable[..., Dim]] = {
    FloorDiv: lambda a, b: a // b if b else ZERO,
    Min: minimum,
    Max: maximum,
    Broadcast: broadcast,
}


def map_atoms(dim: Dim, change: Callable[[Atom], Dim]) -> Dim:
    changed = [([change(atom) for atom in atoms], atoms, c) for atoms, c in dim.terms.items()]
    if all(new.as_atom() is old for news, olds, _ in changed for new, old in zip(news, olds)):
        return dim
    return total(product(news) * c for news, _, c in changed)


def replace_symbols(dim: Dim, replacements: Mapping[Symbol, Dim]) -> Dim:
    if dim.variables.isdisjoint(replacements):
        return dim

    def change(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return replacements.get(atom, from_atom(atom))
        return BUILDERS[type(atom)](*(replace_symbols(operand, replacements) for operand in atom.operands))

    return map_atoms(dim, change)


def values_by_symbol(symbols: Iterable[Symbol], sizes: Mapping[str, _T]) -> dict[Symbol, _T]:
    return {s: sizes[s.name] for s in symbols if s.name in sizes and s.origin is not Origin.UNKNOWN}


def evaluate_dim(dim: Dim, values: Mapping[Symbol, Numbers]) -> Numbers:
    """The dim at integers, or at arrays of them. Division by 0 gives 0: a condition guards each real one."""
    result: Numbers = 0
    for atoms, c in dim.terms.items():
        term: Numbers = c
        for atom in atoms:
            if isinstance(atom, Symbol):
                term = term * values[atom]
            else:
                term = term * apply_function(atom, [evaluate_dim(operand, values) for operand in atom.operands])
        result = result + term
    return result


def apply_function(atom: Atom, operands: list[Numbers]) -> Numbers:
    # Masks in place of branches serve arrays too, and Python's unbounded integers never become int64.
    a, *others = operands
    for b in others:
        if isinstance(atom, FloorDiv):
            a = a // b if atom.operands[1].value else a // (b + (b == 0)) * (b != 0)
        else:
            takes_b = b < a if isinstance(atom, Min) else b > a if isinstance(atom, Max) else a == 1
            a = a + (b - a) * takes_b
    return a
