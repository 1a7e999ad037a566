"""`Op`, the base class of all operations.

An op is an immutable set of attributes with a shape rule (`infer`) and a kernel (`compute`), or with a decomposition
into simpler ops that stands in for both. It knows nothing of any graph; a `Node` applies it to values. `Op` inherits
its handling of attributes from `attributes.AttributeRecord`, and its optional flags and hooks from `traits.Traits`.

Calling an op builds a node, and decomposing it builds a graph. Both of those are defined in terms of `Op`, so
`calling` and `decompose` are imported inside the functions that need them.
"""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias, dataclass_transform

import attrs

from opgraph.arguments import wrong_kind_error
from opgraph.errors import ArityError, EvaluationError, OpgraphError
from opgraph.graph.attributes import AttributeRecord, cache_per_class
from opgraph.graph.inference.context import Context
from opgraph.graph.registry import Registry
from opgraph.graph.signatures import (
    UNLIMITED,
    InputSignature,
    MethodWithSignature,
    SignatureProperty,
    attribute_signature,
    input_signature,
)
from opgraph.graph.traits import KERNEL_TRAITS, Traits
from opgraph.types import ValueType

if TYPE_CHECKING:
    from opgraph.graph._calls import Calls  # A stub that tells type checkers how many inputs an op takes.
else:
    Calls = object

OpClasses: TypeAlias = "type[Op] | tuple[type[Op], ...]"

STANDARD_DOMAIN = "ai.onnx"
"""The `domain` of an op that claims a name in ONNX's default domain. An op whose `domain` is `""` has none."""

_PACKAGE = __name__.partition(".")[0]

# The `outputs` of an op that has as many outputs as its decomposition gives. This very tuple is recognised by identity.
_OUTPUTS_AS_DECOMPOSED = (1, UNLIMITED)


