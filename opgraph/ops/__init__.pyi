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
    random as _tensors_random,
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
    def __call__(self, x: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...

class _CalledLikeAdaptiveMaxPool:
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: Literal[1] | None = ...) -> Value: ...
    @overload
    def __call__(self, x: Operand, *, name: str = ..., outputs: int) -> tuple[Value, ...]: ...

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
    """Absolute value."""

    def __init__(
        self,
    ) -> None: ...

class Acos(_CalledLikeAcos, _elementwise_unary.Acos):
    """Inverse cosine."""

    def __init__(
        self,
    ) -> None: ...

class Acosh(_CalledLikeAcos, _elementwise_unary.Acosh):
    """Inverse hyperbolic cosine."""

    def __init__(
        self,
    ) -> None: ...

class AdaptiveAvgPool(_CalledLikeAdaptiveAvgPool, _pooling_adaptive.AdaptiveAvgPool):
    """The mean of each of `output_size` bins."""

    def __init__(self, *, output_size: Iterable[SupportsIndex]) -> None: ...

class AdaptiveMaxPool(_CalledLikeAdaptiveMaxPool, _pooling_adaptive.AdaptiveMaxPool):
    """The greatest element of each of `output_size` bins and, `with_indices`, its position in the channel."""

    def __init__(
        self,
        *,
        output_size: Iterable[SupportsIndex],
        with_indices: bool | int = ...,
        index_element_type: DTypeLike | int = ...,
    ) -> None: ...

class Add(_CalledLikeAdd, _elementwise_arithmetic.Add):
    """`a + b`."""

    def __init__(
        self,
    ) -> None: ...

class AffineGrid(_CalledLikeAffineGrid, _neural_grid_sampling.AffineGrid):
    """The grid for GridSample that applies affine maps to an image of shape `size`."""

    def __init__(self, *, align_corners: bool | int = ...) -> None: ...

class And(_CalledLikeAdd, _elementwise_logic.And):
    """Logical and."""

    def __init__(
        self,
    ) -> None: ...

class ArgMax(_CalledLikeArgMax, _numerical_reductions.ArgMax):
    """Positions of maxima."""

    def __init__(
        self, *, axis: SupportsIndex = ..., keepdims: bool | int = ..., select_last_index: bool | int = ...
    ) -> None: ...

class ArgMin(_CalledLikeArgMax, _numerical_reductions.ArgMin):
    """Positions of minima."""

    def __init__(
        self, *, axis: SupportsIndex = ..., keepdims: bool | int = ..., select_last_index: bool | int = ...
    ) -> None: ...

class Asin(_CalledLikeAcos, _elementwise_unary.Asin):
    """Inverse sine."""

    def __init__(
        self,
    ) -> None: ...

class Asinh(_CalledLikeAcos, _elementwise_unary.Asinh):
    """Inverse hyperbolic sine."""

    def __init__(
        self,
    ) -> None: ...

class Atan(_CalledLikeAcos, _elementwise_unary.Atan):
    """Inverse tangent."""

    def __init__(
        self,
    ) -> None: ...

class Atanh(_CalledLikeAcos, _elementwise_unary.Atanh):
    """Inverse hyperbolic tangent."""

    def __init__(
        self,
    ) -> None: ...

class Attention(_CalledLikeAttention, _neural_attention.Attention):
    """Scaled dot-product attention. Also gives the keys and values after the past ones, and the scores."""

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
    """The mean of each window. Unless `exclude_pad`, pads count as zeros."""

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
    """Normalises each channel by given statistics; in `training_mode`, by the batch's own, and updates them."""

    def __init__(
        self, *, epsilon: SupportsFloat = ..., momentum: SupportsFloat = ..., training_mode: bool | int = ...
    ) -> None: ...

class Bernoulli(_CalledLikeAcos, _onnx_defined.Bernoulli):
    """1 where a uniform sample exceeds the element, otherwise 0, as in ONNX's function body and in ONNX Runtime."""

    def __init__(self, *, dtype: DTypeLike | int | None = ..., seed: SupportsFloat | None = ...) -> None: ...

class BitCast(_CalledLikeAcos, _elementwise_casts.BitCast):
    """Reads the same bits as another element type of equal width."""

    def __init__(self, *, to: DTypeLike | int) -> None: ...

class BitShift(_CalledLikeBitShift, _elementwise_logic.BitShift):
    """`a << b` or `a >> b`, as `direction` is `"LEFT"` or `"RIGHT"`."""

    def __init__(self, *, direction: str) -> None: ...

class BitwiseAnd(_CalledLikeAdd, _elementwise_logic.BitwiseAnd):
    """`a & b`."""

    def __init__(
        self,
    ) -> None: ...

class BitwiseNot(_CalledLikeAbs, _elementwise_logic.BitwiseNot):
    """`~x`."""

    def __init__(
        self,
    ) -> None: ...

class BitwiseOr(_CalledLikeAdd, _elementwise_logic.BitwiseOr):
    """`a | b`."""

    def __init__(
        self,
    ) -> None: ...

class BitwiseXor(_CalledLikeAdd, _elementwise_logic.BitwiseXor):
    """`a ^ b`."""

    def __init__(
        self,
    ) -> None: ...

class BlackmanWindow(_CalledLikeBlackmanWindow, _onnx_defined.BlackmanWindow):
    """A Blackman window of some length."""

    def __init__(self, *, output_datatype: DTypeLike | int = ..., periodic: bool | int = ...) -> None: ...

