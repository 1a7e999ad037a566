"""These helpers check batched and padded models against runs of the originals in ONNX Runtime."""

import numpy as np
import onnx

import opgraph as og
from tests.support import assert_same, op_counts, session


def _run_alone(runner, output_names, sample, axes, shared, source):
    """Return the original model's outputs for one sample, which is repeated to fill its batch of `source`."""
    feed = {}
    for name, array in sample.items():
        feed[name] = array if name in shared else array.repeat(source, axes.get(name, 0))
    outputs = zip(output_names, map(np.atleast_1d, runner.run(None, feed)))
    return [np.split(array, source, axes.get(name, 0))[0] for name, array in outputs]


def _join_samples(samples, axes, shared):
    """Return one feed that holds all the samples, with the shared inputs of the first."""
    feed = {}
    for name in samples[0]:
        arrays = [sample[name] for sample in samples]
        feed[name] = arrays[0] if name in shared else np.concatenate(arrays, axes.get(name, 0))
    return feed


def check_batch(model, samples, axes=None, shared=(), size="N", source=1):
    """Compare the batched model with a run of the original on each sample, and return the batched graph.

    Args:
        model: The original ONNX model.
        samples: A feed for each sample.
        axes: The batch axis of each input or output for which it is not 0.
        shared: The inputs that have no batch axis. All samples use those of the first.
        size: The new batch size. A symbol is tried with one sample and with all of them.
        source: The batch size that the original model was exported for.
    """
    graph = og.make_batched(og.load(model), size, axes=axes, shared=shared)
    axes = axes or {}
    result = og.to_onnx(graph)
    onnx.checker.check_model(result, full_check=True)
    old_opset, new_opset = model.opset_import[0], result.opset_import[0]
    assert (new_opset.domain, new_opset.version) == (old_opset.domain, old_opset.version)
    output_names = [info.name for info in model.graph.output]
    assert [info.name for info in result.graph.output] == output_names

    original, batched = session(model), session(result)
    shared_feed = {name: samples[0][name] for name in shared}
    runs = [_run_alone(original, output_names, sample | shared_feed, axes, shared, source) for sample in samples]
    counts = (1, len(samples)) if isinstance(size, str) else (size,)
    for count in counts:
        outputs = batched.run(None, _join_samples(samples[:count], axes, shared))
        for name, actual, per_sample in zip(output_names, outputs, zip(*runs[:count])):
            expected = np.concatenate(per_sample, axes.get(name, 0))
            assert_same([actual], [expected], atol=1e-4 * np.abs(expected.astype(float)).max(initial=0))
    return graph


def check_node_count(model, batched):
    """Check that batching adds few nodes, and return the counts of both models after `simplify`."""
    original = og.load(model)
    og.simplify(original)
    og.simplify(batched)
    before, after = (op_counts(og.to_onnx(graph).graph).total() for graph in (original, batched))
    assert after <= 1.2 * before + 10
    return before, after


def check_padding(model, shapes, period, mode="edge"):
    """Compare the padded model with padding and cropping by hand, at each input shape.

    The model must need spatial sizes that are multiples of `period`, and have one output of the same spatial
    sizes.
    """
    graph = og.load(model)
    og.accept_any_size(graph, mode=mode)
    result = og.to_onnx(graph)
    onnx.checker.check_model(result, full_check=True)
    plain, padded, name = session(model), session(result), graph.inputs[0].name
    for shape in shapes:
        x = np.random.default_rng(0).standard_normal(shape, "f")
        spatial_pads = [(0, -size % period) for size in shape[2:]]
        by_hand = np.pad(x, [(0, 0), (0, 0), *spatial_pads], mode)
        expected = plain.run(None, {name: by_hand})[0][:, :, *map(slice, shape[2:])]
        assert_same(padded.run(None, {name: x}), [expected])
