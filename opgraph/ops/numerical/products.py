"""Matrix products."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from opgraph.dims import Dim
from opgraph.dims.expr import product
from opgraph.errors import InvalidAttributeError, ShapeError
from opgraph.graph import Context, Link, Op, Value
from opgraph.graph.axes import broadcast_links, identity_links_except
from opgraph.ops.common.arrays import cast_like, widen_floats
from opgraph.ops.common.attributes import alias_for
from opgraph.ops.common.checks import require_min_rank
from opgraph.types import Array, TensorType
from opgraph.types.element_type import FLOATS, NUMBERS


def matmul_dims(ctx: Context, a: Sequence[Dim], b: Sequence[Dim]) -> tuple[Dim, ...]:
    if not a or not b:
        raise ShapeError("the operands must have rank 1 or more, found a scalar")
    ctx.same(a[-1], b[-min(len(b), 2)], "the inner sizes")
    return (*ctx.broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def matmul(a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2 and a.size:  # one BLAS call, not one per batch entry
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


def matmul_links(a: TensorType, b: TensorType, rank: int, second: int = 1) -> list[Link]:
    """`second` is the place of `b` among the inputs."""
    batch = rank - (a.rank > 1) - (b.rank > 1)
    links = [Link(0, a.rank - 2, batch)] if a.rank > 1 else []
    links += [Link(second, b.rank - 1, rank - 1)] if b.rank > 1 else []
    for at, x in (0, a), (second, b):
        links += [Link(at, axis, axis + batch + 2 - x.rank, broadcasts=True) for axis in range(x.rank - 2)]
    return links


class MatMul(Op):
    """numpy's `matmul`."""

    input_dtypes = (0,)
    sums_products = True
    element_types = NUMBERS
    data_inputs = slice(None)

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> TensorType:
        return a.like(matmul_dims(ctx, a.dims, b.dims), ctx.same_dtype(a, b))

    def compute(self, a: Array, b: Array) -> Array:
        return cast_like(matmul(widen_floats(a), widen_floats(b)), a)

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * inputs[0].dims[-1]

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return matmul_links(inputs[0], inputs[1], outputs[0].rank)


class Gemm(Op):
    """`alpha * a @ b + beta * c` where `b` is a matrix. Either operand's last two axes may be swapped first."""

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
        left = (*a.dims[:-2], *a.dims[:-3:-1]) if self.trans_a else a.dims
        right = ctx.dims(b, 2, "B")[:: -1 if self.trans_b else 1]
        dims = matmul_dims(ctx, left, right)
        if c is not None and c.known_dims is not None:
            ctx.broadcast_to(c.dims, dims, "C")
        return a.like(dims, ctx.same_dtype(a, b, c))

    def compute(self, a: Array, b: Array, c: Array | None = None) -> Array:
        result = matmul(
            widen_floats(a.mT if self.trans_a and a.ndim > 1 else a), widen_floats(b.T if self.trans_b else b)
        )
        if self.alpha != 1:
            result = result * self.alpha
        if c is not None and self.beta != 0:
            result = result + (widen_floats(c) if self.beta == 1 else widen_floats(c) * self.beta)
        return cast_like(result, a)

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim:
        return outputs[0].size * inputs[1].dims[1 if self.trans_b else 0]

    def weight_factors(self, scale: Array, shape: tuple[int, ...]) -> Array:
        return scale[:, None] if self.trans_b else scale

    def decompose(self, a: Value, b: Value, c: Value | None = None) -> Value:
        if self.trans_a and len(a.shape) > 1:
            a = a.transpose(*range(len(a.shape) - 2), -1, -2)
        product = a @ (b.transpose(1, 0) if self.trans_b else b)
        if self.alpha != 1:
            product = product * self.alpha
        if c is None or not self.beta:
            return product
        return product + (c if self.beta == 1 else c * self.beta)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        bias = broadcast_links([None, None, *inputs[2:]], 2)
        return [Link(0, int(self.trans_a), 0), Link(1, int(not self.trans_b), 1), *bias]


