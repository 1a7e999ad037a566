"""Values, the edges of a graph. Each is one output of a node, and keeps a list of the nodes that use it.

A value does not store its type. It asks its node, which infers the type itself while it is *detached* (in no graph),
and otherwise asks its graph. There are two views of the type: `local_type` follows from the nodes upstream alone, and
`type` also uses what the rest of the model requires.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar, cast, final

from opgraph.arguments import wrong_kind_error
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.errors import InputTypeError, OpgraphError
from opgraph.graph.array_methods import ArrayMethods
from opgraph.graph.leaves import Constant, Result
from opgraph.graph.op import Op
from opgraph.types import Array, ElementType, PartialShape, Tensor, TensorType, ValueType
from opgraph.types.element_type import DTypeLike
from opgraph.types.shape import limited_shape
from opgraph.types.value_types import UNKNOWN_TYPE, dims_in, inner_tensor_type, with_narrowed_dims, with_plain_dims

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph
    from opgraph.graph.node import Node

_OpT = TypeVar("_OpT", bound=Op)
_OpClasses = type[_OpT] | tuple[type[_OpT], ...]
_Use: TypeAlias = "tuple[Node, int]"  # A user, and the position of the value among its operands.
_MAX_TUPLE_USES = 8  # A use list up to this long is a tuple, which takes a quarter of the memory of a dict.


class ReplacementRecord(NamedTuple):
    """A record that `Graph.replace` replaced a value. Detached nodes built on the old value follow it when adopted."""

    new_value: Value
    earlier_count: int
    """How many such records `new_value` had at the time. Only its later ones continue the chain."""
    graph: Graph
    """The graph in which the value was replaced."""


@final
class Value(ArrayMethods):
    """One output of a node: a tensor, a sequence or an optional, with a type that may be symbolic.

    Values come from `parameter`, from `constant` and from calling ops. They have numpy's operators and basic indexing,
    which add nodes rather than compute anything.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 4])
        >>> y = x[:, :2] + 1
        >>> print(y.type, y.node.op.name)
        float32[N, 2] Add
    """

    __slots__ = (
        "_clone_origin",
        "_detached_captures",
        "_hint",
        "_name",
        "_replacements",
        "_uses",
        "aliases",
        "index",
        "node",
        "source",
    )

    def __init__(self, node: Node, index: int) -> None:
        self.node = node
        """The node that produces the value."""
        self.index = index
        """The position of the value among its node's outputs."""
        self.aliases: tuple[str, ...] = ()
        """Further names by which `Graph.value` finds the value."""
        self.source: object = None
        """What else a model file said about the value. Only that file's format interprets this."""
        self._name = ""
        self._hint: ValueType | None = None
        # The uses by nodes in the same graph or, if the producer is detached, by other detached nodes.
        self._uses: tuple[_Use, ...] | dict[_Use, None] = ()
        # The captures of a graph's value by the subgraphs of detached nodes.
        self._detached_captures: dict[_Use, None] | None = None
        self._replacements: tuple[ReplacementRecord, ...] = ()
        # A token shared with the copies that other graphs have made of this value; see `adoption`.
        self._clone_origin: object = None

    @property
    def name(self) -> str:
        """The value's name. A graph generates one for each value that has none.

        Assigning a name does not check that it is unique, whereas `Graph.rename` does.
        """
        call = None if self._name else self.node._call
        # The copy that a call has made shows its old name, until a graph adopts it and finds out whether that is free.
        return call.names[self.index].name if call is not None and call.names else self._name

    @name.setter
    def name(self, name: str) -> None:
        if not isinstance(name, str):
            raise wrong_kind_error(name, "a value's name", "text", "value.name = 'logits'")
        if self.node._owner is None:
            self._name = name
        else:
            self.node._owner._rename(self, name)

    # Types.

    @property
    def type(self) -> ValueType:
        """The type that the value has whenever the model runs.

        In a graph, this may be simpler than `local_type`, as it uses the conditions of all the nodes that the outputs
        need. If a later node requires `N == M`, for example, a dim `broadcast(N, M)` becomes one symbol.

        The bounds of the dims take the conditions of the value's node, and of those upstream, into account.

        Raises:
            OpgraphError: If inference fails at the value's node or upstream of it.
        """
        node = self.node
        if type(node._op) is Constant:
            return node._op.value.type
        result = node._inferred()
        local_type = result.types[self.index]
        if isinstance(local_type, TensorType) and local_type.static_shape is not None:
            return local_type
        if node._owner is not None:
            return node._owner._inference_cache.reported_type(self, result)
        detached = node._detached_types
        if detached is not None and detached.upstream_graph is not None:
            detached.upstream_graph._inference_cache.settle_names(dims_in(local_type))
            result = node._inferred()  # Settling may have renamed data-dependent symbols.
        return with_narrowed_dims(result.types[self.index], result.facts)

    @property
    def local_type(self) -> ValueType:
        """The type as shape rules see it, which follows from the nodes upstream alone."""
        op = self.node._op
        return op.value.type if type(op) is Constant else self.node._inferred().types[self.index]

    @property
    def tensor_type(self) -> TensorType:
        """The `local_type` if the value is a tensor, and otherwise a tensor type of which nothing is known."""
        op = self.node._op  # This repeats `local_type`, as passes read little else so often.
        local_type = op.value.type if type(op) is Constant else self.node._inferred().types[self.index]
        return local_type if type(local_type) is TensorType else UNKNOWN_TYPE

    @property
    def shape(self) -> PartialShape:
        """The shape of `type`. For a sequence or an optional, this is the shape of the tensors in it."""
        tensor_type = inner_tensor_type(self.type)
        if tensor_type.static_shape is not None:
            return tensor_type.shape
        # The formulas may hold only up to an assumed limit on sizes, which the shape checks when it is given sizes.
        return limited_shape(tensor_type.known_dims, lambda sizes: self.node._breaks_assumption(self, sizes))

    @property
    def ndim(self) -> int:
        """The number of axes. If that is unknown, this raises a `ShapeError`, whereas `shape.rank` gives None."""
        return len(self.shape)

    @property
    def dtype(self) -> ElementType:
        """The element type. For a sequence or an optional, this is the element type of the tensors in it."""
        return inner_tensor_type(self.local_type).dtype

    @property
    def facts(self) -> Facts:
        """What is known about the sizes once this value has been computed, given that no node upstream failed."""
        return NO_FACTS if type(self.node._op) is Constant else self.node._inferred().facts

    @property
    def hint(self) -> ValueType | None:
        """The type that a model file declares for the value, as in ONNX's `value_info`, or None.

        A hint fills gaps in reports, such as the output of an unknown op. As it may be wrong, no rewrite and no verdict
        on valid sizes relies on it.
        """
        return self._hint

    @hint.setter
    def hint(self, hint: ValueType | None) -> None:
        if hint is not None and not isinstance(hint, ValueType):
            raise wrong_kind_error(hint, "a hint", "a type or None", "value.hint = og.TensorType('float32', ['N'])")
        self._hint = None if hint is None else with_plain_dims(hint)
        if self.node._owner is None:
            self.node._invalidate_types()
        else:
            self.node._owner._hint_changed(self.node)

    # The producer.

    @property
    def tensor(self) -> Tensor | None:
        """The data if the value is a constant, and otherwise None. Data that is still in a file is not loaded."""
        op = self.node._op
        return op.value if type(op) is Constant else None

    @property
    def constant(self) -> Array | None:
        """The data as a numpy array if the value is a constant, and otherwise None."""
        tensor = self.tensor
        return None if tensor is None else tensor.numpy()

    def made_by(self, classes: _OpClasses[_OpT]) -> _OpT | None:
        """Return the op that produces this value if it is of a given class, and otherwise None.

        Args:
            classes: An op class or a tuple of them, as for `Op.is_a`.

        Example:
            >>> y = ops.Softmax(axis=0)(og.parameter("x", "float32", [2, 3]))
            >>> y.made_by(ops.Softmax).axis, y.made_by(ops.Relu)
            (0, None)
        """
        op = self.node._op
        return cast(_OpT, op) if op.is_a(classes) else None

    # The users. A graph's outputs are operands of a hidden `Result` node, which `uses` and `users` leave out.

    @property
    def uses(self) -> list[tuple[Node, int]]:
        """Each node of the same graph that takes this value, with the value's position among its `operands`.

        A capture by a subgraph counts as a use by the subgraph's node, and is listed even before a graph adopts that
        node.
        """
        uses = [(user, index) for user, index in self._uses if type(user._op) is not Result]
        uses.sort(key=lambda use: use[0]._order_index)
        for user, index in self._detached_captures or ():
            if user._owner is None and (user, index) not in self._uses:
                uses.append((user, index))
        return uses

    @property
    def users(self) -> list[Node]:
        """The distinct nodes of the same graph that take this value."""
        return list({user: None for user, _ in self._uses if type(user._op) is not Result})

    @property
    def is_used(self) -> bool:
        """Whether a node of the same graph takes the value, or it is an output of the graph."""
        return bool(self._uses)

    @property
    def use_count(self) -> int:
        """How many times the value occurs among the operands of nodes and the outputs of the graph."""
        return len(self._uses)

    @property
    def has_one_user(self) -> bool:
        """Whether exactly one node takes the value, perhaps several times. The graph's outputs count as one node."""
        if len(self._uses) < 2:
            return bool(self._uses)
        users = (user for user, _ in self._uses)
        first = next(users)
        return all(user is first for user in users)

    @property
    def is_output(self) -> bool:
        """Whether the value is among its graph's outputs."""
        return self.node._owner is not None and self.node._owner._is_output(self)

    def _add_use(self, use: _Use) -> None:
        uses = self._uses
        if isinstance(uses, dict):
            uses[use] = None
        elif use not in uses:
            self._uses = (*uses, use) if len(uses) < _MAX_TUPLE_USES else dict.fromkeys((*uses, use))

    def _drop_use(self, use: _Use) -> None:
        uses = self._uses
        if isinstance(uses, dict):
            uses.pop(use, None)
        elif len(uses) == 1:
            if uses[0] == use:
                self._uses = ()
        elif use in uses:
            position = uses.index(use)
            self._uses = uses[:position] + uses[position + 1 :]

    # Python's protocols.

    def _false_until_used(self) -> Self:
        self.__class__ = _UnusedEquality  # type: ignore[assignment]
        return self

    def _without_truth_until_used(self) -> Self:
        self.__class__ = _UnusedOrdering  # type: ignore[assignment]
        return self

    def _refusing_sympys_negation(self) -> Self:
        self.__class__ = _UnusedSympyEquality  # type: ignore[assignment]
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_value, (self.node, self.index)

    def __repr__(self) -> str:
        label, value_type = self._name or self.node._op.name, type_or_none(self)
        return f"<Value {label}>" if value_type is None else f"<Value {label}: {value_type}>"


