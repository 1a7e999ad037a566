"""ONNX Runtime's normalisation ops, with the residual sums and embedding look-ups that it fuses into them.

"Simplified" layer normalisation is the runtime's name for RMS normalisation, which subtracts no mean. A "skip" input is
a residual connection that is added before normalising.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, at_least
from opgraph.formats.onnx.contrib.attributes import Flag, Float, Int, PositiveInt
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import (
    MaybeType,
    MaybeValue,
    add_optional,
    build_in_layout,
    expect_present,
    expect_rank,
    expect_scalars,
    expect_shape,
    pad_inputs,
    require_input,
)
from opgraph.graph import Context, Value
from opgraph.graph.axes import AxisLinks, identity_links
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import is_same_size, require_min_rank
from opgraph.types import ElementType, TensorType


def _expect_valid_epsilon(ctx: Context, epsilon: float) -> None:
    if epsilon < 0:
        ctx.doubt("epsilon must not be negative")


def _build_statistics(x: Value, axis: int, epsilon: float, subtracts_mean: bool) -> tuple[Value, Value]:
    """Return the mean and the inverse standard deviation over the axes from `axis` on, in float32.

    Without `subtracts_mean`, the deviation is taken about 0, and the runtime gives 0 as the mean.
    """
    x = x.astype("float32")
    axes = list(range(len(x.shape)))[axis:]
    mean = ops.ReduceMean()(x, axes)
    if subtracts_mean:
        deviation = x - mean
    else:
        deviation = x
        mean = ops.Expand()(np.float32(0), ops.Shape()(mean))
    variance = ops.ReduceMean()(deviation * deviation, axes)
    return mean, 1 / ops.Sqrt()(variance + epsilon)


class SimplifiedLayerNormalization(ContribOp):
    """RMS normalisation over the axes from `axis` on. The optional second output is the inverse deviation."""

    axis = Int(-1)
    epsilon = Float(1e-5)

    def infer_outputs(self, ctx: Context, x: TensorType, scale: TensorType, *_: MaybeType) -> list[TensorType]:
        axis = ctx.axis(self.axis, x.rank)
        expect_shape(ctx, scale, *x.dims[axis:])
        reduced_dims: list[Dim | int] = [*x.dims[:axis], *[1] * (x.rank - axis)]
        return [scale.like(x.dims), x.like(reduced_dims, ElementType.FLOAT32)]

    def decompose(self, x: Value, scale: Value, *_: MaybeValue) -> list[Value]:
        y = ops.RMSNormalization(axis=self.axis, epsilon=self.epsilon)(x, scale)
        if len(self.present_outputs) <= 1:
            return [y]
        _mean, inverse_deviation = _build_statistics(x, self.axis, self.epsilon, subtracts_mean=False)
        return [y, inverse_deviation]


class _SkipNormalization(ContribOp):
    """Normalises `x + skip + bias` over its last axis.

    The outputs are the result, the mean, the inverse deviation, and the sum before it is normalised.
    """

    epsilon = Float(1e-12)

    def infer_outputs(self, ctx: Context, x: TensorType, skip: TensorType, *vectors: MaybeType) -> list[TensorType]:
        # The batch axis is left out, since the runtime repeats a skip input that has fewer samples.
        ctx.broadcast_to(skip.dims[-2:], x.dims, "the skip input")
        _expect_valid_epsilon(ctx, self.epsilon)
        expect_rank(ctx, x, 2, 3)
        expect_rank(ctx, skip, 2, x.rank)
        expect_shape(ctx, skip.like(skip.dims[-2:]), *x.dims[-2:])
        for vector in vectors:
            expect_shape(ctx, vector, *x.dims[-1:])
        statistic = x.like([*x.dims[:-1], 1], ElementType.FLOAT32)
        return [x.like(), statistic, statistic, x.like()]

    def _build_sum(self, x: Value, skip: Value, bias: MaybeValue) -> Value:
        both_have_batch = len(skip.shape) == len(x.shape) == 3
        if both_have_batch and not is_same_size(skip.shape[0], x.shape[0]) and skip.shape[0].value != 1:
            # The runtime ignores further samples, and does not broadcast `x` against them.
            skip = skip[: x.shape[0]]
        return add_optional(x, skip, bias)

    def _build_outputs(self, y: Value, total: Value, subtracts_mean: bool) -> list[Value]:
        if not any(self.present_outputs[1:3]):
            return [y, y, y, total]  # The node has no statistics outputs, so any value can fill their places.
        return [y, *_build_statistics(total, -1, self.epsilon, subtracts_mean), total]

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> AxisLinks | None:
        x, skip = inputs[:2]
        if skip.dims != x.dims:
            return None
        return [*identity_links(0, range(x.rank - 1)), *identity_links(1, range(x.rank - 1))]


class SkipLayerNormalization(_SkipNormalization):
    """Layer normalisation of `x + skip + bias`, with the scale `gamma` and the shift `beta`."""

    def decompose(
        self,
        x: Value,
        skip: Value,
        gamma: MaybeValue = None,
        beta: MaybeValue = None,
        bias: MaybeValue = None,
        *_: MaybeValue,
    ) -> list[Value]:
        gamma = require_input(gamma, "input 2")
        total = self._build_sum(x, skip, bias)
        y = ops.LayerNormalization(epsilon=self.epsilon)(total, gamma, beta)
        return self._build_outputs(y, total, subtracts_mean=True)


class SkipSimplifiedLayerNormalization(_SkipNormalization):
    """RMS normalisation of `x + skip + bias`, with the scale `gamma`."""

    def decompose(
        self, x: Value, skip: Value, gamma: MaybeValue = None, bias: MaybeValue = None, *_: MaybeValue
    ) -> list[Value]:
        gamma = require_input(gamma, "input 2")
        total = self._build_sum(x, skip, bias)
        y = ops.RMSNormalization(epsilon=self.epsilon)(total, gamma)
        return self._build_outputs(y, total, subtracts_mean=False)


class _EmbedNormalization(ContribOp):
    """BERT's input layer: the layer normalisation of the sum of a word, a position and a segment embedding.

    The outputs are the result, each sample's number of unmasked tokens, and the sum before it is normalised.
    """

    epsilon = Float(1e-12)

    def infer_outputs(
        self,
        ctx: Context,
        token_ids: TensorType,
        segment_ids: MaybeType = None,
        word_table: MaybeType = None,
        position_table: MaybeType = None,
        segment_table: MaybeType = None,
        gamma: MaybeType = None,
        beta: MaybeType = None,
        mask: MaybeType = None,
        *others: MaybeType,
    ) -> list[TensorType]:
        """With float tables, `others` holds the position ids. With 8-bit ones, it holds 5 scales and 5 zero points."""
        word_table, position_table = require_input(word_table, "input 2"), require_input(position_table, "input 3")
        is_quantized = not word_table.dtype.is_float
        position_ids = others[0] if others and not is_quantized else None

        batch, steps = ctx.dims(token_ids, 2, "the token ids")
        _expect_valid_epsilon(ctx, self.epsilon)
        expect_present(ctx, beta)
        if position_ids is None:
            rows = require_min_rank(position_table, 1, "the position embeddings")[0]
            ctx.require(at_least(rows, steps), f"there are only {rows} position embeddings")

        width = require_min_rank(word_table, 2, "the word embeddings")[1]
        for table in word_table, position_table, segment_table:
            if table is not None:
                expect_shape(ctx, table, *table.dims[:1], width)
        for ids, table in (token_ids, word_table), (segment_ids, segment_table), (position_ids, position_table):
            if ids is not None and table is not None and table.rank:
                ctx.require_range(ids, 0, table.dims[0] - 1, "the indices", strength=Strength.MAYBE)

        if position_ids is not None:  # Their batch axis is not checked, as all samples may share one row.
            position_ids = position_ids.like([batch, *position_ids.dims[1:]])
        for per_token in segment_ids, mask, position_ids:
            expect_shape(ctx, per_token, batch, steps)
        expect_shape(ctx, gamma, width)
        expect_shape(ctx, beta, width)
        if is_quantized:
            expect_scalars(ctx, *others)
            word_zero, position_zero, segment_zero, gamma_zero, beta_zero = pad_inputs(others[5:], 5)
            zero_points = [word_zero, position_zero, gamma_zero, beta_zero]
            if segment_ids is not None:
                zero_points.append(segment_zero)
            expect_present(ctx, *zero_points)

        y = word_table.like([batch, steps, width], ElementType.FLOAT32 if is_quantized else None)
        return [y, token_ids.like([batch], ElementType.INT32), y]

    def _build_embedding(
        self,
        token_ids: Value,
        segment_ids: MaybeValue,
        weights: list[MaybeValue],
        mask: MaybeValue,
        position_ids: MaybeValue = None,
    ) -> list[Value] | None:
        """Build the outputs from `weights`, which are the three tables, gamma and beta, as floats."""
        word_table, position_table, segment_table, gamma, beta = weights
        if word_table is None or position_table is None or gamma is None:
            return None
        if (segment_ids is None) != (segment_table is None):
            return None
        batch, steps = token_ids.shape
        total = ops.Gather()(word_table, token_ids)
        if position_ids is None:
            position_ids = ops.Range()(0, steps, 1)
        total = total + ops.Gather()(position_table, position_ids)
        if segment_table is not None and segment_ids is not None:
            total = total + ops.Gather()(segment_table, segment_ids)
        if mask is None:
            lengths = ops.Expand()(np.int32(0), [batch])
        else:
            lengths = ops.ReduceSum(keepdims=False)(ops.Equal()(mask, 1).astype("int32"), [1])
        return [ops.LayerNormalization(epsilon=self.epsilon)(total, gamma, beta), lengths, total]


class EmbedLayerNormalization(_EmbedNormalization):
    """BERT's input layer with float weights. Without position ids, the tokens are numbered from 0."""

    def decompose(self, token_ids: Value, segment_ids: MaybeValue = None, *others: MaybeValue) -> list[Value] | None:
        *weights, mask, position_ids = pad_inputs(others, 7)
        require_input(weights[0], "input 2")
        require_input(weights[1], "input 3")
        return self._build_embedding(token_ids, segment_ids, weights, mask, position_ids)


