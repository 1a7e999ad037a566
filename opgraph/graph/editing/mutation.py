"""The two structural changes to a graph: `rewire` gives a node new operands, and `Replacement` moves a node's users.

Both may bring in new values. The graph then adopts or copies the nodes that compute them, captures whatever they need
from enclosing graphs, and finds them a place in the topological order. That order is kept as an *order index* on each
node, a number that is greater than that of every node upstream. An `AdoptionPlan` lists the nodes to bring in, and
their *anchors*: the existing values that they read. `primitives.publish` reports a finished edit to inference.

Nothing here checks types. Steps record how to reverse themselves in an undo log, so that a caller can check the result
and roll it back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, cast

from opgraph.dims import Condition
from opgraph.errors import GraphError
from opgraph.graph.adoption import AdoptionPlan, counterpart, make_typed_placeholder
from opgraph.graph.assumed import add_assumed, conditions_of_subgraph, inherited_conditions
from opgraph.graph.editing import primitives
from opgraph.graph.leaves import Constant, Identity, Parameter, Sizes
from opgraph.graph.node import Node, captured_by, raw_node
from opgraph.graph.op import Op
from opgraph.graph.size_inputs import SizeSources
from opgraph.graph.traversal import INDEX_GAP, LEAF_INDEX, ancestors
from opgraph.graph.value import Annotations, Value, propagate_annotations

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph

UndoLog = list[Callable[[], None]]
"""Functions that each reverse one step of an edit, in the order in which the steps were made."""


def roll_back(graph: Graph, undo_log: UndoLog) -> None:
    """Reverse the logged steps of an edit, and tell the inference of this graph and those around it."""
    if undo_log:
        for undo in reversed(undo_log):
            undo()
        for enclosing in reversed(list(graph._self_and_enclosing())):
            primitives.publish(enclosing)


def plan_adoption(graph: Graph, values: Sequence[Value | None], undo_log: UndoLog, last_index: int) -> AdoptionPlan:
    """Plan how a graph gets some values, after making it capture whatever they need from enclosing graphs.

    Args:
        graph: The graph that is being edited.
        values: The values that it is to use.
        undo_log: Receives the steps that reverse the new captures.
        last_index: The highest order index of a node whose shape may be read to compute a dim that is used as an input.
    """
    graphs = list(graph._self_and_enclosing())

    def lookup(value: Value) -> Value | None:
        for enclosing in graphs:
            existing = counterpart(enclosing, value)
            if existing is not None:
                return existing
        return None

    def earlier_nodes() -> Iterator[Node]:
        limit = last_index
        for enclosing in graphs:
            yield from (node for node in enclosing._sorted_nodes() if node._order_index <= limit)
            if enclosing._parent_node is not None:  # In the next graph out, only nodes before the parent node qualify.
                limit = enclosing._parent_node._order_index - 1

    leaves = (value for enclosing in graphs for value in enclosing.leaves)
    size_sources = SizeSources(graphs[-1].opsets.get("", 1), leaves, earlier_nodes)
    plan = AdoptionPlan(values, lookup, size_sources, graphs)
    outer_values = [value for value in plan.anchors if value.node._owner is not graph]
    for value in outer_values:
        _capture(graph, value, undo_log)
    if outer_values:
        plan.find_nodes()  # This time `lookup` finds the new placeholders.
    if any(node._owner is not None or node._call is not None or node._op.subgraphs for node in plan.nodes):
        model = graphs[-1]
        plan.assumed = inherited_conditions(model._input_types(), plan.nodes, model.assumed)
    return plan


def _capture(subgraph: Graph, outer: Value, undo_log: UndoLog) -> Value:
    """Make a subgraph capture a value of an enclosing graph, through any graphs between, and return its placeholder."""
    parent_node, parent = subgraph._parent_node, subgraph.parent
    assert parent_node is not None and parent is not None
    if outer.node._owner is not parent:
        outer = counterpart(parent, outer) or _capture(parent, outer, undo_log)
    if parent_node in _ancestors_above([outer], parent_node._order_index - 1):
        problem = f"its subgraph cannot use {outer.name!r}, which is computed from it"
        raise parent_node.attach_location(GraphError(problem))

    old_captures = list(zip(subgraph._placeholders, subgraph._captured))
    placeholder = make_typed_placeholder(outer)
    # The parent node becomes a user of the value, so it must come after it.
    old_indices = primitives.insert_in_order(parent, [], outer.node._order_index, [parent_node])
    primitives.adopt_nodes(subgraph, [placeholder.node])
    primitives.generate_names(subgraph, [placeholder.node])
    primitives.set_captures(subgraph, [*old_captures, (placeholder, outer)])

    def undo() -> None:
        primitives.set_captures(subgraph, old_captures)
        primitives.remove_node(subgraph, placeholder.node)
        primitives.set_order_indices(parent, old_indices)

    undo_log.append(undo)
    primitives.publish(parent)
    primitives.publish(subgraph)
    return placeholder


def _ancestors_above(values: Sequence[Value], index: int) -> set[Node]:
    """Return the nodes that some values depend on and whose order index exceeds `index`. No others are visited."""
    roots = [value.node for value in values if value.node._order_index > index]
    if not roots:
        return set()
    return set(ancestors(roots, lambda value: value.node._order_index > index))


def _insertion_index(plan: AdoptionPlan, at_least: int) -> int:
    """Return the order index above which a plan's nodes go: that of the last value they use, or `at_least`."""
    return max(at_least, LEAF_INDEX, *(value.node._order_index for value in plan.anchors))


