"""Ops that a file format lacks, in terms of simpler ones. Each function builds one node's replacement."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..dims import at_least, equal, product, symbol
from ..errors import FormatError
from ..graph import Graph, Node, Value, constant, discard, raw_node, redirect
from ..ops import finite_range, full_range
from ..types import ElementType
from ._formulas import FormulaBuilder, ints

Lowering = Callable[[Node], Any]
_MAX_ROUNDS = 8


def lowered(graph: Graph, choose: Callable[[Node], Lowering | None]) -> Graph:
    """The graph itself if `choose` has nothing for any node, otherwise a rewritten copy."""
    if not any(choose(node) for inner in graph._walk() for node in inner.nodes):
        return graph
    graph = graph.clone()
    for _ in range(_MAX_ROUNDS):
        graph._infer()
        work = [(inner, node, how) for inner in graph._walk() for node in inner.nodes if (how := choose(node))]
        for inner, node, how in work:
            made = how(node)
            values = (made,) if isinstance(made, Value) else made
            values[0].node.name = values[0].node.name or node.name
            for old, new in zip(node.outputs, values):
                new._source = new._source or old._source
                redirect(inner, old, new)
            discard([node])
        if not work:
            return graph
    raise work[0][1].blame(FormatError("it cannot be expressed in this format"))


class _Sizes:
    """Formulas of one tensor's dims, computed from its own shape whatever is known of them."""

    def __init__(self, x: Value, rank: int) -> None:
        known = x.shape.known_dims or [None] * rank
        self.dims = [
            d if d is not None and d.is_static else symbol(f"d{axis}", int(axis > 1)) for axis, d in enumerate(known)
        ]
        view = raw_node(ops.Identity(), [x]).outputs[0]
        view._type = x._type.like(self.dims)
        view.node._unlink()
        self._builder = FormulaBuilder(13, lambda op, *inputs: op(*(x if v is view else v for v in inputs)))
        self._builder.offer(view)
        self.vector = self._builder.vector

    def scalar(self, dim: Any) -> Value:
        return ints(int(dim)) if isinstance(dim, int) or dim.is_static else self._builder.tensor([dim], ())


def _scalar(value: Any, like: Value) -> Value:
    return constant(np.array(value, like.dtype.numpy))


def _cast(x: Value, dtype: ElementType) -> Any:
    return x if x.dtype is dtype else ops.Cast(to=dtype)(x)


def unversioned(node: Node) -> Any:
    op: Any = node.op
    fields = op.field_values()
    if isinstance(op, ops.MaxPool) and not (op.with_indices and node.outputs[1]._uses):
        fields |= {"with_indices": False, "axis": 0, "index_element_type": "int64"}
    return (ops.MaxPool if isinstance(op, ops.MaxPool) else ops.AvgPool)(**fields)(*node.inputs)


def ceils_agree(node: Node) -> bool:
    """Whether no window starts in the end padding, at this input's sizes."""
    op: Any = node.op
    torch, dims = op.evolve(rounding_type="ceil_torch").window, node.inputs[0].shape.known_dims
    if dims is None:
        return bool(torch.overhangs() == op.window.overhangs())
    pairs = zip(torch.counts(dims[2:]), op.window.counts(dims[2:]))
    return all(node.inputs[0]._facts.decide(equal(a, b)) for a, b in pairs)


def torch_ceil(node: Node) -> Any:
    return node.op.evolve(rounding_type="ceil_torch")(*node.inputs)


def pool_in_floats(node: Node) -> Any:
    (x,) = node.inputs
    made = node.op(_cast(x, ElementType.FLOAT32 if x.dtype.bits < 16 else ElementType.FLOAT64))
    values, *rest = (made,) if isinstance(made, Value) else made
    if x.dtype.bits > 32:
        raise FormatError(f"{node}: pooling of {x.dtype} cannot be written exactly")
    if isinstance(node.op, ops.MaxPool):
        values = ops.Max()(values, _scalar(finite_range(x.dtype.numpy)[0], values))
    elif isinstance(node.op, ops.AvgPool):
        values = ops.Round()(ops.Where()(ops.IsNaN()(values), _scalar(0, values), values))
    return [_cast(values, x.dtype), *rest]


def _bare(op: Any, kind: Any = None, **more: Any) -> Any:
    """The op's window, with no pads or rounding."""
    return (kind or type(op))(kernel=op.kernel, strides=op.window.strides, dilations=op.window.dilations, **more)


def padded_pool(node: Node) -> Any:
    """Any pooling, as an explicit Pad and a window that needs no more."""
    op: Any = node.op
    (x,), window = node.inputs, op.window
    sizes = _Sizes(x, window.rank + 2)
    spatial = sizes.dims[2:]
    before, after = window.pads(spatial)
    beyond = [pad + more for pad, more in zip(after, window.overhangs())]

    def pad(tensor: Value, first: Any, last: Any, value: Any = 0) -> Any:
        return ops.Pad()(tensor, sizes.vector([0, 0, *first, 0, 0, *last]), _scalar(value, tensor))

    def coverage(dims: Any, first: Any, last: Any) -> Any:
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
        return means / _cast(ops.Max()(share, constant(np.float32(0.5 / math.prod(op.kernel)))), x.dtype)
    made = _bare(op, with_indices=op.with_indices)(pad(x, before, beyond, full_range(x.dtype.numpy)[0]))
    values, places = made if op.with_indices else (made, None)
    filled = ops.Greater()(coverage(spatial, before, beyond), constant(np.float32(0)))
    if x.dtype.is_float:
        values = ops.Where()(filled, values, _scalar(finite_range(x.dtype.numpy)[0], x))
    if places is None:
        return values
    position = ints(0)
    strides = [product(spatial[:at] if op.column_major else spatial[at + 1 :]) for at in range(window.rank)]
    for size, first, last, stride in reversed(list(zip(spatial, before, beyond, strides))):
        length = sizes.scalar(size + first + last)
        inside = ops.Max()(ops.Mod()(places, length) - sizes.scalar(first), ints(0))
        position, places = position + inside * sizes.scalar(stride), places / length
    return values, ops.Where()(filled, position + places * sizes.scalar(product(spatial)), ints(0))


