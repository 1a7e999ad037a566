"""`Condition`, a statement about sizes such as `H % 32 == 0 and W >= 8`.

A condition is either a comparison of one dim with 0, or an `and` or `or` of other conditions. The constructors keep it
in a normal form: `2*H >= 7` is stored as `H - 4 >= 0`, `N*H == 0` as `H == 0 or N == 0`, and anything that the dims'
own bounds settle as one of the constants `TRUE` and `FALSE`, which can be tested for with `is`. Deciding a condition
from other conditions is the job of `opgraph.dims.facts`.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, reduce, singledispatch

import sympy

from opgraph.arguments import describe
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.expr import (
    CACHE_SIZE,
    ONE,
    ZERO,
    Dim,
    FloorDiv,
    IntegerLike,
    Max,
    Min,
    Numbers,
    as_dim,
    difference,
    evaluate_dim,
    from_atom,
    from_terms,
    integers_by_symbol,
    maximum,
    minimum,
    product,
    replace_symbols,
)
from opgraph.dims.keys import SymbolLike
from opgraph.dims.polynomial import (
    Monomial,
    Terms,
    coefficient_gcd,
    floor_coefficients,
    leading_coefficient,
    multiply,
    negate,
    variable_factors,
    weighted_sum,
)
from opgraph.dims.printer import format_terms
from opgraph.errors import ArgumentTypeError, InputTypeError

MAX_CONDITION_PARTS = 64
"""The greatest `Condition.complexity` that inference is willing to work with."""


class ConditionKind(enum.Enum):
    """How a condition compares its dim with 0, or how it joins its parts. Each value is the Python operator."""

    GE = ">="
    EQ = "=="
    NE = "!="
    ALL = "and"
    ANY = "or"


COMPOUND_KINDS = (ConditionKind.ALL, ConditionKind.ANY)


class Condition:
    """A statement about sizes. Make one with `equal`, `at_least` or `divisible`; combine with `&`, `|` and `~`.

    A condition that depends on the sizes has no truth value, so `if condition:` raises an error. Use `evaluate` to test
    it at given sizes, or `prove` to test it at all sizes.

    Attributes:
        kind: The comparison (`>=`, `==` or `!=`) or the connective (`and` or `or`).
        dim: For a comparison, the dim that is compared with 0.
        parts: For a connective, the conditions that it joins. An empty `and` is true, and an empty `or` is false.
        variables: The `Symbol` objects in the condition, including anonymous ones.
        complexity: The number of comparisons and connectives in the condition.

    Example:
        >>> H = og.symbol("H")
        >>> fits = og.dims.divisible(H, 8) & og.dims.at_least(H, 16)
        >>> fits
        H % 8 == 0 and H >= 16
        >>> fits.evaluate({"H": 20})
        False
    """

    __slots__ = ("_hash", "complexity", "dim", "kind", "parts", "variables")

    def __init__(self, _kind: ConditionKind, _dim: Dim = ZERO, _parts: tuple[Condition, ...] = ()) -> None:
        self.kind, self.dim, self.parts = _kind, _dim, _parts
        self.variables: frozenset[Symbol] = _dim.variables
        self.complexity: int = 1
        for part in _parts:
            self.variables |= part.variables
            self.complexity += part.complexity
        self._hash = hash((_kind._value_, _dim, _parts))

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the symbols in the condition."""
        return self.dim.symbols.union(*(part.symbols for part in self.parts))

    def evaluate(self, sizes: Mapping[SymbolLike, IntegerLike]) -> bool | None:
        """Return whether the condition holds at some sizes.

        Args:
            sizes: A size for each symbol. A key is a name, a sympy symbol or a dim that is one symbol.

        Returns:
            True or False, or None if the answer depends on a symbol that is missing from `sizes`.
        """
        if self.kind in COMPOUND_KINDS:
            return combine_answers(self.kind, (part.evaluate(sizes) for part in self.parts))
        values = integers_by_symbol(self.variables, sizes)
        return bool(evaluate_condition(self, values)) if len(values) == len(self.variables) else None

    def to_sympy(self) -> sympy.logic.boolalg.Boolean:
        """Return a sympy relation, or an `And` or `Or` of them, over the same symbols as `Dim.to_sympy` uses."""
        if self.kind in COMPOUND_KINDS:
            join = sympy.And if self.kind is ConditionKind.ALL else sympy.Or
            return join(*(part.to_sympy() for part in self.parts))
        left, right = comparison_sides(self)
        if left.is_static and self.kind is ConditionKind.GE:  # `H <= 64` reads better than `0 >= H - 64`.
            constant = self.dim.terms.get((), 0)
            return sympy.Le((constant - self.dim).to_sympy(), constant)
        return sympy.Rel(left.to_sympy(), right.to_sympy(), self.kind.value)

    _sympy_ = to_sympy  # `sympy.sympify` looks for a method of this name.

    def __bool__(self) -> bool:
        if self.parts or self.kind not in COMPOUND_KINDS:
            advice = "combine conditions with &, | and ~, and ask ctx.decide, match.proves or dims.prove"
            raise InputTypeError(f"{self} depends on the sizes, so it is neither true nor false; {advice}")
        return self.kind is ConditionKind.ALL

    def __and__(self, other: Condition | sympy.Basic) -> Condition:
        return all_of([self, as_condition(other)])

    def __or__(self, other: Condition | sympy.Basic) -> Condition:
        return any_of([self, as_condition(other)])

    def __invert__(self) -> Condition:
        if self.kind is ConditionKind.GE:
            return at_least(-1, self.dim)
        if self.kind is ConditionKind.EQ:
            return Condition(ConditionKind.NE, self.dim)
        if self.kind is ConditionKind.NE:
            return Condition(ConditionKind.EQ, self.dim)
        negated_parts = (~part for part in self.parts)
        return any_of(negated_parts) if self.kind is ConditionKind.ALL else all_of(negated_parts)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Condition)
            and (self._hash, self.kind, self.dim, self.parts) == (other._hash, other.kind, other.dim, other.parts)
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (self.kind, self.dim, self.parts)

    def __repr__(self) -> str:
        if self.kind not in COMPOUND_KINDS:
            return _format_divisibility(self) or _format_comparison(self)
        if not self.parts:
            return "True" if self.kind is ConditionKind.ALL else "False"
        texts = [f"({part})" if part.parts else str(part) for part in self.parts]
        return f" {self.kind.value} ".join(texts)


