import gc
import os
from collections import Counter

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPGRAPH_FAST"] = "0"  # the tests of the numba kernels turn it on
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tests run in parallel processes


def pytest_configure():
    from tests.verifying import verify_after_every_pass

    verify_after_every_pass()


def pytest_terminal_summary(terminalreporter):
    """Adds up what the tests of random graphs have compared."""
    reports = terminalreporter.stats.get("passed", ())
    totals = sum((Counter(dict(report.user_properties).get("counts")) for report in reports), Counter())
    for what, count in sorted(totals.items()):
        terminalreporter.write_line(f"{what}: {count:,}")


def pytest_collection_finish():
    """What collection leaves, such as the conformance cases, would slow down every later pass of the collector."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
