"""What running a graph costs."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import attrs
import sympy

from ..dims import INF, ZERO, Dim, Terms, combine, latex, terms_text
from ..errors import ShapeError, UsageError, no_such
from ..graph import Constant, Graph, Inference, Node, Parameter, Value, last_uses
from ..types import ElementType, SequenceType, Tensor, UnknownRankError, ValueType, tensor_inside
from ._sizes import ValidSizes, with_named_inputs

_Sum = Counter[Dim]  # a total as multiples of sizes, which no limit on the length of one dim cuts short


def _add(total: _Sum, dim: Dim, times: int = 1) -> None:
    factor = math.gcd(*dim.terms.values()) or 1  # so that multiples of one size can be compared
    key = dim // factor
    total[key] += times * factor if dim else 0
    if not total[key]:
        del total[key]


def _formula(total: Mapping[Dim, int]) -> sympy.Expr:
    return sympy.Add(*(dim.to_sympy() * times for dim, times in total.items()))


def _text(total: Mapping[Dim, int]) -> str:
    terms: Terms = {}
    for dim, times in total.items():
        terms = combine(terms, 1, dim.terms, times)
    return terms_text(terms)


def _number(total: Mapping[Dim, int], sizes: Mapping[str, int]) -> int | None:
    values = [(dim.evaluate(sizes), times) for dim, times in total.items()]
    return None if any(value is None for value, _ in values) else sum((value or 0) * times for value, times in values)


@attrs.frozen
class NodeCost:
    """One node's share. `macs` is None where the op is not counted, and `activation_bytes` where a size is unknown."""

    node: Node
    parameters: int
    macs_dim: Dim | None = attrs.field(alias="macs")
    """`macs` as a dim."""
    bytes_dim: Dim | None = attrs.field(alias="bytes")
    """`activation_bytes` as a dim."""

    @property
    def macs(self) -> sympy.Expr:
        """Multiply-accumulates, as a sympy expression."""
        return None if self.macs_dim is None else self.macs_dim.to_sympy()

    @property
    def activation_bytes(self) -> sympy.Expr:
        """Bytes of the node's outputs, as a sympy expression."""
        return None if self.bytes_dim is None else self.bytes_dim.to_sympy()


def _bytes_of(value: Value) -> Dim | None:
    kind = value.type
    item = tensor_inside(kind)
    if item.known_dims is None or item.dtype is ElementType.DYNAMIC:
        return None
    size = item.size * item.dtype.numpy.itemsize * (kind.length if isinstance(kind, SequenceType) else 1)
    return size if size.is_known else None


def _weight(value: Value) -> Tensor | None:
    parameter = value.made_by(Parameter)
    tensor = value.tensor if parameter is None else parameter.default
    return tensor if tensor and tensor.shape and tensor.dtype not in (ElementType.INT64, ElementType.BOOL) else None


class _Counter:
    """Counts multiply-accumulates. Each call of a function counts at its own sizes."""

    def __init__(self, types: Inference) -> None:
        self._types = types
        self._totals: dict[Inference, Dim | None] = {}

    def macs(self, node: Node) -> Dim | None:
        return self._count(self._types, node, lambda value: value.type)

    def _count(self, types: Inference, node: Node, type_of: Callable[[Value], ValueType]) -> Dim | None:
        if (body := types.called(node)) is not None:
            if body not in self._totals:
                counts = [self._count(body, inner, body.type) for inner in body.graph.nodes]
                known = [count for count in counts if count is not None]
                self._totals[body] = sum(known, ZERO) if known else None
            return self._totals[body]
        try:
            count = node.op.macs(
                [value and type_of(value) for value in node.operands], list(map(type_of, node.outputs))
            )
        except UnknownRankError:
            return None
        return count if count is None or count.is_known else None


class _Change(NamedTuple):
    """The sizes of what one node allocates, and of what is freed once it has run."""

    made: list[Dim]
    freed: list[Dim]


def _memory_changes(graph: Graph) -> list[_Change]:
    """What the evaluator holds: first the inputs, then node by node."""
    owners: dict[Value, Value] = {}  # a reshaped tensor is its source's memory
    holders = Counter[Value]()
    changes = [_Change([_bytes_of(value) or ZERO for value in graph.inputs if not _weight(value)], [])]
    for node, unneeded in last_uses(graph).items():
        changes.append(change := _Change([], []))
        for value in (value for value in node.outputs if value.tensor is None):
            owner = owners.get(node.inputs[0]) if node.op.is_view else value
            if owner is not None:
                owners[value] = owner
                holders[owner] += 1
                if owner is value:
                    change.made.append(_bytes_of(value) or ZERO)
        for owner in (owners[value] for value in unneeded if value in owners):
            holders[owner] -= 1
            if not holders[owner]:
                change.freed.append(_bytes_of(owner) or ZERO)
    return changes


