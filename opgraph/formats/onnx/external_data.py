"""Finds every tensor in a ModelProto, in order to list or to load those whose data is in other files.

The importer deals with the graph's own constants, and leaves their data in its file until it is needed. But a tensor
can also stand in a function, in the attributes of any node, in a sparse initializer or in the training information.
This module walks the messages themselves, and so finds them all.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from opgraph.errors import LimitError
from opgraph.formats.onnx.tensors import MAX_INLINE_BYTES, TensorReader
from opgraph.formats.weights import to_bytes


class StoredTensor(NamedTuple):
    """A tensor somewhere in a model."""

    proto: TensorProto
    is_graph_constant: bool
    """True for a dense initializer or the value of a Constant node, in the main graph or one of its subgraphs."""


def stored_tensors(model: ModelProto) -> Iterator[StoredTensor]:
    """Yield every tensor in the model's graphs, attributes, sparse initializers, functions and training information."""
    # Each graph that is still to be visited comes with whether it is the main graph or lies within it.
    pending_graphs: list[tuple[GraphProto, bool]] = [(model.graph, True)]
    for training in model.training_info:
        pending_graphs += [(training.initialization, False), (training.algorithm, False)]

    def visit_attributes(
        attributes: Iterable[AttributeProto], under_main_graph: bool, of_constant_node: bool
    ) -> Iterator[StoredTensor]:
        for attribute in attributes:
            if attribute.HasField("t"):
                yield StoredTensor(attribute.t, is_graph_constant=under_main_graph and of_constant_node)
            yield from (StoredTensor(tensor, is_graph_constant=False) for tensor in attribute.tensors)
            if attribute.HasField("sparse_tensor"):
                yield from _values_and_indices([attribute.sparse_tensor])
            yield from _values_and_indices(attribute.sparse_tensors)
            if attribute.HasField("g"):
                pending_graphs.append((attribute.g, under_main_graph))
            pending_graphs.extend((graph, under_main_graph) for graph in attribute.graphs)

    def visit_nodes(nodes: Iterable[NodeProto], under_main_graph: bool) -> Iterator[StoredTensor]:
        for node in nodes:
            is_constant = node.op_type == "Constant" and node.domain in ("", "ai.onnx")
            yield from visit_attributes(node.attribute, under_main_graph, is_constant)

    for function in model.functions:
        yield from visit_attributes(function.attribute_proto, under_main_graph=False, of_constant_node=False)
        yield from visit_nodes(function.node, under_main_graph=False)
    while pending_graphs:
        graph, under_main_graph = pending_graphs.pop()
        yield from (StoredTensor(tensor, is_graph_constant=under_main_graph) for tensor in graph.initializer)
        yield from _values_and_indices(graph.sparse_initializer)
        yield from visit_nodes(graph.node, under_main_graph)


def _values_and_indices(sparse_tensors: Iterable[SparseTensorProto]) -> Iterator[StoredTensor]:
    for sparse in sparse_tensors:
        yield StoredTensor(sparse.values, is_graph_constant=False)
        yield StoredTensor(sparse.indices, is_graph_constant=False)


def external_locations(model: ModelProto) -> list[str]:
    """Return the names of the files that hold the model's external data, relative to the model's folder."""
    locations = []
    for proto, _ in stored_tensors(model):
        if proto.data_location == TensorProto.EXTERNAL:
            locations += [str(entry.value) for entry in proto.external_data if entry.key == "location"]
    return list(dict.fromkeys(locations))


def embed_non_graph_tensors(model: ModelProto, path: Path) -> None:
    """Read into the model, which was parsed from `path`, each external tensor that is not a constant of the graph.

    The graph's constants stay in their file until they are needed, and the exporter copies them. Any other tensor is
    part of a message that is written back as it was read, such as a function or the attributes of an unknown op. A
    reference to a file in there would lead to the wrong data, or to none, once the model has been saved.
    """
    protos = [
        proto
        for proto, is_graph_constant in stored_tensors(model)
        if proto.data_location == TensorProto.EXTERNAL and not is_graph_constant
    ]
    reader = TensorReader(path)
    tensors = [reader.read(proto) for proto in protos]
    if sum(tensor.nbytes for tensor in tensors) > MAX_INLINE_BYTES:
        raise LimitError("the tensors in functions, attributes and sparse initializers are past the limit of 2 GB")
    for proto, tensor in zip(protos, tensors):
        proto.raw_data = to_bytes(tensor).tobytes()
        proto.ClearField("data_location")
        proto.ClearField("external_data")
