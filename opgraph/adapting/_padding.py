"""Lets a model take any size, by padding its inputs and cropping its outputs inside it."""

from collections.abc import Mapping
from fractions import Fraction

import attrs

from .. import ops
from ..analysis import ValidSizes, plain_sets, ties
from ..dims import INF, Dim, SizeSet, equal, maximum, minimum, prove, symbol, wrap
from ..errors import AdaptationError, no_such
from ..graph import Graph, Value, copy_node, copy_nodes, input_symbols, name_anonymous_dims, take_over
from ..ops import size_of
from ..passes import TakeKnownBranches
from ..types import TensorType, dims_in
from ._interface import check_stateless, without_declared_sizes

_MODES = ("edge", "reflect", "constant")
_MAX_LISTED = 16


@attrs.frozen
class Padding:
    """The answer of `accept_any_size`."""

    padded: dict[str, Dim]
    """For each symbol that is padded, the size that it is padded to."""
    cropped: dict[str, tuple[int, ...]]
    """For each output that is cropped, the axes."""
    left: tuple[str, ...]
    """The other outputs. They are those of the padded input."""
    limits: tuple[str, ...]
    """The rules that padding cannot lift, such as an upper limit."""

    def __str__(self) -> str:
        lines = [f"{name} is padded to {size}" for name, size in self.padded.items()] or ["no size needs padding"]
        for name, axes in self.cropped.items():
            lines.append(f"{name} is cropped on {'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}")
        lines += [f"{name} is left as it is: some or all of it is that of the padded input" for name in self.left]
        return "\n".join([*lines, *(f"{limit} still holds, as it is no matter of padding" for limit in self.limits)])


def accept_any_size(graph: Graph, *, mode: str = "edge") -> Padding:
    """Pad each constrained axis of the inputs at its end, in place, up to the next size of its plain rule.

    `mode` is `"edge"`, `"reflect"` or `"constant"`, which adds zeros. An output axis that is a multiple or a fraction
    of a padded one is cropped to match the input, rounding up.
    """
    if mode not in _MODES:
        raise no_such("mode", mode, _MODES)
    work = graph.clone()
    name_anonymous_dims(work)
    valid = ValidSizes(work)
    sets = plain_sets(valid)
    for name in (name for name, sizes in sets.items() if sizes.is_empty):
        raise AdaptationError(f"no value of {name} works, so there is no size to pad to")
    sizes = {
        name: symbol(name, 0, None if own.upper == INF else int(own.upper)) for name, own in input_symbols(work).items()
    }
    padded = {name: size for name in sets if (size := _next_size(sizes[name], sets[name])) is not None}
    limits = [f"{name} <= {each.upper}" for name, each in sets.items() if each.upper < INF]
    limits += map(str, (*ties(valid), *valid.branches))
    if not padded:
        return Padding({}, {}, (), tuple(limits))
    check_stateless(work)
    without_declared_sizes(work)
    crops = {value: _crops(value, {name: sets[name] for name in padded}, sizes) for value in work.outputs}
    left = tuple(value.name for value, crop in crops.items() if not _is_restored(value, crop, padded))
    wrapped = _wrapped(work, sizes, padded, crops, mode)
    TakeKnownBranches().run(wrapped)  # a padded size may show a runtime the fault in a branch that never runs
    take_over(graph, wrapped)
    return Padding(padded, {value.name: tuple(crop) for value, crop in crops.items() if crop}, left, tuple(limits))


def _members(sizes: SizeSet, count: int) -> range | list[int]:
    return [size for size in range(sizes.lower, int(min(sizes.upper + 1, sizes.lower + count))) if sizes.has(size)]


def _next_size(size: Dim, sizes: SizeSet) -> Dim | None:
    """The least of the set that is not below `size`; None if that is `size` itself, from 1 up to the set's limit."""
    period, span = sizes.period, max(sizes.start - sizes.lower, 0) + sizes.period
    first = _members(sizes, span)
    if sizes.lower <= 1 and len(first) == min(span, sizes.upper + 1 - sizes.lower):
        return None
    if sizes.lower == sizes.upper:
        return maximum(size, sizes.lower)
    irregular = [each for each in first if each < sizes.start]
    if len(first) > _MAX_LISTED:
        irregular, first = [], [each for each in first if each >= sizes.start][:1] or first[-1:]
    # A single size is as one whose period ends far beyond.
    steps = {each: 2**31 if each in irregular else period for each in first}
    return minimum(*(each % step + step * _periods(size, each, step) for each, step in steps.items()))


