"""A store in Trimtab's own file: the ring's columns as they are, ready to be mapped."""

from contextlib import closing

from trimtab.data.integrity import check_links
from trimtab.data.pool import packed
from trimtab.data.recording import GivenRing
from trimtab.data.ring import Ring
from trimtab.errors import ConfigError
from trimtab.files.archive import ArchiveWriter, PathLike, open_archive
from trimtab.spaces.description import describe_space, parse_space
from trimtab.spaces.spec import Spec


def save_ring(ring: Ring, inferred: tuple[str, ...], path: PathLike) -> None:
    columns = {
        name: column[: ring.head]
        for name, column in ring.columns.items()
        if not name.startswith("extras/")
    }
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
        writer.finish("store", manifest | {"columns": writer.put("columns", columns)})


def load_ring(path: PathLike) -> tuple[Ring, tuple[str, ...]]:
    """The ring, which is read-only, and the labels of its inferred spaces."""
    with open_archive(path, "store") as archive:
        manifest = archive.manifest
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
        ring = GivenRing(observation, action, arrays, shared)
        ring.oldest, ring.head = manifest["oldest"], manifest["head"]
        check_links(ring.columns, ring.capacity, ring.oldest, ring.head)
        return ring, tuple(manifest["inferred"])


def verify(path: PathLike) -> None:
    """Compare every checksum, which loading leaves out for columns of over 64 MiB."""
    with open_archive(path, "store") as archive:
        archive.verify()
