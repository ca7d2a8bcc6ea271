"""A store in Trimtab's own file: the ring's columns as they are, ready to be mapped."""

import os
from contextlib import closing, suppress
from pathlib import Path

from trimtab.data.integrity import check_links
from trimtab.data.pool import packed
from trimtab.data.recording import GivenRing
from trimtab.data.ring import COST, Ring, is_fact
from trimtab.errors import CheckpointError, ConfigError
from trimtab.files.archive import ArchiveWriter, PathLike, as_path, open_archive
from trimtab.spaces.description import describe_space, parse_space
from trimtab.spaces.spec import Array, Leaves, Spec


class _MappedRing(GivenRing):
    """A ring that is mapped straight from the user's file, and so would change with it."""

    file: Path
    stamp: os.stat_result

    def gather(self, columns: list[Array], rows: Array) -> Leaves:
        check_unchanged(self)
        return super().gather(columns, rows)


def check_unchanged(ring: Ring) -> None:
    """A file that was removed, or replaced as `save` does it, lives on for as long as its map."""
    if isinstance(ring, _MappedRing):
        with suppress(OSError):
            now, then = ring.file.stat(), ring.stamp
            written = (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)
            if written and os.path.samestat(now, then):
                raise CheckpointError(
                    f"{ring.file} was written over while a store was mapped from it. Load it "
                    "again. To replace a file that is in use, copy beside it and then rename."
                )


def save_ring(ring: Ring, inferred: tuple[str, ...], path: PathLike) -> None:
    try:
        check_links(ring.columns, ring.capacity, ring.oldest, ring.head)
    except ValueError as error:
        raise CheckpointError(f"cannot write {path}, which would not load: {error}.") from None
    columns = {name: column[: ring.head] for name, column in ring.columns.items() if is_fact(name)}
    columns, shared = packed(columns, ring.shared)
    manifest = {
        "observation": describe_space(ring.observation.space),
        "action": describe_space(ring.action.space),
        "inferred": inferred,
        "oldest": ring.oldest,
        "head": ring.head,
    }
    with closing(ArchiveWriter(path)) as writer:
        if shared:
            manifest["shared"] = writer.put("shared", shared)
        manifest["columns"] = writer.put("columns", columns)
        check_unchanged(ring)
        writer.finish("store", manifest)


def load_ring(path: PathLike) -> tuple[Ring, tuple[str, ...]]:
    """The ring, which is read-only, and the labels of its inferred spaces."""
    with open_archive(path, "store") as archive:
        manifest, file = archive.manifest, as_path(path).resolve()
        stamp = file.stat()
        try:
            observation, action = (
                Spec(parse_space(manifest[label]), label) for label in ("observation", "action")
            )
        except ConfigError as error:
            raise ValueError(f"its spaces are invalid: {error}") from None
        names = Ring(observation, action, 0).columns
        arrays = [archive.map(manifest["columns"][name]) for name in names]
        shared = {
            position: archive.map(manifest["shared"][name])
            for position, name in enumerate(names)
            if name in manifest.get("shared", ())
        }
        kind = _MappedRing if archive.mapped_in_place else GivenRing
        costs = manifest["columns"].get(f"extras/{COST}")
        ring = kind(observation, action, arrays, shared, costs and archive.map(costs))
        if isinstance(ring, _MappedRing):
            ring.file, ring.stamp = file, stamp
        ring.oldest, ring.head = manifest["oldest"], manifest["head"]
        check_links(ring.columns, ring.capacity, ring.oldest, ring.head)
        return ring, tuple(manifest["inferred"])
