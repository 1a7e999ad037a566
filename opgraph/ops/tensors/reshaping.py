"""Ops that give the same elements another shape."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from opgraph.dims import Condition, Dim, at_least, divisible, equal
from opgraph.dims.atoms import Origin
from opgraph.dims.conditions import TRUE, all_of, any_of
from opgraph.dims.expr import ONE, product
from opgraph.dims.simplify import choose
from opgraph.errors import ShapeError
from opgraph.graph import Context, Value
from opgraph.graph.inference.session import Strength
from opgraph.graph.leaves import Sizes
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.common.checks import read_axes, unknown_dims
from opgraph.ops.common.value_ranges import rearranged_type
from opgraph.ops.numerical.reductions import ReduceProd
from opgraph.ops.tensors.rearranging import Expand, Rearrangement
from opgraph.ops.tensors.shapes import Shape
from opgraph.ops.tensors.slicing import Concat
from opgraph.types import Array, TensorType
from opgraph.types.shape import UnknownRankError, format_dims


class View(Rearrangement):
    """Keeps the elements in their order."""

    is_view = True


class Reshape(View):
    """In `shape`, -1 takes what is left, and 0 copies the input's dim unless `allowzero` is set."""

    allowzero: bool = False

    def specialize_for_inputs(self, inputs: Sequence[Value | None]) -> tuple[Self, int]:
        """A dim that is given as a size means that size, even when it is 0."""
        x, shape = (*inputs, None, None)[:2]
        sizes = shape and shape.made_by(Sizes)
        if x is None or sizes is None or 0 in sizes.dims or not self.is_builtin:
            return self, 1
        have = x.tensor_type.known_dims or ()
        for at, size in enumerate(sizes.dims):
            if not (size.is_static or (size,) == have[at : at + 1] or x.facts.decide(at_least(size, 1))):
                return self.evolve(allowzero=True), 1
        return self, 1

    def infer(self, ctx: Context, x: TensorType, shape: TensorType) -> TensorType:
        wanted = ctx.integers(shape)
        if wanted.count(-1) > 1:  # type: ignore[arg-type]
            raise ShapeError(f"at most one size may be -1, found {format_dims(wanted)}")
        has_rest = -1 in wanted
        signed = [size for size in wanted if size is not None and size.lower < 0 and size != -1]
        for a, b in itertools.combinations(signed, 2):
            ctx.require(at_least(a, 0) | at_least(b, 0), "at most one size may be -1")
        dims = [None if size == -1 else self._size(ctx, x, at, size, has_rest) for at, size in enumerate(wanted)]
        if not has_rest and x.known_dims is not None:
            self._settle_sign(ctx, x, wanted, dims)
        given = [dim for dim in dims if dim is not None]
        if x.known_dims is None:
            return x.like([ctx.unknown("the input has unknown rank") if dim is None else dim for dim in dims])
        problem = f"cannot reshape to {format_dims('?' if size is None else size for size in wanted)}"
        shared, have, want = _cancel(x.dims, given)

        def require_unless_empty(condition: Condition) -> None:
            if condition is not TRUE:
                ctx.require(any_of([condition, *(at_least(0, dim) for dim in shared)]), problem)

        if not has_rest:
            require_unless_empty(equal(have, want))
            return rearranged_type(x, given)
        filled = all_of(at_least(dim, 1) for dim in given)
        if self.allowzero and want != 0:
            ctx.expect(filled, f"{problem} when another size is 0", Strength.SPEC)
        else:
            ctx.require(filled, f"{problem}: -1 is ambiguous when another size is 0")
        require_unless_empty(divisible(have, want))
        return rearranged_type(x, [have // want if dim is None else dim for dim in dims])

    def _settle_sign(self, ctx: Context, x: TensorType, wanted: list[Dim | None], dims: list[Any]) -> None:
        """Give a formula to the one computed size that may turn out to be -1."""
        vague = [at for at, dim in enumerate(dims) if not dim.is_known]
        size = wanted[vague[0]] if len(vague) == 1 else None
        if size is not None and all(symbol.origin is Origin.INPUT for symbol in size.variables):
            ctx.require(at_least(size, -1), f"a size must be -1 or more, found {size}")
            others = product(dim for at, dim in enumerate(dims) if at != vague[0])
            ctx.require(at_least(size, 0) | at_least(others, 1), "-1 is ambiguous when another size is 0")
            literal = (
                self._size(ctx, x, vague[0], ctx.maximum(size, 0), False)
                if self.allowzero or vague[0] < x.rank
                else size
            )
            dims[vague[0]] = choose(ctx.facts, at_least(size, 0), literal, x.size // ctx.maximum(others, 1))
            if literal is size:
                ctx.require(~equal(size, 0), "a size must not be 0 where the input has no such dim to copy")

    def _size(self, ctx: Context, x: TensorType, axis: int, size: Dim | None, has_rest: bool) -> Dim:
        if size is not None and size.lower > 0:
            return size
        if size is not None and (has_rest or size.is_static):
            ctx.require(at_least(size, 0), f"a size must be -1 or more, found {size}")
        if size is None or not ctx.decide(at_least(size, 0)):
            return ctx.unknown("the target shape is not known")
        if self.allowzero or ctx.decide(at_least(size, 1)):
            return size
        if x.known_dims is None:
            return ctx.unknown("a 0 copies a dim of an input of unknown rank")
        if axis >= x.rank:
            ctx.require(at_least(size, 1), f"size {axis} must not be 0, as the input has no such dim to copy")
            return size
        copied = x.dims[axis]
        if size == 0:
            return copied
        if ctx.facts.learn(equal(size, 0)).decide(equal(copied, 0)):
            return size
        return ctx.maximum(size, copied * (1 - size))  # `copied` if the size is 0, and otherwise the size

    def compute(self, x: Array, shape: Array) -> Array:
        sizes = shape.ravel().tolist()
        if not self.allowzero:
            sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
        if min(sizes, default=0) < -1:
            raise ValueError(f"a size must be -1 or more, found {sizes}")
        return x.reshape(sizes)

    def decompose(self, x: Value, shape: Value) -> Value | None:
        """Without `allowzero`: first the input gets a 0 wherever the target has one, so that copying it is right."""
        count = shape.tensor_type.static_shape
        if not self.allowzero:
            return None
        sizes = shape.tensor_type.elements or [None]
        facts = x.facts.merge(shape.facts)
        if count == (0,) or all(size is not None and facts.decide(~equal(size, 0)) for size in sizes):
            return Reshape()(x, shape)
        if count is None:  # the rank is known only at run time, and may be 0
            ones = Expand()(int64_constant(1), Shape()(shape))
            row = Reshape()(x, Concat(axis=0)(ones, int64_constant([-1]))[1:])
        else:
            row = Reshape()(x, [*[1] * (count[0] - 1), -1])
        return Reshape()(Expand()(row, shape.astype("bool").astype("int64")), shape)


def _cancel(left: tuple[Dim, ...], right: list[Dim]) -> tuple[list[Dim], Dim, Dim]:
    """The dims on both sides, and the product of the rest of each. This spares multiplying out and dividing back."""
    shared, others = [], list(left)
    unmatched = []
    for dim in right:
        if dim in others:
            others.remove(dim)
            shared.append(dim)
        else:
            unmatched.append(dim)
    return shared, product(others), product(unmatched)


class Flatten(View):
    """A matrix: the axes before `axis` make its rows, the rest its columns."""

    axis: int = 1

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        if x.known_dims is None:
            return x.like(unknown_dims(ctx, 2, "the input has unknown rank"))
        axis = self.axis if self.axis == x.rank else ctx.axis(self.axis, x.rank)
        return rearranged_type(x, [product(x.dims[:axis]), product(x.dims[axis:])])

    def compute(self, x: Array) -> Array:
        return x.reshape(math.prod(x.shape[: self.axis]), math.prod(x.shape[self.axis :]))

    def decompose(self, x: Value) -> Value:
        if self.axis == 1 and x.shape.rank is not None and x.shape[1:].is_static:
            return Reshape()(x, int64_constant([0, math.prod(map(int, x.shape[1:]))]))
        halves = Shape(end=self.axis)(x), Shape(start=self.axis)(x)
        return Reshape(allowzero=True)(x, Concat(axis=0)(*map(ReduceProd(), halves)))


class Squeeze(View):
    """Drops the given axes, which must have size 1; with none given, every axis of size 1."""

    def infer(self, ctx: Context, x: TensorType, axes: TensorType | None = None) -> TensorType:
        if axes is None or axes.size == 0:
            ones = [ctx.decide(equal(dim, 1)) for dim in x.dims]
            if axes is not None and any(one is not False for one in ones):
                ctx.dispute("ONNX Runtime takes an empty list of axes for all, and onnx for none")
                raise UnknownRankError("runtimes differ on an empty list of axes")
            if None in ones:
                raise UnknownRankError("it depends on which dims are 1")
            return rearranged_type(x, [dim for dim, one in zip(x.dims, ones) if not one])
        dropped = read_axes(ctx, axes, x.rank, may_repeat=True)
        if dropped is None:
            return x.like(unknown_dims(ctx, x.rank - len(ctx.integers(axes)), "the axes are not known"))
        for axis in dropped:
            ctx.require(equal(x.dims[axis], 1), f"axis {axis} must have size 1, found {x.dims[axis]}")
        return rearranged_type(x, [dim for axis, dim in enumerate(x.dims) if axis not in dropped])

    def compute(self, x: Array, axes: Array | None = None) -> Array:
        if axes is None or not axes.size:
            return x.squeeze()
        return x.squeeze(tuple({axis + x.ndim if axis < 0 else axis for axis in axes.ravel().tolist()}))


class Unsqueeze(View):
    """Adds axes of size 1 at the given places in the output."""

    def infer(self, ctx: Context, x: TensorType, axes: TensorType) -> TensorType:
        rank = x.rank + len(ctx.integers(axes))
        added = read_axes(ctx, axes, rank)
        if added is None:
            return x.like(unknown_dims(ctx, rank, "the axes are not known"))
        rest = iter(x.dims)
        return rearranged_type(x, [ONE if axis in added else next(rest) for axis in range(rank)])

    def compute(self, x: Array, axes: Array) -> Array:
        return np.expand_dims(x, tuple(axes.ravel().tolist()))
