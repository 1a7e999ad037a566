"""An image larger than the memory that the process may take, through the corpus's U-Net in ONNX Runtime."""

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
SIDE, TILE, ROWS = 8192, 768, 256


def write_image(path):
    rng = np.random.default_rng(0)
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (1, 3, SIDE, SIDE)}
        )
        for _ in range(3 * SIDE // ROWS):
            rng.standard_normal((ROWS, SIDE), "f").tofile(file)


def run(folder):
    graph, session = og.load(MODEL), onnxruntime.InferenceSession(MODEL)
    image, start = np.load(folder / "image.npy", mmap_mode="r"), time.perf_counter()
    plan = og.tiling(graph, dict.fromkeys(graph.symbols, 1) | {"H": SIDE, "W": SIDE}, {"H": TILE, "W": TILE})
    planned, (kind,) = time.perf_counter(), plan.outputs.values()
    mask = np.lib.format.open_memmap(folder / "mask.npy", "w+", kind.dtype.numpy, kind.static_shape)
    plan.run(lambda feed: session.run(None, feed), {graph.inputs[0].name: image}, out=[mask])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"\nTiling {SIDE} x {SIDE}: {image.nbytes / 1e6:.0f} MB in, {mask.nbytes / 1e6:.0f} MB out\n{plan}")
    print(f"planned in {planned - start:.2f} s, run in {time.perf_counter() - planned:.1f} s")
    print(f"peak memory {peak / 1e6:.0f} MB")


if __name__ == "__main__" and sys.argv[1:]:
    run(Path(sys.argv[1]))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_image(Path(scratch, "image.npy"))
        subprocess.run([sys.executable, "-m", "benchmarks.tiling", scratch], check=True)
