"""Runs the nodes of a graph on numpy arrays.

`Interpreter` is the one loop that does so. `evaluate` uses it to run a whole model for the user, and `run_graph` to run
the body of a Loop, an If or a decomposition. Other layers subclass it to run a few nodes on data of their own.

A *datum* is what a value holds at run time: an array, a list for a sequence, a dict for a map, or None for an absent
optional. A node's *operands* are its inputs, followed by the outer values that its subgraphs capture.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opgraph.arguments import check_list
from opgraph.errors import EvaluationError, OpgraphError, UsageError, unknown_name_error
from opgraph.graph.argument_checks import check_by_input, check_graph
from opgraph.graph.array_methods import ArrayMethods
from opgraph.graph.execution.input_checks import InputChecker
from opgraph.graph.execution.kernels import run_kernel
from opgraph.graph.execution.result_checks import check_against_inference
from opgraph.graph.graph import Graph
from opgraph.graph.leaves import Constant
from opgraph.graph.node import Node, parameter_op
from opgraph.graph.traversal import ancestors
from opgraph.graph.value import Value, as_operand
from opgraph.types import OptionalType
from opgraph.types.tensor import Datum

# The value of each symbolic input size, by name, while `evaluate` runs. It is a context variable so that it reaches
# subgraphs through their ops' kernels. It is None when folding or inference runs a graph.
_input_sizes: contextvars.ContextVar[Mapping[str, int] | None] = contextvars.ContextVar("input_sizes", default=None)

NodeRunner = Callable[[Node, Sequence[Datum]], Sequence[Datum]]
"""Takes a node and the data of its operands, and returns the data of its outputs."""

_node_runner: contextvars.ContextVar[NodeRunner | None] = contextvars.ContextVar("node_runner", default=None)


@contextlib.contextmanager
def running_nodes_with(runner: NodeRunner) -> Iterator[None]:
    """Have `evaluate` call `runner` in place of each node's kernel within this block, except for constants.

    Unlike a subclass of `Interpreter`, this reaches the nodes in subgraphs, and those in decompositions too.
    """
    token = _node_runner.set(runner)
    try:
        yield
    finally:
        _node_runner.reset(token)


class Interpreter:
    """Runs nodes one after another, and keeps the data of their outputs.

    As in `torch.fx.Interpreter`, each step is a method that a subclass may override:

        run                  loops over the nodes, and stores their results in `env`
        +-- run_node         computes the outputs of one node with its op's kernel
            +-- fetch_inputs looks up the data of the node's operands

    Args:
        inputs: The data of the values that the nodes read but do not compute.

    Attributes:
        env: The data of each value so far. The key None stands for an optional input that is left out.

    Example:
        >>> x = og.parameter("x", "float32", [2])
        >>> y = -x
        >>> Interpreter({x: np.array([1, 2], np.float32)}).run([y.node])[y]
        array([-1., -2.], dtype=float32)
    """

    def __init__(self, inputs: Mapping[Value, Datum] | None = None) -> None:
        self.env: dict[Value | None, Datum] = {None: None}
        if inputs is not None:
            self.env.update(inputs.items())

    def run(
        self, nodes: Iterable[Node], last_uses: Mapping[Node, Iterable[Value]] | None = None
    ) -> dict[Value | None, Datum]:
        """Run nodes that are in topological order, and return `env`.

        numpy's warnings are silenced, because overflow and division by zero are ordinary results in a model.

        Args:
            nodes: The nodes to run.
            last_uses: For each node, the values to drop from `env` once it has run. By default all are kept.
        """
        with np.errstate(all="ignore"):
            return self._run_nodes(nodes, last_uses)

    def _run_nodes(
        self, nodes: Iterable[Node], last_uses: Mapping[Node, Iterable[Value]] | None
    ) -> dict[Value | None, Datum]:
        env = self.env
        for node in nodes:
            env.update(zip(node.outputs, self.run_node(node)))
            if last_uses is not None:
                for value in last_uses[node]:
                    env.pop(value, None)
        return env

    def run_node(self, node: Node) -> Sequence[Datum]:
        """Compute the node's outputs, and return one datum for each."""
        return run_kernel(node._op, self.fetch_inputs(node), len(node.outputs))

    def fetch_inputs(self, node: Node) -> list[Datum]:
        """Return the data of the node's inputs, followed by that of the values that its subgraphs capture."""
        return [*map(self.env.__getitem__, node._operands)]


