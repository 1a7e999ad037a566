"""The graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from opgraph.dims.parser import DimLike
from opgraph.errors import GraphError, OpgraphError, unknown_name_error
from opgraph.graph import builder, clone, composition, printer, verifier
from opgraph.graph.adoption import make_kin
from opgraph.graph.editing import declarations, interface, replacement
from opgraph.graph.node import REMOVED, Node, Operand, as_value
from opgraph.graph.op import Op
from opgraph.graph.target import Target
from opgraph.graph.typed_store import TypedStore
from opgraph.graph.value import Value, as_operand
from opgraph.types.shape import ShapeLike
from opgraph.upcalls import Upcalls

DEFAULT_OPSET = 22  # the first at which `onnx`'s own inference agrees with runtimes on `ceil_mode`


class Function(NamedTuple):
    """One of a model's own functions. Only the format that read it can make use of `source`."""

    domain: str
    name: str
    overload: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    opsets: Mapping[str, int]
    source: object

    def __repr__(self) -> str:
        return f"<Function {self.domain}.{self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"


class _Model(NamedTuple):
    """What a copy keeps beside the nodes."""

    name: str
    opsets: dict[str, int]
    metadata: dict[str, str]
    functions: Mapping[tuple[str, str, str], Function]
    source: object
    saves_shapes: bool
    revision: int
    redeclared: bool
    inherited_opset: int | None


