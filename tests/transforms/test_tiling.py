"""Receptive fields against perturbed inputs and hand calculations; tiles against whole runs."""

import json
import pickle
import re
from fractions import Fraction

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from tests.support import assert_same, corpus, light_model, needs_shared, parse, run_ort
from tests.transforms import field_support

_RNG = np.random.default_rng(0)


def conv(x, kernel=3, channels=2, **attributes):
    weights = _RNG.uniform(0.2, 1, (channels, int(x.shape[1]), *[kernel] * (x.shape.rank - 2))).astype("f")
    return ops.Conv(**attributes)(x, weights)


def model_of(build, *dims):
    x = og.parameter("x", "float32", [1, 2, *dims])
    made = build(x)
    return og.to_onnx(og.Graph([x], made if isinstance(made, list) else [made]))


@pytest.mark.parametrize("first", range(0, 40, 20))
def test_random_networks(first):
    assert sum(map(field_support.check_random_network, range(first, first + 20))) >= 16


@pytest.mark.parametrize(
    ("name", "size", "offset"),
    [
        # 7, then 3 at stride 2, then kernels of 3: three and one at stride 4, four at 8, six at 16, two at 32.
        ("resnet50", 7 + 2 * 2 + 2 * (4 * 4 + 4 * 8 + 6 * 16 + 2 * 32), -213),
        # Blocks of 2, 2, 4, 4 and 4 kernels of 3, each with a pooling of 2 behind it.
        ("vgg19", 1 + sum((2 * count + 1) * 2**at for at, count in enumerate([2, 2, 4, 4, 4])), -118),
        ("bvlc_alexnet", 11 + 2 * 4 + 4 * 8 + 2 * 8 + 3 * 2 * 16 + 2 * 16, -64),
    ],
)
def test_classic_networks(name, size, offset):
    graph = og.load(light_model(name))
    last = [node for node in graph.nodes if node.op.name in ("Relu", "MaxPool") and node.outputs[0].shape.rank == 4][-1]
    height = og.receptive_field(graph, last.outputs[0].name).axes[2]
    assert (height.size, height.stride, height.offset, height.grid) == (size, 32, offset, 32)
    assert og.receptive_field(graph).axes[1].cause is not None


@needs_shared
def test_a_unet():
    model, sizes = corpus("unet_trace")[0], {"N": 1, "H": 304, "W": 176}
    sizes = {name: sizes.get(name, 1) for name in og.load(model).symbols}
    field_support.check_region(model, sizes, {2: range(140, 141), 3: range(170, 176)})
    plan = field_support.check_tiles(model, sizes, {"H": 200, "W": 170})
    assert plan.grid == {"H": 16, "W": 16} and len(plan) > 2


