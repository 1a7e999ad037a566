"""Ops that a file format lacks, in terms of simpler ones. Each function builds one node's replacement."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from .. import ops
from ..dims import Dim, at_least, equal, product, symbol
from ..errors import FormatError
from ..graph import MAX_NESTING, Graph, Node, Op, Target, Value, body_of, constant, pass_on_notes, substitute
from ..ops import PLAIN_OPSET, AdaptivePool, Call, FormulaBuilder, Pool, finite_range, full_range, ints
from ..types import ElementType

__all__: list[str] = []  # it serves the formats, and is not public

_O = TypeVar("_O", bound=Op)
Made = Value | Sequence[Value]
Lowering = Callable[[Node], Made | None]
_Sizes = Sequence[Dim | int]
_MAX_ROUNDS = MAX_NESTING + 8  # a round opens one level of calls


def lowered(graph: Graph, choose: Callable[[Node], Lowering | None]) -> Graph:
    """The graph itself if `choose` has nothing for any node, otherwise a rewritten copy."""
    if not any(choose(node) for inner in graph.walk() for node in inner.nodes):
        return graph
    graph = graph.clone()
    for _ in range(_MAX_ROUNDS):
        graph.infer()
        work = [(node, how) for inner in graph.walk() for node in inner.nodes if (how := choose(node))]
        if not work:
            return graph
        for node, how in work:
            if node.graph is not None:
                _lower(node, how)
    raise work[0][0].blame(FormatError("it cannot be expressed in this format"))


def _as_list(made: Made | None) -> list[Value]:
    return [made] if isinstance(made, Value) else list(made or ())


def _lower(node: Node, how: Lowering) -> None:
    values = _as_list(how(node))
    if not values or any(value.is_used for value in node.outputs[len(values) :]):
        raise node.blame(FormatError("it cannot be expressed in this format"))
    for old, new in zip(node.outputs, values):
        if new.node.graph is None:
            new.source, new.aliases = old.source, old.aliases
    pass_on_notes([node], values)
    substitute(node.outputs, values)


def decomposed(node: Node) -> Made | None:
    if not node.op.takes_rule_from_decomposition():
        return cast("Made | None", node.op.decompose(*node.inputs))
    body = body_of(node.op, [x and x.local_type for x in node.inputs])  # the one that gave the node its types
    return None if body is None else body(*filter(None, node.inputs))


def inlined(node: Node) -> Made | None:
    body = op_of(node, Call).body([x and x.local_type for x in node.operands])
    return None if body is None else body(*filter(None, node.operands))


def op_of(node: Node, kind: type[_O]) -> _O:
    assert isinstance(node.op, kind)
    return node.op


class _Measures:
    """Formulas of one tensor's dims, computed from its own shape whatever is known of them."""

    def __init__(self, x: Value, rank: int) -> None:
        known = x.shape.known_dims or [None] * rank
        self.dims = tuple(
            dim if dim is not None and dim.is_static else symbol(f"d{axis}", 1 if axis > 1 else 0)
            for axis, dim in enumerate(known)
        )
        self._builder = FormulaBuilder(Target({"": PLAIN_OPSET}))
        self._builder.offer(x, self.dims)
        self.vector = self._builder.vector

    def scalar(self, dim: Dim | int) -> Value:
        return self._builder.tensor([dim], ())


def _cast(x: Value, dtype: ElementType) -> Value:
    return x if x.dtype is dtype else x.astype(dtype)


def unversioned(node: Node) -> Made:
    op = op_of(node, Pool)
    fields = op.field_values()
    if isinstance(op, ops.MaxPool) and not (op.with_indices and node.outputs[1].is_used):
        fields |= {"with_indices": False, "axis": 0, "index_element_type": "int64"}
    return (ops.MaxPool if isinstance(op, ops.MaxPool) else ops.AvgPool)(**fields)(*node.inputs)


def ceils_agree(node: Node) -> bool:
    """Whether no window starts in the end padding, at this input's sizes."""
    op = op_of(node, Pool)
    torch, dims = op.evolve(rounding_type="ceil_torch").window, node.inputs[0].shape.known_dims
    if dims is None:
        return bool(torch.overhangs() == op.window.overhangs())
    pairs = zip(torch.counts(dims[2:]), op.window.counts(dims[2:]))
    return all(node.inputs[0].facts.decide(equal(a, b)) for a, b in pairs)


def torch_ceil(node: Node) -> Made:
    return node.op.evolve(rounding_type="ceil_torch")(*node.inputs)


