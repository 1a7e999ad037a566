"""Runs the benchmarks that the arguments name, or all of them, each in a process of its own."""

import importlib.metadata
import os
import platform
import subprocess
import sys

BENCHMARKS = ["commands", "models", "pooling", "evaluation", "scale", "tiling", "streaming"]
# The dependencies and the peers, whose versions are printed above the results.
PACKAGES = "numpy ml_dtypes numba sympy onnx onnxruntime openvino onnx-shape-inference onnxsim onnxslim onnxscript"

print(f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}")
print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES.split()), flush=True)
for name in sys.argv[1:] or BENCHMARKS:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
