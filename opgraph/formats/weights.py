"""Reads and writes the raw bytes of weights, and the side files that hold them.

A *side file* lies beside a model and holds its tensors at the offsets that the model gives: ONNX's external data, or
the `.bin` of an OpenVINO IR. `SideFile` reads tensors from one on demand. `WeightLayout` assigns the offsets
for a new one, and `save_with_side_files` replaces a model and its side file so that the two fit together at all times.
"""

import contextlib
import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import numpy as np

from opgraph.errors import FormatError
from opgraph.formats.files import atomic_write
from opgraph.formats.model_file import ByteSource, InMemory, ModelFile, Region
from opgraph.progress import track
from opgraph.types import Array, ElementType, Tensor
from opgraph.types.tensor import PartialLoader

_ALIGNMENT = 64  # Each tensor begins at a multiple of this many bytes.
_COPY_CHUNK_BYTES = 1 << 24
_MAX_IN_MEMORY_BYTES = 1 << 18  # A side file up to this size is not worth keeping open.


class SideFile:
    """A side file that is being read.

    Its tensors survive a save that replaces it, as the save gives them a private copy. If another program
    rewrites it in place, reading a tensor raises `FormatError` rather than giving the new bytes.

    Args:
        model: The model's file.
        location: The side file's path relative to the model's folder, as the model gives it.

    Raises:
        FormatError: The file is missing or lies outside the model's folder. A model must not be able to make its
            reader open any file on the machine.
    """

    def __init__(self, model: Path, location: str) -> None:
        folder = model.parent.resolve()
        is_absolute = bool(PureWindowsPath(location).anchor)  # This finds a leading slash too.
        if "\0" in location or not location or is_absolute or ".." in Path(location).parts:
            raise FormatError(f"the data file {location!r} must be a path inside the model's folder")
        path = Path(os.path.realpath(folder / location))
        # In a Hugging Face cache, the model and its data are both links into one other folder.
        if not (path.is_relative_to(folder) or path.parent == model.resolve().parent):
            raise FormatError(f"the data file {location!r} leads outside the model's folder")
        if not path.is_file():
            raise FormatError(f"the data file {location!r} is missing from the model's folder")
        self._name = location
        file = ModelFile(path)
        self.size = file.size
        self._source: ByteSource = file
        if file.size <= _MAX_IN_MEMORY_BYTES:
            with contextlib.closing(file):
                self._source = InMemory(file.read(0, file.size))
        else:
            file.keep_in_place()

    def region(self, offset: int, length: int) -> Region:
        """Return a range of the file's bytes without reading them, or raise `FormatError` if the file is too short."""
        if offset < 0 or offset + length > self.size:
            raise FormatError(f"the data file {self._name!r} has {self.size} bytes, but {offset + length} are needed")
        return Region(self._source, offset, length)


def from_bytes(data: Array, dtype: ElementType, shape: tuple[int, ...]) -> Array:
    """Decode little-endian bytes, in which elements of fewer than 8 bits are packed from the low bits up."""
    if dtype.numpy.itemsize == 1 and (bits := dtype.bits) < 8:
        bits_per_element = np.unpackbits(data, count=math.prod(shape) * bits, bitorder="little").reshape(-1, bits)
        data = np.packbits(bits_per_element, axis=1, bitorder="little")
    return data.view(dtype.numpy).reshape(shape)


