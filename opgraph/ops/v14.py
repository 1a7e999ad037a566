"""The poolings of nGraph's opset 14."""

from .pooling import PadType, RoundingType
from .pooling._ngraph import AvgPoolV14, MaxPoolV14

__all__ = ["AvgPool", "MaxPool", "PadType", "RoundingType"]

AvgPool = AvgPoolV14
MaxPool = MaxPoolV14
