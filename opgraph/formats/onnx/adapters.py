"""The adapters of the ops that do not map one to one to their ONNX nodes.

Each class handles both reading and writing for its op, by overriding the hooks of `op_mapping.Adapter`:

- `moved_to_inputs` names the attributes of old opsets that are inputs of the op.
- `implied_fields` gives the fields that the opset fixes, and that therefore have no attribute.
- `adjust_read` and `adjust_written` convert the remaining attributes to fields, and back.
- `why_illegal` rejects a node that could be written, but would then be invalid or compute something else. Before it
  writes a graph, the exporter replaces such nodes with other ops.
"""

import math
from collections.abc import Sequence

import numpy as np

from opgraph import ops
from opgraph.conversion.lowerings.pooling import ceil_modes_agree
from opgraph.dims import equal
from opgraph.dims.expr import total
from opgraph.errors import FormatError, InvalidAttributeError
from opgraph.formats.onnx.op_mapping import ADAPTERS, Adapter, Fields, NodeForm, adapts, unwritable_error
from opgraph.formats.onnx.schemas import OpSpec, op_spec
from opgraph.formats.onnx.sources import NodeSource
from opgraph.graph import Node, Op, Value
from opgraph.graph.attributes import cache_per_class
from opgraph.ops import PadType, RoundingType
from opgraph.ops.common.attributes import Windowed
from opgraph.ops.control_flow.scan import BatchedScan
from opgraph.ops.neural.convolution import Convolution
from opgraph.ops.numerical.reductions import Reduction
from opgraph.ops.numerical.softmax import SoftmaxLike
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import ElementType, TensorType

_AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
_OLD_INTERPOLATION_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_REGULAR_ADAPTER = Adapter()


@cache_per_class
def adapter_for(op_class: type[Op]) -> Adapter:
    """Return the adapter of an op class. A custom op with a domain gets the regular one, whatever it derives from."""
    if op_class.domain:
        return _REGULAR_ADAPTER
    return ADAPTERS.nearest(op_class) or _REGULAR_ADAPTER


def _rank_of(value: Value) -> int | None:
    return value.tensor_type.shape.rank


def _source_opset_is_below(node: Node, opset: int) -> bool:
    """Return whether the node comes from a file whose opset is older than this one."""
    return isinstance(node.source, NodeSource) and node.source.opset < opset


def _source_opset_is_at_least(node: Node, opset: int) -> bool:
    """Return whether the node comes from a file that has this opset or a newer one."""
    return isinstance(node.source, NodeSource) and node.source.opset >= opset


# Shapes and indexing


@adapts(Reduction, ops.Squeeze, ops.Unsqueeze)
class _AxesAdapter(Adapter):
    moved_to_inputs = ("axes",)


@adapts(ops.TopK)
class _TopKAdapter(Adapter):
    moved_to_inputs = ("k",)


@adapts(ops.Slice)
class _SliceAdapter(Adapter):
    moved_to_inputs = ("starts", "ends", "axes")


