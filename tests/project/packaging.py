"""Installs the project into fresh environments: `python -m tests.project.packaging wheel git oldest oldest-quick`."""

import os
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# These cover what differs most between the releases of `onnx` and numpy: tensors, schemas and kernels.
QUICK_TESTS = [
    "tests/types",
    "tests/ops/test_scalars.py",
    "tests/formats/onnx/test_installed.py",
    "tests/formats/onnx/test_conformance.py",
    "tests/formats/onnx/test_files.py",
    "tests/formats/onnx/test_op_versions.py",
    "tests/precision",
]


def lower_bounds(*extras):
    """Return the requirements of the project and of these extras, each pinned to its lower bound."""
    requirements = list(PROJECT["dependencies"])
    for extra in extras:
        requirements += PROJECT["optional-dependencies"][extra]
    return [requirement.replace(">=", "==") for requirement in requirements]


def check_oldest_quickly(folder):
    """Run some of the tests with the oldest onnx, numpy and ml_dtypes put in front of this environment's own."""
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--no-warn-conflicts", "--target", folder]
    pins = [pin for pin in lower_bounds() if pin.startswith(("ml_dtypes", "numpy", "onnx"))]
    subprocess.run([*install, *pins], check=True)
    environment = os.environ | {"PYTHONPATH": str(folder)}
    tests = [sys.executable, "-m", "pytest", "-q", "-k", "not expanded and not own_runner", *QUICK_TESTS]
    subprocess.run(tests, check=True, cwd=ROOT, env=environment)


def check(how, folder):
    if how == "oldest-quick":
        return check_oldest_quickly(folder)

    def run(*command, cwd=folder):
        subprocess.run([str(part) for part in command], check=True, cwd=cwd)

    venv.create(folder / "env", with_pip=True)
    python, pip = folder / "env/bin/python", [folder / "env/bin/pip", "install", "-q"]
    if how == "oldest":
        run(*pip, *lower_bounds("fast"), f"{ROOT}[test]")
        run(pip[0], "uninstall", "-q", "-y", "openvino-telemetry")
        run(python, "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal", cwd=ROOT)
        # Most tests take the newest ONNX Runtime for the truth. opgraph itself uses one only to compare models.
        run(*pip, *lower_bounds("onnxruntime"))
        return run(python, "-m", "pytest", "-q", "tests/comparison", cwd=ROOT)
    if how == "wheel":
        run(sys.executable, "-m", "build", "-q", "--outdir", folder, ROOT)
    run(*pip, next(folder.glob("*.whl")) if how == "wheel" else f"git+{ROOT.as_uri()}")
    (folder / "demo.py").write_bytes((ROOT / "examples/demo.py").read_bytes())
    run(python, "demo.py")
    run(python, "-c", "import opgraph, pathlib; assert pathlib.Path(opgraph.__path__[0], 'py.typed').exists()")
    return run(folder / "env/bin/opgraph", "--version")


if __name__ == "__main__":
    for how in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            check(how, Path(folder))
