"""Visits the nodes of the old model, and builds those of the step.

For each node, the first of these that works is taken:

1. A node that has nothing to do with time is copied.
2. One of the op's `RULES` builds it.
3. If the op's description of its axes says that it works position by position along time, or only reshapes, it is
   copied once its inputs have the same delay.
4. One of its `REWRITES`, or else its decomposition, expresses it by other ops, which are converted in the same way.
"""

from collections.abc import Sequence

from opgraph import ops
from opgraph.errors import OpgraphError
from opgraph.graph import Node, Value
from opgraph.graph.adoption import copy_node
from opgraph.graph.transformer import Transformer
from opgraph.graph.value import as_values, propagate_annotations
from opgraph.transforms.common import refusal
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.pointwise import run_pointwise
from opgraph.transforms.stream.rules import REWRITES, RULES
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed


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
        if all(x is None or isinstance(x, Value) for x in inputs) and not RULES.matching(node.op):
            return copy_node(node, inputs).outputs  # type: ignore[arg-type]
        for rule in RULES.matching(node.op):
            outputs = rule(self._builder, node, *inputs)
            if outputs is not None:
                return [outputs] if isinstance(outputs, Converted) else outputs
        if all(x is None or isinstance(x, Value) for x in inputs):
            return copy_node(node, inputs).outputs  # type: ignore[arg-type]
        try:
            return run_pointwise(self._builder, node, inputs)
        except CannotStream as obstacle:
            if obstacle in inputs:
                raise
            reason = obstacle

        for rewrite in REWRITES.matching(node.op):
            rewritten = as_values(rewrite(node))
            if rewritten:
                return self.run_decomposition(rewritten)
        decomposed = self.decompose(node) if node.op.has_exact_decomposition else []
        if len(decomposed) >= len(node.outputs):
            outputs = self.run_decomposition(decomposed)
            return [reason if isinstance(output, CannotStream) else output for output in outputs]
        raise reason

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
