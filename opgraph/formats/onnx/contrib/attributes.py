"""Attributes that are checked when they are read, for ops that keep their node as the file had it.

A standard op converts its attributes to fields when it is built. A contrib op cannot: the `onnx` package has no schema
for it, ONNX Runtime adds attributes with most releases, and a model must load and save even if one of them is wrong.
So such an op keeps the original node, and declares the attributes that it understands as descriptors:

    class QuickGelu(ContribOp):
        alpha = Float(1.702)

Reading `op.alpha` then looks the value up in the node, and raises if it has the wrong type. An attribute that is never
read cannot cause an error. The `ai.onnx.ml` ops declare their attributes in the same way.
"""

from collections.abc import Collection
from typing import Generic, Protocol, Self, TypeVar, cast, overload

from onnx import NodeProto, TensorProto

from opgraph.errors import EvaluationError, InvalidAttributeError, MissingAttributeError
from opgraph.formats.onnx.reading.disputes import describe_unclear_flag
from opgraph.formats.onnx.reading.node_importer import import_op
from opgraph.formats.onnx.schemas import NEWEST_OPSET, decode_attribute
from opgraph.formats.onnx.tensors import TensorReader
from opgraph.graph import Op
from opgraph.types import Array

_OpT = TypeVar("_OpT", bound=Op)
_T = TypeVar("_T")


class UnclearFlagError(InvalidAttributeError):
    """A flag is neither 0 nor 1. The node may still run, but there is no telling what it computes."""


class NodeAttributes:
    """The attributes of one ONNX node, with a getter for each type.

    A getter raises `InvalidAttributeError` if the value has another type. If the attribute is absent, a list is empty,
    and any other getter returns its `default` or, without one, raises `MissingAttributeError`.
    """

    def __init__(self, node: NodeProto) -> None:
        self._values = {attribute.name: decode_attribute(attribute) for attribute in node.attribute}

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def get_int(self, name: str, default: int | None = None) -> int:
        return self._get_single(name, int, default)

    def get_float(self, name: str, default: float | None = None) -> float:
        return self._get_single(name, float, default)

    def get_string(self, name: str, default: str | None = None) -> str:
        return self._get_single(name, str, default)

    def get_positive_int(self, name: str, default: int | None = None) -> int:
        value = self.get_int(name, default)
        if value < 1:
            raise InvalidAttributeError(f"{name} must be positive, found {value}")
        return value

    def get_flag(self, name: str, default: bool = False) -> bool:
        """Return an integer attribute as a bool.

        Raises:
            UnclearFlagError: The value is neither 0 nor 1. Some of ONNX Runtime's kernels test a flag for 1 and others
                for not 0, so no other number has a meaning.
        """
        value = self.get_int(name, int(default))
        if value not in (0, 1):
            raise UnclearFlagError(f"{name} must be 0 or 1, found {value}")
        return value == 1

    def get_ints(self, name: str) -> tuple[int, ...]:
        return self._get_list(name, int)

    def get_floats(self, name: str) -> tuple[float, ...]:
        return self._get_list(name, float)

    def get_strings(self, name: str) -> tuple[str, ...]:
        return self._get_list(name, str)

    def get_tensor(self, name: str) -> Array:
        proto = self._get_single(name, TensorProto, None)
        if proto.data_location == TensorProto.EXTERNAL:
            raise EvaluationError(f"the attribute {name!r} is stored outside the model, where it cannot be read")
        return TensorReader(None).read(proto).numpy()

    def list_length(self, *names: str) -> int:
        """Return the length of the first of these lists that is not empty, or 0. Its items may have any type."""
        for name in names:
            if items := self._get_list(name, object):
                return len(items)
        return 0

    def to_standard_op(self, op_class: type[_OpT], *names: str) -> _OpT:
        """Build a standard op from the named attributes, which must mean what they do in the newest ONNX opset."""
        # The importer takes these two apart unchecked, since a standard node has passed its schema's check by then.
        for name in {"kernel_shape", "pads"}.intersection(names):
            self.get_ints(name)
        values = {name: value for name, value in self._values.items() if name in names}
        op = import_op(op_class, NodeProto(), values, None, NEWEST_OPSET).op
        if (problem := describe_unclear_flag(op, values)) is not None:
            raise UnclearFlagError(problem)
        return cast(_OpT, op)

    def _get_single(self, name: str, value_type: type[_T], default: _T | None) -> _T:
        value = self._values.get(name, default)
        if value is None:
            raise MissingAttributeError(f"the attribute {name!r} is required")
        if not isinstance(value, value_type):
            raise InvalidAttributeError(f"attribute {name!r} must be of type {value_type.__name__}, found {value!r}")
        return value

    def _get_list(self, name: str, item_type: type[_T]) -> tuple[_T, ...]:
        value = self._values.get(name, ())
        if not isinstance(value, tuple) or not all(isinstance(item, item_type) for item in value):
            raise InvalidAttributeError(f"attribute {name!r} must be a list of {item_type.__name__}s, found {value!r}")
        return value


