"""This module builds small models with OpenVINO's own API, for the forms and corner cases of each importable layer.

A case is a function that builds the layer on Parameters, and the arrays to feed them. `case` registers one, and
`build` turns it into a model. All arrays come from one random generator, so a new draw changes every later array.

`o` is OpenVINO's opset 15, and `o1`, `o4`, `o7` and `o16` are the opsets with those numbers.
"""

from functools import partial

import numpy as np
import openvino
from openvino import opset1 as o1, opset4 as o4, opset7 as o7, opset15 as o, opset16 as o16
from openvino.utils.node_factory import NodeFactory

_RNG = np.random.default_rng(0)
# This maps each case's name to the function that builds its layer and the arrays to feed.
CASES = {}


def floats(*shape):
    """Return a float32 array of normally distributed numbers."""
    return _RNG.standard_normal(shape, "f")


def integers(low, high, *shape, dtype="int32"):
    """Return an array of random integers from `low` up to but excluding `high`."""
    return _RNG.integers(low, high, shape).astype(dtype)


def case(name, make, *arrays):
    """Register a case. `make` is called with one Parameter for each array, and returns the layer."""
    assert name not in CASES
    CASES[name] = make, arrays


def layer(layer_type, opset, *inputs, **attributes):
    """Create a layer of a given opset, for forms that have no builder function."""
    return NodeFactory(f"opset{opset}").create(layer_type, openvino.utils.types.as_nodes(*inputs), attributes)


# These inputs are shared by many cases.
X = floats(2, 4, 6, 6)  # This is a batch of images.
ROWS, OTHER = floats(3, 5), floats(3, 5)
FLAGS = integers(0, 2, 3, 5, dtype="bool")
INTEGERS, DIVISORS = integers(-9, 10, 3, 5), np.int32([3, -2, 4, -5, 1])
HALVES = np.float32([-2.5, -1.5, -0.5, 0.49, 0.5, 1.5, 2.5, 3.2])
SPECIAL_FLOATS = np.float32([0, np.inf, -np.inf, np.nan])
f32, i64 = np.float32, np.int64

# Element by element.
for name in (
    *("abs", "atan", "cos", "cosh", "erf", "exp", "floor", "sigmoid", "sign", "sin", "sinh", "tan", "tanh", "relu"),
    *("ceiling", "negative", "asinh", "mish", "hswish", "hsigmoid", "softplus", "softsign", "swish"),
):
    case(name, getattr(o, name), ROWS)
for name in "acos", "asin", "atanh", "log", "sqrt":
    case(name, getattr(o, name), abs(np.tanh(ROWS)))
for name in (
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "squared_difference", "mod", "floor_mod"),
    *("equal", "not_equal", "greater", "greater_equal", "less", "less_equal"),
):
    case(name, getattr(o, name), ROWS, OTHER[0])
for name in "divide", "mod", "floor_mod", "bitwise_and", "bitwise_or", "bitwise_xor":
    case(f"{name} of integers", getattr(o, name), INTEGERS, DIVISORS)
for name in "logical_and", "logical_or", "logical_xor", "bitwise_xor":
    case(name, getattr(o, name), FLAGS, FLAGS[0])
for name in "is_nan", "is_inf", "is_finite":
    case(name, getattr(o, name), SPECIAL_FLOATS)
for mode in "half_to_even", "half_away_from_zero":
    case(f"round {mode}", partial(o.round, mode=mode), HALVES)
for mode in "erf", "tanh":
    case(f"gelu {mode}", partial(o.gelu, approximation_mode=mode), ROWS)
