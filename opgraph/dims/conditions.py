"""Statements about dims, in a normal form."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, reduce

import sympy

from opgraph.dims import algebra, polynomial as _terms
from opgraph.dims.atoms import FloorDiv, Max, Min, Symbol
from opgraph.dims.expr import (
    CACHE_SIZE,
    ONE,
    ZERO,
    Dim,
    Numbers,
    as_dim,
    difference,
    evaluate_dim,
    from_atom,
    from_terms,
    maximum,
    minimum,
    product,
    replace_symbols,
    values_by_symbol as _values_of,
)
from opgraph.dims.polynomial import Terms
from opgraph.dims.printer import format_terms
from opgraph.errors import InputTypeError

MAX_CONDITION_PARTS = 64


class ConditionKind(enum.Enum):
    GE = ">="
    EQ = "=="
    NE = "!="
    ALL = "and"
    ANY = "or"


class Condition:
    """A statement about sizes. Make one with `equal`, `at_least` or `divisible`; combine with `&`, `|` and `~`."""

    __slots__ = ("_hash", "complexity", "dim", "kind", "parts", "variables")

    def __init__(self, _kind: ConditionKind, _dim: Dim = ZERO, _parts: tuple[Condition, ...] = ()) -> None:
        self.kind, self.dim, self.parts = _kind, _dim, _parts  # a comparison is `dim kind 0`
        self.variables: frozenset[Symbol] = _dim.variables
        self.complexity: int = 1
        for part in _parts:
            self.variables |= part.variables
            self.complexity += part.complexity
        self._hash = hash((_kind._value_, _dim, _parts))

    @property
    def symbols(self) -> frozenset[str]:
        """Names of the symbols that it speaks of."""
        return self.dim.symbols.union(*(part.symbols for part in self.parts))

    def evaluate(self, sizes: Mapping[str, int]) -> bool | None:
        """Whether it holds at these sizes; None if that depends on a missing symbol."""
        if self.kind in (ConditionKind.ALL, ConditionKind.ANY):
            return connect(self.kind, (part.evaluate(sizes) for part in self.parts))
        values = _values_of(self.variables, sizes)
        return bool(evaluate_condition(self, values)) if len(values) == len(self.variables) else None

    def to_sympy(self) -> sympy.logic.boolalg.Boolean:
        """A sympy relation, or an `And` or `Or` of them, over the symbols of `Dim.to_sympy`."""
        if self.kind in (ConditionKind.ALL, ConditionKind.ANY):
            join = sympy.And if self.kind is ConditionKind.ALL else sympy.Or
            return join(*(part.to_sympy() for part in self.parts))
        left, right = sides(self.dim.terms)
        return sympy.Rel(from_terms(left).to_sympy(), from_terms(right).to_sympy(), self.kind.value)

    _sympy_ = to_sympy

    def __bool__(self) -> bool:
        if self.parts or self.kind not in (ConditionKind.ALL, ConditionKind.ANY):
            advice = "combine conditions with &, | and ~, and ask ctx.decide, match.proves or dims.prove"
            raise InputTypeError(f"{self} depends on the sizes, so it is neither true nor false; {advice}")
        return self.kind is ConditionKind.ALL

    def __and__(self, other: Condition) -> Condition:
        return all_of([self, other])

    def __or__(self, other: Condition) -> Condition:
        return any_of([self, other])

    def __invert__(self) -> Condition:
        if self.kind is ConditionKind.GE:
            return at_least(-1, self.dim)
        if self.kind in (ConditionKind.EQ, ConditionKind.NE):
            return Condition(ConditionKind.NE if self.kind is ConditionKind.EQ else ConditionKind.EQ, self.dim)
        return (any_of if self.kind is ConditionKind.ALL else all_of)(~part for part in self.parts)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Condition)
            and (self._hash, self.kind, self.dim, self.parts) == (other._hash, other.kind, other.dim, other.parts)
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (self.kind, self.dim, self.parts)

    def __repr__(self) -> str:
        if self.kind in (ConditionKind.ALL, ConditionKind.ANY):
            texts = [f"({part})" if part.parts else str(part) for part in self.parts]
            return f" {self.kind.value} ".join(texts) or str(self.kind is ConditionKind.ALL)
        return _comparison_text(self.kind, self.dim.terms)


TRUE, FALSE = Condition(ConditionKind.ALL), Condition(ConditionKind.ANY)


def _restore(kind: ConditionKind, dim: Dim, parts: tuple[Condition, ...]) -> Condition:
    return _join(kind, parts) if kind in (ConditionKind.ALL, ConditionKind.ANY) else Condition(kind, dim)


def sides(terms: Terms) -> tuple[Terms, Terms]:
    """`(left, right)` with `terms == left - right`, and no negative multiple of a symbol in either."""
    left = {atoms: c for atoms, c in terms.items() if c > 0 and atoms}
    return left, _terms.combine(left, 1, terms, -1)


def _comparison_text(kind: ConditionKind, terms: Terms) -> str:
    if kind is not ConditionKind.GE:
        for atoms, c in terms.items():
            if atoms and isinstance(atoms[0], FloorDiv) and len(atoms) == 1:
                top, bottom = atoms[0].operands
                remainder = _terms.combine(top.terms, 1, _terms.multiply(bottom.terms, {atoms: 1}), -1)
                if bottom.value and remainder == (terms if c < 0 else _terms.negate(terms)):
                    text = format_terms(top.terms)
                    return f"{text if top.as_atom() else f'({text})'} % {bottom} {kind.value} 0"
    left = {atoms: c for atoms, c in terms.items() if c > 0 and atoms}
    right = {atoms: -c for atoms, c in terms.items() if c < 0 and atoms}
    sign, constant = kind.value, terms.get((), 0)
    if not left or 0 < len(right) < len(left):
        left, right, constant, sign = right, left, -constant, sign.replace(">", "<")
    return f"{format_terms(left)} {sign} {format_terms(_terms.combine(right, 1, {(): constant}, -1))}"


def connect(kind: ConditionKind, answers: Iterable[bool | None]) -> bool | None:
    """Three-valued `and` or `or`."""
    decisive = kind is ConditionKind.ANY
    result: bool | None = not decisive
    for answer in answers:
        if answer is decisive:
            return decisive
        if answer is None:
            result = None
    return result


def evaluate_condition(condition: Condition, values: Mapping[Symbol, Numbers]) -> Numbers:
    """The condition at integers, or at arrays of them."""
    if condition.kind in (ConditionKind.ALL, ConditionKind.ANY):
        every = condition.kind is ConditionKind.ALL
        return reduce(
            operator.and_ if every else operator.or_, (evaluate_condition(p, values) for p in condition.parts), every
        )
    value = evaluate_dim(condition.dim, values)
    return (
        value >= 0
        if condition.kind is ConditionKind.GE
        else value == 0
        if condition.kind is ConditionKind.EQ
        else value != 0
    )


def _join(kind: ConditionKind, conditions: Iterable[Condition]) -> Condition:
    neutral, decisive = (TRUE, FALSE) if kind is ConditionKind.ALL else (FALSE, TRUE)
    parts: dict[Condition, None] = {}
    for condition in conditions:
        if condition is decisive:
            return decisive
        if condition.kind is not kind:
            parts[condition] = None
        elif condition.parts:
            parts.update(dict.fromkeys(condition.parts))
    return Condition(kind, ZERO, tuple(parts)) if len(parts) > 1 else next(iter(parts), neutral)


def all_of(conditions: Iterable[Condition]) -> Condition:
    return _join(ConditionKind.ALL, conditions)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _join(ConditionKind.ANY, conditions)


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    return condition.parts if condition.kind is ConditionKind.ALL else (condition,)


def at_least(a: Dim | int, b: Dim | int) -> Condition:
    """`a >= b`."""
    a, b = as_dim(a), as_dim(b)
    if a.lower >= b.upper:
        return TRUE
    return FALSE if a.upper < b.lower else _at_least(a, b)


@lru_cache(CACHE_SIZE)
def _at_least(a: Dim, b: Dim) -> Condition:
    terms = difference(a, b)
    gcd = _terms.content(terms) or 1
    terms = {atoms: c // gcd for atoms, c in terms.items() if c // gcd}
    constant = terms.get((), 0)
    variable = [(atoms, c) for atoms, c in terms.items() if atoms]
    if len(variable) == 1:
        ((atoms, sign),) = variable
        first = atoms[0]
        if len(atoms) == 1 and isinstance(first, FloorDiv) and (divisor := first.operands[1].value):
            top = first.operands[0]
            return at_least(top, -constant * divisor) if sign > 0 else at_least((constant + 1) * divisor - 1, top)
        if len(atoms) == 1 and isinstance(first, Min | Max):
            join = all_of if isinstance(first, Min) == (sign > 0) else any_of
            return join(at_least(operand * sign, -constant) for operand in first.operands)
        if len(atoms) > 1 and all(atom.lower >= 0 for atom in atoms) and (sign, constant) in ((1, -1), (-1, 0)):
            positive = all_of(at_least(from_atom(atom), 1) for atom in atoms)
            return positive if sign > 0 else ~positive
    dim = from_terms(terms)
    return TRUE if dim.lower >= 0 else FALSE if dim.upper < 0 else Condition(ConditionKind.GE, dim)


def equal(a: Dim | int, b: Dim | int) -> Condition:
    """`a == b`."""
    a, b = as_dim(a), as_dim(b)
    if a == b:
        return TRUE
    return FALSE if a.upper < b.lower or b.upper < a.lower else _equal(a, b)


@lru_cache(CACHE_SIZE)
def _equal(a: Dim, b: Dim) -> Condition:
    terms = difference(a, b)
    return any_of(map(_is_zero, algebra.factors(terms))) if terms else TRUE


def _is_zero(terms: Terms) -> Condition:
    gcd = _terms.content(terms)
    if not gcd or terms.get((), 0) % gcd:
        return FALSE
    gcd *= 1 if _terms.leading(terms) > 0 else -1
    terms = {atoms: c // gcd for atoms, c in terms.items()}
    dim = from_terms(terms)
    return FALSE if dim.lower > 0 or dim.upper < 0 else Condition(ConditionKind.EQ, dim)


def divisible(a: Dim | int, b: Dim | int) -> Condition:
    """`a % b == 0`, for `b` other than 0."""
    return equal(as_dim(a) % b, 0)


def compare_to_zero(kind: ConditionKind, dim: Dim) -> Condition:
    """`dim >= 0`, `dim == 0` or `dim != 0`."""
    if kind is ConditionKind.GE:
        return at_least(dim, 0)
    return equal(dim, 0) if kind is ConditionKind.EQ else ~equal(dim, 0)


def compared_dims(condition: Condition) -> Iterator[Dim]:
    """What each comparison holds against 0."""
    if condition.kind in (ConditionKind.ALL, ConditionKind.ANY):
        for part in condition.parts:
            yield from compared_dims(part)
    else:
        yield condition.dim


def map_sides(condition: Condition, change: Callable[[Dim], Dim]) -> Condition:
    if condition.kind in (ConditionKind.ALL, ConditionKind.ANY):
        return _join(condition.kind, (map_sides(part, change) for part in condition.parts))
    dim = change(condition.dim)
    return condition if dim is condition.dim else compare_to_zero(condition.kind, dim)


def substitute(condition: Condition, replacements: Mapping[Symbol, Dim]) -> Condition:
    if condition.variables.isdisjoint(replacements):
        return condition
    return map_sides(condition, lambda dim: replace_symbols(dim, replacements))


def indicator(condition: Condition) -> Dim:
    """1 where the condition holds, 0 elsewhere."""
    if condition.kind is ConditionKind.ALL:
        return product(map(indicator, condition.parts))
    if condition.kind in (ConditionKind.ANY, ConditionKind.EQ):
        return ONE - indicator(~condition)
    dim = condition.dim
    return minimum(maximum(dim + 1, 0) if condition.kind is ConditionKind.GE else maximum(dim, -dim), 1)
