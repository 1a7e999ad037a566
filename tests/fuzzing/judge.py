"""Checks what opgraph says about a random model, and makes of it, against ONNX Runtime and ONNX's checker.

The model is run at several input sizes, with every tensor as an output. At each, these must agree with the runtime:

- the verdict of `valid_sizes` on whether the model runs,
- the inferred shape of every tensor,
- the outputs after folding and after simplifying, and those of opgraph's own kernels.

The runtime is not a perfect oracle: it runs some invalid nodes, and is careless with empty tensors. The tables and the
small predicates in this module list those exceptions.
"""

import contextlib
import random
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx

import opgraph as og
from tests.fuzzing import runtime
from tests.fuzzing.adaptations import check_batching, check_float16, check_padding, check_static_shapes
from tests.fuzzing.conversions import check_conversions
from tests.fuzzing.differences import describe_difference
from tests.fuzzing.generator import LARGE_SYMBOL
from tests.fuzzing.runtime_samples import MICROSOFT
from tests.fuzzing.streaming import check_general_model
from tests.support import expose_tensors, grade_shapes

BINDING_COUNT = 8
_OVERHANG = "a window of .* does not fit size"
# Patterns of opgraph's messages for what the spec forbids and the runtime does not check. The runtime then lets a
# window overhang, reads past the end of a tensor, or leaves results unwritten.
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
# The ops whose outputs the runtime may leave unwritten when a tensor is empty.
_UNWRITTEN_IF_EMPTY = {"QLinearMatMul", "QLinearConv", "MatMulInteger", "RoiAlign", "GridSample", "LSTM", "GRU", "RNN"}
# The errors of the runtime that show its own limitations rather than an invalid model.
_RUNTIME_LIMITS = "does not support double|Tensor type mismatch|must have the shape set for all outputs"


class _Case(NamedTuple):
    """One run of a model in ONNX Runtime."""

    sizes: dict  # The size of each symbol.
    feed: dict
    tensors: dict | runtime.Failure  # Every top-level tensor by name, if the model ran.

    @property
    def ran(self):
        return isinstance(self.tensors, dict)

    @property
    def has_empty_tensor(self):
        return _has_empty(self.tensors | self.feed)


def judge(generator, transforms=True, streaming=True):
    """Check opgraph on a generator's model, and return counts of what was compared.

    With `transforms`, the model is also converted, batched, padded, made static and put in float16. With `streaming`
    too, it is also streamed.

    Raises:
        AssertionError: opgraph has got something wrong.
    """
    model, counts = generator.finished(), Counter(graphs=1)
    exposed_model = expose_tensors(model, but=generator.unfetchable)
    cases = _run_cases(generator, model, exposed_model)
    if cases is None:
        return Counter(unloadable=1)
    can_run = any(case.ran and not case.has_empty_tensor for case in cases)
    try:
        graph = og.load(model)
        valid = og.valid_sizes(graph)
    except og.OpgraphError as error:
        assert not can_run or _runtime_is_lenient(str(error)), f"refused a model that runs: {error}"
        return counts + Counter(refused=1)
    if not can_run and not _simplifies(model):
        return counts + Counter(refused=1)
    rewritten = _fold_and_simplify(model, counts)

    # The generator may have made symbols that no input uses.
    cases = [case._replace(sizes={name: case.sizes[name] for name in graph.symbols}) for case in cases]
    reliable_cases = []
    for case in cases:
        with _error_note(f"at {case.sizes}"):
            verdict = valid.accepts(case.sizes)
            counts[f"accepts {verdict}, {'runs' if case.ran else 'fails'}"] += 1
            if not case.ran:
                assert not verdict or _runs_on_plain_values(exposed_model, case.feed), f"accepted, but: {case.tensors}"
            elif verdict is False:
                first = valid.violations(case.sizes)[0]
                reason = f"{first.node.op.name}: {first.reason}"
                assert _runtime_is_lenient(reason) or case.has_empty_tensor, f"rejected sizes that run: {reason}"
            elif verdict or not case.has_empty_tensor or _evaluates(graph, case.feed):
                _compare(model, graph, rewritten, case)
                if _is_reliable(model, case):
                    reliable_cases.append(case)

    # One of the runtime's own ops is converted through a decomposition that is stricter than the op itself.
    if any(node.domain == MICROSOFT for node in model.graph.node):
        reliable_cases = [case for case in reliable_cases if valid.accepts(case.sizes)]
    # Where the runtime's pooling departs from the spec, the conversion to IR follows the spec.
    if transforms and reliable_cases and not any("leaves dilations" in text for text in valid.unknowns):
        runs = [(case.feed, _outputs(model, case), case.tensors | case.feed) for case in reliable_cases[:2]]
        seed, is_valid = generator.count, _passes_the_checker(model)
        counts += check_conversions(model, runs, is_valid, seed)
        counts += check_batching(model, reliable_cases[0].sizes, reliable_cases[0].feed, seed)
        counts += check_padding(model, [(case.sizes, case.feed) for case in cases[:4]], _result_is_undefined)
        accepted = [case for case in reliable_cases if valid.accepts(case.sizes) is not False]
        sized_runs = [(case.sizes, case.feed, _outputs(model, case)) for case in accepted[:4]]
        counts += check_static_shapes(model, sized_runs, is_valid, seed)
        counts += check_float16(model, reliable_cases[0].feed, is_valid, seed)
        if streaming:
            counts += check_general_model(model, sized_runs, seed)
    return counts


