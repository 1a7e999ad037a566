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
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from opgraph.graph.axes import AxisLinks, Factor, FactorKind, Link, Place
from opgraph.graph.op import Op
from opgraph.graph.sub_axes import reshape_factors
from opgraph.types import TensorType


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
        """Return the factors that lie in one axis of an output. There are none if the op makes that axis anew."""
        return [factor for factor in self.factors if any(place[:2] == (index, axis) for place in factor.outputs)]

    def links_between(self, input_index: int, output_index: int) -> list[Link]:
        """Return the links from one input to one output. A link whose `output` is None is for all outputs."""
        return [link for link in self.links if link.input == input_index and link.output in (None, output_index)]

    def _linked_factors(self) -> list[Factor]:
        """Return one factor for each group of links that are connected through the axes that they share."""
        groups: list[_LinkGroup] = []
        for link in self.links:
            outputs = range(len(self.output_types)) if link.output is None else [link.output]
            targets = {Place(index, link.output_axis) for index in outputs}
            group = _LinkGroup([link], {Place(link.input, link.axis)}, targets)
            for other in [other for other in groups if other.inputs & group.inputs or other.outputs & group.outputs]:
                groups.remove(other)
                group = _LinkGroup(
                    other.links + group.links, other.inputs | group.inputs, other.outputs | group.outputs
                )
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


def axis_map(op: Op, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> AxisMap | None:
    """Return the description of an op's axes for these types, all of which must have a known rank.

    The result is None if the op says nothing of its axes. Its decomposition, if it has one, may then say more.
    """
    described = op.axis_links(inputs, outputs)
    if op.is_view and not described:
        return AxisMap(inputs, outputs, (), is_reshape=True)
    return None if described is None else AxisMap(inputs, outputs, described)


def links_of(op: Op, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> list[Link] | None:
    """Return only the links among what an op says of its axes, or None if it says nothing."""
    described = op.axis_links(inputs, outputs)
    return None if described is None else [entry for entry in described if isinstance(entry, Link)]
