"""Random edits, compared with inference from scratch, plain expressions, and the same edits with no type queries."""

import os
import random

import numpy as np
import pytest

import opgraph as og
from opgraph import ops

SEEDS = max(int(os.environ.get("OPGRAPH_FUZZ", 0)) // 200, 10)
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


def expression(value, replaced=None, memo=None):
    """A number for what a value computes, from nothing but the ops and the links."""
    memo = {} if memo is None else memo
    if replaced and value in replaced:
        return replaced[value]
    if value not in memo:
        node, graph = value.node, value.node.graph
        if graph is not None and value in graph.placeholders:
            memo[value] = expression(graph.captures[graph.placeholders.index(value)], replaced, memo)
        elif isinstance(node.op, ops.Parameter):
            memo[value] = hash(value.name)
        elif isinstance(node.op, ops.Identity):
            memo[value] = expression(node.inputs[0], replaced, memo)
        else:
            parts = [*node.inputs, *(inner.outputs[0] for inner in node.subgraphs)]
            op = "If" if node.subgraphs else repr(node.op)
            memo[value] = hash((op, *(expression(part, replaced, memo) for part in parts)))
    return memo[value]


def is_upstream(value, of):
    pending, seen = [of], set()
    for each in pending:
        if each not in seen:
            seen.add(each)
            pending += each.node.operands
    return value in seen


class Editor:
    def __init__(self, seed, looks):
        self.rng, self.looks = random.Random(seed), looks
        self.flag = og.parameter("flag", "bool", [])
        pool = [og.parameter("x", "float32", ["N"]), og.parameter("z", "float32", ["M"])]
        inputs = [*pool, self.flag]
        while len(pool) < 12:
            pool.append(self.grown(pool))
        outputs = pool[-3:]
        self.graph, self.other = [og.Graph(inputs, outputs) for _ in range(2)][:: self.rng.choice([1, -1])]

    def grown(self, pool, nested=False):
        rng = self.rng
        while True:
            a, b, roll = rng.choice(pool), rng.choice(pool), rng.random()
            unary, binary, more = rng.choice(UNARY), rng.choice(BINARY), rng.choice(UNARY[:4])
            try:
                if roll < 0.15 and not nested:
                    branches = [og.Graph([], [more(unary(x))], captures=[x]) for x in (a, b)]
                    return ops.If(then_branch=branches[0], else_branch=branches[1])(self.flag)
                return unary(a) if roll < 0.7 else binary(a, b)
            except og.errors.ShapeError:
                continue

    def vectors(self, graph):
        values = [*graph.leaves, *(node.outputs[0] for node in graph.nodes if node.inputs)]
        shapes = ((value, value.local_type) for value in values)
        return [value for value, value_type in shapes if value_type.dtype == "float32" and value_type.shape.rank == 1]

    def step(self):
        rng, graph = self.rng, self.graph
        inner = rng.choice([scope for scope in graph.walk() if self.vectors(scope)])
        own, roll = self.vectors(inner), rng.random()
        old = rng.choice(own)
        pool = own if inner is graph or rng.random() < 0.5 else own + self.vectors(graph)
        if roll < 0.1:
            old.name = old.name if old in inner.leaves else f"{old.name}'"
        elif roll < 0.25 and old.node.inputs and not old.node.subgraphs:
            self.set_input(old, rng.choice(own))
        else:
            self.replace(old, rng.choice(pool) if roll < 0.45 else self.grown(pool, nested=inner is not graph))

    def set_input(self, value, source):
        before = value.node.inputs[0]
        value.node.set_argument(0, source)
        try:
            self.graph.infer()
        except og.OpgraphError:
            value.node.set_argument(0, before)

    def replace(self, old, new):
        graph = self.graph
        is_plain = old.node.graph is graph and not is_upstream(old, new)
        expected = [expression(value, {old: expression(new)}) for value in graph.outputs]
        before = str(graph) if self.looks else None
        try:
            graph.replace(old, new)
        except og.OpgraphError:
            assert not self.looks or str(graph) == before
        else:
            assert not is_plain or list(map(expression, graph.outputs)) == expected


def edited(seed, looks):
    editor = Editor(seed, looks)
    other = str(editor.other)
    for _ in range(12):
        editor.step()
        if looks:
            assert str(editor.graph) == str(editor.graph.clone())
            editor.graph.verify()
    editor.other.verify()
    assert str(editor.other) == other
    return editor.graph


@pytest.mark.parametrize("first", range(0, SEEDS, 10))
def test_random_edits(first):
    for seed in range(first, first + 10):
        try:
            watched, unwatched = edited(seed, looks=True), edited(seed, looks=False)
            assert str(watched) == str(unwatched) and og.to_onnx(watched) == og.to_onnx(unwatched)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
