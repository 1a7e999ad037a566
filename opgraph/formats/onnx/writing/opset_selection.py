"""Chooses the opset at which a graph is written, and legalizes the graph for it.

To legalize a graph is to replace, in a copy of it, each node that the opset cannot express with nodes that it can.

- An opset that the user asks for is applied strictly: every node is checked against that opset's schemas.
- Otherwise a graph that was read from ONNX keeps its opset, and the nodes that the file had are trusted.
- A graph that was built in code, or read from another format, has a preferred opset, and moves to a newer one if some
  of its ops need that.
"""

import numbers
import operator

from onnx import ModelProto

from opgraph.conversion.legalizer import can_legalize, legalize
from opgraph.conversion.target import IllegalNodesError
from opgraph.errors import FormatError, UsageError
from opgraph.formats.onnx.installed import RELEASE_BY_OPSET
from opgraph.formats.onnx.reading.functions import FunctionCall, FunctionTable
from opgraph.formats.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET, describe_too_new_opset
from opgraph.formats.onnx.sources import NodeSource, read_opsets, source_model
from opgraph.formats.onnx.writing.runtime_workarounds import LAST_OPSET_WITH_KERNELS, OPS_WITHOUT_LATER_KERNELS
from opgraph.formats.onnx.writing.target import OpsetTarget
from opgraph.graph import Graph, Node
from opgraph.graph.graph import has_inherited_opset, is_wrapper
from opgraph.graph.target import DEFAULT_OPSET
from opgraph.passes.inliner import with_functions_inlined

# Before this opset there is no Where, no ConstantOfShape, and no Constant of integers.
_OLDEST_TARGET_OPSET = 9


def check_opset(opset: int) -> int:
    """Return an opset that the user has asked for as a plain int, or raise `UsageError` if it cannot be written."""
    if isinstance(opset, numbers.Integral) and opset > NEWEST_OPSET and opset in RELEASE_BY_OPSET:
        raise UsageError(describe_too_new_opset(opset))
    if (
        not isinstance(opset, numbers.Integral)
        or isinstance(opset, bool)
        or not _OLDEST_TARGET_OPSET <= opset <= NEWEST_OPSET
    ):
        raise UsageError(f"the opset must be from {_OLDEST_TARGET_OPSET} to {NEWEST_OPSET}, found {opset!r}")
    return operator.index(opset)


def convert_to_opset(graph: Graph, opset: int) -> Graph:
    """Return a graph that has this opset and only nodes that are valid at it. If anything changes, it is a copy."""
    converted = _legalize_or_explain(graph, opset, strict=True)
    if converted.opsets.get("") != opset:
        if converted is graph:
            converted = graph.clone()
        converted.opsets[""] = opset
    return converted


def prepare_for_export(graph: Graph, requested_opset: int | None) -> tuple[Graph, int]:
    """Return the graph, or a legalized copy of it, and the opset to write it at.

    Raises:
        FormatError: Some nodes cannot be written. The message lists them, and other opsets that would do.
    """
    if requested_opset is not None:
        return _legalize_or_explain(graph, requested_opset, strict=True), requested_opset
    model, opset = source_model(graph), graph.opsets.get("", 1)
    if opset == DEFAULT_OPSET and model is None:
        return _legalize_near(graph, _preferred_opset(graph))
    if has_inherited_opset(graph):  # The opset is only that of the model which this graph was built on.
        return _legalize_near(graph, max(opset, OLDEST_OPSET) if is_wrapper(graph) else opset)
    is_source_opset = model is not None and _standard_opset(model) == opset
    if opset > NEWEST_OPSET and opset in RELEASE_BY_OPSET:
        raise FormatError(describe_too_new_opset(opset))
    if not is_source_opset and not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise FormatError(f"the opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, found {opset}")
    return _legalize_or_explain(graph, opset, strict=False), opset


def _legalize_at(graph: Graph, opset: int, strict: bool) -> Graph:
    """Legalize the graph for one opset, or raise `IllegalNodesError`. `strict` is as for `OpsetTarget`."""
    if _must_inline_functions(graph, opset):
        graph = with_functions_inlined(graph)
    return legalize(graph, OpsetTarget(opset, strict))


