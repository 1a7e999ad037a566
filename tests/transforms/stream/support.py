"""Drives a step as a caller without opgraph would, and compares it with a whole run in ONNX Runtime."""

import numpy as np
import onnx

import opgraph as og
from tests.support import assert_close, parse, session
from tests.transforms.static.support import random_feeds, with_hostile_padding


def _numpy_type(runtime_name):
    """Translate ONNX Runtime's name of a type, such as `tensor(float)`."""
    code = onnx.TensorProto.DataType.Value(runtime_name.removeprefix("tensor(").removesuffix(")").upper())
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def drive(step, stream, feeds, sizes):
    """Run the session of a step over whole inputs, and return the joined real outputs by name."""
    states = {}
    for info in step.get_inputs():
        if info.name in stream.states:
            shape = [size if isinstance(size, int) else og.dim(size).evaluate(sizes) for size in info.shape]
            states[info.name] = np.zeros(shape, _numpy_type(info.type))
    pieces = {name: [] for name in stream.outputs}
    for count in range(100_000):
        real = min(max(sizes[stream.symbol] - count * stream.chunk, 0), stream.chunk)
        step_feeds = {**feeds, **states, stream.count_input: np.array([real], np.int32)}
        for name, (axis, per_step, *_) in stream.inputs.items():
            piece = feeds[name][(slice(None),) * axis + (slice(count * per_step, (count + 1) * per_step),)]
            step_feeds[name] = with_hostile_padding(piece, (*piece.shape[:axis], per_step, *piece.shape[axis + 1 :]))
        results = dict(zip([info.name for info in step.get_outputs()], step.run(None, step_feeds)))
        states = {name: results[output] for name, output in stream.states.items()}
        for name, output in stream.outputs.items():
            pieces[name].append(results[name].take(range(*results[output.range_output]), output.axis))
        if all(results[output.range_output][1] < output.per_step for name, output in stream.outputs.items()):
            assert real < stream.chunk
            return results | {
                name: np.concatenate(pieces[name], output.axis) for name, output in stream.outputs.items()
            }
    raise AssertionError("the stream did not end")


def check_stream(model, chunks, lengths=range(1, 30), others=None, symbol="T", opset=18, make_feeds=random_feeds):
    """Check a model, or the text of one, at each chunk and each accepted length. Return the last `Stream`."""
    if isinstance(model, str):
        model = parse(model, opset)
    valid, whole, rng = og.valid_sizes(og.load(model)), session(model), np.random.default_rng(0)
    cases = [sizes for length in lengths if valid.accepts(sizes := {**(others or {}), symbol: length}) is not False]
    assert cases
    for chunk in chunks:
        graph = og.load(model)
        stream = og.make_streaming(graph, symbol, chunk)
        written = og.to_onnx(graph)
        onnx.checker.check_model(written, full_check=True)
        step = session(written)
        for sizes in cases:
            feeds = make_feeds(model, sizes, rng)
            actual = drive(step, stream, feeds, sizes)
            for info, expected in zip(whole.get_outputs(), whole.run(None, feeds)):
                message = f"{info.name} at {sizes}, chunk {chunk}"
                assert_close(actual[info.name], expected, 1e-4, 1e-4, err_msg=message)
    return stream
