"""Infers one node: applies its op's shape rule, and then works out what it can of the outputs' elements.

`infer_op` is the entry point. Besides a shape, the type of a small tensor may carry its *elements*, as numbers or as
formulas of the sizes. That keeps a chain such as Shape, Gather, Concat, Reshape exact. The elements of an output come
from the op's kernel if all inputs are constants, and otherwise from its `propagate_data`. An integer tensor of any size
may also carry *value ranges*, which bound its elements.

While it runs, a rule leaves notes in its `Context`, and these go into the node's result:

- a *requirement* is a condition on sizes that the node needs, and that the nodes downstream may take as a *fact*;
- a *doubt* says that the node may fail although its requirements hold;
- a *dispute* says that runtimes and the spec disagree on what the node computes, so no elements are computed for it;
- a *body* is the inference of a subgraph or function that the node runs, and its *runs* say how often it does.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.arguments import explain_wrong_call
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

_MAX_MEMO_ENTRIES = 8192
_MAX_SHOWN_INPUTS = 6  # In an error message.
_MAX_VALUE_SYMBOLS = 8  # The longest vector whose unknown elements get symbols.
_MAX_COEFFICIENT = 1 << 62  # A formula with a greater coefficient could not be built from int64 nodes.
_MAX_INTEGER_ATTRIBUTE = 256  # A kernel's work may grow with its attributes, however small its inputs and outputs are.

OperandTypes = Sequence[ValueType | None]
"""The types of a node's inputs, with None for one that is left out, then those of what its subgraphs capture."""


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


def _doubt_unchecked_integers(op: Op, operands: OperandTypes, ctx: Context) -> None:
    """Record a doubt for each integer input that the rule did not check, as it may be an index, a count or a divisor.

    A doubt says that the node may fail although all its conditions hold.
    """
    if op.infers_subgraphs or not op.is_registered or infers_by_decomposition(type(op)):
        return
    for index, x in enumerate(operands):
        has_integers = type(x) is TensorType and x.dtype in INTEGERS and 0 not in (x.static_shape or ())
        if has_integers and not is_data_input(op, index) and x not in ctx._checked_inputs:
            ctx.doubt(f"the values of input {index} are not checked")


def infer_output_types(op: Op, inputs: OperandTypes, ctx: Context) -> list[ValueType]:
    """Return the op's output types, with their dims simplified and with what is known of their elements."""
    types = call_shape_rule(op, inputs, ctx)
    types = [_simplify_dims(_drop_overflowing_ranges(y, ctx), ctx.facts) for y in types]
    small_types = _small_tensors(types)
    if not small_types:
        return types
    if len(small_types) == len(types) and not op.subgraphs and not ctx._is_disputed:
        types = [*_add_elements(op, inputs, small_types, ctx)]
    return [_add_value_symbols(y, op, ctx) for y in types]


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
    types: list[ValueType] = list(result[: ctx.output_count]) if isinstance(result, list | tuple) else [result]
    if not op.is_builtin and not infers_by_decomposition(type(op)):
        types = [_check_custom_type(y, ctx) for y in types]
    if len(types) < ctx.output_count:
        raise ArityError(f"expected {len(types)} outputs, found {ctx.output_count}")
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


def _simplify_dims(value_type: ValueType, facts: Facts) -> ValueType:
    """Return the type with each dim in the simplest form that the facts allow."""
    if type(value_type) is not TensorType or value_type.static_shape is not None:
        return value_type
    if not any(map(facts.may_simplify, value_type.known_dims or ())):
        return value_type
    dims = (simplify_dim(facts, dim) for dim in value_type.dims)
    return tensor_type(value_type.dtype, dims, None, value_type.value_ranges)


def _drop_overflowing_ranges(value_type: ValueType, ctx: Context) -> ValueType:
    """Return the type without its value ranges if their ends may not fit its element type, where they would wrap."""
    if type(value_type) is not TensorType or value_type.value_ranges is None or is_all_zeros_or_ones(value_type):
        return value_type
    for value_range in value_type.value_ranges:
        if not all(ctx.fits(end, value_type.dtype) for end in value_range):
            return value_type.with_elements(value_type.elements)  # This keeps the elements, but not the ranges.
    return value_type


# The elements of small outputs.


def _element_count(x: TensorType) -> float:
    """Return the number of elements, or infinity if the shape is not static or numpy could not make such an array."""
    if x.static_shape is None:
        return math.inf
    count = math.prod(x.static_shape)
    if count == 0 and not fits_numpy(x.static_shape):
        return math.inf
    return count


def _small_tensors(types: OperandTypes) -> list[TensorType]:
    """Return those of the types that are tensors with few enough elements to be tracked."""
    return [x for x in types if type(x) is TensorType and _element_count(x) <= MAX_TRACKED_ELEMENTS]


