"""Pooling ops, and the window that they share with convolutions."""

from ...graph import PadType, RoundingType, Window
from ._adaptive import AdaptiveAvgPool, AdaptiveMaxPool, GlobalAveragePool, GlobalLpPool, GlobalMaxPool
from ._ops import AvgPool, LpPool, MaxPool
from ._unpool import MaxUnpool

__all__ = [
    "AdaptiveAvgPool",
    "AdaptiveMaxPool",
    "AvgPool",
    "GlobalAveragePool",
    "GlobalLpPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "PadType",
    "RoundingType",
    "Window",
]
