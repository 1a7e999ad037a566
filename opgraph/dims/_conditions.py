"""Statements about dims, in a normal form."""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any

from . import _terms
from ._atoms import FloorDiv, Max, Min, Symbol
from ._dim import CACHE_SIZE, ONE, ZERO, Dim, compute, from_terms, maximum, minimum, of_atom, product, replace, wrap
from ._dim import values_of as _values_of
from ._printing import terms_text
from ._terms import Terms

MAX_PARTS = 64


class Kind(enum.Enum):
    GE = ">="
    EQ = "=="
    NE = "!="
    ALL = "and"
    ANY = "or"


class Condition:
    """A statement about sizes. Make one with `equal`, `at_least` or `divisible`; combine with `&`, `|` and `~`."""

    __slots__ = ("_dim", "_hash", "_kind", "_parts", "_size", "_symbols")

    def __init__(self, _kind: Kind, _dim: Dim = ZERO, _parts: tuple[Condition, ...] = ()) -> None:
        self._kind, self._dim, self._parts = _kind, _dim, _parts  # a comparison is `_dim _kind 0`
        self._symbols: frozenset[Symbol] = _dim._symbols.union(*(part._symbols for part in _parts))
        self._size: int = 1 + sum(part._size for part in _parts)
        self._hash = hash((_kind.value, _dim, _parts))

    @property
    def symbols(self) -> frozenset[str]:
        """Names of the symbols that it speaks of."""
        return self._dim.symbols.union(*(part.symbols for part in self._parts))

    def evaluate(self, sizes: Mapping[str, int]) -> bool | None:
        """Whether it holds at these sizes; None if that depends on a missing symbol."""
        if self._kind in (Kind.ALL, Kind.ANY):
            return connect(self._kind, (part.evaluate(sizes) for part in self._parts))
        values = _values_of(self._symbols, sizes)
        return bool(holds(self, values)) if len(values) == len(self._symbols) else None

    def __and__(self, other: Condition) -> Condition:
        return all_of([self, other])

    def __or__(self, other: Condition) -> Condition:
        return any_of([self, other])

    def __invert__(self) -> Condition:
        if self._kind is Kind.GE:
            return at_least(-1, self._dim)
        if self._kind in (Kind.EQ, Kind.NE):
            return Condition(Kind.NE if self._kind is Kind.EQ else Kind.EQ, self._dim)
        return (any_of if self._kind is Kind.ALL else all_of)(~part for part in self._parts)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Condition)
            and (self._hash, self._kind, self._dim, self._parts) == (other._hash, other._kind, other._dim, other._parts)
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._kind, self._dim, self._parts)

    def __repr__(self) -> str:
        if self._kind in (Kind.ALL, Kind.ANY):
            texts = [f"({part})" if part._parts else str(part) for part in self._parts]
            return f" {self._kind.value} ".join(texts) or str(self._kind is Kind.ALL)
        return _comparison_text(self._kind, self._dim._terms)


TRUE, FALSE = Condition(Kind.ALL), Condition(Kind.ANY)


def _restore(kind: Kind, dim: Dim, parts: tuple[Condition, ...]) -> Condition:
    return _join(kind, parts) if kind in (Kind.ALL, Kind.ANY) else Condition(kind, dim)


def _comparison_text(kind: Kind, terms: Terms) -> str:
    if kind is not Kind.GE:
        for atoms, c in terms.items():
            if atoms and isinstance(atoms[0], FloorDiv) and len(atoms) == 1:
                top, bottom = atoms[0].operands
                remainder = _terms.combine(top._terms, 1, _terms.multiply(bottom._terms, {atoms: 1}), -1)
                if bottom.value and remainder == (terms if c < 0 else _terms.negate(terms)):
                    text = terms_text(top._terms)
                    return f"{text if top._atom() else f'({text})'} % {bottom} {kind.value} 0"
    left = {atoms: c for atoms, c in terms.items() if c > 0 and atoms}
    right = {atoms: -c for atoms, c in terms.items() if c < 0 and atoms}
    sign, constant = kind.value, terms.get((), 0)
    if not left or 0 < len(right) < len(left):
        left, right, constant, sign = right, left, -constant, sign.replace(">", "<")
    return f"{terms_text(left)} {sign} {terms_text(_terms.combine(right, 1, {(): constant}, -1))}"


