"""Steps that string ops together as exporters do. Each takes the generator and a tensor, and gives a tensor."""

import numpy as np
from onnx import numpy_helper

from tests.fuzzing.builder import Unfit, code
from tests.fuzzing.sampled import DTYPES

END = 2**63 - 1
_NARROW_FLOATS = [16, 17, 19]  # bfloat16 and two kinds of float8, which numpy cannot feed or fetch


def _window(g, x, dilate):
    rank = g.tensors[x].ndim - 2
    kernel = g.rng.choices([1, 2, 3], k=rank)
    found = {"kernel_shape": kernel, "strides": g.rng.choices([1, 2], k=rank)}
    if rank < 1:
        raise Unfit
    if g.chance(0.25):
        return found | {"auto_pad": g.rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if dilate:
        found["dilations"] = g.rng.choices([1, 2], k=rank)
    return found | {"pads": [g.rng.randrange(size) for size in kernel * 2]}


def unary(g, x):
    return g.add(g.rng.choice(["Relu", "Neg", "Abs", "Identity", "Dropout", "Softmax", "Tanh"]), x)


def binary(g, x):
    dtype = g.tensors[x].dtype
    other = g.rng.choice([g.other(like=x), g.other(like=x), x, None, None])
    if other is None:
        other = g.rng.choice([np.array(g.rng.choice([0, 1, 1, 2, 0.5]), dtype), g.weights(x, g.tensors[x].shape[-1])])
    return g.add(g.rng.choice(["Add", "Mul", "Sub", "Max"]), *g.rng.sample([x, other], 2))


def divide(g, x):
    return g.add("Div", x, g.cast(g.size(), g.tensors[x].dtype) if g.chance(0.5) else np.array(2, g.tensors[x].dtype))


def cast(g, x):
    if g.chance(0.2):
        narrow = g.add("Cast", g.exact(x), to=g.rng.choice(_NARROW_FLOATS))
        g.hidden.add(narrow)
        return g.cast(narrow, g.tensors[x].dtype)
    dtype = g.rng.choice(DTYPES)
    return g.add("Cast", g.add("Abs", g.exact(x)) if dtype.startswith("u") else g.exact(x), to=code(dtype))


def select(g, x):
    other = g.exact(g.other(like=x))
    return g.add("Where", g.add(g.rng.choice(["Less", "Equal"]), g.exact(x), other), x, other)


def reshape(g, x):
    parts = [[0] if g.chance(0.3) else g.dim(x, axis) for axis in range(g.tensors[x].ndim)]
    g.rng.choice([g.rng.shuffle, list.pop, list, lambda parts: parts.append([g.rng.choice([1, 2])])])(parts)
    if not parts:
        raise Unfit
    parts[g.rng.randrange(len(parts))] = g.rng.choice([[-1], [-1], g.size(), parts[0]])
    return g.add("Reshape", x, g.add("Concat", *parts, axis=0), allowzero=int(g.chance(0.2)))


def restore(g, x):
    flat = g.add("Flatten", x, axis=g.rng.randint(0, g.tensors[x].ndim))
    return g.add("Reshape", g.add("Abs", flat), g.add("Shape", x))


def view(g, x):
    rank = g.tensors[x].ndim
    if g.chance(0.4):
        return g.add("Transpose", x, perm=g.rng.sample(range(rank), rank))
    return g.add(g.rng.choice(["Squeeze", "Unsqueeze"]), x, [g.axis(x)])


def cut(g, x):
    literals, step = [0, 1, 2, -1, -3, -END, END], g.rng.choice([1, 1, 2, -1, -2])
    bounds = [g.vector(1, literals) if g.chance(0.7) else [g.rng.choice(literals)] for _ in range(2)]
    return g.add("Slice", x, *bounds, [g.axis(x)], [step])


def concat(g, x):
    return g.add("Concat", x, g.other(like=x), axis=g.axis(x))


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
    indices = g.add("Unsqueeze", g.indices(), [1])
    if g.chance(0.5):
        return g.add("GatherND", x, indices)
    return g.add("ScatterND", x, indices, g.add("Neg", g.add("GatherND", x, indices)))


def reduce(g, x):
    op = g.rng.choice(["ReduceSum", "ReduceMax", "ReduceMean"])
    return g.add(op, x, [g.axis(x)], keepdims=g.rng.randrange(2))


def matmul(g, x):
    y = g.add("MatMul", x, g.rng.choice([g.other(like=x), g.weights(x, g.tensors[x].shape[-1], 3)]))
    return g.add(g.rng.choice(["Add", "Mul"]), y, g.weights(x, 3)) if g.chance(0.5) else y


def top_k(g, x):
    return g.add_all("TopK", [x, g.vector(1, [1, 2]) if g.chance(0.7) else [2]], {"axis": g.axis(x)}, 2)[0]


def pool(g, x):
    window = _window(g, x, dilate=g.chance(0.3))
    return g.add(
        g.rng.choice(["MaxPool", "AveragePool"]), x, **window, ceil_mode=int("pads" in window and g.chance(0.5))
    )


def conv(g, x):
    window, channels = _window(g, x, dilate=True), g.tensors[x].shape[1]
    weights = g.weights(x, channels, channels, *window["kernel_shape"])
    y = g.add(g.rng.choice(["Conv", "ConvTranspose"]), x, weights, **window)
    if g.chance(0.5):
        return y
    return g.add("BatchNormalization", y, *(abs(g.weights(x, channels)) + n for n in range(4)))


def resize(g, x):
    scales = [1.0] * (g.tensors[x].ndim - 1) + [g.rng.choice([2.0, 0.5, 1.5, 0.6, 1 / 3, 0.0])]
    return g.add("Resize", x, "", scales, mode=g.rng.choice(["nearest", "linear"]))


def blocks(g, x):
    return g.add(g.rng.choice(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2)


def fill(g, x):
    return g.add("ConstantOfShape", g.vector(g.rng.randint(1, 2), [1, 2]))


def by_data(g, x):
    """A size that the elements decide."""
    flat = g.add("Reshape", g.exact(x), [-1])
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
    axis = g.axis(x)
    if g.chance(0.5):
        lengths = g.rng.choice([[], [2], [g.scalar()]])
        items = g.add("SplitToSequence", x, *lengths, axis=axis, keepdims=g.rng.randrange(2))
    elif g.chance(0.3):
        items = g.add("SequenceInsert", g.add("SequenceEmpty", dtype=code(g.tensors[x].dtype)), x)
    else:
        items = g.add("SequenceConstruct", x, g.other(like=x))

    def position():
        return g.rng.choice([0, -1, 1, g.scalar()])

    if g.chance(0.3):
        items = g.add("SequenceInsert", items, g.other(like=x), *[position()][: g.rng.randrange(2)])
    if g.chance(0.3):
        items = g.add("SequenceErase", items, *[position()][: g.rng.randrange(2)])
    if g.chance(0.2):
        return g.add("ConstantOfShape", g.add("Unsqueeze", g.add("SequenceLength", items), [0]))
    if g.chance(0.5):
        return g.add("SequenceAt", items, position())
    return g.add("ConcatFromSequence", items, axis=axis, new_axis=g.rng.randrange(2))


def optional(g, x):
    held = g.add("Optional", x)
    if g.chance(0.5):
        return g.add("OptionalGetElement", held)
    return g.add("Where", g.add("OptionalHasElement", held), x, g.add("Neg", x))


def large_formula(g, x):
    """Arithmetic in any type on the size of an empty input, whose result is the size of another empty tensor."""
    dtype = g.rng.choice(["int64", "int64", "int32", "int32", "float32", "float32", "float32", *DTYPES[:-1]])
    size = value = g.cast(g.dim(g.large_input(), 0), dtype)
    for _ in range(0 if dtype == "float16" else g.rng.randint(1, 4)):  # the runtime keeps float16 wide between nodes
        if dtype.startswith("float") and g.chance(0.3):
            value = g.add(g.rng.choice(["Floor", "Ceil", "Round", "Neg"]), value)
        elif dtype.startswith("float"):
            number = g.rng.choice([2, 3, 7, 0.5, 0.75, 1.5, 0.7, 1 / 3, 1023 / 1024, 0.001, 160, 1000, 100_000])
            value = g.add(g.rng.choice(["Add", "Sub", "Mul", "Div"]), value, np.array([number], dtype))
        else:
            op, number = (
                g.rng.choice(["Add", "Sub", "Mul", "Div", "Mod"]),
                g.rng.choice([2, 7, 100, 40_000, 2**31, 2**50]),
            )
            other = np.array([min(number, np.iinfo(dtype).max)], dtype)
            value = g.add(op, value, size if op != "Div" and op != "Mod" and g.chance(0.3) else other)
    return g.add("ConstantOfShape", g.add("Concat", [0], g.add("Abs", g.cast(value, "int64")), axis=0))


def large_resize(g, x):
    scale = g.rng.choice([2.0, 3.0, 0.5, 0.75, 1.5, 0.7, 1 / 3, 1023 / 1024])
    return g.add("Resize", g.large_input(), "", [scale, 1.0])


def wrapping(g, x):
    """Arithmetic that overflows, on an integer that the data decides."""
    value = g.cast(g.add("ReduceMax", g.cast(g.exact(x), "f"), keepdims=0), "int64")
    product = g.add("Mul", value, g.rng.choice([10, 2**62, 4 * 10**18]))
    return g.add(g.rng.choice(["Mod", "Div"]), product, g.rng.choice([10, 2**31]))


def unknown_rank(g, x):
    """Arithmetic with ones, whose rank is a size."""
    count = g.add("Min", g.size(0), [3])
    shape = g.add("ConstantOfShape", count, value=numpy_helper.from_array(np.int64([g.rng.choice([1, 2])])))
    ones = g.add("ConstantOfShape", shape, value=numpy_helper.from_array(np.ones(1, g.tensors[x].dtype)))
    if g.chance(0.5):
        return g.add(g.rng.choice(["Mul", "Div", "Pow"]), x, ones)
    return g.add("Mul", x, g.add("Div", ones, g.add("Sqrt", g.add("Add", g.add("Abs", x), 1.0))))


def composite(g, x):
    """What exporters write for a normalisation or an activation, at times with another constant or axis."""
    half, axes = g.rng.choice([0.5, 0.5, 0.5, 0.25]), [g.rng.choice([g.tensors[x].ndim - 1, g.axis(x)])]
    match g.rng.randrange(4):
        case 0:
            erf = g.add("Erf", g.add("Div", x, 2**0.5))
            return g.add("Mul", g.add("Mul", x, g.add("Add", erf, 1.0)), half)
        case 1:
            return g.add("Mul", x, g.add("HardSigmoid", x, alpha=1 / 6, beta=half))
        case 2:
            centred = g.add("Sub", g.exact(x), g.add("ReduceMean", x, axes))
        case _:
            centred = x
    variance = g.add("ReduceMean", g.add("Pow", centred, 2.0), axes)
    normalised = g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, 1e-3)))
    return g.add("Mul", normalised, g.weights(x, g.rng.choice([1, g.tensors[x].shape[-1]])))


def extreme_weights(g, x):
    """Factors that are harmless one by one, but whose product does not fit a float."""
    first, each = g.rng.choice([(1e-30, 1e20), (1e30, 1e-25), (1.0, 2.0)])
    y = g.add("MatMul", g.add("Abs", g.add("Mul", x, first)), g.weights(x, g.tensors[x].shape[-1], 3) * each)
    return g.add("Mul", g.add("Mul", y, each), 1 / (first * each * each))


STEPS = [
    *(unary, binary, binary, divide, cast, select, reshape, reshape, restore, view, view, cut, concat, split, expand),
    *(tile, pad, gather, gather_points, reduce, matmul, top_k, pool, conv, resize, blocks, fill, by_data, sequence),
    *(optional, large_formula, large_formula, large_resize, wrapping, unknown_rank, composite, extreme_weights),
]
