"""Minari data sets. Minari reads them, and writes all but their HDF5 file."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from trimtab.data.columns import map_columns
from trimtab.data.episodes import Episode, episodes_in
from trimtab.data.formats import require
from trimtab.data.recording import Recording
from trimtab.data.ring import COST, Ring
from trimtab.errors import CheckpointError, ConfigError, ContractError, reason_of, warn
from trimtab.files.archive import first_bytes
from trimtab.spaces.spec import Spec

_STORAGE, _MAIN_FILE = "minari.dataset.minari_storage", "main_data.hdf5"


def data_folder(path: Path) -> Path | None:
    """Where a data set keeps its files, given that folder, the one above it, or its HDF5 file."""
    folders = [path.parent] if path.name == _MAIN_FILE else [path / "data", path]
    return next((folder for folder in folders if (folder / "metadata.json").is_file()), None)


def _require(module: str) -> Any:
    return require(module, "a Minari data set", "minari h5py pillow")


def read_minari(path: Path) -> Ring:
    module, folder = _require(_STORAGE), data_folder(path) or path
    for file in filter(Path.is_file, folder.rglob("*")):
        first_bytes(file)
    # Minari would make the environment to learn them, and so run code that the file names.
    stated = module.MinariStorage.read_raw_metadata(folder)
    if not {"observation_space", "action_space"} <= stated.keys():
        raise ContractError("its metadata.json does not state the observation and action spaces.")
    try:
        storage = module.MinariStorage.read(folder)
    except ImportError as error:
        raise ContractError(str(error)) from None
    count = storage.total_episodes
    recording = Recording(
        storage.observation_space, storage.action_space, storage.total_steps + count
    )
    ring = recording.ring
    leaves = ring.observation.leaves + ring.action.leaves
    if storage.jpeg_encoding and any(module.is_image_space(leaf.space) for leaf in leaves):
        try:
            list(storage.get_episodes(range(count)[:1]))
        except (OSError, TypeError):
            # Before 0.5.3 images were raw, which the metadata of that time does not say.
            spaces = storage.observation_space, storage.action_space
            storage = type(storage)(folder, *spaces, jpeg_encoding=False)
        else:
            warn(f"{path} keeps its images as JPEG, so they differ a little from the originals.")
    for episode in storage.get_episodes(range(count)):
        frames = episode["observations"]
        action, reward, terminated, truncated = (
            episode[key] for key in ("actions", "rewards", "terminations", "truncations")
        )
        try:
            recording.start(map_columns(lambda column: column[0], frames))
            later = map_columns(lambda column: column[1:], frames)
            recording.add(action, reward, terminated, truncated, later)
        except ContractError as error:
            raise ContractError(f"episode {episode['id']}: {error}") from None
    return ring


def write_minari(ring: Ring, path: Path) -> None:
    """Into a temporary folder first, so that `path` only ever holds a whole data set."""
    module, minari, h5py = map(_require, (_STORAGE, "minari", "h5py"))
    _check_space(ring.observation)
    _check_space(ring.action)
    metadata = {"dataset_id": _dataset_id(minari, path), "minari_version": minari.__version__}
    if os.path.lexists(path):
        raise CheckpointError(f"{path} exists, and a Minari data set is never written over.")
    if COST in ring.extras:
        warn(f"a Minari data set has no costs, so {path} lacks them. Trimtab's file keeps them.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Minari fails on a relative path.
        with tempfile.TemporaryDirectory(dir=path.parent.resolve(), prefix=".") as scratch:
            (folder := Path(scratch, path.name)).mkdir()
            spaces = ring.observation.space, ring.action.space
            storage = module.MinariStorage.new(folder / "data", *spaces, jpeg_encoding=False)
            totals = _write_episodes(h5py, episodes_in(ring), folder / "data" / _MAIN_FILE)
            storage.update_metadata(metadata | totals | {"dataset_size": storage.get_size()})
            folder.rename(path)
    except (OSError, RuntimeError) as error:  # The second is HDF5's.
        raise CheckpointError(f"cannot write {path}: {reason_of(error)}.") from None


class _QuietFile(io.FileIO):
    """Keeps a failed write from HDF5, which does not recover and may crash the process."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        left = memoryview(content)
        try:
            while left:
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


def _write_episodes(h5py: Any, episodes: Iterable[Episode], path: Path) -> dict[str, int]:
    count = steps = 0
    with _QuietFile(path, "r+") as file:
        with h5py.File(file, "w", track_order=True) as target:
            for episode in episodes:
                # In Minari every episode has an end.
                episode.truncations[-1] |= not episode.terminations[-1]
                group = target.create_group(f"episode_{count}")
                group.attrs.update(id=count, total_steps=len(episode))
                for name, array in _datasets(vars(episode), "."):
                    group[name] = array
                    file.check()
                count, steps = count + 1, steps + len(episode)
        file.check()
        os.fsync(file.fileno())
    return {"total_episodes": count, "total_steps": steps}


def _datasets(nest: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(nest, tuple):
        nest = {f"_index_{i}": item for i, item in enumerate(nest)}
    if isinstance(nest, dict):
        for key, item in nest.items():
            yield from _datasets(item, f"{name}/{key}")
    else:
        yield name, nest


def _check_space(spec: Spec) -> None:
    for leaf in spec.leaves:
        if leaf.kind == "complex" or any("/" in str(key) for key in leaf.path):
            raise ContractError(f"{spec.where(leaf)}: Minari has no complex spaces or '/' in keys.")
        if _has_number_key(spec.space, leaf.path):
            raise ContractError(f"{spec.where(leaf)}: Minari needs text for the keys of a Dict.")


def _has_number_key(space: Any, path: tuple[str | int, ...]) -> bool:
    if not path:
        return False
    here = isinstance(space.spaces, dict) and not isinstance(path[0], str)
    return here or _has_number_key(space[path[0]], path[1:])


def _dataset_id(minari: Any, path: Path) -> str:
    """Inside Minari's own folder, the folders between are the namespace."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()
    target = path.resolve()
    name = target.relative_to(root).as_posix() if target.is_relative_to(root) else target.name
    try:
        minari.dataset.minari_dataset.parse_dataset_id(name)
    except (ValueError, TypeError):
        raise ConfigError(
            f"{path}: a Minari data set needs a name with a version, such as random-v0."
        ) from None
    return name
