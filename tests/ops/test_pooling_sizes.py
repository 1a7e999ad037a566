"""Tests adaptive pooling and unpooling to sizes that are symbolic or tensors, through each of their spellings.

The expected results come from slow loops, from OpenVINO and from ONNX Runtime.
"""

import pickle

import numpy as np
import onnx
import pytest
import sympy

import opgraph as og
from opgraph import nn, ops
from opgraph.errors import AdaptationError, InvalidAttributeError, ShapeError
from tests.support import assert_same, op_names, run_openvino, run_ort, session


def slow_pool(x, sizes):
    """Return the means, the maxima and the indices of the maxima, bin by bin."""
    shape = (*x.shape[:2], *sizes)
    means, maxima, indices = np.zeros(shape), np.zeros(shape, x.dtype), np.zeros(shape, np.int64)
    positions = np.arange(np.prod(x.shape[2:])).reshape(x.shape[2:])
    for at in np.ndindex(shape):
        window = tuple(slice(i * n // m, -(-(i + 1) * n // m)) for i, n, m in zip(at[2:], x.shape[2:], sizes))
        elements = x[at[:2]][window]
        means[at], maxima[at] = elements.mean(dtype=np.float64), elements.max()
        indices[at] = positions[window].flat[elements.argmax()]
    return [(means if x.dtype.kind == "f" else np.rint(means)).astype(x.dtype), maxima, indices]


def slow_unpool(values, indices, sizes):
    result = np.zeros((*values.shape[:2], *sizes), values.dtype)
    for at in np.ndindex(values.shape):
        result[at[:2]].flat[indices[at]] = values[at]
    return result


def image(*shape, dtype=np.float32):
    """Return small integers, among which there are many ties."""
    return np.random.default_rng(shape).integers(0, 6, shape).astype(dtype)


def parameter(dtype="float32"):
    return og.parameter("x", dtype, ["N", 2, "H", "W"])


def with_attribute(x, size):
    return [ops.AdaptiveAvgPool(output_size=size)(x), *ops.AdaptiveMaxPool(output_size=size, with_indices=True)(x)]


def with_input(x, size):
    return [ops.AdaptiveAvgPool()(x, size), *ops.AdaptiveMaxPool(with_indices=True)(x, output_size=size)]


def with_ngraph(x, size):
    return [ops.v8.AdaptiveAvgPool(x, size) + 0, *ops.v8.AdaptiveMaxPool(x, size).outputs]


def with_paddle(x, size):
    values, mask = nn.AdaptiveMaxPool2D(size, return_mask=True)(x)
    return [nn.AdaptiveAvgPool2D(size)(x), values, mask.astype("int64")]


# Each form of a size, with the formulas that it stands for.
FORMS = {
    "dims": (lambda x: [x.shape[2] // 2, 3], ["H//2", 3]),
    "one dim": (lambda x: x.shape[3] + 1, ["W + 1", "W + 1"]),
    "sympy": (lambda x: [sympy.floor(x.shape[2].to_sympy() / 2), sympy.Integer(3)], ["H//2", 3]),
    "slice": (lambda x: x.shape[1:3], [2, "H"]),
    "mixed": (lambda x: [None, ops.Shape()(x)[2].astype("int32")], ["H", "H"]),
    "array": (lambda x: np.int32([3, 2]), [3, 2]),
    "constant": (lambda x: og.constant([3, 2]), [3, 2]),
    "computed": (lambda x: ops.Shape(start=2)(x) // 2, ["H//2", "W//2"]),
}


@pytest.mark.parametrize("build", [with_attribute, with_input, with_ngraph, with_paddle])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_size_in_every_spelling(build, form):
    (make_size, formulas), x = FORMS[form], parameter()
    graph = og.Graph([x], build(x, make_size(x)))
    assert all(y.shape == ["N", 2, *formulas] for y in graph.outputs)
    data, sizes = image(1, 2, 5, 4), [og.dim(formula).evaluate({"H": 5, "W": 4}) for formula in formulas]
    assert_same(og.evaluate(graph, {"x": data}), slow_pool(data, sizes))


@pytest.mark.parametrize(("dtype", "size_type", "opset"), [("float32", "int64", 11), ("int32", "int32", 18)])
def test_a_size_that_is_fed_survives_both_formats(dtype, size_type, opset, tmp_path):
    x, size = parameter(dtype), og.parameter("size", size_type, [2])
    graph = og.Graph([x, size], with_ngraph(x, size))
    model = og.to_onnx(graph, opset=opset)
    onnx.checker.check_model(model, full_check=True)
    og.save(graph, tmp_path / "model.xml")
    runner, graphs = session(model), [graph, og.load(model), og.load(tmp_path / "model.xml")]
    for shape, sizes in ((2, 2, 7, 6), [3, 4]), ((1, 2, 2, 9), [5, 1]), ((1, 2, 3, 3), [0, 2]), ((0, 2, 3, 3), [2, 2]):
        feed = {"x": image(*shape, dtype=dtype), "size": np.array(sizes, size_type)}
        expected = slow_pool(feed["x"], sizes)
        assert_same(runner.run(None, feed), expected)
        for each in graphs:
            assert_same(og.evaluate(each, feed), expected)
    feed = {"x": image(2, 2, 7, 6, dtype=dtype), "size": np.array([3, 4], size_type)}
    assert_same(run_openvino(tmp_path / "model.xml", feed), slow_pool(feed["x"], [3, 4]))


def test_formulas_survive_both_formats(tmp_path):
    x = parameter()
    size = [x.shape[2] // 2, None]
    graph = og.Graph([x], [*with_input(x, size), ops.AdaptiveMaxPool()(x, size)])
    og.save(graph, tmp_path / "model.xml")
    from_ir, from_onnx = og.load(tmp_path / "model.xml"), og.load(og.to_onnx(graph))
    assert op_names(from_ir).count("AdaptiveMaxPool") == 2
    assert all(y.shape == ["N", 2, "H//2", "W"] for y in (*from_ir.outputs, *from_onnx.outputs))
    data = image(1, 2, 7, 3)
    expected = slow_pool(data, [3, 3])
    assert_same(run_openvino(tmp_path / "model.xml", {"x": data}), [*expected, expected[1]])


def test_a_computed_size_is_read_from_openvino(tmp_path):
    openvino = pytest.importorskip("openvino")
    from openvino import opset13 as o

    x = o.parameter([1, 2, -1, -1], np.float32, name="x")
    size = o.divide(o.gather(o.shape_of(x, "i32"), [3, 2], 0), np.int32(2))
    results = [o.adaptive_avg_pool(x, size).output(0), *o.adaptive_max_pool(x, size, "i32").outputs()]
    openvino.save_model(openvino.Model(results, [x]), tmp_path / "model.xml", compress_to_fp16=False)
    graph, feed = og.load(tmp_path / "model.xml"), {"x": image(1, 2, 7, 10)}
    _, _, height, width = graph.inputs[0].shape
    assert all(y.shape == [1, 2, width // 2, height // 2] for y in graph.outputs)
    expected = run_openvino(tmp_path / "model.xml", feed)
    assert_same(og.evaluate(graph, feed), expected)
    assert_same(run_ort(graph, feed), expected)


def test_a_saved_mean_neither_overflows_nor_rounds_twice():
    halves = np.full((1, 1, 4100), 60000, np.float16)
    # The rows' means are no binary fractions, but the mean of all is 2.5.
    integers = np.int32([[[[1, 1, 5], [0, 0, 1], [7, 7, 0], [4, 4, 0]]]])
    for data, size in (halves, [2]), (integers, [1, 1]):
        x = og.parameter("x", data.dtype, data.shape)
        graph = og.Graph([x], [ops.AdaptiveAvgPool(output_size=size)(x)])
        assert_same(run_ort(graph, {"x": data}), slow_pool(data, size)[:1])


def test_openvino_does_not_get_to_truncate_a_mean_of_integers(tmp_path):
    openvino = pytest.importorskip("openvino")
    x, feed = og.parameter("x", "int32", [1, 1, 4]), {"x": np.int32([[[1, 2, 2, 2]]])}
    og.save(og.Graph([x], [ops.AdaptiveAvgPool(output_size=[1])(x)]), tmp_path / "ours.xml")
    assert run_openvino(tmp_path / "ours.xml", feed)[0].item() == 2

    data = openvino.opset13.parameter([1, 1, 4], np.int32, name="x")
    model = openvino.Model([openvino.opset13.adaptive_avg_pool(data, [1])], [data])
    openvino.save_model(model, tmp_path / "theirs.xml")
    with pytest.raises(og.OpgraphError, match="AdaptiveAvgPool"):  # OpenVINO gives 1, against its own rule.
        og.evaluate(og.load(tmp_path / "theirs.xml"), feed)


def test_maxima_of_booleans_can_be_saved():
    x, data = og.parameter("x", "bool", [1, 2, "L"]), image(1, 2, 7) > 3
    graph = og.Graph([x], with_input(x, 3)[1:])
    assert_same(run_ort(graph, {"x": data}), slow_pool(data, [3])[1:])


def test_an_unknown_rank_is_refused_for_onnx():
    x, size = og.parameter("x", "float32"), og.parameter("size", "int64", [None])
    with pytest.raises(og.errors.FormatError, match="known rank"):
        og.to_onnx(og.Graph([x, size], [ops.AdaptiveAvgPool()(x, size)]))


def test_conditions_costs_and_folding():
    x = parameter()
    graph = og.Graph([x], [ops.AdaptiveAvgPool()(x, [x.shape[2] - 3, 2])])
    valid = og.valid_sizes(graph)
    assert [valid.accepts({"N": 1, "H": height, "W": 1}) for height in (2, 3, 4)] == [False, True, True]
    assert valid.accepts({"N": 1, "H": 4, "W": 0}) is False
    assert og.cost(graph).nodes[-1].bytes_dim == og.dim("16*N*(H - 3)")

    size = og.parameter("size", "int32", [2])
    fed = og.Graph([x, size], [ops.AdaptiveAvgPool()(x, size)])
    assert og.valid_sizes(fed).accepts({"N": 1, "H": 4, "W": 4}) is None
    with pytest.raises(og.OpgraphError, match="negative"):
        og.evaluate(fed, {"x": image(1, 2, 4, 4), "size": np.int32([-1, 2])})

    data = image(1, 2, 5, 4)
    constant = og.Graph([], with_input(og.constant(data), og.constant([1, 2]) + 1))
    og.simplify(constant)
    assert_same([y.constant for y in constant.outputs], slow_pool(data, [2, 3]))


def test_batching_is_right_or_refused():
    x = og.parameter("x", "float32", [1, 2, "H", "W"])
    graph = og.Graph([x], with_input(x, [x.shape[2] // 2, None]))
    og.make_batched(graph)
    data = image(3, 2, 5, 4)
    assert_same(og.evaluate(graph, {"x": data}), slow_pool(data, [2, 4]))

    x = parameter()
    with pytest.raises(AdaptationError):  # Each sample's result depends on how many samples there are.
        og.make_batched(og.Graph([x], [ops.AdaptiveAvgPool()(x, [x.shape[0], 2])]))


def test_a_pooling_to_a_symbolic_size_is_not_tiled():
    x = parameter()
    graph = og.Graph([x], [ops.AdaptiveAvgPool()(x, [x.shape[2] // 2, 3])])
    assert "axis 2: all of x" in str(og.receptive_field(graph))
    with pytest.raises(AdaptationError, match="exact"):
        og.tiling(graph, {"N": 1, "H": 25, "W": 6}, {"H": 8})


def test_ngraph_nodes_can_be_edited_and_copied():
    x, node = parameter(), ops.v8.AdaptiveMaxPool()
    node.set_arguments([x, [None, 2]])
    node.set_index_element_type("i32")
    assert node.get_index_element_type() is og.ElementType.INT32 and node.type_info == ("AdaptiveMaxPool", 8)
    graph = pickle.loads(pickle.dumps(og.Graph([x], node.outputs)))
    assert str(graph.outputs[1].type) == "int32[N, 2, H, 2]"
    assert node.clone_with_new_inputs([x, 5]).outputs[0].shape == ["N", 2, 5, 5]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x: ops.AdaptiveAvgPool()(x), InvalidAttributeError, r"output_size=\[7, 7\]"),
        (lambda x: ops.AdaptiveAvgPool([7, 7]), TypeError, r"output_size=\[7, 7\]"),
        (lambda x: ops.AdaptiveAvgPool(output_size=[2, 2])(x, [2, 2]), InvalidAttributeError, "both"),
        (lambda x: ops.AdaptiveAvgPool(output_size=x.shape[2:])(x, [2, 2]), InvalidAttributeError, "both"),
        (lambda x: ops.AdaptiveAvgPool(output_size=["H", 2]), InvalidAttributeError, "og.dim"),
        (lambda x: ops.AdaptiveAvgPool()(x, og.constant([2.0, 2.0])), InvalidAttributeError, "integer"),
        (lambda x: ops.AdaptiveAvgPool()(x, [2]), ShapeError, "each spatial axis"),
        (lambda x: ops.AdaptiveAvgPool()(x, og.constant([[2, 2]])), ShapeError, "rank 1"),
        (lambda x: ops.AdaptiveAvgPool()(x, og.constant([2, -1])), ShapeError, "negative"),
    ],
)
def test_wrong_sizes(build, error, message):
    with pytest.raises(error, match=message):
        build(parameter())


UNPOOLED_SIZES = {
    "slice": lambda x, size: x.shape[2:],
    "whole shape": lambda x, size: x.shape,
    "computed": lambda x, size: ops.Shape()(x),
    "mixed": lambda x, size: [None, size[1]],
    "fed": lambda x, size: size,
}


@pytest.mark.parametrize("form", UNPOOLED_SIZES)
def test_unpooling_to_every_form_of_a_size(form, tmp_path):
    x, size = parameter(), og.parameter("size", "int32", [2])
    values, mask = nn.MaxPool2D(2, return_mask=True)(x)
    restored = nn.MaxUnPool2D(2, output_size=UNPOOLED_SIZES[form](x, size))(values, mask)
    graph = og.Graph([x, size], [restored, values, mask])
    feed = {"x": image(2, 2, 4, 7), "size": np.int32([4, 7])}
    actual, values, mask = og.evaluate(graph, feed).values()
    assert_same([actual], [slow_unpool(values, mask, [4, 7])])
    assert_same(run_ort(graph, feed)[:1], [actual])
    if form in ("slice", "fed"):
        og.save(graph, tmp_path / "model.xml")
        assert_same(run_openvino(tmp_path / "model.xml", feed)[:1], [actual])


def test_the_onnx_unpooling_takes_spatial_sizes():
    x = parameter()
    values, indices = ops.MaxPool(kernel=[2, 2], strides=[2, 2], with_indices=True)(x)
    unpool = ops.MaxUnpool(kernel=[2, 2], strides=[2, 2])
    graph = og.Graph([x], [unpool(values, indices, x.shape[2:]), unpool(values, indices, ops.Shape()(x))])
    assert graph.outputs[0].shape == x.shape
    short, whole = run_ort(graph, {"x": image(2, 2, 5, 7)})
    assert_same([short], [whole])


def test_unpooling_is_accepted_at_a_size_that_the_windows_exceed():
    x = og.parameter("x", "float32", [1, "H", "W", 2])
    values, mask = nn.MaxPool2D(2, ceil_mode=True, return_mask=True, data_format="NHWC")(x)
    graph = og.Graph([x], [nn.MaxUnPool2D(2, data_format="NHWC", output_size=x.shape)(values, mask)])
    assert graph.outputs[0].shape == x.shape
    assert run_ort(graph, {"x": image(1, 5, 3, 2)})[0].shape == (1, 5, 3, 2)
    graph.assume({"H": "1..1000", "W": "1..1000"})  # Otherwise the int32 mask might overflow.
    assert og.valid_sizes(graph).accepts({"H": 5, "W": 3}) is True


def test_compute_takes_one_size_for_every_axis_and_refuses_a_symbolic_one():
    data = image(1, 2, 5, 7)
    assert_same([ops.AdaptiveAvgPool(output_size=3).compute(data)], slow_pool(data, [3, 3])[:1])
    assert_same([ops.AdaptiveMaxPool(output_size=None).compute(data)], [data])
    for size in (), [2], [og.dim("H"), 2], og.parameter("size", "int64", [2]):
        with pytest.raises(og.errors.CallError, match=r"compute\(x, sizes\)"):
            ops.AdaptiveAvgPool(output_size=size).compute(data)


def test_unpooling_refuses_a_matrix_of_sizes():
    values, mask = nn.MaxPool2D(2, return_mask=True)(parameter())
    with pytest.raises(InvalidAttributeError, match="must be a vector"):
        nn.MaxUnPool2D(2, output_size=og.parameter("size", "int64", [2, 1]))(values, mask)


@pytest.mark.parametrize(("dtype", "scale"), [("uint32", 2**29), ("bfloat16", 1)])
def test_onnx_runtime_runs_a_maximum_in_a_type_that_its_reductions_lack(dtype, scale):
    x, data = parameter("float32"), image(1, 2, 5, 7) * np.float32(scale)
    maxima, indices = ops.AdaptiveMaxPool(output_size=[2, 3], with_indices=True)(x.astype(dtype))
    graph = og.Graph([x], [maxima.astype("float32"), indices])
    assert_same(run_ort(graph, {"x": data}), slow_pool(data, [2, 3])[1:])


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_unpooling_to_a_size_that_is_an_input_can_be_batched(axis, dtype):
    x, size = og.parameter("x", "float32", [1, 2, "H", "W"]), og.parameter("size", dtype, [2])
    window = {"kernel": [2, 2], "strides": [2, 2], "axis": axis}
    unpooled = ops.MaxUnpool(**window)(*ops.MaxPool(**window, with_indices=True)(x), size)
    graph = og.make_batched(og.Graph([x, size], [unpooled]), shared=["size"])
    data = image(3, 2, 4, 6)
    feed = {"x": data, "size": np.array([4, 6], dtype)}
    expected = [slow_unpool(*slow_pool(data, [2, 3])[1:], [4, 6])]
    assert_same(list(og.evaluate(graph, feed).values()), expected)
    assert_same(run_ort(graph, feed), expected)


def test_a_printed_cost_says_that_a_pooling_of_unknown_size_is_left_out():
    x, size = parameter(), og.parameter("size", "int32", [2])
    report = og.cost(og.Graph([x, size], [ops.AdaptiveAvgPool()(x, size)]))
    assert str(report).endswith("left out: 1") and "left out} & 1" in report._repr_latex_()
    assert "left out" not in str(og.cost(og.Graph([x], [ops.AdaptiveAvgPool(output_size=2)(x)])))
