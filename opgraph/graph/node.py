"""Nodes, and the conversion of Python objects into their inputs.

A new node is *detached*: it belongs to no graph, and infers and stores its own output types. When a graph is built
on it, or an edit makes a graph use it, the graph *adopts* the node and becomes its owner. From then on the node
forwards its edits to that graph and reads its types from it. So most methods here have a branch for each state.

A node's *operands* are its op's inputs, followed by the outer values that its subgraphs capture. Treating captures as
operands lets every walk and edit see a node's dependencies without looking into its subgraphs.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opgraph.arguments import check_int, check_kind, check_list, wrong_kind_error
from opgraph.dims import Condition, Dim
from opgraph.dims.expr import as_dim
from opgraph.dims.facts import NO_FACTS
from opgraph.errors import InputTypeError, OpgraphError, UsageError
from opgraph.graph.attributes import AttributeVisitor, collect_attributes
from opgraph.graph.execution.kernels import infer_from_arrays, run_kernel
from opgraph.graph.inference.rules import infer_op
from opgraph.graph.inference.session import NodeResult, Session, Strength
from opgraph.graph.input_dtypes import InputDescription, PythonNumbers, check_dtypes, dtypes_for_numbers
from opgraph.graph.leaves import Constant, Parameter, Sizes, constant_op
from opgraph.graph.metadata import Metadata, checked_metadata, metadata_of
from opgraph.graph.names import Namer
from opgraph.graph.op import Op, TypeInfo
from opgraph.graph.traversal import LEAF_INDEX, ancestors, cycle_error, topological_sort, users_of
from opgraph.graph.value import Value, as_operand, as_tensor
from opgraph.types import ElementType, PartialShape, Tensor, TensorType, ValueType
from opgraph.types.element_type import DTypeLike
from opgraph.types.shape import ShapeLike
from opgraph.types.stand_ins import without_stand_in
from opgraph.types.tensor import Datum

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph
    from opgraph.graph.inheritance import CallRecord


class _DetachedTypes(NamedTuple):
    """What a detached node stores of its own inference."""

    result: NodeResult
    session: Session
    """The state that it shares with the detached nodes upstream, such as the generator of symbol names."""
    upstream_graph: Graph | None
    """The first graph that owns a node upstream, if any does."""


class Node:
    """An op applied to input values.

    Calling an op, as in `ops.Relu()(x)`, creates a node and returns its output. Construct a `Node` directly to get the
    node itself. Its output types are inferred at once, so a mistake raises on the line where it is made.

    Args:
        op: The op to apply.
        inputs: Values, or objects that convert to values, such as numbers, arrays and dims. None omits an optional
            input.
        name: A name for the node. Its output values have names of their own.
        outputs: The number of outputs, for an op that allows several counts.
        lazy: If true, nothing is checked until a type is read.

    Raises:
        OpgraphError: If the op cannot take these inputs. The subclass tells why: `ArityError`, `InputTypeError` or
            `ShapeError`, for example.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3])
        >>> node = og.Node(ops.Concat(axis=1), [x, x], name="double")
        >>> print(node, node.outputs[0].type)
        Concat 'double' float32[N, 6]
    """

    __slots__ = (
        "__weakref__",
        "_arity",
        "_call",
        "_detached_types",
        "_metadata",
        "_op",
        "_operands",
        "_order_index",
        "_owner",
        "_replacement_counts",
        "name",
        "outputs",
        "source",
    )
    name: str
    """The node's name, which may be empty."""
    outputs: tuple[Value, ...]
    """The values that the node produces."""
    source: object
    """What a model file said about the node beyond its op and inputs. Only that file's format interprets this."""

    _op: Op
    _operands: list[Value | None]  # The first `_arity` are the op's inputs, and the rest are captures.
    _arity: int
    _owner: Graph | None
    _order_index: int  # Within the owner, this exceeds the index of every node upstream.
    _detached_types: _DetachedTypes | None
    _call: CallRecord | None  # This is set if the node was made by calling a graph.
    _metadata: Metadata | None  # While this is None, the metadata is that in `source`, if any.
    # How often `Graph.replace` had replaced each operand when the node took it; operands with none are left out.
    # On adoption the node follows only later replacements. None means that it follows none.
    _replacement_counts: tuple[tuple[Value, int], ...] | None

    def __init__(
        self, op: Op, inputs: Iterable[object] = (), *, name: str = "", outputs: int | None = None, lazy: bool = False
    ) -> None:
        op, values = _convert_arguments(op, inputs)
        if type(name) is not str:
            name = _as_name(name, "ops.Relu()(x, name='relu')")
        if outputs is not None:
            outputs = check_int(outputs, "outputs", "ops.Split()(x, outputs=2)")
        output_count = op.default_output_count()
        if not lazy:
            try:
                op, output_count = op.specialize_for_inputs(values)
            except OpgraphError as error:
                raise error.add_location(f"{op.name} {name!r}" if name else op.name) from None
        self._initialize(op, values, output_count if outputs is None else outputs, name)
        self._record_replacement_counts()
        if not lazy:
            try:
                self._check_dtypes()
                self._inferred()
            except BaseException:
                # A rejected node must not stay a user of its inputs, nor keep its subgraphs.
                self._unlink()
                for subgraph in self._op.subgraphs:
                    subgraph._parent_node = None
                raise

    def _initialize(self, op: Op, inputs: list[Value | None], output_count: int, name: str) -> Self:
        """Set up a detached node, without checking or inferring anything."""
        self.name = name
        self._op = op
        self._operands = inputs
        self._arity = len(inputs)
        self._order_index = LEAF_INDEX
        self._owner = self._detached_types = self._replacement_counts = self._metadata = self._call = self.source = None
        if output_count == 1:
            self.outputs = (Value(self, 0),)
        else:
            self.outputs = tuple([Value(self, index) for index in range(output_count)])
        if op.subgraphs:
            self._op = Op()  # `_assign` releases the previous op's subgraphs, and there must be none to release.
            self._assign(self._with_own_subgraphs(op), inputs)
        elif inputs:
            self._link()
        return self

    # Reading the node.

    @property
    def graph(self) -> Any:
        """The `Graph` that owns the node, or None if no graph has adopted it or its graph has removed it."""
        return self._owner

    @property
    def op(self) -> Op:
        """The op that the node applies.

        Assigning another op updates the types downstream. An error in them is raised when one is read, or by
        `validate_and_infer_types`.
        """
        return self._op

    @op.setter
    def op(self, op: Op) -> None:
        self.rebuild(op, self.inputs)

    @property
    def inputs(self) -> tuple[Value | Any, ...]:
        """The input values, with None for an optional input that is omitted."""
        return tuple(self._operands[: self._arity])

    @property
    def operands(self) -> tuple[Value | None, ...]:
        """The inputs, followed by the outer values that the node's subgraphs capture."""
        return tuple(self._operands)

    def input(self, index: int) -> Value | None:
        """Return the input at `index`, or None if it is omitted or the node has fewer inputs."""
        try:
            return self._operands[index] if index < self._arity else None
        except (TypeError, ValueError):
            raise wrong_kind_error(index, "index", "an integer", "node.input(0)") from None

    @property
    def subgraphs(self) -> tuple[Any, ...]:
        """The `Graph`s among the op's attributes, such as the branches of an `If`."""
        return self._op.subgraphs

    @property
    def attributes(self) -> dict[str, Any]:
        """The op's attributes by name. For those that a file gives an unknown op, see `Op.undeclared_attributes`."""
        return {attribute.name: value for attribute, value in collect_attributes(self)}

    @property
    def metadata(self) -> dict[str, str]:
        """The node's own keys and values, which are saved with it. Change them in place, or assign a dict.

        Copies of the node have them too, and so do the nodes by which a pass or a conversion replaces it.

        Raises:
            UsageError: If a key or a value that is set is not text.

        Example:
            >>> x = og.parameter("x", "float32", [3])
            >>> y = ops.Relu()(x)
            >>> y.node.metadata["device"] = "npu"
            >>> og.load(og.to_onnx(og.Graph([x], [y]))).nodes[0].metadata
            {'device': 'npu'}
        """
        if self._metadata is None:
            self._metadata = Metadata(metadata_of(self))
        return self._metadata

    @metadata.setter
    def metadata(self, entries: Mapping[str, str]) -> None:
        if self._metadata is None or entries is not self._metadata:  # `|=` assigns the dict that it has changed.
            self._metadata = checked_metadata(entries)

    @property
    def type_info(self) -> TypeInfo:
        """The op's name and version, as in nGraph."""
        return TypeInfo(self._op.name, self._op.version)

    def get_version(self) -> int:
        """Return the op's version, as in nGraph."""
        return self._op.version

    @property
    def conditions(self) -> list[Condition]:
        """The conditions on sizes that the node needs in order to run, beyond those that the nodes upstream need."""
        if self._owner is not None:
            return self._owner._inference_cache.conditions(self)
        return self._inferred().conditions

    def get_default_value(self) -> Value | None:
        """Return a constant of zeros with the first output's type, as in nGraph, or None unless that type is static."""
        output_type = self.outputs[0].type
        if not isinstance(output_type, TensorType):
            return None
        if output_type.static_shape is None or output_type.dtype is ElementType.DYNAMIC:
            return None
        zero = np.zeros((), output_type.dtype.numpy)
        return constant(Tensor.sharing(np.broadcast_to(zero, output_type.static_shape)))

    def attach_location(self, error: OpgraphError) -> OpgraphError:
        """Add this node to the locations that an error names, and return the error."""
        error.node = error.node or self
        return error.add_location(self)

    # Editing the node.

    def rebuild(self, op: Op, inputs: Iterable[object]) -> None:
        """Change the op and the inputs in one step, and update the types downstream.

        The node keeps its output values, and so its users. An error in the new types is not raised here, so that a
        series of edits may pass through an invalid state. Call `validate_and_infer_types` to check the result.

        Args:
            op: The new op.
            inputs: The new inputs, in any form that the constructor takes.
        """
        op, values = _convert_arguments(op, inputs)
        if op.subgraphs:
            op = self._with_own_subgraphs(op)
        if self._owner is not None:
            self._owner._rebuild(self, op, values)
        else:
            self._assign(op, values)
            self._record_replacement_counts()
            self._invalidate_types()

    def set_arguments(self, inputs: Iterable[object]) -> None:
        """Replace all the inputs, and update the types downstream as `rebuild` does."""
        self.rebuild(self._op, inputs)

    def set_argument(self, index: int, value: object) -> None:
        """Replace one input, and update the types downstream as `rebuild` does.

        Args:
            index: The position of the input. The position after the last input appends one.
            value: The new input, in any form that the constructor takes.

        Raises:
            UsageError: If `index` is negative or would leave a gap.
        """
        index = check_int(index, "index", "node.set_argument(0, value)")
        if not 0 <= index <= self._arity:
            raise UsageError(f"{self} has {self._arity} inputs, so it cannot be given input {index}")
        self.set_arguments([*self.inputs[:index], value, *self.inputs[index + 1 :]])

    def visit_attributes(self, visitor: AttributeVisitor) -> bool:
        """Let a visitor read and write each attribute, and return True, as in nGraph.

        Ops are immutable, so if the visitor changes an attribute, the node gets a new op.
        """
        op = self._op.visit_attributes(visitor)
        if op is not self._op:
            self.op = op
        return True

    def validate_and_infer_types(self) -> None:
        """Bring the types of this node and those downstream up to date.

        Raises:
            OpgraphError: The first error in this node's types or downstream of it.
        """
        if self._owner is not None:
            self._owner._inference_cache.check_from(self)
        else:
            # Sorting with users as predecessors puts them first, so the reverse has producers first.
            for node in reversed(topological_sort([self], users_of, cycle_error)):
                node._inferred()

    def clone_with_new_inputs(self, inputs: Iterable[object]) -> Self:
        """Return a new node, in no graph, with the same op and number of outputs but other inputs."""
        clone = type(self).__new__(type(self))
        Node.__init__(clone, self._op, inputs, outputs=len(self.outputs))  # A subclass's constructor may differ.
        return clone

    # Running the node.

    def has_evaluate(self) -> bool:
        """Return whether the op has a kernel, so that `evaluate` can run this node."""
        return self._op.has_kernel

    def evaluate(self, inputs: Iterable[Datum]) -> list[Datum]:
        """Run this node alone.

        Args:
            inputs: An array for each input, followed by one for each value that its subgraphs capture.

        Returns:
            An array for each output.

        Raises:
            OpgraphError: If the op has no kernel, or rejects the arrays.

        Example:
            >>> ops.Neg()(og.parameter("x", "int64", [2])).node.evaluate([np.array([1, -2])])
            [array([-1,  2])]
        """
        op, output_count = self._op, len(self.outputs)
        if isinstance(inputs, np.ndarray):  # Its rows would be taken for the inputs.
            raise wrong_kind_error(inputs, "inputs", "a list of arrays", "node.evaluate([array])")
        inputs = check_list(inputs, object, "inputs", "a list of arrays", "node.evaluate([array])")
        arrays = [
            data if data is None or op.takes_non_tensors else without_stand_in(np.asarray(data)) for data in inputs
        ]
        try:
            input_count = len(arrays) - len(captured_by(op))
            op.check_arity(arrays[:input_count], output_count)
            infer_from_arrays(op, arrays, output_count)  # The shape rule rejects what the kernel cannot take.
            with np.errstate(all="ignore"):
                return list(run_kernel(op, arrays, output_count))
        except OpgraphError as error:
            raise self.attach_location(error) from None

    # Use lists and subgraphs. These methods change the node and its operands, and notify no graph.

    def _link(self) -> None:
        """Enter the node in the use lists of its operands.

        Only a node with the same owner as a value counts as its user, so building on a graph leaves the graph as it is.
        """
        for index, value in enumerate(self._operands):
            if value is not None and value.node._owner is self._owner:
                if value._uses:
                    value._add_use((self, index))
                else:  # Most values have one use, and this spares them the search for a repeat.
                    value._uses = ((self, index),)
            elif index >= self._arity:
                self._link_detached_capture(index)

    def _link_detached_capture(self, index: int) -> None:
        """If this operand is a capture, have `Value.uses` list it although the value's graph does not own the node."""
        value = self._operands[index]
        if value is not None and index >= self._arity:
            if value._detached_captures is None:
                value._detached_captures = {}
            value._detached_captures[self, index] = None

    def _unlink(self) -> None:
        """Remove the node from the use lists of its operands."""
        for index, value in enumerate(self._operands):
            if value is not None:
                value._drop_use((self, index))
                if value._detached_captures:
                    value._detached_captures.pop((self, index), None)

    def _record_replacement_counts(self) -> None:
        self._replacement_counts = tuple(
            [(value, len(value._replacements)) for value in self._operands if value is not None and value._replacements]
        )

    def _with_own_subgraphs(self, op: Op) -> Op:
        """Return the op, with a copy of each subgraph that this node cannot become the parent of.

        A subgraph has one parent node. So it is copied if another node has it, if it occurs twice in the op, or if this
        node lies inside it.
        """
        unavailable = [] if self._owner is None else list(self._owner._self_and_enclosing())

        def is_available(subgraph: Graph) -> bool:
            return subgraph._parent_node in (None, self) and subgraph not in unavailable

        def take_or_copy(subgraph: Graph) -> Graph:
            own = subgraph if is_available(subgraph) else subgraph._linked_clone()
            unavailable.append(own)
            return own

        if all(map(is_available, op.subgraphs)) and len(set(op.subgraphs)) == len(op.subgraphs):
            return op
        return op.map_subgraphs(take_or_copy)

    def _assign(self, op: Op, inputs: Sequence[Value | None], captured: Sequence[Value | None] | None = None) -> None:
        """Set the op and the operands. Unless `captured` is given, the op's subgraphs keep what they capture."""
        self._unlink()
        for subgraph in self._op.subgraphs:
            subgraph._parent_node = None
        for subgraph in op.subgraphs:
            subgraph._parent_node = self
        self._op, self._arity = op, len(inputs)
        self._operands = [*inputs, *(captured_by(op) if captured is None else captured)]
        self._link()
        self._update_captures()

    def _set_operand(self, index: int, value: Value) -> None:
        """Swap one operand for another of the same graph, in time that does not grow with the number of inputs."""
        old = self._operands[index]
        assert old is not None
        old._drop_use((self, index))
        self._operands[index] = value
        value._add_use((self, index))
        if self._op.subgraphs:
            self._update_captures()

    def _update_captures(self) -> None:
        """Hand each subgraph its share of the operands that follow the inputs."""
        start = self._arity
        for subgraph in self._op.subgraphs:
            end = start + len(subgraph.placeholders)
            subgraph._captured = self._operands[start:end]
            start = end

    # Inference.

    def _inferred(self) -> NodeResult:
        """Return what inference knows of the node, first inferring the detached nodes upstream that need it."""
        if self._owner is not None:
            return self._owner._inference_cache.node_result(self)
        if self._detached_types is None:
            for node in ancestors([self], _needs_inference):
                node._detached_types = node._infer_detached()
        assert self._detached_types is not None
        return self._detached_types.result

    def _check_dtypes(self) -> None:
        """Check the numbers of inputs and outputs, and the inputs' element types."""
        inputs = self.inputs
        dtypes = [None if value is None else value.dtype for value in inputs]
        try:
            self._op.check_arity(inputs, len(self.outputs))
            check_dtypes(self._op, dtypes, [None if value is None else value.tensor for value in inputs])
        except OpgraphError as error:
            raise self.attach_location(error) from None

    def _infer_detached(self) -> _DetachedTypes:
        """Run the shape rule of a detached node whose operands have their types."""
        self._link()  # A removed node is in no use list, and must be in them to hear of changes upstream.
        types: list[ValueType | None] = []
        facts, session, upstream_graph = NO_FACTS, None, None
        for value in self._operands:
            if value is None:
                types.append(None)
                continue
            types.append(value.local_type)
            facts = facts.merge(value.facts)
            producer = value.node
            if producer._owner is not None:
                graph_session = producer._owner._inference_cache.add_detached_user(self)
                session = session or graph_session
                upstream_graph = upstream_graph or producer._owner
            elif producer._detached_types is not None and type(producer._op) not in (Constant, Sizes):
                session = session or producer._detached_types.session
                upstream_graph = upstream_graph or producer._detached_types.upstream_graph
        if session is None:
            # Nothing upstream has a session, so this node is typically a parameter. Until a graph numbers them, the
            # data-dependent sizes downstream are named after it.
            origin = re.sub(r"\W+", "_", self.outputs[0]._name) if self.outputs else ""
            session = Session(Namer(mark=f"{origin}_" if origin else "n"))
        try:
            result = infer_op(self._op, types, facts, [value._hint for value in self.outputs], session)
        except OpgraphError as error:
            raise self.attach_location(error) from None
        return _DetachedTypes(result, session, upstream_graph)

    def _invalidate_types(self) -> None:
        """Drop the stored types of this detached node and of those downstream."""
        self._detached_types = None
        stack = [self]
        while stack:
            for user in users_of(stack.pop()):
                if user._detached_types is not None:
                    user._detached_types = None
                    stack.append(user)

    def _breaks_assumption(self, output: Value, sizes: Mapping[str, int]) -> bool:
        """Return whether these sizes exceed a limit that inference may have assumed for the type of an output."""
        if self._owner is not None:
            return self._owner._inference_cache.breaks_assumption(output, sizes)
        for node in ancestors([self]):
            for requirement in node._inferred().requirements:
                if requirement.strength is Strength.ASSUMED and requirement.condition.evaluate(sizes) is False:
                    return True
        return False

    # Pickling and printing.

    def __reduce__(self) -> tuple[object, ...]:
        if self._owner is not None:  # The graph is pickled whole, and the node is found in it by position.
            return _restore_owned_node, (self._owner, self._owner._position_of(self))
        output_names = [value._name for value in self.outputs]
        fields = self._op, self._operands, self._arity, self.name, output_names, dict(metadata_of(self))
        return _restore_detached_node, (type(self), *fields)

    def __str__(self) -> str:
        if self.name:
            return f"{self._op.name} {self.name!r}"
        for value in self.outputs:
            if value._name:
                return f"{self._op.name} (output {value._name!r})"
        return self._op.name

    def __repr__(self) -> str:
        return f"<Node {self}>"


