"""Breaks a model's cost down by the modules of the network that it was exported from, for `opgraph cost`.

Exporters leave traces of the module that each node came from, such as `encoder/layer/0`. `build_tree` groups the nodes
by those paths and sums their costs. The whole tree is too long to read, so `visible_modules` folds repeated layers into
one line, and opens the modules level by level until a given number of lines is used up. The result looks like this:

    encoder
      layer.0-11 (sum of 12)
        attention               The attention of all 12 layers.
        (10 more)               The modules that are too small or too many to list.
    (MatMul)                    The nodes of one op that lie in no deeper module.

The lines under a module add up to its own. The exception is an If whose branch the data chooses, which counts the
dearer one.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import attrs

from opgraph.analysis import BodyCost, NodeCost
from opgraph.analysis.costs.counting import subgraph_bytes, walk_node_costs
from opgraph.cli.output import format_bytes, format_count
from opgraph.dims import Dim
from opgraph.formats.provenance import module_paths
from opgraph.graph import Node

_MAX_DEPTH = 32  # Deeper modules are not told apart, which bounds the recursion.
_MAX_CHILD_LINES = 12  # The most lines for the children of a module other than the root.
_SIGNIFICANCE_RATIO = 200  # A module deserves a line if it has at least 1/200 of the model's total.
_EXPANSION_RATIO = 10  # It is opened if it has at least 1/10.
_MAX_INDEX_DIGITS = 9
_MAX_LISTED_INDICES = 4


class Figures(NamedTuple):
    """The cost of some nodes, as numbers. The fields are in order of importance, so that the tuples sort by cost."""

    macs: int = 0  # Multiply-accumulates.
    parameters: int = 0
    activation_bytes: int = 0
    nodes: int = 0
    unknown_macs: int = 0  # The number of nodes whose multiply-accumulates are left out, wholly or in part.
    unknown_bytes: int = 0  # The same for the bytes.

    @classmethod
    def of_node(cls, row: NodeCost, sizes: Mapping[str, int]) -> Figures:
        """Return one node's figures at these sizes of the symbols."""
        macs, activation_bytes = _evaluate(row.macs_dim, sizes), _evaluate(row.bytes_dim, sizes)
        omits_macs = row.omits_macs or (macs is None and row.macs_dim is not None)
        omits_bytes = activation_bytes is None or row.omits_subgraph
        return cls(macs or 0, row.parameters, activation_bytes or 0, 1, int(omits_macs), int(omits_bytes))

    @classmethod
    def total(cls, parts: Iterable[Figures]) -> Figures:
        """Return the sum of each field."""
        return cls(*map(sum, zip(*parts)))

    def macs_text(self) -> str:
        """Return the multiply-accumulates as text, such as "1.20 G", "at least 1.20 G" or "unknown"."""
        return _partial_text(format_count(self.macs), self.macs, self.unknown_macs)

    def bytes_text(self) -> str:
        """Return the bytes of the activations as text, in the same way."""
        return _partial_text(format_bytes(self.activation_bytes), self.activation_bytes, self.unknown_bytes)


def _partial_text(text: str, known_part: int, unknown_count: int) -> str:
    if not unknown_count:
        return text
    return f"at least {text}" if known_part else "unknown"


def _evaluate(amount: Dim | None, sizes: Mapping[str, int]) -> int | None:
    return None if amount is None else amount.evaluate(sizes)


@attrs.define(eq=False)
class Module:
    """An entry of the tree: a module of the network, the nodes of one op, a control-flow node or a subgraph of one.

    Attributes:
        name: The part of the module's path that its parent does not have.
        figures: The cost, including that of the children.
        children: The entries inside this one.
        nodes: The nodes in this entry and its children, without those of subgraphs.
        is_control_flow: Whether this is a node such as If or Loop, whose children are its subgraphs.
    """

    name: str
    figures: Figures
    children: list[Module] = attrs.Factory(list)
    nodes: list[Node] = attrs.Factory(list)
    is_control_flow: bool = False

    @classmethod
    def sum_of(cls, name: str, parts: Sequence[Module], children: Sequence[Module] = ()) -> Module:
        """Return an entry with the figures and the nodes of all the parts."""
        nodes = [node for part in parts for node in part.nodes]
        return cls(name, Figures.total(part.figures for part in parts), list(children), nodes)


