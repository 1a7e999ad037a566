"""Convolutions, as matrix products that go through BLAS."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from opgraph.dims import Dim, at_least, divisible
from opgraph.dims.expr import product
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Link, Reach, Value
from opgraph.graph.axes import identity_links, window_links
from opgraph.graph.inference.session import Strength
from opgraph.graph.window import PadType, Window, WindowAxis
from opgraph.ops.common.arrays import align_to_axis, cast_like, widen_floats
from opgraph.ops.common.attributes import KERNEL_ALIASES, PADS_ALIASES, Windowed, check_positive
from opgraph.ops.common.checks import expect_nonempty, require_min_rank, require_shape, unknown_dims
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.element_type import FLOATS


def _positions(axes: Sequence[WindowAxis]) -> Iterator[tuple[tuple[int | slice, ...], ...]]:
    """For each kernel position: its index, the outputs that it serves, and the inputs that they read."""
    for choice in itertools.product(*(axis.slices() for axis in axes)):
        yield tuple(zip(*choice))


def _overlap_add(patches: Array, axes: Sequence[WindowAxis]) -> Array:
    """The image of `[batch, channels, *kernel, *positions]`."""
    result = np.zeros((*patches.shape[:2], *(axis.size for axis in axes)), patches.dtype)
    for tap, sources, targets in _positions(axes):
        result[:, :, *targets] += patches[:, :, *tap, *sources]
    return result


class Convolution(Windowed):
    """The kernel's size comes from the weights; `kernel`, if given, must agree."""

    attribute_aliases = KERNEL_ALIASES
    _weights_at: ClassVar[int] = 1
    sums_products = True
    data_inputs = slice(None)
    kernel: tuple[int, ...] = ()
    group: int = 1

    def validate(self) -> None:
        check_positive(self, "group")
        if rank := len(self.kernel or self.strides or self.dilations or self.pads_begin):
            self.window_for(self.kernel or (1,) * rank)

    def _operands(
        self, ctx: Context, x: TensorType, w: TensorType
    ) -> tuple[Sequence[Dim], Sequence[Dim], Window | None]:
        rank = len(self.kernel) + 2 if self.kernel else len(require_min_rank(x if w.known_dims is None else w, 3))
        dims, weights = ctx.dims(x, rank), ctx.dims(w, rank, "the weights")
        if self.kernel:
            ctx.same_dims(self.kernel, weights[2:], "kernel and the weights")
        if not self.kernel and not all(size.is_static for size in weights[2:]):
            return dims, weights, None
        return dims, weights, self.window_for(self.kernel or list(map(int, weights[2:])))

    def _output(self, ctx: Context, x: TensorType, w: TensorType, bias: TensorType | None) -> list[Dim]:
        dims, weights, window = self._operands(ctx, x, w)
        ctx.same(dims[1], weights[1] * self.group, "the channels of the input and of the weights")
        ctx.require(divisible(weights[0], self.group), "the filters must divide into the groups")
        if bias is not None:
            ctx.same(weights[0], ctx.dims(bias, 1, "the bias")[0], "the numbers of filters and of biases")
        if window is None:
            return [dims[0], weights[0], *unknown_dims(ctx, len(dims) - 2, "the kernel's size is not static")]
        return [dims[0], weights[0], *window.fit(ctx, dims[2:], may_be_empty=True)]

    def _convolve(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        axes = self.window_for(w.shape[2:]).axes(x.shape[2:], may_be_empty=True)
        sizes = [axis.outputs for axis in axes]
        filters = w.reshape(self.group, len(w) // self.group, math.prod(w.shape[1:]))
        result = np.empty((len(x), self.group, filters.shape[1], math.prod(sizes)), x.dtype)
        pointwise = all(axis[2:] == (1, 1, axis.dilation, 0, 0) for axis in axes)
        if not pointwise:
            patches = np.zeros((x.shape[1], *w.shape[2:], *sizes), x.dtype)
            positions = list(_positions(axes))
        for sample, out in zip(x, result):
            if not pointwise:
                for tap, outputs, inputs in positions:
                    patches[:, *tap, *outputs] = sample[:, *inputs]
            columns = (sample if pointwise else patches).reshape(self.group, filters.shape[2], out.shape[2])
            np.matmul(filters, columns, out=out)
        result = result.reshape(len(x), len(w), *sizes)
        if bias is not None:
            result += align_to_axis(bias, 1, x.ndim)
        return result

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * product(inputs[self._weights_at].dims[1:])

    def sliding_window(self, inputs: Sequence[TensorType]) -> Window | None:
        kernel = self.kernel or (inputs[self._weights_at].static_shape or ())[2:]
        return self.window_for(kernel) if kernel else None

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        window = self.sliding_window(inputs)
        links = [Link(0, 0, 0), *(window_links(window, inputs[0]) if window else ())]
        channels, filters = inputs[0].dims[1].value, outputs[0].dims[1].value
        if self.group > 1 and filters and channels == self.group:  # depthwise
            links.append(Link(0, 1, 1, Reach(1, 0, 0, filters // self.group, is_regular=False)))
        return links


class Conv(Convolution):
    """Convolves `[batch, channels, *spatial]` with weights `[filters, channels/group, *kernel]`."""

    input_dtypes = (0,)
    element_types = FLOATS

    def infer(self, ctx: Context, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        return x.like(self._output(ctx, x, w, bias), ctx.same_dtype(x, w, bias))

    def compute(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        return cast_like(
            self._convolve(widen_floats(x), widen_floats(w), None if bias is None else widen_floats(bias)), x
        )

    def weight_factors(self, scale: Array, shape: tuple[int, ...]) -> Array:
        return align_to_axis(scale, 0, len(shape))


class ConvTranspose(Convolution):
    """The transpose of Conv, with weights `[channels, filters/group, *kernel]`."""

    input_dtypes = (0,)
    element_types = FLOATS
    output_padding: tuple[int, ...] = ()
    output_shape: tuple[int, ...] = ()

    def _geometry(self, window: Window, sizes: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The output sizes, and how much is cut from the beginning of each axis."""
        extra = self.output_padding or (0,) * window.rank
        if len(extra) != window.rank or 0 < len(self.output_shape) < window.rank or min(extra) < 0:
            raise InvalidAttributeError(f"output_padding and output_shape must have {window.rank} sizes")
        spread = [k + more - stride for k, more, stride in zip(window.extents, extra, window.strides)]
        full = [size * stride + more for size, stride, more in zip(sizes, window.strides, spread)]
        if self.output_shape:
            outputs = list(self.output_shape[-window.rank :])
        elif window.is_same:  # as in ONNX Runtime, auto-pad never makes the output longer
            outputs = [size - max(more, 0) for size, more in zip(full, spread)]
        else:
            cut = zip(full, window.pads_begin, window.pads_end)
            return [size - before - after for size, before, after in cut], list(window.pads_begin)
        odd_first = 0 if window.auto_pad is PadType.SAME_UPPER else 1
        return outputs, [(size - wanted + odd_first) // 2 for size, wanted in zip(full, outputs)]

    def infer(self, ctx: Context, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
        dims, weights, window = self._operands(ctx, x, w)
        ctx.same(dims[1], weights[0], "the channels of the input and of the weights")
        ctx.require(divisible(weights[0], self.group), "the channels must divide into the groups")
        require_shape(ctx, bias, [weights[1] * self.group], "the bias")
        if window is None:
            sizes = unknown_dims(ctx, len(dims) - 2, "the kernel's size is not static")
        else:
            sizes = self._geometry(window, dims[2:])[0]
            self._expect_to_invert(ctx, window, dims[2:], sizes)
        for size, output in zip(dims[2:], sizes):
            ctx.require(at_least(size, 1) & at_least(output, 1), f"size {size} gives an output size of {output}")
        return x.like([dims[0], weights[1] * self.group, *sizes], ctx.same_dtype(x, w, bias))

    def _expect_to_invert(self, ctx: Context, window: Window, sizes: Sequence[Dim], outputs: Sequence[Dim]) -> None:
        """ONNX Runtime wants an output from which the Conv would lead back to the input's size."""
        if any(extra >= stride for extra, stride in zip(self.output_padding, window.strides)):
            ctx.doubt("output_padding must be less than the stride")
        for size, output, extent, stride in zip(sizes, outputs, window.extents, window.strides):
            if self.output_shape:
                reached = at_least(size * stride + extent - 1, output)
                ctx.expect(reached, f"size {size} is too small for an output of {output}", Strength.MAYBE)

    def compute(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        window = self.window_for(w.shape[2:])
        sizes, cuts = self._geometry(window, x.shape[2:])
        before = [max(cut, 0) for cut in cuts]
        axes = list(
            map(WindowAxis, sizes, x.shape[2:], window.kernel, window.strides, window.dilations, before, before)
        )
        depth, count = len(w) // self.group, w.shape[1] * self.group
        filters = widen_floats(w).reshape(self.group, depth, math.prod(w.shape[1:])).swapaxes(1, 2)
        patches = filters @ widen_floats(x).reshape(len(x), self.group, depth, math.prod(x.shape[2:]))
        patches = patches.reshape(len(x), count, *window.kernel, *x.shape[2:])
        result = _overlap_add(patches, axes)
        if bias is not None:
            result += align_to_axis(widen_floats(bias), 1, x.ndim)
        return cast_like(result, x)

    def decompose(self, x: Value, w: Value, bias: Value | None = None) -> Value | None:
        """With explicit pads, where those are the same at every size that the input may have."""
        kernel = self.kernel or (w.tensor_type.static_shape or ())[2:]
        if not kernel or not (self.output_shape or self.window_for(kernel).is_same):
            return None
        plain = self.evolve(auto_pad="explicit", pads_begin=(), pads_end=(), output_shape=())
        sizes, cuts = self._geometry(self.window_for(kernel), x.shape.dims[2:])
        whole = plain._geometry(plain.window_for(kernel), x.shape.dims[2:])[0]
        if not all(cut.is_static for cut in cuts) or not all((a - b).is_static for a, b in zip(whole, sizes)):
            return None
        before = [max(int(cut), 0) for cut in cuts]
        after = [int(a - b) - cut for a, b, cut in zip(whole, sizes, before)]
        extra = [more + max(-cut, 0) for more, cut in zip(self.output_padding or (0,) * len(kernel), after)]
        explicit = plain.evolve(pads_begin=before, pads_end=[max(cut, 0) for cut in after], output_padding=extra)
        return explicit(x, w) if bias is None else explicit(x, w, bias)

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return inputs[0].size * product(inputs[1].dims[1:])

    def sliding_window(self, inputs: Sequence[TensorType]) -> None:
        return None  # its window slides over the output

    def weight_factors(self, scale: Array, shape: tuple[int, ...]) -> Array:
        by_input_channel = np.repeat(scale.reshape(self.group, -1), shape[0] // self.group, 0)
        return by_input_channel.reshape(*shape[:2], *[1] * (len(shape) - 2))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        x, links = inputs[0], [Link(0, 0, 0)]
        if x.dims[2:] and all(dim.is_static for dim in (*x.dims[2:], *inputs[1].dims[2:])):
            window = self.window_for(list(map(int, inputs[1].dims[2:])))
            cuts = self._geometry(window, list(map(int, x.dims[2:])))[1]
            for axis, (stride, extent, cut) in enumerate(zip(window.strides, window.extents, cuts), 2):
                links.append(
                    Link(
                        0, axis, axis, Reach(1, cut - extent + stride, cut, stride, dilation=window.dilations[axis - 2])
                    )
                )
        return links


class Col2Im(Windowed):
    """Adds up the columns of `[batch, channels*block, positions]` as overlapping blocks of an image."""

    input_dtypes = (None, ElementType.INT64)
    attribute_aliases = PADS_ALIASES
    data_inputs = slice(1)

    def infer(self, ctx: Context, x: TensorType, image: TensorType, block: TensorType) -> TensorType:
        (batch, rows, columns), sizes = ctx.dims(x, 3), ctx.sizes(image, "the image's shape")
        area = product(ctx.sizes(block, "the block's shape"))
        ctx.require(at_least(area, 1), "the block must not be empty")
        ctx.require(divisible(rows, area), f"cannot split {rows} rows into blocks of {area}")
        expect_nonempty(ctx, [rows], "the columns")
        if not block.values:
            ctx.doubt("the block's shape is not known")
        else:
            ctx.require(len(block.values) == len(sizes), "the image and the block must have one rank")
            ctx.same(columns, product(self.window_for(block.values).fit(ctx, sizes)), "the columns and the positions")
        return x.like([batch, rows // area, *sizes])

    def compute(self, x: Array, image: Array, block: Array) -> Array:
        axes = self.window_for(block.tolist()).axes(image.tolist())
        leading = len(x), x.shape[1] // block.prod()
        patches = widen_floats(x).reshape(*leading, *block, *(axis.outputs for axis in axes))
        return cast_like(_overlap_add(patches, axes), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, [0])
