"""A window along one axis, as SVG."""

from ..errors import LimitError

_CELL = 26
_MAX_CELLS = 256
_INPUT, _PAD, _BEYOND = "#7ea6e0", "#ffd98a", "#f3a6a6"


def window_picture(size: int, outputs: int, kernel: int, stride: int, dilation: int, before: int, after: int) -> str:
    """The top row is the padded input; each row below shows what one output covers."""
    extent = (kernel - 1) * dilation + 1
    reach = max(before + size + after, (outputs - 1) * stride + extent)
    if reach > _MAX_CELLS:
        raise LimitError(f"cannot draw more than {_MAX_CELLS} cells")

    def cell(at: int, row: int, text: object = "") -> str:
        colour = _INPUT if 0 <= at < size else _PAD if at < size + after else _BEYOND
        x, y = (at + before + 2) * _CELL, row * _CELL + (8 if row else 2)
        box = f'<rect x="{x}" y="{y}" width="{_CELL - 2}" height="{_CELL - 2}" rx="3" fill="{colour}"/>'
        if text == "":
            return box
        return box + f'<text x="{x + _CELL // 2 - 1}" y="{y + 16}" text-anchor="middle">{text}</text>'

    parts = [cell(at, 0, at if 0 <= at < size else "pad") for at in range(-before, size + after)]
    for output in range(outputs):
        parts.append(f'<text x="4" y="{(output + 1) * _CELL + 24}">out {output}</text>')
        parts += [cell(output * stride - before + tap * dilation, output + 1) for tap in range(kernel)]
    width, height = (reach + 2) * _CELL + 2, (outputs + 1) * _CELL + 10
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="11">'
        f'<rect width="{width}" height="{height}" fill="white"/>{"".join(parts)}</svg>\n'
    )
