"""These tests cover reading and writing OpenVINO IR, the format that consists of an `.xml` and a `.bin` file.

OpenVINO calls an op a layer. Most models are made with OpenVINO's own builders, and OpenVINO's results are the
reference. `layers.py` holds the cases for every layer that can be imported.
"""
