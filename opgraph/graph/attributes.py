"""An op's attributes, derived from its fields, and the visitors that read and write them."""

from __future__ import annotations

import enum
import numbers
import operator
import types
import typing
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeVar

import attrs
import numpy as np

from opgraph.errors import FormatError, InvalidAttributeError, UsageError
from opgraph.types import ElementType, Tensor
from opgraph.types.element_type import ONNX_ELEMENT_TYPES

_E = TypeVar("_E", bound=enum.Enum)


class AttributeKind(enum.StrEnum):
    """The kinds of attribute. Each has a method `on_<kind>` in `AttributeVisitor`."""

    INT = "int"
    FLOAT = "float"
    BOOL = "bool"
    STRING = "string"
    ENUM = "enum"
    INTS = "ints"
    FLOATS = "floats"
    STRINGS = "strings"
    TENSOR = "tensor"
    GRAPH = "graph"
    OBJECT = "object"


class GraphMarker:
    """Marks `Graph`, which is defined on top of this module."""

    __slots__ = ()


_KINDS: dict[object, AttributeKind] = {
    int: AttributeKind.INT,
    float: AttributeKind.FLOAT,
    bool: AttributeKind.BOOL,
    str: AttributeKind.STRING,
    tuple[int, ...]: AttributeKind.INTS,
    tuple[float, ...]: AttributeKind.FLOATS,
    tuple[str, ...]: AttributeKind.STRINGS,
    Sequence[int]: AttributeKind.INTS,
    Sequence[float]: AttributeKind.FLOATS,
    Sequence[str]: AttributeKind.STRINGS,
    Tensor: AttributeKind.TENSOR,
}


@attrs.frozen
class Attribute:
    """The declaration of one attribute. An optional one may be None; a required one has no default."""

    name: str
    kind: AttributeKind
    type: Any
    optional: bool
    required: bool
    default: Any

    def convert(self, value: object) -> Any:
        """The value as the attribute's own type: lists become tuples, and names become enum members."""
        if (value is None and self.optional) or type(value) is self.type:
            return value
        try:
            if self.kind is AttributeKind.INTS and not isinstance(value, str):  # by far the commonest
                return tuple(map(operator.index, value))  # type: ignore[call-overload]
            return _convert(self.kind, self.type, value)
        except (TypeError, ValueError, KeyError, OverflowError, FormatError):
            expected = f"a list of {self.kind}" if self.kind.endswith("s") else f"of type {self.kind}"
            if self.type is ElementType:
                expected = "an element type"
            elif self.kind is AttributeKind.ENUM:
                expected = "one of " + ", ".join(self.type.__members__).lower()
            raise InvalidAttributeError(f"attribute {self.name!r} must be {expected}, found {value!r}") from None


def _convert(kind: AttributeKind, declared: Any, value: Any) -> Any:
    match kind:
        case AttributeKind.INT:
            return operator.index(value)
        case AttributeKind.FLOAT if isinstance(value, numbers.Real):
            return float(value)
        case AttributeKind.BOOL:
            return bool(value if isinstance(value, np.bool_) else operator.index(value))
        case AttributeKind.STRING if isinstance(value, str):
            return str(value)
        case AttributeKind.ENUM if declared is ElementType and type(value) is int:
            return ONNX_ELEMENT_TYPES[value]
        case AttributeKind.ENUM:
            return to_enum(declared, value)
        case AttributeKind.FLOATS | AttributeKind.STRINGS if not isinstance(value, str):
            item = AttributeKind(kind[:-1])
            return tuple([_convert(item, None, x) for x in value])
        case AttributeKind.TENSOR:
            return value if isinstance(value, Tensor) else Tensor(value)
        case AttributeKind.GRAPH if isinstance(value, GraphMarker):
            return value
        case AttributeKind.OBJECT:
            return value
    raise TypeError(value)


def to_enum(kind: type[_E], value: object) -> _E:
    """A member from itself, its value, or its name in any letter case."""
    if type(value) is kind:
        return value
    name = value.name if isinstance(value, enum.Enum) else value
    if isinstance(name, str) and name.upper() in kind.__members__:
        return kind[name.upper()]
    return kind(value)


def declare_attributes(cls: type) -> tuple[Attribute, ...]:
    declared = []
    for field in attrs.fields(cls):
        annotation = typing.get_type_hints(cls)[field.name] if isinstance(field.type, str) else field.type
        options = (annotation,)
        if typing.get_origin(annotation) in (types.UnionType, typing.Union):
            options = typing.get_args(annotation)
        main, *others = (option for option in options if option is not types.NoneType)
        kind = AttributeKind.OBJECT if others else _KINDS.get(main, AttributeKind.OBJECT)
        if typing.get_origin(main) is list:
            raise UsageError(f"{cls.__name__}.{field.name} must be a tuple, as ops are immutable")
        if isinstance(main, type) and issubclass(main, enum.Enum | GraphMarker):
            kind = AttributeKind.ENUM if issubclass(main, enum.Enum) else AttributeKind.GRAPH
        required = field.default is attrs.NOTHING
        default = None if required else field.default
        declared.append(Attribute(field.name, kind, main, types.NoneType in options, required, default))
    return tuple(declared)


class AttributeVisitor:
    """Reads and writes attributes by name and kind.

    Override `on_attribute`, or define any of `on_int`, `on_float`, `on_bool`, `on_string`, `on_enum`, `on_ints`,
    `on_floats`, `on_strings`, `on_tensor`, `on_graph` and `on_object`. Each takes `(name, value)` and returns a new
    value, or None to keep the old one. An attribute that is not set has the value None.
    """

    def visit(self, attribute: Attribute, value: Any) -> object:
        """Called for each attribute in turn. Override it to see the declaration too."""
        return getattr(self, f"on_{attribute.kind}", self.on_attribute)(attribute.name, value)

    def on_attribute(self, name: str, value: Any) -> object:
        """Called for each attribute whose kind has no method of its own."""
        return None


class _Collector(AttributeVisitor):
    def __init__(self) -> None:
        self.found: list[tuple[Attribute, object]] = []

    def visit(self, attribute: Attribute, value: object) -> None:
        self.found.append((attribute, value))


class _Visited(Protocol):
    def visit_attributes(self, visitor: AttributeVisitor) -> object: ...


def collect_attributes(subject: _Visited) -> list[tuple[Attribute, Any]]:
    """Each attribute of an op or node, with its value."""
    collector = _Collector()
    subject.visit_attributes(collector)
    return collector.found


def run_visitor(
    visitor: AttributeVisitor, attributes: Iterable[Attribute], values: dict[str, object]
) -> dict[str, object]:
    """The values that the visitor wrote."""
    written = {}
    for attribute in attributes:
        if (value := visitor.visit(attribute, values.get(attribute.name))) is not None:
            written[attribute.name] = attribute.convert(value)
    return written