def pool_in_floats(node: Node) -> Made:
    (x,) = node.inputs
    made = node.op(_cast(x, ElementType.FLOAT32 if x.dtype.bits < 16 else ElementType.FLOAT64))
    values, *rest = _as_list(made)
    if x.dtype.bits > 32:
        raise FormatError(f"{node}: pooling of {x.dtype} cannot be written exactly")
    if isinstance(node.op, ops.MaxPool):
        values = ops.Max()(values, float(finite_range(x.dtype.numpy)[0]))
    elif isinstance(node.op, ops.AvgPool):
        values = ops.Round()(ops.Where()(ops.IsNaN()(values), 0, values))
    return [_cast(values, x.dtype), *rest]


def _bare(op: Pool, kind: type[Pool] | None = None, **more: Any) -> Pool:
    """The op's window, with no pads or rounding."""
    return (kind or type(op))(kernel=op.kernel, strides=op.window.strides, dilations=op.window.dilations, **more)


def padded_pool(node: Node) -> Made:
    """Any pooling, as an explicit Pad and a window that needs no more."""
    op = op_of(node, Pool)
    (x,), window = node.inputs, op.window
    sizes = _Measures(x, window.rank + 2)
    spatial = sizes.dims[2:]
    before, after = window.pads(spatial)
    beyond = [pad + more for pad, more in zip(after, window.overhangs())]

    def pad(tensor: Value, first: _Sizes, last: _Sizes, value: float = 0) -> Value:
        return ops.Pad()(tensor, sizes.vector([0, 0, *first, 0, 0, *last]), constant(value, tensor.dtype))

    def coverage(dims: _Sizes, first: _Sizes, last: _Sizes) -> Value:
        """For each window, the share of it that lies within `dims`."""
        ones = ops.ConstantOfShape(value=np.ones(1, np.float32))(sizes.vector([1, 1, *dims]))
        return _bare(op, ops.AvgPool)(pad(ones, first, last))

    if isinstance(op, ops.LpPool):
        return _bare(op, p=op.p)(pad(x, before, beyond))
    if isinstance(op, ops.AvgPool):
        means = _bare(op)(pad(x, before, beyond))
        if op.exclude_pad:
            return means / _cast(coverage(spatial, before, beyond), x.dtype)
        counted = list(map(op.counted_pad, before, after, window.strides))
        rest = [end - pad for end, pad in zip(beyond, counted)]
        share = coverage([n + a + b for n, a, b in zip(spatial, before, counted)], [0] * window.rank, rest)
        return means / _cast(ops.Max()(share, 0.5 / math.prod(op.kernel)), x.dtype)
    op = op_of(node, ops.MaxPool)
    made = _bare(op, with_indices=op.with_indices)(pad(x, before, beyond, full_range(x.dtype.numpy)[0]))
    values, places = made if op.with_indices else (made, None)
    filled = coverage(spatial, before, beyond) > 0
    if x.dtype.is_float:
        values = ops.Where()(filled, values, float(finite_range(x.dtype.numpy)[0]))
    if places is None:
        return values
    position = ints(0)
    strides = [product(spatial[:at] if op.column_major else spatial[at + 1 :]) for at in range(window.rank)]
    for size, first, last, stride in reversed(list(zip(spatial, before, beyond, strides))):
        length = sizes.scalar(size + first + last)
        inside = ops.Max()(places % length - sizes.scalar(first), 0)
        position, places = position + inside * sizes.scalar(stride), places / length
    return values, ops.Where()(filled, position + places * sizes.scalar(product(spatial)), 0)


def pool_indices(node: Node) -> Made:
    """Indices from any axis on and of either type, from int64 ones that count through the whole input."""
    op = op_of(node, ops.MaxPool)
    (x,), rank = node.inputs, len(op.kernel) + 2
    values, places = op.evolve(axis=0, index_element_type="int64")(x)
    if op.axis % rank:
        sizes = _Measures(x, rank)
        places %= sizes.scalar(product(sizes.dims[op.axis :]))
    return values, _cast(places, op.index_element_type)


def lp_pool(node: Node) -> Made:
    op = op_of(node, ops.LpPool)
    fields = {name: value for name, value in op.field_values().items() if name != "p"}
    sizes = ops.Abs()(*node.inputs)
    if op.p == math.inf:
        return ops.Relu()(ops.MaxPool(**fields)(sizes))
    powers, window = sizes**op.p, op.window
    if not window.is_same:  # as pads of its own, an overhang counts in the divisor
        beyond = [pad + more for pad, more in zip(window.pads_end, window.overhangs())]
        fields |= {"pads_begin": window.pads_begin, "pads_end": beyond, "auto_pad": "explicit"}
    fields["rounding_type"] = "floor"
    means = ops.AvgPool(**fields, exclude_pad=False)(powers)
    return (means * math.prod(op.kernel)) ** (1 / op.p)


