"""The attributes of ops: how they are declared, converted, compared and visited.

An op declares its attributes as annotated fields, such as `axis: int = 0`. Each field becomes an `Attribute`, which
converts the values that the constructor is given. `AttributeRecord` is the base class of `Op` that stores those values.
As in nGraph, an `AttributeVisitor` reads or writes them by name and kind, which is how the file formats and the printer
handle any op without knowing its class.
"""

from __future__ import annotations

import enum
import inspect
import numbers
import operator
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar, NamedTuple, Never, Protocol, Self, TypeVar

import attrs
import numpy as np

from opgraph.arguments import wrong_kind_error
from opgraph.dims.expr import Dim, as_dim
from opgraph.errors import FormatError, InvalidAttributeError, OpgraphError, UsageError
from opgraph.types import ElementType, Tensor
from opgraph.types.element_type import ONNX_ELEMENT_TYPES
from opgraph.types.value_types import ValueType, with_plain_dims

_T = TypeVar("_T")
_Enum = TypeVar("_Enum", bound=enum.Enum)

_MAX_PRINTED_ITEMS = 16  # A longer list attribute is printed as its first items and its length.


class AttributeKind(enum.StrEnum):
    """The kinds of attribute. `AttributeVisitor` may have a method `on_<kind>` for each."""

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
    OBJECT = "object"  # Anything else. It is stored as given, except that a dim keeps only its formula.


class GraphMarker:
    """The base class of `Graph`. It lets this module, on which `Graph` is built, recognise a graph attribute."""

    __slots__ = ()


