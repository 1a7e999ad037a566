import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPGRAPH_FAST"] = "0"  # the tests of the numba kernels turn it on
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tests run in parallel processes


def pytest_configure():
    from tests.verifying import verify_after_every_pass

    verify_after_every_pass()
