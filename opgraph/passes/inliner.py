"""Inlining: replacing a node by a copy of the graph that it runs.

`InlineFunctions` and `TakeKnownBranches` are the passes. `with_functions_inlined` serves code that cannot handle
functions at all, such as the OpenVINO exporter. A function is *local* if the model itself defines it; an op that a
standard defines by a function body is never inlined here.
"""

from collections.abc import Callable, Sequence

from opgraph import ops
from opgraph.errors import FormatError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.clone import copy_nodes, inline_graph
from opgraph.graph.editing.rewriting import propagate_metadata, substitute
from opgraph.graph.graph import nodes_with_subgraphs, select_nodes
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import MAX_NESTING
from opgraph.graph.op_table import OpClassCache
from opgraph.ops.foreign import Call
from opgraph.passes.pinning import is_idle_loop
from opgraph.passes.scope import Scope, ScopedPass
from opgraph.types import TensorType

_IS_CALL = OpClassCache(lambda op_class: issubclass(op_class, Call))


class InlineFunctions(ScopedPass):
    """Replaces each call of a local function by the function's body.

    One run inlines one level of calls. A call is left alone if it has no used output, or is given graphs as attributes.

    Args:
        only_foldable: Inline only the calls in whose body constant folding may find something to do.
    """

    def __init__(self, *, only_foldable: bool = False) -> None:
        self.only_foldable = only_foldable

    def _may_change(self, graph: Graph) -> bool:
        return bool(_local_calls(graph))

    def _run(self, scope: Scope) -> None:
        for node in select_nodes(scope.graph, _IS_CALL):
            op = node.op
            if not isinstance(op, Call) or not op.is_local or op.graphs:
                continue
            if not any(value.is_used for value in node.outputs):
                continue
            body = scope.types.callee(node)
            arguments = [value for value in node.inputs if value is not None]
            if body is None or (self.only_foldable and not _may_have_foldable_node(body, arguments)):
                continue
            _replace_call(node, body.graph, _copy_body(body.graph, arguments))
            scope.changed = True


class TakeKnownBranches(ScopedPass):
    """Replaces an If by the only branch that can run, and a Loop that can make no trip by its initial values.

    This is needed for more than size. Once folding has made the fault in a dead body visible, a runtime refuses to load
    the model, although the body would never run.
    """

    def _may_change(self, graph: Graph) -> bool:
        return bool(nodes_with_subgraphs(graph))

    def _run(self, scope: Scope) -> None:
        for node in nodes_with_subgraphs(scope.graph):
            if node.graph is None or not node.outputs or node in scope.hiding_sizes:
                continue
            runnable = [subgraph for subgraph in node.subgraphs if scope.types.body(node, subgraph) is not None]
            if node.op.is_a(ops.If) and len(runnable) == 1:
                (branch,) = runnable
                substitute(node.outputs, _copy_body(branch, branch.captures))
                scope.changed = True
            elif is_idle_loop(node, scope.types):
                initial_values = node.inputs[2:]  # The first two inputs are the trip count and the condition.
                substitute(node.outputs, initial_values)
                scope.changed = True


def with_functions_inlined(graph: Graph, observer: Callable[[Node, Sequence[Value]], None] | None = None) -> Graph:
    """Return a copy of the graph with every local function inlined, or the graph itself if it has no functions.

    Unlike `InlineFunctions`, this also inlines unused calls, and those in subgraphs that cannot run. An `observer` is
    given each call, and the outputs of the detached nodes that are about to replace it.

    Raises:
        FormatError: If a function has no body for the types that it is called with.
    """
    if not graph.functions and not _local_calls(graph):
        return graph
    graph = graph.clone()
    for _ in range(MAX_NESTING + 1):  # Each round inlines one level of calls.
        for call in _local_calls(graph):
            if call.graph is None:  # An earlier replacement has left it unused, and removed it.
                continue
            assert isinstance(call.op, Call)
            body = call.op.body([None if value is None else value.local_type for value in call.operands])
            if body is None:
                raise call.attach_location(FormatError("it has no definition for these inputs"))
            # `inline_graph`, unlike `_copy_body`, checks the arguments and drops the names that the body uses.
            arguments = [value for value in call.operands if value is not None]
            results = inline_graph(body, *arguments)
            if observer is not None:
                observer(call, results)
            _replace_call(call, body, results)
    graph.functions = {}
    return graph


def with_known_branches_taken(graph: Graph) -> Graph:
    """Return a copy of the graph without the Ifs whose branch is known, or the graph itself if it has no subgraphs."""
    if not nodes_with_subgraphs(graph):
        return graph
    graph = graph.clone()
    for _ in range(MAX_NESTING + 1):  # A branch that one round has taken may hold more Ifs.
        if not TakeKnownBranches().run(graph):
            break
    return graph


def _local_calls(graph: Graph) -> list[Node]:
    """Return the calls of local functions in the graph and all its subgraphs."""
    calls = []
    for subgraph in graph.walk():
        calls += [node for node in select_nodes(subgraph, _IS_CALL) if isinstance(node.op, Call) and node.op.is_local]
    return calls


def _copy_body(body: Graph, arguments: Sequence[Value]) -> list[Value]:
    """Copy a graph's nodes onto arguments, one for each input and capture, and return the copy's outputs."""
    return copy_nodes(body.nodes, dict(zip(body.leaves, arguments, strict=True)), body.outputs)


def _replace_call(call: Node, body: Graph, results: Sequence[Value]) -> None:
    """Replace a call by `results`, the outputs of a copy of its body.

    The last copied node takes the call's name if it has none. Each copied node keeps its own metadata, and inherits
    the call's other entries.
    """
    model = call.graph
    assert model is not None
    while model.parent is not None:
        model = model.parent
    # A model need not import a domain that only its functions use, but it must once their nodes are its own.
    for domain, version in body.opsets.items():
        model.opsets.setdefault(domain, version)
    propagate_metadata([call], results)
    substitute(call.outputs, results)


def _may_have_foldable_node(body: Inference, arguments: list[Value]) -> bool:
    """Return whether folding may find work in a function body that is called with these arguments."""
    constant_inputs = {inner for inner, outer in zip(body.graph.inputs, arguments) if outer.tensor}
    for node in body.graph.nodes:
        if node.op.is_a(ops.Constant) or not node.op.is_deterministic_for(body.operand_types(node)):
            continue
        if body.callee(node) or node.subgraphs:  # The work may lie one level further down.
            return True
        if all(value is None or value in constant_inputs or value.tensor for value in node.operands):
            return True
        if all(isinstance(output, TensorType) and output.is_constant for output in body.result_for(node).types):
            return True
    return False