class Cast(_CalledLikeAcos, _elementwise_casts.Cast):
    """Converts to the element type `to`."""

    def __init__(self, *, saturate: bool | int = ..., round_mode: str = ..., to: DTypeLike | int) -> None: ...

class CastLike(_CalledLikeCastLike, _elementwise_casts.CastLike):
    """Converts to the element type of a second tensor."""

    def __init__(self, *, saturate: bool | int = ..., round_mode: str = ...) -> None: ...

class CausalConvWithState(_CalledLikeCausalConvWithState, _onnx_defined.CausalConvWithState):
    """A depthwise 1-D convolution over the past only, and the state for its next call."""

    def __init__(self, *, activation: str = ..., dilation: SupportsIndex = ...) -> None: ...

class Ceil(_CalledLikeAbs, _elementwise_unary.Ceil):
    """Rounds up."""

    def __init__(
        self,
    ) -> None: ...

class Celu(_CalledLikeAbs, _onnx_defined.Celu):
    """`alpha*(e**(x/alpha) - 1)` below zero, `x` above."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class CenterCropPad(_CalledLikeCenterCropPad, _onnx_defined.CenterCropPad):
    """Crops or pads about the centre, to a shape."""

    def __init__(self, *, axes: Iterable[SupportsIndex] | None = ...) -> None: ...

class Clip(_CalledLikeClip, _elementwise_arithmetic.Clip):
    """`min(max(x, low), high)`. A bound that is left out is the least or greatest finite number of the element type."""

    def __init__(self, *, float32_defaults: bool | int = ...) -> None: ...

class Col2Im(_CalledLikeCol2Im, _neural_convolution.Col2Im):
    """Adds up the columns of `[batch, channels*block, positions]` as overlapping blocks of an image."""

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
    """The slices along `axis`, or the flat elements, for which a condition is true."""

    def __init__(self, *, axis: SupportsIndex | None = ...) -> None: ...

class Concat(_CalledLikeConcat, _tensors_slicing.Concat):
    """Joins tensors along an axis."""

    def __init__(self, *, axis: SupportsIndex) -> None: ...

class ConcatFromSequence(_CalledLikeConcatFromSequence, _control_flow_sequences.ConcatFromSequence):
    """Joins the items along an axis or, with `new_axis`, stacks them."""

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
    """A tensor filled with one value; by default, float32 zero."""

    def __init__(self, *, value: Tensor | ArrayLike | None = ...) -> None: ...

class Conv(_CalledLikeConv, _neural_convolution.Conv):
    """Convolves `[batch, channels, *spatial]` with weights `[filters, channels/group, *kernel]`."""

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
    """The int32 convolution of 8-bit tensors, less their zero points."""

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
    """The transpose of Conv, with weights `[channels, filters/group, *kernel]`."""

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
    """Cosine."""

    def __init__(
        self,
    ) -> None: ...

class Cosh(_CalledLikeAcos, _elementwise_unary.Cosh):
    """Hyperbolic cosine."""

    def __init__(
        self,
    ) -> None: ...

class CumProd(_CalledLikeCumProd, _numerical_reductions.CumProd):
    """Running products."""

    def __init__(self, *, exclusive: bool | int = ..., reverse: bool | int = ...) -> None: ...

class CumSum(_CalledLikeCumProd, _numerical_reductions.CumSum):
    """Running sums."""

    def __init__(self, *, exclusive: bool | int = ..., reverse: bool | int = ...) -> None: ...

class DeformConv(_CalledLikeDeformConv, _onnx_defined.DeformConv):
    """A convolution whose taps are moved by offsets."""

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

class DepthToSpace(_CalledLikeAcos, _tensors_reshaping.DepthToSpace):
    """Moves channels into square blocks of pixels."""

    def __init__(self, *, blocksize: SupportsIndex, mode: str = ...) -> None: ...

class DequantizeLinear(_CalledLikeDequantizeLinear, _neural_quantization.DequantizeLinear):
    """`(x - zero_point) * scale`."""

    def __init__(
        self, *, axis: SupportsIndex = ..., block_size: SupportsIndex = ..., output_dtype: DTypeLike | int | None = ...
    ) -> None: ...

class DequantizePacked(_CalledLikeAdaptiveAvgPool, _onnx_defined.DequantizePacked):
    """A tensor of floats from the bytes of a packed quantisation format."""

    def __init__(self, *, format: str, shape: Iterable[SupportsIndex], output_dtype: DTypeLike | int = ...) -> None: ...

class Det(_CalledLikeAbs, _numerical_products.Det):
    """Determinants of the matrices in the last two axes."""

    def __init__(
        self,
    ) -> None: ...

class DFT(_CalledLikeDFT, _numerical_fourier.DFT):
    """The transform along an axis, by default the last but one. `onesided` keeps, or takes, half the spectrum."""

    def __init__(self, *, inverse: bool | int = ..., onesided: bool | int = ...) -> None: ...

class Div(_CalledLikeAdd, _elementwise_arithmetic.Div):
    """`a / b`. Integers round toward zero."""

    def __init__(
        self,
    ) -> None: ...

class Dropout(_CalledLikeDropout, _tensors_random.Dropout):
    """Its input and a mask of ones, unless `training` is given and true."""

    def __init__(
        self, *, seed: SupportsIndex | None = ..., typed_mask: bool | int = ..., undefined_mask: bool | int = ...
    ) -> None: ...

class DynamicQuantizeLinear(_CalledLikeDynamicQuantizeLinear, _neural_quantization.DynamicQuantizeLinear):
    """Quantises to uint8 over the data's own range, widened to hold 0. Also gives the scale and zero point."""

    def __init__(
        self,
    ) -> None: ...

