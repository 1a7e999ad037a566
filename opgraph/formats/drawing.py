"""Pictures of graphs, through graphviz."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from opgraph.dims import Condition, Dim, at_least, interval
from opgraph.dims.expr import from_atom
from opgraph.dims.facts import NO_FACTS
from opgraph.errors import FormatError, OpgraphError, UsageError
from opgraph.formats.files import atomic_write, naming_file_in_errors
from opgraph.graph import AttributeKind, Graph, Node, Value
from opgraph.graph.attributes import collect_attributes
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.leaves import Constant, Parameter
from opgraph.graph.printer import printable
from opgraph.graph.value import type_or_none
from opgraph.types import Tensor, TensorType

_MAX_IN_NOTEBOOK = 300
_MAX_LINES = 8
_PLAIN = {"fillcolor": "#eef3fb", "color": "#5b7db1"}
_EDGE = {"fillcolor": "#ffffff", "color": "#444444", "shape": "oval", "style": "filled"}
_DIMMED = {"fillcolor": "#fafafa", "color": "#cccccc", "fontcolor": "#999999"}
_RESTRICTS = {"fillcolor": "#fff1cc", "color": "#d99a00", "penwidth": "2"}
_FAILS = {"fillcolor": "#ffd9d9", "color": "red", "penwidth": "3"}
_INSTALL = "`dot` is missing; install it with `apt install graphviz` or `brew install graphviz`, or write a .dot file"


def _label(*lines: str) -> str:
    """Text that graphviz shows as it is, not as markup, escapes or entities."""
    import graphviz

    text = r"\n".join(printable(part).replace("\\", "\\\\") for line in lines if line for part in line.split("\n"))
    return graphviz.nohtml(re.sub(r"&(?=#?\w*;)", "&amp;", text))


def _weight(value: Value) -> Tensor | None:
    parameter = value.made_by(Parameter)
    return value.tensor if parameter is None else parameter.default


def _is_shape_op(node: Node) -> bool:
    types = map(type_or_none, node.outputs)
    return bool(node.operands) and all(isinstance(kind, TensorType) and kind.elements is not None for kind in types)


def _dims_at(value: Value, sizes: Mapping[str, int]) -> list[Dim]:
    """A value's dims with the sizes put in. They are unknown past a limit that their formulas assume."""
    shape = value.shape
    if sizes and shape.evaluate(sizes) != tuple(dim.evaluate(sizes) for dim in shape):
        return [interval() for _ in shape]
    return [dim.substitute(sizes) for dim in shape]


def _conditions(node: Node) -> list[Condition]:
    try:
        return node.conditions
    except OpgraphError:  # it is at fault, or behind a node that is
        return []


def _details(node: Node) -> Iterator[str]:
    for attribute, setting in collect_attributes(node):
        usual = 0 if "pads" in attribute.name else 1
        is_trivial = attribute.kind is AttributeKind.INTS and set(setting or ()) <= {usual}
        if attribute.kind is AttributeKind.GRAPH or (is_trivial and attribute.name not in ("kernel", "perm")):
            continue
        texts = (text for text in node.op.format_attributes() if text.startswith(f"{attribute.name}="))
        yield from (text[:60] for text in texts if "epsilon" not in text)
    for tensor in filter(None, (value and _weight(value) for value in node.inputs)):
        if tensor.size == 1 or (tensor.size <= 8 and tensor.dtype.is_integer):
            yield re.sub(r"(\.\d{4})\d+", r"\1", str(tensor.numpy().tolist()))[:60]
        else:
            yield f"{tensor.dtype}{list(tensor.shape)}"


def _near(graph: Graph, name: str, depth: int, shown: set[Node]) -> set[Node]:
    found = frontier = {graph.value(name).node}
    for _ in range(depth):
        before = {value.node for node in frontier for value in node.operands if value is not None}
        frontier = (
            before | {user for node in frontier for value in node.outputs for user in value.users}
        ) & shown - found
        if not frontier:
            break
        found = found | frontier
    return found


