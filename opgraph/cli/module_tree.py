"""Breaks a model's cost down by the modules of the network that it was exported from, for `opgraph cost`.

Exporters leave traces of the module that each node came from, such as `encoder/layer/0`. `build_tree` groups the nodes
by those paths and sums their costs. The whole tree is too long to read, so `visible_modules` expands the most expensive
modules first, until a given number of lines is used up. The result looks like this:

    encoder
      layer.0
      layer.1
      (10 more)     The modules that are too small or too many to list.
    (MatMul)        The nodes of one op that lie in no deeper module.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from opgraph.analysis import NodeCost
from opgraph.dims import Dim
from opgraph.formats.provenance import module_paths

_MAX_DEPTH = 32  # Deeper modules are not told apart, which bounds the recursion.
_MAX_CHILD_LINES = 12  # The most lines for the children of a module other than the root.
_SIGNIFICANCE_RATIO = 200  # A module deserves a line if it has at least 1/200 of the model's total.


class Figures(NamedTuple):
    """The cost of some nodes, as numbers. The fields are in order of importance, so that the tuples sort by cost."""

    macs: int = 0  # Multiply-accumulates.
    parameters: int = 0
    activation_bytes: int = 0
    nodes: int = 0

    @classmethod
    def of_node(cls, row: NodeCost, sizes: Mapping[str, int]) -> Figures:
        """Return one node's figures at these sizes of the symbols. What is not known counts as 0."""
        return cls(_evaluate_or_zero(row.macs_dim, sizes), row.parameters, _evaluate_or_zero(row.bytes_dim, sizes), 1)

    @classmethod
    def total(cls, parts: Iterable[Figures]) -> Figures:
        """Return the sum of each field."""
        return cls(*map(sum, zip(*parts)))


def _evaluate_or_zero(amount: Dim | None, sizes: Mapping[str, int]) -> int:
    if amount is None:
        return 0
    return amount.evaluate(sizes) or 0


@attrs.define(eq=False)
class Module:
    """An entry of the tree: a module of the network, the nodes of one op, a control-flow node or a subgraph of one."""

    name: str
    figures: Figures  # These include the children's.
    children: list[Module] = attrs.Factory(list)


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
    by_op: dict[str, list[Figures]] = {}
    children = []
    for path, row in members:
        if len(path) > depth and depth < _MAX_DEPTH:
            by_submodule.setdefault(path[depth], []).append((path, row))
        elif row.bodies:
            children.append(_build_control_flow(row, sizes))
        else:
            by_op.setdefault(row.node.op.name, []).append(Figures.of_node(row, sizes))
    children += [_build_module(group, sizes, depth) for group in by_submodule.values()]
    if depth and not children:  # An innermost module is one line, and is not broken down by op.
        return Module(name, Figures.total(itertools.chain(*by_op.values())))
    children += [Module(f"({op_name})", Figures.total(parts)) for op_name, parts in by_op.items()]
    return Module(name, Figures.total(child.figures for child in children), children)


def _join_names(outer: str, inner: str) -> str:
    """Join two names of a path. Exporters repeat a list's name in its items, so `layer1/layer1.0` is `layer1.0`."""
    if not outer or inner.startswith(f"{outer}."):
        return inner
    return f"{outer}/{inner}"


def _build_control_flow(row: NodeCost, sizes: Mapping[str, int]) -> Module:
    """Return the entry for a node such as If or Loop, with a child for one run of each of its subgraphs."""
    bodies = []
    for body in row.bodies:
        subtree = build_tree(body.nodes, sizes)
        name = body.name if body.runs == 1 else f"{body.name}, one of {body.runs} runs"
        bodies.append(attrs.evolve(subtree, name=name))
    # The node's own multiply-accumulates and parameters include those of its subgraphs. The other figures do not.
    own = Figures.of_node(row, sizes)
    figures = own._replace(
        activation_bytes=own.activation_bytes + max(body.figures.activation_bytes for body in bodies),
        nodes=1 + sum(body.figures.nodes for body in bodies),
    )
    return Module(f"({row.node})", figures, bodies)


def visible_modules(root: Module, max_lines: int) -> Iterator[tuple[int, Module]]:
    """Yield the depth and the module for each line of the table, from top to bottom. The root itself has no line."""
    shown_children = _expand_most_expensive(root, max_lines)
    stack = [(0, child) for child in reversed(shown_children[root])]
    while stack:
        depth, module = stack.pop()
        yield depth, module
        stack += [(depth + 1, child) for child in reversed(shown_children.get(module, ()))]


def _expand_most_expensive(root: Module, max_lines: int) -> dict[Module, list[Module]]:
    """Choose the modules to expand, the most expensive first, and return the children to show for each."""
    shown_children: dict[Module, list[Module]] = {}
    lines_left = max_lines
    tie_breaker = itertools.count()
    heap = [((0, 0, 0), next(tie_breaker), root)]
    while heap:
        _, _, module = heapq.heappop(heap)
        limit = max_lines if module is root else _MAX_CHILD_LINES
        children = _merge_minor_children(module.children, limit, root.figures)
        if module is not root and (len(children) > lines_left or not _adds_information(children)):
            continue
        shown_children[module] = children
        lines_left -= len(children)
        for child in children:
            if child.children:
                priority = (-child.figures.macs, -child.figures.parameters, -child.figures.activation_bytes)
                heapq.heappush(heap, (priority, next(tie_breaker), child))
    return shown_children


def _adds_information(children: list[Module]) -> bool:
    """Return whether listing these children says more than their parent's line.

    A single child that has all the multiply-accumulates and parameters, and nothing inside it, only repeats that line.
    """
    costly = [child for child in children if child.figures.macs or child.figures.parameters]
    return len(costly) > 1 or any(child.children for child in costly or children)


def _merge_minor_children(children: list[Module], max_lines: int, total: Figures) -> list[Module]:
    """Return the children in order, with a last entry in place of those that are insignificant or do not fit."""
    significant = [child for child in children if _is_significant(child.figures, total)]
    significant.sort(key=lambda child: child.figures, reverse=True)
    shows_all = len(significant) == len(children) <= max_lines
    listed = set(significant if shows_all else significant[: max_lines - 1])
    minor = [child for child in children if child not in listed]
    if len(minor) < 2:  # Merging would not save a line.
        return children
    merged = Module(f"({len(minor)} more)", Figures.total(child.figures for child in minor))
    return [*(child for child in children if child in listed), merged]


def _is_significant(figures: Figures, total: Figures) -> bool:
    """Return whether some nodes have a notable share of the model's multiply-accumulates or parameters.

    If the model has neither, the activations and the number of nodes decide.
    """
    if total.macs or total.parameters:
        shares = [(figures.macs, total.macs), (figures.parameters, total.parameters)]
    else:
        shares = [(figures.activation_bytes, total.activation_bytes), (figures.nodes, total.nodes)]
    return any(_SIGNIFICANCE_RATIO * part >= whole > 0 for part, whole in shares)
