"""The complete description of a node's axes, which every analysis and transform of axes reads.

An op says in `axis_links` what it knows of its axes. `axis_map` turns that into an `AxisMap`, in which each axis of
each input is a product of factors. For a MatMul of `[B, M, K]` and `[K, N]` these are:

    Factor    Kind         In the inputs     In the output
    B         pointwise    a: axis 0         axis 0
    M         pointwise    a: axis 1         axis 1
    N         pointwise    b: axis 1         axis 2
    K         reduction    a: 2 and b: 0     nowhere

Links that share an axis become one factor. An axis that the op does not mention becomes an opaque one. An op that only
reshapes its input needs to say nothing, since its factors follow from the two shapes.

`AxisMap.forward` and `AxisMap.backward` take an axis, or a part of one, through the node. Each way that it takes is a
`Passage`. `analysis/axis_flow.py` repeats that step over a whole graph.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Generic, NamedTuple, cast

from opgraph.graph.axes import AxisLinks, Factor, FactorKind, Link, Place
from opgraph.graph.op import Op
from opgraph.graph.sub_axes import Size, SubAxis, reshape_factors, split_sub_axis
from opgraph.types import TensorType, ValueType


class Passage(NamedTuple, Generic[Size]):
    """One way by which a part of an axis passes through a node, from an input to an output or the other way round.

    Attributes:
        kind: How the op treats the positions on the way.
        start: The part that passes. It is a piece of the one that was asked about if a reshape splits that.
        tensor: The index of the output (or, backward, the input) at which it arrives. It is None if the part arrives
            nowhere, because the op reduces it, reads it whole, or creates it without an input.
        end: Where it lies in that tensor. After a window that is the whole axis. It is None if the part is no longer a
            part of one axis there: it is broadcast, a window slides over an axis of which it is only a part, or a
            reshape cuts it unevenly.
        link: The link that it follows, if any. That has the window.
        factor: The reduction, scan or opaque factor that it follows, if the op states one.
        axis: The axis at which the link or that factor arrives, which is known even where `end` is not.
    """

    kind: FactorKind
    start: SubAxis[Size]
    tensor: int | None = None
    end: SubAxis[Size] | None = None
    link: Link | None = None
    factor: Factor | None = None
    axis: int | None = None


class AxisMap:
    """The factors of one op on inputs of given types.

    Attributes:
        input_types: The type of each input, or None for one that is left out.
        output_types: The type of each output.
        links: The links of all pointwise factors and windows. A reshape has none.
        is_reshape: Whether the op only reshapes its first input, and keeps the order of the elements.
    """

    def __init__(
        self,
        input_types: Sequence[TensorType | None],
        output_types: Sequence[TensorType],
        described: AxisLinks,
        is_reshape: bool = False,
    ) -> None:
        self.input_types = input_types
        self.output_types = output_types
        self.links = [entry for entry in described if isinstance(entry, Link)]
        self.is_reshape = is_reshape
        self._stated_factors = [entry for entry in described if isinstance(entry, Factor)]

    @cached_property
    def factors(self) -> list[Factor]:
        """All the factors. Every axis of every input has at least one, except an axis of size 1 in a reshape."""
        factors = self._reshape_factors() if self.is_reshape else [*self._linked_factors(), *self._stated_factors]
        covered = {(place.tensor, place.axis) for factor in factors for place in factor.inputs}
        for index, x in enumerate(self.input_types):
            if x is not None and not (self.is_reshape and index == 0):
                unmentioned = [axis for axis in range(x.rank) if (index, axis) not in covered]
                factors += [Factor(FactorKind.OPAQUE, (Place(index, axis),)) for axis in unmentioned]
        return factors

    def factors_of_input(self, index: int, axis: int) -> list[Factor]:
        """Return the factors that lie in one axis of an input, outermost first."""
        return [factor for factor in self.factors if any(place[:2] == (index, axis) for place in factor.inputs)]

    def factors_of_output(self, index: int, axis: int) -> list[Factor]:
        """Return the factors that lie in one axis of an output. There are none if no input has that axis."""
        return [factor for factor in self.factors if any(place[:2] == (index, axis) for place in factor.outputs)]

    def links_between(self, input_index: int, output_index: int) -> list[Link]:
        """Return the links from one input to one output. A link whose `output` is None is for all outputs."""
        return [link for link in self.links if link.input == input_index and link.output in (None, output_index)]

    def output_axes_fed_by(self, input_index: int, output_index: int) -> set[int]:
        """Return the axes of an output that a link or a stated factor ties to some axis of an input."""
        axes = {link.output_axis for link in self.links_between(input_index, output_index)}
        for factor in self._stated_factors:
            if any(place.tensor == input_index for place in factor.inputs):
                axes.update(place.axis for place in factor.outputs if place.tensor == output_index)
        return axes

    def forward(self, index: int, part: SubAxis[Size]) -> list[Passage[Size]]:
        """Return the ways by which a part of an axis of one input reaches the outputs. There is at least one.

        The sizes are formulas if those of `part` are. Integers may be used only if the node's shapes are static. An
        output that no passage names may depend on all positions of the part.
        """
        source = _shape_for(self.input_types[index], part)
        if self.is_reshape and index == 0:
            return _through_reshape(part, source, _shape_for(self.output_types[0], part))
        passages = []
        for link in self.links:
            if link.input == index and link.axis == part.axis:
                for output in range(len(self.output_types)) if link.output is None else [link.output]:
                    target = _shape_for(self.output_types[output], part)
                    passages.append(_through_link(link, part, source, output, link.output_axis, target))
        for factor in self._stated_factors:
            if any(place[:2] == (index, part.axis) for place in factor.inputs):
                passages += _through_factor(factor, part, source, factor.outputs, self.output_types)
        return passages or [Passage(FactorKind.OPAQUE, part)]

    def backward(self, index: int, part: SubAxis[Size]) -> list[Passage[Size]]:
        """Return the ways by which a part of an axis of one output comes from the inputs. This mirrors `forward`."""
        source = _shape_for(self.output_types[index], part)
        if self.is_reshape and index == 0:
            return _through_reshape(part, source, _shape_for(self.input_types[0], part))
        passages = []
        for link in self.links:
            if link.output_axis == part.axis and link.output in (None, index):
                target = _shape_for(self.input_types[link.input], part)
                passages.append(_through_link(link, part, source, link.input, link.axis, target))
        for factor in self._stated_factors:
            if any(place[:2] == (index, part.axis) for place in factor.outputs):
                passages += _through_factor(factor, part, source, factor.inputs, self.input_types)
        return passages or [Passage(FactorKind.OPAQUE, part)]

    def _linked_factors(self) -> list[Factor]:
        """Return one factor for each group of links that are connected through the axes that they share."""
        groups: list[_LinkGroup] = []
        for link in self.links:
            outputs = range(len(self.output_types)) if link.output is None else [link.output]
            targets = {Place(index, link.output_axis) for index in outputs}
            group = _LinkGroup([link], {Place(link.input, link.axis)}, targets)
            for other in [other for other in groups if other.inputs & group.inputs or other.outputs & group.outputs]:
                groups.remove(other)
                group = group.joined_with(other)
            groups.append(group)

        factors = []
        for links, inputs, output_places in groups:
            kind = FactorKind.POINTWISE if all(link.reach is None for link in links) else FactorKind.WINDOW
            factors.append(Factor(kind, tuple(sorted(inputs)), tuple(sorted(output_places)), tuple(links)))
        return factors

    def _reshape_factors(self) -> list[Factor]:
        source = self.input_types[0]
        assert source is not None
        factors = []
        for factor in reshape_factors(source.dims, self.output_types[0].dims):
            inputs = tuple(Place(0, part.axis, part.outer) for part in factor.source)
            if factor.is_common:
                outputs = tuple(Place(0, part.axis, part.outer) for part in factor.target)
                factors.append(Factor(FactorKind.POINTWISE, inputs, outputs, size=factor.size))
            else:
                factors.append(Factor(FactorKind.OPAQUE, inputs, size=factor.size))
        return factors


class _LinkGroup(NamedTuple):
    """Some connected links, and the axes at their two ends."""

    links: list[Link]
    inputs: set[Place]
    outputs: set[Place]

    def joined_with(self, earlier: "_LinkGroup") -> "_LinkGroup":
        return _LinkGroup(earlier.links + self.links, earlier.inputs | self.inputs, earlier.outputs | self.outputs)


def _shape_for(tensor_type: TensorType | None, part: SubAxis[Size]) -> Sequence[Size]:
    """Return a tensor's shape in the kind of sizes that `part` has, which is integers or formulas."""
    assert tensor_type is not None
    if isinstance(part.size, int):
        assert tensor_type.static_shape is not None
        return tensor_type.static_shape
    return tensor_type.dims


