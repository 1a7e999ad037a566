"""These tests cover `opgraph.nn`, the pooling layers with the interface of PaddlePaddle."""