def _periods(size: Dim, least: int, period: int) -> Dim:
    """How many whole periods lie in the first of `least`, `least + period` and so on that is not below `size`."""
    count = (size + (period - 1 - least % period)) // period
    return maximum(count, least // period) if least > period or least % period else count


def _crops(value: Value, sets: Mapping[str, SizeSet], sizes: Mapping[str, Dim]) -> dict[int, Dim]:
    """The size to crop each axis of an output to, where that is in proportion to one padded size."""
    kind, found = value.type, {}
    for axis, dim in enumerate(kind.known_dims or () if isinstance(kind, TensorType) else ()):
        if len(dim.variables) == 1 and (name := min(dim.symbols, default="")) in sets:
            ratio = _ratio(dim, name, sets[name])
            if ratio:
                found[axis] = (sizes[name] * ratio.numerator + (ratio.denominator - 1)) // ratio.denominator
    return found


def _ratio(dim: Dim, name: str, sizes: SizeSet) -> Fraction | None:
    """The number that gives the dim, if it is multiplied by any size of the set."""
    first = [size for size in _members(sizes, max(sizes.start - sizes.lower, 0) + sizes.period + 1) if size]
    ratio = Fraction(dim.evaluate({name: first[0]}) or 0, first[0])
    for start in first[:_MAX_LISTED]:
        size = wrap(start) if start < sizes.start or sizes.lower == sizes.upper else start + sizes.period * symbol(name)
        if not prove(equal(dim.substitute({name: size}) * ratio.denominator, size * ratio.numerator)):
            return None
    return ratio


def _is_restored(value: Value, crops: Mapping[int, Dim], padded: Mapping[str, Dim]) -> bool:
    others = (dim for axis, dim in enumerate(dims_in(value.type)) if axis not in crops)
    return bool(crops) and all(dim.is_known and dim.symbols.isdisjoint(padded) for dim in others)


def _wrapped(
    graph: Graph, sizes: Mapping[str, Dim], padded: Mapping[str, Dim], crops: Mapping[Value, dict[int, Dim]], mode: str
) -> Graph:
    inputs = {value: copy_node(value.node, []).outputs[0] for value in graph.inputs}
    given = {}
    for old, new in inputs.items():
        given[old], kind = new, old.local_type
        if isinstance(kind, TensorType) and any(not dim.symbols.isdisjoint(padded) for dim in dims_in(kind)):
            new.node.op = new.node.op.evolve(type=kind.like([dim.substitute(sizes) for dim in kind.dims]))
            given[old] = _padded(new, [dim.substitute({**sizes, **padded}) for dim in kind.dims], mode)
    outputs = dict(zip(graph.outputs, copy_nodes(graph.nodes, given, graph.outputs)))
    for old, new in outputs.items():
        if old in inputs:
            outputs[old] = inputs[old]
        elif crop := crops[old]:
            outputs[old], new.name = ops.Slice()(new, [0] * len(crop), list(crop.values()), list(crop)), ""
        outputs[old].name, outputs[old].source = old.name, old.source
    return Graph(inputs.values(), [outputs[value] for value in graph.outputs], graph.name)


def _padded(x: Value, dims: list[Dim], mode: str) -> Value:
    amounts = [new - old for old, new in zip(x.tensor_type.dims, dims)]
    if mode != "reflect":
        return ops.Pad(mode=mode)(x, [*[0] * len(dims), *amounts])
    for axis in (axis for axis, amount in enumerate(amounts) if amount != 0):
        # Pad cannot reflect by more than the input has, which a short one needs.
        there_and_back = ops.Max()(2 * size_of(x, axis) - 2, 1)
        places = ops.Mod()(ops.Range()(0, dims[axis], 1), there_and_back)
        x = ops.Gather(axis=axis)(x, ops.Min()(places, there_and_back - places))
    return x
