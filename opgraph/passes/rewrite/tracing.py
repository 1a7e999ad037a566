"""Patterns from ordinary functions that build ops."""

import inspect
from collections.abc import Callable, Sequence

import numpy as np

from opgraph.errors import OpgraphError, UsageError
from opgraph.graph import Node, Value, parameter
from opgraph.graph.traversal import ancestors
from opgraph.graph.value import as_operand
from opgraph.passes.rewrite.patterns import PartialMatch, Pattern, PatternLike
from opgraph.types import ElementType
from opgraph.types.shape import UnknownRankError
from opgraph.types.value_types import UNKNOWN_TYPE

PatternFunction = Callable[..., Value | Sequence[Value]]


class _Traced(Pattern):
    """A node that a function has built: it has these inputs and no others."""

    def __init__(self, node: Node, inputs: Sequence[PatternLike], number: int, output: int) -> None:
        names = tuple(f"#{number}.{at}" for at in range(output + 1))  # so that a value built once is matched once
        several = len(node.outputs) > 1
        super().__init__(node.op, *inputs, bind=names if several else names[0], output=output if several else None)

    def _matches(self, value: Value | None, user: Node | None, found: PartialMatch) -> Sequence[PartialMatch]:
        if value is None or any(x is not None for x in value.node.inputs[len(self._inputs) :]):
            return ()
        return list(super()._matches(value, user, found))

    def __repr__(self) -> str:
        return f"{self._op!r}({', '.join(map(repr, self._inputs))})" + f"[{self._output}]" * bool(self._output)


def trace_patterns(build: PatternFunction) -> list[Pattern]:
    """A pattern for each value that the function returns. Its parameters are the names."""
    given = {name: parameter(name, UNKNOWN_TYPE) for name in inspect.signature(build).parameters}
    place = f"the pattern {getattr(build, '__name__', build)}"
    try:
        made = build(*given.values())
    except UnknownRankError:
        raise UsageError("it is built before any shape is known; ask for shapes in the rule").add_location(
            place
        ) from None
    except OpgraphError as error:
        raise error.add_location(place) from None
    results = [as_operand(each) for each in (made if isinstance(made, Sequence) else [made])]
    if not results or not all(isinstance(value, Value) and value.node.inputs for value in results):
        raise UsageError(f"it must return what an op makes of its parameters, found {made!r}").add_location(place)
    names = {value: name for name, value in given.items()}
    patterns: dict[Value, Pattern] = {}

    def part(value: Value | None) -> PatternLike:
        if value is None or value in names:
            return value and names[value]
        return patterns[value] if value.tensor is None else _as_written(value)

    for number, node in enumerate(ancestors(value.node for value in results)):
        if node.outputs[0] not in names and node.outputs[0].tensor is None:
            inputs = list(map(part, node.inputs))
            patterns.update((value, _Traced(node, inputs, number, value.index)) for value in node.outputs)
    return [patterns[value] for value in results]


def _as_written(constant: Value) -> PatternLike:
    """With no type to follow, 0.1 has become a float32. It is to match a float64 too."""
    numbers = np.asarray(constant.constant)
    return numbers.astype(str).astype(float) if constant.dtype is ElementType.FLOAT32 else numbers
