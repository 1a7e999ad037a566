"""Conv, ConvTranspose and Col2Im, and the base class that all convolutions share.

The kernels are matrix products, so that they go through BLAS. Conv copies each window of the input into a column and
multiplies the filters by those columns ("im2col"). ConvTranspose does the reverse: it multiplies first, and then adds
the resulting patches into the output where they overlap. That last step alone is Col2Im.

The sizes and pads of the sliding window come from `opgraph.graph.window`. A *tap* is one position within the kernel,
and the kernel's *extent* is the length that it covers with its dilation, `(kernel - 1)*dilation + 1`.

A number in `input_dtypes` stands for the element type of the input with that index; see `opgraph.graph.traits`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from opgraph.dims import Dim, at_least, divisible
from opgraph.dims.expr import as_dim, product
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Link, Reach, Value
from opgraph.graph.axes import AxisLinks, Factor, identity_links, reduction, window_links
from opgraph.graph.inference.session import Strength
from opgraph.graph.window import PadType, Window, WindowAxis
from opgraph.ops.common.arrays import align_to_axis, cast_like, widen_floats
from opgraph.ops.common.attributes import KERNEL_ALIASES, PADS_ALIASES, Windowed, check_positive
from opgraph.ops.common.checks import expect_nonempty, require_min_rank, require_shape, unknown_dims
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.element_type import FLOATS

_SYMBOLIC_KERNEL = "the kernel's size is not static"


class Convolution(Windowed):
    """The base class of Conv, ConvTranspose and the quantised convolutions.

    Attributes:
        kernel: The kernel's size, ONNX's `kernel_shape`. It is optional, as the weights tell it; if given, it must
            agree with them.
        group: The number of groups into which the channels and the filters are split. A filter reads only the
            channels of its own group.
        strides, dilations, pads_begin, pads_end, auto_pad: See `Windowed`. ONNX's `pads` is accepted too.
    """

    attribute_aliases = KERNEL_ALIASES
    sums_products = True
    data_inputs = slice(None)
    _weights_index: ClassVar[int] = 1  # The position of the weights among the inputs.

    kernel: tuple[int, ...] = ()
    group: int = 1

    def validate(self) -> None:
        check_positive(self, "group")
        spatial_rank = len(self.kernel or self.strides or self.dilations or self.pads_begin)
        if spatial_rank:
            self.window_for(self.kernel or (1,) * spatial_rank)  # A window checks its attributes when it is made.

    def _check_operands(
        self, ctx: Context, x: TensorType, w: TensorType
    ) -> tuple[Sequence[Dim], Sequence[Dim], Window | None]:
        """Return the dims of the input and of the weights, and the window or, if the kernel is symbolic, None."""
        source_of_rank = x if w.known_dims is None else w
        rank = len(self.kernel) + 2 if self.kernel else len(require_min_rank(source_of_rank, 3))
        x_dims, w_dims = ctx.dims(x, rank), ctx.dims(w, rank, "the weights")
        if self.kernel:
            if w.static_shape is None or w.static_shape[2:] != self.kernel:
                ctx.same_dims(self.kernel, w_dims[2:], "kernel and the weights")
            return x_dims, w_dims, self.window_for(self.kernel)
        if all(size.is_static for size in w_dims[2:]):
            return x_dims, w_dims, self.window_for([int(size) for size in w_dims[2:]])
        return x_dims, w_dims, None

    def _infer_dims(self, ctx: Context, x: TensorType, w: TensorType, bias: TensorType | None) -> list[Dim]:
        """Check the inputs of a convolution that is not transposed, and return the dims of its output."""
        x_dims, w_dims, window = self._check_operands(ctx, x, w)
        batch, channels, *sizes = x_dims
        filters, channels_per_group = w_dims[:2]
        weight_channels = channels_per_group if self.group == 1 else channels_per_group * self.group
        ctx.same(channels, weight_channels, "the channels of the input and of the weights")
        if self.group > 1:
            ctx.require(divisible(filters, self.group), "the filters must divide into the groups")
        if bias is not None:
            ctx.same(filters, ctx.dims(bias, 1, "the bias")[0], "the numbers of filters and of biases")
        if window is None:
            return [batch, filters, *unknown_dims(ctx, len(sizes), _SYMBOLIC_KERNEL)]
        return [batch, filters, *window.fit(ctx, x_dims[2:], may_be_empty=True)]

    def _convolve(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        """Convolve in the element type of `x`, with one matrix product for each sample and group."""
        axes = self.window_for(w.shape[2:]).axes(x.shape[2:], may_be_empty=True)
        output_sizes = [axis.outputs for axis in axes]
        filters_per_group, filter_size = len(w) // self.group, math.prod(w.shape[1:])
        window_count = math.prod(output_sizes)
        filters = w.reshape(self.group, filters_per_group, filter_size)
        result = np.empty((len(x), self.group, filters_per_group, window_count), x.dtype)

        # If each window is one element, the input already is the matrix of columns.
        is_pointwise = all((axis.kernel, axis.stride, axis.before, axis.after) == (1, 1, 0, 0) for axis in axes)
        if not is_pointwise:
            # All samples reuse this array. The taps that lie in the padding are never written, so they stay 0.
            patches = np.zeros((x.shape[1], *w.shape[2:], *output_sizes), x.dtype)
            tap_slices = list(_tap_slices(axes))
        for sample, sample_result in zip(x, result):
            if not is_pointwise:
                for tap, windows, positions in tap_slices:
                    patches[:, *tap, *windows] = sample[:, *positions]
            columns = (sample if is_pointwise else patches).reshape(self.group, filter_size, window_count)
            np.matmul(filters, columns, out=sample_result)

        result = result.reshape(len(x), len(w), *output_sizes)
        if bias is not None:
            result += align_to_axis(bias, 1, x.ndim)
        return result

    def _static_kernel(self, w: TensorType) -> tuple[int, ...]:
        """Return the kernel's size from the attribute or from static weights, and `()` if neither tells it."""
        return self.kernel or (w.static_shape or ())[2:]

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * product(inputs[self._weights_index].dims[1:])

    def sliding_window(self, inputs: Sequence[TensorType]) -> Window | None:
        kernel = self._static_kernel(inputs[self._weights_index])
        return self.window_for(kernel) if kernel else None

    def _zero_of(self, inputs: Sequence[TensorType]) -> float | None:
        """Return the number in the first input that stands for 0, or None if it is not known."""
        return 0

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x, zero = inputs[0], self._zero_of(inputs)
        described: list[Link | Factor] = [Link(input=0, axis=0, output_axis=0)]
        window = self.sliding_window(inputs)
        if window is not None:
            described += window_links(window, x, fill=zero)
        channels, filters = x.dims[1].value, outputs[0].dims[1].value
        if self.group == 1:
            neutral = 0 if zero == 0 else None  # The weights may be of a type that cannot hold another zero point.
            described.append(reduction([(0, 1), (self._weights_index, 1)], neutral))
        elif channels == self.group and filters:
            # Each input channel feeds its own run of output channels, but each of those has another filter.
            reach = Reach(stride=1, first=0, last=0, divisor=filters // self.group, is_regular=False)
            described.append(Link(input=0, axis=1, output_axis=1, reach=reach))
        else:  # A further channel would move the borders between the groups, so none is neutral.
            described.append(reduction([(0, 1)], neutral=None))
        return described


class Conv(Convolution):
    """Convolves an input `[batch, channels, *spatial]` with weights `[filters, channels/group, *kernel]`, and adds an
    optional bias for each filter.

    `Convolution` explains the attributes.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3, 224, 224])
        >>> w = og.parameter("w", "float32", [16, 3, 3, 3])
        >>> print(ops.Conv(strides=[2, 2], pads=[1, 1, 1, 1])(x, w).shape)
        [N, 16, 112, 112]
    """

    input_dtypes = (0,)
    element_types = FLOATS

    def infer(self, ctx: Context, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        return x.like(self._infer_dims(ctx, x, w, bias), ctx.same_dtype(x, w, bias))

    def compute(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        wide_bias = None if bias is None else widen_floats(bias)
        return cast_like(self._convolve(widen_floats(x), widen_floats(w), wide_bias), x)

    def weight_factors(self, scale: Array, shape: tuple[int, ...]) -> Array:
        """Return what to multiply weights of this `shape` by, so that each output channel is scaled by `scale`."""
        return align_to_axis(scale, 0, len(shape))


class ConvTranspose(Convolution):
    """Computes the transpose of Conv, which enlarges each spatial axis by its stride. The weights are
    `[channels, filters/group, *kernel]`.

    Each input element adds a scaled copy of the kernel to the output. The pads are then cut off that output.

    Attributes:
        output_padding: How much to add to the end of each spatial axis of the output.
        output_shape: The spatial sizes of the output. If given, the pads are computed from it.

    Example:
        >>> x = og.parameter("x", "float32", [1, 8, "H", "W"])
        >>> w = og.parameter("w", "float32", [8, 4, 2, 2])
        >>> print(ops.ConvTranspose(strides=[2, 2])(x, w).shape)
        [1, 4, 2*H, 2*W]
    """

    input_dtypes = (0,)
    element_types = FLOATS

    output_padding: tuple[int, ...] = ()
    output_shape: tuple[int, ...] = ()

    def infer(self, ctx: Context, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        x_dims, w_dims, window = self._check_operands(ctx, x, w)
        batch, channels, *sizes = x_dims
        filters = w_dims[1] * self.group
        ctx.same(channels, w_dims[0], "the channels of the input and of the weights")
        ctx.require(divisible(w_dims[0], self.group), "the channels must divide into the groups")
        require_shape(ctx, bias, [filters], "the bias")
        if window is None:
            output_sizes = unknown_dims(ctx, len(sizes), _SYMBOLIC_KERNEL)
        else:
            output_sizes, _ = self.output_sizes_and_pads(window, sizes)
            self._expect_invertible(ctx, window, sizes, output_sizes)
        for size, output in zip(sizes, output_sizes):
            ctx.require(at_least(size, 1) & at_least(output, 1), f"size {size} gives an output size of {output}")
        return x.like([batch, filters, *output_sizes], ctx.same_dtype(x, w, bias))

    def output_sizes_and_pads(self, window: Window, sizes: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Return the output's spatial sizes, and the pad that is cut from the beginning of each axis.

        The input's `sizes` may be ints or dims. A pad is negative if `output_shape` asks for more than the full output.
        """
        output_padding = self.output_padding or (0,) * window.rank
        if len(output_padding) != window.rank or 0 < len(self.output_shape) < window.rank or min(output_padding) < 0:
            raise InvalidAttributeError(f"output_padding and output_shape must have {window.rank} sizes")
        # Before any pads are cut off, the output is longer than `size * stride` by this excess.
        excesses = [
            extent + extra - stride for extent, extra, stride in zip(window.extents, output_padding, window.strides)
        ]
        full_sizes = [size * stride + excess for size, stride, excess in zip(sizes, window.strides, excesses)]

        if self.output_shape:
            output_sizes = list(self.output_shape[-window.rank :])
        elif window.is_same:  # As in ONNX Runtime, automatic padding never makes the output longer.
            output_sizes = [size - max(excess, 0) for size, excess in zip(full_sizes, excesses)]
        else:
            padded_axes = zip(full_sizes, window.pads_begin, window.pads_end)
            return [size - before - after for size, before, after in padded_axes], list(window.pads_begin)
        # The two ends share what is cut off. An odd element goes to the end for SAME_UPPER, and else to the beginning.
        round_up = 0 if window.auto_pad is PadType.SAME_UPPER else 1
        return output_sizes, [(full - output + round_up) // 2 for full, output in zip(full_sizes, output_sizes)]

    def _expect_invertible(
        self, ctx: Context, window: Window, sizes: Sequence[Dim], output_sizes: Sequence[Dim]
    ) -> None:
        """Record what ONNX Runtime wants beyond the spec: a Conv of the output must have the size of the input.

        A node that lacks this is valid, but `valid_sizes` does not promise that it runs.
        """
        if any(extra >= stride for extra, stride in zip(self.output_padding, window.strides)):
            ctx.doubt("output_padding must be less than the stride")
        if self.output_shape:
            for size, output, extent, stride in zip(sizes, output_sizes, window.extents, window.strides):
                is_reachable = at_least(size * stride + extent - 1, output)
                ctx.expect(is_reachable, f"size {size} is too small for an output of {output}", Strength.MAYBE)

    def compute(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        window = self.window_for(w.shape[2:])
        output_sizes, pads_begin = self.output_sizes_and_pads(window, x.shape[2:])
        pads = [max(pad, 0) for pad in pads_begin]
        # The window slides over the output, and has one position for each element of the input.
        # `_overlap_add` does not read the pad at the end.
        per_axis = zip(output_sizes, x.shape[2:], window.kernel, window.strides, window.dilations, pads)
        axes = [
            WindowAxis(output_size, window_count, kernel, stride, dilation, before=pad, after=pad)
            for output_size, window_count, kernel, stride, dilation, pad in per_axis
        ]
        channels_per_group, filter_count = len(w) // self.group, w.shape[1] * self.group
        filters = widen_floats(w).reshape(self.group, channels_per_group, math.prod(w.shape[1:])).swapaxes(1, 2)
        patches = filters @ widen_floats(x).reshape(len(x), self.group, channels_per_group, math.prod(x.shape[2:]))
        result = _overlap_add(patches.reshape(len(x), filter_count, *window.kernel, *x.shape[2:]), axes)
        if bias is not None:
            result += align_to_axis(widen_floats(bias), 1, x.ndim)
        return cast_like(result, x)

    def decompose(self, x: Value, w: Value, bias: Value | None = None) -> Value | None:
        """Replace `output_shape` or automatic padding by explicit pads, if those do not depend on a symbolic size."""
        kernel = self._static_kernel(w.tensor_type)
        if not kernel or not (self.output_shape or self.window_for(kernel).is_same):
            return None
        unpadded = self.evolve(auto_pad="explicit", pads_begin=(), pads_end=(), output_shape=())
        output_sizes, signed_pads_begin = self.output_sizes_and_pads(self.window_for(kernel), x.shape.dims[2:])
        full_sizes, _ = unpadded.output_sizes_and_pads(unpadded.window_for(kernel), x.shape.dims[2:])
        total_pads = [full - output for full, output in zip(full_sizes, output_sizes)]
        if not all(pad.is_static for pad in (*signed_pads_begin, *total_pads)):
            return None

        pads_begin = [max(int(pad), 0) for pad in signed_pads_begin]
        signed_pads_end = [int(total) - before for total, before in zip(total_pads, pads_begin)]
        # A negative pad lengthens the output, which only `output_padding` can express.
        old_padding = self.output_padding or (0,) * len(kernel)
        explicit = unpadded.evolve(
            pads_begin=pads_begin,
            pads_end=[max(pad, 0) for pad in signed_pads_end],
            output_padding=[extra + max(-pad, 0) for extra, pad in zip(old_padding, signed_pads_end)],
        )
        return explicit(x, w) if bias is None else explicit(x, w, bias)

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size * product(inputs[1].dims[1:])

    def sliding_window(self, inputs: Sequence[TensorType]) -> None:
        return None  # The window slides over the output, not over the input.

    def weight_factors(self, scale: Array, shape: tuple[int, ...]) -> Array:
        # Each input channel has weights for the filters of its own group.
        by_input_channel = np.repeat(scale.reshape(self.group, -1), shape[0] // self.group, 0)
        return by_input_channel.reshape(*shape[:2], *[1] * (len(shape) - 2))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        x, w = inputs[:2]
        channels = reduction([(0, 1), (1, 0)], neutral=0 if self.group == 1 else None)
        described: list[Link | Factor] = [Link(input=0, axis=0, output_axis=0), channels]
        kernel = self.kernel or tuple(size.value or 0 for size in w.dims[2:])
        if not kernel or not all(kernel):
            return described
        window = self.window_for(kernel)
        _, pads_begin = self.output_sizes_and_pads(window, x.dims[2:])
        spatial_axes = zip(window.strides, window.extents, window.dilations, (as_dim(pad).value for pad in pads_begin))
        for axis, (stride, extent, dilation, pad) in enumerate(spatial_axes, start=2):
            if pad is not None:  # With `output_shape`, the pad may depend on a symbolic size.
                # Input `j` adds to `extent` outputs from `j*stride - pad` on. So output `i` reads the inputs from
                # `(i + pad - extent + stride) // stride` to `(i + pad) // stride`.
                pad = max(pad, 0)  # An output that is longer than the full one is extended only at its end.
                reach = Reach(1, first=pad - extent + stride, last=pad, divisor=stride, dilation=dilation, fill=0)
                described.append(Link(input=0, axis=axis, output_axis=axis, reach=reach))
        return described


class Col2Im(Windowed):
    """Rebuilds an image from the columns of `[batch, channels*block_size, positions]`. Each column is one block of the
    image, and blocks are added up where they overlap.

    Inputs:
        x: The columns, one for each position of a window that slides over the image.
        image: The spatial sizes of the output.
        block: The spatial sizes of the window.
    """

    input_dtypes = (None, ElementType.INT64)
    attribute_aliases = PADS_ALIASES
    data_inputs = slice(1)
    size_inputs = (1, 2)

    def infer(self, ctx: Context, x: TensorType, image: TensorType, block: TensorType) -> TensorType:
        batch, rows, columns = ctx.dims(x, 3)
        sizes = ctx.sizes(image, "the image's shape")
        block_size = product(ctx.sizes(block, "the block's shape"))
        ctx.require(at_least(block_size, 1), "the block must not be empty")
        ctx.require(divisible(rows, block_size), f"cannot split {rows} rows into blocks of {block_size}")
        expect_nonempty(ctx, [rows], "the columns")
        if block.values:
            ctx.require(len(block.values) == len(sizes), "the image and the block must have one rank")
            ctx.same(columns, product(self.window_for(block.values).fit(ctx, sizes)), "the columns and the positions")
        else:  # Without the window, the number of columns cannot be checked.
            ctx.doubt("the block's shape is not known")
        return x.like([batch, rows // block_size, *sizes])

    def compute(self, x: Array, image: Array, block: Array) -> Array:
        axes = self.window_for(block.tolist()).axes(image.tolist())
        channels = x.shape[1] // block.prod()
        patches = widen_floats(x).reshape(len(x), channels, *block, *(axis.outputs for axis in axes))
        return cast_like(_overlap_add(patches, axes), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, [0])


def _tap_slices(axes: Sequence[WindowAxis]) -> Iterator[tuple[tuple[int | slice, ...], ...]]:
    """Yield three indices for each tap, each with one entry per spatial axis.

    They are the tap's position in the kernel, the windows in which it lies inside the image, and the positions of the
    image that it reads in those windows.
    """
    for per_axis in itertools.product(*(axis.slices() for axis in axes)):
        yield tuple(zip(*per_axis))


def _overlap_add(patches: Array, axes: Sequence[WindowAxis]) -> Array:
    """Return the image that results from adding each patch of `[batch, channels, *kernel, *windows]` in its place."""
    image = np.zeros((*patches.shape[:2], *(axis.size for axis in axes)), patches.dtype)
    for tap, windows, positions in _tap_slices(axes):
        image[:, :, *positions] += patches[:, :, *tap, *windows]
    return image
