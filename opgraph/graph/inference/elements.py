"""Works out the elements of a node's small outputs, once its shape rule has given their types.

Besides a shape, the type of a small tensor may carry its *elements*, as numbers or as formulas of the sizes. That keeps
a chain such as Shape, Gather, Concat, Reshape exact. The elements of an output come from the op's `pick_elements` where
that applies, from its kernel if all inputs are constants, and otherwise from its `propagate_data`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np

from opgraph.dims import Condition, Dim
from opgraph.dims.atoms import INF, Origin
from opgraph.dims.conditions import MAX_CONDITION_PARTS
from opgraph.dims.facts import Facts
from opgraph.dims.ratio import Ratio
from opgraph.dims.simplify import simplify_dim
from opgraph.errors import OpgraphError, ShapeError, UsageError
from opgraph.graph.attributes import largest_integer_attribute
from opgraph.graph.execution.result_checks import as_results, check_results
from opgraph.graph.inference.context import Context
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.graph.op import Op
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.value_types import Elements, has_tracked_elements, inner_tensor_type

_MAX_VALUE_SYMBOLS = 8  # The longest vector whose unknown elements get symbols.
_MAX_CLAMPED_DATA = 4  # The most elements of one tensor that keep a formula for which `_is_clamped_data` holds.
_MAX_COEFFICIENT = 1 << 62  # A formula with a greater coefficient could not be built from int64 nodes.
_MAX_INTEGER_ATTRIBUTE = 256  # A kernel's work may grow with its attributes, however small its inputs and outputs are.

OperandTypes = Sequence[ValueType | None]
"""The types of a node's inputs, with None for one that is left out, then those of what its subgraphs capture."""


def add_elements(op: Op, inputs: OperandTypes, types: list[TensorType], ctx: Context) -> list[TensorType]:
    """Return the output types, which are all small, with their elements if those can be computed."""
    counts = []
    for y in types:
        counts.append(math.prod(y.static_shape or ()))
        if y.elements is not None or not has_tracked_elements(y.dtype, counts[-1]):
            return types
    present_count = known_count = constant_count = 0
    for x in inputs:
        if x is not None:
            if type(x) is not TensorType or not x.is_small:
                return types
            present_count += 1
            known_count += x.elements is not None
            constant_count += x.is_constant
    if not known_count or not _may_run_kernel(op, inputs, ctx):
        return types
    if not any(counts):
        return [y.with_elements(()) for y in types]

    try:
        picked = op.pick_elements(*inputs) if known_count == present_count else None
        if picked is not None and counts == [len(picked)]:
            return [types[0].with_elements(picked if constant_count == present_count else _simplify(picked, ctx.facts))]
        if constant_count == present_count:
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
    for array, count in zip(arrays, counts):
        if (array.size if type(array) is np.ndarray else np.size(array)) != count:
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
    return not ctx._doubts or all(doubt.subject is not None for doubt in ctx._doubts)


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
    return _simplify(items, ctx.facts)


def _simplify(items: Sequence[Any], facts: Facts) -> Elements | None:
    """Return the elements with each formula in its simplest form, or None if none of them is known."""
    if len(items) > _MAX_CLAMPED_DATA and sum(map(_is_clamped_data, items)) > _MAX_CLAMPED_DATA:
        # Such elements are usually indices that were brought into range, not sizes, and each is slow to simplify.
        items = [None if _is_clamped_data(item) else item for item in items]
    elements = []
    is_any_known = not items
    for item in items:
        if type(item) is not int:
            item = simplify_element(item, facts)
        elements.append(item)
        is_any_known = is_any_known or item is not None
    return tuple(elements) if is_any_known else None


def _is_clamped_data(item: object) -> bool:
    """Return whether an element is a formula with a minimum or a maximum, which depends on the values of an input."""
    return type(item) is Dim and item.is_clamped and not depends_only_on_inputs(item)


def simplify_element(item: Any, facts: Facts) -> object:
    """Return a symbolic element in its simplest form, or None if it is too large to keep."""
    if type(item) is Dim:
        if facts.may_simplify(item):
            item = simplify_dim(facts, item)
        if item.value is not None:
            return item.value if -(2**63) <= item.value < 2**63 else None
        return item if max(map(abs, item.terms.values())) < _MAX_COEFFICIENT else None
    if type(item) is Condition:
        answer = facts.decide(item)
        if answer is not None:
            return answer
        return item if item.complexity <= MAX_CONDITION_PARTS else None
    return item


def add_value_symbols(y: TensorType, op: Op, ctx: Context) -> TensorType:
    """Give each unknown element of a short int64 vector a symbol, so that all sizes that are made from it are equal."""
    if y.dtype is not ElementType.INT64 or y.static_shape is None or len(y.static_shape) > 1:
        return y
    count = math.prod(y.static_shape)
    if count > _MAX_VALUE_SYMBOLS or (y.elements is not None and NoneType not in map(type, y.elements)):
        return y
    stem = op.name.lower()
    items = y.elements or [None] * count
    return y.with_elements(tuple(ctx.symbol(stem, -INF, INF, Origin.VALUE) if item is None else item for item in items))
