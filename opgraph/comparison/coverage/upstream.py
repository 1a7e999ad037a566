"""Settles an output that shows nothing by comparing the tensors that it is computed from.

A detector finds nothing in noise, and a classifier may give it one label. But if both models compute such an output
with the very same ops, from scores that do vary and do agree, then the outputs agree on any input for which the scores
do.
"""

from collections.abc import Collection, Iterator

from opgraph.comparison.comparator import Comparator
from opgraph.comparison.model_pair import ModelPair, have_same_op
from opgraph.errors import OpgraphError
from opgraph.graph import Value
from opgraph.ops import Identity

_MAX_TENSORS = 400  # that are compared, nearest to the outputs first

_Counterparts = tuple[Value, Value]


def settled_upstream(examination: Comparator, outputs: Collection[str]) -> set[str]:
    """Those of the outputs that both models compute in the same way from tensors that are seen to agree."""
    pair = examination.pair
    ends = {name: _counterparts(pair.first.value(name), pair.second.value(pair.outputs[name])) for name in outputs}
    operands = _matching_nodes(list(ends.values()))
    tensors = list(dict.fromkeys([*operands, *(each for pairs in operands.values() for each in pairs)]))
    siblings = {each: list(zip(each[0].node.outputs, each[1].node.outputs)) for each in operands}
    computed = [x for x in [*tensors, *(x for pairs in siblings.values() for x in pairs)] if _is_computed(x)]
    agreeing, varying = _agreeing(examination, computed)

    # For each settled pair of tensors, whether that rests on an input or on a tensor that has varied.
    varying |= {each for each in tensors if each[0] in pair.first.required_inputs and _is_same_leaf(pair, each)}
    settled = {each: each in varying for each in tensors if each in agreeing or _is_same_leaf(pair, each)}
    order = {node: at for at, node in enumerate(pair.first.nodes)}
    for each in sorted(operands, key=lambda each: order[each[0].node]):
        if each not in varying and all(operand in settled for operand in operands[each]):
            has_varied = any(settled[x] for x in operands[each]) or any(x in varying for x in siblings[each])
            settled[each] = has_varied
    return {name for name, end in ends.items() if settled.get(end)}


def _counterparts(ours: Value, theirs: Value) -> _Counterparts:
    while ours.made_by(Identity):
        ours = ours.node.inputs[0]
    while theirs.made_by(Identity):
        theirs = theirs.node.inputs[0]
    return ours, theirs


def _matching_nodes(ends: list[_Counterparts]) -> dict[_Counterparts, list[_Counterparts]]:
    """Walk up both graphs for as long as their ops are the same. Returns the operands behind each pair of tensors."""
    operands: dict[_Counterparts, list[_Counterparts]] = {}
    pending = list(ends)
    for ours, theirs in pending:
        if len(operands) == _MAX_TENSORS:
            break
        if (ours, theirs) not in operands and ours.index == theirs.index and have_same_op(ours.node, theirs.node):
            given = zip(ours.node.operands, theirs.node.operands)
            operands[ours, theirs] = [_counterparts(x, y) for x, y in given if x is not None and y is not None]
            pending += operands[ours, theirs]
    return operands


def _is_computed(tensors: _Counterparts) -> bool:
    return any(value.node.operands for value in tensors)


def _is_same_leaf(pair: ModelPair, tensors: _Counterparts) -> bool:
    """Whether both are one input, or equal constants."""
    ours, theirs = tensors
    if ours in pair.first.required_inputs:
        return theirs in pair.second.required_inputs and pair.inputs.get(ours.name) == theirs.name
    if ours in pair.first.inputs and theirs in pair.second.inputs:
        return ours.name == theirs.name and ours.node.op == theirs.node.op
    return ours.tensor is not None and ours.tensor == theirs.tensor


def _agreeing(examination: Comparator, tensors: list[_Counterparts]) -> tuple[set[_Counterparts], set[_Counterparts]]:
    """The pairs of tensors that agree in a way that shows something, and those among them that depend on the data."""
    by_name = {ours.name: (ours, theirs) for ours, theirs in tensors}
    if not by_name:
        return set(), set()
    try:
        inner = examination.of(examination.pair.with_outputs({name: each[1].name for name, each in by_name.items()}))
    except OpgraphError:
        return set(), set()
    differing = set(_differing(inner, examination))
    if not inner.trials or any(trial.failure for trial in inner.trials):
        return set(), set()
    varying = {name for name in inner.depends_on_data - differing if inner.evidence[name].shortcoming() is None}
    constant = by_name.keys() - inner.depends_on_data - differing
    return {by_name[name] for name in varying | constant}, {by_name[name] for name in varying}


def _differing(inner: Comparator, examination: Comparator) -> Iterator[str]:
    """The outputs of `inner` that differ when it repeats the runs of `examination`."""
    for run in examination.runs_of_each_kind():
        if (trial := inner.attempt(run)) is not None:
            yield from (output.tensor for output in trial.outputs if not output.is_tolerated)
