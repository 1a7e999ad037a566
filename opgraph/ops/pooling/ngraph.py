"""nGraph's pooling classes, which `ops.v1`, `ops.v8`, `ops.v14` and `ops.v16` export.

nGraph is the graph library of OpenVINO. There, one mutable object is both the op and the node: its constructor takes
the input, and it has a getter and a setter for each attribute. In opgraph an op is immutable and apart from its node,
so each version of a pooling takes two classes:

- The op, such as `_MaxPoolOpV8`, is a subclass of the built-in `MaxPool` or `AvgPool`. `NGraphPool` makes it behave as
  OpenVINO does in the corners where that differs from ONNX.
- The node, such as `MaxPoolV8`, is a subclass of `Node` with nGraph's interface. A setter gives it a new op.
  If it has only one output, it can also be used as that value.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TypeVar, cast

import attrs

from opgraph.dims import Dim
from opgraph.dims.expr import unwrap_static
from opgraph.dims.parser import DimLike
from opgraph.errors import CallError, InvalidAttributeError
from opgraph.graph import Context, Node
from opgraph.graph.single_output import MultiOutputNode, SingleOutputNode
from opgraph.graph.window import PadType, RoundingType, Window
from opgraph.ops.pooling.sliding import AvgPool, MaxPool, Pool
from opgraph.types import ElementType
from opgraph.types.element_type import DTypeLike

_WINDOW_ATTRIBUTES = ("strides", "pads_begin", "pads_end", "kernel", "rounding_type", "auto_pad")
_Sizes = Sequence[int]
_Size = TypeVar("_Size", Dim, int)


class _RoundedUpSameWindow(Window):
    """A window with SAME padding and ceil rounding as OpenVINO has it: padded as for floor, and then rounded up.

    Where the stride exceeds the kernel, that may add a window which lies past the end of the input. With a size of 3, a
    kernel of 1 and a stride of 3, an ordinary SAME window has one output, and this one has two.
    """

    def overhangs(self) -> list[int]:
        return [stride - 1 if stride > extent else 0 for stride, extent in zip(self.strides, self.extents)]

    def counts(self, sizes: Sequence[_Size]) -> list[_Size]:
        counts = []
        for size, stride, extent in zip(sizes, self.strides, self.extents):
            gap = max(stride - extent, 0)  # This many inputs lie unread between two windows.
            counts.append((size + (gap + stride - 1)) // stride)  # This is `ceil((size + gap) / stride)`.
        return counts

    def pads(self, sizes: Iterable[DimLike]) -> tuple[list[Dim], list[Dim]]:
        """Return the pads of an ordinary SAME window, which the extra window does not change."""
        return Window(self.kernel, self.strides, self.dilations, auto_pad=self.auto_pad).pads(sizes)


class NGraphPool(Pool):
    """The base of the ops behind nGraph's nodes. It follows OpenVINO's rules where they differ from ONNX's."""

    @cached_property
    def window(self) -> Window:
        """The sliding window, with the extra output that OpenVINO may give for SAME padding under ceil rounding."""
        window = self.window_for(self.kernel, self.rounding_type)
        has_gaps = any(stride > extent for stride, extent in zip(window.strides, window.extents))
        if window.is_same and has_gaps and self.rounding_type is RoundingType.CEIL:
            return _RoundedUpSameWindow(**attrs.asdict(window, recurse=False))
        return window

    def _output_sizes(self, ctx: Context, sizes: Sequence[Dim]) -> list[Dim]:
        return self.window.fit(ctx, sizes)  # Unlike ONNX Runtime, OpenVINO checks that the window fits.

    @property
    def name(self) -> str:
        """The op's name in nGraph, which is the same for every version."""
        return "MaxPool" if isinstance(self, MaxPool) else "AvgPool"

    def validate(self) -> None:
        super().validate()
        if self.rounding_type is RoundingType.TRUNCATE:
            raise InvalidAttributeError("nGraph has no rounding_type truncate")
        if self.rounding_type is RoundingType.CEIL_TORCH and self.version < 14:
            raise InvalidAttributeError(f"rounding type ceil_torch needs version 14, found version {self.version}")


# The op of each version. `exposed_attributes` lists what a visitor sees of it; the other fields keep their defaults.


class _MaxPoolOpV1(MaxPool, NGraphPool):
    exposed_attributes = _WINDOW_ATTRIBUTES


