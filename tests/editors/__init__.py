"""These files check what type checkers, and therefore editors, make of opgraph's public API.

`check_types.py` runs mypy and pyright on `correct.py`, which they must accept, and on `mistakes.py`, in which they
must flag each marked line. Its name keeps it out of a plain `pytest` run.
"""
