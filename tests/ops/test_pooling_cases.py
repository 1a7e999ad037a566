"""Tests pooling against recorded results of ONNX Runtime, OpenVINO and Paddle.

Each case is built through the interface that mirrors its framework. A case is a dict with the keys "op", "attrs",
"inputs" and "outputs", and "opset" for ONNX and OpenVINO.
"""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import opgraph as og
from opgraph import nn, ops
from tests.support import IS_LONG_RUN, SHARED, assert_same, needs_shared, run_openvino, run_ort

pytestmark = needs_shared


def cases(name):
    """Yield the recorded cases of one framework, with their tensors as arrays."""
    for line in (SHARED / f"pooling/{name}.jsonl").read_text().splitlines():
        case = json.loads(line)
        for side in "inputs", "outputs":
            case[side] = [np.array(x["data"], x["dtype"]).reshape(x["shape"]) for x in case[side]]
        yield case


def build(framework, case, shapes):
    """Return a graph of the case's pooling on inputs of these shapes, built through the framework's interface."""
    if framework == "onnx":
        names = ["y", "indices"][: len(case["outputs"])]
        x = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, shapes[0])
        node = helper.make_node(case["op"], ["x0"], names, **case["attrs"])
        body = helper.make_graph([node], "g", [x], [onnx.ValueInfoProto(name=name) for name in names])
        return og.load(helper.make_model(body, opset_imports=[helper.make_opsetid("", case["opset"])], ir_version=10))
    inputs = [og.parameter(f"x{index}", x.dtype, shape) for index, (x, shape) in enumerate(zip(case["inputs"], shapes))]
    if framework == "openvino":
        node_class = getattr(getattr(ops, f"v{case['opset']}"), case["op"])
        return og.Graph(inputs, node_class(*inputs, **case["attrs"]).outputs)
    outputs = getattr(nn, case["op"])(**case["attrs"])(*inputs)
    return og.Graph(inputs, outputs if isinstance(outputs, tuple) else [outputs])


def feed(case):
    """Return the case's input arrays, under the names that `build` gives the inputs."""
    return {f"x{index}": x for index, x in enumerate(case["inputs"])}


def symbol_sizes(case):
    """Return the sizes of the case's first input, by the name of the symbol that stands for each axis."""
    return {f"d{axis}": size for axis, size in enumerate(case["inputs"][0].shape)}


def static_graph(framework, case):
    """Return the case's graph with fixed sizes. A second input, the indices of an unpooling, has the same shape."""
    return build(framework, case, [list(case["inputs"][0].shape)] * 2)


def symbolic_graph(framework, case):
    """Return the case's graph with a symbol for each size."""
    return build(framework, case, [list(symbol_sizes(case))] * 2)


def dense_cases(framework):
    """Return the framework's cases, except those on sparse tensors."""
    return [case for case in cases(framework) if not case["op"].startswith("sparse")]


def is_disputed(framework, case):
    """Return whether SAME padding leaves elements after the last window, which ONNX Runtime crops or refuses."""
    attrs = case["attrs"]
    if framework != "onnx" or "SAME" not in attrs.get("auto_pad", ""):
        return False
    axes = zip(case["inputs"][0].shape[2:], case["outputs"][0].shape[2:], attrs["strides"], attrs["kernel_shape"])
    return any(size > (count - 1) * stride + kernel for size, count, stride, kernel in axes)


def is_misread_by_onnx(framework, case):
    """Return whether `onnx`'s inference counts a last window that the runtime drops. Such a node is not folded."""
    if framework != "onnx" or not case["attrs"].get("ceil_mode"):
        return False
    x = case["inputs"][0]
    node = onnx.helper.make_node(case["op"], ["x"], ["y"], **case["attrs"])
    input_type = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    inferred = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(case["op"], case["opset"]), node, {"x": input_type}
    )
    return tuple(dim.dim_value for dim in inferred["y"].tensor_type.shape.dim) != case["outputs"][0].shape


@pytest.mark.parametrize("framework", ["onnx", "openvino", "paddle"])
def test_values_shapes_and_saving_to_onnx(framework):
    """Saving takes most of the time, so only `make fuzz` saves every case. Other runs save every third."""
    for index, case in enumerate(dense_cases(framework)):
        sizes = symbol_sizes(case)
        for graph in static_graph(framework, case), symbolic_graph(framework, case):
            assert [v.shape.evaluate(sizes) for v in graph.outputs] == [y.shape for y in case["outputs"]], case
            assert [v.dtype for v in graph.outputs] == [y.dtype.name for y in case["outputs"]]
            assert_same(og.evaluate(graph, feed(case)), case["outputs"], 1e-5)
            if IS_LONG_RUN or index % 3 == 0:
                saved = og.to_onnx(graph)
                assert_same(run_ort(saved, feed(case)), case["outputs"], 1e-4)
                if framework != "onnx":
                    onnx.checker.check_model(saved, full_check=True)
        # With a constant in place of its input, the symbolic graph must fold to the same results.
        graph.replace(graph.inputs[0], og.constant(case["inputs"][0]))
        if len(graph.inputs) == 1:
            og.fold_constants(graph)
            if not is_disputed(framework, case) and not is_misread_by_onnx(framework, case):
                assert_same([value.constant for value in graph.outputs], case["outputs"], 1e-5)


def test_paddle_layers_compute_at_once_on_arrays():
    for case in cases("paddle"):
        if case["op"].startswith("sparse"):
            outputs = nn.sparse.MaxPool3D(**case["attrs"])(nn.SparseCooTensor.from_dense(*case["inputs"])).to_dense()
        else:
            outputs = getattr(nn, case["op"])(**case["attrs"])(*case["inputs"])
        assert_same(outputs if isinstance(outputs, tuple) else [outputs], case["outputs"], 1e-5)


def test_openvino_cases_survive_a_trip_through_ir(tmp_path):
    for case in cases("openvino"):
        graph = static_graph("openvino", case)
        og.save(graph, tmp_path / "pool.xml")
        loaded = og.load(tmp_path / "pool.xml")
        (before,), (after,) = graph.nodes, loaded.nodes
        assert (type(after), after.type_info, after.attributes) == (type(before), before.type_info, before.attributes)
        assert_same(og.evaluate(loaded, feed(case)), case["outputs"], 1e-5)


@pytest.mark.parametrize("framework", ["onnx", "openvino", "paddle"])
def test_saved_ir_runs_in_openvino(framework, tmp_path):
    for case in dense_cases(framework)[:: 7 if IS_LONG_RUN else 14]:
        if not case["attrs"].get("storage_order"):
            og.save(static_graph(framework, case), tmp_path / "pool.xml")
            assert_same(run_openvino(tmp_path / "pool.xml", feed(case)), case["outputs"], 1e-4)
