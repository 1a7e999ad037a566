"""What the labels of a model's input dims mean. Each is a name, unless the file says that it is a formula.

Exporters write labels that only look like formulas: `past_sequence_length + 1` on a mask that has `past + seq` places.
"""

import json
from collections.abc import Iterable, Iterator

from onnx import ModelProto, TensorShapeProto, TypeProto

from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.dims.parser import parse_formula
from opgraph.errors import FormatError
from opgraph.graph import Graph
from opgraph.graph.store import parameter_op
from opgraph.types import OptionalType, TensorType

FORMULAS_KEY = "opgraph.formulas"  # in a model's metadata: the labels that are formulas, as a JSON list
PRODUCER = "opgraph"


def plain_names(model: ModelProto) -> frozenset[str]:
    """The labels on the model's inputs that each stand for one symbol, whatever they look like."""
    labels = frozenset(str(dim.dim_param) for info in model.graph.input for dim in _dims_of(info.type))
    listed = [entry.value for entry in model.metadata_props if entry.key == FORMULAS_KEY]
    if not listed:
        return frozenset() if model.producer_name == PRODUCER else labels
    try:
        formulas = json.loads(listed[-1])
    except (ValueError, RecursionError):
        formulas = None
    if not isinstance(formulas, list) or not all(isinstance(text, str) for text in formulas):
        raise FormatError(f"the metadata {FORMULAS_KEY!r} must be a JSON list of labels, found {listed[-1][:80]!r}")
    return labels.difference(formulas)


def mark_formulas(graph: Graph, model: ModelProto) -> None:
    """See to it that the model's labels are read back as what they are in the graph."""
    labelled = list(_labelled(graph, model))
    formulas = {str(proto.dim_param) for size, proto in labelled if not isinstance(size.as_atom(), Symbol)}
    names = set()
    for size, proto in labelled:
        if isinstance(atom := size.as_atom(), Symbol) and not atom.name.isidentifier():
            if proto.dim_param in formulas or proto.dim_param == repr(atom.name):
                proto.dim_param = repr(atom.name)  # in quotes, it is a formula that is nothing but this name
                formulas.add(proto.dim_param)
            elif parse_formula(atom.name) is not None:
                names.add(atom.name)
    stale = [entry for entry in model.metadata_props if entry.key == FORMULAS_KEY]
    for entry in stale:
        model.metadata_props.remove(entry)
    needs_list = names if model.producer_name == PRODUCER else formulas
    if needs_list:
        model.metadata_props.add(key=FORMULAS_KEY, value=json.dumps(sorted(formulas)))


def _labelled(graph: Graph, model: ModelProto) -> Iterator[tuple[Dim, TensorShapeProto.Dimension]]:
    infos = {info.name: info for info in model.graph.input}
    for value in graph.inputs:
        kind = parameter_op(value).type
        kind = kind.element if isinstance(kind, OptionalType) else kind
        if isinstance(kind, TensorType) and value.name in infos:
            pairs = zip(kind.known_dims or (), _dims_of(infos[value.name].type))
            yield from ((size, proto) for size, proto in pairs if proto.dim_param and size.is_known)


def _dims_of(kind: TypeProto) -> Iterable[TensorShapeProto.Dimension]:
    if kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    return (*kind.tensor_type.shape.dim, *kind.sparse_tensor_type.shape.dim)
