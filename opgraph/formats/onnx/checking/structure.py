"""The checks that need no types: versions, the names and the order of nodes, and the data of stored tensors."""

import graphlib
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from opgraph.errors import FormatError
from opgraph.formats.onnx.checking.problems import LoadProblem, ProblemKind
from opgraph.formats.onnx.external_data import stored_tensors
from opgraph.formats.onnx.installed import RELEASE_BY_IR_VERSION, needs_release
from opgraph.formats.onnx.large_tensors import EmbeddedTensors
from opgraph.formats.onnx.reading.importer import describe_node
from opgraph.formats.onnx.schemas import NEWEST_OPSET, describe_too_new_opset
from opgraph.formats.onnx.sources import opset_versions
from opgraph.formats.onnx.tensors import TensorReader


def version_problems(model: ModelProto) -> Iterator[LoadProblem]:
    """Yield what is wrong with the model's IR version and its opsets."""
    if not model.HasField("ir_version"):
        yield LoadProblem(ProblemKind.VERSION, "the model has no IR version")
    elif model.ir_version > onnx.IR_VERSION:
        needs = needs_release(RELEASE_BY_IR_VERSION.get(model.ir_version))
        text = f"IR version {model.ir_version} is newer than {onnx.IR_VERSION}, so it {needs}"
        yield LoadProblem(ProblemKind.VERSION, text)
    if not model.opset_import:
        yield LoadProblem(ProblemKind.VERSION, "the model imports no opset")
    opsets = opset_versions(model.opset_import)
    if opsets.get("", 0) > NEWEST_OPSET:
        yield LoadProblem(ProblemKind.VERSION, describe_too_new_opset(opsets[""]))
    ml_opset, newest = opsets.get("ai.onnx.ml", 0), onnx.defs.onnx_ml_opset_version()
    if ml_opset > newest:
        text = f"ai.onnx.ml opset {ml_opset} is newer than {newest}, so it {needs_release(None)}"
        yield LoadProblem(ProblemKind.VERSION, text)


def data_problems(model: ModelProto, path: Path | None, embedded: EmbeddedTensors) -> Iterator[LoadProblem]:
    """Yield each tensor whose data is missing or has the wrong length. Without `path`, side files are not checked."""
    reader = TensorReader(path, embedded)
    for proto, _ in stored_tensors(model):
        try:
            reader.read(proto)
        except (FormatError, OSError) as error:
            kind = (
                ProblemKind.EXTERNAL_DATA if proto.data_location == TensorProto.EXTERNAL else ProblemKind.INVALID_TENSOR
            )
            text = str(error) if repr(proto.name) in str(error) else f"tensor {proto.name!r}: {error}"
            yield LoadProblem(kind, text, tensor=str(proto.name))


def is_constant(node: NodeProto) -> bool:
    """Return whether the node is a Constant, which ONNX Runtime turns into an initializer before it checks anything."""
    return node.op_type == "Constant" and node.domain in ("", "ai.onnx")


def duplicate_node_names(nodes: Sequence[NodeProto]) -> Iterator[LoadProblem]:
    """Yield a problem for each name that several of the nodes have."""
    names = [node.name for node in nodes]
    if len(set(names)) < len(names):
        counts = Counter(node.name for node in nodes if node.name and not is_constant(node))
        for name, count in counts.items():
            if count > 1:
                yield LoadProblem(ProblemKind.DUPLICATE_NODE_NAME, f"{count} nodes are named {name!r}")


def subgraphs_of(node: NodeProto) -> dict[str, GraphProto]:
    """Return the node's subgraphs by the names of their attributes."""
    return {attribute.name: attribute.g for attribute in node.attribute[:] if attribute.type == AttributeProto.GRAPH}


def is_sorted(nodes: Sequence[NodeProto], given: Iterable[str]) -> bool:
    """Return whether each node needs only the names in `given` and the outputs of the nodes before it."""
    known = set(given)
    for node in nodes:
        if not known.issuperset(names_needed(node)):
            return False
        known.update(node.output[:])
    return True


def sort_nodes(nodes: Sequence[NodeProto], given: Container[str]) -> tuple[Sequence[NodeProto], LoadProblem | None]:
    """Return the nodes in topological order, or if they form a cycle, as they are and with that problem.

    `given` has the names of the graph's inputs and initializers.
    """
    producers = {name: position for position, node in enumerate(nodes) for name in node.output if name not in given}
    producers.pop("", None)
    needs = {
        position: [producers[name] for name in names_needed(node) if name in producers]
        for position, node in enumerate(nodes)
    }
    try:
        return [nodes[position] for position in graphlib.TopologicalSorter(needs).static_order()], None
    except graphlib.CycleError as error:
        node = describe_node(nodes[error.args[1][0]])
        return nodes, LoadProblem(ProblemKind.STRUCTURE, "it depends on its own output, through a cycle", node)


def names_before(node: NodeProto, graph: GraphProto) -> set[str]:
    """Return the names that exist before a node in every order: inputs, constants, and all that is upstream of it."""
    names = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
    names.update(name for other in graph.node if is_constant(other) for name in other.output)
    producers = {name: other for other in graph.node for name in other.output if name}
    pending = names_needed(node)
    while pending:
        name = pending.pop()
        if name in producers and name not in names:
            names.update(producers[name].output)
            pending += names_needed(producers[name])
    return names


def names_needed(node: NodeProto) -> list[str]:
    """Return the node's inputs, and the names that its subgraphs take from outside."""
    needed = node.input[:]
    for graph in subgraphs_of(node).values():
        needed += names_captured(graph)
    return needed


def names_captured(graph: GraphProto) -> list[str]:
    """Return the names that a subgraph uses, but does not define."""
    own = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
    own.update(name for node in graph.node for name in node.output)
    used = [name for node in graph.node for name in names_needed(node)] + [info.name for info in graph.output]
    return [name for name in used if name not in own]
