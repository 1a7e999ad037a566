"""These tests compare the shapes, kernels, folding and batching of the `ai.onnx.ml` ops with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import opgraph as og
from tests.support import run_ort

# These attributes describe a tree with one split and two leaves.
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}


def random_floats(count):
    """Return a list of random numbers, which is always the same for the same count."""
    return np.random.default_rng(count).standard_normal(count).tolist()


def stump_with_leaves(prefix):
    """Return STUMP with weights for its leaves. `prefix` is "target" for a regressor and "class" for a classifier."""
    lists = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [0.2, 0.7]}
    return STUMP | {f"{prefix}_{name}": items for name, items in lists.items()}


def svm_attributes(classes, **overrides):
    """Return the attributes of an SVMClassifier on two features, with one support vector for each class."""
    pairs = classes * (classes - 1) // 2
    vectors = {"vectors_per_class": [1] * classes, "support_vectors": random_floats(2 * classes), "rho": [0.1] * pairs}
    settings = {"kernel_type": "RBF", "kernel_params": [1.0, 0.0, 3.0], "classlabels_ints": list(range(classes))}
    return vectors | settings | {"coefficients": random_floats(classes * (classes - 1))} | overrides


# Each case is an op that takes rows of two features, its number of outputs, and its attributes.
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
    ("SVMClassifier", 2, svm_attributes(2)),
    ("SVMClassifier", 2, svm_attributes(4)),
    ("SVMClassifier", 2, svm_attributes(4, prob_a=[-1.0] * 6, prob_b=[0.0] * 6)),
    ("TreeEnsembleRegressor", 1, stump_with_leaves("target") | {"n_targets": 2}),
    ("TreeEnsembleClassifier", 2, stump_with_leaves("class") | {"classlabels_int64s": [0, 1]}),
    ("TreeEnsembleClassifier", 2, stump_with_leaves("class") | {"classlabels_strings": list("abc")}),
]


def model_of(op, outputs, attributes, input_type, version=3):
    """Return a model of one node with the input `x`. `version` is the opset of `ai.onnx.ml`."""
    inputs, initializers = ["x"], []
    if op == "ArrayFeatureExtractor":
        inputs.append("at")
        initializers.append(helper.make_tensor("at", onnx.TensorProto.INT64, [3], [1, 0, 1]))
    names = ["y", "z"][:outputs]
    node = helper.make_node(op, inputs, names, domain="ai.onnx.ml", **attributes)
    x = helper.make_value_info("x", input_type)
    body = helper.make_graph([node], "g", [x], [onnx.ValueInfoProto(name=name) for name in names], initializers)
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(body, opset_imports=imports, ir_version=8)


def tensor_type(shape, dtype="f"):
    """Return the TypeProto of a tensor with a NumPy dtype."""
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def assert_all_close(actual_outputs, expected_outputs):
    """Assert that outputs agree in type, shape and value. Strings must be equal."""
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype == object:
            assert actual.tolist() == expected.tolist()
        else:
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)


@pytest.mark.parametrize("shape", [["N", 2], [2]], ids=["rows", "one"])
@pytest.mark.parametrize(("op", "outputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_types(op, outputs, attributes, shape):
    if op.startswith("Tree"):
        shape = ["N", 2] if len(shape) == 2 else [5, 2]  # The runtime takes no vector for these ops.
    model = model_of(op, outputs, attributes, tensor_type(shape))
    expected = run_ort(model, {"x": np.ones([5, 2][-len(shape) :], "f")})
    inferred = [(value.dtype.numpy, value.shape.evaluate({"N": 5})) for value in og.load(model).outputs]
    assert inferred == [(array.dtype, array.shape) for array in expected]


# These are inputs of two features each.
ROWS = np.float32([[1, -2], [0, 0], [-1, -3], [0.5, 0.5], [2.7, 1]])
ROWS_WITH_NANS = np.float32([[np.nan, 1], [1, np.nan], [0, 2]])
# These are the attributes of two LinearClassifiers and of a TreeEnsembleClassifier.
TWO_CLASSES = {"coefficients": random_floats(2), "intercepts": [0.25], "classlabels_ints": [3, 7]}
THREE_CLASSES = {"coefficients": random_floats(6), "intercepts": [0.0] * 3, "classlabels_ints": [3, 7, 5]}
BINARY_TREE = stump_with_leaves("class") | {"classlabels_int64s": [3, 7]}
POST_TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
# These cases are like those of CASES, but each ends with an input of its own.
CORNERS = [
    *(
        ("Normalizer", 1, {"norm": norm}, x)
        for norm in ("MAX", "L1", "L2")
        for x in (ROWS.astype("i"), ROWS[2], ROWS_WITH_NANS)
    ),
    ("Scaler", 1, {"offset": [0.5, 1.5], "scale": [0.5, 0.25]}, ROWS.astype("l")),
    ("Imputer", 1, {"imputed_value_floats": [7.0, 8.0], "replaced_value_float": np.nan}, ROWS_WITH_NANS),
    ("OneHotEncoder", 1, {"cats_strings": ["b", "a"]}, np.array([["a", "other"]], object)),
    ("LabelEncoder", 1, {"keys_floats": [np.nan, 1.0, 1.0], "values_int64s": [4, 5, 6]}, ROWS_WITH_NANS),
    ("CategoryMapper", 1, {"cats_strings": list("ab"), "cats_int64s": [1, -2]}, ROWS.astype("l")),
    ("FeatureVectorizer", 1, {"inputdimensions": [1]}, ROWS.astype("d")),
    *(
        ("LinearClassifier", 2, linear | {"post_transform": name}, ROWS)
        for linear in (TWO_CLASSES, THREE_CLASSES)
        for name in POST_TRANSFORMS
    ),
    ("LinearClassifier", 2, THREE_CLASSES, ROWS_WITH_NANS),
    ("LinearRegressor", 1, {"coefficients": [0.1, 0.05], "intercepts": [0.4], "post_transform": "PROBIT"}, ROWS),
    *(("SVMClassifier", 2, svm_attributes(2, post_transform=name), ROWS) for name in POST_TRANSFORMS),
    *(("SVMClassifier", 2, svm_attributes(3, kernel_type=name), ROWS) for name in ("LINEAR", "POLY", "SIGMOID")),
    ("SVMRegressor", 1, {"coefficients": [1.0, 2.0], "rho": [0.0], "kernel_params": [0.0] * 3, "one_class": 1}, ROWS),
    *(("TreeEnsembleClassifier", 2, BINARY_TREE | {"post_transform": name}, ROWS) for name in POST_TRANSFORMS),
    ("TreeEnsembleClassifier", 2, BINARY_TREE | {"class_weights": [-1.0, 2.0], "base_values": [0.5]}, ROWS),
    ("TreeEnsembleClassifier", 2, BINARY_TREE | {"nodes_missing_value_tracks_true": [1, 0, 0]}, ROWS_WITH_NANS),
    *(
        (
            "TreeEnsembleRegressor",
            1,
            stump_with_leaves("target") | {"n_targets": 2, "aggregate_function": name},
            ROWS.astype("d"),
        )
        for name in ("AVERAGE", "MIN", "MAX")
    ),
]


@pytest.mark.parametrize(
    ("op", "outputs", "attributes", "x"), [*((*case, ROWS) for case in CASES), *CORNERS], ids=lambda x: str(x)[:22]
)
def test_kernels(op, outputs, attributes, x):
    model = model_of(op, outputs, attributes, tensor_type(x.shape, x.dtype))
    assert_all_close(og.evaluate(og.load(model), {"x": x}).values(), run_ort(model, {"x": x}))


def test_a_tree_ensemble_with_sets():
    tensors = {"nodes_modes": np.uint8([6]), "nodes_splits": np.float32([0]), "leaf_weights": np.float32([2, 3])}
    tensors["membership_values"] = np.float32([1, 0.5, np.nan])
    attributes = {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    attributes |= {f"nodes_{name}": [0] for name in ("featureids", "truenodeids")} | {"tree_roots": [0]}
    attributes |= {f"nodes_{name}": [1] for name in ("falsenodeids", "trueleafs", "falseleafs")}
    attributes |= {"leaf_targetids": [0, 1], "n_targets": 2}
    model = model_of("TreeEnsemble", 1, attributes, tensor_type([5, 2]), 5)
    assert_all_close(og.evaluate(og.load(model), {"x": ROWS}).values(), run_ort(model, {"x": ROWS}))
    disputed = model_of("TreeEnsemble", 1, attributes | {"post_transform": 1}, tensor_type([5, 2]), 5)
    with pytest.raises(og.errors.EvaluationError, match="disagree"):
        og.evaluate(og.load(disputed), {"x": ROWS})


@pytest.mark.parametrize(
    ("attributes", "is_folded"), [(TWO_CLASSES, True), (TWO_CLASSES | {"post_transform": "SOFTMAX"}, False)]
)
def test_folding(attributes, is_folded):
    model = model_of("LinearClassifier", 2, attributes, tensor_type([5, 2]))
    model.graph.initializer.append(numpy_helper.from_array(ROWS, model.graph.input.pop().name))
    graph = og.load(model)
    og.fold_constants(graph)
    assert all(value.tensor is not None for value in graph.outputs) == is_folded
    assert_all_close(run_ort(graph, {}), run_ort(model, {}))


@pytest.mark.parametrize(("op", "outputs", "attributes"), {case[0]: case for case in CASES}.values())
def test_each_op_takes_a_batch(op, outputs, attributes):
    model = model_of(op, outputs, attributes, tensor_type([1, 2]))
    alone = [run_ort(model, {"x": row[None]}) for row in ROWS[:3]]
    together = run_ort(og.make_batched(og.load(model)), {"x": ROWS[:3]})
    assert_all_close(together, [np.concatenate(parts) for parts in zip(*alone)])


def run_with_maps(model, x):
    """Return ONNX Runtime's outputs for a model whose input or output is a map."""
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})