class _MaxPoolOpV8(MaxPool, NGraphPool):
    version = 8
    exposed_attributes = (*_WINDOW_ATTRIBUTES, "dilations", "index_element_type", "axis")
    with_indices: bool = True


class _MaxPoolOpV14(_MaxPoolOpV8):
    version = 14


class _AvgPoolOpV1(AvgPool, NGraphPool):
    exposed_attributes: ClassVar[tuple[str, ...]] = (*_WINDOW_ATTRIBUTES, "exclude_pad")

    @property
    def counts_overhang(self) -> bool:
        """Whether the zeros count to the end of the window, where ceil rounding takes it past the pads.

        If OpenVINO counts pads, and there are any, it divides by the size of the whole kernel.
        """
        window = self.window
        is_padded = any((*window.pads_begin, *window.pads_end))
        return not self.exclude_pad and is_padded and self.rounding_type is not RoundingType.FLOOR


class _AvgPoolOpV14(_AvgPoolOpV1):
    version = 14


class _AvgPoolOpV16(_AvgPoolOpV1):
    version = 16
    exposed_attributes = (*_AvgPoolOpV1.exposed_attributes, "dilations")


# The node classes.


class PoolNode(Node):
    """The base of nGraph's pooling nodes, with the getters and setters that all of them have.

    A setter checks little, so that a node may pass through an inconsistent state, such as a kernel of three axes with
    strides for two. The error comes when a type is next read, or from `validate_and_infer_types`.

    A node that is built without `arg` is empty. Fill it with `visit_attributes`, and give it its input with
    `set_arguments`.
    """

    __slots__ = ()
    op_class: ClassVar[type[Pool]]
    """The class of the op that such a node applies."""

    def _initialize_pool(self, arg: object, name: str, **attributes: Any) -> None:
        """Set up the node with an op of `op_class`. Without an input it is lazy, so that nothing is checked yet."""
        inputs = [] if arg is None else [arg]
        super().__init__(self.op_class(**attributes), inputs, name=name, lazy=arg is None)

    if not TYPE_CHECKING:  # A type checker should go on reporting that a node cannot be called.

        def __call__(self, *inputs: object, **named: object) -> NoReturn:
            """Refuse the second call that `ops.MaxPool` takes, and show the call that was meant."""
            name = f"ops.v{self.op.version}.{self.op.name}"
            raise CallError(
                f"{name} makes a node, which takes its input with its attributes and cannot be called; "
                f"write {name}(x, kernel={self.get_kernel() or '...'}, ...)"
            )

    @property
    def _fields(self) -> dict[str, Any]:
        return self.op.field_values()

    def _set(self, **changes: object) -> None:
        """Replace the node's op, which is immutable, by a copy with these attributes changed."""
        self.op = self.op.evolve(**changes)

    def _resolved_pads(self) -> tuple[list[Dim | int], list[Dim | int]]:
        """Return the pads at the beginning and at the end: those that `auto_pad` gives if the input's rank is known."""
        op = cast(Pool, self.op)
        if op.auto_pad is PadType.EXPLICIT or not self.inputs or self.inputs[0].shape.rank is None:
            return list(op.pads_begin), list(op.pads_end)
        begin, end = op.window.pads(self.inputs[0].shape.dims[2:])
        return list(unwrap_static(begin)), list(unwrap_static(end))

    def get_kernel(self) -> list[int]:
        """Return the size of the window along each spatial axis."""
        return list(self._fields["kernel"])

    def set_kernel(self, kernel: _Sizes) -> None:
        """Set the size of the window along each spatial axis."""
        self._set(kernel=kernel)

    def get_strides(self) -> list[int]:
        """Return the distance from one window to the next, along each spatial axis."""
        return list(self._fields["strides"])

    def set_strides(self, strides: _Sizes) -> None:
        """Set the distance from one window to the next, along each spatial axis."""
        self._set(strides=strides)

    def get_pads_begin(self) -> list[Dim | int]:
        """Return the pads before each spatial axis.

        Under `auto_pad` these are the pads that result for the node's input. One that depends on a symbolic size is a
        formula.
        """
        return self._resolved_pads()[0]

    def set_pads_begin(self, pads_begin: _Sizes) -> None:
        """Set the pads before each spatial axis. They apply only while `auto_pad` is `EXPLICIT`."""
        self._set(pads_begin=pads_begin)

    def get_pads_end(self) -> list[Dim | int]:
        """Return the pads after each spatial axis, with `auto_pad` resolved as in `get_pads_begin`."""
        return self._resolved_pads()[1]

    def set_pads_end(self, pads_end: _Sizes) -> None:
        """Set the pads after each spatial axis. They apply only while `auto_pad` is `EXPLICIT`."""
        self._set(pads_end=pads_end)

    set_adding_above = set_pads_end
    """Another name that nGraph has for `set_pads_end`."""

    def get_auto_pad(self) -> PadType:
        """Return the `PadType`, which says how the pads are chosen."""
        return PadType(self._fields["auto_pad"])

    def set_auto_pad(self, auto_pad: PadType | str) -> None:
        """Set how the pads are chosen, as a `PadType` or its name, such as `"same_upper"`."""
        self._set(auto_pad=auto_pad)

    def get_rounding_type(self) -> RoundingType:
        """Return the `RoundingType`, which says whether a last, partial window is kept."""
        return RoundingType(self._fields["rounding_type"])

    def set_rounding_type(self, rounding_type: RoundingType | str) -> None:
        """Set whether a last, partial window is kept, as a `RoundingType` or its name, such as `"ceil"`."""
        self._set(rounding_type=rounding_type)


