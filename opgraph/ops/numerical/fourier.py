"""The Fourier transforms DFT and STFT.

These ops hold complex numbers in tensors of floats. The last axis has the *parts* of a number: it is of size 1 for a
real one, and of size 2 for a real and an imaginary part.

The spectrum of a real signal of length `n` is symmetric, so its first `n//2 + 1` entries say everything. With the
attribute `onesided`, only that half is stored.

In the shape rules, `ctx.require` states what a node needs of the sizes, and `ctx.expect(..., Strength.MAYBE)` states
something without which it may fail. A length that depends on unknown data is a new symbol, from `ctx.data_size`.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.conditions import any_of
from opgraph.errors import ShapeError
from opgraph.graph import Context, Link, Op
from opgraph.graph.axes import AxisLinks, Reach, identity_links, identity_links_except
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.arrays import cast_like, widen_floats
from opgraph.ops.common.checks import read_scalar, require_min_rank, unknown_dims
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS

_DEFAULT_AXIS = -2  # This is the last axis before that of the parts.


def _from_parts(x: Array) -> Array:
    """Return the real or complex numbers whose parts are in the last axis of `x`."""
    real = widen_floats(x[..., 0])
    return real if x.shape[-1] == 1 else real + 1j * widen_floats(x[..., 1])


def _to_parts(numbers: Array, x: Array) -> Array:
    """Return complex numbers with their two parts in a new last axis, in the element type of `x`."""
    return cast_like(np.stack([numbers.real, numbers.imag], -1), x)


def _require_real_or_complex(ctx: Context, parts: Dim) -> None:
    ctx.require(any_of([equal(parts, 1), equal(parts, 2)]), f"the last axis must have size 1 or 2, found {parts}")


def _read_size(ctx: Context, x: TensorType, what: str, symbol_stem: str) -> Dim:
    """Return the size that a scalar input holds, or a new symbol for it if it depends on data."""
    size = read_scalar(ctx, x, what)
    return ctx.data_size(symbol_stem) if size is None else size


class DFT(Op):
    """Computes the discrete Fourier transform along an axis, by default the last but one. The last axis holds the real
    part and, if it has size 2, the imaginary part.

    The optional scalar `length`, which is ONNX's `dft_length`, is the length of the signal. The input is cut or padded
    with zeros to match it. The optional scalar `axis` is the axis to transform.

    Attributes:
        inverse: Whether to compute the inverse transform.
        onesided: Whether the signal is real, and only the first half of its spectrum is stored. That half is the
            output, or with `inverse` the input.
    """

    input_dtypes = (None, ElementType.INT64)
    element_types = FLOATS
    axis_inputs: ClassVar[Sequence[int]] = (2,)
    size_inputs: ClassVar[Sequence[int]] = (1, 2)
    inverse: bool = False
    onesided: bool = False

    def infer(
        self, ctx: Context, x: TensorType, length: TensorType | None = None, axis: TensorType | None = None
    ) -> TensorType:
        *dims, input_parts = require_min_rank(x, 2)
        takes_half_spectrum = self.onesided and self.inverse
        gives_half_spectrum = self.onesided and not self.inverse
        output_parts = 1 if takes_half_spectrum else 2
        _require_real_or_complex(ctx, input_parts)
        if self.onesided:
            reason = "half a spectrum is complex, and its signal is real"
            ctx.expect(equal(input_parts, 2 if takes_half_spectrum else 1), reason, Strength.MAYBE)

        if axis is None:
            signal_axis = ctx.axis(_DEFAULT_AXIS, x.rank)
        elif axis.values:
            signal_axis = ctx.axis(axis.values[0], x.rank)
        else:
            return x.like([*unknown_dims(ctx, len(dims), "the axis is not known"), output_parts])
        ctx.require(signal_axis < len(dims), "the last axis cannot be transformed")

        if length is not None:
            signal_length = _read_size(ctx, length, "the length", "length")
        elif takes_half_spectrum:
            signal_length = 2 * (dims[signal_axis] - 1)
        else:
            signal_length = dims[signal_axis]
        ctx.require(at_least(signal_length, 1), "the length must be positive")
        dims[signal_axis] = signal_length // 2 + 1 if gives_half_spectrum else signal_length
        return x.like([*dims, output_parts])

    def compute(self, x: Array, length: Array | None = None, axis: Array | None = None) -> Array:
        signal_length = None if length is None else length.item()
        # The axis is counted from the front, since `numbers` lacks the last axis of `x`.
        signal_axis = (_DEFAULT_AXIS if axis is None else axis.item()) % x.ndim
        numbers = _from_parts(x)
        if self.inverse and self.onesided:
            return cast_like(np.fft.irfft(numbers, signal_length, signal_axis)[..., None], x)
        if self.inverse:
            return _to_parts(np.fft.ifft(numbers, signal_length, signal_axis), x)
        transform = np.fft.rfft if self.onesided else np.fft.fft
        return _to_parts(transform(numbers, signal_length, signal_axis), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        """Link all axes but those of the signal and of the parts, so that batching and tiling may split them."""
        axis = inputs[2] if len(inputs) > 2 else None
        axis_values = (_DEFAULT_AXIS,) if axis is None else axis.values
        return identity_links_except(inputs[0], axis_values[0], -1) if axis_values else []


class FixedAxisDFT(DFT):
    """Computes a DFT whose axis is an attribute rather than an input, as in ONNX before opset 20."""

    axis_attributes = ("axis",)
    axis_inputs = ()
    size_inputs = (1,)
    axis: int = 1

    def infer(  # type: ignore[override]
        self, ctx: Context, x: TensorType, length: TensorType | None = None
    ) -> TensorType:
        return super().infer(ctx, x, length, Tensor(self.axis).type)

    def compute(self, x: Array, length: Array | None = None, axis: Array | None = None) -> Array:
        return super().compute(x, length, np.array(self.axis))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0], self.axis, -1)


class STFT(Op):
    """Computes the short-time Fourier transform: a signal of shape `[batch, samples, 1 or 2]` is cut into frames, and
    their spectra are given as `[batch, frames, frequencies, 2]`.

    As in ONNX Runtime, a real signal may also have the shape `[batch, samples]`. The scalar `step`, which is ONNX's
    `frame_step`, is the distance from one frame to the next. Each frame is multiplied by the vector `window`. The
    scalar `length`, which is ONNX's `frame_length`, is the size of a frame. One of those last two is needed.

    Attributes:
        onesided: Whether the signal is real, and only the first half of each spectrum is given.
    """

    input_dtypes = (0, ElementType.INT64, 0, 1)
    element_types = FLOATS
    size_inputs = (1, 3)
    onesided: bool = True

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        step: TensorType,
        window: TensorType | None = None,
        length: TensorType | None = None,
    ) -> TensorType:
        batch, samples = require_min_rank(x, 2)[:2]
        if x.rank > 2:
            _, _, parts = ctx.dims(x, 3)
            _require_real_or_complex(ctx, parts)
            if self.onesided:
                ctx.expect(equal(parts, 1), "half a spectrum needs a real signal", Strength.MAYBE)
        frame_length = _frame_length(ctx, window, length)
        frame_step = _read_size(ctx, step, "the step", "step")
        ctx.require(
            at_least(frame_step, 1) & at_least(frame_length, 1), "the step and the frame length must be positive"
        )
        ctx.require(at_least(samples, frame_length), f"a frame of {frame_length} does not fit {samples} samples")
        frames = (samples - frame_length) // frame_step + 1
        frequencies = frame_length // 2 + 1 if self.onesided else frame_length
        return x.like([batch, frames, frequencies, 2])

    def compute(self, x: Array, step: Array, window: Array | None = None, length: Array | None = None) -> Array:
        weights = np.ones(np.asarray(length).item(), np.float32) if window is None else widen_floats(window)
        signal = widen_floats(x) if x.ndim == 2 else _from_parts(x)
        frames = sliding_window_view(signal, len(weights), 1)[:, :: step.item()] * weights
        transform = np.fft.rfft if self.onesided else np.fft.fft
        return _to_parts(transform(frames), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        _, step, window, length = (*inputs, None, None)[:4]  # The last two inputs may be missing.
        links = identity_links(0, [0])
        steps = None if step is None else step.values
        lengths = None if length is None else length.values
        if window is not None:
            lengths = window.static_shape
        if steps and lengths:
            links.append(Link(0, 1, 1, Reach(stride=steps[0], first=0, last=lengths[0] - 1)))
        return links


def _frame_length(ctx: Context, window: TensorType | None, length: TensorType | None) -> Dim:
    """Return the length of an STFT's frames, and require its two optional inputs to agree on that."""
    if window is None:
        if length is None:
            raise ShapeError("either a window or a frame length must be given")
        return _read_size(ctx, length, "the frame length", "length")
    (window_size,) = ctx.dims(window, 1, "the window")
    stated_length = None if length is None else read_scalar(ctx, length, "the frame length")
    if stated_length is not None:
        ctx.same(window_size, stated_length, "the window's size and the frame length")
    return window_size
