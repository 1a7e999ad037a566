"""The real sizes of a static model: what is known of them, how great they can be, and nodes that compute them."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from opgraph import ops
from opgraph.dims import Condition, Dim, at_least, equal
from opgraph.dims.atoms import Symbol
from opgraph.dims.bounds import size_bounds
from opgraph.dims.conditions import evaluate_condition
from opgraph.dims.expr import Function, as_dim, evaluate_dim
from opgraph.dims.facts import Facts
from opgraph.dims.simplify import with_safe_divisors
from opgraph.errors import AdaptationError
from opgraph.graph import Value
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.ops.building.formulas import CannotBuildError, InputFormulas
from opgraph.ops.elementwise.base import as_condition
from opgraph.transforms.static.padded import AxisLayout, Extent
from opgraph.types import Array, ElementType, TensorType

_MAX_ENUMERATED = 2**18  # A formula is evaluated at every size if its symbols have at most so many combinations.
MAX_CAPACITY = 2**26
"""The greatest size of a padded axis. Masks and indices need constants of that length."""


class RealSizes:
    """Answers questions about formulas of the inputs' sizes, and computes them in the new model.

    All answers hold for the sizes that are within the bounds and that the old model accepts.

    Args:
        facts: What is known of the sizes. Every symbol has an upper bound.
        inputs: The new model's `int32[1]` input for each symbol.
    """

    def __init__(self, facts: Facts, inputs: Mapping[Symbol, Value]) -> None:
        self.facts = facts
        as_int64 = ops.Cast(to=ElementType.INT64)
        self._formulas = InputFormulas({symbol: as_int64(value) for symbol, value in inputs.items()}, facts)
        self._simplified: dict[Dim, Dim] = {}
        self._bounds: dict[Dim, tuple[float, float]] = {}
        self._members: dict[Symbol, Array] = {}

    def simplify(self, dim: Dim | int) -> Dim:
        """Return a short form of a formula, which is a number if the formula can have only one value."""
        dim = as_dim(dim)
        if dim.is_static or not depends_only_on_inputs(dim):
            return dim
        if dim not in self._simplified:
            least, greatest = self.bounds(dim)
            self._simplified[dim] = as_dim(int(least)) if least == greatest else self.facts.simplify(dim)
        return self._simplified[dim]

    def dims_of(self, value: Value) -> tuple[Dim, ...] | None:
        """Return the shape of a value of the old model, or None unless all its sizes are formulas of the inputs'."""
        dims = value.tensor_type.known_dims
        if dims is None or value.tensor_type.static_shape is None:  # What later nodes require may tell more.
            dims = value.shape.known_dims if isinstance(value.local_type, TensorType) else None
        if dims is None or not all(depends_only_on_inputs(as_dim(dim)) for dim in dims):
            return None
        return tuple(map(self.simplify, dims))

    def elements_of(self, value: Value) -> tuple[Dim, ...] | None:
        """Return the elements of a small integer tensor of the old model, or None unless all are such formulas."""
        elements = getattr(value.type, "elements", None) if value.dtype.is_integer else None
        if elements is None or not all(isinstance(element, Dim | int) for element in elements):
            return None
        dims = tuple(map(self.simplify, elements))
        return dims if all(map(depends_only_on_inputs, dims)) else None

    def truth_of(self, value: Value) -> bool | None:
        """Return what a bool tensor of one element in the old model holds, or None unless that is always the same."""
        elements = value.tensor_type.elements
        return None if not elements or elements[0] is None else self.decide(as_condition(elements[0]))

    # Bounds and proofs.

    def bounds(self, dim: Dim) -> tuple[float, float]:
        """Return a lower and an upper bound of a formula. They are reached unless it has many combinations of sizes."""
        if dim not in self._bounds:
            self._bounds[dim] = self._enumerated_bounds(dim) or self.facts.bounds(dim)
        return self._bounds[dim]

    def greatest(self, size: Dim) -> int:
        """Return a capacity that is enough for an axis of this size."""
        greatest = self.bounds(size)[1]
        if size.variables:  # A condition that ties its symbols to others may give a lower limit.
            greatest = min(greatest, size_bounds(self.facts, size)[1])
        if math.isinf(greatest):
            raise AdaptationError(f"no upper bound is known for the size {size}")
        if greatest > MAX_CAPACITY:
            raise AdaptationError(f"the size {size} could reach {int(greatest)}, past the limit of {MAX_CAPACITY}")
        return max(int(greatest), 0)

    def layout_for(self, size: Dim) -> AxisLayout:
        """Return the layout for an axis of this real size, with the least padding and all of it at the end."""
        size = self.simplify(size)
        return (Extent(size, self.greatest(size)),)

    def is_at_least(self, a: Dim | int, b: Dim | int) -> bool:
        """Return whether `a >= b` is proved."""
        return self.bounds(as_dim(a) - b)[0] >= 0 or self.proves(at_least(a, b))

    def are_equal(self, a: Dim | int, b: Dim | int) -> bool:
        """Return whether `a == b` is proved."""
        return a == b or self.bounds(as_dim(a) - b) == (0, 0) or self.proves(equal(a, b))

    def proves(self, condition: Condition) -> bool:
        """Return whether a condition is proved."""
        return self.decide(condition) is True

    def decide(self, condition: Condition) -> bool | None:
        """Return True if a condition is proved, False if its opposite is, and otherwise None."""
        verdict = self.facts.decide(condition)
        if verdict is None and depends_only_on_inputs(condition):
            grid = self._all_sizes(condition.variables, _dims_in(condition))
            if grid is not None:
                answers = np.asarray(evaluate_condition(condition, grid))
                return bool(answers.any()) if answers.all() == answers.any() else None
        return verdict

    def _enumerated_bounds(self, dim: Dim) -> tuple[float, float] | None:
        """Return the exact bounds by trying all sizes, or None if there are too many."""
        if dim.value is not None:
            return dim.value, dim.value
        grid = self._all_sizes(dim.variables, [dim])
        if grid is None:
            return None
        values = np.asarray(evaluate_dim(dim, grid))
        return int(values.min()), int(values.max())

    def _all_sizes(self, variables: Iterable[Symbol], dims: Iterable[Dim]) -> dict[Symbol, Array] | None:
        """Return arrays that broadcast to all combinations of sizes, for evaluating these formulas.

        The result is None if there are too many combinations, or if a formula could overflow.
        """
        symbols = sorted(variables, key=lambda symbol: symbol.name)
        sets = [self.facts.sizes(symbol) for symbol in symbols]
        if not 0 < math.prod(sizes.upper - sizes.lower + 1 for sizes in sets) <= _MAX_ENUMERATED:
            return None
        if not all(map(self._suits_numpy, dims)):
            return None
        return dict(zip(symbols, np.meshgrid(*map(self._sizes_of, symbols), indexing="ij", sparse=True)))

    def _suits_numpy(self, dim: Dim) -> bool:
        """Return whether a formula and all its operands fit int64. An overflow within a sum or a product cancels."""
        functions = {atom for atoms in dim.terms for atom in atoms if isinstance(atom, Function)}
        numbers = [*self.facts.bounds(dim), *dim.terms.values()]
        return max(map(abs, numbers)) < 2**62 and all(self._suits_numpy(x) for f in functions for x in f.operands)

    def _sizes_of(self, symbol: Symbol) -> Array:
        """Return all the sizes that a symbol may have."""
        if symbol not in self._members:
            sizes = self.facts.sizes(symbol)
            self._members[symbol] = np.array(list(filter(sizes.has, range(sizes.lower, int(sizes.upper) + 1))))
        return self._members[symbol]

    # Nodes.

    def tensor(self, dims: Sequence[Dim | int], shape: tuple[int, ...]) -> Value:
        """Return an int64 tensor of this shape that holds the real values of these formulas."""
        safe = [with_safe_divisors(self.facts, self.simplify(dim)) for dim in dims]
        try:
            return self._formulas.tensor(safe, shape)
        except CannotBuildError:
            raise AdaptationError(f"one of the sizes {', '.join(map(str, dims))} cannot be computed") from None

    def vector(self, dim: Dim | int) -> Value:
        """Return the real value of a formula as an int64 vector of one element."""
        return self.tensor([dim], (1,))


def _dims_in(condition: Condition) -> list[Dim]:
    """Return the formulas that a condition compares with 0."""
    return [dim for part in condition.parts for dim in _dims_in(part)] if condition.parts else [condition.dim]
