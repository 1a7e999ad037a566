"""Draws graphs with graphviz.

`to_dot` describes a graph in the DOT language, and `draw` has graphviz's `dot` program render that. A node is a box
with its op, its attributes and its weights, and an edge is labelled with its value's shape. A box also lists the node's
*conditions*, which are what it needs of the input sizes in order to run, such as `H >= 3`. A picture of
modules has a box for each module instead, which `module_boxes` works out from the model's cost.

The `graphviz` package is imported inside the functions, so that importing this module stays cheap.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from opgraph.arguments import check_int, check_kind, check_path
from opgraph.dims import Condition, at_least
from opgraph.dims.expr import from_atom
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.dims.readable import readable_condition
from opgraph.errors import FormatError, OpgraphError, UsageError
from opgraph.formats.drawing.parts import Box, Overview, describe_value, is_shape_op
from opgraph.formats.files import atomic_write, naming_file_in_errors
from opgraph.graph import Attribute, AttributeKind, Graph, Node, Value
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.attributes import collect_attributes
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.leaves import Constant, Parameter
from opgraph.graph.names import name_of
from opgraph.graph.printer import printable
from opgraph.types import Tensor

_MAX_NODES_IN_NOTEBOOK = 300
# These limit what one box shows.
_MAX_DETAILS = 8
_MAX_DETAIL_LENGTH = 60
_MAX_CONDITIONS = 3
_MAX_CONDITION_LENGTH = 70
_MAX_SHORT_CONDITION_LENGTH = 30
_MAX_LISTED_INTEGERS = 8

_FONT = {"fontname": "Helvetica", "fontsize": "10"}
_PLAIN_STYLE = {"fillcolor": "#eef3fb", "color": "#5b7db1"}
_INPUT_OUTPUT_STYLE = {"fillcolor": "#ffffff", "color": "#444444", "shape": "oval", "style": "filled"}
_SHAPE_OP_STYLE = {"fillcolor": "#fafafa", "color": "#cccccc", "fontcolor": "#999999"}
_SHAPE_EDGE_STYLE = {"color": "#cccccc", "fontcolor": "#999999"}
_RESTRICTING_STYLE = {"fillcolor": "#fff1cc", "color": "#d99a00", "penwidth": "2"}
_LOOSE_STYLE = {"style": "rounded,filled,dashed"}
_FAILING_STYLE = {"fillcolor": "#ffd9d9", "color": "red", "penwidth": "3"}


def draw(graph: Graph, path: str | os.PathLike[str], **options: Any) -> None:
    """Write a picture of a graph to a file.

    Args:
        graph: The graph to draw.
        path: A name that ends in `.svg` or `.png`, which need graphviz's `dot` program, or in `.dot` or `.gv`.
        **options: The keyword arguments of `opgraph.formats.to_dot`.

    Raises:
        FormatError: The `dot` program is missing or fails, or the file cannot be written.
        UsageError: The path has another extension.
    """
    check_graph(graph, "og.draw(GRAPH, picture_path)")
    check_path(path, "og.draw(graph, 'model.svg')")
    path = Path(path)
    image_format = path.suffix.lower().removeprefix(".")
    if image_format not in ("dot", "gv", "svg", "png"):
        raise UsageError(f"{path}: the name must end in .dot, .svg or .png")
    source = to_dot(graph, **options)
    with naming_file_in_errors(path), atomic_write(path) as file:
        file.write(source.encode() if image_format in ("dot", "gv") else _render(source, image_format))


def notebook_picture(graph: Graph) -> str | None:
    """Return a graph as SVG. If it is too large or graphviz fails, return None, which makes a notebook show text."""
    with contextlib.suppress(FormatError):
        computing_nodes = [node for node in graph.nodes if not node.op.is_a(Constant)]
        if len(computing_nodes) <= _MAX_NODES_IN_NOTEBOOK:
            return _render(to_dot(graph), "svg").decode()
    return None


def to_dot(
    graph: Graph,
    *,
    around: str | None = None,
    depth: int = 3,
    sizes: Mapping[SymbolLike, int] | None = None,
    failing: Node | None = None,
    shape_ops: bool = True,
    modules: int = 0,
) -> str:
    """Return a graph in graphviz's DOT language.

    A node that restricts the input sizes, beyond that they are not 0, is amber. A failing node is red. A graph whose
    inference fails can still be drawn, with the shapes that it has.

    Args:
        graph: The graph to draw.
        around: The name of a tensor. If it is given, only the nodes near the one that computes it are drawn.
        depth: How many edges away from that node the picture reaches.
        sizes: Values for the symbolic sizes, at which the shapes are shown.
        failing: The node to mark as failing. By default it is the one at which inference fails, or else the first that
            cannot run at `sizes`.
        shape_ops: Whether to draw the nodes that only compute with sizes, such as Shape. They are grey.
        modules: If it is 1 or more, each module at this depth is drawn as one box, with its shapes and its cost. Nodes
            that lie in no module are grouped too. `around` and `depth` then count boxes. With 0, every node is drawn.

    Raises:
        UsageError: `modules` is negative, or `around` is not the name of a tensor.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 1, "L"])
        >>> "needs L >= 3" in og.formats.to_dot(og.Graph([x], [ops.MaxPool(kernel=[3])(x)]))
        True
    """
    check_graph(graph, "to_dot(GRAPH)")
    depth = check_int(depth, "depth", "depth=3")
    if check_int(modules, "modules", "modules=2") < 0:
        raise UsageError(f"modules must be a depth from 1 on, or 0 for every node, found {modules}")
    check_kind(failing, Node | None, "failing", "a Node", "failing=error.node")
    sizes = by_name({} if sizes is None else sizes)
    try:
        graph.infer()
    except OpgraphError as error:
        failing = failing or error.node
    failing = failing or _find_failing_node(graph, sizes)
    if modules:
        from opgraph.formats.drawing.module_boxes import ModuleBoxes

        overview = ModuleBoxes(graph, sizes).overview(int(modules))
        if around is not None:
            overview = _keep_nearby_boxes(overview, graph.value(around), depth)
        return _draw_overview(graph, overview, failing, shape_ops)
    node_ids = _assign_node_ids(graph, shape_ops)
    shown = set(node_ids)
    if around is not None:
        shown = _find_nearby_nodes(graph.value(around).node, depth, shown)

    picture = _Picture(graph, node_ids, shown, sizes, failing)
    picture.add_graph(graph, picture.dot)
    for index, value in enumerate(graph.outputs):
        if around is None or value.node in shown:
            picture.add_output(value, f"out{index}")
    return str(picture.dot.source)


class _Picture:
    """A graphviz graph that is being built.

    Args:
        graph: The top-level graph.
        node_ids: The DOT id of each node that can be drawn.
        shown: The nodes to draw. Those that have no id are skipped.
        sizes: Values for the symbolic sizes in the labels of the edges.
        failing: The node to mark as failing, if any.
    """

    def __init__(
        self, graph: Graph, node_ids: dict[Node, str], shown: set[Node], sizes: dict[str, int], failing: Node | None
    ) -> None:
        self._node_ids = node_ids
        self._drawn = shown & node_ids.keys()
        self._sizes = sizes
        self._failing = failing
        self._nonempty = _assume_nonempty_inputs(graph)
        # Inside a subgraph, a placeholder stands for each value that is captured from the enclosing graph.
        self._captured: dict[Value, Value] = {}
        for subgraph in graph.walk():
            self._captured.update(zip(subgraph.placeholders, subgraph.captures))
        self.dot = _new_digraph()

    def add_graph(self, graph: Graph, canvas: Any) -> None:
        """Draw a graph's inputs and nodes on a graphviz graph or cluster. Each subgraph gets a cluster of its own."""
        for node in _inputs_and_nodes(graph):
            if node in self._drawn:
                self._add_node(node, canvas)
            for index, subgraph in enumerate(node.subgraphs):
                with canvas.subgraph(name=f"cluster_{self._node_ids.get(node, id(node))}_{index}") as cluster:
                    cluster.attr(label=_make_label(subgraph.name), color="#bbbbbb")
                    self.add_graph(subgraph, cluster)

    def add_output(self, value: Value, dot_id: str) -> None:
        """Draw an output of the top-level graph."""
        self.dot.node(dot_id, _make_label(value.name), **_INPUT_OUTPUT_STYLE)
        self._add_edge(value, dot_id)

    def _add_node(self, node: Node, canvas: Any) -> None:
        """Draw a node, and the edges from its inputs and from the outputs of its subgraphs."""
        dot_id = self._node_ids[node]
        if isinstance(node.op, Parameter):
            canvas.node(dot_id, _make_label(node.outputs[0].name), **_INPUT_OUTPUT_STYLE)
            return
        restrictions = _find_restrictions(_conditions_of(node), self._nonempty)
        details = list(_describe_node(node))[:_MAX_DETAILS]
        needs = map(_describe_condition, restrictions[:_MAX_CONDITIONS])
        label = _make_label(node.op.name, name_of(node), *details, *needs)
        tooltip = _make_label(*(value.name for value in node.outputs))
        canvas.node(dot_id, label, tooltip=tooltip, **self._choose_style(node, restrictions))

        subgraph_outputs = [value for subgraph in node.subgraphs for value in subgraph.outputs]
        for value in dict.fromkeys([*node.inputs, *subgraph_outputs]):
            if value is not None:
                self._add_edge(value, dot_id)

    def _choose_style(self, node: Node, restrictions: list[Condition]) -> dict[str, str]:
        if node is self._failing:
            return _FAILING_STYLE
        if restrictions:
            return _RESTRICTING_STYLE
        return _SHAPE_OP_STYLE if is_shape_op(node) else _PLAIN_STYLE

    def _add_edge(self, value: Value, target_id: str) -> None:
        """Draw an edge from the node that computes a value, if that node is drawn."""
        while value in self._captured:
            value = self._captured[value]
        if value.node not in self._drawn:
            return
        style = _SHAPE_EDGE_STYLE if is_shape_op(value.node) else {}
        shape = describe_value(value, self._sizes)
        label = _make_label(shape and f" {shape}")  # The leading space sets it off from its edge.
        self.dot.edge(self._node_ids[value.node], target_id, label, **style)


