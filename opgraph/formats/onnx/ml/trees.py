"""Kernels of the tree ensembles. All three ops are read into one form, in which all samples descend together."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opgraph.errors import EvaluationError, InvalidAttributeError
from opgraph.formats.onnx.contrib.registry import Attributes
from opgraph.formats.onnx.ml.features import as_rows
from opgraph.formats.onnx.ml.scores import (
    POST_TRANSFORMS,
    class_labels,
    first_greatest,
    for_both_classes,
    post_transform,
    transformed,
)
from opgraph.types import Array

# Both are in the order of TreeEnsemble's codes.
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MEMBER, _LEAF = _MODES.index("BRANCH_MEMBER"), _MODES.index("LEAF")


class _Forest(NamedTuple):
    """The nodes of all trees, leaves included, are numbered together. Most fields have an item for each node."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    members: dict[int, Array]  # the set that each BRANCH_MEMBER node tests
    # These have an item for each weight. A leaf may have any number of weights.
    weight_nodes: Array
    weight_targets: Array
    weights: Array

    def leaves(self, rows: Array) -> Array:
        """The leaf that each sample reaches in each tree, as `[samples, trees]`."""
        used = self.features[self.modes != _LEAF]
        if used.size and not 0 <= used.min() <= used.max() < rows.shape[1]:
            raise EvaluationError(f"the trees read feature {used.max()}, but the input has {rows.shape[1]} features")
        reached = np.tile(self.roots, (len(rows), 1))
        for _ in range(len(self.modes) + 1):
            samples, trees = np.nonzero(self.modes[reached] != _LEAF)
            if not samples.size:
                return reached
            nodes = reached[samples, trees]
            holds = self._test(nodes, rows[samples, self.features[nodes]])
            reached[samples, trees] = np.where(holds, self.if_true[nodes], self.if_false[nodes])
        raise InvalidAttributeError("the nodes of a tree form a cycle")

    def _test(self, nodes: Array, values: Array) -> Array:
        modes, holds = self.modes[nodes], np.isnan(values) & self.nan_is_true[nodes]
        for mode, compare in enumerate(_COMPARISONS):
            holds |= (modes == mode) & compare(values, self.thresholds[nodes])
        for node in np.unique(nodes[modes == _MEMBER]).tolist():
            holds |= (nodes == node) & np.isin(values, self.members[node])
        return holds

    def scores(self, x: Array, targets: int, aggregate: str) -> tuple[Array, Array]:
        """The aggregated weights as `[samples, targets]`, and whether any leaf gave a weight to each of those."""
        if self.weight_targets.size and not 0 <= self.weight_targets.min() <= self.weight_targets.max() < targets:
            raise InvalidAttributeError(f"the ids of the targets or classes must be from 0 to {targets - 1}")
        dtype = self.thresholds.dtype
        combine, start = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}.get(aggregate, (np.add, 0))
        table, is_given = np.full((len(self.modes), targets), start, dtype), np.zeros((len(self.modes), targets), bool)
        combine.at(table, (self.weight_nodes, self.weight_targets), self.weights)
        is_given[self.weight_nodes, self.weight_targets] = True
        rows = as_rows(x).astype(dtype)
        scores, has_score = np.full((len(rows), targets), start, dtype), np.zeros((len(rows), targets), bool)
        for leaves in self.leaves(rows).T:
            scores = combine(scores, table[leaves])
            has_score |= is_given[leaves]
        scores = np.where(has_score, scores, 0)
        return scores / len(self.roots) if aggregate == "AVERAGE" else scores, has_score


def _integers(a: Attributes, name: str) -> Array:
    return np.array(a.integers(name), np.int64)


def _numbers(a: Attributes, name: str, x: Array) -> Array:
    """An attribute that is a list or a tensor. The runtime works in float64 only for an input of that type."""
    numbers = a.tensor(f"{name}_as_tensor") if f"{name}_as_tensor" in a else a.numbers(name)
    return np.array(numbers, np.float64 if x.dtype == np.float64 else np.float32).ravel()


def _nan_is_true(a: Attributes, count: int) -> Array:
    flags = _integers(a, "nodes_missing_value_tracks_true") == 1
    return np.pad(flags, (0, count - len(flags)))


