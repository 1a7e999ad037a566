"""Builds the nodes that compute given formulas at run time."""

import itertools
from collections.abc import Sequence

import numpy as np

from opgraph.dims import Dim, at_least
from opgraph.dims.atoms import Atom, Origin, Symbol
from opgraph.dims.expr import Broadcast, FloorDiv, Max, Min, as_dim, from_atom, from_terms, replace_symbols
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.dims.magnitude import INT64_SIZES, stays_within
from opgraph.dims.polynomial import weighted_sum
from opgraph.graph import Node, Op, Target, Value
from opgraph.graph.leaves import Sizes
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.elementwise.arithmetic import Add, Div, Max as Greatest, Min as Least, Mod, Mul, Sub
from opgraph.ops.elementwise.casts import Cast
from opgraph.ops.elementwise.logic import Equal, Where
from opgraph.ops.tensors.indexing import Gather
from opgraph.ops.tensors.reshaping import Reshape, Squeeze
from opgraph.ops.tensors.shapes import Shape
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import ElementType, TensorType

BASELINE_OPSET = 13  # whose ops for sizes every later one, and every format, has
_MAX_PLACES = 16  # tensors remembered for one size
_MAX_PARTS = 96  # of a formula that is built; each takes a few stack frames


class CannotBuildError(Exception):
    """No tensor at hand has a size that the formula needs, the target lacks an op, or the nodes could fail or wrap."""


class FormulaBuilder:
    """Makes int64 vectors from formulas, sharing every part between them.

    Sizes are read from the tensors that were `offer`ed, the earliest first. The nodes are loose and lazy.
    """

    def __init__(self, target: Target, facts: Facts = NO_FACTS) -> None:
        self._target, self._facts = target, facts
        self._places: dict[Dim, list[tuple[Value, tuple[Dim, ...]]]] = {}
        self._seen: set[tuple[Dim, ...]] = set()
        self._vectors: dict[tuple[Dim, ...], Value] = {}
        self._scalars: dict[Dim, Value] = {}

    def offer(self, tensor: Value, dims: tuple[Dim, ...] | None) -> None:
        if dims and dims not in self._seen:
            self._seen.add(dims)
            for dim in dict.fromkeys(dims):
                if dim.value is None and len(places := self._places.setdefault(dim, [])) < _MAX_PLACES:
                    places.append((tensor, dims))

    def _apply(self, op: Op, *inputs: Value) -> Value:
        return Node(op, inputs, lazy=True).outputs[0]

    def cost(self, items: tuple[Dim, ...]) -> int:
        """Roughly how many more nodes a vector would take."""
        symbolic = {dim for dim in items if dim.value is None}
        if not symbolic or items in self._vectors:
            return 1 if symbolic else 0
        if self._find(items):
            return 2
        missing = (dim for dim in symbolic if (dim,) not in self._vectors)
        return 2 + sum(1 if dim in self._places else 1 + dim.complexity for dim in missing)

    def tensor(self, dims: Sequence[Dim | int], shape: tuple[int, ...]) -> Value:
        items = tuple(map(as_dim, dims))
        if all(dim.value is not None for dim in items):
            return int64_constant(np.reshape([int(dim) for dim in items], shape))
        if len(shape) == 1:
            return self.vector(items)
        if shape:
            return self._apply(Reshape(), self.vector(items), int64_constant(shape))
        (dim,) = items
        if dim not in self._scalars:
            self._scalars[dim] = self._apply(Squeeze(), self.vector(items), int64_constant([0]))
        return self._scalars[dim]

    def vector(self, dims: Sequence[Dim | int]) -> Value:
        items = tuple(map(as_dim, dims))
        if all(dim.value is not None for dim in items):
            if any(abs(int(dim)) >= 2**63 for dim in items):  # divisions in a row merge their divisors
                raise CannotBuildError
            return int64_constant([int(dim) for dim in items])
        if items not in self._vectors:
            self._vectors[items] = self._build(items)
        return self._vectors[items]

    def _build(self, items: tuple[Dim, ...]) -> Value:
        if (read := self._read(items)) is not None:
            return read
        if len(items) == 1:
            return self._polynomial(items[0])
        parts = []
        for static, run in itertools.groupby(items, lambda dim: dim.value is not None):
            group = tuple(run)
            missing = {dim for dim in group if (dim,) not in self._vectors}
            whole = static or group in self._vectors or (len(missing) > 1 and self._find(group))
            parts += [self.vector(group)] if whole else [self.vector([dim]) for dim in group]
        return self._apply(Concat(axis=0), *parts)

    def _find(self, items: tuple[Dim, ...]) -> tuple[Value, tuple[Dim, ...], int] | None:
        """A tensor that has these dims side by side, all its dims, and the first one's axis."""
        for tensor, dims in self._places.get(next(dim for dim in items if dim.value is None), ()):
            for start in range(len(dims) - len(items) + 1):
                if dims[start : start + len(items)] == items:
                    return tensor, dims, start
        return None

    def _read(self, items: tuple[Dim, ...]) -> Value | None:
        if (found := self._find(items)) is None:
            return None
        tensor, dims, start = found
        if items == dims:
            return self._apply(Shape(), tensor)
        if self._target.has(part := Shape(start=start, end=start + len(items))):
            return self._apply(part, tensor)
        if dims not in self._vectors:
            self._vectors[dims] = self._apply(Shape(), tensor)
        return self._apply(Gather(), self._vectors[dims], int64_constant(range(start, start + len(items))))

    def _polynomial(self, dim: Dim) -> Value:
        if dim.complexity > _MAX_PARTS or not self._cannot_wrap(dim):
            raise CannotBuildError
        # A size that differs by a constant from one at hand is one node away.
        for known in itertools.chain((items[0] for items in self._vectors if len(items) == 1), self._places):
            if known.terms.keys() - {()} == dim.terms.keys() - {()} and (gap := (dim - known).value):
                return self._binary(Add(), known, as_dim(gap))
        atoms, c = max(reversed(dim.terms.items()), key=lambda item: (not item[0], item[1] < 0))
        if len(dim.terms) > 1:
            rest = from_terms(weighted_sum(dim.terms, 1, {atoms: c}, -1))
            return self._binary(Add() if c > 0 else Sub(), rest, from_terms({atoms: abs(c)}))
        if c != 1:
            return self._binary(Mul(), from_terms({atoms: 1}), as_dim(c))
        if len(atoms) > 1:
            return self._binary(Mul(), from_terms({atoms[:-1]: 1}), from_atom(atoms[-1]))
        return self._atom(atoms[0])

    def _cannot_wrap(self, dim: Dim) -> bool:
        return stays_within(dim, -(2**63), 2**63 - 1, INT64_SIZES)

    def _may_divide_by(self, dim: Dim) -> bool:
        return self._facts.decide(at_least(dim, 1)) is True  # the model may divide only behind a guard

    def _binary(self, op: Op, a: Dim, b: Dim) -> Value:
        return self._apply(op, self.vector([a]), self.vector([b]))

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, FloorDiv):
            top, bottom = atom.operands
            if not self._may_divide_by(bottom):
                raise CannotBuildError
            if NO_FACTS.decide(at_least(top, 0) & at_least(bottom, 0)):
                return self._binary(Div(), top, bottom)
            if self._target.has(Mod(), ElementType.INT64):
                # Div rounds toward zero, so take the remainder off first.
                exact = self._apply(Sub(), self.vector([top]), self._binary(Mod(), top, bottom))
                return self._apply(Div(), exact, self.vector([bottom]))
        elif isinstance(atom, Min | Max):
            extreme = Least() if isinstance(atom, Min) else Greatest()
            if self._target.has(extreme, ElementType.INT64):
                return self._apply(extreme, *(self.vector([dim]) for dim in atom.operands))
        elif isinstance(atom, Broadcast) and self._target.has(Where()):
            result, *others = (self.vector([dim]) for dim in atom.operands)
            for other in others:
                result = self._apply(Where(), self._apply(Equal(), result, int64_constant([1])), other, result)
            return result
        raise CannotBuildError


