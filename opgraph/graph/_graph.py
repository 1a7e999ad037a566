"""The graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from ..dims import DimLike
from ..errors import no_such
from ..types import ShapeLike
from . import _building, _copying, _declarations, _editing, _text, _verification
from ._claiming import make_kin
from ._node import Node, as_value
from ._op import Op
from ._target import Target
from ._typed_store import TypedStore
from ._upcalls import Upcalls
from ._value import Value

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


class Graph(TypedStore):
    """Inputs, outputs and the nodes between them.

    A graph owns its nodes. It takes over those that no graph has yet, and copies the others.
    A subgraph lists the outer values that it uses in `captures`; they become uses by the node that holds it.
    """

    opsets: dict[str, int]
    """The version of each ONNX domain; `""` is the standard one."""
    metadata: dict[str, str]
    """The model's own keys and values, which ONNX calls `metadata_props`."""
    functions: Mapping[tuple[str, str, str], Function]
    """The model's own functions, by domain, name and overload."""
    source: object
    """What else a file said of the graph. Only that file's format reads this."""
    saves_shapes: bool
    """Whether a saved model carries the inferred shapes, as it does after `infer_shapes`."""

    def __init__(
        self,
        inputs: Iterable[Value],
        outputs: Iterable[object],
        name: str = "graph",
        *,
        captures: Iterable[Value] = (),
    ) -> None:
        self._start(name)
        _building.build(self, list(inputs), [as_value(value) for value in outputs], captures)

    def _start(self, name: str) -> Self:
        self.opsets, self.metadata, self.functions = {"": DEFAULT_OPSET}, {}, {}
        self.source, self.saves_shapes = None, False
        return super()._start(name)

    @property
    def target(self) -> Target:
        """Tells which ops the model's opsets have."""
        *_, outermost = self._enclosing()
        return Target(outermost.opsets)

    def value(self, name: str) -> Value:
        """The value of that name, here or in a subgraph."""
        for graph in self.walk():
            named = [value for value in graph._names().find(name) if value not in graph._placeholders]
            if named:  # where several share it, the inputs and outputs have the first right to it
                return min(named, key=lambda value: (value.node._rank > 0, not value.is_output, value.node._rank))
        if name not in (aliases := self.derived(_aliases)):
            known = (value.name for graph in self.walk() for node in graph._in_order() for value in node.outputs)
            raise no_such("tensor", name, dict.fromkeys([*known, *aliases]))
        return aliases[name]

    def reshape(self, shapes: Mapping[str, ShapeLike]) -> None:
        """Declare the shapes of some inputs anew. Types are inferred again when they are next needed."""
        _declarations.reshape(self, shapes)

    def assume(self, sizes: Mapping[str, DimLike]) -> None:
        """Replace symbols in the inputs' shapes by numbers or formulas, or give them bounds such as `"1..8"`."""
        _declarations.assume(self, sizes)

    def freeze_defaults(self) -> None:
        """Turn each input that has a default into a constant, so that it can be folded."""
        _declarations.freeze_defaults(self)

    def replace(self, old: Value | Node, new: Value | Node) -> None:
        """Make everything that uses `old`, here or in a subgraph, use `new`. Outputs keep their names.

        If that would put a node at fault, it is an error, and the graph stays as it was.
        """
        _editing.replace(self, old, new)

    def extract(self, inputs: Iterable[str | Value], outputs: Iterable[str | Value]) -> Graph:
        """A copy of the part between these values. The new inputs take their inferred types."""
        ends = (
            [self.value(each) if isinstance(each, str) else _editing.locate(self, each) for each in group]
            for group in (inputs, outputs)
        )
        part = type(self)(*_copying.copy_between(*ends))
        part._describe(self._description()._replace(saves_shapes=False, redeclared=True))
        return part

    def clone(self) -> Self:
        """An independent copy. Constant data, being immutable, is shared."""
        copy = _restore(type(self), _copying.flatten(self), self._description())
        copy._captured = list(self._captured)
        return copy  # type: ignore[return-value]

    def verify(self) -> None:
        """Raise if anything is amiss: in the structure, a node's attributes or element types, or the shapes."""
        _verification.verify(self)

    def _twin(self) -> Self:
        """A clone whose values stand for ours as arguments, and ours for them."""
        copy = self.clone()
        for ours, theirs in zip(*((*(v.node for v in each.leaves), *each.nodes) for each in (self, copy))):
            for pair in zip(ours.outputs, theirs.outputs):
                make_kin(*pair)
        return copy

    def _rebuild(self, node: Node, op: Op, inputs: list[Value | None]) -> None:
        _editing.rebuild(self, node, op, inputs)

    def _description(self) -> _Model:
        return _Model(
            self.name, self.opsets, self.metadata, self.functions, self.source, self.saves_shapes, self._revision,
            _declarations.is_redeclared(self),
        )  # fmt: skip

    def _describe(self, model: _Model) -> None:
        self.name, self.opsets, self.metadata = model.name, dict(model.opsets), dict(model.metadata)
        self.functions, self.source, self.saves_shapes = model.functions, model.source, model.saves_shapes
        self._revision, self._redeclared = model.revision, model.redeclared

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (type(self), _copying.flatten(self), self._description())

    def __deepcopy__(self, memo: object) -> Self:
        return self.clone()

    def __str__(self) -> str:
        return _text.graph_text(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes)} nodes>"

    def _repr_svg_(self) -> str | None:
        return Upcalls.picture(self)


def _restore(kind: type[Graph], flat: _copying.Flat, model: _Model) -> Graph:
    graph = kind.__new__(kind)._start(model.name)
    _copying.unflatten(graph, flat)
    graph._describe(model)
    return graph


def _aliases(graph: Graph) -> dict[str, Value]:
    values = (value for inner in graph.walk() for node in inner._in_order() for value in node.outputs)
    return {alias: value for value in values for alias in value.aliases}


def raw_graph(
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    name: str,
    nodes: Iterable[Node],
    captures: Mapping[Value, Value] | None = None,
) -> Graph:
    """A graph of loose nodes that keeps them all, in this order where it can. `captures` are by placeholder."""
    graph = Graph.__new__(Graph)._start(name)
    _building.assemble(graph, inputs, outputs, nodes, captures or {})
    graph.nodes  # noqa: B018 - finds a stray parameter, or two inputs of one name, now
    return graph
