"""The least and the greatest value that a size can have where some facts hold.

A dim's own `lower` and `upper` come from interval arithmetic on its formula. They know nothing of conditions, and they
are loose if a symbol occurs twice. `size_bounds` does better, in three steps.

1. Each relation between symbols passes the bounds of some of its terms on to the others. With `A` from 2 to 6 and `B`
   from 4 to 9, the fact `A == B` gives `A >= 4` and `B <= 6`. That may rule out an alternative in another relation, so
   this is repeated a few times.
2. The formula is bounded from the inside out: first the operands of its functions, and its factors. Where interval
   arithmetic may have lost something, bisection then finds the tightest bounds that can be proved.
3. If a relation has alternatives, such as `A != 1 or B >= 2`, the first two steps are repeated for each of them.

The bounds are always sound. They need not be reached, as the prover is incomplete.

    >>> from opgraph.dims import equal, symbol
    >>> from opgraph.dims.facts import NO_FACTS
    >>> A, B = symbol("A", 2, 6), symbol("B", 4, 9)
    >>> area = (A - 2) * (B - 2)
    >>> area.bounds, size_bounds(NO_FACTS.learn(equal(A, B)), area)
    ((-18, 46), (4, 16))
"""

from collections.abc import Iterator
from functools import lru_cache

from opgraph.dims.atoms import INF, Atom, Bound, Interval, Symbol
from opgraph.dims.conditions import Condition, ConditionKind, any_of, at_least, compare_to_zero
from opgraph.dims.expr import CACHE_SIZE, Broadcast, Dim, Function, from_atom, from_terms, static_dim
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.polynomial import Terms, count_variable_terms, degree, factorize, polynomial_bounds
from opgraph.dims.simplify import simplify_dim

_MAX_ROUNDS = 8  # Two relations can narrow each other by 1 in every round, so the rounds need a limit.
_MAX_SPLIT_RELATIONS = 3
_MAX_ALTERNATIVES = 4
_MAX_SINGLE_TERMS = 32  # Bounding one term of a sum takes a proof about all the others, so longer sums are spared.
_MAX_SIZE = 2**63  # A bound that is missing is not looked for beyond this.


def size_bounds(facts: Facts, size: Dim) -> Interval:
    """Return bounds on the size of an axis, which is never negative, wherever the facts hold."""
    low, high = _bounds_by_cases(_narrow(_facts_about(facts, size.variables)), size)
    if max(low, 0) > high:
        low, high = size.lower, size.upper  # The facts hold nowhere. Reporting that is left to `valid_sizes`.
    return max(low, 0), max(high, 0)


def resolve_anonymous(facts: Facts, size: Dim) -> Dim:
    """Return a number in place of an anonymous size that the facts leave only one value, and any other size as it is.

    A formula of named symbols is kept, since it says more than the number does.
    """
    if size.is_known:
        return size
    # This spares the usual unknown size, which has no upper bound, any proofs.
    _, high = _narrow(_facts_about(facts, size.variables)).bounds(size)
    if high == INF:
        return size
    low, high = size_bounds(facts, size)
    return static_dim(int(low)) if low == high else size


@lru_cache(CACHE_SIZE)
def _facts_about(facts: Facts, symbols: frozenset[Symbol]) -> Facts:
    """Return the facts about some symbols, and about all those that a chain of relations connects to them."""
    while True:
        connected = symbols.union(*(relation.variables for relation in facts.relations if relation.variables & symbols))
        if connected == symbols:
            return facts.restrict_to(symbols)
        symbols = connected


# Narrowing the symbols.


@lru_cache(CACHE_SIZE)
def _narrow(facts: Facts) -> Facts:
    """Return equivalent facts that state outright the bounds which their relations imply."""
    for _ in range(_MAX_ROUNDS):
        previous = facts
        for relation in previous.relations:
            for condition in _consequences(previous, relation):
                facts = facts.merge(NO_FACTS.learn(condition))  # `facts.learn` would skip what it can prove.
        if (facts.sets, facts.relations) == (previous.sets, previous.relations):
            break
    return facts


def _consequences(facts: Facts, relation: Condition) -> Iterator[Condition]:
    """Yield simpler conditions that follow from one of the facts' relations."""
    if relation.kind is ConditionKind.ANY:
        possible = [part for part in relation.parts if not _is_out_of_bounds(facts, part)]
        if len(possible) < len(relation.parts):
            yield any_of(possible)
    elif relation.kind in (ConditionKind.GE, ConditionKind.EQ):
        if relation.dim.is_clamped:  # Later facts may have decided a min, max or broadcast.
            yield compare_to_zero(relation.kind, simplify_dim(facts, relation.dim))
        for part in _parts(relation.dim):
            low, high = facts.bounds(part)
            rest_low, rest_high = _bounds(facts, relation.dim - part)
            if -rest_high > low:
                yield at_least(part, -int(rest_high))
            if relation.kind is ConditionKind.EQ and -rest_low < high:
                yield at_least(-int(rest_low), part)


def _parts(dim: Dim) -> list[Dim]:
    """Return the parts of a sum that are worth bounding: each term, and the sums of terms that have the same sign."""
    terms = {atoms: coeff for atoms, coeff in dim.terms.items() if atoms}
    parts: list[Terms] = [{atoms: coeff} for atoms, coeff in terms.items()]
    if len(parts) > _MAX_SINGLE_TERMS:
        parts = []
    # These are the two sides of a relation such as `A + B == C`.
    parts.append({atoms: coeff for atoms, coeff in terms.items() if coeff > 0})
    parts.append({atoms: coeff for atoms, coeff in terms.items() if coeff < 0})
    return list(dict.fromkeys(from_terms(part) for part in parts if part))


