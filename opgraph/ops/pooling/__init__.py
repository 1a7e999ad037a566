"""Pooling ops, and the window that they share with convolutions."""

from ._adaptive import AdaptiveAvgPool, AdaptiveMaxPool, GlobalAveragePool, GlobalLpPool, GlobalMaxPool
from ._ops import AvgPool, LpPool, MaxPool
from ._unpool import MaxUnpool
from ._window import PadType, RoundingType, Window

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
