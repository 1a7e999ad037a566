"""Compares a run on a tile with a run on the whole input, step by step, to check that tiles can be exact.

Nothing is executed. The checker takes two `AxisFlow`s of the model, one at the whole's sizes and one at a tile's. Each
lists the same steps with static shapes, and with an `AxisMap` that takes an axis from a step's input to its output.
Either each output position reads just the same position of the input, or it reads a sliding window (a `Reach`).

For each tensor the checker decides how the tile's version relates to the whole's. For example, with T = 100 and a tile
of 20:

    Step                    Whole          Tile          The tile's tensor is
    x                       [1, 2, 100]    [1, 2, 20]    a part of the whole's, along axis 2
    w                       [2, 2, 3]      [2, 2, 3]     equal
    y = Conv(x, w)          [1, 2, 98]     [1, 2, 18]    a part along axis 2, in a new domain
    s = Shape(y)            [3]            [3]           size-dependent: it holds 18 in place of 98
    z = ConstantOfShape(s)  [1, 2, 98]     [1, 2, 18]    uniform: it has another size, but the same value everywhere
    y + z                   [1, 2, 98]     [1, 2, 18]    a part along axis 2, in the domain of y

A domain is a run of positions along the tiled axis that several tensors may share. The checker records in `Domains` how
each follows from earlier ones, which later tells which positions of a tile are right.

An *obstacle* is a reason why tiles cannot be exact. In place of `y + z`, each of these would be one: `y / s[2]` lets a
size-dependent value into the data, and `ReduceMean(y)` combines all of the tiled axis. After an obstacle the checker
goes on as if the step were local, so that an approximate tiling can still be planned.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from opgraph import ops
from opgraph.analysis.axis_flow import AxisFlow, FlowStep
from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Link, Node, Op, Reach
from opgraph.graph.axes import FactorKind
from opgraph.graph.axis_map import Passage
from opgraph.graph.sub_axes import SubAxis, sub_axis_at
from opgraph.transforms.common import refusal
from opgraph.transforms.tile.input_padding import InputPadding
from opgraph.transforms.tile.valid_regions import SAME_POSITION, Domains, SizePair, TiledAxis

InputRates = Mapping[tuple[str, int], Fraction]
"""For each input axis that has a symbol, by the input's name and the axis, how much it grows per unit of the symbol."""

_ONE = SizePair(1, 1)
_MAX_GUESSED_DENOMINATOR = 64  # Of the scale that is assumed for a step whose windows depend on the size.


class _Relation(NamedTuple):
    """How a tile's tensor relates to the whole's. At most one field is set, and with none the two are equal.

    Attributes:
        tiled_axes: The tile's tensor is a part of the whole's. This says where each tiled symbol runs in it.
        is_uniform: The two differ in size only on axes along which they are constant.
        size_origin: The elements depend on the sizes of the input. This is the node to name as the origin of that.
    """

    tiled_axes: Mapping[str, TiledAxis] = {}
    is_uniform: bool = False
    size_origin: Node | None = None

    @property
    def is_equal(self) -> bool:
        return not self.tiled_axes and not self.is_uniform and self.size_origin is None


_EQUAL = _Relation()


class _StepPair(NamedTuple):
    """One step as it is in both runs, and which of its outputs is being checked."""

    whole: FlowStep
    tile: FlowStep
    output_index: int

    @property
    def node(self) -> Node:
        return self.whole.node

    @property
    def output(self) -> int:
        """The number of the output tensor, which is the same in both runs."""
        return self.whole.outputs[self.output_index]


