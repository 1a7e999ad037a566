"""Tests pooling against a slow and obvious loop, in the corners that the recorded cases leave out."""

import itertools
import math
import random
import tracemalloc

import numpy as np
import pytest

import opgraph as og
from opgraph import nn, ops
from opgraph.ops.pooling import numba_dispatch
from tests.support import IS_LONG_RUN, assert_same, parse, run_ort


def windows(size, kernel, stride, dilation, before, after, auto_pad, rounding):
    """Return the windows along one axis, given the padding `before` and `after` it.

    Each window is a pair: the input positions that it reads, and how many of its taps lie in the padded input.
    """
    extent = (kernel - 1) * dilation + 1
    if auto_pad.startswith("same"):
        count = math.ceil(size / stride)
        total = max((count - 1) * stride + extent - size, 0)
        before = total // 2 if auto_pad == "same_upper" else total - total // 2
        after = total - before
    else:
        if auto_pad == "valid":
            before = after = 0
        round_to_int = math.floor if rounding == "floor" else math.ceil
        count = round_to_int((size + before + after - extent) / stride) + 1
        if rounding == "ceil_torch" and (count - 1) * stride >= size + before:
            count -= 1  # PyTorch drops a last window that starts in the padding.

    result = []
    for output in range(count):
        taps = [output * stride - before + tap * dilation for tap in range(kernel)]
        in_input = [position for position in taps if 0 <= position < size]
        in_padded_input = [position for position in taps if position < size + after]
        result.append((in_input, len(in_padded_input)))
    return result


def slow_pool(x, axes, reduction, exclude_pad=True, p=2):
    """Return the expected outputs, computed one window at a time. `axes` has the `windows` of each spatial axis."""
    shape = (*x.shape[:2], *map(len, axes))
    values = np.zeros(shape, x.dtype)
    indices = np.zeros(shape, np.int64)
    is_float = x.dtype.kind == "f"
    for output in np.ndindex(shape):
        window = [axis[i] for axis, i in zip(axes, output[2:])]
        positions = [(*output[:2], *position) for position in itertools.product(*(inside for inside, _ in window))]
        items = np.array([x[position] for position in positions], np.float64)
        count = len(items) if exclude_pad else math.prod(padded for _, padded in window)
        if reduction == "max" and positions:
            values[output] = items.max()
            indices[output] = np.ravel_multi_index(positions[items.argmax()], x.shape)
        elif reduction == "max":
            values[output] = (np.finfo if is_float else np.iinfo)(x.dtype).min
        elif reduction == "lp":
            values[output] = np.linalg.norm(items, p) if positions else 0
        elif count:
            values[output] = items.sum() / count if is_float else round(items.sum() / count)
        else:
            values[output] = np.nan if exclude_pad and is_float else 0
    return [values, indices] if reduction == "max" else [values]


def random_case(rng):
    """Return a random pooling, an input, and the expected outputs or None if the window does not fit."""
    rank, reduction = rng.choice([1, 1, 2, 2, 3]), rng.choice(["max", "avg", "lp"])
    choices = {
        "kernel": [1, 2, 3, 5],
        "strides": rng.choice([[1], [1, 2, 3]]),
        "dilations": [1, 1, 2],
        "pads_begin": [0, 1, 3],
        "pads_end": [0, 1, 3],
    }
    per_axis = {name: rng.choices(options, k=rank) for name, options in choices.items()}
    modes = {
        "auto_pad": rng.choice(["explicit"] * 3 + ["same_upper", "same_lower", "valid"]),
        "rounding_type": rng.choice(["floor", "ceil", "ceil_torch"]),
    }
    dtypes = ["float32", "float32", "float16", "float64"]
    if reduction != "lp":
        dtypes += ["int8", "uint8", "int32"]
    dtype = rng.choice(dtypes)
    shape = [rng.choice([0, 1, 2, 2]), 2, *rng.choices(range(1, 7 if rank > 1 else 30), k=rank)]
    elements = [0, 1, 2, 3, 7]
    if dtype != "uint8":
        elements += [-1, -5]
    if dtype.startswith("float") and rng.random() < 0.4:
        elements += [np.nan, np.inf, -np.inf]
    x = np.array(rng.choices(elements, k=math.prod(shape)), dtype).reshape(shape)
    extra_attributes = {
        "max": {},
        "avg": {"exclude_pad": rng.random() < 0.5},
        "lp": {"p": rng.choice([1, 2, 2.5, math.inf])},
    }[reduction]
    op_class = {"max": ops.MaxPool, "avg": ops.AvgPool, "lp": ops.LpPool}[reduction]
    op = op_class(**per_axis, **modes, **extra_attributes)
    axes = [windows(*settings, *modes.values()) for settings in zip(shape[2:], *per_axis.values())]
    if not all(axes):
        return op, x, None
    with np.errstate(all="ignore"):
        return op, x, slow_pool(x, axes, reduction, **extra_attributes)


