"""Layer builders, as Inference Engine spells them."""

from ._base import Layer, Port
from ._layers import (
    ConcatLayer,
    ConstLayer,
    ConvolutionLayer,
    EltwiseLayer,
    EltwiseType,
    FullyConnectedLayer,
    InputLayer,
    OutputLayer,
    PoolingLayer,
    PoolingType,
    ReLULayer,
    RoundingType,
    SoftMaxLayer,
)
from ._network import Network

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
    "OutputLayer",
    "PoolingLayer",
    "PoolingType",
    "Port",
    "ReLULayer",
    "RoundingType",
    "SoftMaxLayer",
]