def _new_digraph() -> Any:
    import graphviz

    return graphviz.Digraph(
        graph_attr={"ranksep": "0.25", "nodesep": "0.3", **_FONT},
        node_attr={"shape": "box", "style": "rounded,filled", "height": "0.3", **_FONT},
        edge_attr={"color": "#666666", "arrowsize": "0.7", **_FONT},
    )


# Pictures of modules


def _draw_overview(graph: Graph, overview: Overview, failing: Node | None, shape_ops: bool) -> str:
    """Return the DOT source for a picture of modules. A box has the colour of the most notable of its nodes."""
    dot = _new_digraph()
    dot.attr(label=_make_label(*overview.caption, " "), labelloc="t")
    nonempty = _assume_nonempty_inputs(graph)
    symbols = set(graph.symbols)
    ids: dict[Box, str] = {}
    frame_ids: dict[tuple[str, ...], str] = {}
    for box in overview.boxes:
        lines = box.lines
        conditions = dict.fromkeys(condition for node in box.nodes for condition in _conditions_of(node))
        restrictions = _find_restrictions((x for x in conditions if x.symbols and x.symbols <= symbols), nonempty)
        if box.is_interface:
            style = _INPUT_OUTPUT_STYLE
        elif failing in box.nodes:
            style, lines = _FAILING_STYLE, [*lines, f"fails at {failing}"]
        elif restrictions:
            style, lines = _RESTRICTING_STYLE, [*lines, _summarise_conditions(restrictions)]
        elif not all(map(is_shape_op, box.nodes)):
            style = _PLAIN_STYLE
        elif shape_ops:
            style = _SHAPE_OP_STYLE
        else:
            continue
        ids[box] = f"m{len(ids)}"
        with contextlib.ExitStack() as stack:
            canvas = dot
            for level, title in enumerate(box.frames, start=1):  # graphviz merges the clusters of one name.
                name = frame_ids.setdefault(box.frames[:level], f"cluster_{len(frame_ids)}")
                canvas = stack.enter_context(canvas.subgraph(name=name))
                canvas.attr(label=_make_label(title), color="#bbbbbb")
            canvas.node(ids[box], _make_label(*lines), **style, **({} if box.is_module else _LOOSE_STYLE))
    for (source, target), carries_sizes in overview.edges.items():
        if source in ids and target in ids:
            dot.edge(ids[source], ids[target], **(_SHAPE_EDGE_STYLE if carries_sizes else {}))
    return str(dot.source)


