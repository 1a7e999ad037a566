"""Nodes. One is loose until a graph claims it, and from then on that graph makes its edits and gives its types."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opgraph.dims import Condition, Dim
from opgraph.dims.expr import as_dim
from opgraph.dims.facts import NO_FACTS
from opgraph.errors import GraphError, InputTypeError, OpgraphError, UsageError
from opgraph.graph.attributes import AttributeVisitor, collect_attributes
from opgraph.graph.execution.kernels import infer_from_arrays, run_kernel
from opgraph.graph.inference.rules import infer_op
from opgraph.graph.inference.session import NodeResult, Session, Strength
from opgraph.graph.input_dtypes import InputDescription, PythonNumbers, check_dtypes, dtypes_for_numbers
from opgraph.graph.leaves import Constant, Parameter, Sizes, constant_op
from opgraph.graph.names import Namer
from opgraph.graph.op import Op, TypeInfo
from opgraph.graph.ordering import topological_sort
from opgraph.graph.value import Value, as_operand, as_tensor
from opgraph.types import ElementType, PartialShape, Tensor, TensorType, ValueType
from opgraph.types.element_type import DTypeLike
from opgraph.types.shape import ShapeLike
from opgraph.types.tensor import Datum
from opgraph.upcalls import Upcalls

REMOVED = -1  # the rank of a node that a graph has let go


class Owner(Protocol):
    """A graph, as its nodes and the node that holds it see it."""

    _parent_node: Node | None
    _captured: list[Value]

    @property
    def parent(self) -> Owner | None: ...
    def _inferred(self, node: Node) -> NodeResult: ...
    def _reported_type(self, value: Value, kind: ValueType) -> ValueType: ...
    def _is_exceeded(self, value: Value, sizes: Mapping[str, int]) -> bool: ...
    def _settle_names(self, sizes: Iterable[Dim | Condition]) -> None: ...
    def _conditions(self, node: Node) -> list[Condition]: ...
    def _check_from(self, node: Node) -> None: ...
    def _is_output(self, value: Value) -> bool: ...
    def _position(self, node: Node) -> int: ...
    def _node_at(self, position: int) -> Node: ...
    def _rename(self, value: Value, name: str) -> None: ...
    def _hint_changed(self, node: Node) -> None: ...
    def _rebuild(self, node: Node, op: Op, inputs: list[Value | None]) -> None: ...
    def _show_to(self, node: Node) -> Session: ...
    def _twin(self) -> Self: ...


class _Draft(NamedTuple):
    """A loose node's types. It shares its session with the loose nodes upstream."""

    inferred: NodeResult
    session: Session
    graph: Owner | None  # the first one upstream


