"""The ways in which a model may fail that its nodes' conditions do not capture, and what can be made of each."""

from collections.abc import Iterator
from typing import NamedTuple

from opgraph.analysis.value_range import Frame, Run, column_source
from opgraph.dims import Condition, at_least, equal
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.conditions import FALSE, TRUE
from opgraph.errors import EvaluationError
from opgraph.graph import Node, Value
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.model import depends_on_data
from opgraph.graph.inference.session import Doubt, Requirement, Strength
from opgraph.graph.op import infers_by_decomposition
from opgraph.graph.traits import is_data_input
from opgraph.ops import MaxPool
from opgraph.types import SequenceType, TensorType
from opgraph.types.value_types import ValueRange, dims_in, inner_tensor_type

_MAX_FRAMES = 10_000
_MAX_BOUND = 2**31 - 2  # an index that may be greater is as good as unbounded


class Check(NamedTuple):
    """A doubt that is looked at again once the sizes are given.

    The node is safe at sizes that meet `enough`. At others, its input is computed if that needs no data.
    """

    frame: Frame
    node: Node
    value: Value
    doubt: Doubt
    enough: Condition

    @property
    def needs_data(self) -> bool:
        return not self.frame.is_computable(self.value)

    def __str__(self) -> str:
        if self.needs_data:
            return f"{self.node} may fail for some data unless {self.enough}: {self.doubt.reason}"
        return f"{self.node} is checked only at given sizes: {self.doubt.reason}"

    def passes(self, run: Run) -> bool | None:
        """False only if the model fails for certain."""
        doubt = self.doubt
        if self.enough.evaluate(run.sizes):
            return True
        if self.needs_data:
            return None
        low, high = doubt.low.evaluate(run.sizes), doubt.high.evaluate(run.sizes)
        try:
            array = self.frame.compute(self.value, run)
        except EvaluationError:
            return None
        if low is None or high is None:
            return None
        part = array if doubt.column is None else array[..., doubt.column]
        if not part.size or (part.all() if doubt.divisor else low <= int(part.min()) and int(part.max()) <= high):
            return True
        return False if self.frame.always_runs and doubt.strength is Strength.ALWAYS else None


class Doubts:
    """Sorts a model's doubts into further `requirements`, `checks` for given sizes, and what stays in `unknowns`."""

    def __init__(self, types: Inference) -> None:
        self.requirements: list[tuple[Node, Requirement]] = []
        self.checks: list[Check] = []
        self.unknowns: list[str] = []
        self._without_subjects: set[Inference] = set()  # nothing in these depends on which node runs them
        frames = [Frame(types)]
        for frame in frames:
            if frame.types not in self._without_subjects:
                frames += self._visit(frame, is_top=frame is frames[0])
            if len(frames) > _MAX_FRAMES:
                self.unknowns.append("there are too many calls of functions to check each")
                break
        self.assumptions: dict[Inference, list[tuple[Node, Requirement]]] = {}
        """For each graph, the limits on sizes that settling its doubts has rested on."""
        for frame in frames:
            self.assumptions.setdefault(frame.types, []).extend(frame.assumptions)

    def _visit(self, frame: Frame, is_top: bool) -> list[Frame]:
        types, inner, has_subjects = frame.types, list[Frame](), False
        for node in types.graph.nodes:
            is_plain = node.op.is_registered and not node.subgraphs and not types.result_for(node).bodies
            if is_plain and not node.operands and not infers_by_decomposition(type(node.op)):
                continue
            for doubt in types.result_for(node).doubts:
                self._sort(frame, node, doubt)
                has_subjects |= doubt.subject is not None
            if not is_plain:
                inner += _frames_in(frame, node)
                if not node.op.is_registered and types.callee(node) is None:
                    self.unknowns.append(f"the op {node.op.name} is not checked")
        self.unknowns += _lost_sizes(types, is_top)
        if not has_subjects and not inner:
            self._without_subjects.add(types)
        return inner

    def _sort(self, frame: Frame, node: Node, doubt: Doubt) -> None:
        given = zip(node.operands, frame.types.operand_types(node))
        values = [
            x for at, (x, kind) in enumerate(given) if x and kind == doubt.subject and not is_data_input(node.op, at)
        ]
        if len(set(values)) > 1:  # the rule saw only their common type
            doubt = doubt._replace(strength=Strength.MAYBE)
        settled = [self._settle(frame, node, value, doubt) for value in values]
        if not settled or not all(settled):
            self.unknowns.append(f"{node} may fail: {doubt.reason}")

    def _settle(self, frame: Frame, node: Node, value: Value, doubt: Doubt) -> bool:
        assert doubt.subject is not None
        facts, strength = frame.types.result_for(node).facts, Strength.MAYBE
        is_empty = FALSE if doubt.subject.known_dims is None else equal(doubt.subject.size, 0)
        if doubt.column is not None:
            value, column = column_source(frame.types, value, doubt.column)
            doubt = doubt._replace(column=column)
        is_from_caller = frame.is_from_caller(value)
        span = None if is_from_caller or doubt.divisor else frame.extremes(value, doubt.column)
        if span is not None and frame.always_runs:
            strength = doubt.strength
        # The caller only needs some value to choose.
        inside = at_least(doubt.high, doubt.low) if is_from_caller else _inside(span or frame.bounds(value), doubt)
        if facts.decide(inside) or (needed := facts.reduce(inside | is_empty)) is TRUE:
            return True
        if span is None and frame.is_computable(value):
            self.checks.append(Check(frame, node, value, doubt, needed))
        elif strength is not Strength.ALWAYS and facts.decide(inside) is False:
            return False
        elif span is not None or is_from_caller or _usually_reaches_its_bounds(frame, value, doubt):
            self.requirements.append((node, Requirement(needed, doubt.reason, strength)))
        else:  # staying within the bounds is sufficient, but the elements may never reach them
            self.checks.append(Check(frame, node, value, doubt, needed))
        return True


