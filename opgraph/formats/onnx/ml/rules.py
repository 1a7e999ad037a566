"""The shapes of the outputs of the `ai.onnx.ml` ops, and the axes along which they treat each position alone."""

from collections.abc import Callable, Sequence

from opgraph.dims import Dim
from opgraph.dims.expr import ONE
from opgraph.formats.onnx.contrib.registry import Attributes
from opgraph.graph import Link
from opgraph.graph.axes import identity_links_except
from opgraph.ops.common.checks import dims_from_rank
from opgraph.types import TensorType

_Dims = list[Dim | int | None]  # None is a size that depends on the data
_CLASSES = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")


def _rows(x: TensorType) -> Dim:
    """A vector is one sample."""
    return dims_from_rank(x, 1)[0] if x.rank != 1 else ONE


def _same(a: Attributes, x: TensorType) -> list[_Dims]:
    return [[*x.dims]]


def _targets(name: str) -> Callable[[Attributes, TensorType], list[_Dims]]:
    def shapes(a: Attributes, x: TensorType) -> list[_Dims]:
        return [[_rows(x), a.count(name, 1)]]

    return shapes


def _one_score(a: Attributes, x: TensorType) -> list[_Dims]:
    return [[_rows(x), 1]]


def _linear_classes(a: Attributes, x: TensorType) -> list[_Dims]:
    """One line between two classes gives a score for each."""
    lines, labels = a.length("intercepts"), a.length(*_CLASSES)
    return [[_rows(x)], [_rows(x), 2 if (lines, labels) == (1, 2) else lines or labels]]


def _tree_classes(a: Attributes, x: TensorType) -> list[_Dims]:
    return [[_rows(x)], [_rows(x), a.length(*_CLASSES)]]


def _support_vector_classes(a: Attributes, x: TensorType) -> list[_Dims]:
    """Without probabilities, support vectors give a score for each pair of classes."""
    columns = a.length(*_CLASSES) or 1
    if sum(a.integers("vectors_per_class")) and not a.length("prob_a"):
        columns = max(columns * (columns - 1) // 2, 2)
    return [[_rows(x)], [_rows(x), columns]]


def _one_hot(a: Attributes, x: TensorType) -> list[_Dims]:
    return [[*x.dims, a.length("cats_int64s", "cats_strings")]]


def _picked(a: Attributes, x: TensorType, indices: TensorType) -> list[_Dims]:
    return [[*(dims_from_rank(x, 1)[:-1] or [1]), indices.size]]


def _joined(a: Attributes, x: TensorType) -> list[_Dims]:
    return [[_rows(x), sum(a.integers("inputdimensions"))]]


def _vocabulary(a: Attributes) -> list[_Dims]:
    return [[1, a.length("string_vocabulary", "int64_vocabulary")]]


def _map_entries(a: Attributes) -> list[_Dims]:
    """A dense map gives one column for each of its entries, of which there may be any number."""
    return [[1, a.count("max_map", 1) if a.text("map_form", "DENSE") == "SPARSE" else None]]


def _maps(a: Attributes, x: TensorType) -> list[_Dims]:
    """The one size is the number of maps."""
    return [[_rows(x)]]


RULES: dict[str, Callable[..., list[_Dims]]] = {
    **dict.fromkeys(["Scaler", "Normalizer", "Binarizer", "Imputer", "LabelEncoder", "CategoryMapper"], _same),
    **dict.fromkeys(["TreeEnsembleRegressor", "TreeEnsemble"], _targets("n_targets")),
    "LinearRegressor": _targets("targets"),
    "SVMRegressor": _one_score,
    "LinearClassifier": _linear_classes,
    "TreeEnsembleClassifier": _tree_classes,
    "SVMClassifier": _support_vector_classes,
    "OneHotEncoder": _one_hot,
    "ArrayFeatureExtractor": _picked,
    "FeatureVectorizer": _joined,
    "DictVectorizer": _vocabulary,
    "CastMap": _map_entries,
    "ZipMap": _maps,
}
_ELEMENTWISE = ("Binarizer", "LabelEncoder", "CategoryMapper", "OneHotEncoder")


def axis_links(op_type: str, inputs: Sequence[TensorType | None]) -> list[Link]:
    """Most ops take a matrix with a row for each sample, and take a vector for a single sample."""
    x = inputs[0]
    if x is None or x.known_dims is None:
        return []
    if op_type in _ELEMENTWISE:
        return identity_links_except(x)
    if op_type == "ArrayFeatureExtractor":
        return identity_links_except(x, -1)
    if op_type in ("Scaler", "Imputer"):  # their attributes run along axis 1
        return [Link(0, 0, 0)] if x.rank >= 2 else []
    if all(each is not None and len(each.known_dims or ()) == 2 for each in inputs):
        return [Link(at, 0, 0) for at in range(len(inputs))]
    return []
