"""Reduces conditions to the shortest statement for each symbol."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs

from opgraph.dims import Condition, Dim, equal
from opgraph.dims.atoms import INF, Atom, Symbol
from opgraph.dims.conditions import FALSE, TRUE, ConditionKind, conjuncts
from opgraph.dims.expr import from_atom, map_atoms
from opgraph.dims.facts import Facts
from opgraph.dims.simplify import simplify_condition
from opgraph.dims.solver import EMPTY, SizeSet, solve_single_symbol
from opgraph.graph import Node

_MAX_PRUNED = 48


@attrs.frozen
class Constraint:
    """A condition on the input sizes, the node that needs it, and why."""

    condition: Condition
    node: Node
    reason: str

    def __str__(self) -> str:
        return f"{self.node} needs {self.condition}"


@attrs.frozen
class SizeRule:
    """All that is asked of one symbol, or one condition that ties several; and the constraints behind it."""

    text: str
    symbols: tuple[str, ...]
    constraints: tuple[Constraint, ...]
    plain: str = attrs.field(default=attrs.Factory(lambda rule: rule.text, takes_self=True), eq=False)
    """The rule to follow, such as `H % 32 == 0`. It leaves out the sizes in `text` that only happen to work."""

    def __str__(self) -> str:
        return self.text


class SolvedConstraints:
    """The exact set of each symbol, and the conditions that no such set captures."""

    def __init__(self, symbols: Iterable[Symbol], constraints: Sequence[Constraint], least: int = 0) -> None:
        self._start = {s: SizeSet(max(int(s.lower), min(least, int(min(s.upper, 1)))), s.upper) for s in symbols}
        self.sets = dict(self._start)
        self._causes: dict[Symbol, list[tuple[SizeSet, Constraint]]] = {symbol: [] for symbol in self.sets}
        self.ties = [(constraint.condition, constraint) for constraint in constraints]
        while self._narrow():
            pass
        if len(self.ties) <= _MAX_PRUNED:
            for tie in reversed(self.ties):
                others = [other for other in self.ties if other is not tie]
                facts = Facts(self.sets.items(), tuple(condition for condition, _ in others))
                if simplify_condition(facts, tie[0]) is TRUE:
                    self.ties = others

    @property
    def is_empty(self) -> bool:
        return any(sizes.is_empty for sizes in self.sets.values()) or any(tie is FALSE for tie, _ in self.ties)

    def allows(self, symbol: Symbol, size: int) -> bool:
        """Whether the size meets all the conditions that are about this symbol alone."""
        own = (tie for tie, _ in self.ties if tie.variables == {symbol})
        return self.sets[symbol].has(size) and all(tie.evaluate({symbol.name: size}) for tie in own)

    def _narrow(self) -> bool:
        before, pending = dict(self.sets), self.ties
        facts = Facts(before.items(), ())
        ties: dict[Condition, Constraint] = {}
        for condition, constraint in pending:
            alone = len(condition.variables) == 1 and solve_single_symbol(condition) is not None
            for part in [condition] if alone else conjuncts(simplify_condition(facts, _unified(facts, condition))):
                symbol = next(iter(part.variables), None)
                wanted = solve_single_symbol(part) if len(part.variables) == 1 and symbol in self.sets else None
                if symbol is None or wanted is None or (both := self.sets[symbol].intersect(wanted)) is None:
                    ties.setdefault(part, constraint)
                elif not both.equals(self.sets[symbol]):
                    self.sets[symbol] = both
                    self._causes[symbol].append((wanted, constraint))
        self.ties = list(ties.items())
        return self.sets != before and not self.is_empty

    def _needed(self, symbol: Symbol) -> tuple[Constraint, ...]:
        """The constraints that give the set, without those that the others make redundant."""
        causes = self._causes[symbol][-_MAX_PRUNED:]
        for cause in list(causes):
            sizes = self._start[symbol]
            for wanted, _ in (other for other in causes if other is not cause):
                sizes = sizes.intersect(wanted) or EMPTY
            if sizes.equals(self.sets[symbol]):
                causes.remove(cause)
        return tuple(dict.fromkeys(constraint for _, constraint in causes))

    def rules(self) -> list[SizeRule]:
        found = [
            SizeRule(
                describe(symbol.name, sizes),
                (symbol.name,),
                self._needed(symbol),
                describe(symbol.name, plain_set(sizes)),
            )
            for symbol, sizes in self.sets.items()
            if self._causes[symbol] or not sizes.equals(self._start[symbol]) or sizes.lower > 1 or sizes.upper < INF
        ]
        return found + [SizeRule(str(tie), tuple(sorted(tie.symbols)), (constraint,)) for tie, constraint in self.ties]


def _unified(facts: Facts, condition: Condition) -> Condition:
    """An equation in which parts that the symbols' sets make equal, such as `H//8` and `(H + 4)//8`, are one."""
    if condition.kind is not ConditionKind.EQ:
        return condition
    kept: list[Dim] = []

    def first_equal(atom: Atom) -> Dim:
        part = from_atom(atom)
        same = (x for x in kept if x.variables == part.variables and facts.decide(equal(x, part)))
        kept.append(next(same, part))
        return kept[-1]

    return equal(map_atoms(condition.dim, first_equal), 0)


