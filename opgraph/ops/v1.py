"""The poolings of nGraph's opset 1."""

from .pooling import PadType, RoundingType
from .pooling._ngraph import AvgPoolV1, MaxPoolV1

__all__ = ["AvgPool", "MaxPool", "PadType", "RoundingType"]

AvgPool = AvgPoolV1
MaxPool = MaxPoolV1
