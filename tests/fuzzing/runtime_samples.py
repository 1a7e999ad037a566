"""Samples of ONNX Runtime's own (contrib) ops: single nodes, with input arrays on which the runtime can run them.

These ops have no conformance cases, so the fuzzer and the tests of their kernels start from `SAMPLES`. All the arrays
come from one seeded generator, in the order in which the samples are listed.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np

MICROSOFT = "com.microsoft"


class Sample(NamedTuple):
    """One node, and the arrays for its inputs."""

    op: str
    inputs: list  # An array for each input, or None for one that is left out.
    attributes: dict = {}
    outputs: int | list = 1  # The number of outputs, or a list that says whether each is wanted.
    domain: str = MICROSOFT

    @property
    def key(self):
        """The op's name, after its domain unless that is the default."""
        return f"{self.domain}.{self.op}".lstrip(".")


rng = np.random.default_rng(0)


def floats(*shape):
    """Return a random float32 array."""
    return np.asarray(rng.standard_normal(shape) / 2, "f")


def uint8s(*shape, dtype=np.uint8):
    """Return a random array of bytes."""
    return np.asarray(rng.integers(0, 256, shape)).astype(dtype)


def scale(*shape):
    """Return random quantization scales."""
    return np.asarray(rng.uniform(0.01, 0.03, shape), "f")


def quantized(*shape, dtype=np.uint8):
    """Return the three inputs that stand for a quantized tensor: its data, scale and zero point."""
    return [uint8s(*shape, dtype=dtype), scale(), np.array(120 if dtype is np.uint8 else -3, dtype)]


def attention_samples():
    """Yield attention with each kind of mask and cache, and rotary embeddings."""
    x, heads, w, b = floats(3, 5, 16), {"num_heads": 2}, floats(16, 48), floats(48)
    lengths, cache = np.int32([5, 3, 1]), floats(3, 2, 4, 8)
    mask = (np.arange(5) < lengths[:, None]).astype(np.int32)
    for mask_index in None, lengths, mask, np.int32([5, 4, 3, 0, 1, 2]), np.int32(rng.random((3, 5, 5)) < 0.8):
        yield Sample("Attention", [x, w, b, mask_index], heads)
    yield Sample("Attention", [x, w, b, mask, None, floats(1, 2, 5, 5)], heads | {"unidirectional": 1, "scale": 0.2})
    yield Sample("Attention", [x, w, b, None, floats(2, 3, 2, 4, 8)], heads | {"unidirectional": 1}, 2)
    yield Sample("Attention", [x, floats(16, 24), floats(24)], heads | {"qkv_hidden_sizes": [6, 6, 12]})
    yield Sample(
        "QAttention",
        [uint8s(3, 5, 16), uint8s(16, 48), b, scale() / np.float32(4), scale(48) / 4, mask, uint8s(), uint8s(48)],
        heads,
    )
    yield Sample(
        "MultiHeadAttention", [x, floats(3, 5, 16), floats(3, 5, 12), floats(44), mask, floats(3, 1, 5, 5)], heads
    )
    yield Sample("MultiHeadAttention", [x, x, x, b, None, None, cache, -cache], heads | {"unidirectional": 1}, 3)
    yield Sample("MultiHeadAttention", [x, cache, -cache], heads)
    position_ids, tables = rng.integers(0, 9, (3, 5)), [floats(9, 4), floats(9, 4)]
    yield Sample("RotaryEmbedding", [x, position_ids, *tables])
    yield Sample("RotaryEmbedding", [floats(3, 2, 5, 8), np.int64([2]), *tables], {"interleaved": 1})
    yield Sample("RotaryEmbedding", [x, position_ids, floats(9, 2), floats(9, 2)], heads | {"rotary_embedding_dim": 4})


def group_query_samples():
    """Yield GroupQueryAttention on a prompt and on later tokens, with a cache that grows or is preallocated."""

    def sample(batch, steps, past, last_positions, more=(), total=None, packed=False, **attributes):
        new = [floats(batch, steps, 128), None, None] if packed else [floats(batch, steps, n) for n in (64, 32, 32)]
        caches = [floats(batch, 2, past, 16), floats(batch, 2, past, 16)]
        inputs = [*new, *caches, np.int32(last_positions), np.array(total or past + steps, np.int32), *more]
        return Sample("GroupQueryAttention", inputs, {"num_heads": 4, "kv_num_heads": 2} | attributes, 3)

    tables = [floats(12, 8), floats(12, 8)]
    yield sample(2, 4, 0, [3, 3])
    yield sample(2, 1, 5, [5, 2], tables, do_rotary=1, softcap=0.5)
    yield sample(1, 3, 5, [7], tables, packed=True, do_rotary=1, rotary_interleaved=1, scale=0.4)
    yield sample(1, 1, 9, [4], total=5)
    yield sample(1, 6, 0, [5], local_window_size=2, smooth_softmax=1)
    yield sample(1, 3, 5, [7], [*tables, np.int64([[2, 4, 6]]), floats(1, 4, 3, 8), floats(4)], do_rotary=1)


