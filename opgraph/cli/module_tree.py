"""A model's cost as a tree of its modules, opened as far as a screen allows."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from opgraph.analysis import NodeCost
from opgraph.dims import Dim
from opgraph.formats.provenance import module_paths

_MAX_DEPTH = 32
_MAX_CHILDREN = 12  # lines; the smallest of more are shown as one


class Figures(NamedTuple):
    macs: int = 0
    parameters: int = 0
    activation_bytes: int = 0
    nodes: int = 0

    @classmethod
    def of(cls, row: NodeCost, sizes: Mapping[str, int]) -> Figures:
        return cls(_at(row.macs_dim, sizes), row.parameters, _at(row.bytes_dim, sizes), 1)

    @classmethod
    def total(cls, parts: Iterable[Figures]) -> Figures:
        return cls(*map(sum, zip(*parts)))


def _at(amount: Dim | None, sizes: Mapping[str, int]) -> int:
    return 0 if amount is None else amount.evaluate(sizes) or 0


@attrs.define(eq=False)
class Module:
    name: str
    figures: Figures
    children: list[Module] = attrs.Factory(list)


def tree(rows: Sequence[NodeCost], sizes: Mapping[str, int]) -> Module:
    return _grouped("", list(zip(module_paths([row.node for row in rows]), rows)), sizes)


def _grouped(name: str, rows: list[tuple[list[str], NodeCost]], sizes: Mapping[str, int], depth: int = 0) -> Module:
    """Nodes that lie in no further module go together by op."""
    while rows and all(len(path) > depth and path[depth] == rows[0][0][depth] for path, _ in rows):
        name, depth = _joined(name, rows[0][0][depth]), depth + 1
    inner: dict[str, list[tuple[list[str], NodeCost]]] = {}
    by_op: dict[str, list[Figures]] = {}
    children = []
    for path, row in rows:
        if len(path) > depth and depth < _MAX_DEPTH:
            inner.setdefault(path[depth], []).append((path, row))
        elif row.bodies:
            children.append(_with_bodies(row, sizes))
        else:
            by_op.setdefault(row.node.op.name, []).append(Figures.of(row, sizes))
    children += [_grouped("", members, sizes, depth) for members in inner.values()]
    if depth and not children:  # a module without modules is one line
        return Module(name, Figures.total(itertools.chain(*by_op.values())))
    children += [Module(f"({op})", Figures.total(parts)) for op, parts in by_op.items()]
    return Module(name, Figures.total(child.figures for child in children), children)


def _joined(outer: str, inner: str) -> str:
    """Exporters repeat a list's name in those of its items, as in `layer1/layer1.0`."""
    return inner if not outer or inner.startswith(f"{outer}.") else f"{outer}/{inner}"


def _with_bodies(row: NodeCost, sizes: Mapping[str, int]) -> Module:
    bodies = []
    for body in row.bodies:
        inside = tree(body.nodes, sizes)
        name = body.name if body.runs == 1 else f"{body.name}, one of {body.runs} runs"
        bodies.append(attrs.evolve(inside, name=name))
    own = Figures.of(row, sizes)
    most = max(body.figures.activation_bytes for body in bodies)
    figures = own._replace(activation_bytes=own.activation_bytes + most, nodes=1 + sum(x.figures.nodes for x in bodies))
    return Module(f"({row.node})", figures, bodies)


def opened(root: Module, lines: int) -> Iterator[tuple[int, Module]]:
    """Each module that is shown, with its depth. The dearest are opened first, for as long as there are lines."""
    shown: dict[Module, list[Module]] = {}
    ties = itertools.count()
    waiting = [((0, 0, 0), next(ties), root)]
    while waiting:
        _, _, module = heapq.heappop(waiting)
        children = _fewer(module.children, lines if module is root else _MAX_CHILDREN, root.figures)
        if module is root or (len(children) <= lines and _says_more(children)):
            shown[module], lines = children, lines - len(children)
            for child in (child for child in children if child.children):
                macs, parameters, made, _ = child.figures
                heapq.heappush(waiting, ((-macs, -parameters, -made), next(ties), child))
    stack = [(0, child) for child in reversed(shown[root])]
    while stack:
        depth, module = stack.pop()
        yield depth, module
        stack += [(depth + 1, child) for child in reversed(shown.get(module, ()))]


def _says_more(children: list[Module]) -> bool:
    """One child that has all that counts, and nothing inside, only repeats its parent's line."""
    counting = [child for child in children if child.figures.macs or child.figures.parameters]
    return len(counting) > 1 or any(child.children for child in counting or children)


def _fewer(children: list[Module], most: int, whole: Figures) -> list[Module]:
    """In their own order, with those that hardly count, or do not fit, as one."""

    def counts(module: Module) -> bool:
        pairs = list(zip(module.figures, whole))
        return any(200 * part >= total > 0 for part, total in (pairs[:2] if whole.macs or whole.parameters else pairs))

    ranked = sorted(filter(counts, children), key=lambda module: module.figures, reverse=True)
    kept = set(ranked if len(ranked) == len(children) <= most else ranked[: most - 1])
    others = [child for child in children if child not in kept]
    if len(others) < 2:
        return children
    rest = Module(f"({len(others)} more)", Figures.total(child.figures for child in others))
    return [*(child for child in children if child in kept), rest]
