"""Reads the sizes that a caller gives to `make_static`, and puts them into the model.

Each symbol of the inputs' shapes ends up in one of two ways. A *bounded* symbol keeps its name and gets an input that
tells its real size. Any other is *replaced* by a number, or by a formula of the bounded symbols. The caller may leave
out a symbol if the model gives it bounds, or if it follows from the others.
"""

import math
import numbers
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import sympy

from opgraph.analysis import ValidSizes
from opgraph.analysis.sizes.valid import joint_conditions, tensor_shapes
from opgraph.arguments import check_kind, wrong_kind_error
from opgraph.dims import Condition, Dim, dim, symbol
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.conditions import ConditionKind, conjuncts
from opgraph.dims.expr import as_dim
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.errors import AdaptationError, UsageError, unknown_name_error
from opgraph.graph import Graph
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.node import parameter_op
from opgraph.transforms.symbols import replace_symbols, runnable_sizes, solve_for
from opgraph.types import TensorType
from opgraph.wording import format_sizes, join_first

SizeLike: TypeAlias = int | tuple[int, int] | list[int] | str | Dim | sympy.Expr
"""A number, bounds such as `(1, 512)` or `"1..512"`, or a formula of other symbols such as `"past + seq"`."""

Bounds: TypeAlias = tuple[int, int]

_MAX_SIZE = 2**31 - 1  # A real size is passed as an int32.
_MAX_PADDED_LENGTH = 2**26  # A mask is made from a constant that has an int64 for each position of the axis.
_MAX_ELEMENTS = 2**40
_MAX_LISTED_SYMBOLS = 6
_CALL = "og.make_static(graph, {'N': 1, 'seq': (1, 512)})"


class SizedModel(NamedTuple):
    """A model whose symbols all have bounds, and how it came by them.

    Attributes:
        graph: The model.
        unsimplified: A copy of it that stays as it is, with every node that restricts the sizes.
        valid: The sizes within the bounds that this copy accepts.
        bounds: The least and the greatest size of each bounded symbol.
        replaced: The number or formula for each other symbol.
        derived: The symbols in `replaced` that the caller has left out.
    """

    graph: Graph
    unsimplified: Graph
    valid: ValidSizes
    bounds: dict[str, Bounds]
    replaced: dict[str, Dim]
    derived: tuple[str, ...]

    @property
    def greatest(self) -> dict[str, int]:
        """The upper bound of each symbol that the graph still has. It lacks those whose bounds are equal."""
        return {name: self.bounds[name][1] for name in self.graph.symbols}


def apply_sizes(graph: Graph, sizes: Mapping[SymbolLike, SizeLike]) -> SizedModel:
    """Check the caller's sizes, and put them into a graph whose input dims all have names.

    Raises:
        UsageError: A size is malformed, missing or too great.
        ShapeError: The model runs at none of these sizes.
    """
    check_kind(sizes, Mapping, "sizes", "a dict with a number or bounds for each symbol", _CALL)
    _check_inputs(graph)
    given = {name: _read_size(name, size) for name, size in by_name(sizes).items()}
    bounds = {name: size for name, size in given.items() if isinstance(size, tuple)}
    replaced = _resolve_formulas(graph, given)
    original_symbols = set(graph.symbols)
    symbolic = graph if original_symbols <= given.keys() else graph.clone()

    replace_symbols(graph, {name: size for name, size in replaced.items() if name in original_symbols})
    for name, declared in input_symbols(graph).items():
        if name not in bounds and declared.upper != INF:
            bounds[name] = _check_bounds(name, max(int(declared.lower), 0), int(declared.upper))
    replaced |= _assume_bounds(graph, bounds)

    derived: list[str] = []
    valid = runnable_sizes(graph)
    while missing := [name for name in graph.symbols if name not in bounds]:
        found = _derive(graph, valid, missing) or _read_mask_length(symbolic, missing, replaced, bounds)
        if not found:
            raise _missing_sizes_error(missing, bounds)
        single = {name: as_dim(low) for name, (low, high) in bounds.items() if low == high}
        replace_symbols(graph, {name: size.substitute(single) for name, size in found.items()})
        replaced = {name: size.substitute(found) for name, size in replaced.items()} | found
        derived += found
        valid = runnable_sizes(graph)

    model = SizedModel(graph.clone(), graph, valid, bounds, replaced, tuple(derived))
    _check_magnitudes(model)
    return model


def _check_inputs(graph: Graph) -> None:
    for value in graph.inputs:
        declared = parameter_op(value).type
        if not isinstance(declared, TensorType):
            raise AdaptationError(f"only a tensor can have a fixed shape, but input {value.name!r} is a {declared}")
        if declared.known_dims is None:
            raise UsageError(f"the rank of input {value.name!r} is unknown; declare it with `reshape` or --input")


# Reading the caller's sizes.


