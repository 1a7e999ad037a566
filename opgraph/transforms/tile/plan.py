"""Holds a finished plan of tiles, which can list them, run a model on them, and draw them.

A plan does not refer to the model. For each symbol along which the input is cut it has a list of `Cut`s, and a tile is
one choice of a cut for each symbol. So 5 cuts along H and 4 along W make 20 tiles, which are built only when asked for.
"""

import itertools
import math
import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

import attrs
import numpy as np

from opgraph.arguments import check_int, check_list, wrong_kind_error
from opgraph.errors import EvaluationError, LimitError, UsageError, unknown_name_error
from opgraph.graph import Graph
from opgraph.graph.argument_checks import check_by_input
from opgraph.progress import track
from opgraph.transforms.common import in_output_order
from opgraph.types import Array, TensorType

# The measures of the picture, in pixels.
_LONGEST_SIDE = 640
_STRIP_HEIGHT = 48  # The height of a picture that shows fewer than two symbols.
_TITLE_HEIGHT = 24

_MAX_DRAWN_TILES = 10_000

Slices = tuple[slice, ...]


class Tile(NamedTuple):
    """One tile of a plan, as plain slices with one for each axis.

    Run the model on `feeds[name][tile.inputs[name]]`. For its output number `i`, then assign
    `whole[i][tile.outputs[i]] = result[i][tile.keep[i]]`. In a plan with `exact=True`, a tile may reach past the
    input. Its slices then give only the part that exists, so take its inputs from `Tiling.tile_feeds`.

    Attributes:
        inputs: The part of each whole input to run on, by name.
        keep: For each output in order, the part of the tile's result to keep.
        outputs: For each output in order, the place in the whole output to which that part goes.
    """

    inputs: dict[str, Slices]
    keep: tuple[Slices, ...]
    outputs: tuple[Slices, ...]


class OutputPart(NamedTuple):
    """What one cut contributes to an output: along `axis`, its positions `keep` go to `target` in the whole output."""

    axis: int
    keep: range
    target: range


class Cut(NamedTuple):
    """The extent of a tile along one symbol.

    Attributes:
        extent: The range of the symbol that the tile covers. With `exact=True` it may reach past either end.
        inputs: For each input that has the symbol, by name, the axis and the range to read on it.
        outputs: For each output that has the symbol, by index, what the tile contributes to it.
    """

    extent: range
    inputs: dict[str, tuple[int, range]]
    outputs: dict[int, OutputPart]