@pytest.mark.parametrize("fast", ["0", "1"], ids=["numpy", "numba"])
def test_kernels_and_formulas_match_a_slow_loop(fast, monkeypatch):
    monkeypatch.setenv("OPGRAPH_FAST", fast)
    rng = random.Random(0)
    for _ in range(700):
        op, x, expected = random_case(rng)
        if fast == "1" and not IS_LONG_RUN and x.dtype not in (np.float32, np.int8):
            continue  # numba compiles the kernels again for each element type, so only `make fuzz` tries them all.
        sizes = dict(zip("NCXYZ", x.shape))
        image = og.parameter("x", x.dtype, list(sizes))
        if expected is None:
            assert og.valid_sizes(og.Graph([image], [op(image)])).accepts(sizes) is False
            with pytest.raises(og.errors.ShapeError, match="does not fit"):
                op(x)
            continue
        outputs = [op(image)]
        if len(expected) > 1:  # A maximum is checked both without and with its indices.
            outputs += op.evolve(with_indices=True)(image)
            expected = [expected[0], *expected]
        assert outputs[0].shape.evaluate(sizes) == expected[0].shape
        assert_same(og.evaluate(og.Graph([image], outputs), {"x": x}), expected, 2e-3)


def test_corners_save_to_onnx():
    rng, compared = random.Random(1), 0
    for _ in range(700):
        op, x, expected = random_case(rng)
        if expected is not None and x.dtype == np.float32 and x.size and np.isfinite(x).all():
            image = og.parameter("x", x.dtype, rng.choice([x.shape, list("NCXYZ")[: x.ndim]]))
            outputs = og.Node(op.evolve(with_indices=True) if len(expected) > 1 else op, [image]).outputs
            assert_same(run_ort(og.Graph([image], outputs), {"x": x}), expected)
            compared += 1
    assert compared > 60


def test_large_inputs_give_the_same_on_threads(monkeypatch):
    x = np.random.default_rng(0).standard_normal((3, 37, 70, 61), "f")
    x[0, 0, 5, 5] = np.nan
    for layer in (
        nn.MaxPool2D(3, 2, 1, return_mask=True),
        nn.MaxPool2D(13, 1, 6),
        nn.AvgPool2D(3, 1, 1),
        nn.AdaptiveAvgPool2D(9),
    ):
        results = []
        for fast in "01":
            monkeypatch.setenv("OPGRAPH_FAST", fast)
            outputs = layer(x)
            results.append(outputs if isinstance(outputs, tuple) else (outputs,))
        assert_same(*results)


def many_planes(rng, sizes, elements):
    """Return an input with enough planes to fill SIMD vectors, and usually some left over."""
    shape = (1, rng.choice([9, 16, 19, 35]), *sizes)
    return np.random.default_rng(rng.randrange(1000)).choice(np.array(elements, rng.choice("fd")), shape)


