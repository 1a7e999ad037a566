"""Rare ONNX ops. Their classes give them attributes and inputs; the `onnx` package says what they compute."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from opgraph.dims import equal
from opgraph.errors import EvaluationError
from opgraph.graph import Context, Link, Op, Value
from opgraph.graph.axes import identity_links_except
from opgraph.graph.traits import InputDtypes, Prefer
from opgraph.graph.value import as_values
from opgraph.ops.building.helpers import cast_to, upcast_floats
from opgraph.ops.common.arrays import cast_like, widen_floats
from opgraph.ops.common.attributes import alias_for, check_choice
from opgraph.ops.common.checks import expect_nonempty, unknown_dims
from opgraph.ops.elementwise.activations import Elu
from opgraph.ops.elementwise.logic import Where
from opgraph.ops.elementwise.unary import Expm1
from opgraph.ops.foreign import Call, Foreign
from opgraph.types import Array, ElementType, Tensor, TensorType, ValueType
from opgraph.types.element_type import FLOATS, INTEGERS
from opgraph.types.tensor import Datum

_Maybe = TensorType | None
_Types = list[ValueType]
_BYTES = frozenset([ElementType.UINT8])
_INT64, _FLOAT32 = ElementType.INT64, ElementType.FLOAT32


class OnnxDefined(Op):
    """Goes through its function body, made of our own ops, or else through `onnx`'s inference and evaluator."""

    is_registered = False
    input_dtypes: ClassVar[InputDtypes] = (0,)

    def _defined(self, inputs: Sequence[object], outputs: int) -> Foreign:
        # The definition is read with the ONNX importer, which is built on the ops and loads the `onnx` package.
        from opgraph.formats.onnx.reading.definitions import foreign_op_for

        return foreign_op_for(self, tuple(x is not None for x in inputs), outputs)

    def _infer(self, ctx: Context, *inputs: _Maybe) -> _Types:
        types: Any = self._defined(inputs, ctx.output_count).infer(ctx, *inputs)
        return types

    def _padded(self, inputs: Sequence[Any]) -> list[Any]:
        return [*inputs, *[None] * (len(self.declared_inputs().names) - len(inputs))]

    def compute(self, *inputs: Datum) -> tuple[Datum, ...]:
        given = self._padded(inputs)
        return self._defined(given, self.outputs[1]).compute(*given)

    def decompose(self, *inputs: Value | None) -> tuple[Value, ...] | None:
        given = self._padded(inputs)
        defined = self._defined(given, self.outputs[1])
        body = defined.body([x and x.local_type for x in given]) if isinstance(defined, Call) else None
        return None if body is None else tuple(as_values(body(*filter(None, given))))


class _OfFloats(OnnxDefined):
    element_types = FLOATS

    def infer(self, ctx: Context, x: TensorType) -> _Types:
        return self._infer(ctx, x)


class Bernoulli(_OfFloats):
    """1 where a uniform sample exceeds the element, otherwise 0, as in ONNX's function body and in ONNX Runtime."""

    deterministic = False
    dtype: ElementType | None = None
    seed: float | None = None


class Celu(_OfFloats):
    """`alpha*(e**(x/alpha) - 1)` below zero, `x` above."""

    alpha: float = 1.0

    # ONNX's function body, `alpha * Elu(x / alpha)`, agrees with its formula only where alpha is positive.
    def infer(self, ctx: Context, x: TensorType) -> _Types:
        return self._infer(ctx, x) if self.alpha > 0 else [x.like()]

    def can_fold(self, x: Tensor) -> bool:
        return self.alpha != 0  # the formula divides by it

    def compute(self, x: Array) -> tuple[Array]:  # type: ignore[override]
        data = widen_floats(x)
        return (cast_like(np.where(data < 0, self.alpha * np.expm1(data / self.alpha), data), x),)

    def decompose(self, x: Value) -> tuple[Value]:  # type: ignore[override]
        data = upcast_floats(x)
        if self.alpha > 0:
            return (cast_to(Elu()(data / self.alpha) * self.alpha, x.dtype),)
        return (cast_to(Where()(data < 0, Expm1()(data / self.alpha) * self.alpha, data), x.dtype),)

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0])


class Mish(_OfFloats):
    """`x * tanh(softplus(x))`."""

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0])


class Swish(_OfFloats):
    """`x * sigmoid(alpha*x)`."""

    alpha: float = 1.0

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0])


class LogCumSumExp(_OfFloats):
    """The logarithm of the running sum of exponentials along an axis."""

    axis: int = 0


class _Gated(OnnxDefined):
    element_types = FLOATS

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> _Types:
        return self._infer(ctx, a, b)


