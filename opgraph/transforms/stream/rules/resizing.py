"""The rule for Resize by a fixed factor along time.

The op runs on the step's windows. Its own handling of the ends of that piece spoils the outermost outputs, which are
dropped. At the true ends of the recording, a border repeats the outermost position, as Resize does.
"""

from fractions import Fraction
from typing import Any

from opgraph import ops
from opgraph.dims import Dim, minimum
from opgraph.graph import Node, Value
from opgraph.ops.neural.resize import resize_reach
from opgraph.transforms.stream.builder import Builder, slice_axis
from opgraph.transforms.stream.pointwise import real_dims
from opgraph.transforms.stream.rules.sliding import (
    aligned_piece,
    are_fixed,
    fixed_amount,
    overshoot,
    read_windows,
    require_own_axis,
)
from opgraph.transforms.stream.rules.tables import RULES
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed


@RULES.register(ops.Resize)
def _resize(
    builder: Builder, node: Node, x: Converted, roi: Any = None, scales: Any = None, _sizes: Any = None
) -> Streamed | None:
    op = node.op
    assert isinstance(op, ops.Resize)
    if not isinstance(x, Streamed) or not are_fixed((roi,)):
        return None
    if op.coordinate_transformation_mode == "tf_crop_and_resize" or op.keep_aspect_ratio_policy != "stretch":
        return None
    axes, sizes_input = [axis % x.value.ndim for axis in op.axes or range(x.value.ndim)], node.input(3)
    by_sizes = sizes_input is not None and sizes_input.tensor_type.static_shape != (0,)
    old_dims, dims = real_dims(builder, node.inputs[0]), real_dims(builder, node.outputs[0])
    if any(builder.timeline.depends_on_time(dim) for axis, dim in enumerate(dims) if axis != x.axis):
        raise CannotStream("it resizes another axis than time to a size that depends on the length of the whole input")
    time_axis, length = x.axis, dims[x.axis]
    if not length.is_known:
        raise CannotStream("the length of its output has no formula: float32 may round the product of length and scale")

    if x.axis not in axes:
        scale = Fraction(1)
    elif by_sizes:
        scale = _ratio_of_lengths(builder, old_dims[x.axis], length)
    else:
        known = node.inputs[2].constant
        if known is None:
            raise CannotStream("its scales are not constants")
        scale = Fraction(float(known[axes.index(x.axis)]))
    if not by_sizes and not are_fixed((scales,)):
        return None

    def resize(piece: Value) -> Value:
        if not by_sizes:
            return op(piece, roi, scales)
        new_size = piece.tensor_type.dims[time_axis] * scale.numerator // scale.denominator
        return op(piece, roi, None, [new_size if axis == time_axis else dims[axis] for axis in axes])

    if scale == 1:
        x = builder.delayed(x)
        return x._replace(value=resize(x.value if op.mode == "nearest" else _without_nan_outside(builder, x)))

    require_own_axis(x)
    _check_scale(builder, op, scale, x.length, length)
    # The sizes are doubled because pytorch_half_pixel treats an output of size 1 as a special case.
    reach = resize_reach(op, 2 * scale.denominator, 2 * scale.numerator, scale)
    if not reach.is_regular:
        raise CannotStream(f"its weights at the scale {float(scale):g} do not repeat after a few positions")
    if op.mode != "nearest" and not overshoot(builder, x, reach, [length]):
        # Runtimes also read neighbours whose weight is 0, so those must be real positions too.
        x = builder.with_border(x, 0, x.length + 1, "edge")
    windows = read_windows(builder, x, reach, length)
    piece, skipped = aligned_piece(windows, reach, x.axis, fills_periods=True)
    return windows.output(slice_axis(resize(piece), x.axis, skipped, windows.outputs.count), x.axis)


def _without_nan_outside(builder: Builder, x: Streamed) -> Value:
    """Return a chunk with zeros outside the recording, if ONNX Runtime may interpolate along its axis of time.

    It does so even at a scale of 1, except for the batch and the channels of an image or a volume, and a weight of 0
    does not get rid of a NaN.
    """
    if x.value.ndim > 3 and x.axis < 2:
        return x.value
    return builder.masked(x, x.newest, 0)


def _ratio_of_lengths(builder: Builder, old: Dim, new: Dim) -> Fraction:
    """Return `new / old`, or raise `CannotStream` unless that is the same for every recording."""
    timeline = builder.timeline
    if timeline.depends_on_time(new):
        ratio = Fraction(1) if old == new else Fraction(timeline.trend(new).slope) / Fraction(timeline.trend(old).slope)
        if timeline.are_equal(new * ratio.denominator, old * ratio.numerator):
            return ratio
    raise CannotStream(f"it resizes {old} positions to {new}, so its scale depends on the length of the whole input")


def _check_scale(builder: Builder, op: ops.Resize, scale: Fraction, old: Dim, new: Dim) -> None:
    """Raise `CannotStream` if the place of an output, or its weights, depend on the length of the whole input."""
    mode = op.coordinate_transformation_mode
    is_exact = builder.timeline.are_equal(new * scale.denominator, old * scale.numerator)
    may_be_single = scale < 1 and fixed_amount(builder, minimum(new, 2)) != 2
    if (
        mode == "align_corners"
        or (mode == "half_pixel_symmetric" and not is_exact)
        or (mode == "pytorch_half_pixel" and may_be_single)  # This mode puts a single output at position 0.
    ):
        raise CannotStream(f"in the mode {mode}, where an output lies depends on the length of the whole input")
    if 1 < scale < 1.5 and not is_exact:
        raise CannotStream(f"at the scale {float(scale):g}, it copies a short input and interpolates a long one")
    if op.exclude_outside and (op.mode == "cubic" or (op.antialias and op.mode != "nearest")):
        raise CannotStream("with exclude_outside, its weights change near the ends of the recording")
