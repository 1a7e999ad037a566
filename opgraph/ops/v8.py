"""The poolings of opset 8 of nGraph, the graph library of OpenVINO, with its constructors, getters and setters.

`MaxPool` gains dilations and a second output of indices. `AvgPool` is that of opset 1. The adaptive poolings are new.

Unlike `ops.MaxPool`, these are classes of nodes, so the constructor takes the input. `opgraph.ops.pooling.ngraph`
and `ngraph_adaptive` define them.
"""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV1, MaxPoolV8
from opgraph.ops.pooling.ngraph_adaptive import AdaptiveAvgPoolV8, AdaptiveMaxPoolV8

__all__ = ["AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "MaxPool", "PadType", "RoundingType"]

AdaptiveAvgPool = AdaptiveAvgPoolV8
AdaptiveMaxPool = AdaptiveMaxPoolV8
AvgPool = AvgPoolV1
MaxPool = MaxPoolV8
