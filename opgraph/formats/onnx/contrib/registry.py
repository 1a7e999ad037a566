"""The parts of each op's definition, and how they are called.

Each part is a function of the node's attributes and inputs. An input is required unless its annotation allows None.
Inputs past the last parameter are not passed on, since the runtime adds new ones with most releases.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from types import NoneType
from typing import TypeVar, cast, get_args

import attrs
import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from opgraph.dims import Dim
from opgraph.errors import ArityError, EvaluationError, InvalidAttributeError, MissingAttributeError
from opgraph.formats.onnx.reading.disputes import describe_unclear_flag
from opgraph.formats.onnx.reading.node_importer import import_op
from opgraph.formats.onnx.schemas import NEWEST_OPSET, decode_attribute
from opgraph.graph import Link, Op, Value
from opgraph.types import Array, TensorType

_O = TypeVar("_O", bound=Op)
_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., object])
WINDOW = ("kernel_shape", "strides", "dilations", "pads", "auto_pad")


class UnclearFlagError(InvalidAttributeError):
    """The node may run, but there is no telling how."""


@attrs.define
class Entry:
    """The `rule` gives the types, and requires only what the runtime is known to check.

    The `body` is the op in standard ones. It gives the kernel and the cost, and what it needs keeps `accepts` from
    being True. An op that has no body has a `kernel` and `macs` instead.

    Transforms put the body in the op's place, unless `approximate` says that the runtime may compute other numbers
    for these input values. The body then only gives the cost, and the kernel if there is no other. With `links`, the
    op's `axis_links`, a batch can pass through the op itself.
    """

    rule: Callable[..., TensorType | list[TensorType]] = attrs.field(init=False)
    body: Callable[..., Value | Sequence[Value] | None] | None = None
    kernel: Callable[..., Array | tuple[Array, ...]] | None = None
    macs: Callable[..., Dim | None] | None = None
    approximate: Callable[..., bool] | None = None
    links: Callable[..., Sequence[Link] | None] | None = None


ENTRIES: dict[tuple[str, str], Entry] = {}  # by domain and name


def _registrar(part: str) -> Callable[..., Callable[[_F], _F]]:
    def for_ops(*names: str, domain: str = "com.microsoft") -> Callable[[_F], _F]:
        def register(function: _F) -> _F:
            for name in names:
                setattr(ENTRIES.setdefault((domain, name), Entry()), part, function)
            return function

        return register

    return for_ops


rule, body, kernel, macs = map(_registrar, ("rule", "body", "kernel", "macs"))
approximate, links = map(_registrar, ("approximate", "links"))
_parameters = cache(lambda function: tuple(inspect.signature(function).parameters.values()))


def call(function: Callable[..., _T], leading: Sequence[object], inputs: Sequence[object]) -> _T:
    arguments = list(leading)
    for at, parameter in enumerate(_parameters(function)[len(leading) :]):
        if parameter.kind is parameter.VAR_POSITIONAL:
            return function(*arguments, *inputs[at:])
        arguments.append(optional(inputs, at))
        if arguments[-1] is None and NoneType not in get_args(parameter.annotation):
            raise ArityError(f"input {at} is required, but is absent")
    return function(*arguments)


def optional(inputs: Sequence[_T | None], at: int) -> _T | None:
    return inputs[at] if at < len(inputs) else None


def required(inputs: Sequence[_T | None], at: int, what: str) -> _T:
    if (found := optional(inputs, at)) is None:
        raise ArityError(f"{what} is required, but is absent")
    return found


class Attributes:
    """A node's attributes, each checked as it is read. These ops have no schema that would do so."""

    def __init__(self, node: NodeProto, opset: int = 1, overhang: bool = False) -> None:
        self.overhang = overhang  # whether the model was loaded with that option, for poolings
        self.opset = opset  # the version of the op's domain
        self.op_type, self.wanted = node.op_type, tuple(map(bool, node.output))
        self._values = {attribute.name: decode_attribute(attribute) for attribute in node.attribute}

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def _read(self, name: str, kind: type[_T], default: _T | None) -> _T:
        value = self._values.get(name, default)
        if value is None:
            raise MissingAttributeError(f"the attribute {name!r} is required")
        if not isinstance(value, kind):
            raise InvalidAttributeError(f"attribute {name!r} must be of type {kind.__name__}, found {value!r}")
        return value

    def _list(self, name: str, kind: type[_T]) -> tuple[_T, ...]:
        value = self._values.get(name, ())
        if not isinstance(value, tuple) or not all(isinstance(item, kind) for item in value):
            raise InvalidAttributeError(f"attribute {name!r} must be a list of {kind.__name__}s, found {value!r}")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        return self._read(name, int, default)

    def number(self, name: str, default: float | None = None) -> float:
        return self._read(name, float, default)

    def text(self, name: str, default: str | None = None) -> str:
        return self._read(name, str, default)

    def count(self, name: str, default: int | None = None) -> int:
        if (value := self.integer(name, default)) < 1:
            raise InvalidAttributeError(f"{name} must be positive, found {value}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        """Some of the runtime's kernels test a flag for 1 and others for not 0, so no other number has a meaning."""
        if (value := self.integer(name, int(default))) not in (0, 1):
            raise UnclearFlagError(f"{name} must be 0 or 1, found {value}")
        return value == 1

    def integers(self, name: str) -> tuple[int, ...]:
        return self._list(name, int)

    def numbers(self, name: str) -> tuple[float, ...]:
        return self._list(name, float)

    def texts(self, name: str) -> tuple[str, ...]:
        return self._list(name, str)

    def tensor(self, name: str) -> Array:
        proto = self._read(name, TensorProto, None)
        if proto.data_location == TensorProto.EXTERNAL:
            raise EvaluationError(f"the attribute {name!r} is stored outside the model, where it cannot be read")
        return np.asarray(numpy_helper.to_array(proto))

    def length(self, *names: str) -> int:
        """How many items the first of these lists has that is not empty."""
        return next(filter(None, (len(self._list(name, object)) for name in names)), 0)

    def standard(self, kind: type[_O], *names: str) -> _O:
        """The standard op that has these of the attributes."""
        for name in {"kernel_shape", "pads"}.intersection(names):
            self.integers(name)
        values = {name: value for name, value in self._values.items() if name in names}
        op = import_op(kind, NodeProto(), values, None, NEWEST_OPSET).op
        if (unclear := describe_unclear_flag(op, values)) is not None:
            raise UnclearFlagError(unclear)
        return cast(_O, op)
