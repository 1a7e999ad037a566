"""`cost`, and the `Cost` that it returns: a model's parameters, arithmetic and memory as formulas of its input sizes.

The multiply-accumulates and the activation bytes are sums over the nodes. The peak of memory is a maximum over the
moments between nodes, and which moment is the worst may depend on the sizes. So the peak is kept as a list of
candidates, each a symbolic `Total`. It is a sum of `Dim`s, the integer formulas that shapes are made of.
"""

import numbers
from collections.abc import Iterable, Mapping
from functools import cached_property

import sympy

from opgraph.analysis.costs.counting import CostCounter, NodeCost, subgraph_bytes, value_bytes, walk_node_costs
from opgraph.analysis.costs.memory import cache_bytes_per_token, memory_changes
from opgraph.analysis.costs.peak import PeakCandidates
from opgraph.analysis.costs.totals import Summary, Total, can_evaluate, summarize
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.analysis.sizes.valid import ValidSizes, accepted_sets
from opgraph.arguments import check_int, check_kind
from opgraph.dims import Dim
from opgraph.dims.atoms import INF
from opgraph.dims.expr import ZERO, IntegerLike
from opgraph.dims.keys import SymbolLike, by_name, symbol_name
from opgraph.dims.printer import format_latex
from opgraph.errors import ShapeError, UsageError, unknown_name_error
from opgraph.graph import Graph, Node
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.inference.cache import refinement_of
from opgraph.graph.leaves import Parameter

_MAX_FITTED_SIZE = 2**62
_EXAMPLE_DATA_SIZE = 100

