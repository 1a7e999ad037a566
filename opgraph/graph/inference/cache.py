"""The results of inference that a graph keeps, and the choice of which one answers a question about a value.

A top-level graph keeps up to two results: one that trusts *hints* (the types that its file declares), and one that
does not. A subgraph normally keeps none, because its parent node's shape rule infers it at the types of that node's
inputs, and the result is nested in the outer graph's. The outermost graph of such a chain is its *root*.

Results are incremental. An edit only tells them which nodes it touched, and they infer those again on the next read.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from opgraph.dims import Condition, Dim
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.facts import NO_FACTS
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.limits import image_sides, use_rewrite_limits
from opgraph.graph.inference.model import ModelInference
from opgraph.graph.inference.places import depends_on_data
from opgraph.graph.inference.refinement import Refinement
from opgraph.graph.inference.session import NodeResult, Session
from opgraph.graph.inference.stable_names import Reference
from opgraph.graph.names import Namer
from opgraph.graph.node import Node
from opgraph.graph.traversal import ancestors
from opgraph.graph.value import Value
from opgraph.types import ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, dims_in, inner_tensor_type, with_narrowed_dims

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph


class InferenceCache:
    """The part of a `Graph` that finds, creates and invalidates its results of inference."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.models: dict[bool, ModelInference] = {}
        """The results of inferring this graph from its declared inputs, keyed by whether they trust hints."""
        self.watchers: weakref.WeakSet[Inference] = weakref.WeakSet()
        """Every result for this graph that is still in use anywhere, and so must be told of edits."""
        self.reference: Reference | None = None
        """The model whose names the data-dependent sizes take, if `keep_size_names` has set one."""
        # Nodes that are in no graph, but whose types were inferred from this graph's. The namer numbers their symbols.
        self._detached_users: weakref.WeakSet[Node] | None = None
        self._detached_namer = Namer(mark="n")
        # While passes run on a top-level graph, `model` has one answer. It is kept here, as they read many types.
        self._model_in_rewrite: ModelInference | None = None

    # Finding a result.

    def _outer(self) -> InferenceCache | None:
        """Return the cache of the enclosing graph, if this is a subgraph that its parent node's rule infers."""
        parent_node = self.graph._parent_node
        if parent_node is None or not parent_node._op.infers_subgraphs or parent_node._owner is None:
            return None
        return parent_node._owner._inference_cache

    def root(self) -> InferenceCache:
        """Return the cache of the outermost graph whose inference includes this graph."""
        cache = self
        while cache.graph._parent_node is not None:
            outer = cache._outer()
            if outer is None:
                break
            cache = outer
        return cache

    def model(self, hints: bool = True) -> ModelInference:
        """Return the result of inferring this graph by itself, from its declared inputs, creating it if necessary."""
        trusts_hints = self.graph._has_hints and hints and not self.graph._is_being_rewritten
        model = self.models.get(trusts_hints)
        # A report may assume more about sizes than a rewrite may, so a result made for one may not suit the other.
        if model is not None and not model.try_switch_limits():
            self.invalidate_detached_users()
            model = None
        if model is None:
            model = self.models[trusts_hints] = ModelInference(self.graph, trusts_hints)
        if self.graph._is_being_rewritten and self.graph._parent_node is None:
            self._model_in_rewrite = model
        return model

    def current(self, model: ModelInference | None = None, even_if_failed: bool = False) -> Inference | None:
        """Return the result that holds this graph's types.

        Args:
            model: The root's result in which to look. By default, this is the one that the root keeps.
            even_if_failed: Whether to return the result for a subgraph that has an error.

        Returns:
            The result, or None for a subgraph that never runs or, unless `even_if_failed`, that fails if it runs.
        """
        parent_node = self.graph._parent_node
        outer = None if parent_node is None else self._outer()
        if parent_node is None or outer is None:
            return model or self.model()
        outer_result = outer.current(model, even_if_failed)
        if outer_result is None:
            return None
        if even_if_failed:
            return outer_result._body_even_if_failed(parent_node, self.graph)
        return outer_result.body(parent_node, self.graph)

    def infer(self, hints: bool) -> Inference:
        """Implement `Graph.infer`: bring the root's result up to date, raise its first error, and return this part."""
        root = self.root()
        model = root.model(hints)
        root._settle(model)
        model.check()
        return self.current(model) or self.model(hints)

    def _settle(self, model: ModelInference) -> None:
        """Make one of this graph's results identical to what inference from scratch would give."""
        namer_before = model._session.namer
        model.canonicalize()
        has_new_symbols = model._session.namer is not namer_before
        if has_new_symbols and model is self.model():
            self.invalidate_detached_users()

    # Answering for nodes and values.

    def node_result(self, node: Node) -> NodeResult:
        """Return what inference knows of a node. In a subgraph that has no result, its types are unknown."""
        if self._model_in_rewrite is not None:
            return self._model_in_rewrite.result_for(node)
        result = self.model() if self.graph._parent_node is None else self.current()
        if result is None:
            return NodeResult((UNKNOWN_TYPE,) * len(node.outputs), NO_FACTS)
        return result.result_for(node)

    def settle_names(self, sizes: Iterable[Dim | Condition]) -> None:
        """If these sizes mention data-dependent symbols, give those the names that they would be saved with.

        Such symbols are numbered across the whole model, so an edit elsewhere can change their names.
        """
        root = self.root()
        if not root.graph._is_being_rewritten and any(map(_mentions_data_symbol, sizes)):
            root._settle(root.model())

    def reported_type(self, value: Value, result: NodeResult) -> ValueType:
        """Implement `Value.type`, given the result for the value's node.

        The formulas are simplified under the conditions of the whole model. The bounds use only those upstream, so that
        an input keeps the interval that it was declared with.
        """
        local_type = result.types[value.index]
        if is_fully_simplified(local_type):
            return with_narrowed_dims(local_type, result.facts)
        if _has_data_symbols(local_type):
            self.settle_names(dims_in(local_type))
            result = self.node_result(value.node)  # Settling may have renamed symbols.
            local_type = result.types[value.index]
        root_graph = self.root().graph
        if root_graph._is_being_rewritten or self.current() is None:
            return with_narrowed_dims(local_type, result.facts)
        return with_narrowed_dims(refinement_of(root_graph).type(value, self.current), result.facts, local_type)

    def breaks_assumption(self, value: Value, sizes: Mapping[str, int]) -> bool:
        """Return whether these sizes exceed a limit that inference may have assumed for a value's type."""
        return self.current() is not None and refinement_of(self.graph).breaks_assumption(value, self.current, sizes)

    def conditions(self, node: Node) -> list[Condition]:
        """Implement `Node.conditions`."""
        self.settle_names(self.node_result(node).conditions)
        return self.node_result(node).conditions  # This is read again, as settling may have renamed symbols.

    def check_from(self, node: Node) -> None:
        """Raise the first error at a node or downstream of it, in this graph and then in each enclosing one."""
        start, cache = node, self
        while True:
            result = cache.current(even_if_failed=True)
            if result is not None:
                result.result_for(start)  # This raises if the node or one upstream has an error.
                for diagnostic in result._all_diagnostics():
                    if start in ancestors([diagnostic.node]):
                        raise diagnostic.error()
            parent_node, outer = cache.graph._parent_node, cache._outer()
            if parent_node is None or outer is None:
                return
            start, cache = parent_node, outer

    # Invalidation.

    def invalidate_all(self) -> None:
        """Have every type in the graph inferred from scratch when it is next needed."""
        for result in self.watchers:
            result._is_stale = True

    def add_detached_user(self, node: Node) -> Session:
        """Note that a node outside any graph relies on this graph's types, and return a session to infer it in."""
        root = self.root()
        if root._detached_users is None:
            root._detached_users = weakref.WeakSet()
        root._detached_users.add(node)
        session = root.model()._session
        return Session(root._detached_namer, session.symbols, session.trusts_hints, session.memo, session.limits)

    def invalidate_detached_users(self) -> None:
        """Drop the types of the nodes outside any graph that relied on this graph's types."""
        users, self._detached_users = self._detached_users, None
        if users is not None:
            self._detached_namer = Namer(mark="n")
            for node in users:
                if node._owner is None:
                    node._invalidate_types()


