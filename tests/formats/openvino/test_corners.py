"""These tests cover layers with extreme attributes and element types.

OpenVINO gives the expected results for IR, and ONNX Runtime those for ONNX.
"""

import itertools

import numpy as np
import onnxruntime
import openvino
import pytest
from openvino import opset15 as o

import opgraph as og
from opgraph import ops
from tests.formats.openvino.layers import layer
from tests.support import assert_same, parse, run_openvino, run_ort

_RNG = np.random.default_rng(0)
IMAGE, VOLUME = _RNG.standard_normal((1, 2, 7, 5), "f"), _RNG.standard_normal((1, 1, 4, 3, 5), "f")
SIGNAL = np.float32([[[6, 12, 18, 24, 30, 36]]])
BOXES = np.float32([[[0, 0, 1, 1], [5, 5, 6, 6]]])
f32 = np.float32


def save_layer(make, x, folder, **options):
    """Build a layer on the Parameter `x`, save it with OpenVINO's own writer, and return the path."""
    path = folder / "a.xml"
    openvino.save_model(openvino.Model(make(x).outputs(), [x]), path, **options)
    return path


def interpolate(mode, scales, **attributes):
    """Return a function that builds an Interpolate-11 layer, which scales the axes from 2 on."""
    axes = list(range(2, 2 + len(scales)))
    return lambda x: layer(
        "Interpolate", 11, x, f32(scales), axes, mode=mode, shape_calculation_mode="scales", **attributes
    )


# Each case is a function that builds an OpenVINO layer, and the array to feed it.
LAYERS = {
    "Interpolate-1": (lambda x: layer("Interpolate", 1, x, [4, 9], axes=[2, 3], mode="linear"), IMAGE),
    "Pillow by scales": (interpolate("bilinear_pillow", [0.5, 0.5]), IMAGE),
    "a scale that keeps a size": (interpolate("linear_onnx", [2, 1.0625]), IMAGE),
    "a scale that is nudged": (interpolate("nearest", [3 / 7, 1.4]), IMAGE),
    "antialias in a volume": (interpolate("linear", [0.5, 2, 0.5], antialias=True), VOLUME),
    "Gather-7 from the end of a shape": (lambda x: layer("Gather", 7, o.shape_of(x), [-1], 0), IMAGE),
    "NormalizeL2 in float16": (lambda x: o.normalize_l2(x, [1], 1e-10, "add"), np.float16([[0, 0], [300, 400]])),
    "SAME under ceil": (lambda x: o.avg_pool(x, [4], [0], [0], [2], False, "ceil", "same_upper"), SIGNAL),
    "Floor of integers": (o.floor, np.int32([-3, 0, 7])),
    "Sqrt of integers": (o.sqrt, np.int32([0, 2, 3, 7, 8])),
    "Log of constant integers": (lambda x: o.add(x, o.log(np.int32([2, 7]))), np.int32([0, 1])),
    "bytes saturate": (lambda x: o.multiply(x, np.int8(3)), np.int8([-100, 7, 100])),
    "AdaptiveAvgPool of integers": (lambda x: o.adaptive_avg_pool(x, [2]), np.int32([[[1, 2, 5]]])),
    "Convert to 8-bit floats": (lambda x: o.convert(o.convert(x, "f8e4m3"), "f32"), f32([3.6251, 448, 470, -np.inf])),
    "Convert to 4 bits": (lambda x: o.convert(o.convert(x, "i4"), "f32"), f32([0.9, -2.5, 6.7])),
    "Interpolate-1 with pads": (
        lambda x: layer("Interpolate", 1, x, [4, 9], axes=[2, 3], mode="cubic", pads_begin=[0, 0, 1, 2]),
        IMAGE,
    ),
    "Gather-7 from the end of integers": (
        lambda x: layer("Gather", 7, o.reshape(x, [3], False), [-1], 0),
        np.int32([4, 5, 6]),
    ),
    "FakeQuantize in float16": (
        lambda x: o.fake_quantize(x, *np.float16([0, 1000, 0, 1]), 65536),
        np.float16([-1, 26.8, 999]),
    ),
    "attention in float16": (lambda x: o.scaled_dot_product_attention(x, x, x), np.float16([[[300, 400], [1, 2]]])),
    "LRN of a signal": (lambda x: o.lrn(x, [1], 0.5, 0.75, 2.0, 3), IMAGE[0]),
    "suppression at an overlap of 0": (
        lambda x: o.non_max_suppression(x, f32([[[2, 1]]]), np.int64(5), f32(0), f32(0)),
        BOXES,
    ),
    "a counted overhang": (lambda x: o.avg_pool(x, [2], [1], [1], [3], False, "ceil"), SIGNAL),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer_means_the_same_when_evaluated_and_converted(name, tmp_path):
    make, array = LAYERS[name]
    x = o.parameter([-1, *array.shape[1:]], array.dtype, name="x")
    path = save_layer(make, x, tmp_path, compress_to_fp16=False)
    graph, feed = og.load(path), {"x": array}
    expected = run_openvino(path, [array])
    assert_same(og.evaluate(graph, feed), expected, atol=1e-4)
    assert_same(run_ort(graph, feed), expected, atol=1e-4)
    og.save(graph, path)
    assert_same(run_openvino(path, [array]), expected, atol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: o.hard_sigmoid(x, f32(0.5), f32(0)),
        lambda x: o.lrn(x, [1], 0.5, 0.75, 1.5, 3),
        lambda x: o.reduce_mean(o.convert(o.abs(x), "u8"), [1]),
    ],
)
def test_a_layer_that_openvino_runs_against_its_spec_stays_opaque(make, tmp_path):
    x = o.parameter(IMAGE.shape, f32, name="x")
    path = save_layer(make, x, tmp_path, compress_to_fp16=False)
    graph, expected = og.load(path), run_openvino(path, [IMAGE])
    with pytest.raises(og.OpgraphError, match="no kernel"):
        og.evaluate(graph, {"x": IMAGE})
    og.save(graph, path)
    assert_same(run_openvino(path, [IMAGE]), expected)


