"""Tests the fields of axes that join or flatten maps, against what changes in ONNX Runtime when the input does."""

import math
import random

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from tests.analysis.field_support import conv, detector, model_of
from tests.support import session


def observed_reads(model, sizes, axis, input_axis):
    """Return a matrix that says which positions of an output axis change with which positions of an input axis."""
    runner = session(model)
    x = np.random.default_rng(0).uniform(1, 2, og.load(model).inputs[0].shape.evaluate(sizes)).astype("f")
    expected = runner.run(None, {"x": x})[0]
    columns = []
    for position in range(x.shape[input_axis]):
        perturbed = x.copy()
        perturbed[(slice(None),) * input_axis + (position,)] = 1e9
        changed = runner.run(None, {"x": perturbed})[0] != expected
        columns.append(np.moveaxis(changed, axis, 0).reshape(expected.shape[axis], -1).any(axis=1))
    return np.stack(columns, axis=1)


def check_window(field, reads, is_tight):
    """Check the figures of one window against a matrix like that of `observed_reads`."""
    spans = [(i, row.argmax(), len(row) - 1 - row[::-1].argmax()) for i, row in enumerate(reads) if row.any()]
    sizes = [last - first + 1 for _, first, last in spans]
    offsets = [first - math.floor(i * field.stride) for i, first, _ in spans]
    assert all(size <= field.size for size in sizes) and all(offset >= field.offset for offset in offsets)
    if field.halo is not None:
        assert all(last < math.ceil((i + 1) * field.stride) + field.halo[1] for i, _, last in spans)
    if is_tight:
        assert (max(sizes), min(offsets)) == (field.size, field.offset)


def check_last_axis(build, is_tight=True, **sizes):
    """Check the field along the last axis of a network's output, and return it."""
    model = model_of(build, *sizes)
    field = og.receptive_field(og.load(model), sizes=sizes).axes[-1]
    if field.size is not None:
        check_window(field, observed_reads(model, sizes, field.axis, field.input_axis), is_tight)
    if field.parts:
        unread = observed_reads(model, sizes, field.axis, 0).any(axis=1)
        for part in field.parts:
            unread[part.positions] = False
            for window in (x for x in part.axes if x.size is not None):
                reads = observed_reads(model, sizes, field.axis, window.input_axis)[part.positions]
                reads = np.moveaxis(reads.reshape(*part.shape, -1), window.axis, 0)
                check_window(window, reads.any(axis=tuple(range(1, len(part.shape)))), is_tight)
        assert not unread.any()
    return field


def flat(x):
    return x.reshape(1, 2, -1)


def join(*maps):
    return ops.Concat(axis=-1)(*maps)


def test_each_map_of_a_detector_has_a_field():
    field = check_last_axis(detector, H=24, W=32)
    assert (field.size, field.stride, field.halo, field.reads_all, field.cause.name) == (None, None, None, False, "all")
    assert [(part.positions, part.shape) for part in field.parts] == [(range(192), (12, 16)), (range(192, 240), (6, 8))]
    figures = [(x.input_axis, x.size, x.stride) for part in field.parts for x in part.axes]
    assert figures == [(2, 3, 2), (3, 3, 2), (2, 7, 4), (3, 7, 4)]
    assert "positions 192 to 239, of shape [6, 8]\n    axis 0: size 7, stride 4" in str(field)


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (lambda x: flat(conv(x)), [(10, 14)]),
        (lambda x: flat(conv(x).transpose(0, 1, 3, 2)), [(14, 10)]),
        (lambda x: conv(x).reshape(1, -1), [(2, 10, 14)]),
        (lambda x: flat(conv(x)).transpose(0, 2, 1).reshape(1, -1), [(10, 14, 2)]),
        (lambda x: join(np.ones((1, 2, 1), "f"), flat(conv(x))), [(10, 14)]),
        (lambda x: join(join(flat(x), flat(conv(x))), flat(conv(x, 5))), [(12, 16), (10, 14), (8, 12)]),
        (lambda x: join(flat(ops.GlobalAveragePool()(x)), flat(conv(x))), [(1,), (10, 14)]),
        (lambda x: join(flat(x), flat(conv(x)))[:, :, 192:], [(10, 14)]),
        (lambda x: join(x, conv(x, pads=[1] * 4)), [(16,), (16,)]),
    ],
)
def test_the_shapes_of_the_parts(build, shapes):
    assert [part.shape for part in check_last_axis(build, H=12, W=16).parts] == shapes