def _read_size(name: str, size: object) -> Dim | Bounds:
    """Return one of the caller's sizes as bounds, or as a dim that is a number or a formula."""
    if isinstance(size, tuple | list) and len(size) == 2 and all(map(_is_integer, size)):
        return _check_bounds(name, int(size[0]), int(size[1]))
    if isinstance(size, str) and (match := re.fullmatch(r"\s*(-?[0-9]{1,30})\s*\.\.\s*(-?[0-9]{1,30})\s*", size)):
        return _check_bounds(name, int(match[1]), int(match[2]))
    if isinstance(size, str) and (match := re.fullmatch(r"\s*([0-9]+)\s*(?:-|:|\.\.\.|to)\s*([0-9]+)\s*", size)):
        raise UsageError(f"bounds are written with two dots, as in {name}={match[1]}..{match[2]}, found {size!r}")
    if _is_integer(size) or (isinstance(size, str) and re.fullmatch(r"\s*[-+]?[0-9]{1,30}\s*", size)):
        number = int(size)  # type: ignore[call-overload]
        if not 0 <= number <= _MAX_SIZE:
            raise UsageError(f"{name} must be from 0 to {_MAX_SIZE}, found {number}")
        return as_dim(number)
    if not isinstance(size, str | Dim | sympy.Expr):
        raise wrong_kind_error(size, f"the size of {name}", "an integer, a pair of integers or a formula", _CALL)

    formula = dim(size)
    if formula.is_static:
        return _read_size(name, int(formula))
    is_itself = isinstance(formula.as_atom(), Symbol) and formula.symbols == {name}
    if formula.is_known and not is_itself:
        return formula
    lower, upper = formula.bounds
    if upper is None:
        raise UsageError(f"{name} needs an upper bound, as in 1..512, found {size!r}")
    return _check_bounds(name, lower or 0, upper)


def _is_integer(size: object) -> bool:
    return isinstance(size, numbers.Integral) and not isinstance(size, bool)


def _check_bounds(name: str, lower: int, upper: int) -> Bounds:
    if not 0 <= lower <= upper:
        raise UsageError(f"the bounds of {name} must be two sizes with the lesser one first, found {lower}..{upper}")
    if upper > _MAX_SIZE:
        raise UsageError(f"the real size of {name} is passed as an int32, which cannot hold {upper}")
    return lower, upper


def _resolve_formulas(graph: Graph, given: Mapping[str, Dim | Bounds]) -> dict[str, Dim]:
    """Return the numbers and formulas among the sizes, with none of their own symbols left in any formula.

    A formula may bring in a new symbol, as in `{"H": "32*rows", "rows": (1, 8)}`.
    """
    formulas = {name: size for name, size in given.items() if isinstance(size, Dim)}
    own = graph.symbols
    known = {*own, *given}
    for name, formula in formulas.items():
        for unknown in sorted(formula.symbols - known):
            raise unknown_name_error("symbol", unknown, sorted(known)).add_location(f"{name}={formula}")
    used = set(own).union(*(formula.symbols for formula in formulas.values()))
    for name in given:
        if name not in used:
            raise unknown_name_error("symbol", name, own)

    for name in formulas:
        formula = formulas[name]
        if name in formula.symbols:
            raise UsageError(f"the formula for {name} refers to {name} itself; give one symbol a number or bounds")
        for other, size in formulas.items():
            if name in size.symbols:
                formulas[other] = size.substitute({name: formula})
    return formulas


def _assume_bounds(graph: Graph, bounds: Mapping[str, Bounds]) -> dict[str, Dim]:
    """Narrow the graph's symbols to the bounds, and return those that its own declarations then leave only one size."""
    narrowed: dict[str, int | str] = {}
    for name, declared in input_symbols(graph).items():
        if name in bounds:
            lower, upper = int(max(bounds[name][0], declared.lower)), int(min(bounds[name][1], declared.upper))
            if lower > upper:
                stated = f"{declared.lower}..{'' if declared.upper == INF else declared.upper}"
                raise UsageError(f"the model declares {name} as {stated}, which rules out all sizes within the bounds")
            narrowed[name] = lower if lower == upper else f"{lower}..{upper}"
    graph.assume(narrowed)
    return {
        name: as_dim(size) for name, size in narrowed.items() if isinstance(size, int) and len(set(bounds[name])) > 1
    }


# Symbols that the caller has left out.


def _derive(graph: Graph, valid: ValidSizes, missing: list[str]) -> dict[str, Dim]:
    """Return some of the missing symbols, each with the only number or formula that the model allows for it."""
    fixed = {name: as_dim(size) for name, size in valid.fixed.items() if name in missing}
    if fixed:
        return fixed
    for condition in joint_conditions(valid):
        for part in conjuncts(condition):
            for name in missing if part.kind is ConditionKind.EQ else ():
                formula = solve_for(name, part)
                if formula is not None and formula.symbols.isdisjoint(missing):
                    return {name: formula}
    return _sizes_of_defaults(graph, missing)


