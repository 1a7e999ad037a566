"""Reads the usual input sizes of a model from its metadata, such as `imgsz: [320, 320]`.

ONNX has no standard key for them, so this module knows the conventions of common exporters:

- `imgsz` is Ultralytics' height and width. Its `channels` is the number of channels.
- `tiles_size` is the side of an image in models for Deepness, a plug-in of QGIS.
- `img_size`, `image_size`, `input_size` and `input_shape` are the names in the configurations of timm, Transformers and
  Keras, which export scripts copy into the metadata.
- `sample_rate` is sherpa-onnx's, and gives the length of one second of sound. If the model is meant for another length,
  `window_size` has that in samples.

Metadata is free text that nothing checks. So an entry that cannot be read is ignored, and the sizes are only targets
for a search among the valid ones.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opgraph.dims import Dim
from opgraph.dims.atoms import Symbol
from opgraph.types import TensorType

_IMAGE_KEYS = ("imgsz", "tiles_size", "img_size", "image_size", "input_size", "input_shape")
_MAX_CHANNELS = 4
_MAX_IMAGE_SIDE = 16_384
_SAMPLE_RATES = range(4_000, 384_001)
_MAX_SECONDS = 60
_MAX_TEXT_LENGTH = 64


class StatedSizes(NamedTuple):
    """The sizes that a model's metadata gives to some of its symbols, and the key of the entry that has them."""

    key: str
    sizes: dict[str, int]


def stated_sizes(metadata: Mapping[str, str], inputs: Sequence[TensorType]) -> StatedSizes | None:
    """Return what the metadata says of the symbols of these inputs, or None if it says nothing that applies to them.

    >>> stated_sizes({"imgsz": "[480, 640]"}, [og.TensorType("float32", ["N", 3, "H", "W"])])
    StatedSizes(key='imgsz', sizes={'H': 480, 'W': 640})
    """
    for key in _IMAGE_KEYS:
        sides = _read_sides(metadata.get(key))
        if sides is not None:
            channels = _read_numbers(metadata.get("channels"))
            pairs = [pair for input_type in inputs for pair in zip(_image_axes(input_type, channels), sides)]
            if sizes := _by_symbol(pairs):
                return StatedSizes(key, sizes)
    for key, length in _sound_lengths(metadata):
        if sizes := _by_symbol([(input_type.dims[-1], length) for input_type in inputs if _is_sound(input_type)]):
            return StatedSizes(key, sizes)
    return None


def _read_numbers(text: str | None) -> list[int]:
    """Return the integers in a text such as `640`, `[3, 224, 224]` or `1x3x224x224`, or none for any other text."""
    if not isinstance(text, str) or len(text) > _MAX_TEXT_LENGTH:
        return []
    items = re.split(r"\s*[,x]\s*|\s+", text.strip("[]()\"' \n"))
    return [int(item) for item in items] if all(re.fullmatch(r"-?[0-9]+", item) for item in items) else []


def _read_sides(text: str | None) -> tuple[int, int] | None:
    """Return the height and width in one side, two sides, or the shape of an image or of a batch of images."""
    match _read_numbers(text):
        case [side]:
            height = width = side
        case [height, width] if height == width or "x" not in str(text):  # In `640x480`, either may be the height.
            pass
        case [channels, height, width] | [_, channels, height, width] if channels <= _MAX_CHANNELS:
            pass
        case [height, width, channels] | [_, height, width, channels] if channels <= _MAX_CHANNELS:
            pass
        case _:
            return None
    return (height, width) if all(_MAX_CHANNELS < side <= _MAX_IMAGE_SIDE for side in (height, width)) else None


def _image_axes(input_type: TensorType, stated_channels: Sequence[int]) -> Sequence[Dim]:
    """Return the dims for the height and width of an input, or none if it does not look like an image."""
    dims = input_type.known_dims or ()
    if len(dims) not in (3, 4):
        return ()
    channel_counts = {*range(1, _MAX_CHANNELS + 1), *stated_channels}
    if dims[-1].value in channel_counts:
        return dims[-3:-1]
    # The input of a part that was cut from a model has many channels, and smaller sides than the metadata says.
    return dims[-2:] if dims[-3].value in channel_counts or (len(dims) == 4 and dims[1].value is None) else ()


def _sound_lengths(metadata: Mapping[str, str]) -> Iterator[tuple[str, int]]:
    """Yield each key that gives a number of samples, with that number. The better one comes first."""
    match _read_numbers(metadata.get("sample_rate")):
        case [rate] if rate in _SAMPLE_RATES:
            match _read_numbers(metadata.get("window_size")):
                # A window of under 10 ms is more likely to be counted in something other than samples.
                case [length] if rate // 100 <= length <= rate * _MAX_SECONDS:
                    yield "window_size", length
            yield "sample_rate", rate


def _is_sound(input_type: TensorType) -> bool:
    """Return whether an input looks like a batch of waveforms, with or without an axis for one or two channels."""
    dims = input_type.known_dims or ()
    return input_type.dtype.is_float and (len(dims) == 2 or (len(dims) == 3 and dims[1].value in (1, 2)))


def _by_symbol(pairs: Sequence[tuple[Dim, int]]) -> dict[str, int]:
    """Return the sizes of those dims that are a symbol by itself. A symbol that occurs twice keeps its first size."""
    sizes: dict[str, int] = {}
    for dim, size in pairs:
        if isinstance(atom := dim.as_atom(), Symbol) and dim.is_known:
            sizes.setdefault(atom.name, size)
    return sizes