class SizeBuilder(FormulaBuilder):
    """Builds the dims that a user gives as inputs, for whom it is to say whether they can overflow or divide by 0."""

    def __init__(self, opset: int) -> None:
        super().__init__(Target({"": min(opset, BASELINE_OPSET)}))
        self._named: dict[str, Dim] = {}
        self._built: dict[Sizes, Value] = {}
        self._solving: set[Dim] = set()

    def read_from(self, tensor: Value, kind: TensorType) -> None:
        for symbol in (symbol for dim in kind.known_dims or () for symbol in dim.variables):
            if symbol.origin is Origin.INPUT:
                self._named.setdefault(symbol.name, from_atom(symbol))
        self.offer(tensor, kind.known_dims and tuple(map(self._renamed, kind.known_dims)))

    def _renamed(self, dim: Dim) -> Dim:
        """One name is one size, whatever bounds each declaration gives it."""
        named = (s for s in dim.variables if s.origin is Origin.INPUT and s.name in self._named)
        changes = {s: self._named[s.name] for s in named if self._named[s.name].as_atom() is not s}
        return replace_symbols(dim, changes) if changes else dim

    def build(self, sizes: Sizes) -> Value | None:
        if sizes not in self._built:
            try:
                value = self.tensor(list(map(self._renamed, sizes.dims)), sizes.shape)
            except CannotBuildError:
                return None
            is_converted = sizes.dtype is not ElementType.INT64
            self._built[sizes] = self._apply(Cast(to=sizes.dtype), value) if is_converted else value
        return self._built[sizes]

    def _cannot_wrap(self, dim: Dim) -> bool:
        return True

    def _may_divide_by(self, dim: Dim) -> bool:
        return True

    def _atom(self, atom: Atom) -> Value:
        """A symbol that is no tensor's size may follow from one that is, as `past` does from `past + seq`."""
        if not isinstance(atom, Symbol):
            return super()._atom(atom)
        for size in [size for size in self._places if (atom,) in size.terms and size not in self._solving]:
            factor = size.terms[(atom,)]
            rest = size - from_atom(atom) * factor
            if atom in rest.variables:
                continue
            self._solving.add(size)
            try:
                multiple = self.vector([size]) if rest == 0 else self._binary(Sub(), size, rest)
                return multiple if factor == 1 else self._apply(Div(), multiple, int64_constant([factor]))
            except CannotBuildError:
                continue
            finally:
                self._solving.remove(size)
        raise CannotBuildError
