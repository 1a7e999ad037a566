"""The graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

from ..dims import Origin, Symbol
from ..errors import GraphError, no_such
from ..types import UNKNOWN_TYPE, ValueType, dims_in
from . import _copying, _declarations, _editing, _inference, _text
from ._attributes import Subgraph
from ._context import Namer
from ._leaves import Parameter, Result
from ._node import Edits, Node, Value, as_value, raw_node
from ._order import ancestors

_T = TypeVar("_T")


class Graph(Subgraph):
    """Inputs, outputs and the nodes between them.

    A subgraph lists the outer values that it uses in `captures`; they become uses by the node that holds it.
    """

    _picture: ClassVar[Callable[[Graph], str | None]]  # set by the package, as drawing lives in a higher layer

    def __init__(
        self, inputs: Iterable[Value], outputs: Iterable[Any], name: str = "graph", *, captures: Iterable[Value] = ()
    ) -> None:
        results = [as_value(value) for value in outputs]
        self._fill(list(inputs), results, name, [])
        for value in self._inputs:
            if not isinstance(value, Value) or type(value.node.op) is not Parameter:
                raise GraphError(f"graph inputs must be parameters, found {value!r}")
        if captures := list(dict.fromkeys(captures)):
            _editing.capture(self, captures)
        self.nodes  # noqa: B018 - finds a stray parameter now

    def _fill(self, inputs: list[Value], outputs: list[Value], name: str, nodes: list[Node]) -> Graph:
        self.name = name
        self._inputs = inputs
        self._sink = raw_node(_RESULT, list(outputs), 0)
        self._nodes: Iterable[Node] = nodes  # as last sorted; keeps the order, and nodes that no output needs
        self._placeholders: list[Value] = []  # parameters that stand for the captured values
        self._captured: list[Value] = []
        self._source: Any = None  # what the file held beyond the graph
        self._annotated = False  # whether saving writes the inferred shapes
        self._redeclared = False  # whether shapes that the file declared are out of date
        self._cache: dict[str, tuple[int, Any]] = {}
        return self

    def _cached(self, key: str, make: Callable[[Graph], _T]) -> _T:
        stamp = Edits.stamp
        entry = self._cache.get(key)
        if entry is None or entry[0] != stamp:
            entry = self._cache[key] = (stamp, make(self))
        return entry[1]

    @property
    def inputs(self) -> tuple[Value, ...]:
        """The parameters, including those that have a default."""
        return tuple(self._inputs)

    @property
    def outputs(self) -> tuple[Value, ...]:
        """The results."""
        return self._sink.inputs

    @property
    def captures(self) -> tuple[Value, ...]:
        """The outer values that this subgraph uses."""
        return tuple(self._captured)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Every node but the parameters, producers first. Subgraphs have their own."""
        return self._cached("nodes", Graph._sort)

    def _required_inputs(self) -> list[Value]:
        """The inputs that have no default."""
        return [value for value in self._inputs if getattr(value.node.op, "default", None) is None]

    def _leaves(self) -> list[Value]:
        return self._inputs + self._placeholders

    def _sort(self) -> tuple[Node, ...]:
        leaves = {value.node for value in self._leaves()}
        nodes = []
        unnamed = [value for value in self._inputs if not value._name]
        for node in ancestors([*leaves, *(node for node in self._nodes if not node._removed), self._sink])[:-1]:
            if type(node._op) is Parameter:
                if node not in leaves:
                    name = node.outputs[0].name
                    raise GraphError(f"the graph needs {name!r}, which is not among its inputs or captures")
                continue
            if node._removed:
                node._rewire(node._inputs)
            nodes.append(node)
            for value in node.outputs:
                if not value._name:
                    unnamed.append(value)
        self._nodes = result = tuple(nodes)
        if unnamed:
            namer = Namer(value._name for node in (*leaves, *nodes) for value in node.outputs)
            for value in unnamed:
                value._name = namer.name(value.node._op.name.lower())
        for role, values in ("inputs", self._inputs), ("outputs", self.outputs):
            named: dict[str, Value] = {}
            for value in values:
                if named.setdefault(value._name, value) is not value:
                    raise GraphError(f"two {role} are named {value._name!r}")
        return result

    def _walk(self, depth: int = 0) -> Iterator[Graph]:
        """This graph, then every subgraph in it, outer ones first."""
        _inference.check_nesting(depth)
        yield self
        for node in self.nodes:
            for graph in node._op.subgraphs:
                yield from graph._walk(depth + 1)

    def _by_name(self) -> dict[str, Value]:
        named: dict[str, Value] = {}
        for graph in self._walk():
            for value in (*graph._inputs, *graph.outputs, *(v for node in graph.nodes for v in node.outputs)):
                named.setdefault(value._name, value)
        aliases = {alias: value for value in named.values() for alias in getattr(value._source, "names", ())}
        return aliases | named

    def value(self, name: str) -> Value:
        """The value of that name, here or in a subgraph."""
        named = self._cached("names", Graph._by_name)
        if name not in named:
            raise no_such("tensor", name, named)
        return named[name]

    @property
    def symbols(self) -> tuple[str, ...]:
        """Names of the symbols in the inputs' shapes, in order of appearance."""
        return tuple(self._symbols())

    def _symbols(self) -> dict[str, Symbol]:
        dims = (dim for value in self._inputs for dim in dims_in(declared_type(value)))
        found = (s for dim in dims for s in sorted(dim.variables, key=lambda s: s.name))
        return {s.name: s for s in found if s.origin is not Origin.UNKNOWN}

    def reshape(self, shapes: Mapping[str, Any]) -> None:
        """Declare the shapes of some inputs anew. Types are inferred again when they are next needed."""
        _declarations.reshape(self, shapes)

    def assume(self, sizes: Mapping[str, Any]) -> None:
        """Replace symbols in the inputs' shapes by numbers or formulas, or give them bounds such as `"1..8"`."""
        _declarations.assume(self, sizes)

    def freeze_defaults(self) -> None:
        """Turn each input that has a default into a constant, so that it can be folded."""
        _declarations.freeze_defaults(self)

    def replace(self, old: Value | Node, new: Value | Node) -> None:
        """Make everything that uses `old` use `new`, and update the types downstream. Outputs keep their names."""
        _editing.replace(self, old, new)

    def extract(self, inputs: Iterable[str | Value], outputs: Iterable[str | Value]) -> Graph:
        """A copy of the part between these values. The new inputs take their inferred types."""
        values = ([self.value(v) if isinstance(v, str) else v for v in group] for group in (inputs, outputs))
        return _copying.extract(self, *values)

    def clone(self) -> Graph:
        """An independent copy. Constant data, being immutable, is shared."""
        return _copying.clone(self)

    def _infer(self) -> None:
        """Make every type current, unless it is already."""
        self._cached("types", Graph._infer_all)

    def _infer_all(self) -> None:
        nodes = [value.node for value in self._leaves()] + list(self.nodes)
        _inference.infer_nodes(nodes, Namer((), self._symbols()))
        if preferred := _declarations.authors_names(self):
            _inference.infer_nodes(nodes, Namer((), self._symbols(), preferred))
        _inference.refine(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _copying.restore, (type(self), _copying.flatten(self))

    def __deepcopy__(self, memo: Any) -> Graph:
        return self.clone()

    def __str__(self) -> str:
        return _text.graph_text(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes>"

    def _repr_svg_(self) -> str | None:
        return Graph._picture(self)


_RESULT = Result()


def declared_type(value: Value) -> ValueType:
    op = value.node._op
    return op.type if isinstance(op, Parameter) else UNKNOWN_TYPE


def raw_graph(inputs: list[Value], outputs: list[Value], name: str, nodes: list[Node]) -> Graph:
    """A graph that keeps these nodes, in this order where it can, whether or not an output needs them."""
    return Graph.__new__(Graph)._fill(inputs, outputs, name, nodes)
