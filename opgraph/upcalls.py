"""The few things that the graph layer asks of higher ones. The package fills them in, so imports go downward."""

from collections.abc import Callable
from typing import Any, ClassVar


class Upcalls:
    operation: ClassVar[Callable[[str], Callable[..., Any]]]  # what builds the nodes for `+` and its like, by name
    size_builder: ClassVar[Callable[[int], Any]]  # what builds the nodes for dims, at an opset
    picture: ClassVar[Callable[[object], str | None]]  # a graph as SVG, for a notebook