# A node's cost, after the names of the modules that the node lies in, from the outermost inward.
_PathAndCost = tuple[list[str], NodeCost]


def build_tree(rows: Sequence[NodeCost], sizes: Mapping[str, int]) -> Module:
    """Group the costs of a graph's nodes by module, with figures at these sizes, and return the root."""
    paths = module_paths([row.node for row in rows])
    return _build_module(list(zip(paths, rows)), sizes, depth=0)


def _build_module(members: list[_PathAndCost], sizes: Mapping[str, int], depth: int) -> Module:
    """Return the module for some nodes whose paths agree in their first `depth` names."""
    # The further names that all the paths share make up this module's name, so a chain of modules takes one line.
    name = ""
    while members and all(len(path) > depth and path[depth] == members[0][0][depth] for path, _ in members):
        name = _join_names(name, members[0][0][depth])
        depth += 1

    by_submodule: dict[str, list[_PathAndCost]] = {}
    by_op: dict[str, list[NodeCost]] = {}
    children = []
    for path, row in members:
        if len(path) > depth and depth < _MAX_DEPTH:
            by_submodule.setdefault(path[depth], []).append((path, row))
        elif row.bodies:
            children.append(_build_control_flow(row, sizes))
        else:
            by_op.setdefault(row.node.op.name, []).append(row)
    children += [_build_module(group, sizes, depth) for group in by_submodule.values()]
    # An innermost module is one line, and is not broken down by op.
    is_innermost = depth > 0 and not children
    for op_name, rows in by_op.items():
        figures = Figures.total(Figures.of_node(row, sizes) for row in rows)
        children.append(Module(f"({op_name})", figures, nodes=[row.node for row in rows]))
    return Module.sum_of(name, children, () if is_innermost else children)


def _join_names(outer: str, inner: str) -> str:
    """Join two names of a path. Exporters repeat a list's name in its items, so `layer1/layer1.0` is `layer1.0`."""
    if not outer or inner.startswith(f"{outer}."):
        return inner
    return f"{outer}/{inner}"


def _build_control_flow(row: NodeCost, sizes: Mapping[str, int]) -> Module:
    """Return the entry for a node such as If or Loop, with a child for each subgraph and one for its own outputs."""
    bodies = [_build_body(body, sizes) for body in row.bodies]
    inside = Figures.total(body.figures for body in bodies)
    # The node's own multiply-accumulates and parameters include those of its subgraphs. The other figures do not.
    own = Figures.of_node(row, sizes)
    outputs = Figures(activation_bytes=own.activation_bytes, nodes=1, unknown_bytes=own.unknown_bytes)
    inner_bytes = _evaluate(subgraph_bytes(row), sizes)
    unknown_bytes = own.unknown_bytes
    if inner_bytes is None or any(inner.omits_bytes for inner in walk_node_costs([row])):
        unknown_bytes += max(inside.unknown_bytes, 1)
    # Where the exact sum is not known, the subgraph of which most is known gives a lower bound.
    if inner_bytes is None:
        inner_bytes = max(body.figures.activation_bytes for body in bodies)
    figures = own._replace(
        macs=max(own.macs, *(body.figures.macs for body in bodies)) if own.unknown_macs else own.macs,
        activation_bytes=own.activation_bytes + inner_bytes,
        nodes=1 + inside.nodes,
        unknown_bytes=unknown_bytes,
    )
    children = [*bodies, Module("(its outputs)", outputs, nodes=[row.node])]
    return Module(f"({row.node})", figures, children, [row.node], is_control_flow=True)


