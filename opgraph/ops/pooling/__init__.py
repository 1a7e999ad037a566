"""Pooling ops, and the window that they share with convolutions."""

from opgraph.graph.window import PadType, RoundingType, Window
from opgraph.ops.pooling.adaptive import (
    AdaptiveAvgPool,
    AdaptiveMaxPool,
    GlobalAveragePool,
    GlobalLpPool,
    GlobalMaxPool,
)
from opgraph.ops.pooling.sliding import AvgPool, LpPool, MaxPool
from opgraph.ops.pooling.unpool import MaxUnpool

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