class Node:
    """An op applied to values. Its output types are inferred at once, so a mistake raises where it is made.

    With `lazy`, nothing is checked until a type is read.
    """

    __slots__ = (
        "__weakref__",
        "_arity",
        "_draft",
        "_op",
        "_operands",
        "_owner",
        "_order_index",
        "_seen",
        "name",
        "outputs",
        "source",
    )
    name: str
    outputs: tuple[Value, ...]
    source: object
    """What a file said of it beyond op and inputs. Only that file's format reads this."""
    _op: Op
    _operands: list[Value | None]  # the op's own `_arity` inputs, then what its subgraphs capture
    _arity: int
    _owner: Owner | None
    _order_index: int  # within the owner, greater than that of every node upstream
    _draft: _Draft | None
    _seen: tuple[tuple[Value, int], ...] | None  # the inputs that had successors when they were given, and how many

    def __init__(
        self, op: Op, inputs: Iterable[object] = (), *, name: str = "", outputs: int | None = None, lazy: bool = False
    ) -> None:
        values = as_inputs(op, inputs)
        count = op.default_output_count()
        if not lazy:
            try:
                op, count = op.specialize_for_inputs(values)
            except OpgraphError as error:
                raise error.add_location(f"{op.name} {name!r}" if name else op.name) from None
        self._start(op, values, count if outputs is None else outputs, name)
        self._note_successors()
        if not lazy:
            try:
                self._check_dtypes()
                self._inferred()
            except BaseException:
                self._unlink()
                for graph in self._op.subgraphs:
                    graph._parent_node = None
                raise

    def _start(self, op: Op, inputs: list[Value | None], outputs: int, name: str) -> Self:
        self._op, self._operands, self._arity, self._order_index, self.name = op, inputs, len(inputs), 0, name
        self._owner = self._draft = self._seen = self.source = None
        self.outputs = (Value(self, 0),) if outputs == 1 else tuple([Value(self, at) for at in range(outputs)])
        if op.subgraphs:
            self._op = Op()
            self._become(self._with_free_subgraphs(op), inputs)
        else:
            self._link()
        return self

    # Links. These change one node, and tell no graph.

    def _link(self) -> None:
        for at, value in enumerate(self._operands):
            if value is not None and value.node._owner is self._owner:
                value._add_use((self, at))
            elif at >= self._arity:
                self._link_as_guest(at)

    def _link_as_guest(self, at: int) -> None:
        """A node is no user of another graph's value. If it captures the value, `uses` lists it all the same."""
        value = self._operands[at]
        if value is not None and at >= self._arity:
            value._guests = value._guests or {}
            value._guests[self, at] = None

    def _unlink(self) -> None:
        for at, value in enumerate(self._operands):
            if value is not None:
                value._drop_use((self, at))
                if value._guests:
                    value._guests.pop((self, at), None)

    def _note_successors(self) -> None:
        self._seen = tuple([(x, len(x._successors)) for x in self._operands if x is not None and x._successors])

    def _with_free_subgraphs(self, op: Op) -> Op:
        """The op, with a copy of each subgraph that something else holds, or that this node lies in."""
        unavailable, graph = [], self._owner
        while graph is not None:
            unavailable.append(graph)
            graph = graph.parent

        def is_free(graph: Owner) -> bool:
            return graph._parent_node in (None, self) and graph not in unavailable

        def take(graph: Owner) -> Owner:
            unavailable.append(graph if is_free(graph) else graph._twin())
            return unavailable[-1]

        if all(map(is_free, op.subgraphs)) and len(set(op.subgraphs)) == len(op.subgraphs):
            return op
        return op.map_subgraphs(take)

    def _become(self, op: Op, inputs: Sequence[Value | None], captured: Sequence[Value | None] | None = None) -> None:
        """Take another op and other operands. By default, its subgraphs keep what they capture."""
        self._unlink()
        for graph in self._op.subgraphs:
            graph._parent_node = None
        for graph in op.subgraphs:
            graph._parent_node = self
        self._op, self._arity = op, len(inputs)
        self._operands = [*inputs, *(captured_by(op) if captured is None else captured)]
        self._link()
        self._update_captures()

    def _set_operand(self, at: int, value: Value) -> None:
        """Swap one operand for another of the same graph, in time that does not grow with their number."""
        old = self._operands[at]
        assert old is not None
        old._drop_use((self, at))
        self._operands[at] = value
        value._add_use((self, at))
        if self._op.subgraphs:
            self._update_captures()

    def _update_captures(self) -> None:
        at = self._arity
        for graph in self._op.subgraphs:
            graph._captured = self._operands[at : at + len(graph.placeholders)]
            at += len(graph.placeholders)

    # Types.

    def _inferred(self) -> NodeResult:
        if self._owner is not None:
            return self._owner._inferred(self)
        if self._draft is None:
            for node in ancestors([self], _needs_draft):
                node._draft = node._make_draft()
        assert self._draft is not None
        return self._draft.inferred

    def _check_dtypes(self) -> None:
        inputs = self.inputs
        dtypes = [value and value.dtype for value in inputs]
        try:
            self._op.check_arity(inputs, len(self.outputs))
            check_dtypes(self._op, dtypes, [value and value.tensor for value in inputs])
        except OpgraphError as error:
            raise self.attach_location(error) from None

    def _make_draft(self) -> _Draft:
        self._link()  # so that it hears of changes upstream
        types: list[ValueType | None] = []
        facts, session, graph = NO_FACTS, None, None
        for value in self._operands:
            types.append(value and value.local_type)
            if value is not None:
                facts, source = facts.merge(value.facts), value.node
                if source._owner is not None:
                    shared = source._owner._show_to(self)
                    session, graph = session or shared, graph or source._owner
                elif source._draft is not None and type(source._op) not in (Constant, Sizes):
                    session, graph = session or source._draft.session, graph or source._draft.graph
        if session is None:
            # Data-dependent sizes are named after the first input upstream until a graph numbers them.
            origin = re.sub(r"\W+", "_", self.outputs[0]._name) if self.outputs else ""
            session = Session(Namer(mark=f"{origin}_" if origin else "n"))
        try:
            inferred = infer_op(self._op, types, facts, [value._hint for value in self.outputs], session)
        except OpgraphError as error:
            raise self.attach_location(error) from None
        return _Draft(inferred, session, graph)

    def _forget(self) -> None:
        """Drop the types of this loose node, and of those downstream."""
        self._draft = None
        stack = [self]
        while stack:
            for user in users_of(stack.pop()):
                if user._draft is not None:
                    user._draft = None
                    stack.append(user)

    @property
    def conditions(self) -> list[Condition]:
        """What the node needs of the sizes in order to run, beyond what nodes upstream of it need."""
        if self._owner is not None:
            return self._owner._conditions(self)
        return self._inferred().conditions

    def _is_exceeded(self, value: Value, sizes: Mapping[str, int]) -> bool:
        """Whether these sizes break an assumption that the type of one of its outputs may rest on."""
        if self._owner is not None:
            return self._owner._is_exceeded(value, sizes)
        recorded = (each for node in ancestors([self]) for each in node._inferred().requirements)
        return any(each.strength is Strength.ASSUMED and each.condition.evaluate(sizes) is False for each in recorded)

    def validate_and_infer_types(self) -> None:
        """Raise the first fault in this node or downstream of it."""
        if self._owner is not None:
            self._owner._check_from(self)
        else:
            for node in reversed(topological_sort([self], users_of, cycle_at)):
                node._inferred()

    def attach_location(self, error: OpgraphError) -> OpgraphError:
        """The error, now naming this node."""
        error.node = error.node or self
        return error.add_location(self)

    # Reading and editing.

    @property
    def graph(self) -> Any:
        """The `Graph` that owns the node; None before one claims it, and once that has removed it."""
        return self._owner

    @property
    def op(self) -> Op:
        """The op. Setting it updates the types downstream; `validate_and_infer_types` raises any fault in them."""
        return self._op

    @op.setter
    def op(self, op: Op) -> None:
        self.rebuild(op, self.inputs)

    @property
    def inputs(self) -> tuple[Value | Any, ...]:
        """The input values; None stands for an optional input that is left out."""
        return tuple(self._operands[: self._arity])

    @property
    def operands(self) -> tuple[Value | None, ...]:
        """The inputs, then what the subgraphs capture."""
        return tuple(self._operands)

    def input(self, index: int) -> Value | None:
        """One input, or None if it is left out."""
        return self._operands[index] if index < self._arity else None

    @property
    def subgraphs(self) -> tuple[Any, ...]:
        """The `Graph`s among the attributes."""
        return self._op.subgraphs

    @property
    def attributes(self) -> dict[str, Any]:
        """Each attribute by name. For those that a file gives an unknown op, see `Op.undeclared_attributes`."""
        return {attribute.name: value for attribute, value in collect_attributes(self)}

    @property
    def type_info(self) -> TypeInfo:
        """The op's name and version."""
        return TypeInfo(self._op.name, self._op.version)

    def get_version(self) -> int:
        """The op's version."""
        return self._op.version

    def rebuild(self, op: Op, inputs: Iterable[object]) -> None:
        """Change the op and the inputs at once, and update the types downstream."""
        values = as_inputs(op, inputs)
        if op.subgraphs:
            op = self._with_free_subgraphs(op)
        if self._owner is not None:
            self._owner._rebuild(self, op, values)
        else:
            self._become(op, values)
            self._note_successors()
            self._forget()

    def set_arguments(self, inputs: Iterable[object]) -> None:
        """Replace all inputs, and update the types downstream."""
        self.rebuild(self._op, inputs)

    def set_argument(self, index: int, value: object) -> None:
        """Replace one input, or add the next one, and update the types downstream."""
        if not 0 <= index <= self._arity:
            raise UsageError(f"{self} has {self._arity} inputs, so it cannot be given input {index}")
        self.set_arguments([*self.inputs[:index], value, *self.inputs[index + 1 :]])

    def visit_attributes(self, visitor: AttributeVisitor) -> bool:
        """Let a visitor read and write each attribute. Returns True, as in nGraph."""
        op = self._op.visit_attributes(visitor)
        if op is not self._op:
            self.op = op
        return True

    def clone_with_new_inputs(self, inputs: Iterable[object]) -> Self:
        """A node with the same op on other inputs."""
        clone = type(self).__new__(type(self))
        Node.__init__(clone, self._op, inputs, outputs=len(self.outputs))
        return clone

    def has_evaluate(self) -> bool:
        """Whether `evaluate` can run this node."""
        return self._op.has_kernel

    def evaluate(self, inputs: Iterable[Datum]) -> list[Datum]:
        """The outputs for these input arrays, followed by those for any captured values."""
        op, count = self._op, len(self.outputs)
        arrays = [x if x is None or op.takes_non_tensors else np.asarray(x) for x in inputs]
        try:
            op.check_arity(arrays[: len(arrays) - len(captured_by(op))], count)
            infer_from_arrays(op, arrays, count)
            with np.errstate(all="ignore"):
                return list(run_kernel(op, arrays, count))
        except OpgraphError as error:
            raise self.attach_location(error) from None

    def get_default_value(self) -> Value | None:
        """A constant of zeros with the first output's type, as in nGraph; None unless that type is static."""
        kind = self.outputs[0].type
        if not isinstance(kind, TensorType) or kind.static_shape is None or kind.dtype is ElementType.DYNAMIC:
            return None
        return constant(Tensor.sharing(np.broadcast_to(np.zeros((), kind.dtype.numpy), kind.static_shape)))

    def __reduce__(self) -> tuple[object, ...]:
        if self._owner is not None:
            return _node_of, (self._owner, self._owner._position(self))
        names = [value._name for value in self.outputs]
        return _loose_node, (type(self), self._op, self._operands, self._arity, self.name, names)

    def __str__(self) -> str:
        if self.name:
            return f"{self._op.name} {self.name!r}"
        made = next((value._name for value in self.outputs if value._name), "")
        return f"{self._op.name} -> {made!r}" if made else self._op.name

    def __repr__(self) -> str:
        return f"<Node {self}>"


