"""What running a graph costs."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import sympy

from opgraph.analysis.costs import counting as counting
from opgraph.analysis.costs.counting import NodeCost
from opgraph.analysis.costs.kv_cache import cache_bytes_per_token
from opgraph.analysis.costs.leading_terms import leading_terms
from opgraph.analysis.costs.memory import memory_changes
from opgraph.analysis.sizes.requirements import with_named_inputs
from opgraph.analysis.sizes.valid import ValidSizes
from opgraph.dims import Dim, symbol
from opgraph.dims.atoms import INF
from opgraph.dims.expr import ONE, ZERO
from opgraph.dims.polynomial import Terms, weighted_sum
from opgraph.dims.printer import format_latex, format_terms
from opgraph.errors import ShapeError, UsageError, unknown_name_error
from opgraph.graph import Graph, Node
from opgraph.graph.inference.cache import refinement_of

_SHORT = 48  # characters of a formula
_Sum = Counter[Dim]  # a total as multiples of sizes, which no limit on the length of one dim cuts short


def _split(dim: Dim) -> tuple[Dim, int]:
    """A size as a multiple of a plainer one, so that multiples of one size can be compared."""
    if dim.value is not None:
        return (ONE if dim.value >= 0 else -ONE), abs(dim.value)
    factor = math.gcd(*dim.terms.values())
    return dim // factor, factor


def _add(total: _Sum, dim: Dim, times: int = 1) -> None:
    key, factor = _split(dim)
    if amount := total.get(key, 0) + times * factor:
        total[key] = amount
    else:
        total.pop(key, None)


def _is_within(total: _Sum, other: _Sum) -> bool:
    """For totals of what is held, in which no multiple is negative."""
    for dim, times in total.items():
        if times > other.get(dim, 0):
            return False
    return True


def _formula(total: Mapping[Dim, int]) -> sympy.Expr:
    return sympy.Add(*(dim.to_sympy() * times for dim, times in total.items()))


def _text(total: Mapping[Dim, int], sizes: Mapping[str, int]) -> str:
    terms: Terms = {}
    for dim, times in total.items():
        terms = weighted_sum(terms, 1, dim.substitute(sizes).terms, times)
    return format_terms(terms)


def _number(total: Mapping[Dim, int], sizes: Mapping[str, int]) -> int | None:
    values = [(dim.evaluate(sizes), times) for dim, times in total.items()]
    return None if any(value is None for value, _ in values) else sum((value or 0) * times for value, times in values)


class Summary(NamedTuple):
    """A total in short. Unless it `is_exact`, `text` has only its leading terms.

    `figure` is its value at some sizes. Unless that `is_complete`, it leaves out what depends on the data.
    """

    text: str
    is_exact: bool
    figure: int
    is_complete: bool


def _partial(total: Mapping[Dim, int], sizes: Mapping[str, int]) -> int:
    return sum((dim.evaluate(sizes) or 0) * times for dim, times in total.items())


def _summary(
    options: list[_Sum], sizes: Mapping[str, int], given: Mapping[str, int], names: Mapping[str, str]
) -> Summary:
    """The total is the greatest of the options, and at these sizes the first."""
    figure, is_complete = _partial(options[0], sizes), all(_number(each, sizes) is not None for each in options)
    if all(_number(each, given) is not None for each in options):
        return Summary(str(figure), True, figure, True)
    changes: dict[str, Dim | int] = {**{name: symbol(short) for name, short in names.items()}, **given}
    total = _Sum()
    for dim, times in options[0].items():
        _add(total, dim.substitute(changes), times)
    is_alone = all(each is options[0] for each in options)
    if is_alone and len({atoms for dim in total for atoms in dim.terms}) <= _SHORT:
        text = _text(total, {})
        if len(text) <= _SHORT:
            return Summary(text, True, figure, is_complete)
    renamed = {names.get(name, name): size for name, size in sizes.items()}
    return Summary(leading_terms(total, renamed), False, figure, is_complete)


class Cost:
    """The answer of `cost`. Totals are sympy expressions of the input symbols; `at` gives numbers.

    Multiply-accumulates are those of convolutions, matrix products, recurrent layers and attention. Parameters are
    the constant arrays other than int64 and bool. Peak memory is the most that the evaluator holds between nodes:
    the inputs and the live activations, without weights, dequantised or not, or a kernel's scratch space.
    A loop counts its body for each trip, and a choice that the data makes counts its dearer branch.
    """

    def __init__(self, graph: Graph) -> None:
        graph = with_named_inputs(graph)
        types = graph.infer()
        counter = counting.Counter(refinement_of(graph).size)
        self._symbols = graph.symbols
        self.valid_sizes = ValidSizes(graph)
        """The sizes that the same graph accepts."""
        self.nodes: tuple[NodeCost, ...] = counter.rows(types)
        """Each node but the constants, in the order in which they run."""
        self._macs, self._bytes = _Sum(), _Sum()
        for row in self.nodes:
            _add(self._macs, row.macs_dim or ZERO)
            _add(self._bytes, row.bytes_dim or ZERO)
            _add(self._bytes, counting.bytes_inside(row) or ZERO)
        self.cache_dim: Dim | None = cache_bytes_per_token(graph)
        """The bytes that a decoder's cache grows by with each token; None if there is no cache."""
        self._changes = memory_changes(graph, self.nodes, counter.from_weights)
        weights, rows = counter.weights, list(counting.walk_node_costs(self.nodes))
        self.parameters: int = sum(tensor.size for tensor in weights.values())
        self.parameter_bytes: int = sum(tensor.nbytes for tensor in weights.values())
        self.uncounted: tuple[str, ...] = tuple(sorted({row.node.op.name for row in rows if row.macs_dim is None}))
        """The ops whose arithmetic is not in `macs`."""
        self.unsized: tuple[Node, ...] = tuple(
            row.node for row in rows if None in (row.bytes_dim, counting.bytes_inside(row))
        )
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
            if not any(_is_within(live, peak) for peak in reversed(peaks[-16:])):
                peaks[-16:] = [*(peak for peak in peaks[-16:] if not _is_within(peak, live)), live.copy()]
            for size in freed:
                _add(live, size, -1)
        return peaks

    @property
    def data_symbols(self) -> tuple[str, ...]:
        """The symbols in the totals that depend on the data, such as a loop's trips. `at` takes them too."""
        sizes = {*self._macs, *self._bytes, *(size for change in self._changes for size in change.made)}
        return tuple(sorted({name for size in sizes for name in size.symbols}.difference(self._symbols)))

    def _check(self, sizes: Iterable[str]) -> None:
        known = {*self._symbols, *self.data_symbols}
        for name in set(sizes) - known:
            raise unknown_name_error("symbol", name, sorted(known))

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
        """The largest valid value of the one symbol not in `sizes` for which weights plus peak fit `limit` bytes.

        It is never past a limit that the formulas assume.
        """
        given = dict(sizes or {})
        self._check(given)
        free = [name for name in self._symbols if name not in given]
        if len(free) != 1:
            raise UsageError(f"exactly one symbol must be left free, found {', '.join(free) or 'none'}")
        (name,) = free
        if self.unsized or self.at(given | {name: 1})["peak_bytes"] is None:
            raise ShapeError("some sizes are unknown or depend on the data, so the memory needed is not known")
        valid = self.valid_sizes

        def fits(size: int) -> bool:
            tried = given | {name: size}
            return self.parameter_bytes + (self.at(tried)["peak_bytes"] or 0) <= limit and not valid.exceeded(tried)

        allowed = valid._search.sets[name]
        low, high = allowed.lower, 2**62 if allowed.upper == INF else int(allowed.upper)
        while low < high:
            middle = (low + high + 1) // 2
            low, high = (middle, high) if fits(middle) else (low, middle - 1)
        best = valid.neighbours(given | {name: low + 1}, name)[0]
        return {name: best} if best and fits(best) and valid.accepts(given | {name: best}) is not False else None

    def texts(self, sizes: Mapping[str, int] | None = None) -> dict[str, str]:
        """The totals that may be formulas, written as dims are, with these sizes put in."""
        macs, made, *peaks = (_text(total, sizes or {}) for total in (self._macs, self._bytes, *self._peaks))
        peak = peaks[0] if len(peaks) == 1 else f"max({', '.join(peaks)})"
        return {"macs": macs, "activation_bytes": made, "peak_bytes": peak}

    def summary(
        self, sizes: Mapping[str, int], given: Mapping[str, int] | None = None, names: Mapping[str, str] | None = None
    ) -> dict[str, Summary]:
        """The totals of `texts` in short, with figures at `sizes`.

        The `given` sizes are put into the formulas too, and `names` has shorter ones for their symbols.
        """
        given, names = given or {}, names or {}
        known = {**sizes, **given}
        highest = max(self._peaks, key=lambda peak: _partial(peak, known))
        totals = {"macs": [self._macs], "activation_bytes": [self._bytes], "peak_bytes": [highest, *self._peaks]}
        return {name: _summary(options, known, given, names) for name, options in totals.items()}

    def _rows(self) -> list[tuple[str, sympy.Expr | int]]:
        totals = self.parameters, self.macs, self.activation_bytes, self.peak_bytes
        return list(zip(("parameters", "multiply-accumulates", "activation bytes", "peak bytes"), totals))

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {total}" for name, total in self._rows())

    def _repr_latex_(self) -> str:
        rows = (
            rf"\text{{{name}}} & {format_latex(sympy.Integer(total) if isinstance(total, int) else total)}"
            for name, total in self._rows()
        )
        return r"$$\begin{array}{ll}" + r" \\ ".join(rows) + r"\end{array}$$"


def cost(graph: Graph) -> Cost:
    """Parameters, multiply-accumulates and memory, as formulas of the input sizes."""
    return Cost(graph)