def _add_elements(op: Op, inputs: OperandTypes, types: list[TensorType], ctx: Context) -> list[TensorType]:
    """Return the output types, which are all small, with their elements if those can be computed."""
    for y in types:
        if y.elements is not None or not has_tracked_elements(y.dtype, int(_element_count(y))):
            return types
    small_inputs = _small_tensors(inputs)
    present_count = len([x for x in inputs if x is not None])
    if len(small_inputs) < present_count or all(x.elements is None for x in small_inputs):
        return types
    if not _may_run_kernel(op, inputs, ctx):
        return types
    if not any(map(_element_count, types)):
        return [y.with_elements(()) for y in types]

    try:
        if all(x.is_constant for x in small_inputs):
            result = _compute_on_constants(op, inputs, types)
        else:
            result = op.propagate_data(ctx, *inputs)
    except OpgraphError:
        raise
    except (ValueError, IndexError, ArithmeticError, TypeError) as error:
        raise ShapeError(f"cannot be computed on its constant inputs: {error}") from error
    if result is None:
        return types

    arrays = result if type(result) is tuple else (result,)
    if any(np.size(array) != _element_count(y) for y, array in zip(types, arrays)):
        if op.is_builtin:
            return types
        raise UsageError("propagate_data must give one item for each element of the output")
    may_overflow = op.moved_inputs is None  # An op that only moves elements, as Gather does, cannot overflow.
    return [
        y.with_elements(_to_elements(array, ctx, y.dtype if may_overflow else None)) for y, array in zip(types, arrays)
    ]


def _may_run_kernel(op: Op, inputs: OperandTypes, ctx: Context) -> bool:
    """Return whether it is safe, and sure to be quick, to compute the op on small inputs during inference."""
    if not op.has_kernel or not op.is_deterministic_for(inputs):
        return False
    if largest_integer_attribute(op) > _MAX_INTEGER_ATTRIBUTE:
        return False
    if ctx._bodies:  # Inferring them has given all that is known, and running them could take any time.
        return False
    if ctx._deferred:  # That check may yet find that the kernel is not made for such inputs.
        return False
    # A doubt's subject is the input whose elements may be wrong. A doubt without one is about the node as a whole, and
    # then the kernel may not be made for such inputs.
    return all(doubt.subject is not None for doubt in ctx._doubts)


def _compute_on_constants(op: Op, inputs: OperandTypes, types: list[TensorType]) -> Any:
    """Run the kernel on inputs whose types hold all their elements. Return None if the op refuses to be folded."""
    tensors = [None if x is None else Tensor.of_type(inner_tensor_type(x)) for x in inputs]
    if not op.can_fold(*tensors):
        return None
    with np.errstate(all="ignore"):
        result = op.compute(*(None if x is None else x.numpy() for x in tensors))
    if not op.is_builtin:
        check_results(types, as_results(result, len(types)))
    return result


def _to_elements(array: Array, ctx: Context, computed_in: ElementType | None) -> Elements | None:
    """Turn an array of numbers or formulas into the elements of a type. Return None if none of them is known.

    If `computed_in` is given, a formula that may not fit that element type becomes unknown. A formula is a `Dim` if it
    is an integer, and a `Ratio` if it is a float.
    """
    if not isinstance(array, np.ndarray | np.generic):
        items = [array]  # numpy unwraps the only element of an object array.
    elif array.dtype.kind != "O":
        return tuple(array.ravel().tolist())
    else:
        items = array.ravel().tolist()
    if computed_in is not None:
        items = [None if type(item) in (Dim, Ratio) and not ctx.fits(item, computed_in) else item for item in items]
    elements = tuple([simplify_element(item, ctx.facts) for item in items])
    return None if elements and all(item is None for item in elements) else elements


def simplify_element(item: Any, facts: Facts) -> object:
    """Return a symbolic element in its simplest form, or None if it is too large to keep."""
    if type(item) is Dim:
        item = simplify_dim(facts, item)
        if item.value is not None:
            return item.value if -(2**63) <= item.value < 2**63 else None
        return item if all(abs(coefficient) < _MAX_COEFFICIENT for coefficient in item.terms.values()) else None
    if type(item) is Condition:
        answer = facts.decide(item)
        if answer is not None:
            return answer
        return item if item.complexity <= MAX_CONDITION_PARTS else None
    return item


def _add_value_symbols(value_type: ValueType, op: Op, ctx: Context) -> ValueType:
    """Give each unknown element of a short int64 vector a symbol, so that all sizes that are made from it are equal."""
    if type(value_type) is not TensorType or value_type.is_constant or value_type.dtype is not ElementType.INT64:
        return value_type
    if _element_count(value_type) > _MAX_VALUE_SYMBOLS or value_type.rank > 1:
        return value_type
    if value_type.elements is not None and all(item is not None for item in value_type.elements):
        return value_type
    items = value_type.elements or [None] * int(_element_count(value_type))
    stem = op.name.lower()
    elements = tuple(ctx.symbol(stem, -INF, INF, Origin.VALUE) if item is None else item for item in items)
    return value_type.with_elements(elements)
