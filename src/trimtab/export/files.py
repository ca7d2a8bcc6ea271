"""Writes several files, all or none."""

import os
import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from trimtab.errors import reason_of
from trimtab.export.errors import ExportError
from trimtab.export.names import SIGNATURE

# The title of a source file, or an ONNX model's producer. A mere mention of the command is neither.
_EXPORTED = re.compile(
    rf"(/\*|!) The greedy \w+ policy, from {SIGNATURE} |\x08.\x12.{SIGNATURE}\x1a".encode(),
    re.DOTALL,
)


def write_all(files: Mapping[Path, Iterable[bytes]], *, overwrite: bool) -> None:
    """An earlier export's files are replaced. Any other file is, only with `overwrite`."""
    try:
        for path in files:
            _check_replaceable(path, overwrite)
        with ExitStack() as cleanup, ExitStack() as undo:
            drafts = {}
            for path, chunks in files.items():
                target = path.resolve()  # Through a link, so that the link stays one.
                target.parent.mkdir(parents=True, exist_ok=True)
                draft = target.with_name(f".trimtab-{secrets.token_hex(8)}.new")
                with draft.open("xb") as file:
                    cleanup.callback(draft.unlink, missing_ok=True)
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
                drafts[path] = draft, target
            earlier = []
            for path in files:
                draft, target = drafts[path]
                if target.exists():
                    earlier.append(target.replace(draft.with_suffix(".old")))
                    undo.callback(earlier[-1].replace, target)
                draft.replace(target)
                undo.callback(target.unlink)
            undo.pop_all()
            for old in earlier:
                old.unlink()
    except OSError as error:
        raise ExportError(f"cannot write {path}: {reason_of(error)}.") from None


def _check_replaceable(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise ExportError(f"cannot write {path}: it exists, and is not a plain file.")
    if not overwrite:
        with path.open("rb") as file:
            start = file.read(128)
        if start and not _EXPORTED.match(start):
            raise ExportError(
                f"{path} exists, and is not an earlier export. "
                "Choose another --out, or replace it with --overwrite."
            )
