"""Weights of a few bits each, with a scale for each block of them."""

from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.errors import InvalidAttributeError
from opgraph.formats.onnx.contrib.common import MaybeType, MaybeValue, expect_shape, plus
from opgraph.formats.onnx.contrib.registry import Attributes, approximate, body, links, macs, optional, rule
from opgraph.graph import Context, Link, Value, constant
from opgraph.graph.axes import identity_links_except
from opgraph.ops.common.checks import dims_from_rank
from opgraph.types import ElementType, TensorType

# The sixteen values of bitsandbytes' formats, by `quant_type`.
_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]
_CODES = {0: [*_FP4, *(-x for x in _FP4)], 1: _NF4}
_BITS = (2, 4, 8)


def unpacked(data: Value, bits: int, high_first: bool = False) -> Value:
    """The numbers in the bytes along the last axis."""
    if bits == 8:
        return data
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:: -1 if high_first else 1]
    parts = ops.BitShift(direction="RIGHT")(ops.Unsqueeze()(data, [-1]), shifts)
    return ops.Reshape()(ops.BitwiseAnd()(parts, 2**bits - 1), [*[0] * (len(data.shape) - 1), -1])


def _expect_block(ctx: Context, block: int) -> None:
    if block < 16 or block.bit_count() != 1:
        ctx.doubt("block_size must be a power of 2, and 16 or more")


