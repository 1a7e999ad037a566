"""A run in tiles equals a run on the whole input, or the error names the node that prevents it.

The tests of whole networks also check the regions that their outputs read, since the same models serve for both.
"""

import pickle
import re

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from tests.analysis import field_support
from tests.analysis.field_support import conv, gated_by_pooling, model_of, vocoder
from tests.support import assert_same, corpus, needs_shared, parse, run_ort

_RNG = np.random.default_rng(0)


@pytest.mark.parametrize("first_seed", range(0, 40, 20))
def test_random_networks(first_seed):
    assert sum(map(field_support.check_random_network, range(first_seed, first_seed + 20))) >= 16


@needs_shared
def test_a_unet():
    model, sizes = corpus("unet_trace")[0], {"N": 1, "H": 304, "W": 176}
    sizes = {name: sizes.get(name, 1) for name in og.load(model).symbols}
    field_support.check_region(model, sizes, {2: range(140, 141), 3: range(170, 176)})
    plan = field_support.check_tiles(model, sizes, {"H": 200, "W": 170})
    assert plan.grid == {"H": 16, "W": 16} and len(plan) > 2


def unpadded_unet(x):
    """Build a U-Net of one level without padding, whose skip connection is cropped around its center."""
    skip = conv(conv(x))
    deep = conv(conv(ops.MaxPool(kernel=[2, 2], strides=[2, 2])(skip)))
    up = ops.ConvTranspose(strides=[2, 2])(deep, np.ones((2, 2, 2, 2), "f"))
    crops = []
    for skip_size, up_size in zip(skip.shape[2:], up.shape[2:]):
        start = (skip_size - up_size) // 2
        crops.append(slice(start, start + up_size))
    return conv(ops.Concat(axis=1)(skip[:, :, *crops], up))


def in_windows(x):
    """Build nodes that mix each block of 4 positions within itself."""
    return (x.reshape(1, 2, -1, 4) @ np.ones((4, 4), "f")).reshape(1, 2, -1)


@pytest.mark.parametrize(
    ("build", "sizes", "tile"),
    [
        (unpadded_unet, {"H": 94, "W": 70}, {"H": 41, "W": 40}),
        (vocoder, {"T": 101}, {"T": 17}),
        (in_windows, {"T": 44}, {"T": 10}),
        (
            lambda x: [ops.DepthToSpace(blocksize=2)(conv(x, channels=4)), conv(x, strides=[3, 3])],
            {"H": 50, "W": 9},
            {"H": 20},
        ),
        (lambda x: conv(ops.Concat(axis=2)(np.zeros((1, 2, 2), "f"), x)), {"T": 50}, {"T": 9}),
        (lambda x: conv(x) + ops.Expand()(2.0, ops.Shape()(conv(x))), {"T": 50}, {"T": 9}),
    ],
)
def test_other_shapes_of_network(build, sizes, tile):
    model = model_of(build, *sizes)
    field_support.check_region(model, sizes, {2: range(5, 7)})
    assert len(field_support.check_tiles(model, sizes, tile)) > 2


def add_positions(x):
    """Build nodes that add each position's index, which differs between a tile and the whole input."""
    return x + ops.Range()(0, x.shape[2], 1, name="culprit").astype("float32")


# Each case builds nodes that cannot be tiled exactly. The node to blame is named "culprit".
INEXACT = {
    "pooling": gated_by_pooling,
    "norm": lambda x: ops.InstanceNormalization()(x, [1.0, 1.0], [0.0, 0.0], name="culprit"),
    "attention": lambda x: ops.MatMul()(x, ops.MatMul()(x.transpose(0, 2, 1), x, name="culprit")),
    "corners": lambda x: ops.Resize(mode="linear", coordinate_transformation_mode="align_corners")(
        x, scales=[1, 1, 2], name="culprit"
    ),
    "positions": add_positions,
    "a dropout in training": lambda x: ops.Dropout()(x, 0.5, True, name="culprit"),
    "its mask": lambda x: x * ops.Dropout()(x, 0.5, True, name="culprit", outputs=2)[1].astype("float32"),
    "a dropout of weights": lambda x: x * ops.Dropout()(np.ones((2, 1), "f"), 0.5, True, name="culprit"),
    "a batch norm in training": lambda x: ops.BatchNormalization(training_mode=True)(
        x, *np.ones((4, 2), "f"), name="culprit", outputs=3
    )[0],
    "a sum so far": lambda x: ops.CumSum()(x, 2, name="culprit"),
    "the size as a number": lambda x: x / ops.Shape(start=2)(x, name="culprit").astype("float32"),
}


@pytest.mark.parametrize("name", INEXACT)
def test_what_cannot_be_exact_is_named_and_can_be_approximated(name):
    graph = og.load(model_of(lambda x: conv(INEXACT[name](x), pads=[1, 1]), "T"))
    with pytest.raises(og.errors.AdaptationError, match="'culprit'"):
        og.tiling(graph, {"T": 100}, {"T": 30})
    with pytest.warns(UserWarning, match="'culprit'"):
        plan = og.tiling(graph, {"T": 100}, {"T": 30}, approximate=True)
    out = [np.full(output_type.static_shape, np.nan) for output_type in plan.outputs.values()]
    plan.run(lambda feed: og.evaluate(graph, feed), {"x": np.ones((1, 2, 100), "f")}, out=out)
    assert not plan.is_exact and np.isfinite(out[0]).all()
    assert len(og.tiling(graph, {"T": 100}, {"T": 100})) == 1


