"""The few things that this layer asks of higher ones. The package fills them in, so imports still go downward."""

from collections.abc import Callable
from typing import ClassVar

from ..types import ElementType
from ._op import Op


class Upcalls:
    operator: ClassVar[Callable[[str], Op]]  # the op behind `+` and its like, by name
    picture: ClassVar[Callable[[object], str | None]]  # a graph as SVG, for a notebook
    onnx_has: ClassVar[Callable[[Op, int, ElementType | None], bool]]  # whether an opset has an op
