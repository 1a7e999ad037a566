"""The ops whose ONNX spelling is not the regular one, each in one class for reading and writing."""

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
from opgraph.ops import PadType, RoundingType
from opgraph.ops.common.windowed import Windowed
from opgraph.ops.control_flow.loops import BatchedScan
from opgraph.ops.elementwise.activations import AlongAxis
from opgraph.ops.neural.convolution import Convolution
from opgraph.ops.numerical.reductions import Reduction
from opgraph.ops.pooling.sliding import Pool
from opgraph.types import ElementType, TensorType

_AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
_OLD_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_REGULAR = Adapter()


def adapter_for(kind: type[Op]) -> Adapter:
    if kind.domain:
        return _REGULAR
    return ADAPTERS.nearest(kind) or _REGULAR


def _rank_of(value: Value) -> int | None:
    return value.tensor_type.shape.rank


def _source_opset(node: Node) -> int | None:
    """The opset of the file that the node comes from, if it comes from one."""
    return node.source.opset if isinstance(node.source, NodeSource) else None


@adapts(Reduction, ops.Squeeze, ops.Unsqueeze)
class _WithAxes(Adapter):
    moved = ("axes",)


@adapts(ops.TopK)
class _TopK(Adapter):
    moved = ("k",)


@adapts(ops.Slice)
class _Slice(Adapter):
    moved = ("starts", "ends", "axes")


class _WithFloatAttributes(Adapter):
    """Before opset 11 their numbers were float32 attributes, whatever the data's type."""

    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        x, *others = node.inputs
        numbers = [each.tensor for each in others if each and each.dtype.is_float and each.tensor is not None]
        if opset >= 11:
            is_mixed = x.dtype is not ElementType.DYNAMIC and any(each.dtype is not x.dtype for each in numbers)
            return "its numbers must have the data's element type" if is_mixed else None
        with np.errstate(over="ignore"):
            is_exact = all(np.array_equal(each.read().astype("f"), each.read(), True) for each in numbers)
        return None if is_exact else f"its numbers must be float32 at opset {opset}"


@adapts(ops.Clip)
class _Clip(_WithFloatAttributes):
    moved = ("min", "max")

    def implied(self, form: NodeForm) -> Fields:
        return {"float32_defaults": form.opset < 12}

    def matters(self, field: str, op: Op, form: NodeForm) -> bool:
        return False  # that depends on the element type, so `why_illegal` decides

    def why_illegal(self, op: ops.Clip, node: Node, opset: int) -> str | None:  # type: ignore[override]
        dtype, bounds = node.inputs[0].dtype, (node.input(1), node.input(2))
        lacks_a_bound = any(bound is None for bound in bounds)
        if lacks_a_bound and dtype.is_float and dtype.bits < 32 and op.float32_defaults != (opset < 12):
            return f"a missing bound would have another value at opset {opset}"
        if opset < 11:
            defaults = op.default_bounds(ElementType.FLOAT32)
            low, high = (default if bound is None else bound.constant for bound, default in zip(bounds, defaults))
            if low is not None and high is not None and not float(low.item()) <= float(high.item()):
                return f"ONNX Runtime wants min to be at most max at opset {opset}"
        return super().why_illegal(op, node, opset)


@adapts(ops.DequantizeLinear)
class _LinearQuantisation(Adapter):
    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        """A node that quantises along the default axis has no attribute to show it. Only its scale does."""
        if opset >= 13 or (_source_opset(node) or 13) < 13:
            return None
        are_scalars = all(_rank_of(x) == 0 for x in node.inputs[1:] if x is not None)
        return None if are_scalars else f"its scale and zero point must be scalars at opset {opset}"


@adapts(ops.QuantizeLinear)
class _QuantizeLinear(_LinearQuantisation):
    def implied(self, form: NodeForm) -> Fields:
        return {"float32_division": form.opset < 23}

    def matters(self, field: str, op: Op, form: NodeForm) -> bool:
        return False  # that depends on the scale's element type, so `why_illegal` decides

    def why_illegal(self, op: ops.QuantizeLinear, node: Node, opset: int) -> str | None:  # type: ignore[override]
        dtype = node.inputs[1].dtype
        if op.evolve(float32_division=opset < 23).division_type(dtype) is not op.division_type(dtype):
            return f"it would divide in another precision at opset {opset}"
        return super().why_illegal(op, node, opset)


