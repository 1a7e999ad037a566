"""What a shape rule works with."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from opgraph.dims import Condition, Dim, at_least, equal
from opgraph.dims.atoms import INF, Bound, Broadcast, Origin, Symbol
from opgraph.dims.conditions import FALSE, TRUE, all_of, compared_dims
from opgraph.dims.expr import ONE, as_dim, fresh_symbol
from opgraph.dims.facts import Facts
from opgraph.dims.magnitude import ANY_SIZE, INT64_SIZES, AssumedSizes, rewrite_assumptions, stays_within
from opgraph.dims.ratio import FloatFormat, Ratio
from opgraph.dims.simplify import simplify_condition
from opgraph.errors import InputTypeError, ShapeError, UsageError
from opgraph.graph.inference.session import (
    Doubt,
    InferableGraph,
    Requirement,
    Session,
    Strength,
    SubgraphInference,
    SubgraphRuns,
    SubgraphSummary,
    check_nesting,
)
from opgraph.graph.names import Namer
from opgraph.types import ElementType, TensorType, ValueType
from opgraph.types.shape import MAX_RANK, UnknownRankError, format_dims, pad_to_same_rank
from opgraph.types.value_types import has_tracked_elements, value_ranges_of

# No memory holds a tensor of this many elements, and no loop lives to make so many trips.
_UNREACHABLE = AssumedSizes(2**48, 2**48)


class Context:
    """Passed to `Op.infer`: records what the node needs, and answers from all that is known upstream of it."""

    def __init__(
        self, facts: Facts, output_count: int, namer: Namer | None, depth: int = 0, *, session: Session | None = None
    ) -> None:
        self.output_count = output_count
        """How many outputs the node has."""
        self.facts = facts
        """What holds at this node, with what it has required so far."""
        self.depth = depth
        """How many subgraphs and functions the node lies in."""
        self.hints: Sequence[ValueType | None] = ()
        """For an op that `reads_hints`, what the file declares of each output."""
        self._session = session or Session()
        self._namer = namer or self._session.namer
        self._requirements: list[Requirement] = []
        self._doubts: list[Doubt] = []
        self._examined: list[TensorType] = []
        self._with_contents: list[TensorType] = []
        self._is_disputed = False
        self._bodies: dict[InferableGraph, SubgraphInference] = {}
        self._runs: dict[object, SubgraphRuns] = {}

    @property
    def input_symbols(self) -> Mapping[str, Symbol]:
        """The symbols of the model's inputs, by name."""
        return self._session.symbols

    def infer_graph(
        self, graph: InferableGraph, inputs: Sequence[ValueType], given: Condition = TRUE
    ) -> SubgraphSummary:
        """Infer a graph that the node runs, from the types of its inputs and then of its captures."""
        check_nesting(self.depth + 1)
        body = self._bodies[graph] = graph._infer_inside(inputs, self.facts.learn(given), self._session, self.depth + 1)
        return body.outcome()

    def record_runs(self, graph: InferableGraph, runs: SubgraphRuns) -> None:
        """Say how often a subgraph runs. Without that, it has no cost."""
        self._runs[graph] = runs

    def forget_graph(self, graph: InferableGraph) -> None:
        """Withdraw what `infer_graph` found, so that the graph's values have unknown types."""
        self._bodies.pop(graph, None)

    def decide(self, condition: Condition) -> bool | None:
        """True or False where that is provable here, otherwise None."""
        answer = self.facts.decide(condition)
        if answer is None and any(dim.is_clamped for dim in compared_dims(condition)):
            return self.facts.decide(simplify_condition(self.facts, condition))
        return answer

    def require(self, condition: Condition | bool, reason: str) -> None:
        """Record what the node needs in order to run. An error if that is provably false."""
        if condition is True or condition is TRUE:
            return
        condition = FALSE if condition is False else simplify_condition(self.facts, condition)
        if condition is FALSE:
            raise ShapeError(reason)
        if condition is not TRUE:
            self._requirements.append(Requirement(condition, reason))
            self.facts = self.facts.learn(condition)

    def expect(self, condition: Condition, reason: str, strength: Strength) -> None:
        """Record a requirement of any strength. No rule relies on a weak one."""
        if strength is Strength.ALWAYS:
            self.require(condition, reason)
        elif (condition := simplify_condition(self.facts, condition)) is FALSE:
            self.doubt(reason)
        elif condition is not TRUE:
            self._requirements.append(Requirement(condition, reason, strength))

    def doubt(self, reason: str) -> None:
        """Say that the node may fail in a way that no condition captures, so that `accepts` is never True."""
        self._doubts.append(Doubt(reason))

    def dispute(self, reason: str) -> None:
        """Say that runtimes and the spec disagree on this node. It is doubted, and never folded or rewritten."""
        self._is_disputed = True
        self.doubt(reason)

    def require_range(
        self,
        x: TensorType,
        low: Dim | int,
        high: Dim | int,
        what: str,
        *,
        column: int | None = None,
        strength: Strength = Strength.ALWAYS,
    ) -> None:
        """Require the elements of an integer input, or those at one place of its last axis, to lie within bounds."""
        self._examined.append(x)
        low, high, value_ranges = as_dim(low), as_dim(high), value_ranges_of(x, column)
        if x.static_shape is not None and 0 in x.static_shape:
            return
        if value_ranges is None or any(
            s.origin is Origin.VALUE for span in value_ranges for end in span for s in end.variables
        ):
            reason = f"{what} must be from {low} to {high}"
            self._doubts.append(Doubt(reason, x, low, high, column, strength=strength))
            return
        for least, most in value_ranges:
            if not self.decide(inside := at_least(least, low) & at_least(high, most)):
                reason = f"{what} must be from {low} to {high}, found {least}{'' if least == most else f' to {most}'}"
                self.expect(inside | equal(x.size, 0), reason, strength)

    def require_divisor(self, x: TensorType, count: Dim) -> None:
        """Require no element of an integer input to be 0, unless there are no results, of which there are `count`."""
        self._examined.append(x)
        if x.elements is None or None in x.elements:
            self._doubts.append(Doubt("the divisor must not be 0", x, divisor=True, strength=Strength.MAYBE))
            return
        for divisor in dict.fromkeys(map(as_dim, x.elements)):
            usable = at_least(divisor, 1) | at_least(-1, divisor)
            if usable is not TRUE:
                self.require(usable | equal(count, 0), f"the divisor {divisor} must not be 0")
                self.expect(
                    usable, f"ONNX Runtime refuses a divisor {divisor} of 0 without results too", Strength.MAYBE
                )

    def float_format(self, dtype: ElementType) -> FloatFormat | None:
        """How sizes fare in floats of this type; None if they are too narrow to hold any."""
        if dtype not in (ElementType.FLOAT32, ElementType.FLOAT64):
            return None

        def assume(dim: Dim, most: int) -> None:
            self.assume_range(dim, -most, most, f"{dtype} rounds larger numbers")

        return FloatFormat(np.float32 if dtype is ElementType.FLOAT32 else np.float64, self._session.limits, assume)

    def assume_range(self, dim: Dim, low: Bound, high: Bound, reason: str) -> None:
        """Record that this node's formulas hold only while `dim` lies from `low` to `high`.

        The node may still run at other sizes, but `accepts` is None there, and emitted code refuses them.
        """
        least, most = self.facts.bounds(dim)
        if (low <= least and most <= high) or stays_within(dim, low, high, ANY_SIZE):
            return
        is_of_data = any(symbol.origin is not Origin.INPUT for symbol in dim.variables)
        if is_of_data and stays_within(dim, low, high, _UNREACHABLE):
            return  # it could not be checked from the inputs' sizes, and there is no need to
        conditions = [at_least(int(high), dim)] if most > high else []
        if least < low and not stays_within(dim, low, INF, ANY_SIZE):
            conditions.append(at_least(dim, int(low)))
        self._requirements += [Requirement(condition, reason, Strength.ASSUMED) for condition in conditions]

    def fits(self, number: Dim | Ratio, dtype: ElementType) -> bool:
        """Whether a formula is what the machine computes in this type, without wrapping or rounding.

        If that is so only for sizes that are not huge, the limit is recorded as by `assume_range`.
        """
        if isinstance(number, Ratio):
            floats = self.float_format(dtype)
            return floats is not None and floats.holds(number)
        if not dtype.is_integer:
            return False
        low = 0 if dtype.startswith("u") else -(2 ** (dtype.bits - 1))
        high = low + 2**dtype.bits - 1
        if low <= number.lower and number.upper <= high:
            return True
        if dtype.bits == 64:
            is_within = stays_within(number, low, high, INT64_SIZES)
        else:
            is_within = self._session.limits.stays_within(number, low, high)
        if is_within:
            self.assume_range(number, low, high, f"larger numbers overflow {dtype}")
        return is_within

    def same(self, a: Dim | int, b: Dim | int, what: str) -> Dim:
        """Require two dims to be equal, and return the simpler."""
        a, b = as_dim(a), as_dim(b)
        if a is b or a == b:
            return a
        self.require(equal(a, b), f"{what} must be equal, found {a} and {b}")
        return min(a, b, key=simplicity)

    def same_dims(self, a: Sequence[Dim | int], b: Sequence[Dim | int], what: str) -> tuple[Dim, ...]:
        """Require two shapes to be equal, and return the simpler dims."""
        if len(a) != len(b):
            raise ShapeError(f"{what} must have one rank, found {format_dims(a)} and {format_dims(b)}")
        return tuple(self.same(x, y, f"{what} on axis {axis}") for axis, (x, y) in enumerate(zip(a, b)))

    def broadcast(self, *shapes: Sequence[Dim]) -> tuple[Dim, ...]:
        """Require shapes to broadcast by numpy's rules, and return the result."""
        result, *others = pad_to_same_rank([tuple(shape) for shape in shapes])
        for other in others:
            result = tuple([self._broadcast(a, b) for a, b in zip(result, other)])
        return result

    def _broadcast(self, a: Dim, b: Dim) -> Dim:
        if a is b or b.value == 1 or a == b:
            return a
        if a.value == 1:
            return b
        merged = self.facts.broadcast(a, b)
        if not (merged.is_clamped and merged in (a, b) and _absorbs(merged, b if merged == a else a)):
            self.require(equal(a, b) | equal(a, ONE) | equal(b, ONE), f"sizes {a} and {b} must be equal, or one be 1")
        return self.facts.broadcast(self.facts.simplify(a), self.facts.simplify(b))

    def broadcast_to(self, dims: Sequence[Dim], target: Sequence[Dim], what: str) -> None:
        """Require a shape to broadcast to `target` without changing it."""
        if len(dims) > len(target):
            raise ShapeError(f"{what} must broadcast to {format_dims(target)}, found {format_dims(dims)}")
        for size, goal in zip(reversed(dims), reversed(target)):
            if size != goal:
                self.require(equal(size, goal) | equal(size, ONE), f"{what} must have size {goal} or 1, found {size}")

    def minimum(self, *dims: Dim | int) -> Dim:
        """The least of some dims, leaving out those that are known not to be."""
        return self.facts.minimum(*dims)

    def maximum(self, *dims: Dim | int) -> Dim:
        """The greatest of some dims, leaving out those that are known not to be."""
        return self.facts.maximum(*dims)

    def unknown(self, reason: str) -> Dim:
        """A dim of which nothing is known. `opgraph explain` shows the reason."""
        self._session.symbol_count += 1
        return fresh_symbol("?", 0, INF, Origin.UNKNOWN, reason)

    def data_size(self, stem: str, upper: Dim | int | None = None, lower: Dim | int = 0) -> Dim:
        """A fresh symbol for a size that depends on the data, named after `stem`."""
        lower, most = as_dim(lower), None if upper is None else as_dim(upper)
        if lower == most:
            return lower
        size = self.symbol(stem, max(lower.lower, 0), INF if most is None else most.upper, Origin.DATA)
        self.facts = self.facts.learn(at_least(size, lower) & (TRUE if most is None else at_least(most, size)))
        return size

    def symbol(self, stem: str, lower: Bound, upper: Bound, origin: Origin) -> Dim:
        """A fresh symbol for a number that depends on the data. For a size, use `data_size`."""
        self._session.symbol_count += 1
        name = self._namer.name(re.sub(r"\W+|^(?=\d)", "_", stem))
        return fresh_symbol(name, lower, upper, origin, "it depends on the values in a tensor")

    def dims(self, x: TensorType, rank: int, what: str = "the input") -> tuple[Dim, ...]:
        """Require a rank and return the dims, which are unknown ones if the rank was unknown."""
        if x.known_dims is None:
            return tuple(self.unknown(f"{what} has unknown rank") for _ in range(rank))
        if len(x.known_dims) != rank:
            raise ShapeError(f"{what} must have rank {rank}, found rank {len(x.known_dims)}")
        return x.known_dims

    def axis(self, axis: int, rank: int) -> int:
        """Check an axis, and count it from the front."""
        if not -rank <= axis < rank:
            raise ShapeError(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, axes: Iterable[int], rank: int) -> list[int]:
        """Check distinct axes, and count them from the front."""
        found = [self.axis(axis, rank) for axis in axes]
        if len(set(found)) != len(found):
            raise ShapeError(f"axes must be distinct, found {found}")
        return found

    def integers(self, x: TensorType) -> list[Dim | None]:
        """The elements of an integer tensor such as a shape; None for each that is unknown."""
        if not (x.dtype.is_integer or x.dtype is ElementType.DYNAMIC):
            raise InputTypeError(f"expected a tensor of integers, found {x.dtype}")
        if x.elements is not None:
            if None not in x.elements:
                self._examined.append(x)
            return [None if item is None else self.facts.simplify(as_dim(item)) for item in x.elements]
        count = x.size.value
        if count is None or count > 2 * MAX_RANK:
            raise UnknownRankError("the number of elements is unknown")
        return [None] * count

    def sizes(self, x: TensorType, what: str) -> list[Dim]:
        """The elements of a tensor of sizes, which are required not to be negative."""
        sizes = [self.unknown(f"{what} is not known") if size is None else size for size in self.integers(x)]
        self.require(all_of(at_least(size, 0) for size in sizes), f"{what} must not be negative")
        return sizes

    def with_contents(self, kind: TensorType, elements: Iterable[Dim | int | None]) -> TensorType:
        """The type of a small integer output, with a formula for each element, flat; None for each unknown one."""
        dims = [None if item is None else as_dim(item) for item in elements]
        if not kind.dtype.is_integer or kind.size != len(dims):
            raise UsageError(f"contents need integers and a static shape that holds them; found {kind} for {len(dims)}")
        if has_tracked_elements(kind.dtype, len(dims)):
            exact = (dim if dim is not None and self.fits(dim, kind.dtype) else None for dim in dims)
            kind = kind.with_elements(tuple(dim if dim is None or dim.value is None else dim.value for dim in exact))
        self._with_contents.append(kind)
        return kind

    def same_dtype(self, *tensors: TensorType | None) -> ElementType:
        """Require one element type, and return it."""
        found = ElementType.DYNAMIC
        for x in tensors:
            if x is not None and x.dtype is not found and x.dtype is not ElementType.DYNAMIC:
                if found is not ElementType.DYNAMIC:
                    raise InputTypeError(f"element types must be equal, found {found} and {x.dtype}")
                found = x.dtype
        return found


