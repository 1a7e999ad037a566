"""Defines `accept_any_size`, which pads a model's inputs and crops its outputs inside the model.

The exact set of sizes that a model accepts can be intricate. `ValidSizes` therefore also gives each symbol a plain
rule, which is a simple subset such as the multiples of 32. Each symbol is padded up to the next size of its plain rule.
The new graph is a copy of the old one between padding nodes and Slice nodes, and it replaces the caller's graph only
once all checks have passed.

Throughout, `padded` has the formula of the padded size for each symbol that needs one, such as `16*((H + 15)//16)`.
"""

import heapq
from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby, islice

import attrs

from opgraph import ops
from opgraph.analysis import ValidSizes
from opgraph.analysis.sizes.valid import accepted_sets, joint_conditions, plain_sets, tolerated_sizes
from opgraph.arguments import check_kind
from opgraph.conversion.lowerings.slicing import pad_by_gathering
from opgraph.dims import Condition, Dim, symbol
from opgraph.dims.atoms import INF
from opgraph.dims.conditions import TRUE, substitute
from opgraph.dims.keys import NamedSizes
from opgraph.dims.printer import format_integer
from opgraph.errors import AdaptationError, unknown_name_error
from opgraph.graph import Graph, Value, constant
from opgraph.graph.adoption import copy_node
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.assumed import restate, set_assumed
from opgraph.graph.clone import copy_nodes
from opgraph.graph.editing.interface import input_symbols, name_anonymous_dims
from opgraph.graph.graph import replace_contents
from opgraph.graph.inference.limits import image_sides
from opgraph.graph.node import as_value
from opgraph.graph.value import propagate_annotations
from opgraph.ops.building.helpers import size_of
from opgraph.passes import TakeKnownBranches
from opgraph.transforms.common import check_stateless, drop_declared_sizes, refusal
from opgraph.transforms.pad.cropping import Crop, plan_crops
from opgraph.transforms.pad.padded_sizes import leading_members, round_up_to_set
from opgraph.types import ElementType, TensorType
from opgraph.types.value_types import dims_in, inner_tensor_type

_MODES = ("edge", "reflect", "constant")
_FLOAT8_SHAPE_OPSET = 21  # The first opset at which ONNX Runtime's Shape takes 8-bit floats.
_MAX_EXAMPLES = 4  # How many sizes the report lists at which the result may change.
# ONNX Runtime's Pad and Slice take these types. Others are padded in a wider type, which holds all their values.
_PADDABLE_DTYPES = ("bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64")


@attrs.frozen
class Padding:
    """The report that `accept_any_size` returns on what it did to a model. Print it for a summary."""

    padded: dict[str, Dim]
    """For each symbol that is padded, the size that it is padded to."""
    cropped: dict[str, tuple[int, ...]]
    """For each output that is cropped, the axes on which it is."""
    left: tuple[str, ...]
    """The outputs that are not cropped on every axis that padding may affect, and so may include padding."""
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
        lines = [f"{name} is padded to {size}" for name, size in self.padded.items()]
        if not lines:
            lines = ["no size needs padding; for fixed shapes, use `opgraph static` or `og.make_static`"]
        for name, axes in self.cropped.items():
            lines.append(f"{name} is cropped on {'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}")
        lines += [f"{name} is not fully cropped, so it may include results for the padding" for name in self.left]
        for name, sizes in self.changed.items():
            lines.append(
                f"the result may change at sizes that the model already accepted, such as {name} = "
                f"{', '.join(map(str, sizes))}: they are now padded too"
            )
        lines += [f"the padding assumes {limit}; past that, the result may change" for limit in self.assumed]
        lines += [f"padding cannot lift this rule, so it still applies: {limit}" for limit in self.limits]
        return "\n".join(lines)


