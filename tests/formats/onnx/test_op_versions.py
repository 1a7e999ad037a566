"""Ops whose meaning depends on the opset keep it when they are evaluated, folded or converted."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import opgraph as og
from tests.support import assert_same, installed_opsets, needs_opset, op_counts, run_openvino, run_ort

INF, NAN = np.inf, np.nan
FLOAT8E8M0 = 24  # `TensorProto` has this code from onnx 1.19 on.
RNG = np.random.default_rng(0)


def one_node(op_type, opset, inputs, outputs=1, constants=(), shapes=None, **attributes):
    """Return a model of one node, and its feed.

    `inputs` holds an array for each input, or None for one that is left out. The inputs at the positions in
    `constants` become initializers. `shapes` overrides the declared shapes of inputs, by position.
    """
    present = {f"x{index}": (index, np.asarray(x)) for index, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"y{index}" for index in range(outputs)], **attributes)
    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info(name) for name in node.output])
    feed = {}
    for name, (index, x) in present.items():
        if index in constants:
            graph.initializer.append(numpy_helper.from_array(x, name))
        else:
            dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
            shape = (shapes or {}).get(index, x.shape)
            graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
            feed[name] = x
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=12), feed


def simplified_with_constant_inputs(model, feed):
    """Return the model after its inputs have been replaced by the feed's arrays and it has been simplified."""
    fixed = onnx.ModelProto.FromString(model.SerializeToString())
    del fixed.graph.input[:]
    fixed.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in feed.items())
    graph = og.load(fixed)
    og.simplify(graph)
    return og.to_onnx(graph)


def assert_meaning_is_kept(model, feed, opsets, expected=None, rtol=1e-3):
    """Check that evaluating, folding and converting all give what ONNX Runtime gives for the original."""
    expected = expected or run_ort(model, feed)
    assert_same(og.evaluate(og.load(model), feed), expected, rtol)
    assert_same(run_ort(simplified_with_constant_inputs(model, feed), {}), expected, rtol)
    for opset in opsets:
        assert_same(run_ort(og.to_onnx(og.load(model), opset=opset), feed), expected, rtol)


def normal(*shape, dtype="float32"):
    """Return an array of normally distributed numbers."""
    return RNG.standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("bounds", [(None, 0), (0, None), (1, -1), (INF, None), (NAN, 2)])
def test_clip_with_missing_or_odd_bounds(dtype, opset, bounds):
    inputs = [np.array([-INF, INF, 1, -3], dtype), *(x if x is None else np.array(x, dtype) for x in bounds)]
    assert_meaning_is_kept(*one_node("Clip", opset, inputs, constants=(1, 2)), [10, 11, 13])


def test_a_missing_bound_of_clip_in_ir(tmp_path):
    model, feed = one_node("Clip", 13, [np.float32([-INF, INF, 1]), np.float32(0)], constants=[1])
    og.save(og.load(model), tmp_path / "m.xml")
    assert_same(run_openvino(tmp_path / "m.xml", feed), run_ort(model, feed))


@pytest.mark.parametrize("dtype", ["bool", "float32"])
@pytest.mark.parametrize(("opset", "mask_shape"), [(23, (2, 1)), (23, ()), (24, (2, 1)), (25, (1, 2)), (25, (3,))])
@needs_opset(25)
def test_a_short_attention_mask_is_broadcast_at_23_and_padded_later(opset, mask_shape, dtype):
    q, k, v, mask = normal(1, 2, 2, 4), normal(1, 2, 3, 4), normal(1, 2, 3, 4), normal(*mask_shape, dtype=dtype)
    full_mask = mask
    if opset > 23:
        padding = np.full((*mask_shape[:-1], 3 - mask_shape[-1]), False if dtype == "bool" else -INF, dtype)
        full_mask = np.concatenate([mask, padding], -1)
    expected = run_ort(*one_node("Attention", 23, [q, k, v, np.broadcast_to(full_mask, (2, 3)).copy()]))
    shapes = {1: [1, 2, "T", 4], 2: [1, 2, "T", 4]}
    model, feed = one_node("Attention", opset, [q, k, v, mask], shapes=shapes)
    targets = {23: [18, 24, 25], 24: [18, 23], 25: [23, 24]}[opset]
    assert_meaning_is_kept(model, feed, targets, expected)