Operand: TypeAlias = Value | Node | Dim | PartialShape | Tensor | NDArray[Any] | np.generic | complex | Sequence[object]


def raw_node(op: Op, inputs: list[Value | None], outputs: int = 1, name: str = "", kind: type[Node] = Node) -> Node:
    """A lazy node, made as quickly as can be. It keeps the list of inputs."""
    return kind.__new__(kind)._start(op, inputs, outputs, name)


def _node_of(graph: Owner, position: int) -> Node:
    return graph._node_at(position)


def _loose_node(
    kind: type[Node], op: Op, operands: list[Value | None], arity: int, name: str, names: list[str]
) -> Node:
    node = raw_node(Op(), [], len(names), name, kind)
    node._become(node._with_free_subgraphs(op), operands[:arity], operands[arity:])
    for value, value_name in zip(node.outputs, names):
        value._name = value_name
    return node


def captured_by(op: Op) -> list[Value]:
    return [value for graph in op.subgraphs for value in graph._captured]


def users_of(node: Node) -> list[Node]:
    return [user for value in node.outputs for user, _ in value._uses]


def ancestors(roots: Iterable[Node], enter: Callable[[Value], bool] | None = None) -> list[Node]:
    """The roots and all that they depend on, producers first. The walk goes past a value only if `enter` says so."""

    def producers(node: Node) -> list[Node]:
        return [value.node for value in node._operands if value is not None and (enter is None or enter(value))]

    return topological_sort(roots, producers, cycle_at)