_KIND_BY_ANNOTATION: dict[object, AttributeKind] = {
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
_FLOAT_KINDS = frozenset([AttributeKind.FLOAT, AttributeKind.FLOATS])
_NOT_LISTS = (str, bytes, set, frozenset, dict)  # These can be iterated, but `{2, 1}` does not give 2 and then 1.
_LARGE_KINDS = frozenset([AttributeKind.TENSOR, AttributeKind.GRAPH, AttributeKind.OBJECT])


@attrs.frozen
class Attribute:
    """The declaration of one attribute of an op class.

    Attributes:
        name: The name of the field.
        kind: What sort of value it holds.
        type: The field's annotation, without any `| None`.
        optional: Whether the value may be None.
        required: Whether the field has no default, so that the constructor must be given it.
        default: The default, or None if there is none.
    """

    name: str
    kind: AttributeKind
    type: Any
    optional: bool
    required: bool
    default: Any

    def convert(self, value: object) -> Any:
        """Return the value as the attribute's own type: lists become tuples, and names become enum members.

        Raises:
            InvalidAttributeError: If the value cannot be converted.
        """
        if (value is None and self.optional) or (type(value) is self.type and self.kind is not AttributeKind.OBJECT):
            return value
        try:
            if self.kind is AttributeKind.INTS and type(value) in (list, tuple):  # This is by far the commonest case.
                return tuple(map(operator.index, value))  # type: ignore[call-overload]
            return _convert(self.kind, self.type, value)
        except (TypeError, ValueError, KeyError, OverflowError, FormatError):
            expected = self._describe_type()
            raise InvalidAttributeError(f"attribute {self.name!r} must be {expected}, found {value!r}") from None

    def _describe_type(self) -> str:
        if self.type is ElementType:
            return "an element type"
        if self.kind is AttributeKind.ENUM:
            return "one of " + ", ".join(self.type.__members__).lower()
        is_list = self.kind.endswith("s")
        return f"a list of {self.kind}" if is_list else f"of type {self.kind}"


def _convert(kind: AttributeKind, declared_type: Any, value: Any) -> Any:
    """Convert a value to an attribute of this kind. `Attribute.convert` words the error for whatever this raises."""
    match kind:
        case AttributeKind.INT:
            return operator.index(value)
        case AttributeKind.FLOAT if isinstance(value, numbers.Real):
            return float(value)
        case AttributeKind.BOOL:
            return bool(value if isinstance(value, np.bool_) else operator.index(value))
        case AttributeKind.STRING if isinstance(value, str):
            return str(value)
        case AttributeKind.ENUM if declared_type is ElementType and type(value) is int:
            return ONNX_ELEMENT_TYPES[value]
        case AttributeKind.ENUM:
            return to_enum(declared_type, value)
        case AttributeKind.INTS | AttributeKind.FLOATS | AttributeKind.STRINGS if not isinstance(value, _NOT_LISTS):
            item_kind = AttributeKind(kind.removesuffix("s"))
            return tuple([_convert(item_kind, None, item) for item in value])
        case AttributeKind.TENSOR:
            return value if isinstance(value, Tensor) else Tensor(value)
        case AttributeKind.GRAPH if isinstance(value, GraphMarker):
            return value
        case AttributeKind.OBJECT:
            return _with_plain_dims(value)
    raise TypeError(value)


def _with_plain_dims(value: Any) -> Any:
    """Return a dim, a type or a tuple of them without the bounds that hold only for the value that they came from."""
    if type(value) is tuple:
        return tuple(map(_with_plain_dims, value))
    if isinstance(value, Dim):
        return as_dim(value)
    return with_plain_dims(value) if isinstance(value, ValueType) else value


def to_enum(enum_class: type[_Enum], value: object) -> _Enum:
    """Return the member of an enum that `value` stands for: a member, a member's value, or a name in any case."""
    if type(value) is enum_class:
        return value
    name = value.name if isinstance(value, enum.Enum) else value
    if isinstance(name, str) and name.upper() in enum_class.__members__:
        return enum_class[name.upper()]
    return enum_class(value)


class AttributeAlias(NamedTuple):
    """Another keyword that an op's constructor takes, such as ONNX's `pads` for `pads_begin` and `pads_end`.

    Attributes:
        annotation: The type that the keyword takes, as text for signatures and error messages.
        fields: Turns the keyword's value into the values of the op's own fields, by name.
    """

    annotation: str
    fields: Callable[[Any], Mapping[str, object]]


class AttributeVisitor:
    """Reads and writes the attributes of any op by name and kind. Pass one to `visit_attributes` of an op or a node.

    Override `on_attribute`, or define any of `on_int`, `on_float`, `on_bool`, `on_string`, `on_enum`, `on_ints`,
    `on_floats`, `on_strings`, `on_tensor`, `on_graph` and `on_object`. Each takes `(name, value)` and returns a new
    value, or None to keep the old one. An attribute that is not set has the value None.

    Example:
        >>> class Double(og.AttributeVisitor):
        ...     def on_float(self, name, value):
        ...         return 2 * value
        >>> ops.LeakyRelu(alpha=0.25).visit_attributes(Double())
        LeakyRelu(alpha=0.5)
    """

    def visit(self, attribute: Attribute, value: Any) -> object:
        """Pass one attribute on to the method for its kind. Override this to see the attribute's declaration too."""
        return getattr(self, f"on_{attribute.kind}", self.on_attribute)(attribute.name, value)

    def on_attribute(self, name: str, value: Any) -> object:
        """Handle an attribute whose kind has no method of its own. Return a new value, or None to keep this one."""
        return None


class AttributeRecord:
    """The part of `Op` that holds its attributes. Records are equal if their classes and their attributes are."""

    attribute_aliases: ClassVar[Mapping[str, AttributeAlias]] = {}
    """The other keywords that the constructor takes for the attributes."""
    exposed_attributes: ClassVar[tuple[str, ...] | None] = None
    """The fields that visitors see, in order; None for all of them."""
    subgraphs: ClassVar[tuple[Any, ...]] = ()
    """The graphs among the attributes. The constructor sets this on each op that has any."""

    def __init__(self, *misplaced: Never, **attributes: object) -> None:
        """Check the attributes, convert each to its declared type, and fill in the defaults.

        Raises:
            CallError: If an argument has no keyword. Inputs go to a second call, as in `Relu()(x)`.
            UnexpectedAttributeError: If the op has no such attribute.
            MissingAttributeError: If an attribute that has no default is left out.
            InvalidAttributeError: If a value has the wrong type.
        """
        declared, given = fields_by_name(type(self)), attributes
        if self.attribute_aliases and not self.attribute_aliases.keys().isdisjoint(attributes):
            attributes = resolve_aliases(type(self), attributes)
        if misplaced or not attributes.keys() <= declared.keys():
            raise self._constructor_error(misplaced, given)
        fields = self.__dict__  # Ops are frozen, so plain assignment would raise.
        graphs = []
        for name, attribute in declared.items():
            if name in attributes:
                fields[name] = value = attribute.convert(attributes[name])
                if attribute.kind is AttributeKind.GRAPH and value is not None:
                    graphs.append(value)
            elif attribute.required:
                raise self._constructor_error((), given)
            else:
                fields[name] = attribute.default
        if graphs:
            fields["subgraphs"] = tuple(graphs)

    # `misplaced` exists only to word an error, so `help` and `inspect.signature` do not show it.
    __init__.__dict__["__signature__"] = inspect.signature(lambda self, **attributes: None)

    @classmethod
    def _constructor_error(cls, positional: Sequence[object], named: Mapping[str, object]) -> OpgraphError:
        """Return the error for arguments that do not fit the attributes. `Op` words it, since it knows the inputs."""
        raise NotImplementedError

    def evolve(self, **changes: object) -> Self:
        """Return a copy with some attributes changed. It takes the same keywords as the constructor.

        Example:
            >>> ops.Softmax(axis=0).evolve(axis=1)
            Softmax(axis=1)
        """
        return type(self)(**(self.field_values() | resolve_aliases(type(self), changes)))

    def map_subgraphs(self, change: Callable[[_T], _T]) -> Self:
        """Return a copy in which each subgraph is replaced by `change(subgraph)`."""
        changes = {}
        for name, value in self.field_values().items():
            if any(value is graph for graph in self.subgraphs):
                changes[name] = change(value)
        return self.evolve(**changes)

    def field_values(self) -> dict[str, Any]:
        """Return the value of every field by name, including those that visitors do not see."""
        return {name: self.__dict__[name] for name in fields_by_name(type(self))}

    def undeclared_attributes(self) -> dict[str, Any]:
        """Return the attributes that a file gives an op that opgraph has no class for. Other ops have none."""
        return {}

    @classmethod
    def declared_attributes(cls) -> tuple[Attribute, ...]:
        """Return the name, kind and default of each attribute that visitors see."""
        return _exposed_attributes(cls)

    def visit_attributes(self, visitor: AttributeVisitor) -> Self:
        """Show each attribute to the visitor. Return a copy with the values that it wrote, or this op if none."""
        written = _run_visitor(visitor, self.declared_attributes(), self.__dict__)
        return self.evolve(**written) if written else self

    @classmethod
    def from_visitor(cls, visitor: AttributeVisitor) -> Self:
        """Build an op from the attributes that the visitor writes. The visitor is shown None for each."""
        return cls(**_run_visitor(visitor, cls.declared_attributes(), {}))

    def format_attributes(self) -> list[str]:
        """Return the text `name=value` for each attribute that is not at its default."""
        return [
            f"{attribute.name}={_format_value(value)}"
            for attribute, value in collect_attributes(self)
            if attribute.required or value != attribute.default
        ]

    def _hash_and_key(self) -> tuple[int, tuple[object, ...]]:
        """Return the key by which records are compared, after its hash. Both are computed once."""
        if "_key" not in self.__dict__:
            if type(self).visit_attributes is AttributeRecord.visit_attributes:  # A visitor would see just the fields.
                declared = self.declared_attributes()
                items = [(attribute, self.__dict__.get(attribute.name)) for attribute in declared]
            else:
                items = collect_attributes(self)
            # Floats are compared by their text, so that -0.0 differs from 0.0, and nan equals nan.
            values = [repr(x) if attribute.kind in _FLOAT_KINDS else x for attribute, x in items]
            key: tuple[object, ...] = (type(self), *values)
            # The table of interned keys must not keep a tensor or a graph alive.
            self.__dict__["_key"] = (hash(key), key) if _has_large_attributes(type(self)) else _intern_key(key)
        return self.__dict__["_key"]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, AttributeRecord) and self._hash_and_key() == other._hash_and_key())

    def __hash__(self) -> int:
        return (self.__dict__.get("_key") or self._hash_and_key())[0]

    def __getstate__(self) -> dict[str, object]:
        """Return what to pickle or copy: the attributes, without what has been cached beside them."""
        return self.field_values() | {"subgraphs": self.subgraphs}


