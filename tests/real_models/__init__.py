"""These slow checks run opgraph on many real models, some of which they download or export from PyTorch.

They need extra packages, so their files are named `check_*.py` and a plain `pytest` run leaves them out. `make
real-models` runs them.
"""
