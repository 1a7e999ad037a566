"""Breaks a model's cost down by the modules of the network that it was exported from.

Exporters leave traces of the module that each node came from, such as `encoder/layer/0`. `build_tree` groups the nodes
by those paths and sums their costs at given sizes. The nodes of one op that lie in no deeper module make an entry too,
which is named like `(MatMul)`.

The children of an entry add up to its own figures. The exception is an If whose branch the data chooses, which counts
the dearer one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from opgraph.analysis.costs.counting import BodyCost, NodeCost, subgraph_bytes, walk_node_costs
from opgraph.analysis.costs.module_paths import module_paths
from opgraph.dims import Dim
from opgraph.graph import Node
from opgraph.wording import format_bytes, format_count

_MAX_DEPTH = 32  # Deeper modules are not told apart, which bounds the recursion.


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
