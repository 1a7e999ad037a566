"""What the built-in passes share."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..dims import NO_FACTS, Facts
from ..graph import Constant, Edits, Graph, Value, discard, redirect
from ..ops import Opaque
from ..types import UNKNOWN_TYPE, Tensor, TensorType
from ._manager import Pass

DEFAULT_OPSET = 22  # the first at which `onnx`'s own inference agrees with runtimes on `ceil_mode`


@contextlib.contextmanager
def distrusting_hints(graph: Graph) -> Iterator[None]:
    """Hide the shapes that a file declares behind unknown ops: they may be stale, and a rewrite must not use them."""
    nodes = [node for inner in graph._walk() for node in inner.nodes if isinstance(node._op, Opaque)]
    hints = {
        v: v._hint
        for node in nodes
        for v in node.outputs
        if isinstance(v._hint, TensorType) and v._hint.known_dims is not None
    }

    def declare(hidden: bool) -> None:
        for value, hint in hints.items():
            value._hint = hint.like(None) if hidden else hint
        if hints:
            Edits.note()

    declare(hidden=True)
    try:
        yield
    finally:
        declare(hidden=False)


class Scope:
    """One graph or subgraph, with what holds whenever it runs."""

    def __init__(self, graph: Graph, opset: int, outer: Facts) -> None:
        self.graph, self.opset = graph, opset
        self.facts = outer
        for value in graph.outputs:
            self.facts = self.facts.merge(value._facts)
        self.changed = False

    def replace(self, old: Value, new: Value) -> None:
        """Swap in an equal value. The types downstream stay true, so they are left as they are."""
        if not new._uses and not new._name and type(new.node._op) is not Constant:
            new._type, new._facts = old._type, old._facts
            new.node.name = new.node.name or old.node.name
        redirect(self.graph, old, new)
        discard([old.node])
        self.changed = True


class ScopedPass(Pass):
    """Works on the graph and on each subgraph, with types inferred."""

    _shares_types = False  # set within `simplify`, which infers once a round

    def run(self, graph: Graph) -> bool:
        if self._shares_types:
            return self._run_scopes(graph)
        with distrusting_hints(graph):
            graph._infer()
            return self._run_scopes(graph)

    def _run_scopes(self, graph: Graph) -> bool:
        pending, changed = [(graph, NO_FACTS)], False
        while pending:
            inner, facts = pending.pop()
            scope = Scope(inner, getattr(graph._source, "opset", DEFAULT_OPSET), facts)
            self._run(scope)
            changed |= scope.changed
            for node in inner.nodes:
                for subgraph in node._op.subgraphs:
                    if not hasattr(node._op, "graphs") and not _never_runs(subgraph):
                        pending.append((subgraph, scope.facts))
        return changed

    def _run(self, scope: Scope) -> None:
        raise NotImplementedError


def _never_runs(graph: Graph) -> bool:
    return any(type(node._op) is Constant and node.outputs[0]._type is UNKNOWN_TYPE for node in graph.nodes)


def tensor_of(value: Value | None) -> Tensor | None:
    op = value and value.node._op
    return op.value if type(op) is Constant else None


def dims_of(value: Value) -> Any:
    """The dims that rewrites may rely on; None for unknown rank, or for what is no tensor."""
    return getattr(value._type, "known_dims", None)


def used_once(value: Value) -> bool:
    return len(value._uses) == 1
