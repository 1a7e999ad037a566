"""These tests compare the shape rules, kernels and costs of single contrib ops with ONNX Runtime.

A `Sample` describes one node: its op, input arrays, attributes and outputs.
"""

import numpy as np
import onnx
import pytest
from onnx import helper

import opgraph as og
from opgraph import ops
from opgraph.formats.onnx.contrib.table import CONTRIB_OPS
from opgraph.formats.onnx.tensors import dtype_code, tensor_proto
from tests.fuzzing.runtime_samples import MICROSOFT, SAMPLES, Sample, floats, quantized, scale, uint8s
from tests.support import assert_same, run_ort


def model_of(sample):
    """Return a model of one node, and its feed. The first input is fed, and the others are constants."""
    names = ["" if x is None else f"x{index}" for index, x in enumerate(sample.inputs)]
    wanted = sample.outputs if isinstance(sample.outputs, list) else [True] * sample.outputs
    results = [f"y{index}" if is_wanted else "" for index, is_wanted in enumerate(wanted)]
    node = helper.make_node(sample.op, names, results, domain=sample.domain, **sample.attributes)
    first, *others = sample.inputs
    info = helper.make_tensor_value_info("x0", dtype_code(og.ElementType(first.dtype)), first.shape)
    constants = [tensor_proto(np.asarray(x), name) for name, x in zip(names[1:], others) if name]
    graph = helper.make_graph([node], "g", [info], [onnx.ValueInfoProto(name=x) for x in results if x], constants)
    imports = [helper.make_opsetid(*entry) for entry in {"": 21, sample.domain or MICROSOFT: 1}.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), {"x0": first}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.op)
def test_against_the_runtime(sample):
    model, feed = model_of(sample)
    if sample.op == "GatherBlockQuantized":  # The runtime cannot be fed a 4-bit input.
        model.graph.initializer.append(tensor_proto(feed.pop("x0"), model.graph.input.pop().name))
    graph, expected = og.load(model), run_ort(model, feed)
    assert [value.shape for value in graph.outputs] == [list(array.shape) for array in expected]
    for actual_array, expected_array in zip(og.evaluate(graph, feed).values(), expected, strict=True):
        assert actual_array.dtype == expected_array.dtype
        tolerance = 1 if expected_array.itemsize == 1 else 1e-4
        np.testing.assert_allclose(actual_array.astype(float), expected_array.astype(float), 1e-3, tolerance)
    assert og.valid_sizes(graph).accepts({}) is not False


def test_scales_that_the_runtime_refuses():
    sample = Sample("QLinearGlobalAveragePool", [*quantized(2, 3, 4, 5), np.array(-0.5, "f"), np.array(0, np.uint8)])
    assert og.valid_sizes(og.load(model_of(sample)[0])).accepts({}) is None


def nhwc(build):
    """Wrap a function that builds nodes on NCHW images, so that its first input and its result are NHWC."""
    return lambda x, *others: build(x.transpose(0, 3, 1, 2), *others).transpose(0, 2, 3, 1)


def silu(x):
    """Build the activation x * sigmoid(x)."""
    return x * ops.Sigmoid()(x)


GROUP_NORM = ops.GroupNormalization(num_groups=2)
IMAGE, TOKENS, VECTORS = floats(2, 3, 5, 4), floats(2, 3, 8), [floats(4), floats(4)]
# The runtime has no CPU kernel for these ops. Each comes with the nodes that the runtime's tools fuse into it.
WITHOUT_A_KERNEL = [
    (Sample("BiasAdd", [TOKENS, floats(8), floats(2, 3, 8)]), lambda x, b, s: x + b + s),
    (Sample("BiasSplitGelu", [TOKENS, floats(8)]), lambda x, b: (x + b)[..., :4] * ops.Gelu()((x + b)[..., 4:])),
    (
        Sample("GemmFastGelu", [TOKENS, floats(8, 3), floats(3)]),
        lambda x, w, b: ops.Gelu(approximate="tanh")(x @ w + b),
    ),
    (Sample("GroupNorm", [IMAGE, *VECTORS], {"groups": 2, "activation": 1}), lambda *xs: silu(nhwc(GROUP_NORM)(*xs))),
    (
        Sample("SkipGroupNorm", [IMAGE, *VECTORS, floats(2, 4), floats(4)], {"groups": 2, "activation": 0}),
        lambda x, g, b, skip, bias: nhwc(GROUP_NORM)(x + skip[:, None, None] + bias, g, b),
    ),
    (Sample("NhwcConv", [IMAGE, floats(6, 2, 3, 4)]), lambda x, w: nhwc(ops.Conv())(x, w.transpose(0, 3, 1, 2))),
    (
        Sample("NhwcFusedConv", [IMAGE, floats(6, 4, 2, 3)], {"activation": "Relu"}),
        lambda x, w: ops.Relu()(nhwc(ops.Conv())(x, w)),
    ),
    (
        Sample("QLinearReduceMean", [*quantized(3, 5), *quantized()[1:]], {"axes": [1], "keepdims": 0}),
        lambda x, s, z, *y: ops.QuantizeLinear()(
            ops.ReduceMean(keepdims=False)(ops.DequantizeLinear()(x, s, z), 1), *y
        ),
    ),
]


