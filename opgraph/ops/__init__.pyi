"""What type checkers see of the ops. `make docs` writes this file from their classes."""

# mypy: disable-error-code="override, misc, overload-overlap"

from collections.abc import Iterable, Sequence
from typing import Literal, SupportsFloat, SupportsIndex, overload

from numpy.typing import ArrayLike

from opgraph.graph import Graph, Operand, Value, leaves as _graph_leaves
from opgraph.ops import foreign as _foreign, onnx_defined as _onnx_defined, strings as _strings, v1, v8, v14, v16
from opgraph.ops.control_flow import (
    conditional as _control_flow_conditional,
    loops as _control_flow_loops,
    scan as _control_flow_scan,
    sequences as _control_flow_sequences,
)
from opgraph.ops.elementwise import (
    activations as _elementwise_activations,
    arithmetic as _elementwise_arithmetic,
    casts as _elementwise_casts,
    logic as _elementwise_logic,
    unary as _elementwise_unary,
)
from opgraph.ops.neural import (
    attention as _neural_attention,
    convolution as _neural_convolution,
    grid_sampling as _neural_grid_sampling,
    normalization as _neural_normalization,
    quantization as _neural_quantization,
    quantized_products as _neural_quantized_products,
    recurrent as _neural_recurrent,
    resize as _neural_resize,
)
from opgraph.ops.numerical import (
    fourier as _numerical_fourier,
    products as _numerical_products,
    reductions as _numerical_reductions,
    softmax as _numerical_softmax,
)
from opgraph.ops.pooling import (
    PadType,
    RoundingType,
    Window,
    adaptive as _pooling_adaptive,
    sliding as _pooling_sliding,
    unpool as _pooling_unpool,
)
from opgraph.ops.tensors import (
    creation as _tensors_creation,
    indexing as _tensors_indexing,
    padding as _tensors_padding,
    random as _tensors_random,
    rearranging as _tensors_rearranging,
    reshaping as _tensors_reshaping,
    selection as _tensors_selection,
    shapes as _tensors_shapes,
    slicing as _tensors_slicing,
)
from opgraph.types import Tensor
from opgraph.types.element_type import DTypeLike

__all__ = [
    "DFT", "GRU", "LRN", "LSTM", "RNN", "STFT", "Abs", "Acos", "Acosh", "AdaptiveAvgPool", "AdaptiveMaxPool", "Add",
    "AffineGrid", "And", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh", "Attention", "AveragePool", "AvgPool",
    "BatchNormalization", "Bernoulli", "BitCast", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor",
    "BlackmanWindow", "Cast", "CastLike", "CausalConvWithState", "Ceil", "Celu", "CenterCropPad", "Clip", "Col2Im",
    "Compress", "Concat", "ConcatFromSequence", "Constant", "ConstantOfShape", "Conv", "ConvInteger", "ConvTranspose",
    "Cos", "Cosh", "CumProd", "CumSum", "DeformConv", "DepthToSpace", "DequantizeLinear", "DequantizePacked", "Det",
    "Div", "Dropout", "DynamicQuantizeLinear", "Einsum", "Elu", "Equal", "Erf", "Exp", "Expand", "Expm1", "EyeLike",
    "Flatten", "Floor", "Gather", "GatherElements", "GatherND", "GeGLU", "Gelu", "Gemm", "GlobalAveragePool",
    "GlobalLpPool", "GlobalMaxPool", "Greater", "GreaterOrEqual", "GridSample", "GroupNormalization", "GroupedMatMul",
    "HammingWindow", "HannWindow", "HardSigmoid", "HardSwish", "Hardmax", "Identity", "If", "ImageDecoder",
    "InstanceNormalization", "IsInf", "IsNaN", "LayerNormalization", "LeakyRelu", "Less", "LessOrEqual",
    "LinearAttention", "Log", "Log1p", "LogCumSumExp", "LogSoftmax", "Loop", "LpNormalization", "LpPool", "MatMul",
    "MatMulInteger", "Max", "MaxPool", "MaxRoiPool", "MaxUnpool", "Mean", "MeanVarianceNormalization",
    "MelWeightMatrix", "Min", "Mish", "Mod", "Mul", "Multinomial", "Neg", "NegativeLogLikelihoodLoss",
    "NonMaxSuppression", "NonZero", "Not", "OneHot", "Opaque", "Optional", "OptionalGetElement", "OptionalHasElement",
    "Or", "PRelu", "Pack", "Pad", "PadType", "Parameter", "Pow", "QLinearConv", "QLinearMatMul", "QuantizeLinear",
    "RMSNormalization", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Range", "Reciprocal",
    "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd",
    "ReduceSum", "ReduceSumSquare", "RegexFullMatch", "Relu", "Reshape", "Resize", "ReverseSequence", "RoiAlign",
    "RotaryEmbedding", "Round", "RoundingType", "Scan", "Scatter", "ScatterElements", "ScatterND", "Selu", "SequenceAt",
    "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceLength", "SequenceMap", "Shape",
    "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Size", "Slice", "Softmax", "SoftmaxCrossEntropyLoss", "Softplus",
    "Softsign", "SpaceToDepth", "Split", "SplitToSequence", "Sqrt", "Squeeze", "StringConcat", "StringNormalizer",
    "StringSplit", "Sub", "Sum", "SwiGLU", "Swish", "Tan", "Tanh", "TensorScatter", "TfIdfVectorizer",
    "ThresholdedRelu", "Tile", "TopK", "Transpose", "Trilu", "Unique", "Unpack", "Unsqueeze", "Upsample", "Where",
    "Window", "Xor", "v1", "v8", "v14", "v16",
]  # fmt: skip

