"""The two structural changes, each of which can be taken back: other operands for a node, and other values for uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import cast

from opgraph.errors import GraphError
from opgraph.graph.adoption import Claim, counterpart, owner_of
from opgraph.graph.builder import typed_placeholder
from opgraph.graph.leaves import Identity, Parameter
from opgraph.graph.node import Node, ancestors, captured_by, raw_node
from opgraph.graph.op import Op
from opgraph.graph.ordering import INDEX_GAP
from opgraph.graph.size_inputs import Surroundings
from opgraph.graph.store import Store
from opgraph.graph.value import Annotations, Value, propagate_annotations

Undo = list[Callable[[], None]]


def plan(graph: Store, values: Sequence[Value | None], undo: Undo, last_rank: int) -> Claim:
    """A claim on these values, after capturing whatever they need of the graphs outside.

    Dims among them may be read from any node up to `last_rank`.
    """
    enclosing = list(graph._scopes())

    def lookup(value: Value) -> Value | None:
        for each in enclosing:
            if (found := counterpart(each, value)) is not None:
                return found
        return None

    def earlier_nodes() -> Iterator[Node]:
        last = last_rank
        for each in enclosing:
            yield from (node for node in each._sorted_nodes() if node._order_index <= last)
            last = each._parent_node._order_index - 1 if each._parent_node is not None else 0

    leaves = (value for each in enclosing for value in each.leaves)
    claim = Claim(values, lookup, Surroundings(enclosing[-1].opsets.get("", 1), leaves, earlier_nodes), enclosing)
    outer = [value for value in claim.anchors if value.node._owner is not graph]
    for value in outer:
        _capture(graph, value, undo)
    if outer:
        claim.plan()
    return claim


def _capture(graph: Store, outer: Value, undo: Undo) -> Value:
    holder, parent = graph._parent_node, graph.parent
    assert holder is not None and parent is not None
    if outer.node._owner is not parent:
        outer = counterpart(parent, outer) or _capture(parent, outer, undo)
    if holder in _upstream([outer], holder._order_index - 1):
        raise holder.attach_location(GraphError(f"its subgraph cannot use {outer.name!r}, which is computed from it"))
    before, inner = list(zip(graph._placeholders, graph._captured)), typed_placeholder(outer)
    moved = parent._place([], outer.node._order_index, [holder])
    graph._adopt([inner.node])
    graph._name_all([inner.node])
    graph._recapture([*before, (inner, outer)])

    def take_back() -> None:
        graph._recapture(before)
        graph._remove(inner.node)
        parent._set_ranks(moved)

    undo.append(take_back)
    parent._publish()
    graph._publish()
    return inner


def _upstream(values: Sequence[Value], above: int) -> set[Node]:
    """The nodes of a rank above this that the values come from."""
    roots = [value.node for value in values if value.node._order_index > above]
    return set(ancestors(roots, lambda value: value.node._order_index > above)) if roots else set()


def _last_rank(claim: Claim, at_least: int) -> int:
    return max(at_least, 0, *(value.node._order_index for value in claim.anchors))


def rewire(node: Node, op: Op, inputs: Sequence[Value | None]) -> None:
    """Give a node another op and other inputs. If that closes a cycle, the graph says so when it is next read."""
    graph, undo = cast(Store, node._owner), Undo()
    try:
        claim = plan(graph, [*inputs, *captured_by(op)], undo, node._order_index - 1)
    except BaseException:
        take_back(graph, undo)
        raise
    if graph._may_have_cycle or node in _upstream(list(claim.anchors), node._order_index - 1):
        graph._may_have_cycle = True
        graph._start_over()
    operands = claim.carry_out(graph)
    graph._place(
        claim.added, _last_rank(claim, node._order_index - INDEX_GAP // 2), [] if graph._may_have_cycle else [node]
    )
    node._become(op, operands[: len(inputs)], operands[len(inputs) :])
    graph._note_op(node)
    graph._name_all(claim.added)
    graph._touched.append(node)
    graph._publish()


def take_back(graph: Store, undo: Undo) -> None:
    if undo:
        for step in reversed(undo):
            step()
        for each in reversed(list(graph._scopes())):
            each._publish()


class Replacement:
    """Moves the uses of one node's outputs to other values: `add`, then `redirect`, then `finish`.

    Only the last cannot be taken back. What the new values are made from keeps the old ones, so that a node can be
    put in after another.
    """

    def __init__(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        self.graph = cast(Store, owner_of(olds[0]))
        self.olds, self.news, self.undo = list(olds[: len(news)]), list(news[: len(olds)]), Undo()
        self._added: list[Node] = []
        self._results: dict[Value, Value] = {}  # for each old output of the graph, the new one

    def add(self) -> None:
        """Bring the new values into the graph, ahead of the nodes that will use them."""
        graph, rank = self.graph, self.olds[0].node._order_index
        if graph._may_have_cycle:
            graph._sorted_nodes()
            rank = self.olds[0].node._order_index
        if all(
            new.node._owner is graph and new.node._order_index < rank for new in self.news
        ):  # as after most rewrites
            self._uses = [list(old._uses) for old in self.olds]
            return
        claim = plan(graph, self.news, self.undo, rank)
        spared = _upstream(list(claim.anchors), rank)
        self._uses = [[use for use in old._uses if use[0] not in spared] for old in self.olds]
        self.news = cast("list[Value]", claim.carry_out(graph))
        self._added = list(claim.added)
        users = [user for uses in self._uses for user, _ in uses]
        moved = graph._place(claim.added, _last_rank(claim, rank - 1), users)
        self.undo += [lambda: claim.undo(graph), lambda: graph._set_ranks(moved)]

    def redirect(self) -> None:
        graph = self.graph
        for old, new, uses in zip(self.olds, self.news, self._uses):
            for user, at in uses if old is not new else ():
                graph._set_operand(user, at, self._result(old, new) if user is graph._sink else new)
        self.undo.append(self._direct_back)

    def _result(self, old: Value, new: Value) -> Value:
        if old not in self._results:
            if keeps_its_name(new):
                identity = raw_node(Identity(), [new])
                self.graph._adopt([identity])
                self.graph._place([identity], max(new.node._order_index, old.node._order_index), [])
                self._added.append(identity)
                new = identity.outputs[0]
            self._results[old] = new
        return self._results[old]

    def _direct_back(self) -> None:
        for old, uses in zip(self.olds, self._uses):
            for user, at in uses:
                self.graph._set_operand(user, at, old)
        for result in self._results.values():
            if result not in self.news:
                self.graph._remove(result.node)

    def finish(self, keeps_types: bool = False) -> None:
        """Pass the names on, and remove what nothing needs any more."""
        graph, node = self.graph, self.olds[0].node
        for old, new in zip(self.olds, self.news) if type(node._op) is not Parameter else ():
            if old in self._results:
                new = self._results[old]
                source = old.source.completed_by(new.source) if isinstance(old.source, Annotations) else old.source
                new.source, new.aliases, old.source, old.aliases = source, old.aliases, None, ()
                if new._hint is None or not new.node._op.reads_hints:
                    new._hint = old._hint
                    for result in graph._watchers if new.node._op.reads_hints else ():
                        result._force_reinfer(new.node)
            elif old._uses:
                continue
            else:
                propagate_annotations(old, new)
                if new._name:
                    continue
            graph._set_name(new, old._name)
            graph._set_name(old, "")
        graph._discard([node, *(new.node for new in self.news if new.node in self._added)])
        graph._name_all([*self._added, node])
        users = (user for uses in self._uses for user, _ in uses) if keeps_types else ()
        graph._publish([user for user in users if user._owner is graph and user is not graph._sink])


def keeps_its_name(value: Value) -> bool:
    """Whether the name is part of a graph's interface."""
    return type(value.node._op) is Parameter or value.is_output
