"""Examines the ways in which a model may fail that depend on tensor values rather than on sizes.

A shape rule that cannot prove that, say, Gather's indices are in range records a `Doubt`: the type of the input in
question, which is its `subject`, and the range from `low` to `high` that the elements must lie in. If the doubt has a
`column`, only the elements at that index of the last axis matter, as for one coordinate in GatherND's indices. If its
flag `divisor` is set, the elements must instead be other than 0.

Inference goes no further, so that it stays cheap. This module works out what is known about the elements, and each
doubt ends up in one of four ways:

- It is dismissed, because the elements are always in range.
- It becomes a requirement on the sizes, such as `T <= 512` for positions that index a table of 512 rows.
- It becomes a `DeferredCheck`, which is looked at again when concrete sizes are given.
- It stays unknown, and then no sizes can be accepted for certain.

The elements are analyzed by a `Frame`, which stands for one graph as one node runs it: the main graph, a subgraph, or
one call of a function.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from opgraph.analysis.sizes.unchecked import Gap, Unchecked
from opgraph.analysis.value_range import Evaluation, Frame, column_source
from opgraph.dims import Condition, Dim, at_least, equal
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.conditions import FALSE, TRUE
from opgraph.dims.readable import readable_condition
from opgraph.errors import EvaluationError
from opgraph.graph import Node, Value
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.places import depends_on_data
from opgraph.graph.inference.session import Doubt, Requirement, Strength, depends_only_on_inputs
from opgraph.graph.op import infers_by_decomposition
from opgraph.graph.traits import is_data_input
from opgraph.ops import MaxPool
from opgraph.types import SequenceType, TensorType, ValueType
from opgraph.types.value_types import ValueRange, dims_in, inner_tensor_type

_MAX_FRAMES = 10_000  # With more function calls and subgraphs than this to check, `accepts` returns None.
_MAX_INDEX_BOUND = 2**31 - 2  # An index whose bound is greater than this is as good as unbounded.


class DeferredCheck(NamedTuple):
    """A doubt that is looked at again once the sizes are given.

    Attributes:
        frame: The graph that the node is in.
        node: The node that may fail.
        value: The tensor whose elements are in doubt.
        doubt: The range that they must lie in.
        sufficient: A condition on the sizes under which they are sure to. At other sizes, the elements are computed
            if that is possible without the model's data.
    """

    frame: Frame
    node: Node
    value: Value
    doubt: Doubt
    sufficient: Condition

    @property
    def needs_data(self) -> bool:
        """Whether the elements depend on more than the model's sizes and constants."""
        return not self.frame.is_computable(self.value)

    def describe(self) -> Unchecked:
        """Return what is left unchecked as long as no sizes are given."""
        node, reason = self.node, self.doubt.reason
        if not self.needs_data:
            return Unchecked(Gap.NEEDS_SIZES, node, f"{node} is checked only at given sizes: {reason}")
        if not self.sufficient.variables:
            return Unchecked(Gap.INTEGERS, node, f"{node} could not be checked: {reason}")
        text = f"{node} could not be checked unless {readable_condition(self.sufficient)}: {reason}"
        # A condition on the inputs' sizes is one that the user can act on, so a report shows the whole sentence.
        return Unchecked(Gap.OTHER if depends_only_on_inputs(self.sufficient) else Gap.INTEGERS, node, text)

    def verdict_at(self, evaluation: Evaluation) -> bool | None:
        """Return True if the node is safe at the given sizes, False if the model is certain to fail, or else None."""
        doubt = self.doubt
        if self.sufficient.evaluate(evaluation.sizes):
            return True
        if self.needs_data:
            return None
        low, high = doubt.low.evaluate(evaluation.sizes), doubt.high.evaluate(evaluation.sizes)
        try:
            elements = self.frame.compute(self.value, evaluation)
        except EvaluationError:
            return None
        if low is None or high is None:
            return None
        if doubt.column is not None:
            elements = elements[..., doubt.column]
        if not elements.size:
            return True
        if doubt.divisor:
            if elements.all():  # No element is 0.
                return True
        elif low <= int(elements.min()) and int(elements.max()) <= high:
            return True
        return False if self.frame.always_runs and doubt.strength is Strength.ALWAYS else None