def _through_reshape(part: SubAxis[Size], source: Sequence[Size], target: Sequence[Size]) -> list[Passage[Size]]:
    pieces = split_sub_axis(part, source, target)
    return [Passage(FactorKind.POINTWISE if end else FactorKind.OPAQUE, start, 0, end) for start, end in pieces]


def _through_link(
    link: Link, part: SubAxis[Size], source: Sequence[Size], tensor: int, axis: int, target: Sequence[Size]
) -> Passage[Size]:
    """Return the passage along a link, in either direction, to an axis of the tensor whose shape is `target`."""
    if link.reach is None:
        end = SubAxis(axis, part.outer, part.size) if source[part.axis] == target[axis] else None
        return Passage(FactorKind.POINTWISE, part, tensor, end, link, axis=axis)
    is_whole_axis = part.size == source[part.axis]
    end = SubAxis(axis, part.outer, target[axis]) if is_whole_axis else None
    return Passage(FactorKind.WINDOW, part, tensor, end, link, axis=axis)


def _through_factor(
    factor: Factor,
    part: SubAxis[Size],
    source: Sequence[Size],
    places: Sequence[Place],
    types: Sequence[TensorType | None],
) -> list[Passage[Size]]:
    """Return the passages to a factor's places on the other side of the node, whose tensors have these types."""
    passages = []
    for tensor, axis, _ in places:
        has_same_size = source[part.axis] == _shape_for(types[tensor], part)[axis]
        end = SubAxis(axis, part.outer, part.size) if has_same_size else None
        passages.append(Passage(factor.kind, part, tensor, end, factor=factor, axis=axis))
    return passages or [Passage(factor.kind, part, factor=factor)]


def axis_map(op: Op, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> AxisMap | None:
    """Return the description of an op's axes for these types, all of which must have a known rank.

    The result is None if the op says nothing of its axes. Its decomposition, if it has one, may then say more.
    """
    described = op.axis_links(inputs, outputs)
    if op.is_view and not described:
        return AxisMap(inputs, outputs, (), is_reshape=True)
    return None if described is None else AxisMap(inputs, outputs, described)


def axis_map_if_ranked(
    op: Op, inputs: Sequence[ValueType | None], outputs: Sequence[ValueType | None]
) -> AxisMap | None:
    """Return the `axis_map` for types of any kind. It is None unless they are all tensors of known rank."""
    if all(x is None or (isinstance(x, TensorType) and x.known_dims is not None) for x in (*inputs, *outputs)):
        return axis_map(op, cast(Sequence[TensorType | None], inputs), cast(Sequence[TensorType], outputs))
    return None
