"""These tests cover `opgraph.graph`: building, composing, editing, copying and evaluating graphs, and inference."""
