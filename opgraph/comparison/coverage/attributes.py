"""The attributes and small constants in which two nodes of one op differ."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.comparison.differences import distances, result_of
from opgraph.graph import Node, Value
from opgraph.ops.common.arrays import finite_range
from opgraph.ops.common.attributes import Windowed
from opgraph.types import Array, ElementType, Tensor

MAX_SETTING_SIZE = 16  # a larger constant is a weight or a table

_NO_LIMIT = 2**31 - 1  # exporters write any integer from this one up to mean that
# Axes and windows have many spellings. Other ones would change the result of any run, or the formulas for its shape.
_LAYOUT_OPS = (ops.Expand, ops.Resize, ops.Split, ops.Tile, ops.Transpose, Windowed)
# Attributes and inputs that spell positions or a type, mark the version of an op, or need not bear on the result.
_IGNORED = frozenset({
    "axes", "axis", "broadcasts", "equation", "flatten", "float32_defaults", "float32_division", "indices", "momentum",
    "noop_with_empty_axes", "pad_mask", "pads", "per_group", "seed", "stash_type",
})  # fmt: skip


class Change(NamedTuple):
    """What a setting is in each of two models, as text. `place` names the setting."""

    place: str
    first: str
    second: str

    def __str__(self) -> str:
        return f"where {self.place} is {self.first} in the first and {self.second} in the second"


def changed_settings(
    ours: Node, theirs: Node, constant: Callable[[Value], Tensor | None], tolerance: float | None, *, modes: bool
) -> Iterator[Change]:
    """Attributes other than floats count only with `modes`, as a rewrite may well spell them in another way."""
    if ours.op.is_view or ours.op.is_a((*_LAYOUT_OPS, ops.Dropout)) or _is_same_slice(ours, theirs):
        return
    input_names = ours.op.declared_inputs().names
    for at, (x, y) in enumerate(zip(ours.inputs, theirs.inputs)):
        if _IGNORED.intersection(input_names[at : at + 1]):
            continue
        a, b = x and constant(x), y and constant(y)
        if a is not None and b is not None and a.size <= MAX_SETTING_SIZE and a.dtype is b.dtype:
            first, second = (_normalised(each.numpy(), ours) for each in (a, b))
            if _differ(first, second, tolerance):
                yield Change(f"input {at}", _text(a.numpy()), _text(b.numpy()))
    mine, other = (node.attributes | node.op.undeclared_attributes() for node in (ours, theirs))
    for name in sorted(mine.keys() & other.keys() - _IGNORED):
        if _is_plain(mine[name]) and _is_plain(other[name]):
            first, second = np.asarray(mine[name]), np.asarray(other[name])
            is_resized = modes and first.size != second.size
            if is_resized or ((modes or first.dtype.kind == "f") and _differ(first, second, tolerance)):
                yield Change(f"the attribute {name!r}", _text(first), _text(second))


def _is_same_slice(ours: Node, theirs: Node) -> bool:
    """Whether both are Slice nodes that give the same sizes on the axes that they shorten."""
    if not ours.op.is_a(ops.Slice):
        return False
    sizes = []
    for node in ours, theirs:
        before, after = node.inputs[0].tensor_type.known_dims, node.outputs[0].tensor_type.known_dims
        changed = [new for old, new in zip(before or (), after or ()) if str(old) != str(new)]
        if before is None or not all(size.is_known for size in changed):
            return False
        sizes.append(list(map(str, changed)))
    return sizes[0] == sizes[1]


def _normalised(data: Array, node: Node) -> Array:
    """One spelling for a bound that is meant to be none."""
    if node.op.is_a(ops.Clip):
        return np.asarray(np.clip(data, *finite_range(data.dtype)))
    if data.dtype.kind != "i" or node.op.is_elementwise or node.subgraphs:
        return data
    return np.asarray(np.clip(data.astype(np.int64), -_NO_LIMIT, _NO_LIMIT))


def _is_plain(attribute: object) -> bool:
    items = attribute if isinstance(attribute, list | tuple) else [attribute]
    return all(isinstance(x, int | float | str | bytes) and not isinstance(x, ElementType) for x in items)


def _differ(first: Array, second: Array, tolerance: float | None) -> bool:
    """Each number is measured against itself, so that two epsilons differ. A scalar stands for any number of itself."""
    if first.size != second.size and 1 not in (first.size, second.size):
        return False
    first, second = np.broadcast_arrays(first.ravel(), second.ravel())
    if first.dtype.kind in "biuOSU" or second.dtype.kind in "biuOSU":
        return first.tolist() != second.tolist()
    expected = result_of(first)
    return bool((distances(expected, result_of(second)) > expected.allowed_error(tolerance, 0)).any())


def _text(data: Array) -> str:
    items = [f"{x:g}" if isinstance(x, float) else repr(x) for x in data.ravel()[:MAX_SETTING_SIZE].tolist()]
    return items[0] if data.size == 1 else f"[{', '.join(items)}{', ...' if data.size > MAX_SETTING_SIZE else ''}]"
