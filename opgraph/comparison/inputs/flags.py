"""Finds a model's *flags*, which are inputs of one element that select a branch of an If, and values to try for them.

A merged decoder's `use_cache_branch` is a flag, and so is a sample rate that the model compares with 16000. Random data
would hardly ever be 16000, so a flag is set to each number that it is compared with, and to those on either side.
"""

import itertools
from collections.abc import Iterator

from opgraph import ops
from opgraph.graph import Graph, Value
from opgraph.graph.traversal import ancestors
from opgraph.types import ElementType

_MAX_COMBINATIONS = 16
_COMPARISONS = (ops.Equal, ops.Less, ops.LessOrEqual, ops.Greater, ops.GreaterOrEqual)


def find_flags(graph: Graph) -> dict[str, list[float]]:
    """Return the values that are worth trying for each flag, by the input's name."""
    # A subgraph has a placeholder for each outer value that it captures. This maps each to the outermost such value.
    outer_values: dict[Value, Value] = {}
    if_nodes = []
    for inner in graph.walk():
        for placeholder, captured in zip(inner.placeholders, inner.captures):
            outer_values[placeholder] = outer_values.get(captured, captured)
        if_nodes += [node for node in inner.nodes if node.op.is_a(ops.If)]

    values_by_flag: dict[str, list[float]] = {}
    for node in if_nodes:
        scalars = _scalars_upstream(node.inputs[0], outer_values)
        compared_numbers: list[float] = []
        for value in scalars:
            if value.made_by(_COMPARISONS):
                for operand in value.node.inputs:
                    known_elements = outer_values.get(operand, operand).tensor_type.values
                    compared_numbers += known_elements or ()
        for value in scalars:
            if value in graph.required_inputs:
                values_by_flag.setdefault(value.name, []).extend(_values_around(compared_numbers, value.dtype))
    return {name: list(dict.fromkeys(numbers)) for name, numbers in values_by_flag.items()}


def _scalars_upstream(condition: Value, outer_values: dict[Value, Value]) -> list[Value]:
    """Return the tensors of one element that a condition is computed from, in its own graph and in those outside it."""

    def has_one_element(value: Value) -> bool:
        return value.tensor_type.known_dims is not None and value.tensor_type.size == 1

    scalars = []
    pending = [condition]
    for start in pending:  # The list grows whenever the search leaves a subgraph.
        nodes = ancestors([start.node], has_one_element)
        values = [value for node in nodes for value in node.outputs if has_one_element(value)]
        scalars += values
        captured = [outer_values[value] for value in values if value in outer_values]
        pending += [value for value in captured if value not in pending]
    return scalars


def _values_around(numbers: list[float], dtype: ElementType) -> Iterator[float]:
    """Yield values for a flag that are equal to, above and below each of the numbers that it is compared with.

    Negative values are tried only around a negative number.
    """
    if dtype is ElementType.BOOL:
        yield from (False, True)
        return
    for number in numbers or [0]:
        center = number if dtype.is_float else int(number)
        for candidate in center, center + 1, center - 1:
            if candidate >= 0 or number < 0:
                yield candidate


def flag_combinations(flags: dict[str, list[float]]) -> list[dict[str, float]]:
    """Return every combination of the flags' values. Without flags, that is one empty combination.

    If those would be too many, one flag is varied at a time, while the others keep their first values.
    """
    combinations = list(itertools.islice(itertools.product(*flags.values()), _MAX_COMBINATIONS + 1))
    if len(combinations) <= _MAX_COMBINATIONS:
        return [dict(zip(flags, values)) for values in combinations]
    baseline = {name: options[0] for name, options in flags.items()}
    variations = [baseline | {name: option} for name, options in flags.items() for option in options[1:]]
    return [baseline, *variations]