TRUE, FALSE = Condition(ConditionKind.ALL), Condition(ConditionKind.ANY)


def _unpickle(kind: ConditionKind, dim: Dim, parts: tuple[Condition, ...]) -> Condition:
    # Going through `join_conditions` keeps `TRUE` and `FALSE` unique.
    return join_conditions(kind, parts) if kind in COMPOUND_KINDS else Condition(kind, dim)


# Printing.


def comparison_sides(comparison: Condition) -> tuple[Dim, Dim]:
    """Return a comparison's two sides, such as `(H, W + 2)` for `H - W - 2 >= 0`.

    The variable terms with a positive coefficient go on the left. The others, and the constant, go on the right.
    """
    terms = comparison.dim.terms
    left = {atoms: coeff for atoms, coeff in terms.items() if coeff > 0 and atoms}
    return from_terms(left), from_terms(weighted_sum(left, 1, terms, -1))


def _format_divisibility(comparison: Condition) -> str | None:
    """Return `H % 4 == 0` for `H - 4*(H//4) == 0`, and likewise for `!=`. Return None for any other form."""
    if comparison.kind is ConditionKind.GE:
        return None
    terms = comparison.dim.terms
    for atoms, coeff in terms.items():
        if len(atoms) == 1 and isinstance(atoms[0], FloorDiv):
            numerator, denominator = atoms[0].operands
            remainder = weighted_sum(numerator.terms, 1, multiply(denominator.terms, {atoms: 1}), -1)
            if denominator.value and remainder == (terms if coeff < 0 else negate(terms)):
                numerator_text = format_terms(numerator.terms)
                if numerator.as_atom() is None:
                    numerator_text = f"({numerator_text})"
                return f"{numerator_text} % {denominator} {comparison.kind.value} 0"
    return None


def _format_comparison(comparison: Condition) -> str:
    """Return a comparison with its terms on the side where they are positive, and the constant on the right."""
    terms = comparison.dim.terms
    left = {atoms: coeff for atoms, coeff in terms.items() if coeff > 0 and atoms}
    right = {atoms: -coeff for atoms, coeff in terms.items() if coeff < 0 and atoms}
    relation, constant = comparison.kind.value, terms.get((), 0)
    is_right_shorter = 0 < len(right) < len(left)
    if not left or is_right_shorter:
        # `H <= 64` reads better than `0 >= H - 64`, and `T == A + B` better than `A + B == T`.
        left, right = right, left
        relation, constant = relation.replace(">", "<"), -constant
    return f"{format_terms(left)} {relation} {format_terms(weighted_sum(right, 1, {(): constant}, -1))}"


# Constructors.


def as_condition(value: Condition | sympy.Basic) -> Condition:
    """Return a condition as it is, and a sympy relation as a condition."""
    return value if type(value) is Condition else convert_to_condition(value)


