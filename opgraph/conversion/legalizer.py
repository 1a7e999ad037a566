"""The legalizer, which rewrites a graph until a format can write every node.

A node is *legal* if the conversion target, such as one ONNX opset, can write it as it is. The legalizer works on a copy
of the graph, in rounds. A round first plans: for each illegal node, `LoweringSearch` builds legal replacement nodes,
which are *detached*, meaning that they read the graph's values but are in no graph yet. Then the round puts all the
replacements in. One round is usually enough. Another follows if a replacement has subgraphs or other nodes that the
search leaves for later, or if a node could not be replaced, since the other replacements may have made it dead.

For example, take `ArgMax(axis=-1, select_last_index=True)` on an input of shape `[N, 3, 4]`, to be written at opset 10:

1. The node is illegal, as opset 10 has neither negative axes nor `select_last_index`.
2. Its first lowering counts the axis from the front, and gives `ArgMax(axis=2, select_last_index=True)`.
3. That is still illegal, so it is lowered in turn. The first lowering does not apply again. The next one reverses the
   axis, and gives `4 - 1 - ArgMax(axis=2)(Slice(x))`.
4. `4 - 1` is folded to a constant, and Slice, ArgMax and Sub are legal. They take the node's place.

Had one of them been impossible to write, the search would have dropped them all and tried the next lowering.

>>> from opgraph.conversion.legalizer import legalize
>>> from opgraph.formats.onnx.writing.target import OpsetTarget
>>> x = og.parameter("x", "float32", ["N", 3, 4])
>>> graph = og.Graph([x], [ops.ArgMax(axis=-1, select_last_index=True)(x)])
>>> [node.op.name for node in legalize(graph, OpsetTarget(10, strict=True)).nodes if node.inputs]
['Slice', 'ArgMax', 'Sub']
"""

import contextlib
from collections.abc import Container, Iterator
from typing import NamedTuple

from opgraph import ops
from opgraph.conversion.search import LoweringSearch, Replacements, is_left_for_later
from opgraph.conversion.target import ConversionTarget, IllegalNodesError
from opgraph.errors import FormatError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.clone import inline_graph
from opgraph.graph.editing.rewriting import propagate_metadata, remove_dead_nodes, substitute
from opgraph.graph.inference.cache import rewrite_limits
from opgraph.graph.inference.session import MAX_NESTING
from opgraph.graph.traversal import detached_nodes
from opgraph.passes.pinning import may_contain_pooling
from opgraph.types.value_types import without_sizes


def legalize(graph: Graph, target: ConversionTarget) -> Graph:
    """Return an equivalent graph in which every node is legal, including those in subgraphs.

    That is the graph itself if it is legal already, and otherwise a rewritten copy.

    Raises:
        IllegalNodesError: Some nodes are illegal and cannot be replaced.
        FormatError: The subgraphs are nested too deeply.
    """
    with rewrite_limits(graph):  # Inference must assume only what is safe to base a rewrite on.
        if not _has_illegal_node(graph, target):
            return graph
        graph = graph.clone()
        with _without_declared_sizes(graph):
            for _ in range(MAX_NESTING):  # Each level of subgraphs may need a round of its own.
                is_done = _run_round(graph, target)
                if is_done:
                    return graph
    raise FormatError("its subgraphs are nested too deeply to be converted")


def can_legalize(node: Node, target: ConversionTarget) -> bool:
    """Return whether the node is legal or has a legal replacement. Its graph is not changed."""
    return LoweringSearch(target).legalize_node(node, _used_output_indices(node)) is not None


def legalize_value(value: Value, target: ConversionTarget, available: Container[Value]) -> Value:
    """Return a value that equals a detached one, and is computed from the `available` values by legal nodes.

    An exporter uses this for the helper nodes that it builds while it writes a graph.

    Raises:
        FormatError: One of the nodes is illegal and cannot be replaced.
    """
    replacements = LoweringSearch(target).legalize_new_nodes({0: value}, available)
    if replacements is None:
        raise FormatError("what it needs of its inputs cannot be written")
    return replacements[0]


def _has_illegal_node(graph: Graph, target: ConversionTarget) -> bool:
    return any(any(map(target.why_illegal, subgraph.nodes)) for subgraph in graph.walk())


def _used_output_indices(node: Node) -> list[int]:
    return [value.index for value in node.outputs if value.is_used]


