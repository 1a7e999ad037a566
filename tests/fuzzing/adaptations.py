"""Checks `make_batched`, `accept_any_size`, `make_static` and `to_float16` on a random model, in ONNX Runtime.

Refusing a model is allowed, but a wrong result raises an AssertionError. The checks return counts of their outcomes.
"""

import random
from collections import Counter

import numpy as np
import onnx

import opgraph as og
from opgraph.formats.onnx.contrib.attributes import UnclearFlagError
from tests.fuzzing import runtime
from tests.fuzzing.conversions import is_runtime_limitation
from tests.fuzzing.differences import describe_difference
from tests.precision.random_choices import convert_at_random
from tests.transforms.static.support import why_not_static, with_hostile_padding

BATCH_SIZE = 3
_NEVER_INFERRED = ("StringNormalizer",)  # For these ops, `onnx` finds no fixed shape whatever the inputs are.


def _with_leading_axes(model, names):
    """Return a copy of a model in which these inputs have an axis of size 1 in front, to serve as the batch axis.

    The input `x` becomes `all x`, and a Gather at the start of the graph takes the axis off again.
    """
    copy = onnx.load_from_string(model.SerializeToString())
    copy.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0), "the first"))
    for info in (info for info in copy.graph.input if info.name in names):
        copy.graph.node.insert(0, onnx.helper.make_node("Gather", [f"all {info.name}", "the first"], [info.name]))
        info.name = f"all {info.name}"
        info.type.tensor_type.shape.dim.insert(0, onnx.TensorShapeProto.Dimension(dim_value=1))
    return copy


def _make_samples(model, feed, names, rng):
    """Return `BATCH_SIZE` feeds that differ in the order of these inputs' elements, each with its outputs.

    The result is None unless the model runs on all of them, and gives only tensors.
    """
    feeds = [feed]
    for _ in range(BATCH_SIZE - 1):
        shuffled = {name: rng.permutation(feed[name].ravel()).reshape(feed[name].shape) for name in names}
        feeds.append(feed | shuffled)
    runs = [runtime.run(model, sample_feed) for sample_feed in feeds]
    if not all(isinstance(run, dict) and all(isinstance(y, np.ndarray) for y in run.values()) for run in runs):
        return None
    return list(zip(feeds, runs))


def check_batching(model, sizes, feed, seed):
    """Batch some of the inputs, and check that the result is that of single runs. Then shrink a fixed batch to 2."""
    rng = random.Random(seed)
    tensors = [info.name for info in model.graph.input if isinstance(feed.get(info.name), np.ndarray)]
    names = [name for name in tensors if rng.random() < 0.75] or tensors[:1]
    samples = _make_samples(model, feed, names, np.random.default_rng(seed)) if names else None
    if samples is None:
        return Counter()
    graph = og.load(_with_leading_axes(model, names))
    shared = [name for name in feed if name not in names]
    if rng.random() < 0.5:
        graph.assume(sizes)
    try:
        og.make_batched(graph, rng.choice(["batch", BATCH_SIZE]), shared=shared)
    except og.errors.AdaptationError:
        return Counter(["batch: refused"])
    batch_feed = {name: feed[name] for name in shared}
    for name in names:
        batch_feed[f"all {name}"] = np.stack([sample_feed[name] for sample_feed, _ in samples])
    expected = {name: np.concatenate([np.atleast_1d(run[name]) for _, run in samples]) for name in samples[0][1]}
    expected = {name: y for name, y in expected.items() if name not in shared}
    counts = Counter([f"batch: {_check_outputs(graph, batch_feed, expected, 'with a batch')}"])
    if "batch" not in graph.symbols and all(y.shape[0] == BATCH_SIZE for y in expected.values()):
        try:
            og.make_batched(graph, 2, shared=shared)
        except og.errors.AdaptationError:
            return counts + Counter(["smaller batch: refused"])
        batch_feed = {name: x if name in shared else x[1:] for name, x in batch_feed.items()}
        outcome = _check_outputs(
            graph, batch_feed, {name: y[1:] for name, y in expected.items()}, "with a smaller batch"
        )
        counts[f"smaller batch: {outcome}"] += 1
    return counts


def _check_outputs(graph, feed, expected, where):
    """Assert that a graph gives the expected outputs, and return the outcome. `where` starts the message."""
    try:
        model = og.to_onnx(graph)
    except og.errors.FormatError:
        return "not at its opset"
    outputs = runtime.run(model, feed)
    if is_runtime_limitation(outputs):
        return "ONNX Runtime cannot run it"
    difference = describe_difference(outputs, expected)
    if difference and isinstance(outputs, dict) and describe_difference(runtime.run(model, feed), outputs):
        return "ONNX Runtime keeps a state"  # In training mode it writes to an initializer.
    assert not difference, f"{where} it differs: {difference}"
    return "same"