def connect(kind: Kind, answers: Iterable[bool | None]) -> bool | None:
    """Three-valued `and` or `or`."""
    decisive = kind is Kind.ANY
    result: bool | None = not decisive
    for answer in answers:
        if answer is decisive:
            return decisive
        if answer is None:
            result = None
    return result


def holds(condition: Condition, values: Mapping[Symbol, Any]) -> Any:
    """The condition at integers, or at arrays of them."""
    if condition._kind in (Kind.ALL, Kind.ANY):
        every = condition._kind is Kind.ALL
        return reduce(operator.and_ if every else operator.or_, (holds(p, values) for p in condition._parts), every)
    value = compute(condition._dim, values)
    return value >= 0 if condition._kind is Kind.GE else value == 0 if condition._kind is Kind.EQ else value != 0


def _join(kind: Kind, conditions: Iterable[Condition]) -> Condition:
    neutral, decisive = (TRUE, FALSE) if kind is Kind.ALL else (FALSE, TRUE)
    parts: dict[Condition, None] = {}
    for condition in conditions:
        if condition is decisive:
            return decisive
        parts.update(dict.fromkeys(condition._parts if condition._kind is kind else [condition]))
    return Condition(kind, ZERO, tuple(parts)) if len(parts) > 1 else next(iter(parts), neutral)


def all_of(conditions: Iterable[Condition]) -> Condition:
    return _join(Kind.ALL, conditions)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _join(Kind.ANY, conditions)


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    return condition._parts if condition._kind is Kind.ALL else (condition,)


def at_least(a: Dim | int, b: Dim | int) -> Condition:
    """`a >= b`."""
    a, b = wrap(a), wrap(b)
    if a._lower >= b._upper:
        return TRUE
    return FALSE if a._upper < b._lower else _at_least(a, b)


@lru_cache(CACHE_SIZE)
def _at_least(a: Dim, b: Dim) -> Condition:
    terms = _terms.combine(a._terms, 1, b._terms, -1)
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
            positive = all_of(at_least(of_atom(atom), 1) for atom in atoms)
            return positive if sign > 0 else ~positive
    dim = from_terms(terms)
    return TRUE if dim._lower >= 0 else FALSE if dim._upper < 0 else Condition(Kind.GE, dim)


def equal(a: Dim | int, b: Dim | int) -> Condition:
    """`a == b`."""
    a, b = wrap(a), wrap(b)
    if a == b:
        return TRUE
    return FALSE if a._upper < b._lower or b._upper < a._lower else _equal(a, b)


@lru_cache(CACHE_SIZE)
def _equal(a: Dim, b: Dim) -> Condition:
    terms = _terms.combine(a._terms, 1, b._terms, -1)
    gcd = _terms.content(terms)
    if not gcd or terms.get((), 0) % gcd:
        return FALSE
    gcd *= 1 if _terms.leading(terms) > 0 else -1
    terms = {atoms: c // gcd for atoms, c in terms.items()}
    shared = _terms.common_atom(terms)
    if shared is not None and terms != {(shared,): 1}:
        return equal(of_atom(shared), 0) | equal(from_terms(_terms.split(terms, shared)[0]), 0)
    dim = from_terms(terms)
    return FALSE if dim._lower > 0 or dim._upper < 0 else Condition(Kind.EQ, dim)


def divisible(a: Dim | int, b: Dim | int) -> Condition:
    """`a % b == 0`, for `b` other than 0."""
    return equal(wrap(a) % b, 0)


def substitute(condition: Condition, replacements: Mapping[Symbol, Dim]) -> Condition:
    if condition._symbols.isdisjoint(replacements):
        return condition
    if condition._parts:
        return _join(condition._kind, (substitute(part, replacements) for part in condition._parts))
    dim = replace(condition._dim, replacements)
    if condition._kind is Kind.GE:
        return at_least(dim, 0)
    return equal(dim, 0) if condition._kind is Kind.EQ else ~equal(dim, 0)


def indicator(condition: Condition) -> Dim:
    """1 where the condition holds, 0 elsewhere."""
    if condition._kind is Kind.ALL:
        return product(map(indicator, condition._parts))
    if condition._kind in (Kind.ANY, Kind.EQ):
        return ONE - indicator(~condition)
    dim = condition._dim
    return minimum(maximum(dim + 1, 0) if condition._kind is Kind.GE else maximum(dim, -dim), 1)