def _forest_of_ids(a: Attributes, x: Array, prefix: str) -> _Forest:
    """Reads TreeEnsembleRegressor or TreeEnsembleClassifier, which name a node by the ids of its tree and itself."""
    trees, names = a.integers("nodes_treeids"), a.texts("nodes_modes")
    if unknown := set(names) - (set(_MODES) - {"BRANCH_MEMBER"}):
        raise InvalidAttributeError(f"unknown node mode {min(unknown)!r}")
    modes = np.array([_MODES.index(name) for name in names], np.int64)
    numbers = {key: at for at, key in enumerate(zip(trees, a.integers("nodes_nodeids"), strict=True))}

    def nodes(tree_ids: tuple[int, ...], name: str) -> Array:
        return np.array([numbers.get(key, -1) for key in zip(tree_ids, a.integers(name), strict=True)], np.int64)

    if_true, if_false = nodes(trees, "nodes_truenodeids"), nodes(trees, "nodes_falsenodeids")
    weight_nodes = nodes(a.integers(f"{prefix}_treeids"), f"{prefix}_nodeids")
    if (np.minimum(if_true, if_false)[modes != _LEAF] < 0).any() or (weight_nodes < 0).any():
        raise InvalidAttributeError("a branch or a weight names a node that its tree does not have")
    roots = [at for at, tree in enumerate(trees) if at == 0 or tree != trees[at - 1]]
    if len(roots) != len(set(trees)):
        raise InvalidAttributeError("the nodes of each tree must be listed together, with the root first")
    return _Forest(
        roots=np.array(roots, np.int64),
        modes=modes,
        features=_integers(a, "nodes_featureids"),
        thresholds=_numbers(a, "nodes_values", x),
        if_true=if_true,
        if_false=if_false,
        nan_is_true=_nan_is_true(a, len(modes)),
        members={},
        weight_nodes=weight_nodes,
        weight_targets=_integers(a, f"{prefix}_ids"),
        weights=_numbers(a, f"{prefix}_weights", x),
    )


def _forest_of_indices(a: Attributes, x: Array) -> _Forest:
    """Reads TreeEnsemble, which lists its leaves apart from its branches. Here they are numbered after them."""
    modes, weights = a.tensor("nodes_modes").astype(np.int64), a.tensor("leaf_weights")
    branches, count = len(modes), len(modes) + len(weights)
    if not np.isin(modes, range(_LEAF)).all():
        raise InvalidAttributeError(f"nodes_modes must be from 0 to {_LEAF - 1}")

    def for_all_nodes(of_branches: Array, filler: int = 0) -> Array:
        return np.pad(of_branches, (0, len(weights)), constant_values=filler)

    def children(side: str) -> Array:
        is_leaf = _integers(a, f"nodes_{side}leafs") != 0
        return for_all_nodes(_integers(a, f"nodes_{side}nodeids") + branches * is_leaf)

    listed = a.tensor("membership_values") if "membership_values" in a else np.zeros(0)
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)))  # a NaN ends each set, and is equal to no value
    if len(sets) < np.count_nonzero(modes == _MEMBER):
        raise InvalidAttributeError("membership_values must have a set for each BRANCH_MEMBER node")
    return _Forest(
        roots=_integers(a, "tree_roots"),
        modes=for_all_nodes(modes, _LEAF),
        features=for_all_nodes(_integers(a, "nodes_featureids")),
        thresholds=for_all_nodes(a.tensor("nodes_splits")).astype(np.promote_types(x.dtype, np.float32)),
        if_true=children("true"),
        if_false=children("false"),
        nan_is_true=_nan_is_true(a, count),
        members=dict(zip(np.flatnonzero(modes == _MEMBER).tolist(), sets)),
        weight_nodes=np.arange(branches, count),
        weight_targets=_integers(a, "leaf_targetids"),
        weights=weights,
    )


def _named_by_code(a: Attributes, name: str, choices: tuple[str, ...], default: int) -> str:
    if not 0 <= (code := a.integer(name, default)) < len(choices):
        raise InvalidAttributeError(f"{name} must be from 0 to {len(choices) - 1}, found {code}")
    return choices[code]


