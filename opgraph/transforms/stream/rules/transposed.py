"""The rule for ConvTranspose, which streams by overlap-add, so that no product is computed twice.

Each input position adds a copy of the kernel to the output. The copies of a chunk reach past the outputs that the chunk
completes, and that tail is kept in a state. With a kernel of 4, a stride of 2 and the inputs `a` and `b` in two steps:

    Position    0     1     2        3        4     5
    Step 0      a0    a1    (a2)     (a3)                   The tail is in brackets.
    Step 1                  a2+b0    a3+b1    (b2)  (b3)
"""

from collections.abc import Sequence
from typing import Any

from opgraph import ops
from opgraph.dims.expr import as_dim
from opgraph.graph import Node, Reach, Value
from opgraph.transforms.batch.batch_dim import with_dim
from opgraph.transforms.stream.builder import Builder, slice_axis
from opgraph.transforms.stream.pointwise import real_dims
from opgraph.transforms.stream.rules.sliding import are_fixed, overshoot, require_own_axis, used_ends
from opgraph.transforms.stream.rules.tables import RULES
from opgraph.transforms.stream.streamed import CannotStream, Converted, Streamed


@RULES.register(ops.ConvTranspose)
def _transposed_convolution(builder: Builder, node: Node, x: Converted, w: Any, bias: Any = None) -> Streamed | None:
    op = node.op
    assert isinstance(op, ops.ConvTranspose)
    if not isinstance(x, Streamed) or x.axis < 2 or not are_fixed((w, bias)):
        return None
    if op.output_shape:
        raise CannotStream("its output_shape fixes the length of its output, however long the input is")
    kernel = op.kernel or [size.value or 0 for size in w.tensor_type.dims[2:]]
    if not all(kernel) or (window := op.window_for(kernel)).is_same:
        return None  # The op's decomposition has explicit pads.
    require_own_axis(x)
    index, length = x.axis - 2, real_dims(builder, node.outputs[0])[x.axis]
    stride, extent, cropped = window.strides[index], window.extents[index], window.pads_begin[index]
    tail = max(extent - stride, 0)

    x = builder.delayed(x)
    reach = Reach(1, cropped - extent + stride, cropped, divisor=stride)
    reads_past_end = overshoot(builder, x, reach, used_ends(builder, node, x.axis) or [length]) > 0
    chunk = builder.masked(x, x.newest, 0, at_start=tail > cropped, at_end=reads_past_end)

    def along_time(amounts: Sequence[int], amount: int) -> list[int]:
        return [amount if i == index else other for i, other in enumerate(amounts or [0] * window.rank)]

    uncropped = op.evolve(
        auto_pad="explicit",
        pads_begin=along_time(window.pads_begin, 0),
        pads_end=along_time(window.pads_end, 0),
        output_padding=along_time(op.output_padding, max(stride - extent, 0)),
    )
    per_step = x.per_step * stride
    if not tail:
        y = uncropped(chunk, w, bias)
    else:
        y = _overlap_add(builder, uncropped(chunk, w), x.axis, per_step, tail)
        if bias is not None:
            y = y + ops.Unsqueeze()(bias, list(range(1, y.ndim - 1)))
    full = Streamed(y, x.axis, per_step, x.delay * stride, length + cropped)
    return builder.with_border(full, -cropped, length)


def _overlap_add(builder: Builder, products: Value, axis: int, count: int, tail: int) -> Value:
    """Add the tail of the earlier steps to a chunk's products, return the first `count` sums, and keep the rest."""
    state = builder.states.new("overlap", products.dtype, with_dim(products.tensor_type.dims, axis, as_dim(tail)))
    pads = [0] * (2 * products.ndim)
    pads[products.ndim + axis] = count
    sums = products + ops.Pad()(state, pads)
    builder.states.update(state, slice_axis(sums, axis, count, tail))
    return slice_axis(sums, axis, 0, count)
