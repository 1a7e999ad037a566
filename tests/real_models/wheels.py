"""This module downloads models that their makers ship in wheels on PyPI, and makes inputs for them."""

import functools
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx

# Each entry is a package, the end of the model's path in its wheel, and the input shapes for two runs. An integer in
# place of a shape is the value of a scalar input.
FILES = {
    "det": ("rapidocr==3.10.0", "_det_small.onnx", [{"x": (1, 3, 64, 96)}, {"x": (2, 3, 128, 32)}]),
    "rec": ("rapidocr==3.10.0", "_rec_small.onnx", [{"x": (1, 3, 48, 160)}, {"x": (2, 3, 48, 77)}]),
    "cls": ("rapidocr==3.10.0", "_cls_mobile.onnx", [{"x": (1, 3, 48, 192)}, {"x": (2, 3, 50, 70)}]),
    "silero": (
        "silero-vad==6.3",
        "/silero_vad.onnx",
        [{"input": (1, 576), "state": (2, 1, 128), "sr": 16000}, {"input": (3, 288), "state": (2, 3, 128), "sr": 8000}],
    ),
    "magika": ("magika==1.0.3", "/model.onnx", [{"bytes": (1, 2048)}, {"bytes": (3, 2048)}]),
}


@functools.cache
def _models_in(package):
    """Download a package's wheel and return the bytes of each ONNX file in it, by path."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary", ":all:", "-d", folder]
        subprocess.run([*command, package], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist() if name.endswith(".onnx")}


def read(package, ending):
    """Return the bytes of the one ONNX file in a package's wheel whose path has the given ending."""
    (data,) = (data for path, data in _models_in(package).items() if path.endswith(ending))
    return data


def load(name):
    """Return the named model of FILES, and a feed for each of its runs."""
    package, ending, cases = FILES[name]
    rng = np.random.default_rng(0)

    def make_input(key, shape):
        if isinstance(shape, int):
            return np.array(shape)
        return rng.integers(0, 256, shape, np.int32) if key == "bytes" else rng.standard_normal(shape, "f") / 4

    feeds = []
    for case in cases:
        feeds.append({key: make_input(key, shape) for key, shape in case.items()})
    return onnx.load_from_string(read(package, ending)), feeds
