"""Rules for the poolings: means over the true counts, indices into the real tensor, and bins that follow its size."""

import functools
import math

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.adaptive_pooling import adaptive_pool_by_gathering, unpool_as_scatter
from opgraph.conversion.lowerings.common import Outputs
from opgraph.dims import Dim
from opgraph.dims.expr import ZERO, product
from opgraph.errors import AdaptationError
from opgraph.graph import Node, Value, constant
from opgraph.graph.value import as_values
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.building.helpers import cast_to
from opgraph.ops.common.arrays import finite_range
from opgraph.ops.pooling.adaptive import AdaptivePool
from opgraph.ops.pooling.ngraph import NGraphPool
from opgraph.ops.pooling.sliding import Pool
from opgraph.transforms.static.builder import Builder, along_axis, select
from opgraph.transforms.static.by_factors import PaddingLeaks
from opgraph.transforms.static.padded import Padded
from opgraph.transforms.static.rules.tables import FLOW_RULES, REWRITES, RULES, Conversion, Converted, output_dims
from opgraph.transforms.static.sizes import RealSizes
from opgraph.transforms.static.sliding import SlidingAxis, SlidingWindows
from opgraph.types import ElementType


def _windows(builder: Builder, node: Node, x: Padded) -> SlidingWindows:
    op = node.op
    assert isinstance(op, Pool)
    windows = SlidingWindows(builder, op.window, x, output_dims(builder, node)[2:])
    if op.window.is_same and not isinstance(op, NGraphPool):
        windows.check_same_padding(op.auto_pad)
    return windows


def _has_spatial_padding(x: Padded) -> bool:
    return not x.padded_axes <= {0, 1}


@RULES.register(ops.LpPool)
def _lp_pool(builder: Builder, node: Node, x: Padded) -> Padded | None:
    op = node.op
    assert isinstance(op, ops.LpPool)
    if not _has_spatial_padding(x):
        return None
    windows = _windows(builder, node, x)
    return windows.output(ops.LpPool(kernel=op.kernel, p=op.p, **windows.attributes())(windows.input(0)))


@RULES.register(ops.AvgPool)
def _average_pool(builder: Builder, node: Node, x: Padded) -> Padded | None:
    """Average over the whole kernel with zeros outside the real input, and then correct for the taps that count.

    The window `[4, 8, padding]` first gives 4. Only two of its three taps count, so that is multiplied by 3/2.
    """
    op, dtype = node.op, x.value.dtype
    assert isinstance(op, ops.AvgPool)
    if not _has_spatial_padding(x):
        return None
    windows = _windows(builder, node, x)
    if not op.window.is_same and not any(map(windows.reaches_padding, windows.axes)):
        return None
    zeroed = windows.input(0)
    if not dtype.is_float:
        raise AdaptationError("the means of integers next to the padding would be rounded twice")
    means = windows.output(ops.AvgPool(kernel=op.kernel, exclude_pad=False, **windows.attributes())(zeroed))

    corrections = []
    for axis in windows.axes:
        start, end = ZERO, axis.size  # The taps from `start` up to `end` count.
        if not op.exclude_pad:
            start, end = -axis.before, axis.size + op.counted_pad(axis.before, axis.after, axis.stride)
        if start == -axis.before and builder.sizes.is_at_least(end, axis.end):
            continue
        count_before = functools.partial(_taps_before, builder.sizes, axis, means.shape[axis.axis])
        counts = count_before(end) if start == -axis.before else count_before(end) - count_before(start)
        correction = axis.kernel / cast_to(ops.Max()(counts, 1), ElementType.FLOAT32)
        corrections.append(along_axis(correction, axis.axis, x.rank))
    if not corrections:
        return means
    return means._replace(value=means.value * cast_to(functools.reduce(ops.Mul(), corrections), dtype))


def _taps_before(sizes: RealSizes, axis: SlidingAxis, window_count: int, position: Dim) -> Value:
    """Return, for each window, how many of its taps lie before a position of the real input."""
    starts = np.arange(window_count) * axis.stride  # These count from the first pad.
    distances = sizes.vector(position + axis.before + axis.dilation - 1) - int64_constant(starts)
    taps = distances if axis.dilation == 1 else ops.Div()(distances, axis.dilation)
    return ops.Min()(ops.Max()(taps, 0), axis.kernel)


