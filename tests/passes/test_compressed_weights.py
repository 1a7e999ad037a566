"""Tests that folding leaves weights in the narrow element types in which they are stored."""

from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.support import assert_same, parse, run_openvino, run_ort

RNG = np.random.default_rng(0)
FEED = {"x": RNG.standard_normal((2, 32)).astype("f")}


def compressed_ir(storage):
    """Return an OpenVINO model of a MatMul whose weights are compressed as NNCF and OpenVINO's converter do it.

    `storage` is OpenVINO's name for their element type, or "grouped" for 4-bit weights with a scale for each group.
    """
    ov = pytest.importorskip("openvino")
    from openvino import opset13 as opset

    def random_constant(dtype, *shape):
        numbers = RNG.integers(1, 8, shape).ravel().tolist()
        return ov.op.Constant(getattr(ov.Type, dtype), ov.Shape(shape), numbers)

    if storage in ("f16", "bf16"):
        weights = opset.convert(random_constant(storage, 16, 32), "f32")
    elif storage == "grouped":
        quantized = opset.convert(random_constant("u4", 16, 4, 8), "f16")
        zero_points = opset.convert(random_constant("u4", 16, 4, 1), "f16")
        scaled = opset.multiply(opset.subtract(quantized, zero_points), random_constant("f16", 16, 4, 1))
        weights = opset.convert(opset.reshape(scaled, [16, 32], False), "f32")
    else:
        quantized = opset.convert(random_constant(storage, 16, 32), "f32")
        zero_points = opset.convert(random_constant(storage, 16, 1), "f32")
        weights = opset.multiply(opset.subtract(quantized, zero_points), random_constant("f32", 16, 1))
    x = opset.parameter([-1, 32], np.float32, name="x")
    return ov.Model([opset.multiply(opset.matmul(x, weights, False, True), np.float32(0.5))], [x])


def stored_bytes(path):
    """Return the total size of the constants that the XML file of an OpenVINO model lists."""
    return sum(int(data.get("size", 0)) for data in ElementTree.parse(path).iter("data"))


@pytest.mark.parametrize("step", [og.fold_constants, og.simplify])
@pytest.mark.parametrize("storage", ["i8", "u8", "i4", "u4", "grouped", "f16", "bf16"])
def test_the_weights_of_an_ir_stay_compressed(tmp_path, step, storage):
    source, result = tmp_path / "source.xml", tmp_path / "result.xml"
    pytest.importorskip("openvino").save_model(compressed_ir(storage), source, compress_to_fp16=False)
    graph = og.load(source)
    step(graph)
    og.save(graph, result)
    assert stored_bytes(result) <= stored_bytes(source)
    assert_same(run_openvino(result, FEED), run_openvino(source, FEED))


@pytest.mark.parametrize("dtype", ["int8", "float16"])
@pytest.mark.parametrize("cast", ["Cast<to=1>(w)", "CastLike(w, x)"])
@pytest.mark.parametrize("dequantize", [False, True])
def test_a_cast_of_weights_is_folded_only_on_request(dtype, cast, dequantize):
    model = parse(f"(float[N,32] x) => (float[N,16] y) {{ wide = {cast}  y = MatMul(x, wide) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(RNG.integers(-9, 9, (32, 16)).astype(dtype), "w"))
    graph = og.load(model)
    og.simplify(graph, dequantize=dequantize)
    result = og.to_onnx(graph)
    (weights,) = map(onnx.numpy_helper.to_array, result.graph.initializer)
    assert weights.dtype == ("float32" if dequantize else dtype)
    assert_same(run_ort(result, FEED), run_ort(model, FEED))