class _HasNodeAttributes(Protocol):
    @property
    def node_attributes(self) -> NodeAttributes: ...


class LazyAttribute(Generic[_T]):
    """A descriptor that reads one attribute from its op's `node_attributes` on each access.

    Args:
        default: The value if the node lacks the attribute. Without one, the attribute is required. A list needs no
            default, as an absent list is empty.
        name: The attribute's name in the file, if that differs from its name in the class.
    """

    def __init__(self, default: _T | None = None, *, name: str = "") -> None:
        self.default = default
        self.name = name

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = self.name or name

    @overload
    def __get__(self, op: None, owner: type) -> Self: ...
    @overload
    def __get__(self, op: _HasNodeAttributes, owner: type) -> _T: ...
    def __get__(self, op: _HasNodeAttributes | None, owner: type) -> Self | _T:
        return self if op is None else self.read(op.node_attributes)

    def read(self, attributes: NodeAttributes) -> _T:
        """Return the attribute's checked value."""
        raise NotImplementedError


class Int(LazyAttribute[int]):
    """An integer."""

    def read(self, attributes: NodeAttributes) -> int:
        return attributes.get_int(self.name, self.default)


class PositiveInt(LazyAttribute[int]):
    """An integer that must be 1 or more."""

    def read(self, attributes: NodeAttributes) -> int:
        return attributes.get_positive_int(self.name, self.default)


class Flag(LazyAttribute[bool]):
    """An integer that must be 0 or 1. It is never required, and is False unless another default is given."""

    def read(self, attributes: NodeAttributes) -> bool:
        return attributes.get_flag(self.name, bool(self.default))


class Float(LazyAttribute[float]):
    """A float."""

    def read(self, attributes: NodeAttributes) -> float:
        return attributes.get_float(self.name, self.default)


class String(LazyAttribute[str]):
    """A string."""

    def read(self, attributes: NodeAttributes) -> str:
        return attributes.get_string(self.name, self.default)


class Choice(LazyAttribute[str]):
    """A string that must be one of `choices`."""

    def __init__(self, default: str, choices: Collection[str]) -> None:
        super().__init__(default)
        self.choices = choices

    def read(self, attributes: NodeAttributes) -> str:
        value = attributes.get_string(self.name, self.default)
        if value not in self.choices:
            raise InvalidAttributeError(f"{self.name} must be one of {', '.join(self.choices)}, found {value!r}")
        return value


class Ints(LazyAttribute[tuple[int, ...]]):
    """A list of integers."""

    def read(self, attributes: NodeAttributes) -> tuple[int, ...]:
        return attributes.get_ints(self.name)


class Floats(LazyAttribute[tuple[float, ...]]):
    """A list of floats."""

    def read(self, attributes: NodeAttributes) -> tuple[float, ...]:
        return attributes.get_floats(self.name)


class Strings(LazyAttribute[tuple[str, ...]]):
    """A list of strings."""

    def read(self, attributes: NodeAttributes) -> tuple[str, ...]:
        return attributes.get_strings(self.name)