class QEmbedLayerNormalization(_EmbedNormalization):
    """BERT's input layer with five 8-bit weights. After the mask come their five scales and five zero points."""

    def decompose(self, token_ids: Value, segment_ids: MaybeValue = None, *others: MaybeValue) -> list[Value] | None:
        inputs = pad_inputs(others, 16)
        quantized_weights, mask, scales, zero_points = inputs[:5], inputs[5], inputs[6:11], inputs[11:]
        weights: list[MaybeValue] = []
        for weight, scale, zero_point in zip(quantized_weights, scales, zero_points):
            if weight is not None:
                weight = ops.DequantizeLinear()(weight, require_input(scale, "a scale"), zero_point)
            weights.append(weight)
        return self._build_embedding(token_ids, segment_ids, weights, mask)


class GroupNorm(ContribOp):
    """Group normalisation of an image, optionally followed by SiLU.

    SkipGroupNorm is the same op with the inputs `skip` and `bias`, which are added first. Its second output is that
    sum.
    """

    groups = PositiveInt()
    epsilon = Float(1e-5)
    channels_last = Flag(True)
    applies_silu = Flag(name="activation")

    def infer_outputs(self, ctx: Context, x: TensorType, *_: MaybeType) -> list[TensorType]:
        ctx.dims(x, rank=4)
        return [x.like(), x.like()]

    def decompose(
        self,
        x: Value,
        gamma: MaybeValue = None,
        beta: MaybeValue = None,
        skip: MaybeValue = None,
        bias: MaybeValue = None,
        *_: MaybeValue,
    ) -> list[Value]:
        scale, shift = require_input(gamma, "input 1"), require_input(beta, "input 2")
        spatial_axes = [-3, -2] if self.channels_last else [-2, -1]
        total = x
        for addend in skip, bias:
            if addend is None:
                continue
            if len(addend.shape) < 4:  # It has a number for each channel, and perhaps for each sample.
                addend = ops.Unsqueeze()(addend, spatial_axes)
            total = total + addend
        norm = ops.GroupNormalization(num_groups=self.groups, epsilon=self.epsilon)

        def normalize(image: Value) -> Value:
            return norm(image, scale.astype(image.dtype), shift.astype(image.dtype))

        y = build_in_layout(self.channels_last, total, normalize)
        if self.applies_silu:
            y = y * ops.Sigmoid()(y)
        return [y, total]


class SkipGroupNorm(GroupNorm):
    """GroupNorm of `x + skip + bias`."""
