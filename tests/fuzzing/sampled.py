"""A step for any op: one of its samples, with attributes, element types and inputs varied."""

import numpy as np
from onnx import defs

from tests.fuzzing.builder import Unfit
from tests.fuzzing.samples import registry, samples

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
# Element types; and a flag for whose other values the runtime leaves the result unwritten.
_NOT_NUMBERS = ("to", "dtype", "output_dtype", "stash_type", "softmax_precision", "saturate")
_RANDOM = ("Random", "Multinomial", "Bernoulli", "Dropout")


def add_sample(g, key, x):
    options = samples()[key]
    sample = g.rng.choice(options)
    arrays, attributes = list(sample.inputs), _attributes(g, sample, g.rng.choice(options))
    if arrays and g.chance(0.3):
        arrays = _retyped(g, sample, arrays)
    symbols, is_constant = {}, g.chance(0.15)
    inputs = []
    for at, array in enumerate(arrays):
        if array is None or (at and at == len(arrays) - 1 and g.chance(0.05)):
            inputs.append("")
        elif is_constant:
            inputs.append(_changed(g, array))
        elif at == 0 and g.tensors[x].ndim == array.ndim and x not in g.rough and g.chance(0.4):
            inputs.append(g.cast(x, array.dtype))
        else:
            inputs.append(_operand(g, array, symbols, is_first=at == 0))
    results = g.add_all(sample.op, inputs, attributes, sample.outputs, sample.domain)
    if sample.op.startswith(_RANDOM) or sample.domain:  # the runtime's own ops leave garbage where shapes do not fit
        return [g.add("ConstantOfShape", g.add("Shape", y)) for y in results]
    return results


def _attributes(g, sample, other):
    attributes = dict(sample.attributes)
    if other.attributes and g.chance(0.3):
        name = g.rng.choice(list(other.attributes))
        attributes[name] = other.attributes[name]
    if attributes and g.chance(0.25):
        name = g.rng.choice(list(attributes))
        value = attributes.pop(name)
        if isinstance(value, int) and name not in _NOT_NUMBERS:
            attributes[name] = value + g.rng.choice([-1, 1]) if sample.key in registry() else int(not value)
        elif isinstance(value, list) and isinstance(value[0], int):
            attributes[name] = _nudged(g, np.array(value)).tolist()
    return attributes


def _retyped(g, sample, arrays):
    if sample.domain or not defs.has(sample.op, g.opset) or arrays[0] is None or arrays[0].dtype == object:
        return arrays
    formals = defs.get_schema(sample.op, g.opset).inputs
    at = g.rng.choice([0, 0, g.rng.randrange(len(formals))])
    spelt = {"float32": "float", "float64": "double"}
    allowed = [dtype for dtype in DTYPES if f"tensor({spelt.get(dtype, dtype)})" in formals[at].types]
    if not allowed:
        raise Unfit
    dtype, kinds = g.rng.choice(allowed), [formals[min(i, len(formals) - 1)].type_str for i in range(len(arrays))]
    with np.errstate(all="ignore"):
        return [
            np.asarray(np.nan_to_num(x).astype(dtype)) if x is not None and kind == formals[at].type_str else x
            for x, kind in zip(arrays, kinds)
        ]


def _nudged(g, array):
    """The array with one element changed, perhaps to a value that the op does not allow."""
    flat = array.ravel().copy()
    at = g.rng.randrange(flat.size)
    value = flat[at].item()
    with np.errstate(all="ignore"):
        options = [0, -1, 1, value + 1, value - 1, 2 * value, -value, value + 5] if abs(value) < 2**60 else [0, 1]
        flat[at] = np.array(g.rng.choice(options)).astype(flat.dtype)
    return flat.reshape(array.shape)


def _changed(g, array):
    if not array.size or array.dtype.kind not in "iuf":
        return array
    if g.chance(0.25 if array.dtype.kind == "i" or array.size < 9 else 0.05):
        return _nudged(g, array)
    if array.ndim and g.chance(0.07):
        shape = _nudged(g, np.array(array.shape))
        return np.resize(array, abs(shape))
    return array


def _operand(g, array, symbols, is_first):
    """A constant, a vector that is computed from sizes, or a new input."""
    is_setting = not is_first and (array.dtype.kind == "i" or (array.ndim < 2 and array.size < 9))
    if array.dtype.kind == "i" and array.ndim < 2 and 0 < array.size < 5 and g.chance(0.3):
        return _computed(g, array)
    if array.dtype.kind == "i" and array.size > 1 and g.chance(0.15):
        return g.cast(g.indices(array.shape), array.dtype)
    if g.in_function or g.chance(0.8 if is_setting else 0.05 if is_first else 0.35):
        return _changed(g, array)
    dims = []
    for size in array.shape:
        if size not in symbols or g.chance(0.25):
            symbols[size] = size if g.chance(0.25) else g.add_symbol(size)
        dims.append(symbols[size])
    return g.add_input(dims, array if array.size else np.full(1, "" if array.dtype == object else 0, array.dtype))


def _computed(g, array):
    """The same integers at the sizes of the build, but one of them moves with a size."""
    flat, x = array.ravel().tolist(), g.other()
    at, axis = g.rng.randrange(len(flat)), g.axis(x)
    if abs(flat[at]) > 1000:
        return array
    parts = [[item] for item in flat]
    parts[at] = g.add("Add", g.dim(x, axis), [flat[at] - g.tensors[x].shape[axis]])
    vector = g.add("Concat", *parts, axis=0)
    return g.cast(vector if array.ndim else g.add("Squeeze", vector, [0]), array.dtype)
