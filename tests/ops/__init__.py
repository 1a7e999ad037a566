"""These tests cover `opgraph.ops`: how ops are called, their shape rules, kernels and traits, and custom ops.

Expected results come from ONNX Runtime, the conformance cases of `onnx`, recorded cases, or slow and obvious loops.
"""
