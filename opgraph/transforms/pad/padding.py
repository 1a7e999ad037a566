"""Lets a model take any size, by padding its inputs and cropping its outputs inside it."""

import heapq
import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial
from itertools import groupby, islice

import attrs

from opgraph import ops
from opgraph.analysis import ValidSizes
from opgraph.analysis.axis_flow import Wiring
from opgraph.analysis.sizes.valid import accepted_sets, joint_conditions, plain_sets, tolerated_sizes
from opgraph.conversion.lowerings.slicing import pad_by_gathering
from opgraph.dims import Condition, Dim, equal, maximum, minimum, prove, symbol
from opgraph.dims.atoms import INF
from opgraph.dims.conditions import TRUE, substitute
from opgraph.dims.expr import as_dim
from opgraph.dims.solver import SizeSet
from opgraph.errors import AdaptationError, ShapeError, unknown_name_error
from opgraph.graph import Graph, Value, constant
from opgraph.graph.adoption import copy_node
from opgraph.graph.clone import copy_nodes
from opgraph.graph.editing.interface import input_symbols, name_anonymous_dims
from opgraph.graph.graph import replace_contents
from opgraph.graph.inference.limits import image_sides
from opgraph.graph.node import as_value
from opgraph.graph.value import propagate_annotations
from opgraph.ops.building.helpers import size_of
from opgraph.passes import TakeKnownBranches
from opgraph.transforms.common import check_stateless, drop_declared_sizes, refusal
from opgraph.transforms.pad.alignment import Alignment, aligned_axes
from opgraph.types import ElementType, TensorType
from opgraph.types.value_types import dims_in, inner_tensor_type

_MODES = ("edge", "reflect", "constant")
_MAX_LISTED = 16
_FLOAT8_SHAPE_OPSET = 21  # from which ONNX Runtime's Shape takes 8-bit floats
_MAX_EXAMPLES = 4  # of the sizes at which the result changes
# ONNX Runtime's Pad and Slice take these types. Others are moved about in a wider type, which holds all their values.
_MOVABLE = ("bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64")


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
    changed: dict[str, tuple[int, ...]] = attrs.field(factory=dict)
    """For each symbol that is padded at sizes which the model already accepted, the first few of those sizes.

    The result at such a size may differ from the original's. They include sizes that only a runtime accepts, as ONNX
    Runtime does by letting a pooling's window overhang.
    """
    assumed: tuple[str, ...] = ()
    """The limits up to which the padded sizes are known to be right, other than those on the sides of an image."""

    def __str__(self) -> str:
        lines = [f"{name} is padded to {size}" for name, size in self.padded.items()] or ["no size needs padding"]
        for name, axes in self.cropped.items():
            lines.append(f"{name} is cropped on {'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}")
        lines += [f"{name} is left as it is: some or all of it is that of the padded input" for name in self.left]
        for name, sizes in self.changed.items():
            lines.append(
                f"the result may change at sizes that the model already accepted, such as {name} = "
                f"{', '.join(map(str, sizes))}: they are now padded too"
            )
        lines += [f"the padding assumes {limit}; past that, the result may change" for limit in self.assumed]
        return "\n".join([*lines, *(f"{limit} still holds, as it is no matter of padding" for limit in self.limits)])


def accept_any_size(graph: Graph, *, mode: str = "edge") -> Padding:
    """Pad each constrained axis of the inputs at its end, in place, up to the next size of its plain rule.

    `mode` is `"edge"`, `"reflect"` or `"constant"`, which adds zeros. An output axis is cropped if it is a multiple
    or a fraction of a padded one and its positions are proved to line up with it. The crop removes the positions that
    stand for padding alone.

    The result is unchanged at the sizes of the plain rule. The report's `changed` tells whether the model accepted
    other sizes too, as those are now padded.
    """
    if mode not in _MODES:
        raise unknown_name_error("mode", mode, _MODES)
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
    limits += _remaining_rules(valid, padded)
    if not padded:
        return Padding({}, {}, (), tuple(limits))
    check_stateless(work)
    changed = _changed_sizes(work, valid, padded)
    drop_declared_sizes(work)
    TakeKnownBranches().run(work)
    crops = _crops(work, valid, {name: sets[name] for name in padded}, sizes)
    left = tuple(value.name for value, crop in crops.items() if not _is_restored(value, crop, padded))
    wrapped = _wrapped(work, sizes, padded, crops, mode)
    _check_branches(wrapped)
    TakeKnownBranches().run(wrapped)  # a padded size may show a runtime the fault in a branch that never runs
    lengths = padded.keys() - image_sides(value.local_type for value in work.inputs)
    on_lengths = (each.condition for each in valid.assumptions if each.condition.symbols & lengths)
    assumed = tuple(str(_before_padding(condition, padded)) for condition in on_lengths)
    replace_contents(graph, wrapped)
    cropped = {value.name: tuple(crop) for value, crop in crops.items() if crop}
    return Padding(padded, cropped, left, tuple(limits), changed, assumed)


