"""A save changes no file that belongs to another model, and keeps every tensor and annotation.

A side file holds a model's weights: the external data of ONNX, or the `.bin` file of OpenVINO IR.
"""

import shutil
import warnings

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import opgraph as og
from opgraph.cli import main
from tests.support import needs_text_writer

RNG = np.random.default_rng(0)
# This is the input on which saved models are run.
X = RNG.standard_normal((2, 32), "f")


def model_of(text, opset=18, imports="", **weights):
    """Return a model from ONNX's text syntax, with further opset `imports` and the keywords as initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}{imports}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def random_matrix():
    """Return a new 32 by 32 matrix of weights."""
    return RNG.standard_normal((32, 32), "f")


def save_dense_model(path, location):
    """Write a model whose weights change when it is simplified, and return its output for X.

    The weights go into the side file `location`.
    """
    text = "g (float[N,32] x) => (float[N,32] y) { t = Transpose(a) p = MatMul(x, t) q = Tanh(p) y = MatMul(q, b) }"
    onnx.save(model_of(text, a=random_matrix(), b=random_matrix()), path, save_as_external_data=True, location=location)
    return run(path)


def run(path, x=X):
    """Return ONNX Runtime's first output for a saved model.

    The model is loaded through `onnx` too, which is stricter about external data than the runtime.
    """
    onnx.load(path)
    return onnxruntime.InferenceSession(path).run(None, {"x": x})[0]


def folder_contents(folder):
    """Return the bytes of each file in a folder, by name."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    """Run each test in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("make_backup", "backup", "source"),
    [
        (shutil.move, "old.onnx", "old.onnx"),
        (shutil.copy, "old.onnx", "old.onnx"),
        (shutil.copy, "old.onnx", "model.onnx"),
        (shutil.copy, "model.bak", "model.onnx"),
    ],
)
def test_a_backup_keeps_its_weights(make_backup, backup, source, tmp_path):
    expected = save_dense_model("model.onnx", "model.onnx.data")
    make_backup("model.onnx", backup)
    for _ in range(2):
        assert main(["simplify", source, "model.onnx"]) == 0
    assert np.array_equal(run(backup), expected)
    assert np.allclose(run("model.onnx"), expected, atol=1e-4)
    assert set(folder_contents(tmp_path)) == {backup, "model.onnx", "model.onnx.data", "model.onnx.1.data"}


def test_a_model_replaces_its_own_side_file(tmp_path):
    expected = save_dense_model("model.onnx", "model.onnx.data")
    assert main(["simplify", "model.onnx", "model.onnx"]) == 0
    assert np.allclose(run("model.onnx"), expected, atol=1e-4)
    assert set(folder_contents(tmp_path)) == {"model.onnx", "model.onnx.data"}


def test_a_source_in_the_folder_above_keeps_its_weights(tmp_path):
    (tmp_path / "sub").mkdir()
    expected = save_dense_model("sub/m.onnx", "m.onnx.data")
    outer = onnx.load("sub/m.onnx", load_external_data=False)
    for tensor in outer.graph.initializer:
        tensor.external_data[0].value = "sub/m.onnx.data"
    onnx.save(outer, "outer.onnx")
    assert main(["simplify", "outer.onnx", "sub/m.onnx"]) == 0
    assert np.array_equal(run("outer.onnx"), expected)


@pytest.mark.parametrize(("location", "target"), [("net.bin", "net.xml"), ("weights.onnx", "weights.onnx")])
def test_a_name_that_cannot_be_changed_is_refused(location, target, tmp_path):
    save_dense_model("net.onnx", location)
    before = folder_contents(tmp_path)
    with pytest.raises(og.errors.FormatError, match="choose another name"):
        og.save(og.load("net.onnx"), target)
    assert folder_contents(tmp_path) == before


def test_an_ir_leaves_the_weights_that_it_shares(tmp_path):
    save_dense_model("m.onnx", "m.data")
    og.save(og.load("m.onnx"), "a.xml")
    shutil.copy("a.xml", "b.xml")
    (tmp_path / "b.bin").symlink_to("a.bin")
    before = folder_contents(tmp_path)
    assert main(["simplify", "a.xml", "a.xml"]) == 1
    assert main(["simplify", "b.xml", "b.xml"]) == 0
    assert (tmp_path / "a.bin").read_bytes() == before["a.bin"]


