"""`compare`, which finds out whether two models compute the same, and where they first differ.

This module takes the steps of a comparison in order: it checks the interfaces, has `schedule` run the trials (each a
run of both models on the same inputs), and then either locates the difference or asks whether the trials were enough.

A *label* is the name that a model gives to a dim of an input, such as "N".
"""

import numbers
from collections.abc import Collection, Iterable, Mapping

import attrs
import numpy as np

from opgraph.analysis.op_counts import count_ops
from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.arguments import check_kind
from opgraph.comparison.comparator import Comparator, TrialInput, find_narrow_types
from opgraph.comparison.counterparts import quantized_names
from opgraph.comparison.differences import Difference, compare_results, flatten_result
from opgraph.comparison.float_types import masked_elements, narrow_types_upstream, narrower_type, tolerance_for
from opgraph.comparison.inputs.distributions import STANDARD
from opgraph.comparison.inputs.repeated_labels import repeated_labels, with_separate_axes
from opgraph.comparison.layer_results import Layers
from opgraph.comparison.layers import measure_layers
from opgraph.comparison.model_pair import ModelPair, interface_differences, pair_values
from opgraph.comparison.results import Comparison
from opgraph.comparison.schedule import inconclusive_reasons, run_at_unequal_sizes, run_on_random_inputs
from opgraph.comparison.seeding import with_matching_seeds
from opgraph.dims import Condition
from opgraph.dims.conditions import all_of, conjuncts, declared_condition
from opgraph.errors import EvaluationError, OpgraphError, UsageError
from opgraph.graph import Graph
from opgraph.graph.argument_checks import check_by_input, check_graph
from opgraph.graph.assumed import assumed_facts, follow_axes, over_symbols
from opgraph.graph.editing.assuming import assume_condition
from opgraph.graph.editing.interface import input_symbols
from opgraph.graph.leaves import Constant
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import ancestors
from opgraph.ops import Opaque
from opgraph.types import TensorType
from opgraph.types.tensor import Datum


def compare(
    a: Graph,
    b: Graph,
    inputs: Mapping[str, Datum] | None = None,
    *,
    runtime: str = "opgraph",
    tolerance: float | None = None,
    layers: bool = False,
) -> Comparison:
    """Compare two models: their interfaces, their ops, and their outputs on the same inputs.

    Args:
        a: The reference model. Neither model is changed.
        b: The model to check against it.
        inputs: The data for one run, by the first model's input names. Without it, the models run on random inputs of
            several scales and signs, at a few typical sizes, and in each branch that an input can select.
        runtime: What runs the models: `"opgraph"` or `"onnxruntime"`.
        tolerance: The greatest error, as a share of a tensor's largest element. Outliers, such as the -1e9 of a mask,
            do not count as the largest. By default only rounding errors are allowed: 0.01 if only one of the models
            computes in float16, and 0.08 for bfloat16.
        layers: Whether to measure the error of every tensor that both models have, as the result's `layers`. That is
            done on the inputs that showed a difference, or else on the standard normal ones with the greatest error.

    Returns:
        A `Comparison`, which is true only if the verdict is "same". If the runs could not have shown a difference, as
        when an output is always NaN, the verdict is "inconclusive".

    Raises:
        EvaluationError: If the first model cannot be run. If only the second cannot, that counts as a difference.
        UsageError: If the tolerance is negative, or the runtime is unknown or not installed.

    Example:
        >>> x = og.parameter("x", "float32", ["N", 16])
        >>> relu = og.Graph([x], [ops.Relu()(x)])
        >>> og.compare(relu, relu.clone()).verdict
        'same'
        >>> og.compare(relu, og.Graph([x], [ops.Clip()(x, 0, 6)])).trials[-1].inputs
        'inputs of size about 8'
    """
    check_graph(a, "og.compare(GRAPH, b)", "a")
    check_graph(b, "og.compare(a, GRAPH)", "b")
    if inputs is not None:
        check_by_input(inputs, a.inputs, "inputs", "array", "og.compare(a, b, DICT)")
    check_kind(runtime, str, "runtime", "a name", "og.compare(a, b, runtime='onnxruntime')")
    check_kind(tolerance, numbers.Real | None, "tolerance", "a number", "og.compare(a, b, tolerance=1e-3)")
    check_kind(layers, bool, "layers", "True or False", "og.compare(a, b, layers=True)")
    return compare_models(a, b, inputs, runtime, tolerance, layers=layers)


