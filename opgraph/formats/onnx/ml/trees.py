"""The tree ensembles of `ai.onnx.ml`: random forests and gradient-boosted trees.

The three ops list their trees in parallel attributes, in two different encodings. Each op's kernel reads them into a
`_Forest`, in which all samples descend all trees together, one level at a time. The leaves that a sample reaches give
weights to *targets*, which are the columns of the scores: a regressor's outputs, or a classifier's classes. A "node" in
this module is a node of a decision tree.

A line such as `n_targets = PositiveInt(1)` declares an attribute of the op, with its default.
"""

from typing import NamedTuple

import numpy as np

from opgraph.errors import EvaluationError, InvalidAttributeError
from opgraph.formats.onnx.contrib.attributes import Choice, Ints, PositiveInt, Strings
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

# TreeEnsemble numbers the modes and the aggregate functions in these orders. It has no code for a leaf.
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# These are the tests of the first six modes.
_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MEMBER = _MODES.index("BRANCH_MEMBER")
_LEAF = _MODES.index("LEAF")
# For an aggregate function: how it combines two weights, and the value that it starts from. The others add from 0.
_EXTREMA = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}


class _Forest(NamedTuple):
    """Decision trees as parallel arrays. The nodes of all trees, leaves included, are numbered together."""

    roots: Array  # The root node of each tree.
    # These have an item for each node.
    modes: Array  # The index in `_MODES` of its test.
    features: Array  # The column of the input that it tests.
    thresholds: Array  # Their element type is the one in which the forest computes.
    if_true: Array  # The next node if the test holds.
    if_false: Array
    nan_is_true: Array  # Whether a NaN passes the test.
    members: dict[int, Array]  # The set of values that each BRANCH_MEMBER node accepts.
    # These have an item for each weight. A leaf may have any number of weights.
    weight_nodes: Array
    weight_targets: Array
    weights: Array

    def compute_scores(self, x: Array, targets: int, aggregate: str) -> tuple[Array, Array]:
        """Return the aggregated weights as `[samples, targets]`, and for each whether any leaf gave a weight to it."""
        if self.weight_targets.size and not 0 <= self.weight_targets.min() <= self.weight_targets.max() < targets:
            raise InvalidAttributeError(f"the ids of the targets or classes must be from 0 to {targets - 1}")
        dtype = self.thresholds.dtype
        combine, initial = _EXTREMA.get(aggregate, (np.add, 0))

        node_scores = np.full((len(self.modes), targets), initial, dtype)
        combine.at(node_scores, (self.weight_nodes, self.weight_targets), self.weights)
        node_has_score = np.zeros(node_scores.shape, bool)
        node_has_score[self.weight_nodes, self.weight_targets] = True

        rows = as_rows(x).astype(dtype)
        scores = np.full((len(rows), targets), initial, dtype)
        has_score = np.zeros(scores.shape, bool)
        for leaves_in_tree in self._find_leaves(rows).T:
            scores = combine(scores, node_scores[leaves_in_tree])
            has_score |= node_has_score[leaves_in_tree]
        scores = np.where(has_score, scores, 0)
        if aggregate == "AVERAGE":
            scores = scores / len(self.roots)
        return scores, has_score

    def _find_leaves(self, rows: Array) -> Array:
        """Return the leaf that each sample reaches in each tree, as `[samples, trees]`."""
        tested = self.features[self.modes != _LEAF]
        if tested.size and not 0 <= tested.min() <= tested.max() < rows.shape[1]:
            raise EvaluationError(f"the trees read feature {tested.max()}, but the input has {rows.shape[1]} features")
        current = np.tile(self.roots, (len(rows), 1))
        for _ in range(len(self.modes) + 1):  # A path that is longer than the number of nodes must repeat one.
            samples, trees = np.nonzero(self.modes[current] != _LEAF)
            if not samples.size:
                return current
            nodes = current[samples, trees]
            passes = self._test(nodes, rows[samples, self.features[nodes]])
            current[samples, trees] = np.where(passes, self.if_true[nodes], self.if_false[nodes])
        raise InvalidAttributeError("the nodes of a tree form a cycle")

    def _test(self, nodes: Array, values: Array) -> Array:
        """Return whether each value passes the test of the node at the same index."""
        modes = self.modes[nodes]
        passes = np.isnan(values) & self.nan_is_true[nodes]
        for mode, compare in enumerate(_COMPARISONS):
            passes |= (modes == mode) & compare(values, self.thresholds[nodes])
        for node in np.unique(nodes[modes == _MEMBER]).tolist():
            passes |= (nodes == node) & np.isin(values, self.members[node])
        return passes


