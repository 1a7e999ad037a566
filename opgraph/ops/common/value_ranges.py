"""The least and greatest element of index tensors, from which Gather learns a table's limit."""

from collections.abc import Iterable, Sequence

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import as_dim
from opgraph.graph import Context
from opgraph.types import TensorType
from opgraph.types.value_types import ValueRange, value_ranges_of

InputBounds = Sequence[ValueRange | None]  # for each input, limits of its elements that need not be reached


def value_range_of(x: TensorType) -> ValueRange | None:
    value_ranges = value_ranges_of(x)
    if value_ranges is None or len(value_ranges) != 1:
        return None
    return None if any(s.origin is Origin.VALUE for end in value_ranges[0] for s in end.variables) else value_ranges[0]


def with_value_range(result: TensorType, span: ValueRange | None) -> TensorType:
    return result if span is None else result.with_elements(value_ranges=(span,))


def with_fill_value(result: TensorType, number: float) -> TensorType:
    """The type of a tensor that has this number throughout."""
    if number in (0, 1) or (result.dtype.is_integer and isinstance(number, int)):
        end = as_dim(int(number))
        return with_value_range(result, ValueRange(end, end))
    return result


def rearranged_type(x: TensorType, dims: Iterable[Dim | int]) -> TensorType:
    """The type of a tensor that has each of the elements of `x`, and no others."""
    return with_value_range(x.like(dims), value_range_of(x) if x.value_ranges else None)


def require_valid_indices(ctx: Context, indices: TensorType, size: Dim, column: int | None = None) -> None:
    """Require indices to fit an axis, counting from either end."""
    if not ctx.decide(at_least(size, 1)):
        ctx.require(at_least(size, 1) | equal(indices.size, 0), "an empty axis cannot be indexed")
    ctx.require_range(indices, -size, size - 1, f"indices into an axis of size {size}", column=column)
