"""Which class of ours each ONNX op is, and what ONNX calls our fields."""

from opgraph import ops
from opgraph.graph import AttributeKind, Op
from opgraph.ops.control_flow.loops import BatchedScan
from opgraph.ops.numerical.fourier import FixedAxisDFT
from opgraph.ops.pooling.sliding import Pool

_NOT_ONNX = {"Parameter", "Opaque", "AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "Scatter", "Upsample"}
OPS: dict[str, type[Op]] = {
    name: kind
    for name in ops.__all__
    if isinstance(kind := getattr(ops, name), type) and issubclass(kind, Op) and name not in _NOT_ONNX
}
NAMES = {kind: name for name, kind in OPS.items()} | {BatchedScan: "Scan", FixedAxisDFT: "DFT"}
OPS |= {"Scatter": ops.ScatterElements, "Upsample": ops.Resize}

_OLD_CLASSES: dict[str, tuple[int, type[Op]]] = {"DFT": (20, FixedAxisDFT), "Scan": (9, BatchedScan)}  # before an opset
_ATTRIBUTES = {"kernel": "kernel_shape", "trans_a": "transA", "trans_b": "transB", "column_major": "storage_order"}


def class_of(op_type: str, opset: int) -> type[Op] | None:
    until, old = _OLD_CLASSES.get(op_type, (0, None))
    return old if opset < until else OPS.get(op_type)


def attribute_name(field: str) -> str:
    return _ATTRIBUTES.get(field, field)


def flags_of(op: Op) -> tuple[str, ...]:
    """The attributes that the op takes for true or false."""
    fields = [attribute.name for attribute in op.declared_attributes() if attribute.kind is AttributeKind.BOOL]
    of_pools = ("ceil_mode", "count_include_pad") if isinstance(op, Pool) else ()
    return *map(attribute_name, fields), *of_pools
