"""Finds the settings in which two nodes of the same op differ.

A *setting* is an attribute, or a constant input that is too small to be a weight, such as the bound of a Clip or the
trip count of a Loop. A changed setting whose effect no run has shown makes a comparison inconclusive. So this module
must not report two ways of writing the same thing, such as `axis=-1` and `axis=1`, and most of it is about those.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from opgraph import ops
from opgraph.comparison.differences import element_errors, flatten_result
from opgraph.graph import Node, Value
from opgraph.ops.common.arrays import finite_range
from opgraph.ops.common.attributes import Windowed
from opgraph.types import Array, ElementType, Tensor

MAX_SETTING_SIZE = 16
"""A constant with more elements than this is a weight or a table, and not a setting."""

_NO_LIMIT = 2**31 - 1  # Models use any integer from this one up to mean that there is no limit.

# The axes and windows of these ops can be written in many ways. A real change would show in the result of any run, or
# in the formulas for its shape. `Windowed` is the base class of convolutions and poolings.
_LAYOUT_OPS = (ops.Expand, ops.Resize, ops.Split, ops.Tile, ops.Transpose, Windowed)

# The attributes and inputs that are not compared. They go by name, so that they also cover ops without a class of
# their own.
#
# These say which axes or elements are meant, which can be written in several ways, such as -1 for the last.
_POSITION_NAMES = {"axes", "axis", "equation", "indices", "noop_with_empty_axes", "pads"}
# These are opgraph's own attributes, which select the behaviour of an older opset. Converting a model changes them.
_VERSION_MARKERS = {"broadcasts", "flatten", "float32_defaults", "float32_division", "pad_mask", "per_group"}
# These concern training, random numbers and internal precision, and need not affect the result.
_INCIDENTAL_NAMES = {"momentum", "seed", "stash_type"}
_IGNORED_NAMES = _POSITION_NAMES | _VERSION_MARKERS | _INCIDENTAL_NAMES

_EXACT_KINDS = "biuOSU"  # These are numpy's codes for booleans, integers and strings.


class ChangedSetting(NamedTuple):
    """A setting that differs between two models.

    Attributes:
        name: Which setting it is, such as "input 1" or "the attribute 'alpha'".
        first: Its value in the first model, as text.
        second: Its value in the second.
    """

    name: str
    first: str
    second: str

    def __str__(self) -> str:
        return f"where {self.name} is {self.first} in the first and {self.second} in the second"


def changed_settings(
    first: Node,
    second: Node,
    constant_of: Callable[[Value], Tensor | None],
    tolerance: float | None,
    *,
    all_attributes: bool,
) -> Iterator[ChangedSetting]:
    """Yield the settings in which two nodes of the same op differ.

    Args:
        first: The node in the first model.
        second: The corresponding node in the second.
        constant_of: Returns the data of a value if it is constant, and otherwise None.
        tolerance: The relative error up to which floats are equal, or None for rounding errors only.
        all_attributes: Whether to compare attributes other than floats. A rewrite may well express those differently.
    """
    if first.op.is_a(ops.Dropout):
        return  # Its ratio has no effect outside training, and in training a change would show in the runs.
    if first.op.is_view or first.op.is_a(_LAYOUT_OPS) or _are_equivalent_slices(first, second):
        return
    yield from _changed_inputs(first, second, constant_of, tolerance)
    yield from _changed_attributes(first, second, tolerance, all_attributes)


def _changed_inputs(
    first: Node, second: Node, constant_of: Callable[[Value], Tensor | None], tolerance: float | None
) -> Iterator[ChangedSetting]:
    input_names = first.op.declared_inputs().names
    for index, (first_input, second_input) in enumerate(zip(first.inputs, second.inputs)):
        is_ignored = index < len(input_names) and input_names[index] in _IGNORED_NAMES
        if is_ignored or first_input is None or second_input is None:
            continue
        a, b = constant_of(first_input), constant_of(second_input)
        if a is None or b is None or a.size > MAX_SETTING_SIZE or a.dtype is not b.dtype:
            continue
        if _differ(_normalize_limits(a.numpy(), first), _normalize_limits(b.numpy(), first), tolerance):
            yield ChangedSetting(f"input {index}", _format_setting(a.numpy()), _format_setting(b.numpy()))


def _changed_attributes(
    first: Node, second: Node, tolerance: float | None, all_attributes: bool
) -> Iterator[ChangedSetting]:
    first_attributes = first.attributes | first.op.undeclared_attributes()
    second_attributes = second.attributes | second.op.undeclared_attributes()
    for name in sorted((first_attributes.keys() & second_attributes.keys()) - _IGNORED_NAMES):
        if not (_is_numbers_or_text(first_attributes[name]) and _is_numbers_or_text(second_attributes[name])):
            continue
        a, b = np.asarray(first_attributes[name]), np.asarray(second_attributes[name])
        if all_attributes:
            is_changed = a.size != b.size or _differ(a, b, tolerance)
        else:
            is_changed = a.dtype.kind == "f" and _differ(a, b, tolerance)
        if is_changed:
            yield ChangedSetting(f"the attribute {name!r}", _format_setting(a), _format_setting(b))


def _are_equivalent_slices(first: Node, second: Node) -> bool:
    """Return whether the nodes are Slices that give the same known sizes on the axes that they shorten."""
    if not first.op.is_a(ops.Slice):
        return False
    new_sizes = []
    for node in first, second:
        before, after = node.inputs[0].tensor_type.known_dims, node.outputs[0].tensor_type.known_dims
        if before is None:
            return False
        shortened = [new for old, new in zip(before, after or ()) if str(old) != str(new)]
        if not all(dim.is_known for dim in shortened):
            return False
        new_sizes.append(list(map(str, shortened)))
    return new_sizes[0] == new_sizes[1]


def _normalize_limits(data: Array, node: Node) -> Array:
    """Return a node's constant input with all the ways of writing "no limit" turned into one.

    For Clip those are infinity and the greatest float. For others, such as the end of a Slice, they are huge integers.
    """
    if node.op.is_a(ops.Clip):
        return np.asarray(np.clip(data, *finite_range(data.dtype)))
    if data.dtype.kind != "i":
        return data
    if node.op.is_elementwise or node.subgraphs:
        return data  # In arithmetic, or as an input of a Loop, a huge integer is taken at face value.
    return np.asarray(np.clip(data.astype(np.int64), -_NO_LIMIT, _NO_LIMIT))


def _is_numbers_or_text(attribute: object) -> bool:
    """Return whether an attribute is a number, a string or a list of those, rather than a type, tensor or graph."""
    items = attribute if isinstance(attribute, list | tuple) else [attribute]
    return all(isinstance(item, int | float | str | bytes) and not isinstance(item, ElementType) for item in items)


def _differ(first: Array, second: Array, tolerance: float | None) -> bool:
    """Return whether two settings differ in some element. Return False if their lengths do not match.

    A scalar stands for any number of copies of itself. Each float is measured against its own magnitude alone, so that
    the epsilons 1e-5 and 1e-12 differ.
    """
    if first.size != second.size and 1 not in (first.size, second.size):
        return False
    first, second = np.broadcast_arrays(first.ravel(), second.ravel())
    if first.dtype.kind in _EXACT_KINDS or second.dtype.kind in _EXACT_KINDS:
        return first.tolist() != second.tolist()
    expected = flatten_result(first)
    errors = element_errors(expected, flatten_result(second))
    return bool((errors > expected.allowed_error(tolerance, scales=0)).any())


def _format_setting(data: Array) -> str:
    """Return a setting as text, with a long list cut short."""
    shown = data.ravel()[:MAX_SETTING_SIZE].tolist()
    texts = [f"{item:g}" if isinstance(item, float) else repr(item) for item in shown]
    if data.size == 1:
        return texts[0]
    if data.size > MAX_SETTING_SIZE:
        texts.append("...")
    return f"[{', '.join(texts)}]"
