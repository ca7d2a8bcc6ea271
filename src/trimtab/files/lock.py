"""One writer at a time for a run's files.

The lock is a POSIX record lock. Unlike `flock`, it does not pass to a forked child, which may
outlive the run, and it holds between the nodes of a cluster's file system.
"""

import errno
import os
import re
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from trimtab.errors import TrimtabError, reason_of, warn

if sys.platform != "win32":
    import fcntl

_SIGNATURE = re.compile(r"process \d+ on .*")
# A process is never refused its own record lock, and loses it by closing any descriptor of the
# file. So it must not open a file that it holds. These are the holders, by device and inode.
_holders: dict[tuple[int, int], int] = {}
_taking = threading.Lock()


class InUseError(TrimtabError):
    """Another live process, or another run in this one, has the lock."""


class Lock:
    """A file that one process holds. The system lets go of it however the process ends."""

    def __init__(self, path: Path, descriptor: int | None) -> None:
        self._path, self._descriptor = path.absolute(), descriptor

    @classmethod
    def take(cls, path: Path) -> Self:
        if sys.platform == "win32":
            return cls(path, None)
        with _taking:
            while True:
                if _holders.get(_identity(path)) == os.getpid():
                    raise InUseError(f"{path.parent} is in use by {_this_process()}.")
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
                try:
                    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError as error:
                    holder = _holder(descriptor)
                    os.close(descriptor)
                    if error.errno in (errno.EAGAIN, errno.EACCES):
                        holder = holder or "another process"
                        raise InUseError(f"{path.parent} is in use by {holder}.") from None
                    reason = reason_of(error)
                    warn(f"{path.parent} cannot be locked ({reason}). Keep to one run in it.")
                    if holder is not None:
                        path.unlink(missing_ok=True)
                    return cls(path, None)
                # The last holder may have removed the file between our opening and locking it.
                if _identity(descriptor) == _identity(path):
                    _holders[_identity(descriptor)] = os.getpid()
                    _sign(descriptor)
                    return cls(path, descriptor)
                os.close(descriptor)

    def release(self) -> None:
        if (descriptor := self._descriptor) is None:
            return
        with _taking:
            is_holder = _holders.pop(_identity(descriptor), None) == os.getpid()
            with suppress(OSError):
                if is_holder and _holder(descriptor) is not None:
                    self._path.unlink()
            os.close(descriptor)
            self._descriptor = None


def _identity(file: Path | int) -> tuple[int, int]:
    with suppress(FileNotFoundError):
        facts = os.stat(file)  # noqa: PTH116 (it takes a descriptor too)
        return facts.st_dev, facts.st_ino
    return -1, -1


def _this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def _holder(descriptor: int) -> str | None:
    """Who last signed the file. None if it holds something else, which is to be left alone."""
    text = os.pread(descriptor, 300, 0).decode(errors="replace")
    return text if not text or _SIGNATURE.fullmatch(text) else None


def _sign(descriptor: int) -> None:
    with suppress(OSError):
        if _holder(descriptor) is not None:
            os.ftruncate(descriptor, 0)
            os.write(descriptor, _this_process().encode())
