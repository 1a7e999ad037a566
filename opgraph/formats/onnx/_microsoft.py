"""Shape rules for the ops that ONNX Runtime's optimiser and quantiser leave in a model."""

from collections.abc import Callable, Sequence

from ... import ops
from ...dims import Dim, at_least
from ...errors import ArityError, InvalidAttributeError
from ...graph import Context
from ...ops import dims_from_rank, head_dims, matmul_dims
from ...types import ElementType, Tensor, TensorType
from ._contrib import RULES, Attributes, rule

_Maybe = TensorType | None
_WINDOW = ("kernel_shape", "strides", "dilations", "pads", "auto_pad", "group", "ceil_mode")


def has_rule(domain: str, op_type: str) -> bool:
    return op_type in RULES and domain == ("" if op_type == "SimplifiedLayerNormalization" else "com.microsoft")


def _required(inputs: Sequence[_Maybe], at: int, what: str) -> TensorType:
    if at >= len(inputs) or (found := inputs[at]) is None:
        raise ArityError(f"{what} is required, but is absent")
    return found


def _optional(inputs: Sequence[_Maybe], at: int) -> _Maybe:
    return inputs[at] if at < len(inputs) else None


def _channels_first(a: Attributes, x: TensorType, infer: Callable[[TensorType], TensorType]) -> TensorType:
    if not a.flag("channels_last"):
        return infer(x)
    batch, *sizes, channels = dims_from_rank(x, 2)
    y = infer(x.like([batch, channels, *sizes]))
    return y.like([y.dims[0], *y.dims[2:], y.dims[1]])


