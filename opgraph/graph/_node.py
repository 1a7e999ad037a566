"""Nodes and values, and the links between them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..dims import NO_FACTS, Condition
from ..errors import InputTypeError, OpgraphError, UsageError
from ..types import Array, ElementType, PartialShape, Tensor, TensorType, ValueType, tensor_inside
from . import _inference, _kernels
from ._attributes import AttributeVisitor, collect
from ._context import Requirement
from ._leaves import Constant, Parameter, Result, constant_op
from ._op import Op, TypeInfo

if TYPE_CHECKING:
    from ._graph import Graph


_WIDE = 32


class Edits:
    """A stamp that changes with any edit to any graph. Graphs keep their order and types while it stands."""

    _stamps = itertools.count(1)
    stamp = 0

    @classmethod
    def note(cls) -> None:
        cls.stamp = next(cls._stamps)


class Value:
    """One output of a node. Supports `+ - * / @`."""

    __slots__ = ("_facts", "_hint", "_name", "_refined", "_source", "_type", "_uses", "index", "node")
    __array_ufunc__ = None  # so that `array + value` comes to us
    _operator: ClassVar[Callable[[str], Op]]  # set by the package, as ops live in a higher layer

    def __init__(self, node: Node, index: int) -> None:
        self.node, self.index = node, index
        self._name = ""
        self._type: Any = None  # None until inferred
        self._facts = NO_FACTS
        self._refined: dict[Value, ValueType] | None = None  # shared by the graph, and emptied by any edit to it
        self._uses: dict[Node, None] = {}
        self._hint: ValueType | None = None  # what a file declared, which may be stale
        self._source: Any = None  # what else the file said of it

    @property
    def name(self) -> str:
        """The name. A graph gives one to each value that has none."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        Edits.note()

    @property
    def type(self) -> ValueType:
        """The type, inferred now if it has not been yet."""
        if self._type is None:
            _inference.infer_ancestors(self.node)
        return self._refined.get(self, self._type) if self._refined else self._type

    @property
    def shape(self) -> PartialShape:
        """The shape; for a sequence or an optional, that of the tensors in it."""
        return tensor_inside(self.type).shape

    @property
    def dtype(self) -> ElementType:
        """The element type."""
        return tensor_inside(self.type).dtype

    @property
    def uses(self) -> list[tuple[Node, int]]:
        """Each node that takes this value, with the position. A subgraph's captures follow its node's inputs."""
        users = (node for node in self._uses if type(node._op) is not Result)
        return [(node, at) for node in users for at, value in enumerate(node._inputs) if value is self]

    @property
    def constant(self) -> Array | None:
        """The array, if this is a constant."""
        op = self.node._op
        return op.value.numpy() if type(op) is Constant else None

    def _apply(self, name: str, a: Any, b: Any) -> Value:
        dtype = self.dtype

        def operand(x: Any) -> Value:
            if isinstance(x, Value) or dtype is ElementType.DYNAMIC:
                return as_value(x)
            if not dtype.is_float and np.any(np.asarray(x).astype(dtype.numpy) != x):
                raise InputTypeError(f"{x!r} cannot be held by {dtype}, the element type of the other operand")
            return constant(x, dtype)

        return Node(Value._operator(name), [operand(a), operand(b)]).outputs[0]

    def __add__(self, other: Any) -> Value:
        return self._apply("Add", self, other)

    def __radd__(self, other: Any) -> Value:
        return self._apply("Add", other, self)

    def __sub__(self, other: Any) -> Value:
        return self._apply("Sub", self, other)

    def __rsub__(self, other: Any) -> Value:
        return self._apply("Sub", other, self)

    def __mul__(self, other: Any) -> Value:
        return self._apply("Mul", self, other)

    def __rmul__(self, other: Any) -> Value:
        return self._apply("Mul", other, self)

    def __truediv__(self, other: Any) -> Value:
        return self._apply("Div", self, other)

    def __rtruediv__(self, other: Any) -> Value:
        return self._apply("Div", other, self)

    def __matmul__(self, other: Any) -> Value:
        return self._apply("MatMul", self, other)

    def __rmatmul__(self, other: Any) -> Value:
        return self._apply("MatMul", other, self)

    def __neg__(self) -> Value:
        return Node(Value._operator("Neg"), [self]).outputs[0]

    def __repr__(self) -> str:
        return f"<Value {self._name or self.node._op.name}{'' if self._type is None else f': {self._type}'}>"


