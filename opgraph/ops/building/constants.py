"""Constants for the inputs that ops take as lists of integers."""

import numpy as np
from numpy.typing import ArrayLike

from opgraph.graph import Value, constant


def int64_constant(values: ArrayLike) -> Value:
    return constant(np.array(values, np.int64))
