"""Counts the nodes of a graph by their op."""

from collections import Counter

from opgraph.graph import Graph
from opgraph.ops import Constant


def count_ops(graph: Graph) -> Counter[str]:
    """Return the number of nodes of each op, in the graph and its subgraphs. Constants are left out."""
    return Counter(node.op.name for inner in graph.walk() for node in inner.nodes if not node.op.is_a(Constant))
