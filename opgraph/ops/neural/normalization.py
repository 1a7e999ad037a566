"""Normalisations."""

from collections.abc import Sequence

import numpy as np

from opgraph.dims import divisible, equal
from opgraph.graph import Context, Link, Op, Reach, Value
from opgraph.graph.axes import broadcast_links, identity_links, identity_links_except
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


def _check_channels(ctx: Context, x: TensorType, *vectors: TensorType) -> None:
    channels = x.dims[1:2] or (1,)
    for vector in vectors:
        has_positions = vector.known_dims is not None and vector.rank > 1
        require_shape(ctx, vector, x.dims[1:] if has_positions else channels, "the parameters")


def _per_channel(vector: Array, x: Array) -> Array:
    # Before opset 9, BatchNormalization could have a parameter for each position too.
    return align_to_axis(widen_floats(vector), 1, x.ndim) if vector.ndim == 1 and x.ndim > 1 else widen_floats(vector)


def _mean(x: Array, axes: tuple[int, ...]) -> Array:
    sums = x.sum(axes, keepdims=True)
    return sums / (x.size // max(sums.size, 1))


def standardise(x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array, Array]:
    """`x` with zero mean and unit variance over some axes, the mean, and the inverse of the deviation."""
    mean = _mean(x, axes)
    centred = x - mean
    inverse = 1 / np.sqrt(_mean(centred * centred, axes) + epsilon)
    centred *= inverse
    return centred, mean, inverse


def _standardised(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """As `standardise`, in nodes, and with the deviation in place of its inverse."""
    x = upcast_floats(x)
    mean = ReduceMean()(x, int64_constant(axes))
    centred = x - mean
    deviation = Sqrt()(ReduceMean()(centred * centred, int64_constant(axes)) + epsilon)
    return centred / deviation, mean, deviation


def align_to_channels(vector: Value, x: Value) -> Value:
    """A vector shaped to broadcast along the channels of `x`."""
    return Reshape()(vector, int64_constant([1, -1, *[1] * (len(x.shape) - 2)]))


class BatchNormalization(Op):
    """Normalises each channel by given statistics; in `training_mode`, by the batch's own, and updates them.

    The further outputs in training are the running mean and variance. Before opset 14 there are two more, which the
    spec leaves open: as in ONNX Runtime, they are the batch's mean and the inverse of its standard deviation.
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
        _check_channels(ctx, x, scale, bias, mean, variance)
        return [x.like(), *[mean.like()] * 4]

    def compute(self, x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> tuple[Array, ...]:
        data, updated = widen_floats(x), ()
        if self.training_mode:
            axes = (0, *range(2, x.ndim))
            batch = data.mean(axes), data.var(axes)
            running = (old * self.momentum + new * (1 - self.momentum) for old, new in zip((mean, variance), batch))
            saved = batch[0], 1 / np.sqrt(batch[1] + self.epsilon)
            updated = tuple(cast_like(part, mean) for part in (*running, *saved))  # type: ignore[assignment]
            mean, variance = batch
        factor = _per_channel(scale, x) / np.sqrt(_per_channel(variance, x) + self.epsilon)
        result = data * factor
        result += _per_channel(bias, x) - _per_channel(mean, x) * factor
        return cast_like(result, x), *updated

    def can_fold(self, *inputs: Tensor) -> bool:
        return not self.training_mode  # ONNX Runtime updates the statistics in place, where other nodes may see it

    def decompose(self, x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> tuple[Value, ...]:
        data, updated = upcast_floats(x), list[Value]()
        scale, bias, centre, spread = (cast_to(each, data.dtype) for each in (scale, bias, mean, variance))
        if self.training_mode:
            over_batch = ReduceMean(keepdims=False)
            axes, before = int64_constant([0, *range(2, len(x.shape))]), (centre, spread)
            centre = over_batch(data, axes)
            centred = data - align_to_channels(centre, x)
            spread = over_batch(centred * centred, axes)
            for old, new in zip(before, (centre, spread)):
                updated.append(cast_to(old * self.momentum + new * (1 - self.momentum), mean.dtype))
            updated += [cast_to(each, mean.dtype) for each in (centre, 1 / Sqrt()(spread + self.epsilon))]
        factor = scale / Sqrt()(spread + self.epsilon)
        offset = bias - centre * factor
        if len(scale.shape) == 1 and len(x.shape) > 1:
            factor, offset = align_to_channels(factor, x), align_to_channels(offset, x)
        return cast_to(data * factor + offset, x.dtype), *updated

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x = inputs[0]
        if self.training_mode or len(outputs) > 1:
            return []  # the statistics come from every sample and every position
        is_by_channel = all(each.rank == 1 for each in inputs[1:])
        return identity_links(0, [0, *range(2, x.rank if is_by_channel else 0)])


class InstanceNormalization(Op):
    """Normalises each channel of each sample."""

    input_dtypes = (0,)
    element_types = FLOATS
    epsilon: float = 1e-5

    def infer(self, ctx: Context, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        for vector in scale, bias:
            require_shape(ctx, vector, require_min_rank(x, 2)[1:2], "the parameters")
        if x.rank == 2:
            ctx.doubt("ONNX Runtime wants a spatial axis")
        expect_nonempty(ctx, x.dims[2:], "the spatial axes")
        return x.like()

    def compute(self, x: Array, scale: Array, bias: Array) -> Array:
        result = standardise(widen_floats(x), tuple(range(2, x.ndim)), self.epsilon)[0]
        return cast_like(result * _per_channel(scale, x) + _per_channel(bias, x), x)

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        result = cast_to(_standardised(x, range(2, len(x.shape)), self.epsilon)[0], x.dtype)
        return result * align_to_channels(scale, x) + align_to_channels(bias, x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, [0])


class GroupNormalization(Op):
    """Normalises groups of channels. Scale and bias are per channel or, as before ONNX's opset 21, `per_group`."""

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
        for vector in scale, bias:
            (length,) = ctx.dims(vector, 1, "the parameters")
            fits = equal(length, channels) | equal(length, self.num_groups) | equal(length, 1)
            ctx.require(fits, f"{length} parameters do not fit")
            wanted = self.num_groups if self.per_group else channels
            ctx.expect(equal(length, wanted), f"a runtime wants {wanted} parameters", Strength.MAYBE)
        return x.like()

    def compute(self, x: Array, scale: Array, bias: Array) -> Array:
        groups = widen_floats(x).reshape(x.shape[0], self.num_groups, x.shape[1] // self.num_groups, *x.shape[2:])
        result = standardise(groups, tuple(range(2, groups.ndim)), self.epsilon)[0].reshape(x.shape)
        scale, bias = (_per_channel(np.repeat(vector, x.shape[1] // vector.size), x) for vector in (scale, bias))
        return cast_like(result * scale + bias, x)

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        if self.per_group or not scale.shape[0] == bias.shape[0] == x.shape[1]:
            scale, bias = (repeat_to_size(vector, 0, size_of(x, 1)) for vector in (scale, bias))
        groups = _standardised(Reshape()(x, [0, self.num_groups, -1]), [2], self.epsilon)[0]
        return Reshape()(cast_to(groups, x.dtype), Shape()(x)) * align_to_channels(scale, x) + align_to_channels(
            bias, x
        )

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, [0])


class _OverLastAxes(Op):
    element_types = FLOATS
    axis: int = -1
    epsilon: float = 1e-5
    stash_type: ElementType = ElementType.FLOAT32

    def _check(self, ctx: Context, x: TensorType, *parameters: TensorType | None) -> int:
        for parameter in parameters:
            if parameter is not None and parameter.known_dims is not None:
                ctx.broadcast_to(parameter.dims, x.dims, "the scale and bias")
        axis = ctx.axis(self.axis, x.rank)
        expect_nonempty(ctx, x.dims[axis:], "the normalised axes")
        return axis

    def _axes(self, x: Array) -> tuple[int, ...]:
        return tuple(range(x.ndim))[self.axis :]

    def _axes_of(self, x: Value) -> range:
        return range(self.axis, 0 if self.axis < 0 else len(x.shape))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        rank = inputs[0].rank
        axis = self.axis % rank
        parameters = [link for link in broadcast_links(inputs, rank) if link.input and link.output_axis < axis]
        return [*identity_links(0, range(axis)), *parameters]


class LayerNormalization(_OverLastAxes):
    """Normalises over the axes from `axis` on. Also gives the mean and the inverse of the deviation."""

    input_dtypes = (0,)
    outputs = (1, 3)

    def infer(self, ctx: Context, x: TensorType, scale: TensorType, bias: TensorType | None = None) -> list[TensorType]:
        dims = None
        if x.known_dims is not None:
            axis = self._check(ctx, x, scale, bias)
            dims = [dim if at < axis else 1 for at, dim in enumerate(x.dims)]
        return [x.like(), *[x.like(dims, self.stash_type)] * 2]

    def compute(self, x: Array, scale: Array, bias: Array | None = None) -> tuple[Array, ...]:
        result, *statistics = standardise(widen_floats(x), self._axes(x), self.epsilon)
        result *= widen_floats(scale)
        if bias is not None:
            result += widen_floats(bias)
        return cast_like(result, x), *(part.astype(self.stash_type.numpy) for part in statistics)

    def can_fold(self, x: Tensor, *parameters: Tensor | None) -> bool:
        return is_finite(x)  # in ONNX Runtime's running sums, an infinity turns into NaN where the spec has none

    def decompose(self, x: Value, scale: Value, bias: Value | None = None) -> tuple[Value, Value, Value]:
        result, mean, deviation = _standardised(x, self._axes_of(x), self.epsilon)
        result = cast_to(result, x.dtype) * scale
        if bias is not None:
            result += bias
        return result, cast_to(mean, self.stash_type), cast_to(1 / deviation, self.stash_type)


class RMSNormalization(_OverLastAxes):
    """Divides by the root mean square over the axes from `axis` on."""

    input_dtypes = (None, Prefer(0))
    output_dtypes = (1,)

    def infer(self, ctx: Context, x: TensorType, scale: TensorType) -> TensorType:
        self._check(ctx, x, scale)
        return x.like(dtype=scale.dtype)

    def compute(self, x: Array, scale: Array) -> Array:
        data = widen_floats(x)
        return cast_like(data / np.sqrt(_mean(data * data, self._axes(x)) + self.epsilon) * widen_floats(scale), scale)

    def decompose(self, x: Value, scale: Value) -> Value:
        data = upcast_floats(x)
        root = Sqrt()(ReduceMean()(data * data, int64_constant(self._axes_of(x))) + self.epsilon)
        return cast_to(data / root, scale.dtype) * scale


class MeanVarianceNormalization(Op):
    """Gives zero mean and unit variance over some axes."""

    element_types = FLOATS
    axes: tuple[int, ...] = (0, 2, 3)
    epsilon: float = 1e-9

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        read_axes(ctx, Tensor(self.axes, "int64").type, x.rank, may_repeat=True)
        return x.like()

    def compute(self, x: Array) -> Array:
        axes = self.axes or tuple(range(x.ndim))
        centred = widen_floats(x) - _mean(widen_floats(x), axes)
        return cast_like(centred / (np.sqrt(_mean(centred * centred, axes)) + self.epsilon), x)

    def can_fold(self, x: Tensor) -> bool:
        return False  # where the variance is near 0, the spec's formula and ONNX Runtime's are far apart

    def decompose(self, x: Value) -> Value:
        axes = int64_constant(self.axes or range(len(x.shape)))
        data = upcast_floats(x)
        centred = data - ReduceMean()(data, axes)
        return cast_to(centred / (Sqrt()(ReduceMean()(centred * centred, axes)) + self.epsilon), x.dtype)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0], *self.axes) if self.axes else []


class LpNormalization(Op):
    """Divides by the 1-norm or 2-norm along an axis."""

    element_types = FLOATS
    axis: int = -1
    p: int = 2

    def validate(self) -> None:
        check_choice(self, "p", 1, 2)

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        ctx.axis(self.axis, x.rank)
        return x.like()

    def compute(self, x: Array) -> Array:
        norm = np.linalg.norm(widen_floats(x), self.p, self.axis, keepdims=True)
        return cast_like(np.where(norm == 0, 0, widen_floats(x) / norm), x)

    def decompose(self, x: Value) -> Value:
        data = upcast_floats(x)
        norm = (ReduceL1() if self.p == 1 else ReduceL2())(data, [self.axis])
        return cast_to(data / Where()(norm != 0, norm, 1), x.dtype)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0], self.axis)


class LRN(Op):
    """Divides by a power of the sum of squares over `size` neighbouring channels."""

    element_types = FLOATS
    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0

    def validate(self) -> None:
        check_positive(self, "size")

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        if len(require_min_rank(x, 2)) != 4 or self.size % 2 == 0:
            ctx.doubt("ONNX Runtime has LRN only for images, and of odd sizes")
        return x.like()

    def compute(self, x: Array) -> Array:
        before, after = min((self.size - 1) // 2, x.shape[1]), min(self.size // 2, x.shape[1])
        squares = np.pad(np.square(widen_floats(x)), [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)])
        sums = sum(squares[:, at : at + x.shape[1]] for at in range(before + after + 1))
        return cast_like(widen_floats(x) / (self.bias + self.alpha / self.size * sums) ** self.beta, x)

    def can_fold(self, x: Tensor) -> bool:
        return is_finite(x)  # in ONNX Runtime's running sums, an infinity turns into NaN where the spec has none

    def decompose(self, x: Value) -> Value:
        """The sums come from a mean pooling, over an image whose rows are the channels."""
        data = upcast_floats(x)
        squares = Reshape()(data * data, [0, 1, size_of(x, 1), -1])
        before, after = (self.size - 1) // 2, self.size // 2
        means = AvgPool(kernel=(self.size, 1), pads_begin=(before, 0), pads_end=(after, 0), exclude_pad=False)(squares)
        return cast_to(data / (Reshape()(means, Shape()(x)) * self.alpha + self.bias) ** self.beta, x.dtype)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return [*identity_links_except(inputs[0], 1), Link(0, 1, 1, Reach(1, -((self.size - 1) // 2), self.size // 2))]
