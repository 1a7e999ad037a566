"""These tests cover `og.compare`, which runs two models on the same inputs to find out whether they agree.

Its verdict is "same", "different", or "inconclusive" if the runs could not have shown a difference.
`test_comparison.py` covers sizes, branches and interfaces, and `test_inputs.py` covers the choice of input values.
"""
