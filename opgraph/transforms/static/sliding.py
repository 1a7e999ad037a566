"""Lays the sliding window of a convolution or a pooling over a padded tensor.

The new op has explicit pads and rounds down. It has at least as many windows as the old one has at any size, and the
real ones come first. Where a real window may reach past the real input, the padding is masked so that it looks like the
op's own pads.

SAME padding with a stride may put a different number of pads before the input at each size, which no attribute can
express. A Gather then moves the input along by that number. For a kernel of 3 and a stride of 2, with `0` for a pad and
`.` for padding:

    Real size    Stored input    What the new op reads
    4            abcd..          abcd000
    5            abcde.          0abcde0
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import ZERO
from opgraph.errors import AdaptationError
from opgraph.graph import Value, constant
from opgraph.graph.window import PadType, Window
from opgraph.ops.building.constants import int64_constant
from opgraph.transforms.static.builder import Builder, along_axis, number_as_array, select
from opgraph.transforms.static.padded import Extent, Padded, unpadded_axis


class SlidingAxis(NamedTuple):
    """A window along one spatial axis, in real sizes.

    Attributes:
        axis: The axis of the tensor.
        size: The size of the input.
        outputs: The number of windows.
        before: The pad at the beginning.
        after: The pad at the end, which the last window may overhang.
        kernel: The number of taps.
        stride: The distance from one window to the next.
        dilation: The distance from one tap to the next.
    """

    axis: int
    size: Dim
    outputs: Dim
    before: Dim
    after: Dim
    kernel: int
    stride: int
    dilation: int

    @property
    def extent(self) -> int:
        """The number of positions that the dilated kernel covers."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def end(self) -> Dim:
        """The position in the input after the last one that a window covers."""
        return (self.outputs - 1) * self.stride + self.extent - self.before

    @property
    def shift(self) -> Dim:
        """How far the input is moved along before the new op reads it."""
        return ZERO if self.before.is_static else self.before


class SlidingWindows:
    """The windows of one node over an input `[batch, channels, *spatial]`.

    Args:
        builder: Builds masks and indices.
        window: The old op's window.
        x: The input.
        output_sizes: The real spatial sizes of the output.
    """

    def __init__(self, builder: Builder, window: Window, x: Padded, output_sizes: Sequence[Dim]) -> None:
        self._builder, self._x = builder, builder.compact(x, range(2, x.rank))
        before, after = (map(builder.sizes.simplify, pads) for pads in window.pads(x.dims[2:]))
        shape = window.kernel, window.strides, window.dilations
        self.axes = list(map(SlidingAxis, range(2, x.rank), x.dims[2:], output_sizes, before, after, *shape))

    def check_same_padding(self, auto_pad: PadType) -> None:
        """Refuse an op whose inputs after the last window ONNX Runtime takes for a negative pad at the start."""
        harmless = 1 if auto_pad is PadType.SAME_UPPER else 2
        sparse = [axis for axis in self.axes if axis.stride - axis.extent > harmless]
        if not all(self._builder.sizes.is_at_least(axis.end + harmless, axis.size) for axis in sparse):
            raise AdaptationError("runtimes disagree on SAME padding where the stride exceeds the kernel by so much")

    def reaches_padding(self, axis: SlidingAxis) -> bool:
        """Return whether a real window may cover some of the padding along an axis."""
        return axis.axis in self._x.padded_axes and not self._builder.sizes.is_at_least(axis.size, axis.end)

    def input(self, fill: float | Value) -> Value:
        """Return the input of the new op. `fill` is the number, or the scalar, that has the effect of a pad."""
        builder, x = self._builder, self._x
        masked = [axis.axis for axis in self.axes if axis.shift == 0 and self.reaches_padding(axis)]
        shifted = [axis for axis in self.axes if axis.shift != 0]
        if not shifted and not isinstance(fill, Value):
            return builder.mask(x, masked, fill).value

        tests = [builder.real_elements(x, masked)] if masked else []
        for axis in shifted:
            length = self._covered_length(axis)
            sources = int64_constant(np.arange(length)) - builder.sizes.vector(axis.shift)
            x = builder.take(x, axis.axis, sources, unpadded_axis(length))
            tests.append(along_axis((sources > -1) & (sources < builder.sizes.vector(axis.size)), axis.axis, x.rank))
        if not tests:
            return x.value
        filler = fill if isinstance(fill, Value) else constant(number_as_array(fill, x.value.dtype))
        return select(functools.reduce(ops.And(), tests), x.value, filler)

    def attributes(self) -> dict[str, Any]:
        """Return the attributes of the new op that say where its windows lie."""
        pads_begin = [int(axis.before - axis.shift) for axis in self.axes]
        pads_end = []
        for axis, before in zip(self.axes, pads_begin):
            missing = self._covered_length(axis) - before - self._x.shape[axis.axis]
            pads_end.append(max(missing, 0) if axis.shift == 0 else 0)
        return {
            "strides": [axis.stride for axis in self.axes],
            "dilations": [axis.dilation for axis in self.axes],
            "pads_begin": pads_begin,
            "pads_end": pads_end,
            "auto_pad": "explicit",
        }

    def output(self, value: Value) -> Padded:
        """Describe an output of the new op."""
        shape = [int(size) for size in value.tensor_type.dims]
        channels = self._x.layout[1] if 1 in self._x.padded_axes else unpadded_axis(shape[1])
        spatial = [(Extent(axis.outputs, shape[axis.axis]),) for axis in self.axes]
        return Padded(value, (self._x.layout[0], channels, *spatial))

    def _covered_length(self, axis: SlidingAxis) -> int:
        """Return the length that the greatest number of windows covers, pads included."""
        return (max(self._builder.sizes.greatest(axis.outputs), 1) - 1) * axis.stride + axis.extent
