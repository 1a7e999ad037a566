"""Makes random ops give the same numbers in two models."""

import numpy as np

from opgraph import ops
from opgraph.graph import Graph, Node, Value, constant
from opgraph.graph.decompose import call_decompose
from opgraph.graph.value import as_values
from opgraph.passes import InlineFunctions, RemoveDeadNodes
from opgraph.passes.randomness import is_random

_NORMAL_DRAW, _UNIFORM_DRAW = 0.75, 0.625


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


def without_draws(graph: Graph) -> Graph:
    """The graph, or a copy whose random ops give fixed results. No seed makes a batch draw as single runs do."""
    if not any(map(is_random, graph.nodes)):
        return graph
    graph = graph.clone()
    for node in _live_nodes(graph):  # batching replaces a Bernoulli by its body, which draws uniform numbers
        if node.op.is_a(ops.Bernoulli) and (results := call_decompose(node.op, node.inputs)) is not None:
            graph.replace(node.outputs[0], as_values(results)[0])
    for node in _live_nodes(graph):
        if node.op.is_a(ops.Dropout):
            if _draws(node):
                node.set_argument(2, np.array(False))
        elif (result := _fixed_result(node)) is not None:
            graph.replace(node.outputs[0], result)
    RemoveDeadNodes().run(graph)
    return graph


def _fixed_result(node: Node) -> Value | None:
    """A likely result of one of the standard random ops. It is not 0, which would hide what it is multiplied with."""
    fields = node.op.field_values()
    if node.op.is_a(ops.Multinomial):
        likeliest = ops.ArgMax(axis=1)(node.inputs[0])
        return ops.Tile()(likeliest, [1, fields["sample_size"]]).astype(node.outputs[0].dtype)
    if node.op.is_a((ops.RandomNormal, ops.RandomNormalLike)):
        number = fields["mean"] + _NORMAL_DRAW * fields["scale"]
    elif node.op.is_a((ops.RandomUniform, ops.RandomUniformLike)):
        number = fields["low"] + _UNIFORM_DRAW * (fields["high"] - fields["low"])
    else:
        return None
    shape = ops.Shape()(node.inputs[0]) if node.inputs else np.array(fields["shape"], np.int64)
    return ops.Expand()(constant(number, node.outputs[0].dtype), shape)


def _live_nodes(graph: Graph) -> list[Node]:
    while InlineFunctions().run(graph):
        pass
    RemoveDeadNodes().run(graph)
    return [node for inner in graph.walk() for node in inner.nodes]


def _unseeded(graph: Graph) -> list[Node]:
    return [node for node in _live_nodes(graph) if _draws(node) and node.op.field_values().get("seed", 0) is None]


def _draws(node: Node) -> bool:
    """A Dropout that is known not to train is in one model only, if that was simplified."""
    if not node.op.is_a(ops.Dropout):
        return True
    training = node.input(2)
    return training is not None and training.tensor_type.values != (False,)
