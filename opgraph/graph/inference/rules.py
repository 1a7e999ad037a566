"""Applies one op's shape rule, then works out what it can of the outputs' elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.dims import Condition, Dim, equal
from opgraph.dims.atoms import INF, Origin
from opgraph.dims.conditions import MAX_CONDITION_PARTS
from opgraph.dims.equality import call_rule
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import Ratio
from opgraph.dims.simplify import simplify_dim
from opgraph.errors import ArityError, InputTypeError, OpgraphError, ShapeError, UsageError
from opgraph.graph.attributes import largest_integer_attribute
from opgraph.graph.execution.result_checks import as_results, check_results
from opgraph.graph.inference.context import Context
from opgraph.graph.inference.session import NodeResult, Session
from opgraph.graph.op import Op, infers_by_decomposition
from opgraph.graph.traits import is_data_input
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.element_type import INTEGERS
from opgraph.types.shape import UnknownRankError
from opgraph.types.value_types import (
    MAX_TRACKED_ELEMENTS,
    UNKNOWN_TYPE,
    Elements,
    fits_numpy,
    has_tracked_elements,
    inner_tensor_type,
    is_all_zeros_or_ones,
    tensor_type,
    without_elements,
    without_shape,
)

_MAX_MEMO = 8192
_MAX_SYMBOLIC_VALUES = 8
_MAX_TERM = 1 << 62  # a formula with a greater coefficient could not be built from int64 nodes
_MAX_ATTRIBUTE = 256  # a kernel's work may grow with its attributes, however small its inputs and outputs

OperandTypes = Sequence[ValueType | None]  # the types of a node's inputs, then of what its subgraphs capture


def infer_op(
    op: Op, operands: OperandTypes, facts: Facts, hints: Sequence[ValueType | None], session: Session, depth: int = 0
) -> NodeResult:
    """What follows for a node, which has one output for each of `hints`."""
    key = (op, facts, len(hints), *operands) if operands and not op.subgraphs and not op.reads_hints else None
    if key is not None and (known := session.memo.get(key)) is not None:
        return known
    ctx, symbols_before = Context(facts, len(hints), None, depth, session=session), session.symbol_count
    if op.reads_hints:
        ctx.hints = hints if session.trusts_hints else [hint and without_shape(hint) for hint in hints]
    captures = sum(len(graph.placeholders) for graph in op.subgraphs) if op.subgraphs else 0
    op.check_arity(operands[: len(operands) - captures], len(hints))
    try:
        types = infer_output_types(op, operands, ctx)
    except ShapeError as error:
        if error.node is None:
            error.args = (f"{error.args[0]} (inputs: {', '.join(str(t) for t in operands[:6] if t is not None)})",)
        raise
    _doubt_unexamined(op, operands, ctx)
    found = tuple(ctx._requirements), tuple(ctx._bodies.values()), tuple(ctx._doubts), ctx._is_disputed
    inferred = NodeResult(tuple(types), ctx.facts, *found, ctx._runs)
    # A symbol that was made for this node may not be shared with another.
    if key is not None and session.symbol_count == symbols_before:
        if len(session.memo) >= _MAX_MEMO:
            session.memo.clear()
        session.memo[key] = inferred
    return inferred


def _doubt_unexamined(op: Op, operands: OperandTypes, ctx: Context) -> None:
    """An integer input may be an index, a count or a divisor. Unless the rule has seen to it, the node may fail."""
    if op.infers_subgraphs or not op.is_registered or infers_by_decomposition(type(op)):
        return
    for at, x in enumerate(operands):
        has_integers = type(x) is TensorType and x.dtype in INTEGERS and 0 not in (x.static_shape or ())
        if has_integers and not is_data_input(op, at) and x not in ctx._examined:
            ctx.doubt(f"the values of input {at} are not checked")


def call_shape_rule(op: Op, inputs: OperandTypes, ctx: Context) -> list[ValueType]:
    """The op's output types, as its shape rule gives them."""
    op.validate()
    if not op.takes_non_tensors:
        for at, kind in enumerate(inputs):
            if kind is not None and type(kind) is not TensorType:
                raise InputTypeError(f"input {at} must be a tensor, found {kind}")
    try:
        if op.is_builtin:
            result: Any = op.infer(ctx, *inputs)
        else:
            result = call_rule(lambda a, b: ctx.decide(equal(a, b)), op.infer, ctx, *inputs)
    except UnknownRankError:
        result = _unknown_ranks(op, inputs, ctx.output_count)
    types: list[ValueType] = list(result[: ctx.output_count]) if isinstance(result, list | tuple) else [result]
    if not op.is_builtin and not infers_by_decomposition(type(op)):
        types = [_as_vouched_for(kind, ctx) for kind in types]
    if len(types) < ctx.output_count:
        raise ArityError(f"expected {len(types)} outputs, found {ctx.output_count}")
    return types


def _as_vouched_for(kind: object, ctx: Context) -> ValueType:
    """A type that a user's rule returns may be an input's, or come from another op's rule, with that one's elements."""
    if not isinstance(kind, ValueType):
        raise UsageError(f"infer must return a type such as `x.like(dims)`, or a list of types; found {kind!r}")
    return kind if any(kind is each for each in ctx._with_contents) else without_elements(kind)


def infer_output_types(op: Op, inputs: OperandTypes, ctx: Context) -> list[ValueType]:
    """The op's output types, with what is known of their elements."""
    types = call_shape_rule(op, inputs, ctx)
    types = [_simplified(_without_wrapped_spans(kind, ctx), ctx.facts) for kind in types]
    small = _small_ones(types)
    if not small:
        return types
    if len(small) == len(types) and not op.subgraphs and not ctx._is_disputed:
        types = [*_with_elements(op, inputs, small, ctx)]
    return [_with_value_symbols(kind, op, ctx) for kind in types]