def _nodes_to_adopt_as_they_are(graph: Graph, values: Sequence[Value], before: int) -> list[Node] | None:
    """Return the detached nodes that compute some values, producers first, or None if it takes a plan to adopt them.

    Most rewrites give a value that is in the graph already, a constant, or one new node on such values. If those of
    the graph all have an order index below `before`, there is nothing to copy, materialize or move. Only a top-level
    graph is sure to have nothing to capture either.
    """
    added: dict[Node, None] = {}
    for value in values:
        node = value.node
        if node._owner is graph and node._order_index < before:
            continue
        if graph._parent_node is not None or graph._placeholders or not _is_plain_new_node(node):
            return None
        for operand in node._operands:
            if operand is None:
                continue
            producer = operand.node
            if operand._replacements:  # The node may have to follow a `Graph.replace`.
                return None
            if producer._owner is not graph or producer._order_index >= before:
                if producer._operands or not _is_plain_new_node(producer):
                    return None
                added[producer] = None
        added[node] = None
    return list(added)


def _is_plain_new_node(node: Node) -> bool:
    """Return whether a node is detached, is no copy of another, and has an op whose adoption takes no further work."""
    op = node._op
    if node._owner is not None or node._call is not None or op.subgraphs or type(op) in (Parameter, Sizes):
        return False
    return len(node.outputs) == 1 and node.outputs[0]._clone_origin is None


