"""The signatures of an op's constructor and of its call, as `help` and `inspect` show them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from opgraph.errors import CallError, unknown_name_error
from opgraph.graph.attributes import Attribute

UNLIMITED = 1 << 31


class InputSignature(NamedTuple):
    """The names of an op's inputs. The first `required` must be given; `rest` stands for any number of further ones."""

    names: tuple[str, ...]
    required: int
    rest: str | None

    @classmethod
    def of(cls, method: Callable[..., object], skipped: int) -> InputSignature:
        parameters = list(inspect.signature(method).parameters.values())
        named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][skipped:]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        return cls(tuple(p.name for p in named), sum(p.default is p.empty for p in named), rest)

    @property
    def most(self) -> int:
        return len(self.names) if self.rest is None else UNLIMITED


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


class AttributeAlias(NamedTuple):
    """Another name for some attributes. `fields` turns a value given under that name into theirs."""

    annotation: str
    fields: Callable[[Any], Mapping[str, object]]


def attribute_signature(attributes: Iterable[Attribute], attribute_aliases: Mapping[str, AttributeAlias]) -> Signature:
    parameters = [
        Parameter(
            a.name, Parameter.KEYWORD_ONLY, default=Parameter.empty if a.required else a.default, annotation=_of(a)
        )
        for a in attributes
    ]
    for name, spelling in attribute_aliases.items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=..., annotation=_Text(spelling.annotation)))
    return Signature(parameters)


def input_signature(inputs: InputSignature) -> Signature:
    parameters = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=Parameter.empty if at < inputs.required else None)
        for at, name in enumerate(inputs.names)
    ]
    if inputs.rest is not None:
        parameters.append(Parameter(inputs.rest, Parameter.VAR_POSITIONAL))
    for name, default in ("name", ""), ("outputs", None):
        if name not in (*inputs.names, inputs.rest):
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
    return Signature(parameters)


class _Text(str):
    """An annotation that prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _of(attribute: Attribute) -> _Text:
    kind = attribute.type
    text = kind.__name__ if isinstance(kind, type) else str(kind)
    return _Text(f"{text} | None" if attribute.optional else text)


class ShownAs:
    """A method that all ops share, which on each subclass shows that subclass's signature."""

    def __init__(self, method: Callable[..., object], signature: Callable[[Any], Signature]) -> None:
        self._method, self._signature = method, signature
        self._shown = functools.cache(self._with_signature)

    def __get__(self, instance: object, owner: type) -> object:
        if instance is not None:
            return self._method.__get__(instance, owner)
        return self._method if owner.__bases__ == (object,) else self._shown(owner)

    def _with_signature(self, owner: type) -> Callable[..., object]:
        @functools.wraps(self._method)
        def method(*arguments: object, **named: object) -> object:
            return self._method(*arguments, **named)

        rest = self._signature(owner).parameters.values()
        method.__dict__["__signature__"] = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *rest])
        return method


class OwnSignature:
    """`__signature__`: of an op class, its attributes; of an op, its inputs."""

    def __init__(self, of_class: Callable[[Any], Signature], of_instance: Callable[[Any], Signature]) -> None:
        self._of_class, self._of_instance = of_class, of_instance

    def __get__(self, instance: object, owner: type) -> Signature | None:
        if instance is not None:
            return self._of_instance(owner)
        return None if owner.__bases__ == (object,) else self._of_class(owner)
