"""Three small passes: inferring shapes, removing dead nodes, and making automatic padding explicit."""

from opgraph.graph import Graph, Node, Op
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.editing.rewriting import remove_dead_captures, remove_dead_nodes
from opgraph.graph.graph import nodes_with_subgraphs
from opgraph.graph.window import PadType
from opgraph.passes.manager import Pass
from opgraph.passes.scope import Scope, ScopedPass


class InferShapes(Pass):
    """Infers every value's type, and marks the graph so that saving it writes those types. No node is changed."""

    def run(self, graph: Graph) -> bool:
        check_graph(graph, "InferShapes().run(GRAPH)")
        graph.infer()
        graph.saves_shapes = True
        return False


class RemoveDeadNodes(Pass):
    """Removes the nodes and constants that no output needs, and the captures that subgraphs never use."""

    def run(self, graph: Graph) -> bool:
        check_graph(graph, "RemoveDeadNodes().run(GRAPH)")
        changed = False
        # Inner graphs go first, because a capture that they drop may leave a node of the outer graph unused.
        for current in reversed(list(graph.walk())):
            for node in nodes_with_subgraphs(current):
                if not node.op.is_registered:  # Nothing is known of how an unknown op uses its subgraphs.
                    continue
                for subgraph in node.subgraphs:
                    changed |= remove_dead_captures(subgraph)
            changed |= remove_dead_nodes(current)
        return changed


class MakePadsExplicit(ScopedPass):
    """Replaces `auto_pad` by explicit pads, wherever those are the same at every input size.

    SAME padding for a kernel of 3 with stride 1 always adds 1 on each side, so it is replaced. With stride 2 the amount
    depends on whether the size is even, so the node stays as it is unless that is known.
    """

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            explicit_op = _with_explicit_pads(node, scope)
            if explicit_op is not None:
                scope.modify_in_place(node, explicit_op, node.inputs)


def _with_explicit_pads(node: Node, scope: Scope) -> Op | None:
    """Return the node's op with numbers for its automatic pads, or None if it has no such pads or they vary."""
    input_types = [value.tensor_type for value in node.inputs if value is not None]
    window = node.op.sliding_window(input_types)
    if window is None or window.auto_pad is PadType.EXPLICIT:
        return None
    dims = input_types[0].known_dims
    if dims is None or len(dims) != window.rank + 2:  # The batch and the channels precede the spatial axes.
        return None
    fields = node.op.field_values()
    if not {"auto_pad", "pads_begin", "pads_end"} <= fields.keys():
        return None

    symbolic_begin, symbolic_end = window.pads(dims[2:])
    begin = [scope.facts.simplify(pad).value for pad in symbolic_begin]
    end = [scope.facts.simplify(pad).value for pad in symbolic_end]
    if None in (*begin, *end):
        return None
    op = node.op.evolve(auto_pad="explicit", pads_begin=begin, pads_end=end)
    if window.is_same and "rounding_type" in fields:
        # SAME fixes the output size whatever the rounding. With explicit pads, rounding up could add a window.
        op = op.evolve(rounding_type="floor")
    return op
