"""Which result of inference answers for a graph's values."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from opgraph.dims import Condition, Dim
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.limits import image_sides, use_rewrite_limits
from opgraph.graph.inference.model import ModelInference, depends_on_data
from opgraph.graph.inference.refinement import Refinement
from opgraph.graph.inference.session import NodeResult, Session
from opgraph.graph.node import Node, ancestors
from opgraph.graph.store import Store
from opgraph.graph.value import Value
from opgraph.types import ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, dims_in, inner_tensor_type


class TypedStore(Store):
    """A subgraph in a graph has the types that its node gives it. Any other graph is inferred by itself."""

    def infer(self, *, hints: bool = True) -> Inference:
        """The types of all values, or the first fault. Without `hints`, shapes that a file declares are not used."""
        root = self._root()
        result = root._model(hints)
        root._settle(result)
        result.check()
        return self._result(result) or self._model(hints)

    def _typed_by(self) -> TypedStore | None:
        holder = self._parent_node
        return self.parent if holder is not None and holder._op.infers_subgraphs else None

    def _root(self) -> TypedStore:
        graph = self
        while graph._parent_node is not None and (outer := graph._typed_by()) is not None:
            graph = outer
        return graph

    def _model(self, hints: bool = True) -> ModelInference:
        trusting = self._has_hints and hints and not self._is_being_rewritten
        result = self._results.get(trusting)
        if result is not None and not result.try_switch_limits():
            self._dismiss_onlookers()
            result = None
        if result is None:
            result = self._results[trusting] = ModelInference(self, trusting)
        return result

    def _result(self, model: ModelInference | None = None, even_if_faulty: bool = False) -> Inference | None:
        if self._parent_node is None or (outer := self._typed_by()) is None:
            return model or self._model()
        if (result := outer._result(model, even_if_faulty)) is None:
            return None
        return (
            result._body_even_if_failed(self._parent_node, self)
            if even_if_faulty
            else result.body(self._parent_node, self)
        )

    def _settle(self, result: ModelInference) -> None:
        before = result._session.namer
        result.canonicalize()
        if result._session.namer is not before and result is self._model():  # its symbols are new
            self._dismiss_onlookers()

    def _infer_inside(self, inputs: Sequence[ValueType], facts: Facts, session: Session, depth: int) -> Inference:
        return Inference(self, inputs, facts, session, depth)

    def _inferred(self, node: Node) -> NodeResult:
        result = self._model() if self._parent_node is None else self._result()
        return NodeResult((UNKNOWN_TYPE,) * len(node.outputs), NO_FACTS) if result is None else result.result_for(node)

    def _settle_names(self, sizes: Iterable[Dim | Condition]) -> None:
        """If these speak of data-dependent symbols, see to it that those have the names that they are saved with."""
        root = self._root()
        if not root._is_being_rewritten and any(map(_has_data_symbol, sizes)):
            root._settle(root._model())

    def _reported_type(self, value: Value, kind: ValueType) -> ValueType:
        if _is_plain(kind):
            return kind
        if _has_data_symbols(kind):
            self._settle_names(dims_in(kind))
        root = self._root()
        if root._is_being_rewritten or self._result() is None:
            return value.local_type
        return solution_of(root).type(value, self._result)

    def _is_exceeded(self, value: Value, sizes: Mapping[str, int]) -> bool:
        return self._result() is not None and solution_of(self).is_exceeded(value, self._result, sizes)

    def _conditions(self, node: Node) -> list[Condition]:
        self._settle_names(self._inferred(node).conditions)
        return self._inferred(node).conditions

    def _check_from(self, node: Node) -> None:
        start, graph = node, self
        while True:
            if (result := graph._result(even_if_faulty=True)) is not None:
                result.result_for(start)
                for fault in result._all_diagnostics():
                    if start in ancestors([fault.node]):
                        raise fault.error()
            if graph._parent_node is None or (outer := graph._typed_by()) is None:
                return
            start, graph = graph._parent_node, outer

    def _hint_changed(self, node: Node) -> None:
        for result in self._watchers:
            result._force_reinfer(node)
        self._touched.append(self._sink)  # an output's hint may name a size
        self._publish()

    def _show_to(self, node: Node) -> Session:
        """Let a loose node build on our types until the next edit."""
        root = self._root()
        if root._onlookers is None:
            root._onlookers = weakref.WeakSet()
        root._onlookers.add(node)
        ours = root._model()._session
        return Session(root._loose_namer, ours.symbols, ours.trusts_hints, ours.memo, ours.limits)


def solution_of(graph: TypedStore, hints: bool = True) -> Refinement:
    """What holds whenever the model that this graph is part of runs."""
    graph = graph._root()
    model, kept = graph._model(hints), graph.cached(_no_solutions)
    key = model, model._session.namer  # which is new if the model has been inferred from scratch
    if key not in kept:
        kept[key] = Refinement(model)
    return kept[key]


def _no_solutions(graph: Store) -> dict[object, Refinement]:
    return {}


@lru_cache(1024)
def _is_plain(kind: ValueType) -> bool:
    return inner_tensor_type(kind).known_dims is not None and all(map(_is_polynomial, dims_in(kind)))


@lru_cache(1024)
def _has_data_symbols(kind: ValueType) -> bool:
    return any(map(_has_data_symbol, dims_in(kind)))


def _is_polynomial(dim: Dim) -> bool:
    """Whether it is a sum of products of the inputs' sizes, which no fact makes plainer."""
    return all(isinstance(atom, Symbol) and atom.origin is Origin.INPUT for atoms in dim.terms for atom in atoms)


def _has_data_symbol(size: Dim | Condition) -> bool:
    return any(map(depends_on_data, size.variables))


def working_types(graph: TypedStore) -> Inference:
    """Within `rewriting`, the types as they stand. `Graph.infer` would first bring them all up to date."""
    return graph._result() or graph._model()


def rewrite_limits(graph: TypedStore) -> contextlib.AbstractContextManager[None]:
    """Within this block, inference assumes only what a rewrite of the graph may rest on.

    A size that passes through float32 or int32 keeps its formula if it is a side of an image or a volume, or is
    otherwise known to be small enough. This goes for every graph and loose node that is inferred within the block.
    """
    return use_rewrite_limits(image_sides(graph._root()._input_types().values()))


@contextlib.contextmanager
def rewriting(graph: TypedStore) -> Iterator[bool]:
    """While a pass runs, values show only the types that a rewrite may rest on: no hints, and nothing refined.

    They are inferred under `rewrite_limits`. They may rest on what a node that has been removed used to require, which
    still holds for every input that the graph accepted. Says whether this is the outermost such block.
    """
    root = graph._root()
    if root._is_being_rewritten:
        yield False
        return
    root._is_being_rewritten = True
    root._results.pop(True, None)
    root._dismiss_onlookers()
    try:
        with rewrite_limits(root):
            yield True
    finally:
        root._is_being_rewritten = False
        for result in root._watchers:
            result._flush_postponed()
        root._dismiss_onlookers()