def parse_einsum(equation: str) -> tuple[list[str], str]:
    """The input terms and the output term, with `.` for an ellipsis."""
    term = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
    text = equation.replace(" ", "")
    if not re.fullmatch(rf"{term}(?:,{term})*(?:->{term})?", text):
        raise InvalidAttributeError(f"cannot read the equation {equation!r}")
    left, arrow, right = text.replace("...", ".").partition("->")
    if not arrow:
        right = "." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    if len(set(right)) != len(right) or not set(right) <= {*left, "."}:
        raise InvalidAttributeError(f"the output of {equation!r} must have distinct letters from its inputs")
    return left.split(","), right


def _spelled_out(term: str, rank: int) -> list[str | int]:
    """A label for each axis. Those under an ellipsis are numbered from its end."""
    before, dots, after = term.partition(".")
    return [*before, *(range(len(before + after) - rank, 0) if dots else ()), *after]


class Einsum(Op):
    """numpy's `einsum`."""

    input_dtypes = (0,)
    element_types = NUMBERS
    data_inputs = slice(None)
    equation: str

    @cached_property
    def _sides(self) -> tuple[list[str], str]:
        return parse_einsum(self.equation)

    def _sizes(self, ctx: Context | None, inputs: Sequence[TensorType]) -> dict[str, tuple[Dim, ...]]:
        terms = self._sides[0]
        if len(terms) != len(inputs):
            raise ShapeError(f"the equation has {len(terms)} operands, found {len(inputs)}")
        sizes: dict[str, tuple[Dim, ...]] = {".": ()}
        for term, x in zip(terms, inputs):
            spare = x.rank - len(term.replace(".", ""))
            if spare < 0 or (spare and "." not in term):
                raise ShapeError(f"the term {term.replace('.', '...')!r} does not fit rank {x.rank}")
            at, own = 0, dict[str, tuple[Dim, ...]]()
            for letter in term:
                dims = x.dims[at : (at := at + (spare if letter == "." else 1))]
                if ctx and letter in own:
                    dims = ctx.same_dims(own[letter], dims, "the sides of a diagonal")
                known, own[letter] = sizes.get(letter, dims), dims
                sizes[letter] = ctx.broadcast(known, dims) if ctx else max(known, dims, key=lambda d: product(d) != 1)
        return sizes

    def infer(self, ctx: Context, first: TensorType, *others: TensorType) -> TensorType:
        sizes = self._sizes(ctx, [first, *others])
        return first.like([d for letter in self._sides[1] for d in sizes[letter]], ctx.same_dtype(first, *others))

    def compute(self, *inputs: Array) -> Array:
        equation = self.equation.replace(" ", "")
        return cast_like(np.einsum(equation, *map(widen_floats, inputs), optimize=len(inputs) > 1), inputs[0])

    def macs(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Dim | None:
        return product(map(product, self._sizes(None, inputs).values())) if len(inputs) == 2 else None

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        terms, result = parse_einsum(self.equation)
        wanted = _spelled_out(result, outputs[0].rank)
        spelled = [_spelled_out(term, x.rank) for term, x in zip(terms, inputs)]
        diagonals = {label for labels in spelled for label in labels if labels.count(label) > 1}
        return [
            Link(at, axis, wanted.index(label), broadcasts=isinstance(label, int))
            for at, labels in enumerate(spelled)
            for axis, label in enumerate(labels)
            if label in wanted and label not in diagonals
        ]


class Det(Op):
    """Determinants of the matrices in the last two axes."""

    element_types = FLOATS

    def infer(self, ctx: Context, x: TensorType) -> TensorType:
        *batch, rows, columns = require_min_rank(x, 2)
        ctx.same(rows, columns, "rows and columns")
        return x.like(batch)

    def compute(self, x: Array) -> Array:
        return cast_like(np.linalg.det(widen_floats(x)), x)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0], -1, -2)
