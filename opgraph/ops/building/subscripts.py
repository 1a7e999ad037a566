"""numpy's basic indexing, as at most two Slices, a Gather for each integer, and an Unsqueeze."""

import operator
from typing import NamedTuple, SupportsIndex

import numpy as np

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.conditions import indicator
from opgraph.dims.expr import as_dim
from opgraph.errors import ShapeError, UsageError
from opgraph.graph import Value
from opgraph.graph.leaves import Identity
from opgraph.ops.tensors.indexing import Gather
from opgraph.ops.tensors.reshaping import Unsqueeze
from opgraph.ops.tensors.slicing import END_OF_AXIS, Slice

_END, _BEFORE_START = as_dim(2**63 - 1), as_dim(-(2**63))
_Position = Dim | Value


class _Cut(NamedTuple):
    start: _Position
    end: _Position
    axis: int
    step: int = 1


def index(x: Value, given: object) -> Value:
    items = list(given) if isinstance(given, tuple) else [given]
    rank = x.shape.rank
    used = sum(item is not None and item is not ... for item in items)
    gaps = [at for at, item in enumerate(items) if item is ...]
    if len(gaps) > 1:
        raise UsageError("an index can have only one ellipsis")
    if rank is not None and used > rank:
        raise ShapeError(f"{used} indices are too many for the shape {x.shape}")
    if gaps and rank is not None:
        items[gaps[0] : gaps[0] + 1] = [slice(None)] * (rank - used)

    # Behind an ellipsis of unknown length, axes count from the end.
    axis, new_axis = 0, 0
    narrowings, cuts, picks, new_axes = list[_Cut](), list[_Cut](), list[tuple[int, _Position]](), list[int]()
    for at, item in enumerate(items):
        if item is ...:
            axis = -sum(rest is not None for rest in items[at + 1 :])
            new_axis = -sum(rest is None or isinstance(rest, slice) for rest in items[at + 1 :])
        elif item is None:
            new_axes.append(new_axis)
            new_axis += 1
        elif isinstance(item, slice):
            narrowing, cut = _cuts(x, axis, item)
            narrowings += filter(None, [narrowing])
            cuts += filter(None, [cut])
            axis, new_axis = axis + 1, new_axis + 1
        else:
            picks.append((axis, _position(item)))
            axis += 1

    result = _sliced(_sliced(x, narrowings), cuts)
    for axis, position in sorted(picks, key=lambda pick: -abs(pick[0])):  # so that no axis moves before its turn
        result = Gather(axis=axis)(result, position)
    if new_axes:
        result = Unsqueeze()(result, new_axes)
    return Identity()(x) if result is x else result


def _position(item: object) -> _Position:
    if isinstance(item, Value) and item.dtype.is_integer and item.shape.rank == 0:
        return item if item.dtype == "int64" else item.astype("int64")
    if isinstance(item, Dim) and not item.is_static:
        return item
    is_scalar = not isinstance(item, np.ndarray) or (not item.ndim and item.dtype.kind in "iu")
    if isinstance(item, SupportsIndex) and is_scalar and not isinstance(item, bool | np.bool_):
        return as_dim(min(max(operator.index(item), int(_BEFORE_START)), int(_END)))
    raise UsageError(
        f"an index must be an integer, a dim, a slice, None or an ellipsis, found {item!r:.60}; "
        "for lists use ops.Gather, and for masks ops.Compress"
    )


def _cuts(x: Value, axis: int, item: slice) -> tuple[_Cut | None, _Cut | None]:
    """What to cut from an axis first, if anything, and what then."""
    start, end, stride = (None if part is None else _position(part) for part in (item.start, item.stop, item.step))
    step = 1 if stride is None else stride.value if isinstance(stride, Dim) else None
    if not step:
        raise UsageError(f"a slice's step must be an integer other than 0, found {item.step!r}")
    if step > 0:
        if not isinstance(start, Value) and start in (None, 0) and end is None and step == 1:
            return None, None
        return None, _Cut(as_dim(0) if start is None else start, _END if end is None else end, axis, step)
    if isinstance(start, Value) or isinstance(end, Value):
        raise UsageError("a slice that goes backward takes only integers and dims")
    size = None if x.shape.rank is None else x.shape[axis]
    first = as_dim(-1) if start is None else start
    # Going backward, ONNX moves a start before the axis into it, and runtimes differ on a huge end.
    starts_inside = first.lower >= -1 or (size is not None and x.facts.decide(at_least(first, -size)))
    if starts_inside and (end is None or (end.value or 0) < END_OF_AXIS):
        return None, _Cut(first, _BEFORE_START if end is None else end, axis, step)
    narrowing = _Cut(as_dim(0) if end is None else _after(x, end, size), _after(x, first, size), axis)
    return narrowing, _Cut(as_dim(-1), _BEFORE_START, axis, step)


def _after(x: Value, position: Dim, size: Dim | None) -> Dim:
    """The next position. The one after -1 is not 0, but the end."""
    is_last = x.facts.reduce(equal(position, -1))
    if position in (-1, _END):
        return _END
    if x.facts.decide(is_last) is False:
        return position + 1
    if size is None:
        raise ShapeError(f"a backward slice at {position} needs a known rank")
    return position + 1 + size * indicator(is_last)


def _sliced(x: Value, cuts: list[_Cut]) -> Value:
    if not cuts:
        return x
    starts, ends, axes, steps = zip(*cuts)
    return Slice()(x, starts, ends, axes) if set(steps) == {1} else Slice()(x, starts, ends, axes, steps)