def _legalize_or_explain(graph: Graph, opset: int, strict: bool) -> Graph:
    """Do as `_legalize_at`, but fail with a `FormatError` that suggests other opsets for the illegal nodes."""

    def advice(nodes: list[Node]) -> str:
        other_opset = _nearest_legal_opset(nodes, opset)
        return "" if other_opset is None else f"; opset {other_opset} would do"

    try:
        return _legalize_at(graph, opset, strict)
    except IllegalNodesError as error:
        raise error.to_format_error(f"the model cannot be written at opset {opset}", advice) from None


def _legalize_near(graph: Graph, preferred_opset: int) -> tuple[Graph, int]:
    """Legalize the graph for the first opset from the preferred one on that has its ops, or else any that will do."""
    opset = _first_opset_with_ops(graph, preferred_opset)
    try:
        return _legalize_at(graph, opset, strict=False), opset
    except IllegalNodesError as error:
        opset = _nearest_legal_opset(error.nodes, opset) or opset
    return _legalize_or_explain(graph, opset, strict=False), opset


def _preferred_opset(graph: Graph) -> int:
    """Return the opset to try first for a graph that has none of its own.

    Runtimes lack some ops at the default opset. So nodes that come from an older model stay at its opset if they can.
    """
    nodes = _all_nodes(graph)
    sources = (node.source for node in nodes)
    source_opsets = [source.opset for source in sources if isinstance(source, NodeSource) and not source.proto.domain]
    if source_opsets and OLDEST_OPSET <= max(source_opsets) < DEFAULT_OPSET:
        return max(source_opsets)
    needs_older_opset = any(node.op.name in OPS_WITHOUT_LATER_KERNELS for node in nodes)
    return LAST_OPSET_WITH_KERNELS if needs_older_opset else DEFAULT_OPSET


def _first_opset_with_ops(graph: Graph, preferred_opset: int) -> int:
    """Return the preferred opset, raised until it has each of the graph's ops that any later opset has."""
    candidates = (preferred_opset, *range(preferred_opset + 1, NEWEST_OPSET + 1))
    targets = {candidate: OpsetTarget(candidate, strict=False) for candidate in candidates}
    opset = preferred_opset
    for node in _all_nodes(graph):
        illegality = targets[opset].why_unsupported(node)
        # A view can be written as another op that gives the same view, so it is no reason for a newer opset.
        if illegality is None or node.op.is_view:
            continue
        supporting = (later for later in candidates if later >= opset and not targets[later].why_unsupported(node))
        needed_opset = next(supporting, opset)
        # Runtimes may lack an opset past the default. An element type is no reason for one, if casts will do.
        prefers_casts = needed_opset > DEFAULT_OPSET and illegality.inputs and can_legalize(node, targets[opset])
        if not prefers_casts:
            opset = needed_opset
    return opset


def _nearest_legal_opset(nodes: list[Node], opset: int) -> int | None:
    """Return the nearest other opset at which these nodes can be written, if any. A tie goes to the newer one."""
    others = [other for other in range(_OLDEST_TARGET_OPSET, NEWEST_OPSET + 1) if other != opset]
    for other in sorted(others, key=lambda other: (abs(other - opset), -other)):
        target = OpsetTarget(other, strict=True)
        if all(can_legalize(node, target) for node in nodes):
            return other
    return None


def _must_inline_functions(graph: Graph, opset: int) -> bool:
    """Return whether the functions that the graph has or calls cannot be written as they are.

    A function has an opset of its own, which must be the model's. And a graph that was put together from several models
    may call different functions of one name.
    """
    model = source_model(graph)
    is_source_opset = model is not None and _standard_opset(model) == opset
    trusted = model.functions if model is not None and is_source_opset else ()
    for function in graph.functions.values():
        if function.opsets.get("", opset) != opset and function.source not in trusted:
            return True

    protos = {key: function.source for key, function in graph.functions.items()}
    for table in _called_function_tables(graph):
        for key, proto in table.protos.items():
            if key in protos:
                if protos[key] != proto:
                    return True
            elif read_opsets(proto.opset_import).get("", opset) != opset:
                return True
            else:
                protos[key] = proto
    return False


def _called_function_tables(graph: Graph) -> list[FunctionTable]:
    """Return the table of functions of each model whose functions the graph calls."""
    calls = [node.op for node in _all_nodes(graph) if isinstance(node.op, FunctionCall) and node.op.is_local]
    return list(dict.fromkeys(call.payload.functions for call in calls))


def _standard_opset(model: ModelProto) -> int:
    return read_opsets(model.opset_import).get("", 1)


def _all_nodes(graph: Graph) -> list[Node]:
    return [node for subgraph in graph.walk() for node in subgraph.nodes]
