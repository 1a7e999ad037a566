"""These tests cover `opgraph.builders`, the layer builders with the interface of Inference Engine."""