@needs_opset(24)
def test_a_full_attention_mask_needs_no_new_nodes():
    inputs = [normal(1, 1, 2, 4), normal(1, 1, 3, 4), normal(1, 1, 3, 4), normal(2, 3)]
    model, _ = one_node("Attention", 23, inputs)
    assert op_counts(og.to_onnx(og.load(model), opset=24).graph) == {"Attention": 1}


@pytest.mark.parametrize("op_type", ["QuantizeLinear", "DequantizeLinear"])
@pytest.mark.parametrize("declared", [[3], ["C"], None])
def test_quantization_along_the_default_axis_below_opset_13(op_type, declared):
    x = np.arange(12).reshape(2, 3, 2).astype("float32" if op_type == "QuantizeLinear" else "int8")
    inputs = [x, np.float32([0.3, 0.7, 2.1]), np.int8([0, 1, -2])]
    model, feed = one_node(op_type, 13, inputs, shapes={1: declared, 2: declared})
    assert op_type not in op_counts(og.to_onnx(og.load(model), opset=12).graph)
    assert_meaning_is_kept(model, feed, [10, 12])


@pytest.mark.parametrize(("opset", "targets"), [(21, [13, 23]), (23, [21])])
def test_float16_is_divided_in_float32_before_opset_23(opset, targets):
    inputs = [normal(300, dtype="float16") * 2, np.float16(0.0308), np.int8(0)]
    assert_meaning_is_kept(*one_node("QuantizeLinear", opset, inputs, constants=(1, 2)), targets)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize(("opset", "axis", "target"), [(11, 1, 13), (11, -2, 13), (13, 1, 11), (13, -1, 9)])
def test_softmax_of_unknown_rank(op_type, opset, axis, target):
    model, _ = one_node(op_type, opset, [normal(1)], shapes={0: None}, axis=axis)
    converted = og.to_onnx(og.load(model), opset=target)
    for shape in (2, 3), (2, 3, 4, 2), (2, 3, 0):
        feed = {"x0": normal(*shape)}
        assert_same(run_ort(converted, feed), run_ort(model, feed))


@pytest.mark.parametrize(("opset", "target"), [(9, 11), (11, 9), (13, 11), (13, 9)])
def test_the_mask_of_a_dropout_keeps_its_type_and_contents(opset, target):
    assert_meaning_is_kept(*one_node("Dropout", opset, [normal(3)], outputs=2), [target])


def test_an_undefined_dropout_mask_is_refused_only_if_it_is_used():
    model, feed = one_node("Dropout", 11, [normal(3)], outputs=2)
    with pytest.raises(og.errors.FormatError, match="mask is undefined before opset 12"):
        og.to_onnx(og.load(model), opset=13)
    del model.graph.output[1]
    assert_meaning_is_kept(model, feed, [9, 13])


def test_a_dropout_in_training_keeps_its_seed_or_is_refused():
    model, feed = one_node("Dropout", 13, [normal(64), np.float32(0.5), np.array(True)], constants=[1], seed=3)
    assert_same(run_ort(og.to_onnx(og.load(model), opset=22), feed), run_ort(model, feed))
    with pytest.raises(og.errors.FormatError, match="no training mode at opset 11"):
        og.to_onnx(og.load(model), opset=11)


