"""Mixtures of experts: each token goes through the few that its router scores highest."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, at_least, divisible
from opgraph.dims.expr import product
from opgraph.errors import EvaluationError
from opgraph.formats.onnx.contrib.common import MaybeType, expect_shape
from opgraph.formats.onnx.contrib.registry import Attributes, kernel, macs, optional, required, rule
from opgraph.graph import Context
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import dims_from_rank
from opgraph.types import Array, TensorType

_QUANTISED = "QMoE"


class _Layer(NamedTuple):
    """One product of every expert. `weights` gives an expert's as `[outputs, inputs]`."""

    weights: Callable[[int], Array]
    bias: Array | None

    def __call__(self, expert: int, x: Array) -> Array:
        y = x @ self.weights(expert).T
        return y if self.bias is None else y + self.bias[expert]


def _weight_places(a: Attributes) -> tuple[int, ...]:
    """Of the three products, among the inputs after the router's."""
    return (0, 3, 6) if a.op_type == _QUANTISED else (0, 2, 4)


def _bits(a: Attributes, layer: int) -> int:
    return a.count(f"fc{layer + 1}_expert_weight_bits", a.count("expert_weight_bits", 4))


def _is_supported(a: Attributes) -> bool:
    if a.flag("use_sparse_mixer") or a.flag("swiglu_limit_after_activation"):
        return False
    is_plain = a.text("quant_type", "int") == "int" and a.integer("weights_prepacked", -1) < 1
    return is_plain and all(_bits(a, layer) in (2, 4, 8) for layer in range(3))


