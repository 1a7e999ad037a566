"""These tests cover comparisons across float types, and the errors of inner tensors that `layers=True` measures."""

import math

import numpy as np
import pytest

import opgraph as og
from tests.support import parse, run_ort

RUNTIMES = ["opgraph", "onnxruntime"]
X = np.random.default_rng(0).standard_normal((8, 16), "f")


def load(body, io="float", constants=""):
    """Return a model from `x` to `y`, both of the type `io`."""
    return og.load(parse(f"({io}[N,M] x) => ({io}[N,?] y) <{constants}> {{ {body} }}"))


def with_float16_version(body, factor):
    """Return a model whose body goes from `h` to `r` with a constant `c`, and the same with that body in float16."""
    template = "h = Cast<to={0}>(x) c = Cast<to={0}>(k) {1} y = Cast<to=1>(r)"
    return [load(template.format(to, body), constants=f"float k={{{factor}}}") for to in (1, 10)]


def relative_error(expected, actual):
    return np.linalg.norm(actual.astype("d") - expected) / np.linalg.norm(expected)


def test_the_tolerance_fits_the_narrower_type():
    wide, narrow = with_float16_version("a = Mul(h, c) r = Sub(a, h)", 1.7)
    found = og.compare(wide, narrow)
    assert found.same and "only one model uses float16" in str(found)
    assert og.compare(narrow, wide, {"x": X}).same
    assert not og.compare(wide, narrow, {"x": X}, tolerance=1e-5).same
    _, wrong = with_float16_version("a = Mul(h, c) r = Sub(a, h)", 1.8)
    assert og.compare(wide, wrong, {"x": X}).verdict == "different"


def test_an_output_without_float16_keeps_the_usual_tolerance():
    text = "(float[N,M] x) => (float[N,M] y, float[N,M] z) <float k={%s}> {h=Cast<to=%d>(x) y=Cast<to=1>(h) z=Mul(x,k)}"
    found = og.compare(og.load(parse(text % (1.0, 1))), og.load(parse(text % (1.005, 10))), {"x": X})
    assert [output.is_tolerated for output in found.trials[0].outputs] == [True, False]


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("io", ["float16", "double"])
def test_inputs_and_outputs_of_another_float_type_are_compared(io, runtime):
    found = og.compare(load("y = Tanh(x)"), load("y = Tanh(x)", io), {"x": X}, runtime=runtime, layers=True)
    assert found.trials[0].passed and len(found.interface) == 2
    assert [layer.tensor for layer in found.layers] == ["x", "y"] and not found.layers.jumps


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_an_overflow_is_found_at_the_node_that_creates_it(runtime):
    wide, narrow = with_float16_version("a = Mul(h, c) q = Mul(a, a) r = Sqrt(q)", 300)
    assert np.isfinite(run_ort(narrow, {"x": X})[0]).all()  # By itself, ONNX Runtime hides it.
    found = og.compare(wide, narrow, {"x": X}, runtime=runtime, layers=True)
    (jump,) = found.layers.jumps
    assert found.first.tensor == jump.tensor == "q" and jump.creates_error
    assert jump.note == f"{(np.abs(X * 300) > 256).sum()} of 128 elements became infinite"
    root = next(layer for layer in found.layers if layer.tensor == "r")
    assert root.inherited == math.inf and root.created < 1e-3


def test_onnxruntime_rounds_in_subgraphs_too():
    branch = "g () => (r) { q = Mul(a, a) r = Sqrt(q) }"
    then, otherwise = branch.replace("(r) { q", "(t) { q").replace("r =", "t ="), "g () => (e) { e = Abs(a) }"
    body = f"a = Mul(h, c) on = Equal(k, k) r = If<then_branch={then}, else_branch={otherwise}>(on)"
    found = og.compare(*with_float16_version(body, 300), {"x": X}, runtime="onnxruntime", layers=True)
    assert found.verdict == "different" and found.layers.jumps[0].op == "If"


def test_a_node_that_magnifies_an_error_does_not_create_it():
    found = og.compare(*with_float16_version("a = Mul(h, c) r = Sin(a)", 1000), {"x": X}, layers=True)
    (jump,) = found.layers.jumps
    angles = (X.astype("e") * np.float16(1000)).astype("f")
    assert jump.tensor == "r" and not jump.creates_error and jump.created < 1e-3
    assert jump.input_error == pytest.approx(relative_error(X * 1000, angles))
    assert jump.inherited == pytest.approx(relative_error(np.sin(X * 1000), np.sin(angles)))


def test_the_fill_value_of_a_mask_is_no_error():
    body = "z = Sub(h, h) off = Less(h, z) m = Where(off, c, h) r = Softmax(m)"
    found = og.compare(*with_float16_version(body, -3e38), {"x": X}, layers=True)
    assert found.same and max(max(layer.error, layer.created) for layer in found.layers) < 1e-3


@pytest.mark.parametrize(
    "body",
    [
        "r = MatMul(x, w) q = QuantizeLinear(r, s, z) d = DequantizeLinear(q, s, z)",
        "f = MatMul(x, w) r = QuantizeLinear(f, s, z) d = DequantizeLinear(r, s, z)",
        "f = MatMul(x, w) p_quantized = QuantizeLinear(f, s, z) d = DequantizeLinear(p_quantized, s, z)",
    ],
)
def test_a_quantised_tensor_is_compared_by_the_numbers_that_it_stands_for(body):
    constants = "float[2,2] w={1,0,0,1}, float s={0.05}, int8 z={-128}"
    original = load("p = MatMul(x, w) r = Relu(p) y = Neg(r)", constants=constants)
    quantised = load(f"{body} y = Neg(d)", constants=constants)
    x = X.reshape(-1, 2)
    found = og.compare(original, quantised, {"x": x}, layers=True)
    _, relu, negation = found.layers
    expected = pytest.approx(relative_error(np.maximum(x, 0), np.round(np.maximum(x, 0) / 0.05) * 0.05), rel=1e-3)
    assert (relu.tensor, relu.dtype, relu.created, relu.inherited) == ("r", "int8", expected, 0)
    assert (negation.created, negation.inherited) == (0, expected)
    assert found.first.tensor == "y"


def test_the_layers_end_where_the_second_model_fails():
    constants = "int64[2] shape={-1,7}"
    first, second = (load(f"a = Neg(x) y = {last}", constants=constants) for last in ("Abs(a)", "Reshape(a, shape)"))
    layers = og.compare(first, second, {"x": X}, layers=True).layers
    assert [layer.tensor for layer in layers] == ["x", "a"] and "Reshape" in layers.failure


def test_the_evaluator_sums_in_float32_within_a_float16_node():
    ones, zeros = np.ones(70_000, "e"), np.zeros(70_000, np.int64)
    scatter = og.ops.ScatterElements(reduction="add").compute(np.zeros(1, "e"), zeros[:4096], ones[:4096])
    assert scatter.dtype == np.float16 and scatter.tolist() == [4096]
    (loss,) = og.ops.NegativeLogLikelihoodLoss().compute(-ones[:, None], zeros, ones[:1])
    assert loss.dtype == np.float16 and loss == 1