def test_a_model_that_is_saved_through_a_link_loads_by_both_names(tmp_path):
    (tmp_path / "store").mkdir()
    expected = save_dense_model("plain.onnx", "plain.data")
    onnx.save(onnx.load("plain.onnx"), "store/v1.onnx")
    (tmp_path / "link.onnx").symlink_to("store/v1.onnx")
    for _ in range(2):
        og.save(og.load("link.onnx"), "link.onnx", external_data=True)
    assert np.array_equal(run("link.onnx"), expected) and np.array_equal(run("store/v1.onnx"), expected)
    assert set(folder_contents(tmp_path / "store")) == {"v1.onnx", "v1.onnx.data"}


@pytest.mark.parametrize(
    "command",
    [
        "run m.onnx --inputs x.npy --output x.npy",
        "run m.onnx --inputs x=x.npy --output ./x.npy",
        "run m.onnx --inputs x.npz --output x.npz",
        "run m.onnx --value x=x.npy --output x.npy",
        "run m.onnx --inputs x.npy --output m.onnx",
        "run m.onnx --inputs x.npy --output m.data",
        "draw m.onnx link.dot",
        "field m.onnx --set N=8 --tile N=2 --draw link.svg",
    ],
)
def test_an_output_may_not_be_an_input(command, tmp_path, capsys):
    save_dense_model("m.onnx", "m.data")
    np.save("x.npy", X)
    np.savez("x.npz", x=X)
    for name in "link.dot", "link.svg":
        (tmp_path / name).symlink_to("m.onnx")
    before = folder_contents(tmp_path)
    assert main(command.split()) == 2
    assert "cannot be the output" in capsys.readouterr().err and folder_contents(tmp_path) == before


def test_run_writes_a_real_npy_file():
    expected = save_dense_model("m.onnx", "m.data")
    np.save("x.npy", X)
    assert main(["run", "m.onnx", "--inputs", "x.npy", "--output", "y.npy"]) == 0
    assert np.allclose(np.load("y.npy", mmap_mode="r"), expected, atol=1e-4)
    onnx.save(model_of("g (float[N,32] x) => (float[N,32] a, float[N,32] b) { a = Neg(x) b = Abs(x) }"), "two.onnx")
    assert main(["run", "two.onnx", "--inputs", "x.npy", "--output", "z.npy"]) == 2


def tensors_everywhere():
    """Return a model with tensors in unusual places, and a function that lists those tensors in such a model.

    They are in a function's body, a function's default attribute, a node's attributes and a sparse initializer.
    """
    text = """g (float[N,32] x) => (float[N,32] y) { p = MatMul(x, a) q = local.f(p) r = my.Op(q) y = Add(r, s) }
        <domain: "local", opset_import: ["": 18]> f (a) => (b) { c = Constant<value_int=1>() b = MatMul(a, c) }"""
    model = model_of(text, imports=', "local": 1, "my": 1', a=random_matrix())
    dense = [numpy_helper.from_array(random_matrix(), f"t{index}") for index in range(4)]
    values, indices = numpy_helper.from_array(X[0], "s"), numpy_helper.from_array(np.arange(32), "i")
    model.functions[0].node[0].attribute[0].CopyFrom(helper.make_attribute("value", dense[0]))
    model.functions[0].attribute_proto.append(helper.make_attribute("default", dense[1]))
    attributes = helper.make_attribute("one", dense[2]), helper.make_attribute("many", dense[3:])
    model.graph.node[2].attribute.extend(attributes)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [32]))

    def list_tensors(model):
        (function,), (sparse,) = model.functions, model.graph.sparse_initializer
        one, many = next(node.attribute for node in model.graph.node if node.domain == "my")
        in_function = function.node[0].attribute[0].t, function.attribute_proto[0].t
        return [*in_function, one.t, many.tensors[0], sparse.values, sparse.indices]

    return model, list_tensors


@pytest.mark.parametrize("target", ["m.onnx", "other/m.onnx", "other/m.json"])
def test_external_tensors_survive_wherever_they_are(target, tmp_path):
    model, list_tensors = tensors_everywhere()
    expected = [numpy_helper.to_array(tensor) for tensor in list_tensors(model)]
    for tensor in (*list_tensors(model), *model.graph.initializer):
        onnx.external_data_helper.set_external_data(tensor, "m.onnx.data")
        onnx.external_data_helper.save_external_data(tensor, str(tmp_path))
        tensor.ClearField("raw_data")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "other").mkdir()
    assert main(["convert", "m.onnx", target]) == 0
    for tensor, array in zip(list_tensors(onnx.load(target)), expected, strict=True):
        assert np.array_equal(numpy_helper.to_array(tensor), array)