@pytest.mark.parametrize(("opset", "used", "target"), [(9, 3, 15), (9, 5, 15), (15, 3, 9)])
def test_batch_normalization_in_training(opset, used, target):
    inputs = [normal(2, 2, 3), *(normal(2) ** 2 for _ in range(4))]
    form = {"outputs": 5} if opset < 14 else {"outputs": 3, "training_mode": 1}
    model, feed = one_node("BatchNormalization", opset, inputs, constants=(1, 2, 3, 4), **form)
    del model.graph.output[used:]
    assert_meaning_is_kept(model, feed, [target])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Celu", [np.float32([-2, -0.5, 0.5, 2])], {"alpha": -1.0}),
        ("Sum", [np.float16([6e4]), np.float16([6e4]), np.float16([-6e4])], {}),
        ("ReduceL2", [np.int32([60000, 80000])], {}),
        ("ReduceLogSumExp", [np.float16([300, 200])], {}),
    ],
)
def test_extreme_attributes_and_values(op_type, inputs, attributes):
    assert_meaning_is_kept(*one_node(op_type, 21, inputs, **attributes), [11, 18])


@pytest.mark.parametrize(
    ("x", "to", "saturate", "is_folded"),
    [
        (np.float32([1.3, 1e6, INF]), TensorProto.FLOAT8E4M3FN, 1, True),
        (np.float32([480]), TensorProto.FLOAT8E4M3FN, 0, False),
        (np.float32([62000]), TensorProto.FLOAT8E5M2, 0, False),
        (np.float32([INF]), TensorProto.FLOAT8E5M2FNUZ, 1, False),
        (np.float64([1.0625 + 2**-30]), TensorProto.FLOAT8E4M3FN, 1, False),
        (np.float32([0, 3, INF]), FLOAT8E8M0, 1, True),
        (np.float32([-7]), FLOAT8E8M0, 1, False),
    ],
)
@needs_opset(24)
def test_a_cast_to_8_bit_floats_is_folded_only_where_all_agree(x, to, saturate, is_folded):
    model, feed = one_node("Cast", 24, [x], to=to, saturate=saturate)
    model.graph.node[0].output[0] = "narrow"
    model.graph.node.append(helper.make_node("Cast", ["narrow"], ["y0"], to=TensorProto.FLOAT))
    folded = simplified_with_constant_inputs(model, feed)
    assert ("Cast" not in op_counts(folded.graph)) == is_folded
    assert_same(run_ort(folded, {}), run_ort(model, feed))


@pytest.mark.parametrize(
    "op_type",
    ["Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Selu", "Softplus", "Softsign", "ThresholdedRelu"],
)
def test_float64_activations_still_run_at_opsets_without_a_kernel(op_type):
    x = np.float64([-30, -2, -0.5, 0, 0.5, 1, 4, 30])
    assert_meaning_is_kept(*one_node(op_type, 18, [x]), installed_opsets(9, 13, 15, 17, 21, 22, 24), rtol=1e-6)


def test_other_ops_still_run_at_opsets_without_a_kernel():
    assert_meaning_is_kept(*one_node("GlobalLpPool", 17, [normal(1, 2, 3, 3)], p=3), [22])
    assert_meaning_is_kept(*one_node("PRelu", 18, [normal(4, dtype="float64"), np.float64([0.5])]), [13, 22])
    pixels = np.arange(16, dtype="uint8").reshape(1, 4, 2, 2)
    assert_meaning_is_kept(*one_node("DepthToSpace", 13, [pixels], blocksize=2), [9, 11])


@pytest.mark.parametrize("op_type", ["RandomNormalLike", "Bernoulli"])
def test_a_conversion_that_would_lose_the_runtimes_kernel_is_refused(op_type):
    inputs = [np.float32([0, 1])]
    with pytest.raises(og.errors.FormatError, match=r"no kernel for it after opset 21.*opset 21 would do"):
        og.to_onnx(og.load(one_node(op_type, 17, inputs)[0]), opset=22)
    already_without = og.to_onnx(og.load(one_node(op_type, 22, inputs)[0]), opset=23)
    assert op_counts(already_without.graph) == {op_type: 1}


