"""Reshapes a streamed tensor.

A reshape keeps the order of the elements. So the sizes in front of time and those behind it say where time ends up, and
whether its positions are split or grouped on the way:

    From          To              Time
    [N, T, C]     [N*T, C]        is merged behind the batch (`outer` is N)
    [T, N, C]     [T*N, C]        is merged in front of the batch (`inner` is N)
    [N, T, 4]     [N, 4*T]        has 4 times as many positions, per step and in its delay
    [N, T]        [N, T//4, 4]    has a quarter as many, and its delay is rounded up to whole frames
    [N, T]        [N, 2, T//2]    cannot stream: the second row starts in the middle of the recording
"""

import math

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import product
from opgraph.graph.sub_axes import exact_quotient
from opgraph.graph.window import ceil_div
from opgraph.transforms.batch.batch_dim import reshape_to, with_dim
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.streamed import CannotStream, Streamed
from opgraph.transforms.stream.timeline import whole_steps


def reshape(builder: Builder, x: Streamed, source: tuple[Dim, ...], target: tuple[Dim, ...]) -> Streamed:
    """Reshape the chunks of a tensor whose whole shape changes from `source` to `target`."""
    timeline = builder.timeline
    spread = CannotStream(f"it spreads time over several axes of the shape {list(target)}")
    timed = [axis for axis, dim in enumerate(target) if timeline.depends_on_time(dim)]
    if len(timed) != 1 or 0 in source:
        raise spread
    (axis,) = timed
    outer = exact_quotient(product(source[: x.axis]) * x.outer, product(target[:axis]), timeline.facts)
    behind_source, behind_target = x.inner * product(source[x.axis + 1 :]), product(target[axis + 1 :])
    source_factor, target_factor = _numeric_factor(behind_source), _numeric_factor(behind_target)
    inner = exact_quotient(behind_source // source_factor, behind_target // target_factor, timeline.facts)
    if outer is None:
        raise spread
    if inner is None:
        raise CannotStream(f"it cuts time into frames whose size is not fixed, in the shape {list(target)}")

    # Each `group` of old positions becomes `parts` new ones, so a chunk must start with a whole group.
    common = math.gcd(source_factor, target_factor)
    group, parts = target_factor // common, source_factor // common
    per_step, length = whole_steps(x.per_step, group) * parts, timeline.facts.simplify(x.length * parts // group)
    if outer == 1 and inner == 1:
        length = target[axis]
    least_delay = max(x.delay, builder.least_delay(x, x.per_step, x.length))
    groups = max(ceil_div(least_delay, group), ceil_div(timeline.least_delay(length), parts))
    x = builder.delayed(x, groups * group)

    dims = with_dim(target, axis, outer * inner * per_step)
    value = ops.Identity()(x.value) if x.value.tensor_type.dims == dims else reshape_to(x.value, dims)
    if builder.is_uniform(x) and (group, parts, outer, inner) == (1, 1, x.outer, x.inner):
        builder.uniform_chunks.add(value)
    return Streamed(value, axis, per_step, groups * parts, length, outer, inner)


def _numeric_factor(size: Dim) -> int:
    """Return the greatest number that divides each term of a formula, such as 4 for `4*N`."""
    return math.gcd(*size.terms.values())
