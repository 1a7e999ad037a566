"""Says which axis of a reshaped tensor grows when an axis of the original does.

A reshape keeps the order of the elements. So the part of an axis that grows can be located by the product of all the
sizes that come before it, and that product is the same before and after. In `[1, 14, 14, 64]`, the width comes after
1 * 14 elements. In `[1, 196, 64]` it therefore lies in axis 1, behind an outer factor of 14.

`split_sub_axis` says where the elements are at the present sizes. That leaves open which axis is meant to grow if the
part is split or has a size of 1, so this module chooses the likeliest one.
"""

import itertools
import operator
from collections.abc import Collection, Sequence

from opgraph.graph.sub_axes import SubAxis


def factor_after_reshape(
    before: Sequence[int], factor: SubAxis[int], after: Sequence[int], flexible: Collection[int] = ()
) -> SubAxis[int] | None:
    """Return where a factor of one shape lies in another of as many elements, or None if that has no axes.

    Args:
        before: The first shape, which has no size of 0.
        factor: The part of it that grows.
        after: The second shape.
        flexible: The axes of `after` that adapt by themselves, such as that of a -1. They win in case of doubt.

    Example:
        >>> factor_after_reshape([1, 196, 64], SubAxis(axis=1, outer=14, size=14), [1, 14, 14, 64])
        SubAxis(axis=2, outer=1, size=14)
    """
    if not after:
        return None
    size = before[factor.axis]
    if size > 1 and sorted(before) == sorted(after) and before.count(size) == 1:
        return factor._replace(axis=after.index(size))  # The axes only trade sizes, as in relative attention.
    position = factor.position(before)
    starts = list(itertools.accumulate(after, operator.mul, initial=1))  # The product of the sizes before each axis.
    axis = next((axis for axis in range(len(after)) if position < starts[axis + 1]), len(after) - 1)
    boundaries = set(itertools.accumulate(before, operator.mul, initial=1)).intersection(starts)

    if factor.size == 1:
        # A size of 1 has no extent. It may be an axis of its own, or lie at the end of one or the start of the next.
        ones = [index for index, size in enumerate(after) if size == 1 and starts[index] == position]
        if ones:
            earlier_ones = sum(1 for _ in itertools.takewhile((1).__eq__, reversed(before[: factor.axis])))
            default = ones[min(earlier_ones, len(ones) - 1)]
            return SubAxis(next((index for index in ones if index in flexible and default > 0), default), 1, 1)
        next_axis_is_kept = list(before[factor.axis + 1 : factor.axis + 2]) == [after[axis]]
        is_between_axes = axis > 0 and starts[axis] == position
        is_features = axis == len(after) - 1  # In `[T, N, heads, d]` to `[T*N, heads*d]`, N does not join those.
        if is_between_axes and axis not in flexible and (axis - 1 in flexible or next_axis_is_kept or is_features):
            axis -= 1
    elif after[axis] != factor.size and axis not in flexible:
        # The factor is split. Its first part is taken to grow, unless a later one adapts by itself.
        end = min(boundary for boundary in boundaries if boundary >= min(position * factor.size, starts[-1]))
        parts = [index for index in range(axis, len(after)) if starts[index + 1] <= end and after[index] > 1]
        axis = next((index for index in parts if index in flexible), axis)
    return SubAxis(axis, max(position // starts[axis], 1), min(factor.size, after[axis]))
