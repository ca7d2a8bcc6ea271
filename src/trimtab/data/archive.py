"""One zip file of a JSON manifest and `.npy` arrays: the form of everything that Trimtab stores.

State is a tree of dicts and lists. Its arrays become members named by their paths, and the rest
goes into the manifest, with `{"$array": member}` in each array's place.
"""

import json
import os
import secrets
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from trimtab.data.large import npy_header
from trimtab.errors import CheckpointError, TrimtabError

FORMAT = 1
_MANIFEST = "manifest.json"
_ARRAY = "$array"
# Arrays of this size are aligned in the file, so that they can be mapped. The padding goes in the
# extra field that Android's zipalign uses, which other readers skip.
_MAPPED_BYTES, _ALIGNMENT, _PADDING_FIELD = 2**20, 64, 0xD935
_LOCAL_HEADER = struct.Struct("<26xHH")

PathLike = str | os.PathLike[str]


class ArchiveWriter:
    """Writes under a temporary name, so that the file at `path` is always a whole one."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path)
        # Through a link, so that the link stays one.
        self._target = self._path.expanduser().resolve()
        self._temporary = self._target.parent / f".{self._target.name}.{secrets.token_hex(4)}.tmp"
        try:
            self._target.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._temporary.open("xb")
        except OSError as error:
            raise self._failure(error) from None
        self._zip = zipfile.ZipFile(self._file, "w")

    def put(self, name: str, tree: Any) -> Any:
        """Write the arrays of `tree` under `name`, and return the rest for the manifest."""
        if isinstance(tree, Mapping):
            return {key: self.put(f"{name}/{_member(key)}", item) for key, item in tree.items()}
        if isinstance(tree, list | tuple):
            return [self.put(f"{name}/{i}", item) for i, item in enumerate(tree)]
        if not isinstance(tree, np.ndarray | np.generic):
            return tree
        entry = self._entry(f"{name}.npy", tree.nbytes)
        with self._guarded(), self._zip.open(entry, "w", force_zip64=True) as member:
            np.lib.format.write_array(member, np.asarray(tree), allow_pickle=False)
        return {_ARRAY: f"{name}.npy"}

    def _entry(self, name: str, size: int) -> zipfile.ZipInfo | str:
        if size < _MAPPED_BYTES:
            return name
        entry = zipfile.ZipInfo(name)
        entry.CRC = entry.compress_size = 0
        field = struct.Struct("<HHH")
        padding = -(self._file.tell() + len(entry.FileHeader(zip64=True)) + field.size) % _ALIGNMENT
        entry.extra = field.pack(_PADDING_FIELD, 2 + padding, _ALIGNMENT) + bytes(padding)
        return entry

    def finish(self, kind: str, manifest: Mapping[str, Any]) -> None:
        with self._guarded():
            text = json.dumps({"format": FORMAT, "kind": kind, **manifest}, indent=1)
            self._zip.writestr(_MANIFEST, text, zipfile.ZIP_DEFLATED)
            self._zip.close()
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()
            self._temporary.replace(self._target)
        # Not every file system can sync a folder.
        with suppress(OSError):
            folder = os.open(self._target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def close(self) -> None:
        """Remove what was written. After `finish` it does nothing."""
        for close in (self._zip.close, self._file.close, self._temporary.unlink):
            with suppress(OSError, ValueError):
                close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise self._failure(error) from None
            raise

    def _failure(self, error: OSError) -> CheckpointError:
        return CheckpointError(
            f"cannot write {self._path}: {error.strerror or error}. Any earlier file is intact."
        )


def _member(key: str) -> str:
    """A user's key as part of a member's name, harmless to whoever unzips the file."""
    return quote(key, safe="/").replace("..", "%2E%2E")


class Archive:
    """An open file. Arrays are read only when `get` asks for them."""

    def __init__(self, path: PathLike, source: zipfile.ZipFile) -> None:
        self._path, self._zip = path, source
        self.manifest: dict[str, Any] = json.loads(source.read(_MANIFEST))

    def get(self, tree: Any) -> Any:
        """A part of the manifest, with its arrays in their places."""
        if isinstance(tree, list):
            return [self.get(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        if not isinstance(tree.get(_ARRAY), str):
            return {key: self.get(item) for key, item in tree.items()}
        with _reading(self._path), self._zip.open(tree[_ARRAY]) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is compared only at a member's end.
            if member.read(1):
                raise ValueError(f"{tree[_ARRAY]} is longer than its header says")
            return array

    def map(self, reference: Any) -> Any:
        """One array. A large one is mapped in place, read-only, and its checksum is skipped."""
        entry, file = self._zip.getinfo(reference[_ARRAY]), self._zip.fp
        if entry.file_size < _MAPPED_BYTES or entry.compress_type != zipfile.ZIP_STORED or not file:
            return self.get(reference)
        file.seek(entry.header_offset)
        start = file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
        shape, by_column, dtype = npy_header(file)
        offset = file.tell()
        # NumPy copies all of a misaligned array to take a few rows from it.
        if by_column or dtype.hasobject or offset % dtype.alignment:
            return self.get(reference)
        array = np.asarray(np.memmap(file, dtype, "r", offset, shape))
        if offset + array.nbytes != start + entry.file_size:
            raise ValueError(f"{entry.filename} is not as long as its header says")
        return array

    def verify(self) -> None:
        if (damaged := self._zip.testzip()) is not None:
            raise ValueError(f"{damaged} fails its checksum")


@contextmanager
def open_archive(path: PathLike, *kinds: str) -> Iterator[Archive]:
    """Open a file of one of `kinds`. Whatever is missing or malformed is a `CheckpointError`."""
    with _reading(path), zipfile.ZipFile(Path(path).expanduser()) as source:
        archive = Archive(path, source)
        if (found := archive.manifest["format"]) > FORMAT:
            raise CheckpointError(
                f"{path} has format {found}, and this Trimtab reads up to format {FORMAT}. "
                "Upgrade Trimtab."
            )
        if (kind := archive.manifest["kind"]) not in kinds:
            raise CheckpointError(
                f"{path} holds a saved {kind}, not a saved {kinds[0]}. "
                f"Open it with tt.{kind.title()}.load."
            )
        yield archive


_DAMAGE = (
    *(
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        EOFError,
        NotImplementedError,
        RuntimeError,
        MemoryError,
    ),
    *(LookupError, ValueError, TypeError, AttributeError, OverflowError),
    # NumPy parses an array's header before the checksum is known.
    *(SyntaxError, tokenize.TokenError),
)


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except TrimtabError:
        raise
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {error.strerror or error}.") from None
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise CheckpointError(
            f"{path} is truncated, damaged or not a Trimtab checkpoint: {cause}."
        ) from None
