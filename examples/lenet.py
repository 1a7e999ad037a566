"""LeNet, written with Inference Engine's layer builders."""

import numpy as np

import opgraph as og
from opgraph import builders as b

rng = np.random.default_rng(0)
network = b.Network("lenet")


def weighted(layer, source, *shape):
    arrays = rng.standard_normal(shape, np.float32) / 20, np.zeros(shape[0], np.float32)
    return network.add_layer(layer, [source, *(network.add_layer(b.ConstLayer().set_data(x)) for x in arrays)])


def pooled(name, source, shape):
    layer = b.PoolingLayer(name).set_pooling_type(b.PoolingType.MAX).set_kernel([2, 2]).set_strides([2, 2])
    return network.add_layer(layer.set_output_port(b.Port(shape)), [source])


x = network.add_layer(b.InputLayer("digits").set_port(b.Port(["N", 1, 28, 28])))
x = pooled("pool1", weighted(b.ConvolutionLayer("conv1"), x, 20, 1, 5, 5), ["N", 20, 12, 12])
x = pooled("pool2", weighted(b.ConvolutionLayer("conv2"), x, 50, 20, 5, 5), ["N", 50, 4, 4])
x = network.add_layer(b.ReLULayer("relu"), [weighted(b.FullyConnectedLayer("fc1"), x, 500, 800)])
x = network.add_layer(b.SoftMaxLayer("softmax"), [weighted(b.FullyConnectedLayer("fc2"), x, 10, 500)])
network.add_layer(b.OutputLayer("scores"), [x])

graph = network.build()
print(graph)
scores = og.evaluate(graph, {"digits": rng.random((2, 1, 28, 28), np.float32)})["scores"]
assert scores.shape == (2, 10) and np.allclose(scores.sum(1), 1)
