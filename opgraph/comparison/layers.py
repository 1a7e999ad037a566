"""Measures the error of each inner tensor, and tells what its node creates from what it inherits.

Take `y = Sin(x)` in float32, and the same in float16, where `x` is already slightly off. There are three results:

    expected   the first model's Sin of the first model's x
    replayed   the first model's Sin of the second model's x
    actual     the second model's Sin of the second model's x

The error is that of `actual` against `expected`. The *inherited* error is that of `replayed` against `expected`, which
even an exact Sin would have. The *created* error is that of `actual` against `replayed`. If `x` is large, the Sin
creates next to nothing, but inherits far more than the relative error of `x`: it magnifies that error.

A node whose output has no counterpart in the second model, as when it was fused, is replayed together with the nodes
after it. Both models advance one node at a time, and drop each tensor after its last use.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opgraph.comparison.counterparts import Counterpart, find_counterparts
from opgraph.comparison.differences import FlatResult, element_errors, flatten_result
from opgraph.comparison.float_types import as_float_type, masked_elements
from opgraph.comparison.layer_results import Layer, Layers
from opgraph.comparison.model_pair import Feed, ModelPair, repeatable_runner
from opgraph.comparison.runtimes import Runner
from opgraph.errors import EvaluationError, OpgraphError, ShapeError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.execution.input_checks import InputChecker
from opgraph.graph.execution.interpreter import last_uses
from opgraph.graph.execution.kernels import run_kernel
from opgraph.graph.leaves import Constant
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import nodes_upstream
from opgraph.progress import track
from opgraph.types import Array
from opgraph.types.tensor import Datum

_RUN_ERRORS = (EvaluationError, ShapeError)

_Data = dict[Value, Datum]


def measure_layers(pair: ModelPair, feed: Feed, where: str) -> Layers:
    """Run both models on inputs that the first can run, and return the error of each tensor that both have.

    `where` describes the inputs, as `Trial.where` does.
    """
    first, second = pair.first, pair.second
    counterparts = find_counterparts(first, second)
    for name, other in pair.outputs.items():
        counterparts[first.value(name)] = Counterpart(second.value(other))
    for value in first.required_inputs:
        if value.name in pair.inputs:
            counterparts.setdefault(value, Counterpart(second.value(pair.inputs[value.name])))

    reference = _ReplayedRun(first, feed, pair.runtime)
    other_run = _RunOnDemand(second, pair.second_feed(feed), pair.runtime, [x.value for x in counterparts.values()])
    layers: list[Layer] = []
    nearest: dict[Value, float] = {}  # The error of each tensor, or else the greatest of the nearest ones upstream.
    with np.errstate(all="ignore"):
        for node in track(list(dict.fromkeys([*(x.node for x in first.inputs), *first.nodes])), "Measuring"):
            reference.run(node)
            incoming = max((nearest[value] for value in node.operands if value is not None), default=0.0)
            for value in node.outputs:
                nearest[value] = incoming
                if value not in counterparts:
                    continue
                counterpart = counterparts[value]
                try:
                    actual = counterpart.real_numbers(other_run.take(counterpart.value))
                except _RUN_ERRORS as error:
                    return Layers(tuple(layers), where, failure=str(error))
                layers.append(_measure(value, counterpart, reference, actual, incoming))
                nearest[value] = layers[-1].error
                reference.replay_from(value, actual)
            reference.drop_unneeded(node)
    return Layers(tuple(layers), where)


# Running the models.


def _input_data(graph: Graph, feed: Feed) -> _Data:
    """Return the data of each input of a graph, in the form that kernels take."""
    checker = InputChecker()
    data: _Data = {}
    for value in graph.inputs:
        op = parameter_op(value)
        if value.name in feed:
            data[value] = checker.check_input(value.name, op.type, feed[value.name])
        else:
            data[value] = None if op.default is None else op.default.numpy()
    return data


class _NodeRunner:
    """Runs single nodes. In ONNX Runtime each becomes a model of its own, so its float16 results are rounded."""

    def __init__(self, graph: Graph, runtime: str) -> None:
        self._graph, self._runtime = graph, runtime
        self._loaded: tuple[Node, Runner] | None = None  # The latest node, which may be run again.

    def run(self, node: Node, data: Mapping[Value, Datum]) -> _Data:
        """Return the node's outputs, given the data of its operands."""
        if isinstance(node.op, Constant):
            return {node.outputs[0]: node.op.value.numpy()}
        try:
            if self._runtime != "opgraph":
                return self._run_as_model(node, data)
            operands = [None if value is None else data[value] for value in node.operands]
            return dict(zip(node.outputs, run_kernel(node.op, operands, len(node.outputs))))
        except OpgraphError as error:
            raise node.attach_location(error) from None

    def _run_as_model(self, node: Node, data: Mapping[Value, Datum]) -> _Data:
        inputs = [x for x in dict.fromkeys(node.operands) if x is not None and not isinstance(x.node.op, Constant)]
        outputs = [value for value in node.outputs if value.is_used]
        if not outputs:
            return {}
        if self._loaded is None or self._loaded[0] is not node:
            self._loaded = node, repeatable_runner(self._graph.extract(inputs, outputs), self._runtime)
        results = self._loaded[1]({value.name: data[value] for value in inputs})
        return {value: results[value.name] for value in outputs}


