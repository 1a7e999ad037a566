"""Layers that work element by element, and others that are one of our ops with the same inputs."""

import math

from opgraph import ops
from opgraph.formats.openvino.attributes import FromXml
from opgraph.formats.openvino.layers.export_support import BROADCAST, LOWERINGS, Spec, exports, lacks, visited
from opgraph.formats.openvino.layers.import_support import Layer, Made, imports, make, need
from opgraph.graph import Op, Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.common.arrays import finite_range
from opgraph.types import ElementType


def same(name: str, opset: int, kind: type[Op], **names: str) -> None:
    """A layer that is an op as it stands. `names` maps the fields that it has to their attributes."""

    @imports(name)
    def read(layer: Layer) -> Made:
        return make(kind.from_visitor(FromXml(layer.data, names)), *layer.inputs)

    @exports(kind)
    def write(op: Op, *inputs: Value) -> Spec:
        return Spec(
            name, opset, inputs, visited(op, names) | (BROADCAST if op.is_elementwise and len(inputs) > 1 else {})
        )


_OF_OPSET_1 = "Abs Acos Asin Atan Cos Cosh Erf Exp Floor Log Sigmoid Sign Sin Sinh Sqrt Tan Tanh Add Equal Greater Less"
_RENAMED = {
    "ReLU": ops.Relu, "Ceiling": ops.Ceil, "Negative": ops.Neg, "LogicalNot": ops.Not, "LogicalAnd": ops.And,
    "LogicalOr": ops.Or, "LogicalXor": ops.Xor, "Subtract": ops.Sub, "Multiply": ops.Mul, "Select": ops.Where,
    "GreaterEqual": ops.GreaterOrEqual, "LessEqual": ops.LessOrEqual,
}  # fmt: skip
_LATER = {
    **{name: (4, getattr(ops, name)) for name in ("Acosh", "Asinh", "Atanh", "Mish")},
    **{f"Bitwise{name}": (13, getattr(ops, f"Bitwise{name}")) for name in ("And", "Or", "Xor", "Not")},
    "HSwish": (4, ops.HardSwish),
    "SoftPlus": (4, ops.Softplus),
    "SoftSign": (9, ops.Softsign),
    "IsNaN": (10, ops.IsNaN),
}
_PLAIN = {name: (1, getattr(ops, name)) for name in _OF_OPSET_1.split()} | {k: (1, v) for k, v in _RENAMED.items()}
for _name, (_opset, _kind) in (_PLAIN | _LATER).items():
    same(_name, _opset, _kind)
same("IsInf", 10, ops.IsInf, detect_negative="detect_negative", detect_positive="detect_positive")
same("Elu", 1, ops.Elu, alpha="alpha")

_ON_BOOLEANS = {"BitwiseAnd": ops.And, "BitwiseOr": ops.Or, "BitwiseXor": ops.Xor, "BitwiseNot": ops.Not}


@imports(*_ON_BOOLEANS)
def _read_bitwise(layer: Layer) -> Made:
    kind = _ON_BOOLEANS[layer.type] if layer.dtype() is ElementType.BOOL else getattr(ops, layer.type)
    return make(kind(), *layer.inputs)


@imports("BitwiseLeftShift", "BitwiseRightShift")
def _read_shift(layer: Layer) -> Made:
    return make(ops.BitShift(direction="LEFT" if "Left" in layer.type else "RIGHT"), *layer.inputs)


@exports(ops.BitShift)
def _write_shift(op: ops.BitShift, x: Value, places: Value) -> Spec:
    """OpenVINO leaves open what ONNX settles: a shift by the width or more, or by less than 0, shifts all bits out."""
    if not all(0 <= number < x.dtype.bits for number in places.tensor_type.values or [-1]):
        is_out = (places < 0) | (places >= x.dtype.bits)
        if op.direction == "RIGHT" and not x.dtype.startswith("u"):
            places = ops.Where()(is_out, x.dtype.bits - 1, places)
        else:
            x, places = x * (~is_out).astype(x.dtype), ops.Where()(is_out, 0, places)
    return Spec(f"Bitwise{op.direction.title()}Shift", 15, [x, places], BROADCAST)


@imports("Identity")
def _read_identity(layer: Layer) -> Made:
    return make(ops.Identity(), *layer.inputs)


@imports("Maximum", "Minimum")
def _read_extreme(layer: Layer) -> Made:
    return make(ops.Max() if layer.type == "Maximum" else ops.Min(), *layer.inputs)