TOTAL_LABELS = {"macs": "multiply-accumulates", "activation_bytes": "activation bytes", "peak_bytes": "peak bytes"}
"""What each total that is a formula is called in a report."""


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
        lower_bounds: Those of `macs`, `activation_bytes` and `peak_bytes` that leave out some nodes, so that the true
            total is at least what the formula or `at` gives.
        omitted_macs: The nodes that may do multiply-accumulates, but whose sizes or op are unknown.
        uncounted: The names of the ops whose arithmetic is not in `macs`.
        unsized: The inputs and nodes whose tensors are of unknown size, and so are not in the totals of bytes.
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

        all_costs = list(walk_node_costs(self.nodes))
        uncounted_ops = {node_cost.node.op.name for node_cost in all_costs if node_cost.macs_dim is None}
        self.uncounted: tuple[str, ...] = tuple(sorted(uncounted_ops))
        self.omitted_macs: tuple[Node, ...] = tuple(row.node for row in all_costs if _is_source_of_omission(row))
        unsized_inputs = [value.node for value in graph.inputs if value_bytes(value) is None]
        unsized_nodes = [node_cost.node for node_cost in all_costs if node_cost.omits_bytes]
        self.unsized: tuple[Node, ...] = (*unsized_inputs, *unsized_nodes)
        omitted = {"macs": self.omitted_macs, "activation_bytes": unsized_nodes, "peak_bytes": self.unsized}
        self.lower_bounds: tuple[str, ...] = tuple(name for name, nodes in omitted.items() if nodes)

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
        return tuple(sorted(self._example_data_sizes))

    @cached_property
    def _example_data_sizes(self) -> dict[str, int]:
        """An ordinary size for each of the `data_symbols`, by which to judge which terms of a formula matter."""
        dims = {*self._macs.multiples, *self._activation_bytes.multiples}
        dims.update(size for change in self._memory_changes for size in change.allocated)
        symbols = {symbol for dim in dims for symbol in dim.variables if symbol.name not in self._symbols}
        return {symbol.name: int(max(symbol.lower, min(_EXAMPLE_DATA_SIZE, symbol.upper))) for symbol in symbols}

    def missing_sizes(self, sizes: Mapping[SymbolLike, int]) -> dict[str, int]:
        """Return the `data_symbols` that `sizes` lacks, each with an example of a size.

        They are ordered by their effect on the multiply-accumulates, and then by their effect on the bytes.
        """
        sizes = {name: check_int(size, name, 'cost.missing_sizes({"N": 1})') for name, size in by_name(sizes).items()}
        missing = {name: size for name, size in self._example_data_sizes.items() if name not in sizes}
        if len(missing) < 2:
            return missing
        macs, activation_bytes = (
            total.parts_by_symbol(sizes | missing) for total in (self._macs, self._activation_bytes)
        )
        names = sorted(missing, key=lambda name: (-macs[name], -activation_bytes[name], name))
        return {name: missing[name] for name in names}

    # The totals at given sizes.

    def at(self, sizes: Mapping[SymbolLike, int], *, check: bool = True) -> dict[str, int | None]:
        """Return the totals as numbers.

        Args:
            sizes: Sizes for the symbols of the inputs, and for any of the `data_symbols`.
            check: Whether to refuse sizes at which the formulas may not hold. Without that, the result is an estimate.

        Returns:
            The entries `parameters`, `parameter_bytes`, `macs`, `activation_bytes` and `peak_bytes`. An entry is None
            if it needs a symbol that `sizes` lacks. Those that are named in `lower_bounds` leave out some nodes.

        Raises:
            UsageError: If the model has no symbol of some name, or a size is not a non-negative integer.
            ShapeError: If the sizes break the bounds of an input, a condition from `Graph.assume`, or one of
                `valid_sizes.assumptions`.
        """
        sizes = by_name(sizes)
        self._check_symbols(sizes)
        if check and sizes:
            self._check_assumptions(sizes)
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

    def _check_assumptions(self, sizes: Mapping[str, int]) -> None:
        """Raise an error if the sizes break a condition that the formulas take for granted."""
        broken = self.valid_sizes.exceeded(sizes)
        for constraint in self.valid_sizes.constraints:
            if constraint.node.op.is_a(Parameter) and constraint.condition.evaluate(sizes) is False:
                broken.insert(0, constraint)
                break
        if broken:
            given = ", ".join(f"{name}={size}" for name, size in sizes.items())
            raise ShapeError(f"the cost is not known at {given}, since {broken[0]}")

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
        if self.unsized:
            raise ShapeError(
                f"the memory needed is not known, because the size of a tensor of {self.unsized[0]} is unknown"
            )
        if self.at(fixed | {name: 1}, check=False)["peak_bytes"] is None:
            missing = ", ".join(self.missing_sizes(fixed | {name: 1}))
            raise ShapeError(f"the memory needed is not known without these sizes, which depend on the data: {missing}")
        valid = self.valid_sizes

        def fits(size: int) -> bool:
            all_sizes = fixed | {name: size}
            needed = self.parameter_bytes + (self.at(all_sizes, check=False)["peak_bytes"] or 0)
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
        examples = self._example_data_sizes | all_sizes
        peaks = self._peak_candidates
        totals = {
            "macs": self._macs,
            "activation_bytes": self._activation_bytes,
            "peak_bytes": peaks.highest_at(examples),
        }
        summaries = {}
        for name, total in totals.items():
            rival_units = peaks.units if name == "peak_bytes" and len(peaks) > 1 else ()
            summary = summarize(total, all_sizes, given, names, self._example_data_sizes, rival_units)
            if rival_units and not summary.is_complete:  # Of the parts that are known, another moment may have more.
                summary = summary._replace(figure=peaks.highest_at(all_sizes).evaluate_known_part(all_sizes))
            summaries[name] = summary._replace(is_complete=summary.is_complete and name not in self.lower_bounds)
        return summaries

    def _rows(self) -> list[tuple[str, str, sympy.Expr]]:
        """Return the rows of the printed form, each as a label, the words before its amount, and the amount."""
        rows = [("parameters", "", sympy.Integer(self.parameters))]
        for name, label in TOTAL_LABELS.items():
            rows.append((label, "at least " if name in self.lower_bounds else "", getattr(self, name)))
        if self.omitted_macs:
            rows.append(("nodes whose multiply-accumulates are left out", "", sympy.Integer(len(self.omitted_macs))))
        if self.unsized:
            rows.append(("nodes of unknown size, whose bytes are left out", "", sympy.Integer(len(self.unsized))))
        return rows

    def __repr__(self) -> str:
        return "\n".join(f"{label}: {words}{amount}" for label, words, amount in self._rows())

    def _repr_latex_(self) -> str:
        """Return a table of the totals, which Jupyter shows."""
        rows = []
        for label, words, amount in self._rows():
            prefix = rf"\text{{{words}}}" if words else ""
            rows.append(rf"\text{{{label}}} & {prefix}{format_latex(amount)}")
        return r"$$\begin{array}{ll}" + r" \\ ".join(rows) + r"\end{array}$$"


def _is_source_of_omission(node_cost: NodeCost) -> bool:
    """Return whether a node omits multiply-accumulates, and no node in its subgraphs accounts for that."""
    return node_cost.omits_macs and not any(inner.omits_macs for body in node_cost.bodies for inner in body.nodes)
