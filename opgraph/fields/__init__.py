"""What part of the inputs an output depends on, and running a model in tiles."""

from ._field import AxisField, ReceptiveField, receptive_field
from ._plan import Tile, Tiling
from ._planning import tiling

__all__ = ["AxisField", "ReceptiveField", "Tile", "Tiling", "receptive_field", "tiling"]