def _usually_reaches_its_bounds(frame: Frame, value: Value, doubt: Doubt) -> bool:
    """Whether ordinary data takes the indices to their bounds, so that these are worth stating as a rule.

    That holds for a max pooling's indices, and for positions in a fixed table that are counted along a mask.
    """
    return bool(value.made_by(MaxPool)) or (doubt.high.is_static and frame.is_counted(value))


def _inside(span: ValueRange | None, doubt: Doubt) -> Condition:
    if span is None:
        return FALSE
    if doubt.divisor:
        return at_least(span.low, 1) | at_least(-1, span.high)
    if span.high.lower > _MAX_BOUND or span.low.upper < -_MAX_BOUND:
        return FALSE
    return at_least(span.low, doubt.low) & at_least(doubt.high, span.high)


def _frames_in(frame: Frame, node: Node) -> Iterator[Frame]:
    if (called := frame.types.callee(node)) is not None:
        sources = dict(zip(called.graph.leaves, filter(None, node.operands)))
        # An op that has a rule of its own need not fail where its decomposition does.
        is_binding = not node.op.is_registered or infers_by_decomposition(type(node.op))
        yield Frame(called, frame, sources, frame.always_runs and is_binding)
    for graph in node.subgraphs:
        body = frame.types.body(node, graph) if node.op.infers_subgraphs else graph.infer(hints=False)
        if body is not None:
            yield Frame(body, frame, dict(zip(graph.placeholders, graph.captures)), always_runs=False)


def _lost_sizes(types: Inference, is_top: bool) -> Iterator[str]:
    """The nodes that first give a size, or a rank, that does not follow from the inputs' sizes.

    In a body, sizes that depend on data do no harm by themselves: what is asked of them reaches the node that runs it.
    """
    leaves = types.graph.leaves
    lost: set[Symbol] = (
        set() if is_top else {s for x in leaves for dim in dims_in(types.type(x)) for s in dim.variables}
    )
    has_lost_rank = False
    for node in (*(value.node for value in leaves), *types.graph.nodes):
        for kind in map(types.type, node.outputs):
            if isinstance(kind, TensorType) and kind.static_shape is not None:
                continue
            sequence = kind if isinstance(kind, SequenceType) else None
            dims = (dim for item in (sequence and sequence.items) or [kind] for dim in dims_in(item))
            new = {s for dim in dims for s in dim.variables if s.origin is not Origin.INPUT} - lost
            is_vague = any(is_top or symbol.origin is Origin.UNKNOWN for symbol in new)
            lacks_rank = inner_tensor_type(kind).known_dims is None and not (sequence and sequence.length == 0)
            if (is_vague or (lacks_rank and not has_lost_rank)) and (node.op.is_registered or types.callee(node)):
                why = "depends on the data" if any(map(depends_on_data, new)) else "is not known"
                yield f"{node} gives a size that {why}"
            lost |= new
            has_lost_rank |= lacks_rank
