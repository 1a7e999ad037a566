"""Compares a static model with its original in ONNX Runtime, with hostile numbers in the padding."""

import itertools

import numpy as np
import onnx

import opgraph as og
from tests.support import op_counts, parse, session

_DYNAMIC_OPS = {"Shape", "Size", "NonZero", "If", "Loop", "Scan", "SequenceMap"}


def why_not_static(model):
    """Return why a model is not static, or None if onnx's strict inference finds a fixed shape for every tensor."""
    if left := _DYNAMIC_OPS & set(op_counts(model.graph)):
        return f"it still has {', '.join(sorted(left))}"
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    # Inference takes declared shapes on trust, so they stay only for the ops of other domains, which onnx cannot infer.
    declared = {name for node in model.graph.node if node.domain for name in node.output}
    # An output's type overrides that of an input or an initializer of the same name.
    declared |= {tensor.name for tensor in [*model.graph.input, *model.graph.initializer]}
    for info in [*bare.graph.value_info, *bare.graph.output]:
        if info.name not in declared:
            info.type.tensor_type.ClearField("shape")
    try:
        onnx.checker.check_model(model, full_check=True)
        graph = onnx.shape_inference.infer_shapes(bare, check_type=True, strict_mode=True).graph
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return f"onnx rejects it: {error}"
    fixed = {""}  # An output that is left out has the empty name.
    for info in [*graph.input, *graph.value_info, *graph.output]:
        tensor = info.type.tensor_type
        if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
            fixed.add(info.name)
    for info in graph.input:
        if info.name not in fixed:
            return f"the input {info.name} has no fixed shape"
    for node in graph.node:
        if not fixed.issuperset(node.output):
            return f"onnx finds no fixed shape for the output of {node.op_type} {node.name or node.output[0]}"
    return None


def assert_fixed_shapes(model):
    reason = why_not_static(model)
    assert reason is None, reason


def with_hostile_padding(array, shape):
    """Return the array at the start of a larger one that holds NaN, True, or an integer that is no valid index."""
    if array.dtype == bool:
        filler = True
    elif array.dtype.kind in "iu":
        filler = min(np.iinfo(array.dtype).max, 2**30 + 7)
    else:
        filler = np.nan
    padded = np.full(shape, filler, array.dtype)
    padded[tuple(slice(size) for size in array.shape)] = array
    return padded


def compare_at(original, static, report, feeds, sizes, rtol=1e-3, atol=1e-4):
    """Run the sessions of both models on these real inputs and sizes, and compare the start of each output."""
    padded = {}
    for info in static.get_inputs():
        if info.name in feeds:
            padded[info.name] = with_hostile_padding(feeds[info.name], info.shape)
        else:
            padded[info.name] = np.array([sizes[info.name]], np.int32)
    for info, expected, actual in zip(static.get_outputs(), original.run(None, feeds), static.run(None, padded)):
        assert tuple(dim.evaluate(sizes) for dim in report.output_shapes[info.name]) == expected.shape, sizes
        real = actual[tuple(slice(size) for size in expected.shape)]
        np.testing.assert_allclose(real, expected, rtol, atol, err_msg=f"{info.name} at {sizes}")


def random_feeds(model, sizes, rng):
    """Return normal floats, random bools, and integers of 0 and 1 for a model's inputs at these sizes."""
    feeds = {}
    for value in og.load(model).required_inputs:
        shape = value.shape.evaluate(sizes)
        numbers = rng.standard_normal(shape) if value.dtype.is_float else rng.integers(0, 2, shape)
        feeds[value.name] = np.asarray(numbers).astype(value.dtype.numpy)
    return feeds


def check_static(model, bounds, opset=18, make_feeds=random_feeds, max_cases=24):
    """Make a model, or the text of one, static, and check it at sizes within the bounds. Return the static model."""
    if isinstance(model, str):
        model = parse(model, opset)
    graph = og.load(model)
    valid = og.valid_sizes(og.load(model))
    report = og.make_static(graph, bounds)
    static = og.to_onnx(graph)
    assert_fixed_shapes(static)

    choices = [range(size[0], size[1] + 1) if isinstance(size, tuple) else [size] for size in bounds.values()]
    cases = [dict(zip(bounds, sizes)) for sizes in itertools.product(*choices)]
    cases = [sizes for sizes in cases if valid.accepts(sizes) is not False]
    assert cases
    rng = np.random.default_rng(0)
    if len(cases) > max_cases:
        cases = [cases[0], cases[-1], *(cases[index] for index in rng.permutation(len(cases))[: max_cases - 2])]
    sessions = session(model), session(static)
    for sizes in cases:
        compare_at(*sessions, report, make_feeds(model, sizes, rng), sizes)
    return static


def count_masks(static):
    return sum(node.op_type == "Where" for node in static.graph.node)
