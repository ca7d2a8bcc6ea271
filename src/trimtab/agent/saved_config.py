"""A checkpoint's config: what a caller may change in it, and which code it may name."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from trimtab.agent.imported import with_stored_graphs
from trimtab.agent.pretrained import without_files
from trimtab.algorithms.registry import class_of, without_unasked_code
from trimtab.config.changes import Change, Keys, all_of, changes_for
from trimtab.config.config import AnyConfig, Config
from trimtab.config.overrides import check_overrides, merge
from trimtab.encoders import Custom, Imported, is_torch_file
from trimtab.errors import CheckpointError, ConfigError
from trimtab.files.archive import Archive, PathLike
from trimtab.settings import FixedByWeights
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.spec import Spec

# What the keys that the first files lack stood at.
_ADDED: dict[str, Any] = {"shared": [], "ignore": []} | dict.fromkeys(
    ("baseline", "residual_scale", "max_change", "cost_limit", "log", "weights", "max_size")
)

_CANNOT_CHANGE = "the stored weights depend on this, so it cannot change."


def saved_config(
    archive: Archive,
    path: PathLike,
    overrides: Mapping[str, Any] | None,
    device: str | None,
    allow_code: bool,
    kind: type[AnyConfig],
) -> AnyConfig:
    """The file's config with the caller's changes."""
    # Where it ran is no part of an agent.
    saved = _ADDED | archive.manifest["config"] | {"device": device}
    try:
        saved["algorithm"] = without_unasked_code(saved["algorithm"], path, allow_code)
        algorithm = class_of(saved["algorithm"])
    except ConfigError as error:
        fault = error.under("algorithm")
        raise CheckpointError(f"{path} holds an invalid config: {fault}") from None
    # The algorithm's settings may be given without their section.
    check_overrides(overrides or {})
    changes = {
        f"algorithm.{key}" if str(key).partition(".")[0] in algorithm.model_fields else key: value
        for key, value in (overrides or {}).items()
    }
    data = merge(saved, changes)
    if data["weights"] not in (None, saved["weights"]):
        reason = "this starts a new agent, and `load` resumes one. Give it to the constructor."
        raise ConfigError(reason, ("weights",))
    if (data["cost_limit"] is None) != (saved["cost_limit"] is None):
        reason = "it may change, but not come or go. Start a new agent from these `weights`."
        raise ConfigError(reason, ("cost_limit",))
    if data["log"] not in (None, saved["log"]):
        reason = "a new agent reads it, and `load` resumes one. Call imitate or add_store."
        raise ConfigError(reason, ("log",))
    if class_of(data["algorithm"]).name != algorithm.name:
        raise ConfigError("a checkpoint cannot change its algorithm.", ("algorithm", "name"))
    _check_code_is_named(path, data := with_stored_graphs(data, archive), ())
    try:
        config = kind.parse(data)
    except ConfigError as error:
        if changes:
            raise
        raise CheckpointError(f"{path} holds an invalid config: {error}") from None
    _check_code_was_given(path, config, changes, allow_code)
    config = without_files(config)
    if _depends_on_centring(config) and config.algorithm.unset("centre_actions"):
        config = config.replace(algorithm=config.algorithm.replace(centre_actions=False))
    if changes:
        if config.order != "c":  # Its axes have been turned round, and it would not say so.
            raise ConfigError(_CANNOT_CHANGE, ("order",))
        for change in other_meanings(config, saved):
            raise ConfigError(_CANNOT_CHANGE, change.keys)
    return config


def other_meanings(config: Config, saved: Mapping[str, Any]) -> Iterator[Change]:
    """Each change under which the weights of `saved` would mean something else."""
    saved = _ADDED | dict(saved) | {"algorithm": {"centre_actions": False} | saved["algorithm"]}
    for change in changes_for(saved, config):
        if change.key == "algorithm.centre_actions":
            matters = _depends_on_centring(config)
        elif change.keys[-1] == "arguments" and not change.after:
            matters = False  # A module that is given again, already built, needs none.
        else:
            matters = change.mark is FixedByWeights
        if matters:
            yield change


def _depends_on_centring(config: Config) -> bool:
    members = config.team.agents if hasattr(config, "team") else [config]
    return hasattr(config.algorithm, "centre_actions") and any(
        member.action is not None and ActionCode(Spec(member.action, "action")).is_moved
        for member in members
    )


def _check_code_was_given(
    path: PathLike, config: Config, overrides: Mapping[str, Any], allow_code: bool
) -> None:
    """This looks at parsed settings, so that no way of spelling a module gets past it."""
    given = {str(name) for kind in (str, os.PathLike) for _, name in all_of(kind, overrides)}
    for keys, custom in all_of(Custom, config):
        if (
            isinstance(custom, Imported)
            or not isinstance(custom.source, str)
            or custom.source in given
        ):
            continue
        if is_torch_file(custom.source):
            raise CheckpointError(
                f"{path} names the PyTorch file {custom.source}, and opening that could run code. "
                f"If you trust it, give it as overrides={{'{'.'.join(keys)}.source': file}}."
            )
        if not allow_code:
            raise CheckpointError(
                f"{path} names a module of your own, {custom.source}, and loading would run it. "
                "If you trust the file, pass allow_code=True. Or give the module in `overrides`."
            )


def _check_code_is_named(path: PathLike, data: Any, keys: Keys) -> None:
    if not isinstance(data, dict):
        return
    if data.get("type") == "custom" and data.get("source") is None:
        raise CheckpointError(
            f"{path} was trained with a module of your own that has no importable name. "
            f"Give it again, as overrides={{{'.'.join(keys)!r}: module}}."
        )
    for key, item in data.items():
        _check_code_is_named(path, item, (*keys, str(key)))
