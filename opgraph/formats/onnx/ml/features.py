"""The `ai.onnx.ml` ops that scale, encode and select features, and that convert between tensors and maps.

Each op has a shape rule, `infer_shapes`, and a kernel, `compute_outputs`. A line such as `threshold = Float(0.0)`
declares a node attribute of that name, with its default. `axis_links` tells batching which axes of the input run along
which axes of the output. Where the spec is silent, the ops do what ONNX Runtime does.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.dims import interval
from opgraph.dims.expr import as_dim
from opgraph.errors import EvaluationError, InvalidAttributeError
from opgraph.formats.onnx.contrib.attributes import Choice, Flag, Float, Floats, Int, Ints, PositiveInt, String, Strings
from opgraph.formats.onnx.ml.base import Dims, MlOp, as_rows, count_samples
from opgraph.graph import Context, Link, Value
from opgraph.graph.axes import identity_links, identity_links_except
from opgraph.ops.common.checks import require_min_rank
from opgraph.types import Array, ElementType, MapSequenceType, MapType, Tensor, TensorType, ValueType
from opgraph.types.value_types import inner_tensor_type

_CAST_TYPES = {"TO_FLOAT": ElementType.FLOAT32, "TO_INT64": ElementType.INT64, "TO_STRING": ElementType.STRING}


class _ShapePreserving(MlOp):
    """An op whose output has the shape of its input."""

    def infer_shapes(self, ctx: Context, x: TensorType, *_: object) -> list[Dims]:
        return [x.dims]


class _PerFeature(_ShapePreserving):
    """An op with attributes that hold one number for all features, or one for each. The features lie along axis 1."""

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> list[Link]:
        has_sample_axis = len(inputs[0].known_dims or ()) >= 2
        return [Link(input=0, axis=0, output_axis=0)] if has_sample_axis else []

    @staticmethod
    def _broadcast_per_feature(numbers: Array, x: Array, name: str) -> Array:
        """Shape the numbers of the attribute `name` so that they broadcast against `x`."""
        if x.ndim == 0:
            raise EvaluationError("the input must have an axis")
        if len(numbers) == 1:
            return numbers
        features = x.shape[0] if x.ndim == 1 else x.shape[1]
        if len(numbers) != features:
            raise EvaluationError(
                f"{name} must have 1 value or one for each feature ({features}), found {len(numbers)}"
            )
        return np.resize(numbers, x.shape)  # Above rank 2, ONNX Runtime repeats them along the flattened tensor.


class _PerElement(_ShapePreserving):
    """An op that treats each element by itself."""

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> list[Link]:
        x = inputs[0]
        return [] if x.known_dims is None else identity_links(0, range(x.rank))


class Scaler(_PerFeature):
    """`(x - offset) * scale`, as float32."""

    offset = Floats()
    scale = Floats()

    def compute_outputs(self, x: Array, *_: object) -> Array:
        offset = self._broadcast_per_feature(np.array(self.offset, np.float32), x, "offset")
        scale = self._broadcast_per_feature(np.array(self.scale, np.float32), x, "scale")
        if x.dtype != np.float64:
            x = x.astype(np.float32)
        return ((x - offset) * scale).astype(np.float32)


class Imputer(_PerFeature):
    """Replaces each element that equals a marker for "missing", which may be NaN, by a value for its feature."""

    imputed_value_floats = Floats()
    imputed_value_int64s = Ints()
    replaced_value_float = Float(0.0)
    replaced_value_int64 = Int(0)

    def compute_outputs(self, x: Array, *_: object) -> Array:
        if x.dtype.kind == "f":
            marker = self.replaced_value_float
            name, replacements = "imputed_value_floats", np.array(self.imputed_value_floats, x.dtype)
            is_missing = np.isnan(x) if np.isnan(marker) else x == marker
        else:
            name, replacements = "imputed_value_int64s", np.array(self.imputed_value_int64s, x.dtype)
            is_missing = x == self.replaced_value_int64
        return np.where(is_missing, self._broadcast_per_feature(replacements, x, name), x)


class Normalizer(_ShapePreserving):
    """Divides each row by its norm. A row whose norm is 0 stays as it is."""

    norm = String("MAX")

    def compute_outputs(self, x: Array, *_: object) -> Array:
        rows = as_rows(x).astype(np.float32)
        if self.norm == "MAX":  # This is the greatest element, even if that is negative.
            norms = np.fmax.reduce(rows, 1, keepdims=True, initial=np.finfo(np.float32).min)
        elif self.norm == "L1":
            norms = np.abs(rows).sum(1, keepdims=True)
        elif self.norm == "L2":
            norms = np.sqrt(np.square(rows).sum(1, keepdims=True))
        else:
            raise InvalidAttributeError(f"norm must be 'MAX', 'L1' or 'L2', found {self.norm!r}")
        return (rows / np.where(norms == 0, 1, norms)).reshape(x.shape)

    def can_fold(self, *inputs: Tensor | None) -> bool:
        """Also refuse integers whose squares overflow, since ONNX Runtime squares them in their own type."""
        return super().can_fold(*inputs) and all(_has_squares_in_range(x) for x in inputs if isinstance(x, Tensor))


def _has_squares_in_range(x: Tensor) -> bool:
    if x.dtype.is_float:
        return True
    squares = np.square(x.read().astype(float))
    return bool((squares < 2 ** (x.dtype.bits - 1)).all())


class Binarizer(_PerElement):
    """Gives 1 for each element above the threshold, and 0 for the others."""

    threshold = Float(0.0)

    def compute_outputs(self, x: Array, *_: object) -> Array:
        if np.isnan(x).any():
            raise EvaluationError("the input holds NaN, which ONNX Runtime refuses")
        return (x > self.threshold).astype(x.dtype)


def _look_up(x: Array, keys: Iterable[object], values: Array, default: object) -> Array:
    """Replace each element by its value in a table. NaN is a key like any other, and of equal keys the last counts."""

    def as_dict_key(key: object) -> object:
        return None if isinstance(key, float) and np.isnan(key) else key  # A dict would never find a NaN.

    table = dict(zip(map(as_dict_key, keys), values, strict=True))
    results = [table.get(as_dict_key(element), default) for element in x.ravel().tolist()]
    return np.array(results, values.dtype).reshape(x.shape)


class _Mapper(_PerElement):
    """An op that looks each element up in a table, and gives a default if the table lacks it."""

    default_int64 = Int(-1)
    default_string = String("_Unused")

    def _map_either_way(self, x: Array, strings: Iterable[str], integers: Iterable[int]) -> Array:
        """Map strings to the integers that they are paired with, or integers to strings, whichever `x` holds."""
        if x.dtype == object:
            return _look_up(x, strings, np.array(list(integers), np.int64), self.default_int64)
        return _look_up(x, integers, np.array(list(strings), object), self.default_string)


class CategoryMapper(_Mapper):
    """Maps strings to integers, or integers to strings."""

    cats_strings = Strings()
    cats_int64s = Ints()

    def compute_outputs(self, x: Array, *_: object) -> Array:
        return self._map_either_way(x, self.cats_strings, self.cats_int64s)


class LabelEncoder(_Mapper):
    """Maps each element from the `keys_*` attribute to the item in the same place of the `values_*` attribute."""

    classes_strings = Strings()  # Version 1 has only this list, and maps between its strings and their indices.
    default_float = Float(-0.0)

    def compute_outputs(self, x: Array, *_: object) -> Array:
        if "classes_strings" in self.node_attributes:
            return self._map_either_way(x, self.classes_strings, range(len(self.classes_strings)))
        keys, values = self._read_keys_or_values("keys"), self._read_keys_or_values("values")
        default = self._default_for(values)
        if self.payload.opset < 4 and keys.dtype.kind == "f":  # In these versions, ONNX Runtime finds no key for NaN.
            is_number = ~np.isnan(keys)
            keys, values = keys[is_number], values[is_number]
        # The spec lets the last of two equal keys count, but ONNX Runtime takes the first, hence the reversal.
        return _look_up(x, keys[::-1].tolist(), values[::-1], default)

    def _read_keys_or_values(self, prefix: str) -> Array:
        """Return the table's keys or values, from whichever attribute with this prefix the node has."""
        attributes = self.node_attributes
        if f"{prefix}_strings" in attributes:
            return np.array(attributes.get_strings(f"{prefix}_strings"), object)
        if f"{prefix}_int64s" in attributes:
            return np.array(attributes.get_ints(f"{prefix}_int64s"), np.int64)
        if f"{prefix}_floats" in attributes:
            return np.array(attributes.get_floats(f"{prefix}_floats"), np.float32)
        return attributes.get_tensor(f"{prefix}_tensor")

    def _default_for(self, values: Array) -> object:
        if "default_tensor" in self.node_attributes:
            return self.node_attributes.get_tensor("default_tensor").item()
        if values.dtype == object:
            return self.default_string
        return self.default_float if values.dtype.kind == "f" else self.default_int64


