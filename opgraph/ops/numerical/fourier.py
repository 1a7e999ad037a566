"""Fourier transforms. The last axis holds the real part and, if it has size 2, the imaginary part."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.conditions import any_of
from opgraph.errors import ShapeError
from opgraph.graph import Context, Link, Op
from opgraph.graph.axes import identity_links, identity_links_except
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.arrays import cast_like, widen_floats
from opgraph.ops.common.checks import read_scalar, require_min_rank, unknown_dims
from opgraph.types import Array, ElementType, Tensor, TensorType
from opgraph.types.element_type import FLOATS

_Maybe = TensorType | None


def _to_complex(x: Array) -> Array:
    return widen_floats(x[..., 0]) if x.shape[-1] == 1 else widen_floats(x[..., 0]) + 1j * widen_floats(x[..., 1])


def _to_pairs(z: Array, x: Array) -> Array:
    return cast_like(np.stack([z.real, z.imag], -1), x)


def _require_parts(ctx: Context, parts: Dim, *allowed: int) -> None:
    choices = " or ".join(map(str, allowed))
    ctx.require(any_of(equal(parts, n) for n in allowed), f"the last axis must have size {choices}, found {parts}")


class DFT(Op):
    """The transform along an axis, by default the last but one. `onesided` keeps, or takes, half the spectrum."""

    input_dtypes = (None, ElementType.INT64)
    element_types = FLOATS
    inverse: bool = False
    onesided: bool = False

    def infer(self, ctx: Context, x: TensorType, length: _Maybe = None, axis: _Maybe = None) -> TensorType:
        dims, parts = list(require_min_rank(x, 2)[:-1]), 1 if self.inverse and self.onesided else 2
        _require_parts(ctx, x.dims[-1], 1, 2)
        if self.onesided:
            reason = "half a spectrum is complex, and its signal is real"
            ctx.expect(equal(x.dims[-1], 2 if self.inverse else 1), reason, Strength.MAYBE)
        if axis is not None and not axis.values:
            return x.like([*unknown_dims(ctx, len(dims), "the axis is not known"), parts])
        at = ctx.axis(axis.values[0] if axis and axis.values else -2, x.rank)
        ctx.require(at < len(dims), "the last axis cannot be transformed")
        size = dims[at] if parts == 2 else 2 * (dims[at] - 1)
        if length is not None:
            size = read_scalar(ctx, length, "the length") or ctx.data_size("length")
        ctx.require(at_least(size, 1), "the length must be positive")
        dims[at] = size // 2 + 1 if self.onesided and not self.inverse else size
        return x.like([*dims, parts])

    def compute(self, x: Array, length: Array | None = None, axis: Array | None = None) -> Array:
        where = None if length is None else length.item(), (-2 if axis is None else axis.item()) % x.ndim
        if self.inverse and self.onesided:
            return cast_like(np.fft.irfft(_to_complex(x), *where)[..., None], x)
        transform = np.fft.ifft if self.inverse else np.fft.rfft if self.onesided else np.fft.fft
        return _to_pairs(transform(_to_complex(x), *where), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        given = inputs[2].values if len(inputs) > 2 and inputs[2] else [-2]
        return identity_links_except(inputs[0], given[0], -1) if given else []


class FixedAxisDFT(DFT):
    """DFT as in ONNX before opset 20, with the axis as an attribute."""

    axis: int = 1

    def infer(self, ctx: Context, x: TensorType, length: _Maybe = None) -> TensorType:  # type: ignore[override]
        return super().infer(ctx, x, length, Tensor(self.axis).type)

    def compute(self, x: Array, length: Array | None = None, axis: Array | None = None) -> Array:
        return super().compute(x, length, np.array(self.axis))

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0], self.axis, -1)


class STFT(Op):
    """The transform of each frame of `[batch, samples, 1 or 2]`. As in ONNX Runtime, a real signal may have rank 2."""

    input_dtypes = (0, ElementType.INT64, 0, 1)
    element_types = FLOATS
    onesided: bool = True

    def infer(
        self, ctx: Context, x: TensorType, step: TensorType, window: _Maybe = None, length: _Maybe = None
    ) -> TensorType:
        batch, samples = require_min_rank(x, 2)[:2]
        if x.rank > 2:
            _require_parts(ctx, ctx.dims(x, 3)[2], 1, 2)
            if self.onesided:
                ctx.expect(equal(x.dims[2], 1), "half a spectrum needs a real signal", Strength.MAYBE)
        if window is not None:
            (size,) = ctx.dims(window, 1, "the window")
            if length is not None and (stated := read_scalar(ctx, length, "the frame length")) is not None:
                ctx.same(size, stated, "the window's size and the frame length")
        elif length is not None:
            size = read_scalar(ctx, length, "the frame length") or ctx.data_size("length")
        else:
            raise ShapeError("either a window or a frame length must be given")
        hop = read_scalar(ctx, step, "the step") or ctx.data_size("step")
        ctx.require(at_least(hop, 1) & at_least(size, 1), "the step and the frame length must be positive")
        ctx.require(at_least(samples, size), f"a frame of {size} does not fit {samples} samples")
        return x.like([batch, (samples - size) // hop + 1, size // 2 + 1 if self.onesided else size, 2])

    def compute(self, x: Array, step: Array, window: Array | None = None, length: Array | None = None) -> Array:
        weights = np.ones(np.asarray(length).item(), np.float32) if window is None else widen_floats(window)
        signal = widen_floats(x) if x.ndim == 2 else _to_complex(x)
        frames = sliding_window_view(signal, len(weights), 1)[:, :: step.item()] * weights
        return _to_pairs((np.fft.rfft if self.onesided else np.fft.fft)(frames), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links(0, [0])
