"""These tests cover reading, writing and drawing models.

The folders `onnx` and `openvino` each test one format. The files here test what the formats share: saving safely,
losing no data, and pictures of graphs.
"""
