"""MaxUnpool, which puts the maxima that a MaxPool took back where they came from."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from opgraph.dims import Dim, at_least
from opgraph.dims.expr import product
from opgraph.graph import Context, Op
from opgraph.graph.inference.session import Strength
from opgraph.graph.window import Window
from opgraph.ops.common.attributes import KERNEL_ALIASES, check_choice
from opgraph.ops.common.checks import unknown_dims
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.element_type import BOOLS, NUMBERS

_Size = TypeVar("_Size", Dim, int)


class MaxUnpool(Op):
    """Puts each element of `x` at its index in a tensor of zeros, which undoes a MaxPool as far as that is possible.

    The output has the optional third input as its `shape`. Without one, it is as large as the area that the windows
    cover, less the pads.

    Attributes:
        kernel: The window of the MaxPool that gave `x` and `indices`.
        strides: The strides of that MaxPool; by default 1.
        pads_begin: Its pads before each spatial axis; by default 0.
        pads_end: Its pads after each spatial axis; by default 0.
        axis: An index counts through the output flattened from this axis on: 0 as in ONNX, or 2 as in Paddle.

    Example:
        >>> unpool = ops.MaxUnpool(kernel=[2], strides=[2])
        >>> unpool.compute(np.float32([[[5, 7]]]), np.int64([[[1, 2]]])).tolist()
        [[[0.0, 5.0, 7.0, 0.0]]]
    """

    kernel: tuple[int, ...]
    strides: tuple[int, ...] = ()
    pads_begin: tuple[int, ...] = ()
    pads_end: tuple[int, ...] = ()
    axis: int = 0

    attribute_aliases = KERNEL_ALIASES
    element_types = NUMBERS | BOOLS
    input_dtypes = (None, ElementType.INT64)
    data_inputs = slice(1)  # Only `x` may hold any integers; the indices and the shape are checked in `infer`.

    def validate(self) -> None:
        check_choice(self, "axis", 0, 2)
        self._window()  # Building the window checks its attributes.

    def _window(self) -> Window:
        return Window(self.kernel, self.strides, pads_begin=self.pads_begin, pads_end=self.pads_end)

    def output_sizes(self, sizes: Sequence[_Size]) -> list[_Size]:
        """Return the output's spatial sizes for an input of these spatial sizes, if the node has no `shape` input."""
        window = self._window()
        axes = zip(sizes, window.strides, window.kernel, window.pads_begin, window.pads_end)
        return [(size - 1) * stride + kernel - before - after for size, stride, kernel, before, after in axes]

    def infer(self, ctx: Context, x: TensorType, indices: TensorType, shape: TensorType | None = None) -> TensorType:
        rank = len(self.kernel) + 2
        dims = ctx.same_dims(ctx.dims(x, rank), ctx.dims(indices, rank, "the indices"), "values and indices")
        if len(self.kernel) > 3:
            # A doubt does not reject the node, but keeps `valid_sizes` from promising that it runs.
            ctx.doubt("ONNX Runtime has MaxUnpool for at most 3 spatial axes")
        if shape is None:
            output_dims = [*dims[:2], *self.output_sizes(dims[2:])]
            for size in output_dims[2:]:
                ctx.require(at_least(size, 1), f"the output size {size} must be positive")
        else:
            output_dims = self._read_output_shape(ctx, shape, dims)
        ctx.require_range(indices, 0, product(output_dims[self.axis :]) - 1, "the indices")
        return x.like(output_dims)

    def _read_output_shape(self, ctx: Context, shape: TensorType, input_dims: Sequence[Dim]) -> list[Dim]:
        """Return the dims that the `shape` input holds, and check them against those of `x`."""
        rank = len(input_dims)
        sizes = ctx.sizes(shape, "the output shape") if shape.static_shape else unknown_dims(ctx, rank, "no shape")
        ctx.require(len(sizes) == rank, f"the output shape must have {rank} sizes, found {len(sizes)}")
        batch_and_channels = ctx.same_dims(sizes[:2], input_dims[:2], "batch and channels")
        is_large_enough = at_least(product(sizes[2:]), product(self.output_sizes(input_dims[2:])))
        ctx.expect(is_large_enough, "ONNX Runtime wants an output no smaller than the windows cover", Strength.MAYBE)
        return [*batch_and_channels, *sizes[2:]]

    def compute(self, x: Array, indices: Array, shape: Array | None = None) -> Array:
        output_shape = [*x.shape[:2], *self.output_sizes(x.shape[2:])] if shape is None else shape.tolist()
        result = np.zeros(output_shape, x.dtype)
        if indices.min(initial=0) < 0:  # numpy would count it from the end.
            raise IndexError("an index is negative")
        # The indices count within a row, which is the whole tensor for `axis=0` and one channel for `axis=2`.
        rows = math.prod(output_shape[: self.axis])
        if x.size:
            np.put_along_axis(result.reshape(rows, -1), indices.reshape(rows, -1), x.reshape(rows, -1), axis=1)
        return result
