"""What a graph remembers of the file that it came from, so that saving loses nothing."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from onnx import GraphProto, ModelProto, NodeProto, OperatorSetIdProto

from opgraph.errors import FormatError
from opgraph.formats.onnx.schemas import NEWEST_OPSET
from opgraph.formats.onnx.value_types import FORMULAS_KEY
from opgraph.graph import Graph, Op


class ReadSettings(NamedTuple):
    """What holds for all the graphs of one model."""

    ir_version: int
    names: frozenset[str]  # the labels that are not formulas
    overhang: bool  # whether poolings may overhang their input, as in ONNX Runtime


class NodeSource(NamedTuple):
    proto: NodeProto
    op: Op
    opset: int

    def scope(self) -> str:
        """The module's dotted name. PyTorch's exporter writes a list of them, which ends in the node's own name."""
        listed = next(
            (decode_text(x.value) for x in self.proto.metadata_props if x.key == "pkg.torch.onnx.name_scopes"), ""
        )
        return "".join(re.findall(r"'([^']*)'", listed)[-2:-1])


class InitializerSource(NamedTuple):
    op: Op
    position: int


class GraphSource(NamedTuple):
    proto: GraphProto
    size: int  # the number of nodes as read
    is_sorted: bool
    model: ModelProto | None = None  # at the top level
    is_plain: bool = False  # whether a copy of the model is what the writer would make of it
    path: Path | None = None  # at the top level, the file that was read

    def origin(self) -> tuple[str, str]:
        model = self.model or ModelProto()
        return (
            f"ONNX IR {model.ir_version}",
            f"{decode_text(model.producer_name)} {decode_text(model.producer_version)}".strip(),
        )


def source_model(graph: Graph) -> ModelProto | None:
    return graph.source.model if isinstance(graph.source, GraphSource) else None


def opset_versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else str(entry.domain): entry.version for entry in imports}


def read_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """As `opset_versions`, for nodes that are going to be read."""
    opsets = opset_versions(imports)
    if opsets.get("", 0) > NEWEST_OPSET:
        raise FormatError(f"opset {opsets['']} is newer than {NEWEST_OPSET}, the newest that the installed onnx knows")
    return opsets


def read_metadata(model: ModelProto) -> dict[str, str]:
    return {
        decode_text(entry.key): decode_text(entry.value) for entry in model.metadata_props if entry.key != FORMULAS_KEY
    }


def decode_text(field: str | bytes) -> str:
    """Protobuf gives a string that is not valid UTF-8 as bytes."""
    return field.decode(errors="replace") if isinstance(field, bytes) else field
