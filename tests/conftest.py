"""These settings and pytest hooks apply to every test.

The environment variables are set first, because the libraries read them when they are imported.
"""

import gc
import os
from collections import Counter

import pytest

from tests.windows_files import windows_files  # noqa: F401

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPGRAPH_FAST"] = "0"  # The tests of the numba kernels turn this on.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The tests already run in parallel processes.


def pytest_configure():
    """Make every pass verify the graph that it leaves, in all tests."""
    from tests.verifying import verify_after_every_pass

    verify_after_every_pass()


def pytest_terminal_summary(terminalreporter):
    """Print the totals of the "counts" property, in which the tests of random graphs record what they compared."""
    reports = terminalreporter.stats.get("passed", ())
    totals = Counter()
    for report in reports:
        totals += Counter(dict(report.user_properties).get("counts"))
    for label, count in sorted(totals.items()):
        terminalreporter.write_line(f"{label}: {count:,}")


def pytest_collection_finish():
    """Hide the objects that collecting the tests has created from the garbage collector.

    They are many, such as the ONNX conformance cases, and would slow down every later garbage collection.
    """
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True, scope="module")
def _freeze_what_a_module_leaves():
    """Do the same after each test module, since libraries and caches keep adding objects that stay."""
    yield
    gc.collect()
    gc.freeze()
