"""Pooling against ONNX Runtime and OpenVINO's CPU plugin."""

import os
import tempfile
from pathlib import Path

import numpy as np

import opgraph as og
from benchmarks.harness import best, geometric_mean, ort_session, table
from opgraph import ops


def window(kind, rank, kernel, stride, pad, **more):
    return kind(kernel=[kernel] * rank, strides=[stride] * rank, pads_begin=[pad] * rank, pads_end=[pad] * rank, **more)


WINDOWS = [
    ((8, 64, 112, 112), 3, 2, 1),
    ((4, 64, 224, 224), 2, 2, 0),
    ((8, 256, 28, 28), 3, 1, 1),
    ((8, 256, 20, 20), 13, 1, 6),
    ((8, 128, 4000), 3, 2, 1),
    ((2, 32, 16, 56, 56), 3, 2, 1),
]
CASES = [
    (f"{name} {shape} k{k} s{s} p{p}", shape, window(kind, len(shape) - 2, k, s, p))
    for shape, k, s, p in WINDOWS
    for name, kind in (("max", ops.MaxPool), ("avg", ops.AvgPool))
] + [
    ("global avg (8, 1024, 14, 14)", (8, 1024, 14, 14), ops.GlobalAveragePool()),
    ("adaptive avg (8, 256, 38, 38) to 7", (8, 256, 38, 38), ops.AdaptiveAvgPool(output_size=(7, 7))),
    (
        "max with indices (8, 64, 112, 112) k3 s2 p1",
        (8, 64, 112, 112),
        window(ops.MaxPool, 2, 3, 2, 1, with_indices=True),
    ),
]


def measure(shape, op, threads):
    import openvino
    from threadpoolctl import threadpool_limits

    x = og.parameter("x", "float32", shape)
    graph, feed = og.Graph([x], og.Node(op, [x]).outputs), {"x": np.random.default_rng(0).standard_normal(shape, "f")}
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
    times, expected = {"copy": best(feed["x"].copy)}, runs["ort"]()
    for name, run in runs.items():
        os.environ["OPGRAPH_FAST"] = str(int(name == "fast"))
        for ours, theirs in zip(run(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5)
        with threadpool_limits(threads):
            times[name] = best(run) * 1e3
    return times | {"copy": times["copy"] * 1e3}


def main():
    for threads in 1, len(os.sched_getaffinity(0)):
        rows = []
        for name, shape, op in CASES:
            t = measure(shape, op, threads)
            ratios = t["fast"] / min(t["ort"], t["openvino"]), t["numpy"] / t["ort"]
            rows.append([name, t["copy"], t["ort"], t["openvino"], t["fast"], t["numpy"], *ratios])
        means = [geometric_mean(row[at] for row in rows) for at in (-2, -1)]
        headers = ["case", "copy", "ONNX Runtime", "OpenVINO", "fast", "numpy", "fast / best", "numpy / ONNX Runtime"]
        table(
            f"Pooling on {threads} thread{'s' * (threads > 1)}, ms",
            headers,
            [*rows, ["geometric mean", *[""] * 5, *means]],
        )
    del os.environ["OPGRAPH_FAST"], os.environ["OPGRAPH_NUM_THREADS"]


if __name__ == "__main__":
    main()
