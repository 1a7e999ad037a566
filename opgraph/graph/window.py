"""The sliding window behind every pooling and convolution."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import attrs
import numpy as np

from opgraph.dims import Condition, Dim, at_least, dim, maximum
from opgraph.dims.atoms import INF
from opgraph.dims.conditions import all_of
from opgraph.dims.parser import DimLike
from opgraph.errors import InvalidAttributeError, LimitError, ShapeError
from opgraph.graph.attributes import to_enum
from opgraph.graph.inference.context import Context, is_for_rewrite, may_outgrow_float32
from opgraph.graph.inference.session import Strength, depends_only_on_inputs
from opgraph.types import Array

# A window along one axis, as SVG.


_CELL = 26
_MAX_CELLS = 256
_INPUT, _PAD, _BEYOND = "#7ea6e0", "#ffd98a", "#f3a6a6"


def window_picture(size: int, outputs: int, kernel: int, stride: int, dilation: int, before: int, after: int) -> str:
    """The top row is the padded input; each row below shows what one output covers."""
    extent = (kernel - 1) * dilation + 1
    reach = max(before + size + after, (outputs - 1) * stride + extent)
    if reach > _MAX_CELLS:
        raise LimitError(f"cannot draw more than {_MAX_CELLS} cells")

    def cell(at: int, row: int, text: object = "") -> str:
        colour = _INPUT if 0 <= at < size else _PAD if at < size + after else _BEYOND
        x, y = (at + before + 2) * _CELL, row * _CELL + (8 if row else 2)
        box = f'<rect x="{x}" y="{y}" width="{_CELL - 2}" height="{_CELL - 2}" rx="3" fill="{colour}"/>'
        if text == "":
            return box
        return box + f'<text x="{x + _CELL // 2 - 1}" y="{y + 16}" text-anchor="middle">{text}</text>'

    parts = [cell(at, 0, at if 0 <= at < size else "pad") for at in range(-before, size + after)]
    for output in range(outputs):
        parts.append(f'<text x="4" y="{(output + 1) * _CELL + 24}">out {output}</text>')
        parts += [cell(output * stride - before + tap * dilation, output + 1) for tap in range(kernel)]
    width, height = (reach + 2) * _CELL + 2, (outputs + 1) * _CELL + 10
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="11">'
        f'<rect width="{width}" height="{height}" fill="white"/>{"".join(parts)}</svg>\n'
    )


_Size = TypeVar("_Size", Dim, int)
_FLOAT_COUNT = "ONNX Runtime counts the windows in float32"


class PadType(enum.Enum):
    """How pads are chosen. The `SAME_*` types put an odd pad at the end (upper) or the beginning (lower)."""

    EXPLICIT = 0
    SAME_LOWER = 1
    SAME_UPPER = 2
    VALID = 3
    NOTSET = 0
    AUTO = 2


class RoundingType(enum.Enum):
    """What becomes of a last, partial window. `CEIL_TORCH` drops it if it starts in the end padding.

    `TRUNCATE` drops it unless it is the only one, as ONNX Runtime's poolings do.
    """

    FLOOR = 0
    CEIL = 1
    CEIL_TORCH = 2
    TRUNCATE = 3


class Taps(NamedTuple):
    """Along one axis, output `i` reads `counts[i]` inputs from `starts[i]` on, `step` apart."""

    starts: Array
    counts: Array
    step: int = 1


class WindowAxis(NamedTuple):
    """A window along one axis of known size, with its pads resolved."""

    size: int
    outputs: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    def taps(self, with_pads: bool = False) -> Taps:
        low, high = (-self.before, self.size + self.after) if with_pads else (0, self.size)
        origins = np.arange(self.outputs) * self.stride - self.before
        first = np.maximum(-((origins - low) // self.dilation), 0)
        last = np.minimum(-((origins - high) // self.dilation), self.kernel)
        return Taps(origins + first * self.dilation, np.maximum(last - first, 0), self.dilation)

    def slices(self) -> Iterator[tuple[int, slice, slice]]:
        """For each kernel position: the outputs for which it is inside the input, and the inputs that they read."""
        # Only positions that some window has inside the input, however large the kernel.
        nearest = (self.before - (self.outputs - 1) * self.stride) // self.dilation
        for tap in range(max(nearest, 0), min(self.kernel, (self.before + self.size) // self.dilation + 1)):
            offset = tap * self.dilation - self.before
            first, last = max(-(offset // self.stride), 0), min(-((offset - self.size) // self.stride), self.outputs)
            if first < last:
                start = first * self.stride + offset
                yield tap, slice(first, last), slice(start, start + (last - first - 1) * self.stride + 1, self.stride)


@attrs.frozen(init=False)
class Window:
    """Kernel, strides, dilations, pads and rounding. A list that is left out is all ones, or all zeros for pads."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads_begin: tuple[int, ...]
    pads_end: tuple[int, ...]
    auto_pad: PadType
    rounding_type: RoundingType

    def __init__(
        self,
        kernel: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads_begin: Sequence[int] = (),
        pads_end: Sequence[int] = (),
        auto_pad: PadType | str = PadType.EXPLICIT,
        rounding_type: RoundingType | str = RoundingType.FLOOR,
    ) -> None:
        rank = len(kernel)
        if not rank:
            raise InvalidAttributeError("kernel must have at least one axis")
        try:
            modes = to_enum(PadType, auto_pad), to_enum(RoundingType, rounding_type)
        except ValueError as error:
            raise InvalidAttributeError(str(error)) from None
        if modes[0] is not PadType.EXPLICIT:
            pads_begin = pads_end = ()
        lists = []
        for name, values, least in zip(
            ("kernel", "strides", "dilations", "pads_begin", "pads_end"),
            (kernel, strides, dilations, pads_begin, pads_end),
            (1, 1, 1, 0, 0),
        ):
            lists.append(tuple(values) or (least,) * rank)
            if len(lists[-1]) != rank:
                raise InvalidAttributeError(f"{name} must have {rank} values as kernel has, found {list(values)}")
            if min(lists[-1]) < least:
                raise InvalidAttributeError(f"{name} must be at least {least}, found {list(values)}")
        fields: list[Any] = [*lists, *modes]
        self.__attrs_init__(*fields)

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.kernel)

    @property
    def extents(self) -> tuple[int, ...]:
        """The distance that the dilated kernel covers along each axis."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations))

    @property
    def is_same(self) -> bool:
        """Whether the pads are chosen so that the output size is the input's over the stride."""
        return self.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER)

    def overhangs(self) -> list[int]:
        """The end padding to add so that floor rounding gives this window's output size; under `TRUNCATE`, at most."""
        if self.rounding_type is RoundingType.FLOOR or self.is_same:
            return [0] * self.rank
        if self.rounding_type in (RoundingType.CEIL, RoundingType.TRUNCATE):
            return [stride - 1 for stride in self.strides]
        return [max(min(s - 1, k - 1 - pad), -1) for s, k, pad in zip(self.strides, self.extents, self.pads_end)]

    def output_sizes(self, sizes: Iterable[DimLike]) -> list[Dim]:
        """The number of windows along each axis, for static or symbolic input sizes."""
        return self.counts([dim(size) for size in sizes])

    def counts(self, sizes: Sequence[_Size]) -> list[_Size]:
        """As `output_sizes`, for plain integers or for dims, and giving the same kind."""
        if self.is_same:
            return [(size + (stride - 1)) // stride for size, stride in zip(sizes, self.strides)]
        if self.rounding_type is RoundingType.TRUNCATE:
            whole = attrs.evolve(self, rounding_type=RoundingType.FLOOR).counts(sizes)
            return [max(count, 1) if isinstance(count, int) else maximum(count, 1) for count in whole]
        slack = map(sum, zip(self.pads_begin, self.pads_end, self.overhangs(), self.strides))
        reaches = [size if more == k else size + (more - k) for size, more, k in zip(sizes, slack, self.extents)]
        return [reach if stride == 1 else reach // stride for reach, stride in zip(reaches, self.strides)]

    def pads(self, sizes: Iterable[DimLike]) -> tuple[list[Dim], list[Dim]]:
        """The pads at the beginning and the end of each axis, with auto-pad resolved for these input sizes."""
        if not self.is_same:
            return list(map(dim, self.pads_begin)), list(map(dim, self.pads_end))
        dims = [dim(size) for size in sizes]
        covered = ((n - 1) * s + k for n, s, k in zip(self.counts(dims), self.strides, self.extents))
        return self._halves([maximum(reach - size, 0) for reach, size in zip(covered, dims)])

    def _halves(self, totals: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
        small, large = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
        return (small, large) if self.auto_pad is PadType.SAME_UPPER else (large, small)

    def fit(self, ctx: Context, sizes: Sequence[Dim], may_be_empty: bool = False) -> list[Dim]:
        """The output sizes, which are required to be at least 1. So are the inputs, unless pads alone will do."""
        for axis, (size, extent, smallest) in enumerate(zip(sizes, self.extents, self._least_sizes())):
            fits = at_least(size, smallest if may_be_empty and not self.is_same else max(smallest, 1))
            if not ctx.decide(fits):
                ctx.require(fits, f"a window of {extent} does not fit size {size} on spatial axis {axis}")
        if self.rounding_type in (RoundingType.CEIL, RoundingType.CEIL_TORCH) and not self.is_same:
            self._assume_exact_ceiling(ctx, sizes)
        return self.counts(sizes)

    def _least_sizes(self) -> list[int]:
        """The least input size that the window fits on each axis. It is 0 or less where the pads alone will do."""
        slack = self.extents if self.is_same else map(sum, zip(self.pads_begin, self.pads_end, self.overhangs()))
        return [extent - spare for extent, spare in zip(self.extents, slack)]

    def fits(self, sizes: Sequence[Dim]) -> Condition:
        """The condition that the window fits these input sizes, given that none of them is 0."""
        return all_of(at_least(size, least) for size, least in zip(sizes, self._least_sizes()) if least > 1)

    def fit_in_onnx(self, ctx: Context, sizes: Sequence[Dim]) -> list[Dim]:
        """As `fit`, for one of ONNX's poolings. In a rewrite, the sizes are right wherever ONNX Runtime runs it.

        The runtime does not check that the window fits, and it rounds up in float32. So a rewrite may not conclude
        that the input is long enough, and the spec's formula holds only if the input is neither too short nor too long.
        """
        fits, rooms = self.fits(sizes), self._rooms(sizes)
        is_fitting = ctx.decide(fits)
        if self.is_same or is_fitting is False:
            return self.fit(ctx, sizes)
        rounds_up = self.rounding_type in (RoundingType.CEIL, RoundingType.CEIL_TORCH)
        is_inexact = [rounds_up and room.value is None and may_outgrow_float32(ctx, room) for room in rooms]
        if is_fitting or not is_for_rewrite(ctx):
            counts = self.fit(ctx, sizes)
        else:
            for axis, size in enumerate(sizes):
                ctx.require(at_least(size, 1), f"a window does not fit size {size} on spatial axis {axis}")
            counts = self._runtime_counts(ctx, sizes)
            ctx.require(all_of(at_least(count, 0) for count in counts), "the input is far too short for the window")
            ctx.expect(fits, "by the spec, the window must fit", Strength.MAYBE)
        return [ctx.unknown(_FLOAT_COUNT) if inexact else count for inexact, count in zip(is_inexact, counts)]

    def _runtime_counts(self, ctx: Context, sizes: Sequence[Dim]) -> list[Dim]:
        """ONNX Runtime's output sizes. Its division rounds toward zero, so up if the input is too short."""
        if self.rounding_type in (RoundingType.CEIL, RoundingType.CEIL_TORCH):
            return self.counts(sizes)
        down = attrs.evolve(self, rounding_type=RoundingType.FLOOR).counts(sizes)
        up = attrs.evolve(self, rounding_type=RoundingType.CEIL).counts(sizes)
        return [ctx.maximum(low, ctx.minimum(high, 1)) for low, high in zip(down, up)]

    def _rooms(self, sizes: Sequence[Dim]) -> list[Dim]:
        """How much longer than the window each padded axis is."""
        axes = zip(sizes, self.pads_begin, self.pads_end, self.extents)
        return [size + (begin + end - extent) for size, begin, end, extent in axes]

    def _assume_exact_ceiling(self, ctx: Context, sizes: Sequence[Dim]) -> None:
        """ONNX Runtime divides in float32 before it rounds the number of windows up."""
        for room, stride in zip(self._rooms(sizes), self.strides):
            if room.value is None:
                if depends_only_on_inputs(room):
                    ctx.assume_range(room, -INF, 2**24, _FLOAT_COUNT)
            elif 2**24 < room.value < 2**63:
                in_floats = int(np.ceil(np.float32(room.value) / np.float32(stride)))
                if in_floats != -(-room.value // stride):
                    ctx.dispute(_FLOAT_COUNT)

    def axes(self, sizes: Sequence[int], may_be_empty: bool = False) -> list[WindowAxis]:
        """Each axis with its numbers resolved, for these input sizes."""
        outputs = fitting = self.counts(sizes)
        if self.rounding_type is RoundingType.TRUNCATE:
            fitting = attrs.evolve(self, rounding_type=RoundingType.CEIL).counts(sizes)
        if len(sizes) != self.rank or min(fitting) < 1 or (0 in sizes and not may_be_empty):
            raise ShapeError(f"the window does not fit {list(sizes)}")
        before, after = ([int(pad) for pad in side] for side in self.pads(sizes))
        return list(map(WindowAxis, sizes, outputs, self.kernel, self.strides, self.dilations, before, after))

    def draw(self, size: int, axis: int = 0) -> str:
        """An SVG picture of the inputs and pads that each output covers along one axis of this size."""
        lists = self.kernel, self.strides, self.dilations, self.pads_begin, self.pads_end
        kernel, strides, dilations, begin, end = ([values[axis]] for values in lists)
        alone = Window(kernel, strides, dilations, begin, end, self.auto_pad, self.rounding_type)
        (along,) = alone.axes([size])
        return window_picture(*along)

    def _repr_svg_(self) -> str:
        return self.draw(min(self.extents[0] + 2 * self.strides[0] + 1, 64))
