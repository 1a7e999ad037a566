"""These tests cover the ONNX importer and exporter, and the ops of the contrib and `ai.onnx.ml` domains.

Contrib ops are those that ONNX Runtime defines outside the standard, mostly in `com.microsoft`. Expected results
come from ONNX Runtime or from ONNX's own conformance tests.
"""
