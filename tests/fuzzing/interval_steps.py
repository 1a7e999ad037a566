"""Random ops for `test_intervals`, each written three times: for opgraph, for OpenVINO, and for concrete shapes.

Every step maps a tensor of rank 4 to another, so that any steps can be chained. A function in `STEPS` takes a random
generator and one shape that its input can have, and returns a `Step` that is likely to accept that shape.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import openvino.opset13 as ov

import opgraph as og
from opgraph import ops


class Step(NamedTuple):
    """One op, or a few that belong together.

    Attributes:
        label: The op and its attributes, for a message.
        ours: Applies it to opgraph's values.
        theirs: Applies it to OpenVINO's nodes.
        concrete: Maps the inputs' concrete shapes to the output's, or to None if the op cannot run on them.
        other: For an op with a second input, a shape that this input should be able to have.
    """

    label: str
    ours: Callable
    theirs: Callable
    concrete: Callable
    other: tuple | None = None


STEPS = []


def step(function):
    STEPS.append(function)
    return function


def replaced(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def integers(*numbers):
    return np.array(numbers, np.int64)


def broadcast(a, b):
    if all(x == y or 1 in (x, y) for x, y in zip(a, b)):
        return tuple(y if x == 1 else x for x, y in zip(a, b))
    return None


def with_some_ones(rng, shape):
    return tuple(1 if rng.random() < 0.25 else size for size in shape)


# Ops with two inputs.


@step
def add(rng, shape):
    return Step("Add", ops.Add(), ov.add, broadcast, with_some_ones(rng, shape))


@step
def where(rng, shape):
    return Step(
        "Where",
        lambda x, y: ops.Where()(y > 0, x, y),
        lambda x, y: ov.select(ov.greater(y, np.float32(0)), x, y),
        broadcast,
        with_some_ones(rng, shape),
    )


@step
def expand(rng, shape):
    return Step(
        "Expand",
        lambda x, y: ops.Expand()(x, ops.Shape()(y)),
        lambda x, y: ov.broadcast(x, ov.shape_of(y), broadcast_spec="BIDIRECTIONAL"),
        broadcast,
        with_some_ones(rng, shape),
    )


@step
def concat(rng, shape):
    axis = rng.randrange(4)

    def concrete(a, b):
        return replaced(a, axis, a[axis] + b[axis]) if replaced(a, axis, 0) == replaced(b, axis, 0) else None

    other = replaced(shape, axis, rng.randint(1, 5))
    return Step(f"Concat {axis}", ops.Concat(axis=axis), lambda x, y: ov.concat([x, y], axis), concrete, other)


@step
def matmul(rng, shape):
    def concrete(a, b):
        batch = broadcast(a[:2], b[:2])
        return (*batch, a[2], b[3]) if batch and a[3] == b[2] else None

    other = (*with_some_ones(rng, shape[:2]), shape[3], rng.randint(1, 5))
    return Step("MatMul", ops.MatMul(), lambda x, y: ov.matmul(x, y, False, False), concrete, other)


@step
def gather(rng, shape):
    axis = rng.randrange(4)

    def theirs(x, y):
        return ov.gather(x, ov.convert(ov.reshape(y, integers(-1), False), "i64"), axis)

    def concrete(a, b):
        return replaced(a, axis, math.prod(b)) if a[axis] or not math.prod(b) else None

    def ours(x, y):
        return ops.Gather(axis=axis)(x, y.reshape(-1).astype("int64"))

    return Step(f"Gather {axis}", ours, theirs, concrete, (1, 1, rng.randint(1, 2), rng.randint(1, 4)))


@step
def reshape_like(rng, shape):
    return Step(
        "Reshape to the other's shape",
        lambda x, y: ops.Reshape(allowzero=True)(x, ops.Shape()(y)),
        lambda x, y: ov.reshape(x, ov.shape_of(y), False),
        lambda a, b: b if math.prod(a) == math.prod(b) else None,
        tuple(rng.sample(shape, 4)),
    )


# Sliding windows.


def random_window(rng):
    """Return a kernel, strides, dilations, and the pads at the beginning and at the end, for two axes."""
    kernel = [rng.randint(1, 4), rng.randint(1, 4)]
    strides, dilations = ([rng.randint(1, most), rng.randint(1, most)] for most in (3, 2))
    begin, end = ([rng.randrange(size) for size in kernel] for _ in range(2))
    return kernel, strides, dilations, begin, end


def count_windows(shape, window, is_same=False, rounds_up=False):
    counts = []
    for size, kernel, stride, dilation, begin, end in zip(shape[2:], *window):
        last_start = size - 1 if is_same else size + begin + end - (kernel - 1) * dilation - 1
        counts.append(len(range(0, last_start + (stride if rounds_up else 1), stride)) if size else 0)
    return (*shape[:2], *counts) if all(counts) else None


def window_attributes(window, is_same=False):
    attributes = dict(zip(["kernel", "strides", "dilations", "pads_begin", "pads_end"], window))
    return attributes | {"pads_begin": (), "pads_end": (), "auto_pad": "same_upper"} if is_same else attributes


@step
def pooling(rng, shape):
    kernel, strides, dilations, begin, end = random_window(rng)
    is_max, is_same = rng.random() < 0.5, rng.random() < 0.2
    rounding = "floor" if is_same else rng.choice(["floor", "floor", "ceil"])
    window = kernel, strides, dilations if is_max else [1, 1], begin, end
    op = (ops.MaxPool if is_max else ops.AveragePool)(**window_attributes(window, is_same), rounding_type=rounding)
    auto_pad = "SAME_UPPER" if is_same else None

    def theirs(x):
        if is_max:
            return ov.max_pool(x, strides, dilations, begin, end, kernel, rounding, auto_pad).output(0)
        return ov.avg_pool(x, strides, begin, end, kernel, True, rounding, auto_pad)

    return Step(str(op), op, theirs, lambda a: count_windows(a, window, is_same, rounding == "ceil"))


@step
def convolution(rng, shape):
    window = kernel, strides, dilations, begin, end = random_window(rng)
    is_same = rng.random() < 0.2
    weights = np.zeros((2, min(max(shape[1], 1), 64), *kernel), np.float32)
    op = ops.Conv(**window_attributes(window, is_same))
    return Step(
        f"{op} with weights {weights.shape}",
        lambda x: op(x, weights),
        lambda x: ov.convolution(x, weights, strides, begin, end, dilations, "SAME_UPPER" if is_same else "EXPLICIT"),
        lambda a: count_windows(replaced(a, 1, 2), window, is_same) if a[1] == weights.shape[1] else None,
    )


@step
def transposed_convolution(rng, shape):
    window = kernel, strides, dilations, begin, end = random_window(rng)
    weights = np.zeros((min(max(shape[1], 1), 64), 2, *kernel), np.float32)
    op = ops.ConvTranspose(**window_attributes(window))

    def theirs(x):
        return ov.convolution_backprop_data(x, weights, strides, pads_begin=begin, pads_end=end, dilations=dilations)

    def concrete(a):
        sizes = [(size - 1) * s + (k - 1) * d + 1 - b - e for size, k, s, d, b, e in zip(a[2:], *window)]
        return (a[0], 2, *sizes) if a[1] == len(weights) and min(*sizes, *a[2:]) > 0 else None

    return Step(f"{op} with weights {weights.shape}", lambda x: op(x, weights), theirs, concrete)


# Ops that move elements.


@step
def reshape(rng, shape):
    target = rng.choice([(0, 1, 1, -1), (0, 0, -1, 1), (1, 1, 1, -1), (0, -1, 2, 1), (1, -1, 3, 2), (0, 0, 0, -1)])

    def concrete(a):
        sizes = [size or a[axis] for axis, size in enumerate(target)]
        known = -math.prod(sizes)
        if not known or math.prod(a) % known:
            return None
        return replaced(sizes, target.index(-1), math.prod(a) // known)

    def theirs(x):
        return ov.reshape(x, integers(*target), True)

    return Step(f"Reshape {target}", lambda x: ops.Reshape()(x, list(target)), theirs, concrete)


@step
def slicing(rng, shape):
    axis, stride = rng.randrange(4), rng.choice([1, 1, 2, 3, -1, -2])
    start = rng.randint(-6, 6) if stride > 0 else rng.randint(-1, 6)
    end = rng.choice([rng.randint(-6, 8), rng.randint(-6, 8), 2**63 - 1 if stride > 0 else -(2**63)])
    arguments = start, end, stride, axis
    return Step(
        f"Slice {start}:{end}:{stride} on {axis}",
        lambda x: ops.Slice()(x, [start], [end], [axis], [stride]),
        lambda x: ov.slice(x, *map(integers, arguments)),
        lambda a: replaced(a, axis, len(range(a[axis])[start:end:stride])),
    )


@step
def pad(rng, shape):
    axis, before, after = rng.randrange(4), rng.randint(-2, 3), rng.randint(-2, 3)
    begin, end = replaced((0,) * 4, axis, before), replaced((0,) * 4, axis, after)
    return Step(
        f"Pad {before}, {after} on {axis}",
        lambda x: ops.Pad()(x, [*begin, *end]),
        lambda x: ov.pad(x, integers(*begin), integers(*end), "constant"),
        lambda a: replaced(a, axis, a[axis] + before + after) if a[axis] + before + after >= 0 else None,
    )


@step
def split(rng, shape):
    axis, count = rng.randrange(4), rng.randint(2, 3)
    return Step(
        f"Split in {count} on {axis}",
        lambda x: ops.Split(axis=axis, num_outputs=count, even=True)(x)[-1],
        lambda x: ov.split(x, axis, count).output(count - 1),
        lambda a: None if a[axis] % count else replaced(a, axis, a[axis] // count),
    )


@step
def tile(rng, shape):
    repeats = [rng.randint(1, 3) for _ in shape]
    return Step(
        f"Tile {repeats}",
        lambda x: ops.Tile()(x, repeats),
        lambda x: ov.tile(x, integers(*repeats)),
        lambda a: tuple(size * count for size, count in zip(a, repeats)),
    )


@step
def transpose(rng, shape):
    order = rng.sample(range(4), 4)
    return Step(
        f"Transpose {order}",
        ops.Transpose(perm=order),
        lambda x: ov.transpose(x, integers(*order)),
        lambda a: tuple(a[axis] for axis in order),
    )


@step
def squeeze(rng, shape):
    axis = shape.index(min(shape))
    return Step(
        f"Squeeze {axis}, then Unsqueeze 0",
        lambda x: ops.Unsqueeze()(ops.Squeeze()(x, [axis]), [0]),
        lambda x: ov.unsqueeze(ov.squeeze(x, integers(axis)), integers(0)),
        lambda a: (1, *a[:axis], *a[axis + 1 :]) if a[axis] == 1 else None,
    )


@step
def depth_to_space(rng, shape):
    return Step(
        "DepthToSpace",
        ops.DepthToSpace(blocksize=2),
        lambda x: ov.depth_to_space(x, "blocks_first", 2),
        lambda a: None if a[1] % 4 else (a[0], a[1] // 4, a[2] * 2, a[3] * 2),
    )


@step
def space_to_depth(rng, shape):
    return Step(
        "SpaceToDepth",
        ops.SpaceToDepth(blocksize=2),
        lambda x: ov.space_to_depth(x, "blocks_first", 2),
        lambda a: None if a[2] % 2 or a[3] % 2 else (a[0], a[1] * 4, a[2] // 2, a[3] // 2),
    )


@step
def crop_and_join(rng, shape):
    """Join a tensor to a part of itself, so that one size occurs twice in the result."""
    axis, start = rng.randrange(4), rng.randint(-3, 3)
    return Step(
        f"Concat with its own {start}: on {axis}",
        lambda x: ops.Concat(axis=axis)(x, ops.Slice()(x, [start], [2**63 - 1], [axis])),
        lambda x: ov.concat([x, ov.slice(x, *map(integers, (start, 2**63 - 1, 1, axis)))], axis),
        lambda a: replaced(a, axis, a[axis] + len(range(a[axis])[start:])),
    )


# Other ops.


@step
def reduction(rng, shape):
    axis = rng.randrange(4)
    return Step(
        f"ReduceSum {axis}",
        lambda x: ops.ReduceSum()(x, [axis]),
        lambda x: ov.reduce_sum(x, integers(axis), True),
        lambda a: replaced(a, axis, 1),
    )


@step
def resize(rng, shape):
    scale = np.float32(rng.choice([0.5, 2, 1.5, 3, 0.75, 1.3, 0.6]))
    return Step(
        f"Resize {scale}",
        lambda x: ops.Resize()(x, None, og.constant(np.float32([1, 1, 1, scale]))),
        lambda x: ov.interpolate(x, np.float32([scale]), "nearest", "scales", axes=integers(3)),
        lambda a: (*a[:3], int(np.float32(a[3]) * scale)),
    )


@step
def top_k(rng, shape):
    axis, count = rng.randrange(4), rng.randint(1, 3)
    return Step(
        f"TopK {count} on {axis}",
        lambda x: ops.TopK(axis=axis)(x, [count])[0],
        lambda x: ov.topk(x, count, axis, "max", "value").output(0),
        lambda a: replaced(a, axis, count) if a[axis] >= count else None,
    )
