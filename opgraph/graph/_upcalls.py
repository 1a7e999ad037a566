"""The few things that this layer asks of higher ones. The package fills them in, so imports still go downward."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ..types import ElementType


class Upcalls:
    operation: ClassVar[Callable[[str], Callable[..., Any]]]  # what builds the nodes for `+` and its like, by name
    size_builder: ClassVar[Callable[[int], Any]]  # what builds the nodes for dims, at an opset
    picture: ClassVar[Callable[[object], str | None]]  # a graph as SVG, for a notebook
    onnx_has: ClassVar[Callable[[Any, int, ElementType | None], bool]]  # whether an opset has an op
    onnx_dtype: ClassVar[Callable[[int], ElementType]]  # the element type that has a number in ONNX
    onnx_inputs: ClassVar[Callable[[type], Sequence[str]]]  # ONNX's names for the inputs of an op class
    onnx_definition: ClassVar[Callable[[Any, tuple[bool, ...], int], Any]]  # an op as the `onnx` package defines it