def accept_any_size(graph: Graph, *, mode: str = "edge") -> Padding:
    """Pad each constrained axis of the inputs at its end, in place, up to the next size of its plain rule.

    A plain rule is a simple set of valid sizes, such as the multiples of 32. At those sizes the result is unchanged.
    The report's `changed` tells whether the model accepted other sizes too, since these get padded as well.

    An output axis is cropped if it is a multiple or a fraction of a padded one and its positions are proved to line up
    with it. The crop removes the positions that stand for padding alone.

    Args:
        graph: The model.
        mode: What to pad with: `"edge"`, `"reflect"`, or `"constant"` for zeros.

    Returns:
        A report of what was padded and cropped.

    Raises:
        AdaptationError: The model cannot be padded. The graph is then left as it was.
        UsageError: The mode is unknown.

    Example:
        >>> x = og.parameter("x", "float32", [1, 1, "H", 2])
        >>> y = ops.SpaceToDepth(blocksize=2)(x)
        >>> report = og.accept_any_size(og.Graph([x], [y]))
        >>> print(report.padded["H"])
        2*((H + 1)//2)
    """
    check_graph(graph, "og.accept_any_size(GRAPH)")
    check_kind(mode, str, "mode", "a name", "og.accept_any_size(graph, mode='edge')")
    if mode not in _MODES:
        raise unknown_name_error("mode", mode, _MODES)
    source = graph.clone()
    name_anonymous_dims(source)
    valid = ValidSizes(source)
    size_sets = plain_sets(valid)
    for name, sizes in size_sets.items():
        if sizes.is_empty:
            raise AdaptationError(f"no value of {name} works, so there is no size to pad to")

    unpadded = _symbols_without_lower_bounds(source)
    padded = {}
    for name, sizes in size_sets.items():
        padded_size = round_up_to_set(unpadded[name], sizes)
        if padded_size is not None:
            padded[name] = padded_size
    upper_limits = [
        f"{name} <= {format_integer(int(sizes.upper))}" for name, sizes in size_sets.items() if sizes.upper < INF
    ]
    limits = (*upper_limits, *_remaining_rules(valid, padded))
    if not padded:
        return Padding(padded={}, cropped={}, left=(), limits=limits)

    check_stateless(source)
    changed = _find_changed_sizes(source, valid, padded)
    drop_declared_sizes(source)
    TakeKnownBranches().run(source)
    crops = plan_crops(source, valid, {name: size_sets[name] for name in padded}, unpadded)
    left = tuple(value.name for value, crop in crops.items() if not _is_fully_cropped(value, crop, padded))

    result = _build_padded_model(source, unpadded, padded, crops, mode)
    set_assumed(result, restate(source.assumed, padded))  # The padding itself meets some of these conditions.
    _check_branches_can_run(result)
    # Dead branches are removed, because a padded size may show a runtime the fault in a branch that never runs.
    TakeKnownBranches().run(result)
    assumed = _assumed_limits(source, valid, padded)
    replace_contents(graph, result)
    cropped = {value.name: tuple(crop) for value, crop in crops.items() if crop}
    return Padding(padded, cropped, left, limits, changed, assumed)


def _symbols_without_lower_bounds(graph: Graph) -> dict[str, Dim]:
    """Return the symbols for the new model's inputs, by name. They keep only their upper bounds.

    A sympy symbol stays, unless it is even or odd, which the new model's sizes need not be.
    """
    symbols = {}
    for name, declared in input_symbols(graph).items():
        upper = None if declared.upper == INF else int(declared.upper)
        symbols[name] = symbol(declared if declared.parity is None else name, 0, upper)
    return symbols


# The report.


def _before_padding(condition: Condition, padded: Mapping[str, Dim]) -> Condition:
    """Return what a condition of the original model asks of the sizes that the padded model is given."""
    replacements = {variable: padded[variable.name] for variable in condition.variables if variable.name in padded}
    return substitute(condition, replacements)