@lru_cache(1024)
def is_fully_simplified(value_type: ValueType) -> bool:
    """Return whether a type has a known rank and dims that no condition could make simpler."""
    return inner_tensor_type(value_type).known_dims is not None and all(map(_is_polynomial, dims_in(value_type)))


def _is_polynomial(dim: Dim) -> bool:
    """Return whether a dim is a sum of products of the inputs' sizes."""
    return all(isinstance(atom, Symbol) and atom.origin is Origin.INPUT for atoms in dim.terms for atom in atoms)


@lru_cache(1024)
def _has_data_symbols(value_type: ValueType) -> bool:
    return any(map(_mentions_data_symbol, dims_in(value_type)))


def _mentions_data_symbol(size: Dim | Condition) -> bool:
    return any(map(depends_on_data, size.variables))


def keep_size_names(graph: Graph, load: Callable[[], Graph], is_changed: bool) -> None:
    """Have a model's data-dependent sizes keep the names that they have as its file declares it.

    Args:
        graph: The model. Its inputs may have been given other shapes, or values, but its nodes must be the file's.
        load: Returns the model as its file declares it. It is called only if there are data-dependent sizes.
        is_changed: Whether `graph` differs from what `load` returns.
    """
    cache = graph._inference_cache
    cache.reference = Reference(graph, load, is_changed)
    if any(model._session.symbol_count for model in cache.models.values()):
        cache.invalidate_all()


