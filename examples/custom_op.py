"""An op of your own gets inference, visitors, folding and an ONNX round trip."""

import numpy as np

import opgraph as og
from opgraph.dims import divisible


class MaxOut(og.Op):
    """The greatest of each `pieces` neighbouring channels."""

    domain = "com.example"
    pieces: int = 2

    def infer(self, ctx: og.Context, x: og.TensorType) -> og.TensorType:
        batch, channels, *rest = x.dims
        ctx.require(divisible(channels, self.pieces), f"{channels} channels must split into {self.pieces}")
        return x.like([batch, channels // self.pieces, *rest])

    def compute(self, x: og.Array) -> og.Array:
        return x.reshape(len(x), x.shape[1] // self.pieces, self.pieces, *x.shape[2:]).max(2)


x = og.parameter("x", "float32", ["N", "C"])
table = og.constant(np.arange(6, dtype=np.float32).reshape(1, 6))
graph = og.load(og.to_onnx(og.Graph([x], [MaxOut(pieces=3)(x), MaxOut()(table)])))
assert str(graph.outputs[0].shape) == "[N, C//3]"
assert graph.outputs[0].node.attributes == {"pieces": 3}
assert str(og.valid_sizes(graph)) == "C % 3 == 0"
og.fold_constants(graph)
np.testing.assert_array_equal(graph.outputs[1].constant, [[1, 3, 5]])
print(graph)