def _remaining_rules(valid: ValidSizes, padded: Mapping[str, Dim]) -> list[str]:
    """Return the rules that tie several sizes, and those of branches, as they hold for the padded model."""
    conditions = (_before_padding(condition, padded) for condition in joint_conditions(valid))
    rules = [str(condition) for condition in conditions if condition is not TRUE]
    for branch in valid.branches:
        branch_symbols = {name for rule in branch.rules for name in rule.symbols}
        names = sorted(branch_symbols & padded.keys())
        rules.append(f"{branch} (for {' and '.join(names)} after padding)" if names else str(branch))
    return rules


def _assumed_limits(graph: Graph, valid: ValidSizes, padded: Mapping[str, Dim]) -> tuple[str, ...]:
    """Return the limits that shape inference has assumed on padded symbols, other than on the sides of an image.

    A formula that passes through float32, for example, holds only up to some size. No image is that large, but a
    signal may be that long.
    """
    lengths = padded.keys() - image_sides(value.local_type for value in graph.inputs)
    conditions = (assumption.condition for assumption in valid.assumptions)
    return tuple(str(_before_padding(condition, padded)) for condition in conditions if condition.symbols & lengths)


def _find_changed_sizes(graph: Graph, valid: ValidSizes, padded: Mapping[str, Dim]) -> dict[str, tuple[int, ...]]:
    """Return the first few sizes of each symbol that are padded although the model may have run at them."""
    accepted, tolerated = accepted_sets(valid), tolerated_sizes(graph, padded)
    examples_by_symbol = {}
    for name, padded_size in padded.items():
        # The set repeats, and so does the padding. One period would show a change, and more give more examples.
        candidates = heapq.merge(leading_members(accepted[name], periods=3), tolerated[name])
        distinct = (size for size, _ in groupby(candidates))
        changed = (size for size in distinct if size != 0 and padded_size.evaluate({name: size}) != size)
        examples = tuple(islice(changed, _MAX_EXAMPLES))
        if examples:
            examples_by_symbol[name] = examples
    return examples_by_symbol


def _is_fully_cropped(output: Value, crop: Crop, padded: Mapping[str, Dim]) -> bool:
    """Return whether an output is cropped, and none of its other axes can depend on a padded size."""
    other_dims = (dim for axis, dim in enumerate(dims_in(output.type)) if axis not in crop)
    return bool(crop) and all(dim.is_known and padded.keys().isdisjoint(dim.symbols) for dim in other_dims)


# The new graph.


def _build_padded_model(
    graph: Graph, unpadded: Mapping[str, Dim], padded: Mapping[str, Dim], crops: Mapping[Value, Crop], mode: str
) -> Graph:
    """Return a copy of the model that pads its inputs and crops its outputs. `unpadded` has its new input symbols."""
    new_inputs = {value: copy_node(value.node, []).outputs[0] for value in graph.inputs}
    model_inputs = dict(new_inputs)  # What the copied nodes read in the place of each old input.
    before_padding, after_padding = NamedSizes(unpadded), NamedSizes({**unpadded, **padded})
    for old, new in new_inputs.items():
        if all(padded.keys().isdisjoint(dim.symbols) for dim in dims_in(old.local_type)):
            continue
        old_type = _check_paddable(old, graph)
        unpadded_dims = [dim.substitute(before_padding) for dim in old_type.dims]
        new.node.op = new.node.op.evolve(type=old_type.like(unpadded_dims))
        padded_dims = [dim.substitute(after_padding) for dim in old_type.dims]
        model_inputs[old] = _apply_in_paddable_dtype(new, partial(_pad, dims=padded_dims, mode=mode))
        propagate_annotations(old, model_inputs[old])

    new_outputs = dict(zip(graph.outputs, copy_nodes(graph.nodes, model_inputs, graph.outputs)))
    for old, new in new_outputs.items():
        if old in new_inputs:  # An input that is also an output is passed on without its padding.
            new_outputs[old] = new_inputs[old]
        elif crops[old]:
            new_outputs[old] = _apply_in_paddable_dtype(new, partial(_crop, crop=crops[old]))
            new.name = ""  # The cropped value takes over the name.
        new_outputs[old].name, new_outputs[old].source = old.name, old.source
    return Graph(new_inputs.values(), [new_outputs[value] for value in graph.outputs], graph.name)