def with_numpy_and_numba(op, x, monkeypatch):
    results = []
    for fast in "01":
        monkeypatch.setenv("OPGRAPH_FAST", fast)
        with np.errstate(all="ignore"):
            results.append(op.compute(x))
    assert x.flags.writeable and results[0].dtype == results[1].dtype
    return results


def test_blocks_of_planes_give_the_same_as_numpy(monkeypatch):
    """The sums of small integers are exact in any order, so the results must be equal."""
    rng = random.Random(2)
    for _ in range(150):
        rank = rng.choice([1, 2, 2, 3])
        sizes = rng.choices(range(1, [150, 40, 12][rank - 1]), k=rank)
        x = many_planes(rng, sizes, [*range(-99, 100), np.nan, np.inf, -np.inf])
        window = {
            "kernel": rng.choices([1, 2, 3, 4, 5, 8, 13], k=rank),
            "strides": rng.choices([1, 1, 2, 3, 7], k=rank),
            "dilations": rng.choices([1, 1, 1, 3], k=rank),
            "pads": rng.choices([0, 1, 2, 6], k=2 * rank),
            "ceil_mode": rng.random() < 0.5,
        }
        bins = rng.choices([1, 1, 2, 7, 20], k=rank)
        poolings = [ops.AdaptiveMaxPool(output_size=bins), ops.AdaptiveAvgPool(output_size=bins)]
        if min(ops.MaxPool(**window).window.counts(sizes)) > 0:
            poolings += ops.MaxPool(**window), ops.AvgPool(**window, exclude_pad=rng.random() < 0.5)
        for op in poolings:
            np.testing.assert_array_equal(*with_numpy_and_numba(op, x, monkeypatch), str(op))


def test_the_sign_of_a_zero_does_not_depend_on_the_number_of_planes(monkeypatch):
    monkeypatch.setenv("OPGRAPH_FAST", "1")
    x = many_planes(random.Random(3), [6, 11, 13], [-1.0, 0.0, *[-0.0] * 9])
    for op_class, kernel, stride in itertools.product([ops.MaxPool, ops.AvgPool], [2, 3, 6], [1, 2]):
        op = op_class(kernel=[kernel] * 3, strides=[stride] * 3, pads=[1] * 6)
        assert op.compute(x)[:, :1].tobytes() == op.compute(x[:, :1]).tobytes()


def test_a_maximum_of_a_whole_plane_has_the_same_zero_as_with_numpy(monkeypatch):
    x = many_planes(random.Random(4), [7, 7], [-1.0, 0.0, -0.0])
    expected, actual = with_numpy_and_numba(ops.GlobalMaxPool(), x, monkeypatch)
    assert actual.tobytes() == expected.tobytes()
    one_window, two_windows = (ops.MaxPool(kernel=[7, 7], pads=[0, 0, 0, pad]).compute(x) for pad in (0, 1))
    assert one_window.tobytes() == two_windows[..., :1].tobytes()