def _run_cases(generator, model, exposed_model):
    """Run the model at several sizes, and return the usable cases, or None if the runtime does not support it."""
    cases = []
    for sizes in _bindings(generator):
        feed = generator.feed(sizes)
        tensors = runtime.run(exposed_model, feed)
        is_unsupported = isinstance(tensors, runtime.Failure) and re.search(_RUNTIME_LIMITS, str(tensors))
        if isinstance(tensors, runtime.LoadFailure) or is_unsupported:
            return None
        if not isinstance(tensors, runtime.Crash) and _meets_assumptions(model, tensors):
            cases.append(_Case(sizes, feed, tensors))
    return cases


def _outputs(model, case):
    """Return those of a case's tensors that are outputs of the model."""
    return {info.name: case.tensors[info.name] for info in model.graph.output}


def _is_reliable(model, case):
    """Return whether the runtime's results in a case are solid enough to judge a transformed model by."""
    if case.has_empty_tensor or not _has_no_nan(case.tensors):
        return False
    return not _is_inconsistent(model, case.feed, _outputs(model, case))


def _bindings(generator):
    """Yield sizes for the symbols: those that the model was built at, and then variations of them."""
    rng, base = random.Random(generator.count), generator.sizes
    yield base
    for _ in range(BINDING_COUNT - 1):
        changed = rng.sample(list(base), rng.choice([1, 1, 2, 3]))
        sizes = dict(base)
        for name in changed:
            sizes[name] = rng.choice([0, 1, 1, 2, 3, 4, 5, 6, 9, base[name] + 1, 2 * base[name]])
        yield sizes | ({LARGE_SYMBOL: int(2 ** rng.uniform(8, 20))} if LARGE_SYMBOL in base else {})


@contextlib.contextmanager
def _error_note(text):
    """Add a note to any exception that the block raises."""
    try:
        yield
    except Exception as error:
        error.add_note(text)
        raise


def _meets_assumptions(model, tensors):
    """Return whether a run stays within what opgraph assumes of all models.

    The outputs must have their declared ranks, and no Loop may have a scan output of zero trips.
    """
    if not isinstance(tensors, dict):
        return True
    if any(x is None for x in tensors.values()):
        return False  # The runtime has left an output unwritten.
    declared = [(info.name, info.type.tensor_type.shape) for info in model.graph.output if info.HasField("type")]
    scan_outputs = [name for node in model.graph.node if node.op_type == "Loop" for name in node.output[1:]]
    return all(tensors[name].ndim == len(shape.dim) for name, shape in declared) and all(
        len(tensors[x]) for x in scan_outputs
    )


def _evaluates(graph, feed):
    """Return whether opgraph's evaluator runs the graph without an error."""
    try:
        og.evaluate(graph, feed)
    except og.OpgraphError:
        return False
    return True


def _has_empty(arrays):
    """Return whether any array is empty. The runtime skips many of its checks on empty tensors."""
    return any(isinstance(x, np.ndarray) and not x.size for x in arrays.values())


def _has_no_nan(arrays):
    """Return whether no array has a NaN, which the runtime may give for 0/0 if its kernel omits an op's epsilon."""
    return not any(isinstance(x, np.ndarray) and x.dtype.kind == "f" and np.isnan(x).any() for x in arrays.values())


def _runtime_is_lenient(reason):
    """Return whether the reason for which opgraph rejects a node is one that the runtime is known not to check."""
    return any(re.search(pattern, reason) for pattern in _UNCHECKED)


