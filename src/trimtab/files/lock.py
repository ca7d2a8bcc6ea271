"""One writer at a time for a run's files."""

import errno
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from trimtab.errors import TrimtabError, reason_of, warn

if sys.platform != "win32":
    import fcntl


class InUseError(TrimtabError):
    """Another live process has the lock."""


class Lock:
    """A file that one process holds. The system lets go of it however the process ends."""

    def __init__(self, path: Path, descriptor: int | None) -> None:
        self._path, self._descriptor = path, descriptor

    @classmethod
    def take(cls, path: Path) -> Self:
        if sys.platform == "win32":
            return cls(path, None)
        while True:
            with path.open("a+", encoding="utf-8", errors="replace") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError as error:
                    if error.errno in (errno.EAGAIN, errno.EACCES):
                        file.seek(0)
                        holder = file.read(200) or "another process"
                        raise InUseError(f"{path.parent} is in use by {holder}.") from None
                    reason = reason_of(error)
                    warn(f"{path.parent} cannot be locked ({reason}). Keep to one run in it.")
                    path.unlink(missing_ok=True)
                    return cls(path, None)
                # The last holder may have removed the file between our opening and locking it.
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                        return cls(path, os.dup(file.fileno()))._signed()

    def _signed(self) -> Self:
        if self._descriptor is not None:
            with suppress(OSError):
                os.ftruncate(self._descriptor, 0)
                holder = f"process {os.getpid()} on {socket.gethostname()}"
                os.write(self._descriptor, holder.encode())
        return self

    def release(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                self._path.unlink()
            os.close(self._descriptor)
            self._descriptor = None
