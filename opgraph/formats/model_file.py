"""Keeps a model's files readable after loading, so that the weights in them need not be held in memory.

Other programs may change a file at any time. One that is renamed, deleted or replaced by a new file does no harm, as
it stays open. But `onnx.save` and `cp` rewrite a file in place. There are two defences:

- A *private copy* is a temporary file without a name, which no other program can change. `opgraph.load` makes one of
  an ONNX file, as its graph may live for any length of time.
- A file that is read *in place* is checked after every read, and a change is an error. That spares the commands the
  copy. They hold a model only briefly, and are simply run again. External data and the weights of an OpenVINO IR
  are always read in place, as they may take many gigabytes.

Windows cannot replace a file that is open. So just before opgraph replaces a file, `release_file` moves all who read it
in place to a private copy. It does so on every system, so that all of them run the same code.

A file is never mapped into memory, because touching a map of a truncated file kills the process.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from opgraph.errors import FormatError

_CHUNK_BYTES = 1 << 20
# A process may have as few as 256 open files. Models that are loaded beyond this number hold their weights in memory.
_MAX_KEPT_FILES = 32
# Some file systems record times in steps of 2 seconds, so a file that is this new could change and keep its time.
_TIME_STEP_SECONDS = 2
_FINE_TIME_STEP_SECONDS = 0.02  # Those that record fractions of a second use a clock that ticks at least this often.

_kept_files: weakref.WeakSet[ModelFile] = weakref.WeakSet()
_read_in_place: weakref.WeakValueDictionary[int, ModelFile] = weakref.WeakValueDictionary()  # The keys are their ids.
# This guards the move to a private copy. On Windows it also guards a file's position, which readers of one copy share.
_lock = threading.Lock()


class ByteSource(Protocol):
    """Anything from which ranges of bytes can be read."""

    def read(self, start: int, stop: int) -> bytes:
        """Return the bytes from `start` up to `stop`, which must exist."""


class InMemory(NamedTuple):
    """Bytes in memory, as a `ByteSource`."""

    data: bytes

    def read(self, start: int, stop: int) -> bytes:
        """Return the bytes from `start` up to `stop`."""
        return self.data[start:stop]


class Region:
    """A range of bytes in a file. A pickled region holds the bytes themselves."""

    __slots__ = ("_source", "_start", "size")

    def __init__(self, source: ByteSource, start: int, size: int) -> None:
        self._source = source
        self._start = start
        self.size = size

    def read(self, start: int, stop: int) -> bytes:
        """Return a part of the region. Both positions count from the region's start."""
        return self._source.read(self._start + start, self._start + stop)

    def chunks(self) -> Iterator[bytes]:
        """Yield the whole region in parts that are small enough to take little memory."""
        for start in range(0, self.size, _CHUNK_BYTES):
            yield self.read(start, min(start + _CHUNK_BYTES, self.size))

    def __reduce__(self) -> tuple[object, ...]:
        return Region, (InMemory(self.read(0, self.size)), 0, self.size)


