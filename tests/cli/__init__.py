"""These tests call the `opgraph` command as a user does, and check its output, its files and its exit status.

The status is 0 for success, 1 for a faulty model or a failed check, and 2 for wrong usage. Most tests use the `run`
fixture of `conftest.py`, which provides a small U-Net as `unet.onnx`.
"""
