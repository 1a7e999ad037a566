"""`Inference`: the types of one graph's values for one set of input types, kept up to date as the graph is edited.

Nodes are inferred in topological order, each by `rules.infer_op`. Along each edge flows a type, and with it the *facts*
of the producer: the conditions on sizes that it and its ancestors require. So a rule relies only on the nodes upstream
of it, and what is learnt inside a branch stays there. A node whose rule fails gets a `Diagnostic` in place of a result,
and so does every node downstream of it. The error is raised only when someone asks about one of them.

Inference is incremental. Each node has an *order index* that is greater than those of its inputs. An edit only puts the
nodes that it touched into a priority queue, keyed by that index. A question about a node first infers the queued nodes
up to that node's index, and a node whose types or facts turn out different queues its users in turn.

For example, take this chain, with `x` of shape `[N, 8]`:

    node           a = Relu(x)   b = Softmax(a)   c = Shape(b)   d = Neg(c)
    order index    10            20               30             40

1. The op of `a` is changed to Transpose. That queues `a`, and nothing is inferred yet.
2. Someone asks for the type of `b`, so the queue is worked off up to index 20. Node `a` now gives `[8, N]`, which
   differs, so `b` is queued and inferred. It differs too, so `c` is queued, but at index 30 it is left waiting.
3. A question about `d` goes on from there, with `c` and then `d`.

Had Relu become Sigmoid, `a` would have given the same type and the same facts, and the work would have ended with it.
"""

from __future__ import annotations

import copy
import heapq
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs

from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.magnitude import SizeLimits
from opgraph.errors import OpgraphError, ShapeError
from opgraph.graph.inference.elements import OperandTypes
from opgraph.graph.inference.rules import infer_op, with_own_elements
from opgraph.graph.inference.session import NodeResult, Requirement, Session, Strength, SubgraphRuns, SubgraphSummary
from opgraph.graph.leaves import Constant
from opgraph.graph.node import Node
from opgraph.graph.op import Op
from opgraph.graph.traversal import LEAF_INDEX, SINK_INDEX, by_order_index, users_of
from opgraph.graph.value import Value
from opgraph.types import ValueType

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph

_hint_of = operator.attrgetter("_hint")


class Diagnostic(NamedTuple):
    """Stands in for the result of a node whose shape rule failed, and for that of every node downstream of it.

    Attributes:
        node: The node whose rule failed.
        cause: What the rule raised.
    """

    node: Node
    cause: OpgraphError

    def error(self) -> OpgraphError:
        """Return an error to raise, which names the node. It is a new copy each time, as callers add to its message."""
        error = copy.copy(self.cause)
        graph = self.node.graph
        if (
            isinstance(error, ShapeError)
            and graph is not None
            and any(x._batch_size_changed for x in graph._self_and_enclosing())
        ):
            error.args = (f"{error.args[0]}; if the batch is baked in, use `opgraph batch` or `make_batched`",)
        return self.node.attach_location(error)


class _RuleArguments(NamedTuple):
    """What a node's shape rule was last called with.

    This is kept for the nodes that the session's memo does not cover, so that their rule is not called again without
    need. A second call would make new symbols, or infer a whole subgraph anew.
    """

    op: Op
    facts: Facts
    operands: OperandTypes


@attrs.define
class EditEffects:
    """What an edit did to the nodes downstream of it.

    Attributes:
        broken: The errors of the nodes that had none before.
        retyped: The nodes that were inferred again and may rest on types that the model file declares, each with the
            operand types that it had before. The editor drops those declarations if they are out of date.
    """

    broken: list[Diagnostic] = attrs.Factory(list)
    retyped: list[tuple[Node, OperandTypes]] = attrs.Factory(list)


@attrs.define(eq=False)
class GraphSession(Session):
    """The session of a whole model, which also tracks what edits have done.

    Attributes:
        is_canonical: False once the symbols of data-dependent sizes may have other names, or be shared between other
            nodes, than inference from scratch would give. The types are still correct.
        effects: Collects the effects of an edit while that edit is being checked. Otherwise it is None.
    """

    is_canonical: bool = True
    effects: EditEffects | None = None


