"""The records with which an op describes its axes, in `Op.axis_links`.

A *factor* is an axis, or one of the parts into which a reshape splits it: an axis of size `H*W` has the factors `H` and
`W`. An op treats each factor in one of five ways:

    Kind         Meaning                                                       Example
    pointwise    output position i reads only input position i                 the rows of a MatMul
    window       it reads a window that moves with i (a `Reach`)               the height of a Conv
    reduction    all positions are combined, and a neutral one adds nothing    the inner axis of a MatMul
    scan         it reads all positions up to i, or from i on                  the time axis of an LSTM
    opaque       it may read every position, in any way                        whatever the op does not mention

A `Link` states either of the first two, and `reduction`, `scan` and `opaque` build a `Factor` for the others. A 3x3
convolution with pads of 1 on `[N, C, H, W]`, for example, says this of its first input:

    Link(input=0, axis=0, output_axis=0)                            sample i comes from sample i
    reduction([(0, 1), (1, 1)], neutral=0)                          the channels are summed, with those of the weights
    Link(input=0, axis=2, output_axis=2, reach=Reach(1, -1, 1))     row i comes from rows i - 1 to i + 1
    Link(input=0, axis=3, output_axis=3, reach=Reach(1, -1, 1))     and likewise each column

Analyses do not read this list themselves. `axis_map` completes it to an `AxisMap`, which has a factor for every axis.
"""

import enum
import numbers
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from opgraph.arguments import check_int, check_kind, check_list
from opgraph.dims import Dim
from opgraph.dims.expr import ONE
from opgraph.errors import UsageError
from opgraph.graph.window import Window
from opgraph.types import TensorType


class Reach(NamedTuple):
    """The window of input positions that each output position reads along one axis.

    Output `i` reads the inputs from `(i*stride + first) // divisor` to `(i*stride + last) // divisor`, inclusive.

    Attributes:
        stride: How far the window moves from one output to the next.
        first: The offset of the window's first position. It is negative where there is padding.
        last: The offset of its last position.
        divisor: The factor by which the axis is stretched, as in upsampling.
        border: What stands for a position outside the input: `"constant"`, `"edge"` or `"reflect"`.
        is_regular: Whether the same weights and rounding apply all along the axis, so that shifting the input by
            `stride` only shifts the output by `divisor`. That is not so for a Resize with `align_corners`.
        dilation: The spacing of the positions that are read within the window, as in a dilated convolution. Output `i`
            reads only those inputs `j` for which `i*stride + last - j*divisor` is a multiple of this.
        fill: With a constant border, the number that has the same effect as a position outside the input: 0 for a
            convolution, and minus infinity for a max pooling. None if no number has, or if that is not known.

    Example:
        >>> og.Reach(stride=2, first=-1, last=1).of(range(0, 3))
        range(-1, 6)
    """

    stride: int
    first: int
    last: int
    divisor: int = 1
    border: str = "constant"
    is_regular: bool = True
    dilation: int = 1
    fill: float | None = None

    def of(self, outputs: range) -> range:
        """Return the input positions that these output positions read, including any past the input's borders."""
        low, high = sorted([outputs[0] * self.stride, outputs[-1] * self.stride])  # The stride may be negative.
        return range((low + self.first) // self.divisor, (high + self.last) // self.divisor + 1)


class Link(NamedTuple):
    """An axis of an input that runs along an axis of the outputs. An input axis that has no link is read whole.

    Attributes:
        input: The index of the input.
        axis: The axis of that input.
        output_axis: The axis of the outputs.
        reach: The window of positions that each output position reads. With None, each comes from the same position of
            the input, by a function that does not depend on the position.
        broadcasts: Whether an input of size 1 on this axis serves every output position.
        output: The index of the one output that the link is for, or None if it is for all.
    """

    input: int
    axis: int
    output_axis: int
    reach: Reach | None = None
    broadcasts: bool = False
    output: int | None = None


class FactorKind(enum.Enum):
    """How an op treats the positions along a factor. The module's docstring explains each kind."""

    POINTWISE = "pointwise"
    WINDOW = "window"
    REDUCTION = "reduction"
    SCAN = "scan"
    OPAQUE = "opaque"


class Place(NamedTuple):
    """Where a factor lies in one input or output of an op.

    Attributes:
        tensor: The index of the input or output.
        axis: The axis of that tensor, counted from 0.
        outer: The product of the factors that come before this one in the axis. Only a reshape has several in an axis.
    """

    tensor: int
    axis: int
    outer: Dim = ONE


class Factor(NamedTuple):
    """A run of positions that some axes of an op's inputs and outputs share, like a letter in an Einsum's equation.

    Attributes:
        kind: How the op treats the positions.
        inputs: Where the factor lies in the inputs.
        outputs: Where it lies in the outputs. A reduction or an opaque factor has a place there only if the output has
            one result for each input position, in the same order, as a Softmax does.
        links: For a pointwise factor or a window, the links from which it was made. They hold the windows.
        neutral: For a reduction or a scan, a number that changes no other position's result if every input holds it
            at a position that is appended to the axis. An infinity stands for the extreme of an integer or boolean type
            too. None if there is no such number, as for a mean. Inserting the position elsewhere has the same effect,
            unless a result is an index, as that of ArgMax is.
        is_reversed: For a scan, whether a position may read later ones, as in a backward or bidirectional LSTM.
        size: The size of the factor if it is only a part of some axis, and otherwise None.
    """

    kind: FactorKind
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...] = ()
    links: tuple[Link, ...] = ()
    neutral: float | None = None
    is_reversed: bool = False
    size: Dim | None = None


