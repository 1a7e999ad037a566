"""The builders of the layers that take weights on input port 1 and biases on port 2.

Weights are inputs like any other, and usually come from a `ConstLayer`. Inference Engine calls such an array a *blob*.
It reads a blob's elements in order and ignores its shape, since the layer's parameters say what that must be. So the
builders reshape the weights if those parameters are set, and otherwise go by the shape that the weights have.
"""

import math
from collections.abc import Sequence
from typing import Self

from opgraph import ops
from opgraph.builders.base import LayerBuilder, SinglePortBuilder, WindowedBuilder
from opgraph.builders.parameters import COUNT, INTEGERS
from opgraph.errors import MissingAttributeError, ShapeError
from opgraph.graph import Value, constant
from opgraph.ops.building.helpers import size_of, stack_sizes
from opgraph.types import Tensor


def _reshape_blob(blob: Value, what: str, sizes: Sequence[int]) -> Value:
    """Return the elements of a blob in another shape, in which one size may be -1. A constant stays a constant.

    Raises:
        ShapeError: If the blob has too few or too many elements. `what` names it in the message.
    """
    if blob.shape == list(sizes):
        return blob
    count, product = _element_count(blob), abs(math.prod(sizes))
    if count is not None:
        is_open = -1 in sizes and product > 0
        if count % product if is_open else count != product:
            expected = f"a multiple of {product}" if is_open else product
            raise ShapeError(f"the {what} must have {expected} elements, found {count} in the shape {blob.shape}")
    if blob.constant is None:
        return ops.Reshape()(blob, list(sizes))
    reshaped = blob.constant.reshape(sizes)
    return blob if blob.shape == reshaped.shape else constant(Tensor.sharing(reshaped), name=blob.name)


def _element_count(x: Value) -> int | None:
    """Return the number of elements, or None unless the shape is static."""
    shape = x.tensor_type.static_shape
    return None if shape is None else math.prod(shape)


def _static_size(x: Value, axis: int) -> int | None:
    """Return the size of an axis, or None if it is symbolic or the value is not known to have that axis."""
    return x.shape[axis].value if axis < (x.shape.rank or 0) else None


def _wrong_layout_error(weights: Value, layout: str) -> ShapeError:
    return ShapeError(f"the weights must be {layout}, found {weights.shape}; transpose them, or give them flat")


