"""The poolings of nGraph's opset 8."""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV1, MaxPoolV8

__all__ = ["AvgPool", "MaxPool", "PadType", "RoundingType"]

AvgPool = AvgPoolV1
MaxPool = MaxPoolV8
