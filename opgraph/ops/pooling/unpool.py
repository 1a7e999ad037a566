"""The inverse of max pooling."""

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
    """Zeros, with each value put at its index. Indices count through the output flattened from `axis` (0 or 2) on."""

    input_dtypes = (None, ElementType.INT64)
    attribute_aliases = KERNEL_ALIASES
    element_types = NUMBERS | BOOLS
    data_inputs = slice(1)
    kernel: tuple[int, ...]
    strides: tuple[int, ...] = ()
    pads_begin: tuple[int, ...] = ()
    pads_end: tuple[int, ...] = ()
    axis: int = 0

    def validate(self) -> None:
        check_choice(self, "axis", 0, 2)
        self.output_sizes(list[int]())

    def output_sizes(self, sizes: Sequence[_Size]) -> list[_Size]:
        window = Window(self.kernel, self.strides, (), self.pads_begin, self.pads_end)
        axes = zip(sizes, window.strides, window.kernel, window.pads_begin, window.pads_end)
        return [(size - 1) * stride + kernel - before - after for size, stride, kernel, before, after in axes]

    def infer(self, ctx: Context, x: TensorType, indices: TensorType, shape: TensorType | None = None) -> TensorType:
        rank = len(self.kernel) + 2
        dims = ctx.same_dims(ctx.dims(x, rank), ctx.dims(indices, rank, "the indices"), "values and indices")
        if rank > 5:
            ctx.doubt("ONNX Runtime has MaxUnpool for at most 3 spatial axes")
        if shape is not None:
            sizes = ctx.sizes(shape, "the output shape") if shape.static_shape else unknown_dims(ctx, rank, "no shape")
            ctx.require(len(sizes) == rank, f"the output shape must have {rank} sizes, found {len(sizes)}")
            sizes = [*ctx.same_dims(sizes[:2], dims[:2], "batch and channels"), *sizes[2:]]
            is_roomy = at_least(product(sizes[2:]), product(self.output_sizes(dims[2:])))
            ctx.expect(is_roomy, "ONNX Runtime wants an output no smaller than the windows cover", Strength.MAYBE)
        else:
            sizes = [*dims[:2], *self.output_sizes(dims[2:])]
            for size in sizes[2:]:
                ctx.require(at_least(size, 1), f"the output size {size} must be positive")
        ctx.require_range(indices, 0, product(sizes[self.axis :]) - 1, "the indices")
        return x.like(sizes)

    def compute(self, x: Array, indices: Array, shape: Array | None = None) -> Array:
        sizes = [*x.shape[:2], *self.output_sizes(x.shape[2:])] if shape is None else shape.tolist()
        result = np.zeros(sizes, x.dtype)
        if indices.min(initial=0) < 0:
            raise IndexError("an index is negative")
        rows = math.prod(sizes[: self.axis])
        if x.size:
            np.put_along_axis(result.reshape(rows, -1), indices.reshape(rows, -1), x.reshape(rows, -1), 1)
        return result
