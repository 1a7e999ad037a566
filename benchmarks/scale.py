"""Time and memory as graphs grow, re-inference, import time, and a model of 6 GB."""

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import opgraph as og
from benchmarks.harness import in_new_process, peak_megabytes, seconds, table
from opgraph import ops


def chain(x, count):
    for at in range(count):
        x = (ops.Relu() if at % 2 else ops.Tanh())(x)
    return [x]


def fan_out(x, count):
    return [ops.Sum()(*(ops.LeakyRelu(alpha=at % 50)(x) for at in range(count)))]


def transformer(x, count):
    weight, scale = og.constant(np.ones((8, 8), "f")), og.constant(np.ones(8, "f"))
    for _ in range(count // 20):
        heads = ops.Concat(axis=0)(ops.Shape(end=2)(x), np.array([2, 4]))
        orders = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
        q, k, v = (ops.Transpose(perm=order)(ops.Reshape()(x @ weight, heads)) for order in orders)
        mixed = ops.Transpose(perm=orders[0])(ops.Softmax()(q @ k) @ v)
        x = ops.LayerNormalization()(x + ops.Reshape()(mixed, ops.Shape()(x)), scale)
    return [x]


def build_and_save(kind, count):
    """Returns the process's peak in MB before saving."""
    x = og.parameter("x", "float32", ["batch", "seq", 8])
    graph = og.Graph([x], kind(x, count))
    og.infer_shapes(graph)
    og.fold_constants(graph)
    peak = peak_megabytes()
    with tempfile.TemporaryDirectory() as folder:
        og.save(graph, Path(folder, "model.onnx"))
    return peak


def measure_growth(kind, count):
    build_and_save(kind, 40)
    before, start = peak_megabytes(), time.perf_counter()
    unsaved = build_and_save(kind, count)
    print(time.perf_counter() - start, unsaved - before, peak_megabytes() - before)


def growth():
    """The mean of several small runs, which meets as many slow spells of the machine as a large one does."""
    rows = []
    for kind in chain, fan_out, transformer:
        times = []
        for count, repeats in (10_000, 10), (100_000, 4), (1_000_000, 1):
            runs = [in_new_process(__spec__.name, kind.__name__, count) for _ in range(repeats)]
            times.append(statistics.mean(run[0] for run in runs))
        kilobytes = [megabytes * 1024 / count for megabytes in runs[0][1:]]
        rows.append([kind.__name__, *times, times[1] / times[0], times[2] / times[1], *kilobytes])
    headers = [
        "graph",
        "10^4 nodes, s",
        "10^5, s",
        "10^6, s",
        "first ratio",
        "second ratio",
        "KB a node",
        "while saving",
    ]
    table("Build, infer, fold and save", headers, rows)


def reinference():
    rows = []
    for downstream in 10, 1000:
        x = og.parameter("x", "float32", ["N", 3, "H", "W"])
        pool = ops.v1.MaxPool(*chain(x, 100_000 - downstream), [1, 1], [0, 0], [0, 0], [2, 2])
        graph = og.Graph([x], chain(pool.outputs[0], downstream))
        full = seconds(lambda graph=graph: og.infer_shapes(graph))
        edit = seconds(lambda pool=pool, graph=graph: (pool.set_strides([2, 2]), og.infer_shapes(graph)))
        assert str(graph.outputs[0].shape) == "[N, 3, H//2, W//2]"
        rows.append([downstream, full * 1e3, edit * 1e3, edit / full])
    table(
        "One setter in 100,000 nodes",
        ["nodes downstream", "full inference, ms", "setter and inference, ms", "ratio"],
        rows,
    )


def import_time():
    compileall.compile_dir(og.__path__[0], quiet=1)  # as installing does
    lines = (
        *("import numpy, sympy", "import opgraph", "import opgraph.graph", "import opgraph.ops, opgraph.passes"),
        "import opgraph.cli; opgraph.cli.main(['--help'])",
    )
    start = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    rounds = [[seconds(partial(start, [sys.executable, "-c", line])) for line in lines] for _ in range(9)]
    times = [min(column) for column in zip(*rounds)]
    table("Import", ["statement", "s", "ratio"], [[f"`{line}`", t, t / times[0]] for line, t in zip(lines, times)])


def large_model(layers=96, width=4096):
    """Each weight is transposed and scaled, so that simplifying has to rewrite all of them."""
    from onnx import TensorProto, helper, save

    with tempfile.TemporaryDirectory() as folder:
        weights, nodes, size = [helper.make_tensor("half", TensorProto.FLOAT, [], [0.5])], [], 4 * width * width
        with Path(folder, "big.onnx.data").open("wb") as file:
            for at in range(layers):
                np.full(width * width, at + 1, "f").tofile(file)
                place = {"location": "big.onnx.data", "offset": at * size, "length": size}
                entries = [{"key": key, "value": str(value)} for key, value in place.items()]
                weights.append(
                    TensorProto(name=f"w{at}", dims=[width, width], data_type=1, data_location=1, external_data=entries)
                )
                steps = (
                    ("Transpose", [f"w{at}"], f"t{at}"),
                    ("MatMul", [f"x{at}", f"t{at}"], f"p{at}"),
                    ("Mul", [f"p{at}", "half"], f"x{at + 1}"),
                )
                nodes += [helper.make_node(op, inputs, [output]) for op, inputs, output in steps]
        ends = ([helper.make_tensor_value_info(f"x{at}", 1, ["N", width])] for at in (0, layers))
        save(helper.make_model(helper.make_graph(nodes, "big", *ends, weights)), Path(folder, "big.onnx"))
        commands = ["shapes", f"{folder}/big.onnx"], ["simplify", f"{folder}/big.onnx", f"{folder}/small.onnx"]
        rows = [[command[0], *in_new_process(__spec__.name, *command)] for command in commands]
        assert og.load(f"{folder}/small.onnx").nodes[-1].inputs[1].constant[0, 0] == layers / 2
    table(
        f"{layers * size / 2**30:.0f} GB of external weights, the largest {size >> 20} MB",
        ["command", "s", "peak MB"],
        rows,
    )


def main():
    growth()
    reinference()
    import_time()
    large_model()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    elif sys.argv[1] in ("shapes", "simplify"):
        from opgraph.cli import main as command_line

        print(seconds(lambda: command_line(sys.argv[1:])), peak_megabytes())
    else:
        measure_growth(globals()[sys.argv[1]], int(sys.argv[2]))