def _summarise_conditions(conditions: list[Condition]) -> str:
    """Return one line for the conditions of a box: the only one if it is short, or else the symbols in them."""
    if len(conditions) == 1 and len(str(conditions[0])) <= _MAX_SHORT_CONDITION_LENGTH:
        return _describe_condition(conditions[0])
    names = sorted({name for condition in conditions for name in condition.symbols})
    return f"restricts {', '.join(names)} (see `opgraph sizes`)"


def _keep_nearby_boxes(overview: Overview, value: Value, depth: int) -> Overview:
    """Keep the boxes within `depth` edges of the one that computes a value or, for a weight, of those that use it."""
    nearby = {box for box in overview.boxes if value.node in box.nodes}
    nearby = nearby or {box for box in overview.boxes if not set(value.users).isdisjoint(box.nodes)}
    for _ in range(min(depth, len(overview.boxes))):
        nearby |= {box for edge in overview.edges if not nearby.isdisjoint(edge) for box in edge}
    return overview._replace(boxes=[box for box in overview.boxes if box in nearby])


# Choosing the nodes


def _inputs_and_nodes(graph: Graph) -> list[Node]:
    return [*(value.node for value in graph.inputs), *graph.nodes]


def _assign_node_ids(graph: Graph, shape_ops: bool) -> dict[Node, str]:
    """Give a DOT id to each node that can be drawn. A weight gets none, as it is listed in the box of each user."""
    all_nodes = [node for subgraph in graph.walk() for node in _inputs_and_nodes(subgraph)]
    node_ids = {}
    for index, node in enumerate(all_nodes):
        is_weight = bool(node.outputs) and _weight_of(node.outputs[0]) is not None
        if not is_weight and (shape_ops or not is_shape_op(node)):
            node_ids[node] = f"n{index}"
    return node_ids


