"""Model files. Each format's library is imported only when a file needs it."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from opgraph.formats.api import load, save, to_onnx
from opgraph.formats.drawing import draw, to_dot

__all__ = ["draw", "load", "save", "to_dot", "to_onnx"]

if TYPE_CHECKING:
    from opgraph.formats import onnx as onnx

if not TYPE_CHECKING:  # a checker that saw it would pass any misspelt name

    def __getattr__(name: str) -> ModuleType:
        if name == "onnx":
            return importlib.import_module(f"{__name__}.onnx")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
