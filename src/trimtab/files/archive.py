"""One zip file of a JSON manifest and `.npy` arrays: the form of everything that Trimtab stores.

State is a tree of dicts and lists. Its arrays become members named by their paths, and the rest
goes into the manifest, with `{"$array": member, "crc32": checksum}` in each array's place. A
digest of the manifest is a member too, so an edit to anything shows even if it is zipped again.
"""

import hashlib
import json
import os
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from trimtab.errors import CheckpointError, ContractError, TrimtabError, reason_of
from trimtab.files.large import read_to_end
from trimtab.files.limits import check_npy, check_zip
from trimtab.files.replacing import Replacement, check_writable
from trimtab.settings import MOST_DEPTH, too_deep

FORMAT = 1
_MANIFEST, _SEAL = "manifest.json", "manifest.sha256"
_ARRAY = "$array"
# Arrays of this size are aligned in the file, so that they can be mapped. The padding goes in the
# extra field that Android's zipalign uses, which other readers skip.
_MAPPED_BYTES, _ALIGNMENT, _PADDING_FIELD = 2**20, 64, 0xD935
_LOCAL_HEADER = struct.Struct("<26xHH")
# Up to this size, a file's arrays are mapped from private copies, which nobody can write over.
_MOST_COPIED_BYTES = 2**31
# A file may unpack to this many times its size, or to this many bytes if that is more.
_MOST_EXPANSION, _ALWAYS_ALLOWED = 100, 2**25
_USES = {
    **{k: f" Open it with tt.{k.title()}.load." for k in ("agent", "policy", "team", "store")},
    "encoder": " Give it to an agent, as encoder=tt.encoders.Pretrained(path=...).",
}

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """A caller's path, with `~` expanded. That of an unknown user stays as it is."""
    name = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not name or re.search("[\0\ud800-\udc7f\udd00-\udfff]", name):  # No file system takes these.
        raise ContractError(f"path: expected a file's name, as text or a Path, got {path!r:.80}.")
    return Path(os.path.expanduser(name))  # noqa: PTH111


def first_bytes(path: Path) -> bytes:
    """What a file starts with. Git's stand-in for a large file is refused."""
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs."):
        raise CheckpointError(
            f"{path} is a Git LFS pointer, and not the file itself. Fetch that with `git lfs pull`."
        )
    return start


class ArchiveWriter:
    """Writes under a temporary name, so that the file at `path` is always a whole one.

    Always `close` it. A place that cannot be written to is refused at once.
    """

    def __init__(self, path: PathLike, *, private: bool = False) -> None:
        self._path = as_path(path)
        try:
            check_writable(self._path)
            self._replacement = Replacement(self._path, private=private)
        except (OSError, ValueError, RuntimeError) as error:
            raise self._failure(error) from None

    @cached_property
    def _zip(self) -> zipfile.ZipFile:
        return _ZipWriter(self._replacement.file, "w")

    def put(self, name: str, tree: Any) -> Any:
        """Write the arrays of `tree` under `name`, and return the rest for the manifest."""
        if isinstance(tree, Mapping):
            return {key: self.put(f"{name}/{_member(key)}", item) for key, item in tree.items()}
        if isinstance(tree, list | tuple):
            return [self.put(f"{name}/{i}", item) for i, item in enumerate(tree)]
        if not isinstance(tree, np.ndarray | np.generic):
            return tree
        with self._guarded():
            entry = self._entry(f"{name}.npy", tree.nbytes)
            with self._zip.open(entry, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(tree), allow_pickle=False)
        return {_ARRAY: entry.filename, "crc32": entry.CRC}

    def _entry(self, name: str, size: int) -> zipfile.ZipInfo:
        entry = zipfile.ZipInfo(name)
        if size >= _MAPPED_BYTES:
            entry.CRC = entry.compress_size = 0
            field = struct.Struct("<HHH")
            start = self._replacement.file.tell() + len(entry.FileHeader(zip64=True)) + field.size
            padding = -start % _ALIGNMENT
            entry.extra = field.pack(_PADDING_FIELD, 2 + padding, _ALIGNMENT) + bytes(padding)
        return entry

    def finish(self, kind: str, manifest: Mapping[str, Any]) -> None:
        """Nothing is written that `open_archive` would refuse."""
        with self._guarded():
            if too_deep(manifest):
                raise self._failure(ValueError(f"its data nests over {MOST_DEPTH} levels deep"))
            whole = {"format": FORMAT, "kind": kind, "sealed": True, **manifest}
            text = json.dumps(whole, indent=1).encode()
            method = zipfile.ZIP_DEFLATED if 2 * len(text) < _ALWAYS_ALLOWED else zipfile.ZIP_STORED
            self._zip.writestr(_MANIFEST, text, method)
            self._zip.writestr(_SEAL, _seal_of(text))
            self._zip.close()
            self._replacement.commit()

    def close(self) -> None:
        """Remove what was written, unless it was finished."""
        self._replacement.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> CheckpointError:
        return CheckpointError(
            f"cannot write {self._path}: {reason_of(error)}. Any earlier file is intact."
        )


class _ZipWriter(zipfile.ZipFile):
    def __del__(self) -> None:
        """An abandoned file is gone by now, and must not be finished."""


def _seal_of(manifest: bytes) -> bytes:
    """In the form that `sha256sum --check` reads."""
    return f"{hashlib.sha256(manifest).hexdigest()}  {_MANIFEST}\n".encode()


def _member(key: str) -> str:
    """A user's key as part of a member's name, harmless to whoever unzips the file."""
    return quote(key, safe="/").replace("..", "%2E%2E")


