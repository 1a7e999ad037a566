"""The base of all ops."""

from __future__ import annotations

import enum
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar, dataclass_transform

import attrs

from opgraph.dims import Dim
from opgraph.dims.facts import Facts
from opgraph.errors import (
    ArityError,
    EvaluationError,
    InvalidAttributeError,
    MissingAttributeError,
    UnexpectedAttributeError,
)
from opgraph.graph.attributes import (
    Attribute,
    AttributeKind,
    AttributeVisitor,
    collect_attributes,
    declare_attributes,
    run_visitor,
)
from opgraph.graph.axes import Link, broadcast_links
from opgraph.graph.inference.context import Context
from opgraph.graph.registry import Registry
from opgraph.graph.signatures import (
    UNLIMITED,
    AttributeAlias,
    InputSignature,
    OwnSignature,
    ShownAs,
    attribute_signature,
    input_signature,
)
from opgraph.graph.window import Window
from opgraph.types import Array, ElementType, TensorType, ValueType
from opgraph.types.element_type import ALL_TYPES
from opgraph.types.value_types import covering_range

if TYPE_CHECKING:
    from opgraph.graph._calls import Calls
else:
    Calls = object

Classes: TypeAlias = "type[Op] | tuple[type[Op], ...]"
_T = TypeVar("_T")
STANDARD_DOMAIN = "ai.onnx"  # what an op calls the default domain, as `""` says that it has none
_AS_DECOMPOSED = (1, UNLIMITED)  # outputs
_MAX_SHOWN = 16  # items of a list attribute
_HEAVY = frozenset([AttributeKind.TENSOR, AttributeKind.GRAPH, AttributeKind.OBJECT])
_FLOATS = frozenset([AttributeKind.FLOAT, AttributeKind.FLOATS])
# These speak of a kernel, so a subclass of one of our ops, which may have another, does not inherit them.
_TRAITS = (
    *("is_commutative", "is_elementwise", "is_view", "moved_inputs", "right_identity", "sums_products"),
    *(
        "element_types",
        "sliding_window",
        "axis_links",
        "weight_factors",
        "propagate_data",
        "max_trip_count",
        "decompose",
    ),
    *("data_inputs", "element_bounds", "input_dtypes", "list_inputs", "converts_scalars"),
    *("has_exact_decomposition", "dequantizes"),
)


@lru_cache(4096)
def _shared_identity(key: tuple[object, ...]) -> tuple[int, tuple[object, ...]]:
    """One copy for all equal ops, which saves memory and makes comparing them quick."""
    return hash(key), key


def _per_class(function: Callable[[Any], _T]) -> Callable[[Any], _T]:
    return cache(function)


class TypeInfo(NamedTuple):
    """An op's name and version, as in nGraph."""

    name: str
    version: int


class Prefer(NamedTuple):
    """In `input_dtypes`: any type will do, but numbers take this one, or that of this input, if it holds them."""

    source: ElementType | int


InputDtypes: TypeAlias = Sequence[ElementType | int | Prefer | None]


