"""Rare ONNX ops that borrow their shape rule and their kernel from ONNX's own definition.

A class here declares the op's attributes, as fields, and its inputs, as the parameters of `infer`. The rest comes from
the op's function body at the newest opset, which is inferred and run like any other graph. For an op that has no
function body, it comes from the shape inference and the reference evaluator of the `onnx` package.

To add such an op, subclass `OnnxDefined` under ONNX's name for it, and let `infer` call `_infer_from_onnx`. Override
`compute` or `decompose` only where ONNX's definition is missing or wrong.

`outputs` is the least and the greatest number of outputs. A number in `input_dtypes` stands for the element type of
the input with that index, and the last entry covers all further inputs; see `opgraph.graph.traits`.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from opgraph.dims import equal
from opgraph.errors import EvaluationError
from opgraph.graph import Context, Link, Op, Value
from opgraph.graph.axes import identity_links_except
from opgraph.graph.clone import inline_graph
from opgraph.graph.leaves import Constant
from opgraph.graph.traits import InputDtypes, Prefer
from opgraph.graph.window import Window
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

_MAX_WINDOW_SIZE = 2**62
_BYTES = frozenset([ElementType.UINT8])
_INT64, _FLOAT32 = ElementType.INT64, ElementType.FLOAT32


class OnnxDefined(Op):
    """The base class of the ops that ONNX's function body, or else the `onnx` package, infers and computes."""

    is_registered = False  # The shape rule is borrowed, so it may miss requirements.
    input_dtypes: ClassVar[InputDtypes] = (0,)  # All inputs have the element type of the first.

    def _definition(self, inputs: Sequence[object], output_count: int | None = None) -> Foreign:
        """Return the op that stands for ONNX's definition, on a node with these inputs and outputs (by default all)."""
        # The definition is read with the ONNX importer, which is built on the ops and loads the `onnx` package.
        from opgraph.formats.onnx.reading.definitions import foreign_op_for

        return foreign_op_for(self, tuple(x is not None for x in inputs), output_count)

    def _infer_from_onnx(self, ctx: Context, *inputs: TensorType | None) -> list[ValueType]:
        """Return the output types by ONNX's definition. Pass every input, with None for one that is left out."""
        types: Any = self._definition(inputs, ctx.output_count).infer(ctx, *inputs)
        return types

    def _with_absent_inputs(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the inputs with a None for each optional one that is left out at the end."""
        return [*inputs, *[None] * (len(self.declared_inputs().names) - len(inputs))]

    def compute(self, *inputs: Datum) -> tuple[Datum, ...]:
        all_inputs = self._with_absent_inputs(inputs)
        return self._definition(all_inputs).compute(*all_inputs)

    def decompose(self, *inputs: Value | None) -> tuple[Value, ...] | None:
        all_inputs = self._with_absent_inputs(inputs)
        definition = self._definition(all_inputs)
        if not isinstance(definition, Call):  # ONNX has no function body for the op.
            return None
        body = definition.body([None if x is None else x.local_type for x in all_inputs])
        if body is None:
            return None
        for node in body.nodes:
            if not node.op.is_a(Constant):
                node.source = None  # A writer trusts a node that was read at its opset, but no runtime has run these.
        return tuple(inline_graph(body, *(x for x in all_inputs if x is not None)))


class UnaryOnnxDefined(OnnxDefined):
    """The base class of the ONNX-defined ops that have one input."""

    def infer(self, ctx: Context, x: TensorType) -> list[ValueType]:
        return self._infer_from_onnx(ctx, x)


# Activations and other ops on one or two tensors of floats.


class _UnaryFloatOp(UnaryOnnxDefined):
    """The base class of the ONNX-defined ops on one tensor of floats."""

    element_types = FLOATS


class Bernoulli(_UnaryFloatOp):
    """Draws a 0 or a 1 for each element. The result is 1 where a uniform sample exceeds the element, as in ONNX's
    function body and in ONNX Runtime.

    Attributes:
        dtype: The element type of the output. The default is that of the input.
        seed: The seed for the random numbers, or None to leave it to the runtime.
    """

    deterministic = False
    dtype: ElementType | None = None
    seed: float | None = None


class Celu(_UnaryFloatOp):
    """Computes `alpha * (exp(x/alpha) - 1)` where `x` is negative, and gives `x` elsewhere.

    ONNX's function body, `alpha * Elu(x / alpha)`, agrees with that formula only if `alpha` is positive, so this class
    has its own kernel and decomposition.
    """

    alpha: float = 1.0

    def infer(self, ctx: Context, x: TensorType) -> list[ValueType]:
        return self._infer_from_onnx(ctx, x) if self.alpha > 0 else [x.like()]

    def can_fold(self, x: Tensor) -> bool:
        return self.alpha != 0  # The formula divides by it.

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


class Mish(_UnaryFloatOp):
    """Computes `x * tanh(softplus(x))` for each element."""

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0])


class Swish(_UnaryFloatOp):
    """Computes `x * sigmoid(alpha*x)` for each element."""

    alpha: float = 1.0

    def axis_links(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> list[Link]:
        return identity_links_except(inputs[0])


class LogCumSumExp(_UnaryFloatOp):
    """Computes the logarithm of the running sum of exponentials along an axis."""

    axis_attributes = ("axis",)
    axis: int = 0


class _GatedLinearUnit(OnnxDefined):
    """The base class of the ops that multiply an activation of `a` by `b`."""

    element_types = FLOATS

    def infer(self, ctx: Context, a: TensorType, b: TensorType) -> list[ValueType]:
        return self._infer_from_onnx(ctx, a, b)


class GeGLU(_GatedLinearUnit):
    """Computes the gated linear unit `gelu(a) * b`.

    Attributes:
        approximate: `"none"` for the exact GELU, or `"tanh"` for its approximation.
    """

    approximate: str = "none"

    def validate(self) -> None:
        check_choice(self, "approximate", "none", "tanh")


class SwiGLU(_GatedLinearUnit):
    """Computes the gated linear unit `swish(a) * b`.

    Attributes:
        alpha: The factor in `swish(a)`, which is `a * sigmoid(alpha*a)`.
    """

    alpha: float = 1.0


# Signal processing.


class _WindowFunction(OnnxDefined):
    """The base class of the ops that make a vector of `size` weights, with which a signal is tapered.

    Attributes:
        output_datatype: The element type of the vector.
        periodic: Whether it is a symmetric window of `size + 1` weights without the last, rather than symmetric itself.
    """

    element_types = INTEGERS
    size_inputs = (0,)
    output_datatype: ElementType = _FLOAT32
    periodic: bool = True

    def infer(self, ctx: Context, size: TensorType) -> list[ValueType]:
        ctx.require_range(size, 0, _MAX_WINDOW_SIZE, "the size")
        return self._infer_from_onnx(ctx, size)


class BlackmanWindow(_WindowFunction):
    """Makes a Blackman window of `size` weights."""


class HannWindow(_WindowFunction):
    """Makes a Hann window of `size` weights."""


class HammingWindow(_WindowFunction):
    """Makes a Hamming window of `size` weights, `alpha - beta*cos(angle)` over one period.

    The defaults are the fixed values that ONNX has before opset 29. Any others need at least that opset.
    """

    alpha: float = float(np.float32(25 / 46))
    beta: float = float(np.float32(21 / 46))


class MelWeightMatrix(OnnxDefined):
    """Makes the matrix that maps a linear spectrum to the mel scale, `[dft_length//2 + 1, num_mel_bins]`.

    Attributes:
        output_datatype: The element type of the matrix.
    """

    element_types = INTEGERS
    input_dtypes = (_INT64, 0, 0, _FLOAT32, 3)
    size_inputs = (0, 1)
    output_datatype: ElementType = _FLOAT32

    def infer(
        self,
        ctx: Context,
        num_mel_bins: TensorType,
        dft_length: TensorType,
        sample_rate: TensorType,
        lower_edge_hertz: TensorType,
        upper_edge_hertz: TensorType,
    ) -> list[ValueType]:
        return self._infer_from_onnx(ctx, num_mel_bins, dft_length, sample_rate, lower_edge_hertz, upper_edge_hertz)


# Layers of neural networks.


class CenterCropPad(OnnxDefined):
    """Crops a tensor or pads it with zeros, equally at both ends, so that `axes` get the sizes in `shape`.

    Attributes:
        axes: The axes to crop or pad. The default is all.
    """

    input_dtypes = (None, _INT64)
    axis_attributes = ("axes",)
    size_inputs = (1,)
    axes: tuple[int, ...] | None = None

    def infer(self, ctx: Context, x: TensorType, shape: TensorType) -> list[ValueType]:
        if shape.is_constant or x.known_dims is None or shape.static_shape is None:
            return self._infer_from_onnx(ctx, x, shape)
        # Through the function body, it would take seconds to prove that symbolic sizes are the requested ones.
        axes, sizes = ctx.axes(self.axes or range(x.rank), x.rank), ctx.sizes(shape, "a size")
        ctx.require(len(sizes) == len(axes), f"expected {len(axes)} sizes, found {len(sizes)}")
        new_sizes = dict(zip(axes, sizes))
        return [x.like([new_sizes.get(axis, dim) for axis, dim in enumerate(x.dims)])]


class CausalConvWithState(OnnxDefined):
    """Computes a depthwise 1-D convolution that reads only the present and the past. The second output is the state
    for the next call.

    The state holds the last `(kernel_size - 1) * dilation` steps, which is how far back the convolution reads.

    Attributes:
        activation: What is applied to the result: `"none"`, or `"silu"`, which is also called `"swish"`.
        dilation: The distance between the steps that one output reads.
    """

    outputs = (2, 2)
    element_types = FLOATS
    activation: str = "none"
    dilation: int = 1

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        weight: TensorType,
        bias: TensorType | None = None,
        past_state: TensorType | None = None,
    ) -> list[ValueType]:
        expect_nonempty(ctx, x.known_dims or (), "the input")
        if past_state is not None:
            kernel_size = ctx.dims(weight, 3, "the weight")[2]
            state_length = ctx.dims(past_state, 3, "the state")[2]
            if not ctx.decide(equal(state_length, (kernel_size - 1) * self.dilation)):
                reason = "runtimes differ on a state of another length than the kernel's reach"
                ctx.dispute(reason)  # The node is then never folded or rewritten.
                return [x.like(unknown_dims(ctx, 3, reason)) for _ in range(2)]
        return self._infer_from_onnx(ctx, x, weight, bias, past_state)

    def decompose(self, x: Value, weight: Value, *optional: Value | None) -> tuple[Value, ...] | None:  # type: ignore[override]
        """Use ONNX's function body only if the state is proved to have `(kernel_size - 1) * dilation` steps."""
        past_state = optional[1] if len(optional) > 1 else None  # The bias comes before it.
        if past_state is not None:
            has_right_length = equal(past_state.shape[2], (weight.shape[2] - 1) * self.dilation)
            if not past_state.facts.merge(weight.facts).decide(has_right_length):
                return None
        return super().decompose(x, weight, *optional)


class DeformConv(OnnxDefined):
    """Computes a convolution in which `offset` moves each position that the kernel reads, and `mask` weights it.

    Attributes:
        offset_group: The number of groups of input channels, each of which has its own offsets and mask.
        dilations, group, kernel_shape, pads, strides: As in ONNX's Conv. `pads` lists all beginnings, then all ends.
    """

    element_types = FLOATS
    dilations: tuple[int, ...] | None = None
    group: int = 1
    kernel_shape: tuple[int, ...] | None = None
    offset_group: int = 1
    pads: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        w: TensorType,
        offset: TensorType,
        bias: TensorType | None = None,
        mask: TensorType | None = None,
    ) -> list[ValueType]:
        (y,) = self._infer_from_onnx(ctx, x, w, offset, bias, mask)
        if x.known_dims is None or w.static_shape is None or x.static_shape is not None:
            return [y]
        # ONNX's rule has no formulas for symbolic sizes.
        kernel, pads = w.static_shape[2:], self.pads or ()
        window = Window(kernel, self.strides or (), self.dilations or (), pads[: len(kernel)], pads[len(kernel) :])
        return [x.like([x.dims[0], w.dims[0], *window.fit(ctx, x.dims[2:], may_be_empty=True)])]