@exports(ops.Max, ops.Min)
def _write_extreme(op: Op, *inputs: Value) -> Spec:
    if len(inputs) != 2:
        raise lacks("such layer for other than two inputs")
    return Spec(f"{op.name}imum", 1, inputs, BROADCAST)


@imports("Power")
def _read_power(layer: Layer) -> Made:
    return make(ops.Pow(), *layer.inputs)


@exports(ops.Pow)
def _write_power(op: Op, a: Value, b: Value) -> Spec:
    if a.dtype is not b.dtype:
        raise lacks("power of mixed element types")
    return Spec("Power", 1, [a, b], BROADCAST)


@imports("Divide")
def _read_divide(layer: Layer) -> Made:
    a, b = layer.inputs
    if layer.dtype().is_integer and layer.get("m_pythondiv", "bool", True):
        a = make(ops.Sub(), a, make(ops.Mod(), a, b))
    return make(ops.Div(), a, b)


@exports(ops.Div)
def _write_divide(op: Op, a: Value, b: Value) -> Spec:
    return Spec("Divide", 1, [a, b], BROADCAST | {"m_pythondiv": False})


@imports("Mod", "FloorMod")
def _read_remainder(layer: Layer) -> Made:
    return make(ops.Mod(fmod=layer.type == "Mod"), *layer.inputs)


@exports(ops.Mod)
def _write_remainder(op: ops.Mod, a: Value, b: Value) -> Spec:
    return Spec("Mod" if op.fmod else "FloorMod", 1, [a, b], BROADCAST)


@imports("NotEqual")
def _read_not_equal(layer: Layer) -> Made:
    return make(ops.Not(), make(ops.Equal(), *layer.inputs))


@imports("IsFinite")
def _read_is_finite(layer: Layer) -> Made:
    return make(ops.Not(), make(ops.Or(), make(ops.IsNaN(), *layer.inputs), make(ops.IsInf(), *layer.inputs)))


@imports("SquaredDifference")
def _read_squared_difference(layer: Layer) -> Made:
    difference = make(ops.Sub(), *layer.inputs)
    return make(ops.Mul(), difference, difference)


@imports("Floor", "Ceiling")
def _read_floor(layer: Layer) -> Made:
    if layer.ports[0].dtype.is_integer:
        return make(ops.Identity(), *layer.inputs)
    return make(ops.Floor() if layer.type == "Floor" else ops.Ceil(), *layer.inputs)


@imports("Round")
def _read_round(layer: Layer) -> Made:
    (x,) = layer.inputs
    if not layer.dtype().is_float:
        return make(ops.Identity(), x)
    if layer.get("mode", default="half_to_even") == "half_to_even":
        return make(ops.Round(), x)
    size = make(ops.Abs(), x)
    below = make(ops.Floor(), size)
    goes_up = make(ops.GreaterOrEqual(), make(ops.Sub(), size, below), layer.scalar(0.5))
    return make(ops.Mul(), make(ops.Sign(), x), make(ops.Add(), below, make(ops.Cast(to=layer.dtype()), goes_up)))


@exports(ops.Round)
def _write_round(op: Op, x: Value) -> Spec:
    return Spec("Round", 5, [x], {"mode": "half_to_even"})


@imports("Clamp")
def _read_clamp(layer: Layer) -> Made:
    low, high = (layer.get(name, "float") for name in ("min", "max"))
    if layer.dtype().is_integer:  # the bounds move inward to integers
        least, most = map(int, finite_range(layer.dtype().numpy))
        low, high = math.ceil(min(max(low, least), most)), math.floor(min(max(high, least), most))
    return make(ops.Clip(), *layer.inputs, layer.scalar(low), layer.scalar(high))


@exports(ops.Clip)
def _write_clip(op: Op, x: Value, *bounds: Value | None) -> Spec:
    numbers = [float(bound.constant.item()) for bound in bounds if bound is not None and bound.constant is not None]
    if not x.dtype.is_float or len(numbers) < 2 or not -math.inf < numbers[0] < numbers[1] < math.inf:
        raise lacks("Clamp but between two constant floats")
    return Spec("Clamp", 1, [x], {"min": numbers[0], "max": numbers[1]})


@imports("Swish")
def _read_swish(layer: Layer) -> Made:
    x, *beta = layer.inputs
    return make(ops.Mul(), x, make(ops.Sigmoid(), make(ops.Mul(), x, *beta) if beta else x))