def is_for_rewrite(ctx: Context) -> bool:
    """Whether a rewrite will rest on the rule's answer. A report then infers the graph again for itself."""
    limits = ctx._session.limits
    limits.purpose_matters = True
    return limits.for_rewrite


def may_outgrow_float32(ctx: Context, size: Dim) -> bool:
    """Whether a rewrite must allow for a size above 2**24, where float32 rounds integers. False in a report."""
    if ctx.facts.bounds(size)[1] <= 2**24 or stays_within(size, -INF, 2**24, rewrite_assumptions(ctx._session.limits)):
        return False
    return is_for_rewrite(ctx)


def record_assumption(ctx: Context, condition: Condition, reason: str) -> None:
    """Record that the node's formulas hold only under a condition. For a range, see `Context.assume_range`."""
    ctx._requirements.append(Requirement(condition, reason, Strength.ASSUMED))


def recorded_assumptions(ctx: Context) -> list[Requirement]:
    """The limits on sizes that the context's answers have rested on."""
    return [each for each in ctx._requirements if each.strength is Strength.ASSUMED]


def _absorbs(merged: Dim, part: Dim) -> bool:
    """Whether `merged` is a broadcast of `part` and others, whose condition an earlier node recorded."""
    atom = merged.as_atom()
    return isinstance(atom, Broadcast) and part in atom.operands


def simplicity(dim: Dim) -> tuple[bool, bool, bool, int]:
    """Sorts the dim that reads best first."""
    return dim.value is None, not dim.is_known, any(s.origin is not Origin.INPUT for s in dim.variables), dim.complexity
