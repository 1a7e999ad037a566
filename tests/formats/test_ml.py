"""Shapes of the `ai.onnx.ml` ops, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import opgraph as og
from tests.support import run_ort

STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}


def leaves(prefix):
    lists = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [0.2, 0.7]}
    return STUMP | {f"{prefix}_{name}": items for name, items in lists.items()}


def machine(classes, **more):
    pairs = classes * (classes - 1) // 2
    vectors = {"vectors_per_class": [1] * classes, "support_vectors": [0.5] * 2 * classes, "rho": [0.1] * pairs}
    settings = {"kernel_type": "RBF", "kernel_params": [1.0, 0.0, 3.0], "classlabels_ints": list(range(classes))}
    return vectors | settings | {"coefficients": [1.0] * classes * (classes - 1)} | more


CASES = [
    ("Scaler", 1, {"offset": [1.0, 2.0], "scale": [2.0, 3.0]}),
    ("Normalizer", 1, {"norm": "L2"}),
    ("Binarizer", 1, {}),
    ("Imputer", 1, {"imputed_value_floats": [1.0], "replaced_value_float": 0.0}),
    ("LabelEncoder", 1, {"keys_floats": [1.0], "values_strings": ["one"]}),
    ("OneHotEncoder", 1, {"cats_int64s": [0, 1, 2]}),
    ("FeatureVectorizer", 1, {"inputdimensions": [3]}),
    ("ArrayFeatureExtractor", 1, {}),
    ("LinearRegressor", 1, {"coefficients": [1.0] * 6, "intercepts": [0.0] * 3, "targets": 3}),
    ("LinearClassifier", 2, {"coefficients": [1.0] * 2, "intercepts": [0.0], "classlabels_ints": [0, 1]}),
    ("LinearClassifier", 2, {"coefficients": [1.0] * 6, "intercepts": [0.0] * 3, "classlabels_strings": list("abc")}),
    ("SVMRegressor", 1, {"coefficients": [1.0, 2.0], "rho": [0.0], "kernel_params": [0.0] * 3}),
    ("SVMClassifier", 2, machine(2)),
    ("SVMClassifier", 2, machine(4)),
    ("SVMClassifier", 2, machine(4, prob_a=[-1.0] * 6, prob_b=[0.0] * 6)),
    ("TreeEnsembleRegressor", 1, leaves("target") | {"n_targets": 2}),
    ("TreeEnsembleClassifier", 2, leaves("class") | {"classlabels_int64s": [0, 1]}),
    ("TreeEnsembleClassifier", 2, leaves("class") | {"classlabels_strings": list("abc")}),
]


@pytest.mark.parametrize("shape", [["N", 2], [2]], ids=["rows", "one"])
@pytest.mark.parametrize(("op", "outputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_types(op, outputs, attributes, shape):
    if op.startswith("Tree"):
        shape = ["N", 2] if len(shape) == 2 else [5, 2]  # the runtime takes no vector
    inputs, names = ["x", "at"][: 1 + (op == "ArrayFeatureExtractor")], ["y", "z"][:outputs]
    node = helper.make_node(op, inputs, names, domain="ai.onnx.ml", **attributes)
    x, at = helper.make_tensor_value_info("x", 1, shape), helper.make_tensor("at", 7, [3], [1, 0, 1])
    body = helper.make_graph([node], "g", [x], [onnx.ValueInfoProto(name=name) for name in names], [at])
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(body, opset_imports=imports, ir_version=8)
    expected = run_ort(model, {"x": np.ones([5, 2][-len(shape) :], "f")})
    found = [(value.dtype.numpy, value.shape.evaluate({"N": 5})) for value in og.load(model).outputs]
    assert found == [(array.dtype, array.shape) for array in expected]
