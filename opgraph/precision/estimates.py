"""What is known of the numbers in a tensor, at the largest sizes that the model accepts.

Ordinary data is taken to have a magnitude of 1, since its true range is a matter for measurement. An estimate says how
far sizes and constants move a tensor away from that. A size without a bound counts as `UNBOUNDED`, so for `x: [T, 4]`:

    total = ReduceSum(x, axes=[0])      a magnitude of 2**32, which comes from a sum
    count = Cast(Shape(x)[0])           a magnitude of 2**32, which comes from a size
    mean = total / count                a magnitude of 1: ordinary data again
"""

import enum
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from opgraph.dims import Dim
from opgraph.graph import Value
from opgraph.graph.value import type_or_none
from opgraph.types import Array, TensorType
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type

FLOAT16_MAX = 65504.0
FLOAT16_MIN_NORMAL = 2.0**-14
"""Below this, float16 has ever fewer digits."""
MAX_EXACT_INTEGER = 2048
"""Up to here, float16 holds every whole number."""
MAX_PHASE = 16
"""Up to here, float16 rounds by less than 0.004, which an angle or the argument of a Softmax can bear."""
MAX_TERMS = 4096
"""A sum of this many terms fits float16 if their mean is below 16."""
MIN_PROBABILITY = 2.0**-17
"""Down to here, float16 rounds by less than 0.4%."""
UNBOUNDED = 2.0**32
"""What a size without an upper bound counts as."""

_LEAST_MASK = 1e4  # The least magnitude that models use for "minus infinity". Steps of float16 are 8 wide there.
_LEAST_TABLE = 256  # A table with larger entries may hold positions.
_MAX_EPSILON = 1e-2
_MAX_MAGNITUDE = 1e100  # This keeps products of magnitudes finite.


class Source(enum.IntEnum):
    """What a tensor is computed from. Each member includes those before it."""

    CONSTANTS = 0
    SIZES = 1
    """Sizes, and integer inputs."""
    INPUTS = 2
    """Float inputs and table lookups, before any layer of the network."""
    LAYERS = 3


class Origin(enum.IntEnum):
    """Why a tensor's magnitude may not be ordinary. Where two are equally strong, the later member is reported."""

    NONE = 0
    PROBABILITIES = 1
    """The elements add up to 1, as after a Softmax."""
    SCALED = 2
    """Data has been multiplied or divided by a size or a position."""
    SUM = 3
    CONSTANT = 4
    POSITION = 5
    """Sizes, positions or counts, of which every digit matters."""
    INTEGER_INPUT = 6
    """An input that may hold a mask or positions. Its magnitude is not known, and counts as 1."""


class Estimate(NamedTuple):
    """What is known of one tensor's elements. The defaults describe ordinary data.

    Attributes:
        source: What the tensor is computed from.
        magnitude: The estimate of its largest element.
        origin: What that magnitude is due to.
        is_tentative: Whether the magnitude is only a possibility that many models never reach. A product with a
            `[T, T]` matrix may add up `T` rows, for example, but more often it selects one.
        is_exact: Whether the elements are whole numbers that float16 holds exactly.
        epsilon: The magnitude that the tensor has when the data is all zeros, if an epsilon has gone into it. That is
            1e-12 for `x + 1e-12`, and 1e6 for `1 / sqrt(x + 1e-12)`.
    """

    source: Source = Source.LAYERS
    magnitude: float = 1.0
    origin: Origin = Origin.NONE
    is_tentative: bool = False
    is_exact: bool = False
    epsilon: float | None = None

    @property
    def is_large(self) -> bool:
        """Whether float16 may overflow, or lose digits that matter."""
        if self.origin is Origin.POSITION:
            return self.magnitude > MAX_PHASE and not self.is_exact
        return self.origin is not Origin.NONE and self.magnitude > MAX_TERMS

    @property
    def is_small(self) -> bool:
        """Whether float16 may underflow."""
        limit = FLOAT16_MIN_NORMAL if self.origin is Origin.CONSTANT else MIN_PROBABILITY
        return self.origin is not Origin.NONE and 0 < self.magnitude < limit

    @property
    def needs_float32(self) -> bool:
        """Whether the tensor must be float32, whatever is done with it."""
        return (self.is_large or self.is_small) and not self.is_tentative

    @property
    def has_extreme_epsilon(self) -> bool:
        """Whether float16 would lose the effect of an epsilon on this tensor."""
        return self.epsilon is not None and not FLOAT16_MIN_NORMAL <= self.epsilon <= FLOAT16_MAX

    def normalized(self) -> "Estimate":
        """Return the estimate with its fields made consistent, after a rule has changed the magnitude."""
        magnitude, origin, is_tentative = min(self.magnitude, _MAX_MAGNITUDE), self.origin, self.is_tentative
        is_data = self.source >= Source.INPUTS
        if origin is Origin.CONSTANT or (origin is Origin.NONE and not is_data):
            is_extreme = magnitude >= _LEAST_MASK or 0 < magnitude < FLOAT16_MIN_NORMAL
            origin = Origin.CONSTANT if is_extreme else Origin.NONE
            # A small factor may just scale large data down, and a mask that fits float16 matters only in a Softmax.
            is_lost = magnitude > FLOAT16_MAX or (magnitude < 1 and not is_data)
            is_tentative = is_extreme and not is_lost
        elif is_data and origin is not Origin.INTEGER_INPUT and 0.5 <= magnitude <= 2:
            origin, is_tentative = Origin.NONE, False
        if origin is Origin.NONE and is_data and not self.is_exact:
            magnitude = 1.0
        is_exact = self.is_exact and magnitude <= MAX_EXACT_INTEGER
        return Estimate(self.source, magnitude, origin, is_tentative, is_exact, self.epsilon)


