"""Replace a file whole or not at all, and clear away what killed writers left beside it."""

import errno
import os
import re
import secrets
import shutil
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

_TEMPORARY = re.compile(r"\.(.+)\.[0-9a-f]{8}\.trimtab\.tmp")
_LONGEST_STEM = 200
_IDLE_SECONDS = 3600
"""A temporary file that nobody has written to for this long is taken for abandoned."""


class Replacement:
    """Write to `file`, and then `commit`. Always `close`. Faults are `OSError`s.

    Nothing is made before `file` is first used. So an interrupt that comes before the caller's
    `with` block has begun leaves nothing behind.

    A `private` file is never readable by anyone but its owner.
    """

    def __init__(self, path: Path, *, private: bool = False) -> None:
        self._private = private
        # Through a link, so that the link stays one.
        self._target = target = Path(os.path.realpath(path.expanduser()))
        if target.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if target.exists() and not target.is_file():
            raise OSError(errno.EINVAL, "it is a device or a pipe, not a regular file")
        self._undo: list[Callable[[], None]] = []

    @cached_property
    def file(self) -> BinaryIO:
        folder, stem = self._target.parent, self._target.name
        folder.mkdir(parents=True, exist_ok=True)
        if len(name := os.fsencode(stem)) > _LONGEST_STEM:
            stem = f"{zlib.crc32(name):08x}"
        # First, since on a full disk this is what makes room.
        _sweep(folder, stem)
        opener = partial(os.open, mode=0o600 if self._private else 0o666)
        while True:
            self._temporary = folder / f".{stem}.{secrets.token_hex(4)}.trimtab.tmp"
            self._undo.append(self._temporary.unlink)
            file = open(self._temporary, "xb", opener=opener)  # noqa: SIM115
            self._undo.append(file.close)
            # Another writer's sweep may have come between the opening and the lock.
            if _lock(file.fileno()) is not False and self._temporary.exists():
                return file
            self.close()

    def commit(self) -> None:
        self.file.flush()
        if not self._private:
            with suppress(OSError):
                shutil.copymode(self._target, self._temporary)
        os.fsync(self.file.fileno())
        if sys.platform == "win32":  # Elsewhere it stays open, and so locked, until it has moved.
            self.file.close()
        self._temporary.replace(self._target)
        # Not every file system can sync a folder.
        with suppress(OSError):
            folder = os.open(self._target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def close(self) -> None:
        """Remove what was written, unless it was committed."""
        for undo in reversed(self._undo):
            with suppress(OSError):
                undo()


def check_writable(path: Path) -> None:
    """Raise now the `OSError` that starting to replace `path` would."""
    with closing(Replacement(path)) as trial:
        trial.file.flush()
        trial.close()  # An interrupt can come between a `with` block and its exit.


def _sweep(folder: Path, stem: str) -> None:
    """A live writer holds a lock on its file, and the system frees that however the writer dies.

    Some cluster file systems have no locks, or only within a node. So a file that is on its way to
    another name, which may be another job's, must also have lain idle.
    """
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if (match := _TEMPORARY.fullmatch(entry.name)) and entry.is_file(follow_symlinks=False):
                with suppress(OSError), (path := Path(entry.path)).open("r+b") as file:
                    idle = time.time() - entry.stat().st_mtime > _IDLE_SECONDS
                    free = _lock(file.fileno())
                    if (free and match[1] == stem) or (idle and free is not False):
                        path.unlink()


def _lock(descriptor: int) -> bool | None:
    """Whether we got the lock. None where there are no locks."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def replace_bytes(path: Path, content: bytes, *, private: bool = False) -> None:
    with closing(Replacement(path, private=private)) as replacement:
        replacement.file.write(content)
        replacement.commit()
