"""The rules for ops whose result depends on a real size or a real position, by family. `tables` explains their form."""

from opgraph.transforms.static.rules import creation, indexing, padding, rearranging, recurrent, reductions, slicing
from opgraph.transforms.static.rules.tables import REWRITES, RULES

__all__ = ["REWRITES", "RULES", "creation", "indexing", "padding", "rearranging", "recurrent", "reductions", "slicing"]
