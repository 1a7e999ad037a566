"""The least and greatest element of index tensors, from which Gather learns a table's limit."""

from collections.abc import Iterable

from ..dims import Dim, Origin, at_least, equal, wrap
from ..graph import Context, Strength
from ..types import Span, TensorType


def span_of(x: TensorType) -> Span | None:
    if x.spans is not None:
        return x.spans[0] if len(x.spans) == 1 else None
    items = x.elements
    if not items or not x.dtype.is_integer:
        return None
    if x.is_constant:
        return Span(wrap(min(items)), wrap(max(items)))
    only = items[0]
    if len(items) == 1 and isinstance(only, Dim) and all(s.origin is not Origin.VALUE for s in only.variables):
        return Span(only, only)
    return None


def with_span(result: TensorType, span: Span | None) -> TensorType:
    return result if span is None else result.with_elements(spans=(span,))


def rearranged(x: TensorType, dims: Iterable[Dim | int]) -> TensorType:
    """The type of a tensor that has each of the elements of `x`, and no others."""
    return with_span(x.like(dims), span_of(x) if x.spans else None)


def require_within(ctx: Context, indices: TensorType, span: Span | None, size: Dim) -> None:
    if not ctx.decide(at_least(size, 1)):
        ctx.require(at_least(size, 1) | equal(indices.size, 0), "an empty axis cannot be indexed")
    if span is not None and not ctx.decide(inside := at_least(span.low, -size) & at_least(size - 1, span.high)):
        reason = f"indices from {span.low} to {span.high} must fit an axis of size {size}"
        ctx.expect(inside | equal(indices.size, 0), reason, Strength.ALWAYS if span.exact else Strength.MAYBE)