def _needs_draft(value: Value) -> bool:
    node = value.node
    return node._owner is None and node._draft is None and type(node._op) is not Constant


def cycle_at(node: Node) -> OpgraphError:
    return node.attach_location(GraphError("it is part of a cycle"))


def parameter(name: str, dtype: DTypeLike | ValueType = "float32", shape: ShapeLike = None) -> Value:
    """A graph input. `dtype` is an element type, or a whole type such as a `SequenceType`."""
    kind = dtype if isinstance(dtype, ValueType) else TensorType(dtype, shape)
    value = raw_node(Parameter(type=kind), []).outputs[0]
    value._name = name
    return value


def constant(data: object, dtype: DTypeLike | None = None, name: str = "") -> Value:
    """A constant holding a copy of `data`. Python floats become float32 unless `dtype` says otherwise."""
    value = raw_node(constant_op(as_tensor(data, dtype)), []).outputs[0]
    value._name = name
    return value


def as_value(x: object, dtype: ElementType | None = None) -> Value:
    """A value for anything that may be an input. Python numbers and dims take `dtype`, if that is given."""
    if type(x) is Value or isinstance(x := as_operand(x), Value):
        return x
    if isinstance(x, Node):
        return x.outputs[0]
    numbers = x if isinstance(x, PythonNumbers) else PythonNumbers.of(x)
    if numbers is None or (numbers.is_symbolic and numbers.own_dtype is not ElementType.INT64):
        items = x if numbers is None else numbers.items
        items = list(map(as_operand, items)) if isinstance(items, list | tuple) else items
        if isinstance(items, list) and any(isinstance(item, Value | Dim) for item in items):
            return Upcalls.operation("vector")(items, dtype)
        return constant(x)
    if not numbers.is_symbolic:
        return constant(numbers.tensor(dtype))
    dims = tuple(map(as_dim, numbers.items))  # type: ignore[arg-type]
    return raw_node(Sizes(dims=dims, shape=numbers.shape, dtype=dtype or ElementType.INT64), []).outputs[0]


