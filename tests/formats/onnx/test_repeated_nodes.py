"""Reading and writing share their work between equal nodes, and must still treat each node as its own."""

from collections import defaultdict

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph.errors import GraphError
from opgraph.formats.onnx.schemas import op_versions
from tests.support import assert_same, parse, run_ort


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Neg(x)  y = Neg(missing)", r"Neg \(output 'y'\): 'missing' is needed"),
        ("y = Neg(x)  y = Neg(x)", "two tensors are named 'y'"),
        ("a = Neg(x)  b = Neg(y)  y = Neg(b)", "part of a cycle"),
    ],
)
def test_a_repeated_op_is_still_checked(nodes, message):
    with pytest.raises(GraphError, match=message):
        og.load(parse(f"(float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_repeated_ops_get_their_own_attribute_constants_and_later_inputs():
    nodes = "a = Unsqueeze <axes = [0]> (x)  b = Neg(a)  y = Neg(c)  c = Unsqueeze <axes = [0]> (b)"
    graph = og.load(parse(f"(float[2] x) => (float[1, 1, 2] y) {{ {nodes} }}", opset=11))
    assert graph.value("a").node.inputs[1] is not graph.value("c").node.inputs[1]
    x = np.array([1, 2], np.float32)
    assert_same(run_ort(og.to_onnx(graph), {"x": x}), [x[None, None]])


def test_an_annotation_is_kept_among_declarations_of_the_same_type():
    declared = "<float[2] a, float[2] b, float[2] c, float[2] d>"
    nodes = "a = Neg(x)  b = Neg(a)  c = Neg(b)  d = Neg(c)  y = Neg(d)"
    model = parse(f"(float[2] x) => (float[2] y) {declared} {{ {nodes} }}")
    model.graph.value_info[1].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.graph.value_info[2].doc_string = "third"
    graph = og.load(model)
    og.infer_shapes(graph)
    assert og.to_onnx(graph).graph.value_info == model.graph.value_info


def test_the_versions_of_each_op_are_those_that_onnx_lists():
    versions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        versions[schema.name, schema.domain].append(schema.since_version)
    assert {key: op_versions(*key) for key in versions} == {key: sorted(found) for key, found in versions.items()}
    assert op_versions("NoSuchOp") == []
