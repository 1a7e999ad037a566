"""Builds the nodes for `x[...]`, which follows numpy's basic indexing.

All the slices of a subscript go into one Slice, each integer becomes a Gather, and all the Nones become one Unsqueeze:

    >>> x = og.parameter("x", "float32", ["N", 8, 5])
    >>> y = x[:, 2:6, 0, None]
    >>> print(y.shape, *(node.op.name for node in og.Graph([x], [y]).nodes if node.inputs))
    [N, 4, 1] Slice Gather Unsqueeze

Where a backward slice would mean something else in ONNX than in numpy, another Slice goes first and narrows the axis.
"""

import operator
from typing import NamedTuple, SupportsIndex

import numpy as np
import sympy

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.conditions import indicator
from opgraph.dims.expr import as_dim, is_torch_size
from opgraph.errors import ShapeError, UsageError
from opgraph.graph import Value
from opgraph.graph.leaves import Identity
from opgraph.ops.tensors.indexing import Gather
from opgraph.ops.tensors.reshaping import Unsqueeze
from opgraph.ops.tensors.slicing import END_OF_AXIS, Slice

_Position = Dim | Value
"""A position along an axis: a number or a formula, or an int64 scalar that is computed at run time."""

# Slice clamps its bounds to the axis, so these two reach either end of any axis.
_PAST_END = as_dim(2**63 - 1)
_BEFORE_START = as_dim(-(2**63))


class _AxisSlice(NamedTuple):
    """The inputs of a Slice node for one axis."""

    start: _Position
    end: _Position
    axis: int
    step: int = 1


def build_subscript(x: Value, subscript: object) -> Value:
    """Return `x[subscript]`, which is always a new value.

    Raises:
        UsageError: If the subscript holds anything but integers, dims, integer scalars, slices, None and one ellipsis.
        ShapeError: If it has more indices than `x` has axes.
    """
    items = _expand_ellipsis(x, list(subscript) if isinstance(subscript, tuple) else [subscript])
    narrowing_slices: list[_AxisSlice] = []
    slices: list[_AxisSlice] = []
    gathers: list[tuple[int, _Position]] = []
    new_axes: list[int] = []
    axis = output_axis = 0
    for index, item in enumerate(items):
        if item is ...:
            # The rank is unknown, so the axes after the ellipsis are counted from the end.
            later_items = items[index + 1 :]
            axis = -sum(later is not None for later in later_items)
            output_axis = -sum(later is None or isinstance(later, slice) for later in later_items)
        elif item is None:
            new_axes.append(output_axis)
            output_axis += 1
        elif isinstance(item, slice):
            narrowing, axis_slice = _translate_slice(x, axis, item)
            if narrowing is not None:
                narrowing_slices.append(narrowing)
            if axis_slice is not None:
                slices.append(axis_slice)
            axis += 1
            output_axis += 1
        else:
            gathers.append((axis, _to_position(item)))
            axis += 1

    result = _apply_slices(_apply_slices(x, narrowing_slices), slices)
    # A Gather removes its axis. Taking the axes with the greatest magnitude first keeps the numbers of the rest valid.
    for axis, position in sorted(gathers, key=lambda gather: -abs(gather[0])):
        result = Gather(axis=axis)(result, position)
    if new_axes:
        result = Unsqueeze()(result, new_axes)
    return Identity()(x) if result is x else result


def _expand_ellipsis(x: Value, items: list[object]) -> list[object]:
    """Check the number of items, and replace an ellipsis by whole slices. It stays if the rank of `x` is unknown."""
    rank = x.shape.rank
    indexed_axes = sum(item is not None and item is not ... for item in items)
    ellipses = [index for index, item in enumerate(items) if item is ...]
    if len(ellipses) > 1:
        raise UsageError("an index can have only one ellipsis")
    if rank is not None and indexed_axes > rank:
        raise ShapeError(f"{indexed_axes} indices are too many for the shape {x.shape}")
    if not ellipses or rank is None:
        return items
    (index,) = ellipses
    return [*items[:index], *[slice(None)] * (rank - indexed_axes), *items[index + 1 :]]


