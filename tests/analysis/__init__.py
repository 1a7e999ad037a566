"""These tests cover `opgraph.analysis`: valid sizes, costs, explanations, receptive fields and emitted shape code.

The helpers in `support.py` and `field_support.py`, which check results against ONNX Runtime, serve other folders too.
"""
