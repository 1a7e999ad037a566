"""Infers the body of a Loop or a Scan. A few other helpers that both ops use are at the end.

One run of the body is a *trip*. A *carried* value is an output of one trip and an input of the next; Scan calls it a
state. A *stacked* output is collected from every trip along a new axis. A formula is *invariant* if it has the same
value in every trip.

The body is inferred for all trips at once, so it needs input types that hold in every one of them. `BodyInference`
starts from the types before the first trip, and widens them until the body's outputs fit them. Take a loop of `T` trips
that appends a row to a cache of shape `[P, 8]`:

1. With the cache as `[P, 8]`, the body gives `[P + 1, 8]`. The first size differs, so it becomes a symbol, `carried`.
2. With `[carried, 8]`, the body gives `[carried + 1, 8]`. Nothing more differs, so these types hold in every trip.
3. One trip adds `(carried + 1) - carried`, which is 1 and so invariant. After the loop the cache is `[P + T, 8]`.

If the body doubled the cache, the step would be `carried`. That is not invariant, so the final size would be a new
symbol that depends on the data.

The type of a small tensor may list its *elements*, as numbers or formulas. A carried type drops them, as they may vary.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opgraph.dims import Condition, Dim, at_least, equal
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.conditions import TRUE, ConditionKind, conjuncts, substitute
from opgraph.dims.expr import ZERO, from_atom, replace_symbols, unwrap_static
from opgraph.graph import Context, Graph, Value
from opgraph.graph.inference.session import Requirement, Strength
from opgraph.graph.node import parameter_op
from opgraph.graph.traits import Prefer
from opgraph.ops.control_flow.subgraphs import join_types, propagate_requirements
from opgraph.types import Array, OptionalType, SequenceType, TensorType, ValueType
from opgraph.types.value_types import dims_in, inner_tensor_type, map_dims, without_elements

MAX_ROUNDS = 6
"""How often a body is inferred in search of a fixed point, before the search gives up."""

MAX_EXACT_DEPTH = 3
"""Loops that are nested this deep skip the search and take the widest types, as the rounds of nested loops multiply."""


class BodyInference:
    """Finds types for a body's carried values that hold in every trip, and from those the types of the node's outputs.

    Call `widen_to_fixed_point` or `infer_with_fixed_shapes` first. The other methods read its results.

    Args:
        ctx: The inference context of the Loop or Scan.
        body: Its subgraph.
        initial: The types of the carried values before the first trip.
        node_inputs: The types of the node's inputs, whose symbols mean the same in every trip.

    Attributes:
        carried: The types of the carried values as a trip begins.
        updated: Their types as that trip ends.
        requirements: The conditions on sizes that one trip needs.
    """

    def __init__(
        self, ctx: Context, body: Graph, initial: Sequence[ValueType], node_inputs: Sequence[ValueType | None]
    ) -> None:
        self._ctx = ctx
        self._body = body
        self._outer_symbols = _symbols_in(node_inputs)
        self._initial_sizes: dict[Dim, Dim] = {}  # Maps the symbol of each size that varies to its first value.
        self.carried: list[ValueType] = [without_elements(value_type) for value_type in initial]
        self.updated: Sequence[ValueType] = ()
        self.requirements: tuple[Requirement, ...] = ()

    # Finding the carried types.

    def widen_to_fixed_point(
        self,
        leading_inputs: Sequence[ValueType],
        trailing_inputs: Sequence[ValueType],
        *,
        leading_outputs: int = 0,
        given: Condition = TRUE,
        counter_values: Mapping[int, Dim] | None = None,
    ) -> Sequence[ValueType]:
        """Widen the carried types until they hold in every trip, and return the types of all the body's outputs.

        Args:
            leading_inputs: The types of the body's inputs before the carried ones.
            trailing_inputs: The types of those after them, including the captured values.
            leading_outputs: How many of the body's outputs come before the carried ones.
            given: A condition that holds in every trip.
            counter_values: What some carried integers are taken to hold as a trip begins, by their index in `carried`.
        """
        # The last round uses the widest types, which need no further widening. A deeply nested loop has only that one.
        first_round = MAX_ROUNDS if self._ctx.depth >= MAX_EXACT_DEPTH else 0
        for round_number in range(first_round, MAX_ROUNDS + 1):
            is_last_round = round_number == MAX_ROUNDS
            if is_last_round:
                self.carried = [self._widest_type(value_type) for value_type in self.carried]
            carried = list(self.carried)
            for index, number in (counter_values or {}).items():
                carried[index] = with_single_element(carried[index], number)
            inputs = [*leading_inputs, *carried, *trailing_inputs]
            outputs, self.requirements = self._ctx.infer_graph(self._body, inputs, given)
            self.updated = outputs[leading_outputs : leading_outputs + len(self.carried)]
            wider = [self._widen(old, new) for old, new in zip(self.carried, self.updated)]
            if is_last_round or wider == self.carried:
                break
            self.carried = wider
        return outputs

    def infer_with_fixed_shapes(self, trailing_inputs: Sequence[ValueType]) -> Sequence[ValueType] | None:
        """Infer the body once, and require every carried tensor to keep its shape, as Scan's states must.

        Returns:
            The types of the body's outputs. None if a carried value is not a tensor of known rank, or if its shape is
            sure to change or can only grow; the types must then be widened instead.
        """
        outputs, self.requirements = self._ctx.infer_graph(self._body, [*self.carried, *trailing_inputs])
        self.updated = outputs[: len(self.carried)]
        for old, new in zip(self.carried, self.updated):
            if not isinstance(old, TensorType) or not isinstance(new, TensorType) or old.known_dims is None:
                return None
            if new.known_dims is not None and new.rank != old.rank:
                return None
            for old_size, new_size in zip(old.dims, new.known_dims or ()):
                is_same = self._ctx.decide(equal(old_size, new_size))  # None means that it is not known.
                may_only_grow = is_same is None and self._ctx.decide(at_least(new_size, old_size))
                if is_same is False or may_only_grow:
                    return None
                self.requirements += (Requirement(equal(old_size, new_size), "a state must keep its shape"),)
        return outputs

    def _widen(self, old: ValueType, new: ValueType) -> ValueType:
        """Return a type that covers a carried value both before and after a trip."""
        new = without_elements(new)
        if isinstance(old, SequenceType) and isinstance(new, SequenceType):
            # An item that is made in one trip keeps that trip's sizes, which the body's symbols cannot describe later.
            new = SequenceType(self._forget_varying_dims(new.element), new.length)
            if old.length != 0 and old.element.shape.relaxes(new.element.shape):  # The old shape covers the new items.
                new = SequenceType(old.element, new.length)
        return join_types(self._ctx, old, new, lambda old_size, new_size: self._varying_size(old_size))

    def _widest_type(self, value_type: ValueType) -> ValueType:
        """Return the type that keeps only the element type, and whether the value is a sequence or an optional."""
        inner = value_type.element if isinstance(value_type, OptionalType) else value_type
        any_shape = inner_tensor_type(value_type).like(None)
        widest = (
            SequenceType(any_shape, self._varying_size(inner.length)) if isinstance(inner, SequenceType) else any_shape
        )
        return OptionalType(widest) if isinstance(value_type, OptionalType) else widest

    def _varying_size(self, size: Dim) -> Dim:
        """Return a symbol for a carried size that changes from trip to trip, unless `size` already is such a symbol."""
        if size in self._initial_sizes:
            return size
        symbol = self._ctx.data_size("carried")
        self._initial_sizes[symbol] = size
        return symbol

    # What changes from trip to trip.

    def is_invariant(self, formula: Dim | Condition) -> bool:
        """Return whether a formula has the same value in every trip."""
        return all(symbol.origin is Origin.INPUT or symbol in self._outer_symbols for symbol in formula.variables)

    def _has_only_outer_symbols(self, formula: Dim | Condition) -> bool:
        """Return whether all symbols of a formula come from the node's inputs.

        This is stricter than `is_invariant`, which also accepts any size of the model's inputs.
        """
        return formula.variables <= self._outer_symbols

    def _forget_varying_dims(self, x: TensorType) -> TensorType:
        """Return the type with an unknown dim in place of each that may differ from trip to trip."""

        def keep_if_invariant(dim: Dim) -> Dim:
            return dim if self._has_only_outer_symbols(dim) else self._ctx.unknown("it changes in a loop")

        return map_dims(x, keep_if_invariant)

    def _size_updates(self) -> Iterator[tuple[Dim, Dim]]:
        """Yield the symbol of each carried size that varies, with the formula for that size after one more trip."""
        for old, new in zip(self.carried, self.updated):
            if type(old) is type(new):
                for old_size, new_size in zip(dims_in(old), dims_in(new)):
                    if old_size in self._initial_sizes:
                        yield old_size, new_size

    def linear_sizes(self) -> dict[Symbol, tuple[Dim, Dim]]:
        """Return the first value and the step of each carried size to which every trip adds the same amount."""
        progressions = {}
        for size, new_size in self._size_updates():
            step = new_size - size
            if self._has_only_outer_symbols(step):
                (symbol,) = size.variables
                progressions[symbol] = self._initial_sizes[size], step
        return progressions

    # The node's outputs and requirements.

    def final_types(self, trips: Dim) -> list[ValueType]:
        """Return the types of the carried values after this many trips."""
        final_sizes = {from_atom(symbol): first + step * trips for symbol, (first, step) in self.linear_sizes().items()}
        for size, new_size in self._size_updates():
            # A size that every trip sets to the same value has that value, provided that there is a trip.
            is_overwritten = size not in final_sizes and self._has_only_outer_symbols(new_size)
            if is_overwritten and self._ctx.decide(at_least(trips, 1)):
                final_sizes[size] = new_size

        def final_size(size: Dim) -> Dim:
            if size in final_sizes:
                return final_sizes[size]
            return self._ctx.data_size("looped") if size in self._initial_sizes else size

        return [map_dims(value_type, final_size) for value_type in self.carried]

    def stacked_type(self, output: ValueType, trips: Dim, axis: int = 0) -> TensorType:
        """Return the type of one of the body's outputs when those of all trips are stacked along a new axis."""
        item = self._forget_varying_dims(inner_tensor_type(output))
        if item.known_dims is None:
            return item
        axis = self._ctx.axis(axis, item.rank + 1)
        return item.like([*item.dims[:axis], trips, *item.dims[axis:]])

    def require_for_all_trips(self, trips: Dim, trip: Symbol | None = None) -> None:
        """Make the body's requirements the node's own, to hold unless there is no trip.

        `trip` is the symbol for the number of the trip, if the body has one. An inequality that is linear in it holds
        in all trips if it holds in the first and the last. So `trip <= N - 1`, from indexing an axis of size `N` by the
        trip number, becomes `trips <= N`. A condition that still varies from trip to trip cannot be checked, so it is
        weakened to `Strength.MAYBE`: it rejects no sizes, but the node is not promised to run.
        """
        requirements = []
        for condition, reason, strength in self.requirements:
            for part in conjuncts(condition):
                if trip is not None and _is_linear_inequality(part, trip):
                    part = substitute(part, {trip: ZERO}) & substitute(part, {trip: trips - 1})
                part_strength = strength if self._has_only_outer_symbols(part) else Strength.MAYBE
                requirements.append(Requirement(part, reason, part_strength))
        propagate_requirements(self._ctx, requirements, unless=equal(trips, 0))