@adapts(ops.Attention)
class _Attention(Adapter):
    """Opset 23 broadcasts the last axis of a short mask, and later ones pad it."""

    def implied(self, form: NodeForm) -> Fields:
        return {"pad_mask": form.opset >= 24}

    def matters(self, field: str, op: Op, form: NodeForm) -> bool:
        return False  # that depends on the mask's shape, so `why_illegal` decides

    def why_illegal(self, op: ops.Attention, node: Node, opset: int) -> str | None:
        shows_masked_scores = op.qk_matmul_output_mode == 2 and len(node.outputs) > 3 and node.outputs[3].is_used
        if shows_masked_scores and opset < 25 <= (_source_opset(node) or 0):
            return f"ONNX Runtime shows a masked score as the least float at opset {opset}, and not as -inf"
        if node.input(3) is None:
            return None
        has_all_columns = _mask_spans(node, -1, [node.inputs[1], node.input(4)])
        if op.pad_mask != (opset >= 24) and not has_all_columns:
            return f"a mask that is shorter than the keys would mean something else at opset {opset}"
        if opset < 25 <= (_source_opset(node) or 0) and not (
            has_all_columns and _mask_spans(node, -2, node.inputs[:1])
        ):
            return f"ONNX Runtime neither pads a mask nor broadcasts its rows at opset {opset}"
        return None


def _mask_spans(node: Node, axis: int, sequences: Sequence[Value | None]) -> bool:
    """Whether an axis of an Attention's mask is proved to be as long as these queries or keys together."""
    mask, given = node.inputs[3], [x for x in sequences if x is not None]
    if any((_rank_of(x) or 0) < 2 for x in (mask, *given)):
        return False
    length = total(x.tensor_type.dims[-2] for x in given)
    return bool(node.outputs[0].facts.decide(equal(mask.tensor_type.dims[axis], length)))


@adapts(ops.Pad)
class _Pad(_WithFloatAttributes):
    moved = ("pads", "value")
    late_values = {"mode": {"wrap": 19}}


