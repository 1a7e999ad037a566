"""The sliding window behind every pooling and convolution: its output sizes, its pads, and what each output reads.

Along one axis, a kernel of `k` taps with dilation `d` covers an *extent* of `(k - 1)*d + 1` positions, and there are

    (size + pad_begin + pad_end + overhang - extent) // stride + 1

windows. The *overhang* is 0 for floor rounding. For the other kinds it is the extra end padding that makes the same
formula count a last, partial window, so there is only this one formula. It works on symbolic sizes as well as on
numbers. Shape rules use `Window.fit`, and kernels use `Window.axes`, which resolves each axis to plain numbers.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import attrs
import numpy as np

from opgraph.arguments import check_int, check_ints, check_list
from opgraph.dims import Condition, Dim, at_least, dim, maximum
from opgraph.dims.atoms import INF
from opgraph.dims.conditions import all_of
from opgraph.dims.expr import ONE, Max
from opgraph.dims.parser import DimLike
from opgraph.errors import InvalidAttributeError, LimitError, ShapeError, UsageError
from opgraph.graph.attributes import to_enum
from opgraph.graph.inference.context import FLOAT32_EXACT_LIMIT, Context, is_for_rewrite, may_outgrow_float32
from opgraph.graph.inference.session import Strength, depends_only_on_inputs
from opgraph.types import Array

_Size = TypeVar("_Size", Dim, int)
_FLOAT32_REASON = "ONNX Runtime counts the windows in float32"


class PadType(enum.Enum):
    """How a window's pads are chosen.

    `EXPLICIT` takes them as given, and `VALID` has none. The `SAME_*` types pad so that the output size is the input
    size over the stride, rounded up; an odd pad goes at the end (upper) or at the beginning (lower). `NOTSET` is ONNX's
    name for `EXPLICIT`, and `AUTO` is nGraph's for `SAME_UPPER`.
    """

    EXPLICIT = 0
    SAME_LOWER = 1
    SAME_UPPER = 2
    VALID = 3
    NOTSET = 0
    AUTO = 2


class RoundingType(enum.Enum):
    """What becomes of a last window that reaches past the end of the padded input.

    `FLOOR` drops it and `CEIL` keeps it. `CEIL_TORCH` keeps it unless it starts in the end padding, as PyTorch does.
    `TRUNCATE` drops it unless it is the only one, as ONNX Runtime's poolings do.
    """

    FLOOR = 0
    CEIL = 1
    CEIL_TORCH = 2
    TRUNCATE = 3


class Taps(NamedTuple):
    """What a kernel reads along one axis: output `i` reads `counts[i]` inputs from `starts[i]` on, `step` apart."""

    starts: Array
    counts: Array
    step: int = 1


class WindowAxis(NamedTuple):
    """A window along one axis of known size, with its pads resolved to numbers.

    Attributes:
        size: The size of the input.
        outputs: The number of windows.
        kernel: The number of taps, the positions that one window reads.
        stride: The distance from one window to the next.
        dilation: The distance from one tap to the next.
        before: The pad at the beginning.
        after: The pad at the end.
    """

    size: int
    outputs: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    def taps(self, with_pads: bool = False) -> Taps:
        """Return, for each output, its taps that lie inside the input or, `with_pads`, inside the padded input."""
        low, high = (-self.before, self.size + self.after) if with_pads else (0, self.size)
        origins = np.arange(self.outputs) * self.stride - self.before  # The position of each window's first tap.
        first_tap = np.maximum(ceil_div(low - origins, self.dilation), 0)
        end_tap = np.minimum(ceil_div(high - origins, self.dilation), self.kernel)
        return Taps(origins + first_tap * self.dilation, np.maximum(end_tap - first_tap, 0), self.dilation)

    def slices(self) -> Iterator[tuple[int, slice, slice]]:
        """Yield each tap, with the outputs for which it lies inside the input, and the inputs that it reads for them.

        A kernel can thus loop over the taps, and handle all outputs at once for each.
        """
        # Skip the taps that no window has inside the input, so that a huge kernel takes no longer than a small one.
        first_tap = max((self.before - (self.outputs - 1) * self.stride) // self.dilation, 0)
        end_tap = min(self.kernel, (self.before + self.size) // self.dilation + 1)
        for tap in range(first_tap, end_tap):
            offset = tap * self.dilation - self.before  # Output `i` reads the input at `i*stride + offset`.
            first_output = max(ceil_div(-offset, self.stride), 0)
            end_output = min(ceil_div(self.size - offset, self.stride), self.outputs)
            if first_output < end_output:
                first_input = first_output * self.stride + offset
                last_input = (end_output - 1) * self.stride + offset
                yield tap, slice(first_output, end_output), slice(first_input, last_input + 1, self.stride)


def ceil_div(a: Any, b: int) -> Any:
    """Divide an integer, or an array of them, and round up."""
    return -(-a // b)


@attrs.frozen(init=False)
class Window:
    """A sliding window over some spatial axes. Each list has one value for each axis.

    Args:
        kernel: The number of taps.
        strides: The distance from one window to the next; by default 1.
        dilations: The distance from one tap to the next; by default 1.
        pads_begin: The pads before the input; by default 0.
        pads_end: The pads after it; by default 0.
        auto_pad: A `PadType` or its name. Unless it is `EXPLICIT`, the given pads are ignored.
        rounding_type: A `RoundingType` or its name.

    Raises:
        InvalidAttributeError: If the lists differ in length, or a value is out of range.

    Example:
        >>> window = ops.Window(kernel=[3], strides=[2], pads_begin=[1], pads_end=[1])
        >>> print(*window.output_sizes([224]), *window.output_sizes(["H"]), sep=", ")
        112, (H + 1)//2
    """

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
        kernel = check_ints(kernel, "kernel", "Window(kernel=[3, 3])")
        rank = len(kernel)
        if not rank:
            raise InvalidAttributeError("kernel must have at least one axis")
        try:
            pad_type = to_enum(PadType, auto_pad)
            rounding = to_enum(RoundingType, rounding_type)
        except ValueError as error:
            raise InvalidAttributeError(str(error)) from None
        if pad_type is not PadType.EXPLICIT:
            pads_begin = pads_end = ()
        self.__attrs_init__(
            _per_axis("kernel", kernel, rank, least=1),
            _per_axis("strides", strides, rank, least=1),
            _per_axis("dilations", dilations, rank, least=1),
            _per_axis("pads_begin", pads_begin, rank, least=0),
            _per_axis("pads_end", pads_end, rank, least=0),
            pad_type,
            rounding,
        )

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.kernel)

    @cached_property
    def extents(self) -> tuple[int, ...]:
        """The number of positions that the dilated kernel covers along each axis."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations))

    @cached_property
    def is_same(self) -> bool:
        """Whether the padding is `SAME_UPPER` or `SAME_LOWER`."""
        return self.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER)

    @cached_property
    def _rounds_up(self) -> bool:
        return self.rounding_type in (RoundingType.CEIL, RoundingType.CEIL_TORCH)

    # Sizes and pads.

    def overhangs(self) -> list[int]:
        """Return the end padding to add to each axis so that floor rounding gives this window's output size.

        Under `TRUNCATE`, this is the most that may be needed. Under `CEIL_TORCH` it may be -1.
        """
        if self.rounding_type is RoundingType.FLOOR or self.is_same:
            return [0] * self.rank
        if self.rounding_type in (RoundingType.CEIL, RoundingType.TRUNCATE):
            return [stride - 1 for stride in self.strides]
        # The last window must start before the end padding, so pad and overhang together stay below its extent.
        axes = zip(self.strides, self.extents, self.pads_end)
        return [max(min(stride - 1, extent - 1 - pad), -1) for stride, extent, pad in axes]

    def output_sizes(self, sizes: Iterable[DimLike]) -> list[Dim]:
        """Return the number of windows along each axis, for input sizes that are numbers, dims or their text."""
        return self.counts(self._parse_sizes(sizes))

    def _parse_sizes(self, sizes: Iterable[DimLike]) -> list[Dim]:
        dims = [dim(size) for size in check_list(sizes, object, "sizes", "a list", "window.output_sizes(['H', 224])")]
        if len(dims) != self.rank:
            raise ShapeError(f"the window needs a size for each of its {self.rank} spatial axes, found {dims}")
        return dims

    def counts(self, sizes: Sequence[_Size]) -> list[_Size]:
        """Return the number of windows along each axis: plain integers for integers, and dims for dims."""
        if self.is_same:
            return [(size + (stride - 1)) // stride for size, stride in zip(sizes, self.strides)]
        if self.rounding_type is RoundingType.TRUNCATE:
            floor_counts = attrs.evolve(self, rounding_type=RoundingType.FLOOR).counts(sizes)
            return [max(count, 1) if isinstance(count, int) else maximum(count, 1) for count in floor_counts]
        counts = []
        for size, padding, extent, stride in zip(sizes, self._total_padding, self.extents, self.strides):
            # This is the formula at the top of the module. Steps that change nothing are skipped, as dims are slow.
            offset = padding - extent + stride
            numerator = size + offset if offset else size
            counts.append(numerator if stride == 1 else numerator // stride)
        return counts

    @cached_property
    def _total_padding(self) -> list[int]:
        """The sum of the two explicit pads and the overhang, for each axis."""
        return list(map(sum, zip(self.pads_begin, self.pads_end, self.overhangs())))

    def pads(self, sizes: Iterable[DimLike]) -> tuple[list[Dim], list[Dim]]:
        """Return the pads at the beginning and at the end of each axis, with `auto_pad` resolved for these sizes."""
        if not self.is_same:
            return list(map(dim, self.pads_begin)), list(map(dim, self.pads_end))
        dims = self._parse_sizes(sizes)
        totals = []
        for size, count, stride, extent in zip(dims, self.counts(dims), self.strides, self.extents):
            covered = (count - 1) * stride + extent
            totals.append(maximum(covered - size, 0))
        smaller = [total // 2 for total in totals]
        larger = [(total + 1) // 2 for total in totals]
        return (smaller, larger) if self.auto_pad is PadType.SAME_UPPER else (larger, smaller)

    # For shape rules.

    def fit(self, ctx: Context, sizes: Sequence[Dim], may_be_empty: bool = False) -> list[Dim]:
        """Require that at least one window fits along each axis, and return the output sizes.

        Args:
            ctx: The inference context of the node.
            sizes: The input's spatial sizes.
            may_be_empty: Whether an input size may be 0, if the explicit pads alone hold a window.
        """
        allows_zero = may_be_empty and not self.is_same
        for axis, (size, least) in enumerate(zip(sizes, self._least_sizes)):
            least = least if allows_zero else max(least, 1)
            if size.lower >= least or ctx.facts.bounds(size)[0] >= least:
                continue  # This is the usual case, and is much quicker to see than to state and prove.
            fits = at_least(size, least)
            if not ctx.decide(fits):
                ctx.require(fits, f"a window of {self.extents[axis]} does not fit size {size} on spatial axis {axis}")
        if self._rounds_up and not self.is_same:
            self._assume_exact_ceiling(ctx, sizes)
        return self.counts(sizes)

    def fits(self, sizes: Sequence[Dim]) -> Condition:
        """Return the condition that the window fits these input sizes, given that none of them is 0."""
        return all_of(at_least(size, least) for size, least in zip(sizes, self._least_sizes) if least > 1)

    @cached_property
    def _least_sizes(self) -> list[int]:
        """The least input size that the window fits on each axis; 0 or less where the pads alone will do."""
        if self.is_same:
            return [0] * self.rank
        return [extent - padding for extent, padding in zip(self.extents, self._total_padding)]

    def fit_in_onnx(self, ctx: Context, sizes: Sequence[Dim]) -> list[Dim]:
        """Return the output sizes of one of ONNX's poolings, as `fit` does, but allow for ONNX Runtime's behavior.

        That runtime does not check that the window fits, and it rounds up in float32. So when types are inferred for
        a rewrite of the model, the rule may not conclude that the input is long enough, and it can use the spec's
        formula only if the input is known to be neither too short nor too long.
        """
        fits = self.fits(sizes)
        is_fitting = ctx.decide(fits)
        if self.is_same or is_fitting is False:
            return self.fit(ctx, sizes)
        may_be_rounded = [False] * self.rank
        if self._rounds_up:
            spare_lengths = self._spare_lengths(sizes)
            may_be_rounded = [spare.value is None and may_outgrow_float32(ctx, spare) for spare in spare_lengths]
        if is_fitting or not is_for_rewrite(ctx):
            counts = self.fit(ctx, sizes)
        else:
            for axis, size in enumerate(sizes):
                ctx.require(at_least(size, 1), f"a window does not fit size {size} on spatial axis {axis}")
            counts = self._runtime_counts(ctx, sizes)
            ctx.require(all_of(at_least(count, 0) for count in counts), "the input is far too short for the window")
            ctx.expect(fits, "by the spec, the window must fit", Strength.MAYBE)
        return [ctx.unknown(_FLOAT32_REASON) if rounded else count for rounded, count in zip(may_be_rounded, counts)]

    def _runtime_counts(self, ctx: Context, sizes: Sequence[Dim]) -> list[Dim]:
        """Return ONNX Runtime's output sizes. Its division rounds toward zero, so up if the input is too short."""
        if self._rounds_up:
            return self.counts(sizes)
        counts = []
        axes = zip(sizes, self.pads_begin, self.pads_end, self.extents, self.strides)
        for size, begin, end, extent, stride in axes:
            offset = begin + end - extent + stride
            if stride == 1:  # Nothing is rounded.
                counts.append(size + offset)
                continue
            rounded_up = (size + (offset + stride - 1)) // stride
            least = ONE if ctx.facts.bounds(rounded_up)[0] >= 1 else ctx.minimum(rounded_up, 1)
            # After another pooling the size is a maximum already. The count grows with the size, so it is the greatest
            # of the counts for the operands. That is far quicker than simplifying a maximum within a maximum later.
            atom = size.as_atom()
            operands = atom.operands if isinstance(atom, Max) else (size,)
            counts.append(ctx.maximum(*[(operand + offset) // stride for operand in operands], least))
        return counts

    def _spare_lengths(self, sizes: Sequence[Dim]) -> list[Dim]:
        """Return how much longer than the window each padded axis is. This is what gets divided by the stride."""
        axes = zip(sizes, self.pads_begin, self.pads_end, self.extents)
        return [size + (begin + end - extent) for size, begin, end, extent in axes]

    def _assume_exact_ceiling(self, ctx: Context, sizes: Sequence[Dim]) -> None:
        """Allow for ONNX Runtime dividing in float32 before it rounds the number of windows up.

        A symbolic size is assumed to be small enough for that to be exact. If a static one is not, the node is marked
        as one on which the runtime and the spec disagree.
        """
        for spare, stride in zip(self._spare_lengths(sizes), self.strides):
            if spare.value is None:
                if depends_only_on_inputs(spare):
                    ctx.assume_range(spare, -INF, FLOAT32_EXACT_LIMIT, _FLOAT32_REASON)
            elif FLOAT32_EXACT_LIMIT < spare.value < 2**63:
                in_float32 = int(np.ceil(np.float32(spare.value) / np.float32(stride)))
                if in_float32 != ceil_div(spare.value, stride):
                    ctx.dispute(_FLOAT32_REASON)

    # For kernels and pictures.

    def axes(self, sizes: Sequence[int], may_be_empty: bool = False) -> list[WindowAxis]:
        """Return each axis with its output size and its pads resolved for these input sizes.

        Raises:
            ShapeError: If the window does not fit, or if a size is 0 and `may_be_empty` is not set.
        """
        outputs = fitting = self.counts(sizes)
        if self.rounding_type is RoundingType.TRUNCATE:  # Its count is never below 1, even where no window fits.
            fitting = attrs.evolve(self, rounding_type=RoundingType.CEIL).counts(sizes)
        if len(sizes) != self.rank or min(fitting) < 1 or (0 in sizes and not may_be_empty):
            raise ShapeError(f"the window does not fit {list(sizes)}")
        pads_begin, pads_end = self.pads(sizes)
        before, after = map(int, pads_begin), map(int, pads_end)
        return list(map(WindowAxis, sizes, outputs, self.kernel, self.strides, self.dilations, before, after))

    def draw(self, size: int, axis: int = 0) -> str:
        """Return an SVG picture of the inputs and pads that each output covers along one axis.

        Args:
            size: The input's size on that axis.
            axis: Which of the window's axes to draw.

        Raises:
            ShapeError: If the window does not fit that size.
            LimitError: If the picture would be more than 256 cells wide.
        """
        size, axis = check_int(size, "size", "window.draw(8)"), check_int(axis, "axis", "window.draw(8, axis=0)")
        if not -self.rank <= axis < self.rank:
            raise UsageError(f"the window has {self.rank} axes, and so no axis {axis}")
        lists = self.kernel, self.strides, self.dilations, self.pads_begin, self.pads_end
        kernel, strides, dilations, pads_begin, pads_end = ([values[axis]] for values in lists)
        one_axis = Window(kernel, strides, dilations, pads_begin, pads_end, self.auto_pad, self.rounding_type)
        (resolved,) = one_axis.axes([size])
        return _draw_axis(resolved)

    def _repr_svg_(self) -> str:
        """Show the window in a notebook, on an input that is long enough for a few steps."""
        return self.draw(min(self.extents[0] + 2 * self.strides[0] + 1, _MAX_NOTEBOOK_SIZE))


def _per_axis(name: str, values: Sequence[int], rank: int, least: int) -> tuple[int, ...]:
    """Check one of a window's lists, and return it as a tuple. An empty list stands for `least` on every axis."""
    result = check_ints(values, name, "Window(kernel=[3, 3], strides=[2, 2])") or (least,) * rank
    if len(result) != rank:
        raise InvalidAttributeError(f"{name} must have {rank} values as kernel has, found {list(values)}")
    if min(result) < least:
        raise InvalidAttributeError(f"{name} must be at least {least}, found {list(values)}")
    return result


# Drawing.

_CELL = 26  # The width and height of one position, in pixels.
_LABEL_CELLS = 2  # The width of the row labels on the left.
_MAX_CELLS = 256
_MAX_NOTEBOOK_SIZE = 64
_INPUT_COLOR, _PAD_COLOR, _OVERHANG_COLOR = "#7ea6e0", "#ffd98a", "#f3a6a6"


def _draw_axis(axis: WindowAxis) -> str:
    """Return an SVG picture whose top row is the padded input, and whose other rows show what each output reads."""
    extent = (axis.kernel - 1) * axis.dilation + 1
    cell_count = max(axis.before + axis.size + axis.after, (axis.outputs - 1) * axis.stride + extent)
    if cell_count > _MAX_CELLS:
        raise LimitError(f"cannot draw more than {_MAX_CELLS} cells")

    parts = []
    for position in range(-axis.before, axis.size + axis.after):
        parts.append(_draw_cell(axis, position, 0, str(position) if 0 <= position < axis.size else "pad"))
    for output in range(axis.outputs):
        row = output + 1
        parts.append(f'<text x="4" y="{row * _CELL + 24}">out {output}</text>')
        start = output * axis.stride - axis.before
        parts += [_draw_cell(axis, start + tap * axis.dilation, row) for tap in range(axis.kernel)]
    width = (cell_count + _LABEL_CELLS) * _CELL + 2
    height = (axis.outputs + 1) * _CELL + 10
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="11">'
        f'<rect width="{width}" height="{height}" fill="white"/>{"".join(parts)}</svg>\n'
    )


def _draw_cell(axis: WindowAxis, position: int, row: int, label: str = "") -> str:
    """Return the SVG for one position of the input, which is negative in the pad at the beginning."""
    if 0 <= position < axis.size:
        color = _INPUT_COLOR
    elif position < axis.size + axis.after:
        color = _PAD_COLOR
    else:
        color = _OVERHANG_COLOR
    x = (position + axis.before + _LABEL_CELLS) * _CELL
    y = row * _CELL + (8 if row else 2)  # A gap sets the top row apart.
    box = f'<rect x="{x}" y="{y}" width="{_CELL - 2}" height="{_CELL - 2}" rx="3" fill="{color}"/>'
    if not label:
        return box
    return box + f'<text x="{x + _CELL // 2 - 1}" y="{y + 16}" text-anchor="middle">{label}</text>'
