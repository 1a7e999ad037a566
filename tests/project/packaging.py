"""Installs the project into fresh environments: `python -m tests.project.packaging wheel git oldest`."""

import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def check(how, folder):
    def run(*command, cwd=folder):
        subprocess.run([str(part) for part in command], check=True, cwd=cwd)

    venv.create(folder / "env", with_pip=True)
    python, pip = folder / "env/bin/python", [folder / "env/bin/pip", "install", "-q"]
    if how == "oldest":
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        pins = [
            wanted.replace(">=", "==") for wanted in project["dependencies"] + project["optional-dependencies"]["fast"]
        ]
        run(*pip, *pins, f"{ROOT}[test]")
        run(pip[0], "uninstall", "-q", "-y", "openvino-telemetry")
        return run(python, "-m", "pytest", "-q", "-n", "auto", cwd=ROOT)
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
