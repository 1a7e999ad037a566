"""Decides which axes of a padded model's outputs can be cropped, and to what size.

An axis is cropped if two things are proved. Its size must be a fixed multiple or fraction of a padded symbol, and its
positions must line up with those of the padded input, so that the padding ends up at its end. The crop then removes the
positions that stand for padding alone. If H is padded from 5 to 8, `x[::2]` is cropped to 3 positions, and `x[1::2]` to
2.

Throughout, `size_sets` has the set of sizes that each padded symbol is rounded up to.
"""

import math
from collections.abc import Mapping
from fractions import Fraction

from opgraph.analysis import ValidSizes
from opgraph.analysis.axis_flow import AxisFlow
from opgraph.dims import Dim
from opgraph.dims.solver import SizeSet
from opgraph.errors import ShapeError
from opgraph.graph import Graph, Value
from opgraph.transforms.pad.alignment import Alignment, find_aligned_axes
from opgraph.transforms.pad.padded_sizes import constant_ratio
from opgraph.types import TensorType

Crop = dict[int, Dim]
"""The axes of one output that are cropped, each with the size to crop it to."""

_MIN_PERIODS = 4  # A trial size is at least this many periods, so that downsampled tensors keep several positions.
_LARGE_FACTOR = 8  # How much larger the second of the two trial sizes is.


def plan_crops(
    graph: Graph, valid: ValidSizes, size_sets: Mapping[str, SizeSet], unpadded: Mapping[str, Dim]
) -> dict[Value, Crop]:
    """Return the crop for each output of a model. It is empty for an output that must be left as it is.

    Args:
        graph: The model, before padding.
        valid: The sizes that it accepts.
        size_sets: The set of sizes that each padded symbol is rounded up to.
        unpadded: For each symbol, the size before padding, in terms of which the crops are written.
    """
    crops: dict[Value, Crop] = {}
    for value, alignments in zip(graph.outputs, _align_outputs(graph, valid, size_sets)):
        crops[value] = {}
        output_type = value.type
        if not isinstance(output_type, TensorType):
            continue
        for axis, dim in enumerate(output_type.known_dims or ()):
            if axis in alignments:
                size = _cropped_size(dim, alignments[axis], size_sets, unpadded)
                if size is not None:
                    crops[value][axis] = size
    return crops


def _cropped_size(
    dim: Dim, alignment: Alignment, size_sets: Mapping[str, SizeSet], unpadded: Mapping[str, Dim]
) -> Dim | None:
    """Return the size to crop an aligned axis of size `dim` to, or None if it cannot be cropped."""
    if len(dim.variables) != 1 or not dim.symbols & alignment.symbols:  # It must be a formula of one padded symbol.
        return None
    (name,) = dim.symbols
    ratio, offset = constant_ratio(dim, name, size_sets[name]), alignment.crop_offset()
    if not ratio or ratio * alignment.stride != 1 or offset is None:
        return None
    # This is `ceil((size - offset) * ratio)` in integer arithmetic, where `ceil(a/b)` is `(a + b - 1)//b`.
    rounding = ratio.denominator - 1 - math.floor(offset * ratio.numerator)
    return (unpadded[name] * ratio.numerator + rounding) // ratio.denominator


def _align_outputs(graph: Graph, valid: ValidSizes, size_sets: Mapping[str, SizeSet]) -> list[dict[int, Alignment]]:
    """Return, for each output, the axes that line up with a padded one and how they do.

    They must do so in the same way at a usual size and at a much larger one. That rules out any offset which is
    counted from the end of an axis, or is computed from its size.
    """
    none_aligned: list[dict[int, Alignment]] = [{} for _ in graph.outputs]
    usual = valid.typical(batch=2, distinct=True)
    if usual is None:
        return none_aligned
    small = usual | {name: max(usual[name], _MIN_PERIODS * sizes.period) for name, sizes in size_sets.items()}
    large = small | {name: _LARGE_FACTOR * small[name] + sizes.period for name, sizes in size_sets.items()}

    trials = []
    for target in small, large:
        trial_sizes = valid.recommended(target) or usual  # These are valid sizes near the target.
        if 0 in trial_sizes.values():
            return none_aligned
        try:
            flow = AxisFlow(graph, trial_sizes)
        except ShapeError:
            return none_aligned
        trials.append(find_aligned_axes(flow, _align_inputs(graph, size_sets)))

    confirmed = []
    for at_small, at_large in zip(*trials):
        confirmed.append({axis: alignment for axis, alignment in at_small.items() if at_large.get(axis) == alignment})
    return confirmed


def _align_inputs(graph: Graph, size_sets: Mapping[str, SizeSet]) -> dict[tuple[str, int], Alignment | None]:
    """Return the alignment of each padded input axis, by the input's name and the axis.

    An axis of size `2*W` has two positions for each of `W`, and so a stride of 1/2. An axis whose size is not a fixed
    multiple or fraction of one symbol gets None.
    """
    alignments: dict[tuple[str, int], Alignment | None] = {}
    for value in graph.inputs:
        for axis, dim in enumerate(value.tensor_type.known_dims or ()):
            names = dim.symbols & size_sets.keys()
            if not names:
                continue
            name = min(names)
            ratio = constant_ratio(dim, name, size_sets[name]) if len(dim.variables) == 1 else None
            if ratio:
                stride = 1 / ratio
                alignments[value.name, axis] = Alignment(frozenset(names), stride, low=Fraction(0), high=stride)
            else:
                alignments[value.name, axis] = None
    return alignments
