"""Constants for the inputs that ops take as integers, such as axes and shapes.

Unlike `opgraph.ops.building.helpers`, this module imports no op, so the modules that define the ops can import it.
"""

import numpy as np
from numpy.typing import ArrayLike

from opgraph.graph import Value, constant


def int64_constant(values: ArrayLike) -> Value:
    """Return an int64 constant of a number or of a list, which may be empty or nested."""
    return constant(np.array(values, np.int64))


def spatial_axes(x: Value) -> Value:
    """Return the constant `[2, 3, ...]`, which lists the spatial axes of a `[batch, channels, *spatial]` tensor."""
    return int64_constant(range(2, len(x.shape)))
