"""Groups a model's nodes into the boxes of a picture of its modules, and words what each box says.

The modules are those of `opgraph cost`, down to a given depth. Some nodes lie in no module at that depth, and in a
model without module names all do. Such *loose* nodes share a box if they lie between the same modules, and a long run
of them is cut where the fewest tensors cross. `pictures` draws the result.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from opgraph import analysis
from opgraph.analysis import NodeCost
from opgraph.analysis.costs.counting import subgraph_attribute_name, walk_node_costs
from opgraph.analysis.costs.module_tree import Figures, Module, build_tree
from opgraph.analysis.short_forms import ShortForms
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.dims.keys import NamedSizes
from opgraph.errors import OpgraphError
from opgraph.formats.drawing.parts import Box, Overview, describe_value, is_shape_op
from opgraph.graph import Graph, Node, Value
from opgraph.graph.leaves import Constant
from opgraph.graph.printer import shorten_name
from opgraph.graph.value import type_or_none
from opgraph.types import TensorType
from opgraph.wording import format_count, format_sizes, join_first, pluralize

_MAX_AUTOMATIC_BOXES = 50
_MAX_DEPTH = 40  # The tree has no more levels, and by then every loose node has a box of its own.
_LOOSE_BOXES = 4  # A model without modules gets about this many boxes times two to the power of the depth.
_MAX_SHAPES = 2
_MAX_NAMES = 4
_LINE_WIDTH = 64


class ModuleBoxes:
    """The modules of one model, from which a picture can be made at any depth.

    Args:
        graph: The model. If its inference fails, or it does not run at `sizes`, the boxes have no costs.
        sizes: Values for some symbols. The costs take typical values for the others, while the shapes keep them.
    """

    def __init__(self, graph: Graph, sizes: Mapping[str, int]) -> None:
        self._graph = with_named_dims(graph)
        self._originals = dict(zip(_all_nodes(self._graph), _all_nodes(graph)))
        self._shape_sizes = sizes
        self._short_forms: ShortForms | None = None
        self._unset_sizes: list[str] = []  # These depend on the data, and so have no typical value.
        try:
            report = analysis.cost(self._graph)
            typical = report.valid_sizes.typical() or {}
            given = {name: sizes[name] for name in typical if name in sizes}
            nearby = report.valid_sizes.recommended(typical | given) if given else None
            self._cost_sizes = NamedSizes({**(nearby or typical), **sizes})
            self._rows = {row.node: row for row in walk_node_costs(report.nodes)}
            in_macs = {name for row in self._rows.values() if row.macs_dim is not None for name in row.macs_dim.symbols}
            self._unset_sizes = [name for name in report.data_symbols if name in in_macs and name not in sizes]
            if given and report.valid_sizes.violations(given):
                self._cost_sizes, self._rows, self._unset_sizes = NamedSizes({}), {}, []
            if not sizes:  # The short forms need not hold at the given sizes.
                self._short_forms = ShortForms(self._graph, report.valid_sizes)
        except OpgraphError:
            self._cost_sizes, self._rows, self._unset_sizes = NamedSizes({}), {}, []
        self._trees: dict[Graph, Module] = {}
        self._captured: dict[Value, Value] = {}
        for subgraph in self._graph.walk():
            self._captured.update(zip(subgraph.placeholders, subgraph.captures))

    def choose_depth(self) -> int:
        """Return the greatest depth at which the picture stays easy to read, and shows more than at the one before."""
        best_depth, best_count = 1, 0
        for depth in range(1, _MAX_DEPTH):
            count = len(self._group(depth))
            if count > _MAX_AUTOMATIC_BOXES or count == best_count:
                break
            best_depth, best_count = depth, count
        return best_depth

    def overview(self, depth: int) -> Overview:
        """Return the boxes at a depth, with one for each input and output, and the edges between them."""
        boxes = self._group(min(depth, _MAX_DEPTH))
        box_of = {inner: box for box in boxes for node in box.nodes for inner in _with_nested_nodes(node)}
        box_of |= {node: box for box in boxes for node in box.nodes}  # An opened subgraph has boxes of its own.
        ends = []
        for value in self._graph.required_inputs:
            box_of[value.node] = Box([value.name, self._shape_text(value)], [value.node], is_interface=True)
            ends.append(box_of[value.node])

        edges: dict[tuple[Box, Box], dict[Value, None]] = {}

        def connect(value: Value, target: Box) -> None:
            while value in self._captured:
                value = self._captured[value]
            source = box_of.get(value.node)
            if source is not None and source is not target:
                edges.setdefault((source, target), {})[value] = None

        for node, box in box_of.items():
            results = (value for subgraph in node.subgraphs for value in subgraph.outputs)
            # The nodes of a subgraph have their own edges from the values that it captures.
            for value in itertools.chain(node.inputs, results):
                if value is not None:
                    connect(value, box)
        for value in self._graph.outputs:
            ends.append(Box([value.name, self._shape_text(value)], [], is_interface=True))
            connect(value, ends[-1])

        data = {edge: [value for value in values if not is_shape_op(value.node)] for edge, values in edges.items()}
        inputs: dict[Box, list[Value]] = {}
        outputs: dict[Box, list[Value]] = {}
        for (source, target), values in data.items():
            outputs.setdefault(source, []).extend(values)
            inputs.setdefault(target, []).extend(values)
        for box in boxes:
            box.lines[1:1] = [
                *self._shape_lines("in", inputs.get(box, ())),
                *self._shape_lines("out", outputs.get(box, ())),
            ]
        # An edge that carries only sizes is left out, unless one of its boxes would have no other on that side.
        shown = {
            (source, target): not values
            for (source, target), values in data.items()
            if values or not inputs[target] or not outputs[source]
        }
        for box in (*boxes, *ends):
            box.nodes = [self._originals[inner] for inner in self._nodes_shown_by(box, box_of)]
        return Overview([*ends, *boxes], shown, self._caption(depth, any(box.frames for box in boxes)))

    def _nodes_shown_by(self, box: Box, box_of: Mapping[Node, Box]) -> list[Node]:
        return [inner for node in box.nodes for inner in _with_nested_nodes(node) if box_of.get(inner) is box]

    # Grouping the nodes.

    def _group(self, depth: int) -> list[Box]:
        """Return the boxes at a depth, so far without their shapes."""
        boxes: list[Box] = []
        pending: list[tuple[Graph, int, tuple[str, ...]]] = [(self._graph, depth, ())]
        while pending:
            graph, levels, frames = pending.pop()
            modules, loose, opened = self._split_tree(graph, levels)
            guests, runs = _group_loose_nodes(graph, [module for _, module in modules], loose, opened, levels)
            for name, module in modules:
                extra = guests.get(module, [])
                figures = Figures.total([module.figures, *map(self._figures, extra)])
                boxes.append(Box([_shorten(name), *self._cost_lines(figures)], [*module.nodes, *extra], frames))
            boxes += [self._loose_box(nodes, frames, is_opened=nodes[0] in opened) for nodes in runs]
            for node, levels_left in opened.items():
                for subgraph in node.subgraphs:
                    frame = f"{subgraph_attribute_name(node, subgraph)} of {node}"
                    pending.append((subgraph, levels_left, (*frames, frame)))
        return boxes

    def _split_tree(
        self, graph: Graph, depth: int
    ) -> tuple[list[tuple[str, Module]], dict[Node, str], dict[Node, int]]:
        """Cut the tree of a graph or subgraph at a depth.

        Returns:
            The modules at that depth with their paths; the loose nodes, each with the path of the module that it lies
            in; and those of them whose subgraphs are drawn too, each with the depth that is left for those.
        """
        if graph not in self._trees:
            rows = [self._row(node) for node in graph.nodes if not node.op.is_a(Constant)]
            self._trees[graph] = build_tree(rows, self._cost_sizes)
        root = self._trees[graph]
        modules, loose, opened = [], {}, {}
        pending = [(root, root.name, depth)]
        while pending:
            parent, path, levels = pending.pop()
            # A model that is one module has nothing to show but its nodes.
            for child in parent.children or [Module("()", parent.figures, nodes=parent.nodes)]:
                if child.name.startswith("(") and (child.is_control_flow or not child.children):
                    loose.update(dict.fromkeys(child.nodes, path))
                    if levels > 1:
                        opened.update({node: levels - 1 for node in child.nodes if node.subgraphs})
                elif levels > 1 and child.children:
                    pending.append((child, _join_path(path, child.name), levels - 1))
                else:
                    modules.append((_join_path(path, child.name), child))
        return modules, loose, opened

    def _row(self, node: Node) -> NodeCost:
        """Return a node's cost, which is unknown if it was not counted, as in a branch that cannot run."""
        return self._rows.get(node) or NodeCost(node, 0, None, None, omits_macs=True)

    def _figures(self, node: Node) -> Figures:
        return Figures.of_node(self._row(node), self._cost_sizes)._replace(nodes=len(_with_nested_nodes(node)))

    # Writing the lines of a box.

    def _loose_box(self, nodes: list[Node], frames: tuple[str, ...], is_opened: bool) -> Box:
        """Return the box for some loose nodes, which is headed by their main ops."""
        main_nodes = [node for node in nodes if not is_shape_op(node)] or nodes
        figures = {node: self._figures(node) for node in nodes}
        counts = Counter(node.op.name for node in main_nodes)
        costly = {node.op.name for node in main_nodes if figures[node].macs or node.subgraphs}
        names = sorted(counts, key=lambda name: (name not in costly, -counts[name]))
        heading = ", ".join(name if counts[name] == 1 else f"{counts[name]} {name}" for name in names[:_MAX_NAMES])
        lines = [_shorten(heading + (", ..." if len(names) > _MAX_NAMES else ""))]
        if not is_opened:  # Otherwise the boxes of its subgraphs have the cost.
            lines += self._cost_lines(Figures.total(figures.values()))
        if main_nodes[-1].outputs:
            lines.append(_shorten(f"last tensor: {main_nodes[-1].outputs[0].name}"))
        return Box(lines, nodes, frames, is_module=False)

    def _cost_lines(self, figures: Figures) -> list[str]:
        counts = [pluralize(figures.nodes, "node")]
        if figures.parameters:
            counts.append(f"{format_count(figures.parameters)} parameter{'s' if figures.parameters > 1 else ''}")
        has_macs = self._rows and (figures.macs or figures.unknown_macs)
        return [", ".join(counts), *([f"multiply-accumulates: {figures.macs_text()}"] if has_macs else [])]

    def _shape_lines(self, side: str, values: Iterable[Value]) -> list[str]:
        """Return a line for each of the first few distinct shapes. Those of the most axes come first."""
        ordered = sorted(dict.fromkeys(values), key=_rank, reverse=True)
        texts = [text for text in dict.fromkeys(map(self._shape_text, ordered)) if text]
        lines = [f"{side} {text}" for text in texts[:_MAX_SHAPES]]
        if len(texts) > _MAX_SHAPES:
            lines[-1] += f" and {pluralize(len(texts) - _MAX_SHAPES, 'other shape')}"
        return lines

    def _shape_text(self, value: Value) -> str:
        value_type = type_or_none(value)
        if self._short_forms is not None and isinstance(value_type, TensorType) and value_type.known_dims is not None:
            shortened = self._short_forms.shorten(value_type)
            assert isinstance(shortened, TensorType)
            text = str(list(shortened.dims))
        else:
            text = describe_value(value, self._shape_sizes)
        return text if len(text) <= _LINE_WIDTH else f"{text[: _LINE_WIDTH - 4]} ..."

    def _caption(self, depth: int, has_frames: bool) -> list[str]:
        lines = [f"Each box is a module at depth {depth}, or, if it is dashed, a group of nodes in no such module."]
        if not self._rows:
            lines.append("Costs are not shown, as the model has an error, or these sizes break its rules.")
        elif self._cost_sizes:
            lines.append(f"Costs are at {format_sizes(self._cost_sizes)}.")
        if self._unset_sizes:
            names = join_first(self._unset_sizes, _MAX_NAMES)
            lines.append(f"Sizes that depend on the data ({names}) count towards the costs only if they are set.")
        if self._rows and has_frames:
            lines.append("Inside a frame, costs are for one run of that subgraph.")
        proviso = self._short_forms and self._short_forms.proviso()
        if proviso:
            lines.append(f"The shapes hold when {proviso}.")
        return lines