@pytest.mark.parametrize(("sample", "unfused"), WITHOUT_A_KERNEL, ids=[case[0].op for case in WITHOUT_A_KERNEL])
def test_against_the_unfused_nodes(sample, unfused):
    model, feed = model_of(sample)
    x = og.parameter("x0", feed["x0"].dtype, feed["x0"].shape)
    source = og.Graph([x], [unfused(x, *map(og.constant, sample.inputs[1:]))])
    graph = og.load(model)
    assert_same(og.evaluate(graph, feed), run_ort(source, feed))
    assert graph.outputs[0].shape == source.outputs[0].shape and og.cost(graph).macs == og.cost(source).macs


def test_every_op_is_tried():
    tried = {sample.op for sample in (*SAMPLES, *(case[0] for case in WITHOUT_A_KERNEL))}
    assert tried == {name for domain, name in CONTRIB_OPS if not domain.endswith("nchwc")}


@pytest.mark.parametrize(
    ("op", "macs"),
    [
        ("MatMulNBits", 2 * 3 * 40 * 6),
        ("MoE", 6 * 2 * (16 * 32 + 32 * 16)),
        ("QMoE", 6 * 2 * (64 * 32 + 32 * 32)),
        ("GroupQueryAttention", 2 * 4 * 2 * (4 * 4 * 16)),
        ("Attention", 15 * 16 * 48 + 2 * 3 * 2 * (5 * 5 * 8)),
    ],
)
def test_costs(op, macs):
    model, _ = model_of(first_sample(op))
    assert og.cost(og.load(model)).macs == macs


def first_sample(op):
    """Return the first entry of SAMPLES for an op."""
    return next(sample for sample in SAMPLES if sample.op == op)


def test_a_quantized_lstm_is_never_swapped_for_a_float_one(tmp_path):
    sample = first_sample("DynamicQuantizeLSTM")
    sample = sample._replace(inputs=[floats(3, 1, 5), *sample.inputs[1:]], outputs=[False, True])
    graph = og.load(model_of(sample)[0])
    assert og.cost(graph).macs == 3 * 16 * (5 + 4)
    with pytest.raises(og.errors.AdaptationError):
        og.make_batched(graph, axes={"x0": 1, "y1": 1})
    with pytest.raises(og.errors.FormatError):
        og.save(graph, tmp_path / "model.xml")


def test_int8_products_of_packed_weights_stay_so_in_a_batch():
    settings = {"K": 40, "N": 6, "block_size": 32, "accuracy_level": 4}
    model, feed = model_of(Sample("MatMulNBits", [floats(1, 3, 40), uint8s(6, 2, 16), scale(6, 2)], settings))
    graph = og.load(model)
    np.testing.assert_allclose(og.evaluate(graph, feed)["y0"], run_ort(model, feed)[0], 1e-4, 1e-5)
    x = floats(2, 3, 40)
    expected = np.concatenate([run_ort(model, {"x0": row[None]})[0] for row in x])
    np.testing.assert_allclose(run_ort(og.make_batched(graph), {"x0": x})[0], expected, 1e-5, 1e-6)
    assert "MatMulNBits" in {node.op.name for node in graph.nodes}