class Cost:
    """The answer of `cost`. Totals are sympy expressions of the input symbols; `at` gives numbers.

    Multiply-accumulates are those of convolutions, matrix products, recurrent layers and attention. Parameters are
    the constant arrays other than int64 and bool. Peak memory is the most that the evaluator holds between nodes:
    the inputs and the live activations, without weights or a kernel's scratch space.
    """

    def __init__(self, graph: Graph) -> None:
        graph = with_named_inputs(graph)
        counter = _Counter(graph.infer())
        self._symbols, self._valid = graph.symbols, ValidSizes(graph)
        weights: dict[Value, Tensor] = {}
        self._macs, self._bytes = _Sum(), _Sum()
        rows = []
        for node in graph.nodes:
            if not node.op.is_a(Constant):
                nested = (inner for sub in node.subgraphs for each in sub.walk() for inner in each.nodes)
                used = (*node.operands, *(value for inner in nested for value in inner.outputs))
                new = {v: tensor for v in used if v and v not in weights and (tensor := _weight(v))}
                weights |= new
                sizes = [_bytes_of(value) for value in node.outputs]
                known = [size for size in sizes if size is not None]
                made = sum(known, ZERO) if len(known) == len(sizes) else None
                rows.append(
                    row := NodeCost(node, sum(tensor.size for tensor in new.values()), counter.macs(node), made)
                )
                for total, dim in (self._macs, row.macs_dim), (self._bytes, made):
                    _add(total, dim or ZERO)
        self.nodes: tuple[NodeCost, ...] = tuple(rows)
        """Each node but the constants, in the order in which they run."""
        self._changes = _memory_changes(graph)
        self.parameters: int = sum(tensor.size for tensor in weights.values())
        self.parameter_bytes: int = sum(tensor.nbytes for tensor in weights.values())
        self.uncounted: tuple[str, ...] = tuple(sorted({row.node.op.name for row in rows if row.macs_dim is None}))
        """The ops whose arithmetic is not in `macs`."""
        self.unsized: tuple[Node, ...] = tuple(row.node for row in rows if row.bytes_dim is None)
        """The nodes whose outputs are of unknown size, and so not in the totals of bytes."""

    @property
    def macs(self) -> sympy.Expr:
        """Multiply-accumulates in total."""
        return _formula(self._macs)

    @property
    def activation_bytes(self) -> sympy.Expr:
        """Bytes of all the nodes' outputs."""
        return _formula(self._bytes)

    @property
    def peak_bytes(self) -> sympy.Expr:
        """The most bytes that are held at once."""
        return sympy.Max(*map(_formula, self._peaks), evaluate=False)

    @cached_property
    def _peaks(self) -> list[_Sum]:
        """What is held after each node, without the moments that another one clearly exceeds."""
        live, peaks = _Sum(), list[_Sum]()
        for made, freed in self._changes:
            for size in made:
                _add(live, size)
            if not any(live <= peak for peak in peaks[-16:]):
                peaks[-16:] = [*(peak for peak in peaks[-16:] if not peak <= live), live.copy()]
            for size in freed:
                _add(live, size, -1)
        return peaks

    def _check(self, sizes: Iterable[str]) -> None:
        known = {*self._symbols, *(name for dim in self._bytes for name in dim.symbols)}
        for name in set(sizes) - known:
            raise no_such("symbol", name, sorted(known))

    def at(self, sizes: Mapping[str, int]) -> dict[str, int | None]:
        """Each total by its attribute's name, as a number; None where that needs a symbol that is missing."""
        self._check(sizes)
        peaks = [_number(peak, sizes) for peak in self._peaks]
        return {
            "parameters": self.parameters,
            "parameter_bytes": self.parameter_bytes,
            "macs": _number(self._macs, sizes),
            "activation_bytes": _number(self._bytes, sizes),
            "peak_bytes": None if None in peaks else max(peak or 0 for peak in peaks),
        }

    def fit(self, limit: int, sizes: Mapping[str, int] | None = None) -> dict[str, int] | None:
        """The largest valid value of the one symbol not in `sizes` for which weights plus peak fit `limit` bytes."""
        given = dict(sizes or {})
        self._check(given)
        free = [name for name in self._symbols if name not in given]
        if len(free) != 1:
            raise UsageError(f"exactly one symbol must be left free, found {', '.join(free) or 'none'}")
        (name,) = free
        if self.unsized or self.at(given | {name: 1})["peak_bytes"] is None:
            raise ShapeError("some sizes are unknown or depend on the data, so the memory needed is not known")
        valid = self._valid

        def fits(size: int) -> bool:
            return self.parameter_bytes + (self.at(given | {name: size})["peak_bytes"] or 0) <= limit

        allowed = valid._set(name)
        low, high = allowed.lower, 2**62 if allowed.upper == INF else int(allowed.upper)
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if fits(middle) else (low, middle - 1)
        best = valid.neighbours(given | {name: low + 1}, name)[0]
        return {name: best} if best and fits(best) and valid.accepts(given | {name: best}) is not False else None

    def texts(self) -> dict[str, str]:
        """The totals that may be formulas, written as dims are."""
        peaks = list(map(_text, self._peaks))
        peak = peaks[0] if len(peaks) == 1 else f"max({', '.join(peaks)})"
        return {"macs": _text(self._macs), "activation_bytes": _text(self._bytes), "peak_bytes": peak}

    def _rows(self) -> list[tuple[str, sympy.Expr | int]]:
        totals = self.parameters, self.macs, self.activation_bytes, self.peak_bytes
        return list(zip(("parameters", "multiply-accumulates", "activation bytes", "peak bytes"), totals))

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {total}" for name, total in self._rows())

    def _repr_latex_(self) -> str:
        rows = (
            rf"\text{{{name}}} & {latex(sympy.Integer(total) if isinstance(total, int) else total)}"
            for name, total in self._rows()
        )
        return r"$$\begin{array}{ll}" + r" \\ ".join(rows) + r"\end{array}$$"


def cost(graph: Graph) -> Cost:
    """Parameters, multiply-accumulates and memory, as formulas of the input sizes."""
    return Cost(graph)
