"""Builds the nodes that compute symbolic sizes at run time, from the shapes of the tensors that are available.

A `Dim` is a formula: a polynomial whose *atoms* are symbols, floor divisions, minima, maxima and broadcasts. To use one
as the input of a node, such as the target of a Reshape, it must be turned into nodes. The caller first *offers* the
tensors whose shapes may be read. If `x` has the shape `[N, 3, H, W]`, the vector `[N, H*W + 1]` is then built as:

    shape = Shape(x)
    n, h, w = Gather(shape, [0]), Gather(shape, [2]), Gather(shape, [3])
    Concat(n, Add(Mul(h, w), [1]))

A size that some tensor has is read, and any other is split into smaller formulas. Each is built as a vector of one
element, so that Concat can join them, and is cached, so that equal parts are built only once.

`Dim.terms` maps each product of atoms to its coefficient, so `2*H*W + 1` is `{(H, W): 2, (): 1}`.

`FormulaBuilder` serves passes and conversions, and refuses a formula that could fail at run time. Its subclass
`SizeBuilder` serves graphs that are built in code, and builds whatever their author wrote.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opgraph.dims import Dim, at_least
from opgraph.dims.atoms import Atom, Origin, Symbol
from opgraph.dims.expr import Broadcast, FloorDiv, Max, Min, as_dim, from_atom, from_terms, replace_symbols
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.magnitude import INT64_SIZES, stays_within
from opgraph.dims.polynomial import Term
from opgraph.graph import Node, Op, Target, Value
from opgraph.graph.leaves import Sizes
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.elementwise.arithmetic import Add, Div, Max as MaxOp, Min as MinOp, Mod, Mul, Sub
from opgraph.ops.elementwise.casts import Cast
from opgraph.ops.elementwise.logic import Equal, Where
from opgraph.ops.tensors.indexing import Gather
from opgraph.ops.tensors.reshaping import Reshape, Squeeze
from opgraph.ops.tensors.shapes import Shape
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import ElementType, TensorType

BASELINE_OPSET = 13
"""An ONNX opset that is safe to build sizes for: every later opset, and every other format, has the ops needed."""

_MAX_SOURCES = 16  # At most this many tensors are remembered for one size.
_MAX_COMPLEXITY = 96  # A larger formula is not built, because each of its parts takes a few stack frames.


class CannotBuildError(Exception):
    """A formula needs a size that no offered tensor has, or an op that the target lacks, or it could fail to run."""


class _Source(NamedTuple):
    """A tensor whose shape may be read, and the dims of that shape."""

    tensor: Value
    dims: tuple[Dim, ...]


class FormulaBuilder:
    """Builds int64 tensors from formulas, and shares every common part between them.

    The new nodes belong to no graph yet, and are lazy: their types are not inferred until they are read.

    Args:
        target: Says which ops the nodes may use.
        facts: What is known of the sizes. A divisor must be provably positive under these.
    """

    def __init__(self, target: Target, facts: Facts = NO_FACTS) -> None:
        self._target = target
        self._facts = facts
        self._sources: dict[Dim, list[_Source]] = {}  # For each symbolic size, the tensors that have it, oldest first.
        self._offered_shapes: set[tuple[Dim, ...]] = set()
        self._vectors: dict[tuple[Dim, ...], Value] = {}
        self._scalars: dict[Dim, Value] = {}
        # The sizes that are built, and those that are offered, by their terms other than the constant.
        self._built_by_terms: dict[frozenset[Term], list[Dim]] = {}
        self._offered_by_terms: dict[frozenset[Term], list[Dim]] = {}

    def offer(self, tensor: Value, dims: tuple[Dim, ...] | None) -> None:
        """Allow sizes to be read from a tensor that has these dims. Tensors that were offered earlier are preferred."""
        if not dims or dims in self._offered_shapes:
            return
        self._offered_shapes.add(dims)
        for dim in dict.fromkeys(dims):
            if not dim.is_static:
                sources = self._sources.setdefault(dim, [])
                if not sources:
                    self._offered_by_terms.setdefault(_variable_terms(dim), []).append(dim)
                if len(sources) < _MAX_SOURCES:
                    sources.append(_Source(tensor, dims))

    def cost(self, elements: tuple[Dim, ...]) -> int:
        """Return a score by which to choose between vectors, which grows with the number of new nodes that one needs.

        A constant scores 0, a vector that is built already 1, and one that can be read from a single shape 2. Any other
        scores 2, plus an estimate for each of its dims that is not built yet.
        """
        symbolic = {dim for dim in elements if not dim.is_static}
        if not symbolic:
            return 0
        if elements in self._vectors:
            return 1
        total = 2
        if self._find_in_shapes(elements):
            return total
        for dim in symbolic:
            if (dim,) not in self._vectors:
                total += 1 if dim in self._sources else 1 + dim.complexity
        return total

    def tensor(self, dims: Sequence[Dim | int], shape: tuple[int, ...]) -> Value:
        """Return a tensor of this shape whose elements, in row-major order, are `dims`.

        Raises:
            CannotBuildError: If one of the formulas cannot be built.
        """
        elements = tuple(map(as_dim, dims))
        if all(dim.is_static for dim in elements):
            return int64_constant(np.reshape([int(dim) for dim in elements], shape))
        if len(shape) == 1:
            return self.vector(elements)
        if len(shape) > 1:
            return _lazy_node(Reshape(), self.vector(elements), int64_constant(shape))
        (dim,) = elements
        if dim not in self._scalars:
            self._scalars[dim] = _lazy_node(Squeeze(), self.vector(elements), int64_constant([0]))
        return self._scalars[dim]

    def vector(self, dims: Sequence[Dim | int]) -> Value:
        """Return a vector whose elements are `dims`.

        Raises:
            CannotBuildError: If one of the formulas cannot be built.
        """
        elements = tuple(map(as_dim, dims))
        if all(dim.is_static for dim in elements):
            # A constant can outgrow int64, because nested divisions are merged by multiplying their divisors.
            if not all(-(2**63) <= int(dim) < 2**63 for dim in elements):
                raise CannotBuildError
            return int64_constant([int(dim) for dim in elements])
        if elements not in self._vectors:
            self._vectors[elements] = self._build_vector(elements)
            if len(elements) == 1:
                self._built_by_terms.setdefault(_variable_terms(elements[0]), []).append(elements[0])
        return self._vectors[elements]

    def _build_vector(self, elements: tuple[Dim, ...]) -> Value:
        """Build a vector that is neither constant nor cached: read it from a shape, compute it, or join its parts."""
        from_shape = self._read_from_shape(elements)
        if from_shape is not None:
            return from_shape
        if len(elements) == 1:
            return self._build_polynomial(elements[0])

        parts = []
        for is_static, group in itertools.groupby(elements, lambda dim: dim.is_static):
            run = tuple(group)
            if is_static or self._should_build_together(run):
                parts.append(self.vector(run))
            else:
                parts += [self.vector([dim]) for dim in run]
        return _lazy_node(Concat(axis=0), *parts)

    def _should_build_together(self, run: tuple[Dim, ...]) -> bool:
        """Return whether to build adjacent symbolic dims as one vector, rather than one by one.

        That pays if the vector exists already, or if one read from a shape gives several dims that are not built yet.
        """
        if run in self._vectors:
            return True
        unbuilt = {dim for dim in run if (dim,) not in self._vectors}
        return len(unbuilt) > 1 and self._find_in_shapes(run) is not None

    # Reading sizes from shapes.

    def _find_in_shapes(self, elements: tuple[Dim, ...]) -> tuple[_Source, int] | None:
        """Return an offered tensor that has these dims side by side, and the axis at which they start."""
        first_symbolic = next(dim for dim in elements if not dim.is_static)
        for source in self._sources.get(first_symbolic, ()):
            dims = source.dims
            for start in range(len(dims) - len(elements) + 1):
                if dims[start : start + len(elements)] == elements:
                    return source, start
        return None

    def _read_from_shape(self, elements: tuple[Dim, ...]) -> Value | None:
        """Read the dims from the shape of one tensor, or return None if no tensor has them side by side."""
        match = self._find_in_shapes(elements)
        if match is None:
            return None
        (tensor, dims), start = match
        if elements == dims:
            return _lazy_node(Shape(), tensor)
        end = start + len(elements)
        partial_shape = Shape(start=start, end=end)
        if self._target.has(partial_shape):  # Shape has these attributes from opset 15 on.
            return _lazy_node(partial_shape, tensor)
        if dims not in self._vectors:
            self._vectors[dims] = _lazy_node(Shape(), tensor)
        return _lazy_node(Gather(), self._vectors[dims], int64_constant(range(start, end)))

    # Computing sizes from others.

    def _build_polynomial(self, dim: Dim) -> Value:
        """Build a formula that no tensor has as a size, by splitting off one term, coefficient or factor."""
        if dim.complexity > _MAX_COMPLEXITY or not self._fits_int64(dim):
            raise CannotBuildError

        # A size that differs by a constant from one that is built or offered takes just one Add.
        terms = _variable_terms(dim)
        for other in itertools.chain(self._built_by_terms.get(terms, ()), self._offered_by_terms.get(terms, ())):
            if other != dim:
                return self._binary(Add(), other, dim - other)

        # Choose the term to split off. Among those of equal priority, `reversed` makes it the last.
        atoms, coefficient = max(reversed(dim.terms.items()), key=_split_priority)
        if len(dim.terms) > 1:
            other_terms = {key: factor for key, factor in dim.terms.items() if key != atoms}
            op = Add() if coefficient > 0 else Sub()
            return self._binary(op, from_terms(other_terms), from_terms({atoms: abs(coefficient)}))
        if coefficient != 1:
            return self._binary(Mul(), from_terms({atoms: 1}), as_dim(coefficient))
        if len(atoms) > 1:
            return self._binary(Mul(), from_terms({atoms[:-1]: 1}), from_atom(atoms[-1]))
        return self._build_atom(atoms[0])

    def _build_atom(self, atom: Atom) -> Value:
        """Build a division, minimum, maximum or broadcast. A symbol gets here only if no tensor has it as a size."""
        if isinstance(atom, FloorDiv):
            return self._build_floor_division(*atom.operands)
        if isinstance(atom, Min | Max):
            op = MinOp() if isinstance(atom, Min) else MaxOp()
            if self._target.has(op, ElementType.INT64):
                return _lazy_node(op, *(self.vector([dim]) for dim in atom.operands))
        elif isinstance(atom, Broadcast) and self._target.has(Where()):
            # The result is the first size that is not 1. A Max would be wrong, since the sizes 1 and 0 give 0.
            result, *others = (self.vector([dim]) for dim in atom.operands)
            for other in others:
                is_one = _lazy_node(Equal(), result, int64_constant([1]))
                result = _lazy_node(Where(), is_one, other, result)
            return result
        raise CannotBuildError

    def _build_floor_division(self, dividend: Dim, divisor: Dim) -> Value:
        """Build `dividend // divisor`, with a plain Div if the symbols' own bounds show that neither is negative."""
        if not self._may_divide_by(divisor):
            raise CannotBuildError
        if NO_FACTS.decide(at_least(dividend, 0) & at_least(divisor, 0)):
            return self._binary(Div(), dividend, divisor)
        if not self._target.has(Mod(), ElementType.INT64):
            raise CannotBuildError
        # Div rounds toward zero rather than down, so take the remainder off first.
        multiple = _lazy_node(Sub(), self.vector([dividend]), self._binary(Mod(), dividend, divisor))
        return _lazy_node(Div(), multiple, self.vector([divisor]))

    def _binary(self, op: Op, a: Dim, b: Dim) -> Value:
        """Build both formulas, and apply the op to them."""
        return _lazy_node(op, self.vector([a]), self.vector([b]))

    def _fits_int64(self, dim: Dim) -> bool:
        """Return whether the formula is sure not to overflow, for tensors of any realistic size."""
        return stays_within(dim, -(2**63), 2**63 - 1, INT64_SIZES)

    def _may_divide_by(self, dim: Dim) -> bool:
        """Return whether a divisor is provably positive.

        That the model divides by it proves nothing, since it might test the divisor first, as with an If.
        """
        return self._facts.decide(at_least(dim, 1)) is True


