"""Solves for the symbols of a model's inputs, and replaces them. Static shapes and streaming both need that."""

from collections.abc import Mapping, Sequence

from opgraph.analysis import ValidSizes
from opgraph.dims import Condition, Dim, at_least, equal, symbol
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.conditions import TRUE, ConditionKind
from opgraph.dims.expr import from_atom
from opgraph.dims.facts import find_example
from opgraph.dims.fixed_point import solve_conditions
from opgraph.errors import EvaluationError, ShapeError
from opgraph.graph import Graph
from opgraph.graph.assumed import set_assumed
from opgraph.graph.editing.interface import input_symbols


def replace_symbols(graph: Graph, sizes: Mapping[str, Dim]) -> None:
    """Put numbers and formulas in the place of symbols. The bounds that those were declared with still hold."""
    declared = input_symbols(graph)
    set_assumed(graph, [*graph.assumed, *(_within_bounds(declared[name]) for name in sizes)])
    own = {name: from_atom(variable) for name, variable in declared.items()}  # These carry their bounds.
    graph.assume({name: size.substitute(own) for name, size in sizes.items()})


def _within_bounds(declared: Symbol) -> Condition:
    plain = symbol(declared.name)
    upper_limit = TRUE if declared.upper == INF else at_least(int(declared.upper), plain)
    return at_least(plain, int(declared.lower)) & upper_limit


def solve_for(name: str, comparison: Condition) -> Dim | None:
    """Return the size of a symbol at which both sides of a comparison are equal, or None unless it is linear in that.

    An inequality counts only if it is a lower limit for the symbol.
    """
    variable = next((variable for variable in comparison.variables if variable.name == name), None)
    coefficient = 0 if variable is None else comparison.dim.terms.get((variable,), 0)
    if variable is None or coefficient == 0 or (comparison.kind is ConditionKind.GE and coefficient < 0):
        return None
    rest = comparison.dim - coefficient * from_atom(variable)
    if name in rest.symbols:
        return None
    return (-rest if coefficient > 0 else rest) // abs(coefficient)


def runnable_sizes(graph: Graph) -> ValidSizes:
    """Return the sizes that the model accepts, or raise a `ShapeError` if there are none."""
    context = "the model runs at none of these sizes"
    try:
        graph.infer()
        valid = ValidSizes(graph)
    except ShapeError as error:
        raise error.add_location(context) from None
    if valid.is_empty or valid.accepts({}) is False:
        violations = valid.violations({})
        raise ShapeError(f"{context}: {violations[0]}" if violations else context)
    return valid


def complete_sizes(known: dict[str, int], equations: Sequence[tuple[Dim, int]]) -> dict[str, int]:
    """Add the sizes of the symbols that no axis has alone, such as the K of `2*K`, given each axis's dim and size."""
    open_equations = {dim: size for dim, size in equations if not dim.symbols <= known.keys()}
    if not open_equations:
        return known
    conditions = [equal(dim.substitute(known), size) for dim, size in open_equations.items()]
    wanted = {variable for dim in open_equations for variable in dim.variables if variable.name not in known}
    example = find_example(solve_conditions(conditions), wanted, min_size=0) or {}
    known = known | {variable.name: size for variable, size in example.items()}
    if any(dim.evaluate(known) != size for dim, size in equations):
        found = ", ".join(f"{dim} = {size}" for dim, size in open_equations.items())
        raise EvaluationError(f"no sizes within the bounds give {found}")
    return known
