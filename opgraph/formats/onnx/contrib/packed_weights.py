"""ONNX Runtime's ops whose weights have only a few bits each, as in quantised language models.

Several such weights are packed into each byte. Consecutive weights form a *block*, which has one scale and perhaps one
zero point: the integer `q` stands for `(q - zero_point) * scale`. The decompositions unpack and dequantise the weights
with standard ops.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.errors import InvalidAttributeError
from opgraph.formats.onnx.contrib.attributes import Flag, Int, PositiveInt
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    add_optional,
    ceil_div,
    expect_shape,
    pad_inputs,
    require_input,
)
from opgraph.graph import Context, Link, Value, constant
from opgraph.graph.axes import AxisLinks, identity_links_except, reduction
from opgraph.ops.common.checks import require_min_rank
from opgraph.types import ElementType, TensorType

_SUPPORTED_BITS = (2, 4, 8)
_INT8_ACCURACY_LEVEL = 4  # This `accuracy_level` allows MatMulNBits to quantise its input to int8.
_GREATEST_INT8 = 127

# The sixteen numbers that a 4-bit code stands for in bitsandbytes' formats FP4 and NF4, by `quant_type`.
_POSITIVE_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4 = [
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
]
_CODEBOOKS = {0: [*_POSITIVE_FP4, *(-x for x in _POSITIVE_FP4)], 1: _NF4}


def _unpack_bytes(data: Value, bits: int, high_bits_first: bool = False) -> Value:
    """Split each byte along the last axis into numbers of `bits` bits. With 4 bits, `[0x21]` becomes `[1, 2]`."""
    if bits == 8:
        return data
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    if high_bits_first:
        shifts = shifts[::-1]
    shifted = ops.BitShift(direction="RIGHT")(ops.Unsqueeze()(data, [-1]), shifts)
    numbers = ops.BitwiseAnd()(shifted, 2**bits - 1)
    outer_dims = [0] * (len(data.shape) - 1)  # For Reshape, a 0 keeps the input's size.
    return ops.Reshape()(numbers, [*outer_dims, -1])


def _expect_valid_block_size(ctx: Context, block_size: int) -> None:
    if block_size < 16 or block_size.bit_count() != 1:
        ctx.doubt("block_size must be a power of 2, and 16 or more")


class _PackedMatMul(ContribOp):
    """`x @ weights.T`, where the packed weights stand for a matrix of `N` rows and `K` columns."""

    rows = PositiveInt(name="N")
    columns = PositiveInt(name="K")
    trans_b = Flag(True, name="transB")
    # The output's shape does not depend on the block size, so the shape rule only doubts a wrong one.
    unchecked_block_size = Int(0, name="block_size")
    block_size = PositiveInt()

    def _infer_product(self, ctx: Context, x: TensorType) -> TensorType:
        """Check the input and the block size, and return the output type."""
        *outer_dims, inner_size = require_min_rank(x, 1)
        if self.trans_b:
            ctx.same(inner_size, self.columns, "the input's last size and K")
            output_size = self.rows
        else:
            ctx.same(inner_size, self.rows, "the input's last size and N")
            output_size = self.columns
        _expect_valid_block_size(ctx, self.unchecked_block_size)
        return x.like([*outer_dims, output_size])

    def macs(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * inputs[0].dims[-1]

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks:
        # An attribute fixes the size of the last axis, so it cannot take a further position.
        return [*identity_links_except(inputs[0], -1), reduction([(0, inputs[0].rank - 1)], neutral=None)]


class MatMulNBits(_PackedMatMul):
    """A product with integer weights of 2, 4 or 8 bits, in blocks along each row.

    The inputs after `x` are the weights as `[N, blocks, bytes in a block]`, the scales, the zero points, the block
    indices (`g_idx`) and a bias. Zero points are floats, or are packed like the weights; by default they lie in the
    middle of the range. Block indices, if present, say for each column which block's scale and zero point it takes.
    """

    bits = Int(4)
    accuracy_level = Int(0)
    weight_prepacked = Flag()

    def infer_outputs(self, ctx: Context, x: TensorType, *others: MaybeType) -> TensorType:
        weights, scales, zero_points, _block_indices, bias = pad_inputs(others, 5)
        y = self._infer_product(ctx, x)
        rows, block_size = self.rows, self.unchecked_block_size
        expect_shape(ctx, weights, rows, ceil_div(self.columns, max(block_size, 1)), block_size * self.bits // 8)
        expect_shape(ctx, bias, rows)
        if self.bits == 8 and zero_points is not None and zero_points.dtype.is_float:
            ctx.doubt("ONNX Runtime takes no float zero points for 8 bits")
        for per_block in scales, zero_points:  # Each is a matrix of N rows, or is flattened.
            if per_block is None:
                continue
            if per_block.rank == 2:
                expect_shape(ctx, per_block, rows, per_block.dims[1])
            else:
                expect_shape(ctx, per_block, per_block.size)
        return y

    def decompose(self, x: Value, *others: MaybeValue) -> Value | None:
        """Return None if it is not certain whether the runtime quantises the input.

        It does so only beside constant weights, and for 2 bits only on some processors.
        """
        weights, scales, zero_points, block_indices = pad_inputs(others, 4)
        weights, scales = require_input(weights, "input 1"), require_input(scales, "input 2")
        if self._may_quantize_input(zero_points, block_indices):
            are_constant = all(value is None or value.tensor is not None for value in (weights, scales, zero_points))
            if self.bits == 2 or not are_constant:
                return None
        return self.decompose_approximately(x, *others)

    def decompose_approximately(self, x: Value, *others: MaybeValue) -> Value | None:
        weights, scales, zero_points, block_indices, bias = pad_inputs(others, 5)
        weights, scales = require_input(weights, "input 1"), require_input(scales, "input 2")
        columns, bits, block_size = self.columns, self.bits, self.block_size
        if bits not in _SUPPORTED_BITS or self.weight_prepacked:
            return None
        has_packed_zero_points = zero_points is not None and zero_points.dtype is ElementType.UINT8
        if block_indices is not None and (bits != 4 or has_packed_zero_points):
            # With `g_idx`, the runtime reads only 4-bit weights as documented, and it ignores packed zero points.
            return None
        float_x = x.astype("float32")
        has_int8_kernel = bits > 2 or 32 <= block_size <= 128
        if self._may_quantize_input(zero_points, block_indices) and has_int8_kernel:
            float_x = _round_to_int8(float_x, columns, block_size)
        float_weights = self._build_float_weights(weights, scales, zero_points, block_indices)
        return add_optional((float_x @ float_weights.T).astype(x.dtype), bias)

    def _may_quantize_input(self, zero_points: MaybeValue, block_indices: MaybeValue) -> bool:
        """Return whether the runtime may multiply in int8. It never does with float zero points or with `g_idx`."""
        has_integer_zero_points = zero_points is None or zero_points.dtype is ElementType.UINT8
        return self.accuracy_level == _INT8_ACCURACY_LEVEL and has_integer_zero_points and block_indices is None

    def _build_float_weights(
        self, weights: Value, scales: Value, zero_points: MaybeValue, block_indices: MaybeValue
    ) -> Value:
        """Build the `[N, K]` float32 matrix that the packed weights stand for."""
        rows, columns, bits, block_size = self.rows, self.columns, self.bits, self.block_size
        blocks = ceil_div(columns, block_size)
        quantized = _unpack_bytes(weights.reshape(rows, blocks, block_size * bits // 8), bits).astype("float32")
        scales = scales.reshape(rows, blocks).astype("float32")
        if zero_points is None:
            zero_points = constant(np.full((1, blocks), 2 ** (bits - 1), np.float32))
        elif zero_points.dtype is ElementType.UINT8:  # Each row is padded to whole bytes.
            packed = zero_points.reshape(rows, ceil_div(blocks * bits, 8))
            zero_points = _unpack_bytes(packed, bits)[:, :blocks].astype("float32")
        else:
            zero_points = zero_points.reshape(rows, blocks).astype("float32")

        # The last block of a row may be padded, so only the first K columns are kept.
        if block_indices is None:
            return ((quantized - zero_points[:, :, None]) * scales[:, :, None]).reshape(rows, -1)[:, :columns]
        zero_points = ops.Gather(axis=1)(zero_points, block_indices[:columns])
        scales = ops.Gather(axis=1)(scales, block_indices[:columns])
        return (quantized.reshape(rows, -1)[:, :columns] - zero_points) * scales


def _round_to_int8(x: Value, columns: int, block_size: int) -> Value:
    """Return the floats that `x` stands for once each block of its last axis is quantised symmetrically to int8."""
    outer_dims = [0] * (len(x.shape) - 1)  # For Reshape, a 0 keeps the input's size.
    blocks = ceil_div(columns, block_size)
    padding = blocks * block_size - columns
    if padding:
        pads = [0] * (2 * len(outer_dims) + 1) + [padding]  # Only the end of the last axis is padded.
        x = ops.Pad()(x, pads)
    x = ops.Reshape()(x, [*outer_dims, blocks, block_size])
    greatest = ops.ReduceMax()(ops.Abs()(x), [-1])
    quantized = ops.Round()(x * (_GREATEST_INT8 / ops.Where()(greatest > 0, greatest, 1)))
    rounded = ops.Reshape()(quantized * (greatest / _GREATEST_INT8), [*outer_dims, blocks * block_size])
    return rounded[..., :columns] if padding else rounded


class MatMulBnb4(_PackedMatMul):
    """A product with weights in one of bitsandbytes' 4-bit formats.

    Each weight is an index into a codebook of sixteen numbers, times its block's scale. The weights and the scales are
    vectors, as the blocks run through the flattened matrix.
    """

    quant_type = Int()

    def infer_outputs(
        self, ctx: Context, x: TensorType, weights: MaybeType = None, scales: MaybeType = None, *_: MaybeType
    ) -> TensorType:
        y = self._infer_product(ctx, x)
        count = self.rows * self.columns
        expect_shape(ctx, weights, ceil_div(count, 2))
        expect_shape(ctx, scales, ceil_div(count, max(self.unchecked_block_size, 1)))
        return y

    def decompose(
        self, x: Value, weights: MaybeValue = None, scales: MaybeValue = None, *_: MaybeValue
    ) -> Value | None:
        weights, scales = require_input(weights, "input 1"), require_input(scales, "input 2")
        count = self.rows * self.columns
        codebook = _CODEBOOKS.get(self.quant_type)
        if codebook is None:
            return None
        codes = _unpack_bytes(weights.reshape(-1), 4, high_bits_first=True)[:count].astype("int32")
        scale_per_weight = ops.Expand()(scales.reshape(-1, 1), [1, self.block_size]).reshape(-1)[:count]
        flat_weights = ops.Gather()(constant(codebook, x.dtype), codes) * scale_per_weight
        matrix = flat_weights.reshape(self.rows, self.columns)
        return x @ (matrix.T if self.trans_b else matrix)


class GatherBlockQuantized(ContribOp):
    """Gather from a table that is quantised in blocks along `quantize_axis`, such as an embedding table.

    The table either has a 4-bit element type, or holds bytes into which its last axis is packed.
    """

    gather_axis = Int(0)
    quantize_axis = Int(1)
    block_size = Int(128)
    bits = Int(4)

    def infer_outputs(
        self,
        ctx: Context,
        table: TensorType,
        indices: TensorType,
        scales: TensorType,
        zero_points: MaybeType = None,
        *_: MaybeType,
    ) -> TensorType:
        if table.dtype is ElementType.DYNAMIC:
            return scales.like(None)
        gather_axis = ctx.axis(self.gather_axis, table.rank)
        quantize_axis = ctx.axis(self.quantize_axis, table.rank)
        per_element, block_size = self._count_numbers_per_element(table.dtype), self.block_size
        dims = [*table.dims[:-1], table.dims[-1] * per_element]
        _expect_valid_block_size(ctx, block_size)
        if table.dtype.bits == 4 and self.bits != 4:
            ctx.doubt("bits must be 4 for 4-bit data")
        has_usual_axes = gather_axis == 0 and quantize_axis == table.rank - 1 and quantize_axis != 0
        if table.dtype is ElementType.UINT8 and not has_usual_axes:
            ctx.doubt("bytes are gathered along the first axis, and quantised along the last")
        scale_dims = list(dims)
        if block_size > 0:
            scale_dims[quantize_axis] = ceil_div(dims[quantize_axis], block_size)
        expect_shape(ctx, scales, *scale_dims)
        expect_shape(ctx, zero_points, *scale_dims[:-1], ceil_div(scale_dims[-1], per_element))
        return scales.like([*dims[:gather_axis], *indices.dims, *dims[gather_axis + 1 :]])

    def decompose(
        self, table: Value, indices: Value, scales: Value, zero_points: MaybeValue = None, *_: MaybeValue
    ) -> Value | None:
        rank = len(table.shape)
        bits = 8 // self._count_numbers_per_element(table.dtype)  # This is 8 if there is nothing to unpack.
        gather_axis, quantize_axis = self.gather_axis % rank, self.quantize_axis % rank
        if gather_axis >= len(scales.shape):
            return None  # The scales must have the table's axes.
        gather = ops.Gather(axis=gather_axis)
        # Where the scales can be gathered like the table, gathering first avoids dequantising the whole table.
        gathers_first = gather_axis != quantize_axis and scales.shape[gather_axis] == table.shape[gather_axis]
        if gathers_first:
            table, scales = gather(table, indices), gather(scales, indices)
            if zero_points is not None:
                zero_points = gather(zero_points, indices)
            if quantize_axis > gather_axis:
                quantize_axis += len(indices.shape) - 1

        numbers = _unpack_bytes(table, bits).astype("float32")
        size = numbers.shape[quantize_axis]
        block_indices = ops.Range()(0, size, 1) / (self.block_size or size)  # Integer division rounds these down.
        repeat_per_block = ops.Gather(axis=quantize_axis)
        if zero_points is not None:
            numbers = numbers - repeat_per_block(_unpack_bytes(zero_points, bits).astype("float32"), block_indices)
        elif table.dtype is ElementType.UINT8:
            numbers = numbers - 2 ** (bits - 1)
        y = (numbers * repeat_per_block(scales.astype("float32"), block_indices)).astype(scales.dtype)
        return y if gathers_first else gather(y, indices)

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> list[Link]:
        """Link only the indices to the output, since the table's axes are packed and share their scales."""
        table, indices = inputs[:2]
        gather_axis = self.gather_axis % table.rank
        return [Link(1, axis, gather_axis + axis) for axis in range(indices.rank)]

    def _count_numbers_per_element(self, dtype: ElementType) -> int:
        """Return how many quantised numbers each element of a table of this type holds."""
        if self.bits not in _SUPPORTED_BITS:
            raise InvalidAttributeError(f"bits must be 2, 4 or 8, found {self.bits}")
        return 8 // self.bits if dtype is ElementType.UINT8 else 1