def compare_models(
    a: Graph,
    b: Graph,
    inputs: Mapping[str, Datum] | None,
    runtime: str,
    tolerance: float | None,
    *,
    layers: bool = False,
    stated_labels: Collection[str] = (),
    is_rewrite: bool = False,
) -> Comparison:
    """Do as `compare`, with two further options for the command line.

    Args:
        stated_labels: Labels that the user has stated to mean one size everywhere. If an input has any other label on
            several axes, as in `[1, 3, size, size]`, the models are also tried with those axes unequal.
        is_rewrite: Whether `b` was made from `a`. It may then give a number where `a` overflows on large inputs,
            but gets no wider tolerance for computing in another float type.
    """
    if tolerance is not None and not tolerance >= 0:  # The comparison is negated so that it rejects NaN too.
        raise UsageError(f"the tolerance must not be negative, found {tolerance}")
    counts_a, counts_b = count_ops(a), count_ops(b)
    op_counts = {name: (counts_a[name], counts_b[name]) for name in sorted(counts_a | counts_b)}
    interface = tuple(interface_differences(a, b))
    narrowed = _narrow_to_common_inputs(a, b)
    if narrowed is None:
        return Comparison(interface, op_counts, trials=(), first=None)
    if runtime == "opgraph":
        _reject_unknown_ops(a, b)

    labels_to_separate = [label for label in repeated_labels(narrowed) if label not in stated_labels]
    a, b = with_matching_seeds(a, b)
    if inputs is not None and labels_to_separate:
        # The caller's arrays need not have equal sizes on the axes that share a label.
        a, b = with_separate_axes(a, b, labels_to_separate)
    pair = ModelPair(a, b, runtime)
    narrow_types = {} if is_rewrite else find_narrow_types(pair)
    comparator = Comparator(pair, tolerance, forgives_overflow=is_rewrite, narrow_types=narrow_types)
    if inputs is None:
        run_on_random_inputs(comparator, narrowed)
    else:
        comparator.run_trial(TrialInput(sizes={}, flags={}, feed=dict(inputs), distribution=None))
    if not comparator.trials:
        if comparator.errors:
            raise comparator.errors[0]
        raise EvaluationError("no valid input sizes were found; give the inputs")

    trials = tuple(comparator.trials)
    result = Comparison(
        interface,
        op_counts,
        trials,
        first=_locate_first_difference(comparator) if comparator.has_failed else None,
        narrow_type=max(narrow_types.values(), key=tolerance_for, default=None) if tolerance is None else None,
        layers=_measure_layers_in_one_trial(comparator) if layers else None,
    )
    if comparator.has_failed:
        return result
    if inputs is None and labels_to_separate:
        trials += run_at_unequal_sizes(comparator, narrowed, labels_to_separate)
    found_no_difference = trials[-1].passed and not interface
    reasons = inconclusive_reasons(comparator) if found_no_difference else ()
    return attrs.evolve(result, trials=trials, inconclusive=reasons)


def _measure_layers_in_one_trial(comparator: Comparator) -> Layers:
    """Measure the inner tensors in the trial that failed, or else in the worst of those on standard normal inputs."""

    def priority(index: int) -> tuple[bool, bool, float]:
        trial = comparator.trials[index]
        is_standard = comparator.trial_inputs[index].distribution is STANDARD
        return not trial.passed, is_standard, max((output.relative for output in trial.outputs), default=0)

    index = max(range(len(comparator.trials)), key=priority)
    return measure_layers(comparator.pair, comparator.trial_inputs[index].feed, comparator.trials[index].where)


def _reject_unknown_ops(*graphs: Graph) -> None:
    """Raise `EvaluationError` if a graph has an unknown op, which opgraph's evaluator cannot run."""
    for graph in graphs:
        for inner in graph.walk():
            for node in inner.nodes:
                if type(node.op) is Opaque:
                    advice = "define it in a file for --ops, or try --runtime onnxruntime"
                    raise EvaluationError(f"cannot run a model with an unknown op, such as {node}; {advice}")


