"""Importers, exporters and lowerings for OpenVINO's pooling layers.

OpenVINO has several versions of MaxPool and AvgPool, and each is already a built-in op: the *nGraph pools*, after the
library from which OpenVINO took its op set. `NODE_CLASSES` has nGraph's node class, and with it the op class, for each
layer type and version. Importing and exporting those only copies attributes.

The general `ops.MaxPool` and `ops.AvgPool`, to which ONNX's nodes are imported, have no exporter. A *lowering*, which
is a rewrite on export, first turns them into the oldest nGraph pool that computes the same. If there is none, the
lowerings common to all formats take over.
"""

from collections.abc import Mapping
from typing import Any

from opgraph import ops
from opgraph.conversion.target import Illegality
from opgraph.dims import at_least
from opgraph.dims.conditions import all_of
from opgraph.formats.openvino.attributes import PRECISIONS, AttributeReader
from opgraph.formats.openvino.layers.export_support import (
    LOWERINGS,
    LayerSpec,
    export_attributes,
    openvino_has_no,
    register_check,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    register_importer,
    require_supported,
)
from opgraph.graph import Node, Op, Value
from opgraph.ops import RoundingType
from opgraph.ops.building.helpers import (
    size_of,
    stack_sizes,
)
from opgraph.ops.pooling.adaptive import KEEP_SIZE, AdaptivePool
from opgraph.ops.pooling.ngraph import NODE_CLASSES, NGraphPool
from opgraph.ops.pooling.ngraph_adaptive import AdaptiveAvgPoolV8, AdaptiveMaxPoolV8
from opgraph.ops.pooling.output_size import vector_length
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import ElementType


def fill_window_defaults(attributes: Mapping[str, object], spatial_rank: int) -> dict[str, object]:
    """Return a window's attributes with each empty list written out, since OpenVINO needs an entry for every axis.

    Pads default to 0, and strides and dilations to 1.
    """
    filled = dict(attributes)
    for name, value in attributes.items():
        if value == ():
            default = 0 if "pad" in name else 1
            filled[name] = (default,) * spatial_rank
    return filled


def _xml_names(op_class: type[Op]) -> dict[str, str]:
    """Return the XML name of each attribute of an nGraph pool. All are the same, except that one has a hyphen."""
    names = [attribute.name for attribute in op_class.declared_attributes()]
    return {name: "exclude-pad" if name == "exclude_pad" else name for name in names}


@register_importer("MaxPool", "AvgPool")
def _import_pool(layer: ParsedLayer) -> Outputs:
    """The layer becomes the newest nGraph pool that its opset has."""
    versions = [version for layer_type, version in NODE_CLASSES if layer_type == layer.type]
    node_class = NODE_CLASSES[layer.type, max(version for version in versions if version <= layer.opset)]
    op_class = node_class.op_class
    reader = AttributeReader(layer.attributes, _xml_names(op_class))
    op = op_class.from_visitor(reader)
    return apply_op(op, *layer.inputs, outputs=op.default_output_count(), node_class=node_class)


@register_exporter(*(node_class.op_class for node_class in NODE_CLASSES.values()))
def _export_pool(op: NGraphPool, x: Value) -> LayerSpec:
    """An nGraph pool is the layer of the same version, unless OpenVINO rejects its window."""
    window = op.window
    if window.rank > 3:
        raise openvino_has_no("pooling over more than three axes")
    if _kernel_fits(op, x) is False:  # If that depends on the sizes, it is for `_check_pool` to refuse.
        raise openvino_has_no("pooling whose kernel is longer than the padded input")
    if isinstance(op, ops.AvgPool) and op.exclude_pad:
        for kernel_extent, before, after in zip(window.extents, window.pads_begin, window.pads_end):
            if kernel_extent <= max(before, after):  # A window would hold only padding, and so nothing to average.
                raise openvino_has_no("AvgPool that excludes pads which are as long as its kernel")
    attributes = export_attributes(op, _xml_names(type(op)))
    return LayerSpec(op.name, op.version, [x], fill_window_defaults(attributes, len(op.kernel)))


def _kernel_fits(op: Pool, x: Value) -> bool | None:
    """Return whether the dilated kernel is no longer than the padded input, or None if that depends on the sizes.

    OpenVINO always requires it. ONNX does not when it rounds up, as one window may then hang over the end.
    """
    window, dims = op.window, x.shape.known_dims
    if window.is_same or window.rounding_type is RoundingType.FLOOR:
        return True
    if dims is None:
        return None
    conditions = []
    for size, kernel_extent, before, after in zip(dims[2:], window.extents, window.pads_begin, window.pads_end):
        least_size = kernel_extent - before - after
        if least_size > 1:
            conditions.append(at_least(size, least_size))
    return x.facts.decide(all_of(conditions))


@register_check(NGraphPool)
def _check_pool(node: Node) -> Illegality | None:
    """Refuse a pool that OpenVINO would reject, or compute wrongly, at some of the input's possible sizes."""
    op, x = node.op, node.inputs[0]
    assert isinstance(op, NGraphPool)
    if _kernel_fits(op, x) is not True:
        return Illegality("OpenVINO has no pooling whose kernel may be longer than the padded input")
    if len(node.outputs) > 1 and op.window.is_same and not x.shape.is_static:
        return Illegality("OpenVINO leaves out the SAME padding of a MaxPool with indices, unless the shape is static")
    return None


