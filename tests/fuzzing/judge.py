"""Holds what opgraph says of a random model, and makes of it, against ONNX Runtime and the checker."""

import contextlib
import random
import re
from collections import Counter

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import runtime
from tests.fuzzing.adaptations import check_batching, check_padding
from tests.fuzzing.conversions import check_conversions
from tests.fuzzing.differences import difference_of
from tests.fuzzing.generator import LARGE
from tests.fuzzing.runtime_samples import MICROSOFT
from tests.support import exposed, score

BINDINGS = 8
_OVERHANG = "a window of .* does not fit size"
# What the spec forbids and the runtime does not check: it overhangs, reads past a tensor, or leaves results unwritten.
_UNCHECKED = [
    _OVERHANG,
    "^Attention",
    "^LinearAttention.* reshape",
    "^RotaryEmbedding.* in pairs",
    "^MeanVarianceNormalization.* out of range",
    "^(Pad|ReverseSequence).* distinct",
    "^GlobalLpPool.* positive",
    "^AffineGrid.* (negative|theta)",
    r"^\w*Conv.* pads_",
    "^Resize.* must not be negative",
    "^LayerNormalization.* found 0",
]
_UNWRITTEN_IF_EMPTY = {"QLinearMatMul", "QLinearConv", "MatMulInteger", "RoiAlign", "GridSample", "LSTM", "GRU", "RNN"}
_RUNTIME_LIMITS = "does not support double|Tensor type mismatch|must have the shape set for all outputs"


def judge(generator, transforms=True):
    """Raises an AssertionError for a fault; returns counts of what was compared.

    With `transforms`, the model is also converted, batched and padded.
    """
    model, counts = generator.finished(), Counter(graphs=1)
    everything, cases = exposed(model, but=generator.hidden), []
    for sizes in _bindings(generator):
        feed = generator.feed(sizes)
        found = runtime.run(everything, feed)
        meets_a_limit = isinstance(found, runtime.Failure) and re.search(_RUNTIME_LIMITS, str(found))
        if isinstance(found, runtime.LoadFailure) or meets_a_limit:
            return Counter(unloadable=1)
        if not isinstance(found, runtime.Crash) and _meets_our_assumptions(model, found):
            cases.append((sizes, feed, found))
    runs = any(isinstance(found, dict) and not _has_empty(found | feed) for _, feed, found in cases)
    try:
        graph = og.load(model)
        valid = og.valid_sizes(graph)
    except og.OpgraphError as error:
        assert not runs or _runtime_is_lenient(str(error)), f"refused a model that runs: {error}"
        return counts + Counter(refused=1)
    if not runs and not _simplifies(model):
        return counts + Counter(refused=1)
    rewritten = _rewritten(model, counts)
    steady = []
    for sizes, feed, found in cases:
        sizes = {name: sizes[name] for name in graph.symbols}
        with _noting(f"at {sizes}"):
            verdict = valid.accepts(sizes)
            counts[f"accepts {verdict}, {'runs' if isinstance(found, dict) else 'fails'}"] += 1
            if not isinstance(found, dict):
                assert not verdict or _runs_on_plain_values(everything, feed), f"accepted, but: {found}"
            elif verdict is False:
                first = valid.violations(sizes)[0]
                reason = f"{first.node.op.name}: {first.reason}"
                assert _runtime_is_lenient(reason) or _has_empty(found | feed), f"rejected sizes that run: {reason}"
            elif verdict or not _has_empty(found | feed) or _evaluates(graph, feed):
                _compare(model, graph, rewritten, sizes, feed, found)
                expected = {info.name: found[info.name] for info in model.graph.output}
                if not _has_empty(found | feed) and _are_numbers(found) and not _is_unsteady(model, feed, expected):
                    steady.append((sizes, feed, expected, found | feed))
    # A disputed pooling goes to IR by the spec, and one of the runtime's own ops by a body that is stricter than it.
    is_lenient = any(node.domain == MICROSOFT for node in model.graph.node)
    steady = [run for run in steady if not is_lenient or valid.accepts(run[0])]
    if transforms and steady and not any("leaves dilations" in x for x in valid.unknowns):
        counts += check_conversions(model, [run[1:] for run in steady[:2]], _passes_the_checker(model), generator.count)
        counts += check_batching(model, *steady[0][:2], generator.count)
        feeds = [({name: sizes[name] for name in graph.symbols}, feed) for sizes, feed, _ in cases[:4]]
        counts += check_padding(model, feeds, _result_is_undefined)
    return counts