def test_data_that_was_never_loaded_is_neither_overwritten_nor_left_behind(tmp_path):
    expected = save_dense_model("m.onnx", "m.onnx.data")
    graph = og.load(onnx.load("m.onnx", load_external_data=False))
    graph.replace(graph.outputs[0], graph.outputs[0] @ np.eye(32, dtype="f"))
    og.save(graph, "m.onnx", external_data=True)
    assert np.allclose(run("m.onnx"), expected)
    (tmp_path / "other").mkdir()
    with pytest.raises(og.errors.FormatError, match="load the model by its path"):
        og.save(graph, "other/m.onnx")


@needs_text_writer
def test_the_text_syntax_refuses_what_it_cannot_hold(tmp_path):
    text = "g (float[4] x) => (float[4] y) { d = DequantizeLinear(w, s) y = Add(x, d) }"
    narrow = model_of(text, 21, w=np.arange(4).astype(ml_dtypes.int4), s=np.float32(1))
    denoted = annotated_model()
    del denoted.graph.quantization_annotation[:]
    for model, message in (
        (narrow, "int4 tensor 'w'"),
        (tensors_everywhere()[0], "sparse"),
        (annotated_model(), "annotations"),
        (denoted, "denotations"),
    ):
        with pytest.raises(og.errors.FormatError, match=message):
            og.save(og.load(model), "m.onnxtxt")
        og.save(og.load(model), "m.textproto")
        assert onnx.load("m.textproto") == model
    assert not (tmp_path / "m.onnxtxt").exists()


@needs_text_writer
def test_the_text_syntax_keeps_metadata_and_doc_strings_in_comments(tmp_path):
    branch = "b () => (float[2] t) {{ t = {}(x) }}".format
    text = f"""g (float[2] x, bool c) => (float[2] y) {{
        k = Constant<value = float {{2}}>()
        h = If<then_branch = {branch("Neg")}, else_branch = {branch("Abs")}>(c)
        y = Sum(h, w, k)
    }}"""

    def parts(model):
        graph = model.graph
        branches = [attribute.g for attribute in graph.node[1].attribute]
        inner = [part for branch in branches for part in (branch, *branch.node, *branch.output)]
        return [
            graph,
            *graph.input,
            *graph.output,
            *graph.initializer,
            *graph.node,
            graph.node[0].attribute[0].t,
            *inner,
        ]

    def contents(model):
        return [(part.doc_string, list(part.metadata_props)) for part in parts(model)]

    model = model_of(text, w=np.float32([1, 2]))
    for index, part in enumerate(parts(model)):
        part.doc_string = f"part {index}"
        part.metadata_props.add(key="trace", value=f'{index}\n"é" ' + "(" * 300)
    og.save(og.load(model), "m.onnxtxt")
    assert contents(og.to_onnx(og.load("m.onnxtxt"))) == contents(model)
    assert len(onnx.parser.parse_model((tmp_path / "m.onnxtxt").read_text()).graph.node) == 3


@needs_text_writer
def test_metadata_in_comments_follows_its_node_when_the_text_is_edited(tmp_path):
    graph = og.load(model_of("g (float[2] x) => (float[2] y) { h = Neg(x) y = Abs(h) }"))
    graph.value("h").node.metadata["device"] = "cpu"
    graph.value("y").node.metadata["device"] = "npu"
    path = tmp_path / "m.onnxtxt"
    og.save(graph, path)
    text = path.read_text().replace("h = Neg (x)", "a = Exp (x) b = Neg (a)").replace("Abs (h)", "Abs (b)")
    path.write_text(text + "\n\n# A remark.\n")
    assert [node.metadata for node in og.load(path).nodes] == [{}, {}, {"device": "npu"}]
    for damaged in '"npu"}', "3}}", '"npu"}, "graph": "g"}':
        path.write_text(text.replace('"npu"}}', damaged))
        with pytest.raises(og.errors.FormatError, match="expected a comment such as"):
            og.load(path)


