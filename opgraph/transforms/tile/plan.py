"""A plan of tiles, and running it."""

import itertools
import math
import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

import attrs
import numpy as np

from opgraph.errors import EvaluationError, LimitError, UsageError, unknown_name_error
from opgraph.progress import track
from opgraph.types import Array, TensorType

# A tiling, as SVG.


_SIDE, _STRIP, _MARGIN = 640, 48, 24
_MAX_TILES = 10_000


def tiling_picture(axes: Mapping[str, tuple[int, Sequence[range]]]) -> str:
    """Each tile is a translucent box, so overlaps are darker. `axes` has the size and the tiles of each symbol."""
    shown = list(axes.values())[:2]
    scale = _SIDE / max((size for size, _ in shown), default=1)
    sides = [(size * scale, [(x.start * scale, len(x) * scale) for x in spans]) for size, spans in shown]
    (height, rows), (width, columns) = [(_STRIP, [(0, _STRIP)]), (_SIDE, [(0, _SIDE)])][: 2 - len(sides)] + sides
    if len(rows) * len(columns) > _MAX_TILES:
        raise LimitError(f"cannot draw more than {_MAX_TILES:,} tiles")
    boxes = (
        f'<rect x="{x:.1f}" y="{y + _MARGIN:.1f}" width="{across:.1f}" height="{down:.1f}"/>'
        for (y, down), (x, across) in itertools.product(rows, columns)
    )
    title = ", ".join(
        f"{name}: {len(spans)} tiles of {len(spans[0])} in {size}" for name, (size, spans) in axes.items()
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{max(width, _SIDE) + 1:.0f}" '
        f'height="{height + _MARGIN + 1:.0f}" font-family="sans-serif" font-size="13">'
        '<rect width="100%" height="100%" fill="white"/>'
        f'<text x="2" y="16">{escape(title or "1 tile")}</text>'
        f'<g fill="#7ea6e0" fill-opacity="0.35" stroke="#35598f">{"".join(boxes)}</g></svg>\n'
    )


Slices = tuple[slice, ...]


class Tile(NamedTuple):
    """The part of each input to run on. Of each result, in order, the part `keep` goes to the place `outputs`."""

    inputs: dict[str, Slices]
    keep: tuple[Slices, ...]
    outputs: tuple[Slices, ...]


class Cut(NamedTuple):
    """One tile along one symbol: an axis and a range for each input that has it, and for each output what it adds."""

    span: range
    inputs: dict[str, tuple[int, range]]
    outputs: dict[int, tuple[int, range, range]]  # the axis, in the tile's result, and in the whole's


def _sliced(shape: Sequence[int], parts: Mapping[int, range]) -> Slices:
    return tuple(
        slice(*((parts[axis].start, parts[axis].stop) if axis in parts else (0, size)))
        for axis, size in enumerate(shape)
    )