def as_inputs(op: Op, inputs: Iterable[object]) -> list[Value | None]:
    """Values for an op's inputs, in which Python numbers and dims have the element type that their place needs."""
    given = list(inputs)
    if op.takes_condition and given and type(given[0]) is bool:
        raise InputTypeError(
            f"{op.name}: the condition is Python's {given[0]}, as `not` and `==` between dims give; compare dims with "
            "`ops.Equal()(a, b)`, negate with `~`, or write a constant as `og.constant(True)`"
        )
    numbers = {at: found for at, x in enumerate(given) if type(x) is not Value and (found := PythonNumbers.of(x))}
    values = [None if x is None or at in numbers else as_value(x) for at, x in enumerate(given)]
    if numbers:
        kinds: list[InputDescription] = [
            numbers.get(at) or (value and _dtype_of(value)) for at, value in enumerate(values)
        ]
        try:
            for at, dtype in dtypes_for_numbers(op, kinds):
                is_list = op.list_inputs is not None and at in range(at + 1)[op.list_inputs]
                shape = numbers[at].shape or ((1,) if is_list else ())
                values[at] = as_value(PythonNumbers(numbers[at].items, shape), dtype)
        except OpgraphError as error:
            raise error.add_location(op.name) from None
    return values


def _dtype_of(value: Value) -> ElementType:
    try:
        return value.dtype
    except OpgraphError:  # a lazy node or a setter may build on a fault
        return ElementType.DYNAMIC