def _is_out_of_bounds(facts: Facts, condition: Condition) -> bool:
    """Return True if the bounds of the dims that a condition compares show it to be false."""
    if condition.kind is ConditionKind.ALL:
        return any(_is_out_of_bounds(facts, part) for part in condition.parts)
    if condition.kind not in (ConditionKind.GE, ConditionKind.EQ):
        return False
    low, high = _structural_bounds(facts, condition.dim)
    return high < 0 or (condition.kind is ConditionKind.EQ and low > 0)


# Bounding a formula.


@lru_cache(CACHE_SIZE)
def _bounds_by_cases(facts: Facts, dim: Dim) -> Interval:
    """Return bounds on a dim, for which the alternatives of some relations are tried one at a time."""
    low, high = _bounds(facts, dim)
    choices = [relation for relation in facts.relations if _is_worth_splitting(relation, dim)]
    for relation in choices[:_MAX_SPLIT_RELATIONS]:
        cases = [_bounds(_narrow(facts.learn(part)), dim) for part in relation.parts]
        low = max(low, min(least for least, _ in cases))
        high = min(high, max(greatest for _, greatest in cases))
    return low, high


def _is_worth_splitting(relation: Condition, dim: Dim) -> bool:
    """Return whether a relation has a few alternatives, each of which says something about the dim's symbols."""
    if relation.kind is not ConditionKind.ANY or len(relation.parts) > _MAX_ALTERNATIVES:
        return False
    if len(relation.parts) == 3 and all(part.kind is ConditionKind.EQ for part in relation.parts):
        return False  # This is the common `A == B or A == 1 or B == 1`, which the bounds of a broadcast allow for.
    return all(part.variables & dim.variables for part in relation.parts)


@lru_cache(CACHE_SIZE)
def _bounds(facts: Facts, dim: Dim) -> Interval:
    """Return the tightest bounds on a dim that can be proved."""
    atom = dim.as_atom()
    return _tighten(facts, dim, _structural_bounds(facts, dim)) if atom is None else _atom_bounds(facts, atom)


def _tighten(facts: Facts, dim: Dim, bounds: Interval) -> Interval:
    """Move the bounds of a dim inward, as far as the facts can prove them."""
    low, high = bounds
    if low >= high or _has_independent_terms(facts, dim):
        return low, high
    low = _greatest_provable(facts, dim, low, high)
    return low, -_greatest_provable(facts, -dim, -high, -low)


def _structural_bounds(facts: Facts, dim: Dim) -> Interval:
    """Return bounds on a dim by interval arithmetic on its terms, and on its factors."""
    low, high = polynomial_bounds(dim.terms, lambda atom: _atom_bounds(facts, atom))
    if count_variable_terms(dim.terms) > 1 and degree(dim.terms) > 1:
        # Multiplying `(H - 2)*(W - 2)` out has made each symbol occur twice.
        common, sums = factorize(dim.terms)
        if len(sums) > 1 or () not in common:
            product: Interval = (1, 1)
            for factor in (common, *sums):
                ends = _bounds(facts, from_terms(factor))
                corners = [a * b if a and b else 0 for a in product for b in ends]  # 0 times infinity is 0 here.
                product = min(corners), max(corners)
            return max(low, product[0]), min(high, product[1])
    return low, high


@lru_cache(CACHE_SIZE)
def _atom_bounds(facts: Facts, atom: Atom) -> Interval:
    if not isinstance(atom, Function):
        return facts.atom_bounds(atom)
    operands = [_bounds(facts, operand) for operand in atom.operands]
    low, high = atom.result_bounds(operands)
    if isinstance(atom, Broadcast):
        # The result equals every operand that is not 1.
        for least, greatest in operands:
            if least > 1 or greatest < 1:
                low, high = max(low, least), min(high, greatest)
    return _tighten(facts, from_atom(atom), (low, high))


def _has_independent_terms(facts: Facts, dim: Dim) -> bool:
    """Return whether each symbol occurs in one atom only, and in no relation, so that no proof would add anything."""
    occurrences = sum(len(atom.symbols) for atoms in dim.terms for atom in atoms)
    is_related = any(relation.variables & dim.variables for relation in facts.relations)
    return occurrences == len(dim.variables) and not is_related


def _greatest_provable(facts: Facts, dim: Dim, known: Bound, limit: Bound) -> Bound:
    """Return the greatest lower bound on a dim that is proved, looking from one that is `known` up to `limit`."""

    def is_proved(bound: int) -> bool:
        # A condition's normal form can hide a relation from the prover: `A*B >= 1` becomes `A >= 1 and B >= 1`.
        if len(dim.variables) > 1:
            # A failed proof is slow, so none is attempted of a bound that fails at a sample.
            return bound <= min(facts._sample_values(dim), default=INF) and facts.proves_at_least(dim.terms, bound)
        return len(dim.variables) == 1 and facts.decide(at_least(dim, bound)) is True

    proved, unproved = int(max(known, -_MAX_SIZE)), int(min(limit, _MAX_SIZE)) + 1
    # Mostly the known bound is the best, and then this is the only attempt.
    if proved + 1 >= unproved or not is_proved(proved + 1):
        return known
    proved += 1
    while unproved - proved > 1:
        middle = _midpoint(proved, unproved)
        if is_proved(middle):
            proved = middle
        else:
            unproved = middle
    return proved


def _midpoint(low: int, high: int) -> int:
    """Return a number strictly between two others. It leans toward 0, since bounds are mostly small numbers."""
    if low < 0 < high:
        return 0
    middle = (low + high) // 2
    return min(middle, 2 * low + 1) if low >= 0 else max(middle, 2 * high - 1)
