"""The `Graph` class: its state, its public methods, and the few private ones that nodes and inference call.

The longer algorithms live in modules of their own, as functions that take the graph: `adoption` fills a new graph,
the `editing` package changes one, `clone` copies one, and `inference.cache` provides its types.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

from opgraph.arguments import check_kind, check_list, wrong_kind_error
from opgraph.dims import Condition, condition
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.condition_parser import ConditionLike
from opgraph.dims.facts import Facts
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.dims.parser import DimLike
from opgraph.errors import GraphError, OpgraphError, unknown_name_error
from opgraph.graph import adoption, clone, extraction, printer, verifier
from opgraph.graph.array_methods import ArrayMethods
from opgraph.graph.assumed import set_assumed
from opgraph.graph.attributes import GraphMarker
from opgraph.graph.editing import assuming, checked, interface, primitives
from opgraph.graph.inference.cache import InferenceCache
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import Session, check_nesting
from opgraph.graph.interface_records import follow_rename, refresh_records
from opgraph.graph.leaves import Constant, Parameter, Result
from opgraph.graph.names import Namer, NameTable
from opgraph.graph.node import Node, Operand, as_value, parameter_op, raw_node
from opgraph.graph.op import Op
from opgraph.graph.target import DEFAULT_OPSET, Target
from opgraph.graph.traversal import LEAF_INDEX, REMOVED_INDEX, SINK_INDEX, ancestors, by_order_index
from opgraph.graph.value import Value, as_operand
from opgraph.types import ValueType
from opgraph.types.shape import ShapeLike
from opgraph.types.value_types import dims_in

_T = TypeVar("_T")
_RESULT_OP = Result()


class Function(NamedTuple):
    """A function that a model defines for its own nodes to call, like ONNX's `FunctionProto`."""

    domain: str
    """The domain of the nodes that call the function."""
    name: str
    """The op type of the nodes that call the function."""
    overload: str
    """Distinguishes functions of one domain and name. It is usually empty."""
    inputs: tuple[str, ...]
    """The names of its inputs."""
    outputs: tuple[str, ...]
    """The names of its outputs."""
    opsets: Mapping[str, int]
    """The version of each domain that the body uses."""
    source: object
    """The definition as it was read. Only the format that read it can interpret this."""

    def __repr__(self) -> str:
        return f"<Function {self.domain}.{self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"


class _Header(NamedTuple):
    """What a copy of a graph keeps besides the nodes. Each field mirrors the `Graph` attribute of that name."""

    name: str
    opsets: dict[str, int]
    metadata: dict[str, str]
    dropped_records: frozenset[str]
    functions: Mapping[tuple[str, str, str], Function]
    source: object
    saves_shapes: bool
    revision: int
    redeclared: bool
    retyped: bool
    inherited_opset: int | None
    is_wrapper: bool
    assumed: tuple[Condition, ...]


