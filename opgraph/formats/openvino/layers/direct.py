"""OpenVINO layers that are exactly one op: the same inputs, the same meaning, and at most other names.

Such a layer needs no code of its own. `map_directly` registers both its importer and its exporter.
"""

from opgraph import ops
from opgraph.formats.openvino.attributes import AttributeReader
from opgraph.formats.openvino.layers.export_support import (
    NUMPY_BROADCAST,
    LayerSpec,
    export_attributes,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    register_importer,
)
from opgraph.graph import Op, Value


def map_directly(layer_type: str, opset: int, op_class: type[Op], **xml_names: str) -> None:
    """Register an importer and an exporter for a layer that is the same as an op.

    Args:
        layer_type: The layer's type in IR.
        opset: The OpenVINO opset to write. Every opset is read.
        op_class: The op.
        **xml_names: The name in IR of each attribute of the op. A node cannot be exported if any other attribute
            differs from its default.
    """

    @register_importer(layer_type)
    def import_directly(layer: ParsedLayer) -> Outputs:
        op = op_class.from_visitor(AttributeReader(layer.attributes, xml_names))
        return apply_op(op, *layer.inputs)

    export_directly(layer_type, opset, op_class, **xml_names)


def export_directly(layer_type: str, opset: int, op_class: type[Op], **xml_names: str) -> None:
    """Register only the exporter of `map_directly`, for a layer that needs an importer of its own."""

    @register_exporter(op_class)
    def export(op: Op, *inputs: Value) -> LayerSpec:
        attributes = export_attributes(op, xml_names)
        if op.is_elementwise and len(inputs) > 1:
            attributes |= NUMPY_BROADCAST
        return LayerSpec(layer_type, opset, inputs, attributes)


# Arithmetic.
map_directly("Abs", 1, ops.Abs)
map_directly("Add", 1, ops.Add)
map_directly("Erf", 1, ops.Erf)
map_directly("Exp", 1, ops.Exp)
map_directly("Log", 1, ops.Log)
map_directly("Multiply", 1, ops.Mul)
map_directly("Negative", 1, ops.Neg)
map_directly("Sign", 1, ops.Sign)
map_directly("Sqrt", 1, ops.Sqrt)
map_directly("Subtract", 1, ops.Sub)

# Trigonometric and hyperbolic functions.
map_directly("Acos", 1, ops.Acos)
map_directly("Acosh", 4, ops.Acosh)
map_directly("Asin", 1, ops.Asin)
map_directly("Asinh", 4, ops.Asinh)
map_directly("Atan", 1, ops.Atan)
map_directly("Atanh", 4, ops.Atanh)
map_directly("Cos", 1, ops.Cos)
map_directly("Cosh", 1, ops.Cosh)
map_directly("Sin", 1, ops.Sin)
map_directly("Sinh", 1, ops.Sinh)
map_directly("Tan", 1, ops.Tan)
map_directly("Tanh", 1, ops.Tanh)

# Activations.
map_directly("Elu", 1, ops.Elu, alpha="alpha")
map_directly("HSwish", 4, ops.HardSwish)
map_directly("Mish", 4, ops.Mish)
map_directly("ReLU", 1, ops.Relu)
map_directly("Sigmoid", 1, ops.Sigmoid)
map_directly("SoftPlus", 4, ops.Softplus)
map_directly("SoftSign", 9, ops.Softsign)

# Comparisons and logic.
map_directly("Equal", 1, ops.Equal)
map_directly("Greater", 1, ops.Greater)
map_directly("GreaterEqual", 1, ops.GreaterOrEqual)
map_directly("IsInf", 10, ops.IsInf, detect_negative="detect_negative", detect_positive="detect_positive")
map_directly("IsNaN", 10, ops.IsNaN)
map_directly("Less", 1, ops.Less)
map_directly("LessEqual", 1, ops.LessOrEqual)
map_directly("LogicalAnd", 1, ops.And)
map_directly("LogicalNot", 1, ops.Not)
map_directly("LogicalOr", 1, ops.Or)
map_directly("LogicalXor", 1, ops.Xor)
map_directly("Select", 1, ops.Where)

# Shapes.
map_directly("Concat", 1, ops.Concat, axis="axis")
