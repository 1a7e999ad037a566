"""The records by which a graph remembers the ONNX model that it was read from, and readers for that model's fields.

The importer stores these records in `Graph.source` and `Node.source`. The exporter compares them with the graph to see
what has been edited, and copies the rest from the original messages, so that saving a model loses nothing.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    StringStringEntryProto,
    TensorProto,
    ValueInfoProto,
)

from opgraph.errors import FormatError
from opgraph.formats.onnx.large_tensors import EmbeddedTensors
from opgraph.formats.onnx.schemas import NEWEST_OPSET, describe_too_new_opset
from opgraph.formats.onnx.tensors import source_message
from opgraph.formats.onnx.value_types import ASSUMPTIONS_KEY, FORMULAS_KEY
from opgraph.graph import Graph, Op
from opgraph.graph.leaves import Constant

# The key under which PyTorch's exporter lists the modules that a node lies in.
_TORCH_SCOPES_KEY = "pkg.torch.onnx.name_scopes"


class ReadSettings(NamedTuple):
    """The settings that apply to reading every graph and function of one model."""

    ir_version: int
    plain_labels: frozenset[str]
    """The `dim_param` labels that each name one symbol, even if they look like formulas (see `value_types`)."""
    overhang: bool
    """Whether a pooling gives one window for an input that is too short for it, as in ONNX Runtime."""


class NodeSource(NamedTuple):
    """The source of a node that was read from a NodeProto."""

    proto: NodeProto
    op: Op
    """The op as it was read. If the node has another one by now, the attributes in `proto` are out of date."""
    opset: int
    """The version of the standard domain in the graph that the node was read from."""
    name: str
    """The name in `proto`, which is slow to read from there."""

    def metadata(self) -> dict[str, str]:
        """Return the node's metadata."""
        entries = self.proto.metadata_props
        return decode_metadata(entries) if entries else {}

    def scope(self) -> str:
        """Return the dotted name of the PyTorch module that the node lies in, or "" if the file does not say.

        PyTorch's exporter writes a list such as `['', 'block', 'block.conv', 'conv2d']`. It ends in the node's own
        name, so the module is the entry before that.
        """
        for entry in self.proto.metadata_props:
            if entry.key == _TORCH_SCOPES_KEY:
                names = re.findall(r"'([^']*)'", decode_text(entry.value))
                return names[-2] if len(names) >= 2 else ""
        return ""


class InitializerSource(NamedTuple):
    """The source of a node that was read from an initializer or from one of the graph's inputs."""

    op: Op
    """The Constant or Parameter op as it was read."""
    position: int
    """The place of its tensor among the file's initializers, or -1 for an input that has no default."""
    info: ValueInfoProto | None = None
    """The declaration of an input."""

    def metadata(self) -> dict[str, str]:
        """Return the metadata of the input's declaration, or else of the initializer's tensor."""
        proto = source_message(self.op.value) if isinstance(self.op, Constant) else self.info
        if isinstance(proto, SparseTensorProto):
            proto = proto.values
        return decode_metadata(proto.metadata_props) if isinstance(proto, (TensorProto, ValueInfoProto)) else {}


class GraphSource(NamedTuple):
    """The source of a graph or a subgraph. The fields from `model` on are set only for a model's main graph."""

    proto: GraphProto
    node_count: int
    """How many nodes the graph had just after it was read, including its constants."""
    is_sorted: bool
    """Whether the file had the nodes in topological order."""
    model: ModelProto | None = None
    is_copyable: bool = False
    """Whether a copy of `model` is just what the exporter would write for the unedited graph."""
    path: Path | None = None
    """The file that was read, unless the model was given as a ModelProto."""
    embedded: EmbeddedTensors = {}
    """The large tensors that were left in that file, and for which `model` has stubs."""

    def origin(self) -> tuple[str, str]:
        """Return the format with its version, and the program that wrote the file, as text for a report."""
        model = self.model or ModelProto()
        producer = f"{decode_text(model.producer_name)} {decode_text(model.producer_version)}"
        return f"ONNX IR {model.ir_version}", producer.strip()


def source_model(graph: Graph) -> ModelProto | None:
    """Return the model that the graph was read from, or None if it is not the main graph of an ONNX model."""
    return graph.source.model if isinstance(graph.source, GraphSource) else None


def opset_versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """Return the version of each imported domain. The standard domain has the key "", whichever name the file uses."""
    return {"" if entry.domain == "ai.onnx" else str(entry.domain): entry.version for entry in imports}


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """Return the `opset_versions`, or raise `FormatError` if the standard opset is too new to be read."""
    opsets = opset_versions(imports)
    if opsets.get("", 0) > NEWEST_OPSET:
        raise FormatError(describe_too_new_opset(opsets[""]))
    return opsets


def read_metadata(model: ModelProto) -> dict[str, str]:
    """Return the model's metadata, without the entries in which opgraph itself describes the input sizes."""
    entries = [entry for entry in model.metadata_props if entry.key not in (FORMULAS_KEY, ASSUMPTIONS_KEY)]
    return decode_metadata(entries)


def decode_metadata(entries: Sequence[StringStringEntryProto]) -> dict[str, str]:
    """Return the `metadata_props` of a message as a dict."""
    return {decode_text(entry.key): decode_text(entry.value) for entry in entries} if entries else {}


def decode_text(field: str | bytes) -> str:
    """Return a string field of a message as text. Protobuf gives one that is not valid UTF-8 as bytes."""
    return field.decode(errors="replace") if isinstance(field, bytes) else field