class Einsum(_CalledLikeConcat, _numerical_products.Einsum):
    """numpy's `einsum`."""

    def __init__(self, *, equation: str) -> None: ...

class Elu(_CalledLikeAbs, _elementwise_activations.Elu):
    """`alpha*(e**x - 1)` below zero, `x` above."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class Equal(_CalledLikeAdd, _elementwise_logic.Equal):
    """`a == b`."""

    def __init__(
        self,
    ) -> None: ...

class Erf(_CalledLikeAcos, _elementwise_unary.Erf):
    """The error function."""

    def __init__(
        self,
    ) -> None: ...

class Exp(_CalledLikeAcos, _elementwise_unary.Exp):
    """`e**x`."""

    def __init__(
        self,
    ) -> None: ...

class Expand(_CalledLikeExpand, _tensors_reshaping.Expand):
    """Broadcasts against a shape."""

    def __init__(
        self,
    ) -> None: ...

class Expm1(_CalledLikeAcos, _elementwise_unary.Expm1):
    """`e**x - 1`."""

    def __init__(
        self,
    ) -> None: ...

class EyeLike(_CalledLikeAcos, _tensors_creation.EyeLike):
    """Ones on diagonal `k` of a matrix shaped as the input."""

    def __init__(self, *, dtype: DTypeLike | int | None = ..., k: SupportsIndex = ...) -> None: ...

class Flatten(_CalledLikeAcos, _tensors_reshaping.Flatten):
    """A matrix: the axes before `axis` make its rows, the rest its columns."""

    def __init__(self, *, axis: SupportsIndex = ...) -> None: ...

class Floor(_CalledLikeAbs, _elementwise_unary.Floor):
    """Rounds down."""

    def __init__(
        self,
    ) -> None: ...

class Gather(_CalledLikeGather, _tensors_indexing.Gather):
    """numpy's `take`."""

    def __init__(self, *, axis: SupportsIndex = ...) -> None: ...

class GatherElements(_CalledLikeGather, _tensors_indexing.GatherElements):
    """numpy's `take_along_axis`, without broadcasting."""

    def __init__(self, *, axis: SupportsIndex = ...) -> None: ...

class GatherND(_CalledLikeGather, _tensors_indexing.GatherND):
    """Picks slices by rows of indices."""

    def __init__(self, *, batch_dims: SupportsIndex = ...) -> None: ...

class GeGLU(_CalledLikeAdd, _onnx_defined.GeGLU):
    """`gelu(a) * b`."""

    def __init__(self, *, approximate: str = ...) -> None: ...

class Gelu(_CalledLikeAbs, _elementwise_activations.Gelu):
    """`x` times the normal distribution function, or its `"tanh"` approximation."""

    def __init__(self, *, approximate: str = ...) -> None: ...

class Gemm(_CalledLikeGemm, _numerical_products.Gemm):
    """`alpha * a @ b + beta * c` where `b` is a matrix. Either operand's last two axes may be swapped first."""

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
    """The mean of each channel."""

    def __init__(
        self,
    ) -> None: ...

class GlobalLpPool(_CalledLikeAbs, _pooling_adaptive.GlobalLpPool):
    """The `p`-norm of each channel."""

    def __init__(self, *, p: SupportsIndex = ...) -> None: ...

class GlobalMaxPool(_CalledLikeAbs, _pooling_adaptive.GlobalMaxPool):
    """The greatest element of each channel."""

    def __init__(
        self,
    ) -> None: ...

class Greater(_CalledLikeAdd, _elementwise_logic.Greater):
    """`a > b`."""

    def __init__(
        self,
    ) -> None: ...

class GreaterOrEqual(_CalledLikeAdd, _elementwise_logic.GreaterOrEqual):
    """`a >= b`."""

    def __init__(
        self,
    ) -> None: ...

class GridSample(_CalledLikeGridSample, _neural_grid_sampling.GridSample):
    """Samples `[batch, channels, *spatial]` at a grid of positions in [-1, 1], given last axis first."""

    def __init__(self, *, mode: str = ..., padding_mode: str = ..., align_corners: bool | int = ...) -> None: ...

class GroupedMatMul(_CalledLikeGroupedMatMul, _onnx_defined.GroupedMatMul):
    """Multiplies each row by the weights of the groups that are chosen for it."""

    def __init__(self, *, trans_b: SupportsIndex = ..., transB: int = ...) -> None: ...

class GroupNormalization(_CalledLikeGroupNormalization, _neural_normalization.GroupNormalization):
    """Normalises groups of channels. Scale and bias are per channel or, as before ONNX's opset 21, `per_group`."""

    def __init__(
        self,
        *,
        num_groups: SupportsIndex,
        epsilon: SupportsFloat = ...,
        stash_type: DTypeLike | int = ...,
        per_group: bool | int = ...,
    ) -> None: ...

class GRU(_CalledLikeGRU, _neural_recurrent.GRU):
    """A gated recurrent layer, with gates in the order update, reset, hidden."""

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
    """A Hamming window of some length. The defaults are what ONNX's are before opset 29, which others need."""

    def __init__(
        self,
        *,
        output_datatype: DTypeLike | int = ...,
        periodic: bool | int = ...,
        alpha: SupportsFloat = ...,
        beta: SupportsFloat = ...,
    ) -> None: ...

