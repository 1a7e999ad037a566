"""`cost`, and the `Cost` that it returns: a model's parameters, arithmetic and memory as formulas of its input sizes.

The multiply-accumulates and the activation bytes are sums over the nodes. The peak of memory is a maximum over the
moments between nodes, and which moment is the worst may depend on the sizes. So the peak is kept as a list of
candidates, each a symbolic `Total`. It is a sum of `Dim`s, the integer formulas that shapes are made of.
"""

import numbers
from collections.abc import Iterable, Mapping
from functools import cached_property

import sympy

from opgraph.analysis.costs.counting import CostCounter, NodeCost, subgraph_bytes, walk_node_costs
from opgraph.analysis.costs.memory import cache_bytes_per_token, memory_changes
from opgraph.analysis.costs.peak import PeakCandidates
from opgraph.analysis.costs.totals import Summary, Total, can_evaluate, summarize
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.analysis.sizes.valid import ValidSizes, accepted_sets
from opgraph.arguments import check_kind
from opgraph.dims import Dim
from opgraph.dims.atoms import INF
from opgraph.dims.expr import ZERO, IntegerLike
from opgraph.dims.keys import SymbolLike, by_name, symbol_name
from opgraph.dims.printer import format_latex
from opgraph.errors import ShapeError, UsageError, unknown_name_error
from opgraph.graph import Graph, Node
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.inference.cache import refinement_of

_MAX_FITTED_SIZE = 2**62


def cost(graph: Graph) -> "Cost":
    """Count a model's parameters, multiply-accumulates and memory, as formulas of its input sizes.

    Args:
        graph: The model. It is neither run nor changed.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 8])
        >>> graph = og.Graph([x], [ops.MatMul()(x, np.ones((8, 4), np.float32))])
        >>> og.cost(graph)
        parameters: 32
        multiply-accumulates: 32*N
        activation bytes: 16*N
        peak bytes: 48*N
        >>> og.cost(graph).at({"N": 10})["macs"]
        320
    """
    return Cost(graph)