def _restore_value(node: Node, index: int) -> Value:
    return node.outputs[index]


class _UnusedEquality(Value):  # type: ignore[misc]
    """The class of the result of `x == 0` until that is used as an operand, when it becomes a plain `Value`.

    Such a value is false, so that `x in [0, 1]` does not find `x`. Every other value is true. Switching the class
    spares all of those a `__bool__` method, which would slow down every truth test of a value.
    """

    __slots__ = ()

    def __bool__(self) -> bool:
        return False

    def _as_operand(self) -> Value:
        self.__class__ = Value  # type: ignore[assignment]
        return self


class _UnusedOrdering(_UnusedEquality):  # type: ignore[misc]
    """The class of the result of `x < y` until that is used as an operand.

    Testing its truth is an error. If it were simply true, `0 < x < 2` would silently lose its first half.
    """

    __slots__ = ()

    def __bool__(self) -> bool:
        raise InputTypeError(
            "a comparison of values is neither true nor false while the graph is built; "
            "use `&`, `|` and `~` for `and`, `or` and `not`, and ops such as Where, If, Max and Min to choose"
        )


class _UnusedSympyEquality(_UnusedEquality):  # type: ignore[misc]
    """The class of the result of `x == H`, for a sympy expression `H`, until that is used as an operand.

    Testing its truth is an error, because sympy computes `H != x` as `not H == x`, which would silently be True.
    """

    __slots__ = ()

    def __bool__(self) -> bool:
        raise InputTypeError(
            "a comparison of a value with a sympy expression is neither true nor false while the graph is built; "
            "for `H != x`, write `x != H`"
        )


