"""Kernels of the ops that scale, encode, select and pack features."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opgraph.errors import EvaluationError, InvalidAttributeError
from opgraph.formats.onnx.contrib.registry import Attributes
from opgraph.types import Array, ElementType

_CAST_TYPES = {"TO_FLOAT": ElementType.FLOAT32, "TO_INT64": ElementType.INT64, "TO_STRING": ElementType.STRING}


def as_rows(x: Array) -> Array:
    """The input as a matrix with a row for each sample. A vector is one sample."""
    if x.ndim not in (1, 2):
        raise EvaluationError(f"the input must have rank 1 or 2, found rank {x.ndim}")
    return np.atleast_2d(x)


def _per_feature(numbers: Array, x: Array, name: str) -> Array:
    """An attribute that has one number for all features or one for each, shaped to broadcast against `x`."""
    if x.ndim == 0:
        raise EvaluationError("the input must have an axis")
    if len(numbers) == 1:
        return numbers
    features = x.shape[min(x.ndim - 1, 1)]
    if len(numbers) != features:
        raise EvaluationError(f"{name} must have 1 value or one for each feature ({features}), found {len(numbers)}")
    return np.resize(numbers, x.shape)  # above rank 2, ONNX Runtime repeats them along the flattened tensor


def _scaler(a: Attributes, x: Array) -> Array:
    offset, scale = (_per_feature(np.array(a.numbers(name), np.float32), x, name) for name in ("offset", "scale"))
    wide = x if x.dtype == np.float64 else x.astype(np.float32)
    return ((wide - offset) * scale).astype(np.float32)


def _normalizer(a: Attributes, x: Array) -> Array:
    """A row whose norm is 0 stays as it is. MAX divides by the greatest element, even if that is negative."""
    rows, norm = as_rows(x).astype(np.float32), a.text("norm", "MAX")
    if norm == "MAX":
        norms = np.fmax.reduce(rows, 1, keepdims=True, initial=np.finfo(np.float32).min)
    elif norm == "L1":
        norms = np.abs(rows).sum(1, keepdims=True)
    elif norm == "L2":
        norms = np.sqrt(np.square(rows).sum(1, keepdims=True))
    else:
        raise InvalidAttributeError(f"norm must be 'MAX', 'L1' or 'L2', found {norm!r}")
    return (rows / np.where(norms == 0, 1, norms)).reshape(x.shape)


def _binarizer(a: Attributes, x: Array) -> Array:
    if np.isnan(x).any():
        raise EvaluationError("the input holds NaN, which ONNX Runtime refuses")
    return (x > a.number("threshold", 0.0)).astype(x.dtype)


def _imputer(a: Attributes, x: Array) -> Array:
    if x.dtype.kind == "f":
        name, missing = "imputed_value_floats", a.number("replaced_value_float", 0.0)
        fillers, is_missing = np.array(a.numbers(name), x.dtype), np.isnan(x) if np.isnan(missing) else x == missing
    else:
        name = "imputed_value_int64s"
        fillers, is_missing = np.array(a.integers(name), x.dtype), x == a.integer("replaced_value_int64", 0)
    return np.where(is_missing, _per_feature(fillers, x, name), x)


def _looked_up(x: Array, keys: Iterable[object], values: Array, default: object) -> Array:
    """Each element's value in a table. NaN is a key like any other, and of two equal keys the last one counts."""

    def hashable(key: object) -> object:
        return None if isinstance(key, float) and np.isnan(key) else key

    table = dict(zip(map(hashable, keys), values, strict=True))
    found = [table.get(hashable(item), default) for item in x.ravel().tolist()]
    return np.array(found, values.dtype).reshape(x.shape)


def _between_strings_and_integers(a: Attributes, x: Array, strings: Iterable[str], integers: Iterable[int]) -> Array:
    if x.dtype == object:
        return _looked_up(x, strings, np.array(list(integers), np.int64), a.integer("default_int64", -1))
    return _looked_up(x, integers, np.array(list(strings), object), a.text("default_string", "_Unused"))


def _category_mapper(a: Attributes, x: Array) -> Array:
    return _between_strings_and_integers(a, x, a.texts("cats_strings"), a.integers("cats_int64s"))


def _table_column(a: Attributes, prefix: str) -> Array:
    """LabelEncoder's keys or values, from whichever attribute holds them."""
    if f"{prefix}_strings" in a:
        return np.array(a.texts(f"{prefix}_strings"), object)
    if f"{prefix}_int64s" in a:
        return np.array(a.integers(f"{prefix}_int64s"), np.int64)
    if f"{prefix}_floats" in a:
        return np.array(a.numbers(f"{prefix}_floats"), np.float32)
    return a.tensor(f"{prefix}_tensor")


