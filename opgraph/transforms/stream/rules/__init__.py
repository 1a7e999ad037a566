"""The rules for ops that work along time, by family. `tables` explains their form."""

from opgraph.transforms.stream.rules import sizes, windows
from opgraph.transforms.stream.rules.tables import REWRITES, RULES

__all__ = ["REWRITES", "RULES", "sizes", "windows"]
