"""Matrix products and determinants: MatMul, Gemm, Einsum and Det.

Besides a shape rule (`infer`) and a kernel (`compute`), the ops have two optional hooks. `macs` counts their
multiply-accumulates, for the cost report. `axis_links` is for batching and tiling: a `Link(input, axis, output_axis)`
says that an axis of an input runs along an axis of the output. The axes that are summed over form a `reduction`.

`matmul_dims`, `matmul`, `matmul_links` and `inner_factor` are functions rather than methods of MatMul, so that Gemm and
the quantised matrix products can share them.
"""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.expr import ZERO, product
from opgraph.errors import InvalidAttributeError, ShapeError
from opgraph.graph import Context, Link, Op, Value
from opgraph.graph.axes import (
    AxisLinks,
    Factor,
    broadcast_links,
    identity_links,
    identity_links_except,
    opaque,
    reduction,
)
from opgraph.ops.common.arrays import cast_like, widen_floats
from opgraph.ops.common.attributes import alias_for
from opgraph.ops.common.checks import require_min_rank
from opgraph.types import Array, TensorType
from opgraph.types.element_type import FLOATS, NUMBERS


def matmul_dims(ctx: Context, a: Sequence[Dim], b: Sequence[Dim]) -> tuple[Dim, ...]:
    """Require two shapes to fit numpy's `matmul`, and return the shape of the product.

    In general `[..., M, K]` and `[..., K, N]` give `[..., M, N]`. A vector `[K]` lacks the `M` or the `N`.
    """
    if not a or not b:
        raise ShapeError("the operands must have rank 1 or more, found a scalar")
    b_is_vector = len(b) == 1
    ctx.same(a[-1], b[-1] if b_is_vector else b[-2], "the inner sizes")
    rows = a[-2:-1]
    columns = () if b_is_vector else b[-1:]
    return (*ctx.broadcast(a[:-2], b[:-2]), *rows, *columns)


def matmul(a: Array, b: Array) -> Array:
    """Return `a @ b`, as an array even if it is a scalar."""
    if a.ndim > 2 and b.ndim == 2 and a.size:  # Merging the batch into the rows makes one BLAS call out of many.
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


def matmul_links(a: TensorType, b: TensorType, rank: int, b_index: int = 1) -> list[Link]:
    """Return the axis links of `a @ b`, which has this rank. `a` is input 0 of the node, and `b` is input `b_index`."""
    has_rows, has_columns = a.rank > 1, b.rank > 1
    batch_rank = max(a.rank, b.rank, 2) - 2
    links = []
    if has_rows:
        links.append(Link(0, a.rank - 2, batch_rank))
    if has_columns:
        links.append(Link(b_index, b.rank - 1, rank - 1))
    for index, x in (0, a), (b_index, b):
        own_batch_rank = x.rank - 2
        shift = batch_rank - own_batch_rank  # Batch axes line up from their end.
        links += [Link(index, axis, axis + shift, broadcasts=True) for axis in range(own_batch_rank)]
    return links


def inner_factor(a: TensorType, b: TensorType, b_index: int = 1, neutral: float | None = 0) -> Factor:
    """Return the factor over which `a @ b` sums. The inputs are numbered as for `matmul_links`."""
    return reduction([(0, a.rank - 1), (b_index, max(b.rank - 2, 0))], neutral)


class MatMul(Op):
    """Multiplies the matrices in the last two axes, and broadcasts the axes before them, as numpy's `matmul` does.

    Either operand may also be a vector.

    Example:
        >>> a, b = og.parameter("a", "float32", ["N", "S", 64]), og.parameter("b", "float32", [64, 10])
        >>> print(ops.MatMul()(a, b).shape)
        [N, S, 10]
    """

    input_dtypes = (0,)  # Every input has the element type of input 0.
    sums_products = True  # A runtime may add the products up in any order.
    element_types = NUMBERS
    data_inputs = slice(None)  # Every input is plain data, with no index in it that could be out of range.

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        return a.like(matmul_dims(ctx, a.dims, b.dims), ctx.same_dtype(a, b))

    def compute(self, a: Array, b: Array) -> Array:
        return cast_like(matmul(widen_floats(a), widen_floats(b)), a)

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * inputs[0].dims[-1]

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        a, b = inputs
        return [*matmul_links(a, b, outputs[0].rank), inner_factor(a, b)]


