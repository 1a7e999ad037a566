"""The linear models and support vector machines (SVMs) of `ai.onnx.ml`.

Their weights are attributes, each a flat list of floats. They read their input as float32, whatever its type is.

A line such as `intercepts = Floats()` declares a node attribute of that name, with its default if it has one. An
attribute that holds a matrix is read by name, with `_read_matrix`. Where the spec is silent, the ops do what ONNX
Runtime does.
"""

from itertools import combinations, pairwise

import numpy as np

from opgraph import ops
from opgraph.errors import EvaluationError, InvalidAttributeError
from opgraph.formats.onnx.contrib.attributes import Choice, Flag, Floats, Int, Ints, PositiveInt, String
from opgraph.formats.onnx.ml.base import Dims, MlOp, as_rows, count_samples
from opgraph.formats.onnx.ml.scores import (
    POST_TRANSFORMS,
    Classifier,
    apply_post_transform,
    expand_binary_score,
    first_argmax,
)
from opgraph.graph import Context
from opgraph.types import Array, TensorType

_MIN_PAIRWISE_PROBABILITY = 1e-7  # As in LIBSVM, a pairwise probability is kept this far from 0 and from 1.
_MAX_COUPLING_ROUNDS = 100
_COUPLING_TOLERANCE = 0.005  # This is divided by the number of classes.


class _LinearModel(MlOp):
    """An op that multiplies its samples by weights that are kept in its attributes."""

    def _read_matrix(self, name: str, rows: int, columns: int) -> Array:
        """Return a list attribute as a float32 matrix."""
        numbers = np.array(self.node_attributes.get_floats(name), np.float32)
        if numbers.size != rows * columns:
            raise EvaluationError(f"{name} must have {rows} x {columns} values for this input, found {numbers.size}")
        return numbers.reshape(rows, columns)

    def _dot_products(self, x: Array, name: str, count: int) -> Array:
        """Return the product of each sample with each of the `count` vectors in an attribute, as `[samples, count]`."""
        rows = as_rows(x).astype(np.float32)
        return rows @ self._read_matrix(name, count, rows.shape[1]).T


class LinearRegressor(_LinearModel):
    """`x @ coefficients.T + intercepts`, with a column for each target."""

    targets = PositiveInt(1)
    intercepts = Floats()
    post_transform = Choice("NONE", POST_TRANSFORMS)

    def infer_shapes(self, ctx: Context, x: TensorType, *_: object) -> list[Dims]:
        return [[count_samples(x), self.targets]]

    def compute_outputs(self, x: Array, *_: object) -> Array:
        scores = self._dot_products(x, "coefficients", self.targets)
        if self.intercepts:
            scores = scores + self._read_matrix("intercepts", 1, self.targets)
        return apply_post_transform(scores, self.post_transform)


class LinearClassifier(_LinearModel, Classifier):
    """Scores each class by a hyperplane. A single hyperplane separates two classes, and is positive for the second."""

    intercepts = Floats()

    def infer_shapes(self, ctx: Context, x: TensorType, *_: object) -> list[Dims]:
        hyperplanes, classes = len(self.intercepts), self.class_count
        columns = hyperplanes or classes
        if hyperplanes == 1 and classes == 2:  # The one score is expanded to a column for each class.
            columns = 2
        samples = count_samples(x)
        return [[samples], [samples, columns]]

    def compute_outputs(self, x: Array, *_: object) -> tuple[Array, Array]:
        labels, transform, hyperplanes = self.labels, self.post_transform, len(self.intercepts)
        if not hyperplanes:
            raise EvaluationError("ONNX Runtime needs intercepts to tell how many classes there are")
        scores = self._dot_products(x, "coefficients", hyperplanes) + np.array(self.intercepts, np.float32)
        if hyperplanes > 1:
            return labels[first_argmax(scores)], apply_post_transform(scores, transform)
        winners = (scores[:, 0] > 0).astype(np.int64)
        if len(labels) != 2:  # The labels do not fit one hyperplane, so the classes are called 0 and 1.
            default_labels = np.array(["0", "1"], object) if labels.dtype == object else np.arange(2)
            return default_labels[winners], apply_post_transform(scores, transform)
        # The score is no probability, but ONNX Runtime gives the first class `1 - score` all the same.
        return labels[winners], expand_binary_score(scores, transform, is_probability=True)