def norm_samples():
    """Yield the fused forms of layer normalization."""
    x, ids, vectors = floats(3, 5, 16), rng.integers(0, 7, (3, 5), np.int32), [floats(16), floats(16), floats(16)]
    mask, tables = np.int32(np.arange(5) < np.array([[5], [2], [1]])), [floats(9, 16), floats(7, 16), floats(2, 16)]
    yield Sample("SimplifiedLayerNormalization", [x, floats(16)], {"axis": -1}, [True, True], domain="")
    yield Sample("SimplifiedLayerNormalization", [x, floats(5, 16)], {"axis": 1}, [True, True], domain="")
    yield Sample("SkipLayerNormalization", [x, floats(3, 5, 16), *vectors], {}, [True, False, False, True])
    yield Sample("SkipSimplifiedLayerNormalization", [x, floats(5, 16), *vectors[:2]], {}, [True, False, False, True])
    yield Sample("EmbedLayerNormalization", [ids, ids % 2, *tables, *vectors[:2], mask, ids], outputs=3)
    yield Sample("EmbedLayerNormalization", [ids, None, *tables[:2], None, *vectors[:2], mask], outputs=2)
    steps = [
        uint8s(9, 16),
        uint8s(7, 16),
        uint8s(2, 16),
        uint8s(16),
        uint8s(16),
        mask,
        *(scale() for _ in range(5)),
        *(uint8s() for _ in range(5)),
    ]
    yield Sample("QEmbedLayerNormalization", [ids, ids % 2, *steps], outputs=2)


def product_samples():
    """Yield activations, fused matrix products and convolutions, and channels-last pooling."""
    x, image, window = floats(3, 5, 16), floats(2, 3, 6, 5), {"kernel_shape": [2, 2], "pads": [1, 0, 1, 0]}
    yield from (Sample(op, [x]) for op in ("Gelu", "FastGelu", "QuickGelu"))
    yield from (Sample(op, [x, floats(16)]) for op in ("BiasGelu", "FastGelu"))
    yield Sample(
        "FusedMatMul", [floats(4, 3, 2), floats(3, 5, 4)], {"transA": 1, "transBatchA": 1, "transB": 1, "alpha": 0.5}
    )
    yield Sample("TransposeMatMul", [floats(4, 2), floats(4, 5)], {"transA": 1})
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1, "beta": 2.0}
    yield Sample("FusedGemm", [floats(3, 5), floats(4, 5), floats(4)], leaky)
    for name, settings in ("Clip", [-0.2, 0.3]), ("HardSigmoid", [0.3, 0.4]), ("LeakyRelu", [0.2]):
        activation = {"activation": name, "activation_params": settings}
        yield Sample("FusedConv", [image, floats(4, 3, 2, 2), floats(4), floats(2, 4, 7, 4)], window | activation)
    yield Sample("NhwcMaxPool", [uint8s(2, 5, 6, 3)], window | {"strides": [2, 2], "ceil_mode": 1})


def quantized_samples():
    """Yield the ops on 8-bit tensors that have a scale and a zero point."""
    result = [np.array(0.05, "f"), np.array(100, np.uint8)]
    unit = [np.array(1 / 256, "f"), np.array(0, np.uint8)]
    yield Sample("QLinearSigmoid", [*quantized(3, 5), *unit])
    yield Sample("QLinearLeakyRelu", [*quantized(3, 5, dtype=np.int8)[:2], None, result[0], None], {"alpha": 0.2})
    yield from (Sample("QLinearSoftmax", [*quantized(2, 3, 5), *unit], {"opset": n, "axis": 1}) for n in (11, 13))
    yield from (Sample(op, [*quantized(3, 5), *quantized(5), *result]) for op in ("QLinearAdd", "QLinearMul"))
    yield Sample("QLinearWhere", [floats(3, 1) > 0, *quantized(3, 5), *quantized(5), *result])
    yield Sample("QLinearConcat", [*result, *quantized(3, 5), *quantized(2, 5)], {"axis": 0})
    window = {"kernel_shape": [2, 2], "pads": [1, 0, 1, 0], "count_include_pad": 1}
    yield Sample("QLinearAveragePool", [*quantized(2, 3, 4, 5), *result], window)
    yield Sample("QLinearGlobalAveragePool", [*quantized(2, 3, 4, 5), *result], {"channels_last": 1})
    yield Sample("QLinearConv", [*quantized(2, 5, 6, 3), *quantized(4, 3, 2, 2), *result], {"channels_last": 1})
    bias = rng.integers(-999, 999, 4, np.int32)
    yield Sample(
        "QGemm", [*quantized(3, 5), uint8s(4, 5), scale(4), uint8s(4), bias, *result], {"transB": 1, "alpha": 0.5}
    )
    yield Sample("QGemm", [*quantized(3, 5), *quantized(5, 4)])
    yield Sample("QuantizeLinear", [floats(3, 5), scale(3), uint8s(3)], {"axis": 0})
    yield Sample("DequantizeLinear", quantized(3, 5))
    yield Sample("DynamicQuantizeMatMul", [floats(2, 3, 5), uint8s(5, 4), scale(4), uint8s(4), floats(4)])
    yield Sample("MatMulIntegerToFloat", [uint8s(3, 5), uint8s(5, 4), scale(), scale(), uint8s(), uint8s(), floats(4)])
    weights = [uint8s(1, 5, 16), uint8s(1, 4, 16), floats(1, 32), *[None] * 4, *[scale(1) / 4, np.uint8([128])] * 2]
    yield Sample("DynamicQuantizeLSTM", [floats(3, 2, 5), *weights], {"hidden_size": 4}, 3)