class _DilatedPoolNode(PoolNode):
    """A pooling node of a version that has dilations."""

    __slots__ = ()

    def get_dilations(self) -> list[int]:
        """Return the distance between the elements that one window reads, along each spatial axis."""
        return list(self._fields["dilations"] or (1,) * len(self._fields["kernel"]))

    def set_dilations(self, dilations: _Sizes) -> None:
        """Set the distance between the elements that one window reads, along each spatial axis."""
        self._set(dilations=dilations)


def _window_attributes(
    strides: _Sizes, begin: _Sizes, end: _Sizes, kernel: _Sizes, rounding: RoundingType | str, auto_pad: PadType | str
) -> dict[str, object]:
    """Return the constructor arguments that every version has, under the names of the op's fields."""
    return dict(zip(_WINDOW_ATTRIBUTES, (strides, begin, end, kernel, rounding, auto_pad)))


class MaxPoolV1(PoolNode, SingleOutputNode):
    """A node that takes the greatest element of each window, as nGraph's `v1::MaxPool` does.

    Args:
        arg: The input, `[batch, channels, *spatial]`. Without it, the node is left for a visitor to fill.
        strides: The distance from one window to the next, along each spatial axis.
        pads_begin: The pads before each spatial axis.
        pads_end: The pads after each spatial axis.
        kernel: The size of the window.
        rounding_mode: A `RoundingType` or its name: `FLOOR` or `CEIL`.
        auto_pad: A `PadType` or its name. Unless it is `EXPLICIT`, the given pads are ignored.
        name: The name of the node.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, 5])
        >>> pool = ops.v1.MaxPool(x, strides=[2], kernel=[2])
        >>> print(pool.outputs[0].shape)
        [1, 3, 2]
        >>> pool.set_rounding_type("ceil")
        >>> print(pool.outputs[0].shape)
        [1, 3, 3]
    """

    __slots__ = ()
    op_class = _MaxPoolOpV1

    def __init__(
        self,
        arg: object = None,
        strides: _Sizes = (),
        pads_begin: _Sizes = (),
        pads_end: _Sizes = (),
        kernel: _Sizes = (),
        rounding_mode: RoundingType | str = RoundingType.FLOOR,
        auto_pad: PadType | str = PadType.EXPLICIT,
        *,
        name: str = "",
    ) -> None:
        window = _window_attributes(strides, pads_begin, pads_end, kernel, rounding_mode, auto_pad)
        self._initialize_pool(arg, name, **window)


