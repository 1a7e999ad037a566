"""Chooses the opset, and fits the graph to it."""

import operator

from opgraph.conversion.legalizer import can_legalize, legalize
from opgraph.conversion.target import IllegalNodesError
from opgraph.errors import FormatError, UsageError
from opgraph.formats.onnx.reading.functions import ForeignNode, FunctionCall
from opgraph.formats.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET
from opgraph.formats.onnx.sources import NodeSource, read_opsets, source_model
from opgraph.formats.onnx.writing.runtime_workarounds import LAST_OPSET_WITH_KERNELS, OPS_WITHOUT_LATER_KERNELS
from opgraph.formats.onnx.writing.target import OpsetTarget
from opgraph.graph import Graph, Node
from opgraph.graph.graph import DEFAULT_OPSET, has_inherited_opset
from opgraph.passes.inliner import with_functions_inlined

_OLDEST_TARGET = 9  # before it there is no Where, no ConstantOfShape, and no constant of integers


def check_opset(opset: int) -> int:
    is_integer = hasattr(opset, "__index__") and not isinstance(opset, bool)
    if not is_integer or not _OLDEST_TARGET <= opset <= NEWEST_OPSET:
        raise UsageError(f"the opset must be from {_OLDEST_TARGET} to {NEWEST_OPSET}, found {opset!r}")
    return operator.index(opset)


def convert_to_opset(graph: Graph, opset: int) -> Graph:
    """The graph, or a copy of it, in which every node is valid at an opset that the user has asked for."""
    fitted = _fitted(graph, opset, strict=True)
    if fitted.opsets.get("") != opset:
        fitted = fitted.clone() if fitted is graph else fitted
        fitted.opsets[""] = opset
    return fitted


def prepare_for_export(graph: Graph, wanted: int | None) -> tuple[Graph, int]:
    """The graph, or a copy of it with only ONNX's ops, and the opset to write it at."""
    if wanted is not None:
        return _fitted(graph, wanted, strict=True), wanted
    model, opset = source_model(graph), graph.opsets.get("", 1)
    if opset == DEFAULT_OPSET and model is None:
        return _at_nearest_opset(graph, _usual_opset(graph))
    if has_inherited_opset(graph):
        return _at_nearest_opset(graph, opset)
    is_changed = model is None or read_opsets(model.opset_import).get("", 1) != opset
    if is_changed and not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise FormatError(f"the opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, found {opset}")
    return _fitted(graph, opset, strict=False), opset


def _fitted(graph: Graph, opset: int, strict: bool) -> Graph:
    try:
        return _legalised(graph, opset, strict)
    except IllegalNodesError as error:

        def advice(nodes: list[Node]) -> str:
            other = _nearest_for(nodes, opset)
            return "" if other is None else f"; opset {other} would do"

        raise error.to_format_error(f"the model cannot be written at opset {opset}", advice) from None


def _legalised(graph: Graph, opset: int, strict: bool) -> Graph:
    if _functions_disagree(graph, opset):
        graph = with_functions_inlined(graph)
    return legalize(graph, OpsetTarget(opset, strict))


def _nearest_for(nodes: list[Node], opset: int) -> int | None:
    """The nearest other opset at which these nodes can be written."""
    others = (other for other in range(_OLDEST_TARGET, NEWEST_OPSET + 1) if other != opset)
    for other in sorted(others, key=lambda other: (abs(other - opset), -other)):
        dialect = OpsetTarget(other, strict=True)
        if all(can_legalize(node, dialect) for node in nodes):
            return other
    return None


def _all_nodes(graph: Graph) -> list[Node]:
    return [node for inner in graph.walk() for node in inner.nodes]


def _usual_opset(graph: Graph) -> int:
    """Runtimes lack some ops at the default opset. So nodes from a model stay at its opset if they can."""
    nodes = _all_nodes(graph)
    sources = (node.source for node in nodes)
    opsets = [source.opset for source in sources if isinstance(source, NodeSource) and not source.proto.domain]
    if opsets and OLDEST_OPSET <= max(opsets) < DEFAULT_OPSET:
        return max(opsets)
    needs_an_older_one = any(node.op.name in OPS_WITHOUT_LATER_KERNELS for node in nodes)
    return LAST_OPSET_WITH_KERNELS if needs_an_older_one else DEFAULT_OPSET


def _at_nearest_opset(graph: Graph, preferred: int) -> tuple[Graph, int]:
    """The first opset from the preferred one on that has every op that any has; failing that, any that will do."""
    dialects = {opset: OpsetTarget(opset, strict=False) for opset in (preferred, *range(preferred, NEWEST_OPSET + 1))}
    first = preferred
    for node in _all_nodes(graph):
        why_illegal = dialects[first].lacks_op(node)
        if why_illegal is None or node.op.is_view:  # another way to say the same view is no reason for a newer opset
            continue
        having = (opset for opset, dialect in dialects.items() if opset >= first and not dialect.lacks_op(node))
        needed = next(having, first)
        # Nor is an element type a reason for one that runtimes may lack, if casts will do.
        if needed <= DEFAULT_OPSET or not why_illegal.inputs or not can_legalize(node, dialects[first]):
            first = needed
    try:
        return _legalised(graph, first, strict=False), first
    except IllegalNodesError as error:
        opset = _nearest_for(error.nodes, first) or first
    return _fitted(graph, opset, strict=False), opset


def _functions_disagree(graph: Graph, opset: int) -> bool:
    """A function has an opset of its own, which must be the model's, and a name that no other may have."""
    model = source_model(graph)
    is_as_read = model is not None and read_opsets(model.opset_import).get("", 1) == opset
    if not is_as_read and any(function.opsets.get("", opset) != opset for function in graph.functions.values()):
        return True
    functions = {key: function.source for key, function in graph.functions.items()}
    calls = {id(call.functions): call.functions for call in map(_call, _all_nodes(graph)) if call is not None}
    for key, proto in (entry for each in calls.values() for entry in each.protos.items()):
        is_new = key not in functions
        if functions.setdefault(key, proto) != proto or (
            is_new and read_opsets(proto.opset_import).get("", opset) != opset
        ):
            return True
    return False


def _call(node: Node) -> ForeignNode | None:
    return node.op.payload if isinstance(node.op, FunctionCall) and node.op.is_local else None