class _CalledLikeAbs:
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, X: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeAcos:
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, input: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeAdaptiveAvgPool:
    def __call__(
        self, x: Operand, output_size: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeAdaptiveMaxPool:
    @overload
    def __call__(
        self, x: Operand, output_size: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, x: Operand, output_size: Operand | None = ..., *, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...

class _CalledLikeAdd:
    @overload
    def __call__(self, a: Operand, b: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, A: Operand, B: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeAffineGrid:
    def __call__(
        self, theta: Operand, size: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeArgMax:
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, data: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeAttention:
    @overload
    def __call__(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        mask: Operand | None = ...,
        past_key: Operand | None = ...,
        past_value: Operand | None = ...,
        lengths: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        mask: Operand | None = ...,
        past_key: Operand | None = ...,
        past_value: Operand | None = ...,
        lengths: Operand | None = ...,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self,
        Q: Operand,
        K: Operand,
        V: Operand,
        attn_mask: Operand | None = ...,
        past_key: Operand | None = ...,
        past_value: Operand | None = ...,
        nonpad_kv_seqlen: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        Q: Operand,
        K: Operand,
        V: Operand,
        attn_mask: Operand | None = ...,
        past_key: Operand | None = ...,
        past_value: Operand | None = ...,
        nonpad_kv_seqlen: Operand | None = ...,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...

class _CalledLikeBatchNormalization:
    @overload
    def __call__(
        self,
        x: Operand,
        scale: Operand,
        bias: Operand,
        mean: Operand,
        variance: Operand,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        x: Operand,
        scale: Operand,
        bias: Operand,
        mean: Operand,
        variance: Operand,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self,
        X: Operand,
        scale: Operand,
        B: Operand,
        input_mean: Operand,
        input_var: Operand,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        X: Operand,
        scale: Operand,
        B: Operand,
        input_mean: Operand,
        input_var: Operand,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...

class _CalledLikeBitShift:
    @overload
    def __call__(self, a: Operand, b: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, X: Operand, Y: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeBlackmanWindow:
    def __call__(self, size: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeCastLike:
    @overload
    def __call__(self, x: Operand, target: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(
        self, input: Operand, target_type: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeCausalConvWithState:
    @overload
    def __call__(
        self,
        x: Operand,
        weight: Operand,
        bias: Operand | None = ...,
        past_state: Operand | None = ...,
        *,
        name: str = ...,
        outputs: None = ...,
    ) -> tuple[Value, Value]: ...
    @overload
    def __call__(
        self,
        x: Operand,
        weight: Operand,
        bias: Operand | None = ...,
        past_state: Operand | None = ...,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self,
        input: Operand,
        weight: Operand,
        bias: Operand | None = ...,
        past_state: Operand | None = ...,
        *,
        name: str = ...,
        outputs: None = ...,
    ) -> tuple[Value, Value]: ...
    @overload
    def __call__(
        self,
        input: Operand,
        weight: Operand,
        bias: Operand | None = ...,
        past_state: Operand | None = ...,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...

class _CalledLikeCenterCropPad:
    @overload
    def __call__(self, x: Operand, shape: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(
        self, input_data: Operand, shape: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeClip:
    @overload
    def __call__(
        self,
        x: Operand,
        low: Operand | None = ...,
        high: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        input: Operand,
        min: Operand | None = ...,
        max: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeCol2Im:
    @overload
    def __call__(
        self, x: Operand, image: Operand, block: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self,
        input: Operand,
        image_shape: Operand,
        block_shape: Operand,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeCompress:
    @overload
    def __call__(
        self, x: Operand, condition: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, input: Operand, condition: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeConcat:
    def __call__(
        self, first: Operand, *others: Operand | None, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeConcatFromSequence:
    @overload
    def __call__(self, items: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, input_sequence: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeConstant:
    def __call__(self, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeConstantOfShape:
    @overload
    def __call__(self, shape: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, input: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeConv:
    @overload
    def __call__(
        self, x: Operand, w: Operand, bias: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, X: Operand, W: Operand, B: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeConvInteger:
    @overload
    def __call__(
        self,
        x: Operand,
        w: Operand,
        x_zero: Operand | None = ...,
        w_zero: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        x: Operand,
        w: Operand,
        x_zero_point: Operand | None = ...,
        w_zero_point: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeCumProd:
    def __call__(self, x: Operand, axis: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeDeformConv:
    @overload
    def __call__(
        self,
        x: Operand,
        w: Operand,
        offset: Operand,
        bias: Operand | None = ...,
        mask: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        X: Operand,
        W: Operand,
        offset: Operand,
        B: Operand | None = ...,
        mask: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeDequantizeLinear:
    @overload
    def __call__(
        self,
        x: Operand,
        scale: Operand,
        zero_point: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        x: Operand,
        x_scale: Operand,
        x_zero_point: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeDequantizePacked:
    def __call__(self, x: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeDFT:
    @overload
    def __call__(
        self,
        x: Operand,
        length: Operand | None = ...,
        axis: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        input: Operand,
        dft_length: Operand | None = ...,
        axis: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeDropout:
    @overload
    def __call__(
        self,
        x: Operand,
        ratio: Operand | None = ...,
        training: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self, x: Operand, ratio: Operand | None = ..., training: Operand | None = ..., *, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self,
        data: Operand,
        ratio: Operand | None = ...,
        training_mode: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        data: Operand,
        ratio: Operand | None = ...,
        training_mode: Operand | None = ...,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...

class _CalledLikeDynamicQuantizeLinear:
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: None = ...) -> tuple[Value, Value, Value]: ...
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: int) -> tuple[Value, ...]: ...

class _CalledLikeExpand:
    @overload
    def __call__(self, x: Operand, shape: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(
        self, input: Operand, shape: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeGather:
    @overload
    def __call__(self, x: Operand, indices: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(
        self, data: Operand, indices: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeGemm:
    @overload
    def __call__(
        self, a: Operand, b: Operand, c: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, A: Operand, B: Operand, C: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeGridSample:
    @overload
    def __call__(self, x: Operand, grid: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, X: Operand, grid: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeGroupedMatMul:
    @overload
    def __call__(
        self,
        x: Operand,
        weights: Operand,
        group_indices: Operand,
        bias: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        input: Operand,
        weights: Operand,
        group_indices: Operand,
        bias: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeGroupNormalization:
    @overload
    def __call__(
        self, x: Operand, scale: Operand, bias: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, X: Operand, scale: Operand, bias: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeGRU:
    @overload
    def __call__(
        self,
        x: Operand,
        w: Operand,
        r: Operand,
        bias: Operand | None = ...,
        lengths: Operand | None = ...,
        initial: Operand | None = ...,
        *,
        name: str = ...,
        outputs: None = ...,
    ) -> tuple[Value, Value]: ...
    @overload
    def __call__(
        self,
        x: Operand,
        w: Operand,
        r: Operand,
        bias: Operand | None = ...,
        lengths: Operand | None = ...,
        initial: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1],
    ) -> Value: ...
    @overload
    def __call__(
        self,
        x: Operand,
        w: Operand,
        r: Operand,
        bias: Operand | None = ...,
        lengths: Operand | None = ...,
        initial: Operand | None = ...,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self,
        X: Operand,
        W: Operand,
        R: Operand,
        B: Operand | None = ...,
        sequence_lens: Operand | None = ...,
        initial_h: Operand | None = ...,
        *,
        name: str = ...,
        outputs: None = ...,
    ) -> tuple[Value, Value]: ...
    @overload
    def __call__(
        self,
        X: Operand,
        W: Operand,
        R: Operand,
        B: Operand | None = ...,
        sequence_lens: Operand | None = ...,
        initial_h: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1],
    ) -> Value: ...
    @overload
    def __call__(
        self,
        X: Operand,
        W: Operand,
        R: Operand,
        B: Operand | None = ...,
        sequence_lens: Operand | None = ...,
        initial_h: Operand | None = ...,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...

class _CalledLikeIf:
    @overload
    def __call__(
        self, condition: Operand, *captured: Operand | None, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, condition: Operand, *captured: Operand | None, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self, cond: Operand, *captured: Operand | None, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, cond: Operand, *captured: Operand | None, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...

class _CalledLikeImageDecoder:
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, encoded_stream: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeInstanceNormalization:
    @overload
    def __call__(
        self, x: Operand, scale: Operand, bias: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, input: Operand, scale: Operand, B: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeLayerNormalization:
    @overload
    def __call__(
        self,
        x: Operand,
        scale: Operand,
        bias: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self, x: Operand, scale: Operand, bias: Operand | None = ..., *, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self, X: Operand, Scale: Operand, B: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, X: Operand, Scale: Operand, B: Operand | None = ..., *, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...

class _CalledLikeLinearAttention:
    @overload
    def __call__(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        past_state: Operand | None = ...,
        decay: Operand | None = ...,
        beta: Operand | None = ...,
        *,
        name: str = ...,
        outputs: None = ...,
    ) -> tuple[Value, Value]: ...
    @overload
    def __call__(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        past_state: Operand | None = ...,
        decay: Operand | None = ...,
        beta: Operand | None = ...,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...

class _CalledLikeLoop:
    @overload
    def __call__(
        self,
        limit: Operand | None = ...,
        condition: Operand | None = ...,
        *rest: Operand | None,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        limit: Operand | None = ...,
        condition: Operand | None = ...,
        *rest: Operand | None,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self,
        M: Operand | None = ...,
        cond: Operand | None = ...,
        *rest: Operand | None,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self, M: Operand | None = ..., cond: Operand | None = ..., *rest: Operand | None, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...

class _CalledLikeLSTM:
    @overload
    def __call__(
        self,
        x: Operand,
        w: Operand,
        r: Operand,
        bias: Operand | None = ...,
        lengths: Operand | None = ...,
        initial: Operand | None = ...,
        initial_cell: Operand | None = ...,
        peepholes: Operand | None = ...,
        *,
        name: str = ...,
        outputs: None = ...,
    ) -> tuple[Value, Value, Value]: ...
    @overload
    def __call__(
        self,
        x: Operand,
        w: Operand,
        r: Operand,
        bias: Operand | None = ...,
        lengths: Operand | None = ...,
        initial: Operand | None = ...,
        initial_cell: Operand | None = ...,
        peepholes: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1],
    ) -> Value: ...
    @overload
    def __call__(
        self,
        x: Operand,
        w: Operand,
        r: Operand,
        bias: Operand | None = ...,
        lengths: Operand | None = ...,
        initial: Operand | None = ...,
        initial_cell: Operand | None = ...,
        peepholes: Operand | None = ...,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self,
        X: Operand,
        W: Operand,
        R: Operand,
        B: Operand | None = ...,
        sequence_lens: Operand | None = ...,
        initial_h: Operand | None = ...,
        initial_c: Operand | None = ...,
        P: Operand | None = ...,
        *,
        name: str = ...,
        outputs: None = ...,
    ) -> tuple[Value, Value, Value]: ...
    @overload
    def __call__(
        self,
        X: Operand,
        W: Operand,
        R: Operand,
        B: Operand | None = ...,
        sequence_lens: Operand | None = ...,
        initial_h: Operand | None = ...,
        initial_c: Operand | None = ...,
        P: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1],
    ) -> Value: ...
    @overload
    def __call__(
        self,
        X: Operand,
        W: Operand,
        R: Operand,
        B: Operand | None = ...,
        sequence_lens: Operand | None = ...,
        initial_h: Operand | None = ...,
        initial_c: Operand | None = ...,
        P: Operand | None = ...,
        *,
        name: str = ...,
        outputs: int,
    ) -> tuple[Value, ...]: ...

class _CalledLikeMatMulInteger:
    @overload
    def __call__(
        self,
        a: Operand,
        b: Operand,
        a_zero: Operand | None = ...,
        b_zero: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        A: Operand,
        B: Operand,
        a_zero_point: Operand | None = ...,
        b_zero_point: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeMaxPool:
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: int) -> tuple[Value, ...]: ...
    @overload
    def __call__(self, X: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, X: Operand, *, name: str = ..., outputs: int) -> tuple[Value, ...]: ...

class _CalledLikeMaxRoiPool:
    @overload
    def __call__(self, x: Operand, rois: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, X: Operand, rois: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeMaxUnpool:
    @overload
    def __call__(
        self,
        x: Operand,
        indices: Operand,
        shape: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        X: Operand,
        I: Operand,
        output_shape: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeMelWeightMatrix:
    def __call__(
        self,
        num_mel_bins: Operand,
        dft_length: Operand,
        sample_rate: Operand,
        lower_edge_hertz: Operand,
        upper_edge_hertz: Operand,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeNegativeLogLikelihoodLoss:
    @overload
    def __call__(
        self,
        x: Operand,
        target: Operand,
        weight: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        input: Operand,
        target: Operand,
        weight: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeNonMaxSuppression:
    @overload
    def __call__(
        self,
        boxes: Operand,
        scores: Operand,
        limit: Operand | None = ...,
        iou_threshold: Operand | None = ...,
        score_threshold: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        boxes: Operand,
        scores: Operand,
        max_output_boxes_per_class: Operand | None = ...,
        iou_threshold: Operand | None = ...,
        score_threshold: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeOneHot:
    def __call__(
        self, indices: Operand, depth: Operand, values: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeOpaque:
    @overload
    def __call__(self, *inputs: Operand | None, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, *inputs: Operand | None, name: str = ..., outputs: int) -> tuple[Value, ...]: ...

class _CalledLikeOptional:
    @overload
    def __call__(self, x: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, input: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikePad:
    @overload
    def __call__(
        self,
        x: Operand,
        pads: Operand,
        value: Operand | None = ...,
        axes: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        data: Operand,
        pads: Operand,
        constant_value: Operand | None = ...,
        axes: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikePRelu:
    @overload
    def __call__(self, x: Operand, slope: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, X: Operand, slope: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeQLinearConv:
    @overload
    def __call__(
        self,
        x: Operand,
        x_scale: Operand,
        x_zero: Operand,
        w: Operand,
        w_scale: Operand,
        w_zero: Operand,
        scale: Operand,
        zero: Operand,
        bias: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        x: Operand,
        x_scale: Operand,
        x_zero_point: Operand,
        w: Operand,
        w_scale: Operand,
        w_zero_point: Operand,
        y_scale: Operand,
        y_zero_point: Operand,
        B: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeQLinearMatMul:
    @overload
    def __call__(
        self,
        a: Operand,
        a_scale: Operand,
        a_zero: Operand,
        b: Operand,
        b_scale: Operand,
        b_zero: Operand,
        scale: Operand,
        zero: Operand,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        a: Operand,
        a_scale: Operand,
        a_zero_point: Operand,
        b: Operand,
        b_scale: Operand,
        b_zero_point: Operand,
        y_scale: Operand,
        y_zero_point: Operand,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeQuantizeLinear:
    @overload
    def __call__(
        self,
        x: Operand,
        scale: Operand,
        zero_point: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        x: Operand,
        y_scale: Operand,
        y_zero_point: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeRange:
    def __call__(
        self, start: Operand, limit: Operand, delta: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeReduceL1:
    @overload
    def __call__(
        self, x: Operand, axes: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, data: Operand, axes: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeReshape:
    @overload
    def __call__(self, x: Operand, shape: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(
        self, data: Operand, shape: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeResize:
    @overload
    def __call__(
        self,
        x: Operand,
        roi: Operand | None = ...,
        scales: Operand | None = ...,
        sizes: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        X: Operand,
        roi: Operand | None = ...,
        scales: Operand | None = ...,
        sizes: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeReverseSequence:
    @overload
    def __call__(self, x: Operand, lengths: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(
        self, input: Operand, sequence_lens: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeRMSNormalization:
    @overload
    def __call__(self, x: Operand, scale: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, X: Operand, scale: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeRoiAlign:
    @overload
    def __call__(
        self, x: Operand, regions: Operand, batch_indices: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, X: Operand, rois: Operand, batch_indices: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeRotaryEmbedding:
    @overload
    def __call__(
        self,
        x: Operand,
        cos: Operand,
        sin: Operand,
        positions: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        X: Operand,
        cos_cache: Operand,
        sin_cache: Operand,
        position_ids: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeScatterElements:
    @overload
    def __call__(
        self, x: Operand, indices: Operand, updates: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, data: Operand, indices: Operand, updates: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeSequenceAt:
    @overload
    def __call__(
        self, items: Operand, position: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, input_sequence: Operand, position: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeSequenceErase:
    @overload
    def __call__(
        self, items: Operand, position: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self,
        input_sequence: Operand,
        position: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeSequenceInsert:
    @overload
    def __call__(
        self,
        items: Operand,
        item: Operand,
        position: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        input_sequence: Operand,
        tensor: Operand,
        position: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeSequenceMap:
    @overload
    def __call__(
        self, items: Operand, *others: Operand | None, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(self, items: Operand, *others: Operand | None, name: str = ..., outputs: int) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self, input_sequence: Operand, *others: Operand | None, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, input_sequence: Operand, *others: Operand | None, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...

class _CalledLikeSlice:
    @overload
    def __call__(
        self,
        x: Operand,
        starts: Operand,
        ends: Operand,
        axes: Operand | None = ...,
        steps: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        data: Operand,
        starts: Operand,
        ends: Operand,
        axes: Operand | None = ...,
        steps: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeSoftmaxCrossEntropyLoss:
    @overload
    def __call__(
        self,
        x: Operand,
        target: Operand,
        weight: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self, x: Operand, target: Operand, weight: Operand | None = ..., *, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self,
        scores: Operand,
        labels: Operand,
        weights: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self, scores: Operand, labels: Operand, weights: Operand | None = ..., *, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...

class _CalledLikeSplit:
    @overload
    def __call__(
        self, x: Operand, split: Operand | None = ..., *, name: str = ..., outputs: None = ...
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(self, x: Operand, split: Operand | None = ..., *, name: str = ..., outputs: Literal[1]) -> Value: ...
    @overload
    def __call__(
        self, x: Operand, split: Operand | None = ..., *, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self, input: Operand, split: Operand | None = ..., *, name: str = ..., outputs: None = ...
    ) -> tuple[Value, ...]: ...
    @overload
    def __call__(
        self, input: Operand, split: Operand | None = ..., *, name: str = ..., outputs: Literal[1]
    ) -> Value: ...
    @overload
    def __call__(
        self, input: Operand, split: Operand | None = ..., *, name: str = ..., outputs: int
    ) -> tuple[Value, ...]: ...

class _CalledLikeSplitToSequence:
    @overload
    def __call__(
        self, x: Operand, split: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, input: Operand, split: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeSTFT:
    @overload
    def __call__(
        self,
        x: Operand,
        step: Operand,
        window: Operand | None = ...,
        length: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        signal: Operand,
        frame_step: Operand,
        window: Operand | None = ...,
        frame_length: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeStringSplit:
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: None = ...) -> tuple[Value, Value]: ...
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: int) -> tuple[Value, ...]: ...
    @overload
    def __call__(self, X: Operand, *, name: str = ..., outputs: None = ...) -> tuple[Value, Value]: ...
    @overload
    def __call__(self, X: Operand, *, name: str = ..., outputs: int) -> tuple[Value, ...]: ...

class _CalledLikeTensorScatter:
    @overload
    def __call__(
        self,
        cache: Operand,
        update: Operand,
        at: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...
    @overload
    def __call__(
        self,
        past_cache: Operand,
        update: Operand,
        write_indices: Operand | None = ...,
        *,
        name: str = ...,
        outputs: Literal[1] | None = ...,
    ) -> Value: ...

class _CalledLikeTile:
    @overload
    def __call__(self, x: Operand, repeats: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(
        self, input: Operand, repeats: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeTopK:
    @overload
    def __call__(self, x: Operand, k: Operand, *, name: str = ..., outputs: None = ...) -> tuple[Value, Value]: ...
    @overload
    def __call__(self, x: Operand, k: Operand, *, name: str = ..., outputs: int) -> tuple[Value, ...]: ...
    @overload
    def __call__(self, X: Operand, K: Operand, *, name: str = ..., outputs: None = ...) -> tuple[Value, Value]: ...
    @overload
    def __call__(self, X: Operand, K: Operand, *, name: str = ..., outputs: int) -> tuple[Value, ...]: ...

class _CalledLikeTrilu:
    @overload
    def __call__(
        self, x: Operand, k: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, input: Operand, k: Operand | None = ..., *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class _CalledLikeUnpack:
    @overload
    def __call__(self, x: Operand, count: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, X: Operand, count: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeUnsqueeze:
    @overload
    def __call__(self, x: Operand, axes: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, data: Operand, axes: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeUpsample:
    @overload
    def __call__(self, x: Operand, scales: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, x: Operand, scales: Operand, *, name: str = ..., outputs: int) -> tuple[Value, ...]: ...
    @overload
    def __call__(self, X: Operand, scales: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, X: Operand, scales: Operand, *, name: str = ..., outputs: int) -> tuple[Value, ...]: ...

class _CalledLikeWhere:
    @overload
    def __call__(
        self, condition: Operand, a: Operand, b: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...
    @overload
    def __call__(
        self, condition: Operand, X: Operand, Y: Operand, *, name: str = ..., outputs: Literal[1] | None = ...
    ) -> Value: ...

class Abs(_CalledLikeAbs, _elementwise_unary.Abs):
    """Computes the absolute value of each element."""

    def __init__(
        self,
    ) -> None: ...

class Acos(_CalledLikeAcos, _elementwise_unary.Acos):
    """Computes the inverse cosine of each element, in radians."""

    def __init__(
        self,
    ) -> None: ...

class Acosh(_CalledLikeAcos, _elementwise_unary.Acosh):
    """Computes the inverse hyperbolic cosine of each element."""

    def __init__(
        self,
    ) -> None: ...

class AdaptiveAvgPool(_CalledLikeAdaptiveAvgPool, _pooling_adaptive.AdaptiveAvgPool):
    """Divides the spatial axes into `output_size` bins, and takes the mean of each. The size may be symbolic or a
    tensor, and None or -1 in a list keeps an axis."""

    def __init__(self, *, output_size: Iterable[SupportsIndex] | Operand | None = ...) -> None: ...

class AdaptiveMaxPool(_CalledLikeAdaptiveMaxPool, _pooling_adaptive.AdaptiveMaxPool):
    """Divides the spatial axes into `output_size` bins, and takes the greatest element of each. With `with_indices`,
    a second output has the position of each within its channel."""

    def __init__(
        self,
        *,
        output_size: Iterable[SupportsIndex] | Operand | None = ...,
        with_indices: bool | int = ...,
        index_element_type: DTypeLike | int = ...,
    ) -> None: ...

class Add(_CalledLikeAdd, _elementwise_arithmetic.Add):
    """Computes `a + b`, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class AffineGrid(_CalledLikeAffineGrid, _neural_grid_sampling.AffineGrid):
    """Makes the grid with which GridSample applies an affine map to each image of a batch."""

    def __init__(self, *, align_corners: bool | int = ...) -> None: ...

class And(_CalledLikeAdd, _elementwise_logic.And):
    """Computes the logical *and* of two boolean tensors, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class ArgMax(_CalledLikeArgMax, _numerical_reductions.ArgMax):
    """Gives the index of the greatest element along `axis`. A tie goes to the first, unless `select_last_index`."""

    def __init__(
        self, *, axis: SupportsIndex = ..., keepdims: bool | int = ..., select_last_index: bool | int = ...
    ) -> None: ...

class ArgMin(_CalledLikeArgMax, _numerical_reductions.ArgMin):
    """Gives the index of the least element along `axis`. A tie goes to the first, unless `select_last_index`."""

    def __init__(
        self, *, axis: SupportsIndex = ..., keepdims: bool | int = ..., select_last_index: bool | int = ...
    ) -> None: ...

class Asin(_CalledLikeAcos, _elementwise_unary.Asin):
    """Computes the inverse sine of each element, in radians."""

    def __init__(
        self,
    ) -> None: ...

class Asinh(_CalledLikeAcos, _elementwise_unary.Asinh):
    """Computes the inverse hyperbolic sine of each element."""

    def __init__(
        self,
    ) -> None: ...

class Atan(_CalledLikeAcos, _elementwise_unary.Atan):
    """Computes the inverse tangent of each element, in radians."""

    def __init__(
        self,
    ) -> None: ...

class Atanh(_CalledLikeAcos, _elementwise_unary.Atanh):
    """Computes the inverse hyperbolic tangent of each element."""

    def __init__(
        self,
    ) -> None: ...

class Attention(_CalledLikeAttention, _neural_attention.Attention):
    """Computes scaled dot-product attention, `softmax(q @ k.T * scale + mask) @ v`, for each head. Further outputs
    are the keys and the values joined to the past ones, and the scores."""

    def __init__(
        self,
        *,
        q_num_heads: SupportsIndex | None = ...,
        kv_num_heads: SupportsIndex | None = ...,
        scale: SupportsFloat | None = ...,
        softcap: SupportsFloat = ...,
        is_causal: bool | int = ...,
        left_window_size: SupportsIndex = ...,
        right_window_size: SupportsIndex = ...,
        qk_matmul_output_mode: SupportsIndex = ...,
        softmax_precision: DTypeLike | int | None = ...,
        pad_mask: bool | int = ...,
    ) -> None: ...

class AvgPool(_CalledLikeAbs, _pooling_sliding.AvgPool):
    """Takes the mean of each window. Pads count as zeros unless `exclude_pad` is set, as it is by default."""

    @overload
    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        kernel: Iterable[SupportsIndex],
        rounding_type: RoundingType | str = ...,
        exclude_pad: bool | int = ...,
        counted_end: str = ...,
        pads: Sequence[int] = ...,
        ceil_mode: int = ...,
        count_include_pad: int = ...,
    ) -> None: ...
    @overload
    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        rounding_type: RoundingType | str = ...,
        exclude_pad: bool | int = ...,
        counted_end: str = ...,
        kernel_shape: Sequence[int],
        pads: Sequence[int] = ...,
        ceil_mode: int = ...,
        count_include_pad: int = ...,
    ) -> None: ...

class BatchNormalization(_CalledLikeBatchNormalization, _neural_normalization.BatchNormalization):
    """Normalises each channel as `(x - mean) / sqrt(variance + epsilon) * scale + bias`. In `training_mode` it uses
    the batch's own mean and variance, and also gives the updated running ones."""

    def __init__(
        self, *, epsilon: SupportsFloat = ..., momentum: SupportsFloat = ..., training_mode: bool | int = ...
    ) -> None: ...

class Bernoulli(_CalledLikeAcos, _onnx_defined.Bernoulli):
    """Draws a 0 or a 1 for each element. The result is 1 where a uniform sample exceeds the element, as in ONNX's
    function body and in ONNX Runtime."""

    def __init__(self, *, dtype: DTypeLike | int | None = ..., seed: SupportsFloat | None = ...) -> None: ...

class BitCast(_CalledLikeAcos, _elementwise_casts.BitCast):
    """Reinterprets the bits of each element as the element type `to`, which must have the same width."""

    def __init__(self, *, to: DTypeLike | int) -> None: ...

class BitShift(_CalledLikeBitShift, _elementwise_logic.BitShift):
    """Computes `a << b` if `direction` is `"LEFT"`, and `a >> b` if it is `"RIGHT"`, with broadcasting."""

    def __init__(self, *, direction: str) -> None: ...

class BitwiseAnd(_CalledLikeAdd, _elementwise_logic.BitwiseAnd):
    """Computes `a & b` on the bits of integers, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class BitwiseNot(_CalledLikeAbs, _elementwise_logic.BitwiseNot):
    """Inverts the bits of each integer, as `~x` does."""

    def __init__(
        self,
    ) -> None: ...

class BitwiseOr(_CalledLikeAdd, _elementwise_logic.BitwiseOr):
    """Computes `a | b` on the bits of integers, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class BitwiseXor(_CalledLikeAdd, _elementwise_logic.BitwiseXor):
    """Computes `a ^ b` on the bits of integers, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class BlackmanWindow(_CalledLikeBlackmanWindow, _onnx_defined.BlackmanWindow):
    """Makes a Blackman window of `size` weights."""

    def __init__(self, *, output_datatype: DTypeLike | int = ..., periodic: bool | int = ...) -> None: ...

class Cast(_CalledLikeAcos, _elementwise_casts.Cast):
    """Converts each element to the element type `to`."""

    def __init__(self, *, saturate: bool | int = ..., round_mode: str = ..., to: DTypeLike | int) -> None: ...

class CastLike(_CalledLikeCastLike, _elementwise_casts.CastLike):
    """Converts each element of `x` to the element type of `target`, whose elements are not read."""

    def __init__(self, *, saturate: bool | int = ..., round_mode: str = ...) -> None: ...

class CausalConvWithState(_CalledLikeCausalConvWithState, _onnx_defined.CausalConvWithState):
    """Computes a depthwise 1-D convolution that reads only the present and the past. The second output is the state
    for the next call."""

    def __init__(self, *, activation: str = ..., dilation: SupportsIndex = ...) -> None: ...

class Ceil(_CalledLikeAbs, _elementwise_unary.Ceil):
    """Rounds each element up to a whole number."""

    def __init__(
        self,
    ) -> None: ...

class Celu(_CalledLikeAbs, _onnx_defined.Celu):
    """Computes `alpha * (exp(x/alpha) - 1)` where `x` is negative, and gives `x` elsewhere."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class CenterCropPad(_CalledLikeCenterCropPad, _onnx_defined.CenterCropPad):
    """Crops a tensor or pads it with zeros, equally at both ends, so that `axes` get the sizes in `shape`."""

    def __init__(self, *, axes: Iterable[SupportsIndex] | None = ...) -> None: ...

class Clip(_CalledLikeClip, _elementwise_arithmetic.Clip):
    """Limits each element to a range, as `min(max(x, low), high)`. A bound that is left out is the least or greatest
    finite number of the element type."""

    def __init__(self, *, float32_defaults: bool | int = ...) -> None: ...

class Col2Im(_CalledLikeCol2Im, _neural_convolution.Col2Im):
    """Rebuilds an image from the columns of `[batch, channels*block_size, positions]`. Each column is one block of
    the image, and blocks are added up where they overlap."""

    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        pads: Sequence[int] = ...,
    ) -> None: ...

class Compress(_CalledLikeCompress, _tensors_selection.Compress):
    """Keeps the slices along `axis` for which the vector `condition` is true. Without `axis`, it flattens `x` first."""

    def __init__(self, *, axis: SupportsIndex | None = ...) -> None: ...

class Concat(_CalledLikeConcat, _tensors_slicing.Concat):
    """Joins tensors along `axis`. They must have the same size on every other axis."""

    def __init__(self, *, axis: SupportsIndex) -> None: ...

class ConcatFromSequence(_CalledLikeConcatFromSequence, _control_flow_sequences.ConcatFromSequence):
    """Joins the items of a sequence along an axis or, with `new_axis`, stacks them along a new one."""

    def __init__(self, *, axis: SupportsIndex, new_axis: bool | int = ...) -> None: ...

class Constant(_CalledLikeConstant, _graph_leaves.Constant):
    """A fixed tensor."""

    @overload
    def __init__(self, *, value: Tensor | ArrayLike) -> None: ...
    @overload
    def __init__(self, *, value_float: float) -> None: ...
    @overload
    def __init__(self, *, value_floats: Sequence[float]) -> None: ...
    @overload
    def __init__(self, *, value_int: int) -> None: ...
    @overload
    def __init__(self, *, value_ints: Sequence[int]) -> None: ...
    @overload
    def __init__(self, *, value_string: str) -> None: ...
    @overload
    def __init__(self, *, value_strings: Sequence[str]) -> None: ...

class ConstantOfShape(_CalledLikeConstantOfShape, _tensors_creation.ConstantOfShape):
    """Makes a tensor of the given shape that is filled with `value`, which by default is a float32 zero."""

    def __init__(self, *, value: Tensor | ArrayLike | None = ...) -> None: ...

class Conv(_CalledLikeConv, _neural_convolution.Conv):
    """Convolves an input `[batch, channels, *spatial]` with weights `[filters, channels/group, *kernel]`, and adds
    an optional bias for each filter."""

    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        kernel: Iterable[SupportsIndex] = ...,
        group: SupportsIndex = ...,
        kernel_shape: Sequence[int] = ...,
        pads: Sequence[int] = ...,
    ) -> None: ...

class ConvInteger(_CalledLikeConvInteger, _neural_quantized_products.ConvInteger):
    """Convolves 8-bit tensors after subtracting their optional zero points, and gives the result in int32."""

    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        kernel: Iterable[SupportsIndex] = ...,
        group: SupportsIndex = ...,
        kernel_shape: Sequence[int] = ...,
        pads: Sequence[int] = ...,
    ) -> None: ...

class ConvTranspose(_CalledLikeConv, _neural_convolution.ConvTranspose):
    """Computes the transpose of Conv, which enlarges each spatial axis by its stride. The weights are `[channels,
    filters/group, *kernel]`."""

    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        kernel: Iterable[SupportsIndex] = ...,
        group: SupportsIndex = ...,
        output_padding: Iterable[SupportsIndex] = ...,
        output_shape: Iterable[SupportsIndex] = ...,
        kernel_shape: Sequence[int] = ...,
        pads: Sequence[int] = ...,
    ) -> None: ...

class Cos(_CalledLikeAcos, _elementwise_unary.Cos):
    """Computes the cosine of each element, an angle in radians."""

    def __init__(
        self,
    ) -> None: ...

class Cosh(_CalledLikeAcos, _elementwise_unary.Cosh):
    """Computes the hyperbolic cosine of each element."""

    def __init__(
        self,
    ) -> None: ...

class CumProd(_CalledLikeCumProd, _numerical_reductions.CumProd):
    """Computes running products along an axis. `exclusive` and `reverse` work as for CumSum."""

    def __init__(self, *, exclusive: bool | int = ..., reverse: bool | int = ...) -> None: ...

class CumSum(_CalledLikeCumProd, _numerical_reductions.CumSum):
    """Computes running sums along an axis, so that `[1, 2, 3]` gives `[1, 3, 6]`."""

    def __init__(self, *, exclusive: bool | int = ..., reverse: bool | int = ...) -> None: ...

class DeformConv(_CalledLikeDeformConv, _onnx_defined.DeformConv):
    """Computes a convolution in which `offset` moves each position that the kernel reads, and `mask` weights it."""

    def __init__(
        self,
        *,
        dilations: Iterable[SupportsIndex] | None = ...,
        group: SupportsIndex = ...,
        kernel_shape: Iterable[SupportsIndex] | None = ...,
        offset_group: SupportsIndex = ...,
        pads: Iterable[SupportsIndex] | None = ...,
        strides: Iterable[SupportsIndex] | None = ...,
    ) -> None: ...

class DepthToSpace(_CalledLikeAcos, _tensors_rearranging.DepthToSpace):
    """Moves channels into square blocks of pixels: with `b` as `blocksize`, `[N, C*b*b, H, W]` becomes `[N, C, H*b,
    W*b]`."""

    def __init__(self, *, blocksize: SupportsIndex, mode: str = ...) -> None: ...

class DequantizeLinear(_CalledLikeDequantizeLinear, _neural_quantization.DequantizeLinear):
    """Gives the real numbers that quantised ones stand for, `(x - zero_point) * scale`."""

    def __init__(
        self, *, axis: SupportsIndex = ..., block_size: SupportsIndex = ..., output_dtype: DTypeLike | int | None = ...
    ) -> None: ...

class DequantizePacked(_CalledLikeDequantizePacked, _onnx_defined.DequantizePacked):
    """Decodes the bytes of a packed quantisation format into a tensor of floats with the given `shape`."""

    def __init__(self, *, format: str, shape: Iterable[SupportsIndex], output_dtype: DTypeLike | int = ...) -> None: ...

class Det(_CalledLikeAbs, _numerical_products.Det):
    """Computes the determinant of each square matrix in the last two axes."""

    def __init__(
        self,
    ) -> None: ...

class DFT(_CalledLikeDFT, _numerical_fourier.DFT):
    """Computes the discrete Fourier transform along an axis, by default the last but one. The last axis holds the
    real part and, if it has size 2, the imaginary part."""

    def __init__(self, *, inverse: bool | int = ..., onesided: bool | int = ...) -> None: ...

class Div(_CalledLikeAdd, _elementwise_arithmetic.Div):
    """Computes `a / b`, with broadcasting. A quotient of integers is rounded toward zero."""

    def __init__(
        self,
    ) -> None: ...

class Dropout(_CalledLikeDropout, _tensors_random.Dropout):
    """Passes its input on unchanged, unless `training` is true; then it zeroes each element with probability
    `ratio`, and scales the others up to make up for that. A second output is the mask of the elements that are
    kept."""

    def __init__(
        self, *, seed: SupportsIndex | None = ..., typed_mask: bool | int = ..., undefined_mask: bool | int = ...
    ) -> None: ...

class DynamicQuantizeLinear(_CalledLikeDynamicQuantizeLinear, _neural_quantization.DynamicQuantizeLinear):
    """Quantises to uint8 over the range of the data itself, widened to include 0. The outputs are the quantised
    tensor, its scale and its zero point."""

    def __init__(
        self,
    ) -> None: ...

class Einsum(_CalledLikeConcat, _numerical_products.Einsum):
    """Sums products of its inputs as `equation` says, in the notation of numpy's `einsum`."""

    def __init__(self, *, equation: str) -> None: ...

class Elu(_CalledLikeAbs, _elementwise_activations.Elu):
    """Computes `alpha*(e**x - 1)` for the negative elements, and keeps the others."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class Equal(_CalledLikeAdd, _elementwise_logic.Equal):
    """Tests `a == b` for each pair of elements, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class Erf(_CalledLikeAcos, _elementwise_unary.Erf):
    """Computes the error function of each element."""

    def __init__(
        self,
    ) -> None: ...

class Exp(_CalledLikeAcos, _elementwise_unary.Exp):
    """Computes `e**x` for each element."""

    def __init__(
        self,
    ) -> None: ...

class Expand(_CalledLikeExpand, _tensors_rearranging.Expand):
    """Broadcasts a tensor against `shape`. That goes both ways, so a 1 in `shape` keeps the input's size."""

    def __init__(
        self,
    ) -> None: ...

class Expm1(_CalledLikeAcos, _elementwise_unary.Expm1):
    """Computes `e**x - 1` for each element, accurately even where `x` is near 0."""

    def __init__(
        self,
    ) -> None: ...

class EyeLike(_CalledLikeAcos, _tensors_creation.EyeLike):
    """Makes a matrix of the input's shape that has ones on diagonal `k`, and zeros elsewhere."""

    def __init__(self, *, dtype: DTypeLike | int | None = ..., k: SupportsIndex = ...) -> None: ...

class Flatten(_CalledLikeAcos, _tensors_reshaping.Flatten):
    """Reshapes a tensor to a matrix. The axes before `axis` make its rows, and the others make its columns."""

    def __init__(self, *, axis: SupportsIndex = ...) -> None: ...

class Floor(_CalledLikeAbs, _elementwise_unary.Floor):
    """Rounds each element down to a whole number."""

    def __init__(
        self,
    ) -> None: ...

class Gather(_CalledLikeGather, _tensors_indexing.Gather):
    """Takes the slices of `x` at the given indices along `axis`, as numpy's `take` does."""

    def __init__(self, *, axis: SupportsIndex = ...) -> None: ...

class GatherElements(_CalledLikeGather, _tensors_indexing.GatherElements):
    """Takes one element of `x` for each index, as numpy's `take_along_axis` does, but without broadcasting."""

    def __init__(self, *, axis: SupportsIndex = ...) -> None: ...

class GatherND(_CalledLikeGather, _tensors_indexing.GatherND):
    """Takes the slices of `x` that the index tuples in the last axis of `indices` address."""

    def __init__(self, *, batch_dims: SupportsIndex = ...) -> None: ...

class GeGLU(_CalledLikeAdd, _onnx_defined.GeGLU):
    """Computes the gated linear unit `gelu(a) * b`."""

    def __init__(self, *, approximate: str = ...) -> None: ...

class Gelu(_CalledLikeAbs, _elementwise_activations.Gelu):
    """Multiplies each element `x` by the probability that a standard normal variable is below `x`."""

    def __init__(self, *, approximate: str = ...) -> None: ...

class Gemm(_CalledLikeGemm, _numerical_products.Gemm):
    """Computes `alpha * a @ b + beta * c`, where `b` is a matrix and the optional `c` is broadcast to the product."""

    def __init__(
        self,
        *,
        alpha: SupportsFloat = ...,
        beta: SupportsFloat = ...,
        trans_a: bool | int = ...,
        trans_b: bool | int = ...,
        transA: int = ...,
        transB: int = ...,
    ) -> None: ...

class GlobalAveragePool(_CalledLikeAbs, _pooling_adaptive.GlobalAveragePool):
    """Takes the mean of each channel. The spatial axes stay, with size 1."""

    def __init__(
        self,
    ) -> None: ...

class GlobalLpPool(_CalledLikeAbs, _pooling_adaptive.GlobalLpPool):
    """Takes the `p`-norm of each channel. The spatial axes stay, with size 1."""

    def __init__(self, *, p: SupportsIndex = ...) -> None: ...

class GlobalMaxPool(_CalledLikeAbs, _pooling_adaptive.GlobalMaxPool):
    """Takes the greatest element of each channel. The spatial axes stay, with size 1."""

    def __init__(
        self,
    ) -> None: ...

class Greater(_CalledLikeAdd, _elementwise_logic.Greater):
    """Tests `a > b` for each pair of elements, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class GreaterOrEqual(_CalledLikeAdd, _elementwise_logic.GreaterOrEqual):
    """Tests `a >= b` for each pair of elements, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class GridSample(_CalledLikeGridSample, _neural_grid_sampling.GridSample):
    """Samples an image `[batch, channels, *spatial]` at the positions in a grid, by interpolation."""

    def __init__(self, *, mode: str = ..., padding_mode: str = ..., align_corners: bool | int = ...) -> None: ...

class GroupedMatMul(_CalledLikeGroupedMatMul, _onnx_defined.GroupedMatMul):
    """Multiplies each row by the weights of the groups that `group_indices` chooses for it."""

    def __init__(self, *, trans_b: SupportsIndex = ..., transB: int = ...) -> None: ...

class GroupNormalization(_CalledLikeGroupNormalization, _neural_normalization.GroupNormalization):
    """Normalises each group of channels of each sample, then applies a scale and a bias."""

    def __init__(
        self,
        *,
        num_groups: SupportsIndex,
        epsilon: SupportsFloat = ...,
        stash_type: DTypeLike | int = ...,
        per_group: bool | int = ...,
    ) -> None: ...

class GRU(_CalledLikeGRU, _neural_recurrent.GRU):
    """Runs a gated recurrent layer over sequences. The outputs are the hidden state after every step, and the last
    one."""

    def __init__(
        self,
        *,
        hidden_size: SupportsIndex | None = ...,
        direction: str = ...,
        layout: bool | int = ...,
        clip: SupportsFloat | None = ...,
        activations: Iterable[str] = ...,
        activation_alpha: Iterable[SupportsFloat] = ...,
        activation_beta: Iterable[SupportsFloat] = ...,
        linear_before_reset: bool | int = ...,
    ) -> None: ...

class HammingWindow(_CalledLikeBlackmanWindow, _onnx_defined.HammingWindow):
    """Makes a Hamming window of `size` weights, `alpha - beta*cos(angle)` over one period."""

    def __init__(
        self,
        *,
        output_datatype: DTypeLike | int = ...,
        periodic: bool | int = ...,
        alpha: SupportsFloat = ...,
        beta: SupportsFloat = ...,
    ) -> None: ...

class HannWindow(_CalledLikeBlackmanWindow, _onnx_defined.HannWindow):
    """Makes a Hann window of `size` weights."""

    def __init__(self, *, output_datatype: DTypeLike | int = ..., periodic: bool | int = ...) -> None: ...

class Hardmax(_CalledLikeAcos, _numerical_softmax.Hardmax):
    """Gives 1 at the first maximum along `axis`, and 0 elsewhere. It has the same attributes as Softmax."""

    def __init__(self, *, axis: SupportsIndex = ..., flatten: bool | int = ...) -> None: ...

class HardSigmoid(_CalledLikeAbs, _elementwise_activations.HardSigmoid):
    """Computes `alpha*x + beta` for each element, and clips it to [0, 1]."""

    def __init__(self, *, alpha: SupportsFloat = ..., beta: SupportsFloat = ...) -> None: ...

class HardSwish(_CalledLikeAbs, _elementwise_activations.HardSwish):
    """Computes `x * clip(x/6 + 1/2, 0, 1)` for each element."""

    def __init__(
        self,
    ) -> None: ...

class Identity(_CalledLikeAcos, _graph_leaves.Identity):
    """Returns its input unchanged."""

    def __init__(
        self,
    ) -> None: ...

class If(_CalledLikeIf, _control_flow_conditional.If):
    """Runs `then_branch` if a boolean scalar is true and `else_branch` if it is not, and gives that graph's outputs."""

    def __init__(self, *, then_branch: Graph, else_branch: Graph) -> None: ...

class ImageDecoder(_CalledLikeImageDecoder, _onnx_defined.ImageDecoder):
    """Decodes the bytes of an image file into its pixels, `[height, width, channels]`."""

    def __init__(self, *, pixel_format: str = ...) -> None: ...

class InstanceNormalization(_CalledLikeInstanceNormalization, _neural_normalization.InstanceNormalization):
    """Normalises each channel of each sample over its spatial axes, then applies each channel's scale and bias."""

    def __init__(self, *, epsilon: SupportsFloat = ...) -> None: ...

class IsInf(_CalledLikeAbs, _elementwise_logic.IsInf):
    """Tests whether each element is infinite."""

    def __init__(self, *, detect_negative: bool | int = ..., detect_positive: bool | int = ...) -> None: ...

class IsNaN(_CalledLikeAbs, _elementwise_logic.IsNaN):
    """Tests whether each element is NaN."""

    def __init__(
        self,
    ) -> None: ...

class LayerNormalization(_CalledLikeLayerNormalization, _neural_normalization.LayerNormalization):
    """Normalises over all axes from `axis` on, then applies a scale and an optional bias. Further outputs are the
    mean and the inverse of the standard deviation."""

    def __init__(
        self, *, axis: SupportsIndex = ..., epsilon: SupportsFloat = ..., stash_type: DTypeLike | int = ...
    ) -> None: ...

class LeakyRelu(_CalledLikeAbs, _elementwise_activations.LeakyRelu):
    """Multiplies the negative elements by `alpha`, and keeps the others."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class Less(_CalledLikeAdd, _elementwise_logic.Less):
    """Tests `a < b` for each pair of elements, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class LessOrEqual(_CalledLikeAdd, _elementwise_logic.LessOrEqual):
    """Tests `a <= b` for each pair of elements, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class LinearAttention(_CalledLikeLinearAttention, _onnx_defined.LinearAttention):
    """Computes attention as a recurrence over a state of fixed size. The second output is the final state."""

    def __init__(
        self,
        *,
        q_num_heads: SupportsIndex,
        kv_num_heads: SupportsIndex,
        v_num_heads: SupportsIndex = ...,
        chunk_size: SupportsIndex = ...,
        scale: SupportsFloat = ...,
        update_rule: str = ...,
    ) -> None: ...

class Log(_CalledLikeAcos, _elementwise_unary.Log):
    """Computes the natural logarithm of each element."""

    def __init__(
        self,
    ) -> None: ...

class Log1p(_CalledLikeAcos, _elementwise_unary.Log1p):
    """Computes `log(1 + x)` for each element, accurately even where `x` is near 0."""

    def __init__(
        self,
    ) -> None: ...

class LogCumSumExp(_CalledLikeAbs, _onnx_defined.LogCumSumExp):
    """Computes the logarithm of the running sum of exponentials along an axis."""

    def __init__(self, *, axis: SupportsIndex = ...) -> None: ...

class LogSoftmax(_CalledLikeAcos, _numerical_softmax.LogSoftmax):
    """Computes the natural logarithm of Softmax, and has the same attributes."""

    def __init__(self, *, axis: SupportsIndex = ..., flatten: bool | int = ...) -> None: ...

class Loop(_CalledLikeLoop, _control_flow_loops.Loop):
    """Runs `body` up to `limit` times, for as long as a condition holds. The outputs are the final carried values,
    followed by the body's further outputs, each stacked over all trips."""

    def __init__(self, *, body: Graph) -> None: ...

class LpNormalization(_CalledLikeAcos, _neural_normalization.LpNormalization):
    """Divides by the 1-norm or the 2-norm along an axis. Where the norm is 0, so is the result."""

    def __init__(self, *, axis: SupportsIndex = ..., p: SupportsIndex = ...) -> None: ...

class LpPool(_CalledLikeAbs, _pooling_sliding.LpPool):
    """Takes the `p`-norm of each window."""

    @overload
    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        kernel: Iterable[SupportsIndex],
        rounding_type: RoundingType | str = ...,
        p: SupportsFloat = ...,
        pads: Sequence[int] = ...,
        ceil_mode: int = ...,
    ) -> None: ...
    @overload
    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        rounding_type: RoundingType | str = ...,
        p: SupportsFloat = ...,
        kernel_shape: Sequence[int],
        pads: Sequence[int] = ...,
        ceil_mode: int = ...,
    ) -> None: ...

class LRN(_CalledLikeAbs, _neural_normalization.LRN):
    """Applies local response normalisation: it divides each element by `(bias + alpha/size * s) ** beta`, where `s`
    is the sum of the squares over `size` neighbouring channels."""

    def __init__(
        self, *, size: SupportsIndex, alpha: SupportsFloat = ..., beta: SupportsFloat = ..., bias: SupportsFloat = ...
    ) -> None: ...

class LSTM(_CalledLikeLSTM, _neural_recurrent.LSTM):
    """Runs a long short-term memory layer over sequences. The outputs are the hidden state after every step, the
    last hidden state, and the last cell state."""

    def __init__(
        self,
        *,
        hidden_size: SupportsIndex | None = ...,
        direction: str = ...,
        layout: bool | int = ...,
        clip: SupportsFloat | None = ...,
        activations: Iterable[str] = ...,
        activation_alpha: Iterable[SupportsFloat] = ...,
        activation_beta: Iterable[SupportsFloat] = ...,
        input_forget: bool | int = ...,
    ) -> None: ...

class MatMul(_CalledLikeAdd, _numerical_products.MatMul):
    """Multiplies the matrices in the last two axes, and broadcasts the axes before them, as numpy's `matmul` does."""

    def __init__(
        self,
    ) -> None: ...

class MatMulInteger(_CalledLikeMatMulInteger, _neural_quantized_products.MatMulInteger):
    """Multiplies 8-bit matrices as `(a - a_zero) @ (b - b_zero)`, and gives the result in int32."""

    def __init__(
        self,
    ) -> None: ...

class Max(_CalledLikeConcat, _elementwise_arithmetic.Max):
    """Takes the greatest of any number of tensors element by element, with broadcasting."""

    def __init__(self, *, broadcasts: bool | int = ...) -> None: ...

class MaxPool(_CalledLikeMaxPool, _pooling_sliding.MaxPool):
    """Takes the greatest element of each window. With `with_indices`, a second output has the position of each."""

    @overload
    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        kernel: Iterable[SupportsIndex],
        rounding_type: RoundingType | str = ...,
        with_indices: bool | int = ...,
        index_element_type: DTypeLike | int = ...,
        axis: SupportsIndex = ...,
        column_major: bool | int = ...,
        pads: Sequence[int] = ...,
        ceil_mode: int = ...,
        storage_order: int = ...,
    ) -> None: ...
    @overload
    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        rounding_type: RoundingType | str = ...,
        with_indices: bool | int = ...,
        index_element_type: DTypeLike | int = ...,
        axis: SupportsIndex = ...,
        column_major: bool | int = ...,
        kernel_shape: Sequence[int],
        pads: Sequence[int] = ...,
        ceil_mode: int = ...,
        storage_order: int = ...,
    ) -> None: ...

class MaxRoiPool(_CalledLikeMaxRoiPool, _onnx_defined.MaxRoiPool):
    """Max-pools each region of interest in an image to `pooled_shape`."""

    def __init__(self, *, pooled_shape: Iterable[SupportsIndex], spatial_scale: SupportsFloat = ...) -> None: ...

class MaxUnpool(_CalledLikeMaxUnpool, _pooling_unpool.MaxUnpool):
    """Puts each element of `x` at its index in a tensor of zeros, which undoes a MaxPool as far as that is possible."""

    @overload
    def __init__(
        self,
        *,
        kernel: Iterable[SupportsIndex],
        strides: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        axis: SupportsIndex = ...,
        pads: Sequence[int] = ...,
    ) -> None: ...
    @overload
    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        axis: SupportsIndex = ...,
        kernel_shape: Sequence[int],
        pads: Sequence[int] = ...,
    ) -> None: ...

class Mean(_CalledLikeConcat, _elementwise_arithmetic.Mean):
    """Averages any number of tensors element by element, with broadcasting."""

    def __init__(self, *, broadcasts: bool | int = ...) -> None: ...

class MeanVarianceNormalization(_CalledLikeAbs, _neural_normalization.MeanVarianceNormalization):
    """Normalises to zero mean and unit variance over `axes`, or over all axes if that is empty."""

    def __init__(self, *, axes: Iterable[SupportsIndex] = ..., epsilon: SupportsFloat = ...) -> None: ...

class MelWeightMatrix(_CalledLikeMelWeightMatrix, _onnx_defined.MelWeightMatrix):
    """Makes the matrix that maps a linear spectrum to the mel scale, `[dft_length//2 + 1, num_mel_bins]`."""

    def __init__(self, *, output_datatype: DTypeLike | int = ...) -> None: ...

class Min(_CalledLikeConcat, _elementwise_arithmetic.Min):
    """Takes the least of any number of tensors element by element, with broadcasting."""

    def __init__(self, *, broadcasts: bool | int = ...) -> None: ...

class Mish(_CalledLikeAbs, _onnx_defined.Mish):
    """Computes `x * tanh(softplus(x))` for each element."""

    def __init__(
        self,
    ) -> None: ...

class Mod(_CalledLikeAdd, _elementwise_arithmetic.Mod):
    """Computes the remainder of `a / b`, with broadcasting. It has the sign of `b`, or with `fmod` that of `a`."""

    def __init__(self, *, fmod: bool | int = ...) -> None: ...

class Mul(_CalledLikeAdd, _elementwise_arithmetic.Mul):
    """Computes `a * b`, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class Multinomial(_CalledLikeAcos, _tensors_random.Multinomial):
    """Draws `sample_size` class indices for each row of a `[batch, classes]` matrix of log-probabilities."""

    def __init__(
        self, *, seed: SupportsFloat | None = ..., dtype: DTypeLike | int | None = ..., sample_size: SupportsIndex = ...
    ) -> None: ...

class Neg(_CalledLikeAbs, _elementwise_unary.Neg):
    """Negates each element."""

    def __init__(
        self,
    ) -> None: ...

class NegativeLogLikelihoodLoss(_CalledLikeNegativeLogLikelihoodLoss, _onnx_defined.NegativeLogLikelihoodLoss):
    """Computes the loss `-x[target]` from log-probabilities, with an optional weight for each class."""

    def __init__(self, *, ignore_index: SupportsIndex | None = ..., reduction: str = ...) -> None: ...

class NonMaxSuppression(_CalledLikeNonMaxSuppression, _tensors_selection.NonMaxSuppression):
    """Picks boxes in the order of their scores, and skips those that overlap a picked one too much. It gives a row
    of `[batch, class, box]` indices for each pick."""

    def __init__(self, *, center_point_box: bool | int = ...) -> None: ...

class NonZero(_CalledLikeAbs, _tensors_selection.NonZero):
    """Gives the coordinates of the elements that are not zero, as int64 of shape `[rank, count]`."""

    def __init__(
        self,
    ) -> None: ...

class Not(_CalledLikeAbs, _elementwise_logic.Not):
    """Inverts each element of a boolean tensor."""

    def __init__(
        self,
    ) -> None: ...

class OneHot(_CalledLikeOneHot, _tensors_creation.OneHot):
    """Turns each index into a vector of length `depth` along a new axis, which holds `values[1]` at that index and
    `values[0]` elsewhere."""

    def __init__(self, *, axis: SupportsIndex = ...) -> None: ...

class Opaque(_CalledLikeOpaque, _foreign.Opaque):
    """Stands for an op that opgraph does not know. Its outputs have the types that the file declares, if any."""

    def __init__(self, *, op_type: str, op_domain: str = ..., payload: object = ..., graphs: object = ...) -> None: ...

class Optional(_CalledLikeOptional, _control_flow_sequences.Optional):
    """Wraps its input in an optional. Without an input, it gives an empty optional of the given `type`."""

    def __init__(self, *, type: object = ...) -> None: ...

class OptionalGetElement(_CalledLikeAcos, _control_flow_sequences.OptionalGetElement):
    """Gives the value in an optional, which must not be empty. A plain tensor or sequence is passed through."""

    def __init__(
        self,
    ) -> None: ...

class OptionalHasElement(_CalledLikeOptional, _control_flow_sequences.OptionalHasElement):
    """Tells whether an optional holds a value. The answer is True for a plain tensor or sequence, and False if the
    input is left out."""

    def __init__(
        self,
    ) -> None: ...

class Or(_CalledLikeAdd, _elementwise_logic.Or):
    """Computes the logical *or* of two boolean tensors, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class Pack(_CalledLikeAbs, _onnx_defined.Pack):
    """Packs small integer codes into words along an axis."""

    def __init__(
        self,
        *,
        axis: SupportsIndex = ...,
        bits: SupportsIndex | None = ...,
        group_size: SupportsIndex | None = ...,
        radix: SupportsIndex | None = ...,
        output_type: DTypeLike | int = ...,
    ) -> None: ...

class Pad(_CalledLikePad, _tensors_padding.Pad):
    """Adds elements before and after each axis, or removes them where an amount is negative. `pads` lists the
    amounts before all the axes, and then those after them."""

    def __init__(self, *, mode: str = ...) -> None: ...

class Parameter(_CalledLikeConstant, _graph_leaves.Parameter):
    """An input of a graph. With a `default` it is an initializer that a caller may override."""

    def __init__(self, *, type: object, default: Tensor | ArrayLike | None = ...) -> None: ...

class Pow(_CalledLikeBitShift, _elementwise_arithmetic.Pow):
    """Computes `a ** b`, with broadcasting. The result has the element type of `a`, and `b` may have another."""

    def __init__(
        self,
    ) -> None: ...

class PRelu(_CalledLikePRelu, _elementwise_activations.PRelu):
    """Multiplies the negative elements of `x` by `slope`, which is broadcast against it, and keeps the others."""

    def __init__(
        self,
    ) -> None: ...

class QLinearConv(_CalledLikeQLinearConv, _neural_quantized_products.QLinearConv):
    """Convolves quantised tensors, and quantises the result. The inputs are each operand with its scale and zero
    point, then the scale and zero point of the output, and an optional int32 bias."""

    def __init__(
        self,
        *,
        strides: Iterable[SupportsIndex] = ...,
        dilations: Iterable[SupportsIndex] = ...,
        pads_begin: Iterable[SupportsIndex] = ...,
        pads_end: Iterable[SupportsIndex] = ...,
        auto_pad: PadType | str = ...,
        kernel: Iterable[SupportsIndex] = ...,
        group: SupportsIndex = ...,
        kernel_shape: Sequence[int] = ...,
        pads: Sequence[int] = ...,
    ) -> None: ...

class QLinearMatMul(_CalledLikeQLinearMatMul, _neural_quantized_products.QLinearMatMul):
    """Multiplies two quantised matrices, and quantises the result. The inputs are each operand with its scale and
    zero point, then the scale and zero point of the output."""

    def __init__(
        self,
    ) -> None: ...

class QuantizeLinear(_CalledLikeQuantizeLinear, _neural_quantization.QuantizeLinear):
    """Quantises as `round(x / scale) + zero_point`, saturated to the range of the output's element type."""

    def __init__(
        self,
        *,
        axis: SupportsIndex = ...,
        block_size: SupportsIndex = ...,
        output_dtype: DTypeLike | int | None = ...,
        saturate: bool | int = ...,
        precision: DTypeLike | int | None = ...,
        float32_division: bool | int = ...,
    ) -> None: ...

class RandomNormal(_CalledLikeConstant, _tensors_random.RandomNormal):
    """Draws a tensor of the given `shape` from a normal distribution, whose standard deviation is `scale`."""

    def __init__(
        self,
        *,
        seed: SupportsFloat | None = ...,
        dtype: DTypeLike | int | None = ...,
        mean: SupportsFloat = ...,
        scale: SupportsFloat = ...,
        shape: Iterable[SupportsIndex],
    ) -> None: ...

class RandomNormalLike(_CalledLikeAcos, _tensors_random.RandomNormalLike):
    """Draws a tensor of the input's shape from a normal distribution, whose standard deviation is `scale`."""

    def __init__(
        self,
        *,
        seed: SupportsFloat | None = ...,
        dtype: DTypeLike | int | None = ...,
        mean: SupportsFloat = ...,
        scale: SupportsFloat = ...,
    ) -> None: ...

class RandomUniform(_CalledLikeConstant, _tensors_random.RandomUniform):
    """Draws a tensor of the given `shape` from the uniform distribution between `low` and `high`."""

    def __init__(
        self,
        *,
        seed: SupportsFloat | None = ...,
        dtype: DTypeLike | int | None = ...,
        low: SupportsFloat = ...,
        high: SupportsFloat = ...,
        shape: Iterable[SupportsIndex],
    ) -> None: ...

class RandomUniformLike(_CalledLikeAcos, _tensors_random.RandomUniformLike):
    """Draws a tensor of the input's shape from the uniform distribution between `low` and `high`."""

    def __init__(
        self,
        *,
        seed: SupportsFloat | None = ...,
        dtype: DTypeLike | int | None = ...,
        low: SupportsFloat = ...,
        high: SupportsFloat = ...,
    ) -> None: ...

class Range(_CalledLikeRange, _tensors_creation.Range):
    """Makes the vector of the numbers from `start` up to, but not including, `limit`, in steps of `delta`."""

    def __init__(self, *, stash_type: DTypeLike | int = ...) -> None: ...

class Reciprocal(_CalledLikeAbs, _elementwise_unary.Reciprocal):
    """Computes `1/x` for each element."""

    def __init__(
        self,
    ) -> None: ...

class ReduceL1(_CalledLikeReduceL1, _numerical_reductions.ReduceL1):
    """Sums the absolute values of the elements along the given axes, or by default along all."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceL2(_CalledLikeReduceL1, _numerical_reductions.ReduceL2):
    """Computes the Euclidean norm `sqrt(sum(x*x))` along the given axes, or by default along all."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceLogSum(_CalledLikeReduceL1, _numerical_reductions.ReduceLogSum):
    """Computes `log(sum(x))` along the given axes, or by default along all."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceLogSumExp(_CalledLikeReduceL1, _numerical_reductions.ReduceLogSumExp):
    """Computes `log(sum(e**x))` along the given axes, or by default along all."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceMax(_CalledLikeReduceL1, _numerical_reductions.ReduceMax):
    """Takes the greatest element along the given axes, or by default along all."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceMean(_CalledLikeReduceL1, _numerical_reductions.ReduceMean):
    """Averages the elements along the given axes, or by default along all. The mean of no elements is 0, as in ONNX
    Runtime."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceMin(_CalledLikeReduceL1, _numerical_reductions.ReduceMin):
    """Takes the least element along the given axes, or by default along all."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceProd(_CalledLikeReduceL1, _numerical_reductions.ReduceProd):
    """Multiplies the elements along the given axes, or by default along all."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceSum(_CalledLikeReduceL1, _numerical_reductions.ReduceSum):
    """Sums the elements along the given axes, or by default along all."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceSumSquare(_CalledLikeReduceL1, _numerical_reductions.ReduceSumSquare):
    """Sums the squares of the elements along the given axes, or by default along all."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class RegexFullMatch(_CalledLikeAbs, _strings.RegexFullMatch):
    """Tells whether each string as a whole matches `pattern`, a regular expression in the syntax of RE2."""

    def __init__(self, *, pattern: str | None = ...) -> None: ...

class Relu(_CalledLikeAbs, _elementwise_activations.Relu):
    """Computes `max(x, 0)` for each element."""

    def __init__(
        self,
    ) -> None: ...

class Reshape(_CalledLikeReshape, _tensors_reshaping.Reshape):
    """Gives the elements a new shape. In `shape`, one entry may be -1, which stands for the size that is left, and a
    0 copies the input's size on that axis unless `allowzero` is set."""

    def __init__(self, *, allowzero: bool | int = ...) -> None: ...

class Resize(_CalledLikeResize, _neural_resize.Resize):
    """Resizes a tensor by `scales` or to `sizes`, taking the nearest element or interpolating between neighbours."""

    def __init__(
        self,
        *,
        mode: str = ...,
        coordinate_transformation_mode: str = ...,
        nearest_mode: str = ...,
        cubic_coeff_a: SupportsFloat = ...,
        exclude_outside: bool | int = ...,
        extrapolation_value: SupportsFloat = ...,
        antialias: bool | int = ...,
        axes: Iterable[SupportsIndex] | None = ...,
        keep_aspect_ratio_policy: str = ...,
    ) -> None: ...

class ReverseSequence(_CalledLikeReverseSequence, _tensors_rearranging.ReverseSequence):
    """Reverses the first `lengths[b]` steps along `time_axis`, for each entry `b` along `batch_axis`. Later steps
    stay where they are."""

    def __init__(self, *, batch_axis: SupportsIndex = ..., time_axis: SupportsIndex = ...) -> None: ...

class RMSNormalization(_CalledLikeRMSNormalization, _neural_normalization.RMSNormalization):
    """Divides by the root mean square over all axes from `axis` on, then multiplies by a scale."""

    def __init__(
        self, *, axis: SupportsIndex = ..., epsilon: SupportsFloat = ..., stash_type: DTypeLike | int = ...
    ) -> None: ...

class RNN(_CalledLikeGRU, _neural_recurrent.RNN):
    """Runs a plain recurrent layer, `h = tanh(x @ w.T + h @ r.T + bias)`, over sequences. The outputs are the hidden
    state after every step, and the last one."""

    def __init__(
        self,
        *,
        hidden_size: SupportsIndex | None = ...,
        direction: str = ...,
        layout: bool | int = ...,
        clip: SupportsFloat | None = ...,
        activations: Iterable[str] = ...,
        activation_alpha: Iterable[SupportsFloat] = ...,
        activation_beta: Iterable[SupportsFloat] = ...,
    ) -> None: ...

class RoiAlign(_CalledLikeRoiAlign, _neural_grid_sampling.RoiAlign):
    """Pools each region of interest in an image to a fixed size. A region is divided into bins, and each bin gives
    the mean or the maximum of its bilinear samples."""

    def __init__(
        self,
        *,
        output_height: SupportsIndex = ...,
        output_width: SupportsIndex = ...,
        sampling_ratio: SupportsIndex = ...,
        spatial_scale: SupportsFloat = ...,
        mode: str = ...,
        coordinate_transformation_mode: str = ...,
    ) -> None: ...

class RotaryEmbedding(_CalledLikeRotaryEmbedding, _neural_attention.RotaryEmbedding):
    """Rotates pairs of each head's features by angles that depend on the position in the sequence."""

    def __init__(
        self,
        *,
        interleaved: bool | int = ...,
        num_heads: SupportsIndex | None = ...,
        rotary_embedding_dim: SupportsIndex = ...,
    ) -> None: ...

class Round(_CalledLikeAbs, _elementwise_unary.Round):
    """Rounds each element to the nearest whole number. Halves go to the even one."""

    def __init__(
        self,
    ) -> None: ...

class Scan(_CalledLikeOpaque, _control_flow_scan.Scan):
    """Runs `body` once for each slice of the scanned inputs, carrying states from one run to the next. The outputs
    are the final states, followed by the body's further outputs, each stacked over all runs."""

    def __init__(
        self,
        *,
        body: Graph,
        num_scan_inputs: SupportsIndex,
        scan_input_axes: Iterable[SupportsIndex] = ...,
        scan_input_directions: Iterable[SupportsIndex] = ...,
        scan_output_axes: Iterable[SupportsIndex] = ...,
        scan_output_directions: Iterable[SupportsIndex] = ...,
    ) -> None: ...

class ScatterElements(_CalledLikeScatterElements, _tensors_indexing.ScatterElements):
    """Gives a copy of `x` in which `updates` are written to the elements that GatherElements would read."""

    def __init__(self, *, reduction: str = ..., axis: SupportsIndex = ...) -> None: ...

class ScatterND(_CalledLikeScatterElements, _tensors_indexing.ScatterND):
    """Gives a copy of `x` in which `updates` are written to the slices that GatherND would read."""

    def __init__(self, *, reduction: str = ...) -> None: ...

class Selu(_CalledLikeAbs, _elementwise_activations.Selu):
    """Computes `gamma*alpha*(e**x - 1)` for the negative elements, and `gamma*x` for the others."""

    def __init__(self, *, alpha: SupportsFloat = ..., gamma: SupportsFloat = ...) -> None: ...

class SequenceAt(_CalledLikeSequenceAt, _control_flow_sequences.SequenceAt):
    """Gives the item of a sequence at `position`, which counts from the end if it is negative."""

    def __init__(
        self,
    ) -> None: ...

class SequenceConstruct(_CalledLikeConcat, _control_flow_sequences.SequenceConstruct):
    """Makes a sequence of its inputs, which have one element type but may differ in shape."""

    def __init__(
        self,
    ) -> None: ...

class SequenceEmpty(_CalledLikeConstant, _control_flow_sequences.SequenceEmpty):
    """Makes an empty sequence for tensors of the element type `dtype`."""

    def __init__(self, *, dtype: DTypeLike | int = ...) -> None: ...

class SequenceErase(_CalledLikeSequenceErase, _control_flow_sequences.SequenceErase):
    """Gives a sequence without the item at `position`, which by default is the last."""

    def __init__(
        self,
    ) -> None: ...

class SequenceInsert(_CalledLikeSequenceInsert, _control_flow_sequences.SequenceInsert):
    """Gives a sequence with one more item, at `position` or by default at the end."""

    def __init__(
        self,
    ) -> None: ...

class SequenceLength(_CalledLikeConcatFromSequence, _control_flow_sequences.SequenceLength):
    """Gives the number of items in a sequence, as an int64 scalar."""

    def __init__(
        self,
    ) -> None: ...

class SequenceMap(_CalledLikeSequenceMap, _control_flow_sequences.SequenceMap):
    """Runs `body` on each item of a sequence, and collects each of its outputs in a sequence."""

    def __init__(self, *, body: Graph) -> None: ...

class Shape(_CalledLikeArgMax, _tensors_shapes.Shape):
    """Gives the sizes of the input's axes from `start` up to `end`, as a vector of int64. By default it gives all."""

    def __init__(self, *, start: SupportsIndex = ..., end: SupportsIndex | None = ...) -> None: ...

class Shrink(_CalledLikeAcos, _elementwise_activations.Shrink):
    """Sets the elements from `-lambd` to `lambd` to 0, and moves the others toward 0 by `bias`."""

    def __init__(self, *, bias: SupportsFloat = ..., lambd: SupportsFloat = ...) -> None: ...

class Sigmoid(_CalledLikeAbs, _elementwise_activations.Sigmoid):
    """Computes the logistic function `1/(1 + e**-x)` for each element."""

    def __init__(
        self,
    ) -> None: ...

class Sign(_CalledLikeAcos, _elementwise_unary.Sign):
    """Gives -1 for each negative element, 1 for each positive one, and 0 for zero."""

    def __init__(
        self,
    ) -> None: ...

class Sin(_CalledLikeAcos, _elementwise_unary.Sin):
    """Computes the sine of each element, an angle in radians."""

    def __init__(
        self,
    ) -> None: ...

class Sinh(_CalledLikeAcos, _elementwise_unary.Sinh):
    """Computes the hyperbolic sine of each element."""

    def __init__(
        self,
    ) -> None: ...

class Size(_CalledLikeArgMax, _tensors_shapes.Size):
    """Gives the number of elements in the input, as an int64 scalar."""

    def __init__(
        self,
    ) -> None: ...

class Slice(_CalledLikeSlice, _tensors_slicing.Slice):
    """Takes `x[start:end:step]` on each of the given axes, much as in Python."""

    def __init__(
        self,
    ) -> None: ...

class Softmax(_CalledLikeAcos, _numerical_softmax.Softmax):
    """Computes `e**x`, scaled so that the results sum to 1 along `axis`. With `flatten`, as in ONNX before opset 13,
    they sum to 1 over all the axes from `axis` on."""

    def __init__(self, *, axis: SupportsIndex = ..., flatten: bool | int = ...) -> None: ...

class SoftmaxCrossEntropyLoss(_CalledLikeSoftmaxCrossEntropyLoss, _onnx_defined.SoftmaxCrossEntropyLoss):
    """Computes the cross entropy of scores against the target classes. The second output has the log-probabilities."""

    def __init__(self, *, ignore_index: SupportsIndex | None = ..., reduction: str = ...) -> None: ...

class Softplus(_CalledLikeAbs, _elementwise_activations.Softplus):
    """Computes `log(1 + e**x)` for each element."""

    def __init__(
        self,
    ) -> None: ...

class Softsign(_CalledLikeAcos, _elementwise_activations.Softsign):
    """Computes `x/(1 + abs(x))` for each element."""

    def __init__(
        self,
    ) -> None: ...

class SpaceToDepth(_CalledLikeAcos, _tensors_rearranging.SpaceToDepth):
    """Moves square blocks of pixels into channels: with `b` as `blocksize`, `[N, C, H*b, W*b]` becomes `[N, C*b*b,
    H, W]`."""

    def __init__(self, *, blocksize: SupportsIndex, mode: str = ...) -> None: ...

class Split(_CalledLikeSplit, _tensors_slicing.Split):
    """Cuts a tensor along `axis` into parts of the sizes that `split` lists, or else into `num_outputs` equal parts,
    of which the last may be smaller."""

    def __init__(
        self, *, axis: SupportsIndex = ..., num_outputs: SupportsIndex | None = ..., even: bool | int = ...
    ) -> None: ...

class SplitToSequence(_CalledLikeSplitToSequence, _control_flow_sequences.SplitToSequence):
    """Cuts a tensor along an axis into a sequence of parts."""

    def __init__(self, *, axis: SupportsIndex = ..., keepdims: bool | int = ...) -> None: ...

class Sqrt(_CalledLikeAbs, _elementwise_unary.Sqrt):
    """Computes the square root of each element."""

    def __init__(
        self,
    ) -> None: ...

class Squeeze(_CalledLikeReduceL1, _tensors_reshaping.Squeeze):
    """Removes the given axes, which must have size 1. Without `axes`, it removes every axis of size 1."""

    def __init__(
        self,
    ) -> None: ...

class STFT(_CalledLikeSTFT, _numerical_fourier.STFT):
    """Computes the short-time Fourier transform: a signal of shape `[batch, samples, 1 or 2]` is cut into frames,
    and their spectra are given as `[batch, frames, frequencies, 2]`."""

    def __init__(self, *, onesided: bool | int = ...) -> None: ...

class StringConcat(_CalledLikeBitShift, _strings.StringConcat):
    """Joins the strings of two tensors pairwise, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class StringNormalizer(_CalledLikeAbs, _strings.StringNormalizer):
    """Drops the stop words from a tensor of strings, `[C]` or `[1, C]`, and changes the case of the rest."""

    def __init__(
        self,
        *,
        case_change_action: str = ...,
        is_case_sensitive: bool | int = ...,
        locale: str | None = ...,
        stopwords: Iterable[str] | None = ...,
    ) -> None: ...

class StringSplit(_CalledLikeStringSplit, _strings.StringSplit):
    """Splits each string at a delimiter. The outputs are the parts, along a new last axis that is padded with empty
    strings, and the number of parts of each string."""

    def __init__(self, *, delimiter: str | None = ..., maxsplit: SupportsIndex | None = ...) -> None: ...

class Sub(_CalledLikeAdd, _elementwise_arithmetic.Sub):
    """Computes `a - b`, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class Sum(_CalledLikeConcat, _elementwise_arithmetic.Sum):
    """Adds any number of tensors element by element, with broadcasting."""

    def __init__(self, *, broadcasts: bool | int = ...) -> None: ...

class SwiGLU(_CalledLikeAdd, _onnx_defined.SwiGLU):
    """Computes the gated linear unit `swish(a) * b`."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class Swish(_CalledLikeAbs, _onnx_defined.Swish):
    """Computes `x * sigmoid(alpha*x)` for each element."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class Tan(_CalledLikeAcos, _elementwise_unary.Tan):
    """Computes the tangent of each element, an angle in radians."""

    def __init__(
        self,
    ) -> None: ...

class Tanh(_CalledLikeAcos, _elementwise_unary.Tanh):
    """Computes the hyperbolic tangent of each element."""

    def __init__(
        self,
    ) -> None: ...

class TensorScatter(_CalledLikeTensorScatter, _tensors_indexing.TensorScatter):
    """Gives a copy of `cache` in which `update` is written along `axis`, at a separate offset for each batch entry."""

    def __init__(self, *, axis: SupportsIndex = ..., mode: str = ...) -> None: ...

class TfIdfVectorizer(_CalledLikeAbs, _strings.TfIdfVectorizer):
    """Counts the n-grams of a fixed pool in each row of tokens, and optionally weights the counts."""

    def __init__(
        self,
        *,
        mode: str,
        min_gram_length: SupportsIndex,
        max_gram_length: SupportsIndex,
        max_skip_count: SupportsIndex,
        ngram_counts: Iterable[SupportsIndex],
        ngram_indexes: Iterable[SupportsIndex],
        pool_int64s: Iterable[SupportsIndex] | None = ...,
        pool_strings: Iterable[str] | None = ...,
        weights: Iterable[SupportsFloat] | None = ...,
    ) -> None: ...

class ThresholdedRelu(_CalledLikeAbs, _elementwise_activations.ThresholdedRelu):
    """Keeps the elements that are greater than `alpha`, and sets the others to 0."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class Tile(_CalledLikeTile, _tensors_rearranging.Tile):
    """Repeats the whole tensor `repeats[i]` times along each axis `i`."""

    def __init__(
        self,
    ) -> None: ...

class TopK(_CalledLikeTopK, _tensors_selection.TopK):
    """Gives the `k` greatest or least elements along `axis`, and their indices. Of equal elements, the first wins."""

    def __init__(self, *, axis: SupportsIndex = ..., largest: bool | int = ..., sorted: bool | int = ...) -> None: ...

class Transpose(_CalledLikeArgMax, _tensors_rearranging.Transpose):
    """Permutes the axes, so that axis `i` of the output is axis `perm[i]` of the input. By default it reverses them."""

    def __init__(self, *, perm: Iterable[SupportsIndex] | None = ...) -> None: ...

class Trilu(_CalledLikeTrilu, _tensors_padding.Trilu):
    """Keeps the upper or the lower triangle of each matrix in the last two axes, and sets the other elements to 0."""

    def __init__(self, *, upper: bool | int = ...) -> None: ...

class Unique(_CalledLikeMaxPool, _tensors_selection.Unique):
    """Finds the distinct elements of a tensor, or its distinct slices along `axis`. Further outputs give where each
    first occurs, which of them each one of the input equals, and how often each occurs."""

    def __init__(self, *, axis: SupportsIndex | None = ..., sorted: bool | int = ...) -> None: ...

class Unpack(_CalledLikeUnpack, _onnx_defined.Unpack):
    """Unpacks `count` small integer codes from words along an axis."""

    def __init__(
        self,
        *,
        axis: SupportsIndex = ...,
        bits: SupportsIndex | None = ...,
        group_size: SupportsIndex | None = ...,
        radix: SupportsIndex | None = ...,
    ) -> None: ...

class Unsqueeze(_CalledLikeUnsqueeze, _tensors_reshaping.Unsqueeze):
    """Inserts axes of size 1. `axes` gives their positions in the output."""

    def __init__(
        self,
    ) -> None: ...

class Upsample(_CalledLikeUpsample, _neural_resize.Upsample):
    """Enlarges a tensor by `scales`, as ONNX's deprecated op does. Output `i` lies at `i / scale` in the input,
    which `"nearest"` mode rounds down."""

    def __init__(self, *, mode: str = ...) -> None: ...

class Where(_CalledLikeWhere, _elementwise_logic.Where):
    """Takes each element from `a` where the condition is true, and from `b` elsewhere. All three inputs broadcast."""

    def __init__(
        self,
    ) -> None: ...

class Xor(_CalledLikeAdd, _elementwise_logic.Xor):
    """Computes the exclusive *or* of two boolean tensors, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

AveragePool = AvgPool
Scatter = ScatterElements
