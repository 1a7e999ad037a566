"""The poolings of opset 16 of nGraph, the graph library of OpenVINO, with its constructors, getters and setters.

`AvgPool` gains dilations. `MaxPool` is that of opset 14.

Unlike `ops.MaxPool`, these are classes of nodes, so the constructor takes the input. `opgraph.ops.pooling.ngraph`
defines them.
"""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV16, MaxPoolV14

__all__ = ["AvgPool", "MaxPool", "PadType", "RoundingType"]

AvgPool = AvgPoolV16
MaxPool = MaxPoolV14
