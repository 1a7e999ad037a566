"""The rules for ops that work along time, by family. `tables` explains their form."""

from opgraph.transforms.stream.rules import (
    borders,
    randomness,
    resizing,
    scans,
    sizes,
    slicing,
    subscripts,
    transposed,
    windows,
)
from opgraph.transforms.stream.rules.tables import REWRITES, RULES

__all__ = [
    "REWRITES",
    "RULES",
    "borders",
    "randomness",
    "resizing",
    "scans",
    "sizes",
    "slicing",
    "subscripts",
    "transposed",
    "windows",
]