@pytest.mark.parametrize(("ratio", "is_training"), [(0.5, False), (0.0, True)])
def test_a_dropout_that_drops_nothing_is_tiled(ratio, is_training):
    model = model_of(lambda x: conv(ops.Dropout()(x, ratio, is_training)), "T")
    assert len(field_support.check_tiles(model, {"T": 50}, {"T": 20})) > 1


def test_a_pooling_is_tiled_unless_its_indices_are_used():
    def pooled(output):
        return parse(f"(float[1, 2, T] x) => ({output}) {{ y, i = MaxPool<kernel_shape = [2], strides = [2]>(x) }}")

    assert len(field_support.check_tiles(pooled("y"), {"T": 50}, {"T": 20})) > 1
    with pytest.raises(og.errors.AdaptationError, match="MaxPool"):
        og.tiling(og.load(pooled("i")), {"T": 50}, {"T": 20})


def test_sizes_that_float32_would_round_are_not_tiled():
    def resized(scale, **attributes):
        return og.load(model_of(lambda x: ops.Resize(**attributes)(x, scales=[1, 1, scale]), "T"))

    tile = {"T": 2**21}
    with pytest.raises(og.errors.ShapeError, match=r"too large.*assume T <="):
        og.tiling(resized(0.5), {"T": 2**24 + 3}, tile)
    with pytest.raises(og.errors.AdaptationError, match="in float32"):
        og.tiling(resized(2, mode="linear"), {"T": 2**22 + 2}, tile)
    assert og.tiling(resized(2, mode="linear"), {"T": 2**22}, tile).is_exact
    assert og.tiling(og.load(model_of(conv, "T")), {"T": 2**25}, tile).is_exact


def test_the_error_for_too_small_a_tile_names_the_smallest_that_works():
    graph = og.load(model_of(lambda x: conv(x, 11, pads=[5, 5]), "T"))
    with pytest.raises(og.errors.AdaptationError, match=r"least that works is T=11$"):
        og.tiling(graph, {"T": 100}, {"T": 8})


def test_tiles_overlap_no_more_than_they_must():
    plan = og.tiling(og.load(model_of(lambda x: conv(x, 11, pads=[5, 5]), "T")), {"T": 100}, {"T": 50})
    assert [tile.inputs["x"][2] for tile in plan] == [slice(0, 40), slice(30, 70), slice(60, 100)]
    assert pickle.loads(pickle.dumps(plan))[-1] == plan[2] and plan.overhead == pytest.approx(0.2)


def test_memory_picks_the_tile():
    model = model_of(lambda x: conv(conv(x, channels=16, pads=[1] * 4), pads=[1] * 4), "H", "W")
    sizes = {"H": 300, "W": 200}
    plan = field_support.check_tiles(model, sizes, {}, memory="1MB")
    assert 400_000 < og.cost(og.load(model)).at(plan.tile)["peak_bytes"] <= 1_000_000


@pytest.mark.parametrize("nodes", ['u = Resize(table, "", w)', "k = NonZero(w) u = Cast <to = 1> (k)"])
def test_memory_picks_no_tile_if_the_data_decides_a_size(nodes):
    inputs = "float[1, 1, H, W] x, float[2] w, float[1, 1] table"
    graph = og.load(parse(f"({inputs}) => (y) {{ {nodes} s = ReduceSum <keepdims = 0> (u) y = Add(x, s) }}"))
    sizes = {"H": 100, "W": 100}
    with pytest.raises(og.errors.ShapeError, match="the memory needed is not known"):
        og.tiling(graph, sizes, memory="10kB")
    assert og.tiling(graph, sizes, {"H": 10}).tile == {"H": 10, "W": 100}


def test_what_does_not_fit_the_plan_is_an_error():
    graph = og.load(model_of(in_windows, "T"))
    with pytest.raises(og.errors.ShapeError, match="does not accept the whole input"):
        og.tiling(graph, {"T": 41}, {"T": 10})
    plan, x = og.tiling(graph, {"T": 40}, {"T": 10}), np.ones((1, 2, 40), "f")
    with pytest.raises(og.errors.EvaluationError, match=re.escape("must have the shape [1, 2, 40], found [1, 2, 36]")):
        plan.run(lambda feed: [feed["x"]], {"x": x[..., 4:]})
    with pytest.raises(og.errors.EvaluationError, match="a tile's output"):
        plan.run(lambda feed: [x], {"x": x})


@pytest.mark.parametrize("runtime", ["opgraph", "onnxruntime"])
def test_run_in_tiles_from_file_to_file(runtime, tmp_path):
    model = model_of(vocoder, "T")
    onnx.save(model, tmp_path / "m.onnx")
    x = _RNG.standard_normal((1, 2, 99), "f")
    np.save(tmp_path / "in.npy", x)
    files = ["--inputs", str(tmp_path / "in.npy"), "--output", str(tmp_path / "out.npy")]
    assert main(["run", str(tmp_path / "m.onnx"), *files, "--tile", "T=20", "--runtime", runtime]) == 0
    assert_same([np.load(tmp_path / "out.npy")], run_ort(model, {"x": x}), atol=1e-3)


def test_a_tile_wraps_another_axis_around_as_the_whole_does():
    x = og.parameter("x", "float32", [4, "T"])
    before = x.shape[1] % 3
    graph = og.Graph([x], [ops.Pad(mode="wrap")(x, [before, 0, 2 - before, 0])])
    plan = field_support.check_tiles(og.to_onnx(graph), {"T": 20}, {"T": 10})
    assert plan.tile == {"T": 8}  # At 9 and 10, the pads are not those of the whole.