@needs_text_writer
def test_the_text_syntax_holds_special_floats():
    weights = np.float32([np.nan, -np.nan, np.inf, -0.0, 1e-45])
    og.save(og.load(model_of("g (float[5] x) => (float[5] y) { y = Add(x, w) }", w=weights)), "m.onnxtxt")
    with warnings.catch_warnings(action="ignore"):
        (tensor,) = onnx.load("m.onnxtxt").graph.initializer
    assert np.array_equal(numpy_helper.to_array(tensor), weights, equal_nan=True)


@pytest.mark.parametrize("place", ["initializer", "Constant", "branch"])
def test_shape_operands_stay_inside_the_model(place):
    outputs = ", ".join(f"y{index}" for index in range(128))
    split = f"{outputs} = Split(x, s)"
    if place == "Constant":
        ones = ", ".join(["1"] * 128)
        split = f"s = Constant<value=int64[128] {{{ones}}}>() {split}"
    if place == "branch":
        branches = f"then_branch=a() => (float[1] y1) {{ {split} }}, else_branch=b() => (float[1] z) {{ z = Neg(o) }}"
        split = f"y = If<{branches}>(yes)"
    weights = {"yes": np.True_, "o": np.ones(1, "f"), "w": random_matrix()}
    if place != "Constant":
        weights["s"] = np.ones(128, np.int64)
    output = "y" if place == "branch" else "y1"
    model = model_of(f"g (float[128] x) => (float[1] {output}) {{ {split} }}", **weights)
    og.save(og.load(model), "m.onnx", external_data=True)
    assert run("m.onnx", np.arange(128, dtype="f")) == [1]


def test_node_names_are_made_unique():
    x, pool = og.parameter("x", "float32", [1, 1, 4, 4]), og.nn.MaxPool2D(2, name="pool")
    og.save(og.Graph([x], [pool(pool(x))]), "m.onnx")
    assert run("m.onnx", np.arange(16, dtype="f").reshape(1, 1, 4, 4)) == 15
    assert onnx.load("m.onnx").graph.node[0].name == "pool"


def annotated_model():
    """Return a model with quantization annotations, denotations and doc strings, and with nodes to simplify away."""
    text = """g (float[N,3,H] x) => (float[N,3,H] y)
        { r = Relu(x) copy = Identity(r) t = Mul(copy, same) unused = Neg(x) y = Identity(t) }"""
    model = model_of(text, same=np.float32(0.5), half=np.float32(0.5), quarter=np.float32(0.25))
    for name, scale in ("x", "half"), ("copy", "quarter"), ("t", "half"), ("unused", "quarter"):
        entries = model.graph.quantization_annotation.add(tensor_name=name).quant_parameter_tensor_names
        entries.add(key="SCALE_TENSOR", value=scale)
    for info in *model.graph.input, *model.graph.output:
        info.type.denotation, info.doc_string = "IMAGE", f"about {info.name}"
        for dim, denotation in zip(info.type.tensor_type.shape.dim, ["DATA_BATCH", "DATA_CHANNEL", "DATA_FEATURE"]):
            dim.denotation = denotation
    return model


def annotated_scales(graph):
    """Return the scale that the exported graph's quantization annotations give each tensor, by name."""
    written = og.to_onnx(graph).graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in written.initializer}
    return {
        annotation.tensor_name: stored[annotation.quant_parameter_tensor_names[0].value]
        for annotation in written.quantization_annotation
    }


def denotations(info):
    """Return the denotation of each dim of a ValueInfoProto, without the prefix "DATA_"."""
    return [dim.denotation.removeprefix("DATA_") for dim in info.type.tensor_type.shape.dim]


def test_an_unchanged_model_keeps_its_annotations_field_by_field():
    og.save(og.load(annotated_model()), "m.onnx")
    assert onnx.load("m.onnx") == annotated_model()


def test_quantization_annotations_follow_edits():
    graph = og.load(annotated_model())
    og.simplify(graph)
    assert annotated_scales(graph) == {"x": 0.5, "r": 0.25, "y": 0.5}
    graph.rename("x", "image")
    graph.rename("r", "half")
    assert annotated_scales(graph.clone()) == {"image": 0.5, "half": 0.25, "y": 0.5}
    assert annotated_scales(graph.extract(["half"], ["y"])) == {"half": 0.25, "y": 0.5}


