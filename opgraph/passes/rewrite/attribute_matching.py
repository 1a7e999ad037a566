"""What a pattern asks of an op's attributes."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opgraph.errors import UnexpectedAttributeError, unknown_name_error
from opgraph.graph import Op
from opgraph.graph.attributes import resolve_aliases
from opgraph.ops.common.windowed import Windowed
from opgraph.ops.neural.convolution import Convolution

OpTest = Callable[[Op], object]
_UNSAID = {"strides": 1, "dilations": 1, "pads_begin": 0, "pads_end": 0, "output_padding": 0}  # what `()` means


def tests_for(kinds: Sequence[type[Op]], given: Mapping[str, object]) -> list[OpTest]:
    """From each attribute's value, or a function of it. One of the classes must have them all."""
    functions = {name: test for name, test in given.items() if callable(test) and not isinstance(test, type)}
    for kind in kinds:
        declared = {attribute.name: attribute for attribute in kind.declared_attributes()}
        values = resolve_aliases(kind, {name: value for name, value in given.items() if name not in functions})
        if not (unknown := (functions.keys() | values.keys()) - declared.keys()):
            tests = [functools.partial(_has, name, declared[name].convert(value)) for name, value in values.items()]
            return [*tests, *(functools.partial(_passes, name, test) for name, test in functions.items())]
    raise UnexpectedAttributeError(str(unknown_name_error("attribute", min(unknown), declared))).add_location(
        kind.__name__
    )


def is_like(wanted: Op, op: Op) -> bool:
    return type(op) is type(wanted) and all(_has(name, value, op) for name, value in wanted.field_values().items())


def _passes(name: str, test: Callable[[object], object], op: Op) -> object:
    return hasattr(op, name) and test(getattr(op, name))


def _has(name: str, wanted: object, op: Op) -> bool:
    """Files hold floats as float32, and spell out defaults."""
    if not hasattr(op, name):
        return False
    found = getattr(op, name)
    if wanted == found:
        return True
    if isinstance(wanted, float):
        return abs(wanted) < 2**127 and float(np.float32(wanted)) == found
    if isinstance(op, Convolution) and name == "kernel":
        return wanted == ()  # the weights say the same
    if isinstance(op, Windowed) and name in _UNSAID and isinstance(wanted, tuple):
        return {*wanted, *found} == {_UNSAID[name]}
    return False
