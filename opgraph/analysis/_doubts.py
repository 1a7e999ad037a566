"""The ways in which a model may fail that its nodes' conditions do not capture, and what can be made of each."""

from collections.abc import Iterator
from typing import NamedTuple

from ..dims import FALSE, TRUE, Condition, Origin, Symbol, at_least, equal
from ..errors import EvaluationError
from ..graph import Doubt, Inference, Node, Requirement, Strength, Value, depends_on_data
from ..types import SequenceType, Span, TensorType, dims_in, tensor_inside
from ._elements import Frame, Run, span_of_array

_MAX_FRAMES = 10_000
_MAX_BOUND = 2**31 - 2  # an index that may be greater is as good as unbounded


class Check(NamedTuple):
    """A doubt that computing one of a node's inputs settles, once the sizes are given."""

    frame: Frame
    node: Node
    value: Value
    doubt: Doubt
    enough: Condition  # under which there is no need to

    def passes(self, run: Run) -> bool | None:
        """False only if the model fails for certain."""
        doubt = self.doubt
        if self.enough.evaluate(run.sizes):
            return True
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
            is_plain = node.op.is_understood and not node.subgraphs and not types.of(node).bodies
            if is_plain and not node.operands and not node.op.takes_rule_from_decomposition():
                continue
            for doubt in types.of(node).doubts:
                self._sort(frame, node, doubt)
                has_subjects |= doubt.subject is not None
            if not is_plain:
                inner += _frames_in(frame, node)
                if not node.op.is_understood and types.called(node) is None:
                    self.unknowns.append(f"the op {node.op.name} is not checked")
        self.unknowns += _lost_sizes(types, is_top)
        if not has_subjects and not inner:
            self._without_subjects.add(types)
        return inner

    def _sort(self, frame: Frame, node: Node, doubt: Doubt) -> None:
        given = zip(node.operands, frame.types.operand_types(node))
        values = [
            x for at, (x, kind) in enumerate(given) if x and kind == doubt.subject and not node.op.is_data_input(at)
        ]
        if len(set(values)) > 1:  # the rule saw only their common type
            doubt = doubt._replace(strength=Strength.MAYBE)
        settled = [self._settle(frame, node, value, doubt) for value in values]
        if not settled or not all(settled):
            self.unknowns.append(f"{node} may fail: {doubt.reason}")

    def _settle(self, frame: Frame, node: Node, value: Value, doubt: Doubt) -> bool:
        assert doubt.subject is not None
        facts, tensor = frame.types.of(node).facts, frame.constant(value)
        strength, span = Strength.MAYBE, None
        if frame.is_from_caller(value):  # who only needs some value to choose
            inside = at_least(doubt.high, doubt.low)
        else:
            if tensor is not None and not doubt.divisor:
                span = span_of_array(tensor.read() if doubt.column is None else tensor.read()[..., doubt.column])
                strength = doubt.strength if frame.always_runs else strength
            inside = _inside(span or frame.bounds(value), doubt)
        is_empty = FALSE if doubt.subject.known_dims is None else equal(doubt.subject.size, 0)
        if facts.decide(inside) or (needed := facts.reduce(inside | is_empty)) is TRUE:
            return True
        if span is None and frame.is_computable(value):
            self.checks.append(Check(frame, node, value, doubt, needed))
        elif strength is Strength.ALWAYS or facts.decide(inside) is None:
            self.requirements.append((node, Requirement(needed, doubt.reason, strength)))
        else:
            return False
        return True


def _inside(span: Span | None, doubt: Doubt) -> Condition:
    if span is None:
        return FALSE
    if doubt.divisor:
        return at_least(span.low, 1) | at_least(-1, span.high)
    if span.high.lower > _MAX_BOUND or span.low.upper < -_MAX_BOUND:
        return FALSE
    return at_least(span.low, doubt.low) & at_least(doubt.high, span.high)


def _frames_in(frame: Frame, node: Node) -> Iterator[Frame]:
    if (called := frame.types.called(node)) is not None:
        sources = dict(zip(called.graph.leaves, filter(None, node.operands)))
        # An op that has a rule of its own need not fail where its decomposition does.
        is_binding = not node.op.is_understood or node.op.takes_rule_from_decomposition()
        yield Frame(called, frame, sources, frame.always_runs and is_binding)
    for graph in node.subgraphs:
        body = frame.types.body(node, graph) if node.op.types_subgraphs else graph.infer(hints=False)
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
            lacks_rank = tensor_inside(kind).known_dims is None and not (sequence and sequence.length == 0)
            if (is_vague or (lacks_rank and not has_lost_rank)) and (node.op.is_understood or types.called(node)):
                why = "depends on the data" if any(map(depends_on_data, new)) else "is not known"
                yield f"{node} gives a size that {why}"
            lost |= new
            has_lost_rank |= lacks_rank
