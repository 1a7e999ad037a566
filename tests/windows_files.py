"""Makes Linux refuse what Windows refuses: to replace, rename, delete or truncate a file that is open or mapped.

Any test can ask for the fixture `windows_files`. To run all tests under it, give pytest `-o usefixtures=windows_files`.
"""

import builtins
import contextlib
import errno
import io
import os
import stat
import tempfile
from pathlib import Path

import pytest


def is_in_use(status):
    """Return whether this process has the file or folder with this `os.stat` result open or mapped."""
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            if os.path.samestat(os.fstat(int(descriptor)), status):
                return True
    for line in Path("/proc/self/maps").read_text().splitlines():
        if f" {status.st_ino} " in line:
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(line.split(maxsplit=5)[-1]), status):
                    return True
    return False


@pytest.fixture
def windows_files(monkeypatch):
    """Raise `PermissionError` as Windows would, and fail the test afterwards even if the code ignored that error."""
    if not os.path.exists("/proc/self/maps"):
        pytest.skip("needs /proc")
    refused = []

    def refuse_if_in_use(path, dir_fd=None, follow_symlinks=False):
        try:
            status = os.stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)
        except (OSError, ValueError):
            return
        # A folder is in use if a file in it is, and that file must be deleted first. Only POSIX code opens folders.
        if stat.S_ISREG(status.st_mode) and is_in_use(status):
            refused.append(str(path))
            raise PermissionError(errno.EACCES, "The file is in use", str(path))

    def guard_moving(move):
        def guarded(source, target, **options):
            for path in source, target, *(Path(source).rglob("*") if os.path.isdir(source) else ()):
                refuse_if_in_use(path)
            return move(source, target, **options)

        return guarded

    def guard_deleting(delete):
        def guarded(path, *, dir_fd=None):
            refuse_if_in_use(path, dir_fd)
            return delete(path, dir_fd=dir_fd)

        return guarded

    def guarded_open(file, mode="r", *arguments, **options):
        if "w" in mode and not isinstance(file, int):
            refuse_if_in_use(file, follow_symlinks=True)
        return real_open(file, mode, *arguments, **options)

    def guarded_truncate(path, length):
        refuse_if_in_use(path, follow_symlinks=True)
        return real_truncate(path, length)

    def temporary_file(*arguments, **options):
        """Windows has a flag that deletes a file once it is closed. POSIX may have to unlink the open file instead."""
        with monkeypatch.context() as unguarded:
            unguarded.setattr(os, "unlink", real_unlink)
            return real_temporary_file(*arguments, **options)

    real_open, real_truncate, real_unlink, real_temporary_file = open, os.truncate, os.unlink, tempfile.TemporaryFile
    for name in "replace", "rename":
        monkeypatch.setattr(os, name, guard_moving(getattr(os, name)))
    for name in "remove", "unlink":
        monkeypatch.setattr(os, name, guard_deleting(getattr(os, name)))
    monkeypatch.setattr(builtins, "open", guarded_open)
    monkeypatch.setattr(io, "open", guarded_open)
    monkeypatch.setattr(os, "truncate", guarded_truncate)
    monkeypatch.setattr(tempfile, "TemporaryFile", temporary_file)
    yield refused
    assert not refused, "Windows would have refused to change these files"