class Cost:
    """What running a model costs, as returned by `cost`. The totals are sympy expressions, and `at` gives numbers.

    Multiply-accumulates are those of convolutions, matrix products, recurrent layers and attention. A loop counts its
    body for each trip, and a choice that the data makes counts its costlier branch.

    Where a method takes sizes, a key is a name, a sympy symbol or a dim that is one symbol.

    Attributes:
        parameters: The number of elements in the weights, which are the constants other than scalars, int64 and bool.
        parameter_bytes: The bytes that those take.
        nodes: The cost of each node other than the constants, in the order in which they run.
        uncounted: The names of the ops whose arithmetic is not in `macs`.
        unsized: The nodes whose outputs are of unknown size, and so are not in the totals of bytes.
        cache_bytes_per_token: How fast a decoder's key-value cache grows, or None if there is no cache.
        valid_sizes: The input sizes at which the model can run.
    """

    def __init__(self, graph: Graph) -> None:
        check_graph(graph, "og.cost(GRAPH)")
        graph = with_named_dims(graph)
        inference = graph.infer()
        counter = CostCounter(simplify=refinement_of(graph).size)
        self._symbols = graph.symbols
        self.valid_sizes = ValidSizes(graph)
        self.nodes: tuple[NodeCost, ...] = counter.count_graph(inference)

        self._macs, self._activation_bytes = Total(), Total()
        for node_cost in self.nodes:
            self._macs.add(node_cost.macs_dim or ZERO)
            self._activation_bytes.add(node_cost.bytes_dim or ZERO)
            self._activation_bytes.add(subgraph_bytes(node_cost) or ZERO)
        self.cache_bytes_per_token: Dim | None = cache_bytes_per_token(graph)
        self._memory_changes = memory_changes(graph, self.nodes, counter.converted_weights)
        self.parameters: int = sum(tensor.size for tensor in counter.weights.values())
        self.parameter_bytes: int = sum(tensor.nbytes for tensor in counter.weights.values())

        uncounted_ops, unsized_nodes = set(), []
        for node_cost in walk_node_costs(self.nodes):
            if node_cost.macs_dim is None:
                uncounted_ops.add(node_cost.node.op.name)
            if node_cost.bytes_dim is None or subgraph_bytes(node_cost) is None:
                unsized_nodes.append(node_cost.node)
        self.uncounted: tuple[str, ...] = tuple(sorted(uncounted_ops))
        self.unsized: tuple[Node, ...] = tuple(unsized_nodes)

    # The totals as formulas.

    @property
    def macs(self) -> sympy.Expr:
        """The number of multiply-accumulates in one run."""
        return self._macs.to_sympy()

    @property
    def activation_bytes(self) -> sympy.Expr:
        """The bytes of all the nodes' outputs together."""
        return self._activation_bytes.to_sympy()

    @property
    def peak_bytes(self) -> sympy.Expr:
        """The most bytes that the evaluator holds between nodes.

        That covers the inputs and the live activations, but neither weights, dequantised or not, nor scratch space.
        """
        return sympy.Max(*(peak.to_sympy() for peak in self._peak_candidates), evaluate=False)

    @cached_property
    def _peak_candidates(self) -> PeakCandidates:
        return PeakCandidates(self._memory_changes)

    @cached_property
    def data_symbols(self) -> tuple[str, ...]:
        """The symbols in the totals that depend on the data, such as a loop's trip count. `at` takes them too."""
        dims = {*self._macs.multiples, *self._activation_bytes.multiples}
        dims.update(size for change in self._memory_changes for size in change.allocated)
        names = {name for dim in dims for name in dim.symbols}
        return tuple(sorted(names.difference(self._symbols)))

    # The totals at given sizes.

    def at(self, sizes: Mapping[SymbolLike, int]) -> dict[str, int | None]:
        """Return the totals as numbers.

        Args:
            sizes: Sizes for the symbols of the inputs, and for any of the `data_symbols`.

        Returns:
            The entries `parameters`, `parameter_bytes`, `macs`, `activation_bytes` and `peak_bytes`. An entry is None
            if it needs a symbol that `sizes` lacks.

        Raises:
            UsageError: If the model has no symbol of some name.
        """
        sizes = by_name(sizes)
        self._check_symbols(sizes)
        peaks = self._peak_candidates
        return {
            "parameters": self.parameters,
            "parameter_bytes": self.parameter_bytes,
            "macs": self._macs.evaluate(sizes),
            "activation_bytes": self._activation_bytes.evaluate(sizes),
            "peak_bytes": peaks.highest_at(sizes).evaluate(sizes) if can_evaluate(peaks.units, sizes) else None,
        }

    def _check_symbols(self, names: Iterable[str]) -> None:
        known = {*self._symbols, *self.data_symbols}
        for name in set(names) - known:
            raise unknown_name_error("symbol", name, sorted(known))

    def fit(self, limit: int, sizes: Mapping[SymbolLike, int] | None = None) -> dict[str, int] | None:
        """Find the largest valid size of one symbol at which the weights and the peak together fit in memory.

        Memory is taken to grow with the symbol. Some shape formulas hold only up to a certain size, and the result
        never exceeds that.

        Args:
            limit: The memory in bytes.
            sizes: The sizes of all the inputs' symbols but one.

        Returns:
            The remaining symbol with its size, such as `{"N": 12}`, or None if no size fits.

        Raises:
            UsageError: If `sizes` does not leave exactly one symbol free.
            ShapeError: If the memory is not known, because some tensor's size is unknown or depends on the data.
        """
        check_kind(limit, numbers.Real, "limit", "a number of bytes", "cost.fit(2 * 2**30, {'N': 1})")
        fixed = by_name({} if sizes is None else sizes)
        self._check_symbols(fixed)
        free = [name for name in self._symbols if name not in fixed]
        if len(free) != 1:
            raise UsageError(f"exactly one symbol must be left free, found {', '.join(free) or 'none'}")
        (name,) = free
        if self.unsized or self.at(fixed | {name: 1})["peak_bytes"] is None:
            raise ShapeError("some sizes are unknown or depend on the data, so the memory needed is not known")
        valid = self.valid_sizes

        def fits(size: int) -> bool:
            all_sizes = fixed | {name: size}
            needed = self.parameter_bytes + (self.at(all_sizes)["peak_bytes"] or 0)
            return needed <= limit and not valid.exceeded(all_sizes)  # The formulas must hold at these sizes too.

        # Bisection finds the largest size that fits, valid or not. The answer is the nearest valid one up to that.
        accepted = accepted_sets(valid)[name]  # These are the sizes that are valid for the symbol on its own.
        low = accepted.lower
        high = _MAX_FITTED_SIZE if accepted.upper == INF else int(accepted.upper)
        while low < high:
            middle = (low + high + 1) // 2
            if fits(middle):
                low = middle
            else:
                high = middle - 1
        best, _ = valid.neighbours(fixed | {name: low + 1}, name)  # This is the largest valid size below `low + 1`.
        if not best or not fits(best):
            return None
        if valid.accepts(fixed | {name: best}) is False:  # None means "cannot tell", which is good enough.
            return None
        return {name: best}

    # The totals as text.

    def texts(self, sizes: Mapping[SymbolLike, IntegerLike] | None = None) -> dict[str, str]:
        """Return the formulas of `macs`, `activation_bytes` and `peak_bytes`, in the notation of shapes.

        Args:
            sizes: Sizes to put into the formulas in place of their symbols.
        """
        sizes = by_name({} if sizes is None else sizes)
        peaks = [peak.format(sizes) for peak in self._peak_candidates]
        return {
            "macs": self._macs.format(sizes),
            "activation_bytes": self._activation_bytes.format(sizes),
            "peak_bytes": peaks[0] if len(peaks) == 1 else f"max({', '.join(peaks)})",
        }

    def summary(
        self,
        sizes: Mapping[SymbolLike, int],
        given: Mapping[SymbolLike, int] | None = None,
        names: Mapping[SymbolLike, SymbolLike] | None = None,
    ) -> dict[str, Summary]:
        """Return a short formula, and its value at some sizes, for each of `macs`, `activation_bytes` and `peak_bytes`.

        Args:
            sizes: Example sizes, at which the formulas are evaluated. Their symbols stay in the formulas.
            given: Sizes that are fixed. These replace their symbols in the formulas.
            names: Shorter names for symbols, to use in the formulas.
        """
        given = by_name({} if given is None else given)
        names = {name: symbol_name(short_name) for name, short_name in by_name({} if names is None else names).items()}
        all_sizes = by_name(sizes) | given
        peaks = self._peak_candidates
        rival_units = peaks.units if len(peaks) > 1 else ()
        return {
            "macs": summarize(self._macs, all_sizes, given, names),
            "activation_bytes": summarize(self._activation_bytes, all_sizes, given, names),
            "peak_bytes": summarize(peaks.highest_at(all_sizes), all_sizes, given, names, rival_units),
        }

    def _labeled_totals(self) -> dict[str, sympy.Expr]:
        return {
            "parameters": sympy.Integer(self.parameters),
            "multiply-accumulates": self.macs,
            "activation bytes": self.activation_bytes,
            "peak bytes": self.peak_bytes,
        }

    def __repr__(self) -> str:
        lines = [f"{label}: {total}" for label, total in self._labeled_totals().items()]
        if self.unsized:
            lines.append(f"nodes of unknown size, whose bytes are left out: {len(self.unsized)}")
        return "\n".join(lines)

    def _repr_latex_(self) -> str:
        """Return a table of the totals, which Jupyter shows."""
        rows = [rf"\text{{{label}}} & {format_latex(total)}" for label, total in self._labeled_totals().items()]
        if self.unsized:
            rows.append(rf"\text{{nodes of unknown size, whose bytes are left out}} & {len(self.unsized)}")
        return r"$$\begin{array}{ll}" + r" \\ ".join(rows) + r"\end{array}$$"