class GeGLU(_Gated):
    """`gelu(a) * b`."""

    approximate: str = "none"

    def validate(self) -> None:
        check_choice(self, "approximate", "none", "tanh")


class SwiGLU(_Gated):
    """`swish(a) * b`."""

    alpha: float = 1.0


class _Taper(OnnxDefined):
    element_types = INTEGERS
    output_datatype: ElementType = _FLOAT32
    periodic: bool = True

    def infer(self, ctx: Context, size: TensorType) -> _Types:
        ctx.require_range(size, 0, 2**62, "the size")
        return self._infer(ctx, size)


class BlackmanWindow(_Taper):
    """A Blackman window of some length."""


class HannWindow(_Taper):
    """A Hann window of some length."""


class HammingWindow(_Taper):
    """A Hamming window of some length. The defaults are what ONNX's are before opset 29, which others need."""

    alpha: float = float(np.float32(25 / 46))
    beta: float = float(np.float32(21 / 46))


class MelWeightMatrix(OnnxDefined):
    """The matrix that takes a linear spectrum to the mel scale."""

    element_types = INTEGERS
    input_dtypes = (_INT64, 0, 0, _FLOAT32, 3)
    output_datatype: ElementType = _FLOAT32

    def infer(
        self,
        ctx: Context,
        num_mel_bins: TensorType,
        dft_length: TensorType,
        sample_rate: TensorType,
        lower_edge_hertz: TensorType,
        upper_edge_hertz: TensorType,
    ) -> _Types:
        return self._infer(ctx, num_mel_bins, dft_length, sample_rate, lower_edge_hertz, upper_edge_hertz)


class CenterCropPad(OnnxDefined):
    """Crops or pads about the centre, to a shape."""

    input_dtypes = (None, _INT64)
    axes: tuple[int, ...] | None = None

    def infer(self, ctx: Context, x: TensorType, shape: TensorType) -> _Types:
        if shape.is_constant or x.known_dims is None or shape.static_shape is None:
            return self._infer(ctx, x, shape)
        # Through the body, the prover would need seconds to find that the sizes are those asked for.
        axes, sizes = ctx.axes(self.axes or range(x.rank), x.rank), ctx.sizes(shape, "a size")
        ctx.require(len(sizes) == len(axes), f"expected {len(axes)} sizes, found {len(sizes)}")
        wanted = dict(zip(axes, sizes))
        return [x.like([wanted.get(axis, dim) for axis, dim in enumerate(x.dims)])]


class CausalConvWithState(OnnxDefined):
    """A depthwise 1-D convolution over the past only, and the state for its next call."""

    outputs = (2, 2)
    element_types = FLOATS
    activation: str = "none"
    dilation: int = 1

    def infer(
        self, ctx: Context, x: TensorType, weight: TensorType, bias: _Maybe = None, past_state: _Maybe = None
    ) -> _Types:
        expect_nonempty(ctx, x.known_dims or (), "the input")
        if past_state is not None:
            taps, length = ctx.dims(weight, 3, "the weight")[2], ctx.dims(past_state, 3, "the state")[2]
            if not ctx.decide(equal(length, (taps - 1) * self.dilation)):
                ctx.dispute(reason := "runtimes differ on a state of another length than the kernel's reach")
                return [x.like(unknown_dims(ctx, 3, reason)) for _ in range(2)]
        return self._infer(ctx, x, weight, bias, past_state)

    def decompose(self, x: Value, weight: Value, *optional: Value | None) -> tuple[Value, ...] | None:  # type: ignore[override]
        """Other ops can stand for it only if the state is proved to be as long as the kernel's reach."""
        _, past_state = (*optional, None, None)[:2]
        if past_state is not None:
            has_reach = equal(past_state.shape[2], (weight.shape[2] - 1) * self.dilation)
            if not past_state.facts.merge(weight.facts).decide(has_reach):
                return None
        return super().decompose(x, weight, *optional)


class DeformConv(OnnxDefined):
    """A convolution whose taps are moved by offsets."""

    element_types = FLOATS
    dilations: tuple[int, ...] | None = None
    group: int = 1
    kernel_shape: tuple[int, ...] | None = None
    offset_group: int = 1
    pads: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None

    def infer(
        self, ctx: Context, x: TensorType, w: TensorType, offset: TensorType, bias: _Maybe = None, mask: _Maybe = None
    ) -> _Types:
        return self._infer(ctx, x, w, offset, bias, mask)


