"""Steps of a random model that string ops together as exporters do.

Each step takes the `Generator`, `g`, and the name of a tensor, `x`. It adds some nodes, and returns the name of their
result. `g.tensors[x]` is the value of `x` at the sizes for which the model is built. A step need not be valid, since
the generator tries it in ONNX Runtime before keeping it.
"""

import numpy as np
from onnx import numpy_helper

from tests.fuzzing.builder import StepNotApplicable, onnx_dtype
from tests.fuzzing.sampled import DTYPES

INT64_MAX = 2**63 - 1
_NARROW_FLOATS = [16, 17, 19]  # ONNX's codes for bfloat16 and two float8 types, which numpy cannot feed or fetch.


def _window(g, x, dilate):
    """Return random attributes for the window of a pooling or a convolution over `x`."""
    rank = g.tensors[x].ndim - 2
    kernel = g.rng.choices([1, 2, 3], k=rank)
    attributes = {"kernel_shape": kernel, "strides": g.rng.choices([1, 2], k=rank)}
    if rank < 1:
        raise StepNotApplicable
    if g.chance(0.25):
        return attributes | {"auto_pad": g.rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if dilate:
        attributes["dilations"] = g.rng.choices([1, 2], k=rank)
    return attributes | {"pads": [g.rng.randrange(size) for size in kernel * 2]}


def unary(g, x):
    return g.add(g.rng.choice(["Relu", "Neg", "Abs", "Identity", "Dropout", "Softmax", "Tanh"]), x)


def binary(g, x):
    """Combine `x` elementwise with another tensor, with itself or with a constant, in either order."""
    dtype = g.tensors[x].dtype
    other = g.rng.choice([g.pick_tensor(like=x), g.pick_tensor(like=x), x, None, None])
    if other is None:
        other = g.rng.choice([np.array(g.rng.choice([0, 1, 1, 2, 0.5]), dtype), g.weights(x, g.tensors[x].shape[-1])])
    return g.add(g.rng.choice(["Add", "Mul", "Sub", "Max"]), *g.rng.sample([x, other], 2))


def divide(g, x):
    """Divide `x` by 2, or by a number that is computed from sizes."""
    return g.add("Div", x, g.cast(g.size(), g.tensors[x].dtype) if g.chance(0.5) else np.array(2, g.tensors[x].dtype))


def cast(g, x):
    """Cast `x` to another type, or to a narrow float and back."""
    if g.chance(0.2):
        narrow = g.add("Cast", g.require_exact(x), to=g.rng.choice(_NARROW_FLOATS))
        g.unfetchable.add(narrow)
        return g.cast(narrow, g.tensors[x].dtype)
    dtype = g.rng.choice(DTYPES)
    return g.add(
        "Cast", g.add("Abs", g.require_exact(x)) if dtype.startswith("u") else g.require_exact(x), to=onnx_dtype(dtype)
    )


def select(g, x):
    """Choose between the elements of `x` and another tensor by comparing them."""
    other = g.require_exact(g.pick_tensor(like=x))
    return g.add("Where", g.add(g.rng.choice(["Less", "Equal"]), g.require_exact(x), other), x, other)


def reshape(g, x):
    """Reshape `x` to a shape that is made from its own dims, reordered or changed, at times with 0 or -1."""
    parts = [[0] if g.chance(0.3) else g.dim(x, axis) for axis in range(g.tensors[x].ndim)]
    # The dims are shuffled, lose their last, stay as they are, or gain one.
    change = g.rng.choice([g.rng.shuffle, list.pop, list, lambda parts: parts.append([g.rng.choice([1, 2])])])
    change(parts)
    if not parts:
        raise StepNotApplicable
    parts[g.rng.randrange(len(parts))] = g.rng.choice([[-1], [-1], g.size(), parts[0]])
    return g.add("Reshape", x, g.add("Concat", *parts, axis=0), allowzero=int(g.chance(0.2)))


def flatten_and_restore(g, x):
    """Flatten `x`, and reshape the result back to the shape of `x`."""
    flat = g.add("Flatten", x, axis=g.rng.randint(0, g.tensors[x].ndim))
    return g.add("Reshape", g.add("Abs", flat), g.add("Shape", x))


def view(g, x):
    """Transpose, squeeze or unsqueeze `x`."""
    rank = g.tensors[x].ndim
    if g.chance(0.4):
        return g.add("Transpose", x, perm=g.rng.sample(range(rank), rank))
    return g.add(g.rng.choice(["Squeeze", "Unsqueeze"]), x, [g.axis(x)])


def slice_axis(g, x):
    """Slice `x` along one axis, between constant or computed bounds."""
    literals, step = [0, 1, 2, -1, -3, -INT64_MAX, INT64_MAX], g.rng.choice([1, 1, 2, -1, -2])
    bounds = [g.vector(1, literals) if g.chance(0.7) else [g.rng.choice(literals)] for _ in range(2)]
    return g.add("Slice", x, *bounds, [g.axis(x)], [step])


def concat(g, x):
    return g.add("Concat", x, g.pick_tensor(like=x), axis=g.axis(x))


def split(g, x):
    count = g.rng.choice([2, 3])
    return g.add("Split", x, outputs=count, axis=g.axis(x), num_outputs=count)


def expand(g, x):
    return g.add("Expand", x, g.vector(g.rng.randint(1, g.tensors[x].ndim + 1), [1, 1, 2]))


def tile(g, x):
    return g.add("Tile", x, g.vector(g.tensors[x].ndim, [1, 1, 2]))


def pad(g, x):
    rank, mode = g.tensors[x].ndim, g.rng.choice(["constant", "constant", "reflect", "edge"])
    if rank < 3 and g.chance(0.5):
        return g.add("Pad", x, g.vector(2 * rank, [0, 1]), mode=mode)
    pads = [0] * 2 * rank
    pads[rank - 1], pads[-1] = g.rng.choices([0, 1, 2, -1], k=2)
    return g.add("Pad", x, pads, mode=mode)


def gather(g, x):
    indices = g.indices() if g.chance(0.7) else g.rng.choice([1, [0, -2], [*range(2)] * 40])
    return g.add("Gather", x, indices, axis=g.axis(x))


def gather_points(g, x):
    """Gather from `x` with GatherND at computed indices, and at times scatter the result back."""
    indices = g.add("Unsqueeze", g.indices(), [1])
    if g.chance(0.5):
        return g.add("GatherND", x, indices)
    return g.add("ScatterND", x, indices, g.add("Neg", g.add("GatherND", x, indices)))


def reduce(g, x):
    op = g.rng.choice(["ReduceSum", "ReduceMax", "ReduceMean"])
    return g.add(op, x, [g.axis(x)], keepdims=g.rng.randrange(2))


def matmul(g, x):
    """Multiply `x` by a matrix, at times followed by a bias or a scale."""
    y = g.add("MatMul", x, g.rng.choice([g.pick_tensor(like=x), g.weights(x, g.tensors[x].shape[-1], 3)]))
    return g.add(g.rng.choice(["Add", "Mul"]), y, g.weights(x, 3)) if g.chance(0.5) else y


def top_k(g, x):
    return g.add_all("TopK", [x, g.vector(1, [1, 2]) if g.chance(0.7) else [2]], {"axis": g.axis(x)}, 2)[0]


def pool(g, x):
    window = _window(g, x, dilate=g.chance(0.3))
    return g.add(
        g.rng.choice(["MaxPool", "AveragePool"]), x, **window, ceil_mode=int("pads" in window and g.chance(0.5))
    )


def conv(g, x):
    """Apply Conv or ConvTranspose, at times followed by BatchNormalization."""
    window, channels = _window(g, x, dilate=True), g.tensors[x].shape[1]
    weights = g.weights(x, channels, channels, *window["kernel_shape"])
    y = g.add(g.rng.choice(["Conv", "ConvTranspose"]), x, weights, **window)
    if g.chance(0.5):
        return y
    return g.add("BatchNormalization", y, *(abs(g.weights(x, channels)) + n for n in range(4)))


def resize(g, x):
    scales = [1.0] * (g.tensors[x].ndim - 1) + [g.rng.choice([2.0, 0.5, 1.5, 0.6, 1 / 3, 0.0])]
    return g.add("Resize", x, "", scales, mode=g.rng.choice(["nearest", "linear"]))


def depth_and_space(g, x):
    return g.add(g.rng.choice(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2)


def fill(g, x):
    """Make a tensor of zeros with a computed shape."""
    return g.add("ConstantOfShape", g.vector(g.rng.randint(1, 2), [1, 2]))


def data_dependent_size(g, x):
    """Make a tensor whose size depends on the elements of `x`."""
    flat = g.add("Reshape", g.require_exact(x), [-1])
    match g.rng.randrange(4):
        case 0:
            return g.add("NonZero", g.add("Relu", flat))
        case 1:
            return g.add("Unique", flat)
        case 2:
            return g.add("Compress", flat, g.add("Greater", flat, np.zeros((), g.tensors[x].dtype)))
    best = g.add("ArgMax", flat)
    return g.add("Slice", flat, [0], best) if g.chance(0.5) else best


def sequence(g, x):
    """Make a sequence from `x`, perhaps insert or erase an item, and turn it into a tensor again."""
    axis = g.axis(x)
    if g.chance(0.5):
        lengths = g.rng.choice([[], [2], [g.scalar()]])
        items = g.add("SplitToSequence", x, *lengths, axis=axis, keepdims=g.rng.randrange(2))
    elif g.chance(0.3):
        items = g.add("SequenceInsert", g.add("SequenceEmpty", dtype=onnx_dtype(g.tensors[x].dtype)), x)
    else:
        items = g.add("SequenceConstruct", x, g.pick_tensor(like=x))

    def position():
        return g.rng.choice([0, -1, 1, g.scalar()])

    def optional_position():
        """Return a list that holds a position half of the time, and is otherwise empty."""
        return [position()][: g.rng.randrange(2)]

    if g.chance(0.3):
        items = g.add("SequenceInsert", items, g.pick_tensor(like=x), *optional_position())
    if g.chance(0.3):
        items = g.add("SequenceErase", items, *optional_position())
    if g.chance(0.2):
        return g.add("ConstantOfShape", g.add("Unsqueeze", g.add("SequenceLength", items), [0]))
    if g.chance(0.5):
        return g.add("SequenceAt", items, position())
    return g.add("ConcatFromSequence", items, axis=axis, new_axis=g.rng.randrange(2))


def optional(g, x):
    """Wrap `x` in an optional, and read or test that."""
    wrapped = g.add("Optional", x)
    if g.chance(0.5):
        return g.add("OptionalGetElement", wrapped)
    return g.add("Where", g.add("OptionalHasElement", wrapped), x, g.add("Neg", x))


def large_formula(g, x):
    """Do arithmetic in any type on a large dim of an empty input, and use the result as a dim of an empty tensor."""
    dtype = g.rng.choice(["int64", "int64", "int32", "int32", "float32", "float32", "float32", *DTYPES[:-1]])
    size = value = g.cast(g.dim(g.large_input(), 0), dtype)
    # The runtime does not round to float16 between nodes, so it is no oracle for arithmetic in that type.
    for _ in range(0 if dtype == "float16" else g.rng.randint(1, 4)):
        if dtype.startswith("float") and g.chance(0.3):
            value = g.add(g.rng.choice(["Floor", "Ceil", "Round", "Neg"]), value)
        elif dtype.startswith("float"):
            number = g.rng.choice([2, 3, 7, 0.5, 0.75, 1.5, 0.7, 1 / 3, 1023 / 1024, 0.001, 160, 1000, 100_000])
            value = g.add(g.rng.choice(["Add", "Sub", "Mul", "Div"]), value, np.array([number], dtype))
        else:
            op = g.rng.choice(["Add", "Sub", "Mul", "Div", "Mod"])
            number = g.rng.choice([2, 7, 100, 40_000, 2**31, 2**50])
            other = np.array([min(number, np.iinfo(dtype).max)], dtype)
            value = g.add(op, value, size if op != "Div" and op != "Mod" and g.chance(0.3) else other)
    return g.add("ConstantOfShape", g.add("Concat", [0], g.add("Abs", g.cast(value, "int64")), axis=0))


def large_resize(g, x):
    """Resize a large dim of an empty input, at which the rounding of the scale matters."""
    scale = g.rng.choice([2.0, 3.0, 0.5, 0.75, 1.5, 0.7, 1 / 3, 1023 / 1024])
    return g.add("Resize", g.large_input(), "", [scale, 1.0])


def overflow(g, x):
    """Do arithmetic that may overflow, on an integer that depends on the data."""
    value = g.cast(g.add("ReduceMax", g.cast(g.require_exact(x), "f"), keepdims=0), "int64")
    product = g.add("Mul", value, g.rng.choice([10, 2**62, 4 * 10**18]))
    return g.add(g.rng.choice(["Mod", "Div"]), product, g.rng.choice([10, 2**31]))


def unknown_rank(g, x):
    """Combine `x` with a tensor of ones whose rank is computed from a size."""
    count = g.add("Min", g.size(0), [3])
    shape = g.add("ConstantOfShape", count, value=numpy_helper.from_array(np.int64([g.rng.choice([1, 2])])))
    ones = g.add("ConstantOfShape", shape, value=numpy_helper.from_array(np.ones(1, g.tensors[x].dtype)))
    if g.chance(0.5):
        return g.add(g.rng.choice(["Mul", "Div", "Pow"]), x, ones)
    return g.add("Mul", x, g.add("Div", ones, g.add("Sqrt", g.add("Add", g.add("Abs", x), 1.0))))


def composite(g, x):
    """Add what exporters write for GELU, HardSwish, LayerNorm or RMSNorm, at times with another constant or axis."""
    half, axes = g.rng.choice([0.5, 0.5, 0.5, 0.25]), [g.rng.choice([g.tensors[x].ndim - 1, g.axis(x)])]
    match g.rng.randrange(4):
        case 0:
            erf = g.add("Erf", g.add("Div", x, 2**0.5))
            return g.add("Mul", g.add("Mul", x, g.add("Add", erf, 1.0)), half)
        case 1:
            return g.add("Mul", x, g.add("HardSigmoid", x, alpha=1 / 6, beta=half))
        case 2:
            centered = g.add("Sub", g.require_exact(x), g.add("ReduceMean", x, axes))
        case _:
            centered = x
    variance = g.add("ReduceMean", g.add("Pow", centered, 2.0), axes)
    normalized = g.add("Div", centered, g.add("Sqrt", g.add("Add", variance, 1e-3)))
    return g.add("Mul", normalized, g.weights(x, g.rng.choice([1, g.tensors[x].shape[-1]])))


def extreme_weights(g, x):
    """Multiply by factors that are harmless one by one, but whose product does not fit a float."""
    first, factor = g.rng.choice([(1e-30, 1e20), (1e30, 1e-25), (1.0, 2.0)])
    y = g.add("MatMul", g.add("Abs", g.add("Mul", x, first)), g.weights(x, g.tensors[x].shape[-1], 3) * factor)
    return g.add("Mul", g.add("Mul", y, factor), 1 / (first * factor * factor))


# A step that is listed twice is twice as likely.
STEPS = [
    *(unary, binary, binary, divide, cast, select, reshape, reshape, flatten_and_restore, view, view, slice_axis),
    *(concat, split, expand, tile, pad, gather, gather_points, reduce, matmul, top_k, pool, conv, resize),
    *(depth_and_space, fill, data_dependent_size, sequence, optional, large_formula, large_formula, large_resize),
    *(overflow, unknown_rank, composite, extreme_weights),
]