@lru_cache(4096)
def _intern_key(key: tuple[object, ...]) -> tuple[int, tuple[object, ...]]:
    """Return one shared hash and key for all equal ops, which saves memory and makes comparing them quick."""
    return hash(key), key


def _format_value(value: object) -> str:
    if isinstance(value, tuple) and len(value) > _MAX_PRINTED_ITEMS:
        return f"({', '.join(map(repr, value[:4]))}, ... {len(value)} in all)"
    return value.name.lower() if isinstance(value, enum.Enum) else repr(value)


def resolve_aliases(op_class: type[AttributeRecord], attributes: Mapping[str, object]) -> dict[str, object]:
    """Return the attributes under the names of the class's own fields, with each alias translated.

    Raises:
        InvalidAttributeError: If an alias has a value of the wrong type, or sets a field that is also given otherwise.
    """
    aliases = op_class.attribute_aliases
    fields = {name: value for name, value in attributes.items() if name not in aliases}
    for name, value in attributes.items():
        if name not in aliases:
            continue
        alias = aliases[name]
        try:
            translated = alias.fields(value)
        except (TypeError, KeyError):
            raise InvalidAttributeError(f"attribute {name!r} must be {alias.annotation}, found {value!r}") from None
        duplicates = translated.keys() & fields.keys()
        if duplicates:
            field = next(iter(duplicates))
            raise InvalidAttributeError(f"{name} and {field} say the same thing, so give only one of them")
        fields.update(translated)
    return fields


