"""The rules for ops that work along time, by family. `tables` explains their form."""

from opgraph.transforms.stream.rules import randomness, scans, sizes, windows
from opgraph.transforms.stream.rules.tables import REWRITES, RULES

__all__ = ["REWRITES", "RULES", "randomness", "scans", "sizes", "windows"]