class MaxPoolV8(_DilatedPoolNode, MultiOutputNode):
    """A node that takes the greatest element of each window, as nGraph's `v8::MaxPool` does.

    This version adds dilations, and a second output with the index of each maximum.

    Args:
        arg: The input, `[batch, channels, *spatial]`. Without it, the node is left for a visitor to fill.
        strides: The distance from one window to the next, along each spatial axis.
        dilations: The distance between the elements that one window reads.
        pads_begin: The pads before each spatial axis.
        pads_end: The pads after each spatial axis.
        kernel: The size of the window.
        rounding_mode: A `RoundingType` or its name: `FLOOR` or `CEIL`.
        auto_pad: A `PadType` or its name. Unless it is `EXPLICIT`, the given pads are ignored.
        index_element_type: The element type of the indices: int32 or int64.
        axis: An index counts through the input flattened from this axis on.
        name: The name of the node.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, 5])
        >>> values, indices = ops.v8.MaxPool(x, kernel=[2], dilations=[2]).outputs
        >>> print(values.type, indices.type)
        float32[1, 3, 3] int64[1, 3, 3]
    """

    __slots__ = ()
    op_class = _MaxPoolOpV8

    def __init__(
        self,
        arg: object = None,
        strides: _Sizes = (),
        dilations: _Sizes = (),
        pads_begin: _Sizes = (),
        pads_end: _Sizes = (),
        kernel: _Sizes = (),
        rounding_mode: RoundingType | str = RoundingType.FLOOR,
        auto_pad: PadType | str = PadType.EXPLICIT,
        index_element_type: DTypeLike = ElementType.INT64,
        axis: int = 0,
        *,
        name: str = "",
    ) -> None:
        window = _window_attributes(strides, pads_begin, pads_end, kernel, rounding_mode, auto_pad)
        self._initialize_pool(
            arg, name, **window, dilations=dilations, index_element_type=index_element_type, axis=axis
        )

    def get_index_element_type(self) -> ElementType:
        """Return the element type of the indices."""
        return ElementType(self._fields["index_element_type"])

    def set_index_element_type(self, index_element_type: DTypeLike) -> None:
        """Set the element type of the indices: int32 or int64."""
        self._set(index_element_type=index_element_type)

    def get_axis(self) -> int:
        """Return the first axis that the indices count through."""
        return int(self._fields["axis"])

    def set_axis(self, axis: int) -> None:
        """Set the first axis that the indices count through: 0 for the whole input, or 2 for each channel."""
        self._set(axis=axis)


class MaxPoolV14(MaxPoolV8):
    """A node that takes the greatest element of each window, and its index, as nGraph's `v14::MaxPool` does.

    This version adds `CEIL_TORCH` rounding, which drops a last window that would start in the end padding.

    Args:
        arg: The input, `[batch, channels, *spatial]`. Without it, the node is left for a visitor to fill.
        strides: The distance from one window to the next, along each spatial axis.
        dilations: The distance between the elements that one window reads.
        pads_begin: The pads before each spatial axis.
        pads_end: The pads after each spatial axis.
        kernel: The size of the window.
        rounding_mode: A `RoundingType` or its name: `FLOOR`, `CEIL` or `CEIL_TORCH`.
        auto_pad: A `PadType` or its name. Unless it is `EXPLICIT`, the given pads are ignored.
        index_element_type: The element type of the indices: int32 or int64.
        axis: An index counts through the input flattened from this axis on.
        name: The name of the node.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, 5])
        >>> pool = ops.v14.MaxPool(x, [2], [1], [1], [1], [2], "ceil_torch")
        >>> print(pool.outputs[0].shape)
        [1, 3, 3]
    """

    __slots__ = ()
    op_class = _MaxPoolOpV14


class _AvgPoolNode(PoolNode, SingleOutputNode):
    """An average pooling node of any version."""

    __slots__ = ()

    def get_exclude_pad(self) -> bool:
        """Return whether pads are left out of the mean, rather than counted as zeros."""
        return bool(self._fields["exclude_pad"])

    def set_exclude_pad(self, exclude_pad: bool) -> None:
        """Set whether pads are left out of the mean, rather than counted as zeros."""
        self._set(exclude_pad=exclude_pad)