def refinement_of(graph: Graph, hints: bool = True) -> Refinement:
    """Return the `Refinement` of the model that this graph is part of, which has that model's solved conditions."""
    root = graph._inference_cache.root()
    model = root.model(hints)
    refinements = root.graph.cached(_refinement_table)
    key = model, model._session.namer  # Inference from scratch keeps the model object, but makes a new namer.
    if key not in refinements:
        refinements[key] = Refinement(model)
    return refinements[key]


def type_without_hints(graph: Graph, value: Value) -> ValueType:
    """Do as `Value.type` for a value of this graph, but without any help from the types that the file declares."""
    return refinement_of(graph, hints=False).type(value, graph._inference_cache.current)


def _refinement_table(graph: Graph) -> dict[object, Refinement]:
    """Return an empty table, which `Graph.cached` keeps until the next edit."""
    return {}


def working_types(graph: Graph) -> Inference:
    """Return a graph's types as they stand within `rewriting`. `Graph.infer` would first update all of them."""
    cache = graph._inference_cache
    return cache.current() or cache.model()


def rewrite_limits(graph: Graph) -> contextlib.AbstractContextManager[None]:
    """Return a context in which inference assumes only what a rewrite of this graph may rely on.

    A size that passes through float32 or int32 then keeps its formula only if it is a side of an image or a volume, or
    is otherwise known to be small enough. This applies to every graph and node that is inferred within the context.
    """
    input_types = graph._inference_cache.root().graph._input_types()
    return use_rewrite_limits(image_sides(input_types.values()))


@contextlib.contextmanager
def rewriting(graph: Graph) -> Iterator[bool]:
    """Make a graph's values show only the types that a rewrite may rely on, while a pass runs.

    These types use no hints, are not simplified under the whole model's conditions, and are inferred under
    `rewrite_limits`. They may rely on the requirements of a node that has since been removed, since those still hold
    for every input that the original graph accepted.

    Yields:
        Whether this is the outermost such context for the model.
    """
    root = graph._inference_cache.root().graph
    if root._is_being_rewritten:
        yield False
        return
    root._is_being_rewritten = True
    root._inference_cache.models.pop(True, None)  # This is the result that trusts hints.
    root._inference_cache.invalidate_detached_users()
    try:
        with rewrite_limits(root):
            yield True
    finally:
        root._is_being_rewritten = False
        root._inference_cache._model_in_rewrite = None
        for result in root._inference_cache.watchers:
            result._flush_postponed()
        root._inference_cache.invalidate_detached_users()