def _bindings(generator):
    rng, base = random.Random(generator.count), generator.sizes
    yield base
    for _ in range(BINDINGS - 1):
        changed = rng.sample(list(base), rng.choice([1, 1, 2, 3]))
        sizes = dict(base)
        for name in changed:
            sizes[name] = rng.choice([0, 1, 1, 2, 3, 4, 5, 6, 9, base[name] + 1, 2 * base[name]])
        yield sizes | ({LARGE: int(2 ** rng.uniform(8, 20))} if LARGE in base else {})


@contextlib.contextmanager
def _noting(text):
    try:
        yield
    except Exception as error:
        error.add_note(text)
        raise


def _meets_our_assumptions(model, found):
    """The outputs have the ranks that are declared, and no Loop stacks the results of no trips."""
    if not isinstance(found, dict):
        return True
    if any(x is None for x in found.values()):
        return False  # the runtime left an output unwritten
    declared = [(info.name, info.type.tensor_type.shape) for info in model.graph.output if info.HasField("type")]
    stacks = [name for node in model.graph.node if node.op_type == "Loop" for name in node.output[1:]]
    return all(found[name].ndim == len(shape.dim) for name, shape in declared) and all(len(found[x]) for x in stacks)


def _evaluates(graph, feed):
    try:
        og.evaluate(graph, feed)
    except og.OpgraphError:
        return False
    return True


def _has_empty(arrays):
    """The runtime skips many checks on empty tensors."""
    return any(isinstance(x, np.ndarray) and not x.size for x in arrays.values())


def _are_numbers(arrays):
    """Where 0 is divided by 0, a kernel of the runtime may leave out the epsilon of the op's definition."""
    return not any(isinstance(x, np.ndarray) and x.dtype.kind == "f" and np.isnan(x).any() for x in arrays.values())


def _runtime_is_lenient(reason):
    return any(re.search(pattern, reason) for pattern in _UNCHECKED)


def _result_is_undefined(reason):
    """A window that overhangs still has a definite result."""
    return _runtime_is_lenient(reason) and not re.search(_OVERHANG, reason)


def _runs_on_plain_values(model, feed):
    """True is about sizes: the caller's values may be to blame."""
    rng = random.Random(0)
    for attempt in range(12):
        plain = {name: np.full_like(x, attempt if attempt < 2 else rng.randrange(2)) for name, x in feed.items()}
        if isinstance(runtime.run(model, plain), dict):
            return True
    return False


def _passes_the_checker(model):
    if any(node.domain == MICROSOFT for node in model.graph.node):
        return False  # after an op that it does not know, it overlooks every fault
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _simplifies(model):
    """Folding may bring to light that a model can never run."""
    try:
        og.simplify(og.load(model))
    except og.OpgraphError as error:
        cause = error
        while cause.__cause__ and not isinstance(cause, og.errors.ShapeError):  # as `verify` finds it after a pass
            cause = cause.__cause__
        if not isinstance(cause, og.errors.ShapeError):
            raise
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
    unwritten = _UNWRITTEN_IF_EMPTY | ({"Scan"} if graph.opsets[""] == 8 else set())
    if _has_empty(found | feed) and any(node.op_type in unwritten for node in model.graph.node):
        return
    expected = {info.name: found[info.name] for info in model.graph.output}
    for name, result in rewritten.items():
        difference = difference_of(runtime.run(result, feed), expected)
        assert not difference or _is_unsteady(model, feed, expected), f"{name} changed it: {difference}"
    if all(node.op.has_kernel for node in graph.nodes):
        _compare_kernels(model, graph, feed, expected)


def _compare_kernels(model, graph, feed, expected):
    """A kernel may differ from the runtime's only where folding, with every input constant, leaves its node alone."""
    try:
        difference = difference_of(og.evaluate(graph, feed), expected)
    except og.OpgraphError as error:
        difference = str(error)
    if difference:
        baked = og.load(model)
        try:
            for value in [value for value in baked.inputs if value.name in feed]:
                baked.replace(value, og.constant(feed[value.name]))
        except og.errors.ShapeError as error:
            assert _runtime_is_lenient(str(error)) or _has_empty(expected | feed), f"refused values that run: {error}"
            return
        og.fold_constants(baked, dequantize=True)
        found = runtime.run(og.to_onnx(baked), feed)
        difference = "" if isinstance(found, runtime.LoadFailure) else difference_of(found, expected)
        assert not difference or _is_unsteady(model, feed, expected), f"a kernel is wrong: {difference}"


def _is_unsteady(model, feed, expected):
    """Whether the runtime disagrees with itself once the inner tensors are no outputs."""
    return bool(difference_of(runtime.run(model, feed), expected))
