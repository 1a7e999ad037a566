"""Timing and tables."""

import math
import os
import subprocess
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def best(function, repeats=7):
    """The least time after one run to warm up."""
    function()
    return min(seconds(function) for _ in range(repeats))


def geometric_mean(values):
    values = list(values)
    return math.exp(sum(map(math.log, values)) / len(values))


def table(title, headers, rows):
    print(f"\n### {title}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        print("| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    sys.stdout.flush()


def in_new_process(module, *arguments):
    """The last line that a module prints, as numbers."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return [
        float(x)
        for x in subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()[-1].split()
    ]


def peak_megabytes():
    """Of this process alone; `ru_maxrss` would include its parent's."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def ort_session(model, threads=0):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads or len(os.sched_getaffinity(0)), 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads slow whatever runs next
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