@attrs.frozen
class Tiling:
    """A plan of tiles, as `tiling` returns it. It is a sequence of `Tile`s of one shape, and it pickles."""

    sizes: dict[str, int]
    """The size of each symbol in the whole input."""
    tile: dict[str, int]
    """The size of each symbol in a tile."""
    grid: dict[str, int]
    """For each symbol that is cut, the grid: each tile starts at a multiple of it."""
    inputs: dict[str, TensorType]
    """The types of the whole inputs, by name."""
    outputs: dict[str, TensorType]
    """The types of the whole outputs, by name and in order."""
    is_exact: bool
    """Whether the tiles give the result of one run on the whole. It can be false only with `approximate`."""
    _cuts: dict[str, Sequence[Cut]] = attrs.field(repr=False)  # For each symbol that is cut, its cuts in order.
    _tile_shapes: tuple[tuple[int, ...], ...] = attrs.field(repr=False)  # The shapes of a tile's outputs.
    # The inputs that are padded with zeros where a tile reaches past them. The others repeat their outermost values.
    _zero_padded: frozenset[str] = attrs.field(default=frozenset(), repr=False)

    @property
    def overhead(self) -> float:
        """The extra input that the overlap adds, as a fraction of the whole input. 0.2 means 20% more."""
        return math.prod(len(cuts) * self.tile[name] / self.sizes[name] for name, cuts in self._cuts.items()) - 1

    def __len__(self) -> int:
        return math.prod(map(len, self._cuts.values()))

    def __iter__(self) -> Iterator[Tile]:
        return map(self._make_tile, itertools.product(*self._cuts.values()))

    def __getitem__(self, index: int) -> Tile:
        return self._make_tile(self._cuts_of(check_int(index, "the index of a tile", "plan[0]")))

    def __str__(self) -> str:
        if not self._cuts:
            return "1 tile, which is the whole input"
        shape = ", ".join(f"{name}={self.tile[name]}" for name in self._cuts)
        counts = " x ".join(str(len(cuts)) for cuts in self._cuts.values())
        caveat = "" if self.is_exact else "; approximate"
        if len(self) == 1:
            return f"1 tile of {shape}{caveat}"
        return f"{counts} tiles of {shape}; the overlap adds {self.overhead:.0%}{caveat}"

    def run(
        self,
        model: Callable[[dict[str, Array]], Sequence[Any] | Mapping[str, Any]],
        feeds: Mapping[str, Any],
        *,
        out: Sequence[Any] | Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """Run a model on each tile in turn, and put the results together.

        The feeds, and the arrays in `out`, may be anything that slices like an array, such as a memmap.

        Args:
            model: A function that takes one tile's inputs by name, and returns its outputs in order or by name.
            feeds: The whole inputs, by name. Entries that are not among the plan's `inputs` are passed on unchanged.
            out: Arrays to write the whole outputs to, in order or by name. Any that is missing or None is allocated.

        Returns:
            The whole outputs, in order.

        Raises:
            EvaluationError: An input is missing, or an array or a tile's result does not fit the plan.
            UsageError: `out` does not match the model's outputs.
        """
        if isinstance(model, Graph) or not callable(model):  # Calling a graph would copy its nodes, not run them.
            call = "plan.run(lambda feeds: og.evaluate(graph, feeds), feeds)"
            raise wrong_kind_error(model, "model", "a function that runs the model on one tile", call)
        self._check_feeds(feeds, "plan.run(model, DICT)")
        results = self._prepare_outputs(out)
        for tile_index in track(range(len(self)), "Tiles"):
            tile = self[tile_index]
            returned = model(self.tile_feeds(tile_index, feeds))
            arrays = in_output_order(returned, list(self.outputs), "plan.run(lambda feeds: [output], feeds)")
            for index, name in enumerate(self.outputs):
                _check_shape(f"a tile's output {name!r}", arrays[index], self._tile_shapes[index])
                results[index][tile.outputs[index]] = np.asarray(arrays[index])[tile.keep[index]]
            for array in *feeds.values(), *results:
                _release_pages(array)
        return results

    def tile_feeds(self, index: int, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Return the inputs of one tile, by name, padded where the tile reaches past the whole inputs in `feeds`.

        Raises:
            EvaluationError: An input is missing, or does not fit the plan.
        """
        cuts = self._cuts_of(check_int(index, "the index of a tile", "plan.tile_feeds(0, feeds)"))
        self._check_feeds(feeds, "plan.tile_feeds(0, DICT)")
        tile_feeds = dict(feeds)
        for name, slices in self._make_tile(cuts).inputs.items():
            part = _read_part(feeds[name], slices)
            amounts = [(0, 0)] * part.ndim
            for axis, positions in (cut.inputs[name] for cut in cuts if name in cut.inputs):
                amounts[axis] = slices[axis].start - positions.start, positions.stop - slices[axis].stop
            if any(map(any, amounts)):
                # Repeating real values is the safer default, as a zero may lead to a division by zero or to a NaN.
                part = np.pad(part, amounts) if name in self._zero_padded else np.pad(part, amounts, "edge")
            tile_feeds[name] = part
        return tile_feeds

    def draw(self) -> str:
        """Return an SVG picture of the tiles along the first two symbols that are cut.

        Raises:
            LimitError: The picture would have more than 10,000 tiles.
        """
        return _draw_tiles(self.sizes, self._cuts)

    def _check_feeds(self, feeds: Mapping[str, Any], call: str) -> None:
        check_by_input(feeds, self.inputs, "feeds", "array", call)
        for name, input_type in self.inputs.items():
            if name not in feeds:
                raise EvaluationError(f"input {name!r} is missing; expected {input_type}")
            _check_shape(f"input {name!r}", feeds[name], input_type.static_shape)

    def _cuts_of(self, index: int) -> list[Cut]:
        """Return the cuts of the tile with this index, one for each symbol."""
        flat_index = range(len(self))[index]  # This resolves a negative index, and raises an IndexError as lists do.
        counts = [len(cuts) for cuts in self._cuts.values()]
        cut_indices = np.unravel_index(flat_index, counts or [1])
        return [cuts[int(i)] for cuts, i in zip(self._cuts.values(), cut_indices)]

    def _make_tile(self, cuts: Sequence[Cut]) -> Tile:
        """Return the tile that has these cuts, one for each symbol."""
        inputs = {}
        for name, input_type in self.inputs.items():
            ranges = dict(cut.inputs[name] for cut in cuts if name in cut.inputs)
            inputs[name] = _to_slices(input_type.static_shape, ranges)
        keep, targets = [], []
        for index, output_type in enumerate(self.outputs.values()):
            parts = [cut.outputs[index] for cut in cuts if index in cut.outputs]
            keep.append(_to_slices(self._tile_shapes[index], {part.axis: part.keep for part in parts}))
            targets.append(_to_slices(output_type.static_shape, {part.axis: part.target for part in parts}))
        return Tile(inputs, tuple(keep), tuple(targets))

    def _prepare_outputs(self, out: Sequence[Any] | Mapping[str, Any] | None) -> list[Any]:
        """Return an array for each whole output: the caller's, once it is checked, or else a new one."""
        if out is not None and hasattr(out, "shape"):  # It is a single array.
            out = [out]
        if out is not None and not isinstance(out, Mapping):
            out = check_list(out, object, "out", "a list or a dict of arrays", "plan.run(model, feeds, out=[array])")
            if len(out) != len(self.outputs):
                raise UsageError(
                    f"`out` must have an array or None for each of {len(self.outputs)} outputs, found {len(out)}"
                )
            out = dict(zip(self.outputs, out))
        provided = {name: array for name, array in (out or {}).items() if array is not None}
        for name, array in provided.items():
            if name not in self.outputs:
                raise unknown_name_error("output", name, self.outputs)
            _check_shape(f"the array for output {name!r}", array, self.outputs[name].static_shape)
        return [
            provided[name] if name in provided else np.empty(output_type.static_shape or (), output_type.dtype.numpy)
            for name, output_type in self.outputs.items()
        ]


def _to_slices(shape: Sequence[int] | None, ranges: Mapping[int, range]) -> Slices:
    """Return a slice for each axis of a tensor: what exists of the given range, or else the whole axis."""
    slices = []
    for axis, size in enumerate(shape or ()):
        positions = ranges.get(axis, range(size))
        slices.append(slice(max(positions.start, 0), min(positions.stop, size)))
    return tuple(slices)


def _check_shape(description: str, array: Any, expected: tuple[int, ...] | None) -> None:
    shape = tuple(array.shape if hasattr(array, "shape") else np.shape(array))
    if shape != expected:
        raise EvaluationError(f"{description} must have the shape {list(expected or ())}, found {list(shape)}")


def _read_part(array: Any, slices: Slices) -> Array:
    """Return a contiguous copy of a part of an array. The rest is not loaded if the array lives on disk."""
    if not hasattr(array, "shape"):
        array = np.asarray(array)
    return np.array(array[slices], order="C")


def _release_pages(array: object) -> None:
    """Let go of the pages of a memory-mapped file, which count as the process's memory until then.

    Their contents stay in the file. That is not so for a copy-on-write mapping (mode "c"), which is left alone.
    """
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(array, np.ndarray):
            array = array.base
        if isinstance(array, mmap.mmap):
            array.madvise(mmap.MADV_DONTNEED)


class _Side(NamedTuple):
    """One side of the picture, in pixels: its length, and the start and the length of each tile along it."""

    length: float
    tiles: Sequence[tuple[float, float]]


def _draw_tiles(sizes: Mapping[str, int], cuts: Mapping[str, Sequence[Cut]]) -> str:
    """Return an SVG picture in which each tile is a translucent box, so that overlaps are darker."""
    shown = list(cuts)[:2]
    scale = _LONGEST_SIDE / max((sizes[name] for name in shown), default=1)
    sides = []
    for name in shown:
        spans = [range(max(cut.extent.start, 0), min(cut.extent.stop, sizes[name])) for cut in cuts[name]]
        tiles = [(span.start * scale, len(span) * scale) for span in spans]
        sides.append(_Side(sizes[name] * scale, tiles))
    # Of two symbols, the first runs down and the second across. A single one runs across a strip.
    down = sides[0] if len(sides) == 2 else _Side(_STRIP_HEIGHT, [(0, _STRIP_HEIGHT)])
    across = sides[-1] if sides else _Side(_LONGEST_SIDE, [(0, _LONGEST_SIDE)])
    if len(down.tiles) * len(across.tiles) > _MAX_DRAWN_TILES:
        raise LimitError(f"cannot draw more than {_MAX_DRAWN_TILES:,} tiles")

    boxes = (
        f'<rect x="{x:.1f}" y="{y + _TITLE_HEIGHT:.1f}" width="{width:.1f}" height="{height:.1f}"/>'
        for (y, height), (x, width) in itertools.product(down.tiles, across.tiles)
    )
    title = ", ".join(
        f"{name}: {len(cuts[name])} tiles of {len(cuts[name][0].extent)} in {sizes[name]}" for name in cuts
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{max(across.length, _LONGEST_SIDE) + 1:.0f}" '
        f'height="{down.length + _TITLE_HEIGHT + 1:.0f}" font-family="sans-serif" font-size="13">'
        '<rect width="100%" height="100%" fill="white"/>'
        f'<text x="2" y="16">{escape(title or "1 tile")}</text>'
        f'<g fill="#7ea6e0" fill-opacity="0.35" stroke="#35598f">{"".join(boxes)}</g></svg>\n'
    )