@dataclass_transform(eq_default=False, kw_only_default=True, frozen_default=True)
class Op(AttributeRecord, Traits, Calls):
    """An operation, such as `MaxPool(kernel=[2, 2])`. Subclass it to define a custom op.

    The annotated fields of a subclass are its attributes. They may be `int`, `float`, `bool`, `str`, an enum, a tuple
    of `int`, `float` or `str`, a `Tensor` or a `Graph`, each optionally `| None`. The constructor takes them by
    keyword, and the op is then immutable and compares by value. Calling it on values builds a node.

    A subclass defines `infer` and `compute`, or `decompose`, which stands in for whichever of the two is missing.
    The other flags and methods are optional *traits*, by which passes and analyses learn what the op is like.

    Example:
        >>> class Repeat(og.Op):
        ...     times: int = 2
        ...
        ...     def infer(self, ctx, x):
        ...         (length,) = ctx.dims(x, 1)
        ...         return x.like([length * self.times])
        ...
        ...     def compute(self, x):
        ...         return np.repeat(x, self.times)
        >>> print(Repeat(times=3)(og.parameter("x", "float32", ["N"])).shape)
        [3*N]
    """

    # What a subclass defines.

    domain: ClassVar[str] = ""
    """The ONNX domain; `"ai.onnx"` is the default one. An op that has a domain is saved and loaded under its name."""
    version: ClassVar[int] = 1
    """The first version of that domain to which the class applies."""
    outputs: ClassVar[tuple[int, int]] = (1, 1)
    """The least and the greatest number of outputs."""

    def validate(self) -> None:
        """Raise `InvalidAttributeError` if the attributes are wrong whatever the inputs are."""

    def infer(self, ctx: Context, *inputs: Any, **_: Any) -> object:
        """Return the output type, or a list of them, from the type of each input. This is the op's shape rule.

        The parameters after `ctx` name the op's inputs, and those with a default of None are optional. Tell `ctx` what
        the node requires of its inputs. Results are cached, so they must depend on the op and the input types alone.
        """
        if not self.has_decomposition:
            raise NotImplementedError(f"{self.name} defines neither infer nor decompose")
        from opgraph.graph.decompose import infer_decomposed

        return infer_decomposed(self, ctx, inputs)

    def compute(self, *inputs: Any, **_: Any) -> Any:
        """Return the output array, or a tuple of them, without changing the input arrays. This is the op's kernel."""
        if not self.has_decomposition:
            raise EvaluationError(f"{self.name} has no kernel")
        from opgraph.graph.decompose import compute_decomposed

        return compute_decomposed(self, inputs)

    def decompose(self, *inputs: Any, **_: Any) -> object:
        """Build the same outputs from the input values with simpler ops, and return them, or None if that fails.

        A format that lacks the op uses this. So do inference and evaluation, unless there is an `infer` or a `compute`.
        """
        return None

    # Questions about an op.

    is_builtin: ClassVar[bool] = True
    """False for a custom op. A subclass that only gives a built-in op another name counts as built-in."""

    @property
    def name(self) -> str:
        """The op's name, such as `MaxPool`."""
        return type(self).__name__

    @property
    def has_kernel(self) -> bool:
        """Whether the op can be evaluated, through `compute` or `decompose`."""
        return type(self).compute is not Op.compute or self.has_decomposition

    @property
    def has_decomposition(self) -> bool:
        """Whether the op defines `decompose`."""
        return type(self).decompose is not Op.decompose

    @classmethod
    def is_a(cls, classes: OpClasses) -> bool:
        """Return whether the op is of this class, or of one of these, and so computes what that class computes.

        Unlike `isinstance`, this is False for a custom subclass of a built-in op, which may compute something else.

        Example:
            >>> ops.Relu().is_a((ops.Relu, ops.Clip))
            True
        """
        try:
            if cls.is_builtin:
                return issubclass(cls, classes)
            options = classes if isinstance(classes, tuple) else (classes,)
            return any(issubclass(cls, option) and (option is Op or not option.is_builtin) for option in options)
        except TypeError:
            expected = "an op class or a tuple of them"
            raise wrong_kind_error(classes, "classes", expected, "op.is_a((ops.Relu, ops.Clip))") from None

    def is_deterministic_for(self, inputs: Iterable[ValueType | None]) -> bool:
        """Return whether the op is sure to give the same outputs in every run, on inputs of these types.

        If the op is defined by its decomposition, that must exist for such inputs, and must have no random node.
        """
        if not self.deterministic:
            return False
        runs_decomposition = not self.is_builtin and self.has_decomposition and type(self).compute is Op.compute
        if not runs_decomposition and not infers_by_decomposition(type(self)):
            return True
        from opgraph.graph.decompose import is_decomposition_deterministic

        return is_decomposition_deterministic(self, list(inputs))

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.format_attributes())})"

    # The numbers of inputs and outputs. Ops with subgraphs, or with a variable number of outputs, override these.

    @classmethod
    def declared_inputs(cls) -> InputSignature:
        """Return the names of the inputs, from the signature of `infer` or, without that, of `decompose`."""
        return _declared_inputs(cls)

    def default_output_count(self) -> int:
        """Return how many outputs a node gets unless the call says otherwise."""
        return max(self.outputs[0], 1)

    def specialize_for_inputs(self, inputs: Sequence[Any]) -> tuple[Self, int]:
        """Return the op to use in a call on these values, and the default number of outputs for that call.

        Split, for instance, has one output for each size that it is given.
        """
        count = None
        if infers_by_decomposition(type(self)):
            from opgraph.graph.decompose import count_decomposed_outputs

            self.check_arity(inputs, self.default_output_count())
            count = count_decomposed_outputs(self, [None if x is None else x.local_type for x in inputs])
        return self, count or self.default_output_count()

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        """Raise `ArityError` unless a node may have these inputs, where None is one left out, and so many outputs."""
        signature = _declared_inputs(type(self))
        min_count, max_count = signature.min_count, signature.max_count
        if not min_count <= len(inputs) <= max_count:
            raise wrong_count_error("input", len(inputs), min_count, max_count)
        if not self.outputs[0] <= outputs <= self.outputs[1]:
            raise wrong_count_error("output", outputs, *self.outputs)
        # An op that takes any number of tensors, such as Concat, has no use for an absent one.
        required = inputs[:min_count] if self.takes_non_tensors or max_count < UNLIMITED else inputs
        for index, x in enumerate(required):
            if x is None:
                label = signature.names[index] if index < min_count else index
                raise ArityError(f"input {label!r} is required, but is absent")

    # Calling and subclassing.

    if not TYPE_CHECKING:  # Type checkers read `Calls` instead.

        def __call__(self, /, *inputs: object, name: str = "", outputs: int | None = None, **named: object) -> object:
            """Build a node that applies the op. Its output types are inferred at once, so a mistake raises here.

            The inputs come in order or by keyword, and may be values, arrays, Python numbers or dims.

            Args:
                name: The name of the node.
                outputs: The number of outputs, if it is not to be the op's default.

            Returns:
                The output `Value`, or a tuple of them if there are several.
            """
            call_op = _import_call_op()
            values = call_op(self, inputs, named, name, outputs)
            return values[0] if len(values) == 1 else values

        # `help` and `inspect.signature` show each subclass's own attributes and inputs, in place of `*args, **kwargs`.
        __init__ = MethodWithSignature(AttributeRecord.__init__, attribute_signature)
        __call__ = MethodWithSignature(__call__, lambda cls: _call_signature(cls))
        __signature__ = SignatureProperty(attribute_signature, lambda cls: _call_signature(cls))

    @classmethod
    def _constructor_error(cls, positional: Sequence[object], named: Mapping[str, object]) -> OpgraphError:
        from opgraph.graph.call_errors import constructor_error
        from opgraph.graph.calling import input_positions

        return constructor_error(cls, positional, named, input_positions(cls))

    def __init_subclass__(cls) -> None:
        """Turn the subclass into a frozen attrs class, and register it if it has a domain."""
        if any(_adds_members(base) for base in cls.__mro__ if base is not object and not _is_from_opgraph(base)):
            cls.is_builtin = False
            _reset_builtin_traits(cls)
        if infers_by_decomposition(cls):
            if _defining_class(cls, "outputs") is Op:
                cls.outputs = _OUTPUTS_AS_DECOMPOSED
        elif cls.outputs is _OUTPUTS_AS_DECOMPOSED:  # It adds a shape rule to a base class that had none.
            cls.outputs = Op.outputs
        has_fields = any("ClassVar" not in str(annotation) for annotation in inspect.get_annotations(cls).values())
        if has_fields and _is_from_opgraph(cls):
            cls.__attrs_attrs__ = _DeferredFields(cls)  # type: ignore[attr-defined]
        elif has_fields:
            _make_attrs_class(cls)
        if cls.domain and not cls.__name__.startswith("_"):
            CUSTOM_OPS.add(cls.domain, cls.__name__, cls.version, cls)


