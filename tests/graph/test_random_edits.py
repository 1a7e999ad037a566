"""Tests random sequences of edits, which exercise incremental inference and the undoing of failed edits.

The edited graph must have the types that a fresh clone infers, must compute the expected expressions, and must come out
the same whether or not its types were queried between the edits.
"""

import os
import random

import numpy as np
import pytest

import opgraph as og
from opgraph import ops

# The environment variable OPGRAPH_FUZZ raises the number of seeds for a long run.
SEEDS = max(int(os.environ.get("OPGRAPH_FUZZ", 0)) // 200, 10)
# Random graphs are built from these ops on vectors. The first four of UNARY accept any length.
UNARY = [
    ops.Neg(),
    ops.Relu(),
    ops.Identity(),
    lambda x: ops.Slice()(x, [0], [4]),
    lambda x: ops.Reshape()(ops.Reshape()(x, [-1, 2]), [-1]),
    lambda x: ops.Compress()(x, ops.Greater()(x, 0.0)),
    lambda x: x + np.float32([1, 2, 3]),
    lambda x: x * np.float32([1, 2]),
]
BINARY = [ops.Add(), ops.Concat(axis=0)]


def expression_hash(value, replaced=None, memo=None):
    """Return a hash of the expression that a value computes, which depends only on the ops and the edges.

    `replaced` maps values to hashes that stand in for their own, to predict the effect of a replacement.
    """
    memo = {} if memo is None else memo
    if replaced and value in replaced:
        return replaced[value]
    if value not in memo:
        node, graph = value.node, value.node.graph
        if graph is not None and value in graph.placeholders:
            memo[value] = expression_hash(graph.captures[graph.placeholders.index(value)], replaced, memo)
        elif isinstance(node.op, ops.Parameter):
            memo[value] = hash(value.name)
        elif isinstance(node.op, ops.Identity):
            memo[value] = expression_hash(node.inputs[0], replaced, memo)
        else:
            parts = [*node.inputs, *(inner.outputs[0] for inner in node.subgraphs)]
            op = "If" if node.subgraphs else repr(node.op)
            memo[value] = hash((op, *(expression_hash(part, replaced, memo) for part in parts)))
    return memo[value]


def is_upstream(value, result):
    """Return whether `value` is `result`, or is needed to compute it."""
    pending, seen = [result], set()
    for current in pending:
        if current not in seen:
            seen.add(current)
            pending += current.node.operands
    return value in seen


class Editor:
    """Builds a random graph and makes random edits to it.

    Attributes:
        graph: The graph that is edited.
        other: A second graph on the same nodes, which the edits must not affect.
        queries_types: Whether to print the graph around each replacement, which infers all its types.
    """

    def __init__(self, seed, queries_types):
        self.rng = random.Random(seed)
        self.queries_types = queries_types
        self.flag = og.parameter("flag", "bool", [])
        pool = [og.parameter("x", "float32", ["N"]), og.parameter("z", "float32", ["M"])]
        inputs = [*pool, self.flag]
        while len(pool) < 12:
            pool.append(self.new_value(pool))
        outputs = pool[-3:]
        # The first graph adopts the nodes and the second gets copies. Either may be the one that is edited.
        graphs = [og.Graph(inputs, outputs) for _ in range(2)]
        self.graph, self.other = graphs[:: self.rng.choice([1, -1])]

    def new_value(self, pool, nested=False):
        """Return the result of a random op on values from `pool`. It may be an If, unless it is for a subgraph."""
        rng = self.rng
        while True:
            a, b, roll = rng.choice(pool), rng.choice(pool), rng.random()
            unary, binary, second_unary = rng.choice(UNARY), rng.choice(BINARY), rng.choice(UNARY[:4])
            try:
                if roll < 0.15 and not nested:
                    branches = [og.Graph([], [second_unary(unary(x))], captures=[x]) for x in (a, b)]
                    return ops.If(then_branch=branches[0], else_branch=branches[1])(self.flag)
                return unary(a) if roll < 0.7 else binary(a, b)
            except og.errors.ShapeError:
                continue

    def vectors(self, graph):
        """Return the float32 vectors among a graph's inputs, captures and computed values."""
        values = [*graph.leaves, *(node.outputs[0] for node in graph.nodes if node.inputs)]
        return [value for value in values if value.local_type.dtype == "float32" and value.local_type.shape.rank == 1]

    def step(self):
        """Make one random edit in the graph or in a subgraph: rename a value, set an input, or replace a value."""
        rng, graph = self.rng, self.graph
        inner = rng.choice([scope for scope in graph.walk() if self.vectors(scope)])
        local_values, roll = self.vectors(inner), rng.random()
        old = rng.choice(local_values)
        pool = local_values if inner is graph or rng.random() < 0.5 else local_values + self.vectors(graph)
        if roll < 0.1:
            old.name = old.name if old in inner.leaves else f"{old.name}'"
        elif roll < 0.25 and old.node.inputs and not old.node.subgraphs:
            self.set_input(old, rng.choice(local_values))
        elif roll < 0.45:
            self.replace(old, rng.choice(pool))
        else:
            self.replace(old, self.new_value(pool, nested=inner is not graph))

    def set_input(self, value, source):
        """Make `source` the first input of a value's node, and take that back if the graph becomes invalid."""
        before = value.node.inputs[0]
        value.node.set_argument(0, source)
        try:
            self.graph.infer()
        except og.OpgraphError:
            value.node.set_argument(0, before)

    def replace(self, old, new):
        """Replace a value, and check that the outputs change as predicted, or that a refusal changes nothing."""
        graph = self.graph
        is_predictable = old.node.graph is graph and not is_upstream(old, new)
        expected = [expression_hash(value, {old: expression_hash(new)}) for value in graph.outputs]
        before = str(graph) if self.queries_types else None
        try:
            graph.replace(old, new)
        except og.OpgraphError:
            assert not self.queries_types or str(graph) == before
        else:
            assert not is_predictable or list(map(expression_hash, graph.outputs)) == expected


def edited_graph(seed, queries_types):
    """Return a random graph after twelve random edits, and check that the graph built beside it has not changed."""
    editor = Editor(seed, queries_types)
    other = str(editor.other)
    for _ in range(12):
        editor.step()
        if queries_types:
            assert str(editor.graph) == str(editor.graph.clone())
            editor.graph.verify()
    editor.other.verify()
    assert str(editor.other) == other
    return editor.graph


@pytest.mark.parametrize("first", range(0, SEEDS, 10))
def test_random_edits(first):
    for seed in range(first, first + 10):
        try:
            queried = edited_graph(seed, queries_types=True)
            unqueried = edited_graph(seed, queries_types=False)
            assert str(queried) == str(unqueried) and og.to_onnx(queried) == og.to_onnx(unqueried)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
