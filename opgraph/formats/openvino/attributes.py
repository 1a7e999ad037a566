"""Conversions between Python values and the text of OpenVINO IR: element types, tensor names and layer attributes.

IR is XML, so every attribute is a string whose type the reader has to know: `strides="2, 2"`, `keep_dims="true"`.
An element type has two notations. Attributes use its short name ("f32"), and ports use its *precision* ("FP32").
"""

import enum
import re
from collections.abc import Mapping, Sequence
from typing import Any

from opgraph.errors import InvalidAttributeError, MissingAttributeError
from opgraph.graph import Attribute, AttributeKind, AttributeVisitor
from opgraph.types import ElementType
from opgraph.types.element_type import SHORT_NAMES


def _precision_name(short_name: str) -> str:
    """Return the precision for a short name: "FP16" for "f16", but "I32" for "i32" and "F8E5M2" for "f8e5m2"."""
    is_ieee_float = short_name.startswith(("f1", "f3", "f6"))
    return f"FP{short_name[1:].upper()}" if is_ieee_float else short_name.upper()


PRECISIONS = {dtype: _precision_name(short_name) for dtype, short_name in SHORT_NAMES.items()}
PRECISIONS |= {ElementType.BOOL: "BOOL", ElementType.DYNAMIC: "UNSPECIFIED"}
DTYPES_BY_PRECISION = {precision: dtype for dtype, precision in PRECISIONS.items()}

# OpenVINO has every element type except those whose names start like this.
_UNSUPPORTED_PREFIXES = ("complex", "float6_", "int2", "float8_e4m3fnuz", "float8_e5m2fnuz")
SUPPORTED_DTYPES = frozenset(dtype for dtype in ElementType if not dtype.startswith(_UNSUPPORTED_PREFIXES))

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


def split_names(text: str) -> tuple[str, ...]:
    """Return the tensor names in a comma-separated list. A comma within a name is escaped with a backslash."""
    return tuple(name.replace("\\,", ",") for name in re.split(r"(?<!\\),", text) if name)


def join_names(names: Sequence[str]) -> str:
    """Return the comma-separated list that `split_names` reads."""
    return ",".join(name.replace(",", "\\,") for name in names)


def choose_value_name(layer_name: str, output_index: int, tensor_names: Sequence[str]) -> str:
    """Return the one name that a layer's output gets in the graph, where IR gives it any number of tensor names.

    A tensor name that equals the layer's name is preferred, and then the first. An output without tensor names is
    named after the layer: "split", "split.1", "split.2".
    """
    if tensor_names:
        return layer_name if layer_name in tensor_names else tensor_names[0]
    return f"{layer_name}.{output_index}" if output_index else layer_name


def parse_attribute(kind: AttributeKind, name: str, text: str) -> Any:
    """Return the value of an attribute's text. Kinds other than numbers, booleans and lists of integers stay text.

    Raises:
        InvalidAttributeError: If the text is not of that kind. The message mentions `name`.
    """
    try:
        match kind:
            case AttributeKind.INTS:
                return [int(item) for item in text.split(",") if item.strip()]
            case AttributeKind.BOOL:
                return _BOOLEANS[text.strip().lower()]
            case AttributeKind.INT:
                return int(text)
            case AttributeKind.FLOAT:
                return float(text)
    except (ValueError, KeyError):
        raise InvalidAttributeError(f"attribute {name!r} must be of type {kind}, found {text!r}") from None
    return text


def read_attribute(attributes: Mapping[str, str], name: str, kind: str = "string", default: Any = None) -> Any:
    """Look up one attribute of an XML element and parse it. Strings come in lower case, as files differ in that.

    Args:
        attributes: The element's attributes.
        name: The attribute to read.
        kind: "string", "int", "ints", "float" or "bool".
        default: The result if the attribute is absent. None makes the attribute required.

    Raises:
        MissingAttributeError: If a required attribute is absent.
    """
    if name in attributes:
        value = parse_attribute(AttributeKind(kind), name, attributes[name])
        return value.lower() if isinstance(value, str) else value
    if default is None:
        raise MissingAttributeError(f"the attribute {name!r} is required")
    return default


def format_attribute(value: object) -> str:
    """Return the text that IR uses for an attribute's value."""
    if isinstance(value, ElementType):
        return SHORT_NAMES[value]
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, tuple | list):
        return ", ".join(map(str, value))
    return str(value)


class AttributeReader(AttributeVisitor):
    """Supplies an op's attributes from a layer's, as in `op_class.from_visitor(AttributeReader(...))`.

    Args:
        layer_attributes: The text of the layer's attributes.
        xml_names: The name in IR of each attribute of the op. One that is not listed, or that the layer does not
            have, keeps its default.
    """

    def __init__(self, layer_attributes: Mapping[str, str], xml_names: Mapping[str, str]) -> None:
        self._layer_attributes = layer_attributes
        self._xml_names = xml_names

    def visit(self, attribute: Attribute, value: object) -> object:
        xml_name = self._xml_names.get(attribute.name, "")
        if xml_name not in self._layer_attributes:
            return None
        return parse_attribute(attribute.kind, xml_name, self._layer_attributes[xml_name])


class AttributeCollector(AttributeVisitor):
    """Collects an op's attributes under their names in IR, as in `op.visit_attributes(AttributeCollector(...))`.

    Args:
        xml_names: The name in IR of each attribute of the op that has one.

    Attributes:
        layer_attributes: The collected values, by their names in IR.
        unmapped: The op's attributes that differ from their defaults but have no name in IR, and so would be lost.
    """

    def __init__(self, xml_names: Mapping[str, str]) -> None:
        self._xml_names = xml_names
        self.layer_attributes: dict[str, object] = {}
        self.unmapped: list[str] = []

    def visit(self, attribute: Attribute, value: object) -> None:
        if attribute.name in self._xml_names:
            self.layer_attributes[self._xml_names[attribute.name]] = value
        elif value != attribute.default:
            self.unmapped.append(attribute.name)