case("acosh", o.acosh, abs(ROWS) + 1)
case("power", o.power, abs(ROWS), OTHER)
case("truncating divide", lambda a, b: layer("Divide", 1, a, b, m_pythondiv=False), INTEGERS, DIVISORS)
case("logical_not", o.logical_not, FLAGS)
case("bitwise_not", o.bitwise_not, INTEGERS)
case("left shift", o.bitwise_left_shift, INTEGERS, abs(DIVISORS))
case("right shift", o.bitwise_right_shift, INTEGERS, abs(DIVISORS))
case("select", o.select, FLAGS, ROWS, OTHER[0])
case("identity", o16.identity, ROWS)
case("convert", lambda x: o.convert(x, "i32"), HALVES)
case("convert_like", o.convert_like, INTEGERS, ROWS)
case("clamp", lambda x: o.clamp(x, -0.5, 0.25), ROWS)
case("clamp of integers", lambda x: o.clamp(x, -2.5, 3.5), INTEGERS)
case("elu", lambda x: o.elu(x, 0.3), ROWS)
case("selu", lambda x: o.selu(x, f32([1.5]), f32([0.7])), ROWS)
case("swish with beta", lambda x: o.swish(x, f32(1.7)), ROWS)
case("hard_sigmoid", lambda x: o.hard_sigmoid(x, f32(0.25), f32(0.5)), ROWS)
case("hard_sigmoid from float16", lambda x: o.hard_sigmoid(x, *[o.convert(np.float16(0.25), "f32")] * 2), ROWS)
case("prelu by channel", lambda x: o.prelu(x, f32([1, 2, 3, 4])), X)
case("prelu along the last axis", lambda x: o.prelu(x, f32([1, 2, 3, 4, 5, 6])), X)
case("random", lambda x: o.less(o.random_uniform(o.shape_of(x), f32(2), f32(3), "f32"), f32(3)), ROWS)

# Shapes.
case("shape_of", lambda x: o.shape_of(x, "i32"), X)
case("reshape", lambda x: o.reshape(x, np.int32([0, -1, 3]), True), X)
case("squeeze skips other sizes", lambda x: o1.squeeze(o.reshape(x, [1, 3, 1, 5], False), [0, 1]), ROWS)
case("squeeze all", lambda x: o.squeeze(o.reshape(x, [1, 3, 1, 5], False)), ROWS)
case("unsqueeze", lambda x: o.unsqueeze(x, np.int32(-1)), ROWS)
case("transpose", lambda x: o.transpose(x, [1, 3, 0, 2]), X)
case("transpose in reverse", lambda x: o.transpose(x, i64([])), X)
case("concat", lambda a, b: o.concat([a, b, a], -1), ROWS, OTHER)
case("broadcast", lambda x: o.broadcast(x, [2, 3, 5]), ROWS)
case("broadcast both ways", lambda x: o.broadcast(x, [2, 1, 1], broadcast_spec="bidirectional"), ROWS)
case("broadcast explicit", lambda x: o.broadcast(x, [3, 2, 5, 4], [0, 2], "explicit"), ROWS)
case("tile with more axes", lambda x: o.tile(x, [2, 1, 2]), ROWS)
case("tile with fewer axes", lambda x: o.tile(x, [2]), ROWS)
case("shuffle_channels", lambda x: o.shuffle_channels(x, -1, 3), X)
for mode in "blocks_first", "depth_first":
    case(f"depth_to_space {mode}", partial(o.depth_to_space, mode=mode, block_size=2), floats(1, 8, 2, 3))
    case(f"space_to_depth {mode}", partial(o.space_to_depth, mode=mode, block_size=2), X)
case("range of fractions", lambda *limits: o.range(*limits, "i32"), f32(1.5), f32(6.5), f32(1.5))
case("range against its step", lambda *limits: o.range(*limits, "i64"), i64(5), i64(2), i64(1))
case("range of constants", lambda x: o.add(x, o.range(f32(0.7), f32(5.2), f32(1.5), "i32")), INTEGERS)
case("range of a size", lambda x: o.range(i64(1), o.gather(o.shape_of(x), 1, 0), i64(2), "f32"), ROWS)

# Cutting and padding.
case("slice", lambda x: o.slice(x, [-1, 1], [-(2**63), 9], [-2, 2], [3, 1]), X)
case("slice backward to the greatest integer", lambda x: o.slice(x, [3], [2**63 - 1], [-1], [1]), ROWS)
case("slice at run time", o.slice, ROWS, np.int32([2, 1]), np.int32([0, 4]), np.int32([-1, 2]))
NO_MASK = [0, 0, 0]
for name, masks in {
    "masks": ([1, 0, 0], [1, 0, 1]),
    "new axis": (NO_MASK, NO_MASK, [0, 1, 0]),
    "shrink": (NO_MASK, NO_MASK, NO_MASK, [1, 0, 1]),
    "ellipsis": (NO_MASK, NO_MASK, NO_MASK, NO_MASK, [0, 1, 0]),
    "all at once": (NO_MASK, NO_MASK, [1, 0, 0], [0, 0, 1], [0, 1, 0]),
}.items():
    case(f"strided_slice {name}", lambda x, m=masks: o.strided_slice(x, [1, 1, -2], [2, 3, 0], [1, 1, -2], *m), X)
