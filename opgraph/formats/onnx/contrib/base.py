"""The class of all ONNX Runtime's own ops."""

from collections.abc import Sequence
from functools import cached_property

from opgraph.dims import Dim
from opgraph.errors import EvaluationError, InputTypeError, OpgraphError
from opgraph.formats.onnx.contrib.registry import ENTRIES, Attributes, Entry, UnclearFlagError, call
from opgraph.formats.onnx.reading.functions import ForeignNode
from opgraph.graph import Context, Link, Op, Value
from opgraph.graph.decompose import decomposition_graph
from opgraph.graph.inference.session import Strength
from opgraph.ops import Opaque
from opgraph.ops.common.checks import expect_filled
from opgraph.types import Array, Tensor, TensorType, ValueType
from opgraph.types.shape import UnknownRankError
from opgraph.types.tensor import Datum
from opgraph.types.value_types import inner_tensor_type


class ContribOp(Opaque):
    """It is written back as it was read. The runtime's kernels round in ways of their own, so it is never folded."""

    deterministic = is_registered = True
    payload: ForeignNode

    @cached_property
    def _entry(self) -> Entry:
        return ENTRIES[self.op_domain, self.op_type]

    @cached_property
    def _attributes(self) -> Attributes:
        return Attributes(self.payload.node, overhang=self.payload.functions.overhang)

    @cached_property
    def _body(self) -> "_Body":
        return _Body(op_type=self.op_type, op_domain=self.op_domain, payload=self.payload)

    @property
    def has_exact_decomposition(self) -> bool:  # type: ignore[override]
        """A kernel with a quantised output may round a result to the step next to the one that its body gives."""
        is_quantised_gemm = self.op_type == "QGemm" and any(self.payload.node.input[7:])
        return not (self.op_type.startswith("QLinear") or is_quantised_gemm)

    @property
    def dequantizes(self) -> bool:  # type: ignore[override]
        return self.op_type == "DequantizeLinear"

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        declared = super().infer(ctx, *inputs)
        for at, kind in enumerate(inputs):
            if kind is not None and not isinstance(kind, TensorType):
                raise InputTypeError(f"input {at} must be a tensor, found {kind}")
        try:
            found = call(self._entry.rule, [ctx, self._attributes], inputs)
        except UnknownRankError:
            ctx.doubt("an input has unknown rank")
            return declared
        except UnclearFlagError as error:
            ctx.dispute(str(error))
            return declared
        known = found if isinstance(found, list) else [found]
        if any(self._attributes.wanted[len(known) :]):
            ctx.doubt("it has outputs that are not known")
        first = next(kind for kind in inputs if kind is not None)
        expect_filled(ctx, [*(inner_tensor_type(first).known_dims or ()), *(known[0].known_dims or ())], "the tensors")
        if self._entry.body is not None:
            self._expect_what_the_body_needs(ctx, inputs)
        return [*known, *declared[len(known) :]]

    def _expect_what_the_body_needs(self, ctx: Context, inputs: Sequence[ValueType | None]) -> None:
        """The runtime may be more lenient than the standard ops, so none of it is required."""
        graph = None
        try:
            if (graph := decomposition_graph(self._body, inputs)) is None:
                return ctx.doubt("it is not known for such inputs")
            _, requirements = ctx.infer_graph(graph, [kind for kind in inputs if kind is not None])
        except OpgraphError as error:
            if graph is not None:
                ctx.forget_graph(graph)
            error.node = None
            return ctx.doubt(str(error))
        for condition, reason, _ in requirements:
            ctx.expect(condition, reason, Strength.MAYBE)
        return None

    def decompose(self, *inputs: Value | None) -> Value | Sequence[Value] | None:
        """The op in standard ones; None if those may compute other numbers than the runtime does."""
        if self._entry.approximate is not None and call(self._entry.approximate, [self._attributes], inputs):
            return None
        return self._body.decompose(*inputs)

    def axis_links(self, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> Sequence[Link] | None:
        return None if self._entry.links is None else call(self._entry.links, [self._attributes, outputs], inputs)

    def compute(self, *inputs: Array | None) -> Datum | tuple[Datum, ...]:
        if self._entry.kernel is None:
            results = Op.compute(self._body, *inputs)
        else:
            results = call(self._entry.kernel, [self._attributes], inputs)
        count = len(results) if isinstance(results, tuple) else 1
        if any(self._attributes.wanted[count:]):
            raise EvaluationError(f"only its first {count} outputs can be computed")
        return results

    def can_fold(self, *inputs: Tensor | None) -> bool:
        return False

    def macs(self, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> Dim | None:
        return None if self._entry.macs is None else call(self._entry.macs, [self._attributes, outputs], inputs)


class _Body(ContribOp):
    """The same op, but it decomposes even where that is only approximate. It is never part of a graph."""

    def decompose(self, *inputs: Value | None) -> Value | Sequence[Value] | None:
        return None if self._entry.body is None else call(self._entry.body, [self._attributes], inputs)
