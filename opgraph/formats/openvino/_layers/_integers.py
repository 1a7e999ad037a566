"""OpenVINO computes some layers on integers in float32, and then rounds and saturates the result."""

import numpy as np

from .... import ops
from ....graph import Value
from ....ops import finite_range
from ....types import ElementType


def rounded_to(x: Value, dtype: ElementType) -> Value:
    """Float32 values as the nearest integers that a type holds."""
    least, most = map(int, finite_range(dtype.numpy))
    highest = np.float32(most)
    if int(highest) > most:
        highest = np.nextafter(highest, np.float32(0))
    return ops.Clip()(ops.Round()(x), float(least), float(highest)).astype(dtype)