# Python names the class in errors of its own, as for `len(x < y)`, and to users each of these is a `Value`.
_UnusedEquality.__name__ = _UnusedOrdering.__name__ = _UnusedSympyEquality.__name__ = Value.__name__


def as_operand(operand: Any) -> Any:
    """Turn the result of a comparison operator into a plain value, and return anything else unchanged."""
    return operand._as_operand() if isinstance(operand, ArrayMethods) else operand


def as_values(results: Value | Iterable[Value] | None) -> list[Value]:
    """Return as a list what an op, a graph or a decomposition returned: one value, several values, or None."""
    if type(results) is Value:
        return [results]
    if isinstance(results, ArrayMethods):
        return [results._as_operand()]
    return [as_operand(result) for result in results or ()]


def as_tensor(data: object, dtype: DTypeLike | None = None) -> Tensor:
    """Convert data to a tensor. Python floats become float32, rather than numpy's float64, unless `dtype` is given."""
    tensor = data if isinstance(data, Tensor) and dtype is None else Tensor(data, dtype)
    if dtype is None and tensor.dtype is ElementType.FLOAT64 and not hasattr(data, "dtype"):
        return Tensor(data, ElementType.FLOAT32)
    return tensor


def type_or_none(value: Value) -> ValueType | None:
    """Return a value's type, or None if inference fails at its node or upstream of it."""
    try:
        return value.type
    except OpgraphError:
        return None


class Annotations:
    """The base class for a `Value.source` that describes the tensor itself, such as its quantization parameters.

    Annotations stay with the tensor when its node is copied, and pass to a value that replaces it. A file format
    subclasses this to say how two sets of annotations combine.
    """

    def completed_by(self, other: object) -> Annotations:
        """Return these annotations, with whatever they leave open taken from `other`, another value's source."""
        return self

    def contradicts(self, other: object) -> bool:
        """Return whether no value can have both these annotations and those of `other`, another value's source."""
        return False


def annotations_or_none(value: Value) -> Annotations | None:
    """Return the part of a value's source that still holds for a copy of the value."""
    return value.source if isinstance(value.source, Annotations) else None


def have_clashing_annotations(first: Value, second: Value) -> bool:
    """Return whether merging two equal values would lose an annotation, as when their quantization scales differ."""
    return isinstance(first.source, Annotations) and first.source.contradicts(second.source)


def propagate_annotations(old: Value, new: Value) -> None:
    """Give `new`, which has taken over the uses of `old`, whatever annotations of `old` it lacks."""
    if isinstance(old.source, Annotations):
        new.source = new.source.completed_by(old.source) if isinstance(new.source, Annotations) else old.source
