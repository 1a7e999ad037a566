"""Compares a static model with its original in ONNX Runtime, with hostile numbers in the padding."""

import itertools

import numpy as np
import onnx

import opgraph as og
from tests.support import parse, session

_DYNAMIC_OPS = {"Shape", "Size", "NonZero", "If", "Loop"}


def assert_fixed_shapes(model):
    """Assert that onnx's own inference finds a fixed shape for every tensor, without the shapes that we declare."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    del bare.graph.value_info[:]
    assert not _DYNAMIC_OPS & {node.op_type for node in bare.graph.node}
    if any(node.domain for node in bare.graph.node):  # onnx has no rules for the ops of other domains.
        bare = model
    graph = onnx.shape_inference.infer_shapes(bare, strict_mode=True).graph
    types = {info.name: info.type.tensor_type for info in (*graph.value_info, *graph.output)}
    used = {name for node in graph.node for name in node.input} | {output.name for output in graph.output}
    for node in graph.node:
        for name in used.intersection(filter(None, node.output)):
            has_shape = name in types and types[name].HasField("shape")
            assert has_shape and all(dim.HasField("dim_value") for dim in types[name].shape.dim), (node.op_type, name)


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
    onnx.checker.check_model(static, full_check=True)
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
