"""Keep compiled networks on disk: a setting of the whole process, for commands and hosts only.

JAX reads its variables when it is imported, and this module does not import it.
"""

import os
import platform
import re
import sys
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

VARIABLE = "TRIMTAB_CACHE"
_OFF = ("", "0", "off", "no", "false", "none")
_MOST_BYTES = 2**30
_TROUBLE = r"Error (reading|writing) persistent compilation cache entry for '([^']*)'"


def use_disk_cache() -> Path | None:
    """Point JAX at our folder, and give that. None if it is off, or JAX's own variable is set."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or "jax" in sys.modules:
        return None
    try:
        if (root := _root()) is None:
            return None
        # Whoever can write an entry can have it run.
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder := root / f"compiled-{_processor()}").mkdir(mode=0o700, exist_ok=True)
    except (OSError, RuntimeError):  # The second is pathlib's word for no home folder.
        return None
    with suppress(OSError):
        _prune(folder)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    # By default JAX keeps only what took a second to compile, and small networks take less.
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    _mend_quietly(folder)
    return folder


def _root() -> Path | None:
    if (given := os.environ.get(VARIABLE)) is not None:
        return None if given.strip().lower() in _OFF else Path(given).expanduser().absolute()
    return platformdirs.user_cache_path("trimtab", appauthor=False)


def _processor() -> str:
    """Entries are machine code, and the nodes that share a home folder may differ."""
    features = ""
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return f"{platform.machine()}-{zlib.crc32(features.encode()):08x}"


def _prune(folder: Path) -> None:
    """Remove the entries that were read longest ago, until the rest fit.

    Under JAX's own size limit each read is a write too, so a full or read-only cache goes unused.
    """
    entries = [(path.stat(), path) for path in folder.glob("*-cache")]
    room = _MOST_BYTES
    for facts, path in sorted(entries, key=lambda entry: -entry[0].st_atime):
        if (room := room - facts.st_size) < 0:
            path.unlink()


def _mend_quietly(folder: Path) -> None:
    """A full disk or a kill leaves half an entry, which JAX warns of and never replaces."""
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *details: Any, **options: Any) -> None:
        if not (trouble := re.match(_TROUBLE, str(message))):
            show(message, *details, **options)
        elif trouble[1] == "reading":
            with suppress(OSError):
                for path in folder.iterdir():
                    if path.name.startswith(f"{trouble[2]}-"):
                        path.unlink()

    warnings.filterwarnings("always", _TROUBLE)
    warnings.showwarning = mend_or_show
