"""Times whole commands on full-size models, against the peers, and measures their peak memory.

This is what a user waits for: starting Python, imports, reading the file, the work, and writing the result. Each run is
a new process. The peers are called through their libraries, which spares them the reports that their commands print.

Linux starts a child's peak memory at that of its parent, so this module imports nothing large.
"""

import compileall
import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import hf_hub_download

from benchmarks.harness import geometric_mean, print_table

ROUNDS = 5
MAX_REPEATED_SECONDS = 5  # A program that takes longer is timed only once.
ROOT = Path(__file__).parents[1]
DEEP_MODEL = ROOT.parent / "shared/deep/llama32.onnx.gz"
DOWNLOADS = {"MiniLM": "Xenova/all-MiniLM-L6-v2", "Kokoro": "onnx-community/Kokoro-82M-v1.0-ONNX"}
OPGRAPH = Path(sys.executable).with_name("opgraph")

# For each of our commands, the peers that do its job. Each is a program that reads `source` and writes `target`.
PEERS = {
    "infer": {
        "onnx-shape-inference": "import onnx_ir, onnx_shape_inference as peer; "
        "onnx_ir.save(peer.infer_symbolic_shapes(onnx_ir.load(source)), target)",
    },
    "simplify": {
        "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(source)[0], target)",
        "onnxslim": "import onnx, onnxslim; onnx.save(onnxslim.slim(source), target)",
    },
}
CHECK = "import onnx; onnx.checker.check_model(target)"


class Usage(NamedTuple):
    """What a process took."""

    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f}, {self.megabytes:,.0f}"


def measure(command):
    """Run a program, which must succeed, and return its `Usage`."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, resources = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(seconds, resources.ru_maxrss / 1024)


def python_command(program, source, target):
    return [sys.executable, "-c", f"import sys; _, source, target = sys.argv; {program}", source, target]


def race(commands, target):
    """Return the `Usage` of each command's fastest run. They take turns, and each writes a file that is not there."""
    best = {}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            if name in best and best[name].seconds > MAX_REPEATED_SECONDS:
                continue
            target.unlink(missing_ok=True)
            usage = measure(command)
            if name not in best:
                measure(python_command(CHECK, target, target))
            best[name] = min(usage, best.get(name, usage))
    return best


def models(folder):
    """Yield the name and the path of each model."""
    for name, repository in DOWNLOADS.items():
        yield name, Path(hf_hub_download(repository, "onnx/model.onnx"))
    if DEEP_MODEL.exists():
        path = folder / DEEP_MODEL.stem
        path.write_bytes(gzip.decompress(DEEP_MODEL.read_bytes()))
        yield "A decoder of 7,411 nodes", path
    else:
        print("The deep decoder is skipped: ../shared is absent.")


def main():
    compileall.compile_dir(ROOT / "opgraph", quiet=1)  # pip does this on installing, but not for an editable install.
    rows, report_rows = [], []
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "result.onnx")
        for name, source in models(Path(folder)):
            for job, peers in PEERS.items():
                commands = {peer: python_command(program, source, target) for peer, program in peers.items()}
                usages = race({"opgraph": [OPGRAPH, job, source, target], **commands}, target)
                own = usages.pop("opgraph")
                fastest = min(usages, key=usages.get)
                rows.append([name, job, own, fastest, usages[fastest], usages[fastest].seconds / own.seconds])
            report_rows.append([name, *(measure([OPGRAPH, job, source]) for job in ("shapes", "info", "sizes"))])
    rows.append(["geometric mean", *[""] * 4, geometric_mean(row[-1] for row in rows)])
    headers = ["model", "command", "opgraph", "fastest peer", "its figures", "speed-up"]
    print_table("Whole processes, in seconds and peak MB", headers, rows)
    print_table("Reports, in seconds and peak MB", ["model", "shapes", "info", "sizes"], report_rows)


if __name__ == "__main__":
    main()