class InputFormulas(FormulaBuilder):
    """Builds formulas from values that hold the symbols, for a model in which no tensor's shape tells them.

    The caller makes sure that the formulas fit int64, and that no divisor is 0 (see `with_safe_divisors`).

    Args:
        values: An `int64[1]` value for each symbol.
        facts: What is known of the sizes.
    """

    def __init__(self, values: Mapping[Symbol, Value], facts: Facts) -> None:
        super().__init__(Target({"": BASELINE_OPSET}), facts)
        for symbol, value in values.items():
            self._vectors[(from_atom(symbol),)] = value

    def _fits_int64(self, dim: Dim) -> bool:
        return True

    def _may_divide_by(self, dim: Dim) -> bool:
        return True


def _lazy_node(op: Op, *inputs: Value) -> Value:
    """Return the output of a new node, without inferring its type."""
    return Node(op, inputs, lazy=True).outputs[0]


def _variable_terms(dim: Dim) -> frozenset[Term]:
    """Return a dim's terms without the constant, which is the one that has no atoms."""
    return frozenset(term for term in dim.terms.items() if term[0])


def _split_priority(term: Term) -> tuple[bool, bool]:
    """Rank the terms of a sum for splitting off: the constant first, then negative ones, which become a Sub."""
    atoms, coefficient = term
    return not atoms, coefficient < 0


