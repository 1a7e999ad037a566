"""nGraph's pooling nodes: its constructors, getters and setters over our own ops."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeVar, cast

import attrs

from opgraph.dims import Dim
from opgraph.dims.expr import unwrap_static
from opgraph.dims.parser import DimLike
from opgraph.errors import InvalidAttributeError
from opgraph.graph import Context, Node
from opgraph.graph.window import PadType, RoundingType, Window
from opgraph.ops.pooling.sliding import AvgPool, MaxPool, Pool
from opgraph.types import ElementType
from opgraph.types.element_type import DTypeLike

_WINDOW = ("strides", "pads_begin", "pads_end", "kernel", "rounding_type", "auto_pad")
_Sizes = Sequence[int]
_Size = TypeVar("_Size", Dim, int)


class _RoundedUpSameWindow(Window):
    """OpenVINO's SAME padding under ceil. It pads as for floor, and then rounds the number of windows up.

    Where the stride exceeds the kernel, that may add a window which lies past the end of the input.
    """

    def overhangs(self) -> list[int]:
        return [stride - 1 if stride > extent else 0 for stride, extent in zip(self.strides, self.extents)]

    def counts(self, sizes: Sequence[_Size]) -> list[_Size]:
        sides = zip(sizes, self.strides, self.extents)
        return [(size + (stride - 1 + max(stride - extent, 0))) // stride for size, stride, extent in sides]

    def pads(self, sizes: Iterable[DimLike]) -> tuple[list[Dim], list[Dim]]:
        return Window(self.kernel, self.strides, self.dilations, auto_pad=self.auto_pad).pads(sizes)


class NGraphPool(Pool):
    """A pooling that shows only the attributes of one of nGraph's versions, and means what it does in OpenVINO."""

    @cached_property
    def window(self) -> Window:
        """The sliding window."""
        window = self.window_for(self.kernel, self.rounding_type)
        has_gaps = any(stride > extent for stride, extent in zip(window.strides, window.extents))
        if window.is_same and has_gaps and self.rounding_type is RoundingType.CEIL:
            return _RoundedUpSameWindow(**attrs.asdict(window, recurse=False))
        return window

    def _output_sizes(self, ctx: Context, sizes: Sequence[Dim]) -> list[Dim]:
        return self.window.fit(ctx, sizes)  # OpenVINO checks that the window fits

    @property
    def name(self) -> str:
        return "MaxPool" if isinstance(self, MaxPool) else "AvgPool"

    def validate(self) -> None:
        super().validate()
        if self.rounding_type is RoundingType.TRUNCATE:
            raise InvalidAttributeError("nGraph has no rounding_type truncate")
        if self.rounding_type is RoundingType.CEIL_TORCH and self.version < 14:
            raise InvalidAttributeError(f"rounding type ceil_torch needs version 14, found version {self.version}")


class _MaxPool1(MaxPool, NGraphPool):
    exposed_attributes = _WINDOW


class _MaxPool8(MaxPool, NGraphPool):
    version = 8
    exposed_attributes = (*_WINDOW, "dilations", "index_element_type", "axis")
    with_indices: bool = True


class _MaxPool14(_MaxPool8):
    version = 14


class _AvgPool1(AvgPool, NGraphPool):
    exposed_attributes: ClassVar[tuple[str, ...]] = (*_WINDOW, "exclude_pad")

    @property
    def counts_overhang(self) -> bool:
        """If it counts pads and has any, OpenVINO divides by the whole kernel, even where ceil runs past the pads."""
        window = self.window
        is_padded = any((*window.pads_begin, *window.pads_end))
        return not self.exclude_pad and is_padded and self.rounding_type is not RoundingType.FLOOR


class _AvgPool14(_AvgPool1):
    version = 14


class _AvgPool16(_AvgPool1):
    version = 16
    exposed_attributes = (*_AvgPool1.exposed_attributes, "dilations")