def raw_node(
    op: Op, inputs: list[Value | None], outputs: int = 1, name: str = "", node_class: type[Node] = Node
) -> Node:
    """Create a node without converting, checking or inferring anything, as importers do for speed.

    The node keeps the list `inputs` itself, so the caller must not change it afterwards.
    """
    return node_class.__new__(node_class)._initialize(op, inputs, outputs, name)


def captured_by(op: Op) -> list[Value]:
    """Return the outer values that an op's subgraphs capture, subgraph by subgraph."""
    return [value for subgraph in op.subgraphs for value in subgraph._captured]


def _needs_inference(value: Value) -> bool:
    """Return whether a value's producer is detached and has no types yet. A constant's type is its tensor's."""
    node = value.node
    return node._owner is None and node._detached_types is None and type(node._op) is not Constant


def _restore_owned_node(graph: Graph, position: int) -> Node:
    return graph._node_at(position)


def _restore_detached_node(
    node_class: type[Node],
    op: Op,
    operands: list[Value | None],
    arity: int,
    name: str,
    output_names: list[str],
    metadata: dict[str, str],
) -> Node:
    node = raw_node(Op(), [], len(output_names), name, node_class)
    node._assign(node._with_own_subgraphs(op), operands[:arity], operands[arity:])
    for value, output_name in zip(node.outputs, output_names):
        value._name = output_name
    if metadata:
        node._metadata = Metadata(metadata)
    return node