class _SupportVectorMachine(_LinearModel):
    """An op that compares each sample with its support vectors by a kernel function. Without any, it is linear."""

    kernel_type = String("LINEAR")
    kernel_params = Floats()  # These are gamma, the constant term and the degree.
    rho = Floats()  # These are the intercepts.

    def _apply_kernel_function(self, x: Array, count: int) -> Array:
        """Return the kernel function of each sample and each of the `count` support vectors, as `[samples, count]`."""
        gamma, offset, degree = self._read_matrix("kernel_params", 1, 3)[0] if self.kernel_params else (0, 0, 0)
        if self.kernel_type == "RBF":
            rows = as_rows(x).astype(np.float32)
            vectors = self._read_matrix("support_vectors", count, rows.shape[1])
            squared_distances = np.stack([np.square(rows - vector).sum(1) for vector in vectors], 1)
            return np.exp(-gamma * squared_distances)
        products = self._dot_products(x, "support_vectors", count)
        if self.kernel_type == "POLY":
            return (gamma * products + offset) ** degree
        if self.kernel_type == "SIGMOID":
            return np.tanh(gamma * products + offset)
        if self.kernel_type != "LINEAR":
            raise InvalidAttributeError(f"kernel_type must be LINEAR, POLY, RBF or SIGMOID, found {self.kernel_type!r}")
        return products

    @property
    def _first_rho(self) -> np.float32:
        return np.array(self.rho, np.float32)[0]


class SVMRegressor(_SupportVectorMachine):
    """Gives each sample one score, or with `one_class` only its sign. ONNX Runtime applies no `post_transform` here."""

    n_supports = Int(0)
    one_class = Flag()

    def infer_shapes(self, ctx: Context, x: TensorType, *_: object) -> list[Dims]:
        return [[count_samples(x), 1]]

    def compute_outputs(self, x: Array, *_: object) -> Array:
        count = self.n_supports
        if count:
            scores = self._apply_kernel_function(x, count) @ self._read_matrix("coefficients", count, 1)
        else:
            scores = self._dot_products(x, "coefficients", 1)
        scores = scores + self._first_rho
        return np.where(scores > 0, 1, -1).astype(np.float32) if self.one_class else scores