class DoubtAnalysis:
    """The outcome of examining every doubt in a model, including those in its subgraphs and functions.

    Attributes:
        requirements: The conditions on sizes that doubts have turned into, each with its node.
        checks: The doubts that can be looked at again when sizes are given.
        unknowns: Each reason why the model may fail that cannot be checked at all. Besides doubts, these are unknown
            ops, and sizes that do not follow from the inputs' sizes.
        assumptions: For each graph's inference, the limits on sizes that examining its doubts has relied on.
    """

    def __init__(self, inference: Inference) -> None:
        self.requirements: list[tuple[Node, Requirement]] = []
        self.checks: list[DeferredCheck] = []
        self.unknowns: list[Unchecked] = []
        # Calls of a function can share one inference. It is visited once if its outcome cannot depend on the caller.
        self._caller_independent: set[Inference] = set()
        frames = [Frame(inference)]
        for frame in frames:  # The list grows as nested graphs are found.
            if frame.inference not in self._caller_independent:
                frames += self._visit(frame, is_main_graph=frame is frames[0])
            if len(frames) > _MAX_FRAMES:
                self.unknowns.append(Unchecked(Gap.OTHER, None, "there are too many calls of functions to check each"))
                break
        self.assumptions: dict[Inference, list[tuple[Node, Requirement]]] = {}
        for frame in frames:
            self.assumptions.setdefault(frame.inference, []).extend(frame.assumptions)

    def _visit(self, frame: Frame, is_main_graph: bool) -> list[Frame]:
        """Examine the doubts of one graph's nodes, and return frames for the graphs that those nodes run."""
        inference = frame.inference
        nested_frames: list[Frame] = []
        has_doubted_inputs = False
        for node in inference.graph.nodes:
            # An op is registered if its own class defines it, and not the model file or the `onnx` package.
            is_self_contained = node.op.is_registered and not node.subgraphs and not inference.result_for(node).bodies
            if is_self_contained and not node.operands and not infers_by_decomposition(type(node.op)):
                continue  # The node has no inputs and runs no graph, as with a constant.
            for doubt in inference.result_for(node).doubts:
                self._examine(frame, node, doubt)
                has_doubted_inputs |= doubt.subject is not None
            if not is_self_contained:
                nested_frames += _nested_frames(frame, node)
                if not node.op.is_registered and inference.callee(node) is None:
                    self.unknowns.append(Unchecked(Gap.UNKNOWN_OP, node, f"the op {node.op.name} is not checked"))
        self.unknowns += _describe_untracked_sizes(inference, is_main_graph)
        if not has_doubted_inputs and not nested_frames:
            self._caller_independent.add(inference)
        return nested_frames

    def _examine(self, frame: Frame, node: Node, doubt: Doubt) -> None:
        """Resolve a doubt for each input that it may be about, or else record it as unknown."""
        # A shape rule sees only types, so a doubt names its input by type.
        suspects = []
        for index, (value, value_type) in enumerate(zip(node.operands, frame.inference.operand_types(node))):
            if value is not None and value_type == doubt.subject and not is_data_input(node.op, index):
                suspects.append(value)
        if len(set(suspects)) > 1:  # The doubt may be about just one of them.
            doubt = doubt._replace(strength=Strength.MAYBE)
        resolved = [self._resolve(frame, node, value, doubt) for value in suspects]
        if not resolved or not all(resolved):
            gap = Gap.OTHER if doubt.subject is None else Gap.INTEGERS
            self.unknowns.append(Unchecked(gap, node, f"{node} could not be checked: {doubt.reason}"))

    def _resolve(self, frame: Frame, node: Node, value: Value, doubt: Doubt) -> bool:
        """Dismiss a doubt about one value, or turn it into a requirement or a check. Return False if none will do."""
        assert doubt.subject is not None
        facts = frame.inference.result_for(node).facts
        is_empty = FALSE if doubt.subject.known_dims is None else equal(doubt.subject.size, 0)
        if doubt.column is not None:
            # More may be known of the tensor upstream that the column was taken from, as by a Concat.
            value, column = column_source(frame.inference, value, doubt.column)
            doubt = doubt._replace(column=column)

        is_from_model_inputs = frame.is_from_model_inputs(value)
        exact_range = None if is_from_model_inputs or doubt.divisor else frame.exact_range(value, doubt.column)
        if is_from_model_inputs:
            # The caller chooses elements such as token ids, so it is enough that some valid choice exists.
            in_range = at_least(doubt.high, doubt.low)
        else:
            in_range = _range_is_safe(exact_range or frame.bounds(value, doubt.column), doubt)
        if facts.decide(in_range):
            return True
        condition = facts.reduce(in_range | is_empty)
        if condition is TRUE:
            return True

        # Breaking the condition is sure to fail only if some element reaches each end of the range, and the node runs.
        strength = doubt.strength if exact_range is not None and frame.always_runs else Strength.MAYBE
        if exact_range is None and frame.is_computable(value):
            # Computing the elements at given sizes is more precise than their bounds.
            self.checks.append(DeferredCheck(frame, node, value, doubt, condition))
        elif strength is not Strength.ALWAYS and facts.decide(in_range) is False:
            return False  # The requirement would reject every size, though the model may well run.
        elif exact_range is not None or is_from_model_inputs or _usually_reaches_its_bounds(frame, value, doubt):
            self.requirements.append((node, Requirement(condition, doubt.reason, strength)))
        else:
            # The condition is sufficient but not necessary, since the elements may never reach their bounds.
            self.checks.append(DeferredCheck(frame, node, value, doubt, condition))
        return True


