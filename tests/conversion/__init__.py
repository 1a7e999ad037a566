"""These tests check that a model keeps its meaning when it is converted to another opset or to OpenVINO IR.

ONNX Runtime's results for the original model are the reference. `support.py` holds the checks, which
`tests/real_models` also uses.
"""
