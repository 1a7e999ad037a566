"""Lowerings of matrix products and convolutions."""

from typing import NamedTuple

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS, SizeFormulas
from opgraph.conversion.lowerings.indexing import multiply_sizes
from opgraph.graph import Value, constant
from opgraph.ops.building.helpers import positions, reshaped, size_of, stacked
from opgraph.ops.numerical.products import einsum_sides


@COMMON_LOWERINGS.register(ops.Gemm)
def with_a_bias(op: ops.Gemm, a: Value, b: Value, c: Value | None = None) -> Value | None:
    return op(a, b, constant(0, a.dtype)) if c is None else None


@COMMON_LOWERINGS.register(ops.Conv)
def explicit_pads(op: ops.Conv, x: Value, w: Value, bias: Value | None = None) -> Value | None:
    kernel = op.kernel or (w.tensor_type.static_shape or ())[2:]
    if not kernel or not op.window_for(kernel).is_same:
        return None
    sizes = SizeFormulas(x, len(kernel) + 2)
    before, after = op.window_for(kernel).pads(sizes.dims[2:])
    plain = op.evolve(auto_pad="explicit", pads_begin=(), pads_end=())
    if all(pad.is_static for pad in (*before, *after)):
        plain = plain.evolve(pads_begin=list(map(int, before)), pads_end=list(map(int, after)))
    else:
        x = ops.Pad()(x, sizes.vector([0, 0, *before, 0, 0, *after]))
    return plain(x, w) if bias is None else plain(x, w, bias)


class _Term(NamedTuple):
    """A tensor, with a label for each axis."""

    value: Value
    labels: list[str]

    def size(self, label: str) -> Value:
        return size_of(self.value, self.labels.index(label))

    def arranged(self, labels: list[str]) -> Value:
        order = [self.labels.index(label) for label in labels]
        return self.value if order == sorted(order) else self.value.transpose(order)

    def summed_but_for(self, kept: list[str]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        return _Term(ops.ReduceSum(keepdims=False)(self.value, axes), [x for x in self.labels if x in kept])


def _labels(term: str, spare: int) -> list[str]:
    """The axes of an ellipsis are numbered from the end, as they broadcast."""
    return [x for letter in term for x in (map(str, range(-spare, 0)) if letter == "." else letter)]


def _without_diagonals(term: _Term) -> _Term:
    x, labels = term.value, list(term.labels)
    for axis in reversed(range(len(labels))):
        if (first := labels.index(labels[axis])) != axis:
            on_it = ops.Equal()(positions(x, first), positions(x, axis))
            x = ops.ReduceSum(keepdims=False)(ops.Where()(on_it, x, 0), [axis])
            del labels[axis]
    return _Term(x, labels)


def _stretched(term: _Term, other: _Term, labels: list[str]) -> _Term:
    """Broadcast along the summed axes, which a matrix product does not do."""

    def may_grow(label: str) -> bool:
        ours, theirs = (each.value.shape[each.labels.index(label)] for each in (term, other))
        return ours.lower <= 1 and not (ours.is_known and ours == theirs)

    grown = list(filter(may_grow, labels))
    if not grown:
        return term
    return _Term(
        ops.Expand()(term.value, stacked([other.size(x) if x in grown else 1 for x in term.labels])), term.labels
    )


def _contracted(a: _Term, b: _Term, kept: list[str]) -> _Term:
    a, b = a.summed_but_for(kept + b.labels), b.summed_but_for(kept + a.labels)
    batch = [x for x in a.labels if x in b.labels and x in kept]
    inner = [x for x in a.labels if x not in kept]
    rows, columns = [x for x in a.labels if x not in b.labels], [x for x in b.labels if x not in a.labels]
    a, b = _stretched(a, b, inner), _stretched(b, a, inner)

    def matrices(term: _Term, first: list[str], second: list[str]) -> Value:
        arranged = term.arranged(batch + first + second)
        if len(first) == len(second) == 1:
            return arranged
        merged = (multiply_sizes(list(map(term.size, group))) for group in (first, second))
        return reshaped(arranged, [*map(term.size, batch), *merged])

    result = matrices(a, rows, inner) @ matrices(b, inner, columns)
    if not len(rows) == len(columns) == 1:
        leading = [size_of(result, axis) for axis in range(len(batch))]
        result = reshaped(result, [*leading, *map(a.size, rows), *map(b.size, columns)])
    return _Term(result, batch + rows + columns)


@COMMON_LOWERINGS.register(ops.Einsum)
def einsum_by_pairs(op: ops.Einsum, *inputs: Value) -> Value:
    texts, wanted = einsum_sides(op.equation)
    spares = [len(x.shape) - len(text.replace(".", "")) for text, x in zip(texts, inputs)]
    labels = map(_labels, texts, spares)
    result, *rest = (_without_diagonals(_Term(*each)) for each in zip(inputs, labels))
    output = _labels(wanted, max(spares))
    for at, term in enumerate(rest):
        result = _contracted(result, term, output + [x for later in rest[at + 1 :] for x in later.labels])
    return result.summed_but_for(output).arranged(output)
