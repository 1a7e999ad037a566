"""Ops that a file defines by a function body, or does not define at all."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeVar, cast, runtime_checkable

from opgraph.dims import Dim
from opgraph.dims.conditions import FALSE
from opgraph.dims.expr import from_atom
from opgraph.graph import Context, Graph, Op
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.node import parameter_op
from opgraph.graph.signatures import UNLIMITED
from opgraph.ops.control_flow.conditional import propagate_requirements
from opgraph.types import ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, dims_in, map_dims, type_of

_T = TypeVar("_T")


@runtime_checkable
class Payload(Protocol):
    def attributes(self, graphs: Sequence[Graph]) -> dict[str, Any]: ...


class Foreign(Op):
    """`payload` is whatever the format needs in order to write the node back."""

    outputs = (0, UNLIMITED)
    takes_non_tensors = infers_subgraphs = True
    is_registered = False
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
        """The inputs without what the subgraphs capture."""
        return operands[: len(operands) - sum(len(graph.placeholders) for graph in self.graphs)]

    def infer_graphs(self, ctx: Context, operands: Sequence[ValueType | None]) -> None:
        """Give the subgraphs' values their types, from what their inputs are declared to be."""
        captured = filter(None, operands[len(self.own_inputs(operands)) :])
        for graph in self.graphs:
            own = [_declared(ctx, parameter_op(value).type, ()) for value in graph.inputs]
            ctx.infer_graph(graph, [*own, *(next(captured) for _ in graph.placeholders)])


def _declared(ctx: Context, hint: ValueType | None, inputs: Sequence[ValueType | None]) -> ValueType:
    """A file's declaration, keeping the symbols that the inputs have. Any other name could mean anything."""
    known = {s.name: s for x in inputs if x is not None for dim in dims_in(x) for s in dim.variables if dim.is_known}
    known |= ctx.input_symbols

    def size(dim: Dim) -> Dim:
        if dim.is_known and dim.symbols <= known.keys():
            return dim.substitute({name: from_atom(known[name]) for name in dim.symbols})
        return ctx.unknown("the op is not known")

    return UNKNOWN_TYPE if hint is None else map_dims(hint, size)


class Opaque(Foreign):
    """An op that opgraph does not know. Its outputs have the types that the file declares, if any."""

    deterministic = False
    reads_hints = True

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        self.infer_graphs(ctx, inputs)
        return [_declared(ctx, hint, inputs) for hint in ctx.hints or [None] * ctx.output_count]


class Call(Foreign):
    """An op that is computed by a graph of other ops."""

    @property
    def is_local(self) -> bool:
        """Whether the model defines it, rather than a standard."""
        return False

    def body(self, inputs: Sequence[ValueType | None]) -> Graph | None:
        """The graph for inputs of these types. It takes those that are present, then any captures."""
        raise NotImplementedError

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        self.infer_graphs(ctx, inputs)
        body = self.body(inputs)
        if body is None:
            return [UNKNOWN_TYPE] * ctx.output_count
        outputs, requirements = ctx.infer_graph(body, [x for x in inputs if x is not None])
        propagate_requirements(ctx, requirements, FALSE)
        return list(outputs)

    def compute(self, *inputs: Datum) -> tuple[Datum, ...]:
        body = self.body([None if x is None else type_of(x) for x in inputs])
        if body is None:
            raise ValueError("it has no definition for these inputs")
        return tuple(run_graph(body, [x for x in inputs if x is not None]))