# Each case is the body of an ONNX model that runs on IMAGE, and whose direct translation to IR could differ.
OPS = {
    "HardSigmoid with a beta of 0": "y = HardSigmoid<beta = 0.0>(x)",
    "Selu with an alpha of 0": "y = Selu<alpha = 0.0>(x)",
    "LRN with a fractional bias": "y = LRN<size = 3, bias = 0.5>(x)",
    "indices under SAME": 'm, y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER">(x)',
    "Cast wraps at 16 bits": """k = Constant<value_float = 1e5>() m = Mul(x, k) w = Cast<to = 6>(m) s = Cast<to = 5>(w)
        y = Cast<to = 6>(s)""",
    "an epsilon below float16": """z = Sub(x, x) h = Cast<to = 10>(z) k = Constant<value = float16[1] {15360}>()
        y = LayerNormalization<epsilon = 1e-12>(h, k)""",
    "an empty region": """r = Constant<value = float[2, 4] {0, 1, 4, 5, 2, 2, 2, 2}>()
        i = Constant<value_ints = [0, 0]>() y = RoiAlign(x, r, i)""",
    "a threshold of several elements": """b = Constant<value = float[1, 2, 4] {0, 0, 1, 1, 0, 0, 1, 2}>()
        m = ReduceMax<keepdims = 0>(x) c = Constant<value = float[1, 1, 2] {2, 1}>() s = Add(c, m)
        n = Constant<value_int = 2>()
        t = Constant<value_floats = [0.7, 0.1]>() y = NonMaxSuppression(b, s, n, t)""",
    "the least step": f"""a = Constant<value_ints = [-1]>() b = Constant<value_ints = [0]>()
        c = Constant<value_ints = [{-(2**63)}]>() y = Slice(x, a, b, a, c)""",
}


@pytest.mark.parametrize("name", OPS)
def test_op_means_the_same_in_openvino(name, tmp_path):
    model = parse(f"(float[1, 2, H, 5] x) => (y) {{ {OPS[name]} }}")
    path = tmp_path / "a.xml"
    og.save(og.load(model), path)
    assert_same(run_openvino(path, [IMAGE]), run_ort(model, {"x": IMAGE}))


def test_an_image_has_a_formula_only_while_openvino_does_not_add_an_element(tmp_path):
    """OpenVINO doubles a very long axis to one element more than twice its size, so `2*W` has a limit."""
    x = o.parameter([1, 1, -1, -1], f32, name="x")
    path = save_layer(interpolate("nearest", [2, 2]), x, tmp_path)
    graph = og.load(path)
    graph.reshape({"x": [1, 1, "H", "W"]})
    assert run_openvino(path, [np.zeros((1, 1, 1, 1_200_000), f32)])[0].shape[3] == 2_400_001
    assert [og.valid_sizes(graph).accepts({"H": 1, "W": size}) for size in (800_000, 1_200_000)] == [True, None]
    assert graph.outputs[0].node.op.name == "Resize"
    assert [node.op_type for node in og.to_onnx(graph).graph.node] == ["Resize"]