class Graph(GraphMarker):
    """A computation: inputs, outputs, and the nodes between them.

    A graph owns its nodes. It adopts those that belong to no graph yet and copies the others, so editing one graph
    never changes another. Its methods accept an original value in place of its copy. A graph that is built on another's
    inputs, or that calls another, inherits that graph's opsets, metadata and functions.

    Types are inferred when they are needed, and follow every edit.

    Args:
        inputs: Values made by `parameter`, or the inputs of another graph.
        outputs: The results, as values or as objects that convert to values.
        name: The graph's name.
        captures: For a subgraph, such as a branch of an `If`, the outer values that it uses. They become operands of
            the node that is given the subgraph.

    Raises:
        GraphError: If an input is not a parameter, an output depends on a parameter that is not listed, or two inputs
            or two outputs share a name.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 3])
        >>> y = ops.Relu()(x)
        >>> first = og.Graph([x], [y])
        >>> y.node.graph is first  # The node had no graph, so it was adopted.
        True
        >>> second = og.Graph([x], [-y])
        >>> y.node in second.nodes, len(second.nodes)  # This graph has a copy of it.
        (False, 2)
    """

    opsets: dict[str, int]
    """The version of each ONNX domain. The standard domain is `""`."""
    functions: Mapping[tuple[str, str, str], Function]
    """The functions that the model defines, by domain, name and overload."""
    source: object
    """What else a model file said about the graph. Only that file's format interprets this."""
    saves_shapes: bool
    """Whether a saved model carries the inferred shapes, as it does after `infer_shapes`."""

    _is_being_rewritten = False  # `inference.cache.rewriting` sets this while a pass runs.

    def __init__(
        self,
        inputs: Iterable[Value],
        outputs: Iterable[object],
        name: str = "graph",
        *,
        captures: Iterable[Value] = (),
    ) -> None:
        call = "og.Graph([x], [y], 'name')"
        parameters = check_list(inputs, object, "inputs", "a list of parameters", call)
        results = check_list(outputs, object, "outputs", "a list of values", call)
        check_kind(name, str, "name", "text", call)
        captures = check_list(captures, ArrayMethods, "captures", "a list of values", "og.Graph([], [y], captures=[x])")
        self._reset(name)
        for result in results:
            if isinstance(result, str):
                raise GraphError(f"an output must be a value, found {result!r}; `graph.value` finds one by its name")
            if isinstance(result, tuple) and result and all(isinstance(item, Value) for item in result):
                raise wrong_kind_error(result, "an output", "one value", "og.Graph([x], [*values]) for several")
        adoption.build_graph(self, parameters, [as_value(result) for result in results], map(as_operand, captures))

    @property
    def name(self) -> str:
        """The graph's name."""
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        check_kind(name, str, "a graph's name", "text", "graph.name = 'encoder'")
        self._name = name

    @property
    def metadata(self) -> dict[str, str]:
        """The model's own keys and values, which ONNX calls `metadata_props`.

        The entries of `make_static` and `make_streaming` follow edits to the inputs and outputs, or else are dropped.
        """
        refresh_records(self)
        return self._metadata

    @metadata.setter
    def metadata(self, entries: dict[str, str]) -> None:
        self._metadata = entries

    def _reset(self, name: str) -> Self:
        """Give the graph the state of an empty one."""
        self.name = name
        self.opsets = {"": DEFAULT_OPSET}
        self._metadata = {}
        self._dropped_records: frozenset[str] = frozenset()  # The keys of the metadata that edits have outdated.
        self.functions = {}
        self.source = None
        self.saves_shapes = False
        self._inherited_opset: int | None = None  # The standard opset, if it came from a graph this was built on.
        self._is_wrapper = False  # True if the fields above came from a model that this graph calls.

        # The interface. The outputs are the operands of a hidden last node, the sink, so they are uses like any other.
        self._inputs: tuple[Value, ...] = ()
        self._placeholders: tuple[Value, ...] = ()
        self._captured: list[Value] = []
        self._assumed: tuple[Condition, ...] = ()
        self._parent_node: Node | None = None
        self._sink = raw_node(_RESULT_OP, [], 0)
        self._sink._owner, self._sink._order_index = self, SINK_INDEX

        # The nodes. Dicts serve as sets with a repeatable order; the topological order is in the nodes' order indices.
        self._members: dict[Node, None] = {}  # These include the parameters, but not the sink.
        self._nodes_with_subgraphs: dict[Node, None] = {}
        self._nodes: tuple[Node, ...] | None = None  # This caches the `nodes` property.
        self._may_have_cycle = False  # Setters may pass through a cycle, and the order indices then mean nothing.
        self._by_clone_origin: dict[object, Value] = {}  # This finds the copy of another graph's value.
        self._values_by_name: NameTable[Value] | None = None  # `_name_table` builds this on first use.
        self._namer = Namer()

        # What edits have done.
        self._revision = 0
        self._touched: list[Node] = []  # The edit in progress has added, changed, moved or removed these nodes.
        self._redeclared = False  # True if an edit may have outdated the types that the file declares.
        self._retyped = False  # True if element types may differ from those in the file, while the shapes are the same.
        self._batch_size_changed = False  # True if `reshape` has changed the fixed first dim of an input.

        # What is derived from the nodes.
        self._has_hints = False  # True if an op here or in a subgraph reads the types that the file declares.
        self._cached: dict[Hashable, Any] = {}
        self._inference_cache = InferenceCache(self)
        return self

    # Reading the graph.

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The input values, including those that have a default."""
        return self._inputs

    @property
    def required_inputs(self) -> tuple[Value, ...]:
        """The inputs that have no default, and so must be given to run the graph."""
        return tuple(value for value in self._inputs if parameter_op(value).default is None)

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The output values."""
        return self._sink.inputs

    @property
    def captures(self) -> tuple[Value, ...]:
        """The outer values that this subgraph uses. Its nodes refer to them only through `placeholders`."""
        return tuple(self._captured)

    @property
    def placeholders(self) -> tuple[Value, ...]:
        """The parameters that stand for the `captures` inside this subgraph, in the same order."""
        return self._placeholders

    @property
    def leaves(self) -> tuple[Value, ...]:
        """All the values that come from outside: the inputs, followed by the placeholders."""
        return self._inputs + self._placeholders

    @property
    def parent(self) -> Self | None:
        """The graph that this one is a subgraph of, or None."""
        return None if self._parent_node is None else cast("Self | None", self._parent_node._owner)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes in topological order, without the parameters and without the nodes of subgraphs.

        The tuple is a snapshot, so it is safe to edit the graph while iterating over it.

        Raises:
            GraphError: If edits have left a cycle, a used parameter that is not an input, or two inputs or two outputs
                of one name.
        """
        self.cached(_check_interface_names)  # Caching makes the check run once per edit.
        if self._nodes is None:
            nodes = []
            for node in self._sorted_nodes():
                if type(node._op) is not Parameter:
                    nodes.append(node)
                elif node._order_index != LEAF_INDEX and node.outputs[0]._uses:
                    raise verifier.stray_parameter_error(node.outputs[0])
            self._nodes = tuple(nodes)
        return self._nodes

    @property
    def symbols(self) -> tuple[str, ...]:
        """The names of the symbols in the inputs' shapes, in order of appearance."""
        return tuple(self._symbols())

    @property
    def assumed(self) -> tuple[Condition, ...]:
        """The conditions on the input sizes that were stated with `assume`. The graph is valid only where they hold."""
        return self._assumed

    @property
    def target(self) -> Target:
        """A `Target` that tells which ops exist in the opsets of the model, which is the outermost graph."""
        *_, outermost = self._self_and_enclosing()
        return Target(outermost.opsets)

    @property
    def revision(self) -> int:
        """A counter that grows with each edit to this graph or its subgraphs, and at no other time."""
        return self._revision

    def walk(self) -> Iterator[Self]:
        """Yield this graph and all the subgraphs nested in it, depth first, each before its own subgraphs.

        Raises:
            LimitError: If subgraphs are nested too deeply.
        """
        stack = [(self, 0)]
        while stack:
            graph, depth = stack.pop()
            check_nesting(depth)
            yield graph
            for node in sorted(graph._nodes_with_subgraphs, key=by_order_index, reverse=True):
                stack += [(subgraph, depth + 1) for subgraph in reversed(node._op.subgraphs)]

    def value(self, name: str) -> Value:
        """Return the value that has this name or alias, in this graph or else in a subgraph.

        If several values of one graph share the name, an input comes first, then an output, then the earliest.

        Raises:
            UsageError: If no value has the name.
        """
        check_kind(name, str, "a tensor's name", "text", "value.name or node.outputs[0].name")

        def precedence(value: Value) -> tuple[bool, bool, int]:
            order_index = value.node._order_index
            return order_index > LEAF_INDEX, not value.is_output, order_index

        for graph in self.walk():
            matches = [value for value in graph._name_table().find(name) if value not in graph._placeholders]
            if matches:
                return min(matches, key=precedence)
        by_alias = self.cached(_values_by_alias)
        if name not in by_alias:
            known_names = [value.name for value in _all_values(self)]
            raise unknown_name_error("tensor", name, dict.fromkeys([*known_names, *by_alias]))
        return by_alias[name]

    def infer(self, *, hints: bool = True) -> Inference:
        """Infer the types of all values. Reading a value's type infers it too, so call this mainly to check a graph.

        Args:
            hints: Whether the types that the model's file declares may fill gaps, such as the outputs of unknown ops.

        Returns:
            The result, which has each value's type and each node's requirements, and follows later edits.

        Raises:
            OpgraphError: The error of the first node whose shape rule fails.
        """
        return self._inference_cache.infer(hints)

    def verify(self) -> None:
        """Check the graph and its subgraphs: the structure, each node's attributes and element types, and the shapes.

        A graph that was read from ONNX must also be one that ONNX Runtime can load, as `opgraph info` judges that. Once
        it has been edited, this goes for the model that saving would write. Custom ops are no fault.

        Raises:
            OpgraphError: For the first problem found, naming its node.
        """
        verifier.verify(self)
        if getattr(self.source, "model", None) is not None:
            from opgraph.formats.onnx.checking.api import require_loadable

            require_loadable(self)

    def cached(self, make: Callable[[Self], _T]) -> _T:
        """Return `make(graph)`, computing it at most once between edits.

        The function itself is the cache key. Its result must not depend on types, since an edit to an outer graph can
        change those without clearing this cache.
        """
        if make not in self._cached:
            self._cached[make] = make(self)
        return self._cached[make]

    # Changing what the inputs are declared to be.

    def reshape(self, shapes: Mapping[str, ShapeLike]) -> None:
        """Declare new shapes for some inputs. The other types are inferred again when they are next needed.

        Args:
            shapes: The new shape of each input to change, by name.

        Raises:
            UsageError: If a name is not that of a tensor input, or a new size breaks what is `assumed` of its axis.

        Example:
            >>> x = og.parameter("x", "float32", [1, 3])
            >>> graph = og.Graph([x], [x.T])
            >>> graph.reshape({"x": ["N", 3]})
            >>> print(graph.outputs[0].shape)
            [3, N]
        """
        interface.reshape(self, shapes)

    def assume(self, sizes: Mapping[SymbolLike, DimLike] | ConditionLike) -> None:
        """State what the input sizes will be: substitute for symbols, give them bounds, or put a condition on them.

        Shapes, reports and passes rely on a condition from then on, `evaluate` refuses inputs that break it, and it is
        saved with the model. If it leaves a symbol one size, that number replaces the symbol. If it makes two symbols
        equal, the first in the inputs replaces the other.

        Args:
            sizes: For each symbol to change: a number, a formula such as `"2*K"`, or bounds such as `"1..8"`. Or else
                a condition in any form that `og.condition` takes, such as `"H % 4 == 0"` or a sympy relation.

        Raises:
            UsageError: If no input has such a symbol, an input would get a negative size, or the sizes break what is
                `assumed` already. Also if it is proved that the model runs at no sizes that meet the condition. The
                graph then stays as it was.

        Example:
            >>> x = og.parameter("x", "float32", ["N", "C"])
            >>> graph = og.Graph([x], [x.T])
            >>> graph.assume({"N": 8, "C": "2*K"})
            >>> print(graph.outputs[0].shape)
            [2*K, 8]
            >>> graph.assume("K % 4 == 0")
            >>> og.valid_sizes(graph).accepts({"K": 6})
            False
        """
        if isinstance(sizes, Mapping):
            interface.assume(self, by_name(sizes))
        else:
            assuming.assume_condition(self, condition(sizes))

    def bind(self, values: Mapping[str, object]) -> None:
        """Turn some inputs into constants. Symbols that their data fixes are also substituted in the other inputs.

        Args:
            values: The data for each input, by name. A single number fills an input whose shape is static.

        Raises:
            UsageError: If a name is not that of a tensor input, or the data does not fit the input's type.
        """
        interface.bind(self, values)

    def freeze_defaults(self) -> None:
        """Turn each input that has a default into a constant, so that it can be folded.

        In ONNX's terms, these are the initializers that are also listed as inputs.
        """
        interface.freeze_defaults(self)

    # Editing. These methods take a value of this graph, or the original of which this graph has a copy.

    def replace(self, old: Value | Node, new: Operand) -> None:
        """Make every user of `old` use `new`, and remove the nodes that are no longer needed.

        Graph outputs keep their names. The nodes that compute `new` keep using `old`, so `replace(y, op(y))` inserts a
        node after `y`.

        Args:
            old: A value of this graph or of a subgraph, or a node to replace output by output.
            new: The replacement. The graph adopts or copies any nodes that it needs for this.

        Raises:
            GraphError: If `old` is not in the graph, or has more outputs in use than `new` has.
            OpgraphError: If inference would fail at a node where it succeeded before. The graph then stays as it was.

        Example:
            >>> x = og.parameter("x", "float32", [3])
            >>> y = ops.Relu()(x)
            >>> graph = og.Graph([x], [-y])
            >>> graph.replace(y, ops.Tanh()(x))
            >>> [node.op.name for node in graph.nodes]
            ['Tanh', 'Neg']
        """
        checked.replace(self, as_operand(old), as_operand(new))

    def add_input(self, value: Value) -> Value:
        """Append a parameter to the inputs.

        Returns:
            The graph's own value for the input, which is a copy if another graph owns `value`.

        Raises:
            GraphError: If `value` is not a parameter, is an input already, or has a name that is taken.
        """
        return interface.add_input(self, value)

    def remove_input(self, value: str | Value) -> None:
        """Remove an input, given as a value or by name. If it is used and has a default, it becomes that constant.

        Raises:
            UsageError: If the value is not an input.
            GraphError: If an output needs the input and it has no default.
        """
        interface.remove_input(self, self._resolve(value))

    def add_output(self, value: str | Operand) -> Value:
        """Append a value to the outputs, unless it is an output already.

        Args:
            value: A value of the graph, its name, or a new value that is computed from the graph's values.

        Returns:
            The graph's own value for the output.

        Raises:
            GraphError: If the value lies in a subgraph, needs a parameter that is not an input, or has the name of
                another output.
        """
        return interface.add_output(self, self.value(value) if isinstance(value, str) else as_value(value))

    def remove_output(self, value: str | Value) -> None:
        """Remove an output, given as a value or by name, and the nodes that only it needs.

        Raises:
            UsageError: If the value is not an output.
        """
        interface.remove_output(self, self._resolve(value))

    def rename(self, value: str | Value, name: str) -> None:
        """Rename an input, an output or any other value, given as a value or by its present name.

        Raises:
            UsageError: If the new name is empty.
            GraphError: If another value in the graph or its subgraphs has the new name.
        """
        interface.rename(self, self._resolve(value), name)

    # Copying.

    if TYPE_CHECKING:  # As for a custom op, type checkers are told of one result, which they let callers unpack.

        def __call__(self, /, *values: Operand | None, **named: Operand | None) -> Value: ...

    else:

        def __call__(self, /, *values: object, name: str = "", **named: object) -> Value | tuple[Value, ...]:
            """Apply the graph to other values like an op, by copying its nodes onto them. To run it, use `evaluate`.

            The copies keep their names, with a suffix such as `_0` where the graph that gets them has a name already.
            A new graph that is built on them also inherits this graph's opsets, metadata and functions.

            Args:
                *values: The arguments, in the order of the inputs. An input that has a default may be omitted.
                name: A prefix for the names of the copied nodes and values, which become `prefix/name`.
                **named: Further arguments, by input name.

            Returns:
                The copy of the graph's output, or a tuple if there are several.

            Raises:
                OpgraphError: If an argument is missing, or cannot have the type that its input declares.

            Example:
                >>> x = og.parameter("x", "float32", ["N", 3])
                >>> transpose = og.Graph([x], [x.T])
                >>> print(transpose(og.parameter("y", "float32", [5, 3])).shape)
                [3, 5]
            """
            check_kind(name, str, "name", "a prefix, even if an input has that name", 'graph(x, name="encoder")')
            if len(values) == 1 and isinstance(values[0], Mapping):
                right = "graph(x=value) to apply the graph to values, or og.evaluate(graph, inputs) to run it"
                raise wrong_kind_error(values[0], "an argument of a graph", "a tensor", right)
            try:
                results = clone.call_graph(self, values, named, name)
            except OpgraphError as error:
                raise error.add_location(f"the graph {self.name!r}") from None
            return results[0] if len(results) == 1 else tuple(results)

    def extract(self, inputs: extraction.Tensors = (), outputs: extraction.Tensors = ()) -> Graph:
        """Return a copy of the part of the graph between some tensors.

        Each argument is one tensor or a list. A tensor is given as a value or by its name, or by the node that makes it
        or that node's name. One that lies in a branch of an If is computed as if that branch were taken.

        Args:
            inputs: The tensors at which to cut. Each becomes an input with its inferred type. They are followed by
                those of this graph's other inputs that the part still needs.
            outputs: The tensors that become the outputs. By default the outputs stay.

        Raises:
            UsageError: If a name is unknown or ambiguous, or the outputs do not need an inner tensor among `inputs`.
                Also if what is `assumed` cannot be said of the part's inputs.
            GraphError: If an output lies in the body of a loop, and needs an input of that body that is not listed.

        Example:
            >>> x, bias = og.parameter("x", "float32", [3]), og.parameter("bias", "float32", [3])
            >>> hidden = ops.Relu()(x, name="act")
            >>> graph = og.Graph([x, bias], [hidden + bias])
            >>> [value.name for value in graph.extract(outputs="act").inputs]
            ['x']
            >>> [value.name for value in graph.extract(hidden).inputs]
            ['relu_0', 'bias']
        """
        parameters, results = extraction.copy_between(self, inputs, outputs)
        part = type(self)(parameters, results)
        part._set_header(self._header()._replace(saves_shapes=False, redeclared=True, assumed=()))
        set_assumed(part, extraction.conditions_of_part(self, part))
        return part

    def clone(self) -> Self:
        """Return an independent copy. The data of constants is immutable, and so is shared rather than copied."""
        copy = _restore_graph(type(self), clone.flatten(self), self._header())
        copy._captured = list(self._captured)
        return copy  # type: ignore[return-value]

    def _linked_clone(self) -> Self:
        """Return a clone that accepts this graph's values in place of its own, and whose values this graph accepts."""
        copy = self.clone()
        for original_node, copied_node in zip(_leaves_and_nodes(self), _leaves_and_nodes(copy)):
            for original, copied in zip(original_node.outputs, copied_node.outputs):
                adoption.link_clone(original, copied)
        return copy

    def _header(self) -> _Header:
        return _Header(
            name=self.name,
            opsets=self.opsets,
            metadata=self._metadata,
            dropped_records=self._dropped_records,
            functions=self.functions,
            source=self.source,
            saves_shapes=self.saves_shapes,
            revision=self._revision,
            redeclared=interface.is_redeclared(self),
            retyped=self._retyped,
            inherited_opset=self._inherited_opset,
            is_wrapper=self._is_wrapper,
            assumed=self._assumed,
        )

    def _set_header(self, header: _Header) -> None:
        self.name = header.name
        self.opsets = dict(header.opsets)
        self._metadata = dict(header.metadata)
        self._dropped_records = header.dropped_records
        self.functions = header.functions
        self.source = header.source
        self.saves_shapes = header.saves_shapes
        self._revision = header.revision
        self._redeclared = header.redeclared
        self._retyped = header.retyped
        self._inherited_opset = header.inherited_opset
        self._is_wrapper = header.is_wrapper
        self._assumed = header.assumed

    # Queries for the rest of this package.

    def _self_and_enclosing(self) -> Iterator[Self]:
        """Yield this graph, and then each graph that encloses it, from the inside out."""
        graph: Self | None = self
        while graph is not None:
            yield graph
            graph = graph.parent

    def _sorted_nodes(self) -> list[Node]:
        """Return all the nodes in topological order, including the parameters. A cycle is an error."""
        if self._may_have_cycle:
            primitives.renumber(self, ancestors(sorted(self._members, key=by_order_index)))
            self._may_have_cycle = False
        return sorted(self._members, key=by_order_index)

    def _name_table(self) -> NameTable[Value]:
        """Return the index of this graph's own values by name."""
        if self._values_by_name is None:
            self._values_by_name = NameTable()
            for node in self._members:
                for value in node.outputs:
                    self._values_by_name.add(value._name, value)
        return self._values_by_name

    def _resolve(self, value: str | Value) -> Value:
        """Return the value of this graph, or of a subgraph, that a caller means by a name or a value."""
        if isinstance(value, str):
            return self.value(value)
        if not isinstance(value, ArrayMethods):
            right = "node.outputs[0]" if isinstance(value, Node) else "its name, such as 'logits'"
            raise wrong_kind_error(value, "a tensor of the graph", "a Value or a name", right)
        return adoption.locate(self, as_operand(value))

    def _is_output(self, value: Value) -> bool:
        # Search the shorter list: the outputs, or the value's uses. `in` would call the slow `Value.__eq__`.
        if len(value._uses) > len(self._sink._operands):
            return id(value) in map(id, self._sink._operands)
        for user, _ in value._uses:
            if user is self._sink:
                return True
        return False

    def _input_types(self) -> dict[Value, ValueType]:
        """Return the declared types of the inputs and placeholders, with one symbol per name."""
        return verifier.unify_symbols({value: parameter_op(value).type for value in self.leaves})

    def _symbols(self) -> dict[str, Symbol]:
        """Return the symbols in the inputs' shapes by name, leaving out anonymous dims."""
        types = self._input_types()
        symbols = {}
        for value in self._inputs:
            for dim in dims_in(types[value]):
                for symbol in sorted(dim.variables, key=lambda symbol: symbol.name):
                    if symbol.origin is not Origin.UNKNOWN:
                        symbols[symbol.name] = symbol
        return symbols

    # Calls from inference, and from the setters of nodes and values.

    def _infer_inside(self, inputs: Sequence[ValueType], facts: Facts, session: Session, depth: int) -> Inference:
        """Infer this graph at the given types of its leaves, for the shape rule of a node that runs it."""
        return Inference(self, inputs, facts, session, depth)

    def _add_watcher(self, result: Inference) -> None:
        """Tell a result of inference about every edit, for as long as it is in use."""
        self._inference_cache.watchers.add(result)

    def _rebuild(self, node: Node, op: Op, inputs: list[Value | None]) -> None:
        checked.rebuild(self, node, op, inputs)

    def _rename(self, value: Value, name: str) -> None:
        if name != value._name:
            old = value._name
            primitives.set_name(self, value, name)
            primitives.generate_names(self, [value.node])  # The new name may be empty.
            primitives.bump_revision(self)
            follow_rename(self, value, old)

    def _hint_changed(self, node: Node) -> None:
        for result in self._inference_cache.watchers:
            result._force_reinfer(node)
        self._touched.append(self._sink)  # The hint of an output may give a data-dependent size its name.
        primitives.publish(self)

    # Pickling and printing. A pickled node refers to its graph and its position there.

    def _position_of(self, node: Node) -> int:
        return self.cached(_node_positions)[node]

    def _node_at(self, position: int) -> Node:
        return self.cached(_leaves_and_nodes)[position]

    def __reduce__(self) -> tuple[object, ...]:
        return _restore_graph, (type(self), clone.flatten(self), self._header())

    def __deepcopy__(self, memo: object) -> Self:
        return self.clone()

    def __str__(self) -> str:
        return printer.format_graph(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes>"

    def _repr_svg_(self) -> str | None:
        """Return a picture of the graph for a Jupyter notebook, or None if it cannot be drawn."""
        # Notebooks look for this method on the graph itself, but drawing belongs to a higher layer.
        from opgraph.formats.drawing.pictures import notebook_picture

        return notebook_picture(self)


def _restore_graph(graph_class: type[Graph], flat: clone.FlatGraph, header: _Header) -> Graph:
    graph = graph_class.__new__(graph_class)._reset(header.name)
    clone.unflatten(graph, flat)
    graph._set_header(header)
    return graph


def _check_interface_names(graph: Graph) -> None:
    verifier.check_unique_names("inputs", graph.inputs)
    verifier.check_unique_names("outputs", graph.outputs)


def _leaves_and_nodes(graph: Graph) -> list[Node]:
    return [*(value.node for value in graph.leaves), *graph.nodes]


def _node_positions(graph: Graph) -> dict[Node, int]:
    return {node: position for position, node in enumerate(_leaves_and_nodes(graph))}


def _all_values(graph: Graph) -> Iterator[Value]:
    """Yield the values of a graph and of all its subgraphs."""
    for scope in graph.walk():
        for node in scope._sorted_nodes():
            yield from node.outputs


def _values_by_alias(graph: Graph) -> dict[str, Value]:
    return {alias: value for value in _all_values(graph) for alias in value.aliases}


# Internal functions for importers, exporters and passes.


def raw_graph(
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    name: str,
    nodes: Iterable[Node],
    captures: Mapping[Value, Value] | None = None,
    is_in_order: bool = False,
) -> Graph:
    """Create a graph from nodes that belong to no graph, as an importer does.

    Unlike the constructor, this keeps nodes that no output needs, and keeps their order where it is topological.

    Args:
        inputs: The parameters.
        outputs: The results.
        name: The graph's name.
        nodes: The nodes other than parameters.
        captures: For a subgraph, the outer value that each placeholder stands for.
        is_in_order: A promise that the nodes are newly made, complete and sorted, which saves sorting them.
    """
    graph = Graph.__new__(Graph)._reset(name)
    adoption.assemble_graph(graph, inputs, outputs, nodes, captures or {}, is_in_order)
    graph.nodes  # noqa: B018 - Reading this raises for a stray parameter, or for two inputs of one name.
    return graph


def replace_contents(graph: Graph, other: Graph) -> None:
    """Give a graph copies of another's inputs, nodes and outputs. It keeps its name, opsets, metadata and functions."""
    header = graph._header()._replace(revision=graph.revision + 1, redeclared=True, assumed=other._assumed)
    flat = clone.flatten(other)
    graph._inference_cache.invalidate_all()
    graph._inference_cache.invalidate_detached_users()
    for node in graph._sink, *graph._members:
        node._unlink()
        node._owner, node._order_index, node._replacement_counts = None, REMOVED_INDEX, None
    clone.unflatten(graph._reset(header.name), flat)
    graph._set_header(header)


def mark_as_retyped_copy(graph: Graph, original: Graph) -> None:
    """Make a graph count as an edited copy of another, from which it differs in element types but not in shapes.

    It gets all that the other has besides its nodes. The shapes that their file declares are saved as they were.
    """
    revision = max(graph.revision, original.revision) + 1
    graph._set_header(original._header()._replace(revision=revision, retyped=True))


def is_retyped(graph: Graph) -> bool:
    """Return whether a graph may have other element types than its file declares, as after `to_float16`."""
    return graph._retyped


def has_inherited_opset(graph: Graph) -> bool:
    """Return whether a graph merely inherited its opset from one it was built on, so that new ops may raise it."""
    return graph._inherited_opset is not None and graph._inherited_opset == graph.opsets.get("")


def is_wrapper(graph: Graph) -> bool:
    """Return whether a graph has its `source` from a model that it calls, whose inputs are thus not the graph's."""
    return graph._is_wrapper


def nodes_with_subgraphs(graph: Graph) -> list[Node]:
    """Return the nodes of a graph that have subgraphs, in topological order, without visiting the others."""
    if graph._may_have_cycle:
        graph._sorted_nodes()  # This repairs the order indices, or raises.
    return sorted(graph._nodes_with_subgraphs, key=by_order_index)


def select_nodes(graph: Graph, is_wanted: Mapping[type[Op], object]) -> list[Node]:
    """Return the nodes for whose op class the table, usually an `OpClassCache`, has a truthy entry. They are sorted."""
    return [node for node in graph.nodes if is_wanted[type(node._op)]]


def non_constant_nodes(graph: Graph) -> list[Node]:
    """Return the nodes other than constants, in topological order."""
    return [node for node in graph.nodes if type(node._op) is not Constant]