def _label_encoder(a: Attributes, x: Array) -> Array:
    if "classes_strings" in a:  # version 1 numbers its strings
        classes = a.texts("classes_strings")
        return _between_strings_and_integers(a, x, classes, range(len(classes)))
    keys, values = _table_column(a, "keys"), _table_column(a, "values")
    default: object
    if "default_tensor" in a:
        default = a.tensor("default_tensor").item()
    elif values.dtype == object:
        default = a.text("default_string", "_Unused")
    else:
        default = a.number("default_float", -0.0) if values.dtype.kind == "f" else a.integer("default_int64", -1)
    if a.opset < 4 and keys.dtype.kind == "f":  # where ONNX Runtime finds no key for NaN
        keys, values = keys[~np.isnan(keys)], values[~np.isnan(keys)]
    # The spec lets the last of two equal keys count, and ONNX Runtime the first.
    return _looked_up(x, keys[::-1].tolist(), values[::-1], default)


def _one_hot_encoder(a: Attributes, x: Array) -> Array:
    """A float is truncated to an integer first."""
    categories = a.texts("cats_strings") if x.dtype == object else a.integers("cats_int64s")
    count = a.length("cats_int64s", "cats_strings")
    keys = x if x.dtype == object else x.astype(np.int64)
    columns = _looked_up(keys, categories, np.arange(len(categories)), -1)
    if not a.flag("zeros", True) and (columns < 0).any():
        raise EvaluationError(f"{x[columns < 0][0]} is none of the categories, and zeros is 0")
    return (columns[..., None] == np.arange(count)).astype(np.float32)


def _array_feature_extractor(a: Attributes, x: Array, indices: Array) -> Array:
    if x.ndim == 0 or indices.size == 0 or indices.min() < 0 or indices.max() >= x.shape[-1]:
        raise EvaluationError("there must be indices, and each must be from 0 to the last size of the input minus 1")
    return np.atleast_2d(x)[..., indices.ravel()]


def _feature_vectorizer(a: Attributes, *inputs: Array) -> Array:
    """Each input is cut, or padded with zeros, to its stated width."""
    parts = []
    for x, width in zip(inputs, a.integers("inputdimensions"), strict=True):
        rows = x[None] if x.ndim == 1 else x.reshape(len(x), int(np.prod(x.shape[1:])))
        rows = rows[:, :width].astype(np.float32)
        parts.append(np.pad(rows, [(0, 0), (0, width - rows.shape[1])]))
    return np.concatenate(parts, 1)


def _dict_vectorizer(a: Attributes, x: dict[Any, Any]) -> Array:
    if not x:
        raise EvaluationError("an empty dict does not tell the element type of the output")
    sample = next(iter(x.values()))
    dtype, absent = (object, "") if isinstance(sample, str) else (np.asarray(sample).dtype, 0)
    vocabulary = a.texts("string_vocabulary") or a.integers("int64_vocabulary")
    return np.array([[x.get(key, absent) for key in vocabulary]], dtype)


def cast_map_type(a: Attributes) -> ElementType:
    if (name := a.text("cast_to", "TO_FLOAT")) not in _CAST_TYPES:
        raise InvalidAttributeError(f"cast_to must be one of {', '.join(_CAST_TYPES)}, found {name!r}")
    return _CAST_TYPES[name]


def _cast_value(value: Any, dtype: ElementType) -> object:
    if dtype is ElementType.STRING:
        return value if isinstance(value, str) else f"{value:f}"
    return float(value) if dtype is ElementType.FLOAT32 else int(value)


def _cast_map(a: Attributes, x: dict[int, Any]) -> Array:
    """The values in the order of their keys. In the sparse form, a key is a column and other columns are 0."""
    dtype, keys = cast_map_type(a), sorted(x)
    if a.text("map_form", "DENSE") == "SPARSE":
        if keys and keys[0] < 0:
            raise EvaluationError(f"the keys of a sparse map must not be negative, found {keys[0]}")
        keys = list(range(a.count("max_map", 1)))
    absent = "0.f" if dtype is ElementType.STRING else 0  # as ONNX Runtime writes it
    return np.array([[_cast_value(x[key], dtype) if key in x else absent for key in keys]], dtype.numpy)


def _zip_map(a: Attributes, x: Array) -> list[dict[Any, float]]:
    labels, rows = a.texts("classlabels_strings") or a.integers("classlabels_int64s"), as_rows(x)
    if rows.shape[1] != len(labels):
        raise EvaluationError(f"there are {len(labels)} labels for {rows.shape[1]} columns")
    # ONNX Runtime's maps are sorted by key.
    return [dict(sorted(dict(zip(labels, row)).items())) for row in rows.tolist()]


KERNELS: dict[str, Callable[..., Any]] = {
    "Scaler": _scaler,
    "Normalizer": _normalizer,
    "Binarizer": _binarizer,
    "Imputer": _imputer,
    "CategoryMapper": _category_mapper,
    "LabelEncoder": _label_encoder,
    "OneHotEncoder": _one_hot_encoder,
    "ArrayFeatureExtractor": _array_feature_extractor,
    "FeatureVectorizer": _feature_vectorizer,
    "DictVectorizer": _dict_vectorizer,
    "CastMap": _cast_map,
    "ZipMap": _zip_map,
}
