"""Rebuilds a model of one sample for a batch, by following where the batch lies in each tensor."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from opgraph import ops
from opgraph.conversion.lowerings.common import COMMON_LOWERINGS
from opgraph.dims import Dim, interval
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import ONE, from_atom, replace_symbols
from opgraph.dims.facts import Facts
from opgraph.dims.simplify import with_safe_divisors
from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Graph, Node, Value, parameter
from opgraph.graph.adoption import copy_node
from opgraph.graph.inference.model import depends_on_data
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.graph.leaves import Sizes
from opgraph.graph.node import as_value
from opgraph.graph.transformer import Transformer
from opgraph.graph.traversal import nodes_between
from opgraph.graph.value import as_values, propagate_annotations
from opgraph.ops.building.constants import ints
from opgraph.passes.randomness import is_random
from opgraph.transforms.batch.batch_dim import FRONT, Batched, Dims, Place, place_in, quotient
from opgraph.transforms.batch.independence import output_places
from opgraph.transforms.batch.parallel_axes import Lane, lanes_of
from opgraph.transforms.batch.rules import LIFTS, Operand
from opgraph.transforms.common import refusal, with_sizes
from opgraph.types import ElementType, TensorType
from opgraph.types.value_types import without_elements

_RESHAPE, _COPY, _TRANSPOSE = 1, 4, 6  # what it costs to bring an input into line
_Operands = Sequence[Operand | None]


class _Plan(NamedTuple):
    """A lane for the batch, and where in that axis it is to lie."""

    cost: int
    lane: Lane
    outer: Dim


def _moving_cost(x: Batched, place: Place) -> int:
    return 0 if place == x.place else _RESHAPE if place.position(x.dims) == x.position else _TRANSPOSE


class Follower(Transformer[Operand]):
    """Maps each value of the model to a shared one, or to a `Batched`."""

    def __init__(self, size: Dim, facts: Facts) -> None:
        super().__init__()
        self.size = size
        self._safe = cache(partial(with_safe_divisors, facts))  # the model may divide only behind a guard
        self.inputs: list[Value] = []  # the new ones, from which a subgraph reads the sizes that it needs
        self._sizes: dict[Dim, Dim] = {}  # what those that are no formula of the inputs are in the new nodes

    def dims(self, value: Value) -> Dims:
        """One sample's dims."""
        return tuple(self._translated(dim) for dim in value.shape.dims)

    def _translated(self, dim: Dim) -> Dim:
        known = self._known(dim)
        return interval() if known is None else self._safe(known)

    def _known(self, dim: Dim) -> Dim | None:
        if depends_only_on_inputs(dim) or dim in self._sizes:
            return self._sizes.get(dim, dim)
        others = [symbol for symbol in dim.variables if symbol.origin is not Origin.INPUT]
        if all(from_atom(symbol) in self._sizes for symbol in others):
            return replace_symbols(dim, {symbol: self._sizes[from_atom(symbol)] for symbol in others})
        return None

    def at(self, value: Value, place: Place) -> Value:
        """The batch of a value, even of one that is the same for all samples."""
        x = self.results[value]
        return (
            x.moved(place) if isinstance(x, Batched) else Batched.spread(x, self.dims(value), place, self.size)
        ).value

    def visit(self, node: Node) -> list[Operand]:
        try:
            results = self._results(node, self.results_of(node.operands))
        except AdaptationError:
            raise
        except OpgraphError as error:
            raise refusal(node, f"it cannot take a batch: {error.clear_location()}") from None
        return [self._settled(old, new) for old, new in zip(node.outputs, results)]

    def _settled(self, old: Value, new: Operand) -> Operand:
        """Note the sizes that have no formula, and give the new value the old one's name and annotations."""
        value = new.value if isinstance(new, Batched) else new
        propagate_annotations(old, value)
        if not value.name and value.tensor is None:
            value.name = old.name
            if not old.index:
                value.node.name = value.node.name or old.node.name
        olds, news = old.shape.known_dims or (), value.tensor_type.known_dims or ()
        if isinstance(new, Batched) and news:
            axis = new.place.axis
            news = news[1:] if axis is None else (*news[:axis], news[axis] // self.size, *news[axis + 1 :])
        for was, now in zip(olds, news):
            if not depends_only_on_inputs(was):
                self._sizes.setdefault(was, now)
        return new._replace(dims=self.dims(old)) if isinstance(new, Batched) else new

    def _results(self, node: Node, operands: _Operands) -> Sequence[Operand]:
        op = node.op
        if is_random(node):
            return self._of_random(node, operands)
        shared = [x for x in operands if not isinstance(x, Batched)]
        if len(shared) == len(operands):
            if isinstance(op, Sizes):
                return Node(op.evolve(dims=tuple(map(self._translated, op.dims)))).outputs
            return copy_node(node, shared).outputs
        self._check_types(node)
        if node.subgraphs and not op.has_decomposition:
            return self._of_control_flow(node, operands)
        first = operands[0]
        is_alone = len(shared) == len(operands) - 1
        if isinstance(first, Batched) and is_alone and (result := self._of_shape_op(node, first)) is not None:
            return [result]
        return self._in_a_lane_or_lifted(node, operands) or self._decomposed(node)

    def _check_types(self, node: Node) -> None:
        op = node.op
        if not op.is_registered and not op.has_decomposition:
            raise refusal(node, "the op is unknown, and so is what it would make of a batch")
        for value in filter(None, (*node.inputs, *node.outputs)):
            if not isinstance(value.local_type, TensorType):
                raise refusal(node, f"only tensors can hold a batch, found {value.local_type}")
            if value.tensor_type.known_dims is None:
                raise refusal(node, f"the rank of {value.name!r} is not known")

    def _has_new_sizes(self, node: Node) -> bool:
        return any(self._known(dim) is None for value in node.outputs for dim in value.shape.dims)

    def _of_shape_op(self, node: Node, x: Batched) -> Operand | None:
        op, dims = node.op, self.dims(node.outputs[0])
        if op.is_a(ops.Shape):
            assert isinstance(op, ops.Shape)
            sizes = x.dims[op.start : op.end]
            return as_value(list(sizes)) if sizes else ints([])
        if op.is_a(ops.EyeLike):
            return op(ops.ConstantOfShape()(list(x.dims)).astype(x.value.dtype))
        if not op.is_view and not op.is_a(ops.Expand):
            return None
        if self._has_new_sizes(node):
            raise refusal(node, "the shape of its output is not known")
        return x.viewed(dims) if op.is_view else x.viewed((ONE,) * (len(dims) - len(x.dims)) + x.dims).expanded(dims)

    def _of_random(self, node: Node, operands: _Operands) -> Sequence[Operand]:
        """Each sample gets numbers of its own, as it would in a run of its own."""
        if node.subgraphs and not node.op.has_decomposition:
            return self._of_control_flow(node, operands)
        if operands and isinstance(first := operands[0], Value):
            operands = [Batched.spread(first, self.dims(node.inputs[0]), FRONT, self.size), *operands[1:]]
        if operands:
            self._check_types(node)
            return self._in_a_lane_or_lifted(node, operands) or self._decomposed(node)
        fields = node.op.field_values()
        if not node.op.is_a((ops.RandomNormal, ops.RandomUniform)):
            return self._decomposed(node)
        dims, like = self.dims(node.outputs[0]), getattr(ops, f"{node.op.name}Like")
        del fields["shape"]
        drawn = like(**fields | {"dtype": node.outputs[0].dtype})(ops.ConstantOfShape()([self.size, *dims]))
        return [Batched(drawn, dims, FRONT, self.size)]

    def _in_a_lane_or_lifted(self, node: Node, operands: _Operands) -> Sequence[Operand] | None:
        if node.op.is_elementwise:  # then a batch may also lie in an axis that only another input has
            rank = len(node.outputs[0].tensor_type.dims)
            operands = [self._with_rank(x, rank) for x in operands]
        plan = min(self._plans(node, operands), key=lambda plan: plan.cost, default=None)
        lifting = _RESHAPE + sum(_moving_cost(x, FRONT) for x in operands if isinstance(x, Batched))
        # A lane may lie behind the axis of a Gather, where ONNX Runtime would lose all strings but the first sample's.
        picks_strings = node.op.is_a(ops.Gather) and node.inputs[0].dtype is ElementType.STRING
        if plan is None or plan.cost > lifting or picks_strings:
            for rule in LIFTS.matching(node.op):
                if (made := rule(node.op, *operands)) is not None:
                    return [self._lifted(new, old) for new, old in zip(as_values(made), node.outputs)]
        return plan and self._in_lane(node, operands, plan)

    def _lifted(self, new: Value, old: Value) -> Batched:
        dims = self.dims(old)
        result = Batched(new, dims, FRONT, self.size)
        return result if len(new.tensor_type.dims) == len(dims) + 1 else result.viewed(dims, FRONT)

    @staticmethod
    def _with_rank(x: Operand | None, rank: int) -> Operand | None:
        if not isinstance(x, Batched) or len(x.dims) == rank:
            return x
        return x.viewed((ONE,) * (rank - len(x.dims)) + x.dims)

    def _plans(self, node: Node, operands: _Operands) -> Iterator[_Plan]:
        types = [old and old.tensor_type for old in node.inputs]
        batched = {at: x for at, x in enumerate(operands) if isinstance(x, Batched)}
        for at, x in batched.items():
            if (kind := types[at]) is not None and kind.rank < len(x.dims):
                types[at] = kind.like([*[1] * (len(x.dims) - kind.rank), *kind.dims])
        for lane in lanes_of(node, types):
            if not batched.keys() <= lane.inputs.keys():
                continue
            length = self.dims(node.outputs[0])[lane.axes[0]]
            places = (place_in(lane.inputs[at].axis, x.dims, x.position) for at, x in batched.items())
            for outer in dict.fromkeys([*(place.outer for place in places if place is not None), ONE]):
                costs = [self._cost(node, at, operands[at], lane, outer) for at in lane.inputs]
                if None not in costs and quotient(length, outer) is not None:
                    yield _Plan(sum(filter(None, costs)), lane, outer)

    def _cost(self, node: Node, at: int, x: Operand | None, lane: Lane, outer: Dim) -> int | None:
        """Of bringing one input into a lane; None if it is not certain whether that broadcasts."""
        link, length = lane.inputs[at], self.dims(node.outputs[0])[lane.axes[0]]
        own = (x.dims if isinstance(x, Batched) else self.dims(node.inputs[at]))[link.axis]
        if link.broadcasts and own != length and own != 1:
            return None
        if not isinstance(x, Batched):
            return 0 if link.broadcasts and own == 1 else _COPY
        return _COPY + _TRANSPOSE if link.broadcasts and own != length else _moving_cost(x, Place(link.axis, outer))

    def _in_lane(self, node: Node, operands: _Operands, plan: _Plan) -> list[Batched]:
        lane, length = plan.lane, self.dims(node.outputs[0])[plan.lane.axes[0]]
        inputs: list[Value | None] = []
        for at, x in enumerate(operands):
            link = lane.inputs.get(at)
            if isinstance(x, Batched):
                assert link is not None
                if link.broadcasts:
                    x = x.expanded((*x.dims[: link.axis], length, *x.dims[link.axis + 1 :]))
                x = x.moved(Place(link.axis, plan.outer)).value
            elif link is not None and not (link.broadcasts and self.dims(node.inputs[at])[link.axis] == 1):
                x = self.at(node.inputs[at], Place(link.axis, plan.outer))
            inputs.append(x)
        places = [Place(axis, plan.outer) for axis in lane.axes]
        made = copy_node(node, with_sizes(node, inputs, places[0].shape(self.dims(node.outputs[0]), self.size)))
        return [
            Batched(new, self.dims(old), place, self.size)
            for old, new, place in zip(node.outputs, made.outputs, places)
        ]

    def _kept_whole(self, node: Node) -> list[Batched]:
        """For an op that its decomposition may not replace. That only shows in which axis the op can take a batch."""
        operands = [x and self.results[x] for x in node.inputs]
        batched = {at: x for at, x in enumerate(operands) if isinstance(x, Batched)}
        for axis in range(min((len(x.dims) for x in batched.values()), default=0)):
            inputs = {at: (node.inputs[at].tensor_type.dims, Place(axis)) for at in batched}
            if (places := output_places(node, inputs)) is not None:
                moved = [x.moved(Place(axis)).value if isinstance(x, Batched) else x for x in operands]
                outputs = zip(node.outputs, copy_node(node, moved).outputs, places)
                return [Batched(new, self.dims(old), place, self.size) for old, new, place in outputs]
        raise refusal(node, "it cannot take a batch as it is, and other ops in its place may compute other numbers")

    def _decomposed(self, node: Node) -> Sequence[Operand]:
        if not node.op.has_exact_decomposition:
            return self._kept_whole(node)
        values = self.decompose(node)
        if not values:
            dims = (dim for value in node.outputs for dim in value.tensor_type.dims)
            if self._has_new_sizes(node) and any(depends_on_data(symbol) for dim in dims for symbol in dim.variables):
                raise refusal(
                    node, "the size of its output depends on the data, so it may differ from sample to sample"
                )
            raise refusal(
                node, "no axis of it is known to keep samples apart, given which of its inputs they differ in"
            )
        try:
            return self.run_decomposition(values)
        except AdaptationError as error:
            raise refusal(node, str(error.clear_location())) from None

    def _of_control_flow(self, node: Node, operands: _Operands) -> Sequence[Operand]:
        """The subgraphs take and give their tensors with the batch in front. All samples must take the same course."""
        op, inputs = node.op, operands[: len(node.inputs)]
        controls = {ops.If: 1, ops.Loop: 2}.get(type(op))
        if controls is None:
            return self._through_a_loop(node)
        if any(isinstance(x, Batched) for x in inputs[:controls]):
            raise refusal(node, "its course depends on the data, so it may differ from sample to sample")
        given = [*inputs[:controls], *(self.at(value, FRONT) for value in node.inputs[controls:])]
        made = Node(op.map_subgraphs(partial(self._subgraph, node, controls - 1)), given).outputs
        stacks = range(len(node.inputs) - controls, len(made)) if op.is_a(ops.Loop) else ()
        results = [x.transpose(1, 0, *range(2, len(x.tensor_type.dims))) if x.index in stacks else x for x in made]
        return [Batched(new, self.dims(old), FRONT, self.size) for old, new in zip(node.outputs, results)]

    def _through_a_loop(self, node: Node) -> Sequence[Operand]:
        rule = next(iter(COMMON_LOWERINGS.matching(node.op)), None) if type(node.op) is ops.Scan else None
        if rule is None:
            raise refusal(node, "it has subgraphs that cannot take a batch")
        values = as_values(rule(node.op, *node.operands))
        self.run(nodes_between(self.results, values))
        return [self.results[value] for value in values]

    def _subgraph(self, holder: Node, flags: int, graph: Graph) -> Graph:
        """`flags` is how many of the outputs, and half as many as of the inputs, steer a loop."""
        outer = [self.results[value] for value in graph.captures]
        self.results.update(zip(graph.placeholders, outer))
        inputs = [self._body_input(value, at >= 2 * flags) for at, value in enumerate(graph.inputs)]
        self.run(graph.nodes)
        steering = [self.results[value] for value in graph.outputs[:flags]]
        if any(isinstance(x, Batched) for x in steering):
            raise refusal(holder, "when it ends depends on the data, so it may differ from sample to sample")
        outputs = [*steering, *(self.at(value, FRONT) for value in graph.outputs[flags:])]
        captures = [x.value if isinstance(x, Batched) else x for x in outer]
        return Graph(
            inputs, map(ops.Identity(), outputs), graph.name, captures=dict.fromkeys([*captures, *self.inputs])
        )

    def _body_input(self, value: Value, is_batched: bool) -> Value:
        kind = without_elements(value.tensor_type)
        assert isinstance(kind, TensorType)
        if not is_batched:
            self.results[value] = new = parameter(value.name, kind)
            return new
        new = parameter(value.name, kind.like([self.size, *kind.dims]))
        self.results[value] = self._settled(value, Batched(new, kind.dims, FRONT, self.size))
        return new
