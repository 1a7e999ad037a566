"""Evaluates a graph on the host."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opgraph.errors import EvaluationError, OpgraphError, UsageError, unknown_name_error
from opgraph.graph.array_methods import ArrayMethods
from opgraph.graph.execution.input_checks import InputChecker
from opgraph.graph.execution.kernels import run_kernel
from opgraph.graph.execution.result_checks import check_against_inference
from opgraph.graph.graph import Graph
from opgraph.graph.leaves import Constant
from opgraph.graph.node import Node, ancestors
from opgraph.graph.store import parameter_op
from opgraph.graph.value import Value, as_operand
from opgraph.types import OptionalType
from opgraph.types.tensor import Datum

# The values of the model's symbols while `evaluate` runs. Folding and inference run kernels too, but without them.
_input_sizes: contextvars.ContextVar[Mapping[str, int] | None] = contextvars.ContextVar("input_sizes", default=None)


def evaluate(
    graph: Graph, inputs: Mapping[str, object] | None = None, outputs: Iterable[str | Value] | None = None
) -> dict[str, Any]:
    """Run the graph on arrays given by input name. Returns the outputs by name, in order.

    `outputs` asks for other tensors. Only what they need is then run, and only the inputs that they need are required.
    """
    wanted = {value.name: value for value in graph.outputs} if outputs is None else _chosen(graph, outputs)
    needed = None if outputs is None else set(ancestors(value.node for value in wanted.values()))
    inputs = dict(inputs or {})
    names = [value.name for value in graph.inputs]
    for name in inputs.keys() - set(names):
        raise unknown_name_error("input", name, names)
    checker = InputChecker()
    arrays: list[Datum] = []
    for value in graph.inputs:
        op = parameter_op(value)
        if value.name in inputs:
            arrays.append(checker.admit(value.name, op.type, inputs[value.name]))
        elif op.default is not None or isinstance(op.type, OptionalType):
            arrays.append(op.default and op.default.numpy())
        elif needed is not None and value.node not in needed:
            arrays.append(None)
        else:
            raise EvaluationError(f"input {value.name!r} is missing; expected {op.type}")
    checker.check_formulas()
    with np.errstate(all="ignore"), _checking_shapes_at(checker.sizes):
        if needed is None:
            held = _run(graph, graph.cached(last_uses), arrays)
        else:
            held = _run(graph, _last_uses([node for node in graph.nodes if node in needed], wanted.values()), arrays)
    return {name: _detached(held[value], arrays) for name, value in wanted.items()}


@contextlib.contextmanager
def _checking_shapes_at(sizes: Mapping[str, int]) -> Iterator[None]:
    token = _input_sizes.set(sizes)
    try:
        yield
    finally:
        _input_sizes.reset(token)


def _check_users_op(node: Node, held: Mapping[Value | None, Datum]) -> None:
    """Hold the results of a user's op against the shapes that were inferred for them."""
    sizes = _input_sizes.get()
    if sizes is None:
        return
    try:
        inputs = [(value.local_type, held[value]) for value in node._operands if value is not None]
        outputs = [(value.local_type, held.get(value)) for value in node.outputs]
    except OpgraphError:
        return  # no shape was inferred, so none can be contradicted
    check_against_inference(inputs, outputs, sizes)


def _chosen(graph: Graph, outputs: Iterable[str | Value]) -> dict[str, Value]:
    chosen = {}
    for each in map(as_operand, [outputs] if isinstance(outputs, str | ArrayMethods) else outputs):
        value = graph._resolve(each)
        if value.node.graph is not graph:
            raise UsageError(f"{value.name!r} lies in a subgraph, which may run many times or never")
        chosen[each if isinstance(each, str) else value.name] = value
    return chosen


def _detached(result: Datum, inputs: list[Datum]) -> Datum:
    """The caller may write to a result without touching a weight or an input."""
    if isinstance(result, np.ndarray) and (
        not result.flags.writeable or any(isinstance(x, np.ndarray) and np.may_share_memory(result, x) for x in inputs)
    ):
        return result.copy()
    return result


def last_uses(graph: Graph) -> dict[Node, list[Value]]:
    """For each node, the values that nothing needs once it has run."""
    return _last_uses(graph.nodes, graph.outputs)


def _last_uses(nodes: Sequence[Node], kept: Iterable[Value]) -> dict[Node, list[Value]]:
    last: dict[Value, Node] = {}
    for node in nodes:
        for value in (*node._operands, *node.outputs):
            if value is not None:
                last[value] = node
    for value in kept:
        last.pop(value, None)
    freed: dict[Node, list[Value]] = {node: [] for node in nodes}
    for value, node in last.items():
        freed[node].append(value)
    return freed


def run_graph(graph: Graph, inputs: Sequence[Datum]) -> list[Any]:
    """Outputs from unchecked inputs and captures."""
    held = _run(graph, graph.cached(last_uses), inputs)
    return [held[value] for value in graph.outputs]


def _run(graph: Graph, steps: Mapping[Node, list[Value]], inputs: Sequence[Datum]) -> dict[Value | None, Datum]:
    held: dict[Value | None, Datum] = {None: None, **dict(zip(graph.leaves, inputs, strict=True))}
    for node, freed in steps.items():
        op = node._op
        if type(op) is Constant:
            held[node.outputs[0]] = op.value.numpy()
        else:
            try:
                held.update(zip(node.outputs, run_kernel(op, [held[x] for x in node._operands], len(node.outputs))))
                if not op.is_builtin:
                    _check_users_op(node, held)
            except OpgraphError as error:
                raise node.attach_location(error) from None
        for value in freed:
            held.pop(value, None)
    return held