class HannWindow(_CalledLikeBlackmanWindow, _onnx_defined.HannWindow):
    """A Hann window of some length."""

    def __init__(self, *, output_datatype: DTypeLike | int = ..., periodic: bool | int = ...) -> None: ...

class Hardmax(_CalledLikeAcos, _elementwise_activations.Hardmax):
    """1 at the first maximum along an axis, 0 elsewhere."""

    def __init__(self, *, axis: SupportsIndex = ..., flatten: bool | int = ...) -> None: ...

class HardSigmoid(_CalledLikeAbs, _elementwise_activations.HardSigmoid):
    """`alpha*x + beta`, clipped to [0, 1]."""

    def __init__(self, *, alpha: SupportsFloat = ..., beta: SupportsFloat = ...) -> None: ...

class HardSwish(_CalledLikeAbs, _elementwise_activations.HardSwish):
    """`x` times `x/6 + 1/2` clipped to [0, 1]."""

    def __init__(
        self,
    ) -> None: ...

class Identity(_CalledLikeAcos, _graph_leaves.Identity):
    """Its input."""

    def __init__(
        self,
    ) -> None: ...

class If(_CalledLikeIf, _control_flow_conditional.If):
    """The outputs of one of two graphs without inputs."""

    def __init__(self, *, then_branch: Graph, else_branch: Graph) -> None: ...

class ImageDecoder(_CalledLikeImageDecoder, _onnx_defined.ImageDecoder):
    """The pixels of an image file's bytes."""

    def __init__(self, *, pixel_format: str = ...) -> None: ...

class InstanceNormalization(_CalledLikeInstanceNormalization, _neural_normalization.InstanceNormalization):
    """Normalises each channel of each sample."""

    def __init__(self, *, epsilon: SupportsFloat = ...) -> None: ...

class IsInf(_CalledLikeAbs, _elementwise_logic.IsInf):
    """Whether each element is infinite."""

    def __init__(self, *, detect_negative: bool | int = ..., detect_positive: bool | int = ...) -> None: ...

class IsNaN(_CalledLikeAbs, _elementwise_logic.IsNaN):
    """Whether each element is NaN."""

    def __init__(
        self,
    ) -> None: ...

class LayerNormalization(_CalledLikeLayerNormalization, _neural_normalization.LayerNormalization):
    """Normalises over the axes from `axis` on. Also gives the mean and the inverse of the deviation."""

    def __init__(
        self, *, axis: SupportsIndex = ..., epsilon: SupportsFloat = ..., stash_type: DTypeLike | int = ...
    ) -> None: ...

class LeakyRelu(_CalledLikeAbs, _elementwise_activations.LeakyRelu):
    """`alpha*x` below zero, `x` above."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class Less(_CalledLikeAdd, _elementwise_logic.Less):
    """`a < b`."""

    def __init__(
        self,
    ) -> None: ...

class LessOrEqual(_CalledLikeAdd, _elementwise_logic.LessOrEqual):
    """`a <= b`."""

    def __init__(
        self,
    ) -> None: ...

class LinearAttention(_CalledLikeLinearAttention, _onnx_defined.LinearAttention):
    """Attention as a recurrence over a state, and that state."""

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
    """Natural logarithm."""

    def __init__(
        self,
    ) -> None: ...

class Log1p(_CalledLikeAcos, _elementwise_unary.Log1p):
    """`log(1 + x)`."""

    def __init__(
        self,
    ) -> None: ...

class LogCumSumExp(_CalledLikeAbs, _onnx_defined.LogCumSumExp):
    """The logarithm of the running sum of exponentials along an axis."""

    def __init__(self, *, axis: SupportsIndex = ...) -> None: ...

class LogSoftmax(_CalledLikeAcos, _elementwise_activations.LogSoftmax):
    """The logarithm of Softmax."""

    def __init__(self, *, axis: SupportsIndex = ..., flatten: bool | int = ...) -> None: ...

class Loop(_CalledLikeLoop, _control_flow_loops.Loop):
    """Runs `body(trip, condition, *carried)`, which gives the next condition, the carried values, and more to stack."""

    def __init__(self, *, body: Graph) -> None: ...

class LpNormalization(_CalledLikeAcos, _neural_normalization.LpNormalization):
    """Divides by the 1-norm or 2-norm along an axis."""

    def __init__(self, *, axis: SupportsIndex = ..., p: SupportsIndex = ...) -> None: ...

class LpPool(_CalledLikeAbs, _pooling_sliding.LpPool):
    """The `p`-norm of each window."""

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
    """Divides by a power of the sum of squares over `size` neighbouring channels."""

    def __init__(
        self, *, size: SupportsIndex, alpha: SupportsFloat = ..., beta: SupportsFloat = ..., bias: SupportsFloat = ...
    ) -> None: ...

class LSTM(_CalledLikeLSTM, _neural_recurrent.LSTM):
    """A long short-term memory layer, with gates in the order input, output, forget, cell."""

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
    """numpy's `matmul`."""

    def __init__(
        self,
    ) -> None: ...

class MatMulInteger(_CalledLikeMatMulInteger, _neural_quantized_products.MatMulInteger):
    """The int32 product of 8-bit matrices, less their zero points."""

    def __init__(
        self,
    ) -> None: ...

class Max(_CalledLikeConcat, _elementwise_arithmetic.Max):
    """The greatest of any number of tensors."""

    def __init__(self, *, broadcasts: bool | int = ...) -> None: ...

