"""The conditions that the user has stated of a model's input sizes, with `Graph.assume`.

Inference takes these conditions as facts, so passes may rewrite the model in ways that are right only where they hold.
They must therefore stay with the model: in its copies, through changes to its inputs, and in the files it is saved to.

A graph stores them over symbols without bounds. On its own symbols, a condition such as `N <= 8` could reduce to true,
and be forgotten when the bounds change. A *plain* symbol is one that has only a name.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING

from opgraph.dims import Condition, Dim, symbol
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.condition_parser import substitute_by_name
from opgraph.dims.conditions import all_of, conjuncts, declared_condition
from opgraph.dims.expr import from_atom
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.fixed_point import SizeSetSolver, solve_conditions
from opgraph.errors import ShapeError, UsageError, unknown_name_error
from opgraph.types.value_types import dims_in

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph
    from opgraph.graph.node import Node
    from opgraph.graph.value import Value


def over_plain_symbols(stated: Condition) -> Condition:
    """Return a condition with a plain symbol in place of each named one."""
    return substitute_by_name(stated, {name: symbol(name) for name in stated.symbols})


def over_symbols(stated: Condition, symbols: Mapping[str, Symbol]) -> Condition:
    """Return a condition with these symbols, which are a graph's own, in place of those of the same names."""
    return substitute_by_name(stated, {name: from_atom(variable) for name, variable in symbols.items()})


def on_input_symbols(stated: Condition, symbols: Mapping[str, Symbol]) -> Condition:
    """Check that a caller's condition is about these symbols of a model's inputs, and return it over plain symbols.

    The caller's own symbols may have bounds that the model's lack. Those become part of the condition.

    Raises:
        UsageError: If the condition has any other symbol.
    """
    parts = [stated]
    for variable in sorted(stated.variables, key=lambda variable: variable.order):
        if variable.origin is Origin.UNKNOWN:
            raise UsageError(f"the condition {stated} has a size without a name; name the inputs' dims with `reshape`")
        if variable.name not in symbols:
            if variable.origin is not Origin.INPUT:
                raise UsageError(f"{variable.name} depends on the data, so no input sizes can ensure that {stated}")
            raise unknown_name_error("symbol", variable.name, symbols)
        declared = conjuncts(declared_condition(variable))
        parts += [part for part in declared if not NO_FACTS.decide(over_symbols(part, symbols))]
    return over_plain_symbols(all_of(parts))


def assumed_facts(graph: Graph) -> Facts:
    """Return the facts that inference of a graph starts from."""
    if not graph._assumed:
        return NO_FACTS
    symbols = graph._symbols()
    return solve_conditions(over_symbols(part, symbols) for part in graph._assumed)


def are_contradictory(conditions: Iterable[Condition], symbols: Mapping[str, Symbol]) -> bool:
    """Return True if it is proved that no sizes of these symbols meet all the conditions."""
    pairs = [(over_symbols(part, symbols), None) for part in conditions]
    return SizeSetSolver(symbols.values(), pairs).is_contradictory()


def restate(conditions: Iterable[Condition], dims: Mapping[str, Dim]) -> tuple[Condition, ...]:
    """Return stored conditions with some symbols replaced, and without those that this makes true.

    Raises:
        UsageError: If that makes one false.
    """
    plain_dims = {name: _plain_dim(dim) for name, dim in dims.items()}
    restated: list[Condition] = []
    for old in conditions:
        new = substitute_by_name(over_plain_symbols(old), plain_dims)
        holds = NO_FACTS.decide(new)
        if any(variable.origin is Origin.UNKNOWN for variable in new.variables):
            raise UsageError(f"the model assumes {old}, so the sizes in that condition must keep having names")
        if holds is False:
            changes = ", ".join(f"{name}={dims[name]}" for name in sorted(old.symbols & dims.keys()))
            raise UsageError(f"the model assumes {old}, which rules out {changes}")
        if not holds:
            restated += conjuncts(new)
    return tuple(dict.fromkeys(restated))


def _plain_dim(dim: Dim) -> Dim:
    return dim.substitute({name: symbol(name) for name in dim.symbols})