class AvgPoolV1(_AvgPoolNode):
    """A node that takes the mean of each window, as nGraph's `v1::AvgPool` does.

    Args:
        arg: The input, `[batch, channels, *spatial]`. Without it, the node is left for a visitor to fill.
        strides: The distance from one window to the next, along each spatial axis.
        pads_begin: The pads before each spatial axis.
        pads_end: The pads after each spatial axis.
        kernel: The size of the window.
        exclude_pad: Whether pads are left out of the mean, rather than counted as zeros.
        rounding_mode: A `RoundingType` or its name: `FLOOR` or `CEIL`.
        auto_pad: A `PadType` or its name. Unless it is `EXPLICIT`, the given pads are ignored.
        name: The name of the node.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, 5])
        >>> pool = ops.v1.AvgPool(x, strides=[1], kernel=[4], auto_pad="same_upper")
        >>> pool.get_pads_begin(), pool.get_pads_end()
        ([1], [2])
    """

    __slots__ = ()
    op_class = _AvgPoolOpV1

    def __init__(
        self,
        arg: object = None,
        strides: _Sizes = (),
        pads_begin: _Sizes = (),
        pads_end: _Sizes = (),
        kernel: _Sizes = (),
        exclude_pad: bool = True,
        rounding_mode: RoundingType | str = RoundingType.FLOOR,
        auto_pad: PadType | str = PadType.EXPLICIT,
        *,
        name: str = "",
    ) -> None:
        window = _window_attributes(strides, pads_begin, pads_end, kernel, rounding_mode, auto_pad)
        self._initialize_pool(arg, name, **window, exclude_pad=exclude_pad)


class AvgPoolV14(AvgPoolV1):
    """A node that takes the mean of each window, as nGraph's `v14::AvgPool` does.

    This version adds `CEIL_TORCH` rounding, which drops a last window that would start in the end padding.

    Args:
        arg: The input, `[batch, channels, *spatial]`. Without it, the node is left for a visitor to fill.
        strides: The distance from one window to the next, along each spatial axis.
        pads_begin: The pads before each spatial axis.
        pads_end: The pads after each spatial axis.
        kernel: The size of the window.
        exclude_pad: Whether pads are left out of the mean, rather than counted as zeros.
        rounding_mode: A `RoundingType` or its name: `FLOOR`, `CEIL` or `CEIL_TORCH`.
        auto_pad: A `PadType` or its name. Unless it is `EXPLICIT`, the given pads are ignored.
        name: The name of the node.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, 5])
        >>> pool = ops.v14.AvgPool(x, [2], [1], [1], [2], rounding_mode="ceil_torch")
        >>> print(pool.outputs[0].shape)
        [1, 3, 3]
    """

    __slots__ = ()
    op_class = _AvgPoolOpV14


class AvgPoolV16(_AvgPoolNode, _DilatedPoolNode):
    """A node that takes the mean of each window, as nGraph's `v16::AvgPool` does. This version adds dilations.

    Args:
        arg: The input, `[batch, channels, *spatial]`. Without it, the node is left for a visitor to fill.
        strides: The distance from one window to the next, along each spatial axis.
        dilations: The distance between the elements that one window reads.
        pads_begin: The pads before each spatial axis.
        pads_end: The pads after each spatial axis.
        kernel: The size of the window.
        exclude_pad: Whether pads are left out of the mean, rather than counted as zeros.
        rounding_mode: A `RoundingType` or its name: `FLOOR`, `CEIL` or `CEIL_TORCH`.
        auto_pad: A `PadType` or its name. Unless it is `EXPLICIT`, the given pads are ignored.
        name: The name of the node.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, 5])
        >>> print(ops.v16.AvgPool(x, kernel=[2], dilations=[3]).outputs[0].shape)
        [1, 3, 2]
    """

    __slots__ = ()
    op_class = _AvgPoolOpV16

    def __init__(
        self,
        arg: object = None,
        strides: _Sizes = (),
        dilations: _Sizes = (),
        pads_begin: _Sizes = (),
        pads_end: _Sizes = (),
        kernel: _Sizes = (),
        exclude_pad: bool = True,
        rounding_mode: RoundingType | str = RoundingType.FLOOR,
        auto_pad: PadType | str = PadType.EXPLICIT,
        *,
        name: str = "",
    ) -> None:
        window = _window_attributes(strides, pads_begin, pads_end, kernel, rounding_mode, auto_pad)
        self._initialize_pool(arg, name, **window, exclude_pad=exclude_pad, dilations=dilations)


NODE_CLASSES: dict[tuple[str, int], type[PoolNode]] = {
    ("MaxPool", 1): MaxPoolV1,
    ("MaxPool", 8): MaxPoolV8,
    ("MaxPool", 14): MaxPoolV14,
    ("AvgPool", 1): AvgPoolV1,
    ("AvgPool", 14): AvgPoolV14,
    ("AvgPool", 16): AvgPoolV16,
}
"""The node class for each op name and each opset in which that op changed."""
