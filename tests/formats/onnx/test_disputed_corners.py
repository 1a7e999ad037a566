"""Where the spec and ONNX Runtime disagree, opgraph claims only what both allow, and leaves the node in the model.

Such a node is called disputed. `assert_sound` checks that no inferred shape is wrong, and that inferring, folding
and simplifying all keep ONNX Runtime's results. It returns the three models that they write.
"""

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.cli import main
from tests.analysis.support import assert_sound, feed_for
from tests.support import assert_same, needs_opset, parse, run_ort

# Each case is some constants, a disputed node on them that must not be folded, and the opset.
CORNERS = [
    ("float[2] k={100,0.1}", "Cast<to=8>(k)", 18),
    ("float[2] k={300,-1e20}", "Cast<to=2>(k)", 18),
    ("int32[1,1,1,2] k={0,5}, float[4] s={1,1,1,2}", 'Resize<mode="linear">(k, "", s)', 18),
    (
        "float[2,2] k={1,2,3,4}, float[4] r={0,0,0.5,0.5}, int64[2] n={3,2}",
        'Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(k, r, "", n)',
        18,
    ),
    ("float[1,2,1,2] k={1,1,2,2.0001}", "MeanVarianceNormalization(k)", 18),
    ("float[1,3] k={1,2,3}, int64[2] a={0,0}", "Squeeze(k, a)", 18),
    ("float[1,3] k={1,2,3}, int64[0] a={}", "Squeeze(k, a)", 18),
    (
        "float[3] k={1,2,3}, int64[1] a={2}, int64[1] b={9223372036854775807}, int64[1] z={0}, int64[1] s={-1}",
        "Slice(k, a, b, z, s)",
        18,
    ),
    ("float[2] k={0,0}, int64[2] i={1,1}, float[2] u={3,4}", "ScatterElements(k, i, u)", 18),
    ("float[2] k={0,8}, int64[2] i={1,0}, float[2] u={3,4}", 'ScatterElements<reduction="mean">(k, i, u)', 18),
    ("float[3] k={1,nan,3}", "ArgMax(k)", 18),
    ("float[1,1,2] k={-inf,3}", "MaxPool<kernel_shape=[1]>(k)", 18),
    ("float[2] k={0,1}, float s={0}, int16 z={7}", "QuantizeLinear(k, s, z)", 21),
    ("float[1,1,1] k={-inf}", "GlobalMaxPool(k)", 18),
    ("float[1,1,1] k={3}", "AveragePool<kernel_shape=[2], dilations=[2], pads=[1,1]>(k)", 19),
    ("int32[2] k={1,2}", "ReduceMean(k)", 18),
    ("int64[1] k={3}, int64[1] e={39}", "Pow(k, e)", 18),
    ("float a={0}, float b={9}, float c={0.1}", "Range(a, b, c)", 18),
    ("float[2,2] k={1,2,3,4}", "ReduceMax<axes=[0], keepdims=2>(k)", 13),
    ("float[1,2,3] k={1,2,3,4,5,6}, int64[4] s={1,1,1,3}", "AffineGrid<align_corners=1>(k, s)", 20),
    ("float[1,1,7] k={1,2,3,4,5,6,7}", 'MaxPool<kernel_shape=[2], dilations=[3], auto_pad="SAME_UPPER">(k)', 18),
]


@pytest.mark.parametrize(("constants", "node", "opset"), CORNERS, ids=[corner[1] for corner in CORNERS])
def test_a_disputed_node_is_not_folded(constants, node, opset):
    model = parse(f"() => (y) <{constants}> {{ y = {node} }}", opset)
    for result in assert_sound(model):
        assert result.graph.node == model.graph.node


