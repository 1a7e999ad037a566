"""Makes random ops draw the same numbers in two models."""

from ..graph import Graph, Node
from ..ops import Dropout
from ..passes import InlineFunctions, RemoveDeadNodes, is_random


def seeded(a: Graph, b: Graph) -> tuple[Graph, Graph]:
    """The graphs, or copies with seeds. Random nodes go together by their outputs' names, or else in order."""
    if not (a.functions or b.functions or any(map(is_random, (*a.nodes, *b.nodes)))):
        return a, b
    a, b = a.clone(), b.clone()
    ours, theirs = _unseeded(a), _unseeded(b)
    shared = {node.outputs[0].name for node in ours} & {node.outputs[0].name for node in theirs}
    for nodes in ours, theirs:
        named = sorted(
            (node for node in nodes if node.outputs[0].name in shared), key=lambda node: node.outputs[0].name
        )
        for seed, node in enumerate([*named, *(node for node in nodes if node not in named)], 1):
            node.op = node.op.evolve(seed=seed)
    return a, b


def _unseeded(graph: Graph) -> list[Node]:
    while InlineFunctions().run(graph):
        pass
    RemoveDeadNodes().run(graph)
    nodes = (node for inner in graph.walk() for node in inner.nodes)
    return [node for node in nodes if _draws(node) and node.op.field_values().get("seed", 0) is None]


def _draws(node: Node) -> bool:
    """A Dropout that is known not to train is in one model only, if that was simplified."""
    if not node.op.is_a(Dropout):
        return True
    training = node.input(2)
    return training is not None and training.tensor_type.values != (False,)