def _tree_ensemble(a: Attributes, x: Array) -> Array:
    aggregate = _named_by_code(a, "aggregate_function", _AGGREGATES, 1)
    scores, _ = _forest_of_indices(a, x).scores(x, a.count("n_targets", 1), aggregate)
    transform = _named_by_code(a, "post_transform", POST_TRANSFORMS, 0)
    if transform in ("SOFTMAX", "LOGISTIC") and scores.shape[1] > 1:
        raise EvaluationError("the spec and ONNX Runtime disagree on which post_transform is 1 and which is 2")
    return transformed(scores, transform).astype(x.dtype)


def _regressor(a: Attributes, x: Array) -> Array:
    targets, base = a.count("n_targets", 1), _numbers(a, "base_values", x)
    if (aggregate := a.text("aggregate_function", "SUM")) not in _AGGREGATES:
        raise InvalidAttributeError(f"aggregate_function must be one of {', '.join(_AGGREGATES)}, found {aggregate!r}")
    if len(base) not in (0, targets):
        raise InvalidAttributeError(f"base_values must have {targets} values, found {len(base)}")
    scores, has_score = _forest_of_ids(a, x, "target").scores(x, targets, aggregate)
    if targets > 1 and len(base) and not has_score[:, base != 0].all():
        raise EvaluationError("ONNX Runtime departs from the spec for a target that has a base value but no weight")
    return transformed(scores + base if len(base) else scores, post_transform(a)).astype(np.float32)


def _classifier(a: Attributes, x: Array) -> tuple[Array, Array]:
    labels, base, forest = class_labels(a), _numbers(a, "base_values", x), _forest_of_ids(a, x, "class")
    if len(labels) < 2:
        raise EvaluationError("a classifier of fewer than two classes is not defined")
    scores, has_score = forest.scores(x, len(labels), "SUM")
    if len(labels) == 2:
        winners, scores = _of_two_classes(a, forest, scores, has_score, base)
        return winners, scores.astype(np.float32)
    scores[:, : len(base)] += base
    has_score[:, : len(base)] = True
    if not has_score.any(1).all():
        raise EvaluationError("no leaf gives a sample a score for any class")
    winners = first_greatest(np.where(has_score, scores, -np.inf))
    return labels[winners], transformed(scores, post_transform(a)).astype(np.float32)


def _of_two_classes(
    a: Attributes, forest: _Forest, scores: Array, has_score: Array, base: Array
) -> tuple[Array, Array]:
    """Exporters give all the weights of a binary classifier to class 0, although they count for class 1."""
    labels, transform = class_labels(a), post_transform(a)
    if set(forest.weight_targets.tolist()) != {0}:
        return _of_two_scores(a, forest, scores, has_score, base)
    are_probabilities = bool((forest.weights >= 0).all())
    threshold = 0.5 if are_probabilities else 0
    if len(base) > 2:
        raise InvalidAttributeError(f"base_values must have at most 2 values, found {len(base)}")
    score = scores[:, :1] + base[:1].sum()
    winners = labels[(score[:, 0] > threshold).astype(np.int64)]
    if len(base) == 2:  # ONNX Runtime then leaves the score in the first column, and 0 in the second
        return winners, transformed(np.concatenate([score, np.zeros_like(score)], 1), transform)
    return winners, for_both_classes(score, transform, are_probabilities)


def _of_two_scores(a: Attributes, forest: _Forest, scores: Array, has_score: Array, base: Array) -> tuple[Array, Array]:
    """A binary classifier in which class 1 has weights too. ONNX Runtime picks the label by that score alone."""
    labels = class_labels(a)
    if len(base) or not has_score[:, 1].all():
        raise EvaluationError(
            "ONNX Runtime departs from the spec for two classes, if the second has weights and there are base values,"
            " or if only some leaves have weights for it"
        )
    is_single = set(forest.weight_targets.tolist()) == {1}
    threshold = 0.5 if is_single and (forest.weights >= 0).all() else 0
    if not is_single and labels.dtype != object:
        labels = np.arange(2)  # the runtime gives the index of the class in place of an integer label
    return labels[(scores[:, 1] > threshold).astype(np.int64)], transformed(scores, post_transform(a))


KERNELS: dict[str, Callable[..., Any]] = {
    "TreeEnsemble": _tree_ensemble,
    "TreeEnsembleRegressor": _regressor,
    "TreeEnsembleClassifier": _classifier,
}