class TileChecker:
    """Compares two flows of a model when it is constructed, and then answers questions about their tensors.

    Args:
        whole: The flow at the sizes of the whole input.
        tile: The flow at the sizes of a tile.
        rates: For each tiled symbol, the input axes that have it and how they grow with it.

    Attributes:
        tile: The flow at the sizes of a tile.
        domains: The domains along each tiled symbol.
        obstacles: The reasons why tiles cannot be exact, as errors that name a node, in the order of the steps.
        padding: What a tile must hold where it reaches past an input.

    Raises:
        AdaptationError: An input has a tiled symbol on two axes, or the two flows have different steps.
    """

    def __init__(self, whole: AxisFlow, tile: AxisFlow, rates: Mapping[str, InputRates]) -> None:
        self._whole, self.tile = whole, tile
        self.domains = {symbol: Domains() for symbol in rates}
        self.obstacles: list[OpgraphError] = []
        self.padding = InputPadding(whole)
        self._relations: dict[int, _Relation] = {}
        for name, tensor in whole.inputs.items():
            self._relations[tensor] = self._relate_input(name, tensor, rates)
        needed = _needed_tensors(whole)
        for whole_step, tile_step in zip(whole.steps, tile.steps):
            if whole_step.inputs != tile_step.inputs or type(whole_step.op) is not type(tile_step.op):
                raise refusal(whole_step.node, "it computes something else at another size")
            for output_index, tensor in enumerate(whole_step.outputs):
                if tensor in needed:
                    self._relations[tensor] = self._relate_output(_StepPair(whole_step, tile_step, output_index))
            self.padding.follow(whole_step)

    def tiled_axes(self, tensor: int) -> Mapping[str, TiledAxis]:
        """Return where each tiled symbol runs in a tensor. A symbol along which it is not cut is left out."""
        return self._relation(tensor).tiled_axes

    def is_slice(self, tensor: int) -> bool:
        """Return whether a tile's tensor is the whole's, or a plain slice of it."""
        relation = self._relation(tensor)
        if not relation.tiled_axes:
            return relation.is_equal
        fills_axes = all(self._fills_axis(tiled, tensor) for tiled in relation.tiled_axes.values())
        return fills_axes and self._other_sizes_agree(tensor, relation.tiled_axes)

    def _relation(self, tensor: int) -> _Relation:
        return self._relations.get(tensor, _EQUAL)

    def _size(self, tensor: int, axis: int) -> SizePair:
        return SizePair(self._whole.shape(tensor)[axis], self.tile.shape(tensor)[axis])

    def _is_constant(self, tensor: int) -> bool:
        """Return whether the elements of a tensor are known in both runs. They need not be the same."""
        return self._whole.types[tensor].is_constant and self.tile.types[tensor].is_constant

    def _fills_axis(self, tiled: TiledAxis, tensor: int) -> bool:
        """Return whether the tiled positions make up the whole axis, rather than being merged with another."""
        return tiled.size == self._size(tensor, tiled.axis)

    def _other_sizes_agree(self, tensor: int, tiled_axes: Mapping[str, TiledAxis]) -> bool:
        """Return whether a tensor has the same static shape in both runs, once the tiled sizes are divided out."""
        whole_shape, tile_shape = list(self._whole.shape(tensor)), list(self.tile.shape(tensor))
        for tiled in tiled_axes.values():
            whole_shape[tiled.axis] //= tiled.whole.size or 1
            tile_shape[tiled.axis] //= tiled.tile.size or 1
        return whole_shape == tile_shape and self._whole.types[tensor].static_shape is not None

    def _add_obstacle(self, node: Node, reason: str) -> None:
        self.obstacles.append(refusal(node, reason))

    # Relating whole tensors.

    def _relate_input(self, name: str, tensor: int, rates: Mapping[str, InputRates]) -> _Relation:
        """Return the relation of a model's input, and add a domain for each tiled symbol that it has."""
        tiled_axes = {}
        for symbol, input_rates in rates.items():
            for (input_name, axis), rate in input_rates.items():
                if input_name != name:
                    continue
                if symbol in tiled_axes:
                    raise AdaptationError(f"the input {name!r} has {symbol} on two axes, so it cannot be cut along it")
                size = self._size(tensor, axis)
                tiled_axes[symbol] = TiledAxis.filling(axis, size, self.domains[symbol].add_input(size, rate))
        return _Relation(tiled_axes)

    def _relate_output(self, step: _StepPair) -> _Relation:
        """Return the relation of a step's output, and record any obstacles at the step."""
        output = step.output
        if self._is_constant(output) and self._whole.types[output] == self.tile.types[output]:
            return _EQUAL
        if self.domains:  # Otherwise the one tile is the whole input, and the model runs only once.
            self._check_repeatable(step.whole)
        inputs = {index: self._relation(tensor) for index, tensor in enumerate(step.whole.inputs) if tensor is not None}
        if all(relation.is_equal for relation in inputs.values()):
            return _EQUAL
        if step.whole.reads_only_shapes or not any(relation.tiled_axes for relation in inputs.values()):
            return self._relate_size_dependent(step, inputs)

        for index, relation in inputs.items():
            if relation.size_origin is not None and not self._is_layout_input(step.whole, index):
                self._add_obstacle(relation.size_origin, f"it makes values from the size of the input, for {step.node}")
        tiled_axes = {}
        for symbol in dict.fromkeys(symbol for relation in inputs.values() for symbol in relation.tiled_axes):
            tiled = self._follow_symbol(symbol, step, inputs)
            if tiled is not None:
                tiled_axes[symbol] = tiled

        tiled_axis_numbers = {tiled.axis for tiled in tiled_axes.values()}
        other_whole_links = [link for link in step.whole.links if link.output_axis not in tiled_axis_numbers]
        other_tile_links = [link for link in step.tile.links if link.output_axis not in tiled_axis_numbers]
        if not self._other_sizes_agree(output, tiled_axes) or other_whole_links != other_tile_links:
            self._add_obstacle(step.node, "it treats its other axes according to the size of the input")
        return _Relation(tiled_axes)

    def _check_repeatable(self, step: FlowStep) -> None:
        """Record an obstacle if the step may give each tile another result for the same inputs."""
        op = step.op
        if step.is_random:
            self._add_obstacle(step.node, "it draws other numbers in each run")
        elif isinstance(op, ops.Opaque) and not op.deterministic and not op.has_decomposition:
            self._add_obstacle(step.node, "the op is unknown, so it may give another result in each run")

    def _is_layout_input(self, step: FlowStep, index: int) -> bool:
        """Return whether an input only says where the data goes, as the target of a Reshape does.

        Such an input may depend on the size, because its whole effect shows in the shapes and the links.
        """
        op = step.op
        if not self._is_constant(step.input_tensor(index)):
            return False
        if op.is_view:
            return index > 0
        only_places_data = op.moved_inputs is not None or op.is_a(ops.Resize)
        if not only_places_data or index not in op.size_inputs:
            return False
        # On an axis that has no link, as where a Pad wraps around, the effect would go unseen.
        linked_axes = {link.axis for link in step.links if link.input == 0}
        return len(linked_axes) == len(self._whole.shape(step.input_tensor(0)))

    def _relate_size_dependent(self, step: _StepPair, inputs: Mapping[int, _Relation]) -> _Relation:
        """Return the relation of an output that depends on the size of the tile, but not on its elements."""
        op = step.whole.op
        keeps_shape = self._whole.types[step.output].static_shape == self.tile.types[step.output].static_shape
        differing_data = [
            relation
            for index, relation in inputs.items()
            if not relation.is_equal and not self._is_layout_input(step.whole, index)
        ]
        if op.is_a(ops.ConstantOfShape) or (op.is_a(ops.Expand) and not differing_data):
            return _Relation(is_uniform=not keeps_shape)
        if differing_data and all(relation.is_uniform for relation in differing_data) and op.is_elementwise:
            return _Relation(is_uniform=True)

        # The most telling node to name is the first whose shape follows the size, such as the Range that makes a grid
        # of positions. If there is none, it is the node that read the size.
        origins = {
            index: relation.size_origin for index, relation in inputs.items() if relation.size_origin is not None
        }
        for index, origin in origins.items():
            source = step.whole.input_tensor(index)
            if self._whole.shape(source) != self.tile.shape(source):
                return _Relation(size_origin=origin)
        if keeps_shape and origins:
            return _Relation(size_origin=next(iter(origins.values())))
        return _Relation(size_origin=step.node)

    # Following one tiled symbol through a step.

    def _follow_symbol(self, symbol: str, step: _StepPair, inputs: Mapping[int, _Relation]) -> TiledAxis | None:
        """Return where a tiled symbol runs in a step's output, or None if it is lost there."""
        domains = self.domains[symbol]
        tiled_inputs = {
            index: relation.tiled_axes[symbol] for index, relation in inputs.items() if symbol in relation.tiled_axes
        }
        followed = [self._follow_input(symbol, step, index, tiled) for index, tiled in tiled_inputs.items()]
        output_axes = [tiled for tiled in followed if tiled is not None]
        if len(output_axes) < len(followed):
            self._add_obstacle(step.node, f"an output of it depends on all positions along {symbol}")
        if not output_axes:
            return self._guess_tiled_axis(step, tiled_inputs)

        # Several inputs must meet position by position. Those of a Concat along the axis do not: each is shifted, so
        # its link has a `Reach`.
        first = output_axes[0]
        layouts = {(x.whole, x.tile, domains.rate(x.domain)) for x in output_axes}
        links = [passage.link for passage in step.whole.axes.backward(step.output_index, first.whole) if passage.link]
        if len(layouts) > 1 or (len(output_axes) > 1 and any(link.reach is not None for link in links)):
            self._add_obstacle(step.node, f"it combines positions along {symbol} that may lie far apart")
            output_axes = [first]
        for link in links:
            if link.input not in tiled_inputs and not self._suits_every_tile(step.whole, link, inputs[link.input]):
                self._add_obstacle(step.node, f"an input of it has its own value for each position along {symbol}")
        return first._replace(domain=domains.join([tiled.domain for tiled in output_axes]))

    def _suits_every_tile(self, step: FlowStep, link: Link, relation: _Relation) -> bool:
        """Return whether an input that is linked to the tiled axis, but is not cut along it, is right for any tile."""
        size = self._size(step.input_tensor(link.input), link.axis)
        if link.reach is not None:  # It is concatenated, and so acts as padding if it has a fixed length.
            return size.whole == size.tile
        if size == _ONE:  # It is broadcast.
            return True
        # A fixed length means a value for each position. A length that changes with the tile's is fine here: the input
        # is then uniform, or is size-dependent, which `_relate_output` reports. That does not hold if the length
        # changes because another symbol is tiled on that axis.
        is_tiled_by_other_symbol = any(tiled.axis == link.axis for tiled in relation.tiled_axes.values())
        return size.whole != size.tile and not is_tiled_by_other_symbol

    def _follow_input(self, symbol: str, step: _StepPair, index: int, tiled: TiledAxis) -> TiledAxis | None:
        """Return where the tiled axis of one input arrives in the output, or None if it does not."""
        domains, source = self.domains[symbol], step.whole.input_tensor(index)
        whole = _find_passage(step.whole, index, tiled.whole, step.output_index)
        if whole is None:
            return None
        if step.whole.is_view and step.tile.is_view:
            return self._follow_reshape(domains, tiled, whole.end, source, step.output)
        tile = _find_passage(step.tile, index, tiled.tile, step.output_index)
        if tile is None or whole.link is None or tile.link is None:
            return None
        if whole.end is None or tile.end is None or whole.end.axis != tile.end.axis:
            return None
        either_reach = whole.link.reach or tile.link.reach
        if either_reach is None:
            return TiledAxis(whole.end, tile.end, tiled.domain)
        if not self._fills_axis(tiled, source):
            return None
        input_size, output_size = tiled.size, self._size(step.output, whole.end.axis)

        # The window may be missing from one run, as when a Pad that is computed from the size adds nothing there.
        no_window = SAME_POSITION._replace(border=either_reach.border, fill=either_reach.fill)
        whole_reach, tile_reach = whole.link.reach or no_window, tile.link.reach or no_window
        max_exact_length = _max_exact_length(step.whole.op)
        if not _are_same_window(whole_reach, tile_reach):
            reason = f"where it reads along {symbol} depends on the size, as with `align_corners`"
            self._add_obstacle(step.node, reason)
            whole_reach = tile_reach = _guess_reach(input_size.whole, output_size.whole)
        elif max(*output_size, *input_size) > max_exact_length:
            reason = f"it computes positions along {symbol} in float32, which rounds those past {max_exact_length:,}"
            self._add_obstacle(step.node, reason)
        pads_like_tile = domains.is_input(tiled.domain) and self.padding.matches(step.whole, index, whole_reach)
        domain = domains.add_window(tiled.domain, output_size, whole_reach, tile_reach, pads_like_tile)
        return TiledAxis(whole.end, tile.end, domain)

    def _follow_reshape(
        self, domains: Domains, tiled: TiledAxis, piece: SubAxis[int] | None, source: int, output: int
    ) -> TiledAxis | None:
        """Return where the tiled axis of `source` lies after a reshape to `output`, or None if it is torn apart.

        `piece` is where its outermost piece arrives in the whole. With `T` positions, `[2, T, 6]` may become:

            [2*T, 6]          the same positions, with an outer size of 2 in axis 0
            [2, 3*T, 2]       a new domain, in which each position has become three in a row
            [2, T/4, 24]      a new domain, in which each position is a block of four
        """
        if piece is None or 0 in tiled.size:
            return None
        # A tile's piece may have size 1, and would then fit in other axes too. It must start in that of the whole's.
        whole_shape, tile_shape = self._whole.shape(output), self.tile.shape(output)
        tile_start = sub_axis_at(tiled.tile.position(self.tile.shape(source)), 1, tile_shape, piece.axis)
        if tile_start is None:
            return None

        # What is left of that axis from there on is compared with the tiled positions.
        size = SizePair(piece.size * piece.rest(whole_shape), tile_start.rest(tile_shape))
        ratio, tile_ratio = Fraction(size.whole, tiled.whole.size), Fraction(size.tile, tiled.tile.size)
        if ratio != tile_ratio or ratio == 1:  # If they differ, it is merged with another tiled axis.
            is_intact = ratio.denominator == tile_ratio.denominator == 1
            return TiledAxis(piece, tile_start._replace(size=tiled.tile.size), tiled.domain) if is_intact else None
        # Either each position has become several in a row, or the positions have been grouped into blocks.
        block = ratio.denominator
        reach = Reach(stride=block, first=0, last=block - 1, divisor=ratio.numerator)
        domain = domains.add_window(tiled.domain, size, reach, reach)
        return TiledAxis(piece._replace(size=size.whole), tile_start._replace(size=size.tile), domain)

    def _guess_tiled_axis(self, step: _StepPair, tiled_inputs: Mapping[int, TiledAxis]) -> TiledAxis | None:
        """After an obstacle, return an output axis with the size of the lost one, preferring the same axis number."""
        rank = len(self._whole.shape(step.output))
        for index, tiled in tiled_inputs.items():
            size = self._size(step.whole.input_tensor(index), tiled.axis)
            for axis in sorted(range(rank), key=lambda axis: axis != tiled.axis):
                if self._size(step.output, axis) == size:
                    return TiledAxis(tiled.whole._replace(axis=axis), tiled.tile._replace(axis=axis), tiled.domain)
        return None