@rule("MoE", _QUANTISED)
def _type(ctx: Context, a: Attributes, x: TensorType, scores: TensorType, *rest: MaybeType) -> TensorType:
    first, second, third = (optional(rest, at) for at in _weight_places(a))
    is_known = all(each is None or each.known_dims is not None for each in (x, scores, *rest))
    if not is_known or first is None or second is None or not first.rank == second.rank == 3 or x.rank not in (2, 3):
        ctx.doubt("it is not known for such inputs")
        return x.like()
    if third is not None or not _is_supported(a) or any(rest[11:]) or a.integer("swiglu_fusion", 0) not in (0, 1):
        ctx.doubt("ONNX Runtime takes this form only on a GPU")
    a.flag("normalize_routing_weights")  # which raises if it is unclear
    if a.number("swiglu_limit", 0.0) < 0 or _bits(a, 2) != _bits(a, 0):
        ctx.doubt("swiglu_limit must not be negative, and the first and third weights must have the same bits")
    (experts, rows, _), width = first.dims, x.dims[-1]
    is_gated = a.text("activation_type", "relu") == "swiglu"
    if is_gated != (a.integer("swiglu_fusion", 0) == 1):
        ctx.doubt("swiglu goes with swiglu_fusion=1")
    expect_shape(ctx, scores, product(x.dims[:-1]), experts)
    ctx.expect(at_least(experts, a.count("k", 1)), "there must be k experts", Strength.MAYBE)
    ctx.expect(divisible(rows, 1 + is_gated) & at_least(rows, 1), "the gates must come in pairs", Strength.MAYBE)
    for layer, (outputs, inputs) in enumerate([(rows, width), (width, rows // (1 + is_gated))]):
        _expect_layer(ctx, a, rest, layer, [experts, outputs, inputs])
    return x.like()


def _expect_layer(ctx: Context, a: Attributes, rest: Sequence[MaybeType], layer: int, dims: list[Dim]) -> None:
    at, (experts, outputs, inputs) = _weight_places(a)[layer], dims
    if a.op_type != _QUANTISED:
        expect_shape(ctx, rest[at], *dims)
        return expect_shape(ctx, optional(rest, at + 1), experts, outputs)
    per_byte, block = max(8 // _bits(a, layer), 1), a.integer("block_size", 0)
    if optional(rest, at + 1) is None or block < 0 or 0 < block < 16 or block.bit_count() > 1:
        return ctx.doubt("it needs scales, and blocks of a power of 2 from 16 on")
    ctx.expect(divisible(inputs, block or per_byte), "the weights must fill their blocks", Strength.MAYBE)
    scales = [experts, outputs, inputs // block] if block else [experts, outputs]
    expect_shape(ctx, rest[at], experts, outputs, inputs // per_byte)
    expect_shape(ctx, rest[at + 1], *scales)
    expect_shape(ctx, optional(rest, at + 2), experts, outputs)
    return expect_shape(ctx, optional(rest, 9 + layer), *scales[:-1], (scales[-1] + per_byte - 1) // per_byte)


@macs("MoE", _QUANTISED)
def _macs(a: Attributes, outputs: Sequence[TensorType], x: TensorType, scores: TensorType, *rest: MaybeType) -> Dim:
    """Each product has the tokens' width on one side."""
    first, _, third = (optional(rest, at) for at in _weight_places(a))
    rows = dims_from_rank(required([first], 0, "the first weights"), 2)[1]
    inner = rows // 2 if a.integer("swiglu_fusion", 0) else rows
    return x.size * a.count("k", 1) * (rows + inner + (0 if third is None else inner))


def _numbers(data: Array, bits: int) -> Array:
    parts = data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
    return parts.reshape(*data.shape[:-1], -1).astype(np.float32)


def _layer(a: Attributes, rest: Sequence[Array | None], layer: int) -> _Layer | None:
    at = _weight_places(a)[layer]
    if (weights := optional(rest, at)) is None:
        return None
    if a.op_type != _QUANTISED:
        return _Layer(lambda expert: weights[expert].astype(np.float32), optional(rest, at + 1))
    scales, zeros, bits = required(rest, at + 1, "the scales"), optional(rest, 9 + layer), _bits(a, layer)

    def real(expert: int) -> Array:
        scale = scales[expert].astype(np.float32)
        zero = np.full_like(scale, 2 ** (bits - 1)) if zeros is None else _numbers(zeros[expert], bits)
        scale, zero = (each[..., : scale.shape[-1]].reshape(len(scale), -1, 1) for each in (scale, zero))
        steps = _numbers(weights[expert], bits).reshape(*scale.shape[:2], -1)
        return ((steps - zero) * scale).reshape(len(scale), -1)

    return _Layer(real, optional(rest, at + 2))


def _activated(a: Attributes, y: Array, linear: Array | None) -> Array:
    name, fusion, sigmoid = a.text("activation_type", "relu"), a.integer("swiglu_fusion", 0), ops.Sigmoid().compute
    if fusion:
        y, linear = (y[:, ::2], y[:, 1::2]) if fusion == 1 else np.split(y, 2, 1)
    if name == "swiglu" and linear is not None:
        limit = a.number("swiglu_limit", math.inf)
        gate = np.minimum(y, limit)
        return (
            gate
            * sigmoid(gate * a.number("activation_alpha", 1.0))
            * (linear.clip(-limit, limit) + a.number("activation_beta", 0.0))
        )
    gelu = ops.Gelu(approximate="tanh").compute
    functions: dict[str, Callable[[Array], Array]] = {
        "relu": lambda x: np.maximum(x, 0),
        "relu2": lambda x: np.maximum(x, 0) ** 2,
        "silu": lambda x: x * sigmoid(x),
        "identity": lambda x: x,
        "gelu": gelu,
        "geglu": gelu,
    }
    if name not in functions:
        raise EvaluationError(f"the activation {name!r} is not known for these inputs")
    return functions[name](y) if linear is None else functions[name](y) * linear


@kernel("MoE", _QUANTISED)
def _compute(a: Attributes, x: Array, scores: Array, *rest: Array | None) -> Array:
    first, second, third = (_layer(a, rest, layer) for layer in range(3))
    if not _is_supported(a) or first is None or second is None:
        raise EvaluationError("only integer weights in the plain layout, and the plain router, can be evaluated")
    tokens, scores = x.reshape(-1, x.shape[-1]).astype(np.float32), scores.astype(np.float32)
    # Of experts with equal scores, the runtime takes the last.
    chosen = np.argsort(scores, 1, "stable")[:, ::-1][:, : a.count("k", 1)]
    given = optional(rest, 12)
    shares = np.take_along_axis(ops.Softmax().compute(scores) if given is None else given.astype(np.float32), chosen, 1)
    if a.flag("normalize_routing_weights") or (a.op_type == _QUANTISED and given is None):
        shares = shares / shares.sum(1, keepdims=True)
    result = np.zeros_like(tokens)
    for expert in np.unique(chosen).tolist():
        rows, rank = np.nonzero(chosen == expert)
        inner = _activated(a, first(expert, tokens[rows]), third and third(expert, tokens[rows]))
        result[rows] += shares[rows, rank, None] * second(expert, inner)
    return result.reshape(x.shape).astype(x.dtype)
