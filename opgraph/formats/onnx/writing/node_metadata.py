"""Writes the metadata of nodes, and finds the IR version that it needs.

A node's metadata goes to the `metadata_props` of the message that stands for the node. That is a NodeProto, or else the
TensorProto of an initializer, or the ValueInfoProto of an input.
"""

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

from opgraph.formats.onnx.sources import InitializerSource, NodeSource, decode_metadata
from opgraph.graph import Graph, Node
from opgraph.graph.metadata import has_edited_metadata, metadata_as_read, metadata_of

NODE_METADATA_IR_VERSION = 10
"""The IR version from which nodes, tensors and declarations have `metadata_props`."""
_ONNX_SOURCES = (NodeSource, InitializerSource)


def write_node_metadata(node: Node, proto: NodeProto | TensorProto | ValueInfoProto) -> None:
    """Bring the metadata up to date in the message of a node, which has all that an ONNX file said about the node."""
    if not (has_edited_metadata(node) if isinstance(node.source, _ONNX_SOURCES) else metadata_of(node)):
        return
    # A tensor or a declaration may also have entries that were never the node's, and those stay.
    outdated = metadata_as_read(node)
    kept = {key: value for key, value in decode_metadata(proto.metadata_props).items() if key not in outdated}
    proto.ClearField("metadata_props")
    for key, value in {**kept, **metadata_of(node)}.items():
        proto.metadata_props.add(key=key, value=value)


def has_new_metadata(graph: Graph, source: ModelProto | None) -> bool:
    """Return whether a node has metadata under a key that the model `source`, which the graph was read from, lacks.

    Only such metadata raises the IR version. PyTorch puts some on every node, and a model that is converted to an old
    opset must get the old IR version too, or the runtime that it is meant for refuses it. That runtime skips metadata.
    """
    keys: set[str] = set()
    for subgraph in graph.walk():
        for node in (*(value.node for value in subgraph.inputs), *subgraph.nodes):
            if entries := metadata_of(node):
                keys.update(entries)
    return bool(keys) and (source is None or not keys <= _metadata_keys(source))


def _metadata_keys(model: ModelProto) -> set[str]:
    """Return the keys in the metadata of a model's nodes, inputs and initializers, in subgraphs and functions too."""
    keys: set[str] = set()
    graphs = [model.graph]
    nodes = [node for function in model.functions for node in function.node]
    while graphs or nodes:
        if graphs:
            graph = graphs.pop()
            nodes += graph.node
            for info in graph.input:
                keys.update(decode_metadata(info.metadata_props))
            for tensor in graph.initializer:
                keys.update(decode_metadata(tensor.metadata_props))
        else:
            node = nodes.pop()
            keys.update(decode_metadata(node.metadata_props))
            for attribute in node.attribute:
                graphs += [attribute.g] if attribute.HasField("g") else attribute.graphs
    return keys
