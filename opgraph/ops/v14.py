"""The poolings of opset 14 of nGraph, the graph library of OpenVINO, with its constructors, getters and setters.

Both gain `RoundingType.CEIL_TORCH`.

Unlike `ops.MaxPool`, these are classes of nodes, so the constructor takes the input. `opgraph.ops.pooling.ngraph`
defines them.
"""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV14, MaxPoolV14

__all__ = ["AvgPool", "MaxPool", "PadType", "RoundingType"]

AvgPool = AvgPoolV14
MaxPool = MaxPoolV14
