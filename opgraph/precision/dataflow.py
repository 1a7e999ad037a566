"""The edges of a model's data flow, including those that cross the border of a subgraph.

Inside one graph, a node's outputs come from its operands. A control flow node is seen through instead: the inputs of
its subgraphs come from its operands, and its outputs come from those of the subgraphs. In a Loop or a Scan, a carried
input also comes from the previous trip, so the flow has cycles.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from opgraph import ops
from opgraph.graph import Graph, Node, Value


class Carried(NamedTuple):
    """A value that a Loop or a Scan passes from trip to trip: its body's input and output, and the node's output."""

    before: Value
    after: Value
    final: Value | None


class Dataflow:
    """Walks along the values of a graph and of all its subgraphs.

    Attributes:
        passed_from: For each input of a subgraph and each output of a control flow node, the values that it may be.
        carried: The carried values of each Loop and Scan.
    """

    def __init__(self, graph: Graph) -> None:
        self.passed_from: dict[Value, list[Value]] = {}
        self.carried: dict[Node, list[Carried]] = defaultdict(list)
        self._parents: dict[Value, Node] = {}
        for each in graph.walk():
            for node in each.nodes:
                for subgraph in node.subgraphs:
                    self._connect(node, subgraph)

    def _connect(self, node: Node, body: Graph) -> None:
        self._parents.update(dict.fromkeys(body.leaves, node))
        self._link(body.captures, body.placeholders)
        # The operands line up with the body's inputs from the end, as a Scan of opset 8 has one more in front.
        self._link(reversed(node.inputs), reversed(body.inputs))
        results, states = body.outputs, body.inputs[:0]
        if node.op.is_a(ops.Loop):
            results, states = body.outputs[1:], body.inputs[2:]
        elif isinstance(node.op, ops.Scan):
            states = body.inputs[: -node.op.num_scan_inputs]
        self._link(results, node.outputs)
        self._link(results, states)
        for index, (before, after) in enumerate(zip(states, results)):
            self.carried[node].append(
                Carried(before, after, node.outputs[index] if index < len(node.outputs) else None)
            )

    def _link(self, sources: Iterable[Value | None], targets: Iterable[Value]) -> None:
        for source, target in zip(sources, targets):
            if source is not None:
                self.passed_from.setdefault(target, []).append(source)

    def producer(self, value: Value) -> Node:
        """Return the node that gives a value. For an input of a subgraph, that is the node that runs the subgraph."""
        return self._parents.get(value, value.node)

    def upstream(self, starts: Iterable[Value], enter: Callable[[Value], bool], seen: set[Value]) -> Iterator[Value]:
        """Yield the starts and the values that they come from, stopping before each value that `enter` rejects.

        The values in `seen` are skipped and the new ones are added, so many walks that share the set take linear time.
        """
        pending = list(starts)
        while pending:
            value = pending.pop()
            if value in seen or not enter(value):
                continue
            seen.add(value)
            yield value
            if value in self.passed_from:
                pending += self.passed_from[value]
            elif not value.node.op.is_a((ops.Shape, ops.Size)):
                pending += [operand for operand in value.node.operands if operand is not None]
