"""Checks of batched and padded models against runs of the originals in ONNX Runtime."""

import numpy as np
import onnx

import opgraph as og
from tests.support import assert_same, op_counts, session


def check_batch(model, samples, axes=None, shared=(), size="N", source=1):
    """Compare the batched model with a run of the original on each sample, and return the batched graph."""
    graph, axes = og.make_batched(og.load(model), size, axes=axes, shared=shared), axes or {}
    onnx.checker.check_model(result := og.to_onnx(graph), full_check=True)
    assert [(x.domain, x.version) for x in result.opset_import][:1] == [
        (x.domain, x.version) for x in model.opset_import
    ][:1]
    single, runner, names = session(model), session(result), [info.name for info in model.graph.output]
    assert [info.name for info in result.graph.output] == names
    runs = []
    for feed in samples:
        feed = feed | {name: samples[0][name] for name in shared}
        filled = {name: x if name in shared else x.repeat(source, axes.get(name, 0)) for name, x in feed.items()}
        outputs = zip(names, map(np.atleast_1d, single.run(None, filled)))
        runs.append([np.split(y, source, axes.get(name, 0))[0] for name, y in outputs])
    for count in (1, len(samples)) if isinstance(size, str) else (size,):
        parts = {name: [feed[name] for feed in samples[:count]] for name in samples[0]}
        feed = {name: xs[0] if name in shared else np.concatenate(xs, axes.get(name, 0)) for name, xs in parts.items()}
        for name, found, own in zip(names, runner.run(None, feed), zip(*runs[:count])):
            expected = np.concatenate(own, axes.get(name, 0))
            assert_same([found], [expected], atol=1e-4 * np.abs(expected.astype(float)).max(initial=0))
    return graph


def check_node_count(model, batched):
    """Check that batching adds few nodes, and return the counts of both models after `simplify`."""
    og.simplify(original := og.load(model))
    og.simplify(batched)
    before, after = (op_counts(og.to_onnx(graph).graph).total() for graph in (original, batched))
    assert after <= 1.2 * before + 10
    return before, after


def check_padding(model, shapes, period, mode="edge"):
    """Compare with padding and cropping by hand, for a model whose one output has its input's spatial sizes."""
    og.accept_any_size(graph := og.load(model), mode=mode)
    onnx.checker.check_model(result := og.to_onnx(graph), full_check=True)
    plain, padded, name = session(model), session(result), graph.inputs[0].name
    for shape in shapes:
        x = np.random.default_rng(0).standard_normal(shape, "f")
        by_hand = np.pad(x, [(0, 0), (0, 0), *((0, -size % period) for size in shape[2:])], mode)
        expected = plain.run(None, {name: by_hand})[0][:, :, *map(slice, shape[2:])]
        assert_same(padded.run(None, {name: x}), [expected])
