"""Compares the branches of If nodes that no run has taken, by forcing both models into them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opgraph import ops
from opgraph.comparison.comparator import Comparator, Run
from opgraph.comparison.model_pair import ModelPair, clone_with_outputs
from opgraph.errors import OpgraphError
from opgraph.graph import Graph, Node
from opgraph.graph.inference.engine import Inference

_MAX_RUNS = 4  # for each branch

_Path = dict[Node, bool]
"""The If nodes on the way to a branch, outermost first, and the condition that each must have."""


def untested_branches(examination: Comparator) -> Iterator[str]:
    """Describe the branches that no run has taken, and in which the models disagree if they are made to take them.

    That is no proof of a difference, since no input may lead there. A branch that cannot run on the inputs at hand,
    such as a Squeeze of an axis that is not 1, is not compared.
    """
    pair = examination.pair
    partners = _partners(pair.first, pair.second)
    paths = [(path, _counterpart(path, partners)) for path in _paths(pair.first)]
    paths += [({}, path) for path in _paths(pair.second) if list(path)[-1] not in partners.values()]
    if not paths:
        return
    taken = _conditions(pair, examination.runs, of_first=True)
    if any(not ours for ours, _ in paths):
        for seen, more in zip(taken, _conditions(pair, examination.runs, of_first=False)):
            seen.update(more)
    for ours, theirs in paths:
        path = ours or theirs
        (outermost, way_in), (node, condition) = next(iter(path.items())), list(path.items())[-1]
        runs = [run for run, seen in zip(examination.runs, taken) if seen.get(outermost) == way_in]
        if runs and node is outermost:
            continue
        runs = runs or examination.runs
        runs = runs[:: max(len(runs) // _MAX_RUNS, 1)]
        if _agree_when_forced(examination, ours, theirs, runs):
            continue
        # The second model may test for the opposite, and have its branches the other way round.
        if node not in partners or not _agree_when_forced(
            examination, ours, theirs | {partners[node]: not condition}, runs
        ):
            branch = "then" if condition else "else"
            yield f"no run is known to take the {branch} branch of {node}, and the models disagree if they are made to"
            return


def _if_nodes(graph: Graph) -> list[Node]:
    return [node for inner in graph.walk() for node in inner.nodes if node.op.is_a(ops.If)]


def _partners(first: Graph, second: Graph) -> dict[Node, Node]:
    """If nodes go together by the name of their first output. Those left do in order, if they are equally many."""
    ours, theirs = _if_nodes(first), _if_nodes(second)
    by_name = {node.outputs[0].name: node for node in theirs}
    found = {node: by_name.pop(node.outputs[0].name) for node in ours if node.outputs[0].name in by_name}
    left, right = [node for node in ours if node not in found], [node for node in theirs if node not in found.values()]
    return found | dict(zip(left, right)) if len(left) == len(right) else found


def _counterpart(path: _Path, partners: Mapping[Node, Node]) -> _Path:
    return {partners[node]: condition for node, condition in path.items() if node in partners}


def _paths(graph: Graph) -> Iterator[_Path]:
    """The way to each branch that inference does not rule out."""
    if not _if_nodes(graph):
        return
    pending: list[tuple[Inference, _Path]] = [(graph.infer(hints=False), {})]
    for types, path in pending:
        for node in types.graph.nodes:
            for subgraph in node.subgraphs:
                if (body := types.body(node, subgraph)) is None:
                    continue
                if not node.op.is_a(ops.If):
                    pending.append((body, path))
                    continue
                longer = path | {node: subgraph is node.attributes["then_branch"]}
                pending.append((body, longer))
                yield longer


def _conditions(pair: ModelPair, runs: Sequence[Run], *, of_first: bool) -> list[dict[Node, bool]]:
    """For each run, the condition of each If in one model's main graph. Those in subgraphs cannot be made outputs."""
    graph = pair.first if of_first else pair.second
    names = {node: node.inputs[0].name for node in graph.nodes if node.op.is_a(ops.If)}
    if not names:
        return [{} for _ in runs]
    exposed, outputs = clone_with_outputs(graph, names.values()), {name: name for name in names.values()}
    if of_first:
        evaluate = pair.with_graphs(exposed, pair.second, outputs).run_first
    else:
        evaluate = pair.with_graphs(pair.first, exposed, outputs).run_second
    results = (evaluate(run.feed) for run in runs)
    return [{node: bool(np.asarray(each[name]).all()) for node, name in names.items()} for each in results]


def _agree_when_forced(examination: Comparator, ours: _Path, theirs: _Path, runs: Sequence[Run]) -> bool:
    pair = examination.pair
    try:
        forced = examination.of(pair.with_graphs(_forced(pair.first, ours), _forced(pair.second, theirs)))
    except OpgraphError:
        return True  # the branch cannot run on such inputs
    trials = (trial for run in runs if (trial := forced.attempt(run)) is not None)
    # If only the second model is forced, its failure likewise shows only that the inputs do not suit the branch.
    return all(trial.passed or (trial.failure and not ours) for trial in trials)


def _forced(graph: Graph, path: _Path) -> Graph:
    copy = graph.clone()
    copies = dict(zip(_if_nodes(graph), _if_nodes(copy)))
    for node, condition in reversed(path.items()):
        copies[node].set_argument(0, np.array(condition))
    return copy