@attrs.frozen
class Tiling:
    """The answer of `tiling`. It is a sequence of `Tile`s, which all have one shape, and it pickles."""

    sizes: dict[str, int]
    """Those of the whole input."""
    tile: dict[str, int]
    """Those of each tile."""
    grid: dict[str, int]
    """For each symbol that is cut, the number that each tile starts at a multiple of."""
    inputs: dict[str, TensorType]
    """The types of the whole inputs."""
    outputs: dict[str, TensorType]
    """And of the whole outputs, in order."""
    is_exact: bool
    _cuts: dict[str, Sequence[Cut]] = attrs.field(repr=False)
    _tile_shapes: tuple[tuple[int, ...], ...] = attrs.field(repr=False)

    @property
    def overhead(self) -> float:
        """How much more input the tiles cover together than there is, as a share of that."""
        return math.prod(len(cuts) * self.tile[name] / self.sizes[name] for name, cuts in self._cuts.items()) - 1

    def __len__(self) -> int:
        return math.prod(map(len, self._cuts.values()))

    def __iter__(self) -> Iterator[Tile]:
        return map(self._tile, itertools.product(*self._cuts.values()))

    def __getitem__(self, at: int) -> Tile:
        places = np.unravel_index(range(len(self))[at], [len(cuts) for cuts in self._cuts.values()] or [1])
        return self._tile([cuts[int(place)] for cuts, place in zip(self._cuts.values(), places)])

    def _tile(self, cuts: Sequence[Cut]) -> Tile:
        inputs = {
            name: _sliced(kind.static_shape or (), dict(cut.inputs[name] for cut in cuts if name in cut.inputs))
            for name, kind in self.inputs.items()
        }
        keep, outputs = [], []
        for at, kind in enumerate(self.outputs.values()):
            parts = [cut.outputs[at] for cut in cuts if at in cut.outputs]
            keep.append(_sliced(kind.static_shape or (), {axis: own for axis, own, _ in parts}))
            outputs.append(_sliced(kind.static_shape or (), {axis: place for axis, _, place in parts}))
        return Tile(inputs, tuple(keep), tuple(outputs))

    def run(
        self,
        model: Callable[[dict[str, Array]], Sequence[Any] | Mapping[str, Any]],
        feeds: Mapping[str, Any],
        *,
        out: Sequence[Any] | Mapping[str, Any] | None = None,
    ) -> list[Any]:
        """The whole outputs, in order. `model` gives those of one tile, in order or by name.

        The feeds, and the outputs in `out`, may be anything that slices like an array, such as a memmap.
        """
        for name, kind in self.inputs.items():
            if name not in feeds:
                raise EvaluationError(f"input {name!r} is missing; expected {kind}")
            _check_shape(f"input {name!r}", feeds[name], kind.static_shape)
        results = self._targets(out)
        for tile in map(self.__getitem__, track(range(len(self)), "Tiles")):
            parts = {name: _part(feeds[name], where) for name, where in tile.inputs.items()}
            made = model({**feeds, **parts})
            arrays = [made[name] for name in self.outputs] if isinstance(made, Mapping) else list(made)
            if len(arrays) != len(results):
                raise EvaluationError(f"expected {len(results)} outputs from each tile, found {len(arrays)}")
            for at, name in enumerate(self.outputs):
                _check_shape(f"a tile's output {name!r}", arrays[at], self._tile_shapes[at])
                results[at][tile.outputs[at]] = np.asarray(arrays[at])[tile.keep[at]]
            for array in *feeds.values(), *results:
                _release(array)
        return results

    def _targets(self, out: Sequence[Any] | Mapping[str, Any] | None) -> list[Any]:
        if out is not None and hasattr(out, "shape"):
            out = [out]
        if out is not None and not isinstance(out, Mapping):
            if len(out) != len(self.outputs):
                raise UsageError(
                    f"`out` must have an array or None for each of {len(self.outputs)} outputs, found {len(out)}"
                )
            out = dict(zip(self.outputs, out))
        given = {name: array for name, array in (out or {}).items() if array is not None}
        for name, array in given.items():
            if name not in self.outputs:
                raise unknown_name_error("output", name, self.outputs)
            _check_shape(f"the array for output {name!r}", array, self.outputs[name].static_shape)
        return [
            given[name] if name in given else np.empty(kind.static_shape or (), kind.dtype.numpy)
            for name, kind in self.outputs.items()
        ]

    def draw(self) -> str:
        """An SVG picture of the tiles along the first two symbols that are cut."""
        return tiling_picture(
            {name: (self.sizes[name], [cut.span for cut in cuts]) for name, cuts in self._cuts.items()}
        )

    def __str__(self) -> str:
        if not self._cuts:
            return "1 tile, which is the whole input"
        shape = ", ".join(f"{name}={self.tile[name]}" for name in self._cuts)
        counts = " x ".join(str(len(cuts)) for cuts in self._cuts.values())
        return (
            f"{counts} tiles of {shape}; the overlap adds {self.overhead:.0%}{'' if self.is_exact else '; approximate'}"
        )


def _check_shape(what: str, array: Any, shape: tuple[int, ...] | None) -> None:
    found = tuple(array.shape if hasattr(array, "shape") else np.shape(array))
    if found != shape:
        raise EvaluationError(f"{what} must have the shape {list(shape or ())}, found {list(found)}")


def _part(array: Any, where: Slices) -> Array:
    return np.array((array if hasattr(array, "shape") else np.asarray(array))[where], order="C")


def _release(array: object) -> None:
    """The pages of a mapped file count as the process's memory until it lets go of them. They stay in the file."""
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(array, np.ndarray):
            array = array.base
        if isinstance(array, mmap.mmap):
            array.madvise(mmap.MADV_DONTNEED)
