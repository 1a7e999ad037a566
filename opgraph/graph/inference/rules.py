"""Infers one node: applies its op's shape rule, and then works out what it can of the outputs' elements.

`infer_op` is the entry point. Besides a shape, the type of a small tensor may carry its *elements*, which the module
`elements` computes. An integer tensor of any size may also carry *value ranges*, which bound its elements.

While it runs, a rule leaves notes in its `Context`, and these go into the node's result:

- a *requirement* is a condition on sizes that the node needs, and that the nodes downstream may take as a *fact*;
- a *doubt* says that the node may fail although its requirements hold;
- a *dispute* says that runtimes and the spec disagree on what the node computes, so no elements are computed for it;
- a *body* is the inference of a subgraph or function that the node runs, and its *runs* say how often it does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgraph.arguments import explain_wrong_call
from opgraph.dims import Dim, equal
from opgraph.dims.atoms import INF, Origin, Symbol
from opgraph.dims.equality import call_rule
from opgraph.dims.facts import Facts
from opgraph.dims.simplify import simplify_dim
from opgraph.errors import InputTypeError, ShapeError, UsageError
from opgraph.graph.inference.context import Context
from opgraph.graph.inference.elements import OperandTypes, add_elements, add_value_symbols
from opgraph.graph.inference.session import NodeResult, Session
from opgraph.graph.op import Op, infers_by_decomposition, wrong_count_error
from opgraph.graph.traits import is_data_input
from opgraph.types import TensorType, ValueType
from opgraph.types.element_type import INTEGERS
from opgraph.types.shape import UnknownRankError
from opgraph.types.value_types import (
    UNKNOWN_TYPE,
    inner_tensor_type,
    is_all_zeros_or_ones,
    tensor_type,
    without_elements,
    without_shape,
)

_MAX_MEMO_ENTRIES = 8192
_MAX_SHOWN_INPUTS = 6  # In an error message.


def infer_op(
    op: Op, operands: OperandTypes, facts: Facts, hints: Sequence[ValueType | None], session: Session, depth: int = 0
) -> NodeResult:
    """Infer a node that applies `op` to operands of these types. The result is memoised where that is safe.

    Args:
        op: The node's op.
        operands: The types of its operands.
        facts: What the nodes upstream require of the sizes, and so may be relied on.
        hints: For each of the node's outputs, the type that the model file declares, or None.
        session: The state that all nodes of this inference share.
        depth: How many subgraphs and functions the node lies in.

    Raises:
        OpgraphError: If the node cannot run on such operands.
    """
    # The key covers neither the hints nor the contents of subgraphs, so an op that depends on those is not memoised.
    can_memoize = operands and not op.subgraphs and not op.reads_hints
    key = (op, facts, len(hints), *operands) if can_memoize else None
    if key is not None and (memoized := session.memo.get(key)) is not None:
        return memoized

    ctx = Context(facts, output_count=len(hints), namer=None, depth=depth, session=session)
    symbols_before = session.symbol_count
    if op.reads_hints:
        ctx.hints = hints if session.trusts_hints else [None if x is None else without_shape(x) for x in hints]
    # A subgraph has a placeholder for each outer value that it captures. Those values are the last operands.
    capture_count = sum(len(graph.placeholders) for graph in op.subgraphs) if op.subgraphs else 0
    op.check_arity(operands[: len(operands) - capture_count], len(hints))
    try:
        types = infer_output_types(op, operands, ctx)
    except ShapeError as error:
        if error.node is None:  # Otherwise it comes from a node in a subgraph, and shows that node's inputs.
            input_types = ", ".join(str(x) for x in operands[:_MAX_SHOWN_INPUTS] if x is not None)
            error.args = (f"{error.args[0]} (inputs: {input_types})",)
        raise
    _doubt_unchecked_integers(op, operands, ctx)
    result = NodeResult(
        tuple(types),
        ctx.facts,
        tuple(ctx._requirements),
        tuple(ctx._bodies.values()),
        tuple(ctx._doubts),
        ctx._is_disputed,
        ctx._runs,
        ctx._deferred,
    )

    # A symbol that was made for this node must not be shared with another node.
    if key is not None and session.symbol_count == symbols_before:
        if len(session.memo) >= _MAX_MEMO_ENTRIES:
            session.memo.clear()
        session.memo[key] = result
    return result


def with_own_elements(
    result: NodeResult, op: Op, output_names: Sequence[str], operands: OperandTypes, session: Session
) -> NodeResult:
    """Return a node's result with a new symbol for each element that `Session.own_elements` asks one for."""
    types = list(result.types)
    for index, (name, y) in enumerate(zip(output_names, types)):
        wanted = session.own_elements.get(name)
        if not wanted or type(y) is not TensorType or y.elements is None:
            continue
        elements = list(y.elements)
        for position, element in enumerate(elements):
            must_be_new = wanted.get((position, len(elements)))
            if must_be_new is None or type(element) is not Dim:
                continue
            if not any(symbol.origin is Origin.VALUE for symbol in element.variables):
                continue  # It follows from sizes, which is worth more than a name.
            is_symbol = isinstance(element.as_atom(), Symbol)
            is_passed_on = any(type(x) is TensorType and element in (x.elements or ()) for x in operands)
            if not is_symbol or (must_be_new and is_passed_on):
                ctx = Context(result.facts, len(types), namer=None, session=session)
                elements[position] = ctx.symbol(op.name.lower(), -INF, INF, Origin.VALUE)
                types[index] = y.with_elements(tuple(elements))
    return result._replace(types=tuple(types))


