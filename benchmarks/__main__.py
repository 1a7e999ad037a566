"""Runs every benchmark, each in a process of its own."""

import importlib.metadata
import os
import platform
import subprocess
import sys

PEERS = "numpy numba sympy onnx onnxruntime openvino onnx-shape-inference onnxsim onnxslim onnxscript"

print(f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}")
print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in PEERS.split()), flush=True)
for name in sys.argv[1:] or ["models", "pooling", "evaluation", "scale", "tiling"]:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