def _to_position(item: object) -> _Position:
    """Check an index or a part of a slice, and return it as a dim or an int64 scalar. Numbers are clamped to int64."""
    if isinstance(item, sympy.Expr) or is_torch_size(item):
        item = as_dim(item)
    if isinstance(item, Value) and item.dtype.is_integer and item.shape.rank == 0:
        return item if item.dtype == "int64" else item.astype("int64")
    if isinstance(item, Dim) and not item.is_static:
        return as_dim(item)
    # Bools and arrays have `__index__` too, but numpy takes them as masks and as lists of indices.
    is_advanced_array = isinstance(item, np.ndarray) and (item.ndim > 0 or item.dtype.kind not in "iu")
    if isinstance(item, SupportsIndex) and not is_advanced_array and not isinstance(item, bool | np.bool_):
        return as_dim(min(max(operator.index(item), int(_BEFORE_START)), int(_PAST_END)))
    raise UsageError(
        f"an index must be an integer, a dim, a slice, None or an ellipsis, found {item!r:.60}; "
        "for lists use ops.Gather, and for masks ops.Compress"
    )


def _translate_slice(x: Value, axis: int, item: slice) -> tuple[_AxisSlice | None, _AxisSlice | None]:
    """Translate a Python slice into two ONNX slices: one that narrows the axis first, and the main one.

    Either is None if it is not needed.
    """
    start, end, stride = (None if part is None else _to_position(part) for part in (item.start, item.stop, item.step))
    if stride is None:
        step = 1
    elif isinstance(stride, Dim) and stride.value:
        step = stride.value
    else:
        raise UsageError(f"a slice's step must be an integer other than 0, found {item.step!r}")

    if step < 0:
        if isinstance(start, Value) or isinstance(end, Value):
            raise UsageError("a slice that goes backward takes only integers and dims")
        return _translate_backward_slice(x, axis, as_dim(-1) if start is None else start, end, step)
    if start is None:
        start = as_dim(0)
    takes_everything = not isinstance(start, Value) and start == 0 and end is None and step == 1
    if takes_everything:
        return None, None
    return None, _AxisSlice(start, _PAST_END if end is None else end, axis, step)


def _translate_backward_slice(
    x: Value, axis: int, start: Dim, end: Dim | None, step: int
) -> tuple[_AxisSlice | None, _AxisSlice]:
    """Return the narrowing slice, if one is needed, and the main slice for a negative step.

    Going backward, ONNX moves a start that lies before the axis to its first element, where numpy gives nothing, and
    runtimes differ on a huge end. Unless both can be ruled out, `x[start:end:step]` is built as
    `x[end + 1 : start + 1][::step]`, since forward slices mean the same everywhere.
    """
    size = None if x.shape.rank is None else x.shape[axis]
    starts_inside = start.lower >= -1 or (size is not None and x.facts.decide(at_least(start, -size)))
    has_huge_end = end is not None and end.value is not None and end.value >= END_OF_AXIS
    if starts_inside and not has_huge_end:
        return None, _AxisSlice(start, _BEFORE_START if end is None else end, axis, step)
    narrow_start = as_dim(0) if end is None else _next_position(x, end, size)
    narrow_end = _next_position(x, start, size)
    return _AxisSlice(narrow_start, narrow_end, axis), _AxisSlice(as_dim(-1), _BEFORE_START, axis, step)


def _next_position(x: Value, position: Dim, size: Dim | None) -> Dim:
    """Return `position + 1` on an axis of this size. After -1, the last element, comes the end of the axis, not 0."""
    is_last = x.facts.reduce(equal(position, -1))
    if position in (-1, _PAST_END):
        return _PAST_END
    if x.facts.decide(is_last) is False:
        return position + 1
    if size is None:
        raise ShapeError(f"a backward slice at {position} needs a known rank")
    return position + 1 + size * indicator(is_last)  # The indicator is 1 where the condition holds, and otherwise 0.


def _apply_slices(x: Value, slices: list[_AxisSlice]) -> Value:
    """Apply slices of different axes in one Slice node, or return `x` if there are none."""
    if not slices:
        return x
    starts, ends, axes, steps = zip(*slices)
    if all(step == 1 for step in steps):
        return Slice()(x, starts, ends, axes)
    return Slice()(x, starts, ends, axes, steps)