class _TreeOp(MlOp):
    """An op whose attributes describe decision trees."""

    def _read_ints(self, name: str) -> Array:
        return np.array(self.node_attributes.get_ints(name), np.int64)

    def _read_nan_is_true(self, node_count: int) -> Array:
        """Return for each node whether a NaN passes its test. It does not for the nodes that the list leaves out."""
        flags = self._read_ints("nodes_missing_value_tracks_true") == 1
        return np.pad(flags, (0, node_count - len(flags)))


class TreeEnsemble(_TreeOp):
    """The tree ensemble of opset 5. It lists its leaves apart from its branches, and names both by their indices."""

    n_targets = PositiveInt(1)

    def infer_shapes(self, ctx: Context, x: TensorType, *_: object) -> list[Dims]:
        return [[count_samples(x), self.n_targets]]

    def compute_outputs(self, x: Array, *_: object) -> Array:
        aggregate = self._read_choice("aggregate_function", _AGGREGATES, default="SUM")
        scores, _has_score = self._read_forest(x).compute_scores(x, self.n_targets, aggregate)
        transform = self._read_choice("post_transform", POST_TRANSFORMS, default="NONE")
        if transform in ("SOFTMAX", "LOGISTIC") and scores.shape[1] > 1:
            raise EvaluationError("the spec and ONNX Runtime disagree on which post_transform is 1 and which is 2")
        return apply_post_transform(scores, transform).astype(x.dtype)

    def _read_choice(self, name: str, choices: tuple[str, ...], default: str) -> str:
        """Return the one of `choices` whose index an integer attribute holds."""
        code = self.node_attributes.get_int(name, choices.index(default))
        if not 0 <= code < len(choices):
            raise InvalidAttributeError(f"{name} must be from 0 to {len(choices) - 1}, found {code}")
        return choices[code]

    def _read_forest(self, x: Array) -> _Forest:
        """Read the trees, and number the leaves after the branches. Each leaf has exactly one weight."""
        attributes = self.node_attributes
        modes = attributes.get_tensor("nodes_modes").astype(np.int64)
        weights = attributes.get_tensor("leaf_weights")
        branch_count, leaf_count = len(modes), len(weights)
        if not np.isin(modes, range(_LEAF)).all():
            raise InvalidAttributeError(f"nodes_modes must be from 0 to {_LEAF - 1}")

        def append_leaves(per_branch: Array, filler: int = 0) -> Array:
            return np.pad(per_branch, (0, leaf_count), constant_values=filler)

        def read_children(side: str) -> Array:
            is_leaf = self._read_ints(f"nodes_{side}leafs") != 0
            offsets = np.where(is_leaf, branch_count, 0)
            return append_leaves(self._read_ints(f"nodes_{side}nodeids") + offsets)

        # A NaN ends each set. It can stay at the start of the next one, as it is equal to no value.
        all_members = attributes.get_tensor("membership_values") if "membership_values" in attributes else np.zeros(0)
        member_sets = np.split(all_members, np.flatnonzero(np.isnan(all_members)))
        member_nodes = np.flatnonzero(modes == _MEMBER).tolist()
        if len(member_sets) < len(member_nodes):
            raise InvalidAttributeError("membership_values must have a set for each BRANCH_MEMBER node")
        dtype = np.promote_types(x.dtype, np.float32)
        return _Forest(
            roots=self._read_ints("tree_roots"),
            modes=append_leaves(modes, _LEAF),
            features=append_leaves(self._read_ints("nodes_featureids")),
            thresholds=append_leaves(attributes.get_tensor("nodes_splits")).astype(dtype),
            if_true=read_children("true"),
            if_false=read_children("false"),
            nan_is_true=self._read_nan_is_true(branch_count + leaf_count),
            members=dict(zip(member_nodes, member_sets)),
            weight_nodes=np.arange(branch_count, branch_count + leaf_count),
            weight_targets=self._read_ints("leaf_targetids"),
            weights=weights,
        )