def _doubt_unchecked_integers(op: Op, operands: OperandTypes, ctx: Context) -> None:
    """Record a doubt for each integer input that the rule did not check, as it may be an index, a count or a divisor.

    A doubt says that the node may fail although all its conditions hold.
    """
    for index, x in enumerate(operands):
        if type(x) is not TensorType or x.dtype not in INTEGERS or 0 in (x.static_shape or ()):
            continue
        # A rule nearly always checks the very object that it was given, and comparing types takes longer.
        if id(x) in map(id, ctx._checked_inputs) or is_data_input(op, index) or x in ctx._checked_inputs:
            continue
        if op.is_registered and not op.infers_subgraphs and not infers_by_decomposition(type(op)):
            ctx.doubt(f"the values of input {index} are not checked")


def infer_output_types(op: Op, inputs: OperandTypes, ctx: Context) -> list[ValueType]:
    """Return the op's output types, with their dims simplified and with what is known of their elements."""
    types = call_shape_rule(op, inputs, ctx)
    small_types: list[TensorType] = []
    for index, y in enumerate(types):
        if type(y) is TensorType:
            if y.value_ranges is not None:
                y = _drop_overflowing_ranges(y, ctx)
            if y.static_shape is None:
                y = _simplify_dims(y, ctx.facts)
            types[index] = y
            if y.is_small:
                small_types.append(y)
    if not small_types:
        return types
    if len(small_types) == len(types) and not op.subgraphs and not ctx._is_disputed:
        types[:] = add_elements(op, inputs, small_types, ctx)
    for index, y in enumerate(types):
        if type(y) is TensorType and not y.is_constant:
            types[index] = add_value_symbols(y, op, ctx)
    return types


# The shape rule.


def call_shape_rule(op: Op, inputs: OperandTypes, ctx: Context) -> list[ValueType]:
    """Validate the op, call its `infer`, and return exactly one type for each output."""
    op.validate()
    if not op.takes_non_tensors:
        for index, x in enumerate(inputs):
            if x is not None and type(x) is not TensorType:
                raise InputTypeError(f"input {index} must be a tensor, found {x}")
    try:
        if op.is_builtin:
            result: Any = op.infer(ctx, *inputs)
        else:
            # Within a custom rule, `==` between dims asks the context, and raises if it has no proof either way.
            result = call_rule(lambda a, b: ctx.decide(equal(a, b)), op.infer, ctx, *inputs)
    except UnknownRankError:  # The rule asked for the dims of an input whose rank is unknown.
        result = _types_of_unknown_rank(op, inputs, ctx.output_count)
    except (AttributeError, TypeError) as error:
        explained = None if op.is_builtin else explain_wrong_call(error, Context, "ctx")
        if explained is None:
            raise
        raise explained from error
    types: list[ValueType] = list(result[: ctx.output_count]) if isinstance(result, (list, tuple)) else [result]
    if not op.is_builtin and not infers_by_decomposition(type(op)):
        types = [_check_custom_type(y, ctx) for y in types]
    if len(types) < ctx.output_count:
        raise wrong_count_error("output", ctx.output_count, len(types), len(types))
    return types


def _check_custom_type(output_type: object, ctx: Context) -> ValueType:
    """Check what a custom op's rule returned for one output, and strip any elements that the rule did not mean.

    A rule may return an input's type, or one from another op's rule, and that type then carries the wrong elements.
    Elements are kept only if the rule has stated them, which it does through `Context.with_contents`.
    """
    if not isinstance(output_type, ValueType):
        raise UsageError(f"infer must return a type such as `x.like(dims)`, or a list of types; found {output_type!r}")
    has_own_elements = any(output_type is stated for stated in ctx._types_with_contents)
    return output_type if has_own_elements else without_elements(output_type)


def _types_of_unknown_rank(op: Op, inputs: OperandTypes, count: int) -> list[TensorType]:
    """Return `count` types that have no shape, and the element types that the op's `output_dtypes` gives."""
    types = []
    for index in range(count):
        # An entry is an element type, or the index of the input to take it from. The last serves all further outputs.
        entry = op.output_dtypes[min(index, len(op.output_dtypes) - 1)]
        dtype = inner_tensor_type(inputs[entry] or UNKNOWN_TYPE).dtype if isinstance(entry, int) else entry
        types.append(tensor_type(dtype, None))
    return types


def _simplify_dims(y: TensorType, facts: Facts) -> TensorType:
    """Return the type with each dim in the simplest form that the facts allow."""
    for dim in y.known_dims or ():
        if dim.value is None and facts.may_simplify(dim):
            return tensor_type(y.dtype, [simplify_dim(facts, dim) for dim in y.dims], None, y.value_ranges)
    return y


def _drop_overflowing_ranges(y: TensorType, ctx: Context) -> TensorType:
    """Return the type without its value ranges if their ends may not fit its element type, where they would wrap."""
    if is_all_zeros_or_ones(y):
        return y
    for low, high in y.value_ranges or ():
        if not (ctx.fits(low, y.dtype) and ctx.fits(high, y.dtype)):
            return y.with_elements(y.elements)  # This keeps the elements, but not the ranges.
    return y