def set_assumed(graph: Graph, conditions: Iterable[Condition]) -> None:
    """Give a graph these conditions in place of its own. Those with a symbol that no input has are left out."""
    parts = [part for stated in conditions for part in conjuncts(stated)]
    if parts:
        # Unlike a plain symbol, an unrestricted one converts back to the user's own sympy symbol.
        symbols = {name: variable.unrestricted() for name, variable in graph._symbols().items()}
        kept = (over_symbols(part, symbols) for part in parts if part.symbols <= symbols.keys())
        parts = list(dict.fromkeys(kept))
    if tuple(parts) != graph._assumed:
        graph._assumed = tuple(parts)
        graph._inference_cache.invalidate_all()
        graph._inference_cache.invalidate_detached_users()
        graph._cached.clear()


def inherited_conditions(inputs: Sequence[Value], nodes: Iterable[Node]) -> list[Condition]:
    """Return what a new graph has to assume because it has the inputs, or will copy the nodes, of other models."""
    conditions: list[Condition] = []
    for owner in dict.fromkeys(node._owner for node in nodes):
        conditions += () if owner is None else owner._assumed
    for owner in dict.fromkeys(value.node._owner for value in inputs):
        # One parameter may serve to wrap several models in turn, so a wrapper counts only if its nodes are used.
        if owner is not None and owner._assumed and all(node._call is None for node in owner._members):
            types = [input_type for value, input_type in owner._input_types().items() if value in inputs]
            names = {name for input_type in types for dim in dims_in(input_type) for name in dim.symbols}
            conditions += (part for part in owner._assumed if part.symbols <= names)
    return conditions


def conditions_of_call(graph: Graph, sizes: Mapping[str, Dim], arguments: Iterable[Value]) -> tuple[Condition, ...]:
    """Return what a graph assumes, as conditions on the symbols of a caller.

    Args:
        graph: The graph that is called.
        sizes: The caller's dim for each of its symbols, where that is known.
        arguments: The values that it is called on.

    Raises:
        ShapeError: If a condition is false, or can neither be proved nor be stated of the caller's inputs.
    """
    if not graph._assumed:
        return ()
    facts = reduce(Facts.merge, (value.facts for value in arguments), NO_FACTS)
    conditions = []
    for assumed in graph._assumed:
        if not assumed.symbols <= sizes.keys():
            raise ShapeError(f"it assumes {assumed}, and the arguments' shapes do not show whether that holds")
        restated = substitute_by_name(assumed, sizes)
        holds = facts.decide(restated)
        found = ", ".join(f"{name}={sizes[name]}" for name in sorted(assumed.symbols))
        if holds is False:
            raise ShapeError(f"it assumes {assumed}, found {found}")
        if all(variable.origin is Origin.INPUT for variable in restated.variables):
            conditions += [] if NO_FACTS.decide(restated) else [restated]
        elif not holds:
            raise ShapeError(f"it assumes {assumed}, which cannot be ensured for {found}; give those sizes names")
    return tuple(conditions)


def follow_axes(conditions: Sequence[Condition], axes: Iterable[tuple[Dim, Dim]]) -> tuple[Condition, ...]:
    """Return stored conditions for inputs that are declared anew, so that each still applies to the same axes.

    Args:
        conditions: The conditions on the old symbols.
        axes: The old and the new dim of each axis, whether or not they differ.

    Raises:
        UsageError: If a new dim breaks a condition.
    """
    new_dims: dict[str, dict[Dim, None]] = {}  # Axes that shared a symbol may now have several dims.
    for old, new in axes:
        atom = old.as_atom()
        if isinstance(atom, Symbol) and old.is_known:
            new_dims.setdefault(atom.name, {})[new] = None
    first_dims = {name: next(iter(dims)) for name, dims in new_dims.items()}
    restated = list(restate(conditions, first_dims))
    for name, dims in new_dims.items():
        for dim in list(dims)[1:]:
            restated += restate(conditions, first_dims | {name: dim})
    return tuple(dict.fromkeys(restated))
