"""A new agent that starts from a saved one's weights and normalisers: the `weights` option."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from trimtab.agent.checkpoint import check_same_file, file_of, must_fit, saved_ranges
from trimtab.agent.core import Core
from trimtab.agent.imported import check_new
from trimtab.agent.logs import start_from_log
from trimtab.agent.saved_config import other_meanings
from trimtab.agent.state_checks import check_statistics
from trimtab.config.config import AnyConfig, Config
from trimtab.data.integrity import check_form
from trimtab.errors import CheckpointError, ConfigError
from trimtab.files.archive import Archive, open_archive
from trimtab.ranks import Ranks

_RETURNS_KEPT = 100
"""The old reward's scale weighs as much as this many steps, so that the new one's takes over."""


def start_core(config: Config, ranks: Ranks) -> Core:
    """The core of an agent that is not being resumed. Collective."""
    check_new(config)
    core = Core(suited_to_weights(config, "agent", "policy"), ranks)
    if (path := config.weights) is not None:
        with _source(path, core.config, "agent", "policy") as archive:
            check_same_file(archive, path, ranks)
            _take(core, archive, archive.manifest["state"])
    if config.log is not None:
        start_from_log(core, config.log)
    return core


def suited_to_weights(config: AnyConfig, *kinds: str) -> AnyConfig:
    """With what it leaves to Trimtab as the file of its `weights` has it."""
    if (path := config.weights) is None:
        return config
    with _opened(path, *kinds) as archive:
        saved = archive.manifest["config"]
        # If Auto picks the same kind anew, its schedules fit the new budget.
        other = config.resolve().algorithm.name != saved["algorithm"]["name"]
        # A policy has no use for rewards, so its file may not tell how they were scaled.
        if archive.manifest["kind"] == "policy":
            saved = saved | {"normalize_rewards": "auto"}
        return config.following(saved, algorithm=other)


def start_team(config: Config, cores: list[Core]) -> None:
    """Give each policy of a new team its weights, if the config names any."""
    if (path := config.weights) is not None:
        with _source(path, config, "team") as archive:
            check_same_file(archive, path, cores[0].ranks)
            for core, part in zip(cores, archive.manifest["policies"], strict=True):
                _take(core, archive, part["state"])


@contextmanager
def _opened(path: str, *kinds: str) -> Iterator[Archive]:
    try:
        with open_archive(file_of(path), *kinds) as archive, must_fit(path):
            yield archive
    except CheckpointError as error:
        raise CheckpointError(f"weights: {error}") from None


@contextmanager
def _source(path: str, config: Config, *kinds: str) -> Iterator[Archive]:
    """The config is the caller's own, so nothing that the file names is ever run."""
    with _opened(path, *kinds) as archive:
        for change in other_meanings(config, archive.manifest["config"]):
            reason = f"were trained with {change.before!r:.200}, not {change.after!r:.200}."
            raise ConfigError(f"the weights in {path} {reason}", change.keys)
        yield archive


def _take(core: Core, archive: Archive, state: Mapping[str, Any]) -> None:
    model, normalizers = core.model, core.model.normalizers
    # A policy's file has no critic, which then starts afresh.
    weights, fresh = archive.get(state["model"]), model.state()
    check_form(weights, fresh, "state.model")
    if unknown := weights.keys() - fresh.keys():
        raise ValueError(f"they have no place for its {' or '.join(sorted(unknown))}")
    weights = fresh | weights
    if "counts" in weights:  # A bandit's old pulls would outweigh the new ones for ever.
        weights["counts"] = np.minimum(weights["counts"], 1)
    model.restore(weights)

    statistics, unused = archive.get(state["normalizers"]), normalizers.state()
    check_form(statistics, unused, "state.normalizers", shapes=True)
    check_statistics(statistics)
    returns = statistics.pop("return", unused.get("return"))
    if "return" in unused:
        share = min(1.0, _RETURNS_KEPT / max(returns["samples"], 1))
        kept = {"samples": round(share * returns["samples"]), "spread": share * returns["spread"]}
        statistics["return"] = returns | kept
    normalizers.restore(statistics)

    core.ring.track(saved_ranges(core.ring.ranges(), archive, state))
    # Weights that come from a log alone have no critic to trust yet.
    if state["progress"].get("guided_from") is not None and not state["progress"]["steps"]:
        core.progress.guide(0)