def pool_indices(node: Node) -> Any:
    """Indices from any axis on and of either type, from int64 ones that count through the whole input."""
    op: Any = node.op
    (x,), rank = node.inputs, len(op.kernel) + 2
    values, places = op.evolve(axis=0, index_element_type="int64")(x)
    if op.axis % rank:
        sizes = _Sizes(x, rank)
        places = ops.Mod()(places, sizes.scalar(product(sizes.dims[op.axis :])))
    return values, _cast(places, op.index_element_type)


def lp_pool(node: Node) -> Any:
    op: Any = node.op
    fields = {name: value for name, value in op.field_values().items() if name != "p"}
    sizes = ops.Abs()(*node.inputs)
    if op.p == math.inf:
        return ops.Relu()(ops.MaxPool(**fields)(sizes))
    powers, window = ops.Pow()(sizes, _scalar(op.p, sizes)), op.window
    if not window.is_same:  # as pads of its own, an overhang counts in the divisor
        beyond = [pad + more for pad, more in zip(window.pads_end, window.overhangs())]
        fields |= {"pads_begin": window.pads_begin, "pads_end": beyond, "auto_pad": "explicit"}
    means = ops.AvgPool(**fields | {"rounding_type": "floor"}, exclude_pad=False)(powers)
    return ops.Pow()(means * math.prod(op.kernel), _scalar(1 / op.p, sizes))


def adaptive_pool(node: Node) -> Any:
    """Gathers each bin along one axis at a time, repeating its last element up to the widest bin's length."""
    op: Any = node.op
    (x,), rank = node.inputs, len(op.output_size) + 2
    is_max, sizes = isinstance(op, ops.AdaptiveMaxPool), _Sizes(x, rank)
    places: Any = None
    if is_max and op.with_indices:
        count = ops.Range()(ints(0), sizes.scalar(product(sizes.dims[2:])), ints(1))
        places = ops.Expand()(ops.Reshape()(count, sizes.vector(sizes.dims[2:])), sizes.vector(sizes.dims))
    elif set(op.output_size) == {1}:
        return (ops.GlobalMaxPool() if is_max else ops.GlobalAveragePool())(x)
    for axis, bins in reversed(list(enumerate(op.output_size, 2))):
        if bins == -1:
            continue
        size, edge = sizes.dims[axis], np.arange(bins + 1)[:, None]
        starts = ints(edge[:-1]) * sizes.scalar(size) / bins
        ends = (ints(edge[1:]) * sizes.scalar(size) + (bins - 1)) / bins
        reach = starts + ops.Range()(ints(0), sizes.scalar((size + 2 * bins - 2) // bins), ints(1))
        index = ops.Min()(reach, ends - 1)
        x, inner = ops.Gather(axis=axis)(x, index), ints([axis + 1])
        if places is not None:
            best = ops.GatherElements(axis=axis + 1)(ops.Gather(axis=axis)(places, index), ops.ArgMax(axis=axis + 1)(x))
            places = ops.Squeeze()(best, inner)
        if is_max:
            x = ops.ReduceMax(keepdims=False)(x, inner)
        else:
            trailing = [1] * (rank - axis - 1)
            real = ops.Reshape()(ops.Less()(reach, ends), ints([bins, -1, *trailing]))
            sums = ops.ReduceSum(keepdims=False)(ops.Where()(real, x, _scalar(0, x)), inner)
            x = sums / _cast(ops.Reshape()(ends - starts, ints([bins, *trailing])), x.dtype)
    return x if places is None else (x, _cast(places, op.index_element_type))


def unpool(node: Node) -> Any:
    op: Any = node.op
    x, indices, *shape = (value for value in node.inputs if value is not None)
    sizes = _Sizes(x, len(op.kernel) + 2)
    target = shape[0] if shape else sizes.vector([*sizes.dims[:2], *op.output_sizes(sizes.dims[2:])])
    zeros = ops.ConstantOfShape(value=np.zeros(1, x.dtype.numpy))(target)
    flat = map(ops.Flatten(axis=op.axis), (zeros, indices, x))
    return ops.Reshape()(ops.ScatterElements(axis=1)(*flat), target)


def flattened_axes(node: Node) -> Any:
    op: Any = node.op
    (x,), plain = node.inputs, op.evolve(axis=-1, flatten=False)
    if op.axis == -1 or op.axis + 1 == x.shape.rank:
        return plain(x)
    return ops.Reshape(allowzero=True)(plain(ops.Flatten(axis=op.axis)(x)), ops.Shape()(x))


def only_enlarges(node: Node) -> bool:
    if len(node.inputs) > 3 and node.inputs[3] is not None:
        pairs = zip(node.outputs[0].shape, node.inputs[0].shape)
        return all(node.outputs[0]._facts.decide(at_least(new, old)) for new, old in pairs)
    scales = node.inputs[2].type.values
    return scales is not None and min(scales, default=1) >= 1


def simple_resize(node: Node) -> Any:
    return node.op.evolve(nearest_mode="floor")(*node.inputs)


def with_cast_inputs(node: Node, which: slice) -> Any:
    """Old opsets gave bounds and fill values as float32, whatever the data's type."""
    inputs = list(node.inputs)
    inputs[which] = [x and _scalar(x.constant, inputs[0]) for x in inputs[which]]
    return node.op(*inputs)
