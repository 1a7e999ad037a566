"""Defines `make_static`, which runs the stages that give a model fixed shapes.

All work is done on a copy, so that a failure leaves the caller's graph as it was.
"""

from collections.abc import Mapping

from opgraph import ops
from opgraph.analysis import ValidSizes
from opgraph.dims import Dim, at_least
from opgraph.dims.conditions import TRUE, all_of
from opgraph.dims.expr import as_dim
from opgraph.dims.keys import SymbolLike
from opgraph.errors import AdaptationError, UsageError
from opgraph.graph import Graph, Value, parameter
from opgraph.graph.adoption import copy_node
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.editing.rewriting import substitute
from opgraph.graph.graph import replace_contents
from opgraph.graph.inference.cache import refinement_of
from opgraph.graph.node import parameter_op
from opgraph.passes import simplify
from opgraph.transforms.common import (
    FUSION_PASSES,
    assemble_model,
    check_onnx_agrees,
    check_stateless,
    correct_misread_sizes,
    refusal,
    working_copy,
)
from opgraph.transforms.static.bounds import SizedModel, SizeLike, apply_sizes, check_original_formulas, stored_size
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.caches import fit_to_input, match_caches
from opgraph.transforms.static.converter import Converter
from opgraph.transforms.static.cut_advice import with_cut_advice
from opgraph.transforms.static.overhead import measure_overhead
from opgraph.transforms.static.padded import Extent, Padded
from opgraph.transforms.static.report import StaticShapes, pad_to, record_in_metadata
from opgraph.transforms.static.sizes import RealSizes
from opgraph.types import Tensor, TensorType


def make_static(
    graph: Graph, sizes: Mapping[SymbolLike, SizeLike], *, cache: Mapping[str, str] | None = None
) -> StaticShapes:
    """Give every tensor a fixed shape, in place, so that the model stays exact for all inputs within the bounds.

    Each input gets its greatest size, and holds the real data at the start of each axis. Each symbol that has bounds
    becomes an `int32[1]` input of the same name, which tells its real size. The start of each output then equals the
    original's output, whatever the padding holds. The model is also simplified, without fusions.

    Args:
        graph: The model.
        sizes: For each symbol: a number, bounds such as `(1, 512)` or `"1..512"`, or a formula such as `"past + seq"`.
            A symbol may be left out if the graph gives it bounds, or if it follows from the others.
        cache: For each input that is a decoder's cache, the name of the output that is its next value. That output gets
            the input's shape. The names may have wildcards, as in `{"past.*": "present.*"}`.

    Returns:
        A report with the real shapes of the outputs and the extra cost, which can also pad and crop.

    Raises:
        AdaptationError: The model cannot be made exact. The error names the node, and says where to cut the model.
        ShapeError: The model runs at none of these sizes.
        UsageError: A size or a cache is not valid for this model. After any error, the graph is as it was.

    Example:
        >>> x = og.parameter("x", "float32", ["T"])
        >>> graph = og.Graph([x], [ops.Softmax(axis=0)(x)])
        >>> report = og.make_static(graph, {"T": (1, 4)})
        >>> [f"{value.name}: {value.type}" for value in graph.inputs]
        ['x: float32[4]', 'T: int32[1]']
        >>> report.run(lambda feeds: og.evaluate(graph, feeds), {"x": [3.0, 3.0]})
        [array([0.5, 0.5], dtype=float32)]
    """
    check_graph(graph, "og.make_static(GRAPH, sizes)")
    check_stateless(graph)
    caches = match_caches(graph, cache)
    source = working_copy(graph)
    declared = {value.name: parameter_op(value).type for value in source.inputs}
    model = apply_sizes(source, sizes)
    _free_names_for_sizes(model)
    try:
        result, report = _build_static_model(model, declared, caches)
    except AdaptationError as error:
        check_original_formulas(graph, model)
        raise with_cut_advice(error, graph) from None
    replace_contents(graph, result)
    graph.functions, graph.saves_shapes = {}, True  # Other tools have no shape rules for a runtime's own ops.
    record_in_metadata(graph, report)
    return report


def _free_names_for_sizes(model: SizedModel) -> None:
    """Rename the inner tensors that are named like a bounded symbol, and raise if an input or an output is."""
    for value in *model.graph.inputs, *model.graph.outputs:
        if value.name in model.bounds:
            name, (low, high) = value.name, model.bounds[value.name]
            advice = f"rename that tensor, or the symbol, as in {name}={name}_size and {name}_size={low}..{high}"
            raise UsageError(f"the size {name} needs an input of its name, which an input or output has; {advice}")
    for graph in model.graph.walk():
        for value in [value for node in graph.nodes for value in node.outputs if value.name in model.bounds]:
            value.name = ""  # The graph gives it an unused name.


