"""What classifiers and regressors do with their raw scores: the `post_transform`, and the choice of a label."""

import numpy as np

from opgraph import ops
from opgraph.errors import EvaluationError, InvalidAttributeError
from opgraph.formats.onnx.contrib.registry import Attributes
from opgraph.types import Array

POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in the order of TreeEnsemble's codes
_WINITZKI = 0.147  # the constant in Winitzki's approximation of the inverse error function


def post_transform(a: Attributes) -> str:
    if (name := a.text("post_transform", "NONE")) not in POST_TRANSFORMS:
        raise InvalidAttributeError(f"post_transform must be one of {', '.join(POST_TRANSFORMS)}, found {name!r}")
    return name


def class_labels(a: Attributes) -> Array:
    if strings := a.texts("classlabels_strings"):
        return np.array(strings, object)
    return np.array(a.integers("classlabels_ints") or a.integers("classlabels_int64s"), np.int64)


def first_greatest(scores: Array) -> Array:
    """The column of each row's greatest score. A NaN neither beats a score nor is beaten, so it wins only if first."""
    columns = np.where(np.isnan(scores), -np.inf, scores).argmax(1)
    return np.where(np.isnan(scores[:, 0]), 0, columns)


def transformed(scores: Array, name: str) -> Array:
    """The scores after a `post_transform`. In ONNX Runtime, only PROBIT applies to a single column."""
    if name == "PROBIT":
        return _probit(scores.astype(np.float32)).astype(scores.dtype)
    if name == "NONE" or scores.shape[1] == 1:
        return scores
    if name == "LOGISTIC":
        return ops.Sigmoid().compute(scores)
    greatest = scores.max(1, keepdims=True)
    powers = np.exp(scores - greatest)
    if name == "SOFTMAX":
        return powers / powers.sum(1, keepdims=True)
    is_zero = np.abs(scores) <= 1e-7
    total = np.where(is_zero, 0, powers).sum(1, keepdims=True)
    return np.where(is_zero, scores * np.exp(-greatest), powers) / total


def for_both_classes(score: Array, transform: str, is_probability: bool) -> Array:
    """The two columns of a binary classifier that has only the second class's score. No softmax applies to them."""
    if transform == "PROBIT":
        raise EvaluationError("PROBIT is not defined for two classes that share one score")
    if transform == "LOGISTIC":
        return transformed(np.concatenate([-score, score], 1), transform)
    return np.concatenate([1 - score if is_probability else -score, score], 1)


def _probit(p: Array) -> Array:
    """The inverse of the normal distribution, by the approximation that ONNX Runtime and `onnx` both use."""
    x = 2 * p - 1
    log = np.log((1 - x) * (1 + x))
    middle = 2 / (np.pi * _WINITZKI) + log / 2
    return np.copysign(np.sqrt(2 * (np.sqrt(middle * middle - log / _WINITZKI) - middle)), x)
