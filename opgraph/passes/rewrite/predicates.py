"""The tests that patterns and rules apply to a single node or constant.

One op can be written in several ways: a file rounds float attributes to float32, and may spell out a default that
code leaves empty, or count an axis from the other end. The attribute tests here see through all that, so that a pattern
matches loaded and built graphs alike.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opgraph import ops
from opgraph.errors import UnexpectedAttributeError, unknown_name_error
from opgraph.graph import Node, Op, Value
from opgraph.graph.attributes import resolve_aliases
from opgraph.ops.common.attributes import Windowed
from opgraph.ops.neural.convolution import Convolution
from opgraph.passes.rewrite.normal_forms import normal_form
from opgraph.types import ElementType

NodeTest = Callable[[Node], object]  # The node passes if the result is truthy.

# An empty tuple for one of these attributes of a window means this number on every axis.
_WINDOW_DEFAULTS = {"strides": 1, "dilations": 1, "pads_begin": 0, "pads_end": 0, "output_padding": 0}
_MAX_FLOAT32_MAGNITUDE = 2**127  # A float below this can be rounded to float32 without overflow.
_CONSTANT_OPS = (ops.Constant, ops.ConstantOfShape)
_MAX_UNIFORM_SIZE = 4096  # A constant with more elements is not read just to see whether they are all equal.


def attribute_tests(op_classes: Sequence[type[Op]], attributes: Mapping[str, object]) -> list[NodeTest]:
    """Return a test of a node for each attribute that a pattern names.

    Args:
        op_classes: The classes that the pattern matches. The first that has all the attributes converts their values.
        attributes: For each attribute, the value that it must have, or a function that says whether a value will do.

    Raises:
        UnexpectedAttributeError: If none of the classes has all the attributes.
    """
    predicates = {name: test for name, test in attributes.items() if callable(test) and not isinstance(test, type)}
    plain_values = {name: value for name, value in attributes.items() if name not in predicates}
    for op_class in op_classes:
        declared = {attribute.name: attribute for attribute in op_class.declared_attributes()}
        values = resolve_aliases(op_class, plain_values)
        unknown = (predicates.keys() | values.keys()) - declared.keys()
        if unknown:
            continue
        tests: list[NodeTest] = []
        for name, value in values.items():
            tests.append(functools.partial(_attribute_equals, name, declared[name].convert(value)))
        for name, predicate in predicates.items():
            tests.append(functools.partial(_attribute_satisfies, name, predicate))
        return tests
    # No class has all the attributes. The error describes the last one that was tried.
    message = str(unknown_name_error("attribute", min(unknown), declared))
    raise UnexpectedAttributeError(message).add_location(op_class.__name__)


def has_equivalent_op(expected: Op, node: Node) -> bool:
    """Return whether the node's op has the same class as `expected`, and attributes that mean the same."""
    if type(node.op) is not type(expected):
        return False
    return all(_attribute_equals(name, value, node) for name, value in expected.field_values().items())


def _attribute_satisfies(name: str, predicate: Callable[[object], object], node: Node) -> object:
    return hasattr(node.op, name) and predicate(getattr(node.op, name))


def _attribute_equals(name: str, expected: object, node: Node) -> bool:
    """Return whether the attribute of the node's op has the expected value, or one that means the same on this node."""
    op = node.op
    if not hasattr(op, name):
        return False
    actual = getattr(op, name)
    if expected == actual:
        return True
    # Two cases need no shapes. A convolution's kernel can only repeat the shape of its weights, and a window's
    # attribute that has the default on each axis is the same as none.
    if isinstance(op, Convolution) and name == "kernel" and expected == ():
        return True
    if isinstance(op, Windowed) and name in _WINDOW_DEFAULTS and expected == ():
        return set(actual) == {_WINDOW_DEFAULTS[name]}
    expected, actual = normal_form(node, name, expected), normal_form(node, name, actual)
    return expected == actual or _rounds_to(expected, actual) or _rounds_to(actual, expected)


def _rounds_to(number: object, rounded: object) -> bool:
    """Return whether a float becomes `rounded` in a file, which holds it as a float32."""
    return isinstance(number, float) and abs(number) < _MAX_FLOAT32_MAGNITUDE and float(np.float32(number)) == rounded


def may_be_uniform(value: Value) -> bool:
    """Return whether `uniform_value` could give a number for this value, judging by its op alone."""
    return isinstance(value.node.op, _CONSTANT_OPS)


def uniform_value(value: Value | None) -> float | None:
    """Return the one number that fills a constant or a ConstantOfShape, or None if there is no such number.

    A large constant gives None without being read.

    Example:
        >>> uniform_value(og.constant([2.0, 2.0])), uniform_value(og.constant([0.0, -0.0]))
        (2.0, None)
    """
    if value is None:
        return None
    tensor = value.tensor
    if tensor is None:
        fill_op = value.made_by(ops.ConstantOfShape)
        if fill_op is None:
            return None
        return 0.0 if fill_op.value is None else fill_op.value.numpy().item()
    if not 0 < tensor.size <= _MAX_UNIFORM_SIZE or tensor.dtype is ElementType.STRING:
        return None
    elements = tensor.type.values  # The type of a small tensor lists them already.
    if elements is None:
        flat = tensor.numpy().ravel()
        if repr(flat.item(0)) != repr(flat.item(-1)):  # This rules out most weights without converting them all.
            return None
        elements = tuple(flat.tolist())
    if len(elements) == 1:
        return elements[0]
    first_text = repr(elements[0])  # Comparing the text tells -0.0 from 0.0, and makes nan equal to nan.
    return elements[0] if all(map(first_text.__eq__, map(repr, elements))) else None