def _find_nearby_nodes(center: Node, depth: int, candidates: set[Node]) -> set[Node]:
    """Return `center`, and the candidates that it reaches over at most `depth` edges in either direction."""
    nearby, frontier = {center}, {center}
    for _ in range(depth):
        producers = {value.node for node in frontier for value in node.operands if value is not None}
        users = {user for node in frontier for value in node.outputs for user in value.users}
        frontier = ((producers | users) & candidates) - nearby
        if not frontier:
            break
        nearby |= frontier
    return nearby


def _find_failing_node(graph: Graph, sizes: dict[str, int]) -> Node | None:
    """Return the first node that has a condition which is false at these sizes."""
    for node in graph.nodes:
        if any(condition.evaluate(sizes) is False for condition in _conditions_of(node)):
            return node
    return None


def _assume_nonempty_inputs(graph: Graph) -> Facts:
    """Return the assumption that every symbolic input size is at least 1, from which conditions can be proved."""
    facts = NO_FACTS
    for symbol in input_symbols(graph).values():
        facts = facts.learn(at_least(from_atom(symbol), 1))
    return facts


def _find_restrictions(conditions: Iterable[Condition], nonempty: Facts) -> list[Condition]:
    """Return the conditions that ask for more than inputs that are not empty, each once and in its shortest form."""
    return list(dict.fromkeys(readable_condition(x, nonempty) for x in conditions if not nonempty.decide(x)))


def _conditions_of(node: Node) -> list[Condition]:
    try:
        return node.conditions
    except OpgraphError:  # Inference fails at this node, or at one upstream of it.
        return []


def _weight_of(value: Value) -> Tensor | None:
    """Return the tensor of a constant, or the default of an input that has one."""
    parameter = value.made_by(Parameter)
    return value.tensor if parameter is None else parameter.default


# Writing the labels


def _describe_node(node: Node) -> Iterator[str]:
    """Yield a line for each attribute that is worth showing, and then one for each weight."""
    for attribute, setting in collect_attributes(node):
        if attribute.kind is AttributeKind.GRAPH or _is_trivial_list(attribute, setting):
            continue
        for text in node.op.format_attributes():
            if text.startswith(f"{attribute.name}=") and "epsilon" not in text:
                yield text[:_MAX_DETAIL_LENGTH]
    for value in node.inputs:
        if value is not None and (tensor := _weight_of(value)) is not None:
            yield _describe_weight(tensor)


def _describe_condition(condition: Condition) -> str:
    """Return a line for a condition. One that is cut short says so, since the rest may be an alternative."""
    text = f"needs {condition}"
    return text if len(text) <= _MAX_CONDITION_LENGTH else f"{text[: _MAX_CONDITION_LENGTH - 4]} ..."


def _is_trivial_list(attribute: Attribute, setting: Any) -> bool:
    """Return True for a list of integers that says nothing: pads that are all 0, or strides and the like of all 1."""
    if attribute.kind is not AttributeKind.INTS or attribute.name in ("kernel", "perm"):
        return False
    neutral = 0 if "pads" in attribute.name else 1
    return all(item == neutral for item in setting or ())


def _describe_weight(tensor: Tensor) -> str:
    """Return the elements of a single number or of a few integers, and otherwise the tensor's type."""
    if tensor.size == 1 or (tensor.size <= _MAX_LISTED_INTEGERS and tensor.dtype.is_integer):
        cut_to_four_decimals = re.sub(r"(\.\d{4})\d+", r"\1", str(tensor.numpy().tolist()))
        return cut_to_four_decimals[:_MAX_DETAIL_LENGTH]
    return f"{tensor.dtype}{list(tensor.shape)}"


def _make_label(*texts: str) -> str:
    """Join the texts that are not empty into lines that graphviz shows literally, not as markup or escapes."""
    import graphviz

    lines = [line for text in texts if text for line in text.split("\n")]
    label = r"\n".join(printable(line).replace("\\", "\\\\") for line in lines)
    without_entities = re.sub(r"&(?=#?\w*;)", "&amp;", label)
    return graphviz.nohtml(without_entities)


def _render(source: str, image_format: str) -> bytes:
    """Run the `dot` program on DOT source, and return the image."""
    import graphviz

    try:
        return bytes(graphviz.pipe("dot", image_format, source.encode(), quiet=True))
    except graphviz.ExecutableNotFound:
        raise FormatError(
            "`dot` is missing; install it with `apt install graphviz` or `brew install graphviz`, or write a .dot file"
        ) from None
    except graphviz.CalledProcessError as error:
        raise FormatError(f"graphviz failed: {error.stderr.decode(errors='replace').strip()[:200]}") from None
