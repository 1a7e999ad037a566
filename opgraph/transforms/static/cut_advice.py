"""Adds to a refusal where the model can be cut, so that the parts around the node at fault can be made static."""

from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Graph, Node
from opgraph.graph.traversal import ancestors, nodes_downstream
from opgraph.transforms.cutting import CutPoints, cut_options, nearest_values


def with_cut_advice(error: AdaptationError, original: Graph) -> AdaptationError:
    """Return an error that also says where to cut the caller's model, and whose `node` is that model's if possible."""
    node: Node | None = error.node
    if node is None or node.graph is None:
        return error
    while node.graph.parent is not None:  # Only the outermost graph can be cut.
        subgraph = node.graph
        node = next(outer for outer in node.graph.parent.nodes if subgraph in outer.subgraphs)
    points = CutPoints(original)
    variable = set(nodes_downstream(node.graph.required_inputs))
    before = nearest_values(node.operands, points.has, lambda value: value.node.operands)
    ends = [value.name for value in before if value.node in variable]
    after = nearest_values(node.outputs, points.has, lambda value: [x for user in value.users for x in user.outputs])
    starts = [value.name for value in after if value.users and not value.is_output]

    parts = []
    if ends and _can_extract(original, [], ends):
        parts.append(f"{cut_options([], ends)} for the part before it")
    if starts and _can_extract(original, starts, []):
        parts.append(f"{cut_options(starts, [])} for the part after it")
    advice = [f"use `opgraph cut` with {', and with '.join(parts)}"] if parts else []
    if not parts:
        advice.append("no `cut` helps, as nothing that could be made static lies before or after it")
    if _reads_integer_default(node):
        advice.append("if an input's default sets a size, first use `freeze_defaults` or `fold --freeze-defaults`")

    advised = AdaptationError("; ".join([str(error), *advice]))
    advised.node = points.original_node(node) or error.node
    return advised


def _can_extract(graph: Graph, starts: list[str], ends: list[str]) -> bool:
    try:
        return all(value.is_used for value in graph.extract(starts, ends).inputs)
    except OpgraphError:
        return False


def _reads_integer_default(node: Node) -> bool:
    defaults = set(node.graph.inputs) - set(node.graph.required_inputs)
    return any(value in defaults and value.dtype.is_integer for other in ancestors([node]) for value in other.outputs)
