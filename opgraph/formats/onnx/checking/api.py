"""Lists what keeps a file or a graph from loading, and sums up a file that cannot be read as a graph."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto, ValueInfoProto

from opgraph.errors import FormatError, GraphError, LimitError, OpgraphError
from opgraph.formats.onnx.checking.checker import graph_problems
from opgraph.formats.onnx.checking.problems import LoadProblem, ProblemKind
from opgraph.formats.onnx.checking.structure import data_problems, is_constant, subgraphs_of, version_problems
from opgraph.formats.onnx.large_tensors import DataSplicer, EmbeddedTensors
from opgraph.formats.onnx.serialization import parse_model, read_file
from opgraph.formats.onnx.sources import GraphSource, decode_text, opset_versions, source_model
from opgraph.formats.onnx.tensors import TensorWriter
from opgraph.formats.onnx.value_types import read_type
from opgraph.formats.side_files import ONNX_SERIALIZATIONS
from opgraph.graph import Graph
from opgraph.graph.garbage_collection import gc_paused
from opgraph.types import ValueType
from opgraph.types.value_types import UNKNOWN_TYPE


@gc_paused()
def model_problems(model: ModelProto) -> list[LoadProblem]:
    """Return what keeps a model from loading, in the order of its nodes. The data of its tensors is not checked."""
    return [*version_problems(model), *graph_problems(model)]


def source_problems(graph: Graph) -> list[LoadProblem]:
    """Return the problems of the ONNX model that a graph was read from, whose data the importer has checked."""
    model = source_model(graph)
    return [] if model is None else model_problems(model)


def problems_when_saved(graph: Graph) -> list[LoadProblem]:
    """Return the problems of the model that saving a graph would write. No large weights are read.

    Raises:
        OpgraphError: The graph cannot be saved.
    """
    from opgraph.formats.onnx.writing.exporter import write_model  # A report on a sound model does without it.

    return model_problems(write_model(graph, TensorWriter(splicer=DataSplicer())))


def require_loadable(graph: Graph) -> None:
    """Raise a GraphError if a graph from ONNX has a fault that keeps it from loading, as it was read or once saved."""
    from opgraph.formats.onnx.writing.exporter import is_as_read

    try:
        problems = (
            source_problems(graph) if is_as_read(graph) and not graph.saves_shapes else problems_when_saved(graph)
        )
    except (FormatError, LimitError):  # A graph that ONNX cannot express is still valid.
        return
    faults = [problem for problem in problems if problem.is_fault]
    if not faults:
        return
    text = f"{faults[0]}, so ONNX Runtime will not load the model"
    if len(faults) > 1:
        text += f" (`opgraph info` lists all {len(faults)} problems of a file)"
    if faults[0].kind in (ProblemKind.DECLARED_TYPE, ProblemKind.DECLARED_SHAPE) and not graph.saves_shapes:
        text += "; if the declaration is out of date, `og.infer_shapes(graph)` replaces it"
    error = GraphError(text)
    nodes = (node for scope in graph.walk() for node in scope.nodes)
    error.node = next((node for node in nodes if str(node) == faults[0].node), None)
    raise error


class Outline(NamedTuple):
    """What a file declares of a model. It can be told even if the model is not a valid graph."""

    format: str
    producer: str
    opsets: dict[str, int]
    inputs: list[tuple[str, ValueType]]
    outputs: list[tuple[str, ValueType]]
    ops: Counter[str]
    """The number of nodes of each op but Constant, with those in subgraphs."""

    def to_json(self) -> dict[str, object]:
        """Return the fields under the keys that `opgraph info --json` has for them."""
        return {
            "format": self.format,
            "producer": self.producer,
            "opsets": self.opsets,
            "inputs": {name: str(value_type) for name, value_type in self.inputs},
            "outputs": {name: str(value_type) for name, value_type in self.outputs},
            "ops": dict(self.ops.most_common()),
        }


class OnnxFile:
    """An ONNX file that has been parsed, without its large weights, but has not been read as a graph.

    Raises:
        OpgraphError: The file holds no ONNX model.
        OSError: It cannot be read.
    """

    def __init__(self, path: Path) -> None:
        encoding = ONNX_SERIALIZATIONS.get(path.suffix.lower(), "protobuf")
        contents, embedded = read_file(path, encoding, in_place=True)
        self._path = path
        self._embedded: EmbeddedTensors = embedded
        self._model = parse_model(contents, encoding)
        if not self._model.HasField("graph"):
            raise FormatError("not an ONNX model: it holds no graph")

    def problems(self, check_data: bool = True) -> list[LoadProblem]:
        """Return what keeps the model from loading, by default with any faults in the data of its tensors."""
        in_data = data_problems(self._model, self._path, self._embedded) if check_data else ()
        return [*in_data, *model_problems(self._model)]

    def outline(self) -> Outline:
        """Return the model's origin, its declared interface and its ops."""
        graph = self._model.graph
        ops = Counter[str]()
        pending = [graph]
        while pending:
            for node in pending.pop().node:
                pending += subgraphs_of(node).values()
                if not is_constant(node):
                    ops[decode_text(node.op_type)] += 1
        initializers = {tensor.name for tensor in graph.initializer}
        inputs = [_declaration(info) for info in graph.input if info.name not in initializers]
        origin = GraphSource(graph, len(graph.node), is_sorted=False, model=self._model).origin()
        return Outline(
            *origin, opset_versions(self._model.opset_import), inputs, [*map(_declaration, graph.output)], ops
        )


def _declaration(info: ValueInfoProto) -> tuple[str, ValueType]:
    try:
        return decode_text(info.name), read_type(info.type)
    except OpgraphError:
        return decode_text(info.name), UNKNOWN_TYPE
