"""Pictures of graphs, through graphviz."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..dims import NO_FACTS, at_least, of_atom
from ..errors import FormatError, OpgraphError, UsageError
from ..graph import AttributeKind, Constant, Graph, Node, Parameter, Value, collect, printable
from ..types import TensorType
from ._files import about, replacing

_MAX_IN_NOTEBOOK = 300
_MAX_LINES = 8
_PLAIN = {"fillcolor": "#eef3fb", "color": "#5b7db1"}
_EDGE = {"fillcolor": "#ffffff", "color": "#444444", "shape": "oval", "style": "filled"}
_DIMMED = {"fillcolor": "#fafafa", "color": "#cccccc", "fontcolor": "#999999"}
_RESTRICTS = {"fillcolor": "#fff1cc", "color": "#d99a00", "penwidth": "2"}
_FAILS = {"fillcolor": "#ffd9d9", "color": "red", "penwidth": "3"}
_INSTALL = "`dot` is missing; install it with `apt install graphviz` or `brew install graphviz`, or write a .dot file"


def _label(*lines: str) -> Any:
    """Text that graphviz shows as it is, not as markup, escapes or entities."""
    import graphviz

    text = r"\n".join(printable(part).replace("\\", "\\\\") for line in lines if line for part in line.split("\n"))
    return graphviz.nohtml(re.sub(r"&(?=#?\w*;)", "&amp;", text))


def _is_weight(value: Value | None) -> bool:
    return value is None or type(value.node.op) is Constant or getattr(value.node.op, "default", None) is not None


def _is_shape_op(node: Node) -> bool:
    return bool(node._inputs) and all(getattr(value._type, "elements", None) is not None for value in node.outputs)


def _details(node: Node) -> Iterator[str]:
    for attribute, value in collect(node):
        trivial = attribute.kind is AttributeKind.INTS and set(value or ()) <= {int("pads" not in attribute.name)}
        if (
            not (trivial and attribute.name != "kernel" and attribute.name != "perm")
            and attribute.kind is not AttributeKind.GRAPH
        ):
            yield from (
                text[:60]
                for text in node.op.settings_text()
                if text.startswith(f"{attribute.name}=") and "epsilon" not in text
            )
    for value in node.inputs:
        if value is not None and _is_weight(value):
            op: Any = value.node.op
            tensor = op.value if type(op) is Constant else op.default
            small = tensor.size == 1 or (tensor.size <= 8 and tensor.dtype.is_integer)
            yield (
                re.sub(r"(\.\d{4})\d+", r"\1", str(tensor.numpy().tolist()))[:60]
                if small
                else f"{tensor.dtype}{list(tensor.shape)}"
            )


def _near(graph: Graph, name: str, depth: int, shown: set[Node]) -> set[Node]:
    found = frontier = {graph.value(name).node}
    for _ in range(depth):
        before = {value.node for node in frontier for value in node._inputs if value is not None}
        frontier = (
            before | {user for node in frontier for value in node.outputs for user in value._uses}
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
        graph._infer()
    except OpgraphError as error:
        failing = failing or error.node
    given = dict(sizes or {})
    broken = (
        node for node in graph.nodes if any(need.condition.evaluate(given) is False for need in node._requirements)
    )
    failing = failing or next(broken, None)
    nonempty = NO_FACTS
    for symbol in graph._symbols().values():
        nonempty = nonempty.learn(at_least(of_atom(symbol), 1))
    everything = (node for inner in graph._walk() for node in (*(v.node for v in inner.inputs), *inner.nodes))
    ids = {
        n: f"n{at}"
        for at, n in enumerate(everything)
        if not (n.outputs and _is_weight(n.outputs[0])) and (shape_ops or not _is_shape_op(n))
    }
    shown = set(ids) if around is None else _near(graph, around, depth, set(ids))
    outer = {inner: value for sub in graph._walk() for inner, value in zip(sub._placeholders, sub._captured)}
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
            kind = value._type and value.type
            if isinstance(kind, TensorType):
                kind = kind.shape if kind.known_dims is None else [dim.substitute(given) for dim in kind.dims]
            faint = {"color": "#cccccc", "fontcolor": "#999999"} if _is_shape_op(value.node) else {}
            dot.edge(ids[value.node], target, _label("" if kind is None else f" {kind}"), **faint)

    def add(inner: Graph, canvas: Any) -> None:
        for node in (*(value.node for value in inner.inputs), *inner.nodes):
            if node in shown and node in ids:
                needs = (
                    [] if node is not failing and not node._requirements else [n.condition for n in node._requirements]
                )
                needs = [need for need in needs if not nonempty.decide(need)]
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
    with about(path), replacing(path) as file:
        file.write(source.encode() if form in ("dot", "gv") else _render(source, form))


def notebook_picture(graph: Graph) -> str | None:
    """None, which makes a notebook show text, if the graph is too large or graphviz is missing."""
    with contextlib.suppress(FormatError):
        if sum(type(node.op) is not Constant for node in graph.nodes) <= _MAX_IN_NOTEBOOK:
            return _render(to_dot(graph), "svg").decode()
    return None