class MaxRoiPool(OnnxDefined):
    """Max-pools each region of interest in an image to `pooled_shape`.

    Each row of `rois` is `[batch_index, x1, y1, x2, y2]`, and `spatial_scale` turns those coordinates into pixels.
    """

    element_types = FLOATS
    pooled_shape: tuple[int, ...]
    spatial_scale: float = 1.0

    def infer(self, ctx: Context, x: TensorType, rois: TensorType) -> list[ValueType]:
        return self._infer_from_onnx(ctx, x, rois)

    def compute(self, x: Array, rois: Array) -> tuple[Array]:  # type: ignore[override]
        """Follow ONNX Runtime, as `onnx` has no kernel: halves round away from zero, and an empty bin gives 0."""
        pooled = np.zeros((len(rois), x.shape[1], *self.pooled_shape), x.dtype)
        corners = (rois[:, 1:].astype(np.float32) * np.float32(self.spatial_scale)).astype(float)
        corners = np.trunc(corners + np.copysign(0.5, corners)).astype(np.int64)
        for result, image, (left, top, right, bottom) in zip(pooled, rois[:, 0], corners):
            if not 0 <= int(image) < len(x):
                raise EvaluationError(f"a region names image {int(image)} of {len(x)}")
            row_bins, column_bins = map(_bin_slices, (top, left), (bottom, right), self.pooled_shape)
            for (i, rows), (j, columns) in itertools.product(enumerate(row_bins), enumerate(column_bins)):
                pixels = x[int(image), :, rows, columns]
                if pixels.size:
                    result[:, i, j] = pixels.max(axis=(1, 2))
        return (pooled,)