@RULES.register(ops.MaxPool)
def _max_pool(builder: Builder, node: Node, x: Padded) -> list[Padded | PaddingLeaks] | None:
    op = node.op
    assert isinstance(op, ops.MaxPool)
    if not op.with_indices and not _has_spatial_padding(x):
        return None
    if op.with_indices:
        x = builder.compact(x, [0, 1])
    windows = _windows(builder, node, x)
    axes_with_empty_windows = [axis for axis in windows.axes if _may_hold_only_pads(builder.sizes, axis)]
    stored = windows.input(-math.inf)
    pool = ops.MaxPool(kernel=op.kernel, with_indices=op.with_indices, **windows.attributes())
    if not op.with_indices:
        return [_fill_empty_windows(builder, windows.output(pool(stored)), axes_with_empty_windows)]

    values, remaining = pool(stored)
    if axes_with_empty_windows:
        maxima = _fill_empty_windows(builder, windows.output(values), axes_with_empty_windows)
        return [maxima, PaddingLeaks("a window may hold only pads, and its index is then undefined")]

    # An index into the stored tensor is taken apart into coordinates, which give the index into the real one.
    shifts = {axis.axis: axis.shift for axis in windows.axes}
    order = [0, 1, *reversed(range(2, x.rank))] if op.column_major else list(range(x.rank))
    terms = []
    for axis in reversed(range(op.axis % x.rank, x.rank)):
        stored_size = int(stored.shape[axis])
        quotient = ops.Div()(remaining, stored_size)
        coordinates, remaining = remaining - quotient * stored_size, quotient
        if shifts.get(axis, 0) != 0:  # A pad can win only if the whole window holds the least value.
            coordinates = ops.Max()(coordinates - builder.sizes.vector(shifts[axis]), 0)
        step = product(x.dims[inner] for inner in order[order.index(axis) + 1 :])
        terms.append(coordinates * builder.sizes.vector(step))
    return [windows.output(values), windows.output(cast_to(functools.reduce(ops.Add(), terms), op.index_element_type))]


def _fill_empty_windows(builder: Builder, maxima: Padded, axes: list[SlidingAxis]) -> Padded:
    """Give each window that holds only pads the lowest finite number, as ONNX Runtime does.

    Padding the input with that number would not do, as it would win over a real minus infinity.
    """
    value, dtype = maxima.value, maxima.value.dtype
    if not dtype.is_float:
        return maxima
    for axis in axes:
        count_before = functools.partial(_taps_before, builder.sizes, axis, maxima.shape[axis.axis])
        has_real_tap = along_axis(count_before(axis.size) > count_before(ZERO), axis.axis, maxima.rank)
        value = select(has_real_tap, value, constant(float(finite_range(dtype.numpy)[0]), dtype))
    return maxima._replace(value=value)


def _may_hold_only_pads(sizes: RealSizes, axis: SlidingAxis) -> bool:
    """Return False if it is proved that every real window has a tap in the real input."""
    first_reaches_input = sizes.is_at_least(axis.extent - 1, axis.before)
    last_starts_in_input = sizes.is_at_least(axis.size - 1, axis.end - axis.extent)
    can_skip_input = axis.before != 0 and not sizes.is_at_least(axis.size, axis.dilation)
    return can_skip_input or not (first_reaches_input and last_starts_in_input)


@REWRITES.register(AdaptivePool)
def _adaptive_pool(_sizes: RealSizes, node: Node) -> Outputs:
    assert isinstance(node.op, AdaptivePool)
    return adaptive_pool_by_gathering(node.op, *node.inputs)


@FLOW_RULES.register(ops.MaxUnpool)
def _max_unpool_to_given_shape(conversion: Conversion, node: Node) -> list[Converted] | None:
    """Replace the node even if nothing is padded, as `onnx` infers no shape for a MaxUnpool that is given one."""
    assert isinstance(node.op, ops.MaxUnpool)
    return None if node.input(2) is None else conversion.convert(as_values(unpool_as_scatter(node.op, *node.inputs)))


@REWRITES.register(ops.MaxUnpool)
def _max_unpool(_sizes: RealSizes, node: Node) -> Outputs:
    assert isinstance(node.op, ops.MaxUnpool)
    return unpool_as_scatter(node.op, *node.inputs)