AxisLinks: TypeAlias = Sequence[Link | Factor]
"""What `Op.axis_links` returns."""

_Axes: TypeAlias = Iterable[tuple[int, int]]


def reduction(inputs: _Axes, neutral: float | None, outputs: _Axes = ()) -> Factor:
    """Return an entry for `Op.axis_links` which says that the op combines all positions of an axis, as a sum does.

    Args:
        inputs: The axes that are reduced together. Each is a pair of an input's index and one of its axes.
        neutral: The number that has no effect on the result, such as 0 for a sum. It is None if there is no such
            number, as for a mean.
        outputs: The output axes that still have a result for each position, as in a Softmax. They are pairs too.
    """
    return _factor(FactorKind.REDUCTION, inputs, outputs, neutral, "reduction([(0, 1), (1, 0)], neutral=0)")


def scan(inputs: _Axes, outputs: _Axes, neutral: float | None = None, is_reversed: bool = False) -> Factor:
    """Return an entry for `Op.axis_links` which says that each position reads the earlier ones, as in a CumSum.

    The arguments are as for `reduction`. With `is_reversed`, a position may read later ones.

    An output that is not listed, such as the last state of an LSTM, depends on all positions.
    """
    call = "scan([(0, 1)], [(0, 1)], neutral=0, is_reversed=True)"
    check_kind(is_reversed, bool, "is_reversed", "True or False", call)
    return _factor(FactorKind.SCAN, inputs, outputs, neutral, call)._replace(is_reversed=is_reversed)


def opaque(inputs: _Axes, outputs: _Axes = ()) -> Factor:
    """Return an entry for `Op.axis_links` which says that each output position may read all positions of an axis.

    That is assumed of any axis without an entry. Use this to add that the axes in `outputs` have one result for each
    input position, in the same order. The axes are given as for `reduction`.
    """
    return _factor(FactorKind.OPAQUE, inputs, outputs, None, "opaque([(0, 1)], [(0, 1)])")


def opaque_in_place(axes: Iterable[int]) -> list[Factor]:
    """Return an opaque factor for each of these axes of the first input, which the first output has too."""
    return [opaque([(0, axis)], [(0, axis)]) for axis in axes]


def _factor(kind: FactorKind, inputs: _Axes, outputs: _Axes, neutral: float | None, call: str) -> Factor:
    """Check the arguments of a function that builds a factor, and build it. `call` is an example of a right call."""
    if neutral is not None:
        check_kind(neutral, (int, float, numbers.Real), "neutral", "a number or None", call)
    return Factor(kind, _places(inputs, "inputs", call), _places(outputs, "outputs", call), neutral=neutral)


def _places(axes: _Axes, name: str, call: str) -> tuple[Place, ...]:
    expected = "a list of pairs of a tensor's index and an axis, both counted from 0"
    places = []
    for pair in check_list(axes, (tuple, list), name, expected, call):
        indices = [check_int(number, f"each number in {name}", call) for number in pair]
        if len(indices) != 2 or min(indices) < 0:
            raise UsageError(f"{name} must be {expected}, found {pair} in it; write {call}")
        places.append(Place(indices[0], indices[1]))
    return tuple(places)


def identity_links(input: int, axes: Iterable[int]) -> list[Link]:
    """Link each of these axes of an input, position by position, to the output axis of the same number."""
    return [Link(input, axis, axis) for axis in axes]


def identity_links_except(x: TensorType, *axes: int, input: int = 0) -> list[Link]:
    """Return the `identity_links` for all axes of an input of type `x`, except these, which may be negative."""
    excluded = {axis % max(x.rank, 1) for axis in axes}
    return identity_links(input, (axis for axis in range(x.rank) if axis not in excluded))


def broadcast_links(inputs: Sequence[TensorType | None], rank: int, trailing_unlinked: int = 0) -> list[Link]:
    """Link the axes of all inputs to those of an output of this rank, lined up from the end as in broadcasting.

    `trailing_unlinked` is how many axes at the end of each input get no link, such as 2 for the matrix axes of MatMul.
    """
    links = []
    for index, x in enumerate(inputs):
        if x is not None:
            for axis in range(x.rank - trailing_unlinked):
                links.append(Link(index, axis, axis + rank - x.rank, broadcasts=True))
    return links


def window_links(window: Window, x: TensorType, fill: float | None = None) -> list[Link]:
    """Link the spatial axes of a first input `[N, C, ...]` over which a window slides.

    An axis whose pad at the beginning depends on a symbolic size gets no link. `fill` is as for `Reach`.
    """
    pads_begin, _ = window.pads(x.dims[2:])
    spatial_axes = zip(window.strides, window.extents, window.dilations, pads_begin)
    links = []
    for axis, (stride, extent, dilation, pad) in enumerate(spatial_axes, start=2):
        if pad.value is not None:
            reach = Reach(stride, -pad.value, extent - 1 - pad.value, dilation=dilation, fill=fill)
            links.append(Link(0, axis, axis, reach))
    return links
