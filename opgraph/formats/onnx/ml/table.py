"""The table by which the importer finds the class of an `ai.onnx.ml` op. A class has the name of its op type."""

from opgraph.formats.onnx.ml import features, predictors, trees
from opgraph.formats.onnx.ml.base import DOMAIN, MlOp

_CLASSES: list[type[MlOp]] = [
    features.ArrayFeatureExtractor,
    features.Binarizer,
    features.CastMap,
    features.CategoryMapper,
    features.DictVectorizer,
    features.FeatureVectorizer,
    features.Imputer,
    features.LabelEncoder,
    features.Normalizer,
    features.OneHotEncoder,
    features.Scaler,
    features.ZipMap,
    predictors.LinearClassifier,
    predictors.LinearRegressor,
    predictors.SVMClassifier,
    predictors.SVMRegressor,
    trees.TreeEnsemble,
    trees.TreeEnsembleClassifier,
    trees.TreeEnsembleRegressor,
]

ML_OPS: dict[tuple[str, str], type[MlOp]] = {(DOMAIN, op_class.__name__): op_class for op_class in _CLASSES}
"""The class of each op, by its domain and its op type."""