class Inference:
    """The result of inferring a graph, as `Graph.infer` returns it. It follows later edits to the graph.

    Each subgraph, and each call of a function, has an `Inference` of its own, nested in the result of its parent node.

    Args:
        graph: The graph to infer. Inference reads it, and never changes it.
        inputs: The types of its inputs, then of the values that it captures. `ModelInference` passes None, and uses
            the declared types.
        facts: What is known of the sizes whenever the graph runs.
        session: The state that is shared with the enclosing and the nested inferences.
        depth: How many subgraphs and functions the graph lies in.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 8])
        >>> graph = og.Graph([x], [ops.Transpose()(x)])
        >>> print(graph.infer().type(graph.outputs[0]))
        float32[8, N]
    """

    def __init__(
        self, graph: Graph, inputs: Sequence[ValueType] | None, facts: Facts, session: Session, depth: int
    ) -> None:
        self.graph = graph
        self._leaf_types = inputs
        self._input_facts = facts
        self._session = session
        self._depth = depth
        self._tie_breaker = itertools.count()  # Keeps the queue from comparing nodes that have the same order index.
        self._last_summary: SubgraphSummary | None = None  # What the parent node was last told; None after an error.
        self._infer_all()
        graph._add_watcher(self)

    # Questions about one value or node.

    def type(self, value: Value) -> ValueType:
        """Return a value's type as the nodes upstream give it. `Value.type` also uses what later nodes require.

        Raises:
            OpgraphError: If the value's node, or one upstream of it, has an error.
        """
        op = value.node._op
        return op.value.type if type(op) is Constant else self.result_for(value.node).types[value.index]

    def known_type(self, value: Value) -> ValueType | None:
        """Do as `type`, but return None where that would raise."""
        record = self._record(value.node)
        return record.types[value.index] if isinstance(record, NodeResult) else None

    def operand_types(self, node: Node) -> list[ValueType | None]:
        """Return the types of a node's inputs, with None for one left out, then those of what its subgraphs capture."""
        return [None if value is None else self.type(value) for value in node._operands]

    def result_for(self, node: Node) -> NodeResult:
        """Return all that is known of a node, or raise the error of that node or of one upstream."""
        # Passes ask this all the time, so a record that is up to date is read without a further call.
        record = None if self._is_stale or self._queue else self._records.get(node)
        if record is None:
            record = self._record(node)
        if isinstance(record, Diagnostic):
            raise record.error()
        return record

    def _record(self, node: Node) -> NodeResult | Diagnostic:
        """Return the node's result or diagnostic, after catching up with the edits upstream of it."""
        if self._is_stale or (self._queue and self._queue[0][0] <= node._order_index):
            self._update(node._order_index)
        op = node._op
        return NodeResult((op.value.type,), NO_FACTS) if type(op) is Constant else self._records[node]

    # Questions about the whole graph.

    @property
    def depth(self) -> int:
        """How many subgraphs and functions the graph lies in."""
        return self._depth

    @property
    def limits(self) -> SizeLimits:
        """How large the sizes that pass through 32-bit types are assumed to be."""
        return self._session.limits

    @property
    def has_disputes(self) -> bool:
        """False if runtimes and the spec agree on all the nodes of the model that have been inferred so far."""
        return self._session.has_disputes

    def has_errors(self) -> bool:
        """Return whether the shape rule of any node fails."""
        self._update()
        return bool(self._diagnostics)

    def check(self) -> None:
        """Raise the error of the first node that has one."""
        diagnostics = self._all_diagnostics()
        if diagnostics:
            raise diagnostics[0].error()

    def _all_diagnostics(self) -> list[Diagnostic]:
        """Return the diagnostic of each node whose own rule failed, in the order in which the nodes run."""
        self._update()
        return [self._diagnostics[node] for node in sorted(self._diagnostics, key=by_order_index)]

    def requirements(self) -> list[tuple[Node, Requirement]]:
        """Return what the nodes need of the sizes, in the order in which they run."""
        return [(node, item) for node, item in self._all_requirements() if item.strength is not Strength.ASSUMED]

    def assumptions(self) -> list[tuple[Node, Requirement]]:
        """Return the limits on sizes that the nodes' formulas rest on. Those of a subgraph are in its own result."""
        return [(node, item) for node, item in self._all_requirements() if item.strength is Strength.ASSUMED]

    def _all_requirements(self) -> list[tuple[Node, Requirement]]:
        self._update()
        nodes = sorted(self._nodes_with_requirements, key=by_order_index)
        return [(node, requirement) for node in nodes for requirement in self.result_for(node).requirements]

    def output_facts(self) -> Facts:
        """Return what holds of the sizes once the graph's outputs are computed. Outputs with errors are passed over."""
        facts = self._input_facts
        for value in self.graph.outputs:
            record = self._record(value.node)
            if isinstance(record, NodeResult):
                facts = facts.merge(record.facts)
        return facts

    def all_types(self) -> Iterator[ValueType]:
        """Iterate over the types of all values, except constants and those with errors."""
        self._update()
        results = (record for record in self._records.values() if isinstance(record, NodeResult))
        return itertools.chain.from_iterable(result.types for result in results)

    def summary(self) -> SubgraphSummary:
        """Return what the node that runs this graph learns from it, or raise the graph's first error."""
        self._last_summary = None  # It stays so if the next line raises.
        self._last_summary = self._summarize()
        return self._last_summary

    def _summarize(self) -> SubgraphSummary:
        self.check()
        output_types = tuple(map(self.type, self.graph.outputs))
        return SubgraphSummary(output_types, tuple(requirement for _, requirement in self.requirements()))

    # Nested results. A *body* is a graph that a node runs: a subgraph, a function, or the op's decomposition.

    def body(self, node: Node, graph: object) -> Inference | None:
        """Return the result for one of a node's subgraphs, or None if that never runs, or fails if it does."""
        body = self._body_even_if_failed(node, graph)
        return None if body is None or body._diagnostics else body

    def _body_even_if_failed(self, node: Node, graph: object) -> Inference | None:
        return next((body for body in _bodies_of(self._record(node), only_stated=True) if body.graph is graph), None)

    def callee(self, node: Node) -> Inference | None:
        """Return the result for the function body or decomposition that computes a node, or None if it has none."""
        return next((body for body in _bodies_of(self._record(node)) if body.graph not in node._op.subgraphs), None)

    def runs(self, node: Node) -> Mapping[object, SubgraphRuns]:
        """Return how often the node runs each of its subgraphs, as far as its shape rule has said."""
        record = self._record(node)
        return record.runs if isinstance(record, NodeResult) else {}

    def bodies(self) -> list[tuple[Node, Inference]]:
        """Return the result for each body of this graph's own nodes, with its node. Bodies with errors are included."""
        self._update()
        return [(node, body) for node, record in self._records.items() for body in _bodies_of(record)]

    def with_nested(self) -> list[Inference]:
        """Return this result, followed by those of all the graphs that its nodes run, however deeply nested."""
        results = [self]
        seen = {self}  # Equal calls of a function share one result.
        for result in results:  # The list grows while it is read.
            for _, body in result.bodies():
                if body not in seen:
                    seen.add(body)
                    results.append(body)
        return results

    # Inference from scratch.

    def _infer_all(self) -> None:
        """Forget all results, and infer every node."""
        self._is_stale = True  # It stays so until the end, in case a custom op's rule raises.
        # Constants have no record, because their op holds their type.
        self._records: dict[Node, NodeResult | Diagnostic] = {}
        # These three say more about some of the nodes in `_records`. A dict of None is a set that keeps its order.
        self._diagnostics: dict[Node, Diagnostic] = {}  # Only for the nodes whose own rule failed.
        self._nodes_with_requirements: dict[Node, None] = {}
        self._rule_arguments: dict[Node, _RuleArguments] = {}
        # The nodes to infer again are in `_dirty`, and in the heap `_queue` under their order index.
        self._dirty: set[Node] = set()
        self._queue: list[tuple[int, int, Node]] = []
        self._postponed: dict[Node, None] = {}

        nodes = self.graph._sorted_nodes()
        self._infer_leaves()
        session = self._session
        for node in nodes:
            if type(node._op) is not Constant and node not in self._records:
                symbols_before = session.symbol_count
                self._infer(node)
                if session.symbol_count != symbols_before:
                    self._settle_symbols(node)
        self._is_stale = False

    def _infer_leaves(self) -> None:
        """Record the types of the graph's inputs, and of the placeholders for what it captures."""
        for value, value_type in zip(self.graph.leaves, self._leaf_types or (), strict=True):
            self._records[value.node] = NodeResult((value_type,), self._input_facts)

    def _settle_symbols(self, node: Node) -> None:
        """Handle a node that has made new symbols during `_infer_all`. Only `ModelInference` has anything to do."""

    def _infer(self, node: Node, op: Op | None = None) -> None:
        """Infer a node whose operands have their records, and store the result. `op` stands in for the node's own."""
        op = op or node._op
        session, records = self._session, self._records
        operands: list[ValueType | None] = []
        facts = NO_FACTS
        try:
            for value in node._operands:
                if value is None:
                    operands.append(None)
                    continue
                producer_op = value.node._op
                if type(producer_op) is Constant:
                    operands.append(producer_op.value.type)
                    continue
                record = records[value.node]
                if isinstance(record, Diagnostic):
                    self._store(node, record)
                    return
                operands.append(record.types[value.index])
                if facts is NO_FACTS:
                    facts = record.facts
                elif record.facts is not facts:
                    facts = facts.merge(record.facts)
            if node in self._rule_arguments and self._is_result_current(node, _RuleArguments(op, facts, operands)):
                return
            symbols_before = session.symbol_count
            result = infer_op(op, operands, facts, [*map(_hint_of, node.outputs)], session, self._depth)
            if session.own_elements:
                result = with_own_elements(result, op, [value.name for value in node.outputs], operands, session)
        except OpgraphError as error:
            self._store(node, Diagnostic(node, error.with_traceback(None)))
            return
        self._store(node, result)
        if result.is_disputed:
            session.has_disputes = True
        if session.symbol_count != symbols_before or op.subgraphs or op.reads_hints:
            self._rule_arguments[node] = _RuleArguments(op, facts, operands)

    def _store(self, node: Node, record: NodeResult | Diagnostic) -> None:
        if node in self._records:
            self._discard(node)
        self._records[node] = record
        if isinstance(record, Diagnostic):
            if record.node is node:
                self._diagnostics[node] = record
        elif record.stated_requirements or record.deferred:
            self._nodes_with_requirements[node] = None

    def _discard(self, node: Node) -> None:
        for table in self._records, self._diagnostics, self._nodes_with_requirements, self._rule_arguments:
            table.pop(node, None)

    # Hearing of edits. The graph's editing code calls these, and they only mark nodes.

    def _invalidate(self, nodes: Iterable[Node]) -> None:
        """Note that these nodes were added, changed, moved or removed."""
        for node in nodes:
            if node._owner is self.graph:
                self._enqueue(node)
            else:
                self._discard(node)
                self._dirty.discard(node)
                self._postponed.pop(node, None)

    def _postpone(self, nodes: Iterable[Node]) -> None:
        """Note that a pass gave these nodes equivalent inputs, of the same types.

        Only their facts can differ, and the old facts are still true. So they are not inferred again until the whole
        result is asked for or the pass ends, which keeps each rewrite from rippling through the rest of the graph.
        """
        self._postponed.update(dict.fromkeys(nodes))

    def _flush_postponed(self) -> None:
        """Queue the nodes that were postponed."""
        postponed, self._postponed = self._postponed, {}
        self._invalidate(postponed)

    def _force_reinfer(self, node: Node) -> None:
        """Note that the node's rule may answer otherwise than before, though its op and its operands are the same."""
        if node in self._rule_arguments:
            # A new op matches no other, while the old operand types stay on record for `EditEffects.retyped`.
            self._rule_arguments[node] = self._rule_arguments[node]._replace(op=Op())
        self._invalidate([node])

    def _invalidate_subgraph(self, parent_node: Node, subgraph: object, is_pass_edit: bool) -> None:
        """Note that a subgraph of one of this graph's nodes was edited."""
        bodies = _bodies_of(self._records.get(parent_node), only_stated=True)
        if not any(body.graph is subgraph and not body._is_stale for body in bodies):
            self._force_reinfer(parent_node)  # There is no nested result that could follow the edit.
        elif is_pass_edit:
            self._postpone([parent_node])  # A pass keeps the subgraph's output types as the parent node knows them.
        else:
            self._invalidate([parent_node])

    def _enqueue(self, node: Node) -> None:
        self._dirty.add(node)
        heapq.heappush(self._queue, (node._order_index, next(self._tie_breaker), node))

    # Catching up with edits.

    def _update(self, up_to: float = math.inf) -> None:
        """Infer the queued nodes again, in topological order, as far as the order index `up_to`."""
        if self._is_stale:
            self._infer_all()
        if self._postponed and up_to == math.inf:
            self._flush_postponed()
        queue = self._queue
        while queue and queue[0][0] <= up_to:
            order_index, _, node = heapq.heappop(queue)
            # An entry is outdated if its node has been inferred or removed, or has moved and is queued there too.
            if node in self._dirty and order_index == node._order_index:
                self._dirty.remove(node)
                try:
                    self._reinfer(node)
                except BaseException:
                    self._enqueue(node)  # A custom rule raised, or the user interrupted. The node is still to do.
                    raise

    def _reinfer(self, node: Node) -> None:
        """Infer a queued node again, and queue its users unless its types and facts are as before."""
        session = self._session
        before = self._records.get(node)
        old_arguments = self._rule_arguments.get(node)
        symbols_before = session.symbol_count
        if type(node._op) is Constant:
            self._discard(node)
        elif node._order_index != LEAF_INDEX:  # The type of an input changes only through inference from scratch.
            self._infer(node)
        after = self._records.get(node)

        if isinstance(session, GraphSession):
            if session.symbol_count != symbols_before:
                session.is_canonical = False
            if session.effects is not None and after is not before:
                if isinstance(after, Diagnostic) and after.node is node and not isinstance(before, Diagnostic):
                    session.effects.broken.append(after)
                if old_arguments is not None:
                    session.effects.retyped.append((node, old_arguments.operands))

        if (
            isinstance(before, NodeResult)
            and isinstance(after, NodeResult)
            and (before.types, before.facts) == (after.types, after.facts)
        ):
            return
        for user in users_of(node):
            # The sink is the hidden node that uses the graph's outputs. It has no types.
            if user not in self._dirty and user._order_index < SINK_INDEX:
                self._enqueue(user)

    def _is_result_current(self, node: Node, arguments: _RuleArguments) -> bool:
        """Return whether the node's rule was last called with these arguments, and its bodies still give the same."""
        old = self._rule_arguments[node]
        if old.op is not arguments.op or (old.facts, old.operands) != (arguments.facts, arguments.operands):
            return False
        return all(body._matches_last_summary() for body in _bodies_of(self._records[node], only_stated=True))

    def _matches_last_summary(self) -> bool:
        """Return whether this graph still gives what its parent node was last told: the same summary, or an error."""
        if self._last_summary is None:
            return bool(self._all_diagnostics())
        return not self._all_diagnostics() and self._summarize() == self._last_summary


def _bodies_of(record: NodeResult | Diagnostic | None, only_stated: bool = False) -> list[Inference]:
    """Return the results for the graphs that a node runs, from the node's record.

    `only_stated` leaves out a decomposition that the rule has put off. That is no subgraph, and is never edited.
    """
    if not isinstance(record, NodeResult):
        return []
    bodies = record.stated_bodies if only_stated else record.bodies
    return [body for body in bodies if isinstance(body, Inference)]
