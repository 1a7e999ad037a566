"""Turns the many conditions that a model's nodes need into a few rules for people to read.

A `Constraint` is one condition with the node that needs it. `SolvedConstraints` reduces the constraints to an exact set
of sizes for each symbol, and words each set as a `SizeRule`, such as `H % 16 == 0, H >= 16`. A condition that no one
symbol's set captures, such as `H + W <= 64`, becomes a rule of its own.

A model that is meant for multiples of 32 often runs at a few other sizes by accident. So each rule also has a plain
form, which leaves those out.
"""

from collections.abc import Iterable
from typing import NamedTuple

import attrs

from opgraph.dims import Condition
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.fixed_point import SizeSetSolver
from opgraph.dims.printer import format_integer
from opgraph.dims.readable import readable_condition
from opgraph.dims.solver import SizeSet
from opgraph.graph import Node


@attrs.frozen
class Constraint:
    """A condition on the input sizes that a node needs in order to run.

    Attributes:
        condition: What must hold.
        node: The node that needs it.
        reason: Why the node needs it, in words.
    """

    condition: Condition
    node: Node
    reason: str

    def __str__(self) -> str:
        return f"{self.node} needs {readable_condition(self.condition)}"


@attrs.frozen
class AssumedCondition(Constraint):
    """A condition that the user has stated with `Graph.assume`. Its `node` is an input that it concerns."""

    def __str__(self) -> str:
        return f"the model assumes {self.condition}"


@attrs.frozen
class Goal(Constraint):
    """A condition that the caller of `valid_sizes` has asked for. The model may well run without it.

    Its `node` computes a tensor that the condition names, or else is an input. Its `reason` is the caller's wording.
    """

    def __str__(self) -> str:
        return f"you asked for {self.reason}"


@attrs.frozen
class SizeRule:
    """All that a model needs of one symbol, or one condition that ties several symbols together.

    Attributes:
        text: The exact rule.
        symbols: The names of the symbols that the rule is about.
        constraints: The constraints that give rise to the rule.
        plain: The rule for people to follow, such as `H % 32 == 0`. It leaves out the sizes in `text` that only happen
            to work.
    """

    text: str
    symbols: tuple[str, ...]
    constraints: tuple[Constraint, ...]
    plain: str = attrs.field(default=attrs.Factory(lambda rule: rule.text, takes_self=True), eq=False)

    def __str__(self) -> str:
        return self.text


class SolvedConstraints(SizeSetSolver[Constraint]):
    """Constraints reduced to the exact `sets` of the symbols, and the `remaining` conditions that no set captures.

    With `nonempty`, only sizes from 1 on are considered.
    """

    def __init__(self, symbols: Iterable[Symbol], constraints: Iterable[Constraint], nonempty: bool = False) -> None:
        super().__init__(symbols, [(constraint.condition, constraint) for constraint in constraints], nonempty)

    def rules(self) -> list[SizeRule]:
        """Return a rule for each symbol that is restricted, and then one for each remaining condition."""
        rules = []
        for symbol, sizes in self.sets.items():
            # A lower bound of 1 is worth a rule only if some constraint needs it.
            if self.is_narrowed(symbol) or sizes.lower > 1 or sizes.upper < INF or symbol.parity is not None:
                sources = self.sources_of(symbol)
                if any(isinstance(source, Goal) for source in sources):  # Each size that was asked for is meant.
                    text = plain = _describe(symbol.name, sizes, is_asked_for=True)
                else:
                    text, plain = _describe(symbol.name, sizes), _describe(symbol.name, plain_set(sizes))
                rules.append(SizeRule(text, (symbol.name,), sources, plain))
        for condition, constraint in self.remaining:
            rules.append(SizeRule(str(readable_condition(condition)), tuple(sorted(condition.symbols)), (constraint,)))
        return rules


class _Pattern(NamedTuple):
    """From `regular_from` on, a set has exactly the sizes for which `size % period` is one of `remainders`."""

    period: int
    remainders: list[int]
    regular_from: int


