"""Helpers that the transforms share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opgraph import ops
from opgraph.arguments import wrong_kind_error
from opgraph.dims import Condition
from opgraph.errors import AdaptationError, EvaluationError, FormatError, GraphError, LimitError, OpgraphError
from opgraph.graph import Graph, Node, Value
from opgraph.graph.adoption import copy_node
from opgraph.graph.assumed import set_assumed
from opgraph.graph.editing.interface import name_anonymous_dims
from opgraph.graph.editing.rewriting import substitute
from opgraph.graph.inference.cache import working_types
from opgraph.graph.traversal import detached_nodes
from opgraph.passes import simplify
from opgraph.passes.inliner import with_functions_inlined
from opgraph.passes.pinning import nodes_with_misread_sizes
from opgraph.types.value_types import without_sizes

FUSION_PASSES = ("fuse-composites", "fuse-into-weights")
"""A transform that rebuilds a model simplifies it on the way, but without these passes."""

_OPSET_WITH_ALL_OPS = 13  # From this opset on, every node that masks and indices need can be written.


def refusal(node: Node, reason: str) -> OpgraphError:
    """Return an `AdaptationError` that names the node at which a transform cannot go on, for the caller to raise."""
    return node.attach_location(AdaptationError(reason))


def describe_dispute(node: Node) -> str | None:
    """Return the reason to refuse a node on which ONNX's spec and ONNX Runtime disagree, or None for any other."""
    result = None if node.graph is None else working_types(node.graph).result_for(node)
    if result is None or not result.is_disputed:
        return None
    return f"ONNX and its runtimes disagree on what it computes: {result.stated_doubts[-1].reason}"


def check_stateless(graph: Graph) -> None:
    """Raise an `AdaptationError` if a node keeps a state between runs, as OpenVINO's variables do."""
    for node in graph.nodes:
        if node.op.has_effects:
            raise refusal(node, "it keeps a state between runs, whose shape would have to change too")


def drop_declared_sizes(graph: Graph) -> None:
    """Forget the sizes in the graph's hints, which go out of date when the shapes of the inputs change.

    A hint is the type that the model's file declares for a value. It is removed, unless the op's shape rule reads it,
    as that of an unknown op does. Such a hint keeps its element type and its rank.
    """
    for subgraph in graph.walk():
        for node in subgraph.nodes:
            for value in node.outputs:
                if value.hint is not None:
                    value.hint = without_sizes(value.hint) if node.op.reads_hints else None


def working_copy(graph: Graph) -> Graph:
    """Return a copy to transform. Its functions are inlined, its anonymous input dims named, and its hints dropped."""
    copy = with_functions_inlined(graph)
    if copy is graph:
        copy = graph.clone()
    name_anonymous_dims(copy)
    drop_declared_sizes(copy)
    return copy


def assemble_model(
    old_model: Graph,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    assumed: Iterable[Condition],
    further_outputs: Mapping[str, Value] | None = None,
) -> Graph:
    """Return a simplified graph of new inputs and outputs, with the old model's name, opsets and output names.

    `further_outputs` are added after those that the old model has, under the given names.
    """
    further_outputs = further_outputs or {}
    # Each output gets an Identity to carry its name, as the new value may be an input or stand for several outputs.
    named_outputs: dict[Value, Value] = {}
    for old, new in zip(old_model.outputs, outputs):
        if old not in named_outputs:
            is_same_input = new in inputs and new.name == old.name
            named_outputs[old] = new if is_same_input else ops.Identity()(new)
    # The new nodes have inherited the old names, so those of the inputs and outputs must first be freed.
    reserved = {value.name for value in (*inputs, *old_model.outputs)}.union(further_outputs)
    for node in detached_nodes([*outputs, *further_outputs.values()]):
        for value in node.outputs:
            if value.name in reserved and value not in inputs:
                value.name = ""
    for old, new in named_outputs.items():
        new.name, new.source = old.name, old.source

    all_outputs = [named_outputs[old] for old in old_model.outputs]
    for name, value in further_outputs.items():
        all_outputs.append(ops.Identity()(value))
        all_outputs[-1].name = name

    try:
        graph = Graph(inputs, all_outputs, old_model.name)
    except GraphError as error:
        raise AdaptationError(f"a size that has no formula would be needed: {error}") from None
    graph.opsets = dict(old_model.opsets)
    set_assumed(graph, assumed)
    simplify(graph, skip=FUSION_PASSES)
    return graph


def correct_misread_sizes(graph: Graph) -> None:
    """Put a Reshape to the true sizes behind each node for which the `onnx` package infers wrong ones.

    The nodes that a transform adds hold true sizes, and a runtime refuses a model in which the wrong ones meet those.
    """
    opset = graph.target.opsets.get("", 1)
    misread = []
    for inference in graph.infer().with_nested():
        misread += nodes_with_misread_sizes(inference, opset)
    for node in misread:
        targets = [_static_reshape_target(value) for value in node.outputs]
        if all(any(target) for target in targets):  # A target that holds only zeros would state nothing.
            copy = copy_node(node, node.inputs)
            substitute(node.outputs, [ops.Reshape()(value, target) for value, target in zip(copy.outputs, targets)])


def _static_reshape_target(value: Value) -> list[int]:
    """Return a value's shape with 0 for each symbolic size, which tells a Reshape to copy that size from its input."""
    return [dim.value or 0 for dim in value.tensor_type.known_dims or ()]


def check_onnx_agrees(graph: Graph, title: str) -> None:
    """Raise an `AdaptationError` if the model's opset is too old for it, or `onnx`'s inference contradicts a shape.

    `title` is what the error calls the model, such as "the static model".
    """
    # Importing `onnx` takes long, and the other transforms do without it.
    from opgraph.formats.onnx.checking.api import problems_when_saved
    from opgraph.formats.onnx.checking.problems import ProblemKind

    try:
        problems = problems_when_saved(graph)
    except (FormatError, LimitError) as reason:
        opset = graph.opsets.get("", _OPSET_WITH_ALL_OPS)
        if isinstance(reason, FormatError) and opset < _OPSET_WITH_ALL_OPS:  # Before opset 9, there is no Where.
            advice = f"first convert the model, as with `opgraph convert --opset {_OPSET_WITH_ALL_OPS}`"
            raise AdaptationError(f"opset {opset} lacks ops that {title} needs; {advice}") from None
        return  # A model that ONNX cannot express may still be saved as IR.
    for problem in problems:
        if problem.is_fault and problem.kind in (ProblemKind.DECLARED_SHAPE, ProblemKind.INVALID_INPUTS):
            error = AdaptationError(f"ONNX Runtime would not load {title}: {problem}")
            error.node = next((node for node in graph.nodes if str(node) == problem.node), None)
            raise error


def in_output_order(returned: Sequence[Any] | Mapping[str, Any], names: Sequence[str], call: str) -> list[Any]:
    """Return what a caller's function has returned for one run of a model as a list, with an array for each output.

    Args:
        returned: The outputs, in order or by name.
        names: The names of the model's outputs.
        call: An example of a right call, for the error.
    """
    if isinstance(returned, Mapping):
        for name in names:
            if name not in returned:
                raise EvaluationError(f"output {name!r} is missing from the dict that the model returned")
        return [returned[name] for name in names]
    if hasattr(returned, "shape") or not isinstance(returned, Iterable):
        raise wrong_kind_error(returned, "the model's result", "a list or a dict of arrays", call)
    arrays = list(returned)
    if len(arrays) != len(names):
        raise EvaluationError(f"expected {len(names)} outputs from each run, found {len(arrays)}")
    return arrays
