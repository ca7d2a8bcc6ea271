"""Minari data sets, read and written by Minari itself."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gymnasium import Space

from trimtab.data.columns import columns_in, map_columns
from trimtab.data.formats import require
from trimtab.data.recording import Recording
from trimtab.data.ring import Ring
from trimtab.errors import CheckpointError, ConfigError, ContractError, reason_of, warn
from trimtab.spaces.spec import Spec

if TYPE_CHECKING:
    from trimtab.data.store import Episode

_PACKAGES = "minari h5py pillow"
# For what HDF5 has cached and not yet written.
_SPARE_BYTES = 2**26


def data_folder(path: Path) -> Path | None:
    """Where a data set keeps its files, given that folder or the one above it."""
    return next((f for f in (path / "data", path) if (f / "metadata.json").is_file()), None)


def _storage_module() -> Any:
    return require("minari.dataset.minari_storage", "a Minari data set", _PACKAGES)


def read_minari(path: Path) -> Ring:
    module, folder = _storage_module(), data_folder(path)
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
        warn(f"{path} keeps its images as JPEG, so they differ a little from what was observed.")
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


def write_minari(
    episodes: Iterable["Episode"], spaces: tuple[Space[Any], Space[Any]], path: Path
) -> None:
    """Into a temporary folder first, so that `path` only ever holds a whole data set."""
    storage_type = _storage_module().MinariStorage
    minari = require("minari", "a Minari data set", _PACKAGES)
    require("h5py", "a Minari data set", _PACKAGES)
    for space, label in zip(spaces, ("observation", "action"), strict=True):
        _check_space(Spec(space, label))
    metadata = {"dataset_id": _dataset_id(minari, path), "minari_version": minari.__version__}
    if path.exists():
        raise CheckpointError(f"{path} exists, and a Minari data set is never written over.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Minari fails on a relative path.
        with tempfile.TemporaryDirectory(dir=path.parent.resolve(), prefix=".") as scratch:
            (folder := Path(scratch, path.name)).mkdir()
            _check_room(folder, 0)
            storage = storage_type.new(folder / "data", *spaces, jpeg_encoding=False)
            storage.update_metadata(metadata)
            storage.update_episodes(_buffer(minari, episode, folder) for episode in episodes)
            folder.rename(path)
    except (OSError, RuntimeError) as error:  # The second is HDF5's.
        raise CheckpointError(f"cannot write {path}: {reason_of(error)}.") from None


def _check_room(folder: Path, size: int) -> None:
    """HDF5 does not recover from a failed write, and may take the process with it."""
    if shutil.disk_usage(folder).free < size + _SPARE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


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


def _buffer(minari: Any, episode: "Episode", folder: Path) -> Any:
    _check_room(folder, sum(column.nbytes for column in columns_in(vars(episode))))
    # In Minari every episode has an end.
    episode.truncations[-1] |= not episode.terminations[-1]
    return minari.data_collector.EpisodeBuffer(**vars(episode))
