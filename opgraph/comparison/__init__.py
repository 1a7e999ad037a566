"""Runs two models side by side, on the evaluator or in ONNX Runtime."""

from opgraph.comparison.differences import Difference
from opgraph.comparison.driver import compare
from opgraph.comparison.results import Comparison, Trial

__all__ = ["Comparison", "Difference", "Trial", "compare"]
