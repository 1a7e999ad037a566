"""Shape rules for the ops that ONNX Runtime's optimiser and quantiser leave in a model.

Each rule takes the node's attributes as a dict, since the runtime adds new ones with most releases.
"""

from collections.abc import Callable
from typing import Any

from onnx import NodeProto

from ... import ops
from ...dims import at_least
from ...errors import ArityError, InvalidAttributeError
from ...graph import Context, Op
from ...ops import Opaque, head_dims, matmul_dims, require_within, span_of
from ...types import ElementType, Tensor, TensorType, UnknownRankError
from ._functions import Definition
from ._nodes import recipe
from ._specs import NEWEST_OPSET, plain

_Rule = Callable[..., Any]
_RULES: dict[str, _Rule] = {}
_Attributes = dict[str, Any]


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def has_rule(domain: str, op_type: str) -> bool:
    return op_type in _RULES and domain == ("" if op_type == "SimplifiedLayerNormalization" else "com.microsoft")


class ContribOp(Opaque):
    """Has a shape rule, but no kernel."""

    payload: Definition

    def infer(self, ctx: Context, *inputs: Any) -> Any:
        attributes = {attribute.name: plain(attribute) for attribute in self.payload.node.attribute}
        declared = super().infer(ctx, *inputs)
        try:
            found = _RULES[self.op_type](ctx, attributes, *inputs, *[None] * 20)
        except UnknownRankError:
            return declared
        except KeyError as error:
            raise InvalidAttributeError(f"the attribute {error} is required") from None
        except (AttributeError, TypeError, IndexError, ZeroDivisionError):
            raise ArityError("a required input is absent, or an input or attribute is of the wrong kind") from None
        found = found if isinstance(found, list) else [found]
        return found + declared[len(found) :]


def _standard(kind: type[Op], attributes: _Attributes, *names: str) -> Any:
    return recipe(kind, _NO_NODE, {k: v for k, v in attributes.items() if k in names}, None, NEWEST_OPSET).op


_NO_NODE = NodeProto()
_WINDOW = ("kernel_shape", "strides", "dilations", "pads", "auto_pad", "group", "ceil_mode")


def _channels_first(a: _Attributes, x: TensorType, rule: Callable[[TensorType], TensorType]) -> TensorType:
    if not a.get("channels_last"):
        return rule(x)
    y = rule(x.like([x.dims[0], x.dims[-1], *x.dims[1:-1]]))
    return y.like([y.dims[0], *y.dims[2:], y.dims[1]])


