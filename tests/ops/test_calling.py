"""Tests calling ops to build nodes: ONNX's names for attributes and inputs, element types, and signatures."""

import inspect
import pydoc

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import errors, ops
from opgraph.formats.onnx.tensors import DTYPE_CODES
from tests.support import assert_same, node_cases, parse, run_ort, to_arrays

# This holds the latest schema of each op in ONNX's default domain.
SCHEMAS = {schema.name: schema for schema in onnx.defs.get_all_schemas() if not schema.domain}
IMAGE = og.parameter("image", "float32", ["N", 3, "H", "W"])


def test_every_standard_op_has_a_class_with_onnxs_attributes():
    for name, schema in SCHEMAS.items():
        parameter_names = inspect.signature(getattr(ops, name)).parameters.keys()
        assert schema.attributes.keys() - {"sparse_value"} <= parameter_names, name


def python_attributes(node):
    """Return the attributes of a `NodeProto` by name, with strings decoded."""
    attributes = {}
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        attributes[attribute.name] = value.decode() if isinstance(value, bytes) else value
    return attributes


def test_conformance_cases_built_with_onnx_attribute_names():
    # One case of each op is enough. HammingWindow is skipped, as its defaults are those of the opset that we write.
    covered = {"HammingWindow"}
    for case in node_cases().values():
        node, *other_nodes = case.model.graph.node
        inputs, expected = map(to_arrays, case.data_sets[0])
        is_numeric = all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" for x in inputs + expected)
        has_graph_or_tensor = any(item.type in (item.GRAPH, item.TENSOR) for item in node.attribute)
        if other_nodes or node.domain or not is_numeric or has_graph_or_tensor:
            continue
        schema = SCHEMAS[node.op_type]
        if case.model.opset_import[0].version < schema.since_version or node.op_type in covered:
            continue

        op = getattr(ops, node.op_type)(**python_attributes(node))
        constants = {info.name: og.constant(x) for info, x in zip(case.model.graph.input, inputs)}
        values = [constants.get(name) for name in node.input]
        if any(formal.option.name == "Variadic" for formal in schema.inputs):
            returned = op(*values, outputs=len(node.output))
        else:
            values_by_name = {formal.name: x for formal, x in zip(schema.inputs, values)}
            returned = op(**values_by_name, outputs=len(node.output))

        if op.deterministic:
            outputs = returned if isinstance(returned, tuple) else [returned]
            named_outputs = [y for y, name in zip(outputs, node.output) if name]
            assert_same(og.evaluate(og.Graph([], named_outputs)), expected, case.rtol, 1e-5)
        covered.add(node.op_type)
    assert len(covered) > 150