class RegionLoader(PartialLoader):
    """Reads a tensor from a region of the model's own file or of a side file."""

    __slots__ = ("_dtype", "_region", "_shape")

    def __init__(self, region: Region, dtype: ElementType, shape: tuple[int, ...]) -> None:
        self._region = region
        self._dtype = dtype
        self._shape = shape

    def __call__(self) -> Array:
        return self.read_flat(0, math.prod(self._shape)).reshape(self._shape)

    def read_flat(self, start: int, stop: int) -> Array:
        bits = self._dtype.bits
        data = self._region.read(start * bits // 8, (stop * bits + 7) // 8)
        return from_bytes(np.frombuffer(data, np.uint8), self._dtype, (stop - start,))

    def __reduce__(self) -> tuple[object, ...]:
        return RegionLoader, (self._region, self._dtype, self._shape)


def to_bytes(tensor: Tensor) -> Array:
    """Encode a tensor as a flat array of bytes. This is the inverse of `from_bytes`."""
    return _encode(tensor.read(), tensor.dtype)


class TensorBytes:
    """The bytes that `to_bytes` gives, for a writer that takes them piece by piece.

    Attributes:
        size: The number of bytes.
    """

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self.size = tensor.nbytes

    def chunks(self) -> Iterator[memoryview]:
        """Read or compute the tensor, and yield its bytes in parts."""
        written = 0
        for chunk in self._tensor.read_chunks():
            data = _encode(chunk, self._tensor.dtype)
            written += data.size
            yield data.data
        if written != self.size:  # The `load` function of a lazy tensor may be the user's.
            raise FormatError(f"the tensor {self._tensor} needs {self.size} bytes, but its data has {written}")


def _encode(array: Array, dtype: ElementType) -> Array:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if (bits := dtype.bits) < 8:
        bits_per_element = np.unpackbits(data[:, None], axis=1, count=bits, bitorder="little")
        return np.packbits(bits_per_element, bitorder="little")
    return data


class WeightLayout:
    """The plan of a new side file: the offset of each tensor. No tensor is read until the file is written.

    Attributes:
        size: The number of bytes that the tensors placed so far take up.
    """

    def __init__(self) -> None:
        self._placed: dict[int, tuple[int, Tensor]] = {}  # The offset and the tensor, by the tensor's `id`.
        self.size = 0

    def place(self, tensor: Tensor) -> int:
        """Return the tensor's offset. A tensor object is appended the first time that it is seen, and stored once."""
        if id(tensor) not in self._placed:
            offset = _align(self.size)
            self._placed[id(tensor)] = offset, tensor
            self.size = offset + tensor.nbytes
        offset, _ = self._placed[id(tensor)]
        return offset

    def write(self, file: BinaryIO, start: int) -> None:
        """Write each tensor at `start` plus its offset, and end the file after the last one."""
        for offset, tensor in track(list(self._placed.values()), "Writing weights"):
            file.seek(start + offset)
            file.writelines(TensorBytes(tensor).chunks())
        file.truncate(start + self.size)


def _align(offset: int) -> int:
    """Round an offset up to a multiple of `_ALIGNMENT`."""
    return (offset + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT


def save_with_side_files(
    path: Path, side_files: Sequence[Path], layout: WeightLayout, render: Callable[[int], bytes]
) -> None:
    """Save a model and its weights so that a crash at any point leaves the old model or the new one whole.

    Two files cannot be replaced at once. So if both exist, the save takes these steps, each of which is atomic and
    leaves a model that finds its weights:

        step                        side file       the model reads
        (before)                    [old]           old
        replace the side file       [old][new]      old
        replace the model           [old][new]      the second part
        replace the side file       [new][new]      the second part
        replace the model           [new][new]      the first part
        truncate the side file      [new]           the first part

    Args:
        path: The model's file.
        side_files: The side files, each of which gets all the weights. One that is a symbolic link is itself replaced,
            since the file that it links to may serve another model.
        layout: The weights and their offsets.
        render: A function that returns the model's bytes, given the offset in the side file where the weights begin.
    """

    def replace_files(start: int, keep_old: bool = False, copy_start: int = 0) -> None:
        """Replace the side files and then the model, which reads the weights at `start`.

        With `keep_old`, a side file begins with its old contents. A positive `copy_start` is where a second copy of the
        weights goes.
        """
        with atomic_write(path) as model_file:
            # The model is written out first, so that a failure in it comes before any side file is replaced.
            model_file.write(render(start))
            model_file.flush()
            for side_file in side_files:
                with atomic_write(side_file, follow_link=False) as new_file:
                    if keep_old and side_file.exists():
                        with side_file.open("rb") as old_file:
                            shutil.copyfileobj(old_file, new_file, _COPY_CHUNK_BYTES)
                    layout.write(new_file, start)
                    if copy_start:
                        layout.write(new_file, copy_start)

    old_sizes = [side_file.stat().st_size for side_file in side_files if side_file.exists()]
    if not (path.exists() and old_sizes):
        replace_files(0)
        return
    second_part = _align(max(*old_sizes, layout.size))
    replace_files(second_part, keep_old=True)
    with contextlib.suppress(OSError):  # The new model is saved by now, and what follows only frees space.
        replace_files(0, copy_start=second_part)
        for side_file in side_files:
            os.truncate(side_file, layout.size)