class MaxRoiPool(OnnxDefined):
    """Max pooling of regions to a fixed size."""

    element_types = FLOATS
    pooled_shape: tuple[int, ...]
    spatial_scale: float = 1.0

    def infer(self, ctx: Context, x: TensorType, rois: TensorType) -> _Types:
        return self._infer(ctx, x, rois)

    def compute(self, x: Array, rois: Array) -> tuple[Array]:  # type: ignore[override]
        """`onnx` has no kernel, so this follows ONNX Runtime: corners round away from zero, and an empty bin is 0."""
        pooled = np.zeros((len(rois), x.shape[1], *self.pooled_shape), x.dtype)
        corners = (rois[:, 1:].astype(np.float32) * np.float32(self.spatial_scale)).astype(float)
        corners = np.trunc(corners + np.copysign(0.5, corners)).astype(np.int64)
        for result, image, (left, top, right, bottom) in zip(pooled, rois[:, 0], corners):
            if not 0 <= int(image) < len(x):
                raise EvaluationError(f"a region names image {int(image)} of {len(x)}")
            rows, columns = map(_bins, (top, left), (bottom, right), self.pooled_shape)
            for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
                if (part := x[int(image), :, row, column]).size:
                    result[:, i, j] = part.max(axis=(1, 2))
        return (pooled,)


def _bins(first: int, last: int, count: int) -> list[slice]:
    edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(count))
    return [slice(max(first + math.floor(a), 0), max(first + math.ceil(b), 0)) for a, b in itertools.pairwise(edges)]


class GroupedMatMul(OnnxDefined):
    """Multiplies each row by the weights of the groups that are chosen for it."""

    element_types = FLOATS
    input_dtypes = (0, 0, _INT64, 0)
    attribute_aliases = {"transB": alias_for("trans_b")}
    trans_b: int = 0  # no flag, as the spec gives a meaning to every number

    def infer(
        self, ctx: Context, x: TensorType, weights: TensorType, group_indices: TensorType, bias: _Maybe = None
    ) -> _Types:
        return self._infer(ctx, x, weights, group_indices, bias)


class LinearAttention(OnnxDefined):
    """Attention as a recurrence over a state, and that state."""

    outputs = (2, 3)
    element_types = FLOATS
    input_dtypes = (0, 0, 0, Prefer(0), 0)
    q_num_heads: int
    kv_num_heads: int
    v_num_heads: int = 0
    chunk_size: int = 64
    scale: float = 0.0
    update_rule: str = "gated_delta"

    def infer(
        self,
        ctx: Context,
        query: TensorType,
        key: TensorType,
        value: TensorType,
        past_state: _Maybe = None,
        decay: _Maybe = None,
        beta: _Maybe = None,
    ) -> _Types:
        expect_nonempty(ctx, query.known_dims or (), "the query")
        return self._infer(ctx, query, key, value, past_state, decay, beta)


class _Loss(OnnxDefined):
    element_types = FLOATS
    input_dtypes = (0, _INT64, 0)
    ignore_index: int | None = None
    reduction: str = "mean"

    def infer(self, ctx: Context, x: TensorType, target: TensorType, weight: _Maybe = None) -> _Types:
        return self._infer(ctx, x, target, weight)


class NegativeLogLikelihoodLoss(_Loss):
    """The negated log-probabilities of the target classes."""


class SoftmaxCrossEntropyLoss(_Loss):
    """The cross entropy of scores against the target classes; then the log-probabilities."""

    outputs = (1, 2)


class _Codes(OnnxDefined):
    element_types = INTEGERS
    axis: int = -1
    bits: int | None = None
    group_size: int | None = None
    radix: int | None = None


class Pack(_Codes):
    """Packs small codes into words along an axis."""

    element_types = _BYTES
    output_type: ElementType = ElementType.UINT8

    def infer(self, ctx: Context, x: TensorType) -> _Types:
        return self._infer(ctx, x)


class Unpack(_Codes):
    """Unpacks `count` small codes from words along an axis."""

    input_dtypes = (ElementType.UINT8, _INT64)

    def infer(self, ctx: Context, x: TensorType, count: TensorType) -> _Types:
        return self._infer(ctx, x, count)


class UnaryOnnxDefined(OnnxDefined):
    """A rare op with one input."""

    def infer(self, ctx: Context, x: TensorType) -> _Types:
        return self._infer(ctx, x)


class DequantizePacked(UnaryOnnxDefined):
    """A tensor of floats from the bytes of a packed quantisation format."""

    element_types = _BYTES
    dequantizes = True
    format: str
    shape: tuple[int, ...]
    output_dtype: ElementType = _FLOAT32


class ImageDecoder(UnaryOnnxDefined):
    """The pixels of an image file's bytes."""

    element_types = _BYTES
    pixel_format: str = "RGB"

    def can_fold(self, *inputs: Tensor | None) -> bool:
        """ONNX Runtime has no kernel to check it against, and decoders of lossy formats differ."""
        return False