def test_a_signal_has_a_formula_only_while_openvino_does_not_add_an_element(tmp_path):
    x, long_signal = o.parameter([1, 1, -1], f32, name="x"), np.zeros((1, 1, 1_200_000), f32)
    path = save_layer(interpolate("nearest", [2]), x, tmp_path)
    graph, expected = og.load(path), run_openvino(path, [long_signal])[0].shape
    graph.reshape({"x": [1, 1, "L"]})
    assert graph.outputs[0].shape == [1, 1, "2*L"] and expected[2] == 2_400_001
    assert [og.valid_sizes(graph).accepts({"L": size}) for size in (800_000, 1_200_000)] == [True, None]
    assert_same(run_ort(graph, {"x": SIGNAL}), run_openvino(path, [SIGNAL]))
    og.simplify(graph)
    og.save(graph, path)
    assert run_openvino(path, [long_signal])[0].shape == expected


@pytest.mark.parametrize("height_scale", [1.0, 2.0])
def test_resize_by_a_scale_that_keeps_a_size(height_scale, tmp_path):
    model = parse(
        f"""(float[1, 2, 7, 5] x) => (y) {{
        s = Constant<value_floats = [1.0, 1.0, {height_scale}, 1.0625]>() y = Resize<mode = "linear">(x, , s) }}""",
        opset=13,
    )
    graph, feed = og.load(model), {"x": IMAGE}
    expected = run_ort(model, feed)
    assert_same(og.evaluate(graph, feed), expected)
    assert_same(run_ort(og.to_onnx(graph, opset=9), feed), expected)
    path = tmp_path / "a.xml"
    og.save(graph, path)
    assert_same(run_openvino(path, feed), expected)


@pytest.mark.parametrize(
    "pool",
    [
        ops.AvgPool(kernel=[2], pads_end=[2]),
        lambda x: ops.v1.AvgPool(x, [1], [3], [0], [2], True).outputs[0],
        lambda x: ops.v1.MaxPool(x, [3], [0], [0], [7], "ceil").outputs[0],
    ],
)
def test_a_pooling_that_openvino_rejects_is_written_another_way(pool, tmp_path):
    x = og.parameter("x", "float32", SIGNAL.shape)
    graph = og.Graph([x], [pool(x)])
    path = tmp_path / "a.xml"
    og.save(graph, path)
    assert_same(og.evaluate(graph, {"x": SIGNAL}), run_openvino(path, [SIGNAL]))


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "floor"])
def test_a_resize_that_becomes_gathers_picks_the_same_neighbors(coordinates, rounding, tmp_path):
    x, sizes = og.parameter("x", "float32", ["A", "B"]), og.parameter("like", "float32", ["C", "D"])
    resize = og.ops.Resize(mode="nearest", coordinate_transformation_mode=coordinates, nearest_mode=rounding)
    graph = og.Graph([x, sizes], [resize(x, None, None, og.ops.Shape()(sizes))])
    path = tmp_path / "a.xml"
    og.save(graph, path)
    session = onnxruntime.InferenceSession(og.to_onnx(graph).SerializeToString())
    compiled = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for old, new in itertools.product(range(1, 15), repeat=2):
        feed = {"x": np.arange(old * 3, dtype=f32).reshape(old, 3), "like": np.zeros((new, 7), f32)}
        assert np.array_equal(compiled(feed)[0], session.run(None, feed)[0]), (old, new)


@pytest.mark.parametrize(
    ("global_seed", "op_seed", "alignment"),
    [(1, 5, "tensorflow"), (1, 5, "pytorch"), (150, 0, "tensorflow"), (1, 2**40 + 1, "tensorflow")],
)
def test_random_uniform_keeps_its_seeds(global_seed, op_seed, alignment, tmp_path):
    attributes = {"output_type": "f32", "global_seed": global_seed, "op_seed": op_seed, "alignment": alignment}
    shape = o.parameter([2], np.int64, name="x")
    path = save_layer(lambda x: layer("RandomUniform", 8, x, f32(-2), f32(5), **attributes), shape, tmp_path)
    graph, feed = og.load(path), {"x": np.int64([2, 3])}
    og.save(graph, tmp_path / "b.xml")
    assert_same(run_openvino(tmp_path / "b.xml", feed), run_openvino(path, feed))
    assert_same(run_ort(graph, feed), run_ort(graph, feed))
    assert np.array_equal(*(next(iter(og.evaluate(graph, feed).values())) for _ in range(2)))


def test_random_uniform_without_seeds_gets_none(tmp_path):
    attributes = {"output_type": "f32", "global_seed": 0, "op_seed": 0}
    shape = o.parameter([2], np.int64, name="x")
    graph = og.load(save_layer(lambda x: layer("RandomUniform", 8, x, f32(0), f32(1), **attributes), shape, tmp_path))
    assert [node.op.seed for node in graph.nodes if node.op.is_a(ops.RandomUniformLike)] == [None]