def _sizes_of_defaults(graph: Graph, missing: list[str]) -> dict[str, Dim]:
    """Return the size in its default of each missing symbol that only inputs with defaults have."""
    required = {name for value in graph.required_inputs for size in value.tensor_type.dims for name in size.symbols}
    found = {}
    for value in graph.inputs:
        op = parameter_op(value)
        if op.default is not None and isinstance(op.type, TensorType):
            for declared, size in zip(op.type.dims, op.default.type.dims):
                atom = declared.as_atom()
                if isinstance(atom, Symbol) and atom.name in missing and atom.name not in required:
                    found[atom.name] = size
    return found


def _read_mask_length(
    symbolic: Graph, missing: list[str], replaced: Mapping[str, Dim], bounds: Mapping[str, Bounds]
) -> dict[str, Dim]:
    """Return a missing symbol that the model compares with a sum of two lengths, with that sum as its formula.

    A decoder's attention mask covers the past tokens and the new ones. Its export seldom demands just that: the mask
    may be sliced, so that a longer one works, or be broadcast from a length of 1. `symbolic` is the model before any
    symbol was replaced, in which the sum still shows.
    """
    conditions = dict.fromkeys(constraint.condition for constraint in ValidSizes(symbolic).constraints)
    for name in missing:
        sums = set()
        for condition in conditions:
            for comparison in _comparisons(condition) if name in condition.symbols else ():
                formula = solve_for(name, comparison)
                if formula is not None and _is_sum_of_two_lengths(formula):
                    sums.add(formula.substitute(replaced))
        if len(sums) == 1 and (length := sums.pop()).symbols <= bounds.keys():
            return {name: length}
    return {}


def _comparisons(condition: Condition) -> Iterator[Condition]:
    """Yield the equations and inequalities that a condition is made of."""
    if condition.kind in (ConditionKind.EQ, ConditionKind.GE):
        yield condition
    for part in condition.parts:
        yield from _comparisons(part)


def _is_sum_of_two_lengths(formula: Dim) -> bool:
    """Return whether a formula is like `past + seq` or `past + 1`."""
    are_plain = all(len(atoms) <= 1 and all(isinstance(atom, Symbol) for atom in atoms) for atoms in formula.terms)
    return are_plain and list(formula.terms.values()) == [1, 1]


def _missing_sizes_error(missing: list[str], bounds: Mapping[str, Bounds]) -> UsageError:
    name = missing[0]
    examples = f"a number ({name}=1) or bounds ({name}=1..512)"
    if bounds:
        examples = f"a number ({name}=1), bounds ({name}=1..512) or a formula of other symbols"
    return UsageError(f"no size is given for {join_first(missing, _MAX_LISTED_SYMBOLS)}; each symbol needs {examples}")


# The greatest sizes.


def stored_size(size: Dim, bounds: Mapping[str, Bounds]) -> int:
    """Return the greatest size that the bounds allow a dim of an input, whether or not the model accepts it."""
    plain = {name: symbol(name, *bounds[name]) for name in size.symbols}
    return max(size.substitute(plain).bounds[1] or 0, 0)


def check_original_formulas(original: Graph, model: SizedModel) -> None:
    """Raise a `UsageError` if the bounds exceed a limit that the formulas of the model without bounds assume.

    Given such bounds, inference finds no formula at all. A refusal would then blame the data rather than the bounds.
    """
    valid = ValidSizes(original)
    upper = {name: high for name, (_, high) in model.bounds.items()}
    greatest = upper | {name: stored_size(size, model.bounds) for name, size in model.replaced.items()}
    _check_formulas_hold(valid, {name: greatest[name] for name in valid.symbols if name in greatest})


def _check_formulas_hold(valid: ValidSizes, sizes: Mapping[str, int]) -> None:
    for limit in valid.exceeded(sizes):
        raise UsageError(f"the sizes are too great: {limit}") from None


def _check_magnitudes(model: SizedModel) -> None:
    """Raise a `UsageError` if the formulas do not hold up to the upper bounds, or a tensor would be too large."""
    greatest = model.greatest
    context = f"at {format_sizes(greatest)}" if greatest else "at these sizes"
    _check_formulas_hold(model.valid, greatest)
    for dims in tensor_shapes(model.valid):
        shape = [size.evaluate(greatest) or 0 for size in dims]
        padded_lengths = [length for size, length in zip(dims, shape) if not size.is_static]
        if max(padded_lengths, default=0) > _MAX_PADDED_LENGTH or math.prod(shape) > _MAX_ELEMENTS:
            limits = "2**26 positions on a padded axis, and 2**40 elements in a tensor"
            raise UsageError(
                f"the sizes are too great: {context}, a tensor has the shape {shape}; the limits are {limits}"
            )
