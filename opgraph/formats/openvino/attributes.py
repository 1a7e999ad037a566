"""How IR spells attributes and element types."""

import enum
import re
from collections.abc import Mapping, Sequence
from typing import Any

from opgraph.errors import InvalidAttributeError
from opgraph.graph import Attribute, AttributeKind, AttributeVisitor
from opgraph.types import ElementType
from opgraph.types.element_type import SHORT_NAMES

WINDOW = {name: name for name in ("strides", "dilations", "pads_begin", "pads_end", "auto_pad")}

_PRECISIONS = {
    dtype: f"FP{name[1:].upper()}" if name[:2] in ("f1", "f3", "f6") else name.upper()
    for dtype, name in SHORT_NAMES.items()
}
PRECISIONS = _PRECISIONS | {ElementType.BOOL: "BOOL", ElementType.DYNAMIC: "UNSPECIFIED"}
_NOT_IN_IR = ("complex", "float6_", "int2", "float8_e4m3fnuz", "float8_e5m2fnuz")
DTYPES = frozenset(dtype for dtype in ElementType if not dtype.startswith(_NOT_IN_IR))
BY_PRECISION = {name: dtype for dtype, name in PRECISIONS.items()}


def split_names(text: str) -> tuple[str, ...]:
    """The tensor names in an attribute. A comma within a name is escaped."""
    return tuple(name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text) if name)


def join_names(names: Sequence[str]) -> str:
    return ",".join(name.replace(",", "\\,") for name in names)


def tensor_name(layer_name: str, output: int, names: Sequence[str]) -> str:
    """The name that we give to a layer's output: one of its tensor names or, if it has none, the layer's."""
    if names:
        return layer_name if layer_name in names else names[0]
    return f"{layer_name}.{output}" if output else layer_name


def parse(kind: AttributeKind, name: str, text: str) -> Any:
    try:
        match kind:
            case AttributeKind.INTS:
                return [int(item) for item in text.split(",") if item.strip()]
            case AttributeKind.BOOL:
                return {"true": True, "1": True, "false": False, "0": False}[text.strip().lower()]
            case AttributeKind.INT:
                return int(text)
            case AttributeKind.FLOAT:
                return float(text)
    except (ValueError, KeyError):
        raise InvalidAttributeError(f"attribute {name!r} must be of type {kind}, found {text!r}") from None
    return text


def spell(value: object) -> str:
    if isinstance(value, ElementType):
        return SHORT_NAMES[value]
    if isinstance(value, enum.Enum | bool):
        return str(getattr(value, "name", value)).lower()
    return ", ".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


class FromXml(AttributeVisitor):
    def __init__(self, data: Mapping[str, str], names: Mapping[str, str]) -> None:
        self._data, self._names = data, names

    def visit(self, attribute: Attribute, value: object) -> object:
        name = self._names.get(attribute.name, "")
        return parse(attribute.kind, name, self._data[name]) if name in self._data else None


class ToXml(AttributeVisitor):
    """`unspoken` collects the fields that are set, but have no XML attribute."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names
        self.data: dict[str, object] = {}
        self.unspoken: list[str] = []

    def visit(self, attribute: Attribute, value: object) -> None:
        if attribute.name in self._names:
            self.data[self._names[attribute.name]] = value
        elif value != attribute.default:
            self.unspoken.append(attribute.name)
