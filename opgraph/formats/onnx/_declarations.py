"""Writes a graph's inputs, outputs and `value_info`."""

from typing import Any

from onnx import GraphProto, ValueInfoProto

from ...dims import Dim, interval
from ...graph import Constant, Graph, Value, declared_type
from ...ops import Opaque
from ...types import ElementType, TensorType, tensor_inside
from ._sources import GraphSource, InitializerSource, NodeSource
from ._types import write_type


def declare(
    graph: Graph,
    proto: GraphProto,
    names: dict[Any, str],
    output_names: list[str],
    listed: list[Value],
    annotate: bool,
    untouched: bool,
) -> None:
    """`listed` are constants that must be inputs too. A file's own declarations stay unless they are outdated."""
    source = graph._source.proto if isinstance(graph._source, GraphSource) else GraphProto()
    inputs, outputs, infos = (
        {info.name: info for info in group} for group in (source.input, source.output, source.value_info)
    )
    order = {name: at for at, name in enumerate(inputs)}
    leaves = [*graph.inputs, *listed]
    for value in sorted(leaves, key=lambda v: order.get(names[v], len(order))) if listed else leaves:
        node, old = value.node, inputs.get(names[value])
        as_read = type(node._source) is InitializerSource and node._source.op is node._op and old is not None
        kind = node._op.value.type if type(node._op) is Constant else declared_type(value)
        renamed = annotate and isinstance(kind, TensorType) and kind.static_shape is None and _unnamed(old)
        _add(proto.input, names[value], old, None if as_read and not renamed else kind)
    for value, name in zip(graph.outputs, output_names):
        old = outputs.get(name)
        stale = old is not None and not untouched and (graph._redeclared or _contradicts(value))
        _add(proto.output, name, old, _output_type(graph, value) if old is None or annotate or stale else None)
    if untouched and not annotate:
        proto.value_info.extend(source.value_info)
        return
    done = set(graph.outputs)
    add, templates = proto.value_info.add, dict[Any, Any]()
    for node in graph.nodes:
        if (annotate and type(node._op) is not Constant) or type(node._op) is Opaque:
            for value in node.outputs:
                kind, name = value._type and value.type, names[value]
                if kind is None or value in done or (not value._uses and _was_omitted(value)):
                    continue
                if kind not in templates:
                    typed = tensor_inside(kind).dtype is not ElementType.DYNAMIC
                    templates[kind] = write_type(kind) if typed else None
                if (written := templates[kind]) is not None:
                    if name in infos:
                        _add(proto.value_info, name, infos[name], kind)
                    else:
                        add(name=name, type=written)


def _was_omitted(value: Value) -> bool:
    source = value.node._source
    return type(source) is NodeSource and "" in source.names[1][value.index : value.index + 1]


def _unnamed(info: ValueInfoProto | None) -> bool:
    dims = info.type.tensor_type.shape.dim if info else ()
    return any(d.dim_value < 0 if d.HasField("dim_value") else d.dim_param in ("", "?", "-1", "None") for d in dims)


def _add(group: Any, name: str, old: ValueInfoProto | None, kind: Any) -> None:
    info = group.add(name=name)
    if old is not None:
        info.CopyFrom(old)
    if kind is not None and (old is None or tensor_inside(kind).dtype is not ElementType.DYNAMIC):
        info.type.CopyFrom(write_type(kind))
        if old is not None and old.type.denotation:
            info.type.denotation = old.type.denotation


def _contradicts(value: Value) -> bool:
    declared, found = value._hint, value._type and value.type
    if not isinstance(declared, TensorType) or not isinstance(found, TensorType):
        return False
    if found.dtype not in (declared.dtype, ElementType.DYNAMIC):
        return True
    if declared.known_dims is None or found.known_dims is None:
        return False
    return declared.rank != found.rank or any(
        a.is_static and b.is_static and a != b for a, b in zip(declared.dims, found.dims)
    )


def _output_type(graph: Graph, value: Value) -> Any:
    """The inferred type, with the declared rank and the author's names where nothing else is known."""
    declared, found = value._hint, value._type and value.type
    if not isinstance(declared, TensorType) or not isinstance(found, TensorType) or declared.known_dims is None:
        return found or declared

    def size(ours: Dim, theirs: Dim) -> Dim:
        return theirs if not ours.is_known and theirs.symbols and theirs.symbols.isdisjoint(graph.symbols) else ours

    dims = found.known_dims if found.known_dims is not None else [interval() for _ in declared.dims]
    dtype = declared.dtype if found.dtype is ElementType.DYNAMIC else found.dtype
    return found.like(map(size, dims, declared.dims) if len(dims) == declared.rank else dims, dtype)