case(
    "strided_slice at run time", lambda *a: o.strided_slice(*a, [1, 2], [1, 0], [0, 0]), ROWS, i64([1, 1]), i64([2, 9])
)
case("split", lambda x: o.split(x, -1, 3), X)
case("variadic_split", lambda x: o.variadic_split(x, 2, [1, -1, 2]), X)
for mode in "constant", "edge", "reflect", "symmetric":
    case(f"pad {mode}", lambda x, m=mode: o.pad(x, [1, 2], [2, 0], m), ROWS)
    case(f"pad and crop {mode}", lambda x, m=mode: o.pad(x, [0, -3], [-1, 3], m), ROWS)
case("pad at run time", lambda x, a, b, c: o.pad(x, a, b, "constant", c), ROWS, i64([1, -1]), i64([0, 2]), f32(7))
case("reverse_sequence", lambda x: o.reverse_sequence(x, np.int32([3, 1, 2, 3, 2]), 1, 0), ROWS)

# Indexing.
case("gather", lambda x: o.gather(x, [[-1, 0]], -1), ROWS)
case("gather out of range", lambda x, indices: o.gather(x, indices, 1), X, np.int32([[-5, -4, 0], [3, 4, 9]]))
case("gather before negative indices", lambda x, indices: o7.gather(x, indices, 1), ROWS, np.int32([-1, 0, 4, 5]))
case("gather by batch", lambda x, indices: o.gather(x, indices, 2, 1), X, integers(-7, 7, 2, 3, 2))
case("gather by batch from the end", lambda x, indices: o.gather(x, indices, 2, -1), X, integers(0, 6, 2, 4, 2))
case("gather_elements", lambda x, indices: o.gather_elements(x, indices, 1), ROWS, integers(0, 5, 3, 2))
case("gather_nd", lambda x, indices: o.gather_nd(x, indices, 1), X, integers(0, 4, 2, 3, 2))
for reduction in "none", "sum", "prod", "min", "max":
    update = partial(o.scatter_elements_update, axis=np.int32(1), reduction=reduction)
    case(f"scatter_elements {reduction}", update, ROWS, np.int32([[0, -1], [3, 1], [2, 4]]), floats(3, 2))
for reduction in "none", "sum", "sub", "max":
    case(
        f"scatter_nd {reduction}",
        partial(o.scatter_nd_update, reduction=reduction),
        ROWS,
        np.int32([[2], [0]]),
        floats(2, 5),
    )
case("scatter_update", lambda *a: o.scatter_update(*a, 1), ROWS, np.int32([[4], [0]]), floats(3, 2, 1))
case("one_hot", lambda indices: o.one_hot(indices, 4, f32(2), f32(-1), 1), np.int32([[0, 3, 4], [-1, 2, 1]]))

# Selection.
for name in "sum", "mean", "max", "min", "prod", "l1", "l2":
    reduce = getattr(o, f"reduce_{name}")
    keep_dims = name not in ("sum", "prod")
    case(f"reduce_{name}", lambda x, f=reduce, keep=keep_dims: f(x, [-1, 1], keep), X)
for name in "and", "or":
    case(f"reduce_logical_{name}", lambda x, n=name: getattr(o, f"reduce_logical_{n}")(x, np.int32(0)), FLAGS)