def _build_body(body: BodyCost, sizes: Mapping[str, int]) -> Module:
    """Return the entry for all the runs of a subgraph at these sizes."""
    tree = build_tree(body.nodes, sizes)
    is_taken, runs = body.when.evaluate(sizes), body.runs.evaluate(sizes)
    if is_taken is False:
        name, runs = f"{body.name} (not run at these sizes)", 0
    elif runs == 1:
        name = body.name if is_taken else f"{body.name} (if it is taken)"
    else:
        name = f"{body.name} ({body.runs if runs is None else runs} runs)"
    return attrs.evolve(tree if runs == 1 else _repeat(tree, runs), name=name)


def _repeat(module: Module, runs: int | None) -> Module:
    """Return an entry with the figures of this many runs. None stands for a number that is not known."""
    once = module.figures
    figures = once._replace(macs=once.macs * (runs or 0), activation_bytes=once.activation_bytes * (runs or 0))
    if runs is None:
        figures = figures._replace(unknown_macs=once.unknown_macs or int(once.macs > 0), unknown_bytes=once.nodes)
    elif runs == 0:
        figures = figures._replace(unknown_macs=0, unknown_bytes=0)
    return attrs.evolve(module, figures=figures, children=[_repeat(child, runs) for child in module.children])


# Repeated layers.


def fold_repeats(siblings: Sequence[Module]) -> list[Module]:
    """Replace each set of repeated layers with one entry for their sum, in the place of the first.

    Layers are repeats if their names differ only in numbers, and they have the same multiply-accumulates and the same
    number of parameters. A layer without parameters may repeat any, since shared weights count only where first used.
    """
    groups: dict[object, list[Module]] = {}
    first_parameters: dict[object, int] = {}
    for module in siblings:
        figures = module.figures
        if module.is_control_flow or module.name.startswith("("):
            groups[module] = [module]
            continue
        kind = (re.sub(r"_?\d+", "", module.name), figures.macs, figures.unknown_macs)
        first = first_parameters.setdefault(kind, figures.parameters)
        shares_weights = not figures.parameters and (figures.macs or figures.unknown_macs)
        groups.setdefault((kind, first if shares_weights else figures.parameters), []).append(module)
    return [
        group[0] if len(group) == 1 else _overlay(_name_of_repeats([layer.name for layer in group]), group)
        for group in groups.values()
    ]


def _overlay(name: str, layers: Sequence[Module]) -> Module:
    """Return the sum of some layers, in which their children of the same name are summed too."""
    namesakes: dict[object, list[Module]] = {}
    for layer in layers:
        # A layer that is not broken down counts as a child of its own, so that the children still add up.
        for child in layer.children or [layer]:
            child_name = child.name.removeprefix(f"{layer.name}.")  # As in `cv2.0/cv2.0.1`.
            namesakes.setdefault(child if child.is_control_flow else child_name, []).append(child)
    children = []
    if any(layer.children for layer in layers):
        for key, group in namesakes.items():
            children.append(group[0] if len(group) == 1 else _overlay(str(key), group))
    return Module.sum_of(name, layers, children)


def _name_of_repeats(names: Sequence[str]) -> str:
    """Return one name for several that differ only in numbers.

    >>> _name_of_repeats(["layer.0", "layer.1", "layer.2"]), _name_of_repeats(["ffn", "ffn_1"])
    ('layer.0-2 (sum of 3)', 'ffn* (sum of 2)')
    """
    split_names = [re.split(r"(\d+)", name) for name in names]  # The numbers are at the odd positions.
    if len({tuple(parts[::2]) for parts in split_names}) > 1:
        pattern = re.sub(r"_?\d+", "*", max(names, key=len))
    else:
        pattern = "".join(map(_join_numbers, zip(*split_names)))
    return f"{pattern} (sum of {len(names)})"