class _ReplayedRun:
    """A run of the first model, in which each node is also replayed on the second model's tensors.

    Attributes:
        expected: The first model's own tensors.
        replayed: The replayed ones. One is missing if its node cannot take the second model's tensors.
    """

    def __init__(self, graph: Graph, feed: Feed, runtime: str) -> None:
        self.expected = _input_data(graph, feed)
        self.replayed = dict(self.expected)
        self._runner = _NodeRunner(graph, runtime)
        self._last_uses = last_uses(graph)

    def run(self, node: Node) -> None:
        if node.outputs[0] in self.expected:  # This is an input.
            return
        results = self._runner.run(node, self.expected)
        self.expected |= results
        operands = [value for value in node.operands if value is not None]
        if not all(value in self.replayed for value in operands):
            return
        if all(self.replayed[value] is self.expected[value] for value in operands):
            self.replayed |= results
            return
        with contextlib.suppress(*_RUN_ERRORS):
            self.replayed |= self._runner.run(node, self.replayed)

    def replay_from(self, value: Value, actual: Datum) -> None:
        """Have later nodes replayed on the second model's data for this tensor, if it has the right type."""
        actual, expected = as_float_type(actual, value.dtype), self.expected[value]
        if getattr(actual, "dtype", None) == getattr(expected, "dtype", None):
            self.replayed[value] = actual
        else:
            self.replayed.pop(value, None)

    def drop_unneeded(self, node: Node) -> None:
        for value in self._last_uses.get(node, ()):
            self.expected.pop(value, None)
            self.replayed.pop(value, None)


class _RunOnDemand:
    """A run of the second model that computes each tensor only once it is asked for.

    `wanted` lists the tensors that will be asked for, each as often as it will be.
    """

    def __init__(self, graph: Graph, feed: Feed, runtime: str, wanted: Sequence[Value]) -> None:
        self._graph, self._feed = graph, feed
        self._runner = _NodeRunner(graph, runtime)
        self._data: _Data = {}
        self._computed: set[Value] = set()
        self._uses_left = Counter([*wanted, *(value for node in graph.nodes for value in node.operands)])

    def take(self, value: Value) -> Datum:
        """Return a tensor's data, after running whichever nodes it still needs."""
        if not self._computed:
            self._data = _input_data(self._graph, self._feed)
            self._computed.update(self._data)
        for node in nodes_upstream([value], lambda upstream: upstream not in self._computed):
            self._data |= self._runner.run(node, self._data)
            self._computed.update(node.outputs)
            self._release(node.operands)
        data = self._data[value]
        self._release([value])
        return data

    def _release(self, values: Collection[Value | None]) -> None:
        for value in values:
            self._uses_left[value] -= 1
            if value is not None and not self._uses_left[value]:
                del self._data[value]


# Measuring.


class _Error(NamedTuple):
    """A relative error, and what it consists of if that is more than a difference between floats."""

    size: float
    note: str = ""


def _measure(value: Value, counterpart: Counterpart, run: _ReplayedRun, data: Datum, incoming: float) -> Layer:
    """Compare the second model's `data` for a tensor with the expected and the replayed result."""
    expected, actual = _flatten(run.expected[value]), _flatten(data)
    is_masked = None
    if expected.is_float and expected.layout == actual.layout and not value.is_output:
        is_masked = masked_elements(expected.numbers().real, actual.numbers().real)
    error = _relative_error(expected, actual, is_masked)
    created = inherited = None
    if value in run.replayed:
        replayed = _flatten(run.replayed[value])
        created = _relative_error(replayed, actual, is_masked, scale_of=expected).size
        inherited = _relative_error(expected, replayed, is_masked).size
    return Layer(
        tensor=value.name,
        op=value.node.op.name if value not in value.node.graph.inputs else "input",
        dtype=str(counterpart.value.dtype),
        error=error.size,
        input_error=incoming,
        created=created,
        inherited=inherited,
        is_output=value.is_output,
        is_discrete=not expected.is_float,
        note=error.note,
    )


def _flatten(data: Datum) -> FlatResult:
    return flatten_result(data, with_scales=False)


def _relative_error(
    expected: FlatResult, actual: FlatResult, is_masked: Array | None, scale_of: FlatResult | None = None
) -> _Error:
    """Return the root mean square of the difference, over that of `scale_of`, which by default is `expected`.

    The elements where `is_masked` is true are left out.
    """
    if expected.layout != actual.layout:
        return _Error(math.inf, f"it is {actual.type_text}, not {expected.type_text}")
    if scale_of is None or scale_of.layout != expected.layout:
        scale_of = expected
    numbers, others = expected.numbers(), actual.numbers()
    errors = np.abs(numbers - others)
    if not expected.is_float or not np.isfinite(errors).all():
        errors = element_errors(expected, actual)  # This is slower, but knows of NaNs, strings and large integers.
    magnitudes = np.abs(numbers if scale_of is expected else scale_of.numbers())
    counts = np.isfinite(magnitudes)
    if is_masked is not None and is_masked.shape == errors.shape:
        errors[is_masked] = 0
        counts &= ~is_masked
    if not errors.any():
        return _Error(0.0)

    note = "" if expected.is_float else f"{np.count_nonzero(errors)} of {errors.size} elements differ"
    if expected.is_float and np.isinf(errors).any():
        lost = others[np.isinf(errors)]
        kind = "NaN" if np.isnan(lost).any() else "infinite" if np.isinf(lost).any() else "finite"
        return _Error(math.inf, f"{lost.size} of {errors.size} elements became {kind}")
    if expected.is_float and not others.any():
        note = "all its elements became 0"
    elif expected.is_float and not numbers.any():
        note = "all its elements should be 0"
    # Against a tensor of zeros, any error counts as 1.
    difference = float(np.linalg.norm(errors))
    scale = float(np.linalg.norm(magnitudes[counts])) or difference
    return _Error(difference / scale if math.isfinite(difference) else math.inf, note)
