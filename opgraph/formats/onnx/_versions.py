"""How our ops are spelled at each ONNX opset. Ops themselves never see an opset number.

A field has its attribute's name and meaning unless a table here says otherwise.
"""

from functools import cache
from typing import Any

from ... import ops
from ...errors import FormatError, InvalidAttributeError
from ...graph import AttributeKind, Op
from ...ops import AlongAxis, BatchedScan, FixedAxisDFT, PadType, Pool, RoundingType
from ._specs import OpSpec, find_spec, op_spec

_NOT_ONNX = {"Parameter", "Opaque", "AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "Scatter", "Upsample"}
OPS: dict[str, type[Op]] = {
    name: kind
    for name in ops.__all__
    if isinstance(kind := getattr(ops, name), type) and issubclass(kind, Op) and name not in _NOT_ONNX
}
NAMES = {kind: name for name, kind in OPS.items()} | {BatchedScan: "Scan", FixedAxisDFT: "DFT"}
OPS |= {"Scatter": ops.ScatterElements, "Upsample": ops.Resize}

_ATTRIBUTES = {"kernel": "kernel_shape", "trans_a": "transA", "trans_b": "transB", "column_major": "storage_order"}
_AUTO_PADS = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
_GRID_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_OLD_RESIZE = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "simple"}

# Attributes that later became inputs: for each op, in the order of those inputs, which follow the first.
_MOVED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((name for name in OPS if name.startswith("Reduce")), ("axes",)),
    "Squeeze": ("axes",),
    "Unsqueeze": ("axes",),
    "Split": ("split",),
    "Slice": ("starts", "ends", "axes"),
    "Pad": ("pads", "value"),
    "Clip": ("min", "max"),
    "TopK": ("k",),
    "Dropout": ("ratio",),
    "Upsample": ("scales",),
}


def moved_attributes(spec: OpSpec | None) -> tuple[str, ...]:
    """The attributes of this version that are inputs of our op."""
    names = _MOVED.get(spec.name, ()) if spec else ()
    return names if spec and names and names[0] in spec.defaults else ()


@cache
def classes_with_moved_attributes(opset: int) -> frozenset[type[Op]]:
    return frozenset(OPS[name] for name in _MOVED if moved_attributes(find_spec(name, opset)))


def attribute_name(field: str) -> str:
    return _ATTRIBUTES.get(field, field)


def flags_of(op: Op) -> tuple[str, ...]:
    """The attributes that the op takes for true or false."""
    fields = [attribute.name for attribute in op.declared_attributes() if attribute.kind is AttributeKind.BOOL]
    of_pools = ("ceil_mode", "count_include_pad") if isinstance(op, Pool) else ()
    return *map(attribute_name, fields), *of_pools


def lacks_roi(op_type: str, opset: int) -> bool:
    return op_type == "Upsample" or (op_type == "Resize" and opset < 11)


def class_of(op_type: str, opset: int) -> type[Op] | None:
    if op_type == "DFT" and opset < 20:
        return FixedAxisDFT
    return BatchedScan if op_type == "Scan" and opset < 9 else OPS.get(op_type)


def _implied(kind: type[Op], opset: int, inputs: int, outputs: int) -> dict[str, Any]:
    """Fields that an old opset, or the node's form, fixes without an attribute."""
    if issubclass(kind, AlongAxis):
        return {"flatten": opset < 13}
    if issubclass(kind, ops.MaxPool):
        return {"with_indices": outputs > 1}
    if issubclass(kind, ops.Split) and opset < 18:
        return {"num_outputs": outputs, "even": True} if inputs < 2 else {"num_outputs": None}
    if issubclass(kind, ops.Resize) and opset < 11:
        return _OLD_RESIZE
    if issubclass(kind, ops.RoiAlign) and opset < 16:
        return {"coordinate_transformation_mode": "output_half_pixel"}
    if issubclass(kind, ops.BatchNormalization) and opset < 14:
        return {"training_mode": outputs > 1}
    if issubclass(kind, ops.GroupNormalization) and opset < 21:
        return {"per_group": True}
    if issubclass(kind, ops.Sum | ops.Mean | ops.Min | ops.Max) and opset < 8:
        return {"broadcasts": False}
    if issubclass(kind, ops.Dropout):
        return {"typed_mask": opset < 10}
    return {}


