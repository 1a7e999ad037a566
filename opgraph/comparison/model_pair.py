"""`ModelPair`, which runs two models on the same inputs, and the rules by which their parts correspond.

The two models need not use the same names. Their inputs and outputs are paired by name where possible, and otherwise
by position. A *feed* is the data for one run: a mapping from the first model's input names to arrays.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opgraph.comparison.float_types import as_float_type, with_forced_rounding
from opgraph.comparison.runtimes import Runner, make_runner
from opgraph.graph import Graph, Node, Value
from opgraph.graph.node import parameter_op
from opgraph.ops.foreign import Foreign
from opgraph.passes.randomness import is_random
from opgraph.types import ElementType
from opgraph.types.value_types import inner_tensor_type

Feed = Mapping[str, Any]


class ModelPair:
    """Two models that are loaded into one runtime. Feeds and results both use the first model's names.

    Attributes:
        first: The reference model.
        second: The model that is compared with it.
        runtime: The name of the runtime.
        inputs: For each input name of the first model, the corresponding name in the second.
        outputs: The same for the outputs. By default they are paired by `pair_values`.
    """

    def __init__(self, first: Graph, second: Graph, runtime: str, outputs: Mapping[str, str] | None = None) -> None:
        self.first, self.second, self.runtime = first, second, runtime
        self.inputs = {x.name: y.name for x, y in pair_values(first.required_inputs, second.required_inputs)}
        # An input that has a default is fed only if the feed happens to have its name.
        self.inputs |= {value.name: value.name for value in second.inputs if value not in second.required_inputs}
        self.outputs = outputs or {x.name: y.name for x, y in pair_values(first.outputs, second.outputs)}
        self._first_runner = repeatable_runner(first, runtime)
        self._second_runner: Runner | None = None

    def run_first(self, feed: Feed) -> Mapping[str, object]:
        """Return the first model's outputs."""
        return self._first_runner(feed)

    def run_second(self, feed: Feed) -> Mapping[str, object]:
        """Return the second model's outputs, under the first model's names."""
        if self._second_runner is None:
            # The model is loaded this late so that a failure to load counts as a failure to run, which is a difference.
            self._second_runner = repeatable_runner(self.second, self.runtime)
        results = self._second_runner(self.second_feed(feed))
        return {first_name: results[second_name] for first_name, second_name in self.outputs.items()}

    def second_feed(self, feed: Feed) -> Feed:
        """Return a feed under the second model's names, and in its float types."""
        dtypes = {value.name: value.dtype for value in self.second.inputs}
        renamed = {self.inputs[name]: data for name, data in feed.items() if name in self.inputs}
        return {name: as_float_type(data, dtypes[name]) for name, data in renamed.items()}

    def with_graphs(self, first: Graph, second: Graph, outputs: Mapping[str, str] | None = None) -> ModelPair:
        """Return a pair that runs edited copies of the two models in the same way as this one."""
        return ModelPair(first, second, self.runtime, outputs)

    def with_outputs(self, tensors: Mapping[str, str]) -> ModelPair:
        """Return a pair with other outputs. `tensors` maps their names in the first model to those in the second."""
        first, second = clone_with_outputs(self.first, tensors), clone_with_outputs(self.second, tensors.values())
        return self.with_graphs(first, second, tensors)


def repeatable_runner(graph: Graph, runtime: str) -> Runner:
    """Return a runner that gives the same results whenever it gets the same inputs, and that rounds to float16.

    A runtime's random ops go on to new numbers with each run, so a model that has any is loaded anew each time.
    """
    if runtime == "onnxruntime":
        graph = with_forced_rounding(graph)
    runner = make_runner(graph, runtime)
    if any(map(is_random, graph.nodes)):
        return lambda feed: make_runner(graph, runtime)(feed)
    return runner


def clone_with_outputs(graph: Graph, names: Iterable[str]) -> Graph:
    """Return a copy of the graph whose only outputs are the named tensors."""
    copy = graph.clone()
    wanted = {copy.add_output(name) for name in names}
    for output in dict.fromkeys(copy.outputs):
        if output not in wanted:
            copy.remove_output(output)
    return copy


