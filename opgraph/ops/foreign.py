"""Ops that have no class of their own: those that a model file defines by a function body, or does not define at all.

One `Foreign` class serves many op types, so the type's name is an attribute. `Opaque` is an op of which nothing is
known, and `Call` one that a graph of other ops computes. A file format subclasses these, and keeps what it needs to
write the node back in the `payload`.

A foreign op may have subgraphs as attributes. The outer values that those *capture* follow the node's own inputs,
and the two together are its *operands*. Inside a subgraph, one of its `placeholders` stands for each captured value.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeVar, cast, runtime_checkable

from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.dims.conditions import FALSE
from opgraph.dims.expr import from_atom
from opgraph.graph import Context, Graph, Op
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.node import parameter_op
from opgraph.graph.signatures import UNLIMITED
from opgraph.ops.control_flow.subgraphs import propagate_requirements
from opgraph.types import ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, dims_in, map_dims, type_of

_T = TypeVar("_T")


@runtime_checkable
class Payload(Protocol):
    """A `Foreign.payload` that can list the attributes which the node has in its file."""

    def attributes(self, graphs: Sequence[Graph]) -> dict[str, Any]:
        """Return the attributes by name. `graphs` are the current values of those that are subgraphs."""


class Foreign(Op):
    """The base class of the ops whose meaning does not come from their class.

    Attributes:
        op_type: The op's name in the file.
        op_domain: Its domain there.
        payload: Whatever the format needs in order to write the node back.
        graphs: The subgraphs among its attributes.
    """

    outputs = (0, UNLIMITED)
    takes_non_tensors = True
    infers_subgraphs = True
    is_registered = False  # Passes keep out of its subgraphs, and its shape rule may miss requirements.

    op_type: str
    op_domain: str = ""
    payload: object = None
    graphs: tuple[Graph, ...] = ()

    @property
    def name(self) -> str:
        return self.op_type

    @property
    def subgraphs(self) -> tuple[Graph, ...]:  # type: ignore[override]
        return self.graphs

    def map_subgraphs(self, change: Callable[[_T], _T]) -> Self:
        return self.evolve(graphs=tuple(change(cast(_T, graph)) for graph in self.graphs))

    def undeclared_attributes(self) -> dict[str, Any]:
        return self.payload.attributes(self.graphs) if isinstance(self.payload, Payload) else {}

    def format_attributes(self) -> list[str]:
        return [f"domain={self.op_domain!r}"] if self.op_domain else []

    def own_inputs(self, operands: Sequence[_T]) -> Sequence[_T]:
        """Return a node's inputs without the outer values that its subgraphs capture."""
        capture_count = sum(len(graph.placeholders) for graph in self.graphs)
        return operands[: len(operands) - capture_count]

    def infer_graphs(self, ctx: Context, operands: Sequence[ValueType | None]) -> None:
        """Infer the subgraphs, so that their values have types.

        How the op calls a subgraph is not known, so its inputs get the types that the file declares for them.
        """
        remaining_captures = filter(None, operands[len(self.own_inputs(operands)) :])
        for graph in self.graphs:
            inputs = [_type_from_declaration(ctx, parameter_op(value).type, ()) for value in graph.inputs]
            captures = [next(remaining_captures) for _ in graph.placeholders]
            ctx.infer_graph(graph, [*inputs, *captures])


class Opaque(Foreign):
    """Stands for an op that opgraph does not know. Its outputs have the types that the file declares, if any.

    The node cannot be evaluated, and is never folded or merged with another.
    """

    deterministic = False
    reads_hints = True  # `ctx.hints` then has the output types that the file declares.

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        self.infer_graphs(ctx, inputs)
        declared_types = ctx.hints or [None] * ctx.output_count
        return [_type_from_declaration(ctx, declared, inputs) for declared in declared_types]


class Call(Foreign):
    """A call of a function, which is an op that a graph of other ops computes. A subclass supplies that `body`."""

    @property
    def is_local(self) -> bool:
        """Whether the model defines the function, rather than a standard."""
        return False

    def body(self, inputs: Sequence[ValueType | None]) -> Graph | None:
        """Return the function's graph for inputs of these types, or None if it has no definition for them.

        The graph takes the inputs that are not left out, followed by any captured values.
        """
        raise NotImplementedError

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        self.infer_graphs(ctx, inputs)
        body = self.body(inputs)
        if body is None:
            return [UNKNOWN_TYPE] * ctx.output_count
        outputs, requirements = ctx.infer_graph(body, [x for x in inputs if x is not None])
        propagate_requirements(ctx, requirements, unless=FALSE)  # The body always runs.
        return list(outputs)

    def compute(self, *inputs: Datum) -> tuple[Datum, ...]:
        body = self.body([None if x is None else type_of(x) for x in inputs])
        if body is None:
            raise ValueError("it has no definition for these inputs")
        return tuple(run_graph(body, [x for x in inputs if x is not None]))


def _type_from_declaration(ctx: Context, declared: ValueType | None, inputs: Sequence[ValueType | None]) -> ValueType:
    """Return the type that a file declares for a value, as far as it can be trusted.

    A named size is kept if the inputs of the node or of the model have that name too. Any other name could mean
    anything, so it becomes an unknown dim.
    """
    if declared is None:
        return UNKNOWN_TYPE
    symbols_by_name: dict[str, Symbol] = {}
    for input_type in filter(None, inputs):
        for dim in dims_in(input_type):
            if dim.is_known:
                symbols_by_name.update({symbol.name: symbol for symbol in dim.variables})
    symbols_by_name.update(ctx.input_symbols)

    def resolve(dim: Dim) -> Dim:
        if dim.is_known and dim.symbols <= symbols_by_name.keys():
            return dim.substitute({name: from_atom(symbols_by_name[name]) for name in dim.symbols})
        return ctx.unknown("the op is not known")

    return map_dims(declared, resolve)
