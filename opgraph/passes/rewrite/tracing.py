"""Makes patterns from an ordinary function that builds ops, such as `lambda a, b: a + -b`.

The function is called once, on parameters of unknown type. The nodes that it builds are then turned into patterns:
each parameter becomes a name, each constant a literal, and each other node a pattern for exactly its op and inputs.
The example gives `Add()('a', Neg()('b'))`.
"""

import inspect
from collections.abc import Callable, Sequence

import numpy as np

from opgraph.errors import OpgraphError, UsageError
from opgraph.graph import Node, Value, parameter
from opgraph.graph.traversal import ancestors
from opgraph.graph.value import as_operand
from opgraph.ops.building.reductions import building_a_pattern
from opgraph.passes.rewrite.patterns import PartialMatch, Pattern, PatternLike, Use
from opgraph.types import ElementType
from opgraph.types.shape import UnknownRankError
from opgraph.types.value_types import UNKNOWN_TYPE

PatternFunction = Callable[..., Value | Sequence[Value]]

GENERATED_NAME_PREFIX = "#"  # This starts the names that tracing binds for its own use, which users are not shown.


def trace_patterns(function: PatternFunction) -> list[Pattern]:
    """Return a pattern for each value that the function returns. The patterns bind the function's parameter names.

    Raises:
        UsageError: If the function asks for a shape, or returns anything but the outputs of ops.
    """
    names = {parameter(name, UNKNOWN_TYPE): name for name in inspect.signature(function).parameters}
    results = _call_on_parameters(function, list(names))
    patterns: dict[Value, Pattern] = {}

    def pattern_for(value: Value | None) -> PatternLike:
        if value is None:
            return None
        if value in names:
            return names[value]
        return patterns[value] if value.tensor is None else _literal_for(value)

    # Producers come first, so the patterns of a node's inputs exist by the time that it is reached.
    for node_number, node in enumerate(ancestors(value.node for value in results)):
        if node.outputs[0] in names or node.outputs[0].tensor is not None:
            continue
        inputs = [pattern_for(value) for value in node.inputs]
        for value in node.outputs:
            patterns[value] = _TracedPattern(node, inputs, node_number, value.index)
    return [patterns[value] for value in results]


def _call_on_parameters(function: PatternFunction, parameters: list[Value]) -> list[Value]:
    """Call a pattern function and return its results as a list. Any error names the function."""
    location = f"the pattern {getattr(function, '__name__', function)}"
    token = building_a_pattern.set(True)
    try:
        returned = function(*parameters)
    except UnknownRankError:
        message = "it is built before any shape is known; ask for shapes in the rule"
        raise UsageError(message).add_location(location) from None
    except OpgraphError as error:
        raise error.add_location(location) from None
    finally:
        building_a_pattern.reset(token)
    results = [as_operand(result) for result in (returned if isinstance(returned, Sequence) else [returned])]
    if not results or not all(isinstance(value, Value) and value.node.inputs for value in results):
        message = f"it must return what an op makes of its parameters, found {returned!r}"
        raise UsageError(message).add_location(location)
    return results


def _literal_for(constant: Value) -> PatternLike:
    """Return the numbers of a constant as the function's author wrote them.

    With no typed operand to follow, a Python 0.1 has become a float32. Going through its shortest decimal text gives
    0.1 back, so that the pattern also matches a float64 0.1.
    """
    numbers = np.asarray(constant.constant)
    return numbers.astype(str).astype(float) if constant.dtype is ElementType.FLOAT32 else numbers


class _TracedPattern(Pattern):
    """Matches one output of a node like a traced one. Unlike a `Pattern`, it allows no inputs beyond those listed."""

    def __init__(self, node: Node, inputs: Sequence[PatternLike], node_number: int, output: int) -> None:
        # Binding the outputs makes a node that the function built once, but used twice, match one node of the graph.
        names = tuple(f"{GENERATED_NAME_PREFIX}{node_number}.{index}" for index in range(output + 1))
        if len(node.outputs) > 1:
            super().__init__(node.op, *inputs, bind=names, output=output)
        else:
            super().__init__(node.op, *inputs, bind=names[0])

    def _matches(self, value: Value | None, use: Use | None, partial: PartialMatch) -> Sequence[PartialMatch]:
        if value is None:
            return ()
        further_inputs = value.node.inputs[len(self._inputs) :]
        if any(operand is not None for operand in further_inputs):
            return ()
        return list(super()._matches(value, use, partial))

    def __repr__(self) -> str:
        call = f"{self._op!r}({', '.join(map(repr, self._inputs))})"
        return f"{call}[{self._output}]" if self._output else call