def unpadded_unet(x):
    skip = conv(conv(x))
    deep = conv(conv(ops.MaxPool(kernel=[2, 2], strides=[2, 2])(skip)))
    up = ops.ConvTranspose(strides=[2, 2])(deep, np.ones((2, 2, 2, 2), "f"))
    cuts = [slice((a - b) // 2, (a - b) // 2 + b) for a, b in zip(skip.shape[2:], up.shape[2:])]
    return conv(ops.Concat(axis=1)(skip[:, :, *cuts], up))


def vocoder(x):
    for stride in 4, 2:
        x = ops.ConvTranspose(strides=[stride], pads=[stride // 2] * 2)(x, np.ones((2, 2, 2 * stride), "f"))
        x = x + conv(ops.Pad(mode="reflect")(x, [0, 0, 3, 0, 0, 3]), dilations=[3])
    return x


def in_windows(x):
    """Mixes each block of 4 within itself."""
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


def test_causality_and_look_ahead():
    def axis(pads):
        return og.receptive_field(og.load(model_of(lambda x: conv(x, pads=pads, dilations=[2]), "T"))).axes[-1]

    assert axis([4, 0]).is_causal and "size 5, stride 1, offset -4, causal" in str(axis([4, 0]))
    assert axis([1, 3]).halo == (1, 3) and "look-ahead 3" in str(axis([1, 3]))
    assert og.receptive_field(og.load(model_of(vocoder, "T"))).axes[-1].stride == Fraction(1, 8)


def positions(x):
    return x + ops.Range()(0, x.shape[2], 1, name="culprit").astype("float32")


INEXACT = {
    "pooling": lambda x: x * ops.Sigmoid()(ops.GlobalAveragePool()(x, name="culprit")),
    "norm": lambda x: ops.InstanceNormalization()(x, [1.0, 1.0], [0.0, 0.0], name="culprit"),
    "attention": lambda x: ops.MatMul()(x, ops.MatMul()(x.transpose(0, 2, 1), x, name="culprit")),
    "corners": lambda x: ops.Resize(mode="linear", coordinate_transformation_mode="align_corners")(
        x, scales=[1, 1, 2], name="culprit"
    ),
    "positions": positions,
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
    out = [np.full(kind.static_shape, np.nan) for kind in plan.outputs.values()]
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


def test_the_field_names_the_node_that_makes_it_all():
    axis = og.receptive_field(og.load(model_of(INEXACT["pooling"], "T"))).axes[-1]
    assert axis.cause.name == "culprit" and "all of x" in str(axis)


def test_an_op_that_says_nothing_reaches_everything():
    class Quiet(og.Op):
        def infer(self, ctx, x):
            return x.like()

    x = og.parameter("x", "float32", [1, 2, "T"])
    field = og.receptive_field(og.Graph([x], [Quiet()(x)]))
    assert field.region({2: range(3, 4)}, {"T": 9}) == {"x": (range(1), range(2), range(9))}


def test_a_tile_that_is_too_small_gets_the_least_that_works():
    graph = og.load(model_of(lambda x: conv(x, 11, pads=[5, 5]), "T"))
    with pytest.raises(og.errors.AdaptationError, match=r"least that works is T=11$"):
        og.tiling(graph, {"T": 100}, {"T": 8})


def test_tiles_overlap_no_more_than_they_must():
    plan = og.tiling(og.load(model_of(lambda x: conv(x, 11, pads=[5, 5]), "T")), {"T": 100}, {"T": 50})
    assert [tile.inputs["x"][2] for tile in plan] == [slice(0, 40), slice(30, 70), slice(60, 100)]
    assert pickle.loads(pickle.dumps(plan))[-1] == plan[2] and plan.overhead == pytest.approx(0.2)


def test_memory_picks_the_tile():
    model, sizes = (
        model_of(lambda x: conv(conv(x, channels=16, pads=[1] * 4), pads=[1] * 4), "H", "W"),
        {"H": 300, "W": 200},
    )
    plan = field_support.check_tiles(model, sizes, {}, memory="1MB")
    assert 400_000 < og.cost(og.load(model)).at(plan.tile)["peak_bytes"] <= 1_000_000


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
    onnx.save(model := model_of(vocoder, "T"), tmp_path / "m.onnx")
    np.save(tmp_path / "in.npy", x := _RNG.standard_normal((1, 2, 99), "f"))
    files = ["--inputs", str(tmp_path / "in.npy"), "--output", str(tmp_path / "out.npy")]
    assert main(["run", str(tmp_path / "m.onnx"), *files, "--tile", "T=20", "--runtime", runtime]) == 0
    assert_same([np.load(tmp_path / "out.npy")], run_ort(model, {"x": x}), atol=1e-3)


def test_the_field_command(tmp_path, capsys):
    onnx.save(model_of(lambda x: conv(conv(x, strides=[2, 2])), "H", "W"), path := tmp_path / "m.onnx")
    tiles = ["--set", "H=99,W=99", "--tile", "H=40", "--draw", str(tmp_path / "tiles.svg")]
    assert main(["field", str(path), "--layers", "--json", *tiles]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [layer["axes"][2]["size"] for layer in report["layers"]] == [3, 7] and report["axes"][2]["grid"] == 2
    assert (tmp_path / "tiles.svg").read_text().count("<rect") == report["tiles"]["count"] + 1