# Parameters, constants, and the conversion of Python objects to values.

Operand: TypeAlias = Value | Node | Dim | PartialShape | Tensor | NDArray[Any] | np.generic | complex | Sequence[object]
"""Anything that can be passed as an input of an op. A node stands for its first output."""


def parameter(name: str, dtype: DTypeLike | ValueType = "float32", shape: ShapeLike = None) -> Value:
    """Create a value to serve as an input of a graph.

    Args:
        name: The input's name.
        dtype: An element type, or a whole type such as a `SequenceType`, in which case `shape` is not used.
        shape: The dims, each a number, a symbol's name, a formula or None. By default even the rank is unknown.

    Example:
        >>> og.parameter("image", "uint8", ["N", 3, 224, 224])
        <Value image: uint8[N, 3, 224, 224]>
    """
    name = _as_name(name, "og.parameter('x', 'float32', ['N', 3])")
    value_type = dtype if isinstance(dtype, ValueType) else TensorType(dtype, shape)
    value = raw_node(Parameter(type=value_type), []).outputs[0]
    value._name = name
    return value


def _as_name(name: object, call: str) -> str:
    """Return the name that a caller has given to a node or a value. None stands for no name."""
    check_kind(name, str | None, "name", "text", call)
    return "" if name is None else str(name)