@_rule("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "BiasAdd")
def _same(ctx: Context, a: _Attributes, x: TensorType, *_: Any) -> Any:
    return x.like()


@_rule("RotaryEmbedding")
def _rotary(ctx: Context, a: _Attributes, x: TensorType, positions: TensorType, cos: TensorType, *_: Any) -> Any:
    if cos.known_dims and positions.known_dims is not None:
        require_within(ctx, positions, span_of(positions), cos.dims[0])
    return x.like()


@_rule("SimplifiedLayerNormalization")
def _simplified_norm(ctx: Context, a: _Attributes, x: TensorType, scale: TensorType, *_: Any) -> Any:
    axis = ctx.axis(a.get("axis", -1), x.rank)
    return [scale.like(x.dims), x.like([*x.dims[:axis], *[1] * (x.rank - axis)], ElementType.FLOAT32)]


@_rule("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _skip_norm(ctx: Context, a: _Attributes, x: TensorType, skip: TensorType, *_: Any) -> Any:
    ctx.broadcast_to(skip.dims, x.dims, "the skip input")
    return [x.like(), *[x.like([*x.dims[:-1], 1], ElementType.FLOAT32)] * 2, x.like()]


@_rule("EmbedLayerNormalization", "QEmbedLayerNormalization")
def _embed_norm(
    ctx: Context, a: _Attributes, ids: TensorType, _: Any, words: TensorType, places: TensorType, *rest: Any
) -> Any:
    batch, steps = ctx.dims(ids, 2, "the token ids")
    if rest[4] is None or not words.dtype.is_float:
        ctx.require(at_least(places.dims[0], steps), f"there are only {places.dims[0]} position embeddings")
    result = words.like([batch, steps, words.dims[1]], None if words.dtype.is_float else ElementType.FLOAT32)
    return [result, ids.like([batch], ElementType.INT32), result]


def _packed_attention(ctx: Context, a: _Attributes, x: TensorType, weights: TensorType, past: Any) -> Any:
    batch, steps, _ = ctx.dims(x, 3)
    width = a["qkv_hidden_sizes"][2] if a.get("qkv_hidden_sizes") else weights.dims[1] // 3
    total = steps if past is None else past.dims[3] + (0 if a.get("past_present_share_buffer") else steps)
    return [x.like([batch, steps, width]), x.like([2, batch, a["num_heads"], total, width // a["num_heads"]])]


@_rule("Attention")
def _attention(ctx: Context, a: _Attributes, x: TensorType, weights: TensorType, *rest: Any) -> Any:
    return _packed_attention(ctx, a, x, weights, rest[2])


@_rule("QAttention")
def _quantised_attention(ctx: Context, a: _Attributes, x: TensorType, weights: TensorType, *rest: Any) -> Any:
    return _packed_attention(ctx, a, x.like(dtype=rest[0].dtype), weights, rest[6])


@_rule("MultiHeadAttention")
def _multi_head(ctx: Context, a: _Attributes, q: TensorType, k: Any, v: Any, *rest: Any) -> Any:
    heads, past, shared = a["num_heads"], rest[3], rest[5] is not None
    batch, steps = q.dims[:2]
    if q.rank == 5 or k.rank == 5:  # packed as [batch, steps, heads, 2 or 3, size]
        return [q.like([batch, steps, heads * (q if q.rank == 5 else k).dims[4]])]
    keys, values = head_dims(ctx, k, heads), head_dims(ctx, v, heads)
    total = keys[2] if past is None else past.dims[2] + (0 if shared else keys[2])
    caches = [q.like([batch, heads, total, dims[3]]) for dims in (keys, values)]
    return [q.like([batch, steps, heads * values[3]]), *caches]


@_rule("GroupQueryAttention")
def _group_query(
    ctx: Context, a: _Attributes, q: TensorType, k: Any, v: Any, past_k: Any, past_v: Any, *rest: Any
) -> Any:
    heads, groups = a["num_heads"], a["kv_num_heads"]
    batch, steps, width = ctx.dims(q, 3, "the query")
    size = width // (heads if k is not None else heads + 2 * groups)
    # The cache may be a buffer longer than the sequence so far.
    (total,) = ctx.sizes(rest[1], "the total length") if rest[1].elements else [ctx.data_size("total")]
    if a.get("sliding_window_cache"):
        total = ctx.unknown("the cache slides")
    caches = [
        q.like([batch, groups, total, size])
        if past is None
        else past.like([batch, groups, ctx.maximum(past.dims[2], total), past.dims[3]])
        for past in (past_k, past_v)
    ]
    return [q.like([batch, steps, heads * size]), *caches]


@_rule("MatMulNBits")
def _matmul_bits(ctx: Context, a: _Attributes, x: TensorType, *_: Any) -> Any:
    ctx.same(x.dims[-1], a["K"], "the input's last size and K")
    return x.like([*x.dims[:-1], a["N"]])


@_rule("FusedMatMul")
def _fused_matmul(ctx: Context, a: _Attributes, x: TensorType, y: TensorType, *_: Any) -> Any:
    def arranged(dims: Any, side: str) -> Any:
        if a.get(f"transBatch{side}") and len(dims) > 2:
            dims = (*dims[1:-1], dims[0], dims[-1])
        return (*dims[:-2], dims[-1], dims[-2]) if a.get(f"trans{side}") and len(dims) > 1 else dims

    return x.like(matmul_dims(ctx, arranged(x.dims, "A"), arranged(y.dims, "B")))


@_rule("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
def _float_matmul(ctx: Context, a: _Attributes, x: TensorType, y: TensorType, scale: TensorType, *_: Any) -> Any:
    return scale.like(matmul_dims(ctx, x.dims, y.dims))


@_rule("FusedGemm")
def _fused_gemm(ctx: Context, a: _Attributes, x: TensorType, y: TensorType, *_: Any) -> Any:
    return _standard(ops.Gemm, a, "transA", "transB").infer(ctx, x, y.like(dtype=x.dtype))


@_rule("QGemm")
def _quantised_gemm(ctx: Context, a: _Attributes, x: TensorType, *rest: Any) -> Any:
    return _fused_gemm(ctx, a, x, rest[2]).like(dtype=rest[7].dtype if rest[7] else ElementType.FLOAT32)


@_rule("FusedConv")
def _fused_conv(ctx: Context, a: _Attributes, x: TensorType, w: TensorType, *_: Any) -> Any:
    return _channels_first(a, x, lambda x: _standard(ops.Conv, a, *_WINDOW).infer(ctx, x, w.like(dtype=x.dtype)))


@_rule("QLinearConv")
def _quantised_conv(ctx: Context, a: _Attributes, x: TensorType, *rest: Any) -> Any:
    return _fused_conv(ctx, a, x, rest[2]).like(dtype=rest[6].dtype)


@_rule("QLinearAdd", "QLinearMul")
def _quantised_binary(ctx: Context, a: _Attributes, x: TensorType, *rest: Any) -> Any:
    return x.like(ctx.broadcast(x.dims, rest[2].dims))


@_rule("QLinearWhere")
def _quantised_where(ctx: Context, a: _Attributes, condition: TensorType, x: TensorType, *rest: Any) -> Any:
    return x.like(ctx.broadcast(condition.dims, x.dims, rest[2].dims))


@_rule("QLinearConcat")
def _quantised_concat(ctx: Context, a: _Attributes, scale: Any, zero: TensorType, *rest: Any) -> Any:
    return ops.Concat(axis=a["axis"]).infer(ctx, *(x.like(dtype=zero.dtype) for x in rest[::3] if x))


@_rule("QLinearAveragePool")
def _quantised_pool(ctx: Context, a: _Attributes, x: TensorType, *_: Any) -> Any:
    return _channels_first(a, x, lambda x: _standard(ops.AvgPool, a, *_WINDOW).infer(ctx, x))


@_rule("QLinearGlobalAveragePool")
def _quantised_global_pool(ctx: Context, a: _Attributes, x: TensorType, *_: Any) -> Any:
    return _channels_first(a, x, lambda x: ops.GlobalAveragePool().infer(ctx, x))


@_rule("QLinearReduceMean")
def _quantised_mean(ctx: Context, a: _Attributes, x: TensorType, *_: Any) -> Any:
    return ops.ReduceMean(keepdims=a["keepdims"]).infer(ctx, x, Tensor(a["axes"], "int64").type)


@_rule("QuantizeLinear")
def _quantise(ctx: Context, a: _Attributes, x: TensorType, scale: TensorType, zero: Any, *_: Any) -> Any:
    return ops.QuantizeLinear().infer(ctx, x, scale, zero)


@_rule("DequantizeLinear")
def _dequantise(ctx: Context, a: _Attributes, x: TensorType, scale: TensorType, *_: Any) -> Any:
    return x.like(dtype=scale.dtype)


@_rule("DynamicQuantizeLSTM")
def _quantised_lstm(ctx: Context, a: _Attributes, x: TensorType, w: TensorType, *_: Any) -> Any:
    steps, batch, _features = ctx.dims(x, 3)
    state = [w.dims[0], batch, a["hidden_size"]]
    return [x.like([steps, *state]), x.like(state), x.like(state)]