@singledispatch
def convert_to_condition(value: object) -> Condition:
    """Refuse what is no condition. `opgraph.dims.from_sympy`, which builds on this module, registers sympy's types."""
    advice = "og.dims.equal(a, b), og.dims.at_least(a, b) or sympy.Eq(a, b)"
    if isinstance(value, bool):
        raise ArgumentTypeError(f"expected a condition, found {value}: `==` compares formulas at once; write {advice}")
    raise ArgumentTypeError(f"expected a condition, found {describe(value)}; write {advice}")


def join_conditions(kind: ConditionKind, conditions: Iterable[Condition]) -> Condition:
    """Return the `and` or the `or` of some conditions, flattened, and without duplicates or constants."""
    neutral, absorbing = (TRUE, FALSE) if kind is ConditionKind.ALL else (FALSE, TRUE)
    parts: dict[Condition, None] = {}
    for condition in conditions:
        if condition is absorbing:
            return absorbing
        if condition.kind is not kind:
            parts[condition] = None
        elif condition.parts:
            parts.update(dict.fromkeys(condition.parts))
    if len(parts) > 1:
        return Condition(kind, ZERO, tuple(parts))
    return next(iter(parts), neutral)


def all_of(conditions: Iterable[Condition]) -> Condition:
    """Return the condition that all of these hold."""
    return join_conditions(ConditionKind.ALL, conditions)


def any_of(conditions: Iterable[Condition]) -> Condition:
    """Return the condition that at least one of these holds."""
    return join_conditions(ConditionKind.ANY, conditions)


def at_least(a: IntegerLike, b: IntegerLike) -> Condition:
    """Return the condition `a >= b`.

    Example:
        >>> og.dims.at_least(og.symbol("H") // 2, 4)
        H >= 8
    """
    a, b = as_dim(a), as_dim(b)
    if a.lower >= b.upper:
        return TRUE
    return FALSE if a.upper < b.lower else _at_least(a, b)


@lru_cache(CACHE_SIZE)
def _at_least(a: Dim, b: Dim) -> Condition:
    terms = difference(a, b)
    # Over the integers, the constant may be rounded down: 2*H - 7 >= 0 is H - 4 >= 0.
    terms = floor_coefficients(terms, coefficient_gcd(terms) or 1)
    variable_terms = [(atoms, coeff) for atoms, coeff in terms.items() if atoms]
    if len(variable_terms) == 1:
        ((atoms, sign),) = variable_terms
        unwrapped = _unwrap_inequality(atoms, sign, terms.get((), 0))
        if unwrapped is not None:
            return unwrapped
    dim = from_terms(terms)
    if dim.lower >= 0:
        return TRUE
    return FALSE if dim.upper < 0 else Condition(ConditionKind.GE, dim)


def _unwrap_inequality(atoms: Monomial, sign: int, constant: int) -> Condition | None:
    """Restate `sign*atoms + constant >= 0` in terms of operands or factors, or return None. `sign` is 1 or -1."""
    if len(atoms) > 1:
        # A product of sizes is at least 1 exactly if each of them is, and otherwise at most 0.
        if (sign, constant) not in ((1, -1), (-1, 0)) or any(atom.lower < 0 for atom in atoms):
            return None
        all_positive = all_of(at_least(from_atom(atom), 1) for atom in atoms)
        return all_positive if sign > 0 else ~all_positive
    (atom,) = atoms
    if isinstance(atom, FloorDiv):
        # H//4 >= 2 is H >= 8, and H//4 <= 2 is H <= 11.
        numerator, divisor = atom.operands[0], atom.operands[1].value
        if divisor:
            if sign > 0:
                return at_least(numerator, -constant * divisor)
            return at_least((constant + 1) * divisor - 1, numerator)
    if isinstance(atom, Min | Max):
        # min(a, b) >= 3 needs both operands to be at least 3, while min(a, b) <= 3 needs only one to be at most 3.
        needs_every_operand = isinstance(atom, Min) == (sign > 0)
        join = all_of if needs_every_operand else any_of
        return join(at_least(operand * sign, -constant) for operand in atom.operands)
    return None


def equal(a: IntegerLike, b: IntegerLike) -> Condition:
    """Return the condition `a == b`.

    Example:
        >>> og.dims.equal(2 * og.symbol("H") + 2, 10)
        H == 4
    """
    a, b = as_dim(a), as_dim(b)
    if a == b:
        return TRUE
    return FALSE if a.upper < b.lower or b.upper < a.lower else _equal(a, b)


@lru_cache(CACHE_SIZE)
def _equal(a: Dim, b: Dim) -> Condition:
    terms = difference(a, b)
    return any_of(map(_is_zero, variable_factors(terms))) if terms else TRUE


