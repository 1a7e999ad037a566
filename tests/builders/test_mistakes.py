"""A wrong argument of the builders gets an error of ours, which shows the right call."""

import numpy as np
import pytest

import opgraph as og
from opgraph import builders as b

BUILDERS = [getattr(b, name) for name in b.__all__ if name.endswith("Layer") and name != "Layer"]
VALUE = og.parameter("x", "float32", [2])
NONSENSE = [object(), b.Port, b.ReLULayer, VALUE, {1, 2}, {"a": 1}, [[1], [2, 3]], [object()]]


def network():
    """Return a network with the unconnected layers 0, an input, and 1, an output."""
    result = b.Network()
    result.add_layer(b.InputLayer("x").set_port(b.Port([1, 3])))
    result.add_layer(b.OutputLayer("y"))
    return result


@pytest.mark.parametrize("builder_class", BUILDERS)
def test_every_setter_refuses_nonsense_and_shows_a_call(builder_class):
    setters = [name for name in dir(builder_class) if name.startswith("set_")]
    for setter in setters:
        for argument in NONSENSE:
            with pytest.raises(og.OpgraphError, match="add_layer" if setter == "set_name" else rf"write.* {setter}\("):
                getattr(builder_class(), setter)(argument)


@pytest.mark.parametrize("argument", [*NONSENSE, 2.5, np.ones((2, 2)), np.array(2.5)], ids=lambda x: type(x).__name__)
def test_every_other_function_refuses_nonsense(argument):
    calls = [b.Port, b.PortInfo, b.Layer, b.Network, b.ReLULayer, b.ReLULayer.wrap, b.ReLULayer.validate]
    calls += [network().add_layer, network().get_layer, lambda x: network().add_layer(b.ReLULayer(), x)]
    calls += [
        lambda x: network().connect(x, 1),
        lambda x: network().connect(0, x),
        lambda x: network().connect(0, 1, x),
    ]
    calls += [lambda x: b.Layer("ReLU", x), lambda x: b.Layer("ReLU", output_ports=x)]
    for call in calls:
        with pytest.raises(og.OpgraphError):
            call(argument)


MISTAKES = [
    (lambda: network().add_layer([0], b.ReLULayer()), 'found a list; write layer_id = network.add_layer(ReLULayer("'),
    (lambda: network().add_layer(b.ReLULayer, [0]), "found the class ReLULayer; write"),
    (lambda: network().add_layer(b.ReLULayer(), 0), "inputs must be a list of ids, found the int 0"),
    (lambda: network().add_layer(b.ReLULayer(), b.PortInfo(0)), "inputs must be a list of ids"),
    (lambda: network().add_layer(b.ReLULayer(), [b.InputLayer()]), "the id that add_layer returned"),
    (lambda: network().add_layer(b.ReLULayer(), [b.PortInfo(0, 1)]), "there is no output port 1"),
    (lambda: network().connect([0], [1, 2]), "PortInfo(target_id, 2)"),
    (lambda: network().connect(0, b.PortInfo(1), 0), "given twice"),
    (lambda: network().connect(0, 1, -1), "there is no input port -1"),
    (lambda: network().get_layer("x"), "the id that add_layer returned, found the str 'x'"),
    (lambda: network().get_layer(True), "the id that add_layer returned"),
    (lambda: b.InputLayer().set_port([1, 3]), "write set_port(Port([1, 3, 224, 224]))"),
    (lambda: b.Port("float32", [1, 3]), 'write Port([1, 3, 224, 224], "float32")'),
    (lambda: b.Port([1], np.ones(2)), "must be an element type"),
    (lambda: b.Layer(b.ReLULayer()), "builder.to_layer()"),
    (lambda: b.PoolingLayer().set_kernel([0, 2]).to_layer(), "must be positive, found [0, 2]"),
    (lambda: b.PoolingLayer().set_kernel(3), "set_kernel([3, 3])"),
    (lambda: b.PoolingLayer().set_kernel([2.5, 2]), "found [2.5, 2]"),
    (lambda: b.PoolingLayer().set_exclude_pad("no"), "must be True or False, found the str 'no'"),
    (lambda: b.PoolingLayer().set_pooling_type(b.RoundingType.FLOOR), "one of MAX, AVG"),
    (lambda: b.ConvolutionLayer().set_group(2.5), "set_group(2)"),
    (lambda: b.ConvolutionLayer().set_out_depth(-1), "not negative"),
    (lambda: b.NormLayer.validate(b.NormLayer().set_size(5).set_beta(1)), "set_alpha("),
    (lambda: b.NormLayer.validate(b.NormLayer().set_size(4).set_alpha(1).set_beta(1)), "size must be odd"),
    (lambda: b.PoolingLayer.validate(b.Layer("Pooling", "", {"kernel": "2", "stride": "2"})), "mean 'strides'?"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES)
def test_a_first_mistake_is_explained(call, message):
    with pytest.raises(og.OpgraphError) as caught:
        call()
    assert message in str(caught.value)
