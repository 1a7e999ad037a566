"""What the benchmarks share: measuring time and memory, making ONNX Runtime sessions, and printing tables."""

import math
import os
import subprocess
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def time_call(function):
    """Return the seconds that one call takes."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def best_time(function, repeats=7):
    """Return the least seconds that a call takes, after one call to warm up."""
    function()
    return min(time_call(function) for _ in range(repeats))


def geometric_mean(values):
    values = list(values)
    return math.exp(sum(map(math.log, values)) / len(values))


def print_table(title, headers, rows):
    """Print a Markdown table under a heading, with floats to three digits."""
    print(f"\n### {title}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |")
    sys.stdout.flush()


def measure_in_new_process(module, *arguments):
    """Run a module as a program, and return the numbers on the last line that it prints."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [float(word) for word in output.splitlines()[-1].split()]


def peak_megabytes():
    """Return the peak resident memory of this process alone. `ru_maxrss` would include its parent's."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def ort_session(model, threads=0):
    """Return an ONNX Runtime session with its default optimizations, on all cores unless `threads` is given."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or len(os.sched_getaffinity(0))
    options.log_severity_level = 4  # Only fatal errors are logged.
    # Otherwise its idle threads keep spinning, and slow down whatever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