class _TreesWithIds(_TreeOp):
    """The encoding of the two older ops, which name a node by its tree's id and its own id within that tree."""

    nodes_treeids = Ints()
    nodes_nodeids = Ints()
    nodes_modes = Strings()

    def _read_floats(self, name: str, x: Array) -> Array:
        """Read an attribute that is a list or a tensor. The runtime uses float64 only for an input of that type."""
        attributes, tensor_name = self.node_attributes, f"{name}_as_tensor"
        numbers = attributes.get_tensor(tensor_name) if tensor_name in attributes else attributes.get_floats(name)
        return np.array(numbers, np.float64 if x.dtype == np.float64 else np.float32).ravel()

    def _read_forest(self, x: Array, weight_prefix: str) -> _Forest:
        """Read the trees. The names of the attributes that describe the weights begin with `weight_prefix`."""
        tree_ids, mode_names = self.nodes_treeids, self.nodes_modes
        known_modes = set(_MODES) - {"BRANCH_MEMBER"}
        if unknown_modes := set(mode_names) - known_modes:
            raise InvalidAttributeError(f"unknown node mode {min(unknown_modes)!r}")
        modes = np.array([_MODES.index(name) for name in mode_names], np.int64)
        index_by_ids = {ids: index for index, ids in enumerate(zip(tree_ids, self.nodes_nodeids, strict=True))}

        def find_nodes(trees: tuple[int, ...], name: str) -> Array:
            """Return the index of each node whose id the attribute lists, or -1 if its tree has no such node."""
            all_ids = zip(trees, self.node_attributes.get_ints(name), strict=True)
            return np.array([index_by_ids.get(ids, -1) for ids in all_ids], np.int64)

        if_true, if_false = find_nodes(tree_ids, "nodes_truenodeids"), find_nodes(tree_ids, "nodes_falsenodeids")
        weight_nodes = find_nodes(self.node_attributes.get_ints(f"{weight_prefix}_treeids"), f"{weight_prefix}_nodeids")
        lacks_a_child = np.minimum(if_true, if_false)[modes != _LEAF] < 0
        if lacks_a_child.any() or (weight_nodes < 0).any():
            raise InvalidAttributeError("a branch or a weight names a node that its tree does not have")
        roots = [index for index, tree in enumerate(tree_ids) if index == 0 or tree != tree_ids[index - 1]]
        if len(roots) != len(set(tree_ids)):
            raise InvalidAttributeError("the nodes of each tree must be listed together, with the root first")
        return _Forest(
            roots=np.array(roots, np.int64),
            modes=modes,
            features=self._read_ints("nodes_featureids"),
            thresholds=self._read_floats("nodes_values", x),
            if_true=if_true,
            if_false=if_false,
            nan_is_true=self._read_nan_is_true(len(modes)),
            members={},
            weight_nodes=weight_nodes,
            weight_targets=self._read_ints(f"{weight_prefix}_ids"),
            weights=self._read_floats(f"{weight_prefix}_weights", x),
        )


class TreeEnsembleRegressor(_TreesWithIds):
    """Aggregates the weights of the leaves for each target, and adds the target's base value."""

    n_targets = PositiveInt(1)
    aggregate_function = Choice("SUM", _AGGREGATES)
    post_transform = Choice("NONE", POST_TRANSFORMS)

    def infer_shapes(self, ctx: Context, x: TensorType, *_: object) -> list[Dims]:
        return [[count_samples(x), self.n_targets]]

    def compute_outputs(self, x: Array, *_: object) -> Array:
        targets, base_values = self.n_targets, self._read_floats("base_values", x)
        aggregate = self.aggregate_function
        if len(base_values) not in (0, targets):
            raise InvalidAttributeError(f"base_values must have {targets} values, found {len(base_values)}")
        scores, has_score = self._read_forest(x, "target").compute_scores(x, targets, aggregate)
        if len(base_values):
            if targets > 1 and not has_score[:, base_values != 0].all():
                raise EvaluationError(
                    "ONNX Runtime departs from the spec for a target that has a base value but no weight"
                )
            scores = scores + base_values
        return apply_post_transform(scores, self.post_transform).astype(np.float32)