# How the parts of two models correspond.


def pair_values(first: Sequence[Value], second: Sequence[Value]) -> list[tuple[Value, Value]]:
    """Pair the inputs, or the outputs, of two models. The pairs are in the first model's order.

    Values go together by name. The rest go together in order if both sides have equally many, and else are left out.
    """
    first_names = {value.name for value in first}
    second_by_name = {value.name: value for value in second}
    only_first = [value for value in first if value.name not in second_by_name]
    only_second = [value for value in second if value.name not in first_names]
    renamed = dict(zip(only_first, only_second)) if len(only_first) == len(only_second) else {}

    pairs = []
    for value in first:
        partner = second_by_name.get(value.name, renamed.get(value))
        if partner is not None:
            pairs.append((value, partner))
    return pairs


def interface_differences(first: Graph, second: Graph) -> Iterator[str]:
    """Yield a sentence for each way in which two models' inputs and outputs differ.

    The names of symbolic dims do not count, and neither do inputs that have a default.
    """
    roles = (
        ("input", first.required_inputs, second.required_inputs, _input_types_differ),
        ("output", first.outputs, second.outputs, _output_types_differ),
    )
    for role, first_values, second_values, types_differ in roles:
        pairs = pair_values(first_values, second_values)
        first_paired, second_paired = {x for x, _ in pairs}, {y for _, y in pairs}
        yield from (f"{role} {x.name!r} is only in the first" for x in first_values if x not in first_paired)
        yield from (f"{role} {y.name!r} is only in the second" for y in second_values if y not in second_paired)
        for x, y in pairs:
            if x.name != y.name:
                yield f"{role} {x.name!r} is called {y.name!r} in the second"
            if types_differ(x, y):
                yield f"{role} {x.name!r} is {x.type} in the first, but {y.type} in the second"
        if [y for _, y in pairs] != [y for y in second_values if y in second_paired]:
            yield f"the {role}s are in another order"


def _input_types_differ(first: Value, second: Value) -> bool:
    """Return whether two inputs are declared differently, taking all symbolic dims as alike."""

    def signature(value: Value) -> object:
        declared = parameter_op(value).type
        tensor_type = inner_tensor_type(declared)
        static_sizes = None if tensor_type.known_dims is None else [dim.value for dim in tensor_type.dims]
        return type(declared), tensor_type.dtype, static_sizes

    return signature(first) != signature(second)


def _output_types_differ(first: Value, second: Value) -> bool:
    """Return whether two outputs are known to have different element types.

    Shapes are not compared, as inference may know more of one model than of the other. Running them shows the rest.
    """
    return first.dtype is not second.dtype and ElementType.DYNAMIC not in (first.dtype, second.dtype)


def have_same_op(first: Node, second: Node) -> bool:
    """Return whether two nodes compute the same function of their operands.

    The answer is False for nodes that have subgraphs, and for those that have no operands, such as constants.
    """
    if not first.operands or [x is None for x in first.operands] != [x is None for x in second.operands]:
        return False
    if first.subgraphs or len(first.outputs) != len(second.outputs):
        return False
    first_op, second_op = first.op, second.op
    if not isinstance(first_op, Foreign) or not isinstance(second_op, Foreign):
        return first_op == second_op

    # A `Foreign` op wraps a node of the model file, with that node's own names, so `==` would be too strict.
    first_attributes, second_attributes = first_op.undeclared_attributes(), second_op.undeclared_attributes()
    versions = {node.graph.opsets.get(first_op.op_domain) for node in (first, second)}
    if (first_op.op_domain, first_op.op_type) != (second_op.op_domain, second_op.op_type) or len(versions) > 1:
        return False
    if first_attributes.keys() != second_attributes.keys():
        return False
    return all(np.array_equal(first_attributes[name], second_attributes[name]) for name in first_attributes)
