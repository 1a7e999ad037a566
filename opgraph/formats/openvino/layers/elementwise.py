"""Importers and exporters for OpenVINO's elementwise layers that differ from ONNX's ops in some way.

The usual differences are that a layer takes as an input what the op has as an attribute (or the reverse), accepts more
element types, or has no single op as its counterpart. Layers that do not differ are listed in `direct`. An exporter
that raises `openvino_has_no` leaves the node to a lowering, which rewrites it into other ops.
"""

import math
import zlib

from opgraph import ops
from opgraph.formats.openvino.layers.direct import export_directly
from opgraph.formats.openvino.layers.export_support import (
    LOWERINGS,
    NUMPY_BROADCAST,
    LayerSpec,
    openvino_has_no,
    register_exporter,
)
from opgraph.formats.openvino.layers.import_support import (
    Outputs,
    ParsedLayer,
    apply_op,
    register_importer,
    require_supported,
)
from opgraph.graph import Op, Value, constant
from opgraph.ops.building.constants import int64_constant
from opgraph.ops.common.arrays import finite_range
from opgraph.types import ElementType

# Logic and bits.

_BITWISE_OPS = {
    "BitwiseAnd": ops.BitwiseAnd,
    "BitwiseOr": ops.BitwiseOr,
    "BitwiseXor": ops.BitwiseXor,
    "BitwiseNot": ops.BitwiseNot,
}
_LOGICAL_OPS = {"BitwiseAnd": ops.And, "BitwiseOr": ops.Or, "BitwiseXor": ops.Xor, "BitwiseNot": ops.Not}


@register_importer(*_BITWISE_OPS)
def _import_bitwise(layer: ParsedLayer) -> Outputs:
    """OpenVINO's bitwise layers also take booleans, for which ONNX has separate ops."""
    op_classes = _LOGICAL_OPS if layer.input_dtype() is ElementType.BOOL else _BITWISE_OPS
    return apply_op(op_classes[layer.type](), *layer.inputs)


for _layer_type, _op_class in _BITWISE_OPS.items():
    export_directly(_layer_type, 13, _op_class)


@register_importer("BitwiseLeftShift", "BitwiseRightShift")
def _import_shift(layer: ParsedLayer) -> Outputs:
    """OpenVINO has a layer for each direction, where ONNX has an attribute."""
    return apply_op(ops.BitShift(direction="LEFT" if "Left" in layer.type else "RIGHT"), *layer.inputs)


@register_exporter(ops.BitShift)
def _export_shift(op: ops.BitShift, x: Value, amounts: Value) -> LayerSpec:
    """In ONNX, a shift by the width or more, or by less than 0, shifts all bits out. OpenVINO leaves that undefined."""
    known_amounts = amounts.tensor_type.values
    if not known_amounts or not all(0 <= amount < x.dtype.bits for amount in known_amounts):
        is_out_of_range = (amounts < 0) | (amounts >= x.dtype.bits)
        is_signed = not x.dtype.startswith("u")
        if op.direction == "RIGHT" and is_signed:  # Only copies of the sign bit remain.
            amounts = ops.Where()(is_out_of_range, x.dtype.bits - 1, amounts)
        else:  # The result is 0.
            x = x * (~is_out_of_range).astype(x.dtype)
            amounts = ops.Where()(is_out_of_range, 0, amounts)
    return LayerSpec(f"Bitwise{op.direction.title()}Shift", 15, [x, amounts], NUMPY_BROADCAST)


@register_importer("NotEqual")
def _import_not_equal(layer: ParsedLayer) -> Outputs:
    """ONNX has no NotEqual."""
    return apply_op(ops.Not(), apply_op(ops.Equal(), *layer.inputs))


@register_importer("IsFinite")
def _import_is_finite(layer: ParsedLayer) -> Outputs:
    """ONNX has no IsFinite."""
    is_nan = apply_op(ops.IsNaN(), *layer.inputs)
    is_infinite = apply_op(ops.IsInf(), *layer.inputs)
    return apply_op(ops.Not(), apply_op(ops.Or(), is_nan, is_infinite))


