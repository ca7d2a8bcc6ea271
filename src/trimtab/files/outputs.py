"""Refuses a file that a job must not write now, and not after the job's work."""

import os
from pathlib import Path

from trimtab.errors import ConfigError
from trimtab.files.archive import ArchiveWriter, as_path


def check_out(
    out: Path,
    example: str,
    source: Path | None,
    kind: str,
    *,
    overwrite: bool,
    cure: str = "Add --overwrite to replace it.",
) -> None:
    """The job reads a `kind` from `source`. `cure` is for a file that exists."""
    path = as_path(out)
    if os.path.isdir(path):  # noqa: PTH112 (it takes a name that is too long for no folder)
        raise ConfigError(f"{out} is a folder. Name a file, such as {out / example}.")
    ArchiveWriter(path).close()
    if not path.exists():
        return
    if source and as_path(source).exists() and path.samefile(as_path(source)):
        raise ConfigError(f"{out} is the {kind} itself. Name another file to write.")
    if not overwrite:
        raise ConfigError(f"{out} exists. {cure}")