def adaptive_pool(node: Node) -> Made:
    """Gathers each bin along one axis at a time, repeating its last element up to the widest bin's length."""
    op = op_of(node, AdaptivePool)
    (x,), rank = node.inputs, len(op.output_size) + 2
    maximum, sizes = node.outputs[0].made_by(ops.AdaptiveMaxPool), _Measures(x, rank)
    places: Value | None = None
    if maximum and maximum.with_indices:
        count = ops.Range()(0, sizes.scalar(product(sizes.dims[2:])), 1)
        places = ops.Expand()(ops.Reshape()(count, sizes.vector(sizes.dims[2:])), sizes.vector(sizes.dims))
    elif set(op.output_size) == {1}:
        return (ops.GlobalMaxPool() if maximum else ops.GlobalAveragePool())(x)
    for axis, bins in reversed(list(enumerate(op.output_size, 2))):
        if bins == -1:
            continue
        size, edge = sizes.dims[axis], np.arange(bins + 1)[:, None]
        starts = sizes.scalar(size) * edge[:-1] / bins
        ends = (sizes.scalar(size) * edge[1:] + (bins - 1)) / bins
        reach = starts + ops.Range()(0, sizes.scalar((size + 2 * bins - 2) // bins), 1)
        index = ops.Min()(reach, ends - 1)
        x, inner = ops.Gather(axis=axis)(x, index), ints([axis + 1])
        if places is not None:
            best = ops.GatherElements(axis=axis + 1)(ops.Gather(axis=axis)(places, index), ops.ArgMax(axis=axis + 1)(x))
            places = ops.Squeeze()(best, inner)
        if maximum:
            x = ops.ReduceMax(keepdims=False)(x, inner)
        else:
            trailing = [1] * (rank - axis - 1)
            real = (reach < ends).reshape(bins, -1, *trailing)
            sums = ops.ReduceSum(keepdims=False)(ops.Where()(real, x, 0), inner)
            x = sums / _cast((ends - starts).reshape(bins, *trailing), x.dtype)
    return (x, _cast(places, maximum.index_element_type)) if maximum and places else x


def unpool(node: Node) -> Made:
    op = op_of(node, ops.MaxUnpool)
    x, indices, *shape = (value for value in node.inputs if value is not None)
    sizes = _Measures(x, len(op.kernel) + 2)
    target = shape[0] if shape else sizes.vector([*sizes.dims[:2], *op.output_sizes(sizes.dims[2:])])
    zeros = ops.ConstantOfShape(value=np.zeros(1, x.dtype.numpy))(target)
    flat = map(ops.Flatten(axis=op.axis), (zeros, indices, x))
    return ops.Reshape()(ops.ScatterElements(axis=1)(*flat), target)


def only_enlarges(node: Node) -> bool:
    if len(node.inputs) > 3 and node.inputs[3] is not None:
        pairs = zip(node.outputs[0].shape, node.inputs[0].shape)
        return all(node.outputs[0].facts.decide(at_least(new, old)) for new, old in pairs)
    scales = node.inputs[2].tensor_type.values
    return scales is not None and min(scales, default=1) >= 1


def simple_resize(node: Node) -> Made:
    return node.op.evolve(nearest_mode="floor")(*node.inputs)


def with_cast_inputs(node: Node, which: slice) -> Value:
    """Old opsets gave bounds and fill values as float32, whatever the data's type."""
    inputs = list(node.inputs)
    inputs[which] = [x and constant(np.asarray(x.constant).astype(inputs[0].dtype.numpy)) for x in inputs[which]]
    return node.op(*inputs)


def overhanging_pool(node: Node) -> Made:
    """A pooling that truncates, as one that rounds down: for static sizes, with pads where the window overhangs."""
    op, (x,) = op_of(node, Pool), node.inputs
    floor = op.evolve(rounding_type="floor")
    window, sizes = floor.window, x.shape.dims[2:]
    lacking = [k - size - a - b for k, size, a, b in zip(window.extents, sizes, window.pads_begin, window.pads_end)]
    more = [x.facts.maximum(gap, 0).value for gap in lacking]
    if window.is_same or not any(amount != 0 for amount in more):
        return floor(x)
    if None in more or (isinstance(op, ops.AvgPool) and not op.exclude_pad):
        raise node.blame(FormatError("a window that may overhang needs static sizes, and must not count its pads"))
    ends = [pad + (amount or 0) for pad, amount in zip(window.pads_end, more)]
    return floor.evolve(auto_pad="explicit", pads_begin=window.pads_begin, pads_end=ends)(x)