class PoolNode(Node):
    """Built without `arg`, a node waits to be filled by a visitor and given its input by `set_arguments`."""

    __slots__ = ()
    op_class: ClassVar[type[Pool]]

    def _build(self, arg: object, name: str, **attributes: Any) -> None:
        super().__init__(self.op_class(**attributes), [] if arg is None else [arg], name=name, lazy=arg is None)

    @property
    def _fields(self) -> dict[str, Any]:
        return self.op.field_values()

    def _set(self, **changes: object) -> None:
        self.op = self.op.evolve(**changes)

    def _pads(self) -> list[list[Dim | int]]:
        op = cast(Pool, self.op)
        if op.auto_pad is PadType.EXPLICIT or not self.inputs or self.inputs[0].shape.rank is None:
            return [list(op.pads_begin), list(op.pads_end)]
        return [list(unwrap_static(side)) for side in op.window.pads(self.inputs[0].shape.dims[2:])]

    def get_kernel(self) -> list[int]:
        """The window's size."""
        return list(self._fields["kernel"])

    def set_kernel(self, kernel: _Sizes) -> None:
        """Set the window's size."""
        self._set(kernel=kernel)

    def get_strides(self) -> list[int]:
        """The steps between windows."""
        return list(self._fields["strides"])

    def set_strides(self, strides: _Sizes) -> None:
        """Set the steps between windows."""
        self._set(strides=strides)

    def get_pads_begin(self) -> list[Dim | int]:
        """The pads before each axis. Under auto-pad they are resolved, to formulas if they depend on a symbol."""
        return self._pads()[0]

    def set_pads_begin(self, pads_begin: _Sizes) -> None:
        """Set the pads before each axis."""
        self._set(pads_begin=pads_begin)

    def get_pads_end(self) -> list[Dim | int]:
        """The pads after each axis, resolved as in `get_pads_begin`."""
        return self._pads()[1]

    def set_pads_end(self, pads_end: _Sizes) -> None:
        """Set the pads after each axis."""
        self._set(pads_end=pads_end)

    set_adding_above = set_pads_end

    def get_auto_pad(self) -> PadType:
        """How the pads are chosen."""
        return PadType(self._fields["auto_pad"])

    def set_auto_pad(self, auto_pad: PadType | str) -> None:
        """Set how the pads are chosen."""
        self._set(auto_pad=auto_pad)

    def get_rounding_type(self) -> RoundingType:
        """How the output size is rounded."""
        return RoundingType(self._fields["rounding_type"])

    def set_rounding_type(self, rounding_type: RoundingType | str) -> None:
        """Set how the output size is rounded."""
        self._set(rounding_type=rounding_type)


class _Dilated(PoolNode):
    __slots__ = ()

    def get_dilations(self) -> list[int]:
        """The steps within a window."""
        return list(self._fields["dilations"] or (1,) * len(self._fields["kernel"]))

    def set_dilations(self, dilations: _Sizes) -> None:
        """Set the steps within a window."""
        self._set(dilations=dilations)


def _window(
    strides: _Sizes, begin: _Sizes, end: _Sizes, kernel: _Sizes, rounding: RoundingType | str, auto_pad: PadType | str
) -> dict[str, object]:
    return dict(zip(_WINDOW, (strides, begin, end, kernel, rounding, auto_pad)))


class MaxPoolV1(PoolNode):
    """Max pooling."""

    __slots__ = ()
    op_class = _MaxPool1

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
        self._build(arg, name, **_window(strides, pads_begin, pads_end, kernel, rounding_mode, auto_pad))


class MaxPoolV8(_Dilated):
    """Max pooling with dilations. A second output has each maximum's position in the input flattened from `axis`."""

    __slots__ = ()
    op_class = _MaxPool8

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
        window = _window(strides, pads_begin, pads_end, kernel, rounding_mode, auto_pad)
        self._build(arg, name, **window, dilations=dilations, index_element_type=index_element_type, axis=axis)

    def get_index_element_type(self) -> ElementType:
        """The element type of the indices."""
        return ElementType(self._fields["index_element_type"])

    def set_index_element_type(self, index_element_type: DTypeLike) -> None:
        """Set the element type of the indices: int32 or int64."""
        self._set(index_element_type=index_element_type)

    def get_axis(self) -> int:
        """The first axis that the indices count through."""
        return int(self._fields["axis"])

    def set_axis(self, axis: int) -> None:
        """Set the first axis that the indices count through."""
        self._set(axis=axis)


class MaxPoolV14(MaxPoolV8):
    """As version 8, with `CEIL_TORCH` rounding."""

    __slots__ = ()
    op_class = _MaxPool14


class _Averaging(PoolNode):
    __slots__ = ()

    def get_exclude_pad(self) -> bool:
        """Whether pads are left out of the mean."""
        return bool(self._fields["exclude_pad"])

    def set_exclude_pad(self, exclude_pad: bool) -> None:
        """Set whether pads are left out of the mean."""
        self._set(exclude_pad=exclude_pad)


class AvgPoolV1(_Averaging):
    """Average pooling."""

    __slots__ = ()
    op_class = _AvgPool1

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
        window = _window(strides, pads_begin, pads_end, kernel, rounding_mode, auto_pad)
        self._build(arg, name, **window, exclude_pad=exclude_pad)


class AvgPoolV14(AvgPoolV1):
    """As version 1, with `CEIL_TORCH` rounding."""

    __slots__ = ()
    op_class = _AvgPool14


class AvgPoolV16(_Averaging, _Dilated):
    """As version 14, with dilations."""

    __slots__ = ()
    op_class = _AvgPool16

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
        window = _window(strides, pads_begin, pads_end, kernel, rounding_mode, auto_pad)
        self._build(arg, name, **window, exclude_pad=exclude_pad, dilations=dilations)


NODE_CLASSES: dict[tuple[str, int], type[PoolNode]] = {
    ("MaxPool", 1): MaxPoolV1,
    ("MaxPool", 8): MaxPoolV8,
    ("MaxPool", 14): MaxPoolV14,
    ("AvgPool", 1): AvgPoolV1,
    ("AvgPool", 14): AvgPoolV14,
    ("AvgPool", 16): AvgPoolV16,
}
