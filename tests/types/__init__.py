"""These tests cover `opgraph.types`: shapes, element types and tensors."""
