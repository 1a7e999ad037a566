"""Ops that normalise a tensor, mostly to zero mean and unit variance over some of its axes.

They differ in the axes over which the statistics are taken. For an input `[batch, channels, *spatial]`:

    BatchNormalization          none, as they are inputs; in training, the batch and the spatial axes
    InstanceNormalization       the spatial axes
    GroupNormalization          a group of channels, and the spatial axes
    LayerNormalization          all axes from `axis` on; likewise RMSNormalization
    MeanVarianceNormalization   the given `axes`
    LpNormalization             one axis
    LRN                         a window of neighbouring channels

Kernels and decompositions take the statistics of narrow floats in float32. What ONNX Runtime asks for beyond the spec
is *expected* or *doubted* by the shape rules: the node is valid, but `valid_sizes` does not promise that it runs.

A number in `input_dtypes` or `output_dtypes` stands for the element type of the input with that index. `Prefer` allows
any type, and only chooses one for Python numbers. `opgraph.graph.traits` explains these and the other class flags.
"""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim, divisible, equal
from opgraph.graph import Context, Link, Op, Reach, Value
from opgraph.graph.axes import (
    AxisLinks,
    Factor,
    broadcast_links,
    identity_links,
    identity_links_except,
    opaque,
    opaque_in_place,
    reduction,
)
from opgraph.graph.inference.session import Strength
from opgraph.graph.traits import Prefer
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to, repeat_to_size, size_of, upcast_floats
from opgraph.ops.common.arrays import align_to_axis, cast_like, is_finite, widen_floats
from opgraph.ops.common.attributes import check_choice, check_positive
from opgraph.ops.common.checks import expect_nonempty, read_axes, require_min_rank, require_shape
from opgraph.ops.elementwise.logic import Where
from opgraph.ops.elementwise.unary import Sqrt
from opgraph.ops.numerical.reductions import ReduceL1, ReduceL2, ReduceMean
from opgraph.ops.pooling import AvgPool
from opgraph.ops.tensors.reshaping import Reshape
from opgraph.ops.tensors.shapes import Shape
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS


