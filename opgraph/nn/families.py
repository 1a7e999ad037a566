"""How each family of Paddle's pooling layers is built from ops.

A *family* is one kind of layer for any number of spatial axes, such as MaxPool1D, MaxPool2D and MaxPool3D. Its base
class here holds all the code, and annotates the arguments that this code reads. The public classes in
`opgraph.nn.pooling` add the constructors, because Paddle's arguments and their order differ within a family.
"""

import contextlib
import math
from typing import Any, ClassVar

from opgraph import ops
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Value
from opgraph.nn.arguments import (
    OutputSize,
    Padding,
    Size,
    check_flag,
    check_number,
    describe_argument,
    expand_per_axis,
    pad_attributes,
)
from opgraph.nn.base import Outputs, PoolingLayer, alias
from opgraph.ops.pooling.output_size import is_vector, known_dims_of, parse_output_size, vector_length
from opgraph.types import ElementType


class SlidingLayer(PoolingLayer):
    """The base of the layers that have a sliding window."""

    kernel_size: Size
    stride: Size | None
    padding: Padding
    ceil_mode: bool = False
    """Whether a last window that reaches past the padded input is kept."""

    _repr_fields: ClassVar[tuple[str, ...]] = ("kernel_size", "stride", "padding")

    ksize = alias("kernel_size")

    def _window_attributes(self) -> dict[str, Any]:
        """Return the layer's window as keyword arguments for a pooling op."""
        rank = self._spatial_rank
        ceil_mode = check_flag("ceil_mode", self.ceil_mode)
        kernel = expand_per_axis("kernel_size", self.kernel_size, rank)
        return {
            "kernel": kernel,
            "strides": kernel if self.stride is None else expand_per_axis("stride", self.stride, rank),
            "rounding_type": "ceil" if ceil_mode else "floor",
            **pad_attributes(self.padding, rank, self._has_channels_last(), ceil_mode),
        }


class MaxPoolBase(SlidingLayer):
    """Max pooling. Paddle's *mask* is the op's second output: the int32 position of each maximum in its channel."""

    return_mask: bool

    def _build(self, x: Value) -> Outputs:
        op = ops.MaxPool(**self._window_attributes())
        if check_flag("return_mask", self.return_mask):  # With `axis=2`, the indices start from 0 in each channel.
            op = op.evolve(with_indices=True, axis=2, index_element_type="int32")
        return self._apply_channels_first(op, x)


class AvgPoolBase(SlidingLayer):
    """Average pooling."""

    exclusive: bool
    divisor_override: float | None = None
    """If it is given, the mean is multiplied by the number of elements in the kernel, and divided by this."""

    def _build(self, x: Value) -> Outputs:
        attributes = self._window_attributes()
        exclusive = check_flag("exclusive", self.exclusive)
        has_same_padding = attributes.get("auto_pad") == "same_upper"  # This is Paddle's "SAME".
        may_be_asymmetric = has_same_padding or attributes.get("pads_begin") != attributes.get("pads_end")
        if may_be_asymmetric and not exclusive:
            # Past the end of an axis, Paddle counts as many zeros as there are pads at its beginning.
            attributes["counted_end"] = "pads_begin"
        mean = self._apply_channels_first(ops.AvgPool(**attributes, exclude_pad=exclusive), x)
        assert isinstance(mean, Value)
        if self.divisor_override is None:
            return mean
        if not check_number("divisor_override", self.divisor_override) > 0:  # This refuses NaN too.
            raise InvalidAttributeError(f"divisor_override must be positive, found {self.divisor_override}")
        # Paddle rescales the mean, so where a window is cut short this is not `sum / divisor`, as it is in PyTorch.
        return mean * (math.prod(attributes["kernel"]) / self.divisor_override)


class AvgPoolWithDivisorBase(AvgPoolBase):
    """Average pooling in two or three dimensions, the only ones for which Paddle has `divisor_override`."""

    divisor = alias("divisor_override")