def test_a_scalar_split_without_keepdims_has_no_certain_rank():
    text = "(float[3,2] x) => (y) <int64 k={1}> { parts = SplitToSequence<keepdims=0>(x, k)  y = SequenceAt(parts, k) }"
    assert_sound(text)
    assert og.load(parse(text)).outputs[0].shape.rank is None


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        ("(float[2,3] x, float[3] s) => (y) { y = LayerNormalization(x, s, s) }", 12),
        ("(float[4] x) => (y) { y = ThresholdedRelu<alpha=0.5>(x) }", 9),
        ("(float[N] x) => (a, b, c) { a, b, c = Split(x) }", 18),
        ("(float[1,1,0] x, float[1,1,3] w, float[1] b) => (y) { y = Conv<pads=[2,2]>(x, w, b) }", 18),
        ("(int32[9] x) => (y) { y = Shrink<bias=1.5, lambd=2.0>(x) }", 18),
        ("(float16[3,4] x) => (y) { y = MeanVarianceNormalization<axes=[0]>(x) }", 19),
        (
            """(float[2,2,1] x, float[1,4,1] w, float[1,2,1] first) => (h) <int32[2] lengths={0,2}> {
                all, h = LSTM<hidden_size=1>(x, w, w, "", lengths, first) }""",
            18,
        ),
    ],
)
def test_what_the_runtime_runs_loads_and_evaluates(text, opset):
    model = parse(text, opset)
    sizes = dict.fromkeys(og.load(model).symbols, 6)
    assert_sound(model, sizes)
    feed = feed_for(model, sizes)
    assert_same(og.evaluate(og.load(model), feed), run_ort(model, feed), 1e-2, 1e-3)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_window_larger_than_its_input_is_accepted_on_request(op, tmp_path, capsys):
    model = parse(f"(float[N,2,1,6] x) => (y) {{ y = {op}<kernel_shape=[2,2], strides=[2,2]>(x) }}")
    onnx.save(model, tmp_path / "m.onnx")
    assert main(["shapes", str(tmp_path / "m.onnx")]) == 1 and "--overhang" in capsys.readouterr().err
    assert main(["simplify", str(tmp_path / "m.onnx"), str(tmp_path / "out.onnx"), "--overhang"]) == 0
    graph, feed = og.load(model, overhang=True), {"x": np.arange(12, dtype="f").reshape(1, 2, 1, 6)}
    assert graph.outputs[0].shape == ["N", 2, 1, 3]
    for results in og.evaluate(graph, feed), run_ort(onnx.load(tmp_path / "out.onnx"), feed):
        assert_same(results, run_ort(model, feed))


@pytest.mark.parametrize(("state", "shape"), [(2, "[1, 2, L]"), (5, "[?, ?, ?]")])
@needs_opset(27)
def test_a_convolutions_state_of_another_length(state, shape):
    inputs = f"float[1, 2, L] x, float[2, 1, 3] w, float[1, 2, {state}] past"
    graph = og.load(parse(f'({inputs}) => (y, z) {{ y, z = CausalConvWithState(x, w, "", past) }}', 27))
    assert str(graph.outputs[0].shape) == shape


def test_a_disputed_flag_adds_no_condition():
    text = "(float[2, 3] x) => (y) <int64[3] shape = {2, 0, 1}> { y = Reshape<allowzero=2>(x, shape) }"
    assert og.valid_sizes(og.load(parse(text))).accepts({}) is None


def test_a_quantized_concat_skips_an_empty_part():
    node = "com.microsoft.QLinearConcat<axis=0>(s, z, x, s, z, none, s, z)"
    text = f"(uint8[3, N] x) => (y) <float s = {{1}}, uint8 z = {{0}}, uint8[0, 5] none = {{}}> {{ y = {node} }}"
    assert_sound(parse(text, domains=', "com.microsoft": 1'), {"N": 1})


def test_a_disputed_flag_of_a_contrib_op():
    node = "com.microsoft.NhwcMaxPool<ceil_mode=2, kernel_shape=[2, 2], strides=[2, 2]>(x)"
    model = parse(f"(uint8[1, H, 4, 1] x) => (y) {{ y = {node} }}", domains=', "com.microsoft": 1')
    assert_sound(model, {"H": 3}, {"H": 4})
    assert og.valid_sizes(og.load(model)).accepts({"H": 3}) is None