class MaxPool(_CalledLikeMaxPool, _pooling_sliding.MaxPool):
    """The greatest element of each window and, `with_indices`, the position of the first such element."""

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
    """Max pooling of regions to a fixed size."""

    def __init__(self, *, pooled_shape: Iterable[SupportsIndex], spatial_scale: SupportsFloat = ...) -> None: ...

class MaxUnpool(_CalledLikeMaxUnpool, _pooling_unpool.MaxUnpool):
    """Zeros, with each value put at its index. Indices count through the output flattened from `axis` (0 or 2) on."""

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
    """The mean of any number of tensors."""

    def __init__(self, *, broadcasts: bool | int = ...) -> None: ...

class MeanVarianceNormalization(_CalledLikeAbs, _neural_normalization.MeanVarianceNormalization):
    """Gives zero mean and unit variance over some axes."""

    def __init__(self, *, axes: Iterable[SupportsIndex] = ..., epsilon: SupportsFloat = ...) -> None: ...

class MelWeightMatrix(_CalledLikeMelWeightMatrix, _onnx_defined.MelWeightMatrix):
    """The matrix that takes a linear spectrum to the mel scale."""

    def __init__(self, *, output_datatype: DTypeLike | int = ...) -> None: ...

class Min(_CalledLikeConcat, _elementwise_arithmetic.Min):
    """The least of any number of tensors."""

    def __init__(self, *, broadcasts: bool | int = ...) -> None: ...

class Mish(_CalledLikeAbs, _onnx_defined.Mish):
    """`x * tanh(softplus(x))`."""

    def __init__(
        self,
    ) -> None: ...

class Mod(_CalledLikeAdd, _elementwise_arithmetic.Mod):
    """The remainder, with the divisor's sign; under `fmod`, with the dividend's."""

    def __init__(self, *, fmod: bool | int = ...) -> None: ...

class Mul(_CalledLikeAdd, _elementwise_arithmetic.Mul):
    """`a * b`."""

    def __init__(
        self,
    ) -> None: ...

class Multinomial(_CalledLikeAcos, _tensors_random.Multinomial):
    """Class indices drawn from rows of log-probabilities."""

    def __init__(
        self, *, seed: SupportsFloat | None = ..., dtype: DTypeLike | int | None = ..., sample_size: SupportsIndex = ...
    ) -> None: ...

class Neg(_CalledLikeAbs, _elementwise_unary.Neg):
    """`-x`."""

    def __init__(
        self,
    ) -> None: ...

class NegativeLogLikelihoodLoss(_CalledLikeNegativeLogLikelihoodLoss, _onnx_defined.NegativeLogLikelihoodLoss):
    """The negated log-probabilities of the target classes."""

    def __init__(self, *, ignore_index: SupportsIndex | None = ..., reduction: str = ...) -> None: ...

class NonMaxSuppression(_CalledLikeNonMaxSuppression, _tensors_selection.NonMaxSuppression):
    """Rows of `[batch, class, box]` for the boxes that no better box overlaps too much."""

    def __init__(self, *, center_point_box: bool | int = ...) -> None: ...

class NonZero(_CalledLikeAbs, _tensors_selection.NonZero):
    """The coordinates of the elements that are not zero, one row per axis."""

    def __init__(
        self,
    ) -> None: ...

class Not(_CalledLikeAbs, _elementwise_logic.Not):
    """Logical not."""

    def __init__(
        self,
    ) -> None: ...

class OneHot(_CalledLikeOneHot, _tensors_indexing.OneHot):
    """`values[1]` at each index along a new axis of size `depth`, `values[0]` elsewhere."""

    def __init__(self, *, axis: SupportsIndex = ...) -> None: ...

class Opaque(_CalledLikeOpaque, _foreign.Opaque):
    """An op that opgraph does not know. Its outputs have the types that the file declares, if any."""

    def __init__(self, *, op_type: str, op_domain: str = ..., payload: object = ..., graphs: object = ...) -> None: ...

class Optional(_CalledLikeOptional, _control_flow_sequences.Optional):
    """Wraps its input or, with none, stands for an absent value of `type`."""

    def __init__(self, *, type: object = ...) -> None: ...

class OptionalGetElement(_CalledLikeAcos, _control_flow_sequences.OptionalGetElement):
    """The value, which must be present."""

    def __init__(
        self,
    ) -> None: ...

class OptionalHasElement(_CalledLikeOptional, _control_flow_sequences.OptionalHasElement):
    """Whether the value is present."""

    def __init__(
        self,
    ) -> None: ...

class Or(_CalledLikeAdd, _elementwise_logic.Or):
    """Logical or."""

    def __init__(
        self,
    ) -> None: ...

class Pack(_CalledLikeAbs, _onnx_defined.Pack):
    """Packs small codes into words along an axis."""

    def __init__(
        self,
        *,
        axis: SupportsIndex = ...,
        bits: SupportsIndex | None = ...,
        group_size: SupportsIndex | None = ...,
        radix: SupportsIndex | None = ...,
        output_type: DTypeLike | int = ...,
    ) -> None: ...

class Pad(_CalledLikePad, _tensors_slicing.Pad):
    """Pads, or with negative amounts crops. `pads` lists all the begins, then all the ends."""

    def __init__(self, *, mode: str = ...) -> None: ...

class Parameter(_CalledLikeConstant, _graph_leaves.Parameter):
    """An input. With a `default` it is an initializer that a caller may override."""

    def __init__(self, *, type: object, default: Tensor | ArrayLike | None = ...) -> None: ...

