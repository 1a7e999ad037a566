"""The poolings of opset 16 of nGraph, the graph library of OpenVINO, with its constructors, getters and setters.

`AvgPool` gains dilations. `MaxPool` is that of opset 14. The adaptive poolings are those of opset 8.

Unlike `ops.MaxPool`, these are classes of nodes, so the constructor takes the input. `opgraph.ops.pooling.ngraph`
and `ngraph_adaptive` define them.
"""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV16, MaxPoolV14
from opgraph.ops.pooling.ngraph_adaptive import AdaptiveAvgPoolV8, AdaptiveMaxPoolV8

__all__ = ["AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "MaxPool", "PadType", "RoundingType"]

AdaptiveAvgPool = AdaptiveAvgPoolV8
AdaptiveMaxPool = AdaptiveMaxPoolV8
AvgPool = AvgPoolV16
MaxPool = MaxPoolV14