class TreeEnsembleClassifier(_TreesWithIds, Classifier):
    """Sums the weights of the leaves for each class, and picks the best class. Two classes have rules of their own."""

    def infer_shapes(self, ctx: Context, x: TensorType, *_: object) -> list[Dims]:
        samples = count_samples(x)
        return [[samples], [samples, self.class_count]]

    def compute_outputs(self, x: Array, *_: object) -> tuple[Array, Array]:
        labels, base_values = self.labels, self._read_floats("base_values", x)
        forest = self._read_forest(x, "class")
        if len(labels) < 2:
            raise EvaluationError("a classifier of fewer than two classes is not defined")
        scores, has_score = forest.compute_scores(x, len(labels), "SUM")
        if len(labels) > 2:
            winners, scores = self._classify_many(scores, has_score, base_values)
        elif set(forest.weight_targets.tolist()) == {0}:
            winners, scores = self._classify_by_shared_score(forest, scores, base_values)
        else:
            winners, scores = self._classify_by_second_score(forest, scores, has_score, base_values)
        return winners, scores.astype(np.float32)

    def _classify_many(self, scores: Array, has_score: Array, base_values: Array) -> tuple[Array, Array]:
        """Choose among three or more classes. A class that has neither a weight nor a base value cannot win."""
        scores[:, : len(base_values)] += base_values
        has_score[:, : len(base_values)] = True
        if not has_score.any(1).all():
            raise EvaluationError("no leaf gives a sample a score for any class")
        winners = first_argmax(np.where(has_score, scores, -np.inf))
        return self.labels[winners], apply_post_transform(scores, self.post_transform)

    def _classify_by_shared_score(self, forest: _Forest, scores: Array, base_values: Array) -> tuple[Array, Array]:
        """Choose between two classes as exporters mean it: all weights are given to class 0, but count for class 1."""
        transform = self.post_transform
        is_probability = bool((forest.weights >= 0).all())
        threshold = 0.5 if is_probability else 0
        if len(base_values) > 2:
            raise InvalidAttributeError(f"base_values must have at most 2 values, found {len(base_values)}")
        score = scores[:, :1] + base_values[:1].sum()  # The sum is the first base value, or 0 if there is none.
        winners = self.labels[(score[:, 0] > threshold).astype(np.int64)]
        if len(base_values) == 2:  # ONNX Runtime then leaves the score in the first column, and 0 in the second.
            return winners, apply_post_transform(np.concatenate([score, np.zeros_like(score)], 1), transform)
        return winners, expand_binary_score(score, transform, is_probability)

    def _classify_by_second_score(
        self, forest: _Forest, scores: Array, has_score: Array, base_values: Array
    ) -> tuple[Array, Array]:
        """Choose between two classes if class 1 has weights. ONNX Runtime goes by that class's score alone."""
        labels, transform = self.labels, self.post_transform
        if len(base_values) or not has_score[:, 1].all():
            raise EvaluationError(
                "ONNX Runtime departs from the spec for two classes, if the second has weights and there are base "
                "values, or if only some leaves have weights for it"
            )
        only_second_has_weights = set(forest.weight_targets.tolist()) == {1}
        threshold = 0.5 if only_second_has_weights and (forest.weights >= 0).all() else 0
        if not only_second_has_weights and labels.dtype != object:
            labels = np.arange(2)  # The runtime then gives the index of the class in place of an integer label.
        winners = labels[(scores[:, 1] > threshold).astype(np.int64)]
        return winners, apply_post_transform(scores, transform)
