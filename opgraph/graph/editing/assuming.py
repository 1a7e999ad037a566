"""`Graph.assume` for a condition, such as `H % 4 == 0 and 1 <= N <= 8`.

As much of the condition as possible goes into the inputs' shapes, where every tool can see it: a symbol that has one
size left becomes that number, two equal symbols become one, and the others get the bounds that follow. The graph also
keeps the condition itself; see `opgraph.graph.assumed`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from opgraph.dims import Condition
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.conditions import TRUE, all_of, declared_condition
from opgraph.dims.expr import as_dim, from_atom
from opgraph.dims.fixed_point import SizeSetSolver, equates_symbols
from opgraph.errors import OpgraphError, UsageError
from opgraph.graph.assumed import are_contradictory, on_input_symbols, over_symbols, set_assumed
from opgraph.graph.editing.interface import substitute_symbols
from opgraph.graph.inference.cache import refinement_of

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph

_MAX_SIZE = 2**63 - 1


def assume_condition(graph: Graph, stated: Condition, keep_symbols: bool = False) -> None:
    """Take a condition on the input sizes as true from now on.

    Args:
        graph: The model.
        stated: The condition.
        keep_symbols: Whether the inputs keep even a symbol that the condition fixes, or makes equal to another.

    Raises:
        UsageError: If the condition is not about the inputs' symbols, or is proved impossible. Nothing changes then.
    """
    if graph.parent is not None or graph.placeholders:
        raise UsageError("a subgraph gets its sizes from the graph outside, so call `assume` on that")
    symbols = graph._symbols()
    stated = on_input_symbols(stated, symbols)
    if stated is TRUE:
        return
    if are_contradictory([stated, *graph.assumed], symbols):
        declared = [declared_condition(symbols[name]) for name in sorted(stated.symbols)]
        earlier = all_of([*graph.assumed, *declared])
        context = "" if earlier is TRUE else f", given that {earlier}"
        subject = f"the condition {stated}" if stated.variables else "the condition"  # It may be just a constant now.
        raise UsageError(f"no sizes meet {subject}{context}")

    trial = graph.clone()
    _apply(trial, stated, keep_symbols)
    failure = _why_never_runs(trial)
    if failure is not None and _why_never_runs(graph) is None:  # A fault of the model's own is not the condition's.
        raise UsageError(f"the model runs at no sizes where {stated}: {failure}")
    _apply(graph, stated, keep_symbols)


def _apply(graph: Graph, stated: Condition, keep_symbols: bool) -> None:
    """Store a condition in the graph, and put what follows from it into the inputs' shapes."""
    set_assumed(graph, [*graph.assumed, stated])
    while not keep_symbols and (pair := _first_equal_symbols(graph)):
        kept, merged = pair
        set_assumed(graph, [*graph.assumed, declared_condition(merged)])  # Its bounds now apply to the other.
        substitute_symbols(graph, {merged.name: from_atom(kept)})
    constrained = {name for part in graph.assumed for name in part.symbols}
    replacements = {}
    for variable, sizes in _solve(graph).sets.items():
        if variable.name not in constrained:
            continue
        if sizes.lower > _MAX_SIZE:
            raise UsageError(f"a size must be below 2**63, but {variable.name} would be at least {sizes.lower}")
        if sizes.lower == sizes.upper and not keep_symbols:
            replacements[variable.name] = as_dim(sizes.lower)
        else:
            upper = INF if sizes.upper > _MAX_SIZE else sizes.upper
            replacements[variable.name] = from_atom(variable.with_bounds(sizes.lower, upper))
    substitute_symbols(graph, replacements)


def _solve(graph: Graph) -> SizeSetSolver[None]:
    """Return the sizes that a graph's assumed conditions leave to each of its symbols."""
    symbols = graph._symbols()
    return SizeSetSolver(symbols.values(), [(over_symbols(part, symbols), None) for part in graph.assumed])


def _first_equal_symbols(graph: Graph) -> list[Symbol]:
    """Return two symbols that are assumed to be equal, in the order of the inputs, or none if there are no such two."""
    for part in _solve(graph).remaining_conditions:
        if equates_symbols(part):
            return [variable for variable in graph._symbols().values() if variable in part.variables]
    return []


def _why_never_runs(graph: Graph) -> str | None:
    """Return the reason if a model is proved to fail at all the sizes that it is declared for, or else None."""
    try:
        graph.infer(hints=False)
    except OpgraphError as error:
        return str(error)
    needed = [part for inference in refinement_of(graph, hints=False).rounds for part in inference.input_conditions()]
    if are_contradictory([*graph.assumed, *needed], graph._symbols()):
        return "its nodes need other sizes, which `valid_sizes` and `opgraph sizes` show"
    return None
