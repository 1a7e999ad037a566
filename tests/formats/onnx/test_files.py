"""These tests cover reading and writing ONNX: schema checks, old opsets, unknown ops, functions and tensors."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opgraph as og
from opgraph import errors
from opgraph.formats.onnx import op_spec, read_node
from tests.support import (
    assert_same,
    grade_shapes,
    needs_opset,
    needs_text_writer,
    parse,
    run_ort,
    runtime_shapes,
    to_arrays,
)

# This is the type of a valid input for a pooling over three axes.
VOLUME = og.TensorType("float32", [1, 1, 4, 4, 4])


@pytest.mark.parametrize(
    ("attributes", "opset", "input_type", "error", "message"),
    [
        ({"colour": 1}, 22, VOLUME, errors.UnexpectedAttributeError, "'colour'"),
        ({"kernel_shape": None}, 22, VOLUME, errors.MissingAttributeError, "'kernel_shape'"),
        ({"ceil_mode": 1}, 9, VOLUME, errors.AttributeVersionError, "needs opset 10"),
        ({"auto_pad": "SAME"}, 22, VOLUME, errors.InvalidAttributeError, "auto_pad"),
        ({"pads": [0, 0]}, 22, VOLUME, errors.InvalidAttributeError, "pads"),
        ({"strides": [1]}, 22, VOLUME, errors.InvalidAttributeError, "strides"),
        ({"strides": 1.5}, 22, VOLUME, errors.InvalidAttributeError, "type ints"),
        ({}, 22, og.TensorType("float32", [1, 1, 4, 4]), errors.ShapeError, "rank 5"),
        ({}, 22, og.SequenceType(VOLUME), errors.InputTypeError, "must be a tensor"),
    ],
)
def test_checked_import(attributes, opset, input_type, error, message):
    node = helper.make_node("MaxPool", ["x"], ["y"], "pool", **{"kernel_shape": [2, 2, 2]} | attributes)
    with pytest.raises(error, match=f"MaxPool 'pool'.*{message}"):
        read_node(node, [input_type], opset)


def test_specs():
    spec = op_spec("MaxPool", 9)
    assert (spec.opsets, spec.inputs, spec.outputs, spec.defaults["storage_order"]) == ((8, 9), (1, 1), (1, 2), 0)
    old = read_node(helper.make_node("AveragePool", ["x"], ["y"], kernel_shape=[2] * 3), [VOLUME], 1)
    assert old.op == og.ops.AvgPool(kernel=(2, 2, 2))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales=[1.0, 1.0, 2.0], mode="nearest">(x)'),
        (9, "a = Slice<starts=[1], ends=[9], axes=[2]>(x) b = Identity(a) y = Pad<pads=[0,0,1,0,0,2], value=3.0>(b)"),
        (9, "a, i = TopK<k=2>(x) b = Identity(a) y = Clip<min=0.0>(b)"),
        (10, "s = Constant<value=float[3]{1,1,0.6}>() a = Identity(x) y = Resize(a, s)"),
        (11, "a = Identity(x) b = Softmax(a) y = ReduceSum<axes=[0]>(b)"),
        (11, "a = Unsqueeze<axes=[0]>(x) b = Unsqueeze<axes=[0]>(a) y, z = Split<axis=-1, split=[2, 3]>(b)"),
    ],
)
def test_old_opsets_are_read_and_written_at_their_own(opset, body):
    model = parse(f"(float[N, 2, 5] x) => (y) {{ {body} }}", opset)
    feed = {"x": np.random.default_rng(0).standard_normal((3, 2, 5), "f")}
    graph = og.load(model)
    assert og.to_onnx(graph) == model
    assert grade_shapes(graph, runtime_shapes(model, feed), {"N": 3}) == ([], [])
    og.simplify(graph)
    assert og.to_onnx(graph).opset_import[0].version == opset
    assert_same(og.evaluate(graph, feed), run_ort(model, feed))
    assert_same(run_ort(graph, feed), run_ort(model, feed))


def test_inputs_as_exporters_declare_them():
    names = [None, -1, "?", "batch size", "a.b", "past_sequence_length + 1", "batch-size"]
    inputs = [helper.make_tensor_value_info(f"in:{index}", 1, [name]) for index, name in enumerate(names)]
    nodes = [
        helper.make_node("Neg", ["all"], ["y"]),
        helper.make_node("Concat", [x.name for x in inputs], ["all"], axis=0),
    ]
    stale = [helper.make_tensor_value_info("all", 1, [99])]
    model = helper.make_model(
        helper.make_graph(nodes, "g", inputs, [helper.make_tensor_value_info("y", 1, [99])], value_info=stale)
    )
    graph = og.load(model)
    assert graph.symbols == ("in_0_0", "in_1_0", "in_2_0", "batch size", *names[4:])
    assert graph.outputs[0].shape.evaluate(dict.fromkeys(graph.symbols, 2)) == (14,)
    assert og.to_onnx(graph).graph.input == model.graph.input
    og.infer_shapes(graph)
    assert og.load(og.to_onnx(graph)).outputs[0].shape == graph.outputs[0].shape


def test_an_initializer_that_is_an_input_may_be_overridden():
    text = "(float[6] x, int64[2] s = {2, 3}) => (float[?, ?] y) { y = Reshape(x, s) }"
    graph, x = og.load(parse(text)), np.zeros(6, "f")
    og.simplify(graph)
    assert not graph.outputs[0].shape.is_static and og.load(parse(text, 8, ir_version=3)).outputs[0].shape == [2, 3]
    assert [og.evaluate(graph, feed)["y"].shape for feed in ({"x": x}, {"x": x, "s": [6, 1]})] == [(2, 3), (6, 1)]
    og.simplify(graph, freeze_defaults=True)
    assert graph.outputs[0].shape == [2, 3] and len(graph.inputs) == 1


def test_unknown_ops_stay_opaque_and_their_declared_shapes_are_reported_but_never_folded():
    model = parse(
        "(float[N, 4] x) => (int64[2] s, float[?, ?] z) <float[N, 7] y> { y = my.Thing<k=3>(x) s = Shape(y) z "
        "= Relu(y) }",
        domains=', "my": 1',
    )
    graph = og.load(model)
    assert graph.outputs[1].shape == ["N", 7] and og.valid_sizes(graph).accepts({"N": 1}) is None
    graph.assume({"N": 2})
    og.simplify(graph)
    assert list(og.to_onnx(graph).graph.node) == list(model.graph.node)


def test_functions_go_through_their_body():
    model = parse(
        """(float[N, 4] x) => (y) { a = my.Grow<by=2>(x) y = my.Grow<by=3>(a) }
        <domain: "my", opset_import: ["": 18]> Grow <by> (v) => (w) {
            k = Constant<value_int: int = @by>() one = Constant<value_ints=[1]>() n = Mul(k, one) r =
                Concat<axis=0>(n, one) w = Tile(v, r) }""",
        domains=', "my": 1',
    )
    graph, feed = og.load(model), {"x": np.ones((1, 4), "f")}
    assert graph.outputs[0].shape == ["6*N", 4] and og.to_onnx(graph) == model
    assert_same(og.evaluate(graph, feed), run_ort(model, feed))
    og.fold_constants(graph)
    assert [node.op_type for node in og.to_onnx(graph).graph.node] == ["Tile", "Tile"]
    assert_same(run_ort(graph, feed), run_ort(model, feed))


def test_a_data_dependent_size_takes_its_label_from_the_file():
    graph = og.load(parse("(float[N] x) => (int64[found, 1] y) { i = NonZero(x) j = Neg(i) y = Transpose(j) }"))
    og.infer_shapes(graph)
    assert [str(graph.value(name).shape) for name in "ijy"] == ["[1, found]", "[1, found]", "[found, 1]"]


def test_nothing_is_dropped_by_an_edit():
    model = parse("(float[2] x) => (float[2] y) { a = Add(x, w) b = Identity(a) y = Neg(b) }")
    values, indices = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    for part in model, model.graph, model.graph.node[2], model.graph.input[0]:
        part.doc_string = "kept"
    model.metadata_props.add(key="a", value="b")
    model.training_info.add().algorithm.name = "step"
    graph = og.load(model)
    assert og.to_onnx(graph) == model and og.evaluate(graph, {"x": [1, 1]})["y"].tolist() == [-1, -6]
    og.simplify(graph)
    del model.graph.node[1]
    model.graph.node[1].input[0] = "a"
    assert og.to_onnx(graph) == model


@pytest.mark.parametrize("suffix", [pytest.param(".onnxtxt", marks=needs_text_writer), ".textproto", ".json"])
def test_text_forms_load_with_crlf_and_a_byte_order_mark(suffix, tmp_path):
    path = tmp_path / f"model{suffix}"
    og.save(og.load(parse("(float[N] x) => (float[N] y) <float w = {3}> { y = Mul(x, w) }")), path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert og.evaluate(og.load(path), {"x": [2]})["y"] == 6


@pytest.mark.parametrize(
    "dtype",
    [
        "int4",
        pytest.param("uint2", marks=needs_opset(25)),
        "float4_e2m1fn",
        pytest.param("float6_e2m3fn", marks=needs_opset(28)),
        "bfloat16",
        "bool",
        "complex64",
    ],
)
def test_tensors_are_packed_as_onnx_does(dtype):
    data = np.array([1, 0, 1, 1, 0], og.ElementType(dtype).numpy)
    model = og.to_onnx(og.Graph([], [og.constant(data)]))
    assert_same([*to_arrays(model.graph.initializer), og.load(model).outputs[0].constant], [data, data])
    onnx.checker.check_model(model)


def test_equal_computations_share_their_data_dependent_size():
    body = "a = Relu(x) b = Relu(x) c = Neg(x) i = NonZero(a) j = NonZero(b) k = NonZero(c) y = Add(i, j)"
    graph = og.load(parse(f"(float[N] x) => (y, k) {{ {body} }}"))
    og.infer_shapes(graph)
    assert graph.value("i").shape == graph.value("y").shape != graph.value("k").shape


def test_a_real_signal_of_rank_2_as_runtimes_take_it():
    model = parse("(float[N, T] x, float[16] w) => (y) <int64 hop = {4}> { y = STFT(x, hop, w) }")
    feed = {"x": np.random.default_rng(0).standard_normal((2, 41), "f"), "w": np.hanning(16).astype("f")}
    model.graph.input[0].type.tensor_type.ClearField("shape")  # Otherwise the runtime's inference refuses it.
    graph = og.load(model)
    graph.reshape({"x": ["N", "T"]})
    assert str(graph.outputs[0].shape) == "[N, T//4 - 3, 9, 2]"
    assert_same(og.evaluate(graph, feed), run_ort(model, feed), atol=1e-4)


@pytest.mark.parametrize(("condition", "expected"), [(True, [-1, -2]), (False, [11, 22])])
def test_the_graph_attributes_of_a_function_call_may_share_some_captures(condition, expected):
    text = """(bool c, float[2] a, float[2] b) => (float[2] y) {
        y = local.Choose <t = t1 () => (float[2] o) { o = Neg(a) }, e = e1 () => (float[2] p) { p = Add(a, b) }> (c)
    }
    <domain: "local", opset_import: ["" : 18]>
    Choose <t, e> (c) => (y) { y = If <then_branch: graph = @t, else_branch: graph = @e> (c) }"""
    graph = og.load(parse(text, domains=', "local": 1'))
    feed = {"c": np.array(condition), "a": np.float32([1, 2]), "b": np.float32([10, 20])}
    assert og.evaluate(graph, feed)["y"].tolist() == expected
