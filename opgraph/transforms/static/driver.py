"""Defines `make_static`, which runs the stages that give a model fixed shapes.

All work is done on a copy, so that a failure leaves the caller's graph as it was.
"""

from collections.abc import Mapping

from opgraph import ops
from opgraph.dims import Dim
from opgraph.dims.expr import as_dim
from opgraph.dims.keys import SymbolLike, by_name
from opgraph.errors import UsageError
from opgraph.graph import Graph, Value, parameter
from opgraph.graph.adoption import copy_node
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.graph import replace_contents
from opgraph.graph.inference.cache import refinement_of
from opgraph.passes import simplify
from opgraph.transforms.common import FUSION_PASSES, assemble_model, check_stateless, working_copy
from opgraph.transforms.static.builder import Builder
from opgraph.transforms.static.converter import Converter
from opgraph.transforms.static.padded import Extent, Padded
from opgraph.transforms.static.report import StaticShapes
from opgraph.transforms.static.sizes import RealSizes


def make_static(graph: Graph, sizes: Mapping[SymbolLike, int | tuple[int, int]]) -> StaticShapes:
    """Give every tensor a fixed shape, in place, so that the model stays exact for all inputs within the bounds."""
    check_graph(graph, "og.make_static(GRAPH, sizes)")
    check_stateless(graph)
    source = working_copy(graph)
    given = by_name(sizes)
    missing = [name for name in source.symbols if name not in given]
    if missing:
        raise UsageError(f"a size or bounds are needed for {', '.join(missing)}")
    bounds = {name: size for name, size in given.items() if isinstance(size, tuple)}
    source.assume({**given, **{name: f"{low}..{high}" for name, (low, high) in bounds.items()}})  # type: ignore[dict-item]
    simplify(source, skip=FUSION_PASSES)

    symbols = input_symbols(source)
    size_inputs = {name: parameter(name, "int32", [1]) for name in bounds}
    real_sizes = RealSizes(refinement_of(source).facts, {symbols[name]: size_inputs[name] for name in symbols})
    builder = Builder(real_sizes)
    inputs = {value: _padded_input(value, real_sizes) for value in source.inputs}
    converter = Converter(builder, inputs)
    converter.run(source.nodes)
    outputs = [converter.padded(value) for value in source.outputs]
    outputs = [builder.compact(x, range(x.rank)) for x in outputs]

    new_inputs = [*(x.value for x in inputs.values()), *size_inputs.values()]
    result = assemble_model(source, new_inputs, [x.value for x in outputs], assumed=())
    report = StaticShapes(
        bounds,
        {value.name: value.tensor_type.dims for value in source.inputs},
        {value.name: x.dims for value, x in zip(source.outputs, outputs)},
    )
    replace_contents(graph, result)
    graph.functions = {}
    return report


def _padded_input(value: Value, sizes: RealSizes) -> Padded:
    """Return a copy of an input that has the greatest size that the bounds allow."""
    layout = tuple((Extent(sizes.simplify(dim), _greatest_by_bounds(dim)),) for dim in value.tensor_type.dims)
    copy = copy_node(value.node, []).outputs[0]
    if value.tensor_type.static_shape is None:
        copy.node.op = ops.Parameter(type=value.tensor_type.like([as_dim(axis[0].capacity) for axis in layout]))
    return Padded(copy, layout)


def _greatest_by_bounds(dim: Dim) -> int:
    return int(as_dim(dim).bounds[1] or 0)
