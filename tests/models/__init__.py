"""These tests run opgraph on whole models, and compare its results with those of ONNX Runtime and OpenVINO.

The classic networks ship with the `onnx` package. The corpus (`../shared/models`) and the zoo (`../shared/zoo`) are
two collections of exported architectures that lie outside the repository, and their tests are skipped without them.
"""