def parameter_op(value: Value) -> Parameter:
    """Return the `Parameter` op of a graph's input or placeholder, which holds its declared type and its default."""
    op = value.node._op
    assert isinstance(op, Parameter)
    return op


def constant(data: object, dtype: DTypeLike | None = None, name: str = "") -> Value:
    """Create a constant value.

    Args:
        data: A number, a nested list, an array or a `Tensor`. An array is copied, so later writes to it have no effect.
        dtype: The element type. By default it is that of the data, except that Python floats become float32.
        name: The value's name.

    Example:
        >>> og.constant([0.5, 1.5]).constant
        array([0.5, 1.5], dtype=float32)
    """
    value = raw_node(constant_op(as_tensor(data, dtype)), []).outputs[0]
    value._name = name if type(name) is str else _as_name(name, "og.constant([1, 2], 'int64', 'pair')")
    return value


def as_value(operand: object, dtype: ElementType | None = None) -> Value:
    """Convert any `Operand` to a value. Python numbers and dims get the element type `dtype`, if that is given."""
    if type(operand) is Value:
        return operand
    operand = as_operand(operand)
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Node):
        return as_operand(operand.outputs[0])

    numbers = operand if isinstance(operand, PythonNumbers) else PythonNumbers.of(operand)
    if numbers is not None and not numbers.is_symbolic:
        return constant(numbers.tensor(dtype))
    if numbers is not None and numbers.own_dtype is ElementType.INT64:
        # Dims wait in a `Sizes` node until a graph adopts it and can compute them from the shapes of its tensors.
        dims = tuple(map(as_dim, numbers.items))
        return raw_node(Sizes(dims=dims, shape=numbers.shape, dtype=dtype or ElementType.INT64), []).outputs[0]

    items = operand if numbers is None else numbers.items
    if isinstance(items, list | tuple):
        items = list(map(as_operand, items))
        if any(isinstance(item, Value | Dim) for item in items):
            # A list that holds values, or both dims and floats, is concatenated by ops, which lie a layer above.
            from opgraph.ops.building.operators import concat_scalars

            return concat_scalars(items, dtype)
    op_class = operand if isinstance(operand, type) else type(operand)
    if issubclass(op_class, Op):
        raise wrong_kind_error(operand, "a tensor", "a Value, an array or a number", f"{op_class.__name__}(...)(x)")
    return constant(operand)