def to_fields(kind: type[Op], given: dict[str, Any], opset: int, inputs: int, outputs: int) -> dict[str, Any]:
    if kind.domain:
        return given
    if issubclass(kind, ops.HammingWindow):
        given = {**op_spec(kind.__name__, opset).defaults, **given}
    pads = given.get("pads")
    if pads is not None and len(pads) != 2 * len(given.get("kernel_shape", pads[::2])):
        raise InvalidAttributeError(f"pads must have two values for each spatial axis, found {list(pads)}")
    fields: dict[str, Any] = kind.respelled(given)
    if "auto_pad" in fields:
        fields["auto_pad"] = fields["auto_pad"] or "NOTSET"
        if fields["auto_pad"] not in _AUTO_PADS:
            raise InvalidAttributeError(
                f"auto_pad must be one of {', '.join(_AUTO_PADS)}, found {fields['auto_pad']!r}"
            )
    if issubclass(kind, ops.Split) and inputs < 2 and "num_outputs" not in fields:  # as ONNX Runtime reads it
        fields |= {"num_outputs": outputs, "even": True}
    if issubclass(kind, AlongAxis) and opset < 13:
        fields.setdefault("axis", 1)
    if issubclass(kind, ops.GridSample | ops.Resize) and "mode" in fields:
        fields["mode"] = _GRID_MODES.get(fields["mode"], fields["mode"])
    if "directions" in fields:
        fields["scan_input_directions"] = fields.pop("directions")
    fields.pop("spatial", None)  # the shapes of the parameters say the same
    return fields | _implied(kind, opset, inputs, outputs)


def _matters(name: str, implied: object, fields: dict[str, Any], outputs: int) -> bool:
    """Whether a field that differs from what the opset implies makes the node compute something else."""
    match name:
        case "typed_mask":
            return outputs > 1
        case "num_outputs":
            return implied is not None
        case "nearest_mode":
            return fields["mode"] == "nearest"
    return name not in ("per_group", "broadcasts")  # the inputs' shapes decide


def to_attributes(
    op: Op, fields: dict[str, Any], spec: OpSpec, opset: int, inputs: int, outputs: int
) -> dict[str, Any]:
    """The attributes that differ from the spec's defaults. An error if this opset cannot say what the op does."""
    defaults = {attribute.name: attribute.default for attribute in op.declared_attributes()}
    for name, value in _implied(type(op), opset, inputs, outputs).items():
        if fields.pop(name) != value and _matters(name, value, fields, outputs):
            raise FormatError(f"{name}={getattr(op, name)!r} cannot be written at opset {opset}")
    if fields.get("nearest_mode") == "simple":
        raise FormatError(f"nearest_mode='simple' cannot be written at opset {opset}")
    changed = {name: value for name, value in fields.items() if value != defaults[name]}
    if "pads_begin" in changed or "pads_end" in changed:
        begin, end = changed.pop("pads_begin", ()), changed.pop("pads_end", ())
        if "auto_pad" not in changed:
            changed["pads"] = (begin or (0,) * len(end)) + (end or (0,) * len(begin))
    if "auto_pad" in changed:
        changed["auto_pad"] = PadType(changed["auto_pad"]).name
    if changed.pop("rounding_type", None) in (RoundingType.CEIL, RoundingType.CEIL_TORCH):
        changed["ceil_mode"] = 1
    if "exclude_pad" in changed:
        changed["count_include_pad"] = not changed.pop("exclude_pad")
    if set(changed.get("dilations", ())) == {1}:
        del changed["dilations"]
    changed.pop("even", None)  # where the parts are equal, it makes no difference
    changed.pop("broadcasts", None)
    if isinstance(op, ops.HammingWindow) and "alpha" in spec.defaults:  # whose defaults are not the old constants
        changed |= {"alpha": op.alpha, "beta": op.beta}
    if isinstance(op, AlongAxis):
        changed["axis"] = op.axis
    if isinstance(op, ops.GridSample) and opset < 20 and changed.get("mode") == "cubic":
        changed["mode"] = "bicubic"
    if isinstance(op, BatchedScan) and "scan_input_directions" in changed:
        changed["directions"] = changed.pop("scan_input_directions")
    if isinstance(op, ops.LpPool) and "p" in changed:
        changed["p"] = int(op.p)
    attributes = {attribute_name(name): value for name, value in changed.items()}
    for name in attributes.keys() - spec.defaults.keys():
        raise FormatError(f"{name}={attributes[name]!r} cannot be written at opset {opset}")
    return attributes
