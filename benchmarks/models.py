"""Times shape inference, simplification and the reporting commands on real models.

The models are those in `../shared`: a small corpus with known true shapes, and a larger zoo. Inference and
simplification are raced against the peers, which are other tools that do the same job. A tool is a function from one
ONNX model to another. Each warms up on one small model, and caches are emptied before each timing, so that no timing
is a memoized repeat.
"""

import contextlib
import copy
import functools
import gc
import importlib
import io
import logging
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import onnx
import sympy

import opgraph as og
from benchmarks.harness import geometric_mean, ort_session, print_table, time_call
from opgraph.cli import main as command_line
from tests.support import MODELS, assert_same, corpus, corpus_feeds, corpus_tool, parse, run_ort, shared_tool

TIMEOUT_SECONDS = 20  # A tool that takes longer counts as failing.
ROUNDS = 3
MAX_REPEATED_MS = 1000  # A tool that takes longer is timed only once.
# The packages and modules that cache dims or types. The other caches describe op classes and ONNX's schemas.
_MODULES_WITH_CACHES = (
    "opgraph.dims",
    "opgraph.types",
    "opgraph.ops",
    "opgraph.analysis",
    "opgraph.graph.inference.cache",
    "opgraph.formats.onnx.value_types",
)
WARM_UP_MODEL = """(float[n, 2, 9] x, float[2, 2, 2] w) => (float[?, ?] y) {
    c = Conv(x, w)  s = Shape(c)  r = Reshape(c, s)  y = Flatten(r) }"""


class Timing(NamedTuple):
    """How long one call of a tool took, and what it returned."""

    ms: float
    result: object


def opgraph_tool(transform):
    """Return a tool that imports a model, calls `transform` on its graph and exports it, as the peers have to."""

    def run(model):
        graph = og.load(model)
        transform(graph)
        return og.to_onnx(graph)

    run.__name__ = "opgraph"
    return run


def clear_caches():
    """Empty sympy's cache, which the peers use too, and every cache of opgraph that holds a dim or a type."""
    sympy.core.cache.clear_cache()
    for name, module in list(sys.modules.items()):
        if name.startswith(_MODULES_WITH_CACHES):
            for member in vars(module).values():
                if hasattr(member, "cache_clear"):
                    member.cache_clear()
    gc.collect()


class _Timeout(BaseException):
    """Interrupts a tool that takes too long. It is not an `Exception`, because the peers would catch that."""


def _raise_timeout(*_):
    raise _Timeout


def time_tool(tool, argument):
    """Return the `Timing` of one call with empty caches, or None if the tool fails or takes too long."""
    clear_caches()
    signal.signal(signal.SIGALRM, _raise_timeout)
    signal.alarm(TIMEOUT_SECONDS)
    start = time.perf_counter()
    try:
        result = tool(argument)
        return Timing((time.perf_counter() - start) * 1e3, result)
    except (Exception, _Timeout):
        return None
    finally:
        signal.alarm(0)


def race(tools, argument):
    """Return each tool's best `Timing`, or None for one that fails.

    The tools take turns, so that a slow spell of the machine hits them all alike.
    """
    best = [time_tool(tool, copy.deepcopy(argument)) for tool in tools]
    for _ in range(ROUNDS - 1):
        for index, tool in enumerate(tools):
            if best[index] is None or best[index].ms >= MAX_REPEATED_MS:
                continue
            timing = time_tool(tool, copy.deepcopy(argument))
            if timing is not None and timing.ms < best[index].ms:
                best[index] = timing
    return best


def warm_up(tools, argument):
    """Call each tool once, so that its imports are not timed, and hide what they allocate from the cycle collector."""
    for tool in tools:
        with contextlib.suppress(Exception):
            tool(copy.deepcopy(argument))
    gc.collect()
    gc.freeze()


def corpus_models():
    """Yield the name, the model and one set of inputs for each model of the corpus."""
    for name in MODELS:
        model, truth = corpus(name)
        yield name, model, corpus_feeds(truth)[0]


def zoo_models():
    """Yield the name, the model and one set of inputs for each model of the zoo."""
    zoo = shared_tool("zoo")
    for name, entry in zoo.index().items():
        yield name, zoo.load(name), next(iter(shared_tool("oracle").feeds(entry)))


def summarize_ratios(ratios, bound):
    below = sum(ratio < bound for ratio in ratios)
    return (
        f"geometric mean {geometric_mean(ratios):.3g}, least {min(ratios):.3g}, {below} of {len(ratios)} below {bound}"
    )


def time_cells(timings):
    return ["fails" if timing is None else timing.ms for timing in timings]