class Gemm(Op):
    """Computes `alpha * a @ b + beta * c`, where `b` is a matrix and the optional `c` is broadcast to the product.

    Unlike in ONNX, `a` need not have rank 2.

    Attributes:
        alpha: The factor of the product.
        beta: The factor of `c`.
        trans_a: Whether the last two axes of `a` are swapped first. ONNX's name `transA` works too.
        trans_b: Whether `b` is transposed first. ONNX's name `transB` works too.
    """

    input_dtypes = (0,)
    attribute_aliases = {"transA": alias_for("trans_a"), "transB": alias_for("trans_b")}
    sums_products = True
    element_types = NUMBERS
    data_inputs = slice(None)
    alpha: float = 1.0
    beta: float = 1.0
    trans_a: bool = False
    trans_b: bool = False

    def infer(self, ctx: Context, a: TensorType, b: TensorType, c: TensorType | None = None) -> TensorType:
        a_dims = a.dims
        if self.trans_a:
            a_dims = (*a_dims[:-2], *reversed(a_dims[-2:]))
        b_dims = ctx.dims(b, 2, "B")
        if self.trans_b:
            b_dims = b_dims[::-1]
        dims = matmul_dims(ctx, a_dims, b_dims)
        if c is not None and c.known_dims is not None:
            ctx.broadcast_to(c.dims, dims, "C")
        return a.like(dims, ctx.same_dtype(a, b, c))

    def compute(self, a: Array, b: Array, c: Array | None = None) -> Array:
        left = a.swapaxes(-1, -2) if self.trans_a and a.ndim > 1 else a
        right = b.T if self.trans_b else b
        result = matmul(widen_floats(left), widen_floats(right))
        # Skipping a factor of 1 saves time, and keeps integers from going through floats.
        if self.alpha != 1:
            result = result * self.alpha
        if c is not None and self.beta != 0:
            bias = widen_floats(c)
            result = result + (bias if self.beta == 1 else bias * self.beta)
        return cast_like(result, a)

    def decompose(self, a: Value, b: Value, c: Value | None = None) -> Value:
        if self.trans_a and len(a.shape) > 1:
            a = a.transpose(*range(len(a.shape) - 2), -1, -2)
        if self.trans_b:
            b = b.transpose(1, 0)
        result = a @ b
        if self.alpha != 1:
            result = result * self.alpha
        if c is None or self.beta == 0:
            return result
        return result + (c if self.beta == 1 else c * self.beta)

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        inner_size = inputs[1].dims[1 if self.trans_b else 0]
        return outputs[0].size * inner_size

    def weight_factors(self, scale: Array, shape: tuple[int, ...]) -> Array:
        """Return the factors for `b` that scale each column of the product, so that a later Mul can be fused in."""
        return scale[:, None] if self.trans_b else scale

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        rank = outputs[0].rank  # This is also the rank of `a`.
        links = identity_links(0, range(rank - 2))
        a_inner_axis = rank - 1
        if rank > 1:
            row_axis, a_inner_axis = (rank - 1, rank - 2) if self.trans_a else (rank - 2, rank - 1)
            links.append(Link(0, row_axis, rank - 2))
        column_axis, b_inner_axis = (0, 1) if self.trans_b else (1, 0)
        links.append(Link(1, column_axis, rank - 1))
        links += broadcast_links([None, None, *inputs[2:]], rank)  # The Nones skip `a` and `b`.
        return [*links, reduction([(0, a_inner_axis), (1, b_inner_axis)], neutral=0)]


def parse_einsum(equation: str) -> tuple[list[str], str]:
    """Return the input terms and the output term of an Einsum equation, with a single `.` for each ellipsis.

    Without `->`, the output has the ellipsis and then, in sorted order, the letters that occur only once.

    Raises:
        InvalidAttributeError: If the equation is malformed.

    Example:
        >>> parse_einsum("...ij, jk")
        (['.ij', 'jk'], '.ik')
    """
    term = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
    text = equation.replace(" ", "")
    if not re.fullmatch(rf"{term}(?:,{term})*(?:->{term})?", text):
        raise InvalidAttributeError(f"cannot read the equation {equation!r}")
    inputs, arrow, output = text.replace("...", ".").partition("->")
    if not arrow:
        single_letters = [letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1]
        output = "." + "".join(sorted(single_letters))
    if len(set(output)) != len(output) or not set(output) <= {*inputs, "."}:
        raise InvalidAttributeError(f"the output of {equation!r} must have distinct letters from its inputs")
    return inputs.split(","), output


def _axis_labels(term: str, rank: int) -> list[str | int]:
    """Return a label for each axis of a term of a parsed equation.

    The axes under an ellipsis are numbered from its end, since that is how they broadcast. So `"b.j"` at rank 4 gives
    `["b", -2, -1, "j"]`.
    """
    before, ellipsis, after = term.partition(".")
    ellipsis_rank = rank - len(before) - len(after) if ellipsis else 0
    return [*before, *range(-ellipsis_rank, 0), *after]


