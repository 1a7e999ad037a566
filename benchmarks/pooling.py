"""Times the pooling kernels against ONNX Runtime and OpenVINO's CPU plugin, on one thread and on all cores.

"fast" is the kernels that numba compiles, and "numpy" those that are used without it. "copy" is the time to copy the
input, as a yardstick for the speed of the memory. A speed-up is the peer's time over ours.

The tools take turns, and each keeps the least time of many short runs, so that a busy spell of the machine does not
fall on one of them alone.
"""

import math
import os
import tempfile
from pathlib import Path

import numpy as np

import opgraph as og
from benchmarks.harness import geometric_mean, ort_session, print_table, time_call
from opgraph import ops

ROUNDS = 10
RUNS_PER_TURN = 5  # The first run of a turn finds the caches filled by another tool.
SECONDS_PER_TURN = 0.03  # A slow tool's turn ends early, once it has taken this long.


def make_pool(op_class, rank, kernel, stride, pad, **attributes):
    """Return a pooling op whose window is the same along all `rank` spatial axes."""
    pads = [pad] * rank
    return op_class(kernel=[kernel] * rank, strides=[stride] * rank, pads_begin=pads, pads_end=pads, **attributes)


# The input's shape, the kernel size, the stride and the padding.
WINDOWS = [
    ((8, 64, 112, 112), 3, 2, 1),
    ((4, 64, 224, 224), 2, 2, 0),
    ((8, 256, 28, 28), 3, 1, 1),
    ((8, 192, 35, 35), 3, 1, 1),
    ((4, 512, 20, 20), 5, 1, 2),
    ((8, 256, 20, 20), 13, 1, 6),
    ((8, 832, 7, 7), 3, 1, 1),
    ((8, 512, 14, 14), 2, 2, 0),
    ((1, 64, 112, 112), 3, 2, 1),
    ((8, 128, 4000), 3, 2, 1),
    ((2, 32, 16, 56, 56), 3, 2, 1),
]


def cases():
    """Yield the title, the input's shape and the op of each case."""
    for shape, kernel, stride, pad in WINDOWS:
        for name, op_class in ("max", ops.MaxPool), ("avg", ops.AvgPool):
            op = make_pool(op_class, len(shape) - 2, kernel, stride, pad)
            yield f"{name} {shape} k{kernel} s{stride} p{pad}", shape, op
    yield "global avg (8, 1024, 14, 14)", (8, 1024, 14, 14), ops.GlobalAveragePool()
    yield "adaptive avg (8, 256, 38, 38) to 7", (8, 256, 38, 38), ops.AdaptiveAvgPool(output_size=(7, 7))
    with_indices = make_pool(ops.MaxPool, 2, 3, 2, 1, with_indices=True)
    yield "max with indices (8, 64, 112, 112) k3 s2 p1", (8, 64, 112, 112), with_indices


def least_times(runs):
    """Call the functions in turns, and return the least milliseconds that each took, by name."""
    least = dict.fromkeys(runs, math.inf)
    for _ in range(ROUNDS):
        for name, run in runs.items():
            select_kernels(name)
            seconds = []
            while len(seconds) < RUNS_PER_TURN and sum(seconds) < SECONDS_PER_TURN:
                seconds.append(time_call(run))
            least[name] = min(least[name], min(seconds) * 1e3)
    return least


def select_kernels(name):
    os.environ["OPGRAPH_FAST"] = str(int(name == "fast"))


def measure(shape, op, threads):
    """Check that all implementations of an op agree, and return the milliseconds that each takes, by name."""
    import openvino
    from threadpoolctl import threadpool_limits

    x = og.parameter("x", "float32", shape)
    graph = og.Graph([x], og.Node(op, [x]).outputs)
    feed = {"x": np.random.default_rng(0).standard_normal(shape, "f")}
    session = ort_session(og.to_onnx(graph), threads)
    with tempfile.TemporaryDirectory() as folder:
        og.save(graph, Path(folder, "pool.xml"))
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = openvino.Core().compile_model(Path(folder, "pool.xml"), "CPU", settings).create_infer_request()
    os.environ["OPGRAPH_NUM_THREADS"] = str(threads)
    runs = {
        "ort": lambda: session.run(None, feed),
        "openvino": lambda: list(request.infer(feed, share_inputs=True, share_outputs=True).values()),
        "fast": lambda: list(og.evaluate(graph, feed).values()),
        "numpy": lambda: list(og.evaluate(graph, feed).values()),
    }
    expected = runs["ort"]()
    for name, run in runs.items():
        select_kernels(name)
        for actual_output, expected_output in zip(run(), expected, strict=True):
            np.testing.assert_allclose(actual_output, expected_output, 1e-4, 1e-5)
    with threadpool_limits(threads):
        return least_times(runs | {"copy": feed["x"].copy})


def main():
    for threads in 1, len(os.sched_getaffinity(0)):
        rows = []
        for name, shape, op in cases():
            ms = measure(shape, op, threads)
            speed_ups = min(ms["ort"], ms["openvino"]) / ms["fast"], ms["ort"] / ms["numpy"]
            rows.append([name, ms["copy"], ms["ort"], ms["openvino"], ms["fast"], ms["numpy"], *speed_ups])
        speed_up_columns = list(zip(*rows))[-2:]
        for title, summarize in ("geometric mean", geometric_mean), ("worst case", min):
            rows.append([title, *[""] * 5, *map(summarize, speed_up_columns)])
        headers = ["case", "copy", "ONNX Runtime", "OpenVINO", "fast", "numpy"]
        headers += ["speed-up of fast over the faster peer", "speed-up of numpy over ONNX Runtime"]
        print_table(f"Pooling on {threads} {'thread' if threads == 1 else 'threads'}, ms", headers, rows)
    del os.environ["OPGRAPH_FAST"], os.environ["OPGRAPH_NUM_THREADS"]


if __name__ == "__main__":
    main()
