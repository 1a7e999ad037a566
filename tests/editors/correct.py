"""This file uses the public API correctly. It runs, and a type checker must accept every line of it."""

from collections.abc import Sequence

import numpy as np

import opgraph as og
from opgraph import builders, nn, ops
from opgraph.passes import Const, Match, Maybe, Pattern, Rewriter, rule

x = og.parameter("x", "float32", ["B", "S", 8])
image = og.parameter("image", og.ElementType.FLOAT32, [1, 3, "H", "W"])
B, S, D = x.shape
y = ops.Reshape()(x, [B * S, 2, D // 2])[:, 1:, ::2] / S
y = y + ops.Range()(0, 2, 1).astype("float32")
mask = ((2**y).T.reshape(-1, S)[..., None] > 0) & ~(y[0, 0, 0] != 0)
ops.Resize(mode="nearest")(image, scales=[1, 1, 2, 2])
ops.AveragePool(kernel_shape=[2, 2], pads=[0, 0, 0, 0], ceil_mode=1)(image, name="pool")
ops.MaxPool(kernel=(2, 2), auto_pad="same_upper", rounding_type=ops.RoundingType.CEIL)(x=image)
ops.Conv()(X=image, W=np.ones((2, 3, 1, 1), np.float32), B=[0, 1])
ops.Cast(to=np.int32)(ops.Clip()(x, None, 6))
ops.ReduceMean(keepdims=0)(x, axes=[-1])
ops.Concat(axis=0)(*[x, x], x)
best, best_indices = ops.TopK()(x, [2])
pooled, indices = ops.MaxPool(kernel=[2, 2], with_indices=True)(image)
parts = ops.Split(axis=2, num_outputs=2)(x)
normalized, mean = ops.LayerNormalization()(x, np.ones(8, np.float32), outputs=2)
print(len(parts), parts[0].shape, best_indices.dtype, indices.name, mean.node.op)

graph = og.Graph([x], [y, mask])
graph.add_output(graph.add_input(image) + 1)
first, second, third = graph(x, image=image * 2)
print(og.evaluate(graph, {"x": np.ones((1, 1, 8), np.float32)}, outputs=[y]).keys(), first.shape)


class Cube(og.Op):
    """This custom op has no annotations."""

    def decompose(self, x):
        return x * x * x


class Scale(og.Op):
    """This custom op has attributes and an optional input."""

    factor: float
    axes: Sequence[int] = ()

    def decompose(self, x: og.Value, shift: og.Value | None = None) -> og.Value:
        return x * self.factor if shift is None else x * self.factor + shift


class Flip(og.Op):
    """This custom op has its own shape rule and kernel."""

    def infer(self, ctx: og.Context, x: og.TensorType) -> og.TensorType:
        return x.like(x.dims[::-1])

    def compute(self, x: og.Array) -> og.Array:
        return x.T


print(Cube()(x).shape, Scale(factor=2, axes=[1])(x, 1.0).shape, Scale(factor=1)(x, shift=x), Flip()(x, name="f").T)


@rule(Pattern(ops.Gemm, "a", Const("b") | Pattern(ops.Neg), Maybe("c"), alpha=1.0))
def unfuse(m: Match) -> og.Value | None:
    """Rewrite a Gemm without a bias as a MatMul."""
    return None if m.get("c") else m["a"] @ m["b"]


og.PassManager([Rewriter([unfuse], verify=True), og.simplify, lambda graph: None]).run(graph)
layer = nn.AvgPool2D(2)
layer.divisor = 3
print(layer(image).shape, layer.forward(x=np.ones((1, 1, 2, 2), np.float32)).sum())
print(builders.PoolingLayer.wrap(builders.Layer("Pooling")).set_pooling_type(builders.PoolingLayer.AVG))
