"""What ops share in the way of attributes: checks, aliases, and the attributes of a sliding window.

An *alias* is a further keyword that an op's constructor takes. Some ops name their attributes as OpenVINO does, and
list ONNX's names in `attribute_aliases`. So `MaxPool(kernel_shape=[3], pads=[0, 1])` is the same op as
`MaxPool(kernel=[3], pads_begin=[0], pads_end=[1])`.
"""

import operator
from collections.abc import Sequence
from functools import lru_cache

from opgraph.errors import InvalidAttributeError
from opgraph.graph import Op
from opgraph.graph.attributes import AttributeAlias
from opgraph.graph.window import PadType, RoundingType, Window

# Checks for `Op.validate`.


def check_choice(op: Op, name: str, *choices: object) -> None:
    """Raise `InvalidAttributeError` unless the op's attribute of this name is one of the choices."""
    value = getattr(op, name)
    if value not in choices:
        raise InvalidAttributeError(f"{name} must be one of {', '.join(map(repr, choices))}, found {value!r}")


def check_positive(op: Op, *names: str) -> None:
    """Raise `InvalidAttributeError` unless each of these attributes of the op is positive or None."""
    for name in names:
        value = getattr(op, name)
        if value is not None and not value > 0:  # Unlike `value <= 0`, this catches NaN.
            raise InvalidAttributeError(f"{name} must be positive, found {value}")


# Aliases.


def alias_for(field: str, annotation: str = "int") -> AttributeAlias:
    """Return an alias that is only another name for a field. `annotation` is the type that signatures show for it."""
    return AttributeAlias(annotation, lambda value: {field: value})


def flag_alias_for(field: str, off: object, on: object) -> AttributeAlias:
    """Return an alias for one of ONNX's integer flags. A 0 sets the field to `off`, and any other integer to `on`."""
    return AttributeAlias("int", lambda value: {field: on if operator.index(value) else off})


def _split_pads(pads: Sequence[int]) -> dict[str, object]:
    """Return the two fields for ONNX's `pads`, which lists the pads before all axes and then those after them."""
    if len(pads) % 2:
        raise InvalidAttributeError(f"pads must have two values for each spatial axis, found {list(pads)}")
    rank = len(pads) // 2
    return {"pads_begin": pads[:rank], "pads_end": pads[rank:]}


PADS_ALIASES = {"pads": AttributeAlias("Sequence[int]", _split_pads)}
"""The `attribute_aliases` of an op that has `pads_begin` and `pads_end`."""

KERNEL_ALIASES = {"kernel_shape": alias_for("kernel", "Sequence[int]"), **PADS_ALIASES}
"""The `attribute_aliases` of an op that has a `kernel` as well."""

POOL_ALIASES = {
    **KERNEL_ALIASES,
    # As in PyTorch, ONNX's `ceil_mode` drops a last window that would start in the end padding.
    "ceil_mode": flag_alias_for("rounding_type", RoundingType.FLOOR, RoundingType.CEIL_TORCH),
}
"""The `attribute_aliases` of a pooling, which also has a `rounding_type`."""


# Sliding windows.

# A model has many nodes but few distinct windows, so each is made and checked only once.
_cached_window = lru_cache(1024)(Window)


class Windowed(Op):
    """The base class of the ops that slide a window over the spatial axes, such as poolings and convolutions.

    Each tuple has one entry for each spatial axis. An empty one stands for the default on every axis.

    Attributes:
        strides: The distance from one position of the window to the next. The default is 1.
        dilations: The distance between the elements that one window reads. The default is 1.
        pads_begin: The padding before each axis. The default is 0.
        pads_end: The padding after each axis. The default is 0.
        auto_pad: Whether the pads are the ones above, or follow from the input's size.
    """

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads_begin: tuple[int, ...] = ()
    pads_end: tuple[int, ...] = ()
    auto_pad: PadType = PadType.EXPLICIT

    def window_for(self, kernel: Sequence[int], rounding: RoundingType = RoundingType.FLOOR) -> Window:
        """Return the `Window` that has this op's strides, dilations and pads, and a kernel of the given sizes.

        The kernel is an argument because a convolution may learn it only from the shape of its weights.
        """
        return _cached_window(
            tuple(kernel), self.strides, self.dilations, self.pads_begin, self.pads_end, self.auto_pad, rounding
        )
