"""ONNX Runtime's mixtures of experts, MoE and its quantised form QMoE.

A router has scored every expert for every token. Each token goes through its `k` best experts, and their results are
summed with the softmax of the scores as weights. An expert is a small feed-forward network of up to three linear
layers, which the runtime calls fc1, fc2 and fc3 and which have the indices 0, 1 and 2 here:

    expert(x) = fc2(activation(fc1(x)) * fc3(x))

The factor `fc3(x)` is optional. With `swiglu_fusion`, fc1 has twice as many outputs and gives that factor too.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from opgraph import ops
from opgraph.dims import Dim, at_least, divisible
from opgraph.dims.expr import product
from opgraph.errors import EvaluationError
from opgraph.formats.onnx.contrib.attributes import Flag, Float, Int, PositiveInt, String
from opgraph.formats.onnx.contrib.base import ContribOp
from opgraph.formats.onnx.contrib.common import MaybeArray, MaybeType, ceil_div, expect_shape, pad_inputs, require_input
from opgraph.graph import Context
from opgraph.graph.inference.session import Strength
from opgraph.ops.common.checks import require_min_rank
from opgraph.types import Array, TensorType

_T = TypeVar("_T")
_LAYERS = range(3)
# The values of `swiglu_fusion`, which says how fc1's outputs hold both factors. Any other value means two halves.
_NOT_FUSED = 0
_INTERLEAVED = 1
# Indices among the `parameters`, which are the inputs after the tokens and the router's scores.
_FIRST_ZERO_POINTS = 9
_FIRST_GPU_ONLY_PARAMETER = 11
_ROUTER_WEIGHTS = 12


class _LayerInputs(NamedTuple, Generic[_T]):
    """The inputs that describe one linear layer of all experts. Each has the experts along its first axis."""

    weights: _T | None
    bias: _T | None
    scales: _T | None = None
    zero_points: _T | None = None


class _Layer(NamedTuple):
    """One linear layer of all experts, ready to be applied."""

    weights_of: Callable[[int], Array]  # This returns one expert's weights as floats of the shape [outputs, inputs].
    bias: Array | None

    def apply(self, expert: int, x: Array) -> Array:
        y = x @ self.weights_of(expert).T
        return y if self.bias is None else y + self.bias[expert]


class _MixtureOfExperts(ContribOp):
    """What MoE and QMoE share. They differ only in how they store a layer, and in when they normalise the weights."""

    k = PositiveInt(1)
    normalize_routing_weights = Flag()
    activation_type = String("relu")
    activation_alpha = Float(1.0)
    activation_beta = Float(0.0)
    swiglu_fusion = Int(_NOT_FUSED)
    swiglu_limit = Float(math.inf)
    expert_weight_bits = PositiveInt(4)
    # Only the defaults of these are modelled.
    use_sparse_mixer = Flag()
    swiglu_limit_after_activation = Flag()
    quant_type = String("int")
    weights_prepacked = Int(-1)

    def _layer_inputs(self, parameters: Sequence[_T | None], layer: int) -> _LayerInputs[_T]:
        """Pick one layer's inputs out of the parameters."""
        raise NotImplementedError

    def _expect_layer(self, ctx: Context, inputs: _LayerInputs[TensorType], layer: int, dims: Sequence[Dim]) -> None:
        """Expect a layer's inputs to describe weights of the dims `[experts, outputs, inputs]`."""
        raise NotImplementedError

    def _load_layer(self, inputs: _LayerInputs[Array], layer: int) -> _Layer | None:
        """Return a layer that can be applied, or None if it has no weights."""
        raise NotImplementedError

    def _normalizes_shares(self, has_router_weights: bool) -> bool:
        """Return whether the shares of a token's chosen experts are scaled so that their sum is 1."""
        return self.normalize_routing_weights

    def infer_outputs(self, ctx: Context, x: TensorType, scores: TensorType, *parameters: MaybeType) -> TensorType:
        fc1, fc2, fc3 = (self._layer_inputs(parameters, layer) for layer in _LAYERS)
        has_unknown_rank = any(tensor is not None and tensor.known_dims is None for tensor in (x, scores, *parameters))
        if (
            has_unknown_rank
            or fc1.weights is None
            or fc2.weights is None
            or not fc1.weights.rank == fc2.weights.rank == 3
            or x.rank not in (2, 3)
        ):
            ctx.doubt("it is not known for such inputs")
            return x.like()

        if (
            fc3.weights is not None
            or not self._is_supported()
            or any(tensor is not None for tensor in parameters[_FIRST_GPU_ONLY_PARAMETER:])
            or self.swiglu_fusion not in (_NOT_FUSED, _INTERLEAVED)
        ):
            ctx.doubt("ONNX Runtime takes this form only on a GPU")
        _ = self.normalize_routing_weights  # Reading a flag raises if it is neither 0 nor 1.
        if self.swiglu_limit < 0 or self._bits(2) != self._bits(0):
            ctx.doubt("swiglu_limit must not be negative, and the first and third weights must have the same bits")
        is_swiglu = self.activation_type == "swiglu"
        if is_swiglu != (self.swiglu_fusion == _INTERLEAVED):
            ctx.doubt("swiglu goes with swiglu_fusion=1")

        experts, fc1_outputs, _ = fc1.weights.dims
        width = x.dims[-1]
        factors = 2 if is_swiglu else 1
        expect_shape(ctx, scores, product(x.dims[:-1]), experts)
        ctx.expect(at_least(experts, self.k), "there must be k experts", Strength.MAYBE)
        splits_evenly = divisible(fc1_outputs, factors) & at_least(fc1_outputs, 1)
        ctx.expect(splits_evenly, "the gates must come in pairs", Strength.MAYBE)
        self._expect_layer(ctx, fc1, 0, [experts, fc1_outputs, width])
        self._expect_layer(ctx, fc2, 1, [experts, width, fc1_outputs // factors])
        return x.like()

    def macs(self, inputs: Sequence[Any], outputs: Sequence[TensorType]) -> Dim:
        """Count the layers of `k` experts for each token. Each layer has the tokens' width on one side."""
        x, _scores, *parameters = inputs
        fc1, _, fc3 = (self._layer_inputs(parameters, layer) for layer in _LAYERS)
        fc1_outputs = require_min_rank(require_input(fc1.weights, "the first weights"), 2)[1]
        fc2_inputs = fc1_outputs if self.swiglu_fusion == _NOT_FUSED else fc1_outputs // 2
        fc3_outputs = 0 if fc3.weights is None else fc2_inputs
        return x.size * self.k * (fc1_outputs + fc2_inputs + fc3_outputs)

    def compute_outputs(self, x: Array, scores: Array, *parameters: MaybeArray) -> Array:
        fc1, fc2, fc3 = (self._load_layer(self._layer_inputs(parameters, layer), layer) for layer in _LAYERS)
        if not self._is_supported() or fc1 is None or fc2 is None:
            raise EvaluationError("only integer weights in the plain layout, and the plain router, can be evaluated")
        tokens = x.reshape(-1, x.shape[-1]).astype(np.float32)
        router_weights = parameters[_ROUTER_WEIGHTS] if len(parameters) > _ROUTER_WEIGHTS else None
        chosen, shares = self._route(scores.astype(np.float32), router_weights)
        y = np.zeros_like(tokens)
        for expert in np.unique(chosen).tolist():
            rows, choices = np.nonzero(chosen == expert)
            gate = fc1.apply(expert, tokens[rows])
            factor = None if fc3 is None else fc3.apply(expert, tokens[rows])
            y[rows] += shares[rows, choices, None] * fc2.apply(expert, self._activate(gate, factor))
        return y.reshape(x.shape).astype(x.dtype)

    def _bits(self, layer: int) -> int:
        """Return how many bits each of a layer's weights has, if they are quantised."""
        return self.node_attributes.get_positive_int(f"fc{layer + 1}_expert_weight_bits", self.expert_weight_bits)

    def _is_supported(self) -> bool:
        """Return whether the attributes select a form that is modelled here."""
        if self.use_sparse_mixer or self.swiglu_limit_after_activation:
            return False
        has_plain_weights = self.quant_type == "int" and self.weights_prepacked < 1
        return has_plain_weights and all(self._bits(layer) in (2, 4, 8) for layer in _LAYERS)

    def _route(self, scores: Array, router_weights: MaybeArray) -> tuple[Array, Array]:
        """Return each token's chosen experts and their shares of the result, both as `[tokens, k]`.

        The scores choose the experts. Their softmax gives the shares too, unless there are separate `router_weights`.
        """
        # Of experts with equal scores, the runtime takes the last.
        chosen = np.argsort(scores, 1, "stable")[:, ::-1][:, : self.k]
        all_shares = ops.Softmax().compute(scores) if router_weights is None else router_weights.astype(np.float32)
        shares = np.take_along_axis(all_shares, chosen, 1)
        if self._normalizes_shares(has_router_weights=router_weights is not None):
            shares = shares / shares.sum(1, keepdims=True)
        return chosen, shares

    def _activate(self, gate: Array, factor: MaybeArray) -> Array:
        """Return `activation(gate) * factor`, from the outputs of fc1 and fc3."""
        name = self.activation_type
        if self.swiglu_fusion == _INTERLEAVED:
            gate, factor = gate[:, ::2], gate[:, 1::2]
        elif self.swiglu_fusion != _NOT_FUSED:
            gate, factor = np.split(gate, 2, 1)
        if name == "swiglu" and factor is not None:
            limit = self.swiglu_limit
            gate = np.minimum(gate, limit)
            swish = gate * _sigmoid(gate * self.activation_alpha)
            return swish * (factor.clip(-limit, limit) + self.activation_beta)
        if name not in _ACTIVATIONS:
            raise EvaluationError(f"the activation {name!r} is not known for these inputs")
        activated = _ACTIVATIONS[name](gate)
        return activated if factor is None else activated * factor


def _sigmoid(x: Array) -> Array:
    return ops.Sigmoid().compute(x)


def _gelu(x: Array) -> Array:
    return ops.Gelu(approximate="tanh").compute(x)


_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "relu2": lambda x: np.maximum(x, 0) ** 2,
    "silu": lambda x: x * _sigmoid(x),
    "identity": lambda x: x,
    "gelu": _gelu,
    "geglu": _gelu,
}


class MoE(_MixtureOfExperts):
    """A mixture of experts with float weights. The parameters are the weights and the bias of each layer in turn."""

    def _layer_inputs(self, parameters: Sequence[_T | None], layer: int) -> _LayerInputs[_T]:
        weights, bias = pad_inputs(parameters[2 * layer :], 2)
        return _LayerInputs(weights, bias)

    def _expect_layer(self, ctx: Context, inputs: _LayerInputs[TensorType], layer: int, dims: Sequence[Dim]) -> None:
        expect_shape(ctx, inputs.weights, *dims)
        expect_shape(ctx, inputs.bias, *dims[:2])

    def _load_layer(self, inputs: _LayerInputs[Array], layer: int) -> _Layer | None:
        weights = inputs.weights
        if weights is None:
            return None
        return _Layer(lambda expert: weights[expert].astype(np.float32), inputs.bias)


class QMoE(_MixtureOfExperts):
    """A mixture of experts whose weights are integers of 2, 4 or 8 bits, packed into bytes.

    The parameters are the weights, scales and bias of each layer in turn, then the zero points of the three layers, and
    then the optional router weights.
    """

    block_size = Int(0)  # How many weights of a row share a scale, or 0 for the whole row.

    def _layer_inputs(self, parameters: Sequence[_T | None], layer: int) -> _LayerInputs[_T]:
        weights, scales, bias = pad_inputs(parameters[3 * layer :], 3)
        zero_points = pad_inputs(parameters[_FIRST_ZERO_POINTS:], 3)[layer]
        return _LayerInputs(weights, bias, scales, zero_points)

    def _expect_layer(self, ctx: Context, inputs: _LayerInputs[TensorType], layer: int, dims: Sequence[Dim]) -> None:
        experts, rows, columns = dims
        per_byte, block = max(8 // self._bits(layer), 1), self.block_size
        is_valid_block = block == 0 or (block >= 16 and block.bit_count() == 1)
        if inputs.scales is None or not is_valid_block:
            ctx.doubt("it needs scales, and blocks of a power of 2 from 16 on")
            return
        ctx.expect(divisible(columns, block or per_byte), "the weights must fill their blocks", Strength.MAYBE)
        scale_dims = [experts, rows, columns // block] if block else [experts, rows]
        expect_shape(ctx, inputs.weights, experts, rows, columns // per_byte)
        expect_shape(ctx, inputs.scales, *scale_dims)
        expect_shape(ctx, inputs.bias, experts, rows)
        expect_shape(ctx, inputs.zero_points, *scale_dims[:-1], ceil_div(scale_dims[-1], per_byte))

    def _load_layer(self, inputs: _LayerInputs[Array], layer: int) -> _Layer | None:
        weights, zero_points = inputs.weights, inputs.zero_points
        if weights is None:
            return None
        scales, bits = require_input(inputs.scales, "the scales"), self._bits(layer)

        def dequantize(expert: int) -> Array:
            scale = scales[expert].astype(np.float32)
            if zero_points is None:
                zero_point = np.full_like(scale, 2 ** (bits - 1))
            else:  # The last byte may hold padding.
                zero_point = _unpack_bytes(zero_points[expert], bits)[..., : scale.shape[-1]]
            # All three arrays get the shape [rows, blocks, weights in a block], or 1 in the last place.
            rows = len(scale)
            scale, zero_point = scale.reshape(rows, -1, 1), zero_point.reshape(rows, -1, 1)
            quantized = _unpack_bytes(weights[expert], bits).reshape(*scale.shape[:2], -1)
            return ((quantized - zero_point) * scale).reshape(rows, -1)

        return _Layer(dequantize, inputs.bias)

    def _normalizes_shares(self, has_router_weights: bool) -> bool:
        """Without separate router weights, QMoE always normalises, even if its attribute says not to."""
        return self.normalize_routing_weights or not has_router_weights


def _unpack_bytes(data: Array, bits: int) -> Array:
    """Return the numbers in the bytes along the last axis as floats, with those in the low bits first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    numbers = (data[..., None] >> shifts) & (2**bits - 1)
    return numbers.reshape(*data.shape[:-1], -1).astype(np.float32)