@adapts(ops.Dropout)
class _Dropout(Adapter):
    moved = ("ratio",)

    def implied(self, form: NodeForm) -> Fields:
        return {"typed_mask": form.opset < 10, "undefined_mask": form.opset < 12}

    def matters(self, field: str, op: Op, form: NodeForm) -> bool:
        return False  # `why_illegal` explains it better

    def write(self, op: Op, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        if form.opset < 12 and form.inputs > 2:
            raise FormatError(f"it has no training mode at opset {form.opset}")

    def why_illegal(self, op: ops.Dropout, node: Node, opset: int) -> str | None:
        if len(node.outputs) > 1 and op.undefined_mask != (opset < 12):
            return "its mask is undefined before opset 12, and all ones from then on"
        if len(node.outputs) > 1 and op.typed_mask != (opset < 10):
            return f"its mask would have another element type at opset {opset}"
        return None


@adapts(ops.Split)
class _Split(Adapter):
    moved = ("split",)

    def implied(self, form: NodeForm) -> Fields:
        if form.opset >= 18:
            return {}
        return {"num_outputs": form.outputs, "even": True} if form.inputs < 2 else {"num_outputs": None}

    def matters(self, field: str, op: Op, form: NodeForm) -> bool:
        return form.inputs < 2

    def read(self, fields: Fields, form: NodeForm) -> None:
        if form.inputs < 2 and "num_outputs" not in fields:  # as ONNX Runtime reads it
            fields |= {"num_outputs": form.outputs, "even": True}

    def write(self, op: Op, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        changed.pop("even", None)  # where the parts are equal, it makes no difference
        if form.inputs > 1:
            changed.pop("num_outputs", None)


@adapts(ops.ScatterND)
class _Scatter(Adapter):
    late_values = {"reduction": {"max": 18, "min": 18, "mean": 29}}


@adapts(ops.ScatterElements)
class _ScatterElements(_Scatter):
    def op_type(self, op: Op, opset: int) -> str:
        name = super().op_type(op, opset)
        return "Scatter" if opset < 11 else name


@adapts(AlongAxis)
class _AlongAxis(Adapter):
    def implied(self, form: NodeForm) -> Fields:
        return {"flatten": form.opset < 13}

    def read(self, fields: Fields, form: NodeForm) -> None:
        if form.opset < 13:
            fields.setdefault("axis", 1)

    def write(self, op: AlongAxis, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        changed["axis"] = op.axis


@adapts(ops.Sum, ops.Mean, ops.Min, ops.Max)
class _Variadic(Adapter):
    def read(self, fields: Fields, form: NodeForm) -> None:
        fields["broadcasts"] = form.opset >= 8

    def write(self, op: Op, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        changed.pop("broadcasts", None)  # the inputs' shapes decide


@adapts(ops.Mod)
class _Mod(Adapter):
    def why_illegal(self, op: ops.Mod, node: Node, opset: int) -> str | None:
        return (
            f"floats need fmod at opset {opset}"
            if not op.fmod and node.inputs[0].dtype.is_float and opset < 28
            else None
        )


@adapts(ops.Gemm)
class _Gemm(Adapter):
    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        return (
            f"A must be a matrix at opset {opset}" if opset < 29 and _rank_of(node.inputs[0]) not in (2, None) else None
        )


@adapts(Windowed, ops.MaxUnpool)
class _Windowed(Adapter):
    def to_fields(self, kind: type[Op], attributes: Fields, form: NodeForm) -> Fields:
        pads = attributes.get("pads")
        if pads is not None and len(pads) != 2 * len(attributes.get("kernel_shape", pads[::2])):
            raise InvalidAttributeError(f"pads must have two values for each spatial axis, found {list(pads)}")
        return super().to_fields(kind, attributes, form)

    def read(self, fields: Fields, form: NodeForm) -> None:
        if "auto_pad" in fields:
            fields["auto_pad"] = way = fields["auto_pad"] or "NOTSET"
            if way not in _AUTO_PADS:
                raise InvalidAttributeError(f"auto_pad must be one of {', '.join(_AUTO_PADS)}, found {way!r}")

    def write(self, op: Op, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        begin, end = changed.pop("pads_begin", ()), changed.pop("pads_end", ())
        if "auto_pad" in changed:
            changed["auto_pad"] = PadType(changed["auto_pad"]).name
        elif begin or end:
            changed["pads"] = (begin or (0,) * len(end)) + (end or (0,) * len(begin))
        if set(changed.get("dilations", ())) == {1}:
            del changed["dilations"]


@adapts(ops.Conv)
class _Conv(_Windowed):
    def why_illegal(self, op: Convolution, node: Node, opset: int) -> str | None:
        is_same = op.auto_pad in (PadType.SAME_UPPER, PadType.SAME_LOWER)
        return (
            "ONNX Runtime refuses dilations with SAME padding" if is_same and max(op.dilations, default=1) > 1 else None
        )


class _Pool(_Windowed):
    def write(self, op: Pool, changed: Fields, spec: OpSpec, form: NodeForm) -> None:  # type: ignore[override]
        super().write(op, changed, spec, form)
        if changed.pop("rounding_type", None) is not None:
            if op.rounding_type is not RoundingType.CEIL_TORCH or op.window.is_same:
                raise unwritable_error("rounding_type", op.rounding_type.name.lower(), form.opset)
            changed["ceil_mode"] = 1

    def why_illegal(self, op: Pool, node: Node, opset: int) -> str | None:
        window = op.window
        sides = (window.pads_begin, window.pads_end)
        if any(pad >= size for pads in sides for pad, size in zip(pads, op.kernel)):
            return "ONNX Runtime refuses pads as large as the kernel"
        if window.is_same and (max(window.dilations) > 1 or any(s > k for s, k in zip(window.strides, op.kernel))):
            return "ONNX Runtime has ideas of its own on SAME padding with dilations or gaps"
        if op.rounding_type is RoundingType.CEIL_TORCH and opset < 22 and not ceil_modes_agree(op, node.inputs[0]):
            return f"at opset {opset} the spec keeps a window that starts in the padding"
        return None


@adapts(ops.MaxPool)
class _MaxPool(_Pool):
    def implied(self, form: NodeForm) -> Fields:
        return {"with_indices": form.outputs > 1}


@adapts(ops.AvgPool)
class _AvgPool(_Pool):
    def write(self, op: Pool, changed: Fields, spec: OpSpec, form: NodeForm) -> None:  # type: ignore[override]
        super().write(op, changed, spec, form)
        if "exclude_pad" in changed:
            changed["count_include_pad"] = not changed.pop("exclude_pad")


@adapts(ops.LpPool)
class _LpPool(_Pool):
    def write(self, op: ops.LpPool, changed: Fields, spec: OpSpec, form: NodeForm) -> None:  # type: ignore[override]
        super().write(op, changed, spec, form)
        if not (math.isfinite(op.p) and op.p.is_integer()):
            raise unwritable_error("p", op.p, form.opset)
        if "p" in changed:
            changed["p"] = int(op.p)


def _read_mode(fields: Fields) -> None:
    if "mode" in fields:
        fields["mode"] = _OLD_MODES.get(fields["mode"], fields["mode"])


@adapts(ops.Resize)
class _Resize(Adapter):
    """Before opset 10 it is Upsample, which only enlarges."""

    moved = ("scales",)

    def op_type(self, op: Op, opset: int) -> str:
        name = super().op_type(op, opset)
        return "Upsample" if opset < 10 else name

    def lacks_second_input(self, opset: int) -> bool:
        return opset < 11

    def implied(self, form: NodeForm) -> Fields:
        if form.opset >= 11:
            return {}
        return {
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "simple" if form.opset == 10 else "floor",
        }

    def matters(self, field: str, op: ops.Resize, form: NodeForm) -> bool:
        return field != "nearest_mode" or op.mode == "nearest"

    def read(self, fields: Fields, form: NodeForm) -> None:
        _read_mode(fields)

    def write(self, op: ops.Resize, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        if changed.get("nearest_mode") == "simple":
            raise unwritable_error("nearest_mode", "simple", form.opset)
        if op.mode == "cubic" and form.opset < 11:
            raise unwritable_error("mode", op.mode, form.opset)
        way = op.coordinate_transformation_mode
        if (way == "half_pixel_symmetric" and form.opset < 19) or (way == "tf_half_pixel_for_nn" and form.opset >= 13):
            raise unwritable_error("coordinate_transformation_mode", way, form.opset)

    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        scales, sizes = node.input(2), node.input(3)
        if opset < 10 and min((scales and scales.tensor_type.values) or [0]) < 1:
            return f"it must be known to enlarge at opset {opset}"
        is_either_empty = any(x is not None and x.tensor_type.static_shape == (0,) for x in (scales, sizes))
        return "it cannot have both scales and sizes" if opset >= 13 and scales and sizes and is_either_empty else None


@adapts(ops.GridSample)
class _GridSample(Adapter):
    def read(self, fields: Fields, form: NodeForm) -> None:
        _read_mode(fields)

    def write(self, op: ops.GridSample, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        if form.opset < 20 and op.mode == "cubic":
            changed["mode"] = "bicubic"

    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        return (
            f"it takes only images at opset {opset}"
            if opset < 20 and _rank_of(node.inputs[1]) not in (4, None)
            else None
        )


@adapts(ops.RoiAlign)
class _RoiAlign(Adapter):
    def implied(self, form: NodeForm) -> Fields:
        return {"coordinate_transformation_mode": "output_half_pixel"} if form.opset < 16 else {}


@adapts(ops.BatchNormalization)
class _BatchNormalization(Adapter):
    def implied(self, form: NodeForm) -> Fields:
        return {"training_mode": form.outputs > 1} if form.opset < 14 else {}

    def read(self, fields: Fields, form: NodeForm) -> None:
        fields.pop("spatial", None)  # the shapes of the parameters say the same

    def why_illegal(self, op: ops.BatchNormalization, node: Node, opset: int) -> str | None:
        if _rank_of(node.inputs[1]) not in (1, None):
            return "its parameters must be vectors"
        if op.training_mode and len(node.outputs) != (3 if opset >= 14 else 5):
            return f"in training it must have other outputs at opset {opset}"
        return None


@adapts(ops.GroupNormalization)
class _GroupNormalization(Adapter):
    def implied(self, form: NodeForm) -> Fields:
        return {"per_group": form.opset < 21}


@adapts(ops.HammingWindow)
class _HammingWindow(Adapter):
    """Opset 29 has made its constants attributes, with other defaults."""

    def read(self, fields: Fields, form: NodeForm) -> None:
        fields |= {**op_spec("HammingWindow", form.opset).defaults, **fields}

    def write(self, op: ops.HammingWindow, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        if "alpha" in spec.defaults:
            changed |= {"alpha": op.alpha, "beta": op.beta}


@adapts(BatchedScan)
class _BatchedScan(Adapter):
    def read(self, fields: Fields, form: NodeForm) -> None:
        if "directions" in fields:
            fields["scan_input_directions"] = fields.pop("directions")

    def write(self, op: Op, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        if "scan_input_directions" in changed:
            changed["directions"] = changed.pop("scan_input_directions")


@adapts(ops.MeanVarianceNormalization)
class _MeanVarianceNormalization(Adapter):
    def write(self, op: ops.MeanVarianceNormalization, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        changed["axes"] = op.axes  # `onnx` cannot expand its function body with the default


@adapts(ops.Range)
class _Range(Adapter):
    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        """Runtimes take vectors of one element too, but `onnx` refuses them once they are constants."""
        is_vector = all(x.tensor_type.is_constant for x in node.inputs) and any(map(_rank_of, node.inputs))
        return "its inputs must be scalars" if is_vector else None


@adapts(ops.OneHot)
class _OneHot(Adapter):
    def why_illegal(self, op: Op, node: Node, opset: int) -> str | None:
        indices = node.inputs[0].constant
        is_negative = opset < 11 and indices is not None and indices.min(initial=0) < 0
        return f"an index must not be negative at opset {opset}" if is_negative else None


@adapts(ops.If)
class _If(Adapter):
    def why_illegal(self, op: ops.If, node: Node, opset: int) -> str | None:
        if opset >= 11 or (_source_opset(node) or 11) < 11:
            return None
        if all(
            _are_alike(a.tensor_type, b.tensor_type) for a, b in zip(op.then_branch.outputs, op.else_branch.outputs)
        ):
            return None
        return f"its branches must give the same shapes at opset {opset}"


def _are_alike(a: TensorType, b: TensorType) -> bool:
    return a.known_dims is not None and a.known_dims == b.known_dims and all(dim.is_known for dim in a.dims)
