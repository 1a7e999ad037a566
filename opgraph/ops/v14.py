"""The poolings of nGraph's opset 14."""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV14, MaxPoolV14

__all__ = ["AvgPool", "MaxPool", "PadType", "RoundingType"]

AvgPool = AvgPoolV14
MaxPool = MaxPoolV14