class _GraphInterpreter(Interpreter):
    """Runs a model or a subgraph. It names the node in any error, and checks the results of custom ops."""

    def __init__(self, graph: Graph, inputs: Sequence[Datum]) -> None:
        # The graph's `leaves` are its inputs, followed by a placeholder for each outer value that it captures.
        self.env = dict(zip(graph.leaves, inputs, strict=True))
        self.env[None] = None
        self._runner = _node_runner.get()

    def run_node(self, node: Node) -> Sequence[Datum]:
        op = node._op
        if type(op) is Constant:
            return (op.value.numpy(),)
        try:
            inputs = self.fetch_inputs(node)
            results = run_kernel(op, inputs, len(node.outputs)) if self._runner is None else self._runner(node, inputs)
            if not op.is_builtin:
                self._check_custom_op(node, results)
        except OpgraphError as error:
            raise node.attach_location(error) from None
        return results

    def _check_custom_op(self, node: Node, results: Sequence[Datum]) -> None:
        """Raise `KernelError` if the results contradict the symbolic shapes that were inferred for the node."""
        sizes = _input_sizes.get()
        if sizes is None:
            return
        result_of = dict(zip(node.outputs, results))
        try:
            inputs = [(value.local_type, self.env[value]) for value in node._operands if value is not None]
            outputs = [(value.local_type, result_of.get(value)) for value in node.outputs]
        except OpgraphError:
            return  # No shape was inferred, so none can be contradicted.
        check_against_inference(inputs, outputs, sizes)


def run_graph(graph: Graph, inputs: Sequence[Datum]) -> list[Any]:
    """Run a subgraph from within a kernel, and return its outputs.

    `inputs` has the data of the graph's inputs, then that of the values that it captures. It is not checked.
    """
    drop_after = graph.cached(last_uses)  # This is `last_uses(graph)`, whose keys are the nodes in order.
    # Whoever runs the kernel has silenced numpy's warnings, and a Loop should not pay for that again in every trip.
    env = _GraphInterpreter(graph, inputs)._run_nodes(nodes=drop_after, last_uses=drop_after)
    return [env[value] for value in graph.outputs]


def evaluate(
    graph: Graph, inputs: Mapping[str, object] | None = None, outputs: Iterable[str | Value] | None = None
) -> dict[str, Any]:
    """Run a graph on the host with numpy.

    Args:
        graph: The graph to run.
        inputs: An array, or nested lists of numbers, for each input by name. A sequence is a list of arrays, and a map
            is a dict. An input that has a default, or is of an optional type, may be left out.
        outputs: Other tensors to compute in place of the graph's outputs, as names or values. Only the nodes that they
            depend on are then run, and only the inputs that they depend on are required.

    Returns:
        The outputs by name, in order. Writing to one of these arrays changes no input and no weight.

    Raises:
        EvaluationError: If an input is missing or does not have its declared type, or if a node fails.
        KernelError: If the result of a custom op contradicts its shape rule.
        UsageError: If one of `outputs` lies in a subgraph.

    Example:
        >>> x = og.parameter("x", "float32", ["N"])
        >>> graph = og.Graph([x], [ops.Relu()(x)])
        >>> (y,) = og.evaluate(graph, {"x": [-1.0, 2.0]}).values()
        >>> y
        array([0., 2.], dtype=float32)
    """
    check_graph(graph, "og.evaluate(GRAPH, inputs)")
    if inputs is not None:
        check_by_input(inputs, graph.inputs, "inputs", "array", "og.evaluate(graph, DICT)")
    if outputs is None:
        requested = {value.name: value for value in graph.outputs}
        needed = None
    else:
        requested = _resolve_outputs(graph, outputs)
        needed = set(ancestors(value.node for value in requested.values()))
    input_data, sizes = _prepare_inputs(graph, dict(inputs or {}), needed)
    if needed is None:
        drop_after = graph.cached(last_uses)
    else:
        drop_after = _last_uses_among([node for node in graph.nodes if node in needed], requested.values())
    token = _input_sizes.set(sizes)  # Custom ops are checked against their inferred shapes at these sizes.
    try:
        env = _GraphInterpreter(graph, input_data).run(nodes=drop_after, last_uses=drop_after)
    finally:
        _input_sizes.reset(token)
    input_owners = {id(_memory_owner(x)) for x in input_data if isinstance(x, np.ndarray)}
    return {name: _copy_if_shared(env[value], input_data, input_owners) for name, value in requested.items()}