@pytest.mark.parametrize("labels", [{"classlabels_int64s": [7, 3]}, {"classlabels_strings": ["b", "a"]}])
def test_zip_map_gives_a_dict_for_each_row(labels):
    model = model_of("ZipMap", 1, labels, tensor_type(["N", 2]))
    graph = og.load(model)
    key_type = "int64" if "classlabels_int64s" in labels else "string"
    assert str(graph.outputs[0].type) == f"sequence(map({key_type}, float32), N)"
    og.infer_shapes(graph)
    expected = run_with_maps(model, ROWS)
    assert list(og.evaluate(graph, {"x": ROWS}).values()) == expected == run_with_maps(og.to_onnx(graph), ROWS)


@pytest.mark.parametrize(
    ("op", "attributes", "value_type", "x"),
    [
        ("DictVectorizer", {"string_vocabulary": list("bca")}, "f", {"a": 1.5, "b": 2.0, "other": 3.0}),
        ("DictVectorizer", {"int64_vocabulary": [5, 1]}, "f", {1: 0.1}),
        ("CastMap", {}, "f", {4: 1.5, 1: -2.5}),
        ("CastMap", {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 3}, "f", {2: -1.5, 7: 2.0}),
        ("CastMap", {"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": 2}, "f", {1: 0.25}),
    ],
)
def test_ops_that_take_a_map(op, attributes, value_type, x):
    key = onnx.TensorProto.STRING if isinstance(next(iter(x)), str) else onnx.TensorProto.INT64
    model = model_of(op, 1, attributes, helper.make_map_type_proto(key, tensor_type([], value_type)))
    graph, expected = og.load(model), run_with_maps(model, x)
    assert graph.outputs[0].dtype.numpy == expected[0].dtype
    assert_all_close(og.evaluate(graph, {"x": x}).values(), expected)
    with pytest.raises(og.errors.EvaluationError, match="must be a dict"):
        og.evaluate(graph, {"x": ROWS})