class Node:
    """An op applied to values. Its output types are inferred at once, so a mistake raises where it is made."""

    __slots__ = (
        "_arity",
        "_inputs",
        "_op",
        "_order",
        "_places",
        "_removed",
        "_requirements",
        "_source",
        "name",
        "outputs",
    )
    name: str
    outputs: tuple[Value, ...]
    _op: Op
    _inputs: list[Value | None]  # the op's own `_arity` inputs, then what its subgraphs capture
    _arity: int
    _order: int  # greater than that of every node upstream
    _places: dict[Value | None, list[int]] | None  # where each input stands, kept only for a wide node
    _removed: bool
    _requirements: tuple[Requirement, ...]
    _source: Any  # what a file said of it beyond op and inputs

    def __init__(self, op: Op, inputs: Iterable[Any] = (), *, name: str = "", outputs: int | None = None) -> None:
        values = [None if x is None else as_value(x) for x in inputs]
        self._link(op, values, op.default_output_count() if outputs is None else outputs, name)
        try:
            self._check_arity()
            _inference.infer_ancestors(self)
        except OpgraphError:
            self._unlink()
            raise

    def _link(self, op: Op, inputs: list[Value | None], outputs: int, name: str = "") -> Self:
        """Fill the node in without checking or inferring it."""
        self._op, self.name, self._arity, self._inputs = op, name, len(inputs), inputs
        self._order, self._removed, self._requirements = 0, False, ()
        self._source = self._places = None
        self.outputs = (Value(self, 0),) if outputs == 1 else tuple([Value(self, at) for at in range(outputs)])
        for graph in op.subgraphs:
            inputs += graph._captured
        for value in inputs:
            if value is not None:
                value._uses[self] = None
        return self

    def _unlink(self) -> None:
        self._removed = True
        for value in self._inputs:
            if value is not None:
                if value._refined and self in value._uses:
                    value._refined.clear()
                value._uses.pop(self, None)

    def _rewire(self, inputs: Sequence[Value | None]) -> None:
        """Change the inputs, captures included, leaving types as they are."""
        self._unlink()
        self._inputs, self._removed, self._places = list(inputs), False, None
        for value in inputs:
            if value is not None:
                value._uses[self] = None
        at = self._arity
        for graph in self._op.subgraphs:
            graph._captured = [value for value in inputs[at : at + len(graph._captured)] if value is not None]
            at += len(graph._captured)
        Edits.note()

    def _swap(self, old: Value, new: Value) -> None:
        """Use `new` wherever `old` was used, in time that does not grow with the number of inputs."""
        if len(self._inputs) < _WIDE or self._op.subgraphs:
            return self._rewire([new if value is old else value for value in self._inputs])
        if self._places is None:
            self._places = {}
            for at, value in enumerate(self._inputs):
                self._places.setdefault(value, []).append(at)
        for at in self._places.pop(old):
            self._inputs[at] = new
            self._places.setdefault(new, []).append(at)
        if old._refined:
            old._refined.clear()
        del old._uses[self]
        new._uses[self] = None
        return Edits.note()

    def _relink(self, op: Op, inputs: Sequence[Value | None]) -> None:
        """Change the op and its own inputs, leaving types as they are."""
        self._op, self._arity = op, len(inputs)
        self._rewire([*inputs, *(value for graph in op.subgraphs for value in graph._captured)])

    def _padded_inputs(self, count: int) -> tuple[Any, ...]:
        """The first inputs, with None for those that are left out."""
        return (*self.inputs, *[None] * count)[:count]

    def _input_types(self) -> list[Any]:
        """The types that rules saw, captures included."""
        return [None if value is None else value._type for value in self._inputs]

    def _check_arity(self) -> None:
        try:
            self._op.check_arity(self._inputs[: self._arity], len(self.outputs))
        except OpgraphError as error:
            raise self.blame(error) from None

    def blame(self, error: OpgraphError) -> OpgraphError:
        error.node = error.node or self
        return error.at(self)

    @property
    def op(self) -> Op:
        """The op. Setting it updates the types downstream; `validate_and_infer_types` raises any fault in them."""
        return self._op

    @op.setter
    def op(self, op: Op) -> None:
        if op.subgraphs or self._op.subgraphs:
            self._relink(op, self.inputs)
        self._op = op
        self._refresh()

    def _refresh(self) -> OpgraphError | None:
        error = _inference.propagate([self])
        if error is not None:
            Edits.note()
        return error

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The input values; None stands for an optional input that is left out."""
        return tuple(self._inputs[: self._arity])

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        """The graphs among the attributes."""
        return self._op.subgraphs

    @property
    def attributes(self) -> dict[str, Any]:
        """Each attribute by name."""
        return {attribute.name: value for attribute, value in collect(self)}

    @property
    def conditions(self) -> list[Condition]:
        """What the node needs of the sizes in order to run, beyond what nodes upstream of it need."""
        _inference.infer_ancestors(self)
        return [requirement.condition for requirement in self._requirements]

    @property
    def type_info(self) -> TypeInfo:
        """The op's name and version."""
        return TypeInfo(self._op.name, self._op.version)

    def get_version(self) -> int:
        """The op's version."""
        return self._op.version

    def set_arguments(self, inputs: Iterable[Any]) -> None:
        """Replace all inputs, and update the types downstream."""
        self._relink(self._op, [None if x is None else as_value(x) for x in inputs])
        self._refresh()

    def set_argument(self, index: int, value: Any) -> None:
        """Replace one input, or add the next one, and update the types downstream."""
        if not 0 <= index <= self._arity:
            raise UsageError(f"{self} has {self._arity} inputs, so it cannot be given input {index}")
        self.set_arguments([*self.inputs[:index], value, *self.inputs[index + 1 :]])

    def validate_and_infer_types(self) -> None:
        """Infer this node again, and whatever that changes downstream."""
        self._check_arity()
        if (error := self._refresh()) is not None:
            raise error

    def visit_attributes(self, visitor: AttributeVisitor) -> bool:
        """Let a visitor read and write each attribute. Returns True, as in nGraph."""
        op = self._op.visit_attributes(visitor)
        if op is not self._op:
            self.op = op
        return True

    def clone_with_new_inputs(self, inputs: Iterable[Any]) -> Self:
        """A node with the same op on other inputs."""
        op = self._op.map_subgraphs(lambda graph: graph.clone()) if self.subgraphs else self._op
        clone = type(self).__new__(type(self))
        Node.__init__(clone, op, inputs, outputs=len(self.outputs))
        return clone

    def has_evaluate(self) -> bool:
        """Whether `evaluate` can run this node."""
        return self._op.has_kernel

    def evaluate(self, inputs: Iterable[Any]) -> list[Any]:
        """The outputs for these input arrays, followed by those for any captured values."""
        arrays = [x if x is None or self._op.takes_any_kind else np.asarray(x) for x in inputs]
        self._op.check_arity([None if x is None else True for x in arrays], len(self.outputs))
        _kernels.check(self, arrays)
        with np.errstate(all="ignore"):
            return list(_kernels.run(self, arrays))

    def get_default_value(self) -> Value | None:
        """A constant of zeros with the first output's type, as in nGraph; None unless that type is static."""
        kind = self.outputs[0].type
        if not isinstance(kind, TensorType) or kind.static_shape is None or kind.dtype is ElementType.DYNAMIC:
            return None
        return constant_of(Tensor.sharing(np.broadcast_to(np.zeros((), kind.dtype.numpy), kind.static_shape)))

    def __str__(self) -> str:
        if self.name:
            return f"{self._op.name} {self.name!r}"
        made = next((value._name for value in self.outputs if value._name), "")
        return f"{self._op.name} -> {made!r}" if made else self._op.name

    def __repr__(self) -> str:
        return f"<Node {self}>"


