"""Draws random models of the kind that can stream, which the general generator rarely makes.

A model is a chain of layers, each of which takes and gives a tensor `[N, CHANNELS, time]`. A layer in `SAME_LENGTH`
keeps the length, so that branches of such layers can meet again. One in `ANY_LENGTH` may change it.
"""

import contextlib

import numpy as np

from tests.fuzzing.builder import Builder, StepNotApplicable

CHANNELS = 2
SYMBOL = "T"
_OPSETS = [9, 10, 11, 12, 13, 13, 17, 17, 18, 19, 21, 22]
_END = 2**63 - 1
_MAX_DEPTH = 2


def draw_model(seed):
    """Return the builder that holds a seed's inputs, and the model. Its symbols are `SYMBOL`, and perhaps `N`."""
    builder = Builder(seed, _OPSETS)
    rng, batch = builder.rng, builder.rng.choice([1, 2, "N"])
    if builder.chance(0.3):
        x = builder.add("Transpose", builder.add_input([SYMBOL, batch, CHANNELS]), perm=[1, 2, 0])
    else:
        x = builder.add_input([batch, CHANNELS, SYMBOL])
    if builder.chance(0.15):
        x = builder.add("Mul", _chain(builder, x, SAME_LENGTH, 1), builder.add_input([batch, 1, SYMBOL]))
    middle = _chain(builder, x, SAME_LENGTH + ANY_LENGTH * 2, rng.randint(1, 2))
    last = _chain(builder, middle, SAME_LENGTH + ANY_LENGTH * 2, rng.randint(1, 3))
    outputs = [last, middle] if builder.chance(0.2) else [last]
    return builder, builder.model(dict.fromkeys(outputs, np.zeros((1, 1, 1), "f")))


def _chain(builder, x, layers, count):
    """Apply so many random layers. One that the opset cannot express is dropped, and another is drawn."""
    while count:
        node_count = len(builder.nodes)
        try:
            x, count = builder.rng.choice(layers)(builder, x), count - 1
        except StepNotApplicable:
            del builder.nodes[node_count:]
    return x


@contextlib.contextmanager
def _nested(builder):
    """Enclose a layer that holds other layers, and limit how deep that goes."""
    if builder.depth >= _MAX_DEPTH:
        raise StepNotApplicable
    builder.depth += 1
    try:
        yield
    finally:
        builder.depth -= 1


def _weights(builder, *shape):
    """Return weights that keep the values near 1, so that one tolerance fits all models."""
    numbers = np.random.default_rng(builder.rng.getrandbits(32)).uniform(-1, 1, shape)
    return (numbers / np.sqrt(np.prod(shape[1:]))).astype("f")


def _two_parts(builder, total):
    """Return pads that add up to a total. They are often causal."""
    before = builder.rng.choice([total, builder.rng.randint(0, total)])
    return [before, total - before]


def _length(builder, x):
    return builder.add("Gather", builder.add("Shape", x), [2])


def _pad(builder, x, before, after, modes=("constant", "constant", "edge", "reflect")):
    mode = builder.rng.choice(modes)
    fill = [np.float32(1.5)] if mode == "constant" and builder.chance(0.3) else []
    return builder.add("Pad", x, [0, 0, before, 0, 0, after], *fill, mode=mode)


def _pad_end_by(builder, x, amount):
    pads = builder.add("Concat", [0, 0, 0, 0, 0], amount, axis=0)
    return builder.add("Pad", x, pads, mode=builder.rng.choice(["constant", "constant", "edge"]))