def _needed_tensors(flow: AxisFlow) -> set[int]:
    """Return the tensors that the outputs are computed from. Others, like a pooling's unused indices, may be wrong."""
    needed = set(flow.outputs)
    for step in reversed(flow.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(tensor for tensor in step.inputs if tensor is not None)
    return needed


def _find_passage(step: FlowStep, input_index: int, part: SubAxis[int], output_index: int) -> Passage[int] | None:
    """Return the first way by which a part of an input reaches an output position by position or through a window."""
    for passage in step.axes.forward(input_index, part):
        if passage.tensor == output_index and passage.kind in (FactorKind.POINTWISE, FactorKind.WINDOW):
            return passage
    return None


def _are_same_window(whole: Reach, tile: Reach) -> bool:
    """Return whether both runs slide the same window forward in even steps. Only its starting point may differ."""

    def from_zero(reach: Reach) -> Reach:
        return reach._replace(first=0, last=reach.last - reach.first)

    return whole.is_regular and whole.stride > 0 and from_zero(whole) == from_zero(tile)


def _guess_reach(input_length: int, output_length: int) -> Reach:
    """After an obstacle, return a window that rescales an axis by about the right ratio, with a margin on each side."""
    scale = Fraction(input_length, output_length or 1).limit_denominator(_MAX_GUESSED_DENOMINATOR) or Fraction(1)
    stride, divisor = scale.numerator, scale.denominator
    return Reach(stride=stride, first=-divisor, last=stride + divisor, divisor=divisor)


def _max_exact_length(op: Op) -> float:
    """Return the length of an axis up to which an op reads exactly where its links say.

    A Resize computes positions in float32, which has 24 bits. Most of its modes add 0.5, which takes one of them.
    """
    if not isinstance(op, ops.Resize):
        return math.inf
    return 2**24 if op.coordinate_transformation_mode == "asymmetric" else 2**23
