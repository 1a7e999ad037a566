"""The poolings of nGraph's opset 16."""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV16, MaxPoolV14

__all__ = ["AvgPool", "MaxPool", "PadType", "RoundingType"]

AvgPool = AvgPoolV16
MaxPool = MaxPoolV14