class Pow(_CalledLikeBitShift, _elementwise_arithmetic.Pow):
    """`a ** b`, in the element type of `a`."""

    def __init__(
        self,
    ) -> None: ...

class PRelu(_CalledLikePRelu, _elementwise_activations.PRelu):
    """`slope*x` below zero, `x` above."""

    def __init__(
        self,
    ) -> None: ...

class QLinearConv(_CalledLikeQLinearConv, _neural_quantized_products.QLinearConv):
    """Conv on quantised tensors. Takes each operand with its scale and zero point, the output's, then a bias."""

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
    """MatMul on quantised tensors. Takes each operand with its scale and zero point, then the output's."""

    def __init__(
        self,
    ) -> None: ...

class QuantizeLinear(_CalledLikeQuantizeLinear, _neural_quantization.QuantizeLinear):
    """`round(x / scale) + zero_point`, saturated to the zero point's type."""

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
    """Normal samples of a given shape."""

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
    """Normal samples shaped as the input."""

    def __init__(
        self,
        *,
        seed: SupportsFloat | None = ...,
        dtype: DTypeLike | int | None = ...,
        mean: SupportsFloat = ...,
        scale: SupportsFloat = ...,
    ) -> None: ...

class RandomUniform(_CalledLikeConstant, _tensors_random.RandomUniform):
    """Uniform samples of a given shape."""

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
    """Uniform samples shaped as the input."""

    def __init__(
        self,
        *,
        seed: SupportsFloat | None = ...,
        dtype: DTypeLike | int | None = ...,
        low: SupportsFloat = ...,
        high: SupportsFloat = ...,
    ) -> None: ...

class Range(_CalledLikeRange, _tensors_creation.Range):
    """From `start` up to `limit`, in steps of `delta`."""

    def __init__(self, *, stash_type: DTypeLike | int = ...) -> None: ...

class Reciprocal(_CalledLikeAbs, _elementwise_unary.Reciprocal):
    """`1/x`."""

    def __init__(
        self,
    ) -> None: ...

class ReduceL1(_CalledLikeReduceL1, _numerical_reductions.ReduceL1):
    """Sums of absolute values."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceL2(_CalledLikeReduceL1, _numerical_reductions.ReduceL2):
    """Euclidean norms."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceLogSum(_CalledLikeReduceL1, _numerical_reductions.ReduceLogSum):
    """Logarithms of sums."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceLogSumExp(_CalledLikeReduceL1, _numerical_reductions.ReduceLogSumExp):
    """Logarithms of sums of exponentials."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceMax(_CalledLikeReduceL1, _numerical_reductions.ReduceMax):
    """Maxima."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceMean(_CalledLikeReduceL1, _numerical_reductions.ReduceMean):
    """Means. That of no elements is 0, as in ONNX Runtime."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceMin(_CalledLikeReduceL1, _numerical_reductions.ReduceMin):
    """Minima."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceProd(_CalledLikeReduceL1, _numerical_reductions.ReduceProd):
    """Products."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceSum(_CalledLikeReduceL1, _numerical_reductions.ReduceSum):
    """Sums."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class ReduceSumSquare(_CalledLikeReduceL1, _numerical_reductions.ReduceSumSquare):
    """Sums of squares."""

    def __init__(self, *, keepdims: bool | int = ..., noop_with_empty_axes: bool | int = ...) -> None: ...

class RegexFullMatch(_CalledLikeAbs, _strings.RegexFullMatch):
    """Whether each string matches a pattern."""

    def __init__(self, *, pattern: str | None = ...) -> None: ...

class Relu(_CalledLikeAbs, _elementwise_activations.Relu):
    """`max(x, 0)`."""

    def __init__(
        self,
    ) -> None: ...

class Reshape(_CalledLikeReshape, _tensors_reshaping.Reshape):
    """In `shape`, -1 takes what is left, and 0 copies the input's dim unless `allowzero` is set."""

    def __init__(self, *, allowzero: bool | int = ...) -> None: ...

class Resize(_CalledLikeResize, _neural_resize.Resize):
    """Resizes by `scales` or to `sizes`. `nearest_mode="simple"` is the rule of ONNX's opset 10 and before."""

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

class ReverseSequence(_CalledLikeReverseSequence, _tensors_indexing.ReverseSequence):
    """Reverses the first `lengths[b]` steps of each batch entry."""

    def __init__(self, *, batch_axis: SupportsIndex = ..., time_axis: SupportsIndex = ...) -> None: ...

class RMSNormalization(_CalledLikeRMSNormalization, _neural_normalization.RMSNormalization):
    """Divides by the root mean square over the axes from `axis` on."""

    def __init__(
        self, *, axis: SupportsIndex = ..., epsilon: SupportsFloat = ..., stash_type: DTypeLike | int = ...
    ) -> None: ...

class RNN(_CalledLikeGRU, _neural_recurrent.RNN):
    """A plain recurrent layer."""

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
    """Pools each region `[x1, y1, x2, y2]` to a fixed size, from bilinear samples."""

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
    """Rotates pairs of features by angles that depend on the position."""

    def __init__(
        self,
        *,
        interleaved: bool | int = ...,
        num_heads: SupportsIndex | None = ...,
        rotary_embedding_dim: SupportsIndex = ...,
    ) -> None: ...

class Round(_CalledLikeAbs, _elementwise_unary.Round):
    """Rounds halves to even."""

    def __init__(
        self,
    ) -> None: ...

