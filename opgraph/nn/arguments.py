"""Paddle's ways of spelling sizes, padding and layouts."""

import operator
from collections.abc import Sequence
from typing import Any

from opgraph.errors import InvalidAttributeError

Size = int | Sequence[int]
Padding = str | int | Sequence[int] | Sequence[Sequence[int]]


def per_axis(name: str, value: Any, rank: int, absent: int | None = None) -> tuple[int, ...]:
    """One integer for all axes, or one for each. `absent` stands in for None where that is allowed."""
    items = [value] * rank if not hasattr(value, "__len__") else list(value)
    try:
        if len(items) == rank:
            return tuple(absent if item is None and absent is not None else operator.index(item) for item in items)
    except TypeError:
        pass
    raise InvalidAttributeError(f"{name} must be an integer or {rank} of them, found {value!r}")


def is_channels_last(data_format: str, rank: int) -> bool:
    spatial = ("L", "HW", "DHW")[rank - 1]
    if data_format not in (f"NC{spatial}", f"N{spatial}C"):
        raise InvalidAttributeError(f"data_format must be 'NC{spatial}' or 'N{spatial}C', found {data_format!r}")
    return data_format.endswith("C")


def pad_attributes(padding: Any, rank: int, channels_last: bool, ceil_mode: bool = False) -> dict[str, object]:
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise InvalidAttributeError(f"padding must be 'SAME', 'VALID' or numbers, found {padding!r}")
        if padding.upper() == "VALID" and ceil_mode:
            raise InvalidAttributeError("ceil_mode must be False when padding is 'VALID'")
        return {"auto_pad": "same_upper" if padding.upper() == "SAME" else "valid"}
    items = list(padding) if hasattr(padding, "__len__") else [padding] * rank
    if len(items) == rank + 2 and all(hasattr(item, "__len__") for item in items):
        pairs = [per_axis("each pair in padding", item, 2) for item in items]
        if any((*pairs.pop(-1 if channels_last else 1), *pairs.pop(0))):
            raise InvalidAttributeError(f"padding must be 0 on the batch and channel axes, found {padding!r}")
        items = [pad for pair in pairs for pad in pair]
    if len(items) not in (rank, 2 * rank):
        raise InvalidAttributeError(
            f"padding must have {rank} or {2 * rank} numbers, or {rank + 2} pairs; found {padding!r}"
        )
    pads = per_axis("padding", items, len(items))
    if len(pads) == rank:
        return {"pads_begin": pads, "pads_end": pads}
    return {"pads_begin": pads[::2], "pads_end": pads[1::2]}
