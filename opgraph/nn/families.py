"""How each family of Paddle's pooling layers is built from ops.

A *family* is one kind of layer for any number of spatial axes, such as MaxPool1D, MaxPool2D and MaxPool3D. Its base
class here holds all the code, and annotates the arguments that this code reads. The public classes in
`opgraph.nn.pooling` add the constructors, because Paddle's arguments and their order differ within a family.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from opgraph import ops
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Value
from opgraph.nn.arguments import Padding, Size, expand_per_axis, is_channels_last, pad_attributes
from opgraph.nn.layer import Layer, Outputs
from opgraph.types import ElementType


class SlidingLayer(Layer):
    """The base of the layers that have a sliding window."""

    kernel_size: Size
    stride: Size | None
    padding: Padding
    ceil_mode: bool = False

    _repr_fields: ClassVar[tuple[str, ...]] = ("kernel_size", "stride", "padding")

    @property
    def ksize(self) -> Size:
        """The size of the window. This is Paddle's other name for `kernel_size`."""
        return self.kernel_size

    def _window_attributes(self) -> dict[str, Any]:
        """Return the layer's window as keyword arguments for a pooling op."""
        rank = self._spatial_rank
        channels_last = hasattr(self, "data_format") and is_channels_last(self.data_format, rank)
        kernel = expand_per_axis("kernel_size", self.kernel_size, rank)
        return {
            "kernel": kernel,
            "strides": kernel if self.stride is None else expand_per_axis("stride", self.stride, rank),
            "rounding_type": "ceil" if self.ceil_mode else "floor",
            **pad_attributes(self.padding, rank, channels_last, self.ceil_mode),
        }


class MaxPoolBase(SlidingLayer):
    """Max pooling. Paddle's *mask* is the op's second output: the int32 position of each maximum in its channel."""

    return_mask: bool

    def _build(self, x: Value) -> Outputs:
        op = ops.MaxPool(**self._window_attributes())
        if self.return_mask:  # With `axis=2`, the indices start from 0 in each channel.
            op = op.evolve(with_indices=True, axis=2, index_element_type="int32")
        return self._apply_channels_first(op, x)


class AvgPoolBase(SlidingLayer):
    """Average pooling."""

    exclusive: bool
    divisor_override: float | None = None

    def _build(self, x: Value) -> Outputs:
        attributes = self._window_attributes()
        has_same_padding = attributes.get("auto_pad") == "same_upper"  # This is Paddle's "SAME".
        may_be_asymmetric = has_same_padding or attributes.get("pads_begin") != attributes.get("pads_end")
        if may_be_asymmetric and not self.exclusive:
            # Past the end of an axis, Paddle counts as many zeros as there are pads at its beginning.
            attributes["counted_end"] = "pads_begin"
        mean = self._apply_channels_first(ops.AvgPool(**attributes, exclude_pad=self.exclusive), x)
        assert isinstance(mean, Value)
        if self.divisor_override is None:
            return mean
        if not self.divisor_override > 0:  # This refuses NaN too.
            raise InvalidAttributeError(f"divisor_override must be positive, found {self.divisor_override}")
        # Paddle rescales the mean, so where a window is cut short this is not `sum / divisor`, as it is in PyTorch.
        return mean * (math.prod(attributes["kernel"]) / self.divisor_override)


class AvgPoolWithDivisorBase(AvgPoolBase):
    """Average pooling in two or three dimensions, the only ones for which Paddle has `divisor_override`."""

    @property
    def divisor(self) -> float | None:
        """The divisor that replaces the kernel's size. This is Paddle's other name for `divisor_override`."""
        return self.divisor_override

    @divisor.setter
    def divisor(self, divisor: float | None) -> None:
        self.divisor_override = divisor


class LPPoolBase(SlidingLayer):
    """Pooling by a p-norm."""

    norm_type: float

    _repr_fields = ("norm_type", *SlidingLayer._repr_fields)

    def _build(self, x: Value) -> Outputs:
        attributes = self._window_attributes()
        if self.norm_type == math.inf:  # Paddle then takes the plain maximum, not that of the absolute values.
            return self._apply_channels_first(ops.MaxPool(**attributes), x)
        return self._apply_channels_first(ops.LpPool(**attributes, p=self.norm_type), x)


class AdaptiveLayer(Layer):
    """The base of the layers that pool to a given output size."""

    output_size: int | Sequence[int | None] | None

    _repr_fields: ClassVar[tuple[str, ...]] = ("output_size",)

    def _output_sizes(self) -> tuple[int, ...]:
        """Return `output_size` as the ops take it, with -1 in place of None for an axis that keeps its size."""
        return expand_per_axis("output_size", self.output_size, self._spatial_rank, none_as=-1)


class AdaptiveAvgPoolBase(AdaptiveLayer):
    """Average pooling to a given output size."""

    def _build(self, x: Value) -> Outputs:
        return self._apply_channels_first(ops.AdaptiveAvgPool(output_size=self._output_sizes()), x)


class AdaptiveMaxPoolBase(AdaptiveLayer):
    """Max pooling to a given output size."""

    return_mask: bool

    _repr_fields = ("output_size", "return_mask")

    def _build(self, x: Value) -> Outputs:
        op = ops.AdaptiveMaxPool(
            output_size=self._output_sizes(), with_indices=self.return_mask, index_element_type=ElementType.INT32
        )
        return self._apply_channels_first(op, x)


class MaxUnPoolBase(SlidingLayer):
    """Unpooling, which puts the maxima of a max pooling back at the positions in its mask."""

    output_size: Sequence[int] | None
    data_format: str

    _repr_fields = ("output_size",)
    _input_names = ("x", "indices")

    def _build(self, x: Value, indices: Value) -> Outputs:
        attributes = self._window_attributes()
        # MaxUnpool has neither automatic padding nor rounding. VALID padding is just no padding.
        if attributes.pop("auto_pad", "valid") != "valid":
            raise InvalidAttributeError("padding 'SAME' does not say how large the output was")
        del attributes["rounding_type"]
        op = ops.MaxUnpool(**attributes, axis=2)  # The indices start from 0 in each channel.
        if self.output_size is None:
            return self._apply_channels_first(op, x, indices)
        shape = self._output_shape(x, list(self.output_size))
        return self._apply_channels_first(op, x, indices, extra_inputs=(shape,))

    def _output_shape(self, x: Value, sizes: list[int]) -> Value:
        """Build the op's `shape` input, `[batch, channels, *sizes]`. The first two are always read from `x`."""
        rank = self._spatial_rank
        channels_last = is_channels_last(self.data_format, rank)
        if len(sizes) == rank + 2:  # This is a whole shape, so keep only its spatial sizes.
            sizes = sizes[1:-1] if channels_last else sizes[2:]
        channel_axis = rank + 1 if channels_last else 1
        batch_and_channels = ops.Gather()(ops.Shape()(x), [0, channel_axis])
        return ops.Concat(axis=0)(batch_and_channels, expand_per_axis("output_size", sizes, rank))