def _check_paddable(value: Value, graph: Graph) -> TensorType:
    """Return the type of an input that needs padding, or raise if the padded model would not load in ONNX Runtime."""
    value_type = value.local_type
    if not isinstance(value_type, TensorType):
        raise AdaptationError(f"the input {value.name!r} would need padding, but it is no tensor: {value_type}")
    dtype, opset = value_type.dtype, graph.opsets.get("", _FLOAT8_SHAPE_OPSET)
    is_early_float8 = dtype.is_float and dtype.bits == 8 and opset < _FLOAT8_SHAPE_OPSET
    if dtype.bits < 8 or dtype is ElementType.FLOAT8_E8M0FNU or is_early_float8:
        reason = f"ONNX Runtime cannot read the shape of a tensor of {dtype} at this opset"
        raise AdaptationError(f"the input {value.name!r} would need padding, but {reason}")
    return value_type


def _check_branches_can_run(graph: Graph) -> None:
    """Raise if padding has left an If with a branch that cannot run, although the data may still choose it."""
    for inference in graph.infer().with_nested():
        for node in inference.graph.nodes:
            if node.op.is_a(ops.If) and any(inference.body(node, branch) is None for branch in node.subgraphs):
                condition = inner_tensor_type(inference.type(node.inputs[0])).elements
                if not condition or condition[0] is None:  # The sizes alone do not decide the condition.
                    raise refusal(node, "the data may choose a branch of it that cannot run at the padded sizes")


def _apply_in_paddable_dtype(x: Value, pad_or_crop: Callable[[Value], Value]) -> Value:
    """Pad or crop `x` with the given function, between two casts if runtimes cannot do so in its own element type."""
    dtype = x.dtype
    if dtype in _PADDABLE_DTYPES or not (dtype.is_float or dtype.is_integer):
        return pad_or_crop(x)
    wider = ElementType.FLOAT32 if dtype.is_float else ElementType.INT32
    has_infinities = dtype is ElementType.FLOAT8_E5M2  # A saturating cast would turn them into finite numbers.
    return ops.Cast(to=dtype, saturate=not has_infinities)(pad_or_crop(x.astype(wider)))


def _crop(x: Value, crop: Crop) -> Value:
    starts, ends, axes = [0] * len(crop), list(crop.values()), list(crop)
    return ops.Slice()(x, starts, ends, axes)


def _pad(x: Value, dims: list[Dim], mode: str) -> Value:
    """Pad each axis of `x` at its end, up to these dims."""
    amounts = [new - old for old, new in zip(x.tensor_type.dims, dims)]
    if mode == "reflect":
        for axis, amount in enumerate(amounts):
            if amount != 0:
                x = _reflect(x, axis, dims[axis])
        return x
    if x.dtype is ElementType.STRING:  # ONNX Runtime's Pad takes no strings.
        pads = [(as_value(0), as_value(amount)) for amount in amounts]
        return pad_by_gathering(mode, x, pads, constant("0", ElementType.STRING))
    nothing_before = [0] * len(dims)
    return ops.Pad(mode=mode)(x, [*nothing_before, *amounts])


def _reflect(x: Value, axis: int, length: Dim) -> Value:
    """Extend one axis to this length by going back and forth over it: 0, 1, 2, 1, 0, 1 and so on.

    This is a Gather, because Pad cannot reflect by more than the input has, which a short input needs.
    """
    round_trip = ops.Max()(2 * size_of(x, axis) - 2, 1)
    phase = ops.Mod()(ops.Range()(0, length, 1), round_trip)
    return ops.Gather(axis=axis)(x, ops.Min()(phase, round_trip - phase))