@pytest.mark.parametrize("size", [1, 7, 16, 49, 196, 1024, 1025, 5000])
def test_global_poolings_give_the_same_as_numpy(size, monkeypatch):
    x = many_planes(random.Random(size), [size], range(-99, 0))
    x[0, 1, 0], x[0, 3, -1], x[0, 5, size // 2], x[0, 7] = np.nan, np.inf, np.nan, -np.inf
    for op in ops.GlobalMaxPool(), ops.GlobalAveragePool():
        np.testing.assert_array_equal(*with_numpy_and_numba(op, x, monkeypatch))


def test_the_mean_of_a_huge_window_is_accurate(monkeypatch):
    monkeypatch.setenv("OPGRAPH_FAST", "1")
    x = np.full((1, 1, 1500, 1500), 0.1, "f")
    for op in ops.GlobalAveragePool(), ops.AdaptiveAvgPool(output_size=[1, 1]):
        np.testing.assert_allclose(op.compute(x), 0.1, 1e-6)
    volumes = np.full((1, 16, 40, 40, 4), 0.1, "f")
    np.testing.assert_allclose(ops.AvgPool(kernel=[40, 40, 2]).compute(volumes), 0.1, 1e-6)


def test_sparse_pooling_never_densifies():
    flat_sites = np.random.default_rng(0).choice(2000**3, 20_000, replace=False)
    sites = np.array(np.unravel_index(flat_sites, [2000] * 3))
    x = nn.SparseCooTensor(np.vstack([sites[:1] * 0, sites]), -np.ones((20_000, 4), "f"), (1, 2000, 2000, 2000, 4))
    tracemalloc.start()
    y = nn.sparse.MaxPool3D(3, 1, 1)(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**28 and y.shape == x.shape and (y.values == -1).all() and 520_000 < len(y.values) <= 540_000


def test_sparse_pooling_in_a_graph():
    parts = og.parameter("at", "int64", [4, "sites"]), og.parameter("values", "float32", ["sites", 1])
    y = nn.sparse.MaxPool3D(2)(nn.SparseCooTensor(*parts, (1, 4, 4, 4, 1)))
    results = og.evaluate(
        og.Graph(parts, [y.values, y.shape]), {"at": [[0, 0], [0, 1], [0, 1], [0, 1]], "values": [[-3], [-2]]}
    )
    assert [x.tolist() for x in results.values()] == [[[-2]], [1, 2, 2, 2, 1]]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_integer_maxima_save_to_onnx(dtype):
    x, data = og.parameter("x", dtype, [1, 1, 4]), np.array([[[1, np.iinfo(dtype).max, -3, -4]]], dtype)
    assert_same(run_ort(og.Graph([x], [nn.MaxPool1D(2)(x)]), {"x": data}), [data[..., 1:3]])


def test_the_choice_of_numba_does_not_depend_on_earlier_calls(monkeypatch):
    monkeypatch.delenv("OPGRAPH_FAST")
    small, large = np.zeros((1, 64, 112, 112), "f"), np.zeros((8, 64, 112, 112), "f")
    assert [numba_dispatch.should_use_numba(x, []) for x in [small, large] * 10] == [False, True] * 10


def test_numpy_takes_over_if_numba_is_told_not_to_compile(monkeypatch):
    monkeypatch.setenv("OPGRAPH_FAST", "1")
    monkeypatch.setattr("numba.config.DISABLE_JIT", 1)
    monkeypatch.setattr(numba_dispatch, "_can_numba_compile", numba_dispatch._can_numba_compile.__wrapped__)
    assert not numba_dispatch.should_use_numba(np.zeros((1, 16, 9, 9), "f"), [])


def test_overlapping_windows_go_to_numba_at_a_smaller_size(monkeypatch):
    monkeypatch.delenv("OPGRAPH_FAST")
    x = np.zeros((4, 512, 20, 20), "f")
    for stride, expected in (1, True), (5, False):
        axes = ops.Window(kernel=[5, 5], strides=[stride] * 2).axes(x.shape[2:])
        assert numba_dispatch.should_use_numba(x, axes) is expected


def test_a_terminal_is_told_of_a_compilation(monkeypatch, capsys):
    from opgraph.ops.pooling import numba_kernels

    def double(x):
        return 2 * x

    monkeypatch.setattr(numba_kernels, "_KERNELS", {double})
    for at_terminal in False, True:
        monkeypatch.setattr("sys.stderr.isatty", lambda answer=at_terminal: answer)
        assert numba_kernels.numba.njit(double)(2) == 4
        assert ("compiling" in capsys.readouterr().err) is at_terminal


def test_a_dilated_average_counts_the_same_with_and_without_pads():
    feed = {"x": np.arange(6, dtype="f").reshape(1, 1, 6)}
    for pads in "", ", pads=[0, 0]":
        node = f"AveragePool<kernel_shape=[2], strides=[2], dilations=[2], ceil_mode=1, count_include_pad=1{pads}>(x)"
        model = parse(f"(float[1, 1, 6] x) => (y) {{ y = {node} }}", 22)
        assert_same(og.evaluate(og.load(model), feed), run_ort(model, feed))