@dataclass_transform(eq_default=False, kw_only_default=True, frozen_default=True)
class Op(Calls):
    """An operation: annotated fields are its attributes, `infer` is its shape rule and `compute` its kernel.

    `decompose` can stand in for either.
    Every subclass becomes a frozen attrs class. Calling an op on values adds a node and returns its outputs.
    """

    domain: ClassVar[str] = ""
    """The ONNX domain; `"ai.onnx"` is the default one. When a model is read, an op is found by that and its name."""
    version: ClassVar[int] = 1
    """The version of that domain."""
    outputs: ClassVar[tuple[int, int]] = (1, 1)
    """The least and the greatest number of outputs."""
    output_dtypes: ClassVar[Sequence[ElementType | int]] = (0,)
    """Element types where a rank is unknown: for each output, a type or the input that has it. The last repeats."""
    deterministic: ClassVar[bool] = True
    """False keeps the op from being folded or merged. To ask about a node, use `is_deterministic_for`."""
    has_effects: ClassVar[bool] = False
    """Whether it keeps a state between runs, so that its node stays even if no output needs it."""

    element_types: ClassVar[frozenset[ElementType]] = ALL_TYPES
    """The element types that the first input may have."""
    input_dtypes: ClassVar[InputDtypes] = (None,)
    """For each input: the input whose element type it shares, or a type, or None for any. The last repeats.

    Python numbers take that type. A value may have another of its kind, such as int32 for int64.
    """
    list_inputs: ClassVar[slice | None] = None
    """The inputs that are lists, such as axes. One Python number there is a list of one."""
    converts_scalars: ClassVar[bool] = False
    """Whether a constant of one element may have another type than the input whose type it shares."""
    attribute_aliases: ClassVar[Mapping[str, AttributeAlias]] = {}
    """Other names that the constructor takes for its attributes."""
    is_commutative: ClassVar[bool] = False
    """Whether the order of the inputs makes no difference."""
    is_elementwise: ClassVar[bool] = False
    """Whether each output element comes from those at the same place in the inputs, once they are broadcast."""
    is_view: ClassVar[bool] = False
    """Whether the output is the first input's elements, in the same order and the same memory."""
    moved_inputs: ClassVar[slice | None] = None
    """The inputs whose elements the kernel only moves about, so that symbolic ones can pass through it."""
    data_inputs: ClassVar[slice | None] = None
    """Other inputs that may hold any integers. Of the rest, the rule must say what it needs, or `accepts` is None."""
    right_identity: ClassVar[int | None] = None
    """The second operand that leaves the first as it is, such as 0 for Add."""
    sums_products: ClassVar[bool] = False
    """Whether each output element is a sum of products, in an order that is up to the runtime."""
    has_exact_decomposition: ClassVar[bool] = True
    """False if a runtime may differ from `decompose` by more than float rounding, as quantised kernels do.

    Batching then keeps the op, and uses its decomposition only to learn how its axes are linked.
    """
    dequantizes: ClassVar[bool] = False
    """Whether it gives the real numbers that quantised ones stand for. Folding leaves it for the runtime to see."""
    takes_condition: ClassVar[bool] = False
    """Whether the first input chooses between others. A Python bool there is refused, as it is a sign of a mistake."""
    takes_non_tensors: ClassVar[bool] = False
    """Whether inputs may be sequences and optionals too."""
    infers_subgraphs: ClassVar[bool] = False
    """Whether `infer` passes the subgraphs to `Context.infer_graph`. If not, each is inferred by itself."""
    is_registered: ClassVar[bool] = True
    """False for an op that only a file defines. Its rule may miss requirements; passes keep out of its subgraphs."""
    reads_hints: ClassVar[bool] = False
    """Whether `infer` uses `Context.hints`."""
    exposed_attributes: ClassVar[tuple[str, ...] | None] = None
    """The fields that visitors see, if not all."""
    subgraphs: ClassVar[tuple[Any, ...]] = ()
    """The graphs among the attributes."""
    is_builtin: ClassVar[bool] = True
    """False for a class of a user's, unless it only gives one of ours another name."""

    def __init_subclass__(cls) -> None:
        added = [base for base in cls.__mro__ if base is not object and not _is_ours(base)]
        if any(inspect.get_annotations(base) or any(name[:2] != "__" for name in vars(base)) for base in added):
            cls.is_builtin = False
            is_decomposed = cls.decompose is not Op.decompose and not _is_ours(_provider(cls, "decompose"))
            for trait in (*_TRAITS, "infer", "compute") if is_decomposed else _TRAITS:
                if _is_ours(_provider(cls, trait)):
                    setattr(cls, trait, vars(Op)[trait])
        if cls.takes_rule_from_decomposition():
            if _provider(cls, "outputs") is Op:
                cls.outputs = _AS_DECOMPOSED
        elif cls.outputs is _AS_DECOMPOSED:
            cls.outputs = Op.outputs
        if any("ClassVar" not in str(kind) for kind in inspect.get_annotations(cls).values()):
            attrs.frozen(cls, slots=False, eq=False, repr=False, init=False, kw_only=True, match_args=False)
        if cls.domain and not cls.__name__.startswith("_"):
            CUSTOM_OPS.add(cls.domain, cls.__name__, cls.version, cls)

    def __init__(self, **attributes: object) -> None:
        declared, fields = _declared(type(self)), self.__dict__
        graphs = []
        if self.attribute_aliases and not self.attribute_aliases.keys().isdisjoint(attributes):
            attributes = self.respelled(attributes)
        if not attributes.keys() <= declared.keys():
            unknown, known = min(attributes.keys() - declared.keys()), ", ".join([*declared, *self.attribute_aliases])
            raise UnexpectedAttributeError(
                f"{type(self).__name__} has no attribute {unknown!r}; it has {known or 'none'}"
            )
        for name, attribute in declared.items():
            if name in attributes:
                fields[name] = value = attribute.convert(attributes[name])
                if attribute.kind is AttributeKind.GRAPH and value is not None:
                    graphs.append(value)
            elif attribute.required:
                raise MissingAttributeError(f"{type(self).__name__} needs the attribute {name!r}")
            else:
                fields[name] = attribute.default
        if graphs:
            fields["subgraphs"] = tuple(graphs)

    @classmethod
    def respelled(cls, attributes: Mapping[str, object]) -> dict[str, object]:
        """The attributes under the names of their fields."""
        fields = {name: value for name, value in attributes.items() if name not in cls.attribute_aliases}
        for name in (name for name in attributes if name in cls.attribute_aliases):
            spelling, given = cls.attribute_aliases[name], attributes[name]
            try:
                meant = spelling.fields(given)
            except (TypeError, KeyError):
                raise InvalidAttributeError(
                    f"attribute {name!r} must be {spelling.annotation}, found {given!r}"
                ) from None
            for field in meant.keys() & fields.keys():
                raise InvalidAttributeError(f"{name} and {field} say the same thing, so give only one of them")
            fields.update(meant)
        return fields

    def validate(self) -> None:
        """Raise `InvalidAttributeError` if the attributes are wrong whatever the inputs are."""

    def infer(self, ctx: Context, *inputs: Any, **_: Any) -> object:
        """The output type, or a list of them, from the input types. The signature names the inputs."""
        if not self.has_decomposition:
            raise NotImplementedError(f"{self.name} defines neither infer nor decompose")
        from opgraph.graph.decompose import infer_decomposed

        return infer_decomposed(self, ctx, inputs)

    def compute(self, *inputs: Any, **_: Any) -> Any:
        """The output array, or a tuple of them. It must not change its inputs."""
        if not self.has_decomposition:
            raise EvaluationError(f"{self.name} has no kernel")
        from opgraph.graph.decompose import compute_decomposed

        return compute_decomposed(self, inputs)

    def macs(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Dim | None:
        """Multiply-accumulates, from the input and output types. None leaves the op uncounted."""
        return None

    def decompose(self, *inputs: Any, **_: Any) -> object:
        """The same outputs, built from these values with simpler ops; or None.

        A format that lacks the op uses it. So do inference and evaluation, unless there is an `infer` or a `compute`.
        """
        return None

    def sliding_window(self, inputs: Sequence[TensorType]) -> Window | None:
        """The window that slides over the first input's spatial axes, if there is one and these types settle it."""
        return None

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> Sequence[Link] | None:
        """Which axes of the inputs run along which of the outputs, for tensors of these types, whose ranks are known.

        With None, `decompose` tells; without that, each output element is taken to depend on everything.
        """
        return broadcast_links(inputs, outputs[0].rank) if self.is_elementwise else None

    def weight_factors(self, scale: Array, shape: tuple[int, ...]) -> Array | None:
        """What to multiply the second input, of this shape, by in order to scale each channel of the output."""
        return None

    def max_trip_count(self, inputs: Sequence[ValueType | None]) -> float:
        """How often a subgraph can run, at most, on inputs of these types."""
        return math.inf

    def can_fold(self, *inputs: Any) -> bool:
        """False for `Tensor`s on which runtimes and the spec disagree, or on which the kernel would take too long."""
        return True

    def element_bounds(self, facts: Facts, inputs: Sequence[TensorType], bounds: Sequence[Any], output: int) -> Any:
        """A `Span` that no element of an integer output leaves, from those of the inputs; None for each unknown one."""
        if self.moved_inputs is None and not self.is_view:
            return None
        return covering_range(facts, bounds[self.moved_inputs or slice(1)])

    def propagate_data(self, ctx: Context, *inputs: Any) -> Array | None:
        """The output's symbolic elements as an object array, from small inputs of which some are known."""
        if self.moved_inputs is None:
            return None
        moved = range(len(inputs))[self.moved_inputs]
        if not all(at in moved or x is None or x.is_constant for at, x in enumerate(inputs)):
            return None
        return self.compute(*(x and (x.to_objects() if at in moved else x.to_array()) for at, x in enumerate(inputs)))

    @classmethod
    def is_a(cls, classes: Classes) -> bool:
        """Like `isinstance`, but False for a subclass of one of our ops that may compute something else."""
        if cls.is_builtin:
            return issubclass(cls, classes)
        options = classes if isinstance(classes, tuple) else (classes,)
        return any(issubclass(cls, option) and (option is Op or not option.is_builtin) for option in options)

    def is_deterministic_for(self, inputs: Iterable[ValueType | None]) -> bool:
        """Whether the op is sure to give the same outputs in each run, on inputs of these types.

        If its kernel is its decomposition, that must exist for such inputs, and have no random node.
        """
        if not self.deterministic:
            return False
        runs_decomposition = not self.is_builtin and self.has_decomposition and type(self).compute is Op.compute
        if not runs_decomposition and not self.takes_rule_from_decomposition():
            return True
        from opgraph.graph.decompose import is_decomposition_deterministic

        return is_decomposition_deterministic(self, list(inputs))

    def is_data_input(self, at: int) -> bool:
        """Whether the traits say that this input may hold any integers."""
        if self.is_view and at == 0:
            return True
        for part in self.moved_inputs, self.data_inputs:
            if part is not None and at in range(at + 1)[part]:
                return True
        return False

    def greatest_attribute(self) -> int:
        """The greatest magnitude among the integer attributes."""
        greatest = 0
        for value in self.field_values().values():
            for item in value if type(value) is tuple else (value,):
                if type(item) is int and abs(item) > greatest:
                    greatest = abs(item)
        return greatest

    def default_output_count(self) -> int:
        """How many outputs a node gets unless the call says otherwise."""
        return max(self.outputs[0], 1)

    def specialize_for_inputs(self, inputs: Sequence[Any]) -> tuple[Self, int]:
        """The op that a call on these values means, and how many outputs it gives unless the call says so."""
        count = None
        if self.takes_rule_from_decomposition():
            self.check_arity(inputs, self.default_output_count())
            from opgraph.graph.decompose import count_decomposed_outputs

            count = count_decomposed_outputs(self, [value and value.local_type for value in inputs])
        return self, count or self.default_output_count()

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        """Raise `ArityError` unless a node may have these inputs, where None is one left out, and so many outputs."""
        declared = _inputs(type(self))
        least, most = declared.required, declared.most
        if not least <= len(inputs) <= most:
            raise _wrong_count("input", len(inputs), least, most)
        if not self.outputs[0] <= outputs <= self.outputs[1]:
            raise _wrong_count("output", outputs, *self.outputs)
        required = inputs[:least] if self.takes_non_tensors or most < UNLIMITED else inputs
        for at, given in enumerate(required):
            if given is None:
                raise ArityError(f"input {declared.names[at] if at < least else at!r} is required, but is absent")

    @property
    def name(self) -> str:
        """The op's name, such as `MaxPool`."""
        return type(self).__name__

    @property
    def has_kernel(self) -> bool:
        """Whether the op can be evaluated."""
        return type(self).compute is not Op.compute or self.has_decomposition

    @property
    def has_decomposition(self) -> bool:
        """Whether the op defines `decompose`."""
        return type(self).decompose is not Op.decompose

    @classmethod
    def takes_rule_from_decomposition(cls) -> bool:
        """Whether the op has `decompose` in place of `infer`."""
        return cls.infer is Op.infer and cls.decompose is not Op.decompose

    @classmethod
    def declared_inputs(cls) -> InputSignature:
        """The inputs' names, from the signature of `infer` or of `decompose`."""
        return _inputs(cls)

    @classmethod
    def declared_attributes(cls) -> tuple[Attribute, ...]:
        """Name, kind and default of each attribute."""
        return _exposed(cls)

    @classmethod
    def from_visitor(cls, visitor: AttributeVisitor) -> Self:
        """The op whose attributes the visitor supplies."""
        return cls(**run_visitor(visitor, cls.declared_attributes(), {}))

    def visit_attributes(self, visitor: AttributeVisitor) -> Self:
        """Show each attribute to the visitor; return the op with whatever it wrote."""
        written = run_visitor(visitor, self.declared_attributes(), self.__dict__)
        return self.evolve(**written) if written else self

    def evolve(self, **changes: object) -> Self:
        """A copy with some attributes changed."""
        return type(self)(**(self.field_values() | self.respelled(changes)))

    def field_values(self) -> dict[str, Any]:
        """Every field by name, even those that visitors do not see."""
        return {name: self.__dict__[name] for name in _declared(type(self))}

    def undeclared_attributes(self) -> dict[str, Any]:
        """For an op that only a file defines, the attributes that the file gives it."""
        return {}

    def map_subgraphs(self, change: Callable[[_T], _T]) -> Self:
        """A copy in which each subgraph is replaced."""
        fields = self.field_values()
        return self.evolve(**{name: change(x) for name, x in fields.items() if any(x is g for g in self.subgraphs)})

    if not TYPE_CHECKING:

        def __call__(self, /, *inputs: object, name: str = "", outputs: int | None = None, **named: object) -> object:
            """Apply the op. Gives a `Value`, or a tuple of them if there are several `outputs`."""
            from opgraph.graph.calling import call_op

            values = call_op(self, inputs, named, name, outputs)
            return values[0] if len(values) == 1 else values

        __init__ = ShownAs(__init__, lambda cls: _attribute_signature(cls))
        __call__ = ShownAs(__call__, lambda cls: _input_signature(cls))
        __signature__ = OwnSignature(lambda cls: _attribute_signature(cls), lambda cls: _input_signature(cls))

    def _identity(self) -> tuple[int, tuple[object, ...]]:
        """A hash and a key, made once. Floats go by their text, so that -0.0 is not 0.0, and nan is nan."""
        if "_key" not in self.__dict__:
            settings = [repr(value) if a.kind in _FLOATS else value for a, value in collect_attributes(self)]
            key: tuple[object, ...] = (type(self), *settings)
            self.__dict__["_key"] = (hash(key), key) if _is_heavy(type(self)) else _shared_identity(key)
        return self.__dict__["_key"]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Op) and self._identity() == other._identity())

    def __hash__(self) -> int:
        return (self.__dict__.get("_key") or self._identity())[0]

    def __getstate__(self) -> dict[str, object]:
        return self.field_values() | {"subgraphs": self.subgraphs}

    def format_attributes(self) -> list[str]:
        """`name=value` for each attribute that is not at its default."""
        return [
            f"{a.name}={_short(value)}" for a, value in collect_attributes(self) if a.required or value != a.default
        ]

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.format_attributes())})"


