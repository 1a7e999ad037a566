"""Helpers with which shape rules track the least and the greatest element of index tensors.

A tensor's type may carry a *value range*. For instance, `Range(0, N, 1)` has the range 0 to `N - 1`, and keeps it
through Unsqueeze and Expand. When it reaches a Gather from a table of 512 rows, that node can require `N <= 512`.

A range on a type is *exact*: unless the tensor is empty, it has an element at each end. The condition above is then
necessary as well as sufficient. So an op that may drop the extremes, as Slice does, must drop the range too.

The hook `Op.element_bounds` also deals in ranges, but those are only *bounds*, which no element needs to reach.
`valid_sizes` uses them after inference, and only to prove that indices fit.
"""

from collections.abc import Iterable, Sequence

from opgraph.dims import Dim, at_least, equal
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import as_dim
from opgraph.graph import Context
from opgraph.types import TensorType
from opgraph.types.value_types import ValueRange, value_ranges_of

InputBounds = Sequence[ValueRange | None]
"""What `element_bounds` receives: bounds on the elements of each input, or None where there are none."""


def value_range_of(x: TensorType) -> ValueRange | None:
    """Return the exact range of a tensor's elements, or None if it is not known as a single range.

    `value_ranges_of` may give several, such as one for each formula in `[N, M]`, of which neither is known to be less.
    """
    value_ranges = value_ranges_of(x)
    if value_ranges is None or len(value_ranges) != 1:
        return None
    value_range = value_ranges[0]
    for end in value_range:
        # A symbol of origin `VALUE` stands for an unknown element of some tensor, not for a size, so it bounds nothing.
        if any(symbol.origin is Origin.VALUE for symbol in end.variables):
            return None
    return value_range


def with_value_range(result: TensorType, value_range: ValueRange | None) -> TensorType:
    """Return the type with this exact range of elements, or unchanged if the range is None."""
    return result if value_range is None else result.with_elements(value_ranges=(value_range,))


def with_fill_value(result: TensorType, number: float) -> TensorType:
    """Return the type of a tensor whose elements all equal `number`.

    The ends of a range are integers, and for floats and booleans only 0 and 1 are recorded. For any other number the
    type is returned unchanged.
    """
    if number in (0, 1) or (result.dtype.is_integer and isinstance(number, int)):
        end = as_dim(int(number))
        return with_value_range(result, ValueRange(end, end))
    return result


def rearranged_type(x: TensorType, dims: Iterable[Dim | int]) -> TensorType:
    """Return the type of a tensor of these dims that has every element of `x` and no others, and so the same range."""
    return with_value_range(x.like(dims), value_range_of(x)) if x.value_ranges else x.like(dims)


def require_valid_indices(ctx: Context, indices: TensorType, size: Dim, column: int | None = None) -> None:
    """Require indices to fit an axis of this size, where negative ones count from the end.

    If too little is known of the indices, the node is marked as one that may fail. With `column`, only the indices at
    that position of their last axis are meant, as GatherND needs.
    """
    numbers = indices.values if indices.dtype.is_integer else None
    if numbers and -size.lower <= min(numbers) and max(numbers) < size.lower:
        ctx.integers(indices)  # These constants fit at every size, so all that is left is to mark them as checked.
        return
    if size.lower < 1 and not ctx.decide(at_least(size, 1)):
        ctx.require(at_least(size, 1) | equal(indices.size, 0), "an empty axis cannot be indexed")
    ctx.require_range(indices, -size, size - 1, f"indices into an axis of size {size}", column=column)
