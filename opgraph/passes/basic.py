"""Shape inference, dead nodes, and explicit pads."""

from opgraph.graph import Graph
from opgraph.graph.editing.rewriting import remove_dead_captures, remove_dead_nodes
from opgraph.graph.graph import nodes_with_subgraphs
from opgraph.graph.window import PadType
from opgraph.passes.manager import Pass
from opgraph.passes.scope import Scope, ScopedPass


class InferShapes(Pass):
    """Infers every type, and has them written when the graph is saved. It changes no node."""

    def run(self, graph: Graph) -> bool:
        graph.infer()
        graph.saves_shapes = True
        return False


class RemoveDeadNodes(Pass):
    """Removes the nodes, constants and captures that no output needs."""

    def run(self, graph: Graph) -> bool:
        changed = False
        for inner in reversed(list(graph.walk())):
            for node in nodes_with_subgraphs(inner):
                for subgraph in node.subgraphs if node.op.is_registered else ():
                    changed |= remove_dead_captures(subgraph)
            changed |= remove_dead_nodes(inner)
        return changed


class MakePadsExplicit(ScopedPass):
    """Replaces auto-pad by numbers wherever they are the same at every input size."""

    def _run(self, scope: Scope) -> None:
        for node in scope.graph.nodes:
            types = [value.tensor_type for value in node.inputs if value is not None]
            window = node.op.sliding_window(types)
            if window is None or window.auto_pad is PadType.EXPLICIT:
                continue
            dims, fields = types[0].known_dims, node.op.field_values()
            if (
                dims is None
                or len(dims) != window.rank + 2
                or not {"auto_pad", "pads_begin", "pads_end"} <= fields.keys()
            ):
                continue
            begin, end = ([scope.facts.simplify(pad).value for pad in side] for side in window.pads(dims[2:]))
            if None not in (*begin, *end):
                op = node.op.evolve(auto_pad="explicit", pads_begin=begin, pads_end=end)
                if window.is_same and "rounding_type" in fields:
                    op = op.evolve(rounding_type="floor")
                scope.restate(node, op, node.inputs)
