"""Agents and policies in files. docs/checkpoints.md gives the format."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np

from trimtab.agent.core import Core
from trimtab.agent.imported import put_graphs
from trimtab.agent.saved_config import saved_config
from trimtab.agent.state_checks import check_shared, check_statistics, checked_local
from trimtab.config.config import AnyConfig, Config
from trimtab.data.integrity import DamageError, check_counts, check_form
from trimtab.data.ranges import Ranges
from trimtab.errors import CheckpointError, TrimtabError
from trimtab.files.archive import Archive, ArchiveWriter, PathLike, as_path, open_archive
from trimtab.learning.model import Model
from trimtab.ranks import Ranks


def _plain_metadata(metadata: Any) -> Any:
    """A copy as JSON holds it. NumPy numbers and arrays become numbers and lists."""

    def convert(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise TypeError(f"{type(value).__name__} is not JSON")

    try:
        return json.loads(json.dumps(metadata, default=convert))
    except (TypeError, ValueError, RecursionError) as error:
        raise CheckpointError(f"metadata must be JSON data: {error}.") from None


def header(config: Mapping[str, Any], metadata: Any) -> dict[str, Any]:
    try:
        json.dumps(config)
    except (TypeError, ValueError) as error:
        raise CheckpointError(
            f"the config cannot be saved, since it must be JSON: {error}."
        ) from None
    return {"trimtab": version("trimtab"), "config": config, "metadata": _plain_metadata(metadata)}


def checked_state(core: Core, with_store: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The common state and this rank's own, unless loading would refuse them."""
    state, local = core.state(), core.local_state(with_store)
    try:
        check_shared(state, state, core.ranks.size)
        checked_local(local, local)
    except DamageError as error:
        raise CheckpointError(
            f"nothing was saved, since the file could not be loaded again: {error}. "
            "Any earlier file is as it was. save(store=False) may still keep the weights."
        ) from None
    return state, local


def file_of(path: PathLike) -> PathLike:
    """A run's folder stands for its checkpoint."""
    file = as_path(path) / "agent.tt"
    return file if os.path.isfile(file) else path  # noqa: PTH113  Path's raises for a long name.


def save_agent(core: Core, path: PathLike, with_store: bool, metadata: Any, **more: Any) -> None:
    """Rank 0 writes, so its arguments are the ones that count. `more` goes into the manifest."""
    ranks = core.ranks
    with ranks.together("save"):
        state, local = checked_state(core, ranks.from_root(bool(with_store)))
        if ranks.rank:
            ranks.hand_in(local)
            return
        manifest = header(core.config.to_data(), metadata) | more
        with closing(ArchiveWriter(path)) as writer:
            state, parts = writer.put("state", state), []
            ranks.hand_in(local, lambda rank, part: parts.append(writer.put(f"ranks/{rank}", part)))
            manifest |= put_graphs(writer, core.config)
            writer.finish("agent", manifest | {"state": state, "ranks": parts})


def load_agent(
    path: PathLike,
    overrides: Mapping[str, Any] | None,
    device: str | None,
    comm: Any,
    allow_code: bool,
) -> tuple[Core, Any]:
    """The agent's core and the caller's metadata."""
    ranks = Ranks(comm)
    with ranks.together("load"):
        path = file_of(path)
        with open_archive(path, "agent") as first:
            config = saved_config(first, path, overrides, device, allow_code, Config)
        core = Core(for_ranks(config, overrides, ranks), ranks)
        with reopened(first, path) as archive:
            check_same_file(archive, path, ranks)
            restore_core(core, archive, archive.manifest)
            return core, archive.manifest["metadata"]


def for_ranks(config: AnyConfig, overrides: Mapping[str, Any] | None, ranks: Ranks) -> AnyConfig:
    """A saved config, less an `auto_update` that was meant for one process."""
    if ranks.size > 1 and config.auto_update and "auto_update" not in (overrides or {}):
        return config.replace(auto_update=None)
    return config


@contextmanager
def reopened(first: Archive, path: PathLike) -> Iterator[Archive]:
    """The file again, for its state. A later save of the same run will do, and no other.

    It is closed while networks are built, so that a fault in a user's module is not taken for
    damage.
    """
    with open_archive(path, first.manifest["kind"]) as archive, must_fit(path):
        if archive.manifest["config"] != first.manifest["config"]:
            raise CheckpointError(f"{path} was replaced while it was being loaded. Load it again.")
        yield archive


def check_same_file(archive: Archive, path: PathLike, ranks: Ranks) -> None:
    """The manifest holds every counter and random state, so it tells checkpoints apart."""
    if ranks.size > 1:
        digest = hashlib.sha256(json.dumps(archive.manifest).encode()).digest()
        if digest != ranks.from_root(digest):
            raise CheckpointError(
                f"{path} is not the checkpoint that rank 0 reads. Every rank must load the same."
            )


def restore_core(core: Core, archive: Archive, manifest: Mapping[str, Any]) -> None:
    """Each rank takes up its own part. On another rank count, the parts are dealt out."""
    ranks = core.ranks
    state, parts = archive.get(manifest["state"]), manifest["ranks"]
    fresh, fresh_local = core.state(), core.local_state(True)
    check_shared(state, fresh, len(parts))
    core.restore(state)
    # Only now, since `restore` tells better when it is the settings that ask for other shapes.
    check_form(state, fresh, "state", shapes=True)
    if len(parts) != ranks.size:
        ours = (checked_local(archive.get(x), fresh_local) for x in parts[ranks.rank :: ranks.size])
        core.inherit(state, ours, with_store=parts[0]["store"] is not None)
        return
    local = checked_local(archive.get(parts[ranks.rank]), fresh_local)
    core.restore_local(state, local)
    saved_size = manifest["config"]["algorithm"].get("buffer_size")
    if local["store"] is None or core.config.algorithm.to_data().get("buffer_size") != saved_size:
        core.progress.resize_store()
    core.trainer.restore_local(local["trainer"])


def restore_model(model: Model, archive: Archive, state: Mapping[str, Any]) -> None:
    """The weights and normalisers alone, from the manifest's `state`."""
    weights, statistics = archive.get(state["model"]), archive.get(state["normalizers"])
    check_form(weights, model.state(), "state.model")
    check_form(statistics, model.normalizers.state(), "state.normalizers", shapes=True)
    check_statistics(statistics)
    check_counts("a counter", state["progress"]["steps"])
    model.restore(weights)
    model.normalizers.restore(statistics)


def saved_ranges(fresh: Ranges, archive: Archive, state: Mapping[str, Any]) -> Ranges:
    """From the manifest's `state`, or from one of its `ranks`."""
    saved = archive.get(state.get("ranges", {}))
    check_form(saved, fresh.state(), "state.ranges", shapes=True)
    return fresh.restored(saved)


@contextmanager
def must_fit(path: PathLike) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if isinstance(error, TrimtabError | DamageError):
            raise
        raise CheckpointError(f"{path} does not fit the settings: {error}.") from None
