"""ONNX's names for the attributes that we call otherwise."""

import operator
from collections.abc import Sequence
from functools import lru_cache

from opgraph.errors import InvalidAttributeError
from opgraph.graph import Op
from opgraph.graph.attributes import AttributeAlias
from opgraph.graph.window import PadType, RoundingType, Window


def alias_for(field: str, annotation: str = "int") -> AttributeAlias:
    return AttributeAlias(annotation, lambda value: {field: value})


def flag_alias_for(field: str, off: object, on: object) -> AttributeAlias:
    return AttributeAlias("int", lambda value: {field: on if operator.index(value) else off})


def _halves(pads: Sequence[int]) -> dict[str, object]:
    if len(pads) % 2:
        raise InvalidAttributeError(f"pads must have two values for each spatial axis, found {list(pads)}")
    return {"pads_begin": pads[: len(pads) // 2], "pads_end": pads[len(pads) // 2 :]}


PADS_ALIASES = {"pads": AttributeAlias("Sequence[int]", _halves)}
KERNEL_ALIASES = {"kernel_shape": alias_for("kernel", "Sequence[int]"), **PADS_ALIASES}
POOL_ALIASES = {
    **KERNEL_ALIASES,
    "ceil_mode": flag_alias_for("rounding_type", RoundingType.FLOOR, RoundingType.CEIL_TORCH),
}


# The base of the ops that slide a window.


_shared = lru_cache(1024)(Window)


class Windowed(Op):
    """The attributes that poolings and convolutions share."""

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads_begin: tuple[int, ...] = ()
    pads_end: tuple[int, ...] = ()
    auto_pad: PadType = PadType.EXPLICIT

    def window_for(self, kernel: Sequence[int], rounding: RoundingType = RoundingType.FLOOR) -> Window:
        return _shared(
            tuple(kernel), self.strides, self.dilations, self.pads_begin, self.pads_end, self.auto_pad, rounding
        )


def check_choice(op: Op, name: str, *choices: object) -> None:
    if (value := getattr(op, name)) not in choices:
        raise InvalidAttributeError(f"{name} must be one of {', '.join(map(repr, choices))}, found {value!r}")


def check_positive(op: Op, *names: str) -> None:
    for name in names:
        if (value := getattr(op, name)) is not None and not value > 0:
            raise InvalidAttributeError(f"{name} must be positive, found {value}")
