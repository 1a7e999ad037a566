"""Side files that are read lazily, and saves that cannot leave a model half written."""

import contextlib
import math
import os
import shutil
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import numpy as np

from opgraph.errors import FormatError, OpgraphError
from opgraph.progress import track
from opgraph.types import Array, ElementType, Tensor

if sys.platform != "win32":
    import fcntl

_ALIGNMENT = 64
_CHUNK = 1 << 24
_LOCK_TRIES = 100


class SideFile:
    """A file of weights. It stays open, so its tensors survive a save over it."""

    def __init__(self, model: Path, location: str) -> None:
        folder = model.parent.resolve()
        if "\0" in location or not location or PureWindowsPath(location).anchor or ".." in Path(location).parts:
            raise FormatError(f"the data file {location!r} must be a path inside the model's folder")
        path = Path(os.path.realpath(folder / location))
        # In a Hugging Face cache, the model and its data are both links into one other folder.
        if not (path.is_relative_to(folder) or path.parent == model.resolve().parent):
            raise FormatError(f"the data file {location!r} leads outside the model's folder")
        if not path.is_file():
            raise FormatError(f"the data file {location!r} is missing from the model's folder")
        self._name, self._file = location, path.open("rb")
        weakref.finalize(self, self._file.close)
        self.size = os.fstat(self._file.fileno()).st_size

    def region(self, offset: int, length: int) -> Callable[[], Array]:
        """A function that maps these bytes into memory. They leave it again when the array is dropped."""
        if offset < 0 or offset + length > self.size:
            raise FormatError(f"the data file {self._name!r} has {self.size} bytes, but {offset + length} are needed")
        return lambda: (
            np.asarray(np.memmap(self._file, np.uint8, "r", offset, (length,))) if length else np.zeros(0, np.uint8)
        )


def from_bytes(data: Array, dtype: ElementType, shape: tuple[int, ...]) -> Array:
    """Elements from little-endian bytes, in which narrow types are packed from the low bits up."""
    if dtype.numpy.itemsize == 1 and (bits := dtype.bits) < 8:
        stream = np.unpackbits(data, count=math.prod(shape) * bits, bitorder="little").reshape(-1, bits)
        data = np.packbits(stream, 1, bitorder="little")
    return data.view(dtype.numpy).reshape(shape)


def to_bytes(tensor: Tensor) -> Array:
    data = np.ascontiguousarray(tensor.read()).reshape(-1).view(np.uint8)
    if (bits := tensor.dtype.bits) < 8:
        return np.packbits(np.unpackbits(data[:, None], 1, bits, bitorder="little"), bitorder="little")
    return data


class WeightLayout:
    """Where each tensor will lie in a side file."""

    def __init__(self) -> None:
        self._placed: dict[int, tuple[int, Tensor]] = {}
        self.size = 0

    def place(self, tensor: Tensor) -> int:
        if id(tensor) not in self._placed:
            self._placed[id(tensor)] = _aligned(self.size), tensor
            self.size = _aligned(self.size) + tensor.nbytes
        return self._placed[id(tensor)][0]

    def write(self, file: BinaryIO, start: int) -> None:
        for offset, tensor in track(list(self._placed.values()), "Writing weights"):
            file.seek(start + offset)
            file.write(to_bytes(tensor).data)
        file.truncate(start + self.size)


def _aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


def resolve_folder(path: Path) -> Path:
    """The path with the links among its folders resolved. The file itself may still be a link."""
    return Path(os.path.realpath(path.parent)) / path.name


def save_target(path: Path) -> Path:
    """The file that a save to this path writes: the path itself, or the file that it is a symbolic link to.

    A link to a file with another extension leads into a store such as Hugging Face's cache, where that file may serve
    other models too. So such a link is replaced itself.
    """
    target = Path(os.path.realpath(path))
    is_in_a_store = target.is_file() and target.suffix.lower() != path.suffix.lower()
    return resolve_folder(path) if is_in_a_store else target


@contextlib.contextmanager
def atomic_write(path: Path, follow_link: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once it is complete and on disk.

    If `path` is a symbolic link, the file replaces its `save_target`, or the link itself if `follow_link` is False.
    """
    path = save_target(path) if follow_link else path
    temporary = path.with_name(f".{os.urandom(8).hex()}.part")
    with _saving_in(path.parent):
        try:
            with temporary.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def _saving_in(folder: Path) -> Iterator[None]:
    """Remove what killed saves have left in a folder. Each save holds a shared lock on it, which dies with it."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":  # where a file that is in use cannot be removed anyway
            _remove_parts(folder)
        else:
            with contextlib.suppress(OSError):  # a folder that cannot be locked is left as it is
                handle = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, handle)
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove_parts(folder)
                _share_lock(handle)
        yield


def _share_lock(handle: int) -> None:
    """Wait for another save's sweep, but not for a program that keeps the folder locked: then none can sweep."""
    for _ in range(_LOCK_TRIES):
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
        time.sleep(0.01)


def _remove_parts(folder: Path) -> None:
    for part in folder.glob(f".{'[0-9a-f]' * 16}.part"):
        with contextlib.suppress(OSError):
            part.unlink()


def save_with_side_files(
    path: Path, sides: Sequence[Path], layout: WeightLayout, render: Callable[[int], bytes]
) -> None:
    """Save a model, and its weights in each of `sides`. `render(start)` is the model for weights that begin at `start`.

    Two files cannot be swapped at once. So when both exist, each step leaves a side file that suits the models
    both before and after it: the new weights first go behind the old, and only then move to the front.
    A side file that is a symbolic link is replaced itself, since the file that it links to may serve another model.
    """

    def write(start: int, keep_old: bool = False, second_start: int = 0) -> None:
        with atomic_write(path) as model:
            model.write(render(start))
            model.flush()
            for side in sides:
                with atomic_write(side, follow_link=False) as data:
                    if keep_old and side.exists():
                        with side.open("rb") as previous:
                            shutil.copyfileobj(previous, data, _CHUNK)
                    layout.write(data, start)
                    if second_start:
                        layout.write(data, second_start)

    old_sizes = [side.stat().st_size for side in sides if side.exists()]
    if not (path.exists() and old_sizes):
        return write(0)
    behind = _aligned(max(*old_sizes, layout.size))
    write(behind, keep_old=True)
    with contextlib.suppress(OSError):  # the new model is saved; what follows only frees space
        write(0, second_start=behind)
        for side in sides:
            os.truncate(side, layout.size)


@contextlib.contextmanager
def naming_file_in_errors(path: object) -> Iterator[None]:
    """Name the file in any error."""
    try:
        yield
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror or error}") from error
    except OpgraphError as error:
        raise error.add_location(path) from None