class Einsum(Op):
    """Sums products of its inputs as `equation` says, in the notation of numpy's `einsum`.

    Example:
        >>> q, k = og.parameter("q", "float32", ["N", "S", 8]), og.parameter("k", "float32", ["N", "T", 8])
        >>> print(ops.Einsum(equation="bsd,btd->bst")(q, k).shape)
        [N, S, T]
    """

    input_dtypes = (0,)
    element_types = NUMBERS
    data_inputs = slice(None)
    equation: str

    @cached_property
    def _terms(self) -> tuple[list[str], str]:
        """The input terms and the output term, in which `.` stands for an ellipsis."""
        return parse_einsum(self.equation)

    def infer(self, ctx: Context, first: TensorType, *others: TensorType) -> TensorType:
        dims_by_letter = self._dims_by_letter(ctx, [first, *others])
        _, output_term = self._terms
        dims: list[Dim] = []
        for letter in output_term:
            dims += dims_by_letter[letter]
        return first.like(dims, ctx.same_dtype(first, *others))

    def _dims_by_letter(self, ctx: Context | None, inputs: Sequence[TensorType]) -> dict[str, tuple[Dim, ...]]:
        """Return the one dim that each letter of the equation stands for, and under `"."` the dims of the ellipsis.

        With a context, this requires the sizes of a letter to be equal within a term, and to broadcast between terms.
        Without one, as in `macs`, the inputs are taken to fit, and a letter gets the first of its sizes that is not 1.
        """
        input_terms, _ = self._terms
        if len(input_terms) != len(inputs):
            raise ShapeError(f"the equation has {len(input_terms)} operands, found {len(inputs)}")
        result: dict[str, tuple[Dim, ...]] = {".": ()}
        for term, x in zip(input_terms, inputs):
            ellipsis_rank = x.rank - len(term.replace(".", ""))
            if ellipsis_rank < 0 or (ellipsis_rank > 0 and "." not in term):
                raise ShapeError(f"the term {term.replace('.', '...')!r} does not fit rank {x.rank}")
            in_this_term: dict[str, tuple[Dim, ...]] = {}
            axis = 0
            for letter in term:
                axis_count = ellipsis_rank if letter == "." else 1
                dims = x.dims[axis : axis + axis_count]
                axis += axis_count
                if ctx is not None and letter in in_this_term:
                    dims = ctx.same_dims(in_this_term[letter], dims, "the sides of a diagonal")
                in_this_term[letter] = dims
                earlier_dims = result.get(letter, dims)
                if ctx is not None:
                    result[letter] = ctx.broadcast(earlier_dims, dims)
                else:
                    result[letter] = dims if product(earlier_dims) == 1 else earlier_dims
        return result

    def compute(self, *inputs: Array) -> Array:
        equation = self.equation.replace(" ", "")
        return cast_like(np.einsum(equation, *map(widen_floats, inputs), optimize=len(inputs) > 1), inputs[0])

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim | None:
        if len(inputs) == 1:
            return ZERO
        if len(inputs) > 2:
            return None  # The cost depends on the order in which the inputs are combined.
        return product(product(dims) for dims in self._dims_by_letter(None, inputs).values())

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> AxisLinks:
        input_terms, output_term = self._terms
        output_labels = _axis_labels(output_term, outputs[0].rank)
        axes_by_label: dict[str | int, list[tuple[int, int]]] = {}
        for index, (term, x) in enumerate(zip(input_terms, inputs)):
            for axis, label in enumerate(_axis_labels(term, x.rank)):
                axes_by_label.setdefault(label, []).append((index, axis))

        described: list[Link | Factor] = []
        for label, axes in axes_by_label.items():
            # An axis of size 1 is broadcast, unless all the axes with its label have that size.
            full_axes = [(index, axis) for index, axis in axes if inputs[index].dims[axis] != 1] or axes
            if label not in output_labels:
                described.append(reduction(full_axes, neutral=0))
                continue
            output_axis = output_labels.index(label)
            takes_diagonal = len({index for index, _ in axes}) < len(axes)  # The label occurs twice in one term.
            if takes_diagonal:
                described.append(opaque(full_axes, [(0, output_axis)]))
                continue
            is_under_ellipsis = isinstance(label, int)
            for index, axis in axes:
                broadcasts = is_under_ellipsis or (index, axis) not in full_axes
                described.append(Link(index, axis, output_axis, broadcasts=broadcasts))
        return described


class Det(Op):
    """Computes the determinant of each square matrix in the last two axes."""

    element_types = FLOATS

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        *batch, rows, columns = require_min_rank(x, 2)
        ctx.same(rows, columns, "rows and columns")
        return x.like(batch)

    def compute(self, x: Array) -> Array:
        return cast_like(np.linalg.det(widen_floats(x)), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0], -1, -2)
