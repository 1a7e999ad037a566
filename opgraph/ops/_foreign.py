"""Ops that a file defines by a function body, or does not define at all."""

from collections.abc import Sequence
from typing import Any

from ..dims import FALSE, Dim, of_atom
from ..graph import MANY, Context, Graph, Op, infer_subgraph, run_graph
from ..types import UNKNOWN_TYPE, ValueType, dims_in, map_dims, type_of
from ._branching import pass_on


class Foreign(Op):
    """`payload` is whatever the format needs in order to write the node back."""

    outputs = (0, MANY)
    takes_any_kind = True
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

    def map_subgraphs(self, change: Any) -> Any:
        return self.evolve(graphs=tuple(map(change, self.graphs)))

    def settings_text(self) -> list[str]:
        return [f"domain={self.op_domain!r}"] * bool(self.op_domain)

    def _own(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """The inputs without what the subgraphs capture."""
        return inputs[: len(inputs) - sum(len(graph._placeholders) for graph in self.graphs)]

    def _infer_graphs(self, ctx: Context, inputs: Sequence[Any]) -> None:
        captured = iter(inputs[len(self._own(inputs)) :])
        for graph in self.graphs:
            own = [_declared(ctx, value.node.op.type, ()) for value in graph.inputs]  # type: ignore[attr-defined]
            infer_subgraph(graph, [*own, *(next(captured) for _ in graph._placeholders)], ctx, ctx.facts)


def _declared(ctx: Context, hint: Any, inputs: Sequence[Any]) -> Any:
    """A file's declaration, keeping the symbols that the inputs have. Any other name could mean anything."""
    known = {s.name: s for x in inputs if x is not None for dim in dims_in(x) for s in dim.variables if dim.is_known}
    known |= ctx._namer.symbols if ctx._namer else {}

    def size(dim: Dim) -> Dim:
        if dim.is_known and dim.symbols <= known.keys():
            return dim.substitute({name: of_atom(known[name]) for name in dim.symbols})
        return ctx.unknown("the op is not known")

    return UNKNOWN_TYPE if hint is None else map_dims(hint, size)


class Opaque(Foreign):
    """An op that opgraph does not know. Its outputs have the types that the file declares, if any."""

    deterministic = False
    _memoised = False

    def infer(self, ctx: Context, *inputs: Any) -> list[ValueType]:
        self._infer_graphs(ctx, inputs)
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

    def infer(self, ctx: Context, *inputs: Any) -> list[ValueType]:
        self._infer_graphs(ctx, inputs)
        body = self.body(inputs)
        if body is None:
            return [UNKNOWN_TYPE] * ctx.output_count
        outputs, requirements = infer_subgraph(body, [x for x in inputs if x is not None], ctx, ctx.facts)
        pass_on(ctx, requirements, FALSE)
        return outputs

    def compute(self, *inputs: Any) -> tuple[Any, ...]:
        body = self.body([None if x is None else type_of(x) for x in inputs])
        if body is None:
            raise ValueError("it has no definition for these inputs")
        return tuple(run_graph(body, [x for x in inputs if x is not None]))