class BatchNormalization(Op):
    """Normalises each channel as `(x - mean) / sqrt(variance + epsilon) * scale + bias`. In `training_mode` it uses the
    batch's own mean and variance, and also gives the updated running ones.

    The input is `[batch, channels, *spatial]`, and the other four have one element for each channel.

    Before opset 14 there are two more outputs in training, which the spec leaves open. As in ONNX Runtime, they are the
    batch's mean and the inverse of its standard deviation.

    Attributes:
        momentum: The weight of the old running statistics in the updated ones.
    """

    input_dtypes = (None, Prefer(0), 1, Prefer(0), 3)
    element_types = FLOATS
    outputs = (1, 5)
    output_dtypes = (0, 3)

    epsilon: float = 1e-5
    momentum: float = 0.9
    training_mode: bool = False

    def infer(
        self, ctx: Context, x: TensorType, scale: TensorType, bias: TensorType, mean: TensorType, variance: TensorType
    ) -> list[TensorType]:
        require_min_rank(x, 1)
        channel_dims = x.dims[1:2] or (1,)  # An input of rank 1 has a single channel.
        for parameter in scale, bias, mean, variance:
            # Before opset 9, a parameter could have an element for each position too.
            is_per_position = parameter.known_dims is not None and parameter.rank > 1
            require_shape(ctx, parameter, x.dims[1:] if is_per_position else channel_dims, "the parameters")
        return [x.like(), *[mean.like()] * 4]

    def compute(self, x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> tuple[Array, ...]:
        data = widen_floats(x)
        training_outputs = []
        if self.training_mode:
            axes = (0, *range(2, x.ndim))
            batch_mean, batch_variance = data.mean(axes), data.var(axes)
            statistics = (
                mean * self.momentum + batch_mean * (1 - self.momentum),
                variance * self.momentum + batch_variance * (1 - self.momentum),
                batch_mean,
                1 / np.sqrt(batch_variance + self.epsilon),
            )
            training_outputs = [cast_like(statistic, mean) for statistic in statistics]
            mean, variance = batch_mean, batch_variance
        factor = _per_channel(scale, x) / np.sqrt(_per_channel(variance, x) + self.epsilon)
        result = data * factor
        result += _per_channel(bias, x) - _per_channel(mean, x) * factor
        return cast_like(result, x), *training_outputs

    def can_fold(self, *inputs: Tensor) -> bool:
        return not self.training_mode  # ONNX Runtime updates the statistics in place, where other nodes may see it.

    def decompose(self, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> tuple[Value, ...]:
        data, statistics_dtype = upcast_floats(x), mean.dtype
        scale, bias, mean, variance = (cast_to(value, data.dtype) for value in (scale, bias, mean, variance))
        training_outputs = []
        if self.training_mode:
            average = ReduceMean(keepdims=False)
            axes = int64_constant([0, *range(2, len(x.shape))])
            batch_mean = average(data, axes)
            centered = data - align_to_channels(batch_mean, x)
            batch_variance = average(centered * centered, axes)
            for old, new in (mean, batch_mean), (variance, batch_variance):
                training_outputs.append(cast_to(old * self.momentum + new * (1 - self.momentum), statistics_dtype))
            for statistic in batch_mean, 1 / Sqrt()(batch_variance + self.epsilon):
                training_outputs.append(cast_to(statistic, statistics_dtype))
            mean, variance = batch_mean, batch_variance
        factor = scale / Sqrt()(variance + self.epsilon)
        offset = bias - mean * factor
        if len(scale.shape) == 1 and len(x.shape) > 1:
            factor, offset = align_to_channels(factor, x), align_to_channels(offset, x)
        return cast_to(data * factor + offset, x.dtype), *training_outputs

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x, *parameters = inputs
        if self.training_mode or len(outputs) > 1:
            return opaque_in_place(range(x.rank))  # The statistics come from every sample and every position.
        if any(parameter.rank != 1 for parameter in parameters):
            return [*identity_links(0, [0]), *opaque_in_place(range(1, x.rank))]
        parameter_links = _channel_parameter_links(inputs) if x.rank > 1 else []
        return [*identity_links_except(x), *parameter_links]


class InstanceNormalization(Op):
    """Normalises each channel of each sample over its spatial axes, then applies each channel's scale and bias."""

    input_dtypes = (0,)
    element_types = FLOATS

    epsilon: float = 1e-5

    def infer(self, ctx: Context, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        _, channels, *sizes = require_min_rank(x, 2)
        for parameter in scale, bias:
            require_shape(ctx, parameter, [channels], "the parameters")
        if not sizes:
            ctx.doubt("ONNX Runtime wants a spatial axis")
        expect_nonempty(ctx, sizes, "the spatial axes")
        return x.like()

    def compute(self, x: Array, scale: Array, bias: Array) -> Array:
        result, _, _ = _standardize_array(widen_floats(x), tuple(range(2, x.ndim)), self.epsilon)
        return cast_like(result * _per_channel(scale, x) + _per_channel(bias, x), x)

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        result, _, _ = _standardize(x, range(2, len(x.shape)), self.epsilon)
        return cast_to(result, x.dtype) * align_to_channels(scale, x) + align_to_channels(bias, x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        spatial_factors = opaque_in_place(range(2, inputs[0].rank))
        return [*identity_links(0, [0, 1]), *_channel_parameter_links(inputs), *spatial_factors]


class GroupNormalization(Op):
    """Normalises each group of channels of each sample, then applies a scale and a bias.

    Attributes:
        num_groups: The number of groups, which must divide the number of channels.
        stash_type: The element type in which a runtime is to take the statistics. The kernel here ignores it.
        per_group: Whether the scale and the bias have an element for each group, as before ONNX's opset 21, rather than
            for each channel.
    """

    input_dtypes = (0,)
    element_types = FLOATS

    num_groups: int
    epsilon: float = 1e-5
    stash_type: ElementType = ElementType.FLOAT32
    per_group: bool = False

    def validate(self) -> None:
        check_positive(self, "num_groups")

    def infer(self, ctx: Context, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        channels = require_min_rank(x, 2)[1]
        ctx.require(divisible(channels, self.num_groups), f"cannot split {channels} channels into {self.num_groups}")
        expect_nonempty(ctx, x.dims, "the input")
        for parameter in scale, bias:
            (length,) = ctx.dims(parameter, 1, "the parameters")
            # The kernel works with any of three lengths, but a runtime may insist on the one that its opset asks for.
            fits = equal(length, channels) | equal(length, self.num_groups) | equal(length, 1)
            ctx.require(fits, f"{length} parameters do not fit")
            expected = self.num_groups if self.per_group else channels
            ctx.expect(equal(length, expected), f"a runtime wants {expected} parameters", Strength.MAYBE)
        return x.like()

    def compute(self, x: Array, scale: Array, bias: Array) -> Array:
        batch, channels, *sizes = x.shape
        groups = widen_floats(x).reshape(batch, self.num_groups, channels // self.num_groups, *sizes)
        result, _, _ = _standardize_array(groups, tuple(range(2, groups.ndim)), self.epsilon)
        scale, bias = (_per_channel(np.repeat(vector, channels // vector.size), x) for vector in (scale, bias))
        return cast_like(result.reshape(x.shape) * scale + bias, x)

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        if self.per_group or not scale.shape[0] == bias.shape[0] == x.shape[1]:
            scale, bias = (repeat_to_size(vector, 0, size_of(x, 1)) for vector in (scale, bias))
        groups, _, _ = _standardize(Reshape()(x, [0, self.num_groups, -1]), [2], self.epsilon)
        result = Reshape()(cast_to(groups, x.dtype), Shape()(x))
        return result * align_to_channels(scale, x) + align_to_channels(bias, x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        return [*identity_links(0, [0]), *opaque_in_place(range(1, inputs[0].rank))]


class _LastAxesNormalization(Op):
    """The base class of the ops that normalise over all axes from `axis` on."""

    element_types = FLOATS
    axis_attributes = ("axis",)

    axis: int = -1
    epsilon: float = 1e-5
    stash_type: ElementType = ElementType.FLOAT32

    def _check_inputs(self, ctx: Context, x: TensorType, *parameters: TensorType | None) -> int:
        """Require the scale and the bias to broadcast to `x`, and return `axis` counted from the front."""
        for parameter in parameters:
            if parameter is not None and parameter.known_dims is not None:
                ctx.broadcast_to(parameter.dims, x.dims, "the scale and bias")
        axis = ctx.axis(self.axis, x.rank)
        expect_nonempty(ctx, x.dims[axis:], "the normalised axes")
        return axis

    def _array_axes(self, x: Array) -> tuple[int, ...]:
        return tuple(range(x.ndim))[self.axis :]

    def _value_axes(self, x: Value) -> range:
        """Return the normalised axes. With a negative `axis` they are negative too, so the rank need not be known."""
        return range(self.axis, 0 if self.axis < 0 else len(x.shape))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x = inputs[0]
        first_axis = self.axis % x.rank
        parameter_links = [link for link in broadcast_links(inputs, x.rank) if link.input > 0]
        described: list[Link | Factor] = [*identity_links(0, range(first_axis))]
        described += [link for link in parameter_links if link.output_axis < first_axis]
        for axis in range(first_axis, x.rank):
            aligned = [(link.input, link.axis) for link in parameter_links if link.output_axis == axis]
            not_broadcast = [(index, own) for index, own in aligned if inputs[index].dims[own] != 1]
            described.append(opaque([(0, axis), *not_broadcast], [(0, axis)]))
        return described


class LayerNormalization(_LastAxesNormalization):
    """Normalises over all axes from `axis` on, then applies a scale and an optional bias. Further outputs are the mean
    and the inverse of the standard deviation.

    Attributes:
        stash_type: The element type of those two further outputs.

    Example:
        >>> x = og.parameter("x", "float32", ["B", "T", 4])
        >>> y, mean, _ = ops.LayerNormalization()(x, np.ones(4, "float32"), outputs=3)
        >>> print(y.shape, mean.shape)
        [B, T, 4] [B, T, 1]
    """

    input_dtypes = (0,)
    outputs = (1, 3)

    def infer(self, ctx: Context, x: TensorType, scale: TensorType, bias: TensorType | None = None) -> list[TensorType]:
        statistics_dims: list[Dim | int] | None = None
        if x.known_dims is not None:
            axis = self._check_inputs(ctx, x, scale, bias)
            statistics_dims = [*x.dims[:axis], *[1] * (x.rank - axis)]
        statistics = x.like(statistics_dims, self.stash_type)
        return [x.like(), statistics, statistics]

    def compute(self, x: Array, scale: Array, bias: Array | None = None) -> tuple[Array, ...]:
        result, *statistics = _standardize_array(widen_floats(x), self._array_axes(x), self.epsilon)
        result *= widen_floats(scale)
        if bias is not None:
            result += widen_floats(bias)
        return cast_like(result, x), *(statistic.astype(self.stash_type.numpy) for statistic in statistics)

    def can_fold(self, x: Tensor, *parameters: Tensor | None) -> bool:
        return is_finite(x)  # In ONNX Runtime's running sums, an infinity turns into NaN where the spec has none.

    def decompose(self, x: Value, scale: Value, bias: Value | None = None) -> tuple[Value, Value, Value]:
        result, mean, deviation = _standardize(x, self._value_axes(x), self.epsilon)
        result = cast_to(result, x.dtype) * scale
        if bias is not None:
            result += bias
        return result, cast_to(mean, self.stash_type), cast_to(1 / deviation, self.stash_type)


class RMSNormalization(_LastAxesNormalization):
    """Divides by the root mean square over all axes from `axis` on, then multiplies by a scale.

    The output has the element type of the scale.
    """

    input_dtypes = (None, Prefer(0))
    output_dtypes = (1,)

    def infer(self, ctx: Context, x: TensorType, scale: TensorType) -> TensorType:
        self._check_inputs(ctx, x, scale)
        return x.like(dtype=scale.dtype)

    def compute(self, x: Array, scale: Array) -> Array:
        data = widen_floats(x)
        root_mean_square = np.sqrt(_mean(data * data, self._array_axes(x)) + self.epsilon)
        return cast_like(data / root_mean_square * widen_floats(scale), scale)

    def decompose(self, x: Value, scale: Value) -> Value:
        data = upcast_floats(x)
        root_mean_square = Sqrt()(ReduceMean()(data * data, int64_constant(self._value_axes(x))) + self.epsilon)
        return cast_to(data / root_mean_square, scale.dtype) * scale


class MeanVarianceNormalization(Op):
    """Normalises to zero mean and unit variance over `axes`, or over all axes if that is empty.

    Unlike in the other normalisations, `epsilon` is added to the standard deviation and not to the variance.
    """

    element_types = FLOATS
    axis_attributes = ("axes",)

    axes: tuple[int, ...] = (0, 2, 3)
    epsilon: float = 1e-9

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        read_axes(ctx, Tensor(self.axes, "int64").type, x.rank, may_repeat=True)  # Check them as a reduction would.
        return x.like()

    def compute(self, x: Array) -> Array:
        axes = self.axes or tuple(range(x.ndim))
        data = widen_floats(x)
        centered = data - _mean(data, axes)
        deviation = np.sqrt(_mean(centered * centered, axes))
        return cast_like(centered / (deviation + self.epsilon), x)

    def can_fold(self, x: Tensor) -> bool:
        return False  # Where the variance is near 0, the spec's formula and ONNX Runtime's are far apart.

    def decompose(self, x: Value) -> Value:
        axes = int64_constant(self.axes or range(len(x.shape)))
        data = upcast_floats(x)
        centered = data - ReduceMean()(data, axes)
        deviation = Sqrt()(ReduceMean()(centered * centered, axes))
        return cast_to(centered / (deviation + self.epsilon), x.dtype)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x = inputs[0]
        axes = sorted({axis % x.rank for axis in self.axes or range(x.rank)})
        return [*identity_links_except(x, *axes), *opaque_in_place(axes)]


class LpNormalization(Op):
    """Divides by the 1-norm or the 2-norm along an axis. Where the norm is 0, so is the result."""

    element_types = FLOATS
    axis_attributes = ("axis",)

    axis: int = -1
    p: int = 2

    def validate(self) -> None:
        check_choice(self, "p", 1, 2)

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        ctx.axis(self.axis, x.rank)
        return x.like()

    def compute(self, x: Array) -> Array:
        data = widen_floats(x)
        norm = np.linalg.norm(data, self.p, self.axis, keepdims=True)
        return cast_like(np.where(norm == 0, 0, data / norm), x)

    def decompose(self, x: Value) -> Value:
        data = upcast_floats(x)
        reduction = ReduceL1() if self.p == 1 else ReduceL2()
        norm = reduction(data, [self.axis])
        return cast_to(data / Where()(norm != 0, norm, 1), x.dtype)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x = inputs[0]
        normalized = [(0, self.axis % x.rank)]
        return [*identity_links_except(x, self.axis), reduction(normalized, neutral=0, outputs=normalized)]


class LRN(Op):
    """Applies local response normalisation: it divides each element by `(bias + alpha/size * s) ** beta`, where `s` is
    the sum of the squares over `size` neighbouring channels.
    """

    element_types = FLOATS

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def validate(self) -> None:
        check_positive(self, "size")

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        require_min_rank(x, 2)
        if x.rank != 4 or self.size % 2 == 0:
            ctx.doubt("ONNX Runtime has LRN only for images, and of odd sizes")
        return x.like()

    def _neighbor_counts(self) -> tuple[int, int]:
        """Return how many channels before an element's own, and how many after it, are in its window."""
        return (self.size - 1) // 2, self.size // 2

    def compute(self, x: Array) -> Array:
        data, channels = widen_floats(x), x.shape[1]
        before, after = (min(count, channels) for count in self._neighbor_counts())
        squares = np.pad(np.square(data), [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)])
        sums = sum(squares[:, offset : offset + channels] for offset in range(before + after + 1))
        return cast_like(data / (self.bias + self.alpha / self.size * sums) ** self.beta, x)

    def can_fold(self, x: Tensor) -> bool:
        return is_finite(x)  # In ONNX Runtime's running sums, an infinity turns into NaN where the spec has none.

    def decompose(self, x: Value) -> Value:
        """Get `s / size` from an average pooling, over an image whose rows are the channels."""
        data = upcast_floats(x)
        squares = Reshape()(data * data, [0, 1, size_of(x, 1), -1])
        before, after = self._neighbor_counts()
        means = AvgPool(kernel=(self.size, 1), pads_begin=(before, 0), pads_end=(after, 0), exclude_pad=False)(squares)
        divisor = (Reshape()(means, Shape()(x)) * self.alpha + self.bias) ** self.beta
        return cast_to(data / divisor, x.dtype)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        before, after = self._neighbor_counts()
        channel_link = Link(input=0, axis=1, output_axis=1, reach=Reach(stride=1, first=-before, last=after, fill=0))
        return [*identity_links_except(inputs[0], 1), channel_link]


def _channel_parameter_links(inputs: Sequence[TensorType]) -> list[Link]:
    """Link every input but the first, each of which has one element for each channel, to the output's channels."""
    return [Link(input=index, axis=0, output_axis=1) for index in range(1, len(inputs))]


# Helpers for the kernels.


def _per_channel(parameter: Array, x: Array) -> Array:
    """Return a vector widened and shaped to broadcast along the channels of `x`. A higher rank is only widened."""
    wide = widen_floats(parameter)
    return align_to_axis(wide, 1, x.ndim) if parameter.ndim == 1 and x.ndim > 1 else wide


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    """Return the mean over some axes, which are kept with size 1."""
    sums = x.sum(axes, keepdims=True)
    return sums / (x.size // max(sums.size, 1))


def _standardize_array(x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array, Array]:
    """Return `x` with zero mean and unit variance over some axes, its mean, and its inverse standard deviation."""
    mean = _mean(x, axes)
    result = x - mean
    inverse_deviation = 1 / np.sqrt(_mean(result * result, axes) + epsilon)
    result *= inverse_deviation
    return result, mean, inverse_deviation


# Helpers for the decompositions.


def align_to_channels(vector: Value, x: Value) -> Value:
    """Reshape a vector so that it broadcasts along the channels of `x`, which are axis 1."""
    return Reshape()(vector, int64_constant([1, -1, *[1] * (len(x.shape) - 2)]))


def _standardize(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """Build `x` with zero mean and unit variance over some axes, its mean, and its standard deviation.

    All three are float32 if `x` is a narrower float.
    """
    x = upcast_floats(x)
    mean = ReduceMean()(x, int64_constant(axes))
    centered = x - mean
    deviation = Sqrt()(ReduceMean()(centered * centered, int64_constant(axes)) + epsilon)
    return centered / deviation, mean, deviation
