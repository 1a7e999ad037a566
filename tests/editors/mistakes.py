"""A type checker must flag each marked line, and no other. This file is never run."""

import opgraph as og
from opgraph import nn, ops

x = og.parameter("x", "float32", ["N", 3, "H", "W"])

ops.MaxPool(kernel=[2, 2], stride=[2, 2])  # wrong
ops.AveragePool(kernel_shape=[2, 2], ceil_mod=1)  # wrong
ops.Relu(alpha=1)  # wrong
ops.Softmax(axis="last")  # wrong
ops.Softmax(axis=1.5)  # wrong
ops.MaxPool(kernel=2)  # wrong
ops.Transpose(perm="nchw")  # wrong
ops.LeakyRelu(alpha="small")  # wrong
ops.Resize(mode=1)  # wrong
ops.Concat()  # wrong
ops.MaxPool(strides=[2, 2])  # wrong
ops.Cast()  # wrong
ops.Conv()(x)  # wrong
ops.Add()(x)  # wrong
ops.Relu()()  # wrong
ops.Relu()(x, x)  # wrong
ops.Relu(x)  # wrong
ops.Resize()(x, scale=[1, 1, 2, 2])  # wrong
ops.Rellu()  # wrong
og.paramter("y", "float32", [1])  # wrong
og.formats.lod("model.onnx")  # wrong
print(ops.Relu()(x).shpae)  # wrong
print((x + 1)[0].dtpye)  # wrong
print(ops.TopK()(x, [1])[1].nmae)  # wrong
print(ops.TopK()(x, [1]).shape)  # wrong
print(ops.Softmax().axes)  # wrong
print(og.Graph([x], [x])(x).shpae)  # wrong
print(og.load("model.onnx").ouputs)  # wrong
print(nn.MaxPool2D(2)(x).shpae)  # wrong
nn.MaxPool2D(2)(banana=x)  # wrong


class Scale(og.Op):
    """The type checker learns this custom op's inputs from `decompose`."""

    factor: float

    def decompose(self, x: og.Value, shift: og.Value) -> og.Value:
        return x * self.factr + shift  # wrong


class Same(og.Op):
    """The type checker learns this custom op's inputs from `infer`."""

    def infer(self, ctx, x):
        return x.like()


Scale(factr=2.0)  # wrong
Scale(factor="two")  # wrong
Scale()  # wrong
Scale(factor=2.0)(x)  # wrong
print(Scale(factor=2.0)(x, x).shpae)  # wrong
Same()()  # wrong
Same()(x, x)  # wrong
