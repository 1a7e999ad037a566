"""The poolings of opset 14 of nGraph, the graph library of OpenVINO, with its constructors, getters and setters.

Both gain `RoundingType.CEIL_TORCH`. The adaptive poolings are those of opset 8.

Unlike `ops.MaxPool`, these are classes of nodes, so the constructor takes the input. `opgraph.ops.pooling.ngraph`
and `ngraph_adaptive` define them.
"""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV14, MaxPoolV14
from opgraph.ops.pooling.ngraph_adaptive import AdaptiveAvgPoolV8, AdaptiveMaxPoolV8

__all__ = ["AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "MaxPool", "PadType", "RoundingType"]

AdaptiveAvgPool = AdaptiveAvgPoolV8
AdaptiveMaxPool = AdaptiveMaxPoolV8
AvgPool = AvgPoolV14
MaxPool = MaxPoolV14