@pytest.mark.parametrize(
    ("op", "attributes", "x"),
    [
        ("Scaler", {"offset": [0.5, 0.25], "scale": [0.5, 1.25]}, np.int64([[3, 4]])),
        ("Normalizer", {"norm": "L2"}, np.int32([[2**16, 1]])),
        ("TreeEnsembleRegressor", stump_with_leaves("target") | {"n_targets": 2, "base_values": [1.0, 2.0]}, ROWS),
    ],
    ids=["integers", "overflow", "no weights"],
)
def test_folding_keeps_the_results_of_the_runtime(op, attributes, x):
    model = model_of(op, 1, attributes, tensor_type(x.shape, x.dtype))
    model.graph.initializer.append(numpy_helper.from_array(x, model.graph.input.pop().name))
    graph = og.load(model)
    og.fold_constants(graph)
    assert_all_close(run_ort(graph, {}), run_ort(model, {}))


def test_an_input_that_is_left_out_gives_a_clear_error():
    model = model_of("FeatureVectorizer", 1, {"inputdimensions": [1, 1, 1]}, tensor_type(ROWS.shape, ROWS.dtype))
    model.graph.node[0].input.extend(["", "x"])
    with pytest.raises(og.errors.EvaluationError, match="left out"):
        og.evaluate(og.load(model), {"x": ROWS})