class Scan(_CalledLikeOpaque, _control_flow_scan.Scan):
    """Runs `body(*states, *slices)` along the last `num_scan_inputs` inputs; it gives new states, and more to stack."""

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
    """Writes where GatherElements reads."""

    def __init__(self, *, reduction: str = ..., axis: SupportsIndex = ...) -> None: ...

class ScatterND(_CalledLikeScatterElements, _tensors_indexing.ScatterND):
    """Writes where GatherND reads."""

    def __init__(self, *, reduction: str = ...) -> None: ...

class Selu(_CalledLikeAbs, _elementwise_activations.Selu):
    """`gamma` times Elu."""

    def __init__(self, *, alpha: SupportsFloat = ..., gamma: SupportsFloat = ...) -> None: ...

class SequenceAt(_CalledLikeSequenceAt, _control_flow_sequences.SequenceAt):
    """One item."""

    def __init__(
        self,
    ) -> None: ...

class SequenceConstruct(_CalledLikeConcat, _control_flow_sequences.SequenceConstruct):
    """A sequence of the inputs."""

    def __init__(
        self,
    ) -> None: ...

class SequenceEmpty(_CalledLikeConstant, _control_flow_sequences.SequenceEmpty):
    """A sequence of no tensors."""

    def __init__(self, *, dtype: DTypeLike | int = ...) -> None: ...

class SequenceErase(_CalledLikeSequenceErase, _control_flow_sequences.SequenceErase):
    """The sequence without one item, by default the last."""

    def __init__(
        self,
    ) -> None: ...

class SequenceInsert(_CalledLikeSequenceInsert, _control_flow_sequences.SequenceInsert):
    """The sequence with one more item, by default at the end."""

    def __init__(
        self,
    ) -> None: ...

class SequenceLength(_CalledLikeConcatFromSequence, _control_flow_sequences.SequenceLength):
    """The number of items."""

    def __init__(
        self,
    ) -> None: ...

class SequenceMap(_CalledLikeSequenceMap, _control_flow_sequences.SequenceMap):
    """Runs `body` on each item of a sequence, and of any further ones. A tensor among the inputs goes to every run."""

    def __init__(self, *, body: Graph) -> None: ...

class Shape(_CalledLikeArgMax, _tensors_shapes.Shape):
    """The dims from `start` to `end`."""

    def __init__(self, *, start: SupportsIndex = ..., end: SupportsIndex | None = ...) -> None: ...

class Shrink(_CalledLikeAcos, _elementwise_activations.Shrink):
    """0 from `-lambd` to `lambd`; elsewhere `x`, moved toward 0 by `bias`."""

    def __init__(self, *, bias: SupportsFloat = ..., lambd: SupportsFloat = ...) -> None: ...

class Sigmoid(_CalledLikeAbs, _elementwise_activations.Sigmoid):
    """`1/(1 + e**-x)`."""

    def __init__(
        self,
    ) -> None: ...

class Sign(_CalledLikeAcos, _elementwise_unary.Sign):
    """-1, 0 or 1."""

    def __init__(
        self,
    ) -> None: ...

class Sin(_CalledLikeAcos, _elementwise_unary.Sin):
    """Sine."""

    def __init__(
        self,
    ) -> None: ...

class Sinh(_CalledLikeAcos, _elementwise_unary.Sinh):
    """Hyperbolic sine."""

    def __init__(
        self,
    ) -> None: ...

class Size(_CalledLikeArgMax, _tensors_shapes.Size):
    """The number of elements."""

    def __init__(
        self,
    ) -> None: ...

class Slice(_CalledLikeSlice, _tensors_slicing.Slice):
    """`x[starts:ends:steps]` on the given axes."""

    def __init__(
        self,
    ) -> None: ...

class Softmax(_CalledLikeAcos, _elementwise_activations.Softmax):
    """Exponentials that sum to 1 along an axis."""

    def __init__(self, *, axis: SupportsIndex = ..., flatten: bool | int = ...) -> None: ...

class SoftmaxCrossEntropyLoss(_CalledLikeSoftmaxCrossEntropyLoss, _onnx_defined.SoftmaxCrossEntropyLoss):
    """The cross entropy of scores against the target classes; then the log-probabilities."""

    def __init__(self, *, ignore_index: SupportsIndex | None = ..., reduction: str = ...) -> None: ...

class Softplus(_CalledLikeAbs, _elementwise_activations.Softplus):
    """`log(1 + e**x)`."""

    def __init__(
        self,
    ) -> None: ...

class Softsign(_CalledLikeAcos, _elementwise_activations.Softsign):
    """`x/(1 + |x|)`."""

    def __init__(
        self,
    ) -> None: ...

class SpaceToDepth(_CalledLikeAcos, _tensors_reshaping.SpaceToDepth):
    """Moves square blocks of pixels into channels."""

    def __init__(self, *, blocksize: SupportsIndex, mode: str = ...) -> None: ...

class Split(_CalledLikeSplit, _tensors_slicing.Split):
    """Cuts an axis into the given sizes, or into `num_outputs` parts of which the last may be smaller."""

    def __init__(
        self, *, axis: SupportsIndex = ..., num_outputs: SupportsIndex | None = ..., even: bool | int = ...
    ) -> None: ...

class SplitToSequence(_CalledLikeSplitToSequence, _control_flow_sequences.SplitToSequence):
    """Cuts an axis into parts of the given sizes, of one size, or of size 1."""

    def __init__(self, *, axis: SupportsIndex = ..., keepdims: bool | int = ...) -> None: ...