class ConvolutionLayer(WindowedBuilder):
    """Builds a convolution.

    The inputs are the data `[batch, channels, *spatial]`, the weights `[filters, channels/group, *kernel]`, and
    optionally the biases `[filters]`. The kernel and the number of filters need not be set, as they follow from the
    weights. If both are set, the weights may be flat.

    Example:
        >>> og.builders.ConvolutionLayer("conv").set_strides([2, 2]).set_group(4).set_out_depth(8)
        ConvolutionLayer('conv', strides=[2, 2], group=4, output=8)
    """

    _layer_type = "Convolution"
    _input_counts = (2, 3)
    _defaults = WindowedBuilder._defaults | {"dilations": (), "group": 1, "output": 0}

    def _build(self, x: Value, weights: Value, *biases: Value) -> Value:
        op = ops.Conv(**self._window_attributes(), dilations=tuple(self.get_dilation()), group=self.get_group())
        op.validate()  # The weights cannot be reshaped for a kernel or a group that makes no sense.
        weights = self._shaped_weights(x, weights)
        if filters := self.get_out_depth():
            biases = tuple(_reshape_blob(blob, "biases", [filters]) for blob in biases)
        return op(x, weights, *biases, name=self.get_name())

    def _shaped_weights(self, x: Value, weights: Value) -> Value:
        """Return the weights as `[filters, channels/group, *kernel]`."""
        filters, kernel, group = self.get_out_depth(), self.get_kernel(), self.get_group()
        if not (filters and kernel):
            if weights.shape.rank == 1:
                raise MissingAttributeError("flat weights need calls such as set_kernel([3, 3]) and set_out_depth(64)")
            if filters and _static_size(weights, 0) not in (None, filters):
                raise ShapeError(f"the output depth is {filters}, but the weights have the shape {weights.shape}")
            return weights

        # Inference Engine's own AlexNet swaps the first two sizes of a blob, so only the kernel's sizes are checked.
        if weights.shape.rank == 2 + len(kernel) and not weights.shape[2:].compatible(kernel):
            raise _wrong_layout_error(weights, f"[filters, channels/group, {', '.join(map(str, kernel))}]")
        channels = _static_size(x, 1)
        if channels is not None and channels % group:
            raise ShapeError(f"the input's {channels} channels cannot be divided into {group} groups")
        return _reshape_blob(weights, "weights", [filters, -1 if channels is None else channels // group, *kernel])

    def get_dilation(self) -> list[int]:
        """Return the distance between the elements that one window reads, along each spatial axis."""
        return self._get("dilations", INTEGERS)

    def set_dilation(self, dilation: Sequence[int]) -> Self:
        """Set the distance between the elements that one window reads, along each spatial axis; by default 1."""
        return self._set("dilations", INTEGERS, dilation, "set_dilation([2, 2])")

    def get_group(self) -> int:
        """Return the number of groups into which the channels and the filters are divided."""
        return self._get("group", COUNT)

    def set_group(self, group: int) -> Self:
        """Set the number of groups into which the channels and the filters are divided; by default 1."""
        return self._set("group", COUNT, group, "set_group(2)")

    def get_out_depth(self) -> int:
        """Return the number of filters, or 0 if it is not set."""
        return self._get("output", COUNT)

    def set_out_depth(self, out_depth: int) -> Self:
        """Set the number of filters, which is that of the output's channels."""
        return self._set("output", COUNT, out_depth, "set_out_depth(64)")


class FullyConnectedLayer(LayerBuilder):
    """Builds a dense layer, which flattens each sample and multiplies it by the weights.

    The inputs are the data `[batch, ...]`, the weights `[outputs, ...]`, and optionally the biases `[outputs]`. If the
    number of outputs is set, the weights may be flat.

    Example:
        >>> og.builders.FullyConnectedLayer("fc").set_output_num(1000)
        FullyConnectedLayer('fc', out-size=1000)
    """

    _layer_type = "FullyConnected"
    _input_counts = (2, 3)
    _defaults = {"out-size": 0}

    def _build(self, x: Value, weights: Value, *biases: Value) -> Value:
        matrix = x if x.shape.rank == 2 else ops.Flatten()(x)
        weights = self._shaped_weights(matrix, weights)
        if outputs := self.get_output_num():
            biases = tuple(_reshape_blob(blob, "biases", [outputs]) for blob in biases)
        return ops.Gemm(trans_b=True)(matrix, weights, *biases, name=self.get_name())

    def _shaped_weights(self, matrix: Value, weights: Value) -> Value:
        """Return the weights as `[outputs, features]`."""
        outputs, rank, rows = self.get_output_num(), weights.shape.rank, _static_size(weights, 0)
        if outputs and rank == 2 and rows not in (None, 1, outputs):
            raise _wrong_layout_error(weights, f"[{outputs}, features]")
        if not outputs and rank == 1:
            raise MissingAttributeError("flat weights need a call such as set_output_num(1000)")
        outputs = outputs or rows or 0
        if not outputs:
            return weights if rank == 2 else ops.Flatten()(weights)
        features = _static_size(matrix, 1)
        return _reshape_blob(weights, "weights", [outputs, -1 if features is None else features])

    def get_output_num(self) -> int:
        """Return the number of outputs for each sample, or 0 if it is not set."""
        return self._get("out-size", COUNT)

    def set_output_num(self, output_num: int) -> Self:
        """Set the number of outputs for each sample."""
        return self._set("out-size", COUNT, output_num, "set_output_num(1000)")


class ScaleShiftLayer(SinglePortBuilder):
    """Builds `x * weights + biases` for the data `[batch, channels, ...]`.

    The weights on port 1 and the biases on port 2 each have one element for each channel, or one for all. Either port
    may be left unconnected.

    Example:
        >>> b = og.builders
        >>> network = b.Network()
        >>> x = network.add_layer(b.InputLayer("x").set_port(b.Port([1, 2, 1])))
        >>> shift = network.add_layer(b.ScaleShiftLayer("shift"), [x])
        >>> network.connect(network.add_layer(b.ConstLayer().set_data([10.0, 20.0])), b.PortInfo(shift, 2))
        >>> _ = network.add_layer(b.OutputLayer("y"), [shift])
        >>> og.evaluate(network.build(), {"x": [[[1], [2]]]})["y"].tolist()
        [[[11.0], [22.0]]]
    """

    _layer_type = "ScaleShift"
    _input_counts = (1, 3)
    _skippable_ports = (1,)

    def _build(self, x: Value, weights: Value | None = None, biases: Value | None = None) -> Value:
        rank, name = x.shape.rank, self.get_name()
        if rank is not None and rank < 2:
            raise ShapeError(f"the input must be [batch, channels, ...], found {x.shape}")
        if weights is None and biases is None:
            return ops.Identity()(x, name=name)
        # If the rank is unknown, the axes are reversed for the time being, so that exactly one follows the channels.
        result, later_axes = (x.T, 1) if rank is None else (x, rank - 2)
        if weights is not None:
            scale = _per_channel(weights, "weights", x, later_axes)
            result = ops.Mul()(result, scale, name=name if biases is None else "")
        if biases is not None:
            result = ops.Add()(result, _per_channel(biases, "biases", x, later_axes), name=name)
        return result.T if rank is None else result


def _per_channel(blob: Value, what: str, x: Value, later_axes: int) -> Value:
    """Return a blob in a shape that broadcasts along the channels of `x`, which `later_axes` more axes follow."""
    channels = 1 if _element_count(blob) == 1 else _static_size(x, 1)
    if channels is not None:
        return _reshape_blob(blob, what, [channels, *[1] * later_axes])
    # This node requires an element for each channel. Without it, the blob would broadcast an input of one channel.
    return ops.Reshape()(blob, stack_sizes([size_of(x, 1), *[1] * later_axes]))
