"""Shapes, valid sizes, evaluation and simplification of random graphs, against ONNX Runtime. `make fuzz` runs more."""

import os
import random

import onnx
import pytest

import opgraph as og
from tests.random_graphs import SYMBOLS, Generator
from tests.support import assert_same, exposed, score, session

SEEDS = int(os.environ.get("OPGRAPH_FUZZ", 400))


def runtime_is_lenient(violation, sizes):
    """ONNX Runtime lets a window overhang, and skips some checks on empty tensors."""
    shapes = [
        value.shape.evaluate(sizes)
        for value in (*violation.node.inputs, *violation.node.outputs)
        if value and value.shape.rank
    ]
    in_subgraph = violation.node.subgraphs and 0 in sizes.values()
    return (
        "does not fit size" in violation.reason
        or in_subgraph
        or any(size is not None and size <= 0 for shape in shapes for size in shape)
    )


def check(seed):
    generator, rng = Generator(seed), random.Random(seed)
    model = generator.model()
    graph, simple = og.load(model), og.load(model)
    try:
        valid = og.valid_sizes(graph)
    except og.errors.ShapeError as error:
        assert "does not fit size" in str(error)
        return 0
    og.simplify(simple)
    assert not og.simplify(simple)
    try:
        everything, simplified = session(exposed(model)), session(simple)
    except Exception as error:
        # The runtime accepts a faulty branch that is never taken only while it cannot infer the ranks in it.
        assert "Graph attribute inferencing failed" in str(error) and "rank" in str(error)
        return 0
    names, compared = [info.name for info in everything.get_outputs()], 0
    for attempt in range(10):
        choices = [0, 1, 1, 2, 3, 4, 5, 6, 9]
        sizes = {
            name: rng.choice(choices) if attempt and rng.random() < 0.6 else generator.sizes[name] for name in SYMBOLS
        }
        feed, sizes = generator.feed(sizes), {name: sizes[name] for name in graph.symbols}
        answer = valid.accepts(sizes)
        if answer is False and runtime_is_lenient(valid.violations(sizes)[0], sizes):
            continue
        try:
            results = dict(zip(names, everything.run(None, feed)))
        except Exception as error:
            # The runtime also refuses some empty tensors that the spec allows.
            empty = any(
                0 in value.shape.evaluate(sizes)
                for node in graph.nodes
                for value in node.inputs
                if value and value.shape.rank
            )
            assert answer is not True or empty, (sizes, str(error))
            continue
        assert answer is not False, (sizes, valid.violations(sizes)[0])
        if answer is None and 0 in sizes.values():
            continue
        assert not score(graph, {name: x.shape for name, x in results.items() if not isinstance(x, list)}, sizes)[0], (
            sizes
        )
        expected = [results[value.name] for value in graph.outputs]
        if answer:
            assert_same(og.evaluate(graph, feed), expected, atol=1e-3)
            assert_same(simplified.run(None, feed), expected, atol=1e-3)
            compared += 1
    return compared


@pytest.mark.parametrize("first", range(0, SEEDS, 100))
def test_random_graphs(first):
    compared = 0
    for seed in range(first, first + 100):
        try:
            compared += check(seed)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{onnx.printer.to_text(Generator(seed).model().graph)}")
            raise
    assert compared > 200
