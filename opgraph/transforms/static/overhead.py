"""Counts what fixed shapes add to a model: nodes, arithmetic and memory traffic."""

from collections import Counter

import attrs

from opgraph import ops
from opgraph.analysis import Cost
from opgraph.graph import Graph, Value
from opgraph.wording import format_bytes, format_count, format_sizes, pluralize


@attrs.frozen
class Overhead:
    """How a static model compares with its simplified original. Each pair has the original's figure first."""

    nodes: tuple[int, int]
    """The number of nodes, other than constants."""
    masks: int
    """The number of Where nodes that were added to overwrite the padding of a tensor."""
    gathers: int
    """The number of Gather nodes that were added to move the real elements of a tensor."""
    sizes: dict[str, int]
    """The sizes at which the original's cost is counted, which are the greatest that it accepts within the bounds."""
    macs: tuple[int, int]
    """The multiply-accumulates of one run, as `cost` counts them."""
    activation_bytes: tuple[int, int]
    """The bytes of all the tensors that one run computes."""

    def __str__(self) -> str:
        added = f"{pluralize(self.masks, 'mask')} and {pluralize(self.gathers, 'Gather')} added"
        costs = [
            f"{format_count(self.macs[1])} multiply-accumulates{_change(*self.macs)}",
            f"{format_bytes(self.activation_bytes[1])} of activations{_change(*self.activation_bytes)}",
        ]
        against = f", against the original at {format_sizes(self.sizes)}" if self.sizes else ""
        return f"nodes: {self.nodes[0]} -> {self.nodes[1]}, with {added}\ncost: {', '.join(costs)}{against}"


def _change(before: int, after: int) -> str:
    return f" ({after / before - 1:+.0%})" if before else ""


def measure_overhead(original: Graph, static: Graph, sizes: dict[str, int]) -> Overhead:
    """Compare a static model with the model that it was made from, at these sizes of the latter."""
    before, after = Cost(original).at(sizes, check=False), Cost(static).at({}, check=False)
    data_inputs = static.inputs[: len(original.inputs)]
    added = _count_ops_on_data(static, data_inputs) - _count_ops_on_data(original, original.inputs)
    return Overhead(
        nodes=(_count_nodes(original), _count_nodes(static)),
        masks=added["Where"],
        gathers=added["Gather"],
        sizes=sizes,
        macs=(before["macs"] or 0, after["macs"] or 0),
        activation_bytes=(before["activation_bytes"] or 0, after["activation_bytes"] or 0),
    )


def _count_nodes(graph: Graph) -> int:
    return sum(not node.op.is_a((ops.Constant, ops.Parameter)) for inner in graph.walk() for node in inner.nodes)


def _count_ops_on_data(graph: Graph, inputs: tuple[Value, ...]) -> Counter[str]:
    """Count the nodes that depend on the elements of these inputs, by op. Arithmetic on sizes is thus left out."""
    data, counts = set(inputs), Counter[str]()
    for node in graph.nodes:
        if not node.op.is_a((ops.Shape, ops.Size)) and not data.isdisjoint(node.operands):
            data.update(node.outputs)
            counts[node.op.name] += 1
    return counts
