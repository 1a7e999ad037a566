"""Kernels of the linear models and the support vector machines. They compute in float32, whatever their input is."""

from collections.abc import Callable
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.errors import EvaluationError, InvalidAttributeError
from opgraph.formats.onnx.contrib.registry import Attributes
from opgraph.formats.onnx.ml.features import as_rows
from opgraph.formats.onnx.ml.scores import class_labels, first_greatest, for_both_classes, post_transform, transformed
from opgraph.types import Array

_MAX_COUPLING_ROUNDS = 100


def _floats(a: Attributes, name: str) -> Array:
    return np.array(a.numbers(name), np.float32)


def _matrix(a: Attributes, name: str, rows: int, columns: int) -> Array:
    if (numbers := _floats(a, name)).size != rows * columns:
        raise EvaluationError(f"{name} must have {rows} x {columns} values for this input, found {numbers.size}")
    return numbers.reshape(rows, columns)


def _products(a: Attributes, x: Array, name: str, count: int) -> Array:
    """The product of each sample with each of the `count` vectors in an attribute."""
    rows = as_rows(x).astype(np.float32)
    return rows @ _matrix(a, name, count, rows.shape[1]).T


def _linear_regressor(a: Attributes, x: Array) -> Array:
    targets = a.count("targets", 1)
    scores = _products(a, x, "coefficients", targets)
    if a.length("intercepts"):
        scores = scores + _matrix(a, "intercepts", 1, targets)
    return transformed(scores, post_transform(a))


def _linear_classifier(a: Attributes, x: Array) -> tuple[Array, Array]:
    labels, transform = class_labels(a), post_transform(a)
    if not (count := a.length("intercepts")):
        raise EvaluationError("ONNX Runtime needs intercepts to tell how many classes there are")
    scores = _products(a, x, "coefficients", count) + _floats(a, "intercepts")
    if count > 1:
        return labels[first_greatest(scores)], transformed(scores, transform)
    is_positive = (scores[:, 0] > 0).astype(np.int64)
    if len(labels) != 2:
        numbered = np.array(["0", "1"], object) if labels.dtype == object else np.arange(2)
        return numbered[is_positive], transformed(scores, transform)
    return labels[is_positive], for_both_classes(scores, transform, is_probability=True)


def _kernel_values(a: Attributes, x: Array, count: int) -> Array:
    """The kernel function of each sample and each of the `count` support vectors."""
    name = a.text("kernel_type", "LINEAR")
    gamma, offset, degree = _matrix(a, "kernel_params", 1, 3)[0] if a.length("kernel_params") else (0, 0, 0)
    if name == "RBF":
        rows = as_rows(x).astype(np.float32)
        vectors = _matrix(a, "support_vectors", count, rows.shape[1])
        return np.exp(-gamma * np.stack([np.square(rows - vector).sum(1) for vector in vectors], 1))
    products = _products(a, x, "support_vectors", count)
    if name == "POLY":
        return (gamma * products + offset) ** degree
    if name == "SIGMOID":
        return np.tanh(gamma * products + offset)
    if name != "LINEAR":
        raise InvalidAttributeError(f"kernel_type must be LINEAR, POLY, RBF or SIGMOID, found {name!r}")
    return products


def _svm_regressor(a: Attributes, x: Array) -> Array:
    """ONNX Runtime applies no `post_transform` here."""
    if count := a.integer("n_supports", 0):
        scores = _kernel_values(a, x, count) @ _matrix(a, "coefficients", count, 1)
    else:
        scores = _products(a, x, "coefficients", 1)
    scores = scores + _floats(a, "rho")[0]
    return np.where(scores > 0, 1, -1).astype(np.float32) if a.flag("one_class") else scores


