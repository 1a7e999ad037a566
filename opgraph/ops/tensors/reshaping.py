"""The ops that give the same elements, in the same order, another shape: Reshape, Flatten, Squeeze and Unsqueeze.

Their shape rules work on symbolic sizes. What a rule cannot prove, it states with `ctx.require` as a condition on the
sizes, and may then rely on. `ctx.decide` gives True, False, or None if the answer depends on the sizes. A rule that
cannot tell even the output's rank raises `UnknownRankError`, which is no failure: the output just has no known shape.

`rearranged_type(x, dims)` is the type of `x` with other dims. It keeps what is known of the range of the elements.
"""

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
from opgraph.types.value_types import Elements


class View(Rearrangement):
    """The base class of the ops that keep the elements in their order, so that the output can share their memory."""

    is_view = True

    def pick_elements(self, x: TensorType, layout: TensorType | None = None) -> Elements | None:
        return x.elements if layout is None or layout.is_constant else None


class Reshape(View):
    """Gives the elements a new shape. In `shape`, one entry may be -1, which stands for the size that is left, and a 0
    copies the input's size on that axis unless `allowzero` is set.

    The entries may be formulas. One that is 0 or -1 at some sizes takes the special meaning there, and the inferred
    shape allows for that.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 4, 6])
        >>> print(ops.Reshape()(x, [0, -1, 2]).shape)
        [N, 12, 2]
    """

    size_inputs = (1,)
    allowzero: bool = False

    def infer(self, ctx: Context, x: TensorType, shape: TensorType) -> TensorType:
        entries = ctx.integers(shape)
        _require_at_most_one_minus_one(ctx, entries)
        has_minus_one = -1 in [entry.value for entry in entries if entry is not None]
        # In `dims`, None marks the place of the -1.
        dims = list(entries)
        for axis, entry in enumerate(entries):
            if entry is not None and entry.value == -1:
                dims[axis] = None
            elif entry is None or entry.lower <= 0:  # A positive entry has no special meaning.
                dims[axis] = self._output_size(ctx, x, axis, entry, has_minus_one)
        if x.known_dims is None:
            return x.like([ctx.unknown("the input has unknown rank") if dim is None else dim for dim in dims])
        if not has_minus_one:
            self._resolve_possible_minus_one(ctx, x, entries, dims)

        stated_dims = [dim for dim in dims if dim is not None]
        shared_dims, input_count, stated_count = _cancel_shared_dims(x.dims, stated_dims)

        def problem() -> str:
            return f"cannot reshape to {format_dims('?' if entry is None else entry for entry in entries)}"

        def require_unless_empty(condition: Condition) -> None:
            # If a cancelled dim is 0, both sides have no elements, whatever the other dims are.
            if condition is not TRUE:
                ctx.require(any_of([condition, *(at_least(0, dim) for dim in shared_dims)]), problem())

        if not has_minus_one:
            require_unless_empty(equal(input_count, stated_count))
            return rearranged_type(x, stated_dims)

        # Next to a size of 0, any size would do for the -1.
        not_zero = [at_least(dim, 1) for dim in stated_dims if dim.lower < 1]
        if not all(map(ctx.facts.decide, not_zero)):
            if self.allowzero and stated_count != 0:  # The spec forbids that, but a runtime may find an answer.
                ctx.expect(all_of(not_zero), f"{problem()} when another size is 0", Strength.SPEC)
            else:
                ctx.require(all_of(not_zero), f"{problem()}: -1 is ambiguous when another size is 0")
        if stated_count.value == 1:
            return rearranged_type(x, [input_count if dim is None else dim for dim in dims])
        require_unless_empty(divisible(input_count, stated_count))
        return rearranged_type(x, [input_count // stated_count if dim is None else dim for dim in dims])

    def compute(self, x: Array, shape: Array) -> Array:
        sizes = shape.ravel().tolist()
        if not self.allowzero:
            sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
        if min(sizes, default=0) < -1:  # numpy would take any negative size for -1.
            raise ValueError(f"a size must be -1 or more, found {sizes}")
        return x.reshape(sizes)

    def decompose(self, x: Value, shape: Value) -> Value | None:
        """Build the same result without `allowzero`, which older opsets lack.

        A plain Reshape copies the input's size wherever `shape` has a 0. So the input is first given a 0 on each such
        axis: it is laid out as `[1, ..., 1, -1]`, and expanded by a shape that has 0 there and 1 elsewhere.
        """
        shape_of_shape = shape.tensor_type.static_shape
        if not self.allowzero:
            return None
        entries = shape.tensor_type.elements or [None]
        facts = x.facts.merge(shape.facts)
        if shape_of_shape == (0,) or all(entry is not None and facts.decide(~equal(entry, 0)) for entry in entries):
            return Reshape()(x, shape)  # No entry can be 0.
        if shape_of_shape is None:  # The output's rank is known only at run time, and may be 0.
            ones = Expand()(int64_constant(1), Shape()(shape))
            row = Reshape()(x, Concat(axis=0)(ones, int64_constant([-1]))[1:])
        else:
            rank = shape_of_shape[0]
            row = Reshape()(x, [1] * (rank - 1) + [-1])
        zeros_and_ones = shape.astype("bool").astype("int64")
        return Reshape()(Expand()(row, zeros_and_ones), shape)

    def specialize_for_inputs(self, inputs: Sequence[Value | None]) -> tuple[Self, int]:
        """Turn on `allowzero` if code passes a symbolic dim in `shape` that could be mistaken for "copy this axis".

        Whoever writes `x.reshape(W, H)` means those sizes, even when one of them is 0 at run time.
        """
        x, shape = (*inputs, None, None)[:2]  # The number of inputs has not been checked yet.
        sizes = None if shape is None else shape.made_by(Sizes)  # `Sizes` is the op for a list of dims in code.
        if x is None or sizes is None or not self.is_builtin:
            return self, 1
        if 0 in sizes.dims:  # A literal 0 does ask for a copy.
            return self, 1
        input_dims = x.tensor_type.known_dims or ()
        for axis, size in enumerate(sizes.dims):
            if size.is_static or (axis < len(input_dims) and size == input_dims[axis]):
                continue
            if not x.facts.decide(at_least(size, 1)):
                return self.evolve(allowzero=True), 1
        return self, 1

    def _output_size(self, ctx: Context, x: TensorType, axis: int, entry: Dim | None, has_minus_one: bool) -> Dim:
        """Return the output's size on one axis, for an entry of `shape` other than a literal -1.

        The size is unknown if the entry is, or if the entry may turn out to be -1. `has_minus_one` says that another
        entry is -1, in which case this one must not be.
        """
        if entry is not None and entry.lower > 0:
            return entry
        if entry is not None and entry.lower < 0 and (has_minus_one or entry.is_static):
            ctx.require(at_least(entry, 0), f"a size must be -1 or more, found {entry}")
        if entry is None or (entry.lower < 0 and not ctx.decide(at_least(entry, 0))):
            return ctx.unknown("the target shape is not known")
        if self.allowzero or ctx.decide(at_least(entry, 1)):
            return entry

        # The entry may be 0, and would then copy the input's size.
        if x.known_dims is None:
            return ctx.unknown("a 0 copies a dim of an input of unknown rank")
        if axis >= x.rank:
            ctx.require(at_least(entry, 1), f"size {axis} must not be 0, as the input has no such dim to copy")
            return entry
        input_size = x.dims[axis]
        if entry.value == 0 or entry is input_size:
            return input_size
        if ctx.facts.learn(equal(entry, 0)).decide(equal(input_size, 0)):  # Then it could only ever copy a 0.
            return entry
        return ctx.maximum(entry, input_size * (1 - entry))  # This is `input_size` if the entry is 0, else the entry.

    def _resolve_possible_minus_one(
        self, ctx: Context, x: TensorType, entries: list[Dim | None], dims: list[Any]
    ) -> None:
        """If the only unknown in `dims` comes from a formula that may be -1, replace it, in place, by a formula too.

        An entry such as `N - 1` is a size for most `N`, but for `N == 0` it stands for whatever is left.
        """
        unknown_axes = [axis for axis, dim in enumerate(dims) if dim.value is None and not dim.is_known]
        if len(unknown_axes) != 1:
            return
        (axis,) = unknown_axes
        entry = entries[axis]
        if entry is None or any(symbol.origin is not Origin.INPUT for symbol in entry.variables):
            return
        ctx.require(at_least(entry, -1), f"a size must be -1 or more, found {entry}")
        others = product(dims[:axis] + dims[axis + 1 :])
        ctx.require(at_least(entry, 0) | at_least(others, 1), "-1 is ambiguous when another size is 0")
        if self.allowzero or axis < x.rank:
            as_size = self._output_size(ctx, x, axis, ctx.maximum(entry, 0), has_minus_one=False)
        else:
            as_size = entry
        as_minus_one = x.size // ctx.maximum(others, 1)
        dims[axis] = choose(ctx.facts, at_least(entry, 0), as_size, as_minus_one)
        if as_size is entry:
            ctx.require(~equal(entry, 0), "a size must not be 0 where the input has no such dim to copy")


def _require_at_most_one_minus_one(ctx: Context, entries: list[Dim | None]) -> None:
    """Check that a target shape has at most one literal -1, and require that no two of its formulas are negative."""
    maybe_negative = [entry for entry in entries if entry is not None and entry.lower < 0]
    if len(maybe_negative) < 2:
        return
    formulas = [entry for entry in maybe_negative if entry.value != -1]
    if len(maybe_negative) - len(formulas) > 1:
        raise ShapeError(f"at most one size may be -1, found {format_dims(entries)}")
    for a, b in itertools.combinations(formulas, 2):
        ctx.require(at_least(a, 0) | at_least(b, 0), "at most one size may be -1")


def _cancel_shared_dims(left: tuple[Dim, ...], right: list[Dim]) -> tuple[list[Dim], Dim, Dim]:
    """Return the dims that two shapes share, and the product of the remaining dims of each.

    `[N, H, 6]` and `[N, 2]` give `[N]`, `6*H` and `2`. This spares multiplying out and dividing back.
    """
    shared = []
    left_only = list(left)
    right_only = []
    for dim in right:
        if dim in left_only:
            left_only.remove(dim)
            shared.append(dim)
        else:
            right_only.append(dim)
    return shared, product(left_only), product(right_only)


class Flatten(View):
    """Reshapes a tensor to a matrix. The axes before `axis` make its rows, and the others make its columns.

    Example:
        >>> print(ops.Flatten()(og.parameter("x", "float32", ["N", 3, "W"])).shape)
        [N, 3*W]
    """

    axis_attributes = ("axis",)
    axis: int = 1

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        if x.known_dims is None:
            return x.like(unknown_dims(ctx, 2, "the input has unknown rank"))
        # Here `axis` is a place between axes, so it may also come after the last one.
        axis = self.axis if self.axis == x.rank else ctx.axis(self.axis, x.rank)
        return rearranged_type(x, [product(x.dims[:axis]), product(x.dims[axis:])])

    def compute(self, x: Array) -> Array:
        return x.reshape(math.prod(x.shape[: self.axis]), math.prod(x.shape[self.axis :]))

    def decompose(self, x: Value) -> Value:
        # Neither form uses -1, which would be ambiguous for an empty input.
        if self.axis == 1 and x.shape.rank is not None and x.shape[1:].is_static:
            return Reshape()(x, int64_constant([0, math.prod(map(int, x.shape[1:]))]))
        row_dims, column_dims = Shape(end=self.axis)(x), Shape(start=self.axis)(x)
        rows, columns = ReduceProd()(row_dims), ReduceProd()(column_dims)
        return Reshape(allowzero=True)(x, Concat(axis=0)(rows, columns))


class Squeeze(View):
    """Removes the given axes, which must have size 1. Without `axes`, it removes every axis of size 1.

    In the second case the output's rank is unknown if some size of the input may or may not be 1.
    """

    axis_inputs = (1,)
    size_inputs = (1,)

    def infer(self, ctx: Context, x: TensorType, axes: TensorType | None = None) -> TensorType:
        if axes is None or axes.size == 0:
            is_one = [ctx.decide(equal(dim, 1)) for dim in x.dims]
            if axes is not None and any(answer is not False for answer in is_one):
                # A node that is disputed, because runtimes and the spec disagree on it, is never folded or rewritten.
                ctx.dispute("ONNX Runtime takes an empty list of axes for all, and onnx for none")
                raise UnknownRankError("runtimes differ on an empty list of axes")
            if None in is_one:
                raise UnknownRankError("it depends on which dims are 1")
            return rearranged_type(x, [dim for dim, is_removed in zip(x.dims, is_one) if not is_removed])
        removed = read_axes(ctx, axes, x.rank, may_repeat=True)
        if removed is None:
            return x.like(unknown_dims(ctx, x.rank - len(ctx.integers(axes)), "the axes are not known"))
        for axis in removed:
            ctx.require(equal(x.dims[axis], 1), f"axis {axis} must have size 1, found {x.dims[axis]}")
        return rearranged_type(x, [dim for axis, dim in enumerate(x.dims) if axis not in removed])

    def compute(self, x: Array, axes: Array | None = None) -> Array:
        if axes is None or not axes.size:
            return x.squeeze()
        # ONNX Runtime allows an axis to be named twice, and numpy does not.
        distinct_axes = {axis + x.ndim if axis < 0 else axis for axis in axes.ravel().tolist()}
        return x.squeeze(tuple(distinct_axes))


class Unsqueeze(View):
    """Inserts axes of size 1. `axes` gives their positions in the output.

    Example:
        >>> print(ops.Unsqueeze()(og.parameter("x", "float32", ["N", 3]), [0, -1]).shape)
        [1, N, 3, 1]
    """

    axis_inputs = (1,)
    size_inputs = (1,)

    def infer(self, ctx: Context, x: TensorType, axes: TensorType) -> TensorType:
        rank = x.rank + len(axes.elements or ctx.integers(axes))
        inserted = read_axes(ctx, axes, rank)
        if inserted is None:
            return x.like(unknown_dims(ctx, rank, "the axes are not known"))
        input_dims = iter(x.dims)
        return rearranged_type(x, [ONE if axis in inserted else next(input_dims) for axis in range(rank)])

    def compute(self, x: Array, axes: Array) -> Array:
        return np.expand_dims(x, tuple(axes.ravel().tolist()))