@LOWERINGS.register(ops.MaxPool, ops.AvgPool)
def _pool_as_ngraph_pool(op: ops.MaxPool | ops.AvgPool, x: Value) -> Outputs | None:
    """Rewrite a general pool as the oldest nGraph pool that computes the same, or return None if none does."""
    window = op.window
    rounding = RoundingType.FLOOR if window.is_same else window.rounding_type
    is_dilated = max(window.dilations) > 1
    if isinstance(op, NGraphPool) or rounding is RoundingType.TRUNCATE or _kernel_fits(op, x) is not True:
        return None

    changes: dict[str, Any] = {"rounding_type": rounding}
    if isinstance(op, ops.MaxPool):
        if op.column_major:  # OpenVINO's indices are always row-major.
            return None
        op_class = NODE_CLASSES["MaxPool", _max_pool_version(rounding, is_dilated, op.with_indices)].op_class
    else:
        is_padded = window.is_same or any((*window.pads_begin, *window.pads_end))
        if not op.exclude_pad:
            # When the output size is rounded up, the last window may hang over the end of the padded input. OpenVINO
            # counts that overhang in the divisor if there are pads, and not otherwise.
            divisor_differs = rounding is not RoundingType.FLOOR and op.counts_overhang != is_padded
            counts_like_paddle = op.counted_end == "pads_begin"  # It counts as many pads at the end as in front.
            if divisor_differs or counts_like_paddle:
                return None
        op_class = NODE_CLASSES["AvgPool", _avg_pool_version(rounding, is_dilated)].op_class
        changes["exclude_pad"] = op.exclude_pad or not is_padded  # Without pads, only the data counts either way.
    attributes = {attribute.name: getattr(op, attribute.name) for attribute in op_class.declared_attributes()}
    return op_class(**(attributes | changes))(x)


def _max_pool_version(rounding: RoundingType, is_dilated: bool, with_indices: bool) -> int:
    """Return the first OpenVINO opset whose MaxPool has these features."""
    if rounding is RoundingType.CEIL_TORCH:
        return 14
    return 8 if is_dilated or with_indices else 1


def _avg_pool_version(rounding: RoundingType, is_dilated: bool) -> int:
    """Return the first OpenVINO opset whose AvgPool has these features."""
    if is_dilated:
        return 16
    return 14 if rounding is RoundingType.CEIL_TORCH else 1


@register_importer("AdaptiveAvgPool", "AdaptiveMaxPool")
def _import_adaptive_pool(layer: ParsedLayer) -> Outputs:
    """ONNX has no adaptive pooling, but there are built-in ops for it. A constant size becomes their attribute."""
    x, size = layer.inputs
    numbers = layer.try_constant(1)
    output_size: list[int] = [] if numbers is None or numbers.ndim != 1 else numbers.tolist()
    is_global = set(output_size) == {1}
    inputs = [x]
    if min(output_size, default=0) < 1:  # The attribute holds only positive numbers.
        output_size, inputs = [], [x, size]
    if layer.type == "AdaptiveAvgPool":
        # OpenVINO turns a pooling to one element into a ReduceMean, which does not round integers as other sizes do.
        require_supported(not (is_global and layer.output_types[0].dtype.is_integer))
        return apply_op(ops.AdaptiveAvgPool(output_size=output_size), *inputs)
    index_dtype = layer.attribute("index_element_type", default="i64")
    op = ops.AdaptiveMaxPool(output_size=output_size, with_indices=True, index_element_type=index_dtype)
    return apply_op(op, *inputs, outputs=2)


@register_exporter(ops.AdaptiveAvgPool, ops.AdaptiveMaxPool, AdaptiveAvgPoolV8.op_class, AdaptiveMaxPoolV8.op_class)
def _export_adaptive_pool(op: AdaptivePool, x: Value, output_size: Value | None = None) -> LayerSpec:
    """The output size is always an input, in which -1 is replaced by the input's size. The indices are not optional."""
    if output_size is None:
        axes = enumerate(op.output_size, start=2)
        output_size = stack_sizes([size_of(x, axis) if size == KEEP_SIZE else size for axis, size in axes])
    if (vector_length(output_size) or (x.shape.rank or 0) - 2) > 3:
        raise openvino_has_no("pooling over more than three axes")
    inputs = [x, output_size]
    if not isinstance(op, ops.AdaptiveMaxPool):
        return LayerSpec(op.name, 8, inputs)
    if op.with_indices:
        return LayerSpec(op.name, 8, inputs, {"index_element_type": op.index_element_type})
    return LayerSpec(op.name, 8, inputs, {"index_element_type": ElementType.INT32}, [PRECISIONS[ElementType.INT32]])


@register_check(AdaptivePool)
def _check_adaptive_pool(node: Node) -> Illegality | None:
    """Refuse an adaptive pooling that OpenVINO would not compile, or would round otherwise."""
    op = node.op
    if isinstance(op, ops.AdaptiveMaxPool) and op.with_indices and op.index_element_type is ElementType.INT64:
        return Illegality("OpenVINO cannot run an AdaptiveMaxPool with int64 indices on a CPU")
    dtype = node.inputs[0].dtype
    if dtype is ElementType.BOOL:
        return Illegality("OpenVINO has no adaptive pooling of booleans")
    if dtype.is_integer and isinstance(op, ops.AdaptiveAvgPool):
        return Illegality("OpenVINO may truncate an adaptive mean of integers")
    return None


@LOWERINGS.register(ops.AdaptiveMaxPool)
def _adaptive_pool_with_int32_indices(op: ops.AdaptiveMaxPool, *inputs: Value | None) -> Outputs | None:
    """Compute int64 indices as int32. That loses nothing, as OpenVINO's CPU plugin holds all indices in 32 bits."""
    if not op.with_indices or op.index_element_type is ElementType.INT32:
        return None
    values, indices = Node(op.evolve(index_element_type=ElementType.INT32), inputs).outputs
    return values, indices.astype(ElementType.INT64)
