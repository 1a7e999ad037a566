"""One implementation for each family of Paddle's pooling layers."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from opgraph import ops
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Value
from opgraph.nn.arguments import Padding, Size, is_channels_last, pad_attributes, per_axis
from opgraph.nn.layer import Layer, Outputs
from opgraph.types import ElementType


class Sliding(Layer):
    _shown: ClassVar[tuple[str, ...]] = ("kernel_size", "stride", "padding")
    kernel_size: Size
    stride: Size | None
    padding: Padding
    ceil_mode: bool = False

    @property
    def ksize(self) -> Size:
        """Paddle's other name for `kernel_size`."""
        return self.kernel_size

    def _window(self) -> dict[str, Any]:
        last = hasattr(self, "data_format") and is_channels_last(self.data_format, self._rank)
        kernel = per_axis("kernel_size", self.kernel_size, self._rank)
        return {
            "kernel": kernel,
            "strides": kernel if self.stride is None else per_axis("stride", self.stride, self._rank),
            "rounding_type": "ceil" if self.ceil_mode else "floor",
            **pad_attributes(self.padding, self._rank, last, self.ceil_mode),
        }


class MaxPool(Sliding):
    return_mask: bool

    def _apply(self, x: Value) -> Outputs:
        op = ops.MaxPool(**self._window())
        if self.return_mask:
            op = op.evolve(with_indices=True, axis=2, index_element_type="int32")
        return self._channels_first(op, x)


class AvgPool(Sliding):
    exclusive: bool
    divisor_override: float | None = None

    def _apply(self, x: Value) -> Outputs:
        window = self._window()
        if not self.exclusive and (
            window.get("auto_pad") == "same_upper" or window.get("pads_begin") != window.get("pads_end")
        ):
            window["counted_end"] = "pads_begin"
        mean = self._channels_first(ops.AvgPool(**window, exclude_pad=self.exclusive), x)
        assert isinstance(mean, Value)
        if self.divisor_override is None:
            return mean
        if not self.divisor_override > 0:
            raise InvalidAttributeError(f"divisor_override must be positive, found {self.divisor_override}")
        return mean * (math.prod(window["kernel"]) / self.divisor_override)


class DividedAvgPool(AvgPool):
    @property
    def divisor(self) -> float | None:
        """Paddle's other name for `divisor_override`."""
        return self.divisor_override

    @divisor.setter
    def divisor(self, divisor: float | None) -> None:
        self.divisor_override = divisor


class LPPool(Sliding):
    _shown = ("norm_type", *Sliding._shown)
    norm_type: float

    def _apply(self, x: Value) -> Outputs:
        # At infinity Paddle takes the plain maximum, not that of the absolute values.
        op = (
            ops.MaxPool(**self._window())
            if self.norm_type == math.inf
            else ops.LpPool(**self._window(), p=self.norm_type)
        )
        return self._channels_first(op, x)


class AdaptiveAvgPool(Layer):
    _shown: ClassVar[tuple[str, ...]] = ("output_size",)
    output_size: int | Sequence[int | None] | None

    def _sizes(self) -> tuple[int, ...]:
        return per_axis("output_size", self.output_size, self._rank, absent=-1)

    def _apply(self, x: Value) -> Outputs:
        return self._channels_first(ops.AdaptiveAvgPool(output_size=self._sizes()), x)


class AdaptiveMaxPool(AdaptiveAvgPool):
    _shown = ("output_size", "return_mask")
    return_mask: bool

    def _apply(self, x: Value) -> Outputs:
        op = ops.AdaptiveMaxPool(
            output_size=self._sizes(), with_indices=self.return_mask, index_element_type=ElementType.INT32
        )
        return self._channels_first(op, x)


class MaxUnPool(Sliding):
    _shown, _inputs = ("output_size",), ("x", "indices")
    output_size: Sequence[int] | None
    data_format: str

    def _apply(self, x: Value, indices: Value) -> Outputs:
        window = self._window()
        if window.pop("auto_pad", "valid") != "valid":
            raise InvalidAttributeError("padding 'SAME' does not say how large the output was")
        del window["rounding_type"]
        op, last = ops.MaxUnpool(**window, axis=2), is_channels_last(self.data_format, self._rank)
        if self.output_size is None:
            return self._channels_first(op, x, indices)
        sizes = list(self.output_size)
        if len(sizes) == self._rank + 2:
            sizes = sizes[1:-1] if last else sizes[2:]
        leading = ops.Gather()(ops.Shape()(x), [0, self._rank + 1 if last else 1])
        shape = ops.Concat(axis=0)(leading, per_axis("output_size", sizes, self._rank))
        return self._channels_first(op, x, indices, extra=(shape,))