def check_padding(model, cases, is_undefined):
    """Check that the padded model gives the result of padding, running and cropping by hand.

    Args:
        model: The original model.
        cases: Pairs of the symbols' sizes and a feed at those sizes.
        is_undefined: Tells from the reason of a broken constraint whether the runtime's result is then arbitrary.
    """
    original, graph, counts = og.load(model), og.load(model), Counter()
    try:
        report = og.accept_any_size(graph)
    except og.errors.AdaptationError:
        return Counter(["pad: refused"])
    valid = og.valid_sizes(original)
    for sizes, feed in cases if report.padded else ():
        padded_sizes = sizes | {name: size.evaluate(sizes) for name, size in report.padded.items()}
        if 0 in sizes.values() or any(padded_sizes[name] > size + 256 for name, size in sizes.items()):
            continue
        assert report.limits or not valid.violations(padded_sizes) or valid.unknowns, f"{padded_sizes} is no valid size"
        if any(
            is_undefined(f"{violation.node.op.name}: {violation.reason}")
            for violation in valid.violations(padded_sizes)
        ):
            counts["pad: undefined past a reported limit"] += 1
            continue
        padded_feed = dict(feed)
        for value in (value for value in original.inputs if isinstance(feed.get(value.name), np.ndarray)):
            array = feed[value.name]
            if array.ndim and array.size:
                padded_shape = value.shape.evaluate(padded_sizes)
                pads = [(0, padded - size) for size, padded in zip(array.shape, padded_shape)]
                padded_feed[value.name] = np.pad(array, pads, "edge")
        expected = runtime.run(model, padded_feed)
        # A second run must give the same, or else the model has a state and cannot be compared.
        if isinstance(expected, dict) and not describe_difference(runtime.run(model, padded_feed), expected):
            for name, axes in report.cropped.items():
                for axis in axes:
                    (symbol,) = original.value(name).shape[axis].symbols
                    # The axis shrinks in the ratio of the two input sizes, rounded up.
                    length = -(-expected[name].shape[axis] * sizes[symbol] // padded_sizes[symbol])
                    expected[name] = expected[name].take(range(length), axis)
            counts[f"pad: {_check_outputs(graph, feed, expected, f'padded from {sizes}')}"] += 1
    return counts


def check_static_shapes(model, runs, is_valid, seed):
    """Make the model static for bounds that cover some runs, and repeat those runs with hostile padding.

    Args:
        model: The original model.
        runs: Triples of the symbols' sizes, a feed at those sizes, and the outputs that it gives.
        is_valid: Whether ONNX's checker accepts the original, so that it must accept the result too.
        seed: Chooses how far the bounds reach past the sizes of the runs.
    """
    if not runs:
        return Counter()
    rng, bounds = random.Random(seed), {}
    for name in runs[0][0]:
        used = [sizes[name] for sizes, _, _ in runs]
        bounds[name] = (max(min(used) - rng.choice([0, 1, 9]), 0), max(used) + rng.choice([0, 1, 3]))
    graph = og.load(model)
    try:
        report = og.make_static(graph, bounds)
    except og.errors.AdaptationError:
        return Counter(["static: refused"])
    static = og.to_onnx(graph)
    for sizes, feed, expected in runs:
        padded_feed = {name: np.array([sizes[name]], np.int32) for name in report.bounds}
        for value in (value for value in graph.inputs if value.name in feed):
            padded_feed[value.name] = with_hostile_padding(feed[value.name], value.tensor_type.static_shape)
        outputs = runtime.run(static, padded_feed)
        if is_runtime_limitation(outputs):
            return Counter(["static: ONNX Runtime cannot run it"])
        where = f"made static for {bounds}, at {sizes}"
        assert isinstance(outputs, dict), f"{where} it fails: {outputs}"
        shapes = {name: og.PartialShape(report.output_shapes[name]).evaluate(sizes) for name in expected}
        cropped = {name: np.asarray(outputs[name][(*map(slice, shape), ...)]) for name, shape in shapes.items()}
        difference = describe_difference(cropped, expected)
        assert not difference, f"{where} it differs: {difference}"
    reason = why_not_static(static) if is_valid else None
    assert reason is None or any(op in reason for op in _NEVER_INFERRED), f"made static for {bounds}, {reason}"
    return Counter(["static: same"])


def check_float16(model, feed, is_valid, seed):
    """Check that a model in float16 is valid and loads, whichever nodes stay, and that the one we choose runs.

    Half of the seeds call `to_float16`, and the others keep random nodes. `is_valid` is as for `check_static_shapes`.
    """
    rng, graph = random.Random(seed), og.load(model)
    io, is_random = rng.choice(["float32", "float16"]), rng.random() < 0.5
    try:
        if is_random:
            graph = convert_at_random(graph, rng, io)
        else:
            og.to_float16(graph, inputs=feed, io=io)
    except (og.errors.AdaptationError, og.errors.EvaluationError, UnclearFlagError) as error:
        assert "would not load" not in str(error), error
        return Counter(["float16: refused"])
    converted, where = og.to_onnx(graph), f"in float16, with {io} inputs and {'random' if is_random else 'our'} choices"
    if is_valid:
        try:
            onnx.checker.check_model(converted, full_check=True)
        except Exception as error:
            raise AssertionError(f"{where}, it is invalid: {error}") from None
    halves = {
        info.name for info in converted.graph.input if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    }
    with np.errstate(over="ignore"):
        half_feed = {name: x.astype(np.float16) if name in halves else x for name, x in feed.items()}
    for optimize in False, True:
        outputs = runtime.run(converted, half_feed, optimize=optimize)
        is_invalid_branch = isinstance(outputs, runtime.LoadFailure) and "Op (If) [TypeInferenceError]" in str(outputs)
        if optimize and is_invalid_branch and isinstance(runtime.run(model, feed, optimize=True), runtime.LoadFailure):
            return Counter(["float16: the original does not load either"])
        if optimize and is_invalid_branch and is_random:
            # The runtime folds no float16 nodes, and only `to_float16` removes the branches that cannot run.
            return Counter(["float16: an invalid branch is not folded away"])
        # With random choices, a size or an index may be rounded so that the run fails.
        if isinstance(outputs, runtime.LoadFailure if is_random else runtime.Failure):
            original_fails = isinstance(runtime.run(model, feed, optimize=optimize), runtime.Failure)
            assert original_fails, f"{where}, it fails with optimize={optimize}: {outputs}"
    return Counter(["float16: loads"])