case("reduce no axes", lambda x: o.reduce_sum(x, i64([])), ROWS)
case("cum_sum", lambda x: o.cum_sum(x, np.int32(-1), exclusive=True, reverse=True), ROWS)
case("non_zero", lambda x: o.non_zero(x, "i32"), FLAGS)
case("topk", lambda x: o.topk(x, 2, -1, "max", "value"), ROWS)
case("topk by index", lambda x: o.topk(x, 3, 1, "min", "index", "i64"), ROWS)
case("topk of ties", lambda x: o.topk(x, 4, 1, "max", "value", stable=True), INTEGERS // 5)
BOXES = f32([[[0, 0, 1, 1], [0, 0, 1, 2], [5, 5, 6, 6], [0, 0.1, 1, 1.1], [5, 5, 9, 9]]])
for is_sorted in True, False:
    suppression = partial(o.non_max_suppression, sort_result_descending=is_sorted, output_type="i32")
    settings = i64(3), f32(0.5), f32(-1)
    case(f"suppression {is_sorted}", lambda *a, f=suppression, s=settings: f(*a, *s), BOXES, floats(1, 2, 5))
case(
    "suppression at the threshold",
    lambda *a: o.non_max_suppression(*a, i64(5), f32(0.5)),
    BOXES,
    f32([[[5, 4, 3, 2, 1]]]),
)

# Windows and products.
W, ONES, TWOS = floats(4, 4, 3, 3), [1, 1], [2, 2]
case("convolution", lambda x: o.convolution(x, W, [2, 1], [1, 0], [0, 2], [1, 2]), X)
case("convolution same", lambda x: o.convolution(x, W, TWOS, ONES, ONES, TWOS, "same_lower"), X)
case("group_convolution", lambda x: o.group_convolution(x, W.reshape(2, 4, 2, 3, 3), ONES, ONES, ONES, ONES), X)
case("backprop", lambda x: o.convolution_backprop_data(x, W, TWOS, None, [1, 0], ONES, output_padding=[1, 0]), X)
for pad in "same_upper", "same_lower":
    backprop = partial(o.convolution_backprop_data, filters=W, strides=TWOS, auto_pad=pad)
    case(f"backprop {pad}", backprop, X)
    case(f"backprop {pad} to a shape", partial(backprop, output_shape=np.int32([12, 10])), X)
case("group backprop", lambda x: o.group_convolution_backprop_data(x, W.reshape(2, 2, 4, 3, 3), TWOS), X)
case("max_pool", lambda x: o.max_pool(x, TWOS, ONES, ONES, [0, 0], [3, 3], "ceil"), X)
case("avg_pool", lambda x: o.avg_pool(x, TWOS, ONES, ONES, [3, 3], True), X)
case("adaptive_avg_pool", lambda x: o.adaptive_avg_pool(x, np.int32([4, 5])), X)
case("adaptive_max_pool", lambda x: o.adaptive_max_pool(x, np.int32([3, 2]), "i32"), X)
case("matmul", lambda a, b: o.matmul(a, b, True, False), ROWS, OTHER)
case("matmul of batches", lambda a, b: o.matmul(a, b, False, True), X, floats(5, 6))
case("matmul of a vector", lambda a, b: o.matmul(a, b, True, True), OTHER[0], ROWS)
case("einsum", lambda *a: o.einsum(list(a), "ab,cb->ca"), ROWS, OTHER)

# Norms.
CHANNELS = [abs(floats(4)) for _ in range(4)]
case("softmax", lambda x: o.softmax(x, -2), X)
case("log_softmax", lambda x: o.log_softmax(x, 1), X)
case("mvn", lambda x: o.mvn(x, [-1], True, 0.1, "inside_sqrt"), X)
case("mvn outside", lambda x: o.mvn(x, [2, 3], True, 0.1, "outside_sqrt"), X)
case("mvn of the mean", lambda x: o.mvn(x, [1, 2, 3], False, 0.1, "inside_sqrt"), X)
case("mvn across channels", lambda x: o4.mvn(x, True, True, 0.1), X)


def _rank(x):
    """Build the layers that compute a tensor's rank at run time."""
    return o.squeeze(o.shape_of(o.shape_of(x)))


case(
    "mvn along computed axes", lambda x: o.mvn(x, o.range(i64(2), _rank(x), i64(1), "i64"), True, 0.1, "inside_sqrt"), X
)
case("group_normalization", lambda x: o.group_normalization(x, *CHANNELS[:2], 2, 0.1), X)
case("batch_norm", lambda x: o.batch_norm_inference(x, *CHANNELS, 0.1), X)
for mode in "add", "max":
    case(f"normalize_l2 {mode}", lambda x, m=mode: o.normalize_l2(x, [1], 2.0, m), X)
case("lrn", lambda x: o.lrn(x, [1], 0.1, 0.75, 1.0, 3), X)

# Attention.
QKV = floats(2, 2, 3, 4), floats(2, 2, 5, 4), floats(2, 2, 5, 4)
case("attention", o.scaled_dot_product_attention, *QKV)
case("attention causal", partial(o.scaled_dot_product_attention, causal=True), X, X[::-1], X * 2)
case("attention with a bias", lambda *a: o.scaled_dot_product_attention(*a, f32(0.3)), *QKV, ROWS)
case("attention with flags", o.scaled_dot_product_attention, *QKV, FLAGS | np.eye(3, 5, dtype=bool))

# Recurrent layers: a batch of 2, 4 steps, 5 features and 3 units.
SEQUENCES, LENGTHS = floats(2, 4, 5), np.int32([4, 2])


def weights(gates, *directions, biases=None):
    """Return the input weights, the recurrent weights and the biases of a recurrent layer.

    `directions` is the size of the leading axis, which a cell does not have. `biases` is the number of bias
    vectors, if that differs from the number of gates.
    """
    return (
        floats(*directions, 3 * gates, 5),
        floats(*directions, 3 * gates, 3),
        floats(*directions, 3 * (biases or gates)),
    )


for direction, directions in ("forward", 1), ("reverse", 1), ("bidirectional", 2):
    state, attributes = floats(2, directions, 3), {"hidden_size": 3, "direction": direction}
    for name, gates, states in ("lstm", 4, [state, -state]), ("gru", 3, [state]), ("rnn", 1, [state]):
        make, layer_weights = partial(getattr(o, f"{name}_sequence"), **attributes), weights(gates, directions)
        case(f"{name} {direction}", lambda *a, f=make, w=layer_weights: f(*a, *w), SEQUENCES, *states, LENGTHS)
STATE, LATE_RESET_WEIGHTS = floats(2, 3), weights(3, 1, biases=4)
gru_resetting_late = partial(o.gru_sequence, hidden_size=3, direction="forward", linear_before_reset=True)
case("gru resets late", lambda *a: gru_resetting_late(*a, *LATE_RESET_WEIGHTS), SEQUENCES, STATE[:, None], LENGTHS)
case("lstm_cell", lambda *a, w=weights(4): o.lstm_cell(*a, *w, 3), SEQUENCES[:, 0], STATE, -STATE)  # noqa: B008
case("gru_cell", lambda *a, w=weights(3): o.gru_cell(*a, *w, 3), SEQUENCES[:, 0], STATE)  # noqa: B008
case("rnn_cell", lambda *a, w=weights(1): o.rnn_cell(*a, *w, 3, ["relu"], [], []), SEQUENCES[:, 0], STATE)  # noqa: B008

# Quantization.
LIMITS = f32([1, 2, 0.7, 3]).reshape(1, 4, 1, 1)
case("fake_quantize", lambda x: o.fake_quantize(x, f32(-1), f32(1.5), f32(0), f32(10), 16), X)
case("fake_quantize to bytes", lambda x: o.fake_quantize(x, *f32([-1.28, 1.27] * 2), 256), X)
case("fake_quantize by channel", lambda x: o.fake_quantize(x, LIMITS * 0, LIMITS, LIMITS * 0, LIMITS, 256), X)
case("fake_quantize to two levels", lambda x: o.fake_quantize(x, *f32([0.1, 0.3, -1, 1]), 2), X)

# Resampling.
for mode in "nearest", "linear_onnx", "linear", "cubic":
    for origin in "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners":
        resize = partial(o.interpolate, mode=mode, coordinate_transformation_mode=origin, axes=[2, 3])
        case(f"interpolate {mode} {origin}", partial(resize, scales_or_sizes=[9, 5], shape_calculation_mode="sizes"), X)
for rounding in "round_prefer_floor", "round_prefer_ceil", "floor", "ceil":
    resize = partial(o.interpolate, nearest_mode=rounding, pads_begin=[0, 0, 1, 0], pads_end=[0, 0, 1, 0])
    case(f"interpolate {rounding}", lambda x, f=resize: f(x, f32([1, 1, 0.5, 2]), "nearest", "scales"), X)
for mode in "bilinear_pillow", "bicubic_pillow":
    case(f"interpolate {mode}", lambda x, m=mode: o.interpolate(x, [4, 9], m, "sizes", axes=[2, 3]), X)
BY_SCALES = {"mode": "cubic", "shape_calculation_mode": "scales"}
case("interpolate-4", lambda x: layer("Interpolate", 4, x, [1, 1], f32([2, 1.5]), [2, 3], **BY_SCALES), X)
for mode, padding in ("bilinear", "zeros"), ("nearest", "border"), ("bicubic", "reflection"):
    settings = {"mode": mode, "padding_mode": padding, "align_corners": mode == "nearest"}
    case(f"grid_sample {mode}", partial(o.grid_sample, attributes=settings), X, floats(2, 3, 5, 2))
for alignment in "asymmetric", "half_pixel_for_nn", "half_pixel":
    align = partial(o.roi_align, pooled_h=2, pooled_w=3, sampling_ratio=2, spatial_scale=0.5, mode="avg")
    regions = f32([[0, 1, 7, 9], [2, 2, 11, 5]])
    case(f"roi_align {alignment}", partial(align, aligned_mode=alignment), X, regions, np.int32([1, 0]))


# Control flow.
def _parameters_like(*values):
    """Return a Parameter with the shape and type of each value, for use in a body."""
    return [o.parameter(value.output(0).partial_shape, value.output(0).element_type) for value in values]


def _branches(condition, a, b):
    """Build an If that adds `a` and `b`, or else concatenates `a` with itself."""
    node = o.if_op(condition)
    then_a, then_b = _parameters_like(a, b)
    (else_a,) = _parameters_like(a)
    results = o.result(o.add(then_a, then_b)), o.result(o.concat([else_a, else_a], 0))
    node.set_then_body(openvino.Model([results[0]], [then_a, then_b]))
    node.set_else_body(openvino.Model([results[1]], [else_a]))
    node.set_input(a.output(0), then_a, else_a)
    node.set_input(b.output(0), then_b, None)
    node.set_output(*results)
    return node


def _loop(limit, x, step):
    """Build a Loop that accumulates multiples of `step`, and stops at the limit or after iteration number 3."""
    node = o.loop(limit, o.constant(True))
    iteration = o.parameter([], i64)
    total, increment = _parameters_like(x, step)
    new_total = o.add(total, o.multiply(increment, o.convert(iteration, "f32")))
    condition = o.less(iteration, i64(3))
    doubled = o.add(new_total, new_total)
    node.set_function(openvino.Model([condition, new_total, doubled], [iteration, total, increment]))
    node.set_special_body_ports([0, 0])
    node.set_merged_input(total, x.output(0), new_total.output(0))
    node.set_invariant_input(increment, step.output(0))
    node.get_iter_value(new_total.output(0), -1)
    node.get_iter_value(doubled.output(0), -1)
    return node


def _iterator(x, start, stride):
    """Build a TensorIterator along axis 1 of `x`, forward if `stride` is 1 and backward if it is -1."""
    node = o.tensor_iterator()
    part = o.parameter([2, 1, 5], f32)
    (total,) = _parameters_like(start)
    new_total = o.add(o.tanh(total), part)
    # The numbers are the start, the stride, the size of a part, the end and the axis.
    slicing = (0, 1, 1, -1, 1) if stride > 0 else (-1, -1, 1, 0, 1)
    node.set_body(openvino.Model([new_total], [part, total]))
    node.set_sliced_input(part, x.output(0), *slicing)
    node.set_merged_input(total, start.output(0), new_total.output(0))
    node.get_concatenated_slices(new_total.output(0), *slicing)
    node.get_iter_value(new_total.output(0), -1)
    return node


for flag in True, False:
    case(f"if {flag}", _branches, np.array(flag), ROWS, OTHER)
for limit in 2, 9, -1:
    case(f"loop up to {limit}", _loop, i64(limit), ROWS, OTHER)
for stride in 1, -1:
    case(f"tensor_iterator {stride}", partial(_iterator, stride=stride), SEQUENCES, floats(2, 1, 5))


def build(name):
    """Return the OpenVINO model of a case, and its feed. The first axis of the first input is left dynamic."""
    make, arrays = CASES[name]
    feed = {f"x{index}": np.asarray(array) for index, array in enumerate(arrays)}
    shapes = [list(array.shape) for array in feed.values()]
    # Recurrent cases keep static shapes, because only then does OpenVINO heed the sequence lengths.
    if shapes[0] and arrays[-1] is not LENGTHS:
        shapes[0][0] = -1
    inputs = [o.parameter(shape, array.dtype, key) for shape, (key, array) in zip(shapes, feed.items())]
    for key, parameter in zip(feed, inputs):
        parameter.output(0).set_names({key})
    node = make(*inputs)
    node.validate_and_infer_types()
    return openvino.Model(node.outputs(), inputs), feed