def _bin_slices(first: int, last: int, count: int) -> list[slice]:
    """Divide the pixels from `first` to `last`, inclusive, into `count` bins. Neighbours may share a pixel."""
    bin_size = np.float32(max(last - first + 1, 1)) / np.float32(count)
    edges = np.arange(count + 1, dtype=np.float32) * bin_size
    return [slice(max(first + math.floor(a), 0), max(first + math.ceil(b), 0)) for a, b in itertools.pairwise(edges)]


class GroupedMatMul(OnnxDefined):
    """Multiplies each row by the weights of the groups that `group_indices` chooses for it.

    As in a mixture of experts, `output[row, i]` is `x[row] @ weights[group_indices[row, i]]`, plus that group's bias.

    Attributes:
        trans_b: 0 if the weights are `[groups, K, N]`. With any other number they are transposed, `[groups, N, K]`.
    """

    element_types = FLOATS
    input_dtypes = (0, 0, _INT64, 0)
    attribute_aliases = {"transB": alias_for("trans_b")}
    trans_b: int = 0  # This is not a bool, as the spec allows numbers other than 0 and 1.

    def infer(
        self,
        ctx: Context,
        x: TensorType,
        weights: TensorType,
        group_indices: TensorType,
        bias: TensorType | None = None,
    ) -> list[ValueType]:
        return self._infer_from_onnx(ctx, x, weights, group_indices, bias)


