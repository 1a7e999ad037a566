"""The OpenVINO layers that are one of our ops with the same inputs, and how their attributes are spelled."""

import enum
from typing import Any, NamedTuple

from ... import ops
from ...errors import InvalidAttributeError
from ...graph import Attribute, AttributeKind, AttributeVisitor, Op
from ...types import SHORT_NAMES, ElementType


class Entry(NamedTuple):
    """`names` maps the fields that are written to their XML attributes. Other fields must have their defaults."""

    layer: str
    opset: int
    op: type[Op]
    names: dict[str, str] = {}


_SAME = "Abs Acos Asin Atan Cos Cosh Erf Exp Floor Log Sigmoid Sign Sin Sinh Sqrt Tan Tanh Add Equal Greater Less"
_RENAMED = {
    "ReLU": ops.Relu, "Ceiling": ops.Ceil, "Negative": ops.Neg, "LogicalNot": ops.Not, "LogicalAnd": ops.And,
    "LogicalOr": ops.Or, "LogicalXor": ops.Xor, "Subtract": ops.Sub, "Multiply": ops.Mul, "Maximum": ops.Max,
    "Minimum": ops.Min, "Power": ops.Pow, "GreaterEqual": ops.GreaterOrEqual, "LessEqual": ops.LessOrEqual,
    "Select": ops.Where,
}  # fmt: skip
ENTRIES = [
    *(Entry(name, 1, getattr(ops, name)) for name in _SAME.split()),
    *(Entry(name, 1, op) for name, op in _RENAMED.items()),
    *(Entry(name, 4, getattr(ops, name)) for name in ("Acosh", "Asinh", "Atanh")),
    Entry("HSwish", 4, ops.HardSwish),
    Entry("SoftPlus", 4, ops.Softplus),
    Entry("SoftSign", 9, ops.Softsign),
    Entry("IsNaN", 10, ops.IsNaN),
    Entry("IsInf", 10, ops.IsInf, {"detect_negative": "detect_negative", "detect_positive": "detect_positive"}),
    Entry("Elu", 1, ops.Elu, {"alpha": "alpha"}),
    Entry("Convert", 1, ops.Cast, {"to": "destination_type"}),
    Entry("Concat", 1, ops.Concat, {"axis": "axis"}),
    Entry("SoftMax", 8, ops.Softmax, {"axis": "axis"}),
    Entry("LogSoftmax", 5, ops.LogSoftmax, {"axis": "axis"}),
    Entry("GatherElements", 6, ops.GatherElements, {"axis": "axis"}),
    Entry("GatherND", 8, ops.GatherND, {"batch_dims": "batch_dims"}),
    Entry("ScatterNDUpdate", 4, ops.ScatterND),
    Entry("Einsum", 7, ops.Einsum, {"equation": "equation"}),
]
BY_LAYER = {entry.layer.lower(): entry for entry in ENTRIES}
BY_OP = {entry.op: entry for entry in ENTRIES}
REDUCTIONS = {
    name: getattr(ops, name)
    for name in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")
}
WINDOW = {name: name for name in ("strides", "dilations", "pads_begin", "pads_end", "auto_pad")}

_PRECISIONS = {
    dtype: f"FP{name[1:].upper()}" if name[:2] in ("f1", "f3", "f6") else name.upper()
    for dtype, name in SHORT_NAMES.items()
}
PRECISIONS = _PRECISIONS | {ElementType.BOOL: "BOOL", ElementType.DYNAMIC: "UNSPECIFIED"}
BY_PRECISION = {name: dtype for dtype, name in PRECISIONS.items()}


def pool_names(op: type[Op]) -> dict[str, str]:
    return {a.name: "exclude-pad" if a.name == "exclude_pad" else a.name for a in op.declared_attributes()}


def parse(kind: AttributeKind, name: str, text: str) -> Any:
    try:
        match kind:
            case AttributeKind.INTS:
                return [int(item) for item in text.split(",") if item.strip()]
            case AttributeKind.BOOL:
                return {"true": True, "1": True, "false": False, "0": False}[text.strip().lower()]
            case AttributeKind.INT:
                return int(text)
            case AttributeKind.FLOAT:
                return float(text)
    except (ValueError, KeyError):
        raise InvalidAttributeError(f"attribute {name!r} must be of type {kind}, found {text!r}") from None
    return text


def spell(value: object) -> str:
    if isinstance(value, ElementType):
        return SHORT_NAMES[value]
    if isinstance(value, enum.Enum | bool):
        return str(getattr(value, "name", value)).lower()
    return ", ".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


class FromXml(AttributeVisitor):
    def __init__(self, data: dict[str, str], names: dict[str, str]) -> None:
        self._data, self._names = data, names

    def visit(self, attribute: Attribute, value: object) -> object:
        name = self._names.get(attribute.name, "")
        return parse(attribute.kind, name, self._data[name]) if name in self._data else None


class ToXml(AttributeVisitor):
    """`unspoken` collects the fields that are set, but have no XML attribute."""

    def __init__(self, names: dict[str, str]) -> None:
        self._names = names
        self.data: dict[str, object] = {}
        self.unspoken: list[str] = []

    def visit(self, attribute: Attribute, value: object) -> None:
        if attribute.name in self._names:
            self.data[self._names[attribute.name]] = value
        elif value != attribute.default:
            self.unspoken.append(attribute.name)
