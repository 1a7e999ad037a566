"""Tests opgraph on random ONNX models, with ONNX Runtime as the oracle.

`generator` grows a model from a seed, one step at a time. A step adds a few nodes: a pattern that exporters write
(`steps`), control flow or a function (`bodies`), or a varied sample of any one op (`sampled`, which draws on `samples`
and `runtime_samples`). `builder` writes those nodes at the model's opset.

`judge` then runs the model at several input sizes, and compares the inferred shapes, the verdict on the sizes, the
kernels and the simplified model with what the runtime does. `conversions` and `adaptations` do the same for other
formats, batching and padding. The runtimes live in processes of their own (`runtime`, `openvino_runtime`).

`streaming` checks `make_streaming`. Few of those models can stream, so `streams` draws chains of layers along time.

A seed determines its model through the order in which random numbers are drawn, so reordering draws changes the models.
"""