class Graph(TypedStore):
    """Inputs, outputs and the nodes between them.

    A graph owns its nodes. It takes over those that no graph has yet, and copies the others. One that is built on
    another's inputs has that one's opsets, metadata and functions.
    A subgraph lists the outer values that it uses in `captures`; they become uses by the node that holds it.
    """

    metadata: dict[str, str]
    """The model's own keys and values, which ONNX calls `metadata_props`."""
    functions: Mapping[tuple[str, str, str], Function]
    """The model's own functions, by domain, name and overload."""
    source: object
    """What else a file said of the graph. Only that file's format reads this."""
    saves_shapes: bool
    """Whether a saved model carries the inferred shapes, as it does after `infer_shapes`."""

    _inherited_opset: int | None

    def __init__(
        self,
        inputs: Iterable[Value],
        outputs: Iterable[object],
        name: str = "graph",
        *,
        captures: Iterable[Value] = (),
    ) -> None:
        self._start(name)
        leaves, results = list(inputs), list(outputs)
        for result in results:
            if isinstance(result, str):
                raise GraphError(f"an output must be a value, found {result!r}; `graph.value` finds one by its name")
        owners = dict.fromkeys(value.node.graph for value in leaves if isinstance(value, Value))
        self._inherit([owner for owner in owners if owner is not None and owner._parent_node is None])
        builder.build(self, leaves, [as_value(result) for result in results], map(as_operand, captures))

    def _inherit(self, models: Sequence[Graph]) -> None:
        if not models:
            return
        first = models[0]._description()
        name = first.name if self.name == "graph" else self.name
        self._describe(first._replace(name=name, saves_shapes=False, revision=0, redeclared=True))
        for other in models[1:]:
            self.opsets |= {domain: max(v, self.opsets.get(domain, v)) for domain, v in other.opsets.items()}
            self.metadata, self.functions = other.metadata | self.metadata, {**other.functions, **self.functions}
        self._inherited_opset = self.opsets.get("")

    def _start(self, name: str) -> Self:
        self.opsets, self.metadata, self.functions = {"": DEFAULT_OPSET}, {}, {}
        self.source, self.saves_shapes = None, False
        self._inherited_opset = None
        return super()._start(name)

    @property
    def target(self) -> Target:
        """Tells which ops the model's opsets have."""
        *_, outermost = self._scopes()
        return Target(outermost.opsets)

    def value(self, name: str) -> Value:
        """The value of that name, here or in a subgraph."""
        for graph in self.walk():
            named = [value for value in graph._names().find(name) if value not in graph._placeholders]
            if named:  # where several share it, the inputs and outputs have the first right to it
                return min(
                    named, key=lambda value: (value.node._order_index > 0, not value.is_output, value.node._order_index)
                )
        if name not in (aliases := self.cached(_aliases)):
            known = (value.name for graph in self.walk() for node in graph._sorted_nodes() for value in node.outputs)
            raise unknown_name_error("tensor", name, dict.fromkeys([*known, *aliases]))
        return aliases[name]

    def reshape(self, shapes: Mapping[str, ShapeLike]) -> None:
        """Declare the shapes of some inputs anew. Types are inferred again when they are next needed."""
        declarations.reshape(self, shapes)

    def assume(self, sizes: Mapping[str, DimLike]) -> None:
        """Replace symbols in the inputs' shapes by numbers or formulas, or give them bounds such as `"1..8"`."""
        declarations.assume(self, sizes)

    def bind(self, values: Mapping[str, object]) -> None:
        """Turn inputs into constants with these values. One number fills an input whose shape is static."""
        declarations.bind(self, values)

    def freeze_defaults(self) -> None:
        """Turn each input that has a default into a constant, so that it can be folded."""
        declarations.freeze_defaults(self)

    def replace(self, old: Value | Node, new: Value | Node) -> None:
        """Make everything that uses `old`, here or in a subgraph, use `new`. Outputs keep their names.

        If that would put a node at fault, it is an error, and the graph stays as it was.
        """
        replacement.replace(self, as_operand(old), as_operand(new))

    def add_input(self, value: Value) -> Value:
        """Make a parameter the last input. Returns the graph's own value for it."""
        return interface.add_input(self, value)

    def remove_input(self, value: str | Value) -> None:
        """Drop an input that no output needs. One that has a default becomes a constant."""
        interface.remove_input(self, self._resolve(value))

    def add_output(self, value: str | Operand) -> Value:
        """Make a value the last output, unless it is one already. Returns the graph's own value for it."""
        return interface.add_output(self, self.value(value) if isinstance(value, str) else as_value(value))

    def remove_output(self, value: str | Value) -> None:
        """Drop an output, and the nodes that only it needs."""
        interface.remove_output(self, self._resolve(value))

    def rename(self, value: str | Value, name: str) -> None:
        """Give an input, an output or any other value a name that no other has."""
        interface.rename(self, self._resolve(value), name)

    def _resolve(self, value: str | Value) -> Value:
        return self.value(value) if isinstance(value, str) else replacement.locate(self, as_operand(value))

    if TYPE_CHECKING:  # as with a user's op, one value stands for any number of them

        def __call__(self, /, *values: Operand | None, **named: Operand | None) -> Value: ...

    else:

        def __call__(self, /, *values: object, name: str = "", **named: object) -> Value | tuple[Value, ...]:
            """Copy the nodes onto these values, given in order or by input name. Gives a value, or a tuple of them.

            The copies have no names, unless `name` is given as a prefix for the old ones.
            """
            try:
                results = composition.call(self, values, named, name)
            except OpgraphError as error:
                raise error.add_location(f"the graph {self.name!r}") from None
            return results[0] if len(results) == 1 else tuple(results)

    def extract(self, inputs: Iterable[str | Value], outputs: Iterable[str | Value]) -> Graph:
        """A copy of the part between these values. The new inputs take their inferred types."""
        part = type(self)(*clone.copy_between(list(map(self._resolve, inputs)), list(map(self._resolve, outputs))))
        part._describe(self._description()._replace(saves_shapes=False, redeclared=True))
        return part

    def clone(self) -> Self:
        """An independent copy. Constant data, being immutable, is shared."""
        copy = _restore(type(self), clone.flatten(self), self._description())
        copy._captured = list(self._captured)
        return copy  # type: ignore[return-value]

    def verify(self) -> None:
        """Raise if anything is amiss: in the structure, a node's attributes or element types, or the shapes."""
        verifier.verify(self)

    def _twin(self) -> Self:
        """A clone whose values stand for ours as arguments, and ours for them."""
        copy = self.clone()
        for ours, theirs in zip(*((*(v.node for v in each.leaves), *each.nodes) for each in (self, copy))):
            for pair in zip(ours.outputs, theirs.outputs):
                make_kin(*pair)
        return copy

    def _rebuild(self, node: Node, op: Op, inputs: list[Value | None]) -> None:
        replacement.rebuild(self, node, op, inputs)

    def _description(self) -> _Model:
        return _Model(
            self.name, self.opsets, self.metadata, self.functions, self.source, self.saves_shapes, self._revision,
            declarations.is_redeclared(self), self._inherited_opset,
        )  # fmt: skip

    def _describe(self, model: _Model) -> None:
        self.name, self.opsets, self.metadata = model.name, dict(model.opsets), dict(model.metadata)
        self.functions, self.source, self.saves_shapes = model.functions, model.source, model.saves_shapes
        self._revision, self._redeclared = model.revision, model.redeclared
        self._inherited_opset = model.inherited_opset

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (type(self), clone.flatten(self), self._description())

    def __deepcopy__(self, memo: object) -> Self:
        return self.clone()

    def __str__(self) -> str:
        return printer.graph_text(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes>"

    def _repr_svg_(self) -> str | None:
        return Upcalls.picture(self)


def _restore(kind: type[Graph], flat: clone.Flat, model: _Model) -> Graph:
    graph = kind.__new__(kind)._start(model.name)
    clone.unflatten(graph, flat)
    graph._describe(model)
    return graph


def _aliases(graph: Graph) -> dict[str, Value]:
    values = (value for inner in graph.walk() for node in inner._sorted_nodes() for value in node.outputs)
    return {alias: value for value in values for alias in value.aliases}


def replace_contents(graph: Graph, other: Graph) -> None:
    """Give a graph the inputs, nodes and outputs of another. It keeps what it says of itself, such as its opsets."""
    model = graph._description()._replace(revision=graph.revision + 1, redeclared=True)
    flat = clone.flatten(other)
    graph._start_over()
    graph._dismiss_onlookers()
    for node in graph._sink, *graph._members:
        node._unlink()
        node._owner, node._order_index, node._seen = None, REMOVED, None
    clone.unflatten(graph._start(model.name), flat)
    graph._describe(model)


def has_inherited_opset(graph: Graph) -> bool:
    """Whether the opset is only that of the graph that this one was built on, so that new ops may raise it."""
    return graph._inherited_opset is not None and graph._inherited_opset == graph.opsets.get("")


def raw_graph(
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    name: str,
    nodes: Iterable[Node],
    captures: Mapping[Value, Value] | None = None,
    is_in_order: bool = False,
) -> Graph:
    """A graph of loose nodes that keeps them all, in this order where it can. `captures` are by placeholder."""
    graph = Graph.__new__(Graph)._start(name)
    builder.assemble(graph, inputs, outputs, nodes, captures or {}, is_in_order)
    graph.nodes  # noqa: B018 - finds a stray parameter, or two inputs of one name, now
    return graph
