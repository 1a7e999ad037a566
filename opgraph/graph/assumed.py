"""The conditions that the user has stated of a model's input sizes, with `Graph.assume`.

Inference takes these conditions as facts, so passes may rewrite the model in ways that are right only where they hold.
They must therefore stay with the model: in its copies, through changes to its inputs, and in the files it is saved to.

A graph stores them over symbols without bounds. On its own symbols, a condition such as `N <= 8` could reduce to true,
and be forgotten when the bounds change. A *plain* symbol is one that has only a name.

A subgraph's conditions are about the shapes that its inputs and placeholders are declared with. They have no effect
until the graph that adopts its node takes them over.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, cast

from opgraph.dims import Condition, Dim, equal, symbol
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.condition_parser import substitute_by_name
from opgraph.dims.conditions import all_of, conjuncts, declared_condition
from opgraph.dims.elimination import eliminate
from opgraph.dims.expr import from_atom
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.fixed_point import SizeSetSolver, solve_conditions
from opgraph.errors import ShapeError, UsageError, unknown_name_error
from opgraph.types import ValueType
from opgraph.types.value_types import dims_in

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph
    from opgraph.graph.inference.engine import Inference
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


def parity_conditions(symbols: Iterable[Symbol]) -> list[Condition]:
    """Return a condition for each symbol that is declared to be even or odd. Passes rely on those as on any other."""
    return [equal(symbol(variable.name) % 2, variable.parity) for variable in symbols if variable.parity is not None]


def named_symbols(types: Iterable[ValueType]) -> dict[str, Symbol]:
    """Return the symbols in some types by name, leaving out anonymous dims."""
    variables = (variable for value_type in types for dim in dims_in(value_type) for variable in dim.variables)
    return {x.name: x for x in sorted(variables, key=lambda x: x.order) if x.origin is not Origin.UNKNOWN}


def set_assumed(graph: Graph, conditions: Iterable[Condition]) -> None:
    """Give a graph these conditions in place of its own.

    Those with a symbol that no input or placeholder has are left out. `conditions_on` keeps what they say of the rest.
    """
    parts = [part for stated in conditions for part in conjuncts(stated)]
    if parts:
        # Unlike a plain symbol, an unrestricted one converts back to the user's own sympy symbol.
        symbols = {name: x.unrestricted() for name, x in named_symbols(graph._input_types().values()).items()}
        kept = (over_symbols(part, symbols) for part in parts if part.symbols <= symbols.keys())
        parts = list(dict.fromkeys(kept))
    if tuple(parts) != graph._assumed:
        graph._assumed = tuple(parts)
        graph._inference_cache.invalidate_all()
        graph._inference_cache.invalidate_detached_users()
        graph._cached.clear()


def conditions_on(graph: Graph, names: Collection[str], known: Sequence[Condition] = ()) -> list[Condition]:
    """Return what a graph assumes of some of its symbols, for a model that has lost the others.

    Args:
        graph: The model.
        names: The symbols that remain.
        known: Further conditions that hold in the model, and that may tie a lost symbol to one that remains.

    Raises:
        UsageError: If that cannot be said without the other symbols.
    """
    if not graph._assumed and not known:
        return []
    lost = [x for name, x in named_symbols(graph._input_types().values()).items() if name not in names]
    conditions = [*graph._assumed, *parity_conditions(lost)]
    restricted = {name for part in conditions for name in part.symbols}.difference(names)
    bounds = [declared_condition(variable) for variable in lost if variable.name in restricted]
    ties = [part for part in known if part.symbols & restricted]
    for extra in [*bounds, *ties], bounds, []:
        result = _without_other_symbols([*conditions, *extra], names)
        if result is not None:
            return result
    missing = " and ".join(sorted(restricted))
    raise UsageError(
        f"the model assumes {all_of(graph._assumed)}, which cannot be said without {missing}; "
        "keep an input that has such a size, or start from a model that does not assume this"
    )


def _without_other_symbols(conditions: Iterable[Condition], names: Collection[str]) -> list[Condition] | None:
    """Return what conditions say of the symbols of these names alone, or None if that cannot be expressed."""
    parts = [part for stated in conditions for part in conjuncts(over_plain_symbols(stated))]
    connected = set(names)
    for _ in parts:
        connected.update(*(part.symbols for part in parts if part.symbols & connected))
    parts = [part for part in parts if part.symbols <= connected]
    while others := {variable for part in parts for variable in part.variables if variable.name not in names}:
        attempts = (eliminate(parts, variable) for variable in sorted(others, key=lambda variable: variable.order))
        shorter = next((attempt for attempt in attempts if attempt is not None), None)
        if shorter is None:
            return None
        parts = shorter
    return parts


# Following conditions to other dims.


def _name_formulas(
    conditions: Sequence[Condition], axes: Sequence[tuple[Dim, Dim]]
) -> tuple[Sequence[Condition], dict[str, list[Dim]]]:
    """Return conditions in terms of whole axes, and the new dims of the axes that each of their symbols stands for.

    A symbol that is a whole axis needs no change. For one that stands only in formulas, each formula becomes a symbol
    that is named by its text, so with an axis of `2*K`, `K % 2 == 0` becomes `'2*K' % 4 == 0`. Where that fails, or no
    axis has the symbol, it stays in the conditions and is missing from the dims.
    """
    new_dims: dict[str, list[Dim]] = {}  # Axes that shared a symbol may now have several dims.
    for old, new in axes:
        atom = old.as_atom()
        if isinstance(atom, Symbol) and old.is_known:
            new_dims.setdefault(atom.name, []).append(new)
    hidden = {name for part in conditions for name in part.symbols} - new_dims.keys()
    formulas = [(_plain_dim(old), new) for old, new in axes if old.is_known and old.symbols & hidden]
    in_formulas = {name for old, _ in formulas for name in old.symbols}
    if all(old == _plain_dim(new) for old, new in formulas):
        return conditions, {name: [symbol(name)] for name in in_formulas & hidden} | new_dims
    if hidden <= in_formulas:
        for old, new in formulas:
            new_dims.setdefault(str(old), []).append(new)
        equations = [equal(symbol(str(old)), old) for old, _ in formulas]
        on_axes = _without_other_symbols([*conditions, *equations], new_dims)
        if on_axes is not None:
            return on_axes, new_dims
    return conditions, new_dims


def conditions_of_call(
    conditions: Sequence[Condition], axes: Sequence[tuple[Dim, Dim]], facts: Facts
) -> tuple[Condition, ...]:
    """Return what a graph assumes, as conditions on the symbols of a caller.

    Args:
        conditions: What the graph that is called assumes.
        axes: The dim that it declares and the caller's dim, for each axis of which both are known.
        facts: What holds of the caller's sizes.

    Raises:
        ShapeError: If a condition is false, or can neither be proved nor be stated of the caller's inputs.
    """
    conditions, new_dims = _name_formulas(conditions, axes)
    sizes = {name: max(dims, key=lambda dim: dim.is_known) for name, dims in new_dims.items()}
    result = []
    for assumed in conditions:
        if not assumed.symbols <= sizes.keys():
            raise ShapeError(f"it assumes {assumed}, and the arguments' shapes do not show whether that holds")
        restated = substitute_by_name(assumed, sizes)
        holds = facts.decide(restated)
        found = ", ".join(f"{name}={sizes[name]}" for name in sorted(assumed.symbols))
        if holds is False:
            raise ShapeError(f"it assumes {assumed}, found {found}")
        if all(variable.origin is Origin.INPUT for variable in restated.variables):
            result += [] if NO_FACTS.decide(restated) else [restated]
        elif not holds:
            raise ShapeError(f"it assumes {assumed}, which cannot be ensured for {found}; give those sizes names")
    return tuple(result)


def paired_dims(old: ValueType, new: ValueType) -> list[tuple[Dim, Dim]]:
    """Return the two dims of each axis, or nothing if the types differ in rank."""
    old_dims, new_dims = list(dims_in(old)), list(dims_in(new))
    return list(zip(old_dims, new_dims)) if len(old_dims) == len(new_dims) else []


def conditions_for_new_types(graph: Graph, new_types: Mapping[Value, ValueType]) -> tuple[Condition, ...]:
    """Return what a graph assumes once its inputs are declared anew, so that each condition stays with its axes.

    Args:
        graph: The model, which still has the old declarations.
        new_types: The type of each input and placeholder, whether or not it changes.

    Raises:
        UsageError: As for `follow_axes`.
    """
    old_types = graph._input_types()
    parities = parity_conditions(named_symbols(old_types.values()).values())
    if not graph._assumed and not parities:
        return ()
    axes = [pair for value, new_type in new_types.items() for pair in paired_dims(old_types[value], new_type)]
    new_symbols = named_symbols(new_types.values())
    # An input whose rank changes has no axes to follow, but may keep its symbols.
    on_axes = {name for old, _ in axes for name in old.symbols}
    axes += [(symbol(name), symbol(name)) for name in new_symbols.keys() - on_axes]
    still_declared = parity_conditions(new_symbols.values())
    from_parities = [part for part in follow_axes(parities, axes) if part not in still_declared]
    return tuple(dict.fromkeys([*follow_axes(graph._assumed, axes), *from_parities]))


def follow_axes(conditions: Sequence[Condition], axes: Sequence[tuple[Dim, Dim]]) -> list[Condition]:
    """Return conditions in terms of other dims. `axes` has the old and the new dim of each axis, even if they agree.

    Raises:
        UsageError: If a new dim breaks a condition, or the condition cannot be said of the new dims.
    """
    conditions, new_dims = _name_formulas(conditions, axes)
    for part in conditions:
        if not part.symbols <= new_dims.keys():
            raise UsageError(f"the model assumes {part}, which cannot be said of the new shapes")
    first_dims = {name: dims[0] for name, dims in new_dims.items()}
    restated = list(restate(conditions, first_dims))
    for name, dims in new_dims.items():
        for dim in list(dict.fromkeys(dims))[1:]:
            restated += restate(conditions, first_dims | {name: dim})
    return restated


# What a graph has to assume because of the nodes that it adopts.


def inherited_conditions(
    input_types: Mapping[Value, ValueType], nodes: Iterable[Node], own: Sequence[Condition] = ()
) -> list[Condition]:
    """Return what a graph has to assume because it has the inputs, or will get the nodes, of other models.

    Args:
        input_types: The graph's inputs and captures, with their types.
        nodes: The nodes that it is about to adopt or copy.
        own: What it assumes already.

    Raises:
        OpgraphError: If a condition cannot be stated of the graph's inputs, or the conditions contradict each other.
    """
    conditions: list[Condition] = []
    models: dict[Graph, None] = {}
    for node in nodes:
        if node._owner is not None:
            models[node._owner] = None
        elif node._call is not None:
            conditions += node._call.assumed
        elif node._op.subgraphs:
            for subgraph in node._op.subgraphs:
                conditions += conditions_of_subgraph(subgraph, node, node._operands)
    for owner in dict.fromkeys(value.node._owner for value in input_types):
        # One parameter may serve to wrap several models in turn, so a wrapper counts only if its nodes are used.
        if owner is not None and owner._assumed and not any(map(_is_wrapping, owner._members)):
            models[owner] = None
    roots = [root for model in models for root in model._self_and_enclosing() if root._parent_node is None]
    if not conditions and not any(root._assumed for root in roots):
        return []
    symbols = named_symbols(input_types.values())
    conditions += (part for root in roots for part in conditions_on(root, symbols))
    together = [part for part in dict.fromkeys([*own, *conditions]) if part.symbols <= symbols.keys()]
    if are_contradictory(together, symbols):
        raise ShapeError(f"no sizes meet all that the combined models assume: {', '.join(map(str, together))}")
    return together


def _is_wrapping(node: Node) -> bool:
    """Return whether a node is a copy from a model that was called, or has a subgraph that assumes something."""
    return node._call is not None or any(subgraph._assumed for subgraph in node._op.subgraphs)


def conditions_of_subgraph(subgraph: Graph, node: Node, operands: Iterable[Value | None]) -> list[Condition]:
    """Return what a subgraph assumes, as conditions on the sizes outside the node that holds or is to hold it.

    A model can only assume something of all its runs, so it makes no difference whether the subgraph is sure to run.

    Raises:
        ShapeError: As for `conditions_of_call`.
    """
    if not subgraph._assumed:
        return []
    declared = subgraph._input_types()
    names = named_symbols(declared.values()).keys()
    assumed = [part for part in subgraph._assumed if part.symbols <= names]  # A pass may have removed a capture.
    actual = [(inner, outer.local_type) for inner, outer in zip(subgraph.placeholders, subgraph.captures)]
    if subgraph.inputs:
        for body in node._inferred().bodies:
            if body.graph is subgraph:
                actual += [(value, cast("Inference", body).type(value)) for value in subgraph.inputs]
    axes = [pair for value, actual_type in actual for pair in paired_dims(declared[value], actual_type)]
    facts = reduce(Facts.merge, (value.facts for value in operands if value is not None), NO_FACTS)
    try:
        return list(conditions_of_call(assumed, axes, facts))
    except ShapeError as error:
        raise node.attach_location(error.add_location(f"the subgraph {subgraph.name!r}")) from None


def add_assumed(graph: Graph, conditions: Sequence[Condition]) -> None:
    """Have the model that a graph is, or lies in, assume some further conditions."""
    if conditions:
        *_, model = graph._self_and_enclosing()
        set_assumed(model, [*model._assumed, *conditions])