def _is_zero(terms: Terms) -> Condition:
    """Return `terms == 0`, for a nonzero polynomial, with coprime coefficients of which the first is positive."""
    gcd = coefficient_gcd(terms)
    if not gcd or terms.get((), 0) % gcd:
        return FALSE  # The polynomial is a constant, or has no integer root, like 2*H + 1.
    divisor = gcd if leading_coefficient(terms) > 0 else -gcd
    dim = from_terms(floor_coefficients(terms, divisor))
    return FALSE if dim.lower > 0 or dim.upper < 0 else Condition(ConditionKind.EQ, dim)


def divisible(a: IntegerLike, b: IntegerLike) -> Condition:
    """Return the condition `a % b == 0`. The divisor `b` must not be 0.

    Example:
        >>> og.dims.divisible(2 * og.symbol("H"), 8)
        H % 4 == 0
    """
    return equal(as_dim(a) % as_dim(b), 0)


def declared_condition(symbol: Symbol) -> Condition:
    """Return what a named symbol's bounds and parity say, as a condition on the `unrestricted` symbol."""
    size = from_atom(symbol.unrestricted())
    condition = at_least(size, int(symbol.lower))
    if symbol.upper < INF:
        condition &= at_least(int(symbol.upper), size)
    return condition if symbol.parity is None else condition & divisible(size + symbol.parity, 2)


def compare_to_zero(kind: ConditionKind, dim: Dim) -> Condition:
    """Return `dim >= 0`, `dim == 0` or `dim != 0` in normal form, as `kind` says."""
    if kind is ConditionKind.GE:
        return at_least(dim, 0)
    return equal(dim, 0) if kind is ConditionKind.EQ else ~equal(dim, 0)


# Taking conditions apart, transforming them and evaluating them.


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    """Return the parts of an `and`, or else just the condition itself."""
    return condition.parts if condition.kind is ConditionKind.ALL else (condition,)


def disjuncts(condition: Condition) -> tuple[Condition, ...]:
    """Return the parts of an `or`, or else just the condition itself."""
    return condition.parts if condition.kind is ConditionKind.ANY else (condition,)


def compared_dims(condition: Condition) -> Iterator[Dim]:
    """Yield the dim of each comparison in the condition."""
    if condition.kind in COMPOUND_KINDS:
        for part in condition.parts:
            yield from compared_dims(part)
    else:
        yield condition.dim


def map_compared_dims(condition: Condition, transform: Callable[[Dim], Dim]) -> Condition:
    """Return the condition with `transform` applied to the dim of each comparison, in normal form."""
    if condition.kind in COMPOUND_KINDS:
        return join_conditions(condition.kind, (map_compared_dims(part, transform) for part in condition.parts))
    dim = transform(condition.dim)
    return condition if dim is condition.dim else compare_to_zero(condition.kind, dim)


def substitute(condition: Condition, replacements: Mapping[Symbol, Dim]) -> Condition:
    """Return the condition with some symbols replaced."""
    if condition.variables.isdisjoint(replacements):
        return condition
    return map_compared_dims(condition, lambda dim: replace_symbols(dim, replacements))


def indicator(condition: Condition) -> Dim:
    """Return a dim that is 1 where the condition holds, and 0 elsewhere."""
    if condition.kind is ConditionKind.ALL:
        return product(map(indicator, condition.parts))
    if condition.kind in (ConditionKind.ANY, ConditionKind.EQ):
        return ONE - indicator(~condition)
    dim = condition.dim
    positive_if_true = maximum(dim + 1, 0) if condition.kind is ConditionKind.GE else maximum(dim, -dim)
    return minimum(positive_if_true, 1)


def evaluate_condition(condition: Condition, values: Mapping[Symbol, Numbers]) -> Numbers:
    """Return whether the condition holds, given an integer for every symbol. Arrays of integers give an array."""
    if condition.kind in COMPOUND_KINDS:
        answers = (evaluate_condition(part, values) for part in condition.parts)
        if condition.kind is ConditionKind.ALL:
            return reduce(operator.and_, answers, True)
        return reduce(operator.or_, answers, False)
    value = evaluate_dim(condition.dim, values)
    if condition.kind is ConditionKind.GE:
        return value >= 0
    return value == 0 if condition.kind is ConditionKind.EQ else value != 0


def combine_answers(kind: ConditionKind, answers: Iterable[bool | None]) -> bool | None:
    """Return the three-valued `and` or `or` of some answers, in which None means unknown."""
    decisive = kind is ConditionKind.ANY  # One True decides an `or`, and one False an `and`.
    result: bool | None = not decisive
    for answer in answers:
        if answer is decisive:
            return decisive
        if answer is None:
            result = None
    return result
