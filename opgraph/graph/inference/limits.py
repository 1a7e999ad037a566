"""Decides which sizes inference may assume to be small. See "Assumptions" in docs/limits.md.

A size that passes through float32 or int32, as in a Resize by 0.5, keeps its exact formula only below some limit. When
types are inferred for a *report*, every size is assumed to be below it, since the assumption is recorded and can be
checked. Nothing checks the inputs of a rewritten model, so for a *rewrite* that is assumed only of *sides*: the height,
width and depth of an image or a volume. The length of a signal, by contrast, may really be so large.
"""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Sequence

from opgraph.dims import Dim
from opgraph.dims.magnitude import SizeLimits
from opgraph.types import ValueType
from opgraph.types.value_types import inner_tensor_type

_COLOR_CHANNELS = 3
_MIN_IMAGE_RANK = 3
_MIN_FIXED_SIDE = 8  # Beside a shorter fixed axis, a symbolic one is more likely to be the length of a signal.

# While a model is being rewritten, this holds the names of its sides. Otherwise it is None.
_rewrite_sides = contextvars.ContextVar[frozenset[str] | None]("rewrite_sides", default=None)


@contextlib.contextmanager
def use_rewrite_limits(sides: frozenset[str]) -> Iterator[None]:
    """Within this block, infer types for a rewrite rather than for a report.

    `sides` has the names of the symbols that are sides, for nodes that belong to no graph. A graph finds its own.
    """
    token = _rewrite_sides.set(sides)
    try:
        yield
    finally:
        _rewrite_sides.reset(token)


def is_rewriting() -> bool:
    """Return whether the caller is within `use_rewrite_limits`."""
    return _rewrite_sides.get() is not None


def current_limits() -> SizeLimits:
    """Return the limits for an inference that starts here, before it has seen any inputs."""
    sides = _rewrite_sides.get()
    return SizeLimits() if sides is None else SizeLimits(for_rewrite=True, sides=sides)


def image_sides(inputs: Iterable[ValueType]) -> frozenset[str]:
    """Return the names of the symbols that are sides of images or volumes, judging by the types of a model's inputs.

    Example:
        >>> sorted(image_sides([og.TensorType("float32", ["N", 3, "H", "W"])]))
        ['H', 'W']
    """
    sides: set[str] = set()
    lengths: set[str] = set()
    for input_type in inputs:
        dims = inner_tensor_type(input_type).known_dims or ()
        if len(dims) < _MIN_IMAGE_RANK:
            for dim in dims:
                lengths.update(dim.symbols)
        else:
            for dim in _spatial_dims(dims):
                sides.update(dim.symbols)
    # An attention mask has the shape of an image, but its sizes are also those of the tokens, which have a lower rank.
    return frozenset(sides - lengths)


def _spatial_dims(dims: Sequence[Dim]) -> Sequence[Dim]:
    """Return the spatial dims of an input if it is plainly an image or a volume, and otherwise none.

    Exporters often give audio rank 4, as in `[N, 1, 1, L]`, and a decoder's cache has that rank too. So an input
    needs two symbolic spatial dims, or else three channels and no short fixed side.
    """
    if len(dims) == 3 and dims[0].value == _COLOR_CHANNELS:  # One colour image without a batch axis.
        return dims[1:] if all(dim.value is None for dim in dims[1:]) else ()
    if len(dims) not in (4, 5):
        return ()
    # The channels are on axis 1 or on the last axis, and are taken to be fixed. A symbolic dim has the value None.
    second_size, last_size = dims[1].value, dims[-1].value
    if second_size is None:
        has_channels_last = last_size is not None  # As in [N, H, W, 4].
    else:
        has_channels_last = last_size == _COLOR_CHANNELS and second_size >= _MIN_FIXED_SIDE  # As in [N, 224, W, 3].
    channels, spatial = (last_size, dims[1:-1]) if has_channels_last else (second_size, dims[2:])
    fixed_sides = [dim.value for dim in spatial if dim.value is not None]
    symbolic_count = len(spatial) - len(fixed_sides)
    if symbolic_count >= 2 or (channels == _COLOR_CHANNELS and min(fixed_sides) >= _MIN_FIXED_SIDE):
        return spatial
    return ()