def test_attributes_that_the_spec_gives_no_meaning_are_not_folded():
    weights = [normal(2, 1, 3), normal(1, 4, 3), normal(1, 4, 4)]
    for model, feed in (
        one_node("Celu", 13, [normal(3)], alpha=0.0),
        one_node("RNN", 14, weights, clip=-0.5, hidden_size=4),
    ):
        assert op_counts(simplified_with_constant_inputs(model, feed).graph) == op_counts(model.graph)


def test_an_empty_last_input_is_not_written():
    x = og.parameter("x", "float32", [1, 1, 2])
    unpooled = og.ops.MaxUnpool(kernel=[2], strides=[2])(x, np.int64([[[1, 2]]]), None)
    (y,) = run_ort(og.Graph([x], [unpooled]), {"x": np.float32([[[5, 7]]])})
    assert y.tolist() == [[[0, 5, 7, 0]]]


def test_symmetric_half_pixels_break_ties_as_the_runtime_does():
    attributes = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "half_pixel_symmetric"}
    for old, new in (3, 1), (9, 3), (7, 5), (5, 13):
        inputs = [np.arange(old, dtype="f"), None, None, np.int64([new])]
        assert_meaning_is_kept(*one_node("Resize", 19, inputs, **attributes), [13])


# This is a tensor of strings that are all different.
WORDS = np.array(list("abcdefghijkl"), object).reshape(2, 3, 2)


@pytest.mark.parametrize(("axis", "indices"), [(0, 1), (1, [2, 0]), (-2, [[1], [2]]), (-1, [1])])
def test_a_new_gather_keeps_every_string_of_a_row(axis, indices):
    x = og.parameter("x", "string", [2, 3, "N"])
    (y,) = run_ort(og.Graph([x], [og.ops.Gather(axis=axis)(x, np.int64(indices))]), {"x": WORDS})
    assert y.tolist() == WORDS.take(indices, axis).tolist()


def test_a_batch_keeps_the_strings_of_every_sample():
    model, _ = one_node("Gather", 19, [WORDS[:1, :1, 0], np.int64([0])], constants=[1])
    (y,) = run_ort(og.make_batched(og.load(model), "N"), {"x0": WORDS[0, :, :1]})
    assert y.tolist() == WORDS[0, :, :1].tolist()


def test_a_grid_of_one_row_lies_at_the_same_corner():
    inputs = [normal(1, 2, 3), np.int64([1, 1, 1, 3])]
    assert_meaning_is_kept(*one_node("AffineGrid", 20, inputs, constants=[1], align_corners=1), [13])


@needs_opset(25)
def test_masked_scores_stay_infinite_at_an_older_opset():
    q = normal(1, 1, 2, 2)
    model, feed = one_node("Attention", 25, [q, q, q], outputs=4, is_causal=1, qk_matmul_output_mode=2)
    assert_meaning_is_kept(model, feed, [24])


@needs_opset(27)
def test_disputed_nodes_are_refused_where_another_opset_cannot_mean_the_same():
    state = [normal(1, 2, 5), normal(2, 1, 4), None, normal(1, 2, 3)]
    for model, _ in (
        one_node("ReduceMin", 20, [np.ones((2, 2), bool), np.int64([1])], constants=[1], keepdims=-1),
        one_node("DFT", 20, [normal(1, 3, 4, 2)], inverse=2),
        one_node("CausalConvWithState", 27, state, outputs=2, shapes={3: [1, 2, "past"]}),
    ):
        with pytest.raises(og.errors.FormatError, match="cannot be written at opset 18"):
            og.to_onnx(og.load(model), opset=18)


def test_a_split_with_too_few_sizes_is_a_clear_error():
    model, feed = one_node("Split", 18, [normal(2), np.int64([2])], outputs=3, shapes={1: ["count"]})
    with pytest.raises(og.OpgraphError, match="expected 3 sizes"):
        og.evaluate(og.load(model), feed)