def test_no_element_type_that_onnx_allows_is_refused():
    names = {f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": dtype for dtype, code in DTYPE_CODES.items()}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.inputs and schema.since_version >= 7:
            allowed = {names[text] for text in schema.inputs[0].types if text in names}
            assert allowed <= getattr(ops, schema.name).element_types, schema.name


def test_onnx_attribute_names_have_their_onnx_meaning():
    feed = {"image": np.random.default_rng(0).standard_normal((1, 3, 5, 6), np.float32)}
    op = ops.AveragePool(kernel_shape=[2, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1, count_include_pad=1)
    node = "AveragePool<kernel_shape=[2,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1, count_include_pad=1>(image)"
    model = parse(f"(float[N, 3, H, W] image) => (y) {{ y = {node} }}", 22)
    assert_same(og.evaluate(og.Graph([IMAGE], [op(IMAGE)]), feed), run_ort(model, feed))
    with pytest.raises(errors.InvalidAttributeError, match="same thing"):
        ops.MaxPool(kernel=[2], kernel_shape=[2])


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_python_numbers_take_the_element_type_that_their_input_needs(dtype):
    x = og.parameter("x", dtype, [1, 1, 2, 2])
    outputs = [
        ops.Clip()(x, 1, 2),
        ops.Where()([True, False], 0, x),
        ops.Max()(1, x, 2),
        ops.Pad()(x, [0, 0, 1, 1] * 2, 7),
        ops.Concat(axis=0)(x[0, 0, 0], [1, x.shape[2]]),
        ops.Range()(0, x[0, 0, 1, 1].astype("float64"), 2),
        ops.ScatterElements()(x.reshape(4), [1], [9]),
        ops.Resize(mode="nearest")(x.astype("float32"), scales=[1, 1, 2, 2]),
        ops.Dropout()(x.astype("float32"), 0, 0),
        ops.Sqrt()(4),
        ops.ReduceSum()(x, []),
        ops.Slice()(ops.Reshape()(ops.ReduceSum()(x, 2), -1), 0, 1),
        ops.TopK()(ops.ConstantOfShape()(3), 2)[0],
    ]
    graph, feed = og.Graph([x], outputs), {"x": np.arange(4, dtype=dtype).reshape(1, 1, 2, 2)}
    onnx.checker.check_model(og.to_onnx(graph), full_check=True)
    assert_same(og.evaluate(graph, feed), run_ort(graph, feed))


@pytest.mark.parametrize(
    ("mistake", "error", "text"),
    [
        (lambda: ops.Sigmoid()(IMAGE.astype("int32")), errors.InputTypeError, "Sigmoid.*floats, found int32"),
        (lambda: ops.Mish()(IMAGE > 0), errors.InputTypeError, "Mish.*bool"),
        (lambda: ops.Where()(IMAGE, 1, 0), errors.InputTypeError, "bool, found float32"),
        (lambda: ops.Gather()(IMAGE, IMAGE), errors.InputTypeError, "'indices'"),
        (lambda: ops.Reshape()(IMAGE, [1.5]), errors.InputTypeError, "1.5"),
        (lambda: ops.Conv()(IMAGE, np.ones((1, 3, 1, 1))), errors.InputTypeError, "float32 and float64"),
        (lambda: ops.Resize()(IMAGE, scale=[1, 1, 2, 2]), TypeError, "did you mean 'scales'"),
        (lambda: ops.Relu()(IMAGE, x=IMAGE), TypeError, "twice"),
        (lambda: ops.Conv()(w=IMAGE), errors.ArityError, "'x' is required"),
    ],
)
def test_mistakes_are_found_when_the_node_is_built(mistake, error, text):
    with pytest.raises(error, match=text):
        mistake()


def test_help_shows_attributes_and_inputs():
    class Mine(og.Op):
        gain: float = 2.0

        def decompose(self, x, shift=None):
            return x

    assert str(inspect.signature(Mine)) == "(*, gain: float = 2.0)"
    assert str(inspect.signature(Mine())) == "(x, shift=None, *, name='', outputs=None)"
    text = pydoc.render_doc(ops.Resize, renderer=pydoc.plaintext)
    text = text.replace(" |  ", " ")  # This is the margin. Newer Pythons give each parameter a line of its own.
    text = " ".join(text.split())
    assert "mode: str = 'nearest'" in text and "x, roi=None, scales=None, sizes=None" in text


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("Celu<alpha=2.0>(x)", 12),
        ("Mish(x)", 18),
        ("HammingWindow(n)", 17),
        ("CenterCropPad<axes=[3]>(x, size)", 18),
        ("MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, rois)", 11),
    ],
)
def test_rare_ops_keep_their_meaning_at_their_own_and_at_a_new_opset(node, opset):
    constants = "int64 n = {5}, int64[1] size = {3}, float[3, 5] rois = {0,1,1,9,7, 0,-3,3,4,30, 0,20,0,30,5}"
    model = parse(f"(float[1, 2, 4, 5] x) => (y) <{constants}> {{ y = {node} }}", opset)
    graph, feed = og.load(model), {"x": np.random.default_rng(0).standard_normal((1, 2, 4, 5), np.float32)}
    assert graph.outputs[0].made_by(getattr(ops, model.graph.node[0].op_type))
    assert_same(og.evaluate(graph, feed), run_ort(model, feed))
    if "MaxRoiPool" not in node:  # ONNX Runtime has this op only before opset 22.
        x = og.parameter("x", graph.inputs[0].type)
        assert_same(run_ort(og.Graph([x], [graph(x)]), feed), run_ort(model, feed))
