"""SequenceMap."""

from collections.abc import Sequence

from opgraph.dims import Dim, equal
from opgraph.errors import ArityError, InputTypeError
from opgraph.graph import Context, Graph, Op
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.inference.session import SubgraphRuns
from opgraph.ops.common.checks import ONE_OR_MORE
from opgraph.ops.control_flow.conditional import pass_on
from opgraph.ops.control_flow.sequences import any_item
from opgraph.types import SequenceType, TensorType, ValueType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, dims_in, map_dims


class SequenceMap(Op):
    """Runs `body` on each item of a sequence, and of any further ones. A tensor among the inputs goes to every run."""

    outputs = ONE_OR_MORE
    takes_non_tensors = infers_subgraphs = True
    body: Graph

    def default_output_count(self) -> int:
        return len(self.body.outputs)

    def check_arity(self, inputs: Sequence[object], outputs: int) -> None:
        if not inputs or None in inputs or (len(inputs), outputs) != (len(self.body.inputs), len(self.body.outputs)):
            counts = f"{len(self.body.inputs)} inputs and {len(self.body.outputs)} outputs"
            raise ArityError(f"the body has {counts}, but the node has {len(inputs)} and {outputs}")

    def infer(self, ctx: Context, items: ValueType, *others: ValueType) -> list[SequenceType]:
        own, captured = (items, *others)[: len(self.body.inputs)], others[len(self.body.inputs) - 1 :]
        if UNKNOWN_TYPE in own:  # which may be a tensor or a sequence
            ctx.doubt("its inputs are not known")
            return [SequenceType(UNKNOWN_TYPE, ctx.unknown("the sequence is not known"))] * ctx.output_count
        if not isinstance(items, SequenceType):
            raise InputTypeError(f"expected a sequence, found {items}")
        length = items.length
        for other in own[1:]:
            if isinstance(other, SequenceType):
                length = ctx.same(length, other.length, "the lengths of the sequences")
        one_of_each = [any_item(ctx, kind) if isinstance(kind, SequenceType) else kind for kind in own]
        results, requirements = ctx.infer_graph(self.body, [*one_of_each, *captured])
        pass_on(ctx, requirements, equal(length, 0))
        ctx.record_runs(self.body, SubgraphRuns(length))
        outside = {s for kind in (*own, *captured) for dim in dims_in(kind) if dim.is_known for s in dim.variables}

        def common(dim: Dim) -> Dim:
            return dim if dim.variables <= outside else ctx.unknown("the items may differ")

        for result in results:
            if not isinstance(result, TensorType):
                raise InputTypeError(f"the body must give tensors, found {result}")
        return [SequenceType(map_dims(result, common), length) for result in results if isinstance(result, TensorType)]

    def compute(self, *inputs: Datum) -> tuple[Datum, ...]:
        own, captured = inputs[: len(self.body.inputs)], inputs[len(self.body.inputs) :]
        count = len(own[0] or ())
        columns = [x if isinstance(x, list) else [x] * count for x in own]
        runs = [run_graph(self.body, [*row, *captured]) for row in zip(*columns, strict=True)]
        return tuple([run[at] for run in runs] for at in range(len(self.body.outputs)))