CUSTOM_OPS: Registry[type[Op]] = Registry()


def _wrong_count(what: str, found: int, low: int, high: int) -> ArityError:
    expected = low if low == high else f"at least {low}" if high == UNLIMITED else f"{low} to {high}"
    return ArityError(f"expected {expected} {what}{'' if expected == 1 else 's'}, found {found}")


def _short(value: object) -> str:
    if isinstance(value, tuple) and len(value) > _MAX_SHOWN:
        return f"({', '.join(map(repr, value[:4]))}, ... {len(value)} in all)"
    return value.name.lower() if isinstance(value, enum.Enum) else repr(value)


def _is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == __name__.partition(".")[0]


def _provider(cls: type, name: str) -> type:
    return next(base for base in cls.__mro__ if name in vars(base))


@_per_class
def _declared(cls: type[Op]) -> dict[str, Attribute]:
    return {attribute.name: attribute for attribute in declare_attributes(cls)} if attrs.has(cls) else {}


@_per_class
def _is_heavy(cls: type[Op]) -> bool:
    return any(attribute.kind in _HEAVY for attribute in cls.declared_attributes())


@_per_class
def _inputs(cls: type[Op]) -> InputSignature:
    return (
        InputSignature.of(cls.decompose, 1) if cls.takes_rule_from_decomposition() else InputSignature.of(cls.infer, 2)
    )


def _input_signature(cls: type[Op]) -> inspect.Signature:
    return input_signature(_inputs(cls))


def _attribute_signature(cls: type[Op]) -> inspect.Signature:
    return attribute_signature(_declared(cls).values(), cls.attribute_aliases)


@_per_class
def _exposed(cls: type[Op]) -> tuple[Attribute, ...]:
    declared = _declared(cls)
    return tuple(
        declared.values() if cls.exposed_attributes is None else (declared[name] for name in cls.exposed_attributes)
    )
