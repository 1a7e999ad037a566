"""Values: the outputs of nodes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar, cast, final

from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.errors import InputTypeError, OpgraphError
from opgraph.graph.array_methods import ArrayMethods
from opgraph.graph.leaves import Constant, Result
from opgraph.graph.op import Op
from opgraph.types import Array, ElementType, PartialShape, Tensor, TensorType, ValueType
from opgraph.types.element_type import DTypeLike
from opgraph.types.shape import limited_shape
from opgraph.types.value_types import UNKNOWN_TYPE, dims_in, inner_tensor_type

if TYPE_CHECKING:
    from opgraph.graph.node import Node

_O = TypeVar("_O", bound=Op)
_Use: TypeAlias = "tuple[Node, int]"
_FEW_USES = 8  # up to so many are a tuple, which takes a quarter of the memory of a dict
_Classes = type[_O] | tuple[type[_O], ...]


class Successor(NamedTuple):
    """What `Graph.replace` put in a value's place, and how many successors that had at the time."""

    value: Value
    seen: int
    graph: object


class Annotations:
    """A `Value.source` that describes the tensor itself, such as its quantization parameters.

    It stays with the tensor when the node is copied, and passes to the value that replaces it.
    """

    def completed_by(self, other: object) -> Annotations:
        """These annotations, with whatever they leave open taken from the source of the replacing value."""
        return self

    def contradicts(self, other: object) -> bool:
        """Whether one value cannot have both these annotations and those of the other source."""
        return False


@final
class Value(ArrayMethods):
    """One output of a node. It has numpy's operators and basic indexing."""

    __slots__ = ("_guests", "_hint", "_kin", "_name", "_successors", "_uses", "aliases", "index", "node", "source")

    def __init__(self, node: Node, index: int) -> None:
        self.node, self.index = node, index
        self.aliases: tuple[str, ...] = ()
        """Other names by which `Graph.value` finds it."""
        self.source: object = None
        """What else a file said of it. Only that file's format reads this."""
        self._name = ""
        self._hint: ValueType | None = None
        self._uses: tuple[_Use, ...] | dict[_Use, None] = ()  # by nodes that have the same owner, or like it have none
        self._guests: dict[tuple[Node, int], None] | None = None  # captures by nodes that no graph has claimed
        self._successors: tuple[Successor, ...] = ()
        self._kin: object = None  # shared with the copies that other graphs have made of it

    def _add_use(self, use: _Use) -> None:
        uses = self._uses
        if isinstance(uses, dict):
            uses[use] = None
        elif use not in uses:
            self._uses = (*uses, use) if len(uses) < _FEW_USES else dict.fromkeys((*uses, use))

    def _drop_use(self, use: _Use) -> None:
        uses = self._uses
        if isinstance(uses, dict):
            uses.pop(use, None)
        elif use in uses:
            at = uses.index(use)
            self._uses = uses[:at] + uses[at + 1 :]

    @property
    def name(self) -> str:
        """The name. A graph gives one to each value that has none."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        if self.node._owner is None:
            self._name = name
        else:
            self.node._owner._rename(self, name)

    @property
    def hint(self) -> ValueType | None:
        """What a file declares the type to be. It fills gaps in reports; no rewrite and no verdict rests on it."""
        return self._hint

    @hint.setter
    def hint(self, hint: ValueType | None) -> None:
        self._hint = hint
        if self.node._owner is None:
            self.node._forget()
        else:
            self.node._owner._hint_changed(self.node)

    @property
    def type(self) -> ValueType:
        """The type whenever the model runs."""
        kind, owner = self.local_type, self.node._owner
        if isinstance(kind, TensorType) and kind.static_shape is not None:
            return kind
        if owner is not None:
            return owner._reported_type(self, kind)
        if (draft := self.node._draft) is not None and draft.graph is not None:
            draft.graph._settle_names(dims_in(kind))
        return self.local_type

    @property
    def local_type(self) -> ValueType:
        """The type as shape rules see it, which rests only on the nodes upstream."""
        op = self.node._op
        return op.value.type if type(op) is Constant else self.node._inferred().types[self.index]

    @property
    def tensor_type(self) -> TensorType:
        """`local_type` for a tensor. For anything else, a type of which nothing is known."""
        kind = self.local_type
        return kind if type(kind) is TensorType else UNKNOWN_TYPE

    @property
    def facts(self) -> Facts:
        """What holds of the sizes once this value has been computed."""
        return NO_FACTS if type(self.node._op) is Constant else self.node._inferred().facts

    @property
    def shape(self) -> PartialShape:
        """The shape; for a sequence or an optional, that of the tensors in it."""
        kind = inner_tensor_type(self.type)
        if kind.static_shape is not None:
            return kind.shape
        return limited_shape(kind.known_dims, lambda sizes: self.node._is_exceeded(self, sizes))

    @property
    def dtype(self) -> ElementType:
        """The element type."""
        return inner_tensor_type(self.local_type).dtype

    @property
    def uses(self) -> list[tuple[Node, int]]:
        """Each node of the same graph that takes this value, with the position.

        A subgraph's captures follow its node's inputs, and are listed even before a graph claims that node.
        """
        uses = [use for use in self._uses if type(use[0]._op) is not Result]
        uses.sort(key=lambda use: use[0]._order_index)
        return uses + [use for use in self._guests or () if use[0]._owner is None and use not in self._uses]

    @property
    def users(self) -> list[Node]:
        """The distinct nodes of the same graph that take this value."""
        return [node for node in dict.fromkeys(node for node, _ in self._uses) if type(node._op) is not Result]

    @property
    def is_used(self) -> bool:
        """Whether a node of the same graph takes it, or it is an output."""
        return bool(self._uses)

    @property
    def use_count(self) -> int:
        """How many inputs of nodes, and outputs of the graph, it is."""
        return len(self._uses)

    @property
    def has_one_user(self) -> bool:
        """Whether just one node takes it, where being an output counts as a node."""
        if len(self._uses) < 2:
            return bool(self._uses)
        users = (node for node, _ in self._uses)
        first = next(users)
        return all(node is first for node in users)

    @property
    def is_output(self) -> bool:
        """Whether it is among its graph's outputs."""
        return self.node._owner is not None and self.node._owner._is_output(self)

    @property
    def tensor(self) -> Tensor | None:
        """The data, which may still be in its file, if this is a constant."""
        op = self.node._op
        return op.value if type(op) is Constant else None

    @property
    def constant(self) -> Array | None:
        """The array, if this is a constant."""
        tensor = self.tensor
        return None if tensor is None else tensor.numpy()

    def made_by(self, classes: _Classes[_O]) -> _O | None:
        """The op that makes this value, if it `is_a` one of these."""
        op = self.node._op
        return cast(_O, op) if op.is_a(classes) else None

    def _false_until_used(self) -> Self:
        self.__class__ = _UnusedEquality  # type: ignore[assignment]
        return self

    def _without_truth_until_used(self) -> Self:
        self.__class__ = _UnusedOrdering  # type: ignore[assignment]
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return _output_of, (self.node, self.index)

    def __repr__(self) -> str:
        kind = type_or_none(self)
        return f"<Value {self._name or self.node._op.name}{'' if kind is None else f': {kind}'}>"


