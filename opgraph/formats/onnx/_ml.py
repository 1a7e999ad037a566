"""Shape rules for `ai.onnx.ml`. The element types and the kernels are the `onnx` package's."""

from collections.abc import Callable

from ...dims import ONE, Dim, wrap
from ...graph import Context
from ...ops import dims_from_rank
from ...types import ElementType, TensorType, UnknownRankError, ValueType, tensor_inside
from ._contrib import Attributes, call
from ._delegation import Delegated

_Dims = list[Dim | int]
DOMAIN = "ai.onnx.ml"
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
}


class MlOp(Delegated):
    def infer(self, ctx: Context, *inputs: ValueType | None) -> list[ValueType]:
        try:
            tensors = [kind and tensor_inside(kind) for kind in inputs]
            shapes = call(RULES[self.op_type], [Attributes(self.payload.node)], tensors)
        except UnknownRankError:
            return super().infer(ctx, *inputs)
        return [TensorType(dtype).like(map(wrap, dims)) for dtype, dims in zip(self._dtypes(ctx, inputs), shapes)]

    def _dtypes(self, ctx: Context, inputs: tuple[ValueType | None, ...]) -> list[ElementType]:
        """`onnx` has no rule for some of these ops, and is stricter about ranks than runtimes are for others."""
        bare = [kind and tensor_inside(kind).like(None) for kind in inputs]
        dtypes = [tensor_inside(kind).dtype for kind in super().infer(ctx, *bare)]
        schema = self.payload.schema
        for at, formal in enumerate(schema.outputs[: len(dtypes)]):
            if dtypes[at] is ElementType.DYNAMIC and formal.type_str == "tensor(float)":
                dtypes[at] = ElementType.FLOAT32
            elif dtypes[at] is ElementType.DYNAMIC and formal.type_str == schema.inputs[0].type_str and bare[0]:
                dtypes[at] = bare[0].dtype
        return dtypes
