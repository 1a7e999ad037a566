"""Rounds constant tensors to float16."""

import numpy as np

from opgraph.precision.estimates import FLOAT16_MAX
from opgraph.types import Tensor

_MAX_SMALL_SIZE = 1024


def is_large(tensor: Tensor) -> bool:
    """Return whether a constant matters to the size of the file, and so must not be stored in both types."""
    return tensor.size > _MAX_SMALL_SIZE


def rounded_to_float16(tensor: Tensor) -> Tensor:
    """Return a float32 tensor in float16. It is read piece by piece, so its float32 data never has to be in memory.

    A finite number stays finite: one that is out of range becomes the largest float16 of its sign. So the lowest
    float32, which masks and bounds use, becomes the lowest float16, and its product with 0 is still 0.
    """
    result = np.empty(tensor.size, np.float16)
    start = 0
    for chunk in tensor.read_chunks():
        part = result[start : start + chunk.size]
        with np.errstate(all="ignore"):
            part[:] = chunk
        overflows = np.abs(chunk) > FLOAT16_MAX
        if overflows.any():
            overflows &= np.isfinite(chunk)
            part[overflows] = np.copysign(FLOAT16_MAX, chunk[overflows])
        start += chunk.size
    return Tensor.sharing(result.reshape(tensor.shape))
