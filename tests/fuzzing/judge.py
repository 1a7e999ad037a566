"""Holds what opgraph says of a random model, and makes of it, against ONNX Runtime and the checker."""

import contextlib
import random
from collections import Counter

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import runtime
from tests.fuzzing.generator import LARGE
from tests.support import exposed, score

BINDINGS = 8


def judge(generator):
    """Raises an AssertionError for a fault; returns counts of what was compared."""
    model, counts = generator.finished(), Counter(graphs=1)
    everything, cases = exposed(model), []
    for sizes in _bindings(generator):
        feed = generator.feed(sizes)
        found = runtime.run(everything, feed)
        if isinstance(found, runtime.LoadFailure):
            return Counter(unloadable=1)
        if not isinstance(found, runtime.Crash) and _has_declared_ranks(model, found):
            cases.append((sizes, feed, found))
    try:
        graph = og.load(model)
        valid = og.valid_sizes(graph)
    except og.OpgraphError as error:
        runs = [found for _, _, found in cases if isinstance(found, dict) and not _has_empty(found)]
        assert not runs or _runtime_is_lenient(str(error)), f"refused a model that runs: {error}"
        return counts + Counter(refused=1)
    rewritten = _rewritten(model, counts)
    for sizes, feed, found in cases:
        sizes = {name: sizes[name] for name in graph.symbols}
        with _noting(f"at {sizes}"):
            verdict = valid.accepts(sizes)
            counts[f"accepts {verdict}, {'runs' if isinstance(found, dict) else 'fails'}"] += 1
            if not isinstance(found, dict):
                assert not verdict or _is_excused(graph, everything, sizes, feed), f"accepted, but: {found}"
            elif verdict is False:
                first = valid.violations(sizes)[0]
                is_lenient = _runtime_is_lenient(first.reason) or _has_empty(found | feed)
                assert is_lenient, f"rejected sizes that run: {first.node.op.name}: {first.reason}"
            else:
                _compare(model, graph, rewritten, sizes, feed, found)
    return counts


def _bindings(generator):
    rng, base = random.Random(generator.count), generator.sizes
    yield base
    for _ in range(BINDINGS - 1):
        changed = rng.sample(list(base), rng.choice([1, 1, 2, 3]))
        sizes = base | {
            name: rng.choice([0, 1, 1, 2, 3, 4, 5, 6, 9, base[name] + 1, 2 * base[name]]) for name in changed
        }
        yield sizes | ({LARGE: int(2 ** rng.uniform(8, 20))} if LARGE in base else {})


@contextlib.contextmanager
def _noting(text):
    try:
        yield
    except Exception as error:
        error.add_note(text)
        raise


def _has_declared_ranks(model, found):
    declared = [(info.name, info.type.tensor_type.shape) for info in model.graph.output if info.HasField("type")]
    return not isinstance(found, dict) or all(found[name].ndim == len(shape.dim) for name, shape in declared)


def _has_empty(arrays):
    """The runtime skips many checks on empty tensors."""
    return any(isinstance(x, np.ndarray) and not x.size for x in arrays.values())


def _runtime_is_lenient(reason):
    return "does not fit size" in reason


def _is_excused(graph, model, sizes, feed):
    """True is about sizes: the caller's values may be to blame. The runtime also refuses some empty tensors."""
    inputs = (value for node in graph.nodes for value in (*node.inputs, *node.outputs) if value and value.shape.rank)
    if any(0 in value.shape.evaluate(sizes) for value in inputs):
        return True
    rng = random.Random(0)
    for attempt in range(12):
        plain = {name: np.full_like(x, attempt if attempt < 2 else rng.randrange(2)) for name, x in feed.items()}
        if isinstance(runtime.run(model, plain), dict):
            return True
    return False


def _passes_the_checker(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _rewritten(model, counts):
    folded, simple = og.load(model), og.load(model)
    og.fold_constants(folded)
    og.simplify(simple)
    assert not og.simplify(simple), "simplify stopped short"
    results = {"fold": og.to_onnx(folded), "simplify": og.to_onnx(simple)}
    if _passes_the_checker(model):
        counts["checked"] += 1
        for name, result in results.items():
            with _noting(f"after {name}"):
                onnx.checker.check_model(result, full_check=True)
    return results


def _compare(model, graph, rewritten, sizes, feed, found):
    shapes = {name: x.shape for name, x in found.items() if isinstance(x, np.ndarray)}
    for name in score(graph, shapes, sizes)[0]:
        value = graph.value(name)
        raise AssertionError(f"wrong shape: {value.node.op.name} {name} is {shapes[name]}, not {value.shape}")
    expected = {info.name: found[info.name] for info in model.graph.output}
    for name, result in rewritten.items():
        difference = _difference(runtime.run(result, feed), expected)
        assert not difference, f"{name} changed the result: {difference}"
    if all(node.op.has_kernel for node in graph.nodes):
        _compare_kernels(model, graph, feed, expected)


def _compare_kernels(model, graph, feed, expected):
    """A kernel may differ from the runtime's only where folding, with every input constant, leaves its node alone."""
    try:
        difference = _difference(og.evaluate(graph, feed), expected)
    except og.OpgraphError as error:
        difference = str(error)
    if difference:
        baked = og.load(model)
        for value in baked.inputs:
            if value.name in feed:
                baked.replace(value, og.constant(feed[value.name]))
        og.fold_constants(baked, dequantize=True)
        difference = _difference(runtime.run(og.to_onnx(baked), feed), expected)
        assert not difference, f"a kernel is wrong: {difference}"


def _difference(found, expected):
    if isinstance(found, runtime.Failure):
        return str(found)
    for name, theirs in expected.items():
        ours = found[name]
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"{name} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        if theirs.dtype.kind == "f":
            slack = 2e-2 if theirs.itemsize == 2 else 2e-3
            scale = abs(theirs[np.isfinite(theirs)]).max(initial=1)
            same = np.isclose(ours, theirs, slack, slack * scale, equal_nan=True)
        else:
            same = np.asarray(ours == theirs)
        if not same.all():
            return f"{name} has {ours[~same][:4]}, not {theirs[~same][:4]}"
    return ""