class SizeBuilder(FormulaBuilder):
    """Builds the dims that a program passes as inputs, as in `x.reshape(x.shape[0] * 2, -1)`.

    Each such input is a placeholder, a `Sizes` node, until it is added to a graph. `opgraph.graph.size_inputs` then
    replaces it by the nodes that are built here. The author has asked for these very formulas, so they are built even
    if they could overflow or divide by 0.

    Args:
        opset: The ONNX opset of the graph.
    """

    def __init__(self, opset: int) -> None:
        super().__init__(Target({"": min(opset, BASELINE_OPSET)}))  # `""` is ONNX's default domain.
        self._symbols_by_name: dict[str, Dim] = {}
        self._results: dict[Sizes, Value] = {}
        self._sizes_in_use: set[Dim] = set()  # `_build_atom` is solving these, and skips them so as not to loop.

    def read_from(self, tensor: Value, tensor_type: TensorType) -> None:
        """Offer a tensor of this type, with its symbols unified by name."""
        dims = tensor_type.known_dims
        if not dims:
            return
        for dim in dims:
            for symbol in dim.variables:
                if symbol.origin is Origin.INPUT:
                    self._symbols_by_name.setdefault(symbol.name, from_atom(symbol))
        self.offer(tensor, tuple(map(self._unify_symbols, dims)))

    def build(self, sizes: Sizes) -> Value | None:
        """Return the value that computes a `Sizes` node, or None if the tensors offered so far are not enough."""
        if sizes not in self._results:
            try:
                value = self.tensor(list(map(self._unify_symbols, sizes.dims)), sizes.shape)
            except CannotBuildError:
                return None
            if sizes.dtype is not ElementType.INT64:
                value = _lazy_node(Cast(to=sizes.dtype), value)
            self._results[sizes] = value
        return self._results[sizes]

    def _unify_symbols(self, dim: Dim) -> Dim:
        """Replace each symbol that names an input's size by the first one seen of that name.

        Two symbols of one name are different objects if their bounds differ, but they stand for the same size.
        """
        replacements = {}
        for symbol in dim.variables:
            first = self._symbols_by_name.get(symbol.name) if symbol.origin is Origin.INPUT else None
            if first is not None and first.as_atom() is not symbol:
                replacements[symbol] = first
        return replace_symbols(dim, replacements) if replacements else dim

    def _fits_int64(self, dim: Dim) -> bool:
        return True

    def _may_divide_by(self, dim: Dim) -> bool:
        return True

    def _build_atom(self, atom: Atom) -> Value:
        """Also build a symbol that is no tensor's size, by solving for it in a size that is linear in it.

        With tensors of the lengths `past + seq` and `seq`, for example, `past` is their difference.
        """
        if not isinstance(atom, Symbol):
            return super()._build_atom(atom)
        candidates = [size for size in self._sources if (atom,) in size.terms and size not in self._sizes_in_use]
        for size in candidates:
            # If the size is `factor*atom + rest`, then the atom is `(size - rest) / factor`.
            factor = size.terms[(atom,)]
            rest = size - from_atom(atom) * factor
            if atom in rest.variables:
                continue
            self._sizes_in_use.add(size)
            try:
                multiple = self.vector([size]) if rest == 0 else self._binary(Sub(), size, rest)
                return multiple if factor == 1 else _lazy_node(Div(), multiple, int64_constant([factor]))
            except CannotBuildError:
                continue
            finally:
                self._sizes_in_use.remove(size)
        raise CannotBuildError
