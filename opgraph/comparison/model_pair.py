"""Runs two models on the same inputs."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opgraph.errors import EvaluationError, UsageError, unknown_name_error
from opgraph.formats import save
from opgraph.graph import Graph, Node, Value, evaluate
from opgraph.graph.execution.input_checks import InputChecker
from opgraph.graph.node import parameter_op
from opgraph.ops.foreign import Foreign
from opgraph.passes.randomness import is_random
from opgraph.types import ElementType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import inner_tensor_type

# Which inputs and outputs of two models go together, and how they differ.


Pairs = list[tuple[Value, Value]]


def pair_values(ours: Sequence[Value], theirs: Sequence[Value]) -> Pairs:
    """By name. Those that are left go together in order, if they are as many on both sides."""
    by_name, our_names = {value.name: value for value in theirs}, {value.name for value in ours}
    left = [value for value in ours if value.name not in by_name]
    right = [value for value in theirs if value.name not in our_names]
    renamed = dict(zip(left, right)) if len(left) == len(right) else {}
    return [(value, other) for value in ours if (other := by_name.get(value.name) or renamed.get(value))]


def interface_differences(a: Graph, b: Graph) -> Iterator[str]:
    """The names of symbols do not count, nor do inputs that have a default."""
    for role, ours, theirs in ("input", a.required_inputs, b.required_inputs), ("output", a.outputs, b.outputs):
        pairs = pair_values(ours, theirs)
        for which, values, at in ("first", ours, 0), ("second", theirs, 1):
            matched = {pair[at] for pair in pairs}
            yield from (f"{role} {x.name!r} is only in the {which}" for x in values if x not in matched)
        for x, y in pairs:
            if x.name != y.name:
                yield f"{role} {x.name!r} is called {y.name!r} in the second"
            if _are_at_odds(x, y) if role == "output" else _form(parameter_op(x).type) != _form(parameter_op(y).type):
                yield f"{role} {x.name!r} is {x.type} in the first, but {y.type} in the second"
        partners = {y for _, y in pairs}
        if [y for _, y in pairs] != [y for y in theirs if y in partners]:
            yield f"the {role}s are in another order"


def _form(kind: ValueType) -> object:
    item = inner_tensor_type(kind)
    return type(kind), item.dtype, item.known_dims and [dim.value for dim in item.dims]


def _are_at_odds(x: Value, y: Value) -> bool:
    """More may be known of one output than of the other. Running them shows the rest."""
    return x.dtype is not y.dtype and ElementType.DYNAMIC not in (x.dtype, y.dtype)


# What runs a graph.


Runner = Callable[[Mapping[str, Datum]], dict[str, Datum]]


def make_runner(graph: Graph, runtime: str) -> Runner:
    """A function from the inputs to the outputs, both by name."""
    if runtime not in _RUNTIMES:
        raise unknown_name_error("runtime", runtime, _RUNTIMES)
    return _RUNTIMES[runtime](graph)


def _evaluator(graph: Graph) -> Runner:
    return lambda feed: evaluate(graph, feed)


def _onnxruntime(graph: Graph) -> Runner:
    """With its optimisations off, so that it runs what the model says."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError:
        raise UsageError("onnxruntime is not installed; run `pip install 'opgraph[onnxruntime]'`") from None
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # a file, as the weights may pass 2 GB
        save(graph, path := Path(folder, "model.onnx"))
        try:
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base
            raise EvaluationError(
                f"ONNX Runtime cannot load it: {str(error).replace(str(path), 'the model')}"
            ) from None
    types = {value.name: parameter_op(value).type for value in graph.inputs}

    def run(feed: Mapping[str, Datum]) -> dict[str, Datum]:
        for name in feed.keys() - types.keys():
            raise unknown_name_error("input", name, types)
        checker = InputChecker()
        arrays = {name: checker.check_input(name, types[name], data) for name, data in feed.items()}
        try:
            results = session.run(None, arrays)
        except Exception as error:
            raise EvaluationError(f"ONNX Runtime failed: {error}") from None
        return {value.name: result for value, result in zip(graph.outputs, results)}

    return run


_RUNTIMES = {"opgraph": _evaluator, "onnxruntime": _onnxruntime}


Feed = Mapping[str, Any]


class ModelPair:
    """Two models whose inputs and outputs go together. Feeds and results use the first model's names."""

    def __init__(self, first: Graph, second: Graph, runtime: str, outputs: Mapping[str, str] | None = None) -> None:
        self.first, self.second, self.runtime = first, second, runtime
        self.inputs = {x.name: y.name for x, y in pair_values(first.required_inputs, second.required_inputs)}
        """For each input of the first model, its name in the second."""
        self.inputs |= {value.name: value.name for value in second.inputs if value not in second.required_inputs}
        self.outputs = outputs or {x.name: y.name for x, y in pair_values(first.outputs, second.outputs)}
        """For each output of the first model, its name in the second."""
        self._first_runner = _repeatable_runner(first, runtime)
        self._second_runner: Runner | None = None

    def run_first(self, feed: Feed) -> Mapping[str, object]:
        return self._first_runner(feed)

    def run_second(self, feed: Feed) -> Mapping[str, object]:
        # It is loaded only now, so that a second model that does not load counts as one that does not run.
        self._second_runner = self._second_runner or _repeatable_runner(self.second, self.runtime)
        results = self._second_runner({self.inputs[name]: data for name, data in feed.items() if name in self.inputs})
        return {ours: results[theirs] for ours, theirs in self.outputs.items()}

    def with_graphs(self, first: Graph, second: Graph, outputs: Mapping[str, str] | None = None) -> "ModelPair":
        """A pair that runs edited copies of the two models in the same way."""
        return ModelPair(first, second, self.runtime, outputs)

    def exposing(self, tensors: Mapping[str, str]) -> "ModelPair":
        """A pair whose outputs are these tensors of the first model, and their counterparts in the second."""
        return self.with_graphs(with_outputs(self.first, tensors), with_outputs(self.second, tensors.values()), tensors)


def with_outputs(graph: Graph, names: Iterable[str]) -> Graph:
    """A copy of the graph that computes only these tensors."""
    copy = graph.clone()
    wanted = {copy.add_output(name) for name in names}
    for output in dict.fromkeys(copy.outputs):
        if output not in wanted:
            copy.remove_output(output)
    return copy


def have_same_op(ours: Node, theirs: Node) -> bool:
    """Whether two nodes without subgraphs compute the same function of their operands."""
    if not ours.operands or [x is None for x in ours.operands] != [x is None for x in theirs.operands]:
        return False
    if ours.subgraphs or len(ours.outputs) != len(theirs.outputs):
        return False
    a, b = ours.op, theirs.op
    if not isinstance(a, Foreign) or not isinstance(b, Foreign):
        return a == b
    # Their payloads hold the nodes of two files, names and all.
    mine, other = a.undeclared_attributes(), b.undeclared_attributes()
    versions = {node.graph.opsets.get(a.op_domain) for node in (ours, theirs)}
    if (a.op_domain, a.op_type) != (b.op_domain, b.op_type) or len(versions) > 1 or mine.keys() != other.keys():
        return False
    return all(np.array_equal(mine[name], other[name]) for name in mine)


def _repeatable_runner(graph: Graph, runtime: str) -> Runner:
    """A runtime's random ops go on to new numbers with each run, so a model that has any is loaded anew each time."""
    loaded = make_runner(graph, runtime)
    return (lambda feed: make_runner(graph, runtime)(feed)) if any(map(is_random, graph.nodes)) else loaded
