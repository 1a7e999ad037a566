"""Holds a run on a tile against one on the whole, step by step, to see what they have in common."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from opgraph import ops
from opgraph.analysis.axis_flow import Wiring, WiringStep
from opgraph.analysis.receptive_fields.growth import factor_at
from opgraph.errors import AdaptationError, OpgraphError
from opgraph.graph import Link, Node, Op, Reach
from opgraph.graph.traits import is_data_input
from opgraph.transforms.tile.tracks import Lines, Pair, Track


class _Content(NamedTuple):
    """How a tile's tensor relates to the whole's. With nothing set, they are equal."""

    tracks: Mapping[str, Track] = {}  # it is a part of it along these symbols
    is_uniform: bool = False  # its size differs only on axes along which it is constant
    differs_from: Node | None = None  # it is computed from the sizes, starting there

    @property
    def is_equal(self) -> bool:
        return not self.tracks and not self.is_uniform and self.differs_from is None


class Match:
    """`obstacles` are the reasons why tiles cannot be exact. Past each, the match goes on as if it were local."""

    def __init__(self, whole: Wiring, tile: Wiring, rates: Mapping[str, Mapping[tuple[str, int], Fraction]]) -> None:
        """`rates` has, for each tiled symbol, the axes of inputs that it is in, and how they move with it."""
        self._whole, self._tile = whole, tile
        self.lines = {symbol: Lines() for symbol in rates}
        self.obstacles: list[OpgraphError] = []
        self._contents: dict[int, _Content] = {}
        for name, tensor in whole.inputs.items():
            tracks = {}
            for symbol, axes in rates.items():
                for axis in (axis for own, axis in axes if own == name):
                    if symbol in tracks:
                        raise AdaptationError(
                            f"the input {name!r} has {symbol} on two axes, so it cannot be cut along it"
                        )
                    line = self.lines[symbol].of_input(self._size(tensor, axis), axes[name, axis])
                    tracks[symbol] = Track(axis, (1, 1), line)
            self._contents[tensor] = _Content(tracks)
        needed = _needed_tensors(whole)
        for ours, theirs in zip(whole.steps, tile.steps):
            if (ours.inputs, type(ours.op)) != (theirs.inputs, type(theirs.op)):
                raise ours.node.attach_location(AdaptationError("it computes something else at another size"))
            for output, tensor in enumerate(ours.outputs):
                if tensor in needed:
                    self._contents[tensor] = self._content(ours, theirs, output)

    def tracks(self, tensor: int) -> Mapping[str, Track]:
        return self._of(tensor).tracks

    def is_sliced(self, tensor: int) -> bool:
        """Whether a tile's tensor is the whole's, or a plain slice of it."""
        content = self._of(tensor)
        fills = all(self._fills_axis(symbol, track, tensor) for symbol, track in content.tracks.items())
        return content.is_equal or (bool(content.tracks) and fills and self._keeps_other_axes(tensor, content.tracks))

    def _of(self, tensor: int) -> _Content:
        return self._contents.get(tensor, _Content())

    def _size(self, tensor: int, axis: int) -> Pair:
        return self._whole.shape(tensor)[axis], self._tile.shape(tensor)[axis]

    def _fills_axis(self, symbol: str, track: Track, tensor: int) -> bool:
        return self.lines[symbol].size(track.line) == self._size(tensor, track.axis)

    def _keeps_other_axes(self, tensor: int, tracks: Mapping[str, Track]) -> bool:
        shapes = [list(wiring.shape(tensor)) for wiring in (self._whole, self._tile)]
        for symbol, track in tracks.items():
            for shape, size in zip(shapes, self.lines[symbol].size(track.line)):
                shape[track.axis] //= size or 1
        return shapes[0] == shapes[1] and self._whole.types[tensor].static_shape is not None

    def _object(self, node: Node, reason: str) -> None:
        self.obstacles.append(node.attach_location(AdaptationError(reason)))

    def _content(self, ours: WiringStep, theirs: WiringStep, output: int) -> _Content:
        tensor, inputs = ours.outputs[output], {at: self._of(x) for at, x in enumerate(ours.inputs) if x is not None}
        kinds = self._whole.types[tensor], self._tile.types[tensor]
        if all(kind.is_constant for kind in kinds) and kinds[0] == kinds[1]:
            return _Content()
        if self.lines:  # otherwise the one tile is the whole input
            self._check_repeatable(ours)
        if all(content.is_equal for content in inputs.values()):
            return _Content()
        if ours.reads_only_shapes or not any(content.tracks for content in inputs.values()):
            return self._untracked(ours, theirs, output, inputs)
        for at, content in inputs.items():
            if content.differs_from is not None and not self._is_geometry(ours, theirs, at):
                self._object(content.differs_from, f"it makes values from the size of the input, for {ours.node}")
        symbols = dict.fromkeys(symbol for content in inputs.values() for symbol in content.tracks)
        found = {symbol: self._track(symbol, ours, theirs, output, inputs) for symbol in symbols}
        tracks = {symbol: track for symbol, track in found.items() if track is not None}
        moved = {track.axis for track in tracks.values()}
        others = [[link for link in step.links if link.output_axis not in moved] for step in (ours, theirs)]
        if not self._keeps_other_axes(tensor, tracks) or others[0] != others[1]:
            self._object(ours.node, "it treats its other axes according to the size of the input")
        return _Content(tracks)

    def _check_repeatable(self, step: WiringStep) -> None:
        op = step.op
        if step.is_random:
            self._object(step.node, "it draws other numbers in each run")
        elif isinstance(op, ops.Opaque) and not op.deterministic and not op.has_decomposition:
            self._object(step.node, "the op is unknown, so it may give another result in each run")

    def _is_geometry(self, ours: WiringStep, theirs: WiringStep, at: int) -> bool:
        """Whether an input only says what the shapes and the links tell anyway."""
        op, tensor = ours.op, ours.inputs[at] or 0
        shapes_data = op.is_view or op.is_a((ops.Slice, ops.Split, ops.Pad, ops.Expand, ops.Tile, ops.Resize))
        is_known = self._whole.types[tensor].is_constant and self._tile.types[tensor].is_constant
        return shapes_data and is_known and not is_data_input(op, at)

    def _untracked(self, ours: WiringStep, theirs: WiringStep, output: int, inputs: Mapping[int, _Content]) -> _Content:
        tensor = ours.outputs[output]
        shapes = self._whole.types[tensor].static_shape, self._tile.types[tensor].static_shape
        data = {at: x for at, x in inputs.items() if not x.is_equal and not self._is_geometry(ours, theirs, at)}
        if ours.op.is_a(ops.ConstantOfShape) or (ours.op.is_a(ops.Expand) and not data):
            return _Content(is_uniform=shapes[0] != shapes[1])
        if data and all(x.is_uniform for x in data.values()) and ours.op.is_elementwise:
            return _Content(is_uniform=True)
        # The node to blame is the first whose shape follows the size, or else the one that reads the size.
        earlier = [(at, x.differs_from) for at, x in inputs.items() if x.differs_from is not None]
        grids = [
            node
            for at, node in earlier
            if self._whole.shape(ours.inputs[at] or 0) != self._tile.shape(ours.inputs[at] or 0)
        ]
        plain = [node for _, node in earlier] if shapes[0] == shapes[1] else []
        return _Content(differs_from=[*grids, *plain, ours.node][0])

    def _track(
        self, symbol: str, ours: WiringStep, theirs: WiringStep, output: int, inputs: Mapping[int, _Content]
    ) -> Track | None:
        lines, given = self.lines[symbol], {at: x.tracks[symbol] for at, x in inputs.items() if symbol in x.tracks}
        found = {at: self._after(symbol, ours, theirs, at, output, track) for at, track in given.items()}
        tracks = [track for track in found.values() if track is not None]
        if len(tracks) < len(found):
            self._object(ours.node, f"an output of it depends on all positions along {symbol}")
        if not tracks:
            return next(self._guesses(symbol, ours, given, ours.outputs[output]), None)

        def form(track: Track) -> object:
            return track.axis, track.outer, lines.size(track.line), lines.rate(track.line)

        alike = [track for track in tracks if form(track) == form(tracks[0])]
        along = [link for link in ours.links if link.output_axis == tracks[0].axis and link.output in (None, output)]
        if len(alike) < len(tracks) or (len(tracks) > 1 and any(link.reach for link in along)):
            self._object(ours.node, f"it combines positions along {symbol} that may lie far apart")
            alike = tracks[:1]
        for link in (link for link in along if link.input not in given):
            if not self._is_alike_along(ours, link, inputs[link.input]):
                self._object(ours.node, f"an input of it has its own value for each position along {symbol}")
        return tracks[0]._replace(line=lines.joined([track.line for track in alike]))

    def _is_alike_along(self, step: WiringStep, link: Link, content: _Content) -> bool:
        """Of an input that is not cut. Joined on, it is as a padding is."""
        size = self._size(step.inputs[link.input] or 0, link.axis)
        if link.reach is not None:
            return size[0] == size[1]
        is_cut = any(track.axis == link.axis for track in content.tracks.values())
        return size == (1, 1) or (size[0] != size[1] and not is_cut)

    def _after(
        self, symbol: str, ours: WiringStep, theirs: WiringStep, at: int, output: int, track: Track
    ) -> Track | None:
        source, tensor = ours.inputs[at] or 0, ours.outputs[output]
        if ours.is_view and theirs.is_view and at == 0:
            return self._after_a_view(self.lines[symbol], track, source, tensor)
        whole, tile = (
            next((x for x in step.links_of(at, output) if x.axis == track.axis), None) for step in (ours, theirs)
        )
        if whole is None or tile is None or whole.output_axis != tile.output_axis:
            return None
        lines, size = self.lines[symbol], self._size(tensor, whole.output_axis)
        if whole.reach is None and tile.reach is None:
            return track._replace(axis=whole.output_axis) if size == self._size(source, track.axis) else None
        if not self._fills_axis(symbol, track, source):
            return None
        border = (whole.reach or tile.reach or Reach(1, 0, 0)).border
        a, b = (link.reach or Reach(1, 0, 0, border=border) for link in (whole, tile))
        if not (a.is_regular and a.stride > 0 and _form(a) == _form(b)):
            self._object(ours.node, f"where it reads along {symbol} depends on the size, as with `align_corners`")
            scale = Fraction(self._size(source, track.axis)[0], size[0] or 1).limit_denominator(64) or Fraction(1)
            a = b = Reach(scale.numerator, -scale.denominator, scale.numerator + scale.denominator, scale.denominator)
        elif max(size[0], self._size(source, track.axis)[0]) > (limit := _exact_positions(ours.op)):
            self._object(
                ours.node, f"it computes positions along {symbol} in float32, which rounds those past {limit:,}"
            )
        return Track(whole.output_axis, (1, 1), lines.windowed(track.line, size, a, b))

    def _after_a_view(self, lines: Lines, track: Track, source: int, tensor: int) -> Track | None:
        wirings, size = (self._whole, self._tile), lines.size(track.line)
        before = [math.prod(x.shape(source)[: track.axis]) * outer for x, outer in zip(wirings, track.outer)]
        if (found := factor_at(self._whole.shape(tensor), before[0], size[0] == 1)) is None:
            return None
        axis, in_tile = found[0], Fraction(before[1], math.prod(self._tile.shape(tensor)[: found[0]]) or 1)
        lengths = self._size(tensor, axis)
        rests = Fraction(lengths[0], found[1]), lengths[1] / (in_tile or Fraction(1))
        if in_tile.denominator > 1 or rests[1].denominator > 1 or 0 in size:
            return None
        moved, ratios = Track(axis, (found[1], int(in_tile)), track.line), [rests[0] / size[0], rests[1] / size[1]]
        if ratios[0] != ratios[1]:  # it is merged with another tiled axis
            return moved if ratios[0].denominator == ratios[1].denominator == 1 else None
        if 1 not in (ratios[0].numerator, ratios[0].denominator):
            return None
        reach = Reach(ratios[0].denominator, 0, ratios[0].denominator - 1, ratios[0].numerator)
        new = int(rests[0]), int(rests[1])
        return moved if ratios[0] == 1 else moved._replace(line=lines.windowed(track.line, new, reach, reach))

    def _guesses(self, symbol: str, step: WiringStep, given: Mapping[int, Track], tensor: int) -> Iterator[Track]:
        """Past an obstacle: an axis that has the size of the one that was lost, the same one first."""
        for at, track in given.items():
            size = self._size(step.inputs[at] or 0, track.axis)
            for axis in sorted(range(len(self._whole.shape(tensor))), key=lambda axis: axis != track.axis):
                if self._size(tensor, axis) == size:
                    yield track._replace(axis=axis)


def _needed_tensors(wiring: Wiring) -> set[int]:
    """Those that the outputs are computed from. The others, such as a pooling's unused indices, may be wrong."""
    needed = set(wiring.outputs)
    for step in reversed(wiring.steps):
        if not needed.isdisjoint(step.outputs):
            needed.update(tensor for tensor in step.inputs if tensor is not None)
    return needed


def _exact_positions(op: Op) -> float:
    """The length of an axis up to which an op reads where its links say. A Resize adds 0.5 in most of its modes."""
    if not isinstance(op, ops.Resize):
        return math.inf
    return 2**24 if op.coordinate_transformation_mode == "asymmetric" else 2**23


def _form(reach: Reach) -> Reach:
    """What must be the same for the whole and a tile. Where the first window starts need not."""
    return reach._replace(first=0, last=reach.last - reach.first)
