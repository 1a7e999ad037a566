"""Makes the random ops of two models agree, so that the models can be compared at all.

Two models that draw arrays of the same shapes only need equal seeds. That is not enough to compare a model with its
batched version, which takes many samples at once, since no seed makes one large draw equal to several small ones. There
the random ops are replaced by fixed results instead. Both ways work on copies, with functions inlined so that the
random ops inside them can be reached.
"""

import numpy as np

from opgraph import ops
from opgraph.graph import Graph, Node, Value, constant
from opgraph.graph.decompose import call_decompose
from opgraph.graph.value import as_values
from opgraph.passes import InlineFunctions, RemoveDeadNodes
from opgraph.passes.randomness import is_random

# The fixed draws from the standard normal distribution, and from the uniform one on [0, 1). Neither is 0, which would
# hide whatever the draw is multiplied with.
_NORMAL_DRAW = 0.75
_UNIFORM_DRAW = 0.625

_TRAINING_MODE = 2  # The index of that input of Dropout.


def with_matching_seeds(first: Graph, second: Graph) -> tuple[Graph, Graph]:
    """Return copies in which corresponding random nodes have equal seeds.

    Nodes correspond by the name of their output, or else by their order. A seed that a node has already is kept. If
    neither graph has a random node or a function, they are returned as they are.
    """
    if not (first.functions or second.functions or any(map(is_random, (*first.nodes, *second.nodes)))):
        return first, second
    first, second = first.clone(), second.clone()
    first_nodes, second_nodes = _unseeded_nodes(first), _unseeded_nodes(second)
    shared_names = set(map(_output_name, first_nodes)) & set(map(_output_name, second_nodes))
    for nodes in first_nodes, second_nodes:
        matched_by_name = sorted((node for node in nodes if _output_name(node) in shared_names), key=_output_name)
        matched_by_order = [node for node in nodes if node not in matched_by_name]
        for seed, node in enumerate([*matched_by_name, *matched_by_order], start=1):
            node.op = node.op.evolve(seed=seed)
    return first, second


def without_randomness(graph: Graph) -> Graph:
    """Return a copy whose standard random ops give fixed results, or the graph itself if it has no random node."""
    if not any(map(is_random, graph.nodes)):
        return graph
    graph = graph.clone()
    # Batching replaces a Bernoulli by its decomposition, which draws uniform numbers. Doing the same here gives the
    # original and the batched model the same fixed result.
    for node in _inline_and_list_nodes(graph):
        if node.op.is_a(ops.Bernoulli):
            results = call_decompose(node.op, node.inputs)
            if results is not None:
                graph.replace(node.outputs[0], as_values(results)[0])
    for node in _inline_and_list_nodes(graph):
        if node.op.is_a(ops.Dropout):
            if _may_be_training(node):
                node.set_argument(_TRAINING_MODE, np.array(False))
        elif (result := _build_fixed_result(node)) is not None:
            graph.replace(node.outputs[0], result)
    RemoveDeadNodes().run(graph)
    return graph


def _build_fixed_result(node: Node) -> Value | None:
    """Build a likely result of one of the standard random ops. Return None for any other op."""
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


def _inline_and_list_nodes(graph: Graph) -> list[Node]:
    """Inline all functions and remove dead nodes, in place. Return the nodes that are left, with those of subgraphs."""
    while InlineFunctions().run(graph):
        pass
    RemoveDeadNodes().run(graph)
    return [node for inner in graph.walk() for node in inner.nodes]


def _unseeded_nodes(graph: Graph) -> list[Node]:
    """Return the nodes whose `seed` attribute is not set, after inlining the graph's functions in place."""
    nodes = []
    for node in _inline_and_list_nodes(graph):
        # Simplifying removes a Dropout that never trains. If it were counted, the seeds of one model would shift.
        if node.op.is_a(ops.Dropout) and not _may_be_training(node):
            continue
        fields = node.op.field_values()
        if "seed" in fields and fields["seed"] is None:
            nodes.append(node)
    return nodes


def _may_be_training(dropout: Node) -> bool:
    """Return False if a Dropout's `training_mode` is absent, or is known to be false."""
    training_mode = dropout.input(_TRAINING_MODE)
    return training_mode is not None and training_mode.tensor_type.values != (False,)


def _output_name(node: Node) -> str:
    return node.outputs[0].name
