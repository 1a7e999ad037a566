"""Rules for the ops that slide a window along time."""

from opgraph import ops
from opgraph.graph import Node, Value
from opgraph.graph.axes import FactorKind
from opgraph.transforms.stream.builder import Builder
from opgraph.transforms.stream.clock import Span, divide_up
from opgraph.transforms.stream.pointwise import describe_axes, real_dims
from opgraph.transforms.stream.rules.tables import RULES
from opgraph.transforms.stream.streamed import Converted, Streamed
from opgraph.transforms.stream.timeline import whole_steps


@RULES.register(ops.Conv)
def _sliding_window(builder: Builder, node: Node, x: Converted, *weights: Converted | None) -> Streamed | None:
    """Run the op without its pads along time, on the positions that the step's outputs read."""
    if not isinstance(x, Streamed) or not all(w is None or isinstance(w, Value) for w in weights):
        return None
    axes = describe_axes(builder, node)
    factors = [] if axes is None else axes.factors_of_input(0, x.axis)
    if not x.has_own_axis or [factor.kind for factor in factors] != [FactorKind.WINDOW] or x.axis < 2:
        return None
    reach, length = factors[0].links[0].reach, real_dims(builder, node.outputs[0])[x.axis]
    assert reach is not None and reach.fill is not None and isinstance(node.op, ops.Conv)
    overshoot = builder.timeline.difference_range((length - 1) * reach.stride + reach.last, x.length - 1)
    assert overshoot is not None
    before, after, extent = -reach.first, max(overshoot[1], 0), reach.last - reach.first + 1
    x = builder.with_border(x, before, after, x.length + before + after, "constant", reach.fill)

    # The last output of a step is the last one whose window is complete.
    per_step = whole_steps(x.per_step, reach.stride)
    delay = max(divide_up(x.delay + extent, reach.stride) - 1, builder.least_delay(x, per_step, length))
    window = builder.read(x, Span(x.per_step, -delay * reach.stride, (per_step - 1) * reach.stride + extent))

    def without_time(pads: tuple[int, ...]) -> list[int]:
        return [0 if axis == x.axis else pad for axis, pad in enumerate(pads, start=2)]

    op = node.op.evolve(pads_begin=without_time(node.op.pads_begin), pads_end=without_time(node.op.pads_end))
    return Streamed(op(window, *weights), x.axis, per_step, delay, length)
