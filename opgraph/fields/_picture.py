"""A tiling, as SVG."""

import itertools
from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape

from ..errors import LimitError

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