class LinearAttention(OnnxDefined):
    """Computes attention as a recurrence over a state of fixed size. The second output is the final state.

    Each head's state is a matrix. Every step adds the outer product of its key and its value to it, and multiplies the
    query by the result. An optional third output has the state after every step.

    Attributes:
        q_num_heads, kv_num_heads: The numbers of query heads and of key heads.
        v_num_heads: The number of value heads, or 0 for as many as there are key heads.
        chunk_size: How many steps a runtime should process at once. It does not change the result.
        scale: The factor for the output, or 0 for `1 / sqrt(key_head_size)`.
        update_rule: `"linear"` for the plain sum. `"gated"` first multiplies the state by `exp(decay)`. `"delta"` uses
            `beta * (value - key @ state)` in place of the value. `"gated_delta"` does both.
    """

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
        past_state: TensorType | None = None,
        decay: TensorType | None = None,
        beta: TensorType | None = None,
    ) -> list[ValueType]:
        expect_nonempty(ctx, query.known_dims or (), "the query")
        return self._infer_from_onnx(ctx, query, key, value, past_state, decay, beta)


class _Loss(OnnxDefined):
    """The base class of the classification losses, which take `[batch, classes, ...]` and target class indices.

    Attributes:
        ignore_index: A target that adds nothing to the loss.
        reduction: How the losses of all targets are combined: `"mean"`, `"sum"` or `"none"`.
    """

    element_types = FLOATS
    input_dtypes = (0, _INT64, 0)
    ignore_index: int | None = None
    reduction: str = "mean"

    def infer(
        self, ctx: Context, x: TensorType, target: TensorType, weight: TensorType | None = None
    ) -> list[ValueType]:
        return self._infer_from_onnx(ctx, x, target, weight)

    def compute(self, x: Array, target: Array, weight: Array | None = None) -> tuple[Array, ...]:  # type: ignore[override]
        # ONNX's definition would sum the losses and the weights in float16, where they soon overflow.
        results = super().compute(widen_floats(x), target, None if weight is None else widen_floats(weight))
        return tuple(cast_like(np.asarray(result), x) for result in results)


