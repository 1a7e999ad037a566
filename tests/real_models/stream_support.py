"""Compares the stream of a real model with the original, and with the least work and state that it could take."""

import math
from typing import NamedTuple

import numpy as np

import opgraph as og
from opgraph import ops
from opgraph.transforms.common import FUSION_PASSES
from tests.fuzzing.streaming import MAX_EXTRA_WORK, hostile_chunk, share_of_work
from tests.support import SHARED, assert_close, session
from tests.transforms.static.support import random_feeds

# The least chunk of each model in `../shared/streams`, which is the product of its strides.
LEAST_CHUNKS = {"denoiser": 4, "spectral": 1, "tcn": 1, "vocoder": 1}
_COUNTER_BYTES = 8


def shared_path(name):
    return SHARED / f"streams/{name}.onnx"


def runs_around_the_edges(model, stream):
    """Return feeds and the original's outputs, at accepted lengths around a chunk and the delay, and a long one."""
    valid, whole, rng = og.valid_sizes(og.load(model)), session(model), np.random.default_rng(0)
    chunk, delay, runs = stream.chunk, stream.delay, {}
    for index, wanted in enumerate([1, chunk - 1, chunk, chunk + 1, delay - 1, delay + 1, 3 * delay + 6 * chunk + 1]):
        others = dict.fromkeys(stream.sizes, 1 + index % 2)
        length = next(n for n in range(max(wanted, 1), wanted + 1000) if valid.accepts(others | {stream.symbol: n}))
        if length not in runs:
            feeds = random_feeds(model, others | {stream.symbol: length}, rng)
            runs[length] = feeds, whole.run(None, feeds)
    return list(runs.values())


def assert_exact(stream, run_step, runs):
    """Assert that a runtime gives the original's outputs to within 1e-4. Return the greatest difference."""
    greatest = 0
    for feeds, expected_outputs in runs:
        for actual, expected in zip(stream.run(run_step, feeds, padding=hostile_chunk), expected_outputs, strict=True):
            assert_close(actual, expected, rtol=0, atol=1e-4)
            greatest = max(greatest, np.abs(actual - expected).max())
    return greatest


class Needs(NamedTuple):
    """What a stream of a model cannot do without: the bytes of its state at a batch of 1, and its output's delay."""

    state_bytes: int
    delay: int


def count_needs(model, symbol):
    """Work out the `Needs` of a float32 model as one would by hand, with a cache for each layer.

    A convolution keeps what its next window reads again, a transposed one the sums that are not complete yet, and a
    recurrent layer its hidden state. Where branches meet, the earlier one is kept until the other has caught up.
    """
    graph = og.load(model)
    graph.assume({name: 1 for name in graph.symbols if name != symbol})
    og.simplify(graph, skip=FUSION_PASSES)

    def width(value):
        return math.prod(int(dim) for dim in value.shape.dims if symbol not in dim.symbols)

    delays, numbers = dict.fromkeys(graph.inputs, 0), 0
    for node in graph.nodes:
        op, timed = node.op, [x for x in node.inputs if x in delays]
        if not timed or isinstance(op, ops.Shape):
            continue
        x, y, delay = timed[0], node.outputs[0], max(delays[x] for x in timed)
        axis = next(axis for axis, dim in enumerate(x.shape.dims) if symbol in dim.symbols)
        numbers += sum((delay - delays[other]) * width(other) for other in timed)
        if isinstance(op, ops.Pad):
            delay -= int(node.inputs[1].tensor_type.elements[axis])
        elif isinstance(op, ops.RNN | ops.GRU | ops.LSTM):
            numbers += width(y) * (2 if isinstance(op, ops.LSTM) else 1)
        elif isinstance(op, ops.Conv | ops.ConvTranspose):
            stride, before = op.strides[axis - 2], op.pads_begin[axis - 2]
            extent = (int(node.inputs[1].shape[axis]) - 1) * op.dilations[axis - 2] + 1
            if isinstance(op, ops.Conv):
                input_delay, delay = delay, math.ceil((delay + extent - before) / stride) - 1
                numbers += (delay * stride + before - input_delay) * width(x)
            else:
                numbers, delay = numbers + (extent - stride) * width(y), delay * stride + before
        delays[y] = delay
    return Needs(4 * numbers, delays[graph.outputs[0]])


def assert_frugal(model, stream):
    """Assert that a stream takes no more work, state and delay than it must. Return a line with the figures."""
    needs, work = count_needs(model, stream.symbol), stream.macs / share_of_work(model, stream)
    (output,) = stream.outputs.values()
    figures = (
        f"{work:.2f} times its share of the work, {stream.state_bytes} bytes of state for {needs.state_bytes} by hand, "
        f"a delay of {output.delay} for {needs.delay} by hand"
    )
    assert work <= MAX_EXTRA_WORK, figures
    assert stream.state_bytes <= needs.state_bytes + _COUNTER_BYTES, figures
    assert output.delay <= needs.delay, figures
    return figures
