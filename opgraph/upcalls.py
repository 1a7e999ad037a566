"""The few things that the graph layer asks of higher ones. The package fills them in, so imports go downward."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar


class Upcalls:
    operation: ClassVar[Callable[[str], Callable[..., Any]]]  # what builds the nodes for `+` and its like, by name
    size_builder: ClassVar[Callable[[int], Any]]  # what builds the nodes for dims, at an opset
    picture: ClassVar[Callable[[object], str | None]]  # a graph as SVG, for a notebook
    onnx_has: ClassVar[Callable[[Any, int, str | None], bool]]  # whether an opset has an op
    onnx_dtype: ClassVar[Callable[[int], Any]]  # the element type that has a number in ONNX
    onnx_inputs: ClassVar[Callable[[type], Sequence[str]]]  # ONNX's names for the inputs of an op class
    onnx_definition: ClassVar[Callable[[Any, tuple[bool, ...], int], Any]]  # an op as the `onnx` package defines it