def _join_numbers(texts: Sequence[str]) -> str:
    """Return what stands for the texts at one place in some names: the common text, a range, a short list or `*`."""
    distinct = sorted(set(texts), key=lambda text: (len(text), text))
    if len(distinct) == 1:
        return distinct[0]
    if len(distinct[-1]) <= _MAX_INDEX_DIGITS and int(distinct[-1]) - int(distinct[0]) == len(distinct) - 1:
        return f"{distinct[0]}-{distinct[-1]}"
    return ",".join(distinct) if len(distinct) <= _MAX_LISTED_INDICES else "*"


# The lines to show.


def visible_modules(root: Module, max_lines: int) -> Iterator[tuple[int, Module]]:
    """Yield the depth and the module for each line of the table, from top to bottom. The root itself has no line."""
    shown_children = _expand_by_level(root, max_lines)
    stack = [(0, child) for child in reversed(shown_children[root])]
    while stack:
        depth, module = stack.pop()
        yield depth, module
        stack += [(depth + 1, child) for child in reversed(shown_children.get(module, ()))]


def _expand_by_level(root: Module, max_lines: int) -> dict[Module, list[Module]]:
    """Choose the modules to open, level by level and the dearest first, and return the children to show for each."""
    shown_children = {root: _merge_minor_children(fold_repeats(root.children), max_lines, root.figures)}
    lines_left = max_lines - len(shown_children[root])
    level = shown_children[root]
    while level:
        next_level = []
        is_level_complete = True
        for module in sorted(level, key=lambda module: _weight(module.figures, root.figures), reverse=True):
            if max_lines < sys.maxsize and _weight(module.figures, root.figures) * _EXPANSION_RATIO < 1:
                break
            children = module.children
            if not module.is_control_flow:
                children = _merge_minor_children(fold_repeats(children), _MAX_CHILD_LINES, root.figures)
            if not _adds_information(children):
                continue
            if len(children) > lines_left:
                is_level_complete = False
                continue
            shown_children[module] = children
            lines_left -= len(children)
            next_level += children
        level = next_level if is_level_complete else []
    return shown_children


def _adds_information(children: list[Module]) -> bool:
    """Return whether listing these children says more than their parent's line.

    A single child that has all the multiply-accumulates and parameters, and nothing inside it, only repeats that line.
    """
    costly = [
        child for child in children if child.figures.macs or child.figures.unknown_macs or child.figures.parameters
    ]
    return len(costly) > 1 or any(child.children for child in costly or children)


def _merge_minor_children(children: list[Module], max_lines: int, total: Figures) -> list[Module]:
    """Return the children in order, with a last entry in place of those that are insignificant or do not fit."""
    significant = [child for child in children if _weight(child.figures, total) * _SIGNIFICANCE_RATIO >= 1]
    significant.sort(key=lambda child: _weight(child.figures, total), reverse=True)
    shows_all = len(significant) == len(children) <= max_lines
    listed = set(significant if shows_all else significant[: max_lines - 1])
    minor = [child for child in children if child not in listed]
    if len(minor) < 2:  # Merging would not save a line.
        return children
    merged = Module.sum_of(f"({len(minor)} more)", minor)
    return [*(child for child in children if child in listed), merged]


def _weight(figures: Figures, total: Figures) -> Fraction:
    """Return how much some nodes matter: their greatest share of the multiply-accumulates or the parameters.

    Their share of the nodes whose multiply-accumulates are unknown counts too. If the model has none of all these, the
    activations and the number of nodes decide.
    """
    shares = [
        (figures.macs, total.macs),
        (figures.parameters, total.parameters),
        (figures.unknown_macs, total.unknown_macs),
    ]
    if not any(whole for _, whole in shares):
        shares = [(figures.activation_bytes, total.activation_bytes), (figures.nodes, total.nodes)]
    return max((Fraction(part, whole) for part, whole in shares if whole), default=Fraction(0))