def packed_samples():
    """Yield the ops whose weights are quantized in blocks, mostly with several to a byte."""
    x, sizes = floats(2, 3, 40), {"K": 40, "N": 6, "block_size": 16}
    yield Sample("MatMulNBits", [x, uint8s(6, 3, 8), scale(18)], sizes)
    yield Sample("MatMulNBits", [x, uint8s(6, 3, 8), scale(6, 3), uint8s(6, 2), None, floats(6)], sizes)
    yield Sample("MatMulNBits", [x, uint8s(6, 3, 8), scale(6, 3), floats(6, 3) + 8], sizes)
    yield Sample("MatMulNBits", [x, uint8s(6, 3, 4), scale(6, 3), uint8s(6, 1)], sizes | {"bits": 2})
    yield Sample("MatMulNBits", [x, uint8s(6, 3, 16), scale(6, 3) / 16], sizes | {"bits": 8})
    yield from (Sample("MatMulBnb4", [x, uint8s(120), scale(15)], sizes | {"quant_type": n}) for n in (0, 1))
    ids, int4 = np.array([[0, -1, 3]]), ml_dtypes.int4
    yield Sample("GatherBlockQuantized", [uint8s(5, 16), ids, scale(5, 2)], {"block_size": 16})
    yield Sample("GatherBlockQuantized", [uint8s(5, 24), ids, scale(5, 3), uint8s(5, 2)], {"block_size": 16})
    yield Sample("GatherBlockQuantized", [uint8s(5, 32), ids, scale(5, 2), uint8s(5, 2)], {"block_size": 16, "bits": 8})
    for settings, shape in ({}, (20, 3)), ({"gather_axis": 1}, (20, 3)), ({"quantize_axis": 0}, (2, 40)):
        data, zeros = (rng.integers(-8, 8, dims).astype(int4) for dims in ((20, 40), shape))
        yield Sample("GatherBlockQuantized", [data, ids, scale(*shape), zeros], settings | {"block_size": 16})


def expert_samples():
    """Yield mixtures of experts, with float and with quantized weights."""
    routed = [floats(2, 3, 32), floats(6, 4)]
    gated = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2, "activation_alpha": 1.7, "activation_beta": 1.0}
    for name in "relu", "gelu", "silu":
        weights = [floats(4, 16, 32), floats(4, 16), floats(4, 32, 16), floats(4, 32)]
        yield Sample("MoE", [*routed, *weights], {"activation_type": name, "k": 2})
    limited = gated | {"swiglu_limit": 0.8, "normalize_routing_weights": 1}
    yield Sample("MoE", [*routed, floats(4, 32, 32), floats(4, 32), floats(4, 32, 16), None], limited)
    yield Sample(
        "QMoE", [*routed, uint8s(4, 64, 16), scale(4, 64), floats(4, 64), uint8s(4, 32, 16), scale(4, 32)], limited
    )
    blocks = [
        uint8s(4, 64, 16),
        scale(4, 64, 2),
        None,
        uint8s(4, 32, 16),
        scale(4, 32, 2),
        *[None] * 4,
        uint8s(4, 64, 1),
        uint8s(4, 32, 1),
    ]
    yield Sample("QMoE", [*routed, *blocks], gated | {"block_size": 16})
    byte_weights = [uint8s(4, 64, 32), scale(4, 64) / 16, None, uint8s(4, 32, 32), scale(4, 32) / 16]
    yield Sample("QMoE", [*routed, *byte_weights], limited | {"expert_weight_bits": 8})


SAMPLES = [
    *attention_samples(),
    *group_query_samples(),
    *norm_samples(),
    *product_samples(),
    *quantized_samples(),
    *packed_samples(),
    *expert_samples(),
]
