"""Static models are exact at old opsets, in rare element types and when they come from IR, and never stop a runtime."""

import numpy as np
import pytest

import opgraph as og
from tests.support import parse, session
from tests.transforms.static.support import check_static, compare_at, random_feeds

MASKED = "(float[N, T] x) => (float[?, ?] y) { twice = Concat <axis = 1> (x, x) y = Softmax <axis = 0> (twice) }"


@pytest.mark.parametrize("opset", [9, 11])
def test_masks_at_an_old_opset(opset):
    assert check_static(MASKED, {"N": (1, 2), "T": (1, 3)}, opset).opset_import[0].version == opset


def test_an_opset_without_where_is_refused_only_if_a_mask_is_needed():
    check_static("(float[T] x) => (float[?] y) { y = Relu(x) }", {"T": (1, 3)}, opset=7)
    with pytest.raises(og.errors.AdaptationError, match=r"opset 8 lacks ops .* `opgraph convert --opset 13`"):
        og.make_static(og.load(parse(MASKED, 8)), {"N": (1, 2), "T": (1, 3)})


@pytest.mark.parametrize(("name", "number"), [("bfloat16", 16), ("int16", 5), ("bool", 9)])
def test_an_element_type_for_which_onnx_runtime_has_no_where(name, number):
    then = f"t () => ({name}[?] a) {{ a = Cast <to = {number}> (x) }}"
    otherwise = f"e () => ({name}[?] b) {{ b = Cast <to = {number}> (z) }}"
    nodes = f"picked = If(flag) <then_branch = {then}, else_branch = {otherwise}> y = Cast <to = 1> (picked)"
    check_static(f"(float[T] x, float[T] z, bool flag) => (float[?] y) {{ {nodes} }}", {"T": (1, 4)})


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_the_least_integer_in_the_padding_is_not_divided_by_minus_one(op):
    graph = og.load(parse(f"(int32[T] x, int32 d) => (int32[?] y) {{ y = {op}(x, d) }}", 18))
    og.make_static(graph, {"T": (1, 2)})
    feeds = {"x": np.array([6, -(2**31)], np.int32), "d": np.array(-1, np.int32), "T": np.array([1], np.int32)}
    (division,) = [node for node in graph.nodes if node.op.name == op]
    # The dividend is looked at first, since the overflow would end the process.
    name = division.inputs[0].name
    assert og.evaluate(graph.extract([], [name]), {"x": feeds["x"], "T": feeds["T"]})[name].tolist() == [6, 0]
    assert session(og.to_onnx(graph)).run(None, feeds)[0][0] == {"Div": -6, "Mod": 0}[op]


def test_a_model_from_ir(tmp_path):
    model = parse(MASKED, 18)
    og.save(og.load(model), tmp_path / "model.xml")
    graph = og.load(tmp_path / "model.xml")
    sizes = dict(zip(graph.symbols, [2, 3], strict=True))
    report = og.make_static(graph, dict.fromkeys(sizes, (1, 4)))
    feeds = random_feeds(model, {"N": 2, "T": 3}, np.random.default_rng(0))
    compare_at(session(model), session(og.to_onnx(graph)), report, feeds, sizes)


def test_an_unpooling_to_a_given_shape_gets_a_shape_that_onnx_finds():
    constants = "<int64[1, 1, 2] at = {1, 2}, int64[3] shape = {1, 1, 5}>"
    nodes = "y = MaxUnpool <kernel_shape = [2], strides = [2]> (x, at, shape)"
    check_static(f"(float[1, 1, T] x) => (float[?, ?, ?] y) {constants} {{ {nodes} }}", {"T": 2})
