"""The types of one graph's values, for one set of input types.

Facts flow along edges as types do. So a rule relies only on nodes upstream of it, what is learnt inside a branch
stays there, and an edit's effects end where neither types nor facts change.
"""

from __future__ import annotations

import copy
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import attrs

from opgraph.dims.atoms import Symbol
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.magnitude import SizeLimits
from opgraph.errors import OpgraphError, ShapeError
from opgraph.graph.inference.rules import OperandTypes, infer_op
from opgraph.graph.inference.session import NodeResult, Requirement, Session, Strength, SubgraphRuns, SubgraphSummary
from opgraph.graph.leaves import Constant
from opgraph.graph.node import Node
from opgraph.graph.op import Op
from opgraph.graph.traversal import SINK_INDEX, by_order_index, users_of
from opgraph.graph.value import Value
from opgraph.types import ValueType


class SourceGraph(Protocol):
    """What inference reads of a graph. It changes none of it."""

    @property
    def leaves(self) -> tuple[Value, ...]: ...
    @property
    def outputs(self) -> tuple[Value, ...]: ...
    def _sorted_nodes(self) -> Sequence[Node]: ...
    def _input_types(self) -> dict[Value, ValueType]: ...
    def _symbols(self) -> dict[str, Symbol]: ...
    def _add_watcher(self, result: Inference) -> None: ...


class Diagnostic(NamedTuple):
    """Stands for the types of a node whose rule failed, and of every node downstream of it."""

    node: Node
    cause: OpgraphError

    def error(self) -> OpgraphError:
        error, graph = copy.copy(self.cause), self.node.graph  # a copy, as callers add to the message
        if isinstance(error, ShapeError) and graph is not None and any(x._batch_size_changed for x in graph._scopes()):
            error.args = (f"{error.args[0]}; if the batch is baked in, use `opgraph batch` or `make_batched`",)
        return self.node.attach_location(error)


class _Question(NamedTuple):
    """What a rule was asked. Asking again would give new symbols, or infer a whole subgraph anew."""

    op: Op
    facts: Facts
    operands: OperandTypes


@attrs.define
class EditEffects:
    """What an edit did downstream."""

    broken: list[Diagnostic] = attrs.Factory(list)
    retyped: list[tuple[Node, OperandTypes]] = attrs.Factory(
        list
    )  # nodes that may rest on hints, with their old inputs


@attrs.define(eq=False)
class GraphSession(Session):
    """`is_exact` ends once symbols may have other names, or be shared otherwise, than inference from scratch gives."""

    is_exact: bool = True
    effects: EditEffects | None = None  # collected while an edit is being checked


