"""`Context`, the object through which a shape rule asks about sizes and says what its node needs.

The records that a context collects (`Requirement`, `Doubt`, `Strength`) are defined in `session`, and `rules.infer_op`
turns them into the node's result.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from opgraph.arguments import check_int
from opgraph.dims import Condition, Dim, at_least, equal
from opgraph.dims.atoms import INF, Bound, Origin, Symbol
from opgraph.dims.conditions import FALSE, TRUE, all_of, any_of, as_condition, compared_dims
from opgraph.dims.expr import ONE, Broadcast, as_dim, fresh_symbol, static_dim
from opgraph.dims.facts import Facts
from opgraph.dims.magnitude import ANY_SIZE, INT64_SIZES, AssumedSizes, SizeLimits, rewrite_assumptions, stays_within
from opgraph.dims.ratio import FloatFormat, Ratio
from opgraph.dims.simplify import simplify_condition
from opgraph.errors import InputTypeError, ShapeError, UsageError
from opgraph.graph.inference.session import (
    Doubt,
    InferableGraph,
    NodeResult,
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
from opgraph.types.shape import MAX_RANK, UnknownRankError, format_dims
from opgraph.types.value_types import ValueRange, has_tracked_elements, value_ranges_of

# No memory holds a tensor of this many elements, and no loop lives to make so many trips.
_UNREACHABLE_SIZES = AssumedSizes(2**48, 2**48)

FLOAT32_EXACT_LIMIT = 2**24
"""float32 holds every integer up to this one, and rounds larger ones."""


class Context:
    """The first argument of `Op.infer`. It answers questions about sizes, and records what the node needs.

    Sizes are symbolic, so a shape rule often cannot tell whether its inputs fit. It never guesses. It states a
    *condition* with `require`, or with a helper such as `same` or `broadcast`. A condition that is provably false
    raises `ShapeError` at once. One that is not provably true stays with the node, and becomes a *fact* on which the
    rest of this rule, and the rules downstream, may rely. `valid_sizes` solves the conditions of a whole model.

    Where a node may fail in a way that no condition on sizes captures, the rule records a *doubt*. While one stands,
    `valid_sizes(graph).accepts(...)` gives None rather than True. An integer input may be an index, a count or a
    divisor, so it raises a doubt unless the rule checks it, or reads all its elements, or the op lists it in
    `data_inputs`.

    Attributes:
        output_count: How many outputs the node has.
        facts: What is known of the sizes at this node, including what it has required so far.
        depth: How many subgraphs and functions the node lies in.
        hints: The type that the model file declares for each output, or None. Set only for an op that `reads_hints`.

    Example:
        >>> class Dot(og.Op):
        ...     def infer(self, ctx, a, b):
        ...         (m,), (n,) = ctx.dims(a, 1), ctx.dims(b, 1)
        ...         ctx.same(m, n, "the lengths")
        ...         return a.like([], ctx.same_dtype(a, b))
        >>> y = Dot()(og.parameter("a", "float32", ["N"]), og.parameter("b", "float32", [3]))
        >>> print(*y.node.conditions)
        N == 3
    """

    def __init__(
        self, facts: Facts, output_count: int, namer: Namer | None, depth: int = 0, *, session: Session | None = None
    ) -> None:
        self.output_count = output_count
        self.facts = facts
        self.depth = depth
        self.hints: Sequence[ValueType | None] = ()
        self._session = session or Session()
        self._namer = namer or self._session.namer
        self._requirements: list[Requirement] = []
        self._doubts: list[Doubt] = []
        self._is_disputed = False
        self._checked_inputs: list[TensorType] = []  # The integer inputs that need not raise a doubt.
        self._types_with_contents: list[TensorType] = []  # What `with_contents` has returned.
        self._bodies: dict[InferableGraph, SubgraphInference] = {}
        self._runs: dict[object, SubgraphRuns] = {}
        self._deferred: _DeferredCheck | None = None

    # Questions about sizes.

    def decide(self, condition: Condition) -> bool | None:
        """Return True or False if the condition can be proved or refuted from what is known here, and otherwise None.

        Use this in place of `if condition:`, which raises when the answer depends on the sizes.
        """
        condition = as_condition(condition)
        answer = self.facts.decide(condition)
        if answer is None and any(dim.is_clamped for dim in compared_dims(condition)):
            # Taking each min, max and broadcast case by case is slower, but proves more.
            return self.facts.decide(simplify_condition(self.facts, condition))
        return answer

    def minimum(self, *dims: Dim | int) -> Dim:
        """Return the least of some dims. The formula leaves out those that are known not to be the least."""
        return self.facts.minimum(*dims)

    def maximum(self, *dims: Dim | int) -> Dim:
        """Return the greatest of some dims. The formula leaves out those that are known not to be the greatest."""
        return self.facts.maximum(*dims)

    @property
    def input_symbols(self) -> Mapping[str, Symbol]:
        """The symbols in the shapes of the model's inputs, by name."""
        return self._session.symbols

    # What the node needs.

    def require(self, condition: Condition | bool, reason: str) -> None:
        """Record a condition that the node needs in order to run. It is a fact from here on.

        Args:
            condition: A condition on sizes, such as `at_least(length, 1)`, or a plain bool.
            reason: What to tell the user if it does not hold.

        Raises:
            ShapeError: If the condition is provably false.
        """
        if condition is True or condition is TRUE:
            return
        condition = FALSE if condition is False else simplify_condition(self.facts, as_condition(condition))
        if condition is FALSE:
            raise ShapeError(reason)
        if condition is not TRUE:
            self._requirements.append(Requirement(condition, reason))
            self.facts = self.facts.learn(condition)

    def expect(self, condition: Condition, reason: str, strength: Strength) -> None:
        """Record a condition without which the node is sure to fail, or only may fail, as `strength` says.

        With `Strength.ALWAYS` this is `require`. A weaker condition does not become a fact, and if it is provably false
        the node is doubted rather than rejected.
        """
        if strength is Strength.ALWAYS:
            self.require(condition, reason)
            return
        condition = simplify_condition(self.facts, as_condition(condition))
        if condition is FALSE:
            self.doubt(reason)
        elif condition is not TRUE:
            self._requirements.append(Requirement(condition, reason, strength))

    def doubt(self, reason: str) -> None:
        """Say that the node may fail in a way that no condition captures, so that `accepts` is never True."""
        self._doubts.append(Doubt(reason))

    def dispute(self, reason: str) -> None:
        """Say that runtimes and the spec disagree on this node. It is then doubted, and never folded or rewritten."""
        self._is_disputed = True
        self.doubt(reason)

    # Checks of shapes, axes and element types.

    def same(self, a: Dim | int, b: Dim | int, what: str) -> Dim:
        """Require two dims to be equal, and return the simpler of them.

        Args:
            a: One dim.
            b: The other.
            what: What they are, for the message "<what> must be equal".

        Raises:
            ShapeError: If they provably differ.
        """
        a, b = as_dim(a), as_dim(b)
        if a is b or a == b:
            return a
        are_equal = equal(a, b)
        if not self.facts.decide(are_equal):  # Otherwise no message is needed, and printing formulas takes time.
            self.require(are_equal, f"{what} must be equal, found {a} and {b}")
        return min(a, b, key=_readability_order)

    def same_dims(self, a: Sequence[Dim | int], b: Sequence[Dim | int], what: str) -> tuple[Dim, ...]:
        """Require two shapes to be equal, and return the simpler dim of each pair. `what` names them in a message.

        Raises:
            ShapeError: If their ranks differ, or two dims provably do.
        """
        if len(a) != len(b):
            raise ShapeError(f"{what} must have one rank, found {format_dims(a)} and {format_dims(b)}")
        pairs = enumerate(zip(a, b))
        return tuple([as_dim(x) if x is y else self.same(x, y, f"{what} on axis {axis}") for axis, (x, y) in pairs])

    def broadcast(self, *shapes: Sequence[Dim]) -> tuple[Dim, ...]:
        """Require shapes to broadcast by numpy's rules, and return the resulting shape.

        `[N]` and `[M]` give `[broadcast(M, N)]`, with the condition that the two are equal or that one of them is 1.

        Raises:
            ShapeError: If they provably do not broadcast.
        """
        result = list(shapes[0])
        for shape in shapes[1:]:
            result[:0] = [ONE] * (len(shape) - len(result))
            for axis, size in enumerate(shape, len(result) - len(shape)):
                if size is not result[axis] and size is not ONE:
                    result[axis] = self._broadcast_dims(result[axis], size)
        return tuple(result)

    def _broadcast_dims(self, a: Dim, b: Dim) -> Dim:
        if a is b or b.value == 1 or a == b:
            return a
        if a.value == 1:
            return b
        merged = self.facts.broadcast(a, b)
        # If one dim is already a broadcast that includes the other, an earlier node has recorded the condition.
        is_repeated = merged.is_clamped and merged in (a, b) and _is_broadcast_of(merged, b if merged == a else a)
        if not is_repeated:
            are_compatible = any_of([equal(a, b), equal(a, ONE), equal(b, ONE)])
            if not self.facts.decide(are_compatible):
                self.require(are_compatible, f"sizes {a} and {b} must be equal, or one be 1")
        # The new fact may give a simpler formula than `merged`.
        return self.facts.broadcast(self.facts.simplify(a), self.facts.simplify(b))

    def broadcast_to(self, dims: Sequence[Dim], target: Sequence[Dim], what: str) -> None:
        """Require a shape to broadcast to `target` without changing it. `what` names the shape in a message.

        Raises:
            ShapeError: If it provably does not.
        """
        if len(dims) > len(target):
            raise ShapeError(f"{what} must broadcast to {format_dims(target)}, found {format_dims(dims)}")
        for size, goal in zip(reversed(dims), reversed(target)):
            if size is not goal and size is not ONE and size != goal:
                self.require(equal(size, goal) | equal(size, ONE), f"{what} must have size {goal} or 1, found {size}")

    def dims(self, x: TensorType, rank: int, what: str = "the input") -> tuple[Dim, ...]:
        """Require an input to have a rank, and return its dims. If its rank is not known, they are unknown dims.

        Raises:
            ShapeError: If it has another rank.
        """
        if x.known_dims is None:
            return tuple(self.unknown(f"{what} has unknown rank") for _ in range(rank))
        if len(x.known_dims) != rank:
            check_int(rank, "rank", "ctx.dims(x, 3)")
            raise ShapeError(f"{what} must have rank {rank}, found rank {len(x.known_dims)}")
        return x.known_dims

    def axis(self, axis: int, rank: int) -> int:
        """Return an axis, which may be negative, counted from the front.

        Raises:
            ShapeError: If a tensor of this rank has no such axis.
        """
        if not -rank <= axis < rank:
            raise ShapeError(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def axes(self, axes: Iterable[int], rank: int) -> list[int]:
        """Return several axes counted from the front, in the same order.

        Raises:
            ShapeError: If one is out of range, or occurs twice.
        """
        normalized = [self.axis(axis, rank) for axis in axes]
        if len(set(normalized)) != len(normalized):
            raise ShapeError(f"axes must be distinct, found {normalized}")
        return normalized

    def same_dtype(self, *tensors: TensorType | None) -> ElementType:
        """Require inputs to have one element type, and return it. Absent inputs and unknown types are passed over.

        Raises:
            InputTypeError: If two of them differ.
        """
        dtype = ElementType.DYNAMIC
        for x in tensors:
            if x is not None and x.dtype is not dtype and x.dtype is not ElementType.DYNAMIC:
                if dtype is not ElementType.DYNAMIC:
                    raise InputTypeError(f"element types must be equal, found {dtype} and {x.dtype}")
                dtype = x.dtype
        return dtype

    # The elements of integer tensors.

    def integers(self, x: TensorType) -> list[Dim | None]:
        """Return the elements of a small integer input, such as a shape, with None for each that is unknown.

        If even their number is unknown, the rule ends here, and the outputs get an unknown rank.

        Raises:
            InputTypeError: If the input does not hold integers.
        """
        if not (x.dtype.is_integer or x.dtype is ElementType.DYNAMIC):
            raise InputTypeError(f"expected a tensor of integers, found {x.dtype}")
        if x.elements is not None:
            if None not in x.elements:
                self._checked_inputs.append(x)
            return [
                static_dim(item) if type(item) is int else None if item is None else self.facts.simplify(as_dim(item))
                for item in x.elements
            ]
        count = x.size.value
        if count is None or count > 2 * MAX_RANK:  # The longest such input, that of pads, has two items for each axis.
            raise UnknownRankError("the number of elements is unknown")
        return [None] * count

    def sizes(self, x: TensorType, what: str) -> list[Dim]:
        """Return the elements of an input that holds sizes, and require that none is negative.

        This is `integers`, but with an unknown dim in place of each None. `what` names one element in a message.
        """
        sizes = [self.unknown(f"{what} is not known") if size is None else size for size in self.integers(x)]
        self.require(all_of(at_least(size, 0) for size in sizes), f"{what} must not be negative")
        return sizes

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
        """Require the elements of an integer input, such as indices, to lie from `low` to `high` inclusive.

        If too little is known of the elements, this records a doubt, which `valid_sizes` later tries to settle.

        Args:
            x: The input's type.
            low: The least element that is allowed.
            high: The greatest.
            what: What one element is, for the message "<what> must be from <low> to <high>".
            column: If given, only the elements at this position of the last axis are meant.
            strength: Whether the node is sure to fail otherwise. A custom op should leave this at its default.

        Raises:
            ShapeError: If an element is provably outside the range, and `strength` is `ALWAYS`.
        """
        self._checked_inputs.append(x)
        low, high = as_dim(low), as_dim(high)
        value_ranges = value_ranges_of(x, column)
        if x.static_shape is not None and 0 in x.static_shape:
            return
        if value_ranges is None or _has_value_symbols(value_ranges):
            reason = f"{what} must be {_describe_range(low, high)}"
            self._doubts.append(Doubt(reason, x, low, high, column, strength=strength))
            return
        for least, greatest in value_ranges:
            if least.lower >= low.upper and high.lower >= greatest.upper:
                continue
            is_inside = at_least(least, low) & at_least(high, greatest)
            if not self.decide(is_inside):
                actual = f"{least}" if least == greatest else f"{least} to {greatest}"
                reason = f"{what} must be {_describe_range(low, high)}, found {actual}"
                self.expect(is_inside | equal(x.size, 0), reason, strength)

    def require_divisor(self, x: TensorType, count: Dim) -> None:
        """Require that no element of an integer input is 0, unless nothing is divided by it.

        Args:
            x: The divisor's type.
            count: The number of elements of the result.
        """
        self._checked_inputs.append(x)
        if x.elements is None or None in x.elements:
            self._doubts.append(Doubt("the divisor must not be 0", x, divisor=True, strength=Strength.MAYBE))
            return
        for divisor in dict.fromkeys(map(as_dim, x.elements)):
            is_nonzero = at_least(divisor, 1) | at_least(-1, divisor)
            if is_nonzero is not TRUE:
                self.require(is_nonzero | equal(count, 0), f"the divisor {divisor} must not be 0")
                reason = f"ONNX Runtime refuses a divisor {divisor} of 0 without results too"
                self.expect(is_nonzero, reason, Strength.MAYBE)

    def with_contents(self, kind: TensorType, elements: Iterable[Dim | int | None]) -> TensorType:
        """Return the type of a small integer output, with a formula for each of its elements.

        This is the only way for a custom op to say what an output holds. A formula that might overflow is dropped.

        Args:
            kind: The output's type, with a static shape.
            elements: The elements in row-major order, with None for each that is unknown.

        Raises:
            UsageError: If the type is not one of integers, or has another number of elements.
        """
        dims = [None if item is None else as_dim(item) for item in elements]
        if not kind.dtype.is_integer or kind.size != len(dims):
            raise UsageError(f"contents need integers and a static shape that holds them; found {kind} for {len(dims)}")
        if has_tracked_elements(kind.dtype, len(dims)):
            contents: list[Dim | int | None] = []
            for dim in dims:
                if dim is None or not self.fits(dim, kind.dtype):
                    contents.append(None)
                else:
                    contents.append(dim if dim.value is None else dim.value)
            kind = kind.with_elements(tuple(contents))
        self._types_with_contents.append(kind)
        return kind

    # New symbols. Each adds to the session's `symbol_count`, which keeps the node's result out of the memo.

    def unknown(self, reason: str, lower: int = 0, upper: int | None = None) -> Dim:
        """Return a new dim that has no formula. It prints as `?`, or as an interval if it has bounds.

        Args:
            reason: Why there is no formula. `opgraph explain` shows this.
            lower: The least size that it can be.
            upper: The greatest, if there is a limit.
        """
        self._session.symbol_count += 1
        return fresh_symbol("?", lower, INF if upper is None else upper, Origin.UNKNOWN, reason)

    def data_size(self, stem: str, upper: Dim | int | None = None, lower: Dim | int = 0) -> Dim:
        """Return a new symbol for a size that depends on the data, such as the number of results of NonZero.

        Args:
            stem: The start of the symbol's name.
            upper: The greatest size that it can be, if there is a limit.
            lower: The least. If the two are equal, that dim is returned in place of a symbol.
        """
        lower = as_dim(lower)
        upper = None if upper is None else as_dim(upper)
        if lower == upper:
            return lower
        # A symbol's own bounds are plain numbers, so the symbolic ones become facts.
        size = self.symbol(stem, max(lower.lower, 0), INF if upper is None else upper.upper, Origin.DATA)
        self.facts = self.facts.learn(at_least(size, lower) & (TRUE if upper is None else at_least(upper, size)))
        return size

    def symbol(self, stem: str, lower: Bound, upper: Bound, origin: Origin) -> Dim:
        """Return a new symbol, with these bounds, for a number that depends on the data. For a size use `data_size`."""
        self._session.symbol_count += 1
        identifier = re.sub(r"\W+|^(?=\d)", "_", stem)
        return fresh_symbol(self._namer.name(identifier), lower, upper, origin, "it depends on the values in a tensor")

    # Machine arithmetic. Formulas are exact, while the numbers in a tensor wrap around or are rounded.

    def fits(self, number: Dim | Ratio, dtype: ElementType) -> bool:
        """Return whether a formula is what the machine computes in this element type, without wrapping or rounding.

        If that is so for all but huge sizes, the answer is True, and the limit is recorded as by `assume_range`.
        """
        if isinstance(number, Ratio):
            float_format = self.float_format(dtype)
            return float_format is not None and float_format.holds(number)
        if not dtype.is_integer:
            return False
        low, high = _integer_range(dtype)
        if low <= number.lower and number.upper <= high:
            return True
        if dtype.bits == 64:
            is_within = stays_within(number, low, high, INT64_SIZES)
        else:
            is_within = self._session.limits.stays_within(number, low, high)
        if is_within:
            self.assume_range(number, low, high, f"larger numbers overflow {dtype}")
        return is_within

    def float_format(self, dtype: ElementType) -> FloatFormat | None:
        """Return the object that tells which formulas stay exact in floats of this type, and records their limits.

        The result is None for any type but float32 and float64, since narrower floats round even ordinary sizes.
        """
        if dtype not in (ElementType.FLOAT32, ElementType.FLOAT64):
            return None

        def assume_magnitude(dim: Dim, limit: int) -> None:
            self.assume_range(dim, -limit, limit, f"{dtype} rounds larger numbers")

        def is_data_size(dim: Dim) -> bool:
            # A number that may be negative is no size, but some other element of a tensor, and can be of any magnitude.
            depends_on_data = any(symbol.origin in (Origin.DATA, Origin.VALUE) for symbol in dim.variables)
            return depends_on_data and self.facts.bounds(dim)[0] >= 0

        numpy_type = np.float32 if dtype is ElementType.FLOAT32 else np.float64
        return FloatFormat(numpy_type, self._session.limits, assume_magnitude, is_data_size)

    def assume_range(self, dim: Dim, low: Bound, high: Bound, reason: str) -> None:
        """Record that this node's formulas hold only while `dim` lies from `low` to `high`.

        The node may still run at other sizes, but `accepts` is None there, and emitted code refuses them.
        """
        least, greatest = self.facts.bounds(dim)
        if (low <= least and greatest <= high) or stays_within(dim, low, high, ANY_SIZE):
            return
        has_other_symbols = any(symbol.origin is not Origin.INPUT for symbol in dim.variables)
        if has_other_symbols and stays_within(dim, low, high, _UNREACHABLE_SIZES):
            return  # The limit could not be checked from the inputs' sizes, and no real run reaches it.
        conditions = [at_least(int(high), dim)] if greatest > high else []
        if least < low and not stays_within(dim, low, INF, ANY_SIZE):
            conditions.append(at_least(dim, int(low)))
        self._requirements += [Requirement(condition, reason, Strength.ASSUMED) for condition in conditions]

    # Subgraphs.

    def infer_graph(
        self, graph: InferableGraph, inputs: Sequence[ValueType], given: Condition = TRUE
    ) -> SubgraphSummary:
        """Infer a graph that the node runs, such as a branch or a loop's body.

        Args:
            graph: The subgraph or function body.
            inputs: The types of its inputs, then those of the values that it captures.
            given: A condition that holds whenever the graph runs.

        Returns:
            The graph's output types and its requirements. It is up to the rule to pass those on with `expect`.

        Raises:
            OpgraphError: If a node in the graph has an error, or graphs are nested too deeply.
        """
        check_nesting(self.depth + 1)
        body = graph._infer_inside(inputs, self.facts.learn(given), self._session, self.depth + 1)
        self._bodies[graph] = body
        return body.summary()

    def record_runs(self, graph: InferableGraph, runs: SubgraphRuns) -> None:
        """Say how often the node runs a subgraph. Without this, `cost` cannot count the subgraph."""
        self._runs[graph] = runs

    def forget_graph(self, graph: InferableGraph) -> None:
        """Discard what `infer_graph` found, so that the graph's values have unknown types."""
        self._bodies.pop(graph, None)


# What only built-in rules need. Types are inferred either for a report to the user or for a rewrite of the model, and a
# rewrite may assume less of the sizes; see `limits`.


def is_for_rewrite(ctx: Context) -> bool:
    """Return whether a rewrite, rather than a report, will rest on the rule's answer.

    Asking marks the whole result as depending on its purpose, so the graph is inferred again for the other purpose.
    """
    limits = ctx._session.limits
    limits.purpose_matters = True
    return limits.for_rewrite


def may_outgrow_float32(ctx: Context, size: Dim) -> bool:
    """Return whether a rewrite must allow for this size being so large that float32 rounds it. False in a report."""
    _, greatest = ctx.facts.bounds(size)
    if greatest <= FLOAT32_EXACT_LIMIT:
        return False
    if stays_within(size, -INF, FLOAT32_EXACT_LIMIT, rewrite_assumptions(ctx._session.limits)):
        return False
    return is_for_rewrite(ctx)


def record_assumption(ctx: Context, condition: Condition, reason: str) -> None:
    """Record that the node's formulas hold only under a condition. For a range, see `Context.assume_range`."""
    ctx._requirements.append(Requirement(condition, reason, Strength.ASSUMED))


def recorded_assumptions(ctx: Context) -> list[Requirement]:
    """Return the limits on sizes that the context's answers have rested on so far."""
    return [requirement for requirement in ctx._requirements if requirement.strength is Strength.ASSUMED]


def defer_check(ctx: Context, check: Callable[[Context], None]) -> None:
    """Put off a costly part of a rule until someone asks for the node's requirements, doubts or bodies.

    `check` is then called with a context of its own, which knows what this one knows now. As the nodes downstream do
    not wait for it, it must not raise, and may only record doubts, bodies, and conditions of strength MAYBE. A rule can
    put off one check.
    """
    ctx._deferred = _DeferredCheck(ctx, check)


class _DeferredCheck:
    """A check that `defer_check` has put off. Calling this returns what it finds.

    It runs in a session of its own, so it leaves no trace in the model's, and finds the same whenever it is called.
    """

    def __init__(self, ctx: Context, check: Callable[[Context], None]) -> None:
        self._check = check
        self._facts, self._depth = ctx.facts, ctx.depth
        self._symbols, self._limits = ctx._session.symbols, ctx._session.limits
        self._results: dict[bool, NodeResult] = {}  # An inference may be switched between a report and a rewrite.

    def __call__(self) -> NodeResult:
        for_rewrite = self._limits.for_rewrite
        if for_rewrite not in self._results:
            limits = SizeLimits(for_rewrite, self._limits.sides, self._limits.groups)
            session = Session(Namer(self._symbols, mark="inner"), self._symbols, limits=limits)
            ctx = Context(self._facts, 0, None, self._depth, session=session)
            self._check(ctx)
            findings = tuple(ctx._requirements), tuple(ctx._bodies.values()), tuple(ctx._doubts)
            self._results[for_rewrite] = NodeResult((), self._facts, *findings)
        return self._results[for_rewrite]


@cache
def _integer_range(dtype: ElementType) -> tuple[int, int]:
    """Return the least and the greatest number of an integer type."""
    low = 0 if dtype.startswith("u") else -(2 ** (dtype.bits - 1))
    return low, low + 2**dtype.bits - 1


def _describe_range(low: Dim, high: Dim) -> str:
    """Return a range of integers in words. An end without a formula, or at the limit of int64, would only confuse."""
    if not low.is_known or not high.is_known:
        return "in range"
    return f"at least {low}" if high.lower >= 2**63 - 1 else f"from {low} to {high}"


def _has_value_symbols(value_ranges: Iterable[ValueRange]) -> bool:
    """Return whether an end of one of the ranges has a symbol that stands for an unknown element of a tensor."""
    for value_range in value_ranges:
        for end in value_range:
            if any(symbol.origin is Origin.VALUE for symbol in end.variables):
                return True
    return False


def _is_broadcast_of(dim: Dim, operand: Dim) -> bool:
    """Return whether `dim` is `broadcast(operand, ...)`."""
    atom = dim.as_atom()
    return isinstance(atom, Broadcast) and operand in atom.operands


def _readability_order(dim: Dim) -> tuple[bool, bool, bool, int]:
    """Return a sort key that puts numbers first, then formulas of the inputs' sizes, and short ones before long."""
    has_other_symbols = any(symbol.origin is not Origin.INPUT for symbol in dim.variables)
    return dim.value is None, not dim.is_known, has_other_symbols, dim.complexity
