"""A walk over a graph that maps each value to a result, and decomposes the ops that it has no rule for.

Batching, the proof that samples are independent, and the axis flow all work this way. Each handles the simple ops
itself, and learns about any other op from the simpler ops that its `decompose` method builds. The design follows
`torch.fx.Transformer`, except that a result need not be a new value: it may be any fact about the old one.
"""

from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from opgraph.graph.clone import inline_graph
from opgraph.graph.decompose import call_decompose, decomposition_graph
from opgraph.graph.inference.session import MAX_NESTING
from opgraph.graph.node import Node
from opgraph.graph.op import Op, infers_by_decomposition
from opgraph.graph.traversal import nodes_between
from opgraph.graph.value import Value, as_values

MAX_DECOMPOSITION_DEPTH = MAX_NESTING
"""How many decompositions may lie one within another. A limit is needed because an op may decompose into itself."""

_Result = TypeVar("_Result")


def build_decomposition(op: Op, *inputs: Value | None) -> Value | Sequence[Value] | None:
    """Build simpler nodes that compute the op on these inputs, and return their outputs.

    The new nodes are detached: they read the inputs, but belong to no graph. The result is None if the op has no
    decomposition, or none for such inputs.
    """
    if not infers_by_decomposition(type(op)):
        return call_decompose(op, inputs)
    # The op's output types were inferred from a cached graph of its decomposition. Copying that graph, rather than
    # calling `decompose` again, makes sure that the new nodes have the same types.
    body = decomposition_graph(op, [None if value is None else value.local_type for value in inputs])
    if body is None:
        return None
    outputs = inline_graph(body, *(value for value in inputs if value is not None))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Transformer(Generic[_Result]):
    """Visits nodes in topological order, and records a result for each of their outputs.

    A subclass defines `visit`. Its caller stores the results for the graph's inputs in `results`, and calls `run`.
    Where `visit` has no rule for a node, it falls back on the node's decomposition:

        outputs = self.decompose(node)
        if not outputs:
            ...  # Give up on the node.
        return self.run_decomposition(outputs)

    Attributes:
        results: The result for each value that has been visited, including the values inside decompositions.
    """

    def __init__(self) -> None:
        self.results: dict[Value, _Result] = {}
        self._depth = 0  # The number of decompositions that enclose the node being visited.

    def visit(self, node: Node) -> Sequence[_Result]:
        """Return the result for each output of a node. The results for its operands are already in `results`."""
        raise NotImplementedError

    def run(self, nodes: Iterable[Node]) -> None:
        """Visit the nodes, which must be in topological order, and record their results."""
        for node in nodes:
            self.results.update(zip(node.outputs, self.visit(node)))

    def results_of(self, values: Iterable[Value | None]) -> list[_Result | None]:
        """Return the results for a node's inputs or operands, with None for each optional input that is omitted."""
        return [None if value is None else self.results[value] for value in values]

    def decompose(self, node: Node) -> list[Value]:
        """Build a node's decomposition and return its outputs, or an empty list if it has none or is nested too deeply.

        The node's graph is not changed, and the new nodes are not visited until `run_decomposition` is called.
        """
        if self._depth >= MAX_DECOMPOSITION_DEPTH:
            return []
        return as_values(build_decomposition(node.op, *node.inputs))

    def run_decomposition(self, outputs: Sequence[Value]) -> list[_Result]:
        """Visit the new nodes that compute these outputs of a decomposition, and return the outputs' results."""
        self._depth += 1
        try:
            self.run(nodes_between(self.results, outputs))
        finally:
            self._depth -= 1
        return [self.results[value] for value in outputs]
