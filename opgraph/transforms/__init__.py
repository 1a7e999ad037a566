"""Transforms that change which input sizes a model can be run at.

A pass keeps a model's interface. These transforms work on the interface itself, and each has a subpackage:

- `batch`: `make_batched` gives a model a batch axis.
- `pad`: `accept_any_size` pads the inputs and crops the outputs inside the model.
- `static`: `make_static` gives every tensor a fixed shape, and masks the padding of smaller inputs.
- `stream`: `make_streaming` turns a model of whole recordings into one step, which takes a chunk and its state.
- `tile`: `tiling` plans how to run a large input in overlapping tiles, without changing the model.

All five rest on `Op.axis_links`, by which an op says how the axes of its outputs depend on those of its inputs. Where
a transform cannot show that its result is right, it raises an `AdaptationError` and leaves the graph as it was.
`common`, `symbols` and `cutting` hold the helpers that they share.
"""

from opgraph.transforms.batch.driver import make_batched
from opgraph.transforms.pad.padding import Padding, accept_any_size
from opgraph.transforms.static.driver import make_static
from opgraph.transforms.static.overhead import Overhead
from opgraph.transforms.static.report import StaticShapes
from opgraph.transforms.stream.driver import make_streaming
from opgraph.transforms.stream.interface import StreamedTensor
from opgraph.transforms.stream.report import Stream
from opgraph.transforms.stream.runner import StreamRunner
from opgraph.transforms.tile.plan import Tile, Tiling
from opgraph.transforms.tile.planner import tiling

__all__ = [
    "Overhead",
    "Padding",
    "StaticShapes",
    "Stream",
    "StreamRunner",
    "StreamedTensor",
    "Tile",
    "Tiling",
    "accept_any_size",
    "make_batched",
    "make_static",
    "make_streaming",
    "tiling",
]