def _narrow_to_common_inputs(a: Graph, b: Graph) -> Graph | None:
    """Return the first model, or a copy, restricted to the input sizes that the second is declared to take too.

    If `a` takes `[N, 2]` and `b` takes `[4, 2]`, the result has `N` fixed at 4. It also assumes what `b` does of its
    sizes. It is None if no inputs suit both.
    """
    a = with_named_dims(a)
    pairs = pair_values(a.required_inputs, b.required_inputs)
    if len(pairs) < len(b.required_inputs):
        return None
    fixed_sizes: dict[str, int] = {}
    axes = []  # Each is a dim of the second model, with that of the first.
    for x, y in pairs:
        x_type, y_type = parameter_op(x).type, parameter_op(y).type
        is_convertible = x.dtype is y.dtype or (x.dtype.is_float and y.dtype.is_float)
        if type(x_type) is not type(y_type) or not is_convertible or not x.shape.compatible(y.shape):
            return None
        if not (isinstance(x_type, TensorType) and x.shape and y.shape):
            continue  # There are no dims to compare.
        for x_dim, y_dim in zip(x.shape, y.shape):
            axes.append((y_dim, x_dim))
            name = str(x_dim)
            is_bare_symbol = x_dim.symbols == {name}  # This holds for `N`, but not for `2*N` or `4`.
            if y_dim.is_static and is_bare_symbol:
                fixed_size = fixed_sizes.setdefault(name, int(y_dim))
                if fixed_size != y_dim:
                    return None  # One symbol would need two different sizes.
    paired_symbols = {name for y_dim, _ in axes for name in y_dim.symbols}
    stated = all_of([*b.assumed, *map(declared_condition, input_symbols(b).values())])
    assumed_by_second = [part for part in conjuncts(stated) if part.symbols <= paired_symbols]
    try:
        conditions = _unproved(a, follow_axes(assumed_by_second, axes))
        if fixed_sizes or conditions:
            a = a.clone()
            assume_condition(a, all_of(conditions), keep_symbols=True)
            a.assume(fixed_sizes)
    except UsageError:
        return None
    return a


def _unproved(graph: Graph, conditions: Iterable[Condition]) -> list[Condition]:
    """Return those of the conditions on a graph's symbols that it does not assume already."""
    symbols = input_symbols(graph)
    facts = assumed_facts(graph)
    own_conditions = [part for part in conditions if part.symbols <= symbols.keys()]
    return [part for part in own_conditions if not facts.decide(over_symbols(part, symbols))]


def _locate_first_difference(comparator: Comparator) -> Difference | None:
    """Repeat the failed trial with the inner tensors as outputs, and return the earliest that differs.

    Only tensors that have the same name in both models, and that lead to a wrong output, are looked at. If none of them
    is seen to differ, the first wrong output is returned. The result is None if the second model did not run at all.
    """
    pair, feed = comparator.pair, comparator.trial_inputs[-1].feed
    wrong_outputs = [output for output in comparator.trials[-1].outputs if not output.is_tolerated]
    if not wrong_outputs:
        return None
    wrong_names = [output.tensor for output in wrong_outputs]
    first_names = _names_upstream(pair.first, wrong_names)
    second_names = set(_names_upstream(pair.second, [pair.outputs[name] for name in wrong_names]))
    # A tensor that only the second model quantises may mean something else there, despite its name.
    quantized = quantized_names(pair.second) - quantized_names(pair.first)
    shared_names = [name for name in first_names if name in second_names and name not in quantized]
    if not shared_names:
        return wrong_outputs[0]
    try:
        inner_pair = pair.with_outputs({name: name for name in shared_names})
        first_results, second_results = inner_pair.run_first(feed), inner_pair.run_second(feed)
    except OpgraphError:
        return wrong_outputs[0]
    first_types, second_types = narrow_types_upstream(pair.first), narrow_types_upstream(pair.second)
    for name in shared_names:
        expected, actual = flatten_result(first_results[name]), flatten_result(second_results[name])
        narrow_type = narrower_type(first_types[name], second_types[name]) if comparator.narrow_types else None
        allowed = comparator.allowed_error(expected, narrow_type)
        if narrow_type is not None and expected.is_float and expected.layout == actual.layout:
            allowed = np.where(masked_elements(expected.numbers().real, actual.numbers().real), np.inf, allowed)
        difference = compare_results(name, expected, actual, allowed)
        if not difference.is_tolerated:
            return difference
    return wrong_outputs[0]


def _names_upstream(graph: Graph, outputs: list[str]) -> list[str]:
    """Return the names of these outputs and of the computed tensors that they come from, in running order."""
    upstream = set(ancestors(graph.value(name).node for name in outputs))
    names = []
    for node in graph.nodes:
        if node in upstream and not node.op.is_a(Constant):
            names += [value.name for value in node.outputs if value.is_used]
    return names