def _convert_arguments(op: Op, inputs: Iterable[object]) -> tuple[Op, list[Value | None]]:
    """Return the op and the input values that a node gets for a caller's arguments."""
    if not isinstance(op, Op):
        raise wrong_kind_error(op, "op", "an op with its attributes", "ops.Softmax(axis=1) or node.op")
    if type(inputs) not in (list, tuple):
        inputs = check_list(inputs, object, "inputs", "a list", "[x] for a single input")
    op, inputs = op.expand_shorthands(inputs)
    return op, as_inputs(op, inputs)


def as_inputs(op: Op, inputs: Iterable[object]) -> list[Value | None]:
    """Convert an op's inputs to values, giving Python numbers and dims the element type that their position needs.

    For example, the 1 in `Add()(x, 1)` becomes a constant with the element type of `x`.
    """
    operands = list(inputs)
    if op.takes_condition and operands and type(operands[0]) is bool:
        raise InputTypeError(
            f"{op.name}: the condition is Python's {operands[0]}, as `not` and `==` between dims give; compare dims "
            "with `ops.Equal()(a, b)`, negate with `~`, or write a constant as `og.constant(True)`"
        )
    # Numbers are converted last, since their element types depend on those of the other inputs.
    numbers_at: dict[int, PythonNumbers] = {}
    for index, operand in enumerate(operands):
        if type(operand) is not Value:
            numbers = PythonNumbers.of(operand)
            if numbers is not None:
                numbers_at[index] = numbers
    values = [
        None if operand is None or index in numbers_at else as_value(operand) for index, operand in enumerate(operands)
    ]
    if numbers_at:
        _convert_numbers(op, numbers_at, values)
    return values


def _convert_numbers(op: Op, numbers_at: Mapping[int, PythonNumbers], values: list[Value | None]) -> None:
    """Fill in `values` at the positions where an op was given Python numbers or dims."""
    descriptions: list[InputDescription] = [
        numbers_at.get(index) if value is None else _dtype_or_dynamic(value) for index, value in enumerate(values)
    ]
    try:
        for index, dtype in dtypes_for_numbers(op, descriptions):
            numbers = numbers_at[index]
            shape = numbers.shape
            # `list_inputs` is the slice of the inputs that take lists, such as axes. There, 1 means [1].
            if not shape and op.list_inputs is not None and index in range(index + 1)[op.list_inputs]:
                shape = (1,)
            values[index] = as_value(PythonNumbers(numbers.items, shape), dtype)
    except OpgraphError as error:
        raise error.add_location(op.name) from None


def _dtype_or_dynamic(value: Value) -> ElementType:
    try:
        return value.dtype
    except OpgraphError:  # A lazy node or a setter may build on a value whose inference fails.
        return ElementType.DYNAMIC