def rewire(node: Node, op: Op, inputs: Sequence[Value | None]) -> None:
    """Give a node of a graph another op and other inputs.

    If that closes a cycle, the error is raised when the graph is next read, so a further edit can still open it again.
    """
    graph = node._owner
    assert graph is not None
    undo_log: UndoLog = []
    try:
        plan = plan_adoption(graph, [*inputs, *captured_by(op)], undo_log, node._order_index - 1)
        assumed = list(plan.assumed)
        for subgraph in op.subgraphs:
            if subgraph not in node._op.subgraphs:
                assumed += conditions_of_subgraph(subgraph, node, inputs)
    except BaseException:
        roll_back(graph, undo_log)
        raise
    if graph._may_have_cycle or node in _ancestors_above(list(plan.anchors), node._order_index - 1):
        graph._may_have_cycle = True
        graph._inference_cache.invalidate_all()
    operands = plan.apply(graph)
    # The new nodes go shortly before their user. In a cycle there is no order to keep, so the user need not move.
    after = _insertion_index(plan, node._order_index - INDEX_GAP // 2)
    primitives.insert_in_order(graph, plan.added, after, [] if graph._may_have_cycle else [node])
    node._assign(op, operands[: len(inputs)], operands[len(inputs) :])
    primitives.register_op(graph, node)
    primitives.generate_names(graph, plan.added)
    graph._touched.append(node)
    add_assumed(graph, assumed)
    primitives.publish(graph)


class Replacement:
    """An edit that moves the users of one node's outputs to other values.

    Call `add_nodes`, `redirect_uses` and `finish`, in that order. Until `finish`, passing `undo_log` to `roll_back`
    restores the graph. Nodes that the new values depend on keep using the old values, so replacing `y` by `Relu(y)`
    inserts a node rather than creating a cycle.

    Args:
        olds: Outputs of one node of a graph.
        news: The replacement for each. If one list is longer, its extra values are ignored.
    """

    def __init__(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        graph = olds[0].node._owner
        assert graph is not None
        self.graph: Graph = graph
        self.olds = list(olds[: len(news)])
        self.news = list(news[: len(olds)])
        self.undo_log: UndoLog = []
        self._added: list[Node] = []
        self._assumed: Sequence[Condition] = ()
        self._uses: list[list[tuple[Node, int]]] = []  # These are the uses to move, for each old value.
        self._new_outputs: dict[Value, Value] = {}  # This maps each replaced output of the graph to its successor.

    def add_nodes(self, is_final: bool = False) -> None:
        """Bring the new values into the graph, ahead of their future users. `news` then holds its own values.

        `is_final` promises that the edit will not be rolled back.
        """
        graph = self.graph
        if graph._may_have_cycle:
            graph._sorted_nodes()  # This repairs the order indices, or raises.
        old_index = self.olds[0].node._order_index
        added = _nodes_to_adopt_as_they_are(graph, self.news, old_index)
        if added is not None and (is_final or not added):
            self._uses = [list(old._uses) for old in self.olds]
            if added:
                self._add_as_they_are(added, old_index)
            return
        plan = plan_adoption(graph, self.news, self.undo_log, old_index)
        feeding_news = _ancestors_above(list(plan.anchors), old_index)
        for old in self.olds:
            self._uses.append([(user, index) for user, index in old._uses if user not in feeding_news])
        self.news = cast("list[Value]", plan.apply(graph))
        self._added, self._assumed = list(plan.added), plan.assumed
        users = [user for uses in self._uses for user, _ in uses]
        old_indices = primitives.insert_in_order(graph, plan.added, _insertion_index(plan, old_index - 1), users)
        self.undo_log += [lambda: plan.undo(graph), lambda: primitives.set_order_indices(graph, old_indices)]

    def _add_as_they_are(self, added: list[Node], old_index: int) -> None:
        """Adopt nodes that need no `AdoptionPlan`, and place them just before the old node."""
        graph = self.graph
        primitives.adopt_nodes(graph, added)
        self._added = added
        users = [user for uses in self._uses for user, _ in uses]
        primitives.insert_in_order(graph, added, max(old_index - 1, LEAF_INDEX), users)

    def redirect_uses(self) -> None:
        """Make the users of the old values use the new ones."""
        graph = self.graph
        for old, new, uses in zip(self.olds, self.news, self._uses):
            if old is new:
                continue
            for user, index in uses:
                is_graph_output = user is graph._sink
                primitives.set_operand(graph, user, index, self._new_output(old, new) if is_graph_output else new)
        self.undo_log.append(self._restore_uses)

    def _new_output(self, old: Value, new: Value) -> Value:
        """Return the value that becomes a graph output in place of `old`, and will take its name.

        That is `new`, or an Identity of it if `new` has to keep its own name.
        """
        if old not in self._new_outputs:
            if has_interface_name(new):
                identity = raw_node(Identity(), [new])
                primitives.adopt_nodes(self.graph, [identity])
                after = max(new.node._order_index, old.node._order_index)
                primitives.insert_in_order(self.graph, [identity], after, [])
                self._added.append(identity)
                new = identity.outputs[0]
            self._new_outputs[old] = new
        return self._new_outputs[old]

    def _restore_uses(self) -> None:
        """Reverse `redirect_uses`, and remove the Identity nodes that it added."""
        for old, uses in zip(self.olds, self._uses):
            for user, index in uses:
                primitives.set_operand(self.graph, user, index, old)
        for output in self._new_outputs.values():
            if output not in self.news:
                primitives.remove_node(self.graph, output.node)

    def finish(self, keeps_types: bool = False) -> None:
        """Pass on the old values' names, remove the nodes that are no longer needed, and publish the edit.

        `keeps_types` promises that the new values have the types of the old ones, so their users' inference can wait.
        """
        graph, old_node = self.graph, self.olds[0].node
        if type(old_node._op) is not Parameter:  # A replaced input stays an input, and keeps its name.
            for old, new in zip(self.olds, self.news):
                if old in self._new_outputs:
                    self._hand_over_output(old, self._new_outputs[old])
                elif not old._uses:
                    propagate_annotations(old, new)
                    if not new._name:
                        self._move_name(old, new)
        added_producers = [new.node for new in self.news if new.node in self._added] if self._added else []
        primitives.remove_unused(graph, [old_node, *added_producers])
        if self._added or old_node._owner is graph:
            primitives.generate_names(graph, [*self._added, old_node])
        if self._assumed:
            add_assumed(graph, self._assumed)
        can_wait = []
        if keeps_types:
            # To infer a new constant is only to queue its users, so that waits with them.
            can_wait = [node for node in self._added if type(node._op) is Constant]
            for uses in self._uses:
                for user, _ in uses:
                    if user._owner is graph and user is not graph._sink:
                        can_wait.append(user)
        primitives.publish(graph, can_wait)

    def _hand_over_output(self, old: Value, new: Value) -> None:
        """Move the name of a replaced graph output, and all that its file said about it, to the new output."""
        new.source = old.source.completed_by(new.source) if isinstance(old.source, Annotations) else old.source
        new.aliases = old.aliases
        old.source, old.aliases = None, ()
        # The declared type (hint) moves too, unless the new op relies on one of its own.
        reads_hints = new.node._op.reads_hints
        if new._hint is None or not reads_hints:
            new._hint = old._hint
            if reads_hints:
                for inference in self.graph._inference_cache.watchers:
                    inference._force_reinfer(new.node)
        self._move_name(old, new)

    def _move_name(self, old: Value, new: Value) -> None:
        primitives.set_name(self.graph, new, old._name)
        primitives.set_name(self.graph, old, "")


def has_interface_name(value: Value) -> bool:
    """Return whether a value is a parameter or a graph output, whose name an edit must not change."""
    return type(value.node._op) is Parameter or value.is_output