class LPPoolBase(SlidingLayer):
    """Pooling by a p-norm."""

    norm_type: float

    _repr_fields = ("norm_type", *SlidingLayer._repr_fields)
    _example_arguments = "norm_type=2, kernel_size=2"

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        with contextlib.suppress(TypeError, ValueError):  # A call reports what is no number.
            self.norm_type = float(self.norm_type)  # Paddle does this, and so takes "inf" too.

    def _build(self, x: Value) -> Outputs:
        attributes = self._window_attributes()
        if check_number("norm_type", self.norm_type) == math.inf:
            # Paddle then takes the plain maximum, not that of the absolute values.
            return self._apply_channels_first(ops.MaxPool(**attributes), x)
        return self._apply_channels_first(ops.LpPool(**attributes, p=self.norm_type), x)


class AdaptiveLayer(PoolingLayer):
    """The base of the layers that pool to a given output size."""

    output_size: OutputSize

    _repr_fields: ClassVar[tuple[str, ...]] = ("output_size",)
    _example_arguments = "output_size=7"

    # Paddle's 2-D and 3-D layers keep their arguments under private names, which subclasses often read.
    _output_size = alias("output_size")
    _name = alias("name")

    def _size_per_axis(self) -> Any:
        """Return `output_size` as the ops take it: an entry for each spatial axis, or a value that holds them."""
        size, rank = parse_output_size(self.output_size), self._spatial_rank
        if isinstance(size, Value) and is_vector(size):
            length = vector_length(size)
        else:
            size = size if isinstance(size, tuple) else (size,) * rank
            length = len(size)
        if length not in (rank, None):
            expected = f"one size or {rank} of them, as in output_size={[7] * rank}"
            raise InvalidAttributeError(f"output_size must be {expected}; found {describe_argument(self.output_size)}")
        return size


class AdaptiveAvgPoolBase(AdaptiveLayer):
    """Average pooling to a given output size."""

    _data_format = alias("data_format")

    def _build(self, x: Value) -> Outputs:
        return self._apply_channels_first(ops.AdaptiveAvgPool(output_size=self._size_per_axis()), x)


class AdaptiveMaxPoolBase(AdaptiveLayer):
    """Max pooling to a given output size."""

    return_mask: bool

    _repr_fields = ("output_size", "return_mask")

    _return_mask = alias("return_mask")

    def _build(self, x: Value) -> Outputs:
        op = ops.AdaptiveMaxPool(
            output_size=self._size_per_axis(),
            with_indices=check_flag("return_mask", self.return_mask),
            index_element_type=ElementType.INT32,
        )
        return self._apply_channels_first(op, x)


class MaxUnPoolBase(SlidingLayer):
    """Unpooling, which puts the maxima of a max pooling back at the positions in its mask."""

    output_size: OutputSize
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
        extra_inputs = () if self.output_size is None else (self._spatial_sizes(),)
        return self._apply_channels_first(op, x, indices, extra_inputs=extra_inputs)

    def _spatial_sizes(self) -> object:
        """Return the spatial part of `output_size`. As in Paddle, the rest of a whole shape is ignored."""
        size, rank = parse_output_size(self.output_size), self._spatial_rank
        if isinstance(size, tuple):
            length: int | None = len(size)
        elif isinstance(size, Value) and is_vector(size):
            if len(known_dims_of(size) or ()) > 1:
                raise InvalidAttributeError(f"output_size must be a vector; found {describe_argument(size)}")
            length = vector_length(size)
            if length is None:  # The op could not tell this from a whole shape, so say that it is none.
                return size.reshape(rank)
        else:
            return size
        if length == rank + 2:
            return size[1:-1] if self._has_channels_last() else size[2:]
        if length != rank:
            expected = f"{rank} or {rank + 2} sizes, as in output_size=x.shape for the x that was pooled"
            raise InvalidAttributeError(f"output_size must have {expected}; found {length}")
        return size
