"""Compares the branches of If nodes that no trial has taken, by forcing both models into them.

A trial runs both models on the same inputs, and random inputs may never meet a condition such as `max(x) == 0.123`. To
force a branch, the conditions of the If nodes on the way to it are replaced by constants in copies of the two models,
and a few of the earlier trials are repeated. A disagreement is no proof of a difference, since no real input may lead
to that branch, so it only makes the comparison inconclusive.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opgraph import ops
from opgraph.comparison.comparator import Comparator, TrialInput
from opgraph.comparison.model_pair import ModelPair, clone_with_outputs
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Node
from opgraph.graph.inference.engine import Inference

_TRIALS_PER_BRANCH = 4  # About this many trials are repeated, evenly spaced.

_Path = dict[Node, bool]
"""The If nodes on the way to a branch, outermost first, each with the value that its condition must have."""


def describe_untested_branch(comparator: Comparator) -> str | None:
    """Describe the first branch that no trial has taken and in which the models disagree, or return None.

    A branch that cannot run on the inputs at hand, such as a Squeeze of an axis that is not 1, is not compared.
    """
    pair, all_inputs = comparator.pair, comparator.trial_inputs
    partners = _pair_if_nodes(pair.first, pair.second)
    # Each branch has a path in either model. That in the first is empty for an If that only the second model has.
    branches = [(path, _translate_path(path, partners)) for path in _paths_to_branches(pair.first)]
    only_in_second = []
    for path in _paths_to_branches(pair.second):
        innermost_node = list(path)[-1]
        if innermost_node not in partners.values():
            only_in_second.append(path)
    branches += [({}, path) for path in only_in_second]
    if not branches:
        return None

    conditions = _observe_conditions(pair, all_inputs, in_first=True)
    if only_in_second:
        second_conditions = _observe_conditions(pair, all_inputs, in_first=False)
        for observed, observed_in_second in zip(conditions, second_conditions):
            observed.update(observed_in_second)

    for first_path, second_path in branches:
        steps = list((first_path or second_path).items())
        outermost_node, outermost_condition = steps[0]
        node, condition = steps[-1]
        # The trials that took the path's first step are the likeliest to suit the branch.
        suitable = [
            inputs
            for inputs, observed in zip(all_inputs, conditions)
            if observed.get(outermost_node) == outermost_condition
        ]
        if suitable and node is outermost_node:
            continue  # Those trials have taken this very branch.
        suitable = suitable or all_inputs
        sample = suitable[:: max(len(suitable) // _TRIALS_PER_BRANCH, 1)]
        if _agree_when_forced(comparator, first_path, second_path, sample):
            continue
        if node in partners:
            # The second model may test for the opposite, and have its branches the other way round.
            swapped_path = second_path | {partners[node]: not condition}
            if _agree_when_forced(comparator, first_path, swapped_path, sample):
                continue
        branch = "then" if condition else "else"
        return f"no run is known to take the {branch} branch of {node}, and the models disagree if they are made to"
    return None


def _if_nodes(graph: Graph) -> list[Node]:
    """Return the If nodes of a graph and of its subgraphs."""
    return [node for inner in graph.walk() for node in inner.nodes if node.op.is_a(ops.If)]


def _pair_if_nodes(first: Graph, second: Graph) -> dict[Node, Node]:
    """Map the first model's If nodes to the second's.

    Nodes go together by the name of their first output. The rest go together in order, if they are equally many.
    """
    first_nodes, second_nodes = _if_nodes(first), _if_nodes(second)
    second_by_name = {node.outputs[0].name: node for node in second_nodes}
    partners = {}
    for node in first_nodes:
        if node.outputs[0].name in second_by_name:
            partners[node] = second_by_name.pop(node.outputs[0].name)
    first_rest = [node for node in first_nodes if node not in partners]
    second_rest = [node for node in second_nodes if node not in partners.values()]
    if len(first_rest) == len(second_rest):
        partners.update(zip(first_rest, second_rest))
    return partners


def _translate_path(path: _Path, partners: Mapping[Node, Node]) -> _Path:
    """Return the second model's path for one of the first's. It omits the nodes that have no partner."""
    return {partners[node]: condition for node, condition in path.items() if node in partners}


def _paths_to_branches(graph: Graph) -> Iterator[_Path]:
    """Yield the path to each branch, however deeply nested, that inference does not rule out."""
    if not _if_nodes(graph):
        return
    pending: list[tuple[Inference, _Path]] = [(graph.infer(hints=False), {})]
    for inference, path in pending:  # The list grows as subgraphs are found.
        for node in inference.graph.nodes:
            for subgraph in node.subgraphs:
                body = inference.body(node, subgraph)
                if body is None:
                    continue  # The subgraph never runs, or fails if it does.
                if node.op.is_a(ops.If):
                    branch_path = path | {node: subgraph is node.attributes["then_branch"]}
                    pending.append((body, branch_path))
                    yield branch_path
                else:
                    pending.append((body, path))


def _observe_conditions(pair: ModelPair, all_inputs: Sequence[TrialInput], *, in_first: bool) -> list[dict[Node, bool]]:
    """Return, for each trial, the condition of each If in the main graph of the first model or of the second.

    The conditions of nested If nodes cannot be observed, since a tensor of a subgraph cannot be made an output.
    """
    graph = pair.first if in_first else pair.second
    condition_names = {node: node.inputs[0].name for node in graph.nodes if node.op.is_a(ops.If)}
    if not condition_names:
        return [{} for _ in all_inputs]
    probe = clone_with_outputs(graph, condition_names.values())
    outputs = {name: name for name in condition_names.values()}
    if in_first:
        run = pair.with_graphs(probe, pair.second, outputs).run_first
    else:
        run = pair.with_graphs(pair.first, probe, outputs).run_second

    conditions = []
    for inputs in all_inputs:
        results = run(inputs.feed)
        conditions.append({node: bool(np.asarray(results[name]).all()) for node, name in condition_names.items()})
    return conditions


def _agree_when_forced(
    comparator: Comparator, first_path: _Path, second_path: _Path, sample: Sequence[TrialInput]
) -> bool:
    """Return False if the models are seen to disagree on these inputs when each is forced along its path."""
    pair = comparator.pair
    try:
        first, second = _force_path(pair.first, first_path), _force_path(pair.second, second_path)
        forced = comparator.for_pair(pair.with_graphs(first, second))
    except OpgraphError:
        return True  # The branch cannot run on such inputs.
    for inputs in sample:
        trial = forced.run_trial(inputs)
        if trial is None or trial.passed:
            continue
        # If only the second model is forced, its failure to run shows only that the inputs do not suit the branch.
        if first_path or not trial.failure:
            return False
    return True


def _force_path(graph: Graph, path: _Path) -> Graph:
    """Return a copy of the graph in which the If nodes on the path have constant conditions."""
    copy = graph.clone()
    copies = dict(zip(_if_nodes(graph), _if_nodes(copy)))
    for node, condition in reversed(path.items()):
        copies[node].set_argument(0, np.array(condition))
    return copy