class NegativeLogLikelihoodLoss(_Loss):
    """Computes the loss `-x[target]` from log-probabilities, with an optional weight for each class."""


class SoftmaxCrossEntropyLoss(_Loss):
    """Computes the cross entropy of scores against the target classes. The second output has the log-probabilities."""

    outputs = (1, 2)


# Packed and encoded data.


class _PackingOp(OnnxDefined):
    """The base class of Pack and Unpack. A *code* is a small integer, and a *word* holds several.

    Give either `bits`, or both `radix` and `group_size`.

    Attributes:
        axis: The axis along which the codes are packed.
        bits: The width of each code, from 1 to 8.
        radix, group_size: Each run of `group_size` codes is stored as the digits of one number in base `radix`. Five
            codes from 0 to 2 thus take 8 bits, rather than 10.
    """

    element_types = INTEGERS
    axis_attributes = ("axis",)
    axis: int = -1
    bits: int | None = None
    group_size: int | None = None
    radix: int | None = None


class Pack(_PackingOp):
    """Packs small integer codes into words along an axis.

    Attributes:
        output_type: The element type of the words, uint8 or uint32.
        axis, bits, radix, group_size: See `_PackingOp`.
    """

    element_types = _BYTES
    output_type: ElementType = ElementType.UINT8

    def infer(self, ctx: Context, x: TensorType) -> list[ValueType]:
        return self._infer_from_onnx(ctx, x)


class Unpack(_PackingOp):
    """Unpacks `count` small integer codes from words along an axis."""

    input_dtypes = (ElementType.UINT8, _INT64)
    size_inputs = (1,)

    def infer(self, ctx: Context, x: TensorType, count: TensorType) -> list[ValueType]:
        return self._infer_from_onnx(ctx, x, count)


class DequantizePacked(UnaryOnnxDefined):
    """Decodes the bytes of a packed quantisation format into a tensor of floats with the given `shape`.

    Attributes:
        format: The layout of the bytes, which is one of GGUF's, such as `"gguf:q4_0"`.
        output_dtype: The element type of the floats.
    """

    element_types = _BYTES
    dequantizes = True
    format: str
    shape: tuple[int, ...]
    output_dtype: ElementType = _FLOAT32


class ImageDecoder(UnaryOnnxDefined):
    """Decodes the bytes of an image file into its pixels, `[height, width, channels]`.

    Attributes:
        pixel_format: `"RGB"`, `"BGR"` or `"Grayscale"`.
    """

    element_types = _BYTES
    size_inputs = (0,)
    pixel_format: str = "RGB"

    def can_fold(self, *inputs: Tensor | None) -> bool:
        """Return False. ONNX Runtime has no kernel to check against, and decoders of lossy formats differ."""
        return False
