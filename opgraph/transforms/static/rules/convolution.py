"""Rules for the convolutions whose pads depend on a real size or stand for a computed zero point, and for Col2Im."""

from opgraph import ops
from opgraph.dims import maximum
from opgraph.errors import AdaptationError
from opgraph.graph import Node, Value
from opgraph.ops.building.helpers import as_scalar
from opgraph.ops.neural.convolution import Convolution
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.padded import Extent, Padded, capacity, unpadded_axis
from opgraph.transforms.static.reshaping import reshape, reshape_stored
from opgraph.transforms.static.rules.tables import RULES, output_dims
from opgraph.transforms.static.sliding import SlidingWindows


def _parameter_values(x: Padded, parameters: tuple[Padded | None, ...]) -> list[Value | None]:
    """Return the weights and the other inputs after the first. Neither they nor the channels may have padding."""
    if 1 in x.padded_axes or any(parameter is not None and parameter.padded_axes for parameter in parameters):
        raise AdaptationError("its channels or filters must have a fixed number if its pads depend on a size")
    return [None if parameter is None else parameter.value for parameter in parameters]


@RULES.register(ops.Conv, ops.ConvInteger, ops.QLinearConv)
def _convolution(builder: Builder, node: Node, x: Padded, *parameters: Padded | None) -> Padded | None:
    """Make SAME padding explicit, and mask with the zero point even if the model computes it."""
    op = node.op
    assert isinstance(op, Convolution)
    window = op.sliding_window([value.tensor_type for value in node.inputs if value is not None])
    if window is None or x.padded_axes <= {0, 1}:
        return None
    zero_point = None if op.is_a(ops.Conv) or len(parameters) < 2 else parameters[1]
    has_computed_zero = zero_point is not None and zero_point.value.tensor is None
    if not has_computed_zero and not (window.is_same and max(window.strides) > 1):
        return None
    windows = SlidingWindows(builder, window, x, output_dims(builder, node)[2:])
    if window.is_same:
        windows.check_same_padding(window.auto_pad)
    stored = windows.input(0 if zero_point is None else as_scalar(zero_point.value))
    return windows.output(op.evolve(**windows.attributes())(stored, *_parameter_values(x, parameters)))


@RULES.register(ops.ConvTranspose)
def _transposed_convolution(builder: Builder, node: Node, x: Padded, w: Padded, *bias: Padded | None) -> Padded | None:
    """Meet an `output_shape` by computing the output without pads, and picking the part that the real pads leave."""
    op = node.op
    assert isinstance(op, ops.ConvTranspose)
    if not op.output_shape or x.padded_axes <= {0, 1}:
        return None
    window, spatial_axes = op.window_for(w.shape[2:]), range(2, x.rank)
    output_sizes, pads_begin = op.output_sizes_and_pads(window, x.dims[2:])
    x = builder.compact(x, spatial_axes)
    for axis, size, stride in zip(spatial_axes, output_sizes, window.strides):
        # The output may be longer than what the input reaches, and zeros in the input make up for that.
        x = builder.relayout(x, axis, (Extent(x.dims[axis], max(x.shape[axis], -(-size // stride) + 1)),))
    without_pads = op.evolve(auto_pad="explicit", pads_begin=(), pads_end=(), output_shape=())
    (full,) = Node(without_pads, [builder.mask(x, spatial_axes, 0).value, *_parameter_values(x, (w, *bias))]).outputs
    y = Padded(full, (x.layout[0], *Padded.whole(full).layout[1:]))
    for axis, size, pad in zip(spatial_axes, output_sizes, pads_begin):
        layout = unpadded_axis(size)
        y = builder.take(y, axis, builder.real_indices(layout) + builder.sizes.vector(maximum(pad, 0)), layout)
    return y


@RULES.register(ops.Col2Im)
def _col2im(builder: Builder, node: Node, x: Padded, _image: Padded, _block: Padded) -> Padded | None:
    """Arrange the columns as the windows of the greatest image, with zeros for the windows that are not real."""
    op, block = node.op, node.inputs[2].tensor_type.values
    assert isinstance(op, ops.Col2Im)
    if not block:
        return None
    _, channels, *image = output_dims(builder, node)
    window, sizes = op.window_for(block), builder.sizes
    image_layout = list(map(sizes.layout_for, image))
    stored_image = list(map(capacity, image_layout))

    counts = list(map(sizes.simplify, window.counts(image)))
    x = reshape(builder, x, [*x.dims[:2], *counts])
    x = builder.compact(x, [1])
    for axis, (count, stored) in enumerate(zip(counts, window.counts(stored_image)), start=2):
        x = builder.relayout(x, axis, (Extent(count, stored),))
    x = builder.relayout(x, 1, sizes.layout_for(x.dims[1]))
    columns = reshape_stored(builder.mask(x, range(2, x.rank), 0).value, [*x.shape[:2], -1])
    return Padded(op(columns, stored_image, list(block)), (x.layout[0], sizes.layout_for(channels), *image_layout))
