"""These tests cover `opgraph.dims`: the arithmetic of symbolic sizes, the prover, the solver and the simplifier.

Most of them draw random formulas, and compare the symbolic results with the same calculation on plain integers.
"""
