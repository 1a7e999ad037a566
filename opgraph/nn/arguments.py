"""Translates the arguments of Paddle's layers, which come in several forms, into the attributes of ops.

Throughout, `rank` is the number of spatial axes. A bad argument raises `InvalidAttributeError`.
"""

import operator
from collections.abc import Sequence
from typing import Any

from opgraph.errors import InvalidAttributeError

Size = int | Sequence[int]
"""One integer for all the spatial axes, or one for each."""
Padding = str | int | Sequence[int] | Sequence[Sequence[int]]
"""Any of the forms that `pad_attributes` takes."""

_SPATIAL_LETTERS = {1: "L", 2: "HW", 3: "DHW"}


def _is_sequence(value: object) -> bool:
    return hasattr(value, "__len__")  # Unlike a test for `Sequence`, this accepts numpy arrays too.


def expand_per_axis(name: str, value: Any, rank: int, none_as: int | None = None) -> tuple[int, ...]:
    """Return one integer for each axis, from an argument that is one integer or a list of them.

    Args:
        name: The argument's name, for the error message.
        value: The argument.
        rank: The number of axes.
        none_as: The integer that None stands for. Without it, None is an error.
    """
    items = list(value) if _is_sequence(value) else [value] * rank
    if none_as is not None:
        items = [none_as if item is None else item for item in items]
    try:
        if len(items) == rank:
            return tuple(map(operator.index, items))
    except TypeError:
        pass  # An item is no integer, which gets the same message as a wrong length.
    raise InvalidAttributeError(f"{name} must be an integer or {rank} of them, found {value!r}")


def is_channels_last(data_format: str, rank: int) -> bool:
    """Return True for a layout such as `"NHWC"`, and False for one such as `"NCHW"`."""
    spatial = _SPATIAL_LETTERS[rank]
    if data_format not in (f"NC{spatial}", f"N{spatial}C"):
        raise InvalidAttributeError(f"data_format must be 'NC{spatial}' or 'N{spatial}C', found {data_format!r}")
    return data_format.endswith("C")


def pad_attributes(padding: Any, rank: int, channels_last: bool, ceil_mode: bool = False) -> dict[str, object]:
    """Return the op's `auto_pad`, or its `pads_begin` and `pads_end`, for a layer's `padding`.

    For two spatial axes, the forms are:

        "SAME" or "VALID"                                 in upper or lower case
        1                                                 the same on every side
        [vertical, horizontal]                            the same on both sides of each axis
        [top, bottom, left, right]                        before and after each axis in turn
        [[0, 0], [0, 0], [top, bottom], [left, right]]    a pair for every axis of the input, in its layout
    """
    if isinstance(padding, str):
        mode = padding.upper()
        if mode not in ("SAME", "VALID"):
            raise InvalidAttributeError(f"padding must be 'SAME', 'VALID' or numbers, found {padding!r}")
        if mode == "VALID" and ceil_mode:
            raise InvalidAttributeError("ceil_mode must be False when padding is 'VALID'")
        return {"auto_pad": "same_upper" if mode == "SAME" else "valid"}

    items = list(padding) if _is_sequence(padding) else [padding] * rank
    if len(items) == rank + 2 and all(map(_is_sequence, items)):
        batch_pair, *pairs = (expand_per_axis("each pair in padding", item, 2) for item in items)
        channel_pair = pairs.pop(-1 if channels_last else 0)
        if any(batch_pair) or any(channel_pair):
            raise InvalidAttributeError(f"padding must be 0 on the batch and channel axes, found {padding!r}")
        items = [pad for pair in pairs for pad in pair]
    if len(items) not in (rank, 2 * rank):
        raise InvalidAttributeError(
            f"padding must have {rank} or {2 * rank} numbers, or {rank + 2} pairs; found {padding!r}"
        )
    pads = expand_per_axis("padding", items, len(items))
    if len(pads) == rank:
        return {"pads_begin": pads, "pads_end": pads}
    return {"pads_begin": pads[::2], "pads_end": pads[1::2]}
