"""The ops. They take ONNX's meaning; `v1`, `v8`, `v14` and `v16` spell the poolings as nGraph does."""

from ..graph import Value as _Value
from . import v1, v8, v14, v16
from ._activations import Relu, Sigmoid, LeakyRelu, ThresholdedRelu, Elu, Selu, HardSigmoid, HardSwish, Softplus, Softsign, Gelu, PRelu, Softmax, LogSoftmax, Hardmax
from ._arithmetic import Add, Sub, Mul, Div, Mod, Pow, Sum, Mean, Max, Min, Clip
from ._attention import Attention, RotaryEmbedding
from ._branching import If
from ._casts import Cast, CastLike, BitCast
from ._convolution import Conv, ConvTranspose
from ._creation import Shape, Size, ConstantOfShape, Range, EyeLike
from ._foreign import Opaque
from ._indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND, OneHot, ReverseSequence, TensorScatter
from ._logic import Equal, Less, LessOrEqual, Greater, GreaterOrEqual, And, Or, Xor, Not, IsNaN, IsInf, BitwiseAnd, BitwiseOr, BitwiseXor, BitwiseNot, BitShift, Where
from ._loops import Loop, Scan
from ._normalization import BatchNormalization, InstanceNormalization, GroupNormalization, LayerNormalization, RMSNormalization, LpNormalization, LRN
from ._products import MatMul, Gemm, Einsum, Det
from ._quantization import QuantizeLinear, DequantizeLinear, DynamicQuantizeLinear, MatMulInteger, QLinearMatMul, ConvInteger, QLinearConv
from ._random import RandomNormal, RandomUniform, RandomNormalLike, RandomUniformLike, Multinomial, Dropout
from ._recurrent import RNN, GRU, LSTM
from ._reductions import ReduceSum, ReduceProd, ReduceMax, ReduceMin, ReduceMean, ReduceSumSquare, ReduceL1, ReduceL2, ReduceLogSum, ReduceLogSumExp, ArgMax, ArgMin, CumSum, CumProd
from ._reshaping import Reshape, Flatten, Squeeze, Unsqueeze, Transpose, Expand, Tile, DepthToSpace, SpaceToDepth
from ._resize import Resize
from ._sampling import GridSample, RoiAlign
from ._selection import NonZero, Compress, Unique, TopK, NonMaxSuppression
from ._sequences import SequenceEmpty, SequenceConstruct, SequenceAt, SequenceInsert, SequenceErase, SequenceLength, SplitToSequence, ConcatFromSequence, Optional, OptionalHasElement, OptionalGetElement
from ._slicing import Slice, Concat, Split, Pad, Trilu
from ._unary import Acos, Acosh, Asin, Asinh, Atan, Atanh, Cos, Cosh, Sin, Sinh, Tan, Tanh, Exp, Expm1, Log, Log1p, Sqrt, Reciprocal, Round, Sign, Erf, Abs, Neg, Floor, Ceil
from .pooling import AdaptiveAvgPool, AdaptiveMaxPool, AvgPool, GlobalAveragePool, GlobalLpPool, GlobalMaxPool, LpPool, MaxPool, MaxUnpool, PadType, RoundingType, Window
from ..graph._leaves import Constant, Identity, Parameter

__all__ = ['Abs', 'Acos', 'Acosh', 'AdaptiveAvgPool', 'AdaptiveMaxPool', 'Add', 'And', 'ArgMax', 'ArgMin', 'Asin', 'Asinh', 'Atan', 'Atanh', 'Attention', 'AvgPool', 'BatchNormalization', 'BitCast', 'BitShift', 'BitwiseAnd', 'BitwiseNot', 'BitwiseOr', 'BitwiseXor', 'Cast', 'CastLike', 'Ceil', 'Clip', 'Compress', 'Concat', 'ConcatFromSequence', 'Constant', 'ConstantOfShape', 'Conv', 'ConvInteger', 'ConvTranspose', 'Cos', 'Cosh', 'CumProd', 'CumSum', 'DepthToSpace', 'DequantizeLinear', 'Det', 'Div', 'Dropout', 'DynamicQuantizeLinear', 'Einsum', 'Elu', 'Equal', 'Erf', 'Exp', 'Expand', 'Expm1', 'EyeLike', 'Flatten', 'Floor', 'GRU', 'Gather', 'GatherElements', 'GatherND', 'Gelu', 'Gemm', 'GlobalAveragePool', 'GlobalLpPool', 'GlobalMaxPool', 'Greater', 'GreaterOrEqual', 'GridSample', 'GroupNormalization', 'HardSigmoid', 'HardSwish', 'Hardmax', 'Identity', 'If', 'InstanceNormalization', 'IsInf', 'IsNaN', 'LRN', 'LSTM', 'LayerNormalization', 'LeakyRelu', 'Less', 'LessOrEqual', 'Log', 'Log1p', 'LogSoftmax', 'Loop', 'LpNormalization', 'LpPool', 'MatMul', 'MatMulInteger', 'Max', 'MaxPool', 'MaxUnpool', 'Mean', 'Min', 'Mod', 'Mul', 'Multinomial', 'Neg', 'NonMaxSuppression', 'NonZero', 'Not', 'OneHot', 'Opaque', 'Optional', 'OptionalGetElement', 'OptionalHasElement', 'Or', 'PRelu', 'Pad', 'PadType', 'Parameter', 'Pow', 'QLinearConv', 'QLinearMatMul', 'QuantizeLinear', 'RMSNormalization', 'RNN', 'RandomNormal', 'RandomNormalLike', 'RandomUniform', 'RandomUniformLike', 'Range', 'Reciprocal', 'ReduceL1', 'ReduceL2', 'ReduceLogSum', 'ReduceLogSumExp', 'ReduceMax', 'ReduceMean', 'ReduceMin', 'ReduceProd', 'ReduceSum', 'ReduceSumSquare', 'Relu', 'Reshape', 'Resize', 'ReverseSequence', 'RoiAlign', 'RotaryEmbedding', 'Round', 'RoundingType', 'Scan', 'ScatterElements', 'ScatterND', 'Selu', 'SequenceAt', 'SequenceConstruct', 'SequenceEmpty', 'SequenceErase', 'SequenceInsert', 'SequenceLength', 'Shape', 'Sigmoid', 'Sign', 'Sin', 'Sinh', 'Size', 'Slice', 'Softmax', 'Softplus', 'Softsign', 'SpaceToDepth', 'Split', 'SplitToSequence', 'Sqrt', 'Squeeze', 'Sub', 'Sum', 'Tan', 'Tanh', 'TensorScatter', 'ThresholdedRelu', 'Tile', 'TopK', 'Transpose', 'Trilu', 'Unique', 'Unsqueeze', 'Where', 'Window', 'Xor', 'v1', 'v8', 'v14', 'v16']

_Value._operators.update({"+": Add(), "-": Sub(), "*": Mul(), "/": Div(), "@": MatMul(), "neg": Neg()})
