"""Finds the tensors of a model that are stored in other files, wherever in the model they are."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from opgraph.errors import LimitError
from opgraph.formats.files import to_bytes
from opgraph.formats.onnx.tensors import MAX_INLINE_BYTES, TensorReader


class StoredTensor(NamedTuple):
    proto: TensorProto
    is_graph_constant: bool
    """True for a dense initializer or the value of a Constant node, in the main graph or one of its subgraphs."""


def stored_tensors(model: ModelProto) -> Iterator[StoredTensor]:
    """Every tensor of a model: in graphs, attributes, sparse initializers, functions and training information."""
    # Each entry has a graph, and whether that is the main graph or lies within it.
    graphs: list[tuple[GraphProto, bool]] = [(model.graph, True)]
    for training in model.training_info:
        graphs += [(training.initialization, False), (training.algorithm, False)]

    def in_attributes(attributes: Iterable[AttributeProto], in_main: bool, is_constant: bool) -> Iterator[StoredTensor]:
        for attribute in attributes:
            if attribute.HasField("t"):
                yield StoredTensor(attribute.t, in_main and is_constant)
            yield from (StoredTensor(tensor, False) for tensor in attribute.tensors)
            if attribute.HasField("sparse_tensor"):
                yield from _parts([attribute.sparse_tensor])
            yield from _parts(attribute.sparse_tensors)
            if attribute.HasField("g"):
                graphs.append((attribute.g, in_main))
            graphs.extend((graph, in_main) for graph in attribute.graphs)

    def in_nodes(nodes: Iterable[NodeProto], in_main: bool) -> Iterator[StoredTensor]:
        for node in nodes:
            is_constant = node.op_type == "Constant" and node.domain in ("", "ai.onnx")
            yield from in_attributes(node.attribute, in_main, is_constant)

    for function in model.functions:
        yield from in_attributes(function.attribute_proto, in_main=False, is_constant=False)
        yield from in_nodes(function.node, in_main=False)
    while graphs:
        graph, in_main = graphs.pop()
        yield from (StoredTensor(tensor, in_main) for tensor in graph.initializer)
        yield from _parts(graph.sparse_initializer)
        yield from in_nodes(graph.node, in_main)


def _parts(sparse_tensors: Iterable[SparseTensorProto]) -> Iterator[StoredTensor]:
    for sparse in sparse_tensors:
        yield StoredTensor(sparse.values, False)
        yield StoredTensor(sparse.indices, False)


def external_locations(model: ModelProto) -> list[str]:
    """The names of the files that hold the model's external data, relative to the model's folder."""
    external = (proto for proto, _ in stored_tensors(model) if proto.data_location == TensorProto.EXTERNAL)
    entries = (entry for proto in external for entry in proto.external_data)
    return list(dict.fromkeys(str(entry.value) for entry in entries if entry.key == "location"))


def embed_attached_tensors(model: ModelProto, path: Path) -> None:
    """Read into the model each external tensor that is not one of the graph's constants.

    The graph's constants stay in their file until they are needed, and the writer copies them. Any other tensor is
    part of a message that is written back as it was read, such as a function or the attributes of an unknown op. A
    reference to a file in there would lead to the wrong data, or to none, once the model has been saved.
    """
    attached = [
        proto
        for proto, is_graph_constant in stored_tensors(model)
        if proto.data_location == TensorProto.EXTERNAL and not is_graph_constant
    ]
    reader = TensorReader(path)
    tensors = [reader.read(proto) for proto in attached]
    if sum(tensor.nbytes for tensor in tensors) > MAX_INLINE_BYTES:
        raise LimitError("the tensors in functions, attributes and sparse initializers are past the limit of 2 GB")
    for proto, tensor in zip(attached, tensors):
        proto.raw_data = to_bytes(tensor).tobytes()
        proto.ClearField("data_location")
        proto.ClearField("external_data")
