"""Single nodes that are known to run, for every op: ONNX's conformance cases, and a table for the other ops."""

import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from opgraph.formats.onnx._microsoft import RULES
from opgraph.formats.onnx._versions import OPS
from tests.support import arrays, node_cases

MICROSOFT = "com.microsoft"


class Sample(NamedTuple):
    op: str
    inputs: list  # arrays; None for one that is left out
    attributes: dict = {}
    outputs: int = 1
    domain: str = MICROSOFT

    @property
    def key(self):
        return f"{self.domain}.{self.op}".lstrip(".")


@functools.cache
def registry():
    """Every op that has a rule of ours."""
    contrib = {name if name == "SimplifiedLayerNormalization" else f"{MICROSOFT}.{name}" for name in RULES}
    return sorted(OPS.keys() | contrib)


def _floats(*shape):
    return np.asarray(np.random.default_rng(0).integers(1, 9, shape) / 4, "f")


def _bytes(*shape):
    return np.ones(shape, np.uint8)


def _quantised(*shape):
    return [_bytes(*shape), _floats(), _bytes()]


def _written():
    f, q, result = _floats, _quantised, _quantised()[1:]
    tokens, cache, ids = f(3, 5, 16), f(3, 2, 4, 8), np.ones((3, 5), np.int32)
    heads, groups, window = {"num_heads": 2}, {"num_heads": 4, "kv_num_heads": 2}, {"kernel_shape": [2, 2]}
    grouped = [
        f(1, 3, 32),
        f(1, 3, 16),
        f(1, 3, 16),
        f(1, 2, 5, 8),
        f(1, 2, 5, 8),
        np.int32([7]),
        np.array(8, np.int32),
    ]
    tables = [_bytes(9, 16), _bytes(7, 16), None, _bytes(16), _bytes(16), None]
    ranges = [f(), f(), None, f(), f(), _bytes(), _bytes(), None, _bytes(), _bytes()]
    lstm = [f(3, 2, 5), _bytes(1, 5, 16), _bytes(1, 4, 16), *[None] * 5, f(1), _bytes(1), f(1), _bytes(1)]
    return [
        Sample("SimplifiedLayerNormalization", [tokens, f(16)], {"axis": -1}, domain=""),
        Sample("Mish", [f(2, 3)], domain=""),
        Sample("Erf", [f(2, 3)], domain=""),
        Sample("GlobalLpPool", [f(2, 3, 4, 5)], {"p": 2}, domain=""),
        Sample("MaxRoiPool", [f(2, 3, 4, 5), np.float32([[0, 0, 0, 2, 2]])], {"pooled_shape": [2, 2]}, domain=""),
        Sample("Multinomial", [f(2, 3)], {"sample_size": 4}, domain=""),
        *(Sample(op, [], {"shape": [2, 3]}, domain="") for op in ("RandomNormal", "RandomUniform")),
        *(Sample(op, [f(2, 3)], domain="") for op in ("RandomNormalLike", "RandomUniformLike")),
        *(Sample(op, [tokens]) for op in ("Gelu", "FastGelu", "QuickGelu")),
        *(Sample(op, [tokens, f(16)]) for op in ("BiasGelu", "FastGelu")),
        *(Sample(op, [*q(3, 5), *result]) for op in ("QLinearSigmoid", "QLinearLeakyRelu")),
        *(Sample(op, [*q(3, 5), *q(5), *result]) for op in ("QLinearAdd", "QLinearMul")),
        Sample("QLinearSoftmax", [*q(3, 5), *result], {"opset": 13, "axis": 1}),
        Sample("QLinearWhere", [np.ones((3, 1), bool), *q(3, 5), *q(5), *result]),
        Sample("QLinearConcat", [*result, *q(3, 5), *q(2, 5)], {"axis": 0}),
        Sample("QLinearAveragePool", [*q(2, 3, 4, 5), *result], window | {"channels_last": 0, "strides": [2, 1]}),
        Sample("QLinearGlobalAveragePool", [*q(2, 3, 4, 5), *result], {"channels_last": 1}),
        Sample("QLinearConv", [*q(2, 5, 6, 3), *q(4, 3, 2, 2), *result], {"channels_last": 1, "pads": [1, 0, 1, 0]}),
        Sample("QGemm", [*q(3, 5), *q(5, 4), None, *result], {"transB": 0}),
        Sample("QuantizeLinear", [f(3, 5), *result]),
        Sample("DequantizeLinear", q(3, 5)),
        Sample("RotaryEmbedding", [tokens, ids.astype(np.int64), f(9, 4), f(9, 4)]),
        Sample("RotaryEmbedding", [f(3, 2, 5, 8), np.int64([2]), f(9, 4), f(9, 4)]),
        Sample("SkipLayerNormalization", [tokens, tokens, f(16), f(16)]),
        Sample("SkipSimplifiedLayerNormalization", [tokens, f(1, 5, 16), f(16)]),
        Sample("EmbedLayerNormalization", [ids, None, f(9, 16), f(7, 16), None, f(16), f(16), ids], outputs=2),
        Sample("QEmbedLayerNormalization", [ids, None, *tables, *ranges], outputs=2),
        Sample("Attention", [tokens, f(16, 48), f(48), None, f(2, 3, 2, 4, 8)], heads, 2),
        Sample("Attention", [tokens, f(16, 24), f(24)], heads | {"qkv_hidden_sizes": [6, 6, 12]}),
        Sample("QAttention", [_bytes(3, 5, 16), _bytes(16, 48), f(48), f(), f()], heads),
        Sample("MultiHeadAttention", [tokens, tokens, tokens, None, None, None, cache, cache], heads, 3),
        Sample("MultiHeadAttention", [tokens, cache, cache], heads),
        Sample("GroupQueryAttention", grouped, groups, 3),
        Sample("MatMulNBits", [tokens, _bytes(7, 1, 8), f(7)], {"K": 16, "N": 7, "bits": 4, "block_size": 16}),
        Sample("FusedMatMul", [f(3, 2, 4), f(3, 5, 4)], {"transB": 1, "transA": 0, "transBatchA": 0}),
        Sample("FusedGemm", [f(3, 5), f(5, 4), f(4)], {"activation": "Relu", "transA": 0}),
        Sample("FusedConv", [f(2, 3, 5, 6), f(4, 3, 2, 2), f(4)], {"activation": "Relu", "strides": [1, 2]}),
        Sample("DynamicQuantizeMatMul", [tokens, _bytes(16, 4), f()]),
        Sample("MatMulIntegerToFloat", [_bytes(3, 5), _bytes(5, 4), f(), f()]),
        Sample("DynamicQuantizeLSTM", lstm, {"hidden_size": 4}, 3),
    ]


def _from_case(case):
    (node, *others), given = case.model.graph.node, arrays(case.data_sets[0][0])
    if others or node.domain or any(a.type == AttributeProto.GRAPH for a in node.attribute):
        return None
    if not all(isinstance(x, np.ndarray | np.generic) and x.dtype.isbuiltin == 1 and x.size < 2000 for x in given):
        return None
    values = dict(zip((info.name for info in case.model.graph.input), map(np.asarray, given)))
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    attributes = {name: value for name, value in attributes.items() if value != []}
    if attributes.get("to", 0) > TensorProto.UINT64 or attributes.get("output_dtype", 0) > TensorProto.UINT64:
        return None  # the runtime cannot hand the result to numpy
    return Sample(node.op_type, [values.get(name) for name in node.input], attributes, len(node.output), "")


@functools.cache
def samples():
    """Lists of samples, by the op's name in the registry."""
    found = defaultdict(list)
    for sample in filter(None, [*map(_from_case, node_cases().values()), *_written()]):
        found[sample.key].append(sample)
    return dict(found)