def bench_inference(title, models):
    """Time shape inference. The speed-up is over the fastest peer that is symbolic, which onnx's own is not."""
    tools = [opgraph_tool(og.infer_shapes), *shared_tool("peers").INFERRERS]
    warm_up(tools, parse(WARM_UP_MODEL))
    rows = []
    for name, model, _ in models:
        own, onnx_builtin, *symbolic_peers = race(tools, model)
        if name in MODELS:
            assert "wrong" not in corpus_tool().judge(own.result, corpus(name)[1]).values()
        peer_times = [timing.ms for timing in symbolic_peers if timing is not None]
        speed_up = min(peer_times) / own.ms if peer_times else ""
        rows.append([name, own.ms, *time_cells([onnx_builtin, *symbolic_peers]), speed_up])
    headers = ["model", "opgraph", "onnx (C++)", "ONNX Runtime", "onnx-shape-inference", "speed-up"]
    print_table(f"Shape inference on {title}, ms", headers, rows)
    print(f"\nSpeed-up: {summarize_ratios([row[-1] for row in rows if row[-1]], 1)}")


def count_nodes_if_correct(model, feed, expected):
    """Return the number of nodes in a peer's result, or None unless it runs and computes the expected outputs."""
    try:
        assert_same(run_ort(model, feed), expected, atol=1e-4)
    except Exception:
        return None
    return corpus_tool().count_nodes(model.graph)


def bench_simplification(title, models):
    """Time simplification, and compare the nodes that are left with the fewest in any peer's correct result."""
    tools = [opgraph_tool(og.simplify), *shared_tool("peers").SIMPLIFIERS]
    warm_up(tools, parse(WARM_UP_MODEL))
    rows = []
    for name, model, feed in models:
        own, *peers = race(tools, model)
        expected = run_ort(model, feed)
        assert shared_tool("oracle").same(run_ort(own.result, feed), expected), name
        own_nodes = corpus_tool().count_nodes(own.result.graph)
        finished = [timing for timing in peers if timing is not None]
        peer_nodes = [count_nodes_if_correct(timing.result, feed, expected) for timing in finished]
        fewest_nodes = min(filter(None, peer_nodes), default=corpus_tool().count_nodes(model.graph))
        speed_up = min(timing.ms for timing in finished) / own.ms
        rows.append([name, own.ms, *time_cells(peers), own_nodes, fewest_nodes, speed_up])
    headers = ["model", "opgraph", "onnxsim", "onnxslim", "onnxscript", "our nodes", "best peer's nodes", "speed-up"]
    print_table(f"Simplification of {title}, ms", headers, rows)
    *_, own_counts, peer_counts, speed_ups = zip(*rows)
    print(f"\nSpeed-up: {summarize_ratios(speed_ups, 0.8)}. Nodes left: {sum(own_counts)} against {sum(peer_counts)}")


def run_command(name, path):
    """Run a command on a model in this process, and discard what it prints."""
    arguments = [name, str(path)]
    if name in ("infer", "pad"):
        arguments.append(str(path.with_name("out.onnx")))
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert command_line(arguments) == 0


def bench_reports():
    """Time the reporting commands against `infer`, in one process, as starting Python would hide every difference."""
    commands = ["infer", "info", "sizes", "cost"]
    tools = [functools.partial(run_command, command) for command in commands]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        onnx.save(parse(WARM_UP_MODEL), path)
        warm_up(tools, path)
        for name, model, _ in zoo_models():
            onnx.save(model, path)
            infer, *reports = race(tools, path)
            rows.append([name, infer.ms, *(report.ms / infer.ms for report in reports)])
    ratio_columns = list(zip(*rows))[2:]
    rows.append(["geometric mean", "", *map(geometric_mean, ratio_columns)])
    rows.append(["greatest", "", *map(max, ratio_columns)])
    print_table("Reports on the zoo, as multiples of `opgraph infer`", ["model", "infer, ms", *commands[1:]], rows)


def bench_speed_after_simplifying():
    """Time ONNX Runtime on each model before and after `simplify`, which must not make it slower."""
    rows = []
    for name, model, feed in corpus_models():
        sessions = [ort_session(version, 1) for version in (model, opgraph_tool(og.simplify)(model))]
        runs = [functools.partial(session.run, None, feed) for session in sessions]
        rounds = [list(map(time_call, runs)) for _ in range(200)]
        before, after = (min(column) * 1e6 for column in zip(*rounds))
        rows.append([name, round(before), round(after), after / before])
    rows.append(["geometric mean", "", "", geometric_mean(row[-1] for row in rows)])
    print_table("ONNX Runtime before and after simplify, microseconds", ["model", "before", "after", "ratio"], rows)


def main():
    if not MODELS:
        print("The benchmarks on models are skipped: ../shared is absent.")
        return
    for name in _MODULES_WITH_CACHES:
        importlib.import_module(name)  # If one were renamed, its caches would silently stay full.
    logging.disable(logging.CRITICAL)
    # ONNX Runtime's inference tool leaves files in the working directory when it fails.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for benchmark in bench_inference, bench_simplification:
            benchmark("the corpus", corpus_models())
            benchmark("the zoo", zoo_models())
    bench_reports()
    bench_speed_after_simplifying()


if __name__ == "__main__":
    main()