@exports(ops.Swish)
def _write_swish(op: ops.Swish, x: Value) -> Spec:
    return Spec("Swish", 4, [x, constant(op.alpha, x.dtype)])


@imports("HSigmoid", "HardSigmoid")
def _read_hard_sigmoid(layer: Layer) -> Made:
    alpha, beta = (layer.numbers(1)[0], layer.numbers(2)[0]) if len(layer.inputs) > 1 else (1 / 6, 0.5)
    need(alpha and beta)  # OpenVINO's CPU plugin takes 0 for the default, which its spec does not
    return make(ops.HardSigmoid(alpha=alpha, beta=beta), layer.inputs[0])


@exports(ops.HardSigmoid)
def _write_hard_sigmoid(op: ops.HardSigmoid, x: Value) -> Spec:
    if not (op.alpha and op.beta):
        raise lacks("HardSigmoid with a parameter of 0")
    return Spec("HardSigmoid", 1, [x, constant(op.alpha, x.dtype), constant(op.beta, x.dtype)])


@LOWERINGS.register(ops.HardSigmoid)
def _hard_sigmoid_by_clipping(op: ops.HardSigmoid, x: Value) -> Value:
    return ops.Clip()(x * op.alpha + op.beta, 0, 1)


@imports("Selu")
def _read_selu(layer: Layer) -> Made:
    alpha, gamma = layer.numbers(1)[0], layer.numbers(2)[0]
    need(alpha and gamma)  # as for HardSigmoid
    return make(ops.Selu(alpha=alpha, gamma=gamma), layer.inputs[0])


@exports(ops.Selu)
def _write_selu(op: ops.Selu, x: Value) -> Spec:
    if not (op.alpha and op.gamma):
        raise lacks("Selu with a parameter of 0")
    return Spec("Selu", 1, [x, constant([op.alpha], x.dtype), constant([op.gamma], x.dtype)])


@LOWERINGS.register(ops.Selu)
def _selu_by_elu(op: ops.Selu, x: Value) -> Value:
    return ops.Elu(alpha=op.alpha)(x) * op.gamma


@imports("PReLU")
def _read_prelu(layer: Layer) -> Made:
    (x, slope), slopes = layer.inputs, layer.shaped(1)
    if slopes.rank == 1 and slopes.size != 1 and (data := layer.shaped(0)).rank > 2:
        # A vector goes along the channels if it fits them.
        need(data.dims[1].is_static and slopes.size.is_static)
        if data.dims[1] == slopes.size:
            slope = make(ops.Unsqueeze(), slope, int64_constant(range(1, data.rank - 1)))
    return make(ops.PRelu(), x, slope)


@exports(ops.PRelu)
def _write_prelu(op: Op, x: Value, slope: Value) -> Spec:
    if not x.dtype.is_float:
        raise lacks("PReLU of integers")
    along_last = len(slope.shape) == 1 and slope.shape[0] != 1 and len(x.shape) > 2
    return Spec("PReLU", 1, [x, ops.Unsqueeze()(slope, [0]) if along_last else slope])


@imports("Gelu")
def _read_gelu(layer: Layer) -> Made:
    is_tanh = layer.get("approximation_mode", default="erf") == "tanh"
    return make(ops.Gelu(approximate="tanh" if is_tanh else "none"), *layer.inputs)


@exports(ops.Gelu)
def _write_gelu(op: ops.Gelu, x: Value) -> Spec:
    return Spec("Gelu", 7, [x], {"approximation_mode": "TANH" if op.approximate == "tanh" else "ERF"})


@imports("RandomUniform")
def _read_random(layer: Layer) -> Made:
    dtype = ElementType(layer.get("output_type"))
    need(dtype.is_float)
    low, high = layer.single(1), layer.single(2)
    draws = make(ops.RandomUniformLike(dtype=dtype), make(ops.ConstantOfShape(), layer.vector(0)))
    return make(ops.Add(), make(ops.Mul(), draws, make(ops.Sub(), high, low)), low)


@exports(ops.RandomUniformLike)
def _write_random(op: ops.RandomUniformLike, x: Value) -> Spec:
    dtype = op.dtype or x.dtype
    seeds = {"global_seed": 0, "op_seed": 0} if op.seed is None else {"global_seed": 1, "op_seed": int(op.seed) % 2**32}
    limits = constant(op.low, dtype), constant(op.high, dtype)
    return Spec("RandomUniform", 8, [ops.Shape()(x), *limits], {"output_type": dtype} | seeds)
