"""Applies one op's shape rule, then works out what it can of the outputs' elements."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..dims import INF, MAX_PARTS, Condition, Dim, Facts, Origin
from ..errors import ArityError, InputTypeError, OpgraphError, ShapeError
from ..types import (
    MAX_CONTENTS,
    UNKNOWN_TYPE,
    ElementType,
    TensorType,
    UnknownRankError,
    ValueType,
    tensor_inside,
    tensor_type,
    tracks_contents,
)
from ._context import Context, Requirement
from ._op import Op

_MAX_MEMO = 8192
_MAX_SYMBOLIC_VALUES = 8
_MAX_TERM = 1 << 62  # beyond it, int64 arithmetic may have wrapped around


class Inferred(NamedTuple):
    types: tuple[ValueType, ...]
    facts: Facts
    requirements: tuple[Requirement, ...]


memo: dict[tuple[Any, ...], Inferred] = {}


def apply_rule(op: Op, inputs: list[Any], ctx: Context) -> Inferred:
    key = (op, ctx.facts, ctx.output_count, *inputs)
    op.validate()
    if not op.takes_any_kind:
        for at, kind in enumerate(inputs):
            if kind is not None and type(kind) is not TensorType:
                raise InputTypeError(f"input {at} must be a tensor, found {kind}")
    try:
        result = op.infer(ctx, *inputs)
    except UnknownRankError:
        result = _unknown_ranks(op, inputs, ctx.output_count)
    types = list(result[: ctx.output_count]) if isinstance(result, list | tuple) else [result]
    if len(types) < ctx.output_count:
        raise ArityError(f"expected {len(types)} outputs, found {ctx.output_count}")
    for at, kind in enumerate(types):
        if type(kind) is TensorType and kind.static_shape is None and kind.known_dims is not None:
            types[at] = _simplified(kind, ctx.facts)
    if any(map(_is_small, types)):
        if not op.subgraphs and op._memoised:
            types = _with_contents(op, inputs, types, ctx)
        types = [with_value_symbols(kind, op.name.lower(), ctx) for kind in types]
    inferred = Inferred(tuple(types), ctx.facts, tuple(ctx._requirements))
    if ctx._reusable and op._memoised and not op.subgraphs:
        if len(memo) >= _MAX_MEMO:
            memo.clear()
        memo[key] = inferred
    return inferred


def _unknown_ranks(op: Op, inputs: list[Any], count: int) -> list[TensorType]:
    sources = [op.output_dtypes[min(at, len(op.output_dtypes) - 1)] for at in range(count)]
    dtypes = (tensor_inside(inputs[s] or UNKNOWN_TYPE).dtype if isinstance(s, int) else s for s in sources)
    return [tensor_type(dtype, None) for dtype in dtypes]


def _simplified(kind: TensorType, facts: Facts) -> TensorType:
    if not any(d.is_clamped for d in kind.dims):
        return kind
    return tensor_type(kind.dtype, map(facts.simplify, kind.dims), None, kind.spans)


def _is_small(kind: Any) -> bool:
    return type(kind) is TensorType and kind.static_shape is not None and math.prod(kind.static_shape) <= MAX_CONTENTS


def _with_contents(op: Op, inputs: list[Any], types: list[Any], ctx: Context) -> list[Any]:
    given = [x for x in inputs if x is not None]
    if not (
        all(_is_small(y) and y.elements is None and tracks_contents(y.dtype, math.prod(y.static_shape)) for y in types)
        and all(map(_is_small, given))
        and any(x.elements is not None for x in given)
        and op.deterministic
        and op.has_kernel
    ):
        return types
    try:
        if all(x.is_constant for x in given):
            with np.errstate(all="ignore"):
                result = op.compute(*(x and x.to_array() for x in inputs))
        else:
            result = op.trace_elements(ctx, *inputs)
    except OpgraphError:
        raise
    except (ValueError, IndexError, ArithmeticError, TypeError) as error:
        raise ShapeError(f"cannot be computed on its constant inputs: {error}") from error
    if result is None:
        return types
    arrays = result if type(result) is tuple else (result,)
    return [y.with_elements(_elements(array, ctx.facts)) for y, array in zip(types, arrays)]


def _elements(array: Any, facts: Facts) -> tuple[Any, ...] | None:
    if not isinstance(array, np.ndarray | np.generic):
        items = [array]  # numpy unwraps the only element of an object array
    elif array.dtype.kind != "O":
        return tuple(array.ravel().tolist())
    else:
        items = array.ravel().tolist()
    elements = tuple([settle_element(item, facts) for item in items])
    return None if elements and all(item is None for item in elements) else elements


def settle_element(item: Any, facts: Facts) -> Any:
    if type(item) is Dim:
        item = facts.simplify(item)
        if item.value is not None:
            return item.value if -(2**63) <= item.value < 2**63 else None
        return item if all(abs(c) < _MAX_TERM for c in item.terms.values()) else None
    if type(item) is Condition:
        answer = facts.decide(item)
        return answer if answer is not None else item if item.complexity <= MAX_PARTS else None
    return item


def with_value_symbols(kind: Any, stem: str, ctx: Context) -> Any:
    """Give the unknown elements of a short int64 vector symbols, so that all sizes made from one are the same."""
    if (
        type(kind) is not TensorType
        or kind.dtype is not ElementType.INT64
        or kind.static_shape is None
        or len(kind.static_shape) > 1
        or (size := math.prod(kind.static_shape)) > _MAX_SYMBOLIC_VALUES
        or (kind.elements is not None and all(item is not None for item in kind.elements))
    ):
        return kind
    items = kind.elements or [None] * size
    return kind.with_elements(tuple(ctx.symbol(stem, -INF, INF, Origin.VALUE) if x is None else x for x in items))