@rule("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "BiasAdd")
def _same(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    return x.like()


@rule("RotaryEmbedding")
def _rotary(ctx: Context, a: Attributes, x: TensorType, positions: TensorType, cos: TensorType) -> TensorType:
    if cos.known_dims and positions.known_dims is not None:
        rows, steps = cos.dims[0], dims_from_rank(x, 3)[-2]
        if not a.flag("is_packed_batching"):
            ctx.require(at_least(rows, steps), f"the rotary cache has only {rows} rows")
        ctx.require_range(positions, 0, rows - 1, "the positions")
    return x.like()


@rule("SimplifiedLayerNormalization")
def _simplified_norm(ctx: Context, a: Attributes, x: TensorType, scale: TensorType) -> list[TensorType]:
    axis = ctx.axis(a.integer("axis", -1), x.rank)
    return [scale.like(x.dims), x.like([*x.dims[:axis], *[1] * (x.rank - axis)], ElementType.FLOAT32)]


@rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(ctx: Context, a: Attributes, x: TensorType, skip: TensorType) -> list[TensorType]:
    ctx.broadcast_to(skip.dims[-2:], x.dims, "the skip input")  # the runtime repeats a shorter batch
    return [x.like(), *[x.like([*x.dims[:-1], 1], ElementType.FLOAT32)] * 2, x.like()]


@rule("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _embed_norm(
    ctx: Context, a: Attributes, ids: TensorType, segments: _Maybe, words: TensorType, places: TensorType, *rest: _Maybe
) -> list[TensorType]:
    batch, steps = ctx.dims(ids, 2, "the token ids")
    positions = _optional(rest, 4) if words.dtype.is_float else None
    if positions is None:
        rows = dims_from_rank(places, 1, "the position embeddings")[0]
        ctx.require(at_least(rows, steps), f"there are only {rows} position embeddings")
    width = dims_from_rank(words, 2, "the word embeddings")[1]
    result = words.like([batch, steps, width], None if words.dtype.is_float else ElementType.FLOAT32)
    return [result, ids.like([batch], ElementType.INT32), result]


def _packed_attention(ctx: Context, a: Attributes, x: TensorType, w: TensorType, past: _Maybe) -> list[TensorType]:
    (batch, steps, _), heads, widths = ctx.dims(x, 3), a.count("num_heads"), a.integers("qkv_hidden_sizes")
    if len(widths) not in (0, 3):
        raise InvalidAttributeError(f"qkv_hidden_sizes must have 3 values, found {list(widths)}")
    width = widths[2] if widths else dims_from_rank(w, 2, "the weights")[1] // 3
    total = steps
    if past is not None:
        total = dims_from_rank(past, 5, "the past state")[3] + (0 if a.flag("past_present_share_buffer") else steps)
    return [x.like([batch, steps, width]), x.like([2, batch, heads, total, width // heads])]


@rule("Attention")
def _attention(ctx: Context, a: Attributes, x: TensorType, weights: TensorType, *rest: _Maybe) -> list[TensorType]:
    return _packed_attention(ctx, a, x, weights, _optional(rest, 2))


@rule("QAttention")
def _quantised_attention(
    ctx: Context, a: Attributes, x: TensorType, weights: TensorType, bias: TensorType, *rest: _Maybe
) -> list[TensorType]:
    return _packed_attention(ctx, a, x.like(dtype=bias.dtype), weights, _optional(rest, 5))


@rule("MultiHeadAttention")
def _multi_head(ctx: Context, a: Attributes, q: TensorType, *rest: _Maybe) -> list[TensorType]:
    heads, past, is_shared = a.count("num_heads"), _optional(rest, 5), _optional(rest, 7) is not None
    batch, steps = dims_from_rank(q, 2, "the query")[:2]
    k = q if q.rank == 5 else _required(rest, 0, "the key")
    if k.rank == 5:  # packed as [batch, steps, heads, 2 or 3, size]
        return [q.like([batch, steps, heads * k.dims[4]])]
    keys, values = head_dims(ctx, k, heads), head_dims(ctx, _required(rest, 1, "the value"), heads)
    total = keys[2]
    if past is not None:
        total = dims_from_rank(past, 4, "the past keys")[2] + (0 if is_shared else keys[2])
    caches = [q.like([batch, heads, total, dims[3]]) for dims in (keys, values)]
    return [q.like([batch, steps, heads * values[3]]), *caches]


@rule("GroupQueryAttention")
def _group_query(ctx: Context, a: Attributes, q: TensorType, k: _Maybe, v: _Maybe, *rest: _Maybe) -> list[TensorType]:
    heads, groups = a.count("num_heads"), a.count("kv_num_heads")
    batch, steps, width = ctx.dims(q, 3, "the query")
    size = width // (heads if k is not None else heads + 2 * groups)
    length = _required(rest, 3, "the total length")
    # The cache may be a buffer longer than the sequence so far.
    total = ctx.sizes(length, "the total length")[0] if length.elements else ctx.data_size("total")
    if a.flag("do_rotary") and (cos := _optional(rest, 4)) is not None and cos.known_dims:
        ctx.require(at_least(cos.dims[0], total), f"the rotary cache has only {cos.dims[0]} rows")
    if a.flag("sliding_window_cache"):
        total = ctx.unknown("the cache slides")

    def present(past: _Maybe) -> TensorType:
        if past is None:
            return q.like([batch, groups, total, size])
        dims = dims_from_rank(past, 4, "a cache")
        return past.like([batch, groups, ctx.maximum(dims[2], total), dims[3]])

    return [q.like([batch, steps, heads * size]), present(rest[0]), present(rest[1])]


@rule("MatMulNBits")
def _matmul_bits(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    *outer, inner = dims_from_rank(x, 1)
    ctx.same(inner, a.count("K"), "the input's last size and K")
    return x.like([*outer, a.count("N")])


@rule("FusedMatMul")
def _fused_matmul(ctx: Context, a: Attributes, x: TensorType, y: TensorType) -> TensorType:
    def arranged(dims: tuple[Dim, ...], side: str) -> tuple[Dim, ...]:
        if a.flag(f"transBatch{side}") and len(dims) > 2:
            dims = (*dims[1:-1], dims[0], dims[-1])
        return (*dims[:-2], dims[-1], dims[-2]) if a.flag(f"trans{side}") and len(dims) > 1 else dims

    return x.like(matmul_dims(ctx, arranged(x.dims, "A"), arranged(y.dims, "B")))


@rule("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def _float_matmul(ctx: Context, a: Attributes, x: TensorType, y: TensorType, scale: TensorType) -> TensorType:
    return scale.like(matmul_dims(ctx, x.dims, y.dims))


@rule("FusedGemm")
def _fused_gemm(ctx: Context, a: Attributes, x: TensorType, y: TensorType) -> TensorType:
    return a.standard(ops.Gemm, "transA", "transB").infer(ctx, x, y.like(dtype=x.dtype))


@rule("QGemm")
def _quantised_gemm(ctx: Context, a: Attributes, x: TensorType, *rest: _Maybe) -> TensorType:
    product, zero = _fused_gemm(ctx, a, x, _required(rest, 2, "B")), _optional(rest, 7)
    return product.like(dtype=zero.dtype if zero else ElementType.FLOAT32)


@rule("FusedConv")
def _fused_conv(ctx: Context, a: Attributes, x: TensorType, w: TensorType) -> TensorType:
    return _channels_first(a, x, lambda x: a.standard(ops.Conv, *_WINDOW).infer(ctx, x, w.like(dtype=x.dtype)))


@rule("QLinearConv")
def _quantised_conv(ctx: Context, a: Attributes, x: TensorType, *rest: _Maybe) -> TensorType:
    result = _fused_conv(ctx, a, x, _required(rest, 2, "the weight"))
    return result.like(dtype=_required(rest, 6, "the output's zero point").dtype)


@rule("QLinearAdd", "QLinearMul")
def _quantised_binary(ctx: Context, a: Attributes, x: TensorType, *rest: _Maybe) -> TensorType:
    return x.like(ctx.broadcast(x.dims, _required(rest, 2, "B").dims))


@rule("QLinearWhere")
def _quantised_where(ctx: Context, a: Attributes, condition: TensorType, x: TensorType, *rest: _Maybe) -> TensorType:
    return x.like(ctx.broadcast(condition.dims, x.dims, _required(rest, 2, "Y").dims))


@rule("QLinearConcat")
def _quantised_concat(
    ctx: Context, a: Attributes, scale: _Maybe, zero: TensorType, first: TensorType, *rest: _Maybe
) -> TensorType:
    parts = [x.like(dtype=zero.dtype) for x in (first, *rest)[::3] if x]
    if any(0 in (x.known_dims or ()) for x in parts):  # the runtime skips such a part, whatever its other dims are
        return zero.like(None)
    return ops.Concat(axis=a.integer("axis")).infer(ctx, *parts)


@rule("QLinearAveragePool")
def _quantised_pool(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    return _channels_first(a, x, lambda x: a.standard(ops.AvgPool, *_WINDOW).infer(ctx, x))


@rule("QLinearGlobalAveragePool")
def _quantised_global_pool(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    return _channels_first(a, x, lambda x: ops.GlobalAveragePool().infer(ctx, x))


@rule("QLinearReduceMean")
def _quantised_mean(ctx: Context, a: Attributes, x: TensorType) -> TensorType:
    return ops.ReduceMean(keepdims=bool(a.integer("keepdims"))).infer(ctx, x, Tensor(a.integers("axes"), "int64").type)


@rule("QuantizeLinear")
def _quantise(ctx: Context, a: Attributes, x: TensorType, scale: TensorType, zero: _Maybe) -> TensorType:
    return ops.QuantizeLinear().infer(ctx, x, scale, zero)


@rule("DequantizeLinear")
def _dequantise(ctx: Context, a: Attributes, x: TensorType, scale: TensorType) -> TensorType:
    return x.like(dtype=scale.dtype)


@rule("DynamicQuantizeLSTM")
def _quantised_lstm(ctx: Context, a: Attributes, x: TensorType, w: TensorType) -> list[TensorType]:
    steps, batch, _features = ctx.dims(x, 3)
    state: list[Dim | int] = [dims_from_rank(w, 1, "W")[0], batch, a.count("hidden_size")]
    return [x.like([steps, *state]), x.like(state), x.like(state)]
