"""The signatures of an op: the attributes that its constructor takes, and the inputs that a call of it takes.

An op declares its attributes as fields, and its inputs as the parameters of its `infer` method. This module reads the
inputs off that method, matches a call's arguments to them, and makes `help` and `inspect.signature` show each op's own
parameters, although all ops share one `__init__` and one `__call__`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from opgraph.errors import CallError, unknown_name_error
from opgraph.graph.attributes import Attribute, AttributeRecord, fields_by_name

UNLIMITED = 1 << 31
"""The greatest number of inputs or outputs of an op that takes any number of them."""


class InputSignature(NamedTuple):
    """The inputs of an op class.

    Attributes:
        names: The name of each input that has one.
        min_count: How many of those, from the first on, must be given.
        variadic: The name of the parameter that takes any number of further inputs, or None if there is none.
    """

    names: tuple[str, ...]
    min_count: int
    variadic: str | None

    @classmethod
    def from_method(cls, method: Callable[..., object], skip: int) -> InputSignature:
        """Read the inputs off a method's positional parameters, leaving out the first `skip`, such as `self`."""
        parameters = list(inspect.signature(method).parameters.values())
        named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][skip:]
        required = [p for p in named if p.default is p.empty]
        variadic = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        return cls(tuple(p.name for p in named), len(required), variadic)

    @property
    def max_count(self) -> int:
        """The greatest number of inputs."""
        return len(self.names) if self.variadic is None else UNLIMITED


def bind_arguments(
    positional: Sequence[object], named: Mapping[str, object], positions: Mapping[str, int]
) -> dict[int, object]:
    """Match the arguments of a call of an op or a graph to its inputs, and return them by input index.

    Args:
        positional: The arguments for the first inputs.
        named: The keyword arguments.
        positions: The index of the input that each keyword stands for.

    Raises:
        CallError: If a keyword is unknown, or an input is given twice. The number of arguments is not checked.

    Example:
        >>> bind_arguments(["image"], {"scales": 2}, {"x": 0, "roi": 1, "scales": 2})
        {0: 'image', 2: 2}
    """
    arguments = dict(enumerate(positional))
    for name, argument in named.items():
        if name not in positions:
            raise CallError(str(unknown_name_error("input", name, positions)))
        if positions[name] in arguments:
            raise CallError(f"input {name!r} is given twice")
        arguments[positions[name]] = argument
    return arguments


def attribute_signature(op_class: type[AttributeRecord]) -> Signature:
    """Return the signature to show for an op's constructor: its attributes, then their aliases.

    An alias is another keyword that sets attributes, such as ONNX's `pads` for `pads_begin` and `pads_end`. It is
    optional but has no default of its own, which is shown as `...`.
    """
    parameters = []
    for attribute in fields_by_name(op_class).values():
        default = Parameter.empty if attribute.required else attribute.default
        annotation = _annotation(attribute)
        parameters.append(Parameter(attribute.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    for name, alias in op_class.attribute_aliases.items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=..., annotation=_Unquoted(alias.annotation)))
    return Signature(parameters)


def input_signature(inputs: InputSignature) -> Signature:
    """Return the signature to show for a call of an op: its inputs, then the keywords `name` and `outputs`."""
    parameters = []
    for index, name in enumerate(inputs.names):
        default = Parameter.empty if index < inputs.min_count else None
        parameters.append(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default))
    if inputs.variadic is not None:
        parameters.append(Parameter(inputs.variadic, Parameter.VAR_POSITIONAL))
    for keyword, keyword_default in ("name", ""), ("outputs", None):
        if keyword not in (*inputs.names, inputs.variadic):  # A signature cannot have one name twice.
            parameters.append(Parameter(keyword, Parameter.KEYWORD_ONLY, default=keyword_default))
    return Signature(parameters)


class _Unquoted(str):
    """An annotation, given as text, that a signature prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _annotation(attribute: Attribute) -> _Unquoted:
    text = attribute.type.__name__ if isinstance(attribute.type, type) else str(attribute.type)
    return _Unquoted(f"{text} | None" if attribute.optional else text)


class MethodWithSignature:
    """A descriptor for a method that a base class defines once, but whose signature differs for each subclass.

    Looked up on an instance, it is the plain method. Looked up on a subclass, as `help` does, it is a wrapper that
    carries that subclass's signature.

    Args:
        method: The method itself.
        signature_for: Gives the signature for a subclass, without `self`.
    """

    def __init__(self, method: Callable[..., object], signature_for: Callable[[Any], Signature]) -> None:
        self._method = method
        self._signature_for = signature_for
        self._wrapper_for = functools.cache(self._make_wrapper)

    def __set_name__(self, owner: type, name: str) -> None:
        self._base_class = owner

    def __get__(self, instance: object, owner: type) -> object:
        if instance is not None:
            return self._method.__get__(instance, owner)
        return self._method if owner is self._base_class else self._wrapper_for(owner)

    def _make_wrapper(self, subclass: type) -> Callable[..., object]:
        @functools.wraps(self._method)
        def wrapper(*arguments: object, **named: object) -> object:
            return self._method(*arguments, **named)

        parameters = self._signature_for(subclass).parameters.values()
        wrapper.__dict__["__signature__"] = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *parameters])
        return wrapper


class SignatureProperty:
    """A descriptor for `__signature__` that differs between a class and its instances.

    Calling an op class takes attributes, while calling an op takes inputs. The base class itself gives None, so that
    `inspect` goes on to its `__init__`.

    Args:
        for_class: Gives the signature of a subclass.
        for_instance: Gives the signature of an instance, from its class.
    """

    def __init__(self, for_class: Callable[[Any], Signature], for_instance: Callable[[Any], Signature]) -> None:
        self._for_class = for_class
        self._for_instance = for_instance

    def __set_name__(self, owner: type, name: str) -> None:
        self._base_class = owner

    def __get__(self, instance: object, owner: type) -> Signature | None:
        if instance is not None:
            return self._for_instance(owner)
        return None if owner is self._base_class else self._for_class(owner)