class Archive:
    """An open file. Arrays are read only when `get` or `map` asks for them."""

    def __init__(self, path: PathLike, source: zipfile.ZipFile, size: int) -> None:
        self._path, self._zip, self._size = path, source, size
        self.mapped_in_place = False
        """Whether an array from `map` would change if the file were written over."""
        self._references: dict[str, Any] = {}
        if (unpacked := check_zip(source, size)) > max(_MOST_EXPANSION * size, _ALWAYS_ALLOWED):
            raise CheckpointError(
                f"{path} unpacks to {unpacked:,} bytes, over {_MOST_EXPANSION} times its size. "
                "If you trust it, zip it again without compression."
            )
        text = self._read(_MANIFEST)
        self.manifest: dict[str, Any] = json.loads(text)
        # Before all else, since a later format may do any of that differently.
        if type(found := self.manifest["format"]) is not int or found < 1:
            raise ValueError(f"its format is {found!r:.40}")
        if found > FORMAT:
            raise CheckpointError(
                f"{path} has format {found}, and this Trimtab reads up to format {FORMAT}. "
                "Upgrade Trimtab."
            )
        # The first files had no seal.
        sealed = "sealed" in self.manifest or _SEAL in source.namelist()
        if sealed and self._read(_SEAL) != _seal_of(text):
            raise self._altered(
                f"{_MANIFEST} does not match {_SEAL}. To change a setting, load the original with "
                "`overrides`"
            )
        if too_deep(self.manifest):
            raise ValueError(f"its manifest nests over {MOST_DEPTH} levels deep")

    def _altered(self, sign: str) -> CheckpointError:
        return CheckpointError(f"{self._path} was altered after it was saved: {sign}.")

    def _find(self, name: str) -> zipfile.ZipInfo:
        try:
            return self._zip.getinfo(name)
        except KeyError:
            raise KeyError(name) from None

    def _read(self, name: str) -> bytes:
        # With no size given, Python unpacks up to 1 GiB at once, whatever the entry claims.
        with self._zip.open(entry := self._find(name)) as member:
            return member.read(entry.file_size + 1)

    def _entry(self, reference: Any) -> zipfile.ZipInfo:
        entry = self._find(name := reference[_ARRAY])
        if self._references.setdefault(name, reference) is not reference:
            raise self._altered(f"{name} stands for two arrays")
        # Zipping again makes the zip's own checksums anew, but not the manifest's.
        if reference.get("crc32", entry.CRC) != entry.CRC:
            raise self._altered(f"{name} is not the array that the manifest describes")
        return entry

    def get(self, tree: Any) -> Any:
        """A part of the manifest, with its arrays in their places."""
        if isinstance(tree, list):
            return [self.get(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        if not isinstance(tree.get(_ARRAY), str):
            return {key: self.get(item) for key, item in tree.items()}
        with _reading(self._path), self._zip.open(entry := self._entry(tree)) as member:
            check_npy(member, entry.file_size, entry.filename)
            member.seek(0)
            array = np.lib.format.read_array(member, allow_pickle=False)
            member.read(1)  # The checksum is compared only at a member's end.
            return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())

    def map(self, reference: Any) -> Any:
        """One array, checked like any other. A large one is mapped from a file, read-only."""
        entry, file = self._entry(reference), self._zip.fp
        if entry.file_size < _MAPPED_BYTES or entry.compress_type != zipfile.ZIP_STORED or not file:
            return self.get(reference)
        with self._zip.open(entry) as member:
            shape, by_column, dtype = check_npy(member, entry.file_size, entry.filename)
            offset = member.tell()
            if by_column or not dtype.isnative:
                return self.get(reference)
            try:
                if self._size <= _MOST_COPIED_BYTES:
                    with suppress(OSError), tempfile.TemporaryFile() as copy:
                        shutil.copyfileobj(member, copy)
                        return np.asarray(np.memmap(copy, dtype, "r", 0, shape))
                read_to_end(member)
            except zipfile.BadZipFile:
                raise ValueError(f"{entry.filename} fails its checksum") from None
        file.seek(entry.header_offset)
        offset += file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
        # NumPy copies all of a misaligned array to take a few rows from it.
        if offset % dtype.alignment:
            return self.get(reference)
        self.mapped_in_place = True
        return np.asarray(np.memmap(file, dtype, "r", offset, shape))


@contextmanager
def open_archive(path: PathLike, *kinds: str) -> Iterator[Archive]:
    """Open a file of one of `kinds`. Whatever is missing or malformed is a `CheckpointError`."""
    file = as_path(path)
    with _reading(path), _open_zip(file) as source:
        archive = Archive(path, source, file.stat().st_size)
        if (kind := archive.manifest["kind"]) not in kinds:
            cure = _USES.get(kind, "")
            raise CheckpointError(f"{path} holds a saved {kind}, not a saved {kinds[0]}.{cure}")
        yield archive


def _open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        if b"PK".startswith(first_bytes(path)[:2]):
            raise
        raise CheckpointError(f"{path} is not a Trimtab checkpoint, which is a zip file.") from None


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError),
    *(LookupError, ValueError, TypeError, AttributeError, ArithmeticError, AssertionError),
)


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except TrimtabError:
        raise
    except OSError as error:
        raise CheckpointError(f"cannot read {path}: {reason_of(error)}.") from None
    except MemoryError as error:
        detail = f": {reason_of(error)}" if str(error) else ""
        raise CheckpointError(f"{path} needs more memory than there is{detail}.") from None
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else reason_of(error)
        raise CheckpointError(
            f"{path} is truncated, damaged or not a Trimtab checkpoint: {cause:.500}."
        ) from None