class SVMClassifier(_SupportVectorMachine, Classifier):
    """Classifies as LIBSVM does: each pair of classes has a score that votes for one of them, and the most votes win.

    The second output has those pairwise scores. If the node has `prob_a` and `prob_b`, it has a probability for each
    class instead.
    """

    vectors_per_class = Ints()
    coefficients = Floats()
    prob_a = Floats()

    def infer_shapes(self, ctx: Context, x: TensorType, *_: object) -> list[Dims]:
        columns = classes = self.class_count or 1
        if sum(self.vectors_per_class) and not self.prob_a:
            pairs = classes * (classes - 1) // 2
            columns = max(pairs, 2)  # A single score is expanded to a column for each class.
        samples = count_samples(x)
        return [[samples], [samples, columns]]

    def compute_outputs(self, x: Array, *_: object) -> tuple[Array, Array]:
        labels, transform = self.labels, self.post_transform
        if not sum(self.vectors_per_class):
            return self._classify_linearly(x)
        if len(labels) < 2:
            raise EvaluationError("support vectors need two classes or more")
        pairs = list(combinations(range(len(labels)), 2))
        scores = self._pairwise_scores(x, pairs)
        votes = np.zeros((len(scores), len(labels)), np.int64)
        for pair_scores, (first, second) in zip(scores.T, pairs):
            votes[np.arange(len(scores)), np.where(pair_scores > 0, first, second)] += 1
        winners = labels[votes.argmax(1)]
        if self.prob_a:
            return winners, apply_post_transform(self._class_probabilities(scores, pairs), transform)
        if len(labels) > 2:
            return winners, apply_post_transform(scores, transform)
        return winners, expand_binary_score(scores, transform, is_probability=transform != "NONE")

    def _classify_linearly(self, x: Array) -> tuple[Array, Array]:
        """Classify without support vectors: each class has a row of coefficients, and all share the first `rho`."""
        labels = self.labels
        scores = self._dot_products(x, "coefficients", len(labels)) + self._first_rho
        winners = first_argmax(scores)
        if len(labels) == 2 and not self.prob_a:
            # ONNX Runtime takes a high score for a vote for the second class, even if it is the first class's score.
            best = scores[np.arange(len(scores)), winners]
            is_probability = min(self.coefficients) >= 0  # This is the runtime's guess.
            is_high = (best >= 0.5) if is_probability else (best > 0)
            winners = np.where(is_high, 1, winners)
        return labels[winners], apply_post_transform(scores, self.post_transform)

    def _pairwise_scores(self, x: Array, pairs: list[tuple[int, int]]) -> Array:
        """Return for each sample and pair of classes a score that is positive if the sample is more like the first.

        The support vectors are listed class by class. Each has a coefficient for every class but its own, so a vector
        of class i has the one for class j in row j if j < i, and in row j - 1 otherwise.
        """
        counts = self.vectors_per_class
        vectors_of = [slice(start, end) for start, end in pairwise(np.cumsum([0, *counts]))]
        similarities = self._apply_kernel_function(x, sum(counts)).astype(np.float64)
        coefficients = self._read_matrix("coefficients", len(counts) - 1, sum(counts))
        columns = []
        for first, second in pairs:
            from_first = similarities[:, vectors_of[first]] @ coefficients[second - 1, vectors_of[first]]
            from_second = similarities[:, vectors_of[second]] @ coefficients[first, vectors_of[second]]
            columns.append(from_first + from_second)
        return (np.stack(columns, 1) + self._read_matrix("rho", 1, len(pairs))).astype(np.float32)

    def _class_probabilities(self, scores: Array, pairs: list[tuple[int, int]]) -> Array:
        """Turn each pair's score into a probability by Platt scaling, and combine those into one for each class."""
        slopes = self._read_matrix("prob_a", 1, len(pairs))
        offsets = self._read_matrix("prob_b", 1, len(pairs))
        first_wins = ops.Sigmoid().compute(-(scores * slopes + offsets))
        first_wins = first_wins.clip(_MIN_PAIRWISE_PROBABILITY, 1 - _MIN_PAIRWISE_PROBABILITY)
        firsts, seconds = zip(*pairs)
        classes = seconds[-1] + 1  # The last pair ends in the last class.
        beats = np.zeros((len(scores), classes, classes))
        beats[:, firsts, seconds] = first_wins
        beats[:, seconds, firsts] = 1 - first_wins
        return _couple_probabilities(beats).astype(np.float32)


def _couple_probabilities(beats: Array) -> Array:
    """Return class probabilities from `beats[sample, i, j]`, the probability that class i beats class j.

    This is the second method of Wu, Lin and Weng (2004). It finds the probabilities `p` that agree best with the
    pairwise ones by minimising `p @ q @ p`, one coordinate at a time. It stops as early as LIBSVM and ONNX Runtime do,
    since the exact minimum differs from their result in the third digit.
    """
    samples, classes, _ = beats.shape
    q = -beats * beats.swapaxes(1, 2)
    q[:, range(classes), range(classes)] = np.square(beats).sum(1)
    p = np.full((samples, classes), 1 / classes)

    def residuals() -> Array:
        """Return how far each coordinate is from the minimum, where every item of `q @ p` equals `p @ q @ p`."""
        gradient = np.einsum("sij,sj->si", q, p)
        return (gradient * p).sum(1, keepdims=True) - gradient

    for _ in range(_MAX_COUPLING_ROUNDS):
        is_unfinished = np.abs(residuals()).max(1) >= _COUPLING_TOLERANCE / classes
        if not is_unfinished.any():
            break
        for i in range(classes):
            step = np.where(is_unfinished, residuals()[:, i] / q[:, i, i], 0)
            p[:, i] += step
            p /= 1 + step[:, None]  # This keeps the sum at 1.
    return p
