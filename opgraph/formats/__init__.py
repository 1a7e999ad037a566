"""Reading and writing model files, and drawing graphs.

`api` has `load`, `save` and `to_onnx`, which hand a file to the subpackage for its format: `onnx`, or `openvino` for
OpenVINO IR. Each format's library is imported only when a file needs it. Both formats may keep a model's weights in a
*side file* beside it: `weights` reads and writes those, and `side_files` decides which file a save may overwrite.
`model_file` keeps a model's own file readable for the weights in it, and `files` makes each write atomic. `provenance`
tells where a graph came from, `assumptions` saves the conditions that the user assumes, and `drawing` makes pictures.
"""

from typing import TYPE_CHECKING

from opgraph import lazy
from opgraph.formats.api import load, save, to_onnx

if TYPE_CHECKING:
    from opgraph.formats import onnx as onnx
    from opgraph.formats.drawing.pictures import draw, to_dot

__all__ = ["draw", "load", "save", "to_dot", "to_onnx"]

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelt name.
    __dir__ = lazy.list_public_names(__name__)
    __getattr__ = lazy.import_on_first_use(__name__, {"drawing.pictures": ["draw", "to_dot"], "onnx": []})