def _resolve_outputs(graph: Graph, outputs: Iterable[str | Value]) -> dict[str, Value]:
    """Return the values that the caller of `evaluate` asks for, under the names that the results will have."""
    # `ArrayMethods` covers a `Value`, and the result of `a == b`, which `as_operand` turns into a `Value`.
    if isinstance(outputs, str | ArrayMethods):
        outputs = [outputs]  # A single name or value was passed without a list.
    resolved = {}
    call = "og.evaluate(graph, inputs, outputs=[name])"
    for output in map(
        as_operand, check_list(outputs, str | ArrayMethods, "outputs", "a list of names or values", call)
    ):
        value = graph._resolve(output)
        if value.node.graph is not graph:
            raise UsageError(f"{value.name!r} lies in a subgraph, which may run many times or never")
        resolved[output if isinstance(output, str) else value.name] = value
    return resolved


def _prepare_inputs(
    graph: Graph, inputs: Mapping[str, object], needed: set[Node] | None
) -> tuple[list[Datum], dict[str, int]]:
    """Check the caller's inputs. Return a datum for each input of the graph, and the value of each symbolic size.

    `needed` holds the nodes that will run, or is None if all will.
    """
    names = [value.name for value in graph.inputs]
    unknown_names = inputs.keys() - set(names)
    if unknown_names:
        raise unknown_name_error("input", unknown_names.pop(), names)
    checker = InputChecker()
    data: list[Datum] = []
    for name, value in zip(names, graph.inputs):
        op = parameter_op(value)
        if name in inputs:
            data.append(checker.check_input(name, op.type, inputs[name]))
        elif op.default is not None:
            data.append(op.default.numpy())
        elif isinstance(op.type, OptionalType) or (needed is not None and value.node not in needed):
            data.append(None)
        else:
            raise EvaluationError(f"input {name!r} is missing; expected {op.type}")
    checker.check_formulas()  # A dim such as `2*N` can be checked only once all inputs have been seen.
    checker.check_assumed(graph.assumed)
    return data, checker.sizes


def _copy_if_shared(result: Datum, inputs: list[Datum], input_owners: set[int]) -> Datum:
    """Copy an array that is a weight or a view of an input, so that the caller may write to it.

    `input_owners` has the id of each input's `_memory_owner`.
    """
    if not isinstance(result, np.ndarray):
        return result
    if not result.flags.writeable:
        return result.copy()
    owner = _memory_owner(result)
    if owner.flags.owndata and id(owner) not in input_owners:
        return result  # A kernel has allocated this memory, so it need not be compared with each input's.
    is_shared = any(isinstance(x, np.ndarray) and np.may_share_memory(result, x) for x in inputs)
    return result.copy() if is_shared else result


def _memory_owner(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array that this one is a view of, or else the array itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def last_uses(graph: Graph) -> dict[Node, list[Value]]:
    """Map each node, in the order in which they run, to the values that nothing needs once it has run."""
    return _last_uses_among(graph.nodes, graph.outputs)


def _last_uses_among(nodes: Sequence[Node], outputs: Iterable[Value]) -> dict[Node, list[Value]]:
    """Map each of these nodes to the values that no later one reads. The `outputs` are left out, so they are kept."""
    last_node: dict[Value, Node] = {}
    for node in nodes:
        for value in (*node._operands, *node.outputs):
            if value is not None:
                last_node[value] = node
    for value in outputs:
        last_node.pop(value, None)
    unneeded: dict[Node, list[Value]] = {node: [] for node in nodes}
    for value, node in last_node.items():
        unneeded[node].append(value)
    return unneeded
