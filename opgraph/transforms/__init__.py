"""Changes which input sizes a model accepts: gives it a batch axis, or pads inside it."""

from opgraph.transforms.batch.driver import make_batched
from opgraph.transforms.pad.padding import Padding, accept_any_size
from opgraph.transforms.tile.plan import Tile, Tiling
from opgraph.transforms.tile.planner import tiling

__all__ = ["Padding", "Tile", "Tiling", "accept_any_size", "make_batched", "tiling"]