def _before_padding(condition: Condition, padded: Mapping[str, Dim]) -> Condition:
    """What a condition of the original model asks of the sizes that the padded model is given."""
    return substitute(condition, {each: padded[each.name] for each in condition.variables if each.name in padded})


def _remaining_rules(valid: ValidSizes, padded: Mapping[str, Dim]) -> list[str]:
    """The rules that tie several sizes, and those of branches, as they hold for the padded model."""
    conditions = (_before_padding(tie, padded) for tie in joint_conditions(valid))
    found = [str(condition) for condition in conditions if condition is not TRUE]
    for branch in valid.branches:
        names = sorted({name for rule in branch.rules for name in rule.symbols} & padded.keys())
        found.append(f"{branch} (for {' and '.join(names)} after padding)" if names else str(branch))
    return found


def _changed_sizes(graph: Graph, valid: ValidSizes, padded: Mapping[str, Dim]) -> dict[str, tuple[int, ...]]:
    """The first few sizes of each symbol that are padded although the model may have run at them."""
    found, sets, tolerated = {}, accepted_sets(valid), tolerated_sizes(graph, padded)
    for name, padded_size in padded.items():
        accepted = sets[name]
        # Past its start, the set repeats, and so does the padding. Another period gives more examples.
        candidates = _members(accepted, max(accepted.start - accepted.lower, 0) + 3 * accepted.period)
        in_order = (size for size, _ in groupby(heapq.merge(candidates, tolerated[name])))
        changed = (size for size in in_order if size and padded_size.evaluate({name: size}) != size)
        if examples := tuple(islice(changed, _MAX_EXAMPLES)):
            found[name] = examples
    return found


def _check_branches(padded: Graph) -> None:
    """Refuse if padding has left an If with a branch that cannot run, although the data may still choose it."""
    for types in padded.infer().with_nested():
        for node in types.graph.nodes:
            if node.op.is_a(ops.If) and any(types.body(node, branch) is None for branch in node.subgraphs):
                condition = inner_tensor_type(types.type(node.inputs[0])).elements
                if not condition or condition[0] is None:
                    raise refusal(node, "the data may choose a branch of it that cannot run at the padded sizes")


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
    found = minimum(*(each % step + step * _periods(size, each, step) for each, step in steps.items()))
    if len(irregular) == len(first):  # a size past the last is left for the model to refuse
        return minimum(found, maximum(size, first[-1]))
    return found


