"""Writes files so that a crash cannot leave one half written, and names the file in errors.

`atomic_write` writes to a hidden `.part` file in the target's folder, and renames it once it is complete. A process
that is killed leaves its part file behind, so each write first *sweeps* the folder: it deletes all such files. To keep
a sweep from removing the part file of a write that is still going on, writers hold a shared lock on the folder, and a
sweep runs only if it can get an exclusive one. A lock dies with its process.
"""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from opgraph.errors import FormatError, OpgraphError
from opgraph.formats.model_file import release_file

if sys.platform != "win32":
    import fcntl

_PART_NAME_DIGITS = 16  # A part file is named by this many random hexadecimal digits, as in `.03fa9c5be17d2648.part`.
_PART_GLOB = "." + "[0-9a-f]" * _PART_NAME_DIGITS + ".part"
_LOCK_ATTEMPTS = 100
_SECONDS_BETWEEN_ATTEMPTS = 0.01


@contextlib.contextmanager
def naming_file_in_errors(path: object) -> Iterator[None]:
    """Add the path to the message of any opgraph error in the block, and turn an `OSError` into a `FormatError`."""
    try:
        yield
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror or error}") from error
    except OpgraphError as error:
        raise error.add_location(path) from None


def resolve_folder(path: Path) -> Path:
    """Return the path with the symbolic links among its folders resolved. The file itself may still be a link."""
    return Path(os.path.realpath(path.parent)) / path.name


def save_target(path: Path) -> Path:
    """Return the file that a save to this path writes: the path itself, or the file that it is a symbolic link to.

    A link to a file with another extension, such as `model.onnx -> blobs/3fa9`, is taken to lead into a shared cache
    like Hugging Face's. That file may serve other models too, so the save replaces the link itself.
    """
    target = Path(os.path.realpath(path))
    is_in_shared_cache = target.is_file() and target.suffix.lower() != path.suffix.lower()
    return resolve_folder(path) if is_in_shared_cache else target


@contextlib.contextmanager
def atomic_write(path: Path, follow_link: bool = True) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once the block has ended without error and it is on disk.

    Windows cannot rename, replace or delete a file that is open or mapped. Graphs that read weights from `path` are
    taken care of here, but the caller must have closed its own handles and maps of both files when the block ends.

    Args:
        path: The file to create or replace. A file that is replaced passes its permissions on to the new one.
        follow_link: If `path` is a symbolic link, whether to replace its `save_target` rather than the link itself.
    """
    if follow_link:
        path = save_target(path)
    part = path.with_name(f".{os.urandom(_PART_NAME_DIGITS // 2).hex()}.part")
    with _sweep_and_lock(path.parent):
        try:
            with part.open("x+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            release_file(path)
            if path.exists():
                shutil.copymode(path, part)
            part.replace(path)
        except BaseException:
            with contextlib.suppress(OSError):
                part.chmod(0o600)  # Windows cannot delete a file that has been made read-only.
            with contextlib.suppress(OSError):  # The first error is the one to report.
                part.unlink()
            raise


@contextlib.contextmanager
def _sweep_and_lock(folder: Path) -> Iterator[None]:
    """Remove the part files of killed writes unless another write is going on, and hold a shared lock for the block."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":  # No lock is needed, as Windows cannot remove a file that is in use.
            _remove_part_files(folder)
        else:
            with contextlib.suppress(OSError):  # A folder that cannot be locked is not swept.
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove_part_files(folder)
                _take_shared_lock(descriptor)
        yield


def _take_shared_lock(descriptor: int) -> None:
    """Take a shared lock, and give up after about a second.

    That is long enough for another write's sweep. If some other program keeps the folder locked for longer, then no
    sweep can run either, so it is safe to go on without the lock.
    """
    for _ in range(_LOCK_ATTEMPTS):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return
        time.sleep(_SECONDS_BETWEEN_ATTEMPTS)


def _remove_part_files(folder: Path) -> None:
    for part in folder.glob(_PART_GLOB):
        with contextlib.suppress(OSError):
            part.unlink()
