"""Rules for means, which have no neutral element, and for what a Softmax leaves in the padding."""

from opgraph import ops
from opgraph.dims.expr import product
from opgraph.graph import Node, Value
from opgraph.transforms.static.rules.tables import REWRITES
from opgraph.transforms.static.sizes import RealSizes


@REWRITES.register(ops.ReduceMean)
def _mean_as_sum(sizes: RealSizes, node: Node) -> Value | None:
    """Divide the sum by the real count."""
    x, axes = node.inputs[0], node.input(1)
    dims = sizes.dims_of(x)
    listed = () if axes is None else axes.tensor_type.values
    if dims is None or listed is None or not isinstance(node.op, ops.ReduceMean):
        return None
    count = product(dims[axis] for axis in listed or range(len(dims)))
    total = ops.ReduceSum(keepdims=node.op.keepdims)(*node.inputs)
    return ops.Div()(total, ops.Cast(to=x.dtype)(count))
