"""Inference Engine's AlexNet, written with its layer builders and given random weights."""

import math

import numpy as np

import opgraph as og
from opgraph import builders as b


def alexnet(shrink=1):
    """Return the network. With `shrink`, each hidden layer has that many times fewer channels."""
    rng = np.random.default_rng(0)
    network = b.Network("AlexNet")

    def blob(name, *shape):
        data = (rng.random(shape, np.float32) - 0.5) * math.sqrt(12 / math.prod(shape[1:]))
        return network.add_layer(b.ConstLayer(name).set_data(data))

    def convolution(index, source, channels, filters, kernel, stride=1, pad=0, group=1):
        layer = b.ConvolutionLayer(f"conv{index}").set_kernel([kernel, kernel]).set_out_depth(filters).set_group(group)
        layer.set_strides([stride, stride]).set_paddings_begin([pad, pad]).set_paddings_end([pad, pad])
        weights, biases = blob("weights", filters, channels // group, kernel, kernel), blob("biases", filters)
        return network.add_layer(b.ReLULayer(f"relu{index}"), [network.add_layer(layer, [source, weights, biases])])

    def norm(index, source):
        layer = b.NormLayer(f"norm{index}").set_alpha(1e-4).set_beta(0.75).set_size(5).set_across_maps(True)
        return network.add_layer(layer, [source])

    def pool(index, source):
        return network.add_layer(b.PoolingLayer(f"pool{index}").set_kernel([3, 3]).set_strides([2, 2]), [source])

    def dense(index, source, outputs, *features):
        layer = b.FullyConnectedLayer(f"fc{index}").set_output_num(outputs)
        return network.add_layer(layer, [source, blob("weights", outputs, *features), blob("biases", outputs)])

    c1, c2, c3, hidden = (count // shrink for count in (96, 256, 384, 4096))
    x = network.add_layer(b.InputLayer("image").set_port(b.Port([1, 3, 227, 227])))
    x = network.add_layer(b.ScaleShiftLayer("mean"), [x])
    network.connect(blob("biases", 3), b.PortInfo(x, 2))
    x = pool(1, norm(1, convolution(1, x, 3, c1, kernel=11, stride=4)))
    x = pool(2, norm(2, convolution(2, x, c1, c2, kernel=5, pad=2, group=2)))
    x = convolution(3, x, c2, c3, kernel=3, pad=1)
    x = convolution(4, x, c3, c3, kernel=3, pad=1, group=2)
    x = pool(5, convolution(5, x, c3, c2, kernel=3, pad=1, group=2))
    x = network.add_layer(b.ReLULayer("relu6"), [dense(6, x, hidden, c2, 6, 6)])
    x = network.add_layer(b.ReLULayer("relu7"), [dense(7, x, hidden, hidden)])
    x = network.add_layer(b.SoftMaxLayer("prob").set_axis(1), [dense(8, x, 1000, hidden)])
    network.add_layer(b.OutputLayer("scores"), [x])
    return network


network = alexnet(shrink=16)  # At full width, the weights take 244 MB.
graph = network.build()
for layer in network.get_layers():
    if layer.type != "Const":
        print(f"{layer.name:8} {layer.output_ports[0].shape}")
scores = og.evaluate(graph, {"image": np.ones((1, 3, 227, 227), np.float32)})["scores"]
assert scores.shape == (1, 1000) and np.isclose(scores.sum(), 1)