def _has_no_pattern(sizes: SizeSet) -> bool:
    """Return whether a set is best listed: it has at most one member, or has gaps and ends before they repeat."""
    ends_within_first_period = sizes.upper < sizes.start + sizes.period
    has_gaps = sizes.bits != 1
    return sizes.lower >= sizes.upper or (ends_within_first_period and has_gaps)


def _find_pattern(sizes: SizeSet) -> _Pattern:
    """Return a set's shortest period and earliest regular size. The `period` and `start` it stores may be greater."""
    stored_period = sizes.period
    # One period is read from a multiple of the period on, so that `cycle[r]` is "1" if `r` is an allowed remainder.
    mask = sizes.mask(_round_up(sizes.start, stored_period), stored_period)
    cycle = f"{mask:0{stored_period}b}"[::-1]
    divisors = (length for length in range(1, stored_period + 1) if stored_period % length == 0)
    period = next(length for length in divisors if cycle == cycle[:length] * (stored_period // length))
    remainders = [remainder for remainder in range(period) if cycle[remainder] == "1"]
    for size in reversed(range(sizes.lower, sizes.start)):
        if sizes.has(size) != (cycle[size % period] == "1"):
            return _Pattern(period, remainders, regular_from=size + 1)
    return _Pattern(period, remainders, regular_from=0)


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def plain_set(sizes: SizeSet) -> SizeSet:
    """Return the sizes that a model is meant for, without those that only happen to work.

    These are the multiples of the set's period if it has them, and otherwise its regular part.
    """
    if _has_no_pattern(sizes):
        return sizes
    period, remainders, regular_from = _find_pattern(sizes)
    lower = max(regular_from, sizes.lower)
    if 0 not in remainders:
        return sizes._replace(lower=lower).tightened()
    lower = _round_up(lower, period)
    # Multiples in the irregular part count too, as far down as they continue without a gap.
    while period > 1 and lower > period and sizes.has(lower - period):
        lower -= period
    multiples = SizeSet(lower, sizes.upper, period=period).tightened()
    return sizes if multiples.is_empty else multiples


def _describe(name: str, sizes: SizeSet, is_asked_for: bool = False) -> str:
    """Return a symbol's set in words, such as `H % 8 == 0, H >= 16; or H in {1..3}`."""
    if sizes.is_empty:
        return f"no value of {name} works"
    if sizes.lower == sizes.upper:
        remark = "" if is_asked_for else f" (declared dynamic, but only {sizes.lower} works)"
        return f"{name} == {sizes.lower}{remark}"
    if _has_no_pattern(sizes):
        return f"{name} in {_format_set(filter(sizes.has, range(sizes.lower, int(sizes.upper) + 1)))}"

    period, remainders, regular_from = _find_pattern(sizes)
    clauses = []
    if period > 1 and len(remainders) == 1:
        clauses.append(f"{name} % {period} == {remainders[0]}")
    elif period > 1:
        clauses.append(f"{name} % {period} in {_format_set(remainders)}")
    first_regular = sizes.at_or_above(regular_from)
    if is_asked_for and sizes.upper < INF:
        clauses.append(f"{first_regular} <= {name} <= {format_integer(int(sizes.upper))}")
    else:
        if sizes.upper < INF:
            clauses.append(f"{name} <= {format_integer(int(sizes.upper))}")
        if first_regular != remainders[0] or not clauses:  # Otherwise the lower bound goes without saying.
            clauses.append(f"{name} >= {first_regular}")
    text = ", ".join(clauses)
    irregular = list(filter(sizes.has, range(sizes.lower, regular_from)))
    return f"{text}; or {name} in {_format_set(irregular)}" if irregular else text


def _format_set(numbers: Iterable[int]) -> str:
    """Return rising numbers as a set in which runs of three or more are abbreviated, such as `{1..4, 7, 8}`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    texts = [f"{run[0]}..{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return "{" + ", ".join(texts) + "}"
