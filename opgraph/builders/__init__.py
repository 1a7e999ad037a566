"""Layer builders, as Inference Engine spells them."""

from opgraph.builders.base import Layer, Port
from opgraph.builders.layers import (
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
from opgraph.builders.network import Network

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
