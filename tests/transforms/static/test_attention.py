"""Attention and rotary embeddings, whether standard or ONNX Runtime's own, see only the real keys."""

import numpy as np
import pytest

from tests.support import parse
from tests.transforms.static.support import check_static, random_feeds

MICROSOFT = ', "com.microsoft": 1'


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", ["bool", "float"])
def test_attention_with_a_cache(causal, mask):
    def feeds(model, sizes, rng):
        result = random_feeds(model, sizes, rng)
        result["columns"][:, 0] = 1  # Each query sees a key.
        return result

    text = f"""(float[N, T, 8] q, float[N, T, 4] k, {mask}[T, 5] columns, float[N, 1, P, 4] past)
        => (float[?, ?, ?] y, float[?, ?, ?, ?] keys, float[?, ?, ?, ?] values)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        p = Shape <start = 2, end = 3> (past) t = Shape <start = 1, end = 2> (q) total = Add(p, t)
        mask = Slice(columns, zero, total, one)
        y, keys, values = Attention <q_num_heads = 2, kv_num_heads = 1, is_causal = {causal}>
            (q, k, k, mask, past, past) }}"""
    check_static(text, {"N": (1, 2), "T": (1, 3), "P": (1, 2)}, opset=23, make_feeds=feeds)


def test_cross_attention_with_scores():
    text = """(float[1, 2, T, 4] q, float[1, 2, S, 4] k) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] scores) {
        y, keys, values, scores = Attention <qk_matmul_output_mode = 3> (q, k, k) }"""
    check_static(text, {"T": (1, 3), "S": (1, 3)}, opset=23)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    text = f"""(float[N, 2, T, 4] x, float[4, 2] cos, float[4, 2] sin, int64[N, T] at) => (float[?, ?, ?, ?] y) {{
        y = RotaryEmbedding <interleaved = {interleaved}> (x, cos, sin, at) }}"""
    check_static(text, {"N": (1, 2), "T": (1, 4)}, opset=23)


@pytest.mark.parametrize(
    "call",
    [
        "Attention <num_heads = 2> (x, w, bias, mask)",
        "Attention <num_heads = 2, unidirectional = 1> (x, w, bias)",
        "MultiHeadAttention <num_heads = 2> (x, x, x, bias, mask)",
    ],
)
def test_onnx_runtimes_attention(call):
    text = f"""(float[N, T, 4] x, float[4, 12] w, float[12] bias, int32[N, T] mask) => (float[N, T, 4] y) {{
        y = com.microsoft.{call} }}"""

    def feeds(model, sizes, rng):
        result = random_feeds(model, sizes, rng)
        result["mask"][:, 0] = 1
        return result

    check_static(parse(text, 17, domains=MICROSOFT), {"N": (1, 2), "T": (1, 3)}, make_feeds=feeds)


def group_query_model(attributes, is_packed, further_inputs):
    """The total length comes from a shape, as in exported language models."""
    query, keys = ("float[N, T, 128] q", '"", ""') if is_packed else ("float[N, T, 64] q, float[N, T, 32] k", "k, k")
    text = f"""({query}, float[N, 2, P, 16] past, int32[N] last, float[1, 4, T, 5] columns, float[9, 8] cos,
        float[9, 8] sin, int64[N, T] at) => (float[N, T, 64] y, float[N, 2, ?, 16] keys, float[N, 2, ?, 16] values)
        <int64[1] zero = {{0}}, int64[1] three = {{3}}> {{
        p = Shape <start = 2, end = 3> (past) t = Shape <start = 1, end = 2> (q) length = Add(p, t)
        total = Cast <to = 6> (length) bias = Slice(columns, zero, length, three)
        y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2{attributes}>
            (q, {keys}, past, past, last, total{further_inputs}) }}"""
    return parse(text, 18, domains=MICROSOFT)


@pytest.mark.parametrize(
    ("attributes", "is_packed", "further_inputs"),
    [
        (", local_window_size = 2, softcap = 3.0", False, ""),
        (", do_rotary = 1, scale = 0.2", True, ", cos, sin"),
        (", do_rotary = 1, rotary_interleaved = 1", False, ", cos, sin, at, bias"),
    ],
)
def test_group_query_attention(attributes, is_packed, further_inputs):
    def feeds(model, sizes, rng):
        return random_feeds(model, sizes, rng) | {"last": np.int32([sizes["P"] + sizes["T"] - 1])}

    model = group_query_model(attributes, is_packed, further_inputs)
    check_static(model, {"N": 1, "T": (1, 3), "P": (0, 2)}, make_feeds=feeds)


@pytest.mark.parametrize("bounds", [{"T": 1, "P": (1, 3)}, {"T": (1, 3), "P": 0}])
def test_group_query_attention_with_samples_of_different_lengths(bounds):
    def feeds(model, sizes, rng):
        last = rng.integers(0, sizes["P"] + sizes["T"], sizes["N"]).astype(np.int32)
        return random_feeds(model, sizes, rng) | {"last": last}

    check_static(group_query_model(", do_rotary = 1", True, ", cos, sin"), {"N": (1, 3), **bounds}, make_feeds=feeds)