def _periods(size: Dim, least: int, period: int) -> Dim:
    """How many whole periods lie in the first of `least`, `least + period` and so on that is not below `size`."""
    count = (size + (period - 1 - least % period)) // period
    return maximum(count, least // period) if least > period or least % period else count


def _crops(
    graph: Graph, valid: ValidSizes, sets: Mapping[str, SizeSet], sizes: Mapping[str, Dim]
) -> dict[Value, dict[int, Dim]]:
    """For each output, the axes that can be cropped and the size to crop each to. `sets` has the padded symbols."""
    crops: dict[Value, dict[int, Dim]] = {}
    for value, aligned in zip(graph.outputs, _aligned_outputs(graph, valid, sets)):
        kind, crops[value] = value.type, {}
        for axis, dim in enumerate(kind.known_dims or () if isinstance(kind, TensorType) else ()):
            name = min(dim.symbols, default="")
            if axis in aligned and len(dim.variables) == 1 and name in aligned[axis].symbols:
                ratio, offset = _ratio(dim, name, sets[name]), aligned[axis].crop_offset()
                if ratio and ratio * aligned[axis].step == 1 and offset is not None:
                    # This is `(size - offset) * ratio`, rounded up.
                    rounding = ratio.denominator - 1 - math.floor(offset * ratio.numerator)
                    crops[value][axis] = (sizes[name] * ratio.numerator + rounding) // ratio.denominator
    return crops


def _aligned_outputs(graph: Graph, valid: ValidSizes, sets: Mapping[str, SizeSet]) -> list[dict[int, Alignment]]:
    """For each output, the axes that line up with a padded one.

    They must do so in the same way at a usual size and at a much larger one. That rules out any offset which is
    counted from the end of an axis, or is computed from its size.
    """
    nothing: list[dict[int, Alignment]] = [{} for _ in graph.outputs]
    usual = valid.typical(batch=2, distinct=True)
    if usual is None:
        return nothing
    # At four periods, even the coarsest tensor has several positions.
    small = usual | {name: max(usual[name], 4 * each.period) for name, each in sets.items()}
    large = small | {name: 8 * small[name] + each.period for name, each in sets.items()}
    found = []
    for aims in small, large:
        sizes = valid.recommended(aims) or usual
        if 0 in sizes.values():
            return nothing
        try:
            wiring = Wiring(graph, sizes)
        except ShapeError:
            return nothing
        found.append(aligned_axes(wiring, _input_alignments(graph, sets)))
    return [{axis: each for axis, each in first.items() if second.get(axis) == each} for first, second in zip(*found)]


def _input_alignments(graph: Graph, sets: Mapping[str, SizeSet]) -> dict[tuple[str, int], Alignment | None]:
    """Each input axis that is padded. One of size `2*W` has two positions for each of `W`."""
    found: dict[tuple[str, int], Alignment | None] = {}
    for value in graph.inputs:
        for axis, dim in enumerate(value.tensor_type.known_dims or ()):
            if names := dim.symbols & sets.keys():
                name = min(names)
                ratio = _ratio(dim, name, sets[name]) if len(dim.variables) == 1 else None
                step = 1 / ratio if ratio else None
                found[value.name, axis] = None if step is None else Alignment(frozenset(names), step, Fraction(0), step)
    return found


def _ratio(dim: Dim, name: str, sizes: SizeSet) -> Fraction | None:
    """The number that gives the dim, if it is multiplied by any size of the set."""
    first = [size for size in _members(sizes, max(sizes.start - sizes.lower, 0) + sizes.period + 1) if size]
    ratio = Fraction(dim.evaluate({name: first[0]}) or 0, first[0])
    for start in first[:_MAX_LISTED]:
        size = (
            as_dim(start) if start < sizes.start or sizes.lower == sizes.upper else start + sizes.period * symbol(name)
        )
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
        if any(not dim.symbols.isdisjoint(padded) for dim in dims_in(kind)):
            kind = _paddable_type(old, graph)
            new.node.op = new.node.op.evolve(type=kind.like([dim.substitute(sizes) for dim in kind.dims]))
            dims = [dim.substitute({**sizes, **padded}) for dim in kind.dims]
            given[old] = _in_movable_type(new, partial(_padded, dims=dims, mode=mode))
            propagate_annotations(old, given[old])
    outputs = dict(zip(graph.outputs, copy_nodes(graph.nodes, given, graph.outputs)))
    for old, new in outputs.items():
        if old in inputs:
            outputs[old] = inputs[old]
        elif crop := crops[old]:
            outputs[old], new.name = _in_movable_type(new, partial(_cropped, crop=crop)), ""
        outputs[old].name, outputs[old].source = old.name, old.source
    return Graph(inputs.values(), [outputs[value] for value in graph.outputs], graph.name)


def _paddable_type(value: Value, graph: Graph) -> TensorType:
    """The type of an input that needs padding. It is refused if the padded model would not load in ONNX Runtime."""
    kind = value.local_type
    if not isinstance(kind, TensorType):
        raise AdaptationError(f"the input {value.name!r} would need padding, but it is no tensor: {kind}")
    dtype, opset = kind.dtype, graph.opsets.get("", _FLOAT8_SHAPE_OPSET)
    is_early_float8 = dtype.is_float and dtype.bits == 8 and opset < _FLOAT8_SHAPE_OPSET
    if dtype.bits < 8 or dtype is ElementType.FLOAT8_E8M0FNU or is_early_float8:
        reason = f"ONNX Runtime cannot read the shape of a tensor of {dtype} at this opset"
        raise AdaptationError(f"the input {value.name!r} would need padding, but {reason}")
    return kind


def _in_movable_type(x: Value, move: Callable[[Value], Value]) -> Value:
    """Pads or crops by `move`, between two casts if runtimes cannot do so in the type of `x`."""
    dtype = x.dtype
    if dtype in _MOVABLE or not (dtype.is_float or dtype.is_integer):
        return move(x)
    wider = ElementType.FLOAT32 if dtype.is_float else ElementType.INT32
    keeps_infinities = dtype is ElementType.FLOAT8_E5M2
    return ops.Cast(to=dtype, saturate=not keeps_infinities)(move(x.astype(wider)))


def _cropped(x: Value, crop: Mapping[int, Dim]) -> Value:
    return ops.Slice()(x, [0] * len(crop), list(crop.values()), list(crop))


def _padded(x: Value, dims: list[Dim], mode: str) -> Value:
    amounts = [new - old for old, new in zip(x.tensor_type.dims, dims)]
    if mode != "reflect" and x.dtype is ElementType.STRING:  # ONNX Runtime's Pad takes no strings
        ends = [(as_value(0), as_value(amount)) for amount in amounts]
        return pad_by_gathering(mode, x, ends, constant("0", ElementType.STRING))
    if mode != "reflect":
        return ops.Pad(mode=mode)(x, [*[0] * len(dims), *amounts])
    for axis in (axis for axis, amount in enumerate(amounts) if amount != 0):
        # Pad cannot reflect by more than the input has, which a short one needs.
        there_and_back = ops.Max()(2 * size_of(x, axis) - 2, 1)
        places = ops.Mod()(ops.Range()(0, dims[axis], 1), there_and_back)
        x = ops.Gather(axis=axis)(x, ops.Min()(places, there_and_back - places))
    return x
