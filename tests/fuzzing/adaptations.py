"""Gives a random model a batch axis, and pads it. Each is right, or is refused."""

import random
from collections import Counter

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import runtime
from tests.fuzzing.conversions import is_beyond_the_runtime
from tests.fuzzing.differences import difference_of

SAMPLES = 3


def _with_axes_of_one(model, names):
    """These inputs get an axis of size 1 in front, which the first nodes take off again."""
    copy = onnx.load_from_string(model.SerializeToString())
    copy.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0), "the first"))
    for info in (info for info in copy.graph.input if info.name in names):
        copy.graph.node.insert(0, onnx.helper.make_node("Gather", [f"all {info.name}", "the first"], [info.name]))
        info.name = f"all {info.name}"
        info.type.tensor_type.shape.dim.insert(0, onnx.TensorShapeProto.Dimension(dim_value=1))
    return copy


def _samples(model, feed, names, rng):
    """Feeds that differ in the order of these inputs' elements, each with its outputs; None unless all are alike."""
    shuffled = ({name: rng.permutation(feed[name].ravel()).reshape(feed[name].shape) for name in names} for _ in "12")
    feeds = [feed, *(feed | each for each in shuffled)]
    runs = [runtime.run(model, each) for each in feeds]
    if not all(isinstance(run, dict) and all(isinstance(y, np.ndarray) for y in run.values()) for run in runs):
        return None
    return list(zip(feeds, runs))


def check_batching(model, sizes, feed, seed):
    rng = random.Random(seed)
    tensors = [info.name for info in model.graph.input if isinstance(feed.get(info.name), np.ndarray)]
    names = [name for name in tensors if rng.random() < 0.75] or tensors[:1]
    if (samples := names and _samples(model, feed, names, np.random.default_rng(seed))) in (None, []):
        return Counter()
    graph, shared = og.load(_with_axes_of_one(model, names)), [name for name in feed if name not in names]
    if rng.random() < 0.5:
        graph.assume(sizes)
    try:
        og.make_batched(graph, rng.choice(["batch", SAMPLES]), shared=shared)
    except og.errors.AdaptationError:
        return Counter(["batch: refused"])
    given = {name: feed[name] for name in shared} | {
        f"all {x}": np.stack([own[x] for own, _ in samples]) for x in names
    }
    expected = {name: np.concatenate([np.atleast_1d(run[name]) for _, run in samples]) for name in samples[0][1]}
    expected = {name: y for name, y in expected.items() if name not in shared}
    counts = Counter([f"batch: {_outcome(graph, given, expected, 'with a batch')}"])
    if "batch" not in graph.symbols and all(y.shape[0] == SAMPLES for y in expected.values()):
        try:
            og.make_batched(graph, 2, shared=shared)
        except og.errors.AdaptationError:
            return counts + Counter(["smaller batch: refused"])
        given = {name: x if name in shared else x[1:] for name, x in given.items()}
        outcome = _outcome(graph, given, {name: y[1:] for name, y in expected.items()}, "with a smaller batch")
        counts[f"smaller batch: {outcome}"] += 1
    return counts


def _outcome(graph, feed, expected, where):
    try:
        model = og.to_onnx(graph)
    except og.errors.FormatError:
        return "not at its opset"
    if is_beyond_the_runtime(found := runtime.run(model, feed)):
        return "ONNX Runtime cannot run it"
    difference = difference_of(found, expected)
    if difference and isinstance(found, dict) and difference_of(runtime.run(model, feed), found):
        return "ONNX Runtime keeps a state"  # in training mode it writes to an initializer
    assert not difference, f"{where} it differs: {difference}"
    return "same"


def check_padding(model, cases, is_undefined):
    """`cases` are sizes with their feeds. The result must be that of padding, running and cropping by hand.

    `is_undefined` tells from a broken rule whether the runtime's result may be whatever its memory held.
    """
    original, graph, counts = og.load(model), og.load(model), Counter()
    try:
        report = og.accept_any_size(graph)
    except og.errors.AdaptationError:
        return Counter(["pad: refused"])
    valid = og.valid_sizes(original)
    for sizes, feed in cases if report.padded else ():
        larger = sizes | {name: size.evaluate(sizes) for name, size in report.padded.items()}
        if 0 in sizes.values() or any(larger[name] > size + 256 for name, size in sizes.items()):
            continue
        assert report.limits or not valid.violations(larger) or valid.unknowns, f"{larger} is no valid size"
        if any(is_undefined(f"{each.node.op.name}: {each.reason}") for each in valid.violations(larger)):
            counts["pad: undefined past a reported limit"] += 1
            continue
        by_hand = dict(feed)
        for value in (value for value in original.inputs if isinstance(feed.get(value.name), np.ndarray)):
            x = feed[value.name]
            if x.ndim and x.size:
                by_hand[value.name] = np.pad(
                    x, [(0, b - a) for a, b in zip(x.shape, value.shape.evaluate(larger))], "edge"
                )
        expected = runtime.run(model, by_hand)
        if isinstance(expected, dict) and not difference_of(runtime.run(model, by_hand), expected):  # it has no state
            for name, axes in report.cropped.items():
                for axis in axes:
                    (symbol,) = original.value(name).shape[axis].symbols
                    length = -(-expected[name].shape[axis] * sizes[symbol] // larger[symbol])
                    expected[name] = expected[name].take(range(length), axis)
            counts[f"pad: {_outcome(graph, feed, expected, f'padded from {sizes}')}"] += 1
    return counts
