"""Small networks, and checks in ONNX Runtime of fields against perturbed inputs and of tiles against whole runs."""

import random
import re

import numpy as np

import opgraph as og
from opgraph import ops
from tests.support import assert_same, session

_RNG = np.random.default_rng(0)


def conv(x, kernel=3, channels=2, **attributes):
    weights = _RNG.uniform(0.2, 1, (channels, int(x.shape[1]), *[kernel] * (x.shape.rank - 2))).astype("f")
    return ops.Conv(**attributes)(x, weights)


def model_of(build, *dims):
    x = og.parameter("x", "float32", [1, 2, *dims])
    outputs = build(x)
    return og.to_onnx(og.Graph([x], outputs if isinstance(outputs, list) else [outputs]))


def vocoder(x):
    for stride in 4, 2:
        x = ops.ConvTranspose(strides=[stride], pads=[stride // 2] * 2)(x, np.ones((2, 2, 2 * stride), "f"))
        x = x + conv(ops.Pad(mode="reflect")(x, [0, 0, 3, 0, 0, 3]), dilations=[3])
    return x


def gated_by_pooling(x):
    return x * ops.Sigmoid()(ops.GlobalAveragePool()(x, name="culprit"))


def check_region(model, sizes, where, *, is_tight=True):
    """Check for a model with one input that noise outside the region changes nothing, and a kick at each end does."""
    graph, runner, rng = og.load(model), session(model), np.random.default_rng(0)
    ((name, region),) = og.receptive_field(graph).region(where, sizes).items()
    x = rng.standard_normal(graph.required_inputs[0].shape.evaluate(sizes), "f")
    rank = graph.outputs[0].shape.rank
    watched = tuple(
        slice(where[axis].start, where[axis].stop) if axis in where else slice(None) for axis in range(rank)
    )

    def result(array):
        return runner.run(None, {name: array})[0][watched]

    inside, noisy, expected = np.ix_(*region), 100 * rng.standard_normal(x.shape, "f"), result(x)
    noisy[inside] = x[inside]
    np.testing.assert_array_equal(result(noisy), expected)
    for axis, part in enumerate(region if is_tight and all(region) else ()):
        for end in {part[0], part[-1]}:
            for kick in 1e4, -1e4, 1e12, -1e12, *rng.uniform(-1e6, 1e6, 4), np.inf, np.nan:
                kicked = x.copy()
                kicked[(slice(None),) * axis + (end,)] += kick * rng.uniform(0.1, 1, x.take(end, axis).shape)
                if not np.array_equal(result(kicked), expected):
                    break
            else:
                raise AssertionError(f"{end} on axis {axis} of {region} is not read by {where}")
    return region


def check_tiles(model, sizes, tile, **options):
    graph, runner, rng = og.load(model), session(model), np.random.default_rng(0)
    plan = og.tiling(graph, sizes, tile, **options)
    feeds = {value.name: rng.standard_normal(value.shape.evaluate(sizes), "f") for value in graph.required_inputs}
    expected = runner.run(None, feeds)
    targets = [np.full_like(y, np.nan) for y in expected]
    found = plan.run(lambda feed: runner.run(None, feed), feeds, out=targets)
    assert_same(found, expected, atol=1e-5 * max(np.abs(y).max() for y in expected))
    assert all(plan.tile[name] <= size for name, size in tile.items())
    return plan


class RandomNetwork:
    """A chain of local layers with skips, in 1 to 3 dims. Its weights are positive, so that no reads cancel out."""

    def __init__(self, seed):
        self.rng, self._arrays = random.Random(seed), np.random.default_rng(seed)
        self.symbols = ["D", "H", "W"][-self.rng.choice([1, 1, 2, 2, 2, 3]) :]
        self._rank = len(self.symbols)
        y = x = og.parameter("x", "float32", [1, 2, *self.symbols])
        layers = [self._conv, self._conv, self._pool, self._up, self._resize, self._pad, self._slice, self._skip]
        for _ in range(self.rng.randint(1, 5)):
            y = self.rng.choice([*layers, self._channels_last, self._shuffle, self._through_flat_positions])(y)
        self.model = og.to_onnx(og.Graph([x], [ops.Identity()(y)]))

    def _per_axis(self, *choices):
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
        op = ops.ConvTranspose(
            strides=self._per_axis(1, 2, 3), dilations=self._per_axis(1, 1, 2), pads=self._per_axis(0, 1) * 2
        )
        return op(x, self._weights(2, 2, *self._per_axis(2, 3, 4)))

    def _resize(self, x):
        mode = self.rng.choice(["nearest", "nearest", "linear", "cubic"][: {1: 3, 2: 4, 3: 3}[self._rank]])
        origins = [] if mode == "cubic" else ["asymmetric"]  # where it would have taps of weight 0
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
        return x[:, :, *map(slice, self._per_axis(0, 1, 3), self._per_axis(None, -1, -2), self._per_axis(1, 1, 2))]

    def _skip(self, x):
        wide = ops.Conv(pads=[2] * 2 * self._rank, dilations=[2] * self._rank)(
            x, self._weights(2, 2, *[3] * self._rank)
        )
        return x + wide if self.rng.random() < 0.5 else ops.Concat(axis=1)(x, wide)[:, 1:3]

    def _channels_last(self, x):
        last = x.transpose(0, *range(2, self._rank + 2), 1) @ self._weights(2, 2)
        return last.transpose(0, self._rank + 1, *range(1, self._rank + 1))

    def _shuffle(self, x):
        """Do a pixel shuffle along the last axis, with a reshape and a transposition."""
        wide = ops.Conv()(x, self._weights(4, 2, *[1] * self._rank))
        apart = wide.reshape(1, 2, 2, *x.shape[2:]).transpose(0, 1, *range(3, self._rank + 3), 2)
        return apart.reshape(*x.shape[:-1], 2 * x.shape[-1])

    def _through_flat_positions(self, x):
        return (x.reshape(1, 2, -1).transpose(0, 2, 1) @ self._weights(2, 2)).transpose(0, 2, 1).reshape(x.shape)


def check_random_network(seed):
    """Check the regions and the tiles of one random network, and return whether it could be run in tiles."""
    try:
        network = RandomNetwork(seed)
    except og.errors.ShapeError:
        return False
    rng, top, graph = network.rng, (300, 90, 40)[len(network.symbols) - 1], og.load(network.model)
    sizes = {name: rng.randint(top // 2, top) for name in network.symbols}
    if og.valid_sizes(graph).violations(sizes):
        return False
    shape = session(network.model).run(None, {"x": np.zeros((1, 2, *sizes.values()), "f")})[0].shape
    if not all(shape):
        return False
    for _ in range(3):
        starts = {axis: rng.choice([0, size - 1, rng.randrange(size)]) for axis, size in enumerate(shape) if axis > 1}
        check_region(
            network.model,
            sizes,
            {axis: range(at, min(at + rng.choice([1, 3]), shape[axis])) for axis, at in starts.items()},
        )
    tile = {name: rng.randint(top // 5, top // 2) for name in network.symbols[rng.randrange(2) - 1 :: -1]}
    try:
        check_tiles(network.model, sizes, tile)
    except og.errors.AdaptationError as error:
        if not (least := re.search(r"works is (\w)=(\d+)", str(error))):
            return False
        check_tiles(network.model, sizes, {least[1]: int(least[2])})
    return True