def _group_loose_nodes(
    graph: Graph, modules: Sequence[Module], loose: Mapping[Node, str], opened: Mapping[Node, int], depth: int
) -> tuple[dict[Module, list[Node]], list[list[Node]]]:
    """Divide the loose nodes of one graph into groups, each in the order in which its nodes run.

    Returns:
        The nodes that serve a module, and so are drawn as part of it, and the groups that get boxes of their own.
    """
    owners: dict[Node, object] = {node: module for module in modules for node in module.nodes}
    owners |= {node: node for node in opened}
    # A node's stage is the most boxes that data has passed on its way. Grouping by stage adds no cycle to the picture.
    stages = {value.node: 0 for value in (*graph.required_inputs, *graph.placeholders)}
    for node in graph.nodes:
        sources = [value.node for value in node.operands if value is not None and value.node in stages]
        if sources and not is_shape_op(node):
            stages[node] = max(
                stages[x] + (owners.get(x, loose.get(x)) != owners.get(node, loose.get(node))) for x in sources
            )

    # A node that only prepares weights or sizes joins the first node that uses it.
    keys: dict[Node, object] = dict(owners)
    order = {node: index for index, node in enumerate(graph.nodes)}
    for node in reversed(graph.nodes):
        if node in loose and node not in opened:
            users = [user for value in node.outputs for user in value.users if user in keys and user not in opened]
            if node in stages or not users:
                keys[node] = loose[node], stages.get(node)
            else:
                keys[node] = keys[min(users, key=order.__getitem__)]
    groups: dict[object, list[Node]] = {}
    for node in graph.nodes:
        if node in loose:
            groups.setdefault(keys[node], []).append(node)

    # Exporters leave some nodes of a module without its name. They show by having no neighbour outside it.
    guests: dict[Module, list[Node]] = {}
    for key, group in list(groups.items()):
        origins = {keys.get(x.node) for node in group for x in node.operands if x is not None and x.node in stages}
        targets = {keys.get(user) for node in group for value in node.outputs for user in value.users}
        neighbours = origins - {key}
        is_enclosed = len(neighbours) == 1 and neighbours == targets - {key} and key not in opened
        host = neighbours.pop() if is_enclosed and not isinstance(key, Module) else key
        if isinstance(host, Module) and not any(value.is_output for node in group for value in node.outputs):
            guests.setdefault(host, []).extend(groups.pop(key))

    length = max((len(owners) + len(loose)) // (_LOOSE_BOXES << depth), 1)
    # Between modules a short run stays whole, since the depth is meant to open the modules.
    if len(owners) > len(loose):
        length = max(length, len(loose))
    return guests, [run for group in groups.values() for run in _cut_into_runs(group, length)]


def _cut_into_runs(nodes: list[Node], length: int) -> list[list[Node]]:
    """Cut a list of nodes into runs of about this length, at the places that the fewest tensors cross."""
    index_of = {node: index for index, node in enumerate(nodes)}
    changes = [0] * (len(nodes) + 1)
    for index, node in enumerate(nodes):
        for value in node.outputs:
            changes[index + 1] += 1
            changes[max((index_of.get(user, index) for user in value.users), default=index) + 1] -= 1
    crossing = list(itertools.accumulate(changes))
    runs, start = [], 0
    while len(nodes) - start > length * 3 // 2:
        ideal = start + length
        places = range(ideal - length // 2, ideal + length // 2 + 1)
        stop = min((crossing[place], abs(place - ideal), place) for place in places)[2]
        runs.append(nodes[start:stop])
        start = stop
    return [*runs, nodes[start:]]


def _all_nodes(graph: Graph) -> list[Node]:
    return [node for x in graph.walk() for node in (*(value.node for value in x.inputs), *x.nodes)]


def _with_nested_nodes(node: Node) -> list[Node]:
    """Return a node and those of its subgraphs at any depth, other than constants."""
    nested = (inner for subgraph in node.subgraphs for x in subgraph.walk() for inner in x.nodes)
    return [node, *(inner for inner in nested if not inner.op.is_a(Constant))]


def _join_path(outer: str, inner: str) -> str:
    """Join a module's name to its parent's path, which need not repeat a list's name, as in `layer1/layer1.0`."""
    head, _, last = outer.rpartition("/")
    return "/".join(filter(None, [head if inner.startswith(f"{last}.") else outer, inner]))


def _rank(value: Value) -> int:
    value_type = type_or_none(value)
    return len(value_type.known_dims or ()) if isinstance(value_type, TensorType) else 0


def _shorten(text: str) -> str:
    return shorten_name(text, _LINE_WIDTH)