CUSTOM_OPS: Registry[type[Op]] = Registry()
"""Every op class that has a domain."""


class TypeInfo(NamedTuple):
    """An op's name and version, as in nGraph.

    Attributes:
        name: The name of the op, such as `MaxPool`.
        version: The version of the op's class, such as 8 for `ops.v8.MaxPool`.
    """

    name: str
    version: int


class _DeferredFields:
    """Stands in for the list of fields of a built-in op class, and has attrs process the class when that is first read.

    attrs compiles code for each class, which for all the ops would be half the time of importing them, and a model uses
    few of them. Creating an op reads its fields, as do `attrs.fields` and the definition of a custom subclass.
    """

    _lock = threading.RLock()  # Processing a class reads the fields of its bases.

    def __init__(self, op_class: type[Op]) -> None:
        self._op_class = op_class

    def __get__(self, instance: object, owner: type) -> object:
        with self._lock:
            if vars(self._op_class)["__attrs_attrs__"] is self:  # Another thread may have been here first.
                _make_attrs_class(self._op_class)
            return vars(self._op_class)["__attrs_attrs__"]


def _make_attrs_class(op_class: type[Op]) -> None:
    """Have attrs collect the fields of a class, in place, and forbid assignments to its instances."""
    attrs.frozen(op_class, slots=False, eq=False, repr=False, init=False, kw_only=True, match_args=False)


def infers_by_decomposition(op_class: type[Op]) -> bool:
    """Return whether the class has no `infer` of its own, and gets its shape rule from `decompose`."""
    return op_class.infer is Op.infer and op_class.decompose is not Op.decompose


@functools.cache
def _import_call_op() -> Callable[..., Sequence[object]]:
    """Return `calling.call_op`. This is cached, as an import statement would slow down every call of an op."""
    from opgraph.graph.calling import call_op

    return call_op


@cache_per_class
def _declared_inputs(op_class: type[Op]) -> InputSignature:
    if infers_by_decomposition(op_class):
        return InputSignature.from_method(op_class.decompose, skip=1)  # Skip `self`.
    return InputSignature.from_method(op_class.infer, skip=2)  # Skip `self` and `ctx`.


def _call_signature(op_class: type[Op]) -> inspect.Signature:
    return input_signature(_declared_inputs(op_class))


def wrong_count_error(what: str, count: int, min_count: int, max_count: int) -> ArityError:
    """Return the error for a wrong number of inputs or outputs."""
    if min_count == max_count:
        expected = str(min_count)
    elif max_count == UNLIMITED:
        expected = f"at least {min_count}"
    else:
        expected = f"{min_count} to {max_count}"
    plural = "" if expected == "1" else "s"
    return ArityError(f"expected {expected} {what}{plural}, found {count}")


def _reset_builtin_traits(op_class: type[Op]) -> None:
    """Keep a custom op from inheriting what a built-in base class says of its kernel, since it may have another."""
    names = [*KERNEL_TRAITS, "decompose"]
    if op_class.decompose is not Op.decompose and not _is_from_opgraph(_defining_class(op_class, "decompose")):
        names += ["infer", "compute"]  # The custom decomposition takes the place of the built-in rule and kernel too.
    for name in names:
        if _is_from_opgraph(_defining_class(op_class, name)):
            setattr(op_class, name, getattr(Op, name))


def _adds_members(cls: type) -> bool:
    """Return whether the body of a class defines any field, flag or method, other than special ones like `__doc__`."""
    return bool(inspect.get_annotations(cls)) or any(not name.startswith("__") for name in vars(cls))


def _is_from_opgraph(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == _PACKAGE


def _defining_class(cls: type, name: str) -> type:
    """Return the class from which `cls` gets a member: itself, or one of its bases."""
    return next(base for base in cls.__mro__ if name in vars(base))
