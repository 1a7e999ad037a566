"""Visits the nodes of the old model, and builds those of the step.

For each node, the first of these that works is taken:

1. Sizes that are free of time, such as the batch size of a streamed tensor, are built from their formulas.
2. One of the op's `RULES` builds it.
3. A node that has nothing to do with time is copied.
4. If the op's description of its axes says that it works position by position along time, or only reshapes, it is
   copied once its inputs have the same delay.
5. If the description gives a window along time, the node is copied to run on the windows of a step.
6. One of its `REWRITES`, or else its decomposition, expresses it by other ops, which are converted in the same way.
"""

from collections.abc import Sequence

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import as_dim
from opgraph.errors import OpgraphError
from opgraph.graph import Node, Value
from opgraph.graph.adoption import copy_node
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.graph.leaves import Sizes
from opgraph.graph.transformer import Transformer
from opgraph.graph.value import as_values, propagate_annotations
from opgraph.transforms.common import describe_dispute, refusal
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.pointwise import is_random, run_pointwise
from opgraph.transforms.stream.rules import REWRITES, RULES
from opgraph.transforms.stream.rules.described import run_described_window
from opgraph.transforms.stream.rules.randomness import check_not_seeded, drawn_once
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed
from opgraph.types import TensorType


class Converter(Transformer[Converted]):
    """Builds the nodes of the step, which belong to no graph until the caller makes one.

    Args:
        builder: Builds states and masks.
        inputs: What each input of the old model becomes.
    """

    def __init__(self, builder: Builder, inputs: dict[Value, Streamed | Value]) -> None:
        super().__init__()
        self._builder = builder
        self.results.update(inputs)

    def visit(self, node: Node) -> list[Converted]:
        """Convert a node. If it cannot stream, its outputs say why, and so do those of all nodes that need them."""
        inputs = self.results_of(node.operands)
        try:
            outputs = self._convert(node, inputs)
        except CannotStream as obstacle:
            outputs = [obstacle] * len(node.outputs)
        except OpgraphError as error:
            outputs = [CannotStream(str(error.clear_location()))] * len(node.outputs)
        return [self._finish(node, old, new) for old, new in zip(node.outputs, outputs)]

    def output(self, old: Value) -> Streamed | Value:
        """Return the new form of a value that has been visited, or raise an `AdaptationError` if it has none."""
        result = self.results[old]
        if isinstance(result, CannotStream):
            raise refusal(result.node or old.node, str(result))
        return self._builder.delayed(result) if isinstance(result, Streamed) else result

    def _convert(self, node: Node, inputs: list[Converted | None]) -> Sequence[Converted]:
        values = [x for x in inputs if x is None or isinstance(x, Value)]
        is_free_of_time = len(values) == len(inputs)
        sizes = None if is_free_of_time else self._rebuild_sizes(node)
        if sizes is not None:
            return [sizes]
        for rule in RULES.matching(node.op):
            outputs = rule(self._builder, node, *inputs)
            if outputs is not None:
                return [outputs] if isinstance(outputs, Converted) else outputs
        if is_free_of_time:
            copies = copy_node(node, values).outputs
            return [drawn_once(self._builder, value) for value in copies] if is_random(node) else copies
        _check_sizes_are_agreed(node)
        try:
            check_not_seeded(node)
            return run_pointwise(self._builder, node, inputs)
        except CannotStream as obstacle:
            reason = obstacle
        windowed = run_described_window(self._builder, node, inputs)
        if windowed is not None:
            return windowed

        for rewrite in REWRITES.matching(node.op):
            rewritten = as_values(rewrite(node))
            if rewritten:
                return self.run_decomposition(rewritten)
        decomposed = self.decompose(node) if node.op.has_exact_decomposition else []
        if len(decomposed) >= len(node.outputs):
            outputs = self.run_decomposition(decomposed)
            return [reason if isinstance(output, CannotStream) else output for output in outputs]
        raise reason

    def _rebuild_sizes(self, node: Node) -> Value | None:
        """Build a node's result from its formulas, if it consists of sizes that are free of time, such as the batch."""
        timeline, result = self._builder.timeline, node.outputs[0].local_type if len(node.outputs) == 1 else None
        if not isinstance(result, TensorType) or result.elements is None or result.static_shape is None:
            return None
        if not result.dtype.is_integer or not all(isinstance(size, Dim | int) for size in result.elements):
            return None
        sizes = tuple(timeline.facts.simplify(as_dim(size)) for size in result.elements)
        if any(timeline.depends_on_time(size) or not depends_only_on_inputs(size) for size in sizes):
            return None
        return Sizes(dims=sizes, shape=result.static_shape, dtype=result.dtype)()

    def _finish(self, node: Node, old: Value, new: Converted) -> Converted:
        """Give a new value the old one's name and annotations, or have an obstacle name the model's node."""
        if isinstance(new, CannotStream):
            if new.node is None and node.graph is not None:
                new.node = node
            return new
        value = new.value if isinstance(new, Streamed) else new
        if not value.name and value.tensor is None and not value.made_by(ops.Parameter):
            propagate_annotations(old, value)
            value.name = old.name
        return new


def _check_sizes_are_agreed(node: Node) -> None:
    """Refuse a node whose shape differs between the spec and ONNX Runtime. Its decomposition would take a side."""
    dispute = describe_dispute(node)
    if dispute is None:
        return
    for value in node.outputs:
        dims = value.tensor_type.known_dims
        if dims is None or not all(map(depends_only_on_inputs, dims)):
            raise CannotStream(dispute)