def raw_node(op: Op, inputs: list[Value | None], outputs: int = 1, name: str = "", kind: type[Node] = Node) -> Node:
    """A node that is neither checked nor inferred."""
    return kind.__new__(kind)._link(op, inputs, outputs, name)


def parameter(name: str, dtype: Any = "float32", shape: Any = None) -> Value:
    """A graph input. `dtype` is an element type, or a whole type such as a `SequenceType`."""
    kind = dtype if isinstance(dtype, ValueType) else TensorType(dtype, shape)
    value = Node(Parameter(type=kind)).outputs[0]
    value._name = name
    return value


def constant(data: Any, dtype: Any = None, name: str = "") -> Value:
    """A constant holding a copy of `data`. Python floats become float32 unless `dtype` says otherwise."""
    tensor = data if isinstance(data, Tensor) and dtype is None else Tensor(data, dtype)
    if dtype is None and tensor.dtype is ElementType.FLOAT64 and not hasattr(data, "dtype"):
        tensor = Tensor(data, ElementType.FLOAT32)
    return constant_of(tensor, name)


def constant_of(tensor: Tensor, name: str = "") -> Value:
    value = raw_node(constant_op(tensor), []).outputs[0]
    value._name, value._type = name, tensor.type
    return value


def as_value(x: Any) -> Value:
    if isinstance(x, Value):
        return x
    return x.outputs[0] if isinstance(x, Node) else constant(x)
