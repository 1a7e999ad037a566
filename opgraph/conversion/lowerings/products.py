"""Lowerings of Gemm, Conv and Einsum.

Each registered function takes an op and its inputs, and returns an equal value built from other nodes, or None if it
does not apply. The legalizer calls it on a node that a format cannot write.
"""

from typing import NamedTuple

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, SizeFormulas, multiply_sizes
from opgraph.dims import Dim
from opgraph.graph import Value, constant
from opgraph.ops.building.helpers import positions_along, reshape_to_sizes, size_of, stack_sizes
from opgraph.ops.numerical.products import parse_einsum


@COMMON_LOWERINGS.register(ops.Gemm)
def gemm_with_bias(op: ops.Gemm, a: Value, b: Value, c: Value | None = None) -> Value | None:
    """Give a Gemm without a bias a bias of 0, as that input is required before opset 11."""
    return op(a, b, constant(0, a.dtype)) if c is None else None


@COMMON_LOWERINGS.register(ops.Conv)
def conv_with_explicit_pads(op: ops.Conv, x: Value, w: Value, bias: Value | None = None) -> Value | None:
    """Replace SAME padding with the pads that it stands for: as attributes if they are static, or else as a Pad node.

    This applies if the kernel's size is known, from the attribute or from the weights.
    """
    kernel = op.kernel or (w.tensor_type.static_shape or ())[2:]
    if not kernel or not op.window_for(kernel).is_same:
        return None
    sizes = SizeFormulas(x, len(kernel) + 2)
    before, after = op.window_for(kernel).pads(sizes.dims[2:])
    conv = op.evolve(auto_pad="explicit", pads_begin=(), pads_end=())
    if all(pad.is_static for pad in (*before, *after)):
        conv = conv.evolve(pads_begin=list(map(int, before)), pads_end=list(map(int, after)))
    else:
        x = ops.Pad()(x, sizes.vector([0, 0, *before, 0, 0, *after]))
    return conv(x, w) if bias is None else conv(x, w, bias)


@COMMON_LOWERINGS.register(ops.Einsum)
def einsum_as_matmuls(op: ops.Einsum, *inputs: Value) -> Value:
    """Replace Einsum with a chain of MatMul nodes, which takes in the inputs from left to right.

    A label is summed over as soon as neither the output nor a later input has it. For `ij,jk,kl->li`, the first
    MatMul sums over `j` and gives `ik`, the second sums over `k` and gives `il`, and a Transpose gives `li`.
    """
    input_subscripts, output_subscripts = parse_einsum(op.equation)
    ellipsis_ranks = [len(x.shape) - len(text.replace(".", "")) for text, x in zip(input_subscripts, inputs)]
    terms = []
    for x, subscripts, ellipsis_rank in zip(inputs, input_subscripts, ellipsis_ranks):
        terms.append(_take_diagonals(_Term(x, _parse_labels(subscripts, ellipsis_rank))))
    output_labels = _parse_labels(output_subscripts, max(ellipsis_ranks))

    result, *remaining = terms
    while remaining:
        term = remaining.pop(0)
        later_labels = [label for later in remaining for label in later.labels]
        result = _contract(result, term, output_labels + later_labels)
    return result.sum_all_except(output_labels).transpose_to(output_labels)


class _Term(NamedTuple):
    """An operand or an intermediate result of an Einsum: a tensor with a label for each axis."""

    value: Value
    labels: list[str]

    def dim(self, label: str) -> Dim:
        """Return what inference knows about the size of the axis with this label."""
        return self.value.shape[self.labels.index(label)]

    def size(self, label: str) -> Value:
        """Return a scalar that holds the size of the axis with this label at run time."""
        return size_of(self.value, self.labels.index(label))

    def transpose_to(self, labels: list[str]) -> Value:
        """Return the tensor with its axes in the order of these labels."""
        order = [self.labels.index(label) for label in labels]
        return self.value if order == sorted(order) else self.value.transpose(order)

    def sum_all_except(self, labels: list[str]) -> "_Term":
        """Return the term summed over each axis whose label is not among these."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in labels]
        if not axes:
            return self
        remaining_labels = [label for label in self.labels if label in labels]
        return _Term(ops.ReduceSum(keepdims=False)(self.value, axes), remaining_labels)


def _parse_labels(subscripts: str, ellipsis_rank: int) -> list[str]:
    """Return a label for each axis, from subscripts in which a single dot stands for the ellipsis.

    The axes of an ellipsis are numbered from the end, because that is how they broadcast. So `"i.j"` with an ellipsis
    of two axes gives `["i", "-2", "-1", "j"]`.
    """
    labels: list[str] = []
    for letter in subscripts:
        if letter == ".":
            labels += [str(axis) for axis in range(-ellipsis_rank, 0)]
        else:
            labels.append(letter)
    return labels


def _take_diagonals(term: _Term) -> _Term:
    """Return the term with each label only once, by zeroing what is off a diagonal and summing over the repeat."""
    x, labels = term.value, list(term.labels)
    for axis in reversed(range(len(labels))):
        first_axis = labels.index(labels[axis])
        if first_axis != axis:
            is_on_diagonal = ops.Equal()(positions_along(x, first_axis), positions_along(x, axis))
            x = ops.ReduceSum(keepdims=False)(ops.Where()(is_on_diagonal, x, 0), [axis])
            del labels[axis]
    return _Term(x, labels)


def _broadcast_along(term: _Term, other: _Term, labels: list[str]) -> _Term:
    """Return the term expanded to the other's sizes along these labels, where its own size may be 1.

    Einsum broadcasts the axes that it sums over, but MatMul does not.
    """

    def may_broadcast(label: str) -> bool:
        dim, other_dim = term.dim(label), other.dim(label)
        return dim.lower <= 1 and not (dim.is_known and dim == other_dim)

    broadcast_labels = [label for label in labels if may_broadcast(label)]
    if not broadcast_labels:
        return term
    shape = stack_sizes([other.size(label) if label in broadcast_labels else 1 for label in term.labels])
    return _Term(ops.Expand()(term.value, shape), term.labels)


def _contract(a: _Term, b: _Term, needed: list[str]) -> _Term:
    """Return the product of two terms, summed over each label that is not `needed` afterward, using one MatMul.

    The labels fall into four groups, so that the MatMul is `[*batch, rows, inner] @ [*batch, inner, columns]`.
    """
    a, b = a.sum_all_except(needed + b.labels), b.sum_all_except(needed + a.labels)
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    a, b = _broadcast_along(a, b, inner), _broadcast_along(b, a, inner)

    result = _as_matrices(a, batch, rows, inner) @ _as_matrices(b, batch, inner, columns)
    if len(rows) != 1 or len(columns) != 1:
        batch_sizes = [size_of(result, axis) for axis in range(len(batch))]
        result = reshape_to_sizes(result, [*batch_sizes, *map(a.size, rows), *map(b.size, columns)])
    return _Term(result, batch + rows + columns)


def _as_matrices(term: _Term, batch: list[str], rows: list[str], columns: list[str]) -> Value:
    """Return the tensor as a batch of matrices, with the axes of `rows` merged into one and those of `columns` too."""
    transposed = term.transpose_to(batch + rows + columns)
    if len(rows) == len(columns) == 1:
        return transposed
    batch_sizes = [term.size(label) for label in batch]
    row_count = multiply_sizes([term.size(label) for label in rows])
    column_count = multiply_sizes([term.size(label) for label in columns])
    return reshape_to_sizes(transposed, [*batch_sizes, row_count, column_count])