class _UnusedEquality(Value):  # type: ignore[misc]
    """The value that `x == 0` has built, until it is used. It is false, so that `x in [0, 1]` does not find `x`.

    Every other value is true. A class of its own spares all of those a `__bool__`, which inference would call often.
    """

    __slots__ = ()

    def __bool__(self) -> bool:
        return False

    def _as_operand(self) -> Value:
        self.__class__ = Value  # type: ignore[assignment]
        return self


class _UnusedOrdering(_UnusedEquality):  # type: ignore[misc]
    """The value that `x < y` has built, until it is used. If it were true, `0 < x < 2` would lose its first half."""

    __slots__ = ()

    def __bool__(self) -> bool:
        raise InputTypeError(
            "a comparison of values is neither true nor false while the graph is built; "
            "use `&`, `|` and `~` for `and`, `or` and `not`, and ops such as Where, If, Max and Min to choose"
        )


def as_operand(x: Any) -> Any:
    """The plain value for the result of a comparison. Anything else is returned as it is."""
    return x._as_operand() if isinstance(x, ArrayMethods) else x


def annotations_or_none(value: Value) -> Annotations | None:
    """The part of a value's source that still holds for a copy of it."""
    return value.source if isinstance(value.source, Annotations) else None


def have_clashing_annotations(a: Value, b: Value) -> bool:
    """Whether merging two equal values would lose an annotation, as when they have different quantization scales."""
    return isinstance(a.source, Annotations) and a.source.contradicts(b.source)


def propagate_annotations(old: Value, new: Value) -> None:
    """Give the value that has taken over the uses of another whatever annotations it lacks."""
    if isinstance(old.source, Annotations):
        new.source = new.source.completed_by(old.source) if isinstance(new.source, Annotations) else old.source


def _output_of(node: Node, index: int) -> Value:
    return node.outputs[index]


def type_or_none(value: Value) -> ValueType | None:
    """The value's type; None at or behind a node that is at fault."""
    try:
        return value.type
    except OpgraphError:
        return None


def as_tensor(data: object, dtype: DTypeLike | None = None) -> Tensor:
    """Python floats become float32 unless `dtype` says otherwise."""
    tensor = data if isinstance(data, Tensor) and dtype is None else Tensor(data, dtype)
    if dtype is None and tensor.dtype is ElementType.FLOAT64 and not hasattr(data, "dtype"):
        return Tensor(data, ElementType.FLOAT32)
    return tensor


def as_values(made: Value | Iterable[Value] | None) -> list[Value]:
    """What an op, a graph or a decomposition gave, which is a value by itself where there is only one."""
    if type(made) is Value:
        return [made]
    return [as_operand(each) for each in ([made] if isinstance(made, ArrayMethods) else made or ())]