class OneHotEncoder(_PerElement):
    """Adds a last axis with a 1 at each element's category. A float is truncated to an integer first."""

    cats_strings = Strings()
    cats_int64s = Ints()
    allows_unknown = Flag(True, name="zeros")  # Whether an element of no category gives zeros rather than an error.

    @property
    def _category_count(self) -> int:
        return self.node_attributes.list_length("cats_int64s", "cats_strings")

    def infer_shapes(self, ctx: Context, x: TensorType, *_: object) -> list[Dims]:
        return [[*x.dims, self._category_count]]

    def compute_outputs(self, x: Array, *_: object) -> Array:
        categories = self.cats_strings if x.dtype == object else self.cats_int64s
        keys = x if x.dtype == object else x.astype(np.int64)
        columns = _look_up(keys, categories, np.arange(len(categories)), -1)
        is_unknown = columns < 0
        if not self.allows_unknown and is_unknown.any():
            raise EvaluationError(f"{x[is_unknown][0]} is none of the categories, and zeros is 0")
        return (columns[..., None] == np.arange(self._category_count)).astype(np.float32)


class ArrayFeatureExtractor(MlOp):
    """Selects elements along the last axis, by indices of any shape. A vector gives a matrix of one row."""

    def infer_shapes(self, ctx: Context, x: TensorType, indices: TensorType, *_: object) -> list[Dims]:
        outer_dims = require_min_rank(x, 1)[:-1] or [1]
        return [[*outer_dims, indices.size]]

    def compute_outputs(self, x: Array, indices: Array, *_: object) -> Array:
        if x.ndim == 0 or indices.size == 0 or indices.min() < 0 or indices.max() >= x.shape[-1]:
            raise EvaluationError(
                "there must be indices, and each must be from 0 to the last size of the input minus 1"
            )
        return np.atleast_2d(x)[..., indices.ravel()]

    def decompose(self, x: Value, indices: Value) -> Value:
        """Build the same result with a Gather, which batching can handle even if the indices differ by sample."""
        rank = len(x.shape)
        selected = ops.Gather(axis=rank - 1)(x, indices.reshape(-1))
        return selected[None] if rank == 1 else selected

    def axis_links(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> list[Link]:
        x = inputs[0]
        return [] if x.known_dims is None else identity_links_except(x, -1)


class FeatureVectorizer(MlOp):
    """Joins the features of several inputs. Each is first cut, or padded with zeros, to its stated width."""

    widths = Ints(name="inputdimensions")

    def infer_shapes(self, ctx: Context, first: TensorType, *_: object) -> list[Dims]:
        return [[count_samples(first), sum(self.widths)]]

    def compute_outputs(self, *inputs: Array) -> Array:
        if any(x is None for x in inputs):
            raise EvaluationError("an input is left out, but all are required")
        parts = []
        for x, width in zip(inputs, self.widths, strict=True):
            rows = x[None] if x.ndim == 1 else x.reshape(len(x), int(np.prod(x.shape[1:])))
            rows = rows[:, :width].astype(np.float32)
            parts.append(np.pad(rows, [(0, 0), (0, width - rows.shape[1])]))
        return np.concatenate(parts, 1)


class DictVectorizer(MlOp):
    """Turns a map into a row with a column for each key of the vocabulary. A missing key gives 0 or ""."""

    takes_map = True

    string_vocabulary = Strings()
    int64_vocabulary = Ints()

    def infer_shapes(self, ctx: Context, *_: object) -> list[Dims]:
        return [[1, self.node_attributes.list_length("string_vocabulary", "int64_vocabulary")]]

    def infer_dtypes(self, ctx: Context, inputs: Sequence[ValueType | None]) -> list[ElementType]:
        """Return the type of the map's values."""
        return [inner_tensor_type(x).dtype for x in inputs if x is not None]

    def compute_outputs(self, x: dict[Any, Any], *_: object) -> Array:
        if not x:
            raise EvaluationError("an empty dict does not tell the element type of the output")
        first_value = next(iter(x.values()))
        dtype, filler = (object, "") if isinstance(first_value, str) else (np.asarray(first_value).dtype, 0)
        vocabulary = self.string_vocabulary or self.int64_vocabulary
        return np.array([[x.get(key, filler) for key in vocabulary]], dtype)


class CastMap(MlOp):
    """Turns a map with integer keys into a row, and casts its values.

    In the dense form, the row has the values in the order of their keys. In the sparse form, it has `max_map` columns:
    a key is the index of a column, and the other columns are 0.
    """

    takes_map = True

    cast_to = Choice("TO_FLOAT", _CAST_TYPES)
    map_form = String("DENSE")
    max_map = PositiveInt(1)

    def infer_shapes(self, ctx: Context, *_: object) -> list[Dims]:
        columns = self.max_map if self.map_form == "SPARSE" else ctx.data_size("entries")
        return [[1, columns]]

    def infer_dtypes(self, ctx: Context, inputs: Sequence[ValueType | None]) -> list[ElementType]:
        return [_CAST_TYPES[self.cast_to]]

    def compute_outputs(self, x: dict[int, Any], *_: object) -> Array:
        dtype, keys = _CAST_TYPES[self.cast_to], sorted(x)
        if self.map_form == "SPARSE":
            if keys and keys[0] < 0:
                raise EvaluationError(f"the keys of a sparse map must not be negative, found {keys[0]}")
            keys = list(range(self.max_map))
        filler = "0.f" if dtype is ElementType.STRING else 0  # ONNX Runtime spells a zero in this way.
        row = [_cast_value(x[key], dtype) if key in x else filler for key in keys]
        return np.array([row], dtype.numpy)


def _cast_value(value: Any, dtype: ElementType) -> object:
    if dtype is ElementType.STRING:
        return value if isinstance(value, str) else f"{value:f}"
    return float(value) if dtype is ElementType.FLOAT32 else int(value)


class ZipMap(MlOp):
    """Turns each row of scores into a map from the class labels to those scores. The output is a sequence of maps."""

    classlabels_strings = Strings()
    classlabels_int64s = Ints()

    def infer_shapes(self, ctx: Context, x: TensorType, *_: object) -> list[Dims]:
        """Return the length of the sequence as the only dim."""
        return [[count_samples(x)]]

    def make_output_types(
        self, ctx: Context, inputs: Sequence[ValueType | None], shapes: Sequence[Dims | None]
    ) -> list[ValueType]:
        has_string_labels = self.node_attributes.list_length("classlabels_strings") > 0
        map_type = MapType(ElementType.STRING if has_string_labels else ElementType.INT64, ElementType.FLOAT32)
        dims = shapes[0]
        length = interval() if dims is None else as_dim(dims[0])  # An interval without bounds allows any length.
        return [MapSequenceType(map_type, length)]

    def compute_outputs(self, x: Array, *_: object) -> list[dict[Any, float]]:
        labels, rows = self.classlabels_strings or self.classlabels_int64s, as_rows(x)
        if rows.shape[1] != len(labels):
            raise EvaluationError(f"there are {len(labels)} labels for {rows.shape[1]} columns")
        maps = [dict(zip(labels, row)) for row in rows.tolist()]
        return [dict(sorted(scores.items())) for scores in maps]  # ONNX Runtime's maps are sorted by key.