@rule("MatMulNBits", "MatMulBnb4")
def _product_type(ctx: Context, a: Attributes, x: TensorType, w: MaybeType, *rest: MaybeType) -> TensorType:
    *outer, inner = dims_from_rank(x, 1)
    taken, given = ("K", "N") if a.flag("transB", True) else ("N", "K")
    ctx.same(inner, a.count(taken), f"the input's last size and {taken}")
    rows, columns, block = a.count("N"), a.count("K"), a.integer("block_size", 0)
    _expect_block(ctx, block)
    if a.op_type == "MatMulBnb4":
        expect_shape(ctx, w, (rows * columns + 1) // 2)
        expect_shape(ctx, optional(rest, 0), -(-rows * columns // max(block, 1)))
    else:
        expect_shape(ctx, w, rows, -(-columns // max(block, 1)), block * a.integer("bits", 4) // 8)
        expect_shape(ctx, optional(rest, 3), rows)
        zeros = optional(rest, 1)
        if a.integer("bits", 4) == 8 and zeros is not None and zeros.dtype.is_float:
            ctx.doubt("ONNX Runtime takes no float zero points for 8 bits")
        for parameter in filter(None, rest[:2]):
            expect_shape(ctx, parameter, *([rows, parameter.dims[1]] if parameter.rank == 2 else [parameter.size]))
    return x.like([*outer, a.count(given)])


@macs("MatMulNBits", "MatMulBnb4")
def _product_macs(a: Attributes, outputs: Sequence[TensorType], x: TensorType) -> Dim:
    return outputs[0].size * x.dims[-1]


@links("MatMulNBits", "MatMulBnb4")
def _product_links(a: Attributes, outputs: Sequence[TensorType], x: TensorType) -> list[Link]:
    return identity_links_except(x, -1)


def _may_quantise_input(a: Attributes, zeros: MaybeValue, groups: MaybeValue) -> bool:
    """An `accuracy_level` of 4 allows int8 products. The runtime has none for float zero points or for `g_idx`."""
    has_integer_zeros = zeros is None or zeros.dtype is ElementType.UINT8
    return a.integer("accuracy_level", 0) == 4 and has_integer_zeros and groups is None


@approximate("MatMulNBits")
def _is_product_approximate(
    a: Attributes, x: Value, w: Value, scales: Value, zeros: MaybeValue, groups: MaybeValue
) -> bool:
    """The runtime quantises the input only beside constant weights, and for 2 bits only on some processors."""
    if not _may_quantise_input(a, zeros, groups):
        return False
    has_constant_weights = all(each is None or each.tensor is not None for each in (w, scales, zeros))
    return a.integer("bits", 4) == 2 or not has_constant_weights


def _rounded_to_int8(x: Value, columns: int, block: int) -> Value:
    """The floats that `x` stands for once each block of its last axis is quantised symmetrically to int8."""
    outer, blocks = len(x.shape) - 1, -(-columns // block)
    if padding := blocks * block - columns:
        x = ops.Pad()(x, [*[0] * (2 * outer + 1), padding])
    x = ops.Reshape()(x, [*[0] * outer, blocks, block])
    greatest = ops.ReduceMax()(ops.Abs()(x), [-1])
    steps = ops.Round()(x * (127 / ops.Where()(greatest > 0, greatest, 1)))
    rounded = ops.Reshape()(steps * (greatest / 127), [*[0] * outer, blocks * block])
    return rounded[..., :columns] if padding else rounded


@body("MatMulNBits")
def _product(
    a: Attributes, x: Value, w: Value, scales: Value, zeros: MaybeValue, groups: MaybeValue, bias: MaybeValue
) -> Value | None:
    rows, columns, bits, block = a.count("N"), a.count("K"), a.integer("bits", 4), a.count("block_size")
    if bits not in _BITS or a.flag("weight_prepacked"):
        return None
    if groups is not None and (bits != 4 or (zeros is not None and zeros.dtype is ElementType.UINT8)):
        return None  # with g_idx, the runtime reads only 4 bits as its documents say, and ignores packed zero points
    blocks, wide = -(-columns // block), x.astype("float32")
    if _may_quantise_input(a, zeros, groups) and (bits > 2 or 32 <= block <= 128):
        wide = _rounded_to_int8(wide, columns, block)
    steps = unpacked(w.reshape(rows, blocks, block * bits // 8), bits).astype("float32")
    scales = scales.reshape(rows, blocks).astype("float32")
    if zeros is None:
        zeros = constant(np.full((1, blocks), 2 ** (bits - 1), np.float32))
    elif zeros.dtype is ElementType.UINT8:
        zeros = unpacked(zeros.reshape(rows, -(-blocks * bits // 8)), bits)[:, :blocks].astype("float32")
    else:
        zeros = zeros.reshape(rows, blocks).astype("float32")
    if groups is None:
        weights = ((steps - zeros[:, :, None]) * scales[:, :, None]).reshape(rows, -1)[:, :columns]
    else:  # each column names its block
        zeros, scales = (ops.Gather(axis=1)(each, groups[:columns]) for each in (zeros, scales))
        weights = (steps.reshape(rows, -1)[:, :columns] - zeros) * scales
    return plus((wide @ weights.T).astype(x.dtype), bias)


@body("MatMulBnb4")
def _coded_product(a: Attributes, x: Value, w: Value, scales: Value) -> Value | None:
    rows, columns, codes = a.count("N"), a.count("K"), _CODES.get(a.integer("quant_type"))
    if codes is None:
        return None
    places = unpacked(w.reshape(-1), 4, high_first=True)[: rows * columns].astype("int32")
    factors = ops.Expand()(scales.reshape(-1, 1), [1, a.count("block_size")]).reshape(-1)[: rows * columns]
    weights = (ops.Gather()(constant(codes, x.dtype), places) * factors).reshape(rows, columns)
    return x @ (weights.T if a.flag("transB", True) else weights)


def _per_byte(a: Attributes, dtype: ElementType) -> int:
    if (bits := a.integer("bits", 4)) not in _BITS:
        raise InvalidAttributeError(f"bits must be 2, 4 or 8, found {bits}")
    return 8 // bits if dtype is ElementType.UINT8 else 1


@rule("GatherBlockQuantized")
def _gather_type(
    ctx: Context, a: Attributes, data: TensorType, indices: TensorType, scales: TensorType, zeros: MaybeType
) -> TensorType:
    if data.dtype is ElementType.DYNAMIC:
        return scales.like(None)
    axis, along = (
        ctx.axis(a.integer(name, default), data.rank) for name, default in (("gather_axis", 0), ("quantize_axis", 1))
    )
    per_byte, block = _per_byte(a, data.dtype), a.integer("block_size", 128)
    dims = [*data.dims[:-1], data.dims[-1] * per_byte]
    _expect_block(ctx, block)
    if data.dtype.bits == 4 and a.integer("bits", 4) != 4:
        ctx.doubt("bits must be 4 for 4-bit data")
    if data.dtype is ElementType.UINT8 and (axis or along != data.rank - 1 or not along):
        ctx.doubt("bytes are gathered along the first axis, and quantised along the last")
    blocks = [(size + block - 1) // block if at == along and block > 0 else size for at, size in enumerate(dims)]
    expect_shape(ctx, scales, *blocks)
    expect_shape(ctx, zeros, *blocks[:-1], (blocks[-1] + per_byte - 1) // per_byte)
    return scales.like([*dims[:axis], *indices.dims, *dims[axis + 1 :]])


@links("GatherBlockQuantized")
def _gather_links(a: Attributes, outputs: Sequence[TensorType], data: TensorType, indices: TensorType) -> list[Link]:
    """Only the indices are linked, since the table's axes are packed and share their scales."""
    axis = a.integer("gather_axis", 0) % data.rank
    return [Link(1, at, axis + at) for at in range(indices.rank)]


@body("GatherBlockQuantized")
def _gather(a: Attributes, data: Value, indices: Value, scales: Value, zeros: MaybeValue) -> Value:
    rank, bits = len(data.shape), 8 // _per_byte(a, data.dtype)
    axis, along = a.integer("gather_axis", 0) % rank, a.integer("quantize_axis", 1) % rank
    gather, is_early = ops.Gather(axis=axis), axis != along and scales.shape[axis] == data.shape[axis]
    if is_early:  # so that the table is never dequantised whole
        data, scales, zeros = gather(data, indices), gather(scales, indices), zeros and gather(zeros, indices)
        along += len(indices.shape) - 1 if along > axis else 0
    steps = unpacked(data, bits).astype("float32")
    size = steps.shape[along]
    blocks = ops.Range()(0, size, 1) / (a.integer("block_size", 128) or size)
    if zeros is not None:
        steps = steps - ops.Gather(axis=along)(unpacked(zeros, bits).astype("float32"), blocks)
    elif data.dtype is ElementType.UINT8:
        steps = steps - 2 ** (bits - 1)
    real = (steps * ops.Gather(axis=along)(scales.astype("float32"), blocks)).astype(scales.dtype)
    return real if is_early else gather(real, indices)