def _build_static_model(
    model: SizedModel, declared: Mapping[str, object], caches: dict[str, str]
) -> tuple[Graph, StaticShapes]:
    """Return the static model and its report. `declared` has the inputs' types from before the sizes were applied."""
    source = model.graph
    facts = refinement_of(model.unsimplified).facts  # Simplifying may remove a node that restricts the sizes.
    simplify(source, skip=FUSION_PASSES)
    size_inputs = {name: parameter(name, "int32", [1]) for name in model.bounds}
    symbols = {variable: size_inputs[name] for name, variable in input_symbols(source).items()}
    builder = Builder(RealSizes(facts.merge(refinement_of(source).facts), symbols))

    inputs = {value: _padded_input(value, declared[value.name], model, builder.sizes) for value in source.inputs}
    converter = Converter(builder, inputs)
    converter.run(source.nodes)
    outputs = {}
    for value in source.outputs:
        x = inputs[value] if value in inputs else converter.padded(value)
        outputs[value.name] = builder.compact(x, range(x.rank))
    output_shapes = {name: x.dims for name, x in outputs.items()}
    _fit_caches(builder, caches, {value.name: x for value, x in inputs.items()}, outputs)

    new_inputs = [*(x.value for x in inputs.values()), *size_inputs.values()]
    result = assemble_model(source, new_inputs, [outputs[value.name].value for value in source.outputs], assumed=())
    _standardize_signals(result)
    correct_misread_sizes(result)
    _check_static(result)
    result.saves_shapes = True
    check_onnx_agrees(result, "the static model")

    valid = _limited_by_caches(model, [outputs[name] for name in caches.values()])
    greatest = model.valid.nearest(model.greatest) or model.greatest
    defaults = {
        old.name: parameter_op(old).default for old, x in inputs.items() if parameter_op(x.value).default is not None
    }
    report = StaticShapes(
        bounds=model.bounds,
        replaced=model.replaced,
        derived=model.derived,
        input_shapes={value.name: _declared_dims(value) for value in source.inputs},
        output_shapes=output_shapes,
        inputs={value.name: _plain_type(value) for value in result.inputs},
        outputs={value.name: _plain_type(value) for value in result.outputs},
        cache=caches,
        overhead=measure_overhead(source, result, greatest),
        valid_sizes=valid,
        default_shapes={name: default.shape for name, default in defaults.items() if default is not None},
        output_order=tuple(value.name for value in source.outputs),
    )
    return result, report


def _declared_dims(graph_input: Value) -> tuple[Dim, ...]:
    declared = parameter_op(graph_input).type
    assert isinstance(declared, TensorType)
    return declared.dims


def _plain_type(value: Value) -> TensorType:
    return TensorType(value.dtype, value.tensor_type.static_shape)


def _padded_input(value: Value, declared: object, model: SizedModel, sizes: RealSizes) -> Padded:
    """Return a copy of an input that has the greatest size that the caller's bounds allow.

    Its default is padded too. One that is too large for the new shape is dropped.
    """
    assert isinstance(declared, TensorType)
    free = {name: size for name, size in model.replaced.items() if name not in model.bounds}
    shape = tuple(stored_size(size.substitute(free), model.bounds) for size in declared.dims)
    layout = tuple((Extent(sizes.simplify(size), stored),) for size, stored in zip(_declared_dims(value), shape))
    copy = copy_node(value.node, []).outputs[0]
    if declared.static_shape is None:
        default = parameter_op(value).default
        if default is not None:
            fits = all(size.lower <= length <= size.upper for size, length in zip(_declared_dims(value), default.shape))
            default = Tensor(pad_to(default.numpy(), shape)) if fits else None
        copy.node.op = ops.Parameter(type=declared.like(map(as_dim, shape)), default=default)
    return Padded(copy, layout)


def _fit_caches(
    builder: Builder, caches: dict[str, str], inputs: dict[str, Padded], outputs: dict[str, Padded]
) -> None:
    """Replace each output cache in `outputs` by one that has the shape of its input."""
    fitted = set(inputs)  # An output that is an input, or that goes back into another input, must keep its shape.
    for input_name, name in caches.items():
        target = inputs[input_name]
        try:
            if name in fitted and outputs[name].shape != target.shape:
                raise UsageError(f"the output must have the shape {list(outputs[name].shape)} for another input")
            outputs[name] = fit_to_input(builder, outputs[name], target)
        except UsageError as error:
            raise error.add_location(f"cache {input_name}={name}") from None
        fitted.add(name)


def _limited_by_caches(model: SizedModel, caches: list[Padded]) -> ValidSizes:
    """Return the sizes that the original accepts, and at which each of these outputs has room for its real data."""
    limits = (at_least(capacity, size) for x in caches for size, capacity in zip(x.dims, x.shape))
    room = all_of(dict.fromkeys(limits))
    return model.valid if room is TRUE else ValidSizes(model.unsimplified, where=room)


def _standardize_signals(graph: Graph) -> None:
    """Give the signal of each STFT its third axis. PyTorch leaves that out, and `onnx` then infers no shape."""
    for node in list(graph.nodes):
        if node.op.is_a(ops.STFT) and node.inputs[0].tensor_type.rank == 2:
            signal = ops.Unsqueeze()(node.inputs[0], [2])
            substitute(node.outputs, copy_node(node, [signal, *node.inputs[1:]]).outputs)


def _check_static(graph: Graph) -> None:
    """Raise an `AdaptationError` unless inference finds a fixed shape for every tensor of the new model."""
    for node in graph.nodes:
        if node.subgraphs or node.op.is_a((ops.Shape, ops.Size, ops.NonZero)):
            raise refusal(node, "it could not be replaced by ops on fixed shapes")
        for value in node.outputs:
            if not isinstance(value.local_type, TensorType) or value.local_type.static_shape is None:
                raise refusal(node, f"its output would have no fixed shape, but be {value.local_type}")
