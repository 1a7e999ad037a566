"""The inputs whose values choose a branch, and values that choose each."""

import itertools
from collections.abc import Iterator

from opgraph import ops
from opgraph.graph import Graph, Value
from opgraph.graph.traversal import ancestors
from opgraph.types import ElementType

_MAX_COMBINATIONS = 16
_COMPARISONS = (ops.Equal, ops.Less, ops.LessOrEqual, ops.Greater, ops.GreaterOrEqual)
Setting = dict[str, float]


def find_flags(graph: Graph) -> dict[str, list[float]]:
    """For each input of one element that an If's condition comes from, the values that are worth trying."""
    outer: dict[Value, Value] = {}
    found: dict[str, dict[float, None]] = {}
    for inner in graph.walk():
        outer |= {x: outer.get(source, source) for x, source in zip(inner.placeholders, inner.captures)}
    for node in (node for inner in graph.walk() for node in inner.nodes if node.op.is_a(ops.If)):
        values = _single_numbers(node.inputs[0], outer)
        compared = (x for value in values if value.made_by(_COMPARISONS) for x in value.node.inputs)
        numbers = [number for x in compared for number in outer.get(x, x).tensor_type.values or ()]
        for flag in (value for value in values if value in graph.required_inputs):
            found.setdefault(flag.name, {}).update(dict.fromkeys(_around(numbers, flag.dtype)))
    return {name: list(options) for name, options in found.items()}


def _single_numbers(condition: Value, outer: dict[Value, Value]) -> list[Value]:
    """The values of one element that a condition is computed from, here and in the graphs outside."""

    def is_single(value: Value) -> bool:
        return value.tensor_type.known_dims is not None and value.tensor_type.size == 1

    found, pending = list[Value](), [condition]
    for start in pending:
        values = [value for node in ancestors([start.node], is_single) for value in node.outputs if is_single(value)]
        found += values
        pending += [outer[value] for value in values if value in outer and outer[value] not in pending]
    return found


def _around(numbers: list[float], dtype: ElementType) -> Iterator[float]:
    if dtype is ElementType.BOOL:
        yield from (False, True)
        return
    for number in numbers or [0]:
        near = (number, number + 1, number - 1) if dtype.is_float else (int(number), int(number) + 1, int(number) - 1)
        yield from (each for each in near if each >= 0 or number < 0)


def settings(flags: dict[str, list[float]]) -> list[Setting]:
    """Every combination or, where those are many, each value of each flag beside the first of the others."""
    combinations = list(itertools.islice(itertools.product(*flags.values()), _MAX_COMBINATIONS + 1))
    if len(combinations) <= _MAX_COMBINATIONS:
        return [dict(zip(flags, values)) for values in combinations]
    first = {name: options[0] for name, options in flags.items()}
    return [first, *(first | {name: option} for name, options in flags.items() for option in options[1:])]
