"""What the `ai.onnx.ml` classifiers and regressors do with their raw scores, which have a row for each sample.

The attribute `post_transform` names a function, such as softmax, that is applied to the scores before they are output.
A classifier also outputs the label of the winning class.
"""

import numpy as np

from opgraph import ops
from opgraph.errors import EvaluationError
from opgraph.formats.onnx.contrib.attributes import Choice, Ints, Strings
from opgraph.formats.onnx.ml.base import MlOp
from opgraph.types import Array

# TreeEnsemble numbers them in this order.
POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_ZERO_TOLERANCE = 1e-7  # SOFTMAX_ZERO takes a score up to this magnitude for 0.
_WINITZKI_A = 0.147  # This is the constant `a` in Winitzki's approximation of the inverse error function.


class Classifier(MlOp):
    """An op with two outputs: each sample's label, and its scores."""

    post_transform = Choice("NONE", POST_TRANSFORMS)
    classlabels_strings = Strings()
    # The linear and SVM classifiers have the first of these names, and the tree classifier has the second.
    classlabels_ints = Ints()
    classlabels_int64s = Ints()

    @property
    def class_count(self) -> int:
        """The number of labels."""
        return self.node_attributes.list_length("classlabels_strings", "classlabels_ints", "classlabels_int64s")

    @property
    def labels(self) -> Array:
        """The label of each class, as strings or as integers."""
        if self.classlabels_strings:
            return np.array(self.classlabels_strings, object)
        return np.array(self.classlabels_ints or self.classlabels_int64s, np.int64)


def first_argmax(scores: Array) -> Array:
    """Return the column of each row's greatest score. A NaN neither beats nor is beaten, so it wins only if first."""
    columns = np.where(np.isnan(scores), -np.inf, scores).argmax(1)
    return np.where(np.isnan(scores[:, 0]), 0, columns)


def apply_post_transform(scores: Array, transform: str) -> Array:
    """Apply one of `POST_TRANSFORMS`. As in ONNX Runtime, only PROBIT changes scores that have a single column."""
    if transform == "PROBIT":
        return _probit(scores.astype(np.float32)).astype(scores.dtype)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return ops.Sigmoid().compute(scores)
    greatest = scores.max(1, keepdims=True)
    powers = np.exp(scores - greatest)
    if transform == "SOFTMAX":
        return powers / powers.sum(1, keepdims=True)
    # SOFTMAX_ZERO is a softmax in which scores of about 0 take no share. They are only scaled, so an exact 0 stays 0.
    is_zero = np.abs(scores) <= _ZERO_TOLERANCE
    total = np.where(is_zero, 0, powers).sum(1, keepdims=True)
    return np.where(is_zero, scores * np.exp(-greatest), powers) / total


def expand_binary_score(score: Array, transform: str, is_probability: bool) -> Array:
    """Return two columns of scores for a binary classifier that computes only the second class's.

    The first class gets `1 - score` if the score is a probability, and `-score` if it is not or if the transform is
    LOGISTIC. No softmax is applied to the two columns.
    """
    if transform == "PROBIT":
        raise EvaluationError("PROBIT is not defined for two classes that share one score")
    if transform == "LOGISTIC":
        return apply_post_transform(np.concatenate([-score, score], 1), transform)
    first_score = 1 - score if is_probability else -score
    return np.concatenate([first_score, score], 1)


def _probit(probabilities: Array) -> Array:
    """Invert the normal distribution function, by the approximation that ONNX Runtime and `onnx` both use."""
    # The result is `sqrt(2) * erfinv(x)`, and `erfinv(x)` is about `sign(x) * sqrt(sqrt(t*t - log/a) - t)`.
    x = 2 * probabilities - 1
    log = np.log((1 - x) * (1 + x))
    t = 2 / (np.pi * _WINITZKI_A) + log / 2
    return np.copysign(np.sqrt(2 * (np.sqrt(t * t - log / _WINITZKI_A) - t)), x)
