"""These tests cover `opgraph.passes`: the built-in passes and rules, the pattern rewriter and the pass manager.

Most of them run a small model in ONNX Runtime before and after a pass, and compare the outputs.
"""
