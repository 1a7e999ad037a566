"""The ops that ONNX Runtime adds to ONNX's: how their shape rules are found and called."""

import inspect
from collections.abc import Callable
from typing import TypeVar, cast

from onnx import NodeProto

from ...errors import ArityError, InputTypeError, InvalidAttributeError, MissingAttributeError
from ...graph import Context, Op
from ...ops import Opaque
from ...types import TensorType, UnknownRankError, ValueType
from ._functions import Definition
from ._nodes import recipe
from ._specs import NEWEST_OPSET, plain

_O = TypeVar("_O", bound=Op)
_F = TypeVar("_F", bound=Callable[..., TensorType | list[TensorType]])
RULES: dict[str, Callable[..., TensorType | list[TensorType]]] = {}


def rule(*names: str) -> Callable[[_F], _F]:
    """Registers `function(ctx, attributes, *inputs)`. An input is required if it is annotated as a `TensorType`.

    Inputs past the last parameter are not passed on, since the runtime adds new ones with most releases.
    """

    def register(function: _F) -> _F:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Attributes:
    """A node's attributes, each checked as it is read. These ops have no schema that would do so."""

    def __init__(self, node: NodeProto) -> None:
        self._values = {attribute.name: plain(attribute) for attribute in node.attribute}

    def integer(self, name: str, default: int | None = None) -> int:
        value = self._values.get(name, default)
        if value is None:
            raise MissingAttributeError(f"the attribute {name!r} is required")
        if not isinstance(value, int):
            raise InvalidAttributeError(f"attribute {name!r} must be of type int, found {value!r}")
        return value

    def count(self, name: str) -> int:
        if (value := self.integer(name)) < 1:
            raise InvalidAttributeError(f"{name} must be positive, found {value}")
        return value

    def flag(self, name: str) -> bool:
        return self.integer(name, 0) != 0

    def integers(self, name: str) -> tuple[int, ...]:
        value = self._values.get(name, ())
        if not isinstance(value, tuple) or not all(isinstance(item, int) for item in value):
            raise InvalidAttributeError(f"attribute {name!r} must be a list of ints, found {value!r}")
        return value

    def standard(self, kind: type[_O], *names: str) -> _O:
        """The standard op that has these of the attributes."""
        for name in {"kernel_shape", "pads"}.intersection(names):
            self.integers(name)
        values = {name: value for name, value in self._values.items() if name in names}
        return cast(_O, recipe(kind, NodeProto(), values, None, NEWEST_OPSET).op)


class ContribOp(Opaque):
    """Has a shape rule, but no kernel."""

    payload: Definition

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        function, declared = RULES[self.op_type], super().infer(ctx, *inputs)
        try:
            found = function(ctx, Attributes(self.payload.node), *_arguments(function, inputs))
        except UnknownRankError:
            return declared
        known = found if isinstance(found, list) else [found]
        return [*known, *declared[len(known) :]]


def _arguments(function: Callable[..., object], inputs: tuple[ValueType | None, ...]) -> list[ValueType | None]:
    for at, kind in enumerate(inputs):
        if kind is not None and not isinstance(kind, TensorType):
            raise InputTypeError(f"input {at} must be a tensor, found {kind}")
    arguments: list[ValueType | None] = []
    for at, parameter in enumerate(list(inspect.signature(function).parameters.values())[2:]):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return [*arguments, *inputs[at:]]
        arguments.append(inputs[at] if at < len(inputs) else None)
        if arguments[-1] is None and parameter.annotation is TensorType:
            raise ArityError(f"input {at} is required, but is absent")
    return arguments
