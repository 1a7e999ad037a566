"""Small networks, and checks of receptive fields and tiled runs against ONNX Runtime.

A region is the part of an input that some output elements depend on. It is checked by perturbing the input. A run in
tiles is checked against a run on the whole input.
"""

import random
import re

import numpy as np

import opgraph as og
from opgraph import ops
from tests.support import assert_same, session

_RNG = np.random.default_rng(0)


def conv(x, kernel=3, channels=2, **attributes):
    """Return a convolution of `x` with random weights. They are positive, so that no contributions cancel out."""
    weights = _RNG.uniform(0.2, 1, (channels, int(x.shape[1]), *[kernel] * (x.shape.rank - 2))).astype("f")
    return ops.Conv(**attributes)(x, weights)


def model_of(build, *dims):
    """Return the ONNX model that `build` makes of an input "x" with two channels and these spatial dims."""
    x = og.parameter("x", "float32", [1, 2, *dims])
    outputs = build(x)
    return og.to_onnx(og.Graph([x], outputs if isinstance(outputs, list) else [outputs]))


def vocoder(x):
    """Return `x` upsampled 8 times by two transposed convolutions, each followed by a residual dilated one."""
    for stride in 4, 2:
        x = ops.ConvTranspose(strides=[stride], pads=[stride // 2] * 2)(x, np.ones((2, 2, 2 * stride), "f"))
        x = x + conv(ops.Pad(mode="reflect")(x, [0, 0, 3, 0, 0, 3]), dilations=[3])
    return x


def detector(x):
    """Return two maps of `x`, at strides of 2 and 4, flattened and concatenated as in a detector's head."""
    fine = conv(x, strides=[2, 2], pads=[1] * 4)
    coarse = conv(fine, strides=[2, 2], pads=[1] * 4)
    cells = ops.Concat(axis=2)(fine.reshape(1, 2, -1), coarse.reshape(1, 2, -1), name="all")
    fine.name, coarse.name, cells.name = "fine", "coarse", "cells"
    return cells


def gated_by_pooling(x):
    """Return `x` scaled by its global average, through which every output depends on the whole input."""
    return x * ops.Sigmoid()(ops.GlobalAveragePool()(x, name="culprit"))


def check_region(model, sizes, where, *, is_tight=True):
    """Check the region of a model's only input on which a part of its first output depends, and return it.

    `where` maps output axes to ranges. Noise outside the region must change nothing. If `is_tight`, a large change at
    each end of the region must show in the output.
    """
    graph, runner, rng = og.load(model), session(model), np.random.default_rng(0)
    ((name, region),) = og.receptive_field(graph).region(where, sizes).items()
    x = rng.standard_normal(graph.required_inputs[0].shape.evaluate(sizes), "f")
    rank = graph.outputs[0].shape.rank
    watched = [slice(None)] * rank
    for axis, positions in where.items():
        watched[axis] = slice(positions.start, positions.stop)

    def result(array):
        return runner.run(None, {name: array})[0][tuple(watched)]

    expected = result(x)
    inside = np.ix_(*region)
    noisy = 100 * rng.standard_normal(x.shape, "f")
    noisy[inside] = x[inside]
    np.testing.assert_array_equal(result(noisy), expected)

    def is_read(axis, position):
        """Return whether any of several large changes to one slice of the input shows in the watched output."""
        for change in 1e4, -1e4, 1e12, -1e12, *rng.uniform(-1e6, 1e6, 4), np.inf, np.nan:
            perturbed = x.copy()
            index = (slice(None),) * axis + (position,)
            perturbed[index] += change * rng.uniform(0.1, 1, x.take(position, axis).shape)
            if not np.array_equal(result(perturbed), expected):
                return True
        return False

    if is_tight and all(region):
        for axis, positions in enumerate(region):
            for end in {positions[0], positions[-1]}:
                assert is_read(axis, end), f"{end} on axis {axis} of {region} is not read by {where}"
    return region


def check_tiles(model, sizes, tile, **options):
    """Check that a run in tiles of at most the sizes in `tile` equals a whole run, and return the plan."""
    graph, runner, rng = og.load(model), session(model), np.random.default_rng(0)
    plan = og.tiling(graph, sizes, tile, **options)
    feeds = {value.name: rng.standard_normal(value.shape.evaluate(sizes), "f") for value in graph.required_inputs}
    expected = runner.run(None, feeds)
    targets = [np.full_like(y, np.nan) for y in expected]
    actual = plan.run(lambda feed: runner.run(None, feed), feeds, out=targets)
    assert_same(actual, expected, atol=1e-5 * max(np.abs(y).max() for y in expected))
    assert all(plan.tile[name] <= size for name, size in tile.items())
    return plan


class RandomNetwork:
    """A random chain of local layers with skip connections, in 1 to 3 spatial dims.

    Its weights are positive, so that no contributions cancel out.

    Attributes:
        model: The ONNX model.
        symbols: The names of the input's spatial sizes.
        rng: The generator that chose the layers, from which a test may go on drawing.
    """

    def __init__(self, seed):
        self.rng, self._arrays = random.Random(seed), np.random.default_rng(seed)
        self._rank = self.rng.choice([1, 1, 2, 2, 2, 3])
        self.symbols = ["D", "H", "W"][-self._rank :]
        y = x = og.parameter("x", "float32", [1, 2, *self.symbols])
        layers = [self._conv, self._conv, self._pool, self._up, self._resize, self._pad, self._slice, self._skip]
        for _ in range(self.rng.randint(1, 5)):
            y = self.rng.choice([*layers, self._channels_last, self._shuffle, self._through_flat_positions])(y)
        self.model = og.to_onnx(og.Graph([x], [ops.Identity()(y)]))

    def _per_axis(self, *choices):
        """Return a random one of the choices for each spatial axis."""
        return [self.rng.choice(choices) for _ in range(self._rank)]

    def _weights(self, *shape):
        return self._arrays.uniform(0.2, 1, shape).astype("f")

    def _conv(self, x):
        w, strides = self._weights(2, 2, *self._per_axis(1, 2, 3, 5)), self._per_axis(1, 1, 2, 3)
        if self.rng.random() < 0.25:
            return ops.Conv(strides=strides, auto_pad=self.rng.choice(["same_upper", "same_lower"]))(x, w)
        pads = {side: self._per_axis(0, 1, 2) for side in ("pads_begin", "pads_end")}
        return ops.Conv(strides=strides, dilations=self._per_axis(1, 1, 2, 3), **pads)(x, w)

    def _pool(self, x):
        settings = {
            "kernel_shape": self._per_axis(2, 3),
            "strides": self._per_axis(1, 2),
            "ceil_mode": self.rng.randrange(2),
        }
        return self.rng.choice([ops.MaxPool, ops.AveragePool])(pads=self._per_axis(0, 1) * 2, **settings)(x)

    def _up(self, x):
        """Upsample with a transposed convolution."""
        op = ops.ConvTranspose(
            strides=self._per_axis(1, 2, 3), dilations=self._per_axis(1, 1, 2), pads=self._per_axis(0, 1) * 2
        )
        return op(x, self._weights(2, 2, *self._per_axis(2, 3, 4)))

    def _resize(self, x):
        modes = ["nearest", "nearest", "linear"]
        if self._rank == 2:
            modes.append("cubic")
        mode = self.rng.choice(modes)
        # An asymmetric cubic resize has taps of weight 0, which no perturbation could show to be read.
        origins = [] if mode == "cubic" else ["asymmetric"]
        op = ops.Resize(
            mode=mode,
            coordinate_transformation_mode=self.rng.choice(["half_pixel", "pytorch_half_pixel", *origins]),
            nearest_mode=self.rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        )
        return op(x, scales=[1, 1, *self._per_axis(2, 2, 4, 0.5)])

    def _pad(self, x):
        amounts = [0, 0, *self._per_axis(0, 1, 3), 0, 0, *self._per_axis(0, 1, 2)]
        return ops.Pad(mode=self.rng.choice(["constant", "edge", "reflect"]))(x, amounts)

    def _slice(self, x):
        starts = self._per_axis(0, 1, 3)
        stops = self._per_axis(None, -1, -2)
        steps = self._per_axis(1, 1, 2)
        return x[:, :, *map(slice, starts, stops, steps)]

    def _skip(self, x):
        """Join `x` with a dilated convolution of it, by a sum or by a concatenation."""
        wide = ops.Conv(pads=[2] * 2 * self._rank, dilations=[2] * self._rank)(
            x, self._weights(2, 2, *[3] * self._rank)
        )
        return x + wide if self.rng.random() < 0.5 else ops.Concat(axis=1)(x, wide)[:, 1:3]

    def _channels_last(self, x):
        """Mix the channels with a MatMul, while they are transposed to the last axis."""
        last = x.transpose(0, *range(2, self._rank + 2), 1) @ self._weights(2, 2)
        return last.transpose(0, self._rank + 1, *range(1, self._rank + 1))

    def _shuffle(self, x):
        """Do a pixel shuffle along the last axis, with a reshape and a transposition."""
        wide = ops.Conv()(x, self._weights(4, 2, *[1] * self._rank))
        apart = wide.reshape(1, 2, 2, *x.shape[2:]).transpose(0, 1, *range(3, self._rank + 3), 2)
        return apart.reshape(*x.shape[:-1], 2 * x.shape[-1])

    def _through_flat_positions(self, x):
        """Mix the channels with a MatMul, while the spatial axes are flattened into one."""
        tokens = x.reshape(1, 2, -1).transpose(0, 2, 1)
        return (tokens @ self._weights(2, 2)).transpose(0, 2, 1).reshape(x.shape)


def check_random_network(seed):
    """Check the regions and the tiles of one random network, and return whether it could be run in tiles."""
    try:
        network = RandomNetwork(seed)
    except og.errors.ShapeError:
        return False
    rng, graph = network.rng, og.load(network.model)
    max_size = {1: 300, 2: 90, 3: 40}[len(network.symbols)]
    sizes = {name: rng.randint(max_size // 2, max_size) for name in network.symbols}
    if og.valid_sizes(graph).violations(sizes):
        return False
    shape = session(network.model).run(None, {"x": np.zeros((1, 2, *sizes.values()), "f")})[0].shape
    if not all(shape):
        return False
    for _ in range(3):
        starts = {axis: rng.choice([0, size - 1, rng.randrange(size)]) for axis, size in enumerate(shape) if axis > 1}
        where = {axis: range(start, min(start + rng.choice([1, 3]), shape[axis])) for axis, start in starts.items()}
        check_region(network.model, sizes, where)
    tiled_symbols = network.symbols[rng.randrange(2) - 1 :: -1]  # This is all of them in reverse, or only the first.
    tile = {name: rng.randint(max_size // 5, max_size // 2) for name in tiled_symbols}
    try:
        check_tiles(network.model, sizes, tile)
    except og.errors.AdaptationError as error:
        # If the tile is too small, the message names the smallest that works.
        smallest = re.search(r"works is (\w)=(\d+)", str(error))
        if not smallest:
            return False
        check_tiles(network.model, sizes, {smallest[1]: int(smallest[2])})
    return True