ORDINARY = Estimate()


def strongest(estimates: Iterable[Estimate]) -> Estimate:
    """Return the estimate whose origin a result that is computed from all of these should take over."""

    def strength(x: Estimate) -> tuple[bool, bool, bool, Origin]:
        return x.needs_float32 and x.is_large, x.is_large, x.origin is not Origin.CONSTANT and bool(x.origin), x.origin

    return max(estimates, key=strength, default=ORDINARY)


def estimate_constant(array: Array) -> Estimate:
    """Return the estimate for known numbers. Infinities are ignored, as float16 has them too."""
    if array.size == 0:
        return Estimate(Source.CONSTANTS, 0, is_exact=True)
    if array.dtype.kind not in "biuf":
        return Estimate(Source.CONSTANTS)
    magnitude = max(float(array.max()), -float(array.min()))
    if not math.isfinite(magnitude):
        array = array[np.isfinite(array)]
        magnitude = float(np.abs(array).max(initial=0))
    is_whole = all(np.array_equal(part, np.round(part)) for part in (array.flat[:64], array)) if array.size else True
    is_exact = is_whole and magnitude <= MAX_EXACT_INTEGER
    if array.size > MAX_PHASE and _LEAST_TABLE < magnitude < UNBOUNDED and len(np.unique(array)) > MAX_PHASE:
        return Estimate(Source.CONSTANTS, magnitude, Origin.POSITION, not is_whole, is_exact)
    epsilon = None
    if 0 < magnitude < _MAX_EPSILON:
        epsilon = magnitude
    elif array.size == 1 and 0 < abs(1 - magnitude) < 2.0**-11:
        epsilon = min(abs(1 - magnitude), FLOAT16_MIN_NORMAL / 2)  # This is `1 - epsilon`, which float16 rounds to 1.
    return Estimate(Source.CONSTANTS, magnitude, is_exact=is_exact, epsilon=epsilon).normalized()


# Sizes.


def tensor_type_of(value: Value) -> TensorType:
    """Return a value's tensor type with the tightest bounds on its dims, or an unknown type if inference fails."""
    value_type = type_or_none(value)
    return UNKNOWN_TYPE if value_type is None else inner_tensor_type(value_type)


def largest(dim: Dim) -> float:
    """Return the largest magnitude of a dim. Each symbol without a bound counts as `UNBOUNDED`."""
    lower, upper = dim.bounds
    if lower is not None and upper is not None and max(upper, -lower) < UNBOUNDED:
        return float(max(upper, -lower))
    sizes = {symbol.name: int(min(symbol.upper, UNBOUNDED)) for symbol in dim.variables}
    found = abs(dim.evaluate(sizes) or 0)
    return min(float(found), _MAX_MAGNITUDE) if found > MAX_TERMS else UNBOUNDED  # In `N - M`, the two would cancel.


def lengths_of(value: Value) -> list[float]:
    """Return the largest length of each axis. A tensor of unknown rank counts as one long axis."""
    dims = tensor_type_of(value).known_dims
    return [UNBOUNDED] if dims is None else [largest(dim) for dim in dims]


def is_pairwise(value: Value) -> bool:
    """Return whether a tensor relates each position of a sequence to each of another, as attention's scores do.

    It then has two axes, besides the batch, that are long or symbolic. Memory keeps those far shorter than a single
    axis may be.
    """
    dims = tensor_type_of(value).known_dims
    if dims is None:
        return False
    axes = [axis for axis, dim in enumerate(dims) if dim.value is None or dim.value > MAX_TERMS]
    if len(axes) == 2 and axes[0] == 0:  # The first axis is the batch, unless it is tied to the other.
        first, second = dims[0], dims[axes[1]]
        return bool(first.symbols & second.symbols) or (first.value is not None and first == second)
    return len(axes) >= 2
