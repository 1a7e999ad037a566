"""Which sizes inference may assume to be small. See "Assumptions" in docs/limits.md."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Sequence

from opgraph.dims import Dim
from opgraph.dims.magnitude import SizeLimits
from opgraph.types import ValueType
from opgraph.types.value_types import inner_tensor_type

_LEAST_FIXED_SIDE = 8  # beside a shorter fixed axis, a symbolic one is more likely the length of a signal

# While a model is being rewritten, the names of its sides; otherwise None.
_rewritten_sides = contextvars.ContextVar[frozenset[str] | None]("rewritten_sides", default=None)


@contextlib.contextmanager
def use_rewrite_limits(sides: frozenset[str]) -> Iterator[None]:
    """Infer for a rewrite within this block. `sides` serves nodes that belong to no graph; a graph finds its own."""
    token = _rewritten_sides.set(sides)
    try:
        yield
    finally:
        _rewritten_sides.reset(token)


def is_rewriting() -> bool:
    return _rewritten_sides.get() is not None


def current_limits() -> SizeLimits:
    """The limits for an inference that starts now, before it has seen any inputs."""
    sides = _rewritten_sides.get()
    return SizeLimits() if sides is None else SizeLimits(True, sides)


def image_sides(inputs: Iterable[ValueType]) -> frozenset[str]:
    """The names of the symbols that are sides of images or volumes, judging by the shapes of a model's inputs."""
    sides: set[str] = set()
    lengths: set[str] = set()
    for kind in inputs:
        dims = inner_tensor_type(kind).known_dims or ()
        names = lengths if len(dims) < 3 else sides
        for dim in dims if len(dims) < 3 else _spatial_dims(dims):
            names.update(dim.symbols)
    # An attention mask has the shape of an image, but its sizes are also those of the tokens.
    return frozenset(sides - lengths)


def _spatial_dims(dims: Sequence[Dim]) -> Sequence[Dim]:
    """The spatial dims of an input, or none unless it is plainly an image or a volume.

    Exporters often give audio rank 4, as in `[N, 1, 1, L]`, and a decoder's cache has that rank too. So an input
    needs two symbolic spatial dims, or else three colours and no short fixed side.
    """
    if len(dims) == 3 and dims[0].value == 3:  # one colour image without a batch axis
        return dims[1:] if all(dim.value is None for dim in dims[1:]) else ()
    if len(dims) not in (4, 5):
        return ()
    first, last = dims[1].value, dims[-1].value
    has_channels_last = last is not None and (first is None or (last == 3 and first >= _LEAST_FIXED_SIDE))
    channels, spatial = (last, dims[1:-1]) if has_channels_last else (first, dims[2:])
    fixed = [dim.value for dim in spatial if dim.value is not None]
    if len(spatial) - len(fixed) >= 2 or (channels == 3 and min(fixed) >= _LEAST_FIXED_SIDE):
        return spatial
    return ()