def test_denotations_follow_edits():
    graph = og.load(annotated_model())
    graph.assume({"N": 2})
    graph.rename("x", "image")
    og.infer_shapes(graph)
    written = og.to_onnx(graph).graph
    for info, name in (written.input[0], "x"), (written.output[0], "y"):
        assert (info.type.denotation, info.doc_string) == ("IMAGE", f"about {name}")
        assert denotations(info) == ["BATCH", "CHANNEL", "FEATURE"]
    graph = og.load(annotated_model())
    graph.replace(graph.outputs[0], graph.outputs[0].transpose(0, 2, 1))
    assert denotations(og.to_onnx(graph).graph.output[0]) == ["BATCH", "FEATURE", "CHANNEL"]


def test_inputs_that_swap_names_keep_their_own_types():
    onnx.save(model_of("g (float[2,1] a, float[3] b) => (float[2,3] y) { y = Sub(a, b) }"), "m.onnx")
    assert main(["cut", "m.onnx", "swapped.onnx", "--rename", "a=b", "--rename", "b=a"]) == 0
    inputs = onnxruntime.InferenceSession("swapped.onnx").get_inputs()
    assert [(info.name, info.shape) for info in inputs] == [("b", [2, 1]), ("a", [3])]


def test_training_information_is_not_left_without_its_tensors():
    model = model_of("g (float[2] x) => (float[2] y) { n = Neg(w) y = Add(x, n) }", w=np.ones(2, "f"))
    model.training_info.add().update_binding.add(key="w", value="new_w")
    graph = og.load(model)
    og.simplify(graph)
    with pytest.raises(og.errors.FormatError, match="training information needs the tensor 'w'"):
        og.to_onnx(graph)


@pytest.mark.parametrize("files", [("m.onnx", "m.onnx.data"), ("m.xml", "m.bin")])
def test_a_save_in_one_snapshot_of_a_cache_leaves_the_others_alone(files, tmp_path):
    expected = save_dense_model("m.onnx", "m.onnx.data")
    og.save(og.load("m.onnx"), "m.xml")
    for folder in "blobs", "first", "second":
        (tmp_path / folder).mkdir()
    for name, blob in zip(files, ["aa", "bb"]):
        shutil.move(name, f"blobs/{blob}")
        for snapshot in "first", "second":
            (tmp_path / snapshot / name).symlink_to(f"../blobs/{blob}")
    before = folder_contents(tmp_path / "blobs")
    assert main(["simplify", f"first/{files[0]}", f"first/{files[0]}"]) == 0
    assert folder_contents(tmp_path / "blobs") == before
    for snapshot in "first", "second":
        assert np.allclose(og.evaluate(og.load(f"{snapshot}/{files[0]}"), {"x": X})["y"], expected, atol=1e-4)


def test_an_ir_is_not_replaced_under_a_link_that_has_its_own_weights(tmp_path):
    save_dense_model("m.onnx", "m.data")
    og.save(og.load("m.onnx"), "v1.xml")
    (tmp_path / "latest.xml").symlink_to("v1.xml")
    shutil.copy("v1.bin", "latest.bin")
    with pytest.raises(og.errors.FormatError, match=r"latest\.xml is a link to this model"):
        og.save(og.load("v1.xml"), "v1.xml")


def test_run_replaces_earlier_results_but_no_other_model(tmp_path):
    for name in "m", "other":
        save_dense_model(f"{name}.onnx", f"{name}.data")
    np.save("x.npy", X)
    before = folder_contents(tmp_path)
    for output in "other.onnx", "other.data":
        assert main(["run", "m.onnx", "--inputs", "x.npy", "--output", output]) == 2
    assert folder_contents(tmp_path) == before
    assert [main(["run", "m.onnx", "--inputs", "x.npy", "--output", "results"]) for _ in range(2)] == [0, 0]


def test_equal_tensors_with_different_scales_are_not_merged():
    text = "g (float[2] x) => (float[2] y) { a = Relu(x) b = Relu(x) c = Mul(b, one) y = Sum(a, b, c, v, w) }"
    expected = {"a": 0.5, "b": 0.25, "c": 2, "v": 4, "w": 8}
    parameters = {f"{name}_scale": np.float32(scale) for name, scale in expected.items()}
    model = model_of(text, one=np.float32(1), v=np.ones(2, "f"), w=np.ones(2, "f"), **parameters)
    for name in expected:
        entries = model.graph.quantization_annotation.add(tensor_name=name).quant_parameter_tensor_names
        entries.add(key="SCALE_TENSOR", value=f"{name}_scale")
    graph = og.load(model)
    og.simplify(graph)
    assert annotated_scales(graph) == expected