class Sqrt(_CalledLikeAbs, _elementwise_unary.Sqrt):
    """Square root."""

    def __init__(
        self,
    ) -> None: ...

class Squeeze(_CalledLikeReduceL1, _tensors_reshaping.Squeeze):
    """Drops the given axes, which must have size 1; with none given, every axis of size 1."""

    def __init__(
        self,
    ) -> None: ...

class STFT(_CalledLikeSTFT, _numerical_fourier.STFT):
    """The transform of each frame of `[batch, samples, 1 or 2]`. As in ONNX Runtime, a real signal may have rank 2."""

    def __init__(self, *, onesided: bool | int = ...) -> None: ...

class StringConcat(_CalledLikeBitShift, _strings.StringConcat):
    """Joins strings pairwise, with broadcasting."""

    def __init__(
        self,
    ) -> None: ...

class StringNormalizer(_CalledLikeAbs, _strings.StringNormalizer):
    """Drops stop words, and changes the letter case."""

    def __init__(
        self,
        *,
        case_change_action: str = ...,
        is_case_sensitive: bool | int = ...,
        locale: str | None = ...,
        stopwords: Iterable[str] | None = ...,
    ) -> None: ...

class StringSplit(_CalledLikeStringSplit, _strings.StringSplit):
    """The parts of each string, and how many there are."""

    def __init__(self, *, delimiter: str | None = ..., maxsplit: SupportsIndex | None = ...) -> None: ...

class Sub(_CalledLikeAdd, _elementwise_arithmetic.Sub):
    """`a - b`."""

    def __init__(
        self,
    ) -> None: ...

class Sum(_CalledLikeConcat, _elementwise_arithmetic.Sum):
    """The sum of any number of tensors."""

    def __init__(self, *, broadcasts: bool | int = ...) -> None: ...

class SwiGLU(_CalledLikeAdd, _onnx_defined.SwiGLU):
    """`swish(a) * b`."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class Swish(_CalledLikeAbs, _onnx_defined.Swish):
    """`x * sigmoid(alpha*x)`."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class Tan(_CalledLikeAcos, _elementwise_unary.Tan):
    """Tangent."""

    def __init__(
        self,
    ) -> None: ...

class Tanh(_CalledLikeAcos, _elementwise_unary.Tanh):
    """Hyperbolic tangent."""

    def __init__(
        self,
    ) -> None: ...

class TensorScatter(_CalledLikeTensorScatter, _tensors_indexing.TensorScatter):
    """Writes `update` into a cache along `axis`, from each batch entry's own position."""

    def __init__(self, *, axis: SupportsIndex = ..., mode: str = ...) -> None: ...

class TfIdfVectorizer(_CalledLikeAbs, _strings.TfIdfVectorizer):
    """Counts or weighs the n-grams in each row."""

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
    """`x` above `alpha`, 0 elsewhere."""

    def __init__(self, *, alpha: SupportsFloat = ...) -> None: ...

class Tile(_CalledLikeTile, _tensors_reshaping.Tile):
    """Repeats the tensor along each axis."""

    def __init__(
        self,
    ) -> None: ...

class TopK(_CalledLikeTopK, _tensors_selection.TopK):
    """The `k` greatest or least elements along an axis, and their positions. Ties go to the first."""

    def __init__(self, *, axis: SupportsIndex = ..., largest: bool | int = ..., sorted: bool | int = ...) -> None: ...

class Transpose(_CalledLikeArgMax, _tensors_reshaping.Transpose):
    """Permutes the axes; by default, reverses them."""

    def __init__(self, *, perm: Iterable[SupportsIndex] | None = ...) -> None: ...

class Trilu(_CalledLikeTrilu, _tensors_slicing.Trilu):
    """The upper or lower triangle of each matrix, from diagonal `k` on."""

    def __init__(self, *, upper: bool | int = ...) -> None: ...

class Unique(_CalledLikeMaxPool, _tensors_selection.Unique):
    """Distinct elements or slices, where each first occurs, the inverse map, and the counts."""

    def __init__(self, *, axis: SupportsIndex | None = ..., sorted: bool | int = ...) -> None: ...

class Unpack(_CalledLikeUnpack, _onnx_defined.Unpack):
    """Unpacks `count` small codes from words along an axis."""

    def __init__(
        self,
        *,
        axis: SupportsIndex = ...,
        bits: SupportsIndex | None = ...,
        group_size: SupportsIndex | None = ...,
        radix: SupportsIndex | None = ...,
    ) -> None: ...

class Unsqueeze(_CalledLikeUnsqueeze, _tensors_reshaping.Unsqueeze):
    """Adds axes of size 1 at the given places in the output."""

    def __init__(
        self,
    ) -> None: ...

class Upsample(_CalledLikeUpsample, _neural_resize.Upsample):
    """ONNX's old Resize, which takes each output from the input before it. A model's Upsample is read as a Resize."""

    def __init__(self, *, mode: str = ...) -> None: ...

class Where(_CalledLikeWhere, _elementwise_logic.Where):
    """`a` where the condition holds, `b` elsewhere."""

    def __init__(
        self,
    ) -> None: ...

class Xor(_CalledLikeAdd, _elementwise_logic.Xor):
    """Logical exclusive or."""

    def __init__(
        self,
    ) -> None: ...

AveragePool = AvgPool
Scatter = ScatterElements