def test_seams_are_exact_on_a_long_axis():
    graph = og.load(model_of(lambda x: join(x, conv(x, strides=[3])), "T"))
    parts = og.receptive_field(graph, sizes={"T": 3_000_001}).axes[-1].parts
    assert [part.positions for part in parts] == [range(3_000_001), range(3_000_001, 4_000_001)]


def test_circular_padding_has_a_window_between_its_ends():
    field = check_last_axis(lambda x: conv(join(x[:, :, -1:], x, x[:, :, :1])), T=20)
    assert [(part.positions, part.axes[0].size) for part in field.parts] == [
        (range(1), None),
        (range(1, 19), 3),
        (range(19, 20), None),
    ]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: conv(flat(conv(x))), "Reshape"),
        (lambda x: flat(conv(x))[:, :, 3:], "Reshape"),
        (lambda x: x + x[:, :, :, ::-1], "Add"),
        (lambda x: x[:, :, :, ::2] * x[:, :, :, :8], "Mul"),
    ],
)
def test_an_irregular_axis_names_tensors_that_have_a_field(build, cause):
    graph = og.load(model_of(build, 12, 16))
    field = og.receptive_field(graph).axes[-1]
    assert (field.size, field.parts, field.reads_all, field.cause.op.name) == (None, (), False, cause)
    assert all(og.receptive_field(graph, name).axes[-1].size for name in field.tensors) and field.tensors


def test_padding_and_the_cache_of_a_stream_leave_one_window():
    assert check_last_axis(lambda x: conv(join(np.zeros((1, 2, 2), "f"), x)), T=20).is_causal
    x, cache = og.parameter("x", "float32", [1, 2, 20]), og.parameter("cache", "float32", [1, 2, 2])
    fields = og.receptive_field(og.Graph([x, cache], [conv(join(cache, x))])).axes[-2:]
    assert [(field.input, field.size, field.offset) for field in fields] == [("x", 3, -2), ("cache", 3, 0)]


def test_a_reversed_axis_has_no_halo():
    field = check_last_axis(lambda x: conv(x)[:, :, ::-1], T=20)
    assert (field.stride, field.halo) == (-1, None)


def random_joins(seed):
    """Return a function that builds a random network of convolutions, flattenings, slices and concatenations."""

    def build(x):
        rng = random.Random(seed)

        def layer(y):
            rank = y.shape.rank - 2
            if min(map(int, y.shape[2:])) < 4:
                return y
            options = [
                lambda: conv(y, strides=[rng.choice([1, 2])] * rank, pads=[rng.randrange(2)] * 2 * rank),
                lambda: y[..., rng.randrange(3) :: rng.choice([1, 2])],
                lambda: y[..., ::-1],
                lambda: join(y[..., 2:], y[..., :2]),
                lambda: y + conv(y, pads=[1] * 2 * rank),
                lambda: ops.Resize(mode="linear", coordinate_transformation_mode="align_corners")(
                    y, scales=[1, 1, *[2] * rank]
                ),
            ]
            return rng.choice(options)()

        def layers(y, most):
            for _ in range(rng.randint(0, most)):
                y = layer(y)
            return y

        return layers(join(*(flat(layers(x, 2)) for _ in range(rng.randint(1, 3)))), 1) * 2.0

    return build


@pytest.mark.parametrize("seed", range(12))
def test_random_joins(seed):
    sizes = {"T": 24} if seed % 2 else {"H": 10, "W": 12}
    check_last_axis(lambda x: random_joins(seed)(x.reshape(1, 2, *sizes.values())), is_tight=False, **sizes)
