"""A window along one axis, as SVG."""

from ..errors import LimitError, ShapeError
from ..ops import Window

_CELL = 26
_MAX_CELLS = 256
_INPUT, _PAD, _BEYOND = "#7ea6e0", "#ffd98a", "#f3a6a6"


def window_picture(window: Window, size: int, axis: int) -> str:
    """The top row is the padded input; each row below shows what one output covers."""
    fields = (window.kernel, window.strides, window.dilations, window.pads_begin, window.pads_end)
    kernel, strides, dilations, begin, end = ([values[axis]] for values in fields)
    alone = Window(kernel, strides, dilations, begin, end, window.auto_pad, window.rounding_type)
    if size < 1 or alone._output_sizes([size])[0] < 1:
        raise ShapeError(f"a window of {alone.extents[0]} does not fit size {size}")
    (along,) = alone._axes([size])
    reach = max(along.before + size + along.after, (along.outputs - 1) * along.stride + alone.extents[0])
    if reach > _MAX_CELLS:
        raise LimitError(f"cannot draw more than {_MAX_CELLS} cells")

    def cell(at: int, row: int, text: object = "") -> str:
        colour = _INPUT if 0 <= at < size else _PAD if at < size + along.after else _BEYOND
        x, y = (at + along.before + 2) * _CELL, row * _CELL + 2 + 6 * bool(row)
        box = f'<rect x="{x}" y="{y}" width="{_CELL - 2}" height="{_CELL - 2}" rx="3" fill="{colour}"/>'
        return box + f'<text x="{x + _CELL // 2 - 1}" y="{y + 16}" text-anchor="middle">{text}</text>' * (text != "")

    parts = [cell(at, 0, at if 0 <= at < size else "pad") for at in range(-along.before, size + along.after)]
    for output in range(along.outputs):
        parts.append(f'<text x="4" y="{(output + 1) * _CELL + 24}">out {output}</text>')
        parts += [
            cell(output * along.stride - along.before + tap * along.dilation, output + 1) for tap in range(along.kernel)
        ]
    width, height = (reach + 2) * _CELL + 2, (along.outputs + 1) * _CELL + 10
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="11">'
        f'<rect width="{width}" height="{height}" fill="white"/>{"".join(parts)}</svg>\n'
    )
