"""Translates the arguments of Paddle's layers, which come in several forms, into the attributes of ops.

Throughout, `rank` is the number of spatial axes. A bad argument raises `InvalidAttributeError`.
"""

import numbers
import operator
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.arguments import describe
from opgraph.dims import Dim
from opgraph.dims.parser import DimLike
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Operand, Value
from opgraph.types import PartialShape

Size = int | Sequence[int]
"""One integer for all the spatial axes, or one for each."""
Padding = str | int | Sequence[int] | Sequence[Sequence[int]]
"""Any of the forms that `pad_attributes` takes."""
OutputSize = Operand | DimLike
"""Any of the forms that `opgraph.ops.pooling.output_size` describes."""

_SPATIAL_LETTERS = {1: "L", 2: "HW", 3: "DHW"}


def describe_argument(argument: object) -> str:
    """Return a few words for a wrong argument, with its sizes or items, to follow "found" in an error message."""
    if isinstance(argument, np.ndarray):
        return f"an array of shape {list(argument.shape)}"
    if isinstance(argument, Value):
        return f"a value of type {argument.type}"
    if isinstance(argument, list | tuple | Dim):
        return reprlib.repr(argument)
    return f"the shape {argument}" if isinstance(argument, PartialShape) else describe(argument)


def _is_sequence(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence | PartialShape) and not isinstance(value, str | bytes)


def expand_per_axis(name: str, value: Any, rank: int) -> tuple[int, ...]:
    """Return one integer for each axis, from an argument that is one integer or a list of them.

    Args:
        name: The argument's name, for the error message.
        value: The argument.
        rank: The number of axes.
    """
    items = list(value) if _is_sequence(value) else [value] * rank
    integers = _to_integers(items)
    if integers is None or len(integers) != rank:
        expected = f"a fixed integer or {rank} of them, as in {name}=2 or {name}={[2] * rank}"
        raise InvalidAttributeError(f"{name} must be {expected}; found {describe_argument(value)}")
    return integers


def _to_integers(items: Sequence[Any]) -> tuple[int, ...] | None:
    try:
        return tuple(map(operator.index, items))
    except TypeError:
        return None


def check_flag(name: str, value: object) -> bool:
    """Return an argument that must be true or false. Text is refused, since `"false"` would count as true."""
    if not isinstance(value, numbers.Integral | np.bool_ | None):
        raise InvalidAttributeError(f"{name} must be True or False, found {describe_argument(value)}")
    return bool(value)


def check_number(name: str, value: object) -> float:
    """Return an argument that must be a real number."""
    if not isinstance(value, numbers.Real):
        raise InvalidAttributeError(f"{name} must be a number, as in {name}=2; found {describe_argument(value)}")
    return float(value)


def is_channels_last(data_format: str, rank: int) -> bool:
    """Return True for a layout such as `"NHWC"`, and False for one such as `"NCHW"`."""
    spatial = _SPATIAL_LETTERS[rank]
    if not isinstance(data_format, str) or data_format not in (f"NC{spatial}", f"N{spatial}C"):
        raise InvalidAttributeError(
            f"data_format must be 'NC{spatial}' or 'N{spatial}C', found {describe_argument(data_format)}"
        )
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
    if len(items) == rank + 2 and all(_is_sequence(item) and len(item) == 2 for item in items):
        batch_pair, *pairs = items
        channel_pair = pairs.pop(-1 if channels_last else 0)
        if _to_integers([*batch_pair, *channel_pair]) != (0, 0, 0, 0):
            raise InvalidAttributeError(f"padding must be 0 on the batch and channel axes, found {padding!r}")
        items = [pad for pair in pairs for pad in pair]
    pads = _to_integers(items)
    if pads is None or len(pads) not in (rank, 2 * rank):
        expected = f"a fixed integer, as in padding=1, or a list of {rank} or {2 * rank} of them or of {rank + 2} pairs"
        raise InvalidAttributeError(f"padding must be {expected}; found {describe_argument(padding)}")
    if len(pads) == rank:
        return {"pads_begin": pads, "pads_end": pads}
    return {"pads_begin": pads[::2], "pads_end": pads[1::2]}