def largest_integer_attribute(op: AttributeRecord) -> int:
    """Return the greatest magnitude among an op's integer attributes, including the items of lists."""
    largest = 0
    for value in op.field_values().values():
        items = value if type(value) is tuple else (value,)
        for item in items:
            if type(item) is int and abs(item) > largest:
                largest = abs(item)
    return largest


# From fields to declarations.


def cache_per_class(function: Callable[[Any], _T]) -> Callable[[Any], _T]:
    """Do as `functools.cache` for a function of an op class, which type checkers do not accept as hashable."""
    return cache(function)


@cache_per_class
def fields_by_name(op_class: type[AttributeRecord]) -> dict[str, Attribute]:
    """Return the declaration of every field of an op class, including those that visitors do not see."""
    if not attrs.has(op_class):  # It has no fields.
        return {}
    return {field.name: _declare(op_class, field) for field in attrs.fields(op_class)}


def _declare(op_class: type, field: attrs.Attribute[object]) -> Attribute:
    """Derive an attribute's declaration from the annotation and the default of its field."""
    annotation = typing.get_type_hints(op_class)[field.name] if isinstance(field.type, str) else field.type
    is_union = typing.get_origin(annotation) in (types.UnionType, typing.Union)
    options = typing.get_args(annotation) if is_union else (annotation,)
    main_type, *other_types = (option for option in options if option is not types.NoneType)
    if typing.get_origin(main_type) is list:
        raise UsageError(f"{op_class.__name__}.{field.name} must be a tuple, as ops are immutable")
    if isinstance(main_type, type) and issubclass(main_type, enum.Enum):
        kind = AttributeKind.ENUM
    elif isinstance(main_type, type) and issubclass(main_type, GraphMarker):
        kind = AttributeKind.GRAPH
    elif other_types:
        kind = AttributeKind.OBJECT
    else:
        kind = _KIND_BY_ANNOTATION.get(main_type, AttributeKind.OBJECT)
    required = field.default is attrs.NOTHING
    default = None if required else field.default
    return Attribute(field.name, kind, main_type, types.NoneType in options, required, default)


@cache_per_class
def _exposed_attributes(op_class: type[AttributeRecord]) -> tuple[Attribute, ...]:
    fields = fields_by_name(op_class)
    if op_class.exposed_attributes is None:
        return tuple(fields.values())
    return tuple(fields[name] for name in op_class.exposed_attributes)


@cache_per_class
def _has_large_attributes(op_class: type[AttributeRecord]) -> bool:
    return any(attribute.kind in _LARGE_KINDS for attribute in op_class.declared_attributes())


# Running visitors.


def _run_visitor(
    visitor: AttributeVisitor, attributes: Iterable[Attribute], values: dict[str, object]
) -> dict[str, object]:
    """Show the visitor each attribute with its entry in `values`, and return what it wrote, converted."""
    if isinstance(visitor, type) or not hasattr(visitor, "visit"):
        raise wrong_kind_error(visitor, "visitor", "an AttributeVisitor", "op.visit_attributes(MyVisitor())")
    written = {}
    for attribute in attributes:
        new_value = visitor.visit(attribute, values.get(attribute.name))
        if new_value is not None:
            written[attribute.name] = attribute.convert(new_value)
    return written


class _Collector(AttributeVisitor):
    """Records what it is shown, and writes nothing."""

    def __init__(self) -> None:
        self.items: list[tuple[Attribute, object]] = []

    def visit(self, attribute: Attribute, value: object) -> None:
        self.items.append((attribute, value))


class _Visitable(Protocol):
    def visit_attributes(self, visitor: AttributeVisitor) -> object: ...


def collect_attributes(subject: _Visitable) -> list[tuple[Attribute, Any]]:
    """Return the declaration and the value of each attribute that an op or a node shows to visitors."""
    collector = _Collector()
    subject.visit_attributes(collector)
    return collector.items
