"""Derives an op's shape rule and kernel from its `decompose` method.

An op may define only `decompose`, which builds its outputs from simpler ops. `decomposition_graph` traces that method
on parameters of the inputs' types, which gives a small graph, the op's *body*. Inferring the body is then the op's
shape rule, and running the body is its kernel. `Op.infer` and `Op.compute` fall back on the functions here.
"""

from __future__ import annotations

import contextvars
from collections.abc import Sequence

from opgraph.dims import Dim, equal, interval, prove, symbol
from opgraph.dims.atoms import Origin
from opgraph.dims.equality import call_rule
from opgraph.errors import EvaluationError, OpgraphError, UsageError
from opgraph.graph.execution.interpreter import run_graph
from opgraph.graph.graph import Graph
from opgraph.graph.inference.context import Context
from opgraph.graph.inference.elements import OperandTypes
from opgraph.graph.inference.session import check_nesting
from opgraph.graph.node import parameter
from opgraph.graph.op import Op, wrong_count_error
from opgraph.graph.value import Value, as_operand
from opgraph.types import ElementType, ValueType
from opgraph.types.shape import UnknownRankError
from opgraph.types.tensor import Datum
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type, map_dims, type_of

_MAX_CACHED_BODIES = 32  # For one op.

# How many decompositions are being traced or inspected, one within another. It stops an op that decomposes into itself.
_depth = contextvars.ContextVar("depth", default=0)


def decomposition_graph(op: Op, inputs: OperandTypes) -> Graph | None:
    """Return the op's decomposition for inputs of these types, as a graph that is cached on the op.

    The graph has one input for each input that is present. The result is None if the op cannot be decomposed for such
    inputs, or if too little is known of them.
    """
    stand_ins: dict[Dim, Dim] = {}

    def as_single_symbol(dim: Dim) -> Dim:
        # The body reads its sizes from its own inputs' shapes, and cannot get at the parts of a formula such as
        # `2*N + 1` that way. So each formula becomes one symbol with the same bounds.
        if dim.value is not None:
            return dim
        if dim not in stand_ins:
            lower, upper = dim.bounds
            has_only_input_symbols = all(variable.origin is Origin.INPUT for variable in dim.variables)
            bounds = max(lower or 0, 0), upper
            stand_ins[dim] = symbol(str(dim), *bounds) if has_only_input_symbols else interval(*bounds)
        return stand_ins[dim]

    input_types = tuple(None if x is None else map_dims(x, as_single_symbol) for x in inputs)
    cache: dict[OperandTypes, Graph | None] = op.__dict__.setdefault("_bodies", {})  # The op itself is frozen.
    if input_types in cache:
        return cache[input_types]
    if len(cache) >= _MAX_CACHED_BODIES:
        cache.clear()
    return cache.setdefault(input_types, _trace(op, input_types))


def call_decompose(op: Op, inputs: Sequence[Value | None]) -> Value | Sequence[Value] | None:
    """Call `op.decompose`, and return what it built.

    Within a custom op's method, `==` between dims asks the prover, and raises if there is no proof either way. That
    keeps the method from branching on a size that is not known.
    """
    outputs = op.decompose(*inputs) if op.is_builtin else call_rule(_prove_equal, op.decompose, *inputs)
    if isinstance(outputs, list | tuple):
        return [as_operand(output) for output in outputs]
    return as_operand(outputs)


def _prove_equal(a: Dim | int, b: Dim | int) -> bool | None:
    return prove(equal(a, b))


def _trace(op: Op, inputs: OperandTypes) -> Graph | None:
    """Call `op.decompose` on new parameters of these types, and collect the nodes that it builds into a graph."""
    if any(x is not None and inner_tensor_type(x).dtype is ElementType.DYNAMIC for x in inputs):
        return None  # Python numbers in the decomposition would get a guessed element type.
    parameters = [None if x is None else parameter(f"input{index}", x) for index, x in enumerate(inputs)]
    check_nesting(_depth.get())
    token = _depth.set(_depth.get() + 1)
    try:
        result = call_decompose(op, parameters)
    except UnknownRankError:
        return None
    except OpgraphError as error:
        error.node = None  # Let the error name the decomposed node, the only one that the user knows.
        raise
    finally:
        _depth.reset(token)
    if result is None:
        return None
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    if not outputs or not all(isinstance(value, Value) for value in outputs):
        raise UsageError(f"decompose must return a value or a tuple of them, found {type(result).__name__}")
    return Graph([value for value in parameters if value is not None], outputs, op.name)


def infer_decomposed(op: Op, ctx: Context, inputs: OperandTypes) -> Sequence[ValueType]:
    """Return the output types of the op's body. Whatever the body requires of the sizes, the node requires too."""
    body = decomposition_graph(op, inputs)
    if body is None:
        ctx.doubt("it cannot be decomposed for such inputs")
        return [UNKNOWN_TYPE] * ctx.output_count
    if len(body.outputs) < ctx.output_count:
        raise wrong_count_error("output", ctx.output_count, len(body.outputs), len(body.outputs))
    try:
        types, requirements = ctx.infer_graph(body, [x for x in inputs if x is not None])
    except OpgraphError as error:
        error.node = None  # Let the error name the decomposed node.
        raise
    for condition, reason, strength in requirements:
        ctx.expect(condition, reason, strength)
    return types


def compute_decomposed(op: Op, inputs: Sequence[Datum]) -> tuple[Datum, ...]:
    """Run the op's body on these inputs, and return all its outputs."""
    body = decomposition_graph(op, [None if x is None else type_of(x) for x in inputs])
    if body is None:
        raise EvaluationError("it cannot be decomposed for these inputs")
    return tuple(run_graph(body, [x for x in inputs if x is not None]))


def count_decomposed_outputs(op: Op, inputs: OperandTypes) -> int | None:
    """Return the number of outputs of the op's body, or None if it has no body for such inputs."""
    body = decomposition_graph(op, inputs)
    return None if body is None else len(body.outputs)


def is_decomposition_deterministic(op: Op, inputs: OperandTypes) -> bool:
    """Return whether the op has a body for such inputs, and every node in that is deterministic."""
    token = _depth.set(_depth.get() + 1)
    try:
        check_nesting(_depth.get() - 1)  # An op may decompose into itself.
        body = decomposition_graph(op, inputs)
        if body is None:
            return False
        for graph in body.walk():
            for node in graph.nodes:
                input_types = (None if x is None else x.local_type for x in node.inputs)
                if not node.op.is_deterministic_for(input_types):
                    return False
        return True
    except OpgraphError:
        return False
    finally:
        _depth.reset(token)
