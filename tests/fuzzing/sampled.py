"""A step of a random model that can add any op: it takes one of the op's samples, and varies it.

A sample is a single node with input arrays on which it is known to run. The variations change its attributes, element
types and values, and make its inputs constants, model inputs with symbolic dims, or tensors computed from sizes. Many
are invalid on purpose. `g` is the `Generator`.
"""

import numpy as np
from onnx import defs

from tests.fuzzing.builder import StepNotApplicable
from tests.fuzzing.samples import registered_ops, samples

DTYPES = [
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "bool",
]
# The integer attributes that get no other value: element types, and a flag for whose other values the runtime leaves
# the result unwritten.
_NOT_NUDGED = ("to", "dtype", "output_dtype", "stash_type", "softmax_precision", "saturate")
_RANDOM_OP_PREFIXES = ("Random", "Multinomial", "Bernoulli", "Dropout")


def add_sample(g, key, x):
    """Add a varied sample of the op named `key`, perhaps with `x` as its first input, and return its outputs."""
    options = samples()[key]
    sample = g.rng.choice(options)
    arrays, attributes = list(sample.inputs), _vary_attributes(g, sample, g.rng.choice(options))
    if arrays and g.chance(0.3):
        arrays = _vary_dtype(g, sample, arrays)
    symbols, is_constant = {}, g.chance(0.15)
    inputs = []
    for index, array in enumerate(arrays):
        if array is None or (index and index == len(arrays) - 1 and g.chance(0.05)):
            inputs.append("")
        elif is_constant:
            inputs.append(_vary_constant(g, array))
        elif index == 0 and g.tensors[x].ndim == array.ndim and x not in g.inexact and g.chance(0.4):
            inputs.append(g.cast(x, array.dtype))
        else:
            inputs.append(_make_operand(g, array, symbols, is_first=index == 0))
    results = g.add_all(sample.op, inputs, attributes, sample.outputs, sample.domain)
    # Only the shapes of these results can be compared. The runtime's own ops leave garbage where shapes do not fit.
    if sample.op.startswith(_RANDOM_OP_PREFIXES) or sample.domain:
        return [g.add("ConstantOfShape", g.add("Shape", y)) for y in results]
    return results


def _vary_attributes(g, sample, other):
    """Return a sample's attributes, at times with one taken from another sample, and one dropped or changed."""
    attributes = dict(sample.attributes)
    if other.attributes and g.chance(0.3):
        name = g.rng.choice(list(other.attributes))
        attributes[name] = other.attributes[name]
    if attributes and g.chance(0.25):
        name = g.rng.choice(list(attributes))
        value = attributes.pop(name)
        if isinstance(value, int) and name not in _NOT_NUDGED:
            attributes[name] = value + g.rng.choice([-1, 1]) if sample.key in registered_ops() else int(not value)
        elif isinstance(value, list) and isinstance(value[0], int):
            attributes[name] = _nudge(g, np.array(value)).tolist()
    return attributes


def _vary_dtype(g, sample, arrays):
    """Return the arrays with those of one type variable of the op's schema cast to another type that it allows."""
    if sample.domain or not defs.has(sample.op, g.opset) or arrays[0] is None or arrays[0].dtype == object:
        return arrays
    formals = defs.get_schema(sample.op, g.opset).inputs
    index = g.rng.choice([0, 0, g.rng.randrange(len(formals))])
    onnx_names = {"float32": "float", "float64": "double"}
    allowed = [dtype for dtype in DTYPES if f"tensor({onnx_names.get(dtype, dtype)})" in formals[index].types]
    if not allowed:
        raise StepNotApplicable
    dtype = g.rng.choice(allowed)
    # The last formal input may be variadic, and then stands for all the remaining arrays.
    type_variables = [formals[min(position, len(formals) - 1)].type_str for position in range(len(arrays))]
    with np.errstate(all="ignore"):
        return [
            np.asarray(np.nan_to_num(x).astype(dtype))
            if x is not None and type_variable == formals[index].type_str
            else x
            for x, type_variable in zip(arrays, type_variables)
        ]


def _nudge(g, array):
    """Return the array with one element changed, perhaps to a value that the op does not allow."""
    flat = array.ravel().copy()
    index = g.rng.randrange(flat.size)
    value = flat[index].item()
    with np.errstate(all="ignore"):
        options = [0, -1, 1, value + 1, value - 1, 2 * value, -value, value + 5] if abs(value) < 2**60 else [0, 1]
        flat[index] = np.array(g.rng.choice(options)).astype(flat.dtype)
    return flat.reshape(array.shape)


def _vary_constant(g, array):
    """Return the array, at times with one element or one dim changed."""
    if not array.size or array.dtype.kind not in "iuf":
        return array
    if g.chance(0.25 if array.dtype.kind == "i" or array.size < 9 else 0.05):
        return _nudge(g, array)
    if array.ndim and g.chance(0.07):
        shape = _nudge(g, np.array(array.shape))
        return np.resize(array, abs(shape))
    return array


def _make_operand(g, array, symbols, is_first):
    """Return a stand-in for a sample's input: a constant, a tensor that is computed from sizes, or a new model input.

    `symbols` maps each size in the sample to the dim that was last chosen for it, so that equal sizes mostly stay
    equal.
    """
    is_setting = not is_first and (array.dtype.kind == "i" or (array.ndim < 2 and array.size < 9))
    if array.dtype.kind == "i" and array.ndim < 2 and 0 < array.size < 5 and g.chance(0.3):
        return _compute_from_size(g, array)
    if array.dtype.kind == "i" and array.size > 1 and g.chance(0.15):
        return g.cast(g.indices(array.shape), array.dtype)
    if is_setting:  # An input such as axes or pads is usually a constant in real models.
        constant_chance = 0.8
    elif is_first:
        constant_chance = 0.05
    else:
        constant_chance = 0.35
    if g.in_function or g.chance(constant_chance):
        return _vary_constant(g, array)
    dims = []
    for size in array.shape:
        if size not in symbols or g.chance(0.25):
            symbols[size] = size if g.chance(0.25) else g.add_symbol(size)
        dims.append(symbols[size])
    return g.add_input(dims, array if array.size else np.full(1, "" if array.dtype == object else 0, array.dtype))


def _compute_from_size(g, array):
    """Return a tensor that equals the array at the sizes of the build, but has one element that follows a dim."""
    flat, x = array.ravel().tolist(), g.pick_tensor()
    index, axis = g.rng.randrange(len(flat)), g.axis(x)
    if abs(flat[index]) > 1000:
        return array
    parts = [[item] for item in flat]
    parts[index] = g.add("Add", g.dim(x, axis), [flat[index] - g.tensors[x].shape[axis]])
    vector = g.add("Concat", *parts, axis=0)
    return g.cast(vector if array.ndim else g.add("Squeeze", vector, [0]), array.dtype)
