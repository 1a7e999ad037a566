"""The shape rule and the kernel that follow from an op's `decompose`."""

from __future__ import annotations

import contextvars
from collections.abc import Sequence

from opgraph.dims import Dim, equal, interval, prove, symbol
from opgraph.dims.atoms import Origin
from opgraph.dims.equality import call_rule
from opgraph.errors import ArityError, EvaluationError, OpgraphError, UsageError
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.graph import Graph
from opgraph.graph.inference.context import Context
from opgraph.graph.inference.rules import OperandTypes
from opgraph.graph.inference.session import check_nesting
from opgraph.graph.node import parameter
from opgraph.graph.op import Op
from opgraph.graph.value import Value, as_operand
from opgraph.types import ElementType, ValueType
from opgraph.types.shape import UnknownRankError
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type, map_dims, type_of

_MAX_BODIES = 32  # kept for one op
_depth = contextvars.ContextVar("depth", default=0)


def decomposition_graph(op: Op, inputs: OperandTypes) -> Graph | None:
    """The decomposition as a graph of the inputs that are present; None if too little is known of them."""
    stand_ins: dict[Dim, Dim] = {}

    def simple(dim: Dim) -> Dim:
        """The body reads its sizes from its own inputs, where it cannot take a formula apart."""
        if dim.value is not None:
            return dim
        if dim not in stand_ins:
            lower, upper = dim.bounds
            is_named = all(each.origin is Origin.INPUT for each in dim.variables)
            bounds = max(lower or 0, 0), upper
            stand_ins[dim] = symbol(str(dim), *bounds) if is_named else interval(*bounds)
        return stand_ins[dim]

    key = tuple(kind and map_dims(kind, simple) for kind in inputs)
    bodies: dict[OperandTypes, Graph | None] = op.__dict__.setdefault("_bodies", {})
    if key in bodies:
        return bodies[key]
    if len(bodies) >= _MAX_BODIES:
        bodies.clear()
    return bodies.setdefault(key, _traced(op, key))


def call_decompose(op: Op, inputs: Sequence[Value | None]) -> Value | Sequence[Value] | None:
    """The result of `op.decompose`. A user's op gets an error if it branches on a size that is not known."""
    made = op.decompose(*inputs) if op.is_builtin else call_rule(_prove_equal, op.decompose, *inputs)
    return [as_operand(each) for each in made] if isinstance(made, list | tuple) else as_operand(made)


def _prove_equal(a: Dim | int, b: Dim | int) -> bool | None:
    return prove(equal(a, b))


def _traced(op: Op, inputs: OperandTypes) -> Graph | None:
    if any(kind and inner_tensor_type(kind).dtype is ElementType.DYNAMIC for kind in inputs):
        return None  # the numbers in it would get a guessed type
    values = [kind and parameter(f"input{at}", kind) for at, kind in enumerate(inputs)]
    check_nesting(_depth.get())
    token = _depth.set(_depth.get() + 1)
    try:
        made = call_decompose(op, values)
    except UnknownRankError:
        return None
    except OpgraphError as error:
        error.node = None  # the user knows only the node that is decomposed
        raise
    finally:
        _depth.reset(token)
    if made is None:
        return None
    outputs = list(made) if isinstance(made, list | tuple) else [made]
    if not outputs or not all(isinstance(value, Value) for value in outputs):
        raise UsageError(f"decompose must return a value or a tuple of them, found {type(made).__name__}")
    return Graph(filter(None, values), outputs, op.name)


def _infer(op: Op, ctx: Context, inputs: OperandTypes) -> Sequence[ValueType]:
    body = decomposition_graph(op, inputs)
    if body is None:
        ctx.doubt("it cannot be decomposed for such inputs")
        return [UNKNOWN_TYPE] * ctx.output_count
    if len(body.outputs) < ctx.output_count:
        raise ArityError(f"expected {len(body.outputs)} outputs, found {ctx.output_count}")
    try:
        types, requirements = ctx.infer_graph(body, [kind for kind in inputs if kind is not None])
    except OpgraphError as error:
        error.node = None
        raise
    for condition, reason, strength in requirements:
        ctx.expect(condition, reason, strength)
    return types


def _compute(op: Op, inputs: Sequence[Datum]) -> tuple[Datum, ...]:
    body = decomposition_graph(op, [None if x is None else type_of(x) for x in inputs])
    if body is None:
        raise EvaluationError("it cannot be decomposed for these inputs")
    return tuple(run_graph(body, [x for x in inputs if x is not None]))


def _count(op: Op, inputs: OperandTypes) -> int | None:
    body = decomposition_graph(op, inputs)
    return None if body is None else len(body.outputs)


def _is_deterministic(op: Op, inputs: OperandTypes) -> bool:
    token = _depth.set(_depth.get() + 1)
    try:
        check_nesting(_depth.get() - 1)  # an op may decompose into itself
        if (body := decomposition_graph(op, inputs)) is None:
            return False
        nodes = (node for inner in body.walk() for node in inner.nodes)
        return all(node.op.is_deterministic_for(x and x.local_type for x in node.inputs) for node in nodes)
    except OpgraphError:
        return False
    finally:
        _depth.reset(token)


Op._infer_decomposed, Op._compute_decomposed, Op._count_decomposed = _infer, _compute, _count
Op._is_deterministic_decomposed = _is_deterministic