def _symbols_in(types: Sequence[ValueType | None]) -> set[Symbol]:
    """Return the symbols in the dims of these types, and in the formulas for their known elements."""
    symbols: set[Symbol] = set()
    for value_type in types:
        if value_type is not None:
            for dim in dims_in(value_type):
                symbols.update(dim.variables)
        if isinstance(value_type, TensorType):
            for element in value_type.elements or ():
                symbols.update(getattr(element, "variables", ()))  # A plain number has none.
    return symbols


def _is_linear_inequality(condition: Condition, symbol: Symbol) -> bool:
    """Return whether a condition is `c*symbol + rest >= 0`, for a number `c` and a `rest` without `symbol`."""
    varying_part = condition.dim - replace_symbols(condition.dim, {symbol: ZERO})
    is_linear = varying_part.terms.keys() == {(symbol,)}  # Each key is the tuple of factors of one term.
    return condition.kind is ConditionKind.GE and is_linear


def with_single_element(value_type: ValueType, number: Dim) -> ValueType:
    """Return the type of a one-element tensor with `number` as that element. Return any other type as it is."""
    if not isinstance(value_type, TensorType) or value_type.static_shape is None:
        return value_type
    if math.prod(value_type.static_shape) != 1:
        return value_type
    return value_type.with_elements(unwrap_static([number]))


def preferred_input_dtypes(body: Graph) -> list[Prefer]:
    """Return `input_dtypes` entries that give a Python number the element type of the body input that it feeds."""
    return [Prefer(inner_tensor_type(parameter_op(value).type).dtype) for value in body.inputs]


def stack_arrays(items: list[Array], output: Value, axis: int = 0) -> Array:
    """Stack the arrays that an output of the body gave, one for each trip, along a new axis.

    Without any trip, the shape of an item is the one that the model file declares for `output`, with 0 for each size
    that is not a number.
    """
    if items:
        return np.stack(items, axis)
    item_type = inner_tensor_type(output.hint or output.type)  # The hint is the declared type, if there is one.
    if item_type.known_dims is None:  # ONNX Runtime falls back on inference too.
        item_type = inner_tensor_type(output.type)
    item_shape = [dim.value or 0 for dim in item_type.known_dims or ()]
    return np.moveaxis(np.zeros([0, *item_shape], item_type.dtype.numpy), 0, axis)