def _result_is_undefined(reason):
    """Return whether the runtime runs such a node with an arbitrary result. An overhang has a definite one."""
    return _runtime_is_lenient(reason) and not re.search(_OVERHANG, reason)


def _runs_on_plain_values(model, feed):
    """Return whether the model runs on inputs of the same shapes that are filled with 0 or 1.

    A verdict of True is only about sizes, so a failure that the input values cause does not contradict it.
    """
    rng = random.Random(0)
    for attempt in range(12):
        plain = {name: np.full_like(x, attempt if attempt < 2 else rng.randrange(2)) for name, x in feed.items()}
        if isinstance(runtime.run(model, plain), dict):
            return True
    return False


def _passes_the_checker(model):
    """Return whether ONNX's full check can vouch for the model."""
    if any(node.domain == MICROSOFT for node in model.graph.node):
        return False  # After an op that it does not know, the checker overlooks every error.
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def _simplifies(model):
    """Return whether `simplify` succeeds. Folding may reveal, by a ShapeError, that a model can never run."""
    try:
        og.simplify(og.load(model))
    except og.OpgraphError as error:
        cause = error  # When `verify` finds the ShapeError after a pass, it is wrapped in another error.
        while cause.__cause__ and not isinstance(cause, og.errors.ShapeError):
            cause = cause.__cause__
        if not isinstance(cause, og.errors.ShapeError):
            raise
        return False
    return True


def _fold_and_simplify(model, counts):
    """Return the folded and the simplified model by name, after checking that each is as valid as the original."""
    folded, simple = og.load(model), og.load(model)
    og.fold_constants(folded)
    og.simplify(simple)
    assert not og.simplify(simple), "simplify stopped short"
    results = {"fold": og.to_onnx(folded), "simplify": og.to_onnx(simple)}
    if _passes_the_checker(model):
        counts["checked"] += 1
        for name, result in results.items():
            with _error_note(f"after {name}"):
                onnx.checker.check_model(result, full_check=True)
    return results


def _compare(model, graph, rewritten, case):
    """Check the inferred shapes, the rewritten models and the kernels against a case that ran."""
    shapes = {name: tensor.shape for name, tensor in case.tensors.items() if isinstance(tensor, np.ndarray)}
    wrong, _ = grade_shapes(graph, shapes, case.sizes)
    if wrong:
        name, value = wrong[0], graph.value(wrong[0])
        raise AssertionError(f"wrong shape: {value.node.op.name} {name} is {shapes[name]}, not {value.shape}")
    unwritten = _UNWRITTEN_IF_EMPTY | ({"Scan"} if graph.opsets[""] == 8 else set())
    if case.has_empty_tensor and any(node.op_type in unwritten for node in model.graph.node):
        return
    feed, expected = case.feed, _outputs(model, case)
    for name, result in rewritten.items():
        difference = describe_difference(runtime.run(result, feed), expected)
        assert not difference or _is_inconsistent(model, feed, expected), f"{name} changed it: {difference}"
    if all(node.op.has_kernel for node in graph.nodes):
        _compare_kernels(model, graph, feed, expected)


def _compare_kernels(model, graph, feed, expected):
    """Check the evaluator's outputs against the runtime's.

    A kernel may differ from the runtime's only where constant folding leaves its node alone. So after a difference,
    every input is made a constant, and the folded model must still give the expected outputs.
    """
    try:
        difference = describe_difference(og.evaluate(graph, feed), expected)
    except og.OpgraphError as error:
        difference = str(error)
    if difference:
        constant_graph = og.load(model)
        try:
            for value in [value for value in constant_graph.inputs if value.name in feed]:
                constant_graph.replace(value, og.constant(feed[value.name]))
        except og.errors.ShapeError as error:
            assert _runtime_is_lenient(str(error)) or _has_empty(expected | feed), f"refused values that run: {error}"
            return
        og.fold_constants(constant_graph, dequantize=True)
        outputs = runtime.run(og.to_onnx(constant_graph), feed)
        difference = "" if isinstance(outputs, runtime.LoadFailure) else describe_difference(outputs, expected)
        assert not difference or _is_inconsistent(model, feed, expected), f"a kernel is wrong: {difference}"


def _is_inconsistent(model, feed, expected):
    """Return whether the runtime disagrees with itself once the inner tensors are not outputs."""
    return bool(describe_difference(runtime.run(model, feed), expected))
