"""The base class of the built-in passes, and the `Scope` through which they query and edit one graph.

A `ScopedPass` runs once on the main graph and once on each subgraph. Each time it is given a `Scope`, which holds the
*facts* of that graph: the conditions on sizes, such as `N >= 1`, that are true whenever the graph runs without error.
A rewrite is valid if it keeps the results under those facts.

Two kinds of node need care. A *pinned* node must stay as it is, because ONNX Runtime would notice even an equivalent
rewrite (see `pinning`). A *disputed* node is one on whose result the runtimes and the spec disagree.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar, cast

from opgraph.dims import Condition, Dim, equal
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.graph import Graph, Node, Op, Target, Value
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.editing.rewriting import modify_in_place, propagate_metadata, substitute
from opgraph.graph.graph import nodes_with_subgraphs
from opgraph.graph.inference.cache import rewriting, working_types
from opgraph.graph.inference.engine import Inference
from opgraph.passes.manager import Pass
from opgraph.passes.pinning import nodes_hiding_sizes, nodes_sharing_overwritten_memory
from opgraph.types import TensorType

_T = TypeVar("_T")


class Scope:
    """One graph or subgraph during one run of a pass.

    Attributes:
        graph: The graph that the pass is to edit.
        types: The inferred types of the graph's values.
        target: The ops and opsets that the model may use.
        facts: The conditions on sizes that hold whenever this graph runs.
        pinned: The nodes that may not be folded, merged or removed.
        hiding_sizes: The nodes that are pinned because they keep `onnx`'s inference from seeing sizes that it would
            wrongly reject. Their subgraphs must stay as they are too.
        changed: Whether the pass has edited the graph. The editing methods below set it; a pass that edits the graph in
            another way must set it itself.
    """

    def __init__(self, graph: Graph, types: Inference, target: Target, outer_facts: Facts) -> None:
        self.graph = graph
        self.types = types
        self.target = target
        self.changed = False
        self._memo: dict[Hashable, Any] = {}

        # The rest of the model may rule out the sizes at which a subgraph runs. Inference does not know that, and
        # would report an error in a rewrite that rests on it, so the outer facts are dropped in that case.
        is_ruled_out = outer_facts is not NO_FACTS and outer_facts.contradicts(types.output_facts())
        self.facts = NO_FACTS if is_ruled_out else outer_facts
        for value in graph.outputs:
            self.facts = self.facts.merge(value.facts)

        opset = target.opsets.get("", 1)
        self.hiding_sizes = nodes_hiding_sizes(types, opset)
        self.pinned = self.hiding_sizes | nodes_sharing_overwritten_memory(types, opset)

    def proves(self, condition: Condition) -> bool:
        """Return whether the condition provably holds whenever the graph runs."""
        return self.facts.decide(condition) is True

    def memoized(self, function: Callable[..., _T], *arguments: Hashable) -> _T:
        """Return `function(scope, *arguments)`, computed once in this scope. The function must not look at any node.

        The layers of a model have equal types, so a pass meets the same question about sizes many times.
        """
        key = (function, *arguments)
        try:
            return cast(_T, self._memo[key])
        except KeyError:
            pass
        result = self._memo[key] = function(self, *arguments)
        return result

    def is_near_a_dispute(self, node: Node) -> bool:
        """Return whether the node, or the producer of one of its inputs, is disputed."""
        if self.types.result_for(node).is_disputed:  # This also infers the node, if that is still to do.
            return True
        if not self.types.has_disputes:
            return False
        producers = (value.node for value in node.inputs if value is not None and value.tensor is None)
        return any(self.types.result_for(producer).is_disputed for producer in producers)

    def dims(self, value: Value) -> tuple[Dim, ...]:
        """Return a tensor's dims, simplified under the facts. Raise `UnknownRankError` if its rank is unknown."""
        return self.dims_of(value.tensor_type)

    def dims_of(self, tensor_type: TensorType) -> tuple[Dim, ...]:
        """Do as `dims` for the type of a tensor."""
        if tensor_type.static_shape is not None:
            return tensor_type.dims
        return tuple(map(self.facts.simplify, tensor_type.dims))

    def same_dims(self, a: Sequence[Dim], b: Sequence[Dim]) -> bool:
        """Return whether two shapes are provably equal."""
        if len(a) != len(b):
            return False
        unlike = []
        for x, y in zip(a, b):
            if x is y or x == y:  # Most equal dims have the same form, and need no proof.
                continue
            if type(x) is type(y) is Dim and x.value is not None and y.value is not None:
                return False  # Two different numbers settle it, and save the proofs for the other axes.
            unlike.append((x, y))
        for x, y in unlike:
            if not self.proves(equal(self.facts.simplify(x), self.facts.simplify(y))):
                return False
        return True

    def replace(self, old: Value, new: Value) -> None:
        """Replace every use of `old` by the equal value `new`, and remove the nodes that this leaves unused."""
        self.replace_all({old: new}, [old.node])

    def replace_all(self, replacements: Mapping[Value, Value], matched: Sequence[Node]) -> None:
        """Replace several values by equal ones. The new nodes inherit the metadata of the `matched` nodes.

        The node that computes the last replacement also inherits the name of the first matched node.
        """
        propagate_metadata(matched, list(replacements.values())[::-1])
        for old, new in replacements.items():
            if old.node.graph is not None:  # An earlier replacement may have removed its only user, and it with that.
                substitute([old], [new])
        self.changed = True

    def modify_in_place(self, node: Node, op: Op, inputs: Sequence[Value | None]) -> None:
        """Give a node another op and other inputs, which must compute the same. Its output values stay."""
        modify_in_place(node, op, inputs)
        self.changed = True


class ScopedPass(Pass):
    """A pass that works on the main graph and then on each subgraph that can run. Subclasses implement `_run`.

    While the pass runs, values show only the types that a rewrite may rest on. In particular, the shapes that a file
    merely declares are ignored.
    """

    def _run(self, scope: Scope) -> None:
        """Edit `scope.graph`, but not its subgraphs, which get calls of their own."""
        raise NotImplementedError

    def _may_change(self, graph: Graph) -> bool:
        """Return False if neither the graph nor its subgraphs have an op that the pass acts on."""
        return True

    def run(self, graph: Graph) -> bool:
        check_graph(graph, "my_pass.run(GRAPH)")
        with rewriting(graph) as is_outermost:
            # Within a pipeline, which has opened the outermost block, the passes of a round share one inference.
            types = graph.infer() if is_outermost else working_types(graph)
            return self._may_change(graph) and self._run_with_subgraphs(Scope(graph, types, graph.target, NO_FACTS))

    def _run_with_subgraphs(self, scope: Scope) -> bool:
        """Run on a graph and then on the graphs nested in it, and return whether any of them changed."""
        self._run(scope)
        changed = scope.changed
        for node in nodes_with_subgraphs(scope.graph):
            if not node.op.is_registered or node in scope.hiding_sizes:
                continue
            for subgraph in node.subgraphs:
                types = scope.types.body(node, subgraph)
                if types is not None and not types.has_errors():
                    changed |= self._run_with_subgraphs(Scope(subgraph, types, scope.target, scope.facts))
                elif not node.op.infers_subgraphs and not subgraph.captures:
                    # A custom op may hold a graph that it never infers. One that captures nothing stands by itself.
                    changed |= self.run(subgraph)
        return changed
