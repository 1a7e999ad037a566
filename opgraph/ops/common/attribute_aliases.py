"""ONNX's names for the attributes that we call otherwise."""

import operator
from collections.abc import Sequence

from opgraph.errors import InvalidAttributeError
from opgraph.graph.attributes import AttributeAlias
from opgraph.graph.window import RoundingType


def renamed(field: str, annotation: str = "int") -> AttributeAlias:
    return AttributeAlias(annotation, lambda value: {field: value})


def flag(field: str, off: object, on: object) -> AttributeAlias:
    return AttributeAlias("int", lambda value: {field: on if operator.index(value) else off})


def _halves(pads: Sequence[int]) -> dict[str, object]:
    if len(pads) % 2:
        raise InvalidAttributeError(f"pads must have two values for each spatial axis, found {list(pads)}")
    return {"pads_begin": pads[: len(pads) // 2], "pads_end": pads[len(pads) // 2 :]}


PADS = {"pads": AttributeAlias("Sequence[int]", _halves)}
KERNEL = {"kernel_shape": renamed("kernel", "Sequence[int]"), **PADS}
POOL = {**KERNEL, "ceil_mode": flag("rounding_type", RoundingType.FLOOR, RoundingType.CEIL_TORCH)}