@contextlib.contextmanager
def _without_declared_sizes(graph: Graph) -> Iterator[None]:
    """Hide the sizes that the file declares for the outputs of unknown ops, for the length of the block.

    Such a declaration (a *hint*) is all that inference has for those outputs. Its sizes may be stale, so lowerings may
    rely only on its element type and rank.
    """
    hints = {}
    for subgraph in graph.walk():
        for node in subgraph.nodes:
            if node.op.reads_hints:
                hints.update({value: value.hint for value in node.outputs if value.hint is not None})
    for value, hint in hints.items():
        value.hint = without_sizes(hint)
    yield
    for value, hint in hints.items():
        value.hint = hint


class _Plan(NamedTuple):
    """What one round is going to do.

    Attributes:
        rewrites: The nodes to replace, each with the detached values that replace its outputs.
        failures: The illegal nodes for which there is no replacement, each with the reason why it is illegal.
    """

    rewrites: list[tuple[Node, Replacements]]
    failures: list[tuple[Node, str]]


def _run_round(graph: Graph, target: ConversionTarget) -> bool:
    """Replace every illegal node that can be replaced, and return whether the whole graph is then known to be legal."""
    # Inner graphs go first, as a dead node there may be the only user of an outer one.
    for subgraph in reversed(list(graph.walk())):
        remove_dead_nodes(subgraph)
    graph.infer()
    plan = _plan_round(graph, target)
    # A failure is final only if nothing else changes. Otherwise the users of that node may yet go away.
    if plan.failures and not plan.rewrites:
        raise IllegalNodesError(plan.failures)
    is_done = not plan.failures and not any(_needs_another_round(replacements) for _, replacements in plan.rewrites)
    # Going backward, each replacement still finds the inputs that it was built on.
    for node, replacements in reversed(plan.rewrites):
        _replace_node(node, replacements)
    return is_done


def _plan_round(graph: Graph, target: ConversionTarget) -> _Plan:
    """Build a replacement for each node that needs one, without changing the graph.

    The subgraphs of a node that is to be replaced are not entered. The next round sees what has become of them.
    """
    search = LoweringSearch(target)
    plan = _Plan(rewrites=[], failures=[])
    pending_graphs = [graph]
    while pending_graphs:
        for node in pending_graphs.pop().nodes:
            illegality = target.why_illegal(node)
            replacements = _inline_only_live_branch(node, target, search)
            if not replacements and illegality is not None:
                replacements = search.lower(node, illegality, _used_output_indices(node))
            if replacements:
                plan.rewrites.append((node, replacements))
                continue
            pending_graphs += node.subgraphs
            if illegality is not None:
                plan.failures.append((node, illegality.reason))
    return plan


def _inline_only_live_branch(node: Node, target: ConversionTarget, search: LoweringSearch) -> Replacements | None:
    """Return a legal copy of a branch, if the node is an If that can only run that branch.

    Inference knows nothing of the types in a branch that is never taken or that would fail, so such a branch cannot be
    converted. It is dropped, even if the If itself is legal.
    """
    branch = _only_live_branch(node, target)
    if branch is None:
        return None
    outputs = inline_graph(branch)
    used_outputs = {index: outputs[index] for index in _used_output_indices(node)}
    return search.legalize_new_nodes(used_outputs, set(node.operands))


def _only_live_branch(node: Node, target: ConversionTarget) -> Graph | None:
    """Return the only branch of an If that can run, or None.

    Either the condition is known, or the other branch is dead. A dead branch counts only if it has illegal nodes.
    """
    if not node.op.is_a(ops.If) or node.graph is None:
        return None
    then_branch, else_branch = node.subgraphs
    condition_elements = node.inputs[0].tensor_type.values  # This is None unless inference knows them.
    if condition_elements:
        return then_branch if condition_elements[0] else else_branch
    for branch, other_branch in (then_branch, else_branch), (else_branch, then_branch):
        never_runs_or_fails = node.graph.infer().body(node, branch) is None
        # A pooling whose window does not fit fails by the spec, but ONNX Runtime runs it, so that branch may be live.
        is_dead = never_runs_or_fails and not may_contain_pooling(branch)
        if is_dead and _has_illegal_node(branch, target):
            return other_branch
    return None


def _needs_another_round(replacements: Replacements) -> bool:
    """Return whether the new nodes include something that the search has not checked."""
    return any(node.subgraphs or is_left_for_later(node) for node in detached_nodes(replacements.values()))


def _replace_node(node: Node, replacements: Replacements) -> None:
    """Put the replacements in the place of the node's outputs, and pass on what the file said about them."""
    old_values = [node.outputs[index] for index in replacements if node.outputs[index].is_used]
    if not old_values:
        return  # Its users have been replaced by nodes that do without it.
    new_values = [replacements[old.index] for old in old_values]
    for old, new in zip(old_values, new_values):
        if new.node.graph is None:
            new.source, new.aliases = old.source, old.aliases
    propagate_metadata([node], new_values)
    substitute(old_values, new_values)