class ModelFile:
    """A regular file that is open for reading, by any number of threads and forked processes.

    It is closed by `close`, or when nothing refers to it any more.

    Attributes:
        size: The number of bytes in the file.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        # An exit handler may still save the model, so the descriptor stays open at exit. A file object would warn then.
        with path.open("rb") as file:
            self._descriptor = os.dup(file.fileno())
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._close.atexit = False
        self.size, self._modified_ns = self._size_and_time()
        self._is_private = False

    def close(self) -> None:
        """Close the file."""
        self._close()

    def _size_and_time(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def read(self, start: int, stop: int) -> bytes:
        """Return a range of bytes as they were when the file was opened, or raise `FormatError` if that is too late."""
        was_private = self._is_private
        try:
            data = self._read_at(start, stop - start)
            while len(data) < stop - start and (more := self._read_at(start + len(data), stop - start - len(data))):
                data += more
            # A write updates the file's time before its contents, so a check after the read covers all that was read.
            if len(data) == stop - start and (was_private or not self._has_changed()):
                return data
        except OSError as error:
            raise FormatError(f"{self._path} cannot be read: {error.strerror or error}") from error
        with _lock:
            has_moved = self._is_private and not was_private  # Another thread has called `release_file` meanwhile.
        if not has_moved:
            raise self._changed_error()
        return self.read(start, stop)

    def _read_at(self, start: int, count: int) -> bytes:
        if sys.platform == "win32":
            with _lock:
                os.lseek(self._descriptor, start, os.SEEK_SET)
                return os.read(self._descriptor, count)
        else:  # This does not use the file's position, which threads and forked processes share.
            return os.pread(self._descriptor, count, start)

    def _has_changed(self) -> bool:
        return self._size_and_time() != (self.size, self._modified_ns)

    def _changed_error(self) -> FormatError:
        return FormatError(f"{self._path} was changed while it was being read; load the model again")

    def keep_in_place(self) -> None:
        """Prepare the file to be read in place for as long as a graph needs it.

        If the file has only just been written, this waits until another write would give it a different time.
        """
        _read_in_place[id(self)] = self
        step = _FINE_TIME_STEP_SECONDS if self._modified_ns % 10**9 else _TIME_STEP_SECONDS
        age = time.time() - self._modified_ns / 1e9
        if abs(age) < step:
            time.sleep(step - age)

    def keep(self, in_place: bool) -> bool:
        """Prepare the file to be read for as long as a graph needs it.

        Args:
            in_place: Whether to go without a private copy where a change of the file can be detected.

        Returns:
            False if too many files are kept already, or if there is no room for the copy. The caller should then read
            what it needs and close the file.
        """
        if len(_kept_files) >= _MAX_KEPT_FILES:
            return False
        is_new = abs(time.time() - self._modified_ns / 1e9) < _TIME_STEP_SECONDS
        if in_place and not is_new:
            self.keep_in_place()
        else:
            try:
                with self._private_copy() as copy:
                    self._move_to(copy)
            except OSError:
                return False
        _kept_files.add(self)
        return True

    @contextlib.contextmanager
    def _private_copy(self, folder: Path | None = None) -> Iterator[IO[bytes]]:
        """Copy the file to a temporary one, or raise `FormatError` if it has changed since it was opened."""
        import tempfile  # It is imported only when a file needs it.

        with tempfile.TemporaryFile(prefix=".opgraph-", dir=folder) as copy:
            copied = _copy_in_kernel(self._descriptor, copy.fileno(), self.size)
            copy.seek(copied)
            copy.writelines(Region(self, copied, self.size - copied).chunks())
            copy.flush()
            if self._has_changed():
                raise self._changed_error()
            yield copy

    def _move_to(self, copy: IO[bytes]) -> None:
        """Close the original file, and read from this one from now on. The caller may close its file object."""
        with _lock:
            # The descriptor keeps its number, so a thread that is reading never finds it closed or reused.
            os.dup2(copy.fileno(), self._descriptor, inheritable=False)
            self._is_private = True
        _read_in_place.pop(id(self), None)


def release_file(path: Path) -> None:
    """Close a file that is about to be replaced, if graphs read it in place. They keep their weights in a private copy.

    The copy lies on the file's own disk, where it takes the space that the file gives up. If it cannot be made, the
    file stays open. Only Windows then refuses to replace it, and nothing is lost.
    """
    with contextlib.suppress(OSError, FormatError):
        readers = _readers_of(path)
        current = [file for file in readers if not file._has_changed()]
        for file in readers:
            if file not in current:  # Its weights are gone already, and reading from an empty file reports that.
                with open(os.devnull, "rb") as empty:
                    file._move_to(empty)
        if current:
            with current[0]._private_copy(path.parent) as copy:
                for file in current:
                    file._move_to(copy)


def _readers_of(path: Path) -> list[ModelFile]:
    """Return all who read this file in place. A symbolic link has none, as replacing it leaves its target alone."""
    status = path.lstat()
    files = [reference() for reference in _read_in_place.valuerefs()]  # Other threads cannot change this list.
    return [file for file in files if file and os.path.samestat(os.fstat(file._descriptor), status)]


def _copy_in_kernel(source: int, target: int, size: int) -> int:
    """Have the system copy as much as it can from the start of a file, and return the number of bytes that it copied.

    Linux does that within one file system, and on some of those the two files then share their blocks.
    """
    copied = 0
    if hasattr(os, "copy_file_range"):
        with contextlib.suppress(OSError):
            while count := os.copy_file_range(source, target, size - copied, copied, copied):
                copied += count
    return copied