# Copies and arithmetic.


@register_importer("Identity")
def _import_identity(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's Identity. That op has no exporter, because the XML writer can often leave it out."""
    return apply_op(ops.Identity(), *layer.inputs)


@register_importer("Maximum", "Minimum")
def _import_max_or_min(layer: ParsedLayer) -> Outputs:
    """The layers are ONNX's Max and Min of two inputs."""
    return apply_op(ops.Max() if layer.type == "Maximum" else ops.Min(), *layer.inputs)


@register_exporter(ops.Max, ops.Min)
def _export_max_or_min(op: Op, *inputs: Value) -> LayerSpec:
    """ONNX's ops take any number of inputs, and OpenVINO's layers exactly two."""
    if len(inputs) != 2:
        raise openvino_has_no("such layer for other than two inputs")
    return LayerSpec("Maximum" if isinstance(op, ops.Max) else "Minimum", 1, inputs, NUMPY_BROADCAST)


@register_importer("Power")
def _import_power(layer: ParsedLayer) -> Outputs:
    """The layer is ONNX's Pow of two inputs of one type."""
    return apply_op(ops.Pow(), *layer.inputs)


@register_exporter(ops.Pow)
def _export_pow(op: Op, base: Value, exponent: Value) -> LayerSpec:
    """Only ONNX lets the exponent have another element type than the base."""
    if base.dtype is not exponent.dtype:
        raise openvino_has_no("power of mixed element types")
    return LayerSpec("Power", 1, [base, exponent], NUMPY_BROADCAST)


@register_importer("Divide")
def _import_divide(layer: ParsedLayer) -> Outputs:
    """By default OpenVINO rounds a quotient of integers down, as Python does. ONNX rounds it toward zero."""
    dividend, divisor = layer.inputs
    if layer.input_dtype().is_integer and layer.attribute("m_pythondiv", "bool", True):
        # Mod gives Python's remainder. Once that is subtracted, the division is exact, however it rounds.
        dividend = apply_op(ops.Sub(), dividend, apply_op(ops.Mod(), dividend, divisor))
    return apply_op(ops.Div(), dividend, divisor)


@register_exporter(ops.Div)
def _export_div(op: Op, dividend: Value, divisor: Value) -> LayerSpec:
    """With `m_pythondiv` off, OpenVINO rounds toward zero as ONNX does."""
    return LayerSpec("Divide", 1, [dividend, divisor], NUMPY_BROADCAST | {"m_pythondiv": False})


@register_importer("Mod", "FloorMod")
def _import_mod(layer: ParsedLayer) -> Outputs:
    """OpenVINO's Mod is ONNX's with `fmod`, whose result has the dividend's sign. FloorMod is ONNX's without it."""
    return apply_op(ops.Mod(fmod=layer.type == "Mod"), *layer.inputs)


@register_exporter(ops.Mod)
def _export_mod(op: ops.Mod, dividend: Value, divisor: Value) -> LayerSpec:
    """OpenVINO has a layer for each value of `fmod`."""
    return LayerSpec("Mod" if op.fmod else "FloorMod", 1, [dividend, divisor], NUMPY_BROADCAST)


@register_importer("SquaredDifference")
def _import_squared_difference(layer: ParsedLayer) -> Outputs:
    """ONNX has no op for `(a - b) ** 2`."""
    difference = apply_op(ops.Sub(), *layer.inputs)
    return apply_op(ops.Mul(), difference, difference)


# Rounding and clamping.


@register_importer("Floor", "Ceiling")
def _import_floor_or_ceiling(layer: ParsedLayer) -> Outputs:
    """OpenVINO's layers also take integers, which they leave unchanged. ONNX's ops take only floats."""
    if layer.input_types[0].dtype.is_integer:
        return apply_op(ops.Identity(), *layer.inputs)
    return apply_op(ops.Floor() if layer.type == "Floor" else ops.Ceil(), *layer.inputs)


export_directly("Floor", 1, ops.Floor)
export_directly("Ceiling", 1, ops.Ceil)


@register_importer("Round")
def _import_round(layer: ParsedLayer) -> Outputs:
    """Unlike ONNX's Round, the layer also takes integers, and has a mode that rounds halves away from zero."""
    (x,) = layer.inputs
    if not layer.input_dtype().is_float:
        return apply_op(ops.Identity(), x)
    if layer.attribute("mode", default="half_to_even") == "half_to_even":
        return apply_op(ops.Round(), x)
    magnitude = apply_op(ops.Abs(), x)
    whole_part = apply_op(ops.Floor(), magnitude)
    fraction = apply_op(ops.Sub(), magnitude, whole_part)
    rounds_up = apply_op(ops.GreaterOrEqual(), fraction, layer.make_scalar(0.5))
    sign = apply_op(ops.Sign(), x)
    rounded = apply_op(ops.Add(), whole_part, apply_op(ops.Cast(to=layer.input_dtype()), rounds_up))
    return apply_op(ops.Mul(), sign, rounded)


@register_exporter(ops.Round)
def _export_round(op: Op, x: Value) -> LayerSpec:
    """ONNX always rounds halves to even, which is one of the layer's modes."""
    return LayerSpec("Round", 5, [x], {"mode": "half_to_even"})


@register_importer("Clamp")
def _import_clamp(layer: ParsedLayer) -> Outputs:
    """Clamp's bounds are float attributes, whereas those of ONNX's Clip are inputs of the data's type."""
    low, high = layer.attribute("min", "float"), layer.attribute("max", "float")
    if layer.input_dtype().is_integer:  # The bounds move inward, to integers that the type can hold.
        type_min, type_max = map(int, finite_range(layer.input_dtype().numpy))
        low = math.ceil(min(max(low, type_min), type_max))
        high = math.floor(min(max(high, type_min), type_max))
    return apply_op(ops.Clip(), *layer.inputs, layer.make_scalar(low), layer.make_scalar(high))


@register_exporter(ops.Clip)
def _export_clip(op: Op, x: Value, *bounds: Value | None) -> LayerSpec:
    """Clamp's bounds are float attributes, so both of Clip's must be present, constant, finite and in order."""
    numbers = []
    for bound in bounds:
        if bound is not None and bound.constant is not None:
            numbers.append(float(bound.constant.item()))
    if not x.dtype.is_float or len(numbers) < 2 or not -math.inf < numbers[0] < numbers[1] < math.inf:
        raise openvino_has_no("Clamp but between two constant floats")
    return LayerSpec("Clamp", 1, [x], {"min": numbers[0], "max": numbers[1]})


# Activations.


@register_importer("Swish")
def _import_swish(layer: ParsedLayer) -> Outputs:
    """The layer computes `x * sigmoid(x * beta)`. Its `beta` is an optional input, which need not be constant."""
    x, *beta = layer.inputs
    scaled = apply_op(ops.Mul(), x, *beta) if beta else x
    return apply_op(ops.Mul(), x, apply_op(ops.Sigmoid(), scaled))


@register_exporter(ops.Swish)
def _export_swish(op: ops.Swish, x: Value) -> LayerSpec:
    """ONNX's attribute `alpha` is the layer's second input."""
    return LayerSpec("Swish", 4, [x, constant(op.alpha, x.dtype)])


# OpenVINO's HardSigmoid and Selu take their two parameters as inputs, where ONNX has attributes. Its CPU plugin reads a
# parameter of 0 as "use the default", which its specification does not. So such layers are neither read nor written.


@register_importer("HSigmoid", "HardSigmoid")
def _import_hard_sigmoid(layer: ParsedLayer) -> Outputs:
    """The parameters of HardSigmoid must be constant. HSigmoid is the same function with fixed parameters."""
    if len(layer.inputs) > 1:
        alpha, beta = layer.constant_list(1)[0], layer.constant_list(2)[0]
    else:
        alpha, beta = 1 / 6, 0.5
    require_supported(alpha != 0 and beta != 0)
    return apply_op(ops.HardSigmoid(alpha=alpha, beta=beta), layer.inputs[0])


@register_exporter(ops.HardSigmoid)
def _export_hard_sigmoid(op: ops.HardSigmoid, x: Value) -> LayerSpec:
    """The attributes become scalar inputs."""
    if op.alpha == 0 or op.beta == 0:
        raise openvino_has_no("HardSigmoid with a parameter of 0")
    return LayerSpec("HardSigmoid", 1, [x, constant(op.alpha, x.dtype), constant(op.beta, x.dtype)])


@LOWERINGS.register(ops.HardSigmoid)
def _hard_sigmoid_as_clip(op: ops.HardSigmoid, x: Value) -> Value:
    """Write out the formula, which is right for a parameter of 0 too."""
    return ops.Clip()(x * op.alpha + op.beta, 0, 1)


@register_importer("Selu")
def _import_selu(layer: ParsedLayer) -> Outputs:
    """The parameters must be constant to become attributes."""
    alpha, gamma = layer.constant_list(1)[0], layer.constant_list(2)[0]
    require_supported(alpha != 0 and gamma != 0)
    return apply_op(ops.Selu(alpha=alpha, gamma=gamma), layer.inputs[0])


@register_exporter(ops.Selu)
def _export_selu(op: ops.Selu, x: Value) -> LayerSpec:
    """The attributes become inputs of one element."""
    if op.alpha == 0 or op.gamma == 0:
        raise openvino_has_no("Selu with a parameter of 0")
    return LayerSpec("Selu", 1, [x, constant([op.alpha], x.dtype), constant([op.gamma], x.dtype)])


@LOWERINGS.register(ops.Selu)
def _selu_as_elu(op: ops.Selu, x: Value) -> Value:
    """Scale an Elu, which is right for a parameter of 0 too."""
    return ops.Elu(alpha=op.alpha)(x) * op.gamma


@register_importer("PReLU")
def _import_prelu(layer: ParsedLayer) -> Outputs:
    """OpenVINO applies a vector of slopes along the channels, axis 1, if it fits them. ONNX uses the last axis."""
    x, slope = layer.inputs
    slope_type = layer.ranked_type(1)
    if slope_type.rank == 1 and slope_type.size != 1:
        data_type = layer.ranked_type(0)
        if data_type.rank > 2:
            channels = data_type.dims[1]
            require_supported(channels.is_static and slope_type.size.is_static)
            if channels == slope_type.size:
                slope = apply_op(ops.Unsqueeze(), slope, int64_constant(range(1, data_type.rank - 1)))
    return apply_op(ops.PRelu(), x, slope)


@register_exporter(ops.PRelu)
def _export_prelu(op: Op, x: Value, slope: Value) -> LayerSpec:
    """A vector of slopes becomes a row of a matrix, so that OpenVINO cannot apply it along the channels."""
    if not x.dtype.is_float:
        raise openvino_has_no("PReLU of integers")
    is_ambiguous = len(slope.shape) == 1 and slope.shape[0] != 1 and len(x.shape) > 2
    return LayerSpec("PReLU", 1, [x, ops.Unsqueeze()(slope, [0]) if is_ambiguous else slope])


@register_importer("Gelu")
def _import_gelu(layer: ParsedLayer) -> Outputs:
    """The exact form is called "erf" in OpenVINO and "none" in ONNX."""
    is_tanh = layer.attribute("approximation_mode", default="erf") == "tanh"
    return apply_op(ops.Gelu(approximate="tanh" if is_tanh else "none"), *layer.inputs)


@register_exporter(ops.Gelu)
def _export_gelu(op: ops.Gelu, x: Value) -> LayerSpec:
    """Only the names of the attribute and its values differ."""
    return LayerSpec("Gelu", 7, [x], {"approximation_mode": "TANH" if op.approximate == "tanh" else "ERF"})


# Random numbers.


_ONNX_SEED_COUNT = 2**24  # ONNX's seed is a float32, which holds the integers below this exactly.
_GLOBAL_SEED = 1  # An op with ONNX's single seed is written with this `global_seed`.


class RandomUniformWithTwoSeeds(ops.RandomUniformLike):
    """OpenVINO's RandomUniform, with seeds that ONNX's single `seed` cannot hold.

    They are kept so that OpenVINO draws the same numbers from a saved IR. ONNX and the kernel use `seed`, which is
    derived from them, and which takes their place if it is changed.

    Attributes:
        global_seed: The layer's first seed.
        op_seed: Its second.
        alignment: The framework whose generator OpenVINO imitates.
    """

    global_seed: int = 0
    op_seed: int = 0
    alignment: str = "tensorflow"

    @property
    def name(self) -> str:
        return "RandomUniformLike"

    def decompose(self, x: Value) -> Value:
        return ops.RandomUniformLike(seed=self.seed, dtype=self.dtype, low=self.low, high=self.high)(x)


def _combine_seeds(global_seed: int, op_seed: int) -> int:
    """Return one seed for ONNX that depends on both of OpenVINO's."""
    return zlib.crc32(f"{global_seed} {op_seed}".encode()) % _ONNX_SEED_COUNT


@register_importer("RandomUniform")
def _import_random_uniform(layer: ParsedLayer) -> Outputs:
    """The layer takes the shape and the range as inputs, so draws from [0, 1) are scaled."""
    dtype = ElementType(layer.attribute("output_type"))
    require_supported(dtype.is_float)
    low, high = layer.scalar_input(1), layer.scalar_input(2)
    template = apply_op(ops.ConstantOfShape(), layer.int64_vector(0))
    draws = apply_op(_random_op_for(layer, dtype), template)
    width = apply_op(ops.Sub(), high, low)
    return apply_op(ops.Add(), apply_op(ops.Mul(), draws, width), low)


def _random_op_for(layer: ParsedLayer, dtype: ElementType) -> Op:
    """Return an op that draws from [0, 1), and that is written back with the layer's seeds."""
    global_seed, op_seed = (layer.attribute(name, "int", default=0) for name in ("global_seed", "op_seed"))
    alignment = layer.attribute("alignment", default="tensorflow")
    if global_seed == op_seed == 0:  # Each run then gives other numbers.
        return ops.RandomUniformLike(dtype=dtype)
    if global_seed == _GLOBAL_SEED and 0 <= op_seed < _ONNX_SEED_COUNT and alignment == "tensorflow":
        return ops.RandomUniformLike(dtype=dtype, seed=op_seed)
    seed = _combine_seeds(global_seed, op_seed)
    return RandomUniformWithTwoSeeds(
        dtype=dtype, seed=seed, global_seed=global_seed, op_seed=op_seed, alignment=alignment
    )


@register_exporter(ops.RandomUniformLike, RandomUniformWithTwoSeeds)
def _export_random_uniform(op: ops.RandomUniformLike, x: Value) -> LayerSpec:
    """The shape and the range become inputs. OpenVINO has two seeds, and is not repeatable if both are 0."""
    dtype = op.dtype or x.dtype
    seeds: dict[str, object]
    if isinstance(op, RandomUniformWithTwoSeeds) and op.seed == _combine_seeds(op.global_seed, op.op_seed):
        seeds = {"global_seed": op.global_seed, "op_seed": op.op_seed, "alignment": op.alignment}
    elif op.seed is None:
        seeds = {"global_seed": 0, "op_seed": 0}
    else:
        seeds = {"global_seed": _GLOBAL_SEED, "op_seed": int(op.seed) % 2**32}
    low, high = constant(op.low, dtype), constant(op.high, dtype)
    return LayerSpec("RandomUniform", 8, [ops.Shape()(x), low, high], {"output_type": dtype, **seeds})
