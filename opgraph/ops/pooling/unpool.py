"""MaxUnpool, which puts the maxima that a MaxPool took back where they came from."""

import math
from collections.abc import Iterable, Sequence
from typing import Self, TypeVar

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.expr import product
from opgraph.errors import OpgraphError, ShapeError
from opgraph.graph import Context, Op, Value
from opgraph.graph.inference.session import Strength
from opgraph.graph.node import as_value
from opgraph.graph.window import Window
from opgraph.ops.building.helpers import cast_to, size_of
from opgraph.ops.common.attributes import KERNEL_ALIASES, check_choice
from opgraph.ops.common.checks import unknown_dims
from opgraph.ops.pooling.output_size import is_vector, known_dims_of, parse_output_size, size_vector, vector_length
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import Array, ElementType, TensorType
from opgraph.types.element_type import BOOLS, NUMBERS

_Size = TypeVar("_Size", Dim, int)


class MaxUnpool(Op):
    """Puts each element of `x` at its index in a tensor of zeros, which undoes a MaxPool as far as that is possible.

    The output has the optional third input as its `shape`. Without one, it is as large as the area that the windows
    cover, less the pads. In code, `shape` may also list only the spatial sizes, in any of the forms in
    `opgraph.ops.pooling.output_size`. None there stands for the size that the axis would have without a `shape`.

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
    axis_attributes = ("axis",)
    size_inputs = (2,)

    def validate(self) -> None:
        check_choice(self, "axis", 0, 2)
        self._window()  # Building the window checks its attributes.

    @property
    def _is_onnx_op(self) -> bool:
        """Whether ONNX has this op, so that ONNX Runtime's limits apply. Otherwise it is saved as a scatter."""
        return self.axis == 0

    def _window(self) -> Window:
        return Window(self.kernel, self.strides, pads_begin=self.pads_begin, pads_end=self.pads_end)

    def output_sizes(self, sizes: Sequence[_Size]) -> list[_Size]:
        """Return the output's spatial sizes for an input of these spatial sizes, if the node has no `shape` input."""
        window = self._window()
        axes = zip(sizes, window.strides, window.kernel, window.pads_begin, window.pads_end)
        return [(size - 1) * stride + kernel - before - after for size, stride, kernel, before, after in axes]

    def expand_shorthands(self, inputs: Iterable[object]) -> tuple[Self, Iterable[object]]:
        """Turn `shape` into a vector that has a size for every axis."""
        operands = list(inputs)
        if len(operands) != 3 or operands[0] is None or operands[2] is None:
            return self, operands
        try:
            x = as_value(operands[0])
            return self, [x, operands[1], self._shape_input(x, operands[2])]
        except OpgraphError as error:
            raise error.add_location(self.name) from None

    def _shape_input(self, x: Value, shape: object) -> Value:
        size, spatial_rank = parse_output_size(shape, "shape"), len(self.kernel)
        if is_vector(size) and vector_length(as_value(size)) != spatial_rank:
            return as_value(size)  # This is the form that ONNX has, and the shape rule checks it.
        dims = known_dims_of(x)
        if dims is not None and len(dims) != spatial_rank + 2:  # `size_of` needs the axes to exist.
            raise ShapeError(f"the input must have rank {spatial_rank + 2}, found rank {len(dims)}")

        def default_size(axis: int) -> Value:
            if axis < 2:
                return size_of(x, axis)
            # An output size is `stride` times the input's, plus what an input of size 0 would give.
            offset = self.output_sizes([0] * spatial_rank)[axis - 2]
            return size_of(x, axis) * self._window().strides[axis - 2] + offset

        if is_vector(size):
            return Concat(axis=0)(size_vector([None, None], default_size), cast_to(as_value(size), ElementType.INT64))
        entries = size if isinstance(size, tuple) else (size,) * spatial_rank
        if len(entries) not in (spatial_rank, spatial_rank + 2):
            raise ShapeError(
                f"the output shape must have {spatial_rank} or {spatial_rank + 2} sizes, found {len(entries)}"
            )
        return size_vector([None, None, *entries] if len(entries) == spatial_rank else entries, default_size)

    def infer(self, ctx: Context, x: TensorType, indices: TensorType, shape: TensorType | None = None) -> TensorType:
        rank = len(self.kernel) + 2
        dims = ctx.same_dims(ctx.dims(x, rank), ctx.dims(indices, rank, "the indices"), "values and indices")
        if len(self.kernel) > 3 and self._is_onnx_op:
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
        (length,) = ctx.dims(shape, 1, "the output shape")
        ctx.require(equal(length, rank), f"the output shape must have {rank} sizes, found {length}")
        sizes = ctx.sizes(shape, "the output shape") if shape.static_shape else unknown_dims(ctx, rank, "no shape")
        batch_and_channels = ctx.same_dims(sizes[:2], input_dims[:2], "batch and channels")
        if self._is_onnx_op:
            is_large_enough = at_least(product(sizes[2:]), product(self.output_sizes(input_dims[2:])))
            reason = "ONNX Runtime wants an output no smaller than the windows cover"
            ctx.expect(is_large_enough, reason, Strength.MAYBE)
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
