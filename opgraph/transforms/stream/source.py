"""Prepares the model that is to stream, so that the length of each input along time is a formula of one symbol.

An exporter often gives each input a symbol of its own. If the model needs `L == 4*T`, then `4*T` takes the place of L.
"""

from collections.abc import Iterator
from typing import NamedTuple

from opgraph.analysis import ValidSizes
from opgraph.analysis.sizes.valid import joint_conditions
from opgraph.dims import Condition, Dim, equal
from opgraph.dims.atoms import Symbol
from opgraph.dims.conditions import ConditionKind, conjuncts
from opgraph.dims.expr import Broadcast, from_atom
from opgraph.dims.facts import Facts
from opgraph.errors import unknown_name_error
from opgraph.graph import Graph
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.inference.cache import refinement_of
from opgraph.passes import simplify
from opgraph.transforms.common import FUSION_PASSES, working_copy
from opgraph.transforms.symbols import replace_symbols, runnable_sizes, solve_for


class Source(NamedTuple):
    """A copy of the caller's model, ready to be converted.

    Attributes:
        graph: The simplified model.
        symbol: The length of the recording.
        facts: What is known of the sizes whenever the model runs.
        valid: The sizes that the model accepted before it was simplified.
        replaced: The formula of `symbol` that has taken the place of each other symbol that runs along time.
    """

    graph: Graph
    symbol: Symbol
    facts: Facts
    valid: ValidSizes
    replaced: dict[str, Dim]


def prepare_source(graph: Graph, name: str) -> Source:
    """Return a copy of a model that is to stream along the symbol of this name."""
    unsimplified = working_copy(graph)
    if name not in unsimplified.symbols:
        raise unknown_name_error("symbol", name, unsimplified.symbols)
    replaced: dict[str, Dim] = {}
    valid = runnable_sizes(unsimplified)
    while found := _symbol_that_follows(valid, name):
        replace_symbols(unsimplified, found)
        replaced |= found
        valid = runnable_sizes(unsimplified)

    simplified = unsimplified.clone()
    simplify(simplified, skip=FUSION_PASSES)
    # Simplifying may remove a node that restricts the sizes.
    facts = refinement_of(unsimplified).facts.merge(refinement_of(simplified).facts)
    return Source(simplified, input_symbols(simplified)[name], facts, valid, replaced)


def _symbol_that_follows(valid: ValidSizes, name: str) -> dict[str, Dim]:
    """Return one symbol that the model needs to equal a formula of the named one, with that formula, or nothing."""
    for other, equation in tied_symbols(valid, name):
        formula = solve_for(other, _without_broadcasts(equation, other))
        if formula is not None and formula.symbols == {name}:
            return {other: formula}
    return {}


def tied_symbols(valid: ValidSizes, name: str) -> Iterator[tuple[str, Condition]]:
    """Yield each symbol that an equation ties to the named one, with that equation."""
    for condition in joint_conditions(valid):
        for part in conjuncts(condition):
            equation = _equation_of(part, name)
            if equation is not None:
                yield from ((other, equation) for other in sorted(equation.symbols - {name}))


def _without_broadcasts(equation: Condition, name: str) -> Condition:
    """Return an equation in which each broadcast of the named symbol with other sizes is replaced by that symbol."""
    difference = equation.dim
    for atoms, coefficient in equation.dim.terms.items():
        if len(atoms) == 1 and isinstance(atoms[0], Broadcast):
            own = [size for size in atoms[0].operands if size.symbols == {name}]
            if own:
                difference += coefficient * (own[0] - from_atom(atoms[0]))
    return equal(difference, 0)


def _equation_of(condition: Condition, name: str) -> Condition | None:
    """Return the equation between the named symbol and others that a condition comes down to, if any.

    Broadcasting needs `L == T or L == 1 or T == 1`. An input with a symbolic length is not meant to have the length 1.
    """
    options = condition.parts if condition.kind is ConditionKind.ANY else (condition,)
    ties = [option for option in options if name in option.symbols and len(option.symbols) > 1]
    return ties[0] if len(ties) == 1 and ties[0].kind is ConditionKind.EQ else None