def _svm_classifier(a: Attributes, x: Array) -> tuple[Array, Array]:
    labels, transform = class_labels(a), post_transform(a)
    if not sum(a.integers("vectors_per_class")):
        return _linear_svm_classifier(a, x)
    if len(labels) < 2:
        raise EvaluationError("support vectors need two classes or more")
    pairs = list(combinations(range(len(labels)), 2))
    scores = _pairwise_scores(a, x, pairs)
    votes = np.zeros((len(scores), len(labels)), np.int64)
    for column, (first, second) in zip(scores.T, pairs):
        votes[np.arange(len(scores)), np.where(column > 0, first, second)] += 1
    winners = labels[votes.argmax(1)]
    if a.length("prob_a"):
        return winners, transformed(_probabilities(a, scores, pairs), transform)
    if len(labels) > 2:
        return winners, transformed(scores, transform)
    return winners, for_both_classes(scores, transform, is_probability=transform != "NONE")


def _linear_svm_classifier(a: Attributes, x: Array) -> tuple[Array, Array]:
    """Without support vectors, each class has a row of coefficients, and all share the first `rho`."""
    labels = class_labels(a)
    scores = _products(a, x, "coefficients", len(labels)) + _floats(a, "rho")[0]
    winners = first_greatest(scores)
    if len(labels) == 2 and not a.length("prob_a"):
        # ONNX Runtime takes a high score for a vote for the second class, even if it is the first class's score.
        best = scores[np.arange(len(scores)), winners]
        winners = np.where(best >= 0.5 if min(a.numbers("coefficients")) >= 0 else best > 0, 1, winners)
    return labels[winners], transformed(scores, post_transform(a))


def _pairwise_scores(a: Attributes, x: Array, pairs: list[tuple[int, int]]) -> Array:
    """For each pair of classes, a score that is positive if the sample is more like the first one."""
    counts = a.integers("vectors_per_class")
    ends = np.cumsum([0, *counts])
    own = [slice(start, end) for start, end in pairwise(ends)]
    kernels = _kernel_values(a, x, sum(counts)).astype(np.float64)
    coefficients = _matrix(a, "coefficients", len(counts) - 1, sum(counts))
    columns = [
        kernels[:, own[i]] @ coefficients[j - 1, own[i]] + kernels[:, own[j]] @ coefficients[i, own[j]]
        for i, j in pairs
    ]
    return (np.stack(columns, 1) + _matrix(a, "rho", 1, len(pairs))).astype(np.float32)


def _probabilities(a: Attributes, scores: Array, pairs: list[tuple[int, int]]) -> Array:
    """Platt scaling of each pair's score, then one probability for each class."""
    slopes, offsets = (_matrix(a, name, 1, len(pairs)) for name in ("prob_a", "prob_b"))
    chances = ops.Sigmoid().compute(-(scores * slopes + offsets)).clip(1e-7, 1 - 1e-7)
    firsts, seconds = zip(*pairs)
    classes = seconds[-1] + 1
    beats = np.zeros((len(scores), classes, classes))
    beats[:, firsts, seconds], beats[:, seconds, firsts] = chances, 1 - chances
    return _coupled(beats).astype(np.float32)


def _coupled(beats: Array) -> Array:
    """Class probabilities from `beats[sample, i, j]`, the chance that class i beats class j.

    This is the second method of Wu, Lin and Weng (2004), which minimises `p @ q @ p` one coordinate at a time. It stops
    as early as LIBSVM and ONNX Runtime do, since the exact minimum differs from their result in the third digit.
    """
    samples, classes, _ = beats.shape
    q = -beats * beats.swapaxes(1, 2)
    q[:, range(classes), range(classes)] = np.square(beats).sum(1)
    p = np.full((samples, classes), 1 / classes)

    def residuals() -> Array:
        gradient = np.einsum("sij,sj->si", q, p)
        return (gradient * p).sum(1, keepdims=True) - gradient

    for _ in range(_MAX_COUPLING_ROUNDS):
        is_open = np.abs(residuals()).max(1) >= 0.005 / classes
        if not is_open.any():
            break
        for i in range(classes):
            step = np.where(is_open, residuals()[:, i] / q[:, i, i], 0)
            p[:, i] += step
            p /= 1 + step[:, None]
    return p


KERNELS: dict[str, Callable[..., Any]] = {
    "LinearRegressor": _linear_regressor,
    "LinearClassifier": _linear_classifier,
    "SVMRegressor": _svm_regressor,
    "SVMClassifier": _svm_classifier,
}