@adapts(ops.Split)
class _SplitAdapter(Adapter):
    """Before opset 18, a Split without sizes makes equal parts. From then on it needs `num_outputs`.

    With `num_outputs` the last part may be shorter. The field `even` says that the parts must be equal.
    """

    moved_to_inputs = ("split",)

    def implied_fields(self, form: NodeForm) -> Fields:
        if form.opset >= 18:
            return {}
        return {"num_outputs": None} if self._has_sizes(form) else {"num_outputs": form.output_count, "even": True}

    def must_match_implied(self, field: str, op: Op, form: NodeForm) -> bool:
        return not self._has_sizes(form)

    def adjust_read(self, fields: Fields, form: NodeForm) -> None:
        if not self._has_sizes(form) and "num_outputs" not in fields:  # This is how ONNX Runtime reads such a node.
            fields |= {"num_outputs": form.output_count, "even": True}

    def adjust_written(self, op: Op, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        to_write.pop("even", None)  # Where the parts are equal, it makes no difference.
        if self._has_sizes(form):
            to_write.pop("num_outputs", None)

    @staticmethod
    def _has_sizes(form: NodeForm) -> bool:
        return form.input_count > 1


@adapts(ops.ScatterND)
class _ScatterAdapter(Adapter):
    values_added_at = {"reduction": {"max": 18, "min": 18, "mean": 29}}


@adapts(ops.ScatterElements)
class _ScatterElementsAdapter(_ScatterAdapter):
    """The op was called Scatter before opset 11."""

    def op_type(self, op: Op, opset: int) -> str:
        op_type = super().op_type(op, opset)
        return "Scatter" if opset < 11 else op_type


@adapts(ops.OneHot)
class _OneHotAdapter(Adapter):
    """Negative indices count from the end only since opset 11."""

    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        indices = node.inputs[0].constant
        if opset < 11 and indices is not None and indices.min(initial=0) < 0:
            return f"an index must not be negative at opset {opset}"
        return None


@adapts(ops.Range)
class _RangeAdapter(Adapter):
    """Runtimes take vectors of one element for the scalar inputs, but `onnx` refuses them once they are constants."""

    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        are_constants = all(value.tensor_type.is_constant for value in node.inputs)
        if are_constants and any(_rank_of(value) not in (0, None) for value in node.inputs):
            return "its inputs must be scalars"
        return None


@adapts(ops.StringNormalizer)
class _StringNormalizerAdapter(Adapter):
    """`onnx` and ONNX Runtime refuse to load a model unless a matrix of strings is declared to have one row."""

    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        dims = node.inputs[0].tensor_type.known_dims or ()  # Unlike `shape`, this is not narrowed by the node itself.
        return "its input must be declared to have one row" if len(dims) == 2 and dims[0].value != 1 else None


# Ops whose scalar inputs were float32 attributes


class _FloatAttributesAdapter(Adapter):
    """The base for Clip's bounds and Pad's value.

    Before opset 11 these were float32 attributes, whatever the data's type. Since then they are inputs of that type.
    """

    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        data, *other_inputs = node.inputs
        scalars = []
        for value in other_inputs:
            if value is not None and value.dtype.is_float and value.tensor is not None:
                scalars.append(value.tensor)
        if opset >= 11:
            is_mixed = data.dtype is not ElementType.DYNAMIC and any(x.dtype is not data.dtype for x in scalars)
            return "its numbers must have the data's element type" if is_mixed else None
        with np.errstate(over="ignore"):
            is_exact = all(np.array_equal(x.read().astype(np.float32), x.read(), equal_nan=True) for x in scalars)
        return None if is_exact else f"its numbers must be float32 at opset {opset}"


@adapts(ops.Clip)
class _ClipAdapter(_FloatAttributesAdapter):
    """Before opset 12, a missing bound of a float narrower than float32 is infinite, and not the type's limit."""

    moved_to_inputs = ("min", "max")

    def implied_fields(self, form: NodeForm) -> Fields:
        return {"float32_defaults": form.opset < 12}

    def must_match_implied(self, field: str, op: Op, form: NodeForm) -> bool:
        return False  # That depends on the element type, so `why_illegal` decides.

    def why_illegal(self, op: ops.Clip, node: Node, opset: int) -> str | None:  # type: ignore[override]
        dtype, bounds = node.inputs[0].dtype, (node.input(1), node.input(2))
        lacks_a_bound = any(bound is None for bound in bounds)
        defaults_change = op.float32_defaults != (opset < 12)
        if lacks_a_bound and dtype.is_float and dtype.bits < 32 and defaults_change:
            return f"a missing bound would have another value at opset {opset}"
        if opset < 11:
            defaults = op.default_bounds(ElementType.FLOAT32)
            low, high = (default if bound is None else bound.constant for bound, default in zip(bounds, defaults))
            # The comparison is negated so that it rejects NaN too.
            if low is not None and high is not None and not float(low.item()) <= float(high.item()):
                return f"ONNX Runtime wants min to be at most max at opset {opset}"
        return super().why_illegal(op, node, opset)


@adapts(ops.Pad)
class _PadAdapter(_FloatAttributesAdapter):
    moved_to_inputs = ("pads", "value")
    values_added_at = {"mode": {"wrap": 19}}


# Arithmetic


@adapts(ops.Sum, ops.Mean, ops.Min, ops.Max)
class _VariadicAdapter(Adapter):
    """These ops broadcast their inputs only since opset 8."""

    def adjust_read(self, fields: Fields, form: NodeForm) -> None:
        fields["broadcasts"] = form.opset >= 8

    def adjust_written(self, op: Op, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        to_write.pop("broadcasts", None)  # The shapes of the inputs decide whether anything is broadcast.


@adapts(ops.Mod)
class _ModAdapter(Adapter):
    def why_illegal(self, op: ops.Mod, node: Node, opset: int) -> str | None:
        if not op.fmod and node.inputs[0].dtype.is_float and opset < 28:
            return f"floats need fmod at opset {opset}"
        return None


@adapts(ops.Gemm)
class _GemmAdapter(Adapter):
    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        if opset < 29 and _rank_of(node.inputs[0]) not in (2, None):
            return f"A must be a matrix at opset {opset}"
        return None


@adapts(ops.HammingWindow)
class _HammingWindowAdapter(Adapter):
    """Opset 29 has turned the window's two constants into attributes, whose defaults differ from the op's."""

    def adjust_read(self, fields: Fields, form: NodeForm) -> None:
        for name, default in op_spec("HammingWindow", form.opset).defaults.items():
            fields.setdefault(name, default)

    def adjust_written(self, op: ops.HammingWindow, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        if "alpha" in spec.defaults:
            to_write |= {"alpha": op.alpha, "beta": op.beta}


# Quantization


@adapts(ops.DequantizeLinear)
class _LinearQuantizationAdapter(Adapter):
    """A scale for each position along an axis needs opset 13.

    A node that quantizes along the default axis has no attribute to show it, so the rank of the scale is checked.
    """

    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        if opset >= 13 or _source_opset_is_below(node, 13):
            return None
        are_scalars = all(_rank_of(value) == 0 for value in node.inputs[1:] if value is not None)
        return None if are_scalars else f"its scale and zero point must be scalars at opset {opset}"


@adapts(ops.QuantizeLinear)
class _QuantizeLinearAdapter(_LinearQuantizationAdapter):
    """Before opset 23, the division by a narrow scale is done in float32."""

    def implied_fields(self, form: NodeForm) -> Fields:
        return {"float32_division": form.opset < 23}

    def must_match_implied(self, field: str, op: Op, form: NodeForm) -> bool:
        return False  # That depends on the scale's element type, so `why_illegal` decides.

    def why_illegal(self, op: ops.QuantizeLinear, node: Node, opset: int) -> str | None:  # type: ignore[override]
        scale_dtype = node.inputs[1].dtype
        op_as_written = op.evolve(float32_division=opset < 23)
        if op_as_written.division_type(scale_dtype) is not op.division_type(scale_dtype):
            return f"it would divide in another precision at opset {opset}"
        return super().why_illegal(op, node, opset)


# Layers of neural networks


@adapts(SoftmaxLike)
class _SoftmaxLikeAdapter(Adapter):
    """Before opset 13, Softmax, LogSoftmax and Hardmax flatten their input at `axis`, whose default was 1."""

    def implied_fields(self, form: NodeForm) -> Fields:
        return {"flatten": form.opset < 13}

    def adjust_read(self, fields: Fields, form: NodeForm) -> None:
        if form.opset < 13:
            fields.setdefault("axis", 1)

    def adjust_written(self, op: SoftmaxLike, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        to_write["axis"] = op.axis  # The default depends on the opset, so the axis is always written.


@adapts(ops.Dropout)
class _DropoutAdapter(Adapter):
    """The mask had the data's type before opset 10. Opset 12 defined its contents, and added the training mode."""

    moved_to_inputs = ("ratio",)

    def implied_fields(self, form: NodeForm) -> Fields:
        return {"typed_mask": form.opset < 10, "undefined_mask": form.opset < 12}

    def must_match_implied(self, field: str, op: Op, form: NodeForm) -> bool:
        return False  # `why_illegal` decides, and explains it better.

    def adjust_written(self, op: Op, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        if form.opset < 12 and form.input_count > 2:
            raise FormatError(f"it has no training mode at opset {form.opset}")

    def why_illegal(self, op: ops.Dropout, node: Node, opset: int) -> str | None:
        has_mask = len(node.outputs) > 1
        if has_mask and op.undefined_mask != (opset < 12):
            return "its mask is undefined before opset 12, and all ones from then on"
        if has_mask and op.typed_mask != (opset < 10):
            return f"its mask would have another element type at opset {opset}"
        return None


@adapts(ops.Attention)
class _AttentionAdapter(Adapter):
    """Opset 23 broadcasts the last axis of a short mask, and later opsets pad it.

    ONNX Runtime also departs from the spec before opset 25, which matters to a node that is converted down from there.
    """

    def implied_fields(self, form: NodeForm) -> Fields:
        return {"pad_mask": form.opset >= 24}

    def must_match_implied(self, field: str, op: Op, form: NodeForm) -> bool:
        return False  # That depends on the mask's shape, so `why_illegal` decides.

    def why_illegal(self, op: ops.Attention, node: Node, opset: int) -> str | None:
        is_downgraded = opset < 25 and _source_opset_is_at_least(node, 25)
        outputs_masked_scores = op.qk_matmul_output_mode == 2 and len(node.outputs) > 3 and node.outputs[3].is_used
        if outputs_masked_scores and is_downgraded:
            return f"ONNX Runtime shows a masked score as the least float at opset {opset}, and not as -inf"
        queries, keys, mask, past_keys = node.inputs[0], node.inputs[1], node.input(3), node.input(4)
        if mask is None:
            return None
        covers_all_keys = _mask_axis_covers(node, mask, -1, [keys, past_keys])
        if op.pad_mask != (opset >= 24) and not covers_all_keys:
            return f"a mask that is shorter than the keys would mean something else at opset {opset}"
        if is_downgraded and not (covers_all_keys and _mask_axis_covers(node, mask, -2, [queries])):
            return f"ONNX Runtime neither pads a mask nor broadcasts its rows at opset {opset}"
        return None


def _mask_axis_covers(node: Node, mask: Value, axis: int, sequences: Sequence[Value | None]) -> bool:
    """Return whether an axis of an Attention's mask provably has the total sequence length of these tensors."""
    present = [sequence for sequence in sequences if sequence is not None]
    if any(_rank_of(value) in (None, 0, 1) for value in (mask, *present)):
        return False
    length = total(sequence.tensor_type.dims[-2] for sequence in present)
    return bool(node.outputs[0].facts.decide(equal(mask.tensor_type.dims[axis], length)))


@adapts(ops.BatchNormalization)
class _BatchNormalizationAdapter(Adapter):
    """Before opset 14, a node is in training mode if it has more than one output, and it then needs five, not three."""

    def implied_fields(self, form: NodeForm) -> Fields:
        return {"training_mode": form.output_count > 1} if form.opset < 14 else {}

    def adjust_read(self, fields: Fields, form: NodeForm) -> None:
        fields.pop("spatial", None)  # The shapes of the parameters say the same.

    def why_illegal(self, op: ops.BatchNormalization, node: Node, opset: int) -> str | None:
        if _rank_of(node.inputs[1]) not in (1, None):
            return "its parameters must be vectors"
        training_output_count = 3 if opset >= 14 else 5
        if op.training_mode and len(node.outputs) != training_output_count:
            return f"in training it must have other outputs at opset {opset}"
        return None


@adapts(ops.GroupNormalization)
class _GroupNormalizationAdapter(Adapter):
    """Before opset 21, the scale and the bias have one element for each group rather than for each channel."""

    def implied_fields(self, form: NodeForm) -> Fields:
        return {"per_group": form.opset < 21}


@adapts(ops.MeanVarianceNormalization)
class _MeanVarianceNormalizationAdapter(Adapter):
    def adjust_written(self, op: ops.MeanVarianceNormalization, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        to_write["axes"] = op.axes  # `onnx` cannot expand the op's function body with the default.


# Convolutions and poolings


@adapts(Windowed, ops.MaxUnpool)
class _WindowedAdapter(Adapter):
    """ONNX has one list `pads`, with all the beginnings and then all the ends. The ops have a field for each half."""

    def to_fields(self, op_class: type[Op], attributes: Fields, form: NodeForm) -> Fields:
        pads = attributes.get("pads")
        if pads is not None:
            # A convolution need not have `kernel_shape`, and then the number of pads only has to be even.
            spatial_rank = len(attributes["kernel_shape"]) if "kernel_shape" in attributes else len(pads) // 2
            if len(pads) != 2 * spatial_rank:
                raise InvalidAttributeError(f"pads must have two values for each spatial axis, found {list(pads)}")
        return super().to_fields(op_class, attributes, form)

    def adjust_read(self, fields: Fields, form: NodeForm) -> None:
        if "auto_pad" in fields:
            auto_pad = fields["auto_pad"] or "NOTSET"
            if auto_pad not in _AUTO_PADS:
                raise InvalidAttributeError(f"auto_pad must be one of {', '.join(_AUTO_PADS)}, found {auto_pad!r}")
            fields["auto_pad"] = auto_pad

    def adjust_written(self, op: Op, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        begin, end = to_write.pop("pads_begin", ()), to_write.pop("pads_end", ())
        if "auto_pad" in to_write:
            to_write["auto_pad"] = PadType(to_write["auto_pad"]).name
        elif begin or end:
            zeros = (0,) * len(begin or end)
            to_write["pads"] = (begin or zeros) + (end or zeros)
        if set(to_write.get("dilations", ())) == {1}:  # Old versions of the poolings lack this attribute.
            del to_write["dilations"]


@adapts(ops.Conv)
class _ConvAdapter(_WindowedAdapter):
    def why_illegal(self, op: Convolution, node: Node, opset: int) -> str | None:
        has_same_padding = op.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER)
        if has_same_padding and max(op.dilations, default=1) > 1:
            return "ONNX Runtime refuses dilations with SAME padding"
        return None


@adapts(ops.AdaptiveAvgPool, ops.AdaptiveMaxPool)
class _AdaptivePoolAdapter(Adapter):
    """ONNX has no adaptive pooling. The user sees this error only if the op's lowering did not apply either."""

    def op_type(self, op: Op, opset: int) -> str:
        needs = "a known rank, and an element type that the opset's reductions take"
        raise FormatError(f"ONNX has no adaptive pooling, and building one from other ops needs {needs}")


class _PoolAdapter(_WindowedAdapter):
    """ONNX's poolings have only two roundings of the output size: down or, with `ceil_mode`, up as PyTorch does."""

    def adjust_written(self, op: Pool, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:  # type: ignore[override]
        super().adjust_written(op, to_write, spec, form)
        if to_write.pop("rounding_type", None) is not None:
            if op.rounding_type is not RoundingType.CEIL_TORCH or op.window.is_same:
                raise unwritable_error("rounding_type", op.rounding_type.name.lower(), form.opset)
            to_write["ceil_mode"] = 1

    def why_illegal(self, op: Pool, node: Node, opset: int) -> str | None:
        window = op.window
        for pads in window.pads_begin, window.pads_end:
            if any(pad >= size for pad, size in zip(pads, op.kernel)):
                return "ONNX Runtime refuses pads as large as the kernel"
        if window.is_same:  # The padding is SAME_UPPER or SAME_LOWER.
            has_gaps = any(stride > size for stride, size in zip(window.strides, op.kernel))
            if max(window.dilations) > 1 or has_gaps:
                return "ONNX Runtime has ideas of its own on SAME padding with dilations or gaps"
        if op.rounding_type is RoundingType.CEIL_TORCH and opset < 22 and not ceil_modes_agree(op, node.inputs[0]):
            return f"at opset {opset} the spec keeps a window that starts in the padding"
        return None


@adapts(ops.MaxPool)
class _MaxPoolAdapter(_PoolAdapter):
    def implied_fields(self, form: NodeForm) -> Fields:
        return {"with_indices": form.output_count > 1}


@adapts(ops.AvgPool)
class _AvgPoolAdapter(_PoolAdapter):
    def adjust_written(self, op: Pool, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:  # type: ignore[override]
        super().adjust_written(op, to_write, spec, form)
        if "exclude_pad" in to_write:
            to_write["count_include_pad"] = not to_write.pop("exclude_pad")


@adapts(ops.LpPool)
class _LpPoolAdapter(_PoolAdapter):
    """The op's exponent `p` is a float, but ONNX's is an integer."""

    def adjust_written(self, op: ops.LpPool, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:  # type: ignore[override]
        super().adjust_written(op, to_write, spec, form)
        if not (math.isfinite(op.p) and op.p.is_integer()):
            raise unwritable_error("p", op.p, form.opset)
        if "p" in to_write:
            to_write["p"] = int(op.p)


# Resampling


def _rename_old_mode(fields: Fields) -> None:
    if "mode" in fields:
        fields["mode"] = _OLD_INTERPOLATION_MODES.get(fields["mode"], fields["mode"])


@adapts(ops.Resize)
class _ResizeAdapter(Adapter):
    """Before opset 10 the op is Upsample, which only enlarges.

    Opset 11 added the inputs `roi` and `sizes`, the cubic mode, and the attributes for coordinates and for rounding.
    """

    moved_to_inputs = ("scales",)

    def op_type(self, op: Op, opset: int) -> str:
        op_type = super().op_type(op, opset)
        return "Upsample" if opset < 10 else op_type

    def lacks_second_input(self, opset: int) -> bool:
        return opset < 11

    def implied_fields(self, form: NodeForm) -> Fields:
        if form.opset >= 11:
            return {}
        return {
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "simple" if form.opset == 10 else "floor",
        }

    def must_match_implied(self, field: str, op: ops.Resize, form: NodeForm) -> bool:
        return field != "nearest_mode" or op.mode == "nearest"

    def adjust_read(self, fields: Fields, form: NodeForm) -> None:
        _rename_old_mode(fields)

    def adjust_written(self, op: ops.Resize, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        if to_write.get("nearest_mode") == "simple":  # Only opset 10 rounds this way, and it has no attribute for it.
            raise unwritable_error("nearest_mode", "simple", form.opset)
        if op.mode == "cubic" and form.opset < 11:
            raise unwritable_error("mode", op.mode, form.opset)
        coordinates = op.coordinate_transformation_mode
        is_too_new = coordinates == "half_pixel_symmetric" and form.opset < 19
        is_withdrawn = coordinates == "tf_half_pixel_for_nn" and form.opset >= 13
        if is_too_new or is_withdrawn:
            raise unwritable_error("coordinate_transformation_mode", coordinates, form.opset)

    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        scales, sizes = node.input(2), node.input(3)
        if opset < 10:
            known_scales = None if scales is None else scales.tensor_type.values
            if not known_scales or min(known_scales) < 1:
                return f"it must be known to enlarge at opset {opset}"
        # Before opset 13 the unused one of these inputs was given as an empty tensor. Since then it must be omitted.
        is_either_empty = any(value is not None and value.tensor_type.static_shape == (0,) for value in (scales, sizes))
        if opset >= 13 and scales is not None and sizes is not None and is_either_empty:
            return "it cannot have both scales and sizes"
        return None


@adapts(ops.GridSample)
class _GridSampleAdapter(Adapter):
    """Before opset 20 the op takes only images, and its modes are called `bilinear` and `bicubic`."""

    def adjust_read(self, fields: Fields, form: NodeForm) -> None:
        _rename_old_mode(fields)

    def adjust_written(self, op: ops.GridSample, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        if form.opset < 20 and op.mode == "cubic":  # The linear mode is the default, so it is never written.
            to_write["mode"] = "bicubic"

    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        if opset < 20 and _rank_of(node.inputs[1]) not in (4, None):
            return f"it takes only images at opset {opset}"
        return None


@adapts(ops.RoiAlign)
class _RoiAlignAdapter(Adapter):
    def implied_fields(self, form: NodeForm) -> Fields:
        return {"coordinate_transformation_mode": "output_half_pixel"} if form.opset < 16 else {}


# Control flow


@adapts(BatchedScan)
class _BatchedScanAdapter(Adapter):
    """This is the Scan of opset 8, whose attribute `directions` was later renamed to `scan_input_directions`."""

    def adjust_read(self, fields: Fields, form: NodeForm) -> None:
        if "directions" in fields:
            fields["scan_input_directions"] = fields.pop("directions")

    def adjust_written(self, op: Op, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        if "scan_input_directions" in to_write:
            to_write["directions"] = to_write.pop("scan_input_directions")


@adapts(ops.If)
class _IfAdapter(Adapter):
    """The two branches may give different shapes only since opset 11."""

    def why_illegal(self, op: ops.If, node: Node, opset: int) -> str | None:
        if opset >= 11 or _source_opset_is_below(node, 11):
            return None
        for then_output, else_output in zip(op.then_branch.outputs, op.else_branch.outputs):
            if not _have_same_known_shape(then_output.tensor_type, else_output.tensor_type):
                return f"its branches must give the same shapes at opset {opset}"
        return None


def _have_same_known_shape(a: TensorType, b: TensorType) -> bool:
    return a.known_dims is not None and a.known_dims == b.known_dims and all(dim.is_known for dim in a.dims)