def _listing(numbers: Iterable[int]) -> str:
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    texts = [f"{run[0]}..{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return "{" + ", ".join(texts) + "}"


class _Pattern(NamedTuple):
    """From `regular` on, a set has just the sizes that leave one of these `residues`."""

    period: int
    residues: list[int]
    regular: int


def _is_a_list(sizes: SizeSet) -> bool:
    return sizes.lower >= sizes.upper or (sizes.upper < sizes.start + sizes.period and sizes.bits != 1)


def _pattern(sizes: SizeSet) -> _Pattern:
    first, full = -(-sizes.start // sizes.period) * sizes.period, sizes.period
    cycle = f"{sizes.window(first, full):0{full}b}"[::-1]
    period = next(p for p in range(1, full + 1) if full % p == 0 and cycle == cycle[:p] * (full // p))
    irregular = (n for n in reversed(range(sizes.lower, sizes.start)) if sizes.has(n) != (cycle[n % period] == "1"))
    return _Pattern(period, [r for r in range(period) if cycle[r] == "1"], next(irregular, -1) + 1)


def plain_set(sizes: SizeSet) -> SizeSet:
    """The sizes that the model is made for: the multiples of its period, without those that only happen to work."""
    if _is_a_list(sizes):
        return sizes
    period, residues, regular = _pattern(sizes)
    lower = max(regular, sizes.lower)
    if 0 not in residues:
        return sizes._replace(lower=lower).tightened()
    lower = -(-lower // period) * period
    while period > 1 and lower > period and sizes.has(lower - period):
        lower -= period
    plain = SizeSet(lower, sizes.upper, 0, period).tightened()
    return sizes if plain.is_empty else plain


def describe(name: str, sizes: SizeSet) -> str:
    if sizes.is_empty:
        return f"no value of {name} works"
    if sizes.lower == sizes.upper:
        return f"{name} == {sizes.lower} (declared dynamic, but only {sizes.lower} works)"
    if _is_a_list(sizes):
        return f"{name} in {_listing(n for n in range(sizes.lower, int(sizes.upper) + 1) if sizes.has(n))}"
    period, residues, regular = _pattern(sizes)
    lower = sizes.at_or_above(regular)
    parts = []
    if period > 1:
        parts.append(
            f"{name} % {period} " + (f"== {residues[0]}" if len(residues) == 1 else f"in {_listing(residues)}")
        )
    if sizes.upper < INF:
        parts.append(f"{name} <= {sizes.upper}")
    if lower != residues[0] or not parts:
        parts.append(f"{name} >= {lower}")
    early = [n for n in range(sizes.lower, regular) if sizes.has(n)]
    return ", ".join(parts) + (f"; or {name} in {_listing(early)}" if early else "")
