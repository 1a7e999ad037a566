"""Measures how opgraph scales: time and memory as graphs and their symbols grow, edits, imports, and a 6 GB model.

Peak memory can only be measured in a fresh process, so this module also runs itself with arguments: either the name of
a graph builder and a number of nodes, or an `opgraph` command. It then prints its measurements on one line.
"""

import compileall
import gc
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import opgraph as og
from benchmarks.harness import measure_in_new_process, peak_megabytes, print_table, time_call
from opgraph import ops


def chain(x, count):
    """Return the outputs of a graph in which each of `count` nodes follows the one before."""
    for index in range(count):
        x = (ops.Relu() if index % 2 else ops.Tanh())(x)
    return [x]


def fan_out(x, count):
    """Return the outputs of a graph in which `count` nodes read one input, and one node reads them all."""
    return [ops.Sum()(*(ops.LeakyRelu(alpha=index % 50)(x) for index in range(count)))]


def transformer(x, count):
    """Return the outputs of a stack of attention layers that has about `count` nodes in all."""
    weight, scale = og.constant(np.ones((8, 8), "f")), og.constant(np.ones(8, "f"))
    for _ in range(count // 20):
        heads_shape = ops.Concat(axis=0)(ops.Shape(end=2)(x), np.array([2, 4]))
        perms = (0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)
        q, k, v = (ops.Transpose(perm=perm)(ops.Reshape()(x @ weight, heads_shape)) for perm in perms)
        attended = ops.Transpose(perm=perms[0])(ops.Softmax()(q @ k) @ v)
        x = ops.LayerNormalization()(x + ops.Reshape()(attended, ops.Shape()(x)), scale)
    return [x]


def build_and_save(build, count):
    """Build, infer, fold and save a graph. Return the process's peak memory in MB before saving."""
    x = og.parameter("x", "float32", ["batch", "seq", 8])
    graph = og.Graph([x], build(x, count))
    og.infer_shapes(graph)
    og.fold_constants(graph)
    peak = peak_megabytes()
    with tempfile.TemporaryDirectory() as folder:
        og.save(graph, Path(folder, "model.onnx"))
    return peak


def measure_growth(build, count):
    """Print the seconds that `build_and_save` takes, and the MB that it adds before and while it saves."""
    build_and_save(build, 40)
    baseline, start = peak_megabytes(), time.perf_counter()
    peak_before_saving = build_and_save(build, count)
    print(time.perf_counter() - start, peak_before_saving - baseline, peak_megabytes() - baseline)


def bench_growth():
    """Measure graphs of three sizes, to show that time and memory grow in proportion to the nodes.

    A small graph's time is the mean of several runs, so that it meets as many slow spells of the machine as a large
    one.
    """
    rows = []
    for build in chain, fan_out, transformer:
        times = []
        for count, repeats in (10_000, 10), (100_000, 4), (1_000_000, 1):
            runs = [measure_in_new_process(__spec__.name, build.__name__, count) for _ in range(repeats)]
            times.append(statistics.mean(run[0] for run in runs))
        # The memory for each node is that of the last run, which is the largest.
        kilobytes = [megabytes * 1024 / count for megabytes in runs[0][1:]]
        rows.append([build.__name__, *times, times[1] / times[0], times[2] / times[1], *kilobytes])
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
    print_table("Build, infer, fold and save", headers, rows)


def bench_reinference():
    """Compare a full inference with one after an edit, which should cost only as much as the nodes downstream."""
    rows = []
    for downstream in 10, 1000:
        x = og.parameter("x", "float32", ["N", 3, "H", "W"])
        pool = ops.v1.MaxPool(*chain(x, 100_000 - downstream), [1, 1], [0, 0], [0, 0], [2, 2])
        graph = og.Graph([x], chain(pool.outputs[0], downstream))
        full_time = time_call(lambda graph=graph: og.infer_shapes(graph))
        edit_time = time_call(lambda pool=pool, graph=graph: (pool.set_strides([2, 2]), og.infer_shapes(graph)))
        assert str(graph.outputs[0].shape) == "[N, 3, H//2, W//2]"
        rows.append([downstream, full_time * 1e3, edit_time * 1e3, edit_time / full_time])
    print_table(
        "One setter in 100,000 nodes",
        ["nodes downstream", "full inference, ms", "setter and inference, ms", "ratio"],
        rows,
    )


def images(count):
    """Return inputs that have `count` symbols in all. Each has its own batch size, height and width."""
    return [og.parameter(f"x{i}", "float32", [f"N{i}", 3, f"H{i}", f"W{i}"]) for i in range(count // 3)]


def separate_unets(count):
    """Return a graph in which each input goes through a small U-Net of its own, which needs even sides."""
    pool, upsample = ops.MaxPool(kernel=[2, 2], strides=[2, 2]), np.array([1, 1, 2, 2], "f")
    inputs = images(count)
    return og.Graph(inputs, [ops.Concat(axis=1)(x, ops.Resize()(pool(x), None, upsample)) for x in inputs])


def joined_poolings(count):
    """Return a graph that pools each input and concatenates the results, which ties all their sizes together."""
    inputs = images(count)
    return og.Graph(inputs, [ops.Concat(axis=1)(*map(ops.MaxPool(kernel=[2, 2], strides=[2, 2]), inputs))])


def separate_caches(count):
    """Return a graph that appends the same tokens to many caches, each of which has a length of its own."""
    new = og.parameter("new", "float32", ["batch", "new", 8])
    caches = [og.parameter(f"cache{i}", "float32", ["batch", f"past{i}", 8]) for i in range(count - 2)]
    return og.Graph([new, *caches], [ops.Concat(axis=1)(cache, new) for cache in caches])


def time_command(name, path, repeats):
    """Return the least seconds that a command takes in this process, so without start-up, and with empty caches."""
    # This module also runs in the processes whose memory is measured, and those must not import the peers.
    from benchmarks.models import clear_caches, run_command
    from opgraph.cli.program import _OBJECTS_BETWEEN_COLLECTIONS

    times, usual_thresholds = [], gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)  # The `opgraph` process does the same.
    for _ in range(repeats):
        clear_caches()
        times.append(time_call(partial(run_command, name, path)))
    gc.set_threshold(*usual_thresholds)
    return min(times)


def bench_symbols():
    """Time `info` and `pad` on models whose inputs have ten times as many symbols from one to the next."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for build in separate_unets, joined_poolings, separate_caches:
            times = {"info": [], "pad": []}
            for count, repeats in (12, 5), (120, 2), (1200, 1):
                og.save(build(count), path)
                for command, seconds in times.items():
                    seconds.append(time_command(command, path, repeats))
            for command, (small, medium, large) in times.items():
                rows.append([build.__name__, f"`{command}`", small, medium, large, medium / small, large / medium])
    headers = ["graph", "command", "12 symbols, s", "120, s", "1,200, s", "first ratio", "second ratio"]
    print_table("Many input symbols", headers, rows)


def bench_import_time():
    """Time some imports and `opgraph --help` in a new process, against importing numpy and sympy."""
    compileall.compile_dir(og.__path__[0], quiet=1)  # Installing the package would compile it too.
    statements = (
        *("import numpy, sympy", "import opgraph", "import opgraph.graph", "import opgraph.ops, opgraph.passes"),
        "import opgraph.cli; opgraph.cli.main(['--help'])",
    )
    run_process = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    rounds = [
        [time_call(partial(run_process, [sys.executable, "-c", statement])) for statement in statements]
        for _ in range(9)
    ]
    times = [min(column) for column in zip(*rounds)]
    print_table(
        "Import",
        ["statement", "s", "ratio"],
        [[f"`{statement}`", seconds, seconds / times[0]] for statement, seconds in zip(statements, times)],
    )


def write_large_model(folder, layers, width):
    """Write `big.onnx` with external weights, each transposed and scaled so that `simplify` rewrites them all."""
    from onnx import TensorProto, helper, save

    weights = [helper.make_tensor("half", TensorProto.FLOAT, [], [0.5])]
    nodes = []
    weight_bytes = 4 * width * width
    with Path(folder, "big.onnx.data").open("wb") as file:
        for layer in range(layers):
            np.full(width * width, layer + 1, "f").tofile(file)
            external_data = {"location": "big.onnx.data", "offset": layer * weight_bytes, "length": weight_bytes}
            weights.append(
                TensorProto(
                    name=f"w{layer}",
                    dims=[width, width],
                    data_type=TensorProto.FLOAT,
                    data_location=TensorProto.EXTERNAL,
                    external_data=[{"key": key, "value": str(value)} for key, value in external_data.items()],
                )
            )
            nodes += [
                helper.make_node("Transpose", [f"w{layer}"], [f"t{layer}"]),
                helper.make_node("MatMul", [f"x{layer}", f"t{layer}"], [f"p{layer}"]),
                helper.make_node("Mul", [f"p{layer}", "half"], [f"x{layer + 1}"]),
            ]
    inputs = [helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["N", width])]
    outputs = [helper.make_tensor_value_info(f"x{layers}", TensorProto.FLOAT, ["N", width])]
    save(helper.make_model(helper.make_graph(nodes, "big", inputs, outputs, weights)), Path(folder, "big.onnx"))


def bench_large_model(layers=96, width=4096):
    """Measure the time and the peak memory of two commands on a model with gigabytes of weights."""
    with tempfile.TemporaryDirectory() as folder:
        write_large_model(folder, layers, width)
        commands = ["shapes", f"{folder}/big.onnx"], ["simplify", f"{folder}/big.onnx", f"{folder}/small.onnx"]
        rows = [[command[0], *measure_in_new_process(__spec__.name, *command)] for command in commands]
        assert og.load(f"{folder}/small.onnx").nodes[-1].inputs[1].constant[0, 0] == layers / 2
    weight_bytes = 4 * width * width
    title = f"{layers * weight_bytes / 2**30:.0f} GB of external weights, the largest {weight_bytes >> 20} MB"
    print_table(title, ["command", "s", "peak MB"], rows)


def main():
    bench_growth()
    bench_reinference()
    bench_symbols()
    bench_import_time()
    bench_large_model()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    elif sys.argv[1] in ("shapes", "simplify"):
        from opgraph.cli import main as command_line

        print(time_call(lambda: command_line(sys.argv[1:])), peak_megabytes())
    else:
        measure_growth(globals()[sys.argv[1]], int(sys.argv[2]))
