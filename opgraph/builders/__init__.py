"""Layer builders in the style of Inference Engine, OpenVINO's early API, which describe a network layer by layer.

A generic `Layer` is plain data: a type, a name and a dict of parameters. A *builder*, such as `PoolingLayer`, gives one
type of layer its getters and setters, and knows which ops compute it. A `Network` collects layers and connections, and
builds an ordinary `Graph` from them. A `Port` declares the shape of an input or output, which is then checked.

    >>> from opgraph.builders import PoolingLayer, Port
    >>> pool = PoolingLayer("pool").set_kernel([2]).set_strides([2])
    >>> PoolingLayer.validate(pool.set_input_port(Port([1, 3, 5])).set_output_port(Port([1, 3, 3])))

`generic` defines `Layer` and `Port`, `parameters` converts the values of parameters, and `base` has the bases of the
builders. The builders themselves are in `layers`, and in `weighted` if they take weights. `network` has `Network`.
"""

from opgraph.builders.generic import Layer, Port
from opgraph.builders.layers import (
    ConcatLayer,
    ConstLayer,
    EltwiseLayer,
    EltwiseType,
    InputLayer,
    NormLayer,
    NormType,
    OutputLayer,
    PoolingLayer,
    PoolingType,
    ReLULayer,
    RoundingType,
    SoftMaxLayer,
)
from opgraph.builders.network import Network, PortInfo
from opgraph.builders.weighted import ConvolutionLayer, FullyConnectedLayer, ScaleShiftLayer

__all__ = [
    "ConcatLayer",
    "ConstLayer",
    "ConvolutionLayer",
    "EltwiseLayer",
    "EltwiseType",
    "FullyConnectedLayer",
    "InputLayer",
    "Layer",
    "Network",
    "NormLayer",
    "NormType",
    "OutputLayer",
    "PoolingLayer",
    "PoolingType",
    "Port",
    "PortInfo",
    "ReLULayer",
    "RoundingType",
    "ScaleShiftLayer",
    "SoftMaxLayer",
]
