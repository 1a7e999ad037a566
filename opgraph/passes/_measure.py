"""What folding and `simplify` lower. As it cannot fall for ever, they end."""

from typing import NamedTuple

from ..graph import Graph, Value
from ._randomness import is_deterministic


class Measure(NamedTuple):
    """Counts over a graph and its subgraphs, compared in this order."""

    run_time_nodes: int  # that depend on an input
    nodes: int  # constants aside
    run_time_operands: int
    depth: int  # for each operand, the longest path to it from an input
    rest: int  # constants, captures and operands


def measure(graph: Graph) -> Measure:
    run_time_nodes = nodes = operands = depth = rest = 0
    depths: dict[Value | None, int] = {}  # of the values that depend on an input
    for inner in graph.walk():
        depths.update(dict.fromkeys(inner.inputs, 1))
        depths.update((x, depths[outer] + 1) for x, outer in zip(inner.placeholders, inner.captures) if outer in depths)
        for node in inner.nodes:
            given = [depths[value] for value in node.operands if value in depths]
            rest += 1 + len(node.operands)
            nodes += 1 if node.operands else 0
            if given or node.subgraphs or not is_deterministic(node):
                depths.update(dict.fromkeys(node.outputs, max(given, default=0) + 1))
                run_time_nodes, operands, depth = run_time_nodes + 1, operands + len(given), depth + sum(given)
    return Measure(run_time_nodes, nodes, operands, depth, rest)