def _convolution(builder, x, kernel, op="Conv", **attributes):
    group = builder.rng.choice([1, 1, CHANNELS])
    weights = _weights(builder, CHANNELS, CHANNELS // group, *kernel)
    bias = [_weights(builder, CHANNELS)] if builder.chance(0.7) else []
    return builder.add(op, x, weights, *bias, group=group, **attributes)


def _pooling(builder, x, kernel, **attributes):
    op = builder.rng.choice(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"])
    if op == "AveragePool":
        attributes["count_include_pad"] = builder.rng.randrange(2)
    return builder.add(op, x, kernel_shape=[kernel], **attributes)


# Layers that keep the length.


def _activation(builder, x):
    return builder.add(builder.rng.choice(["Relu", "Tanh", "Sigmoid", "Elu", "Abs"]), x)


def _same_convolution(builder, x):
    kernel, dilation = builder.rng.randint(1, 5), builder.rng.choice([1, 1, 2, 5])
    reach = (kernel - 1) * dilation
    pads, way = _two_parts(builder, reach), builder.rng.choice(["pads", "pads", "Pad", "chomp"])
    if way == "Pad":
        return _convolution(builder, _pad(builder, x, *pads), [kernel], dilations=[dilation])
    if way == "chomp" and reach:
        y = _convolution(builder, x, [kernel], dilations=[dilation], pads=[reach, reach])
        return builder.add("Slice", y, [0], [-reach], [2])
    return _convolution(builder, x, [kernel], dilations=[dilation], pads=pads)


def _same_pooling(builder, x):
    kernel = builder.rng.randint(2, 4)
    return _pooling(builder, x, kernel, pads=_two_parts(builder, kernel - 1))


def _convolution_with_frequency(builder, x):
    """Treat the channels as a second spatial axis, before time or after it."""
    kernel = builder.rng.randint(1, 3)
    before, after = _two_parts(builder, kernel - 1)
    image = builder.add("Unsqueeze", x, [1])
    if builder.chance(0.5):
        image = builder.add("Conv", image, _weights(builder, 1, 1, 3, kernel), pads=[1, before, 1, after])
    else:
        image = builder.add("Transpose", image, perm=[0, 1, 3, 2])
        image = builder.add("Conv", image, _weights(builder, 1, 1, kernel, 3), pads=[before, 1, after, 1])
        image = builder.add("Transpose", image, perm=[0, 1, 3, 2])
    return builder.add("Squeeze", image, [1])


def _shift(builder, x):
    amount = builder.rng.randint(1, 7)
    if builder.chance(0.5):
        return builder.add("Slice", _pad(builder, x, amount, 0), [0], [-amount], [2])
    return builder.add("Slice", _pad(builder, x, 0, amount), [amount], [_END], [2])


def _recurrent(builder, x):
    op, gates = builder.rng.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    rows = gates * CHANNELS
    inputs = [
        _weights(builder, 1, rows, CHANNELS),
        _weights(builder, 1, rows, CHANNELS),
        _weights(builder, 1, 2 * rows),
    ]
    if builder.chance(0.4):
        shape = builder.add("Concat", [1], builder.add("Gather", builder.add("Shape", x), [0]), [CHANNELS], axis=0)
        inputs += ["", builder.add("Expand", _weights(builder, 1, 1, CHANNELS), shape)]
    y = builder.add(op, builder.add("Transpose", x, perm=[2, 0, 1]), *inputs, hidden_size=CHANNELS)
    return builder.add("Transpose", builder.add("Squeeze", y, [1]), perm=[1, 2, 0])


def _running_total(builder, x):
    total = builder.add("CumSum", x, builder.rng.choice([2, -1]), exclusive=builder.rng.randrange(2))
    return builder.add("Mul", total, 1 / 16)


def _dense(builder, x):
    """Apply a matrix to each position, with time and the batch merged in either order."""
    there, back = builder.rng.choice([([0, 2, 1], [0, 2, 1]), ([2, 0, 1], [1, 2, 0])])
    x = builder.add("Transpose", x, perm=there)
    rows = builder.add("MatMul", builder.add("Reshape", x, [-1, CHANNELS]), _weights(builder, CHANNELS, CHANNELS))
    return builder.add("Transpose", builder.add("Reshape", rows, builder.add("Shape", x)), perm=back)


def _branches(builder, x):
    with _nested(builder):
        left = _chain(builder, x, SAME_LENGTH, builder.rng.randint(0, 1))
        right = _chain(builder, x, SAME_LENGTH, builder.rng.randint(1, 2))
    if builder.chance(0.3):
        both = builder.add("Concat", left, right, axis=1)
        return builder.add("Conv", both, _weights(builder, CHANNELS, 2 * CHANNELS, 1))
    return builder.add(builder.rng.choice(["Add", "Sub", "Mul", "Max"]), left, right)


def _down_and_up(builder, x):
    """One level of a U-Net, which crops its result to the length of the skipped tensor."""
    stride = builder.rng.randint(2, 3)
    kernel = stride + builder.rng.randint(0, 2)
    with _nested(builder):
        y = _convolution(builder, x, [kernel], strides=[stride], pads=_two_parts(builder, kernel - 1))
        y = _chain(builder, y, SAME_LENGTH, builder.rng.randint(0, 1))
    if builder.chance(0.5):
        y = _convolution(builder, y, [kernel], "ConvTranspose", strides=[stride])
    else:
        y = builder.add("Resize", y, "", [1.0, 1.0, float(stride)])
    return builder.add("Add", builder.add("Slice", y, [0], _length(builder, x), [2]), x)


# Layers that may change the length.


def _window_attributes(builder, greatest_pad):
    attributes = {"strides": [builder.rng.choice([1, 2, 2, 3])]}
    if builder.chance(0.2):
        return attributes | {"auto_pad": builder.rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return attributes | {"pads": [builder.rng.randint(0, greatest_pad) for _ in range(2)]}


def _any_convolution(builder, x):
    attributes = _window_attributes(builder, 4)
    dilation = builder.rng.choice([1, 1, 3]) if "pads" in attributes else 1
    return _convolution(builder, x, [builder.rng.randint(1, 5)], dilations=[dilation], **attributes)


def _any_pooling(builder, x):
    kernel = builder.rng.randint(2, 4)
    attributes = _window_attributes(builder, kernel - 1)
    if "pads" in attributes:
        attributes["ceil_mode"] = builder.rng.randrange(2)
    else:  # With a stride above the kernel, the runtime shifts the windows by a negative pad.
        attributes["strides"] = [min(kernel, *attributes["strides"])]
    return _pooling(builder, x, kernel, **attributes)


def _transposed_convolution(builder, x):
    rng = builder.rng
    kernel, stride = rng.randint(1, 6), rng.randint(1, 4)
    attributes = {
        "dilations": [rng.choice([1, 1, 2])],
        "pads": [rng.randrange(kernel), rng.randrange(kernel)],
        "output_padding": [rng.choice([0, rng.randrange(stride)])],
    }
    return _convolution(builder, x, [kernel], "ConvTranspose", strides=[stride], **attributes)


def _resize(builder, x):
    rng = builder.rng
    attributes = {
        "mode": rng.choice(["nearest", "linear"]),
        "coordinate_transformation_mode": rng.choice(["half_pixel", "asymmetric", "pytorch_half_pixel"]),
        "nearest_mode": rng.choice(["floor", "round_prefer_floor", "round_prefer_ceil", "ceil"]),
    }
    # The runtime finds the nearest position in float32, which is exact only for powers of two.
    factor = rng.choice([2, 2, 4] if attributes["mode"] == "nearest" else [2, 3, 4])
    if builder.chance(0.25):
        sizes = builder.add("Mul", builder.add("Shape", x), [1, 1, factor])
        if builder.opset >= 11:
            return builder.add("Resize", x, "", "", sizes, **attributes)
    return builder.add("Resize", x, "", [1.0, 1.0, rng.choice([factor, factor, 0.5])], **attributes)


def _any_pad(builder, x):
    if builder.chance(0.2):
        return _pad(builder, x, builder.rng.randint(-3, 3), builder.rng.randint(-3, 3), ["constant"])
    return _pad(builder, x, builder.rng.randint(0, 5), builder.rng.randint(0, 5))


def _pad_to_multiple(builder, x):
    multiple = builder.rng.randint(2, 4)
    return _pad_end_by(builder, x, builder.add("Mod", builder.add("Neg", _length(builder, x)), [multiple]))


def _pad_to_least_length(builder, x):
    if builder.opset < 12:  # Max takes no integers yet.
        raise StepNotApplicable
    missing = builder.add("Sub", [builder.rng.randint(2, 20)], _length(builder, x))
    return _pad_end_by(builder, x, builder.add("Max", missing, [0]))


def _slice(builder, x):
    rng = builder.rng
    start, end = rng.choice([0, 0, 1, 3, 20]), rng.choice([_END, _END, -1, -4, -20])
    return builder.add("Slice", x, [start], [end], [rng.choice([2, -1])], [rng.choice([1, 1, 2, 3])])


def _repeat_an_end(builder, x):
    if builder.chance(0.5):
        return builder.add("Concat", *[builder.add("Slice", x, [0], [1], [2])] * builder.rng.randint(1, 3), x, axis=2)
    return builder.add("Concat", x, builder.add("Slice", x, [-1], [_END], [2]), axis=2)


def _channels_to_time(builder, x):
    """Upsample as a sub-pixel convolution does."""
    y = builder.add("Conv", x, _weights(builder, 2 * CHANNELS, CHANNELS, 1))
    y = builder.add("Transpose", builder.add("Reshape", y, [0, CHANNELS, 2, -1]), perm=[0, 1, 3, 2])
    return builder.add("Reshape", y, [0, CHANNELS, -1])


def _frames(builder, x):
    """Split time into frames, and reduce each to one position."""
    frames = builder.add("Reshape", x, [0, CHANNELS, -1, builder.rng.randint(2, 3)])
    return builder.add(builder.rng.choice(["ReduceMean", "ReduceMax"]), frames, [3], keepdims=0)


SAME_LENGTH = [
    *[_same_convolution, _branches] * 2,
    *[
        _activation,
        _same_pooling,
        _convolution_with_frequency,
        _shift,
        _recurrent,
        _running_total,
        _dense,
        _down_and_up,
    ],
]
ANY_LENGTH = [
    *[_any_convolution, _any_pooling, _transposed_convolution, _resize, _any_pad, _slice],
    *[_pad_to_multiple, _pad_to_least_length, _repeat_an_end, _channels_to_time, _frames],
]