def to_dot(
    graph: Graph,
    *,
    around: str | None = None,
    depth: int = 3,
    sizes: Mapping[str, int] | None = None,
    failing: Node | None = None,
    shape_ops: bool = True,
) -> str:
    """The graph in graphviz's DOT language.

    Nodes that restrict the sizes beyond "not empty" are amber. With `sizes`, shapes are shown at those, and the first
    node that they break is red, unless `failing` names another. `around` keeps what is within `depth` of a tensor.
    """
    import graphviz

    try:
        graph.infer()
    except OpgraphError as error:
        failing = failing or error.node
    given = dict(sizes or {})
    broken = (node for node in graph.nodes if any(need.evaluate(given) is False for need in _conditions(node)))
    failing = failing or next(broken, None)
    nonempty = NO_FACTS
    for symbol in input_symbols(graph).values():
        nonempty = nonempty.learn(at_least(from_atom(symbol), 1))
    everything = (node for inner in graph.walk() for node in (*(v.node for v in inner.inputs), *inner.nodes))
    ids = {
        n: f"n{at}"
        for at, n in enumerate(everything)
        if not (n.outputs and _weight(n.outputs[0])) and (shape_ops or not _is_shape_op(n))
    }
    shown = set(ids) if around is None else _near(graph, around, depth, set(ids))
    outer = {inner: value for sub in graph.walk() for inner, value in zip(sub.placeholders, sub.captures)}
    font = {"fontname": "Helvetica", "fontsize": "10"}
    dot = graphviz.Digraph(
        graph_attr={"ranksep": "0.25", "nodesep": "0.3", **font},
        node_attr={"shape": "box", "style": "rounded,filled", "height": "0.3", **font},
        edge_attr={"color": "#666666", "arrowsize": "0.7", **font},
    )

    def edge(value: Value | None, target: str) -> None:
        while value in outer:
            value = outer[value]
        if value is not None and value.node in shown and value.node in ids:
            kind: object = type_or_none(value)
            if isinstance(kind, TensorType):
                kind = kind.shape if kind.known_dims is None else _dims_at(value, given)
            faint = {"color": "#cccccc", "fontcolor": "#999999"} if _is_shape_op(value.node) else {}
            dot.edge(ids[value.node], target, _label("" if kind is None else f" {kind}"), **faint)

    def add(inner: Graph, canvas: Any) -> None:
        for node in (*(value.node for value in inner.inputs), *inner.nodes):
            if node in shown and node in ids:
                needs = [need for need in _conditions(node) if not nonempty.decide(need)]
                style = (
                    _FAILS if node is failing else _RESTRICTS if needs else _DIMMED if _is_shape_op(node) else _PLAIN
                )
                if isinstance(node.op, Parameter):
                    canvas.node(ids[node], _label(node.outputs[0].name), **_EDGE)
                    continue
                lines = [
                    node.op.name,
                    node.name,
                    *list(_details(node))[:_MAX_LINES],
                    *(f"needs {need}"[:70] for need in needs[:3]),
                ]
                canvas.node(ids[node], _label(*lines), tooltip=_label(*(value.name for value in node.outputs)), **style)
                for value in dict.fromkeys((*node.inputs, *(v for sub in node.subgraphs for v in sub.outputs))):
                    edge(value, ids[node])
            for at, sub in enumerate(node.subgraphs):
                with canvas.subgraph(name=f"cluster_{ids.get(node, id(node))}_{at}") as cluster:
                    cluster.attr(label=_label(sub.name), color="#bbbbbb")
                    add(sub, cluster)

    add(graph, dot)
    for at, value in enumerate(graph.outputs):
        if around is None or value.node in shown:
            dot.node(f"out{at}", _label(value.name), **_EDGE)
            edge(value, f"out{at}")
    return str(dot.source)


def _render(source: str, form: str) -> bytes:
    import graphviz

    try:
        return bytes(graphviz.pipe("dot", form, source.encode(), quiet=True))
    except graphviz.ExecutableNotFound:
        raise FormatError(_INSTALL) from None
    except graphviz.CalledProcessError as error:
        raise FormatError(f"graphviz failed: {error.stderr.decode(errors='replace').strip()[:200]}") from None


def draw(graph: Graph, path: str | os.PathLike[str], **options: Any) -> None:
    """Write a .dot, .svg or .png picture. The options are those of `formats.to_dot`."""
    path = Path(path)
    form = path.suffix.lower()[1:]
    if form not in ("dot", "gv", "svg", "png"):
        raise UsageError(f"{path}: the name must end in .dot, .svg or .png")
    source = to_dot(graph, **options)
    with naming_file_in_errors(path), atomic_write(path) as file:
        file.write(source.encode() if form in ("dot", "gv") else _render(source, form))


def notebook_picture(graph: Graph) -> str | None:
    """None, which makes a notebook show text, if the graph is too large or graphviz is missing."""
    with contextlib.suppress(FormatError):
        if sum(not node.op.is_a(Constant) for node in graph.nodes) <= _MAX_IN_NOTEBOOK:
            return _render(to_dot(graph), "svg").decode()
    return None
