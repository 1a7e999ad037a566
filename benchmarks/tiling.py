"""Runs the corpus's U-Net in ONNX Runtime on a very large image, tile by tile, and reports the time and peak memory.

The image and the result are files that are mapped into memory. The run has a process of its own, for which this module
calls itself with the folder that holds the image.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import opgraph as og

MODEL = Path(__file__).parents[2] / "shared/models/unet_trace.onnx"
SIDE = 8192  # The image's height and width.
TILE = 768
ROWS_PER_CHUNK = 256


def write_image(path):
    """Write a random image as a `.npy` file, a few rows at a time so that it is never in memory as a whole."""
    rng = np.random.default_rng(0)
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (1, 3, SIDE, SIDE)}
        )
        for _ in range(3 * SIDE // ROWS_PER_CHUNK):
            rng.standard_normal((ROWS_PER_CHUNK, SIDE), "f").tofile(file)


def run_tiled(folder):
    """Plan the tiles, run `image.npy` in the folder into `mask.npy`, and print the measurements."""
    graph, session = og.load(MODEL), onnxruntime.InferenceSession(MODEL)
    image = np.load(folder / "image.npy", mmap_mode="r")
    start = time.perf_counter()
    plan = og.tiling(graph, dict.fromkeys(graph.symbols, 1) | {"H": SIDE, "W": SIDE}, {"H": TILE, "W": TILE})
    planned_time = time.perf_counter()
    (output_type,) = plan.outputs.values()
    mask = np.lib.format.open_memmap(folder / "mask.npy", "w+", output_type.dtype.numpy, output_type.static_shape)
    plan.run(lambda feed: session.run(None, feed), {graph.inputs[0].name: image}, out=[mask])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"\nTiling {SIDE} x {SIDE}: {image.nbytes / 1e6:.0f} MB in, {mask.nbytes / 1e6:.0f} MB out\n{plan}")
    print(f"planned in {planned_time - start:.2f} s, run in {time.perf_counter() - planned_time:.1f} s")
    print(f"peak memory {peak / 1e6:.0f} MB")


if __name__ == "__main__" and sys.argv[1:]:
    run_tiled(Path(sys.argv[1]))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_image(Path(scratch, "image.npy"))
        subprocess.run([sys.executable, "-m", "benchmarks.tiling", scratch], check=True)