def _unknown_ranks(op: Op, inputs: OperandTypes, count: int) -> list[TensorType]:
    sources = [op.output_dtypes[min(at, len(op.output_dtypes) - 1)] for at in range(count)]
    dtypes = (inner_tensor_type(inputs[s] or UNKNOWN_TYPE).dtype if isinstance(s, int) else s for s in sources)
    return [tensor_type(dtype, None) for dtype in dtypes]


def _simplified(kind: ValueType, facts: Facts) -> ValueType:
    if type(kind) is not TensorType or kind.static_shape is not None:
        return kind
    if not any(map(facts.may_simplify, kind.known_dims or ())):
        return kind
    return tensor_type(kind.dtype, (simplify_dim(facts, dim) for dim in kind.dims), None, kind.value_ranges)


def _without_wrapped_spans(kind: ValueType, ctx: Context) -> ValueType:
    if type(kind) is not TensorType or kind.value_ranges is None or is_all_zeros_or_ones(kind):
        return kind
    fit = all(ctx.fits(end, kind.dtype) for span in kind.value_ranges for end in span)
    return kind if fit else kind.with_elements(kind.elements)


def _count(kind: TensorType) -> float:
    if kind.static_shape is None:
        return math.inf
    return math.prod(kind.static_shape) or (0 if fits_numpy(kind.static_shape) else math.inf)


def _small_ones(types: OperandTypes) -> list[TensorType]:
    return [kind for kind in types if type(kind) is TensorType and _count(kind) <= MAX_TRACKED_ELEMENTS]


def _with_elements(op: Op, inputs: OperandTypes, types: list[TensorType], ctx: Context) -> list[TensorType]:
    for y in types:
        if y.elements is not None or not has_tracked_elements(y.dtype, int(_count(y))):
            return types
    given = _small_ones(inputs)
    if len(given) < len([x for x in inputs if x is not None]) or all(x.elements is None for x in given):
        return types
    if not (op.has_kernel and op.is_deterministic_for(inputs)) or largest_integer_attribute(op) > _MAX_ATTRIBUTE:
        return types
    if ctx._bodies:  # which have given what is known; running them could take any time
        return types
    if any(doubt.subject is None for doubt in ctx._doubts):  # the kernel is not made for such inputs
        return types
    if not any(map(_count, types)):
        return [y.with_elements(()) for y in types]
    try:
        if not all(x.is_constant for x in given):
            result = op.propagate_data(ctx, *inputs)
        elif op.can_fold(*(tensors := [x and Tensor.of_type(inner_tensor_type(x)) for x in inputs])):
            with np.errstate(all="ignore"):
                result = op.compute(*(x and x.numpy() for x in tensors))
            if not op.is_builtin:
                check_results(types, as_results(result, len(types)))
        else:
            return types
    except OpgraphError:
        raise
    except (ValueError, IndexError, ArithmeticError, TypeError) as error:
        raise ShapeError(f"cannot be computed on its constant inputs: {error}") from error
    if result is None:
        return types
    arrays = result if type(result) is tuple else (result,)
    if any(np.size(array) != _count(y) for y, array in zip(types, arrays)):
        if op.is_builtin:
            return types
        raise UsageError("trace_elements must give one item for each element of the output")
    may_overflow = op.moved_inputs is None
    return [
        y.with_elements(_elements(array, ctx, y.dtype if may_overflow else None)) for y, array in zip(types, arrays)
    ]


def _elements(array: Array, ctx: Context, computed_in: ElementType | None) -> Elements | None:
    if not isinstance(array, np.ndarray | np.generic):
        items = [array]  # numpy unwraps the only element of an object array
    elif array.dtype.kind != "O":
        return tuple(array.ravel().tolist())
    else:
        items = array.ravel().tolist()
    if computed_in is not None:
        items = [None if type(x) in (Dim, Ratio) and not ctx.fits(x, computed_in) else x for x in items]
    elements = tuple([simplify_element(item, ctx.facts) for item in items])
    return None if elements and all(item is None for item in elements) else elements


def simplify_element(item: Any, facts: Facts) -> object:
    """A symbolic element in its simplest form; None if it is too large to keep."""
    if type(item) is Dim:
        item = simplify_dim(facts, item)
        if item.value is not None:
            return item.value if -(2**63) <= item.value < 2**63 else None
        return item if all(abs(c) < _MAX_TERM for c in item.terms.values()) else None
    if type(item) is Condition:
        answer = facts.decide(item)
        if answer is not None:
            return answer
        return item if item.complexity <= MAX_CONDITION_PARTS else None
    return item


def _with_value_symbols(kind: ValueType, op: Op, ctx: Context) -> ValueType:
    """Give the unknown elements of a short int64 vector symbols, so that all sizes made from one are the same."""
    if type(kind) is not TensorType or kind.is_constant or kind.dtype is not ElementType.INT64:
        return kind
    if _count(kind) > _MAX_SYMBOLIC_VALUES or kind.rank > 1:
        return kind
    if kind.elements is not None and all(item is not None for item in kind.elements):
        return kind
    items, stem = kind.elements or [None] * int(_count(kind)), op.name.lower()
    return kind.with_elements(tuple(ctx.symbol(stem, -INF, INF, Origin.VALUE) if x is None else x for x in items))