class Inference:
    """A result of inference. It follows edits to its graph: a node is inferred again when it is next asked about."""

    def __init__(
        self, graph: SourceGraph, inputs: Sequence[ValueType] | None, facts: Facts, session: Session, depth: int
    ) -> None:
        self.graph: Any = graph
        self._source, self._given, self._input_facts, self._session, self._depth = graph, inputs, facts, session, depth
        self._ties = itertools.count()
        self._reported: SubgraphSummary | None = None
        self._infer_all()
        graph._add_watcher(self)

    # Answers.

    def type(self, value: Value) -> ValueType:
        """The type that rests only on the nodes upstream."""
        op = value.node._op
        return op.value.type if type(op) is Constant else self.result_for(value.node).types[value.index]

    def known_type(self, value: Value) -> ValueType | None:
        """As `type`, but None for a value that is at fault."""
        record = self._record(value.node)
        return record.types[value.index] if isinstance(record, NodeResult) else None

    def operand_types(self, node: Node) -> list[ValueType | None]:
        """The types of a node's inputs, then of what its subgraphs capture."""
        return [value and self.type(value) for value in node._operands]

    def result_for(self, node: Node) -> NodeResult:
        """All that is known of one node. An error if it, or a node upstream, is at fault."""
        record = self._record(node)
        if isinstance(record, Diagnostic):
            raise record.error()
        return record

    def has_errors(self) -> bool:
        """Whether a node is at fault, once the edits so far have been followed."""
        self._update()
        return bool(self._faults)

    @property
    def has_disputes(self) -> bool:
        """False if none of the nodes that have been inferred so far is disputed."""
        return self._session.has_disputes

    @property
    def depth(self) -> int:
        """How many subgraphs and functions the graph lies in."""
        return self._depth

    @property
    def limits(self) -> SizeLimits:
        """How large the sizes in 32-bit types may be assumed to be."""
        return self._session.limits

    def requirements(self) -> list[tuple[Node, Requirement]]:
        """What the nodes need, in the order in which they run."""
        return [found for found in self._recorded() if found[1].strength is not Strength.ASSUMED]

    def assumptions(self) -> list[tuple[Node, Requirement]]:
        """The limits on sizes that the nodes' formulas rest on. Those of a subgraph are in its own result."""
        return [found for found in self._recorded() if found[1].strength is Strength.ASSUMED]

    def _recorded(self) -> list[tuple[Node, Requirement]]:
        self._update()
        nodes = sorted(self._demanding, key=by_order_index)
        return [(node, requirement) for node in nodes for requirement in self.result_for(node).requirements]

    def output_facts(self) -> Facts:
        """What holds once every output that is not at fault has been computed."""
        facts = self._input_facts
        for value in self._source.outputs:
            if isinstance(record := self._record(value.node), NodeResult):
                facts = facts.merge(record.facts)
        return facts

    def body(self, node: Node, graph: object) -> Inference | None:
        """The result for one of a node's subgraphs; None if that never runs, or fails if it does."""
        body = self._body_even_if_failed(node, graph)
        return None if body is None or body._faults else body

    def runs(self, node: Node) -> Mapping[object, SubgraphRuns]:
        """How often the node runs each subgraph, where its rule has said."""
        record = self._record(node)
        return record.runs if isinstance(record, NodeResult) else {}

    def callee(self, node: Node) -> Inference | None:
        """The result for the function body that computes a node, at this node's types; None if it has none."""
        return next((body for body in _bodies(self._record(node)) if body.graph not in node._op.subgraphs), None)

    def bodies(self) -> list[tuple[Node, Inference]]:
        """The result for each subgraph or function body of this graph's own nodes, including those at fault."""
        self._update()
        return [(node, body) for node, record in self._records.items() for body in _bodies(record)]

    def with_nested(self) -> list[Inference]:
        """This result, and those of all the graphs that its nodes run, however deep."""
        results, seen = [self], {self}
        for result in results:
            result._update()
            for body in (body for record in result._records.values() for body in _bodies(record)):
                if body not in seen:  # equal calls share one
                    seen.add(body)
                    results.append(body)
        return results

    def all_types(self) -> Iterator[ValueType]:
        """The types of the values that are not at fault, constants aside."""
        self._update()
        return (kind for record in self._records.values() if isinstance(record, NodeResult) for kind in record.types)

    def check(self) -> None:
        """Raise the first fault, if there is one."""
        for fault in self._all_diagnostics():
            raise fault.error()

    def summary(self) -> SubgraphSummary:
        """What the node that runs this graph learns. An error if a node in it is at fault."""
        self._reported = None
        self._reported = self._outcome()
        return self._reported

    def _outcome(self) -> SubgraphSummary:
        self.check()
        return SubgraphSummary(
            tuple(map(self.type, self._source.outputs)), tuple(found for _, found in self.requirements())
        )

    def _all_diagnostics(self) -> list[Diagnostic]:
        self._update()
        return [self._faults[node] for node in sorted(self._faults, key=by_order_index)]

    def _body_even_if_failed(self, node: Node, graph: object) -> Inference | None:
        return next((body for body in _bodies(self._record(node)) if body.graph is graph), None)

    def _record(self, node: Node) -> NodeResult | Diagnostic:
        if self._is_stale or (self._waiting and self._waiting[0][0] <= node._order_index):
            self._update(node._order_index)
        op = node._op
        return NodeResult((op.value.type,), NO_FACTS) if type(op) is Constant else self._records[node]

    # Inference from scratch.

    def _infer_all(self) -> None:
        self._is_stale = True  # until the end, in case a user's rule raises
        self._records: dict[Node, NodeResult | Diagnostic] = {}  # constants need none
        self._faults: dict[Node, Diagnostic] = {}
        self._demanding: dict[Node, None] = {}
        self._questions: dict[Node, _Question] = {}
        self._dirty: set[Node] = set()
        self._postponed: dict[Node, None] = {}
        self._waiting: list[tuple[int, int, Node]] = []
        nodes = self._source._sorted_nodes()
        self._infer_leaves()
        for node in nodes:
            if type(node._op) is not Constant and node not in self._records:
                self._infer_first(node)
        self._is_stale = False

    def _infer_leaves(self) -> None:
        for value, kind in zip(self._source.leaves, self._given or (), strict=True):
            self._records[value.node] = NodeResult((kind,), self._input_facts)

    def _infer_first(self, node: Node) -> None:
        self._infer(node)

    def _infer(self, node: Node, op: Op | None = None) -> None:
        """Infer a node whose inputs have their records."""
        op, session, records = op or node._op, self._session, self._records
        operands: list[ValueType | None] = []
        facts = NO_FACTS
        try:
            for value in node._operands:
                if value is None:
                    operands.append(None)
                elif type(source := value.node._op) is Constant:
                    operands.append(source.value.type)
                elif isinstance(record := records[value.node], Diagnostic):
                    return self._keep(node, record)
                else:
                    operands.append(record.types[value.index])
                    if record.facts is not facts:
                        facts = facts.merge(record.facts)
            if node in self._questions and self._still_holds(node, _Question(op, facts, operands)):
                return None
            symbols_before = session.symbol_count
            inferred = infer_op(op, operands, facts, [value._hint for value in node.outputs], session, self._depth)
        except OpgraphError as error:
            return self._keep(node, Diagnostic(node, error.with_traceback(None)))
        self._keep(node, inferred)
        if inferred.is_disputed:
            session.has_disputes = True
        if session.symbol_count != symbols_before or op.subgraphs or op.reads_hints:
            self._questions[node] = _Question(op, facts, operands)
        return None

    def _keep(self, node: Node, record: NodeResult | Diagnostic) -> None:
        if node in self._records:
            self._drop(node)
        self._records[node] = record
        if isinstance(record, Diagnostic):
            if record.node is node:
                self._faults[node] = record
        elif record.requirements:
            self._demanding[node] = None

    def _drop(self, node: Node) -> None:
        for table in self._records, self._faults, self._demanding, self._questions:
            table.pop(node, None)

    # Following edits. The graph calls the first five.

    def _invalidate(self, nodes: Iterable[Node]) -> None:
        """These nodes were added, changed, moved or removed."""
        for node in nodes:
            if node._owner is self.graph:
                self._queue(node)
            else:
                self._drop(node)
                self._dirty.discard(node)
                self._postponed.pop(node, None)

    def _postpone(self, nodes: Iterable[Node]) -> None:
        """A pass gave these nodes equal inputs of the same types. Only facts can differ, and the old ones are true."""
        self._postponed.update(dict.fromkeys(nodes))

    def _flush_postponed(self) -> None:
        postponed, self._postponed = self._postponed, {}
        self._invalidate(postponed)

    def _force_reinfer(self, node: Node) -> None:
        """The node's rule may answer otherwise, though its op and inputs are the same."""
        if node in self._questions:
            self._questions[node] = self._questions[node]._replace(op=Op())
        self._invalidate([node])

    def _invalidate_subgraph(self, holder: Node, graph: object, by_a_pass: bool) -> None:
        """A subgraph was edited. What a pass leaves of it still has the types that the holder knows."""
        if not any(body.graph is graph and not body._is_stale for body in _bodies(self._records.get(holder))):
            self._force_reinfer(holder)
        elif by_a_pass:
            self._postpone([holder])
        else:
            self._invalidate([holder])

    def _queue(self, node: Node) -> None:
        self._dirty.add(node)
        heapq.heappush(self._waiting, (node._order_index, next(self._ties), node))

    def _update(self, up_to: float = math.inf) -> None:
        if self._is_stale:
            self._infer_all()
        if self._postponed and up_to == math.inf:
            self._flush_postponed()
        waiting = self._waiting
        while waiting and waiting[0][0] <= up_to:
            rank, _, node = heapq.heappop(waiting)
            if node in self._dirty and rank == node._order_index:  # if it has moved, it is queued at its new rank too
                self._dirty.remove(node)
                try:
                    self._infer_again(node)
                except BaseException:
                    self._queue(node)
                    raise

    def _infer_again(self, node: Node) -> None:
        before, asked, session = self._records.get(node), self._questions.get(node), self._session
        symbols_before = session.symbol_count
        if type(node._op) is Constant:
            self._drop(node)
        elif node._order_index:  # a leaf changes only with the whole result
            self._infer(node)
        after = self._records.get(node)
        if isinstance(session, GraphSession):
            if session.symbol_count != symbols_before:
                session.is_exact = False
            if session.effects is not None and after is not before:
                if isinstance(after, Diagnostic) and after.node is node and not isinstance(before, Diagnostic):
                    session.effects.broken.append(after)
                if asked is not None:
                    session.effects.retyped.append((node, asked.operands))
        if not (isinstance(before, NodeResult) and isinstance(after, NodeResult) and before[:2] == after[:2]):
            for user in users_of(node):
                if user not in self._dirty and user._order_index < SINK_INDEX:
                    self._queue(user)

    def _still_holds(self, node: Node, question: _Question) -> bool:
        asked = self._questions[node]
        if asked.op is not question.op or asked[1:] != question[1:]:
            return False
        return all(body._is_as_reported() for body in _bodies(self._records[node]))

    def _is_as_reported(self) -> bool:
        if self._reported is None:
            return bool(self._all_diagnostics())
        return not self._all_diagnostics() and self._outcome() == self._reported


def _bodies(record: NodeResult | Diagnostic | None) -> list[Inference]:
    return [body for body in record.bodies if isinstance(body, Inference)] if isinstance(record, NodeResult) else []
