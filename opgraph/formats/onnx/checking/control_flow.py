"""The types that If, Loop, Scan and SequenceMap pass to their subgraphs, and those that they make of the results."""

from collections.abc import Mapping

from onnx import NodeProto, TensorProto

from opgraph.formats.onnx.checking.nodes import Objection, Types, Verdict, domain_of, refusal
from opgraph.formats.onnx.checking.problems import ProblemKind
from opgraph.formats.onnx.checking.runtime_types import RuntimeType, common_dims
from opgraph.formats.onnx.checking.structure import subgraphs_of
from opgraph.formats.onnx.schemas import NEWEST_OPSET

_FIRST_OPSET_OF_UNBATCHED_SCAN = 9


def _known_op(node: NodeProto, opsets: Mapping[str, int]) -> str:
    """Return the node's op type, or "" for an op of another domain and for the first version of Scan."""
    is_old_scan = node.op_type == "Scan" and opsets.get("", NEWEST_OPSET) < _FIRST_OPSET_OF_UNBATCHED_SCAN
    return "" if domain_of(node) or is_old_scan else node.op_type


def _shapeless(value_type: RuntimeType | None) -> RuntimeType | None:
    return None if value_type is None else value_type.with_dims(None)


def _state_count(scan: NodeProto) -> int:
    scanned = next(attribute.i for attribute in scan.attribute if attribute.name == "num_scan_inputs")
    return max(0, len(scan.input) - scanned)


def body_inputs(node: NodeProto, inputs: Types, opsets: Mapping[str, int]) -> Types | None:
    """Return the types that a node which fits its schema gives to its subgraphs, or None if they are not known."""
    match _known_op(node, opsets):
        case "If":
            return []
        case "Loop":  # The carried values may change their shapes.
            return [RuntimeType(TensorProto.INT64), inputs[1], *map(_shapeless, inputs[2:])]
        case "Scan":
            states = _state_count(node)
            axes = next((attribute.ints for attribute in node.attribute if attribute.name == "scan_input_axes"), ())
            slices = [_slice_type(given, axes[i] if i < len(axes) else 0) for i, given in enumerate(inputs[states:])]
            return [*inputs[:states], *slices]
        case "SequenceMap":
            return [None if given is None else RuntimeType(given.code) for given in inputs]
    return None


def _slice_type(whole: RuntimeType | None, axis: int) -> RuntimeType | None:
    if whole is None or whole.dims is None or not -len(whole.dims) <= axis < len(whole.dims):
        return _shapeless(whole)
    dims = list(whole.dims)
    del dims[axis]
    return whole.with_dims(tuple(dims))


def node_outputs(node: NodeProto, inputs: Types, results: Mapping[str, Types], opsets: Mapping[str, int]) -> Verdict:
    """Return the verdict on a node that fits its schema, given the output types of its subgraphs by attribute."""
    given = body_inputs(node, inputs, opsets)
    if given is None:
        return Verdict()
    result_count = len(node.output) + (node.op_type == "Loop")  # A Loop's body gives its condition first.
    for name, graph in subgraphs_of(node).items():
        initializers = {tensor.name for tensor in graph.initializer}
        required_count = sum(info.name not in initializers for info in graph.input)
        if len(given) not in (len(graph.input), required_count) or len(graph.output) != result_count:
            text = (
                f"its {name} has {required_count} inputs and {len(graph.output)} outputs, "
                f"but must have {len(given)} and {result_count}"
            )
            return refusal(ProblemKind.INVALID_NODE, text)
    match node.op_type:
        case "If":
            return _join_branches(results["then_branch"], results["else_branch"])
        case "Loop":
            return _carry(inputs[2:], results["body"][1:], first_input=2)
        case "Scan":
            return _carry(inputs[: _state_count(node)], results["body"], first_input=0)
    return Verdict([None if item is None else RuntimeType(item.code, None, ("seq",)) for item in results["body"]])


def _join_branches(then_types: Types, else_types: Types) -> Verdict:
    outputs: list[RuntimeType | None] = []
    objections = []
    for index, (first, second) in enumerate(zip(then_types, else_types)):
        if first is None or second is None:
            outputs.append(_shapeless(first or second))
        elif first.has_type_of(second):
            outputs.append(first.with_dims(common_dims(first.dims, second.dims)))
        else:
            outputs.append(None)
            text = f"output {index} is {first.name} in the then_branch, but {second.name} in the else_branch"
            objections.append(Objection(ProblemKind.MIXED_TYPES, text))
    return Verdict(outputs, objections)


def _carry(initial: Types, results: Types, first_input: int) -> Verdict:
    """Return the outputs of a loop, whose body must give each carried value back with the type that it had."""
    outputs = list(map(_shapeless, results))
    objections = []
    for index, (before, after) in enumerate(zip(initial, results)):
        # A body may take an optional value and give back a plain one.
        if before is not None and after is not None and before.code != after.code:
            outputs[index] = None
            text = f"{{}} is {before.name}, but the body gives it back as {after.name}"
            objections.append(Objection(ProblemKind.MIXED_TYPES, text, (first_input + index,)))
    return Verdict(outputs, objections)
