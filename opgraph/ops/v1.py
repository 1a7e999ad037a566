"""The poolings of nGraph's opset 1."""

from opgraph.ops.pooling import PadType, RoundingType
from opgraph.ops.pooling.ngraph import AvgPoolV1, MaxPoolV1

__all__ = ["AvgPool", "MaxPool", "PadType", "RoundingType"]

AvgPool = AvgPoolV1
MaxPool = MaxPoolV1
