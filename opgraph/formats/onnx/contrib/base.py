"""The base class of ONNX Runtime's contrib ops.

These ops have no formal specification, so their shape rules are lenient. A rule raises, or calls `ctx.require`, only
for what the runtime is known to check. Anything else that looks wrong is recorded as a *doubt* (`ctx.doubt`, or a
condition of strength MAYBE), which is no error but keeps opgraph from promising that the model runs.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

from opgraph.dims import Dim
from opgraph.errors import ArityError, EvaluationError, InputTypeError, OpgraphError
from opgraph.formats.onnx.contrib.attributes import NodeAttributes, UnclearFlagError
from opgraph.formats.onnx.reading.functions import ForeignNode
from opgraph.graph import Context, Op, Value
from opgraph.graph.decompose import decomposition_graph
from opgraph.graph.inference.context import defer_check
from opgraph.graph.inference.session import Strength
from opgraph.graph.signatures import InputSignature
from opgraph.ops import Opaque
from opgraph.ops.common.checks import expect_nonempty
from opgraph.types import Array, Tensor, TensorType, ValueType
from opgraph.types.shape import UnknownRankError
from opgraph.types.tensor import Datum
from opgraph.types.value_types import inner_tensor_type


class ContribOp(Opaque):
    """An op that ONNX Runtime defines. Its node is kept in `payload`, and is written back exactly as it was read.

    A subclass declares its attributes with the descriptors of `contrib.attributes`, and defines `infer_outputs`. It
    then defines either `decompose`, from which its kernel and cost follow, or `compute_outputs` and `macs`.

    These methods name the node's inputs in their signatures. They end in a variadic parameter, because the runtime adds
    inputs with most releases and a node may have more than are known here.
    """

    deterministic = True
    is_registered = True

    payload: ForeignNode

    # What a subclass defines

    def infer_outputs(self, ctx: Context, *inputs: Any, **_: Any) -> TensorType | list[TensorType]:
        """Return the output types. This is the shape rule, and an input without a default in it is required.

        Outputs past the end of the result keep the types that the file declares for them.
        """
        raise NotImplementedError

    def decompose(self, *inputs: Any, **_: Any) -> Value | Sequence[Value] | None:
        """Build the op from standard ops, or return None if those may compute other numbers than the runtime does."""
        return None

    def decompose_approximately(self, *inputs: Any, **_: Any) -> Value | Sequence[Value] | None:
        """Build the op from standard ops even if the runtime may differ. The result never replaces the node."""
        return self.decompose(*inputs)

    def compute_outputs(self, *inputs: Any, **_: Any) -> Datum | tuple[Datum, ...]:
        """Return the output arrays. This is the kernel, which by default runs `decompose_approximately`."""
        return self._approximation.compute(*inputs)

    def macs(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> Dim | None:
        """Return the multiply-accumulates, or None to have them counted in `decompose_approximately`."""
        return None

    # What a subclass can use

    @cached_property
    def node_attributes(self) -> NodeAttributes:
        """The node's attributes, which the declared ones read from."""
        return NodeAttributes(self.payload.node)

    @cached_property
    def present_outputs(self) -> tuple[bool, ...]:
        """For each output of the node, whether it has a name. ONNX leaves out an optional output by an empty name."""
        return tuple(bool(name) for name in self.payload.node.output)

    # What all contrib ops share

    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        """Run `infer_outputs`, and fall back on the types that the file declares where it gives none."""
        declared = super().infer(ctx, *inputs)
        for index, input_type in enumerate(inputs):
            if input_type is not None and not isinstance(input_type, TensorType):
                raise InputTypeError(f"input {index} must be a tensor, found {input_type}")
        check_required_inputs(type(self).infer_outputs, inputs)
        try:
            result = self.infer_outputs(ctx, *inputs)
        except UnknownRankError:
            ctx.doubt("an input has unknown rank")
            return declared
        except UnclearFlagError as error:
            ctx.dispute(str(error))  # A dispute says that runtimes may differ on what the node computes.
            return declared

        inferred = result if isinstance(result, list) else [result]
        if any(self.present_outputs[len(inferred) :]):
            ctx.doubt("it has outputs that are not known")
        first_input = next(inner_tensor_type(input_type) for input_type in inputs if input_type is not None)
        expect_nonempty(ctx, [*(first_input.known_dims or ()), *(inferred[0].known_dims or ())], "the tensors")
        if type(self).decompose is not ContribOp.decompose:
            defer_check(ctx, partial(self._expect_what_decomposition_needs, inputs=inputs))
        return [*inferred, *declared[len(inferred) :]]

    def compute(self, *inputs: Array | None) -> Datum | tuple[Datum, ...]:
        """Run `compute_outputs`, and raise if the node has outputs that it does not give."""
        check_required_inputs(type(self).infer_outputs, inputs)  # A graph can be evaluated without being inferred.
        results = self.compute_outputs(*inputs)
        count = len(results) if isinstance(results, tuple) else 1
        if any(self.present_outputs[count:]):
            raise EvaluationError(f"only its first {count} outputs can be computed")
        return results

    def can_fold(self, *inputs: Tensor | None) -> bool:
        """Return False, since the runtime's kernels round in ways of their own."""
        return False

    @cached_property
    def _approximation(self) -> "_Approximation":
        return _Approximation(op=self)

    def _expect_what_decomposition_needs(self, ctx: Context, inputs: Sequence[ValueType | None]) -> None:
        """Infer the decomposition, and record its conditions and errors as doubts.

        None of them is a requirement, because the runtime may be more lenient than the standard ops. So this
        changes no type and raises no error, and is done only when the node's conditions or cost are asked for.
        """
        graph = None
        try:
            graph = decomposition_graph(self._approximation, inputs)
            if graph is None:
                ctx.doubt("it is not known for such inputs")
                return
            _, requirements = ctx.infer_graph(graph, [input_type for input_type in inputs if input_type is not None])
        except OpgraphError as error:
            if graph is not None:
                ctx.forget_graph(graph)
            error.node = None  # The message must not name a node of the decomposition, which the user cannot see.
            ctx.doubt(str(error))
            return
        for condition, reason, _ in requirements:
            ctx.expect(condition, reason, Strength.MAYBE)


class _Approximation(Op):
    """An op whose `decompose` is a contrib op's `decompose_approximately`. It is never part of a graph.

    It lets that decomposition be traced, cached and run by the code that does so for any op's `decompose`.
    """

    op: ContribOp

    @property
    def name(self) -> str:
        return self.op.name

    def decompose(self, *inputs: Value | None) -> Value | Sequence[Value] | None:
        return self.op.decompose_approximately(*inputs)


def check_required_inputs(shape_rule: Callable[..., object], inputs: Sequence[object]) -> None:
    """Raise `ArityError` if an input is absent that has no default in the method `shape_rule(self, ctx, ...)`."""
    for index in range(_count_required_inputs(shape_rule)):
        if index >= len(inputs) or inputs[index] is None:
            raise ArityError(f"input {index} is required, but is absent")


@cache
def _count_required_inputs(shape_rule: Callable[..., object]) -> int:
    return InputSignature.from_method(shape_rule, skip=2).min_count  # The first two parameters are `self` and `ctx`.
