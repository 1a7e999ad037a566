"""The base of all ops."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import attrs

from ..dims import Dim
from ..errors import ArityError, EvaluationError, MissingAttributeError, UnexpectedAttributeError
from ..types import ElementType
from ._attributes import Attribute, AttributeKind, AttributeVisitor, collect, declare, visit

if TYPE_CHECKING:
    from ._context import Context
    from ._graph import Graph

_T = TypeVar("_T")
MANY = 1 << 31
_HEAVY = frozenset([AttributeKind.TENSOR, AttributeKind.GRAPH, AttributeKind.OBJECT])
_FLOATS = frozenset([AttributeKind.FLOAT, AttributeKind.FLOATS])


@lru_cache(4096)
def _shared_identity(key: tuple[Any, ...]) -> tuple[int, tuple[Any, ...]]:
    """One copy for all equal ops, which saves memory and makes comparing them quick."""
    return hash(key), key


def _per_class(function: Callable[[Any], _T]) -> Callable[[Any], _T]:
    return cache(function)


class TypeInfo(NamedTuple):
    """An op's name and version, as in nGraph."""

    name: str
    version: int


class Op:
    """An operation: annotated fields are its attributes, `infer` is its shape rule and `compute` its kernel.

    Every subclass becomes a frozen attrs class. Calling an op on values adds a node and returns its outputs.
    """

    domain: ClassVar[str] = ""
    """The ONNX domain. An op that sets one is found by that domain and its class name when a model is read."""
    version: ClassVar[int] = 1
    """The version of that domain."""
    outputs: ClassVar[tuple[int, int]] = (1, 1)
    """The least and the greatest number of outputs."""
    output_dtypes: ClassVar[Sequence[ElementType | int]] = (0,)
    """Element types where a rank is unknown: for each output, a type or the input that has it. The last repeats."""
    deterministic: ClassVar[bool] = True
    """False keeps the op from being folded or merged."""

    subgraphs: ClassVar[tuple[Any, ...]] = ()  # an instance that has any holds its own
    takes_any_kind: ClassVar[bool] = False  # takes sequences and optionals too
    moved_inputs: ClassVar[slice | None] = None  # inputs whose elements the kernel only moves, so symbols may pass
    is_view: ClassVar[bool] = False  # the output is the first input's memory
    _memoised: ClassVar[bool] = True
    exposed_attributes: ClassVar[tuple[str, ...] | None] = None  # the fields that visitors see, if not all
    _custom: ClassVar[dict[tuple[str, str], type[Op]]] = {}

    def __init_subclass__(cls) -> None:
        if any("ClassVar" not in str(kind) for kind in inspect.get_annotations(cls).values()):
            attrs.frozen(cls, slots=False, eq=False, repr=False, init=False, kw_only=True, match_args=False)
        if cls.domain and not cls.__name__.startswith("_"):
            Op._custom[cls.domain, cls.__name__] = cls

    def __init__(self, **attributes: Any) -> None:
        declared, fields = _declared(type(self)), self.__dict__
        graphs = []
        for name, attribute in declared.items():
            if name in attributes:
                fields[name] = value = attribute.convert(attributes.pop(name))
                if attribute.kind is AttributeKind.GRAPH and value is not None:
                    graphs.append(value)
            elif attribute.required:
                raise MissingAttributeError(f"{type(self).__name__} needs the attribute {name!r}")
            else:
                fields[name] = attribute.default
        if graphs:
            fields["subgraphs"] = tuple(graphs)
        if attributes:
            known = ", ".join(declared) or "none"
            raise UnexpectedAttributeError(f"{self.name} has no attribute {next(iter(attributes))!r}; it has {known}")

    def validate(self) -> None:
        """Raise `InvalidAttributeError` if the attributes are wrong whatever the inputs are."""

    def infer(self, ctx: Context, *inputs: Any, **_: Any) -> Any:
        """The output type, or a list of them, from the input types. The signature gives the number of inputs."""
        raise NotImplementedError(f"{self.name} defines no infer method")

    def compute(self, *inputs: Any, **_: Any) -> Any:
        """The output array, or a tuple of them. It must not change its inputs."""
        raise EvaluationError(f"{self.name} has no kernel")

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Dim | None:
        """Multiply-accumulates, from the input and output types. None leaves the op uncounted."""
        return None

    def trace_elements(self, ctx: Context, *inputs: Any) -> Any:
        """The output's symbolic elements as an object array, from small inputs of which some are known."""
        if self.moved_inputs is None:
            return None
        moved = range(len(inputs))[self.moved_inputs]
        if not all(at in moved or x is None or x.is_constant for at, x in enumerate(inputs)):
            return None
        return self.compute(*(x and (x.to_objects() if at in moved else x.to_array()) for at, x in enumerate(inputs)))

    def default_output_count(self) -> int:
        return max(self.outputs[0], 1)

    def check_arity(self, inputs: Sequence[Any], outputs: int) -> None:
        least, most = _input_range(type(self))
        for what, found, low, high in ("in", len(inputs), least, most), ("out", outputs, *self.outputs):
            if not low <= found <= high:
                expected = low if low == high else f"at least {low}" if high == MANY else f"{low} to {high}"
                raise ArityError(f"expected {expected} {what}put{'s' * (expected != 1)}, found {found}")
        if None in inputs and (at := inputs.index(None)) < (least if self.takes_any_kind or most < MANY else MANY):
            raise ArityError(f"input {at} is required, but is absent")

    @property
    def name(self) -> str:
        """The op's name, such as `MaxPool`."""
        return type(self).__name__

    @property
    def has_kernel(self) -> bool:
        """Whether the op can be evaluated."""
        return type(self).compute is not Op.compute

    @classmethod
    def declared_attributes(cls) -> tuple[Attribute, ...]:
        """Name, kind and default of each attribute."""
        return _exposed(cls)

    @classmethod
    def from_visitor(cls, visitor: AttributeVisitor) -> Self:
        """The op whose attributes the visitor supplies."""
        return cls(**visit(visitor, cls.declared_attributes(), {}))

    def visit_attributes(self, visitor: AttributeVisitor) -> Self:
        """Show each attribute to the visitor; return the op with whatever it wrote."""
        written = visit(visitor, self.declared_attributes(), self.__dict__)
        return self.evolve(**written) if written else self

    def evolve(self, **changes: Any) -> Self:
        """A copy with some attributes changed."""
        return type(self)(**(self.field_values() | changes))

    def field_values(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in _declared(type(self))}

    def map_subgraphs(self, change: Callable[[Graph], Graph]) -> Self:
        fields = self.field_values()
        return self.evolve(**{name: change(x) for name, x in fields.items() if any(x is g for g in self.subgraphs)})

    def __call__(self, *inputs: Any, name: str = "", outputs: int | None = None) -> Any:
        """Apply the op. Gives a `Value`, or a tuple of them if there are several `outputs`."""
        from ._node import Node

        values = Node(self, inputs, name=name, outputs=outputs).outputs
        return values[0] if len(values) == 1 else values

    def _identity(self) -> tuple[int, tuple[Any, ...]]:
        """A hash and a key, made once. Floats go by their text, so that -0.0 is not 0.0, and nan is nan."""
        if "_key" not in self.__dict__:
            key: Any = (type(self), *[repr(value) if a.kind in _FLOATS else value for a, value in collect(self)])
            heavy = any(a.kind in _HEAVY for a in self.declared_attributes())
            self.__dict__["_key"] = (hash(key), key) if heavy else _shared_identity(key)
        return self.__dict__["_key"]  # type: ignore[no-any-return]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Op) and self._identity() == other._identity())

    def __hash__(self) -> int:
        return (self.__dict__.get("_key") or self._identity())[0]

    def __getstate__(self) -> dict[str, Any]:
        return self.field_values() | {"subgraphs": self.subgraphs}

    def settings_text(self) -> list[str]:
        """`name=value` for each attribute that is not at its default."""
        return [
            f"{a.name}={value.name.lower() if isinstance(value, enum.Enum) else repr(value)}"
            for a, value in collect(self)
            if a.required or value != a.default
        ]

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.settings_text())})"


@_per_class
def _declared(cls: Any) -> dict[str, Attribute]:
    return {attribute.name: attribute for attribute in declare(cls)} if attrs.has(cls) else {}


@_per_class
def _input_range(cls: Any) -> tuple[int, int]:
    code = cls.infer.__code__
    named = code.co_argcount - 2
    return named - len(cls.infer.__defaults__ or ()), MANY if code.co_flags & inspect.CO_VARARGS else named


@_per_class
def _exposed(cls: Any) -> tuple[Attribute, ...]:
    declared = _declared(cls)
    return tuple(
        declared.values() if cls.exposed_attributes is None else (declared[name] for name in cls.exposed_attributes)
    )
