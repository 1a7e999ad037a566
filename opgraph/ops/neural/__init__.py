"""The layers of neural networks: convolutions, normalisations, attention, recurrent layers, resizing, quantisation.

Each op is one class. `infer` is its shape rule and `compute` its numpy kernel. Many also have `decompose`, which builds
the same result from simpler ops for a format that lacks the op, and `axis_links`, which tells batching and tiling which
input axes run along which output axes. Kernels compute floats narrower than 32 bits in float32.

A shape rule *requires* what the node needs in any runtime, and rejects a node that provably lacks it. Where only
ONNX Runtime is stricter than the spec, the rule *expects* the condition or *doubts* the node instead. The node is then
valid, but `valid_sizes` does not promise that it runs. Where the two would compute different numbers, `can_fold` keeps
constant folding from choosing between them.

    convolution          Conv, ConvTranspose and Col2Im
    normalization        BatchNormalization, LayerNormalization and their relatives
    attention            Attention and RotaryEmbedding
    recurrent            RNN, GRU and LSTM
    resize               Resize and Upsample
    grid_sampling        GridSample, AffineGrid and RoiAlign
    quantization         QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear
    quantized_products   matrix products and convolutions of quantised tensors
    exact_sums           how to compute an integer convolution in float32 without rounding
"""
