"""The kinds of value that a layer's parameters have, and the conversion of what users give for them.

Inference Engine's files hold every parameter as text, such as `"3,3"` or `"false"`, so each kind is read from text too.
Setters and getters use the same conversion, so a value means the same whether it was passed to a setter or put into the
`parameters` of a generic layer.
"""

import enum
import numbers
import operator
import reprlib
from collections.abc import Callable, Mapping, Set
from typing import Any, Generic, TypeVar

import attrs
import numpy as np

from opgraph.arguments import describe
from opgraph.errors import InvalidAttributeError
from opgraph.graph.attributes import to_enum

_T = TypeVar("_T")
_Enum = TypeVar("_Enum", bound=enum.Enum)

_MAX_SHOWN_ITEMS = 6
_BOOLS = {"true": True, "1": True, "false": False, "0": False}


@attrs.frozen
class Kind(Generic[_T]):
    """A kind of parameter, such as a list of integers.

    Attributes:
        description: What the value must be, in words.
        parse: Converts a value, or raises one of Python's own errors.
    """

    description: str
    parse: Callable[[Any], _T]

    def convert(self, name: str, value: object, call: str = "") -> _T:
        """Return the value of the parameter `name` as this kind, or raise an error that shows the right `call`."""
        try:
            return self.parse(value)
        except (TypeError, ValueError, KeyError, OverflowError):
            advice = f"; write, for example, {call}" if call else ""
            raise InvalidAttributeError(f"{name} must be {self.description}, found {_show(value)}{advice}") from None


def _show(value: object) -> str:
    """Return a short list in full, since the fault may be in one item, and a few words for anything else."""
    is_short_list = isinstance(value, list | tuple) and len(value) <= _MAX_SHOWN_ITEMS
    return reprlib.repr(value) if is_short_list or isinstance(value, enum.Enum) else describe(value)


def _parse_integer(value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError(value)
    return int(value) if isinstance(value, str) else operator.index(value)


def _parse_count(value: Any) -> int:
    count = _parse_integer(value)
    if count < 0:
        raise ValueError(value)
    return count


def _parse_integers(value: Any) -> list[int]:
    if isinstance(value, str):
        return [int(item) for item in value.split(",") if item]
    if isinstance(value, Set | Mapping | bytes):  # C++'s `{3, 3}` is a set of one element in Python.
        raise TypeError(value)
    return [_parse_integer(item) for item in value]


def _parse_number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise TypeError(value)
    return float(value)


def _parse_bool(value: Any) -> bool:
    if not isinstance(value, str | int | np.bool_ | np.integer):
        raise TypeError(value)
    return _BOOLS[str(value).lower()]


INTEGER = Kind("an integer", _parse_integer)
COUNT = Kind("an integer that is not negative", _parse_count)
INTEGERS = Kind("a list of integers", _parse_integers)
NUMBER = Kind("a number", _parse_number)
BOOL = Kind("True or False", _parse_bool)


def member_of(enum_class: type[_Enum]) -> Kind[_Enum]:
    """Return the kind whose values are the members of an enum, each of which may be given by its name or number."""

    def parse(value: Any) -> _Enum:
        if isinstance(value, enum.Enum):  # A member of another enum must not pass for the one that has its number.
            return enum_class[value.name]
        return to_enum(enum_class, value if isinstance(value, str) else _parse_integer(value))

    return Kind(f"one of {', '.join(enum_class.__members__)}", parse)