def _usually_reaches_its_bounds(frame: Frame, value: Value, doubt: Doubt) -> bool:
    """Return whether ordinary data takes some indices to their bounds, so that those are worth stating as a rule.

    That holds for a max pooling's indices, and for indices into a table of fixed size that come from adding up
    integers, as when position ids are the CumSum of an attention mask.
    """
    return bool(value.made_by(MaxPool)) or (doubt.high.is_static and frame.is_from_integer_sum(value))


def _range_is_safe(elements: ValueRange | None, doubt: Doubt) -> Condition:
    """Return the condition under which elements within this range satisfy the doubt. None is an unknown range."""
    if elements is None:
        return FALSE
    if doubt.divisor:
        return at_least(elements.low, 1) | at_least(-1, elements.high)
    # The ends of the range are formulas, and `lower` and `upper` bound a formula over all sizes.
    if elements.high.lower > _MAX_INDEX_BOUND or elements.low.upper < -_MAX_INDEX_BOUND:
        return FALSE
    return at_least(elements.low, doubt.low) & at_least(doubt.high, elements.high)


def _nested_frames(frame: Frame, node: Node) -> Iterator[Frame]:
    """Yield a frame for the function or decomposition that a node calls, and for each of its subgraphs."""
    callee = frame.inference.callee(node)
    if callee is not None:
        arguments = [value for value in node.operands if value is not None]
        # An op that has a shape rule of its own need not fail where its decomposition does.
        fails_with_callee = not node.op.is_registered or infers_by_decomposition(type(node.op))
        yield Frame(callee, frame, dict(zip(callee.graph.leaves, arguments)), frame.always_runs and fails_with_callee)
    for subgraph in node.subgraphs:
        body = frame.inference.body(node, subgraph) if node.op.infers_subgraphs else subgraph.infer(hints=False)
        if body is not None:
            yield Frame(body, frame, dict(zip(subgraph.placeholders, subgraph.captures)), always_runs=False)


def _describe_untracked_sizes(inference: Inference, is_main_graph: bool) -> Iterator[Unchecked]:
    """Yield a record for each node that introduces a size which the input sizes do not determine.

    The first node whose output has an unknown rank gets one too.

    In a nested graph, a size that depends on data is not reported: whatever is required of it is passed on to the node
    that runs the graph. Neither is a size that the nested graph receives from outside.
    """
    leaves = inference.graph.leaves
    seen_symbols: set[Symbol] = set()
    if not is_main_graph:
        for leaf in leaves:
            seen_symbols |= _untracked_symbols(dims_in(inference.type(leaf)))
    has_seen_unknown_rank = False
    for node in (*(leaf.node for leaf in leaves), *inference.graph.nodes):
        for value_type in map(inference.type, node.outputs):
            if isinstance(value_type, TensorType) and value_type.static_shape is not None:
                continue
            new_symbols = _untracked_symbols(_item_dims(value_type)) - seen_symbols
            has_new_size = any(is_main_graph or symbol.origin is Origin.UNKNOWN for symbol in new_symbols)
            has_unknown_rank = _has_unknown_rank(value_type)
            is_first_occurrence = has_new_size or (has_unknown_rank and not has_seen_unknown_rank)
            # An unknown op has been reported already.
            if is_first_occurrence and (node.op.is_registered or inference.callee(node) is not None):
                if any(map(depends_on_data, new_symbols)):
                    yield Unchecked(Gap.DATA_SIZE, node, f"{node} gives a size that depends on the data")
                else:
                    yield Unchecked(Gap.UNKNOWN_SIZE, node, f"{node} gives a size that is not known")
            seen_symbols |= new_symbols
            has_seen_unknown_rank |= has_unknown_rank


def _untracked_symbols(dims: Iterable[Dim]) -> set[Symbol]:
    """Return the symbols in some dims that are not sizes of the model's inputs."""
    return {symbol for dim in dims for symbol in dim.variables if symbol.origin is not Origin.INPUT}


def _item_dims(value_type: ValueType) -> Iterable[Dim]:
    """Return the dims of a type. For a sequence whose items are known one by one, return the dims of the items."""
    if isinstance(value_type, SequenceType) and value_type.items:
        return [dim for item in value_type.items for dim in dims_in(item)]
    return dims_in(value_type)


def _has_unknown_rank(value_type: ValueType) -> bool:
    is_empty_sequence = isinstance(value_type, SequenceType) and value_type.length == 0
    return inner_tensor_type(value_type).known_dims is None and not is_empty_sequence
