"""The rule for a DFT along an axis that has padding, or of a length that varies.

A DFT of a fixed length pads its input with zeros, so a mask is all it needs. Any other has different frequencies at
each length. Bluestein's algorithm turns it into a convolution, which DFTs of one fixed length can compute. As
`2*j*k = j**2 + k**2 - (k - j)**2`, the transform of length `n` is

    X[k] = w[k] * sum(x[j] * w[j] * conjugate(w[k - j]) for j in range(n))

where `w[j] = exp(-pi*i * j**2 / n)` is called the chirp. A complex tensor has its two parts in its last axis.
"""

import math

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, maximum, minimum
from opgraph.graph import Node, Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to, upcast_floats
from opgraph.ops.numerical.fourier import FixedAxisDFT
from opgraph.transforms.static.builder import Builder, along_axis
from opgraph.transforms.static.padded import Extent, Padded, capacity, unpadded_axis
from opgraph.transforms.static.rules.tables import RULES, output_dims
from opgraph.types import Array


@RULES.register(ops.DFT)
def _dft(builder: Builder, node: Node, x: Padded, *_length_and_axis: Padded | None) -> Padded | None:
    op, sizes = node.op, builder.sizes
    assert isinstance(op, ops.DFT)
    axis = _signal_axis(node)
    if axis is None or x.rank - 1 in x.padded_axes:
        return None
    axis %= x.rank
    dims = output_dims(builder, node)
    length = dims[axis]
    if op.onesided and not op.inverse:
        given = node.input(1)
        lengths = (x.dims[axis],) if given is None else sizes.elements_of(given)
        if lengths is None:
            return None
        (length,) = lengths
    layout = (*x.layout[:axis], sizes.layout_for(dims[axis]), *x.layout[axis + 1 : -1], unpadded_axis(int(dims[-1])))
    x = builder.compact(x, [axis])
    if length.is_static:
        dft = FixedAxisDFT(axis=axis, inverse=op.inverse, onesided=op.onesided)
        return Padded(dft(builder.mask(x, [axis], 0).value, int64_constant(int(length))), layout)

    takes_half_spectrum = op.onesided and op.inverse
    used = sizes.simplify(minimum(x.dims[axis], length // 2 + 1 if takes_half_spectrum else length))
    cut = x.with_axis(x.value, axis, (Extent(used, x.shape[axis]),))
    signal = upcast_floats(builder.mask(cut, [axis], 0).value)
    if takes_half_spectrum:  # A frequency also stands for its mirror image, unless it is its own.
        doubled = int64_constant(2 * np.arange(x.shape[axis]))
        has_mirror = (doubled > 0) & (doubled < sizes.vector(length))
        signal = signal * along_axis(cast_to(has_mirror, signal.dtype) + 1, axis, x.rank)
    result = _bluestein(builder, signal, axis, length, capacity(layout[axis]), op.inverse)
    return Padded(cast_to(result[..., :1] if takes_half_spectrum else result, x.value.dtype), layout)


def _signal_axis(node: Node) -> int | None:
    """Return the axis that a DFT transforms, or None if it is not known."""
    if isinstance(node.op, FixedAxisDFT):
        return node.op.axis
    axis = node.input(2)
    values = (-2,) if axis is None else axis.tensor_type.values
    return values[0] if values else None


def _bluestein(builder: Builder, x: Value, axis: int, length: Dim, outputs: int, inverse: bool) -> Value:
    """Return the first `outputs` entries of the DFT of this real length. `x` has zeros from that length on."""
    rank, inputs = len(x.shape), int(x.shape[axis])
    period = builder.sizes.vector(maximum(2 * length, 1))

    def chirp(indices: Array, sign: int) -> Value:
        # The whole turns are removed in integers, where that is exact.
        remainders = ops.Mod()(int64_constant(indices**2), period)
        angles = cast_to(remainders, x.dtype) * ((-sign if inverse else sign) * 2 * math.pi) / cast_to(period, x.dtype)
        angles = along_axis(angles, axis, rank)
        parts = ops.Concat(axis=-1)(ops.Cos()(angles), ops.Sin()(angles))
        return ops.Unsqueeze()(parts, list(range(axis))) if axis else parts

    # The convolution is circular, so negative values of `k - j` lie at the end. A power of two makes the DFTs quick.
    size = 1 << (inputs + outputs - 2).bit_length()
    differences = np.arange(size)
    differences[outputs:] -= size
    weights = chirp(np.arange(inputs), -1)
    weighted = x * weights if x.shape[-1] == 1 else _multiply(x, weights)
    dft = FixedAxisDFT(axis=axis)
    spectrum = _multiply(dft(weighted, int64_constant(size)), dft(chirp(differences, 1)))
    convolved = ops.Slice()(dft.evolve(inverse=True)(spectrum), [0], [outputs], [axis])
    result = _multiply(convolved, chirp(np.arange(outputs), -1))
    return result * (2 / cast_to(period, x.dtype)) if inverse else result


def _multiply(a: Value, b: Value) -> Value:
    """Multiply complex tensors."""
    b_times_i = ops.Gather(axis=-1)(b, [1, 0]) * constant([-1, 1], b.dtype)
    return a[..., :1] * b + a[..., 1:] * b_times_i
