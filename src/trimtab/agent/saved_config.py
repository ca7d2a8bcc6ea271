"""A checkpoint's config: what a caller may change in it, and which code it may name."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from trimtab.agent.pretrained import without_files
from trimtab.algorithms.registry import class_of, without_unasked_code
from trimtab.config.config import AnyConfig, Config
from trimtab.config.overrides import merge
from trimtab.encoders import Custom
from trimtab.errors import CheckpointError, ConfigError
from trimtab.files.archive import Archive, PathLike
from trimtab.settings import Settings
from trimtab.spaces.actions import ActionCode
from trimtab.spaces.spec import Spec

Keys = tuple[str, ...]
Found = TypeVar("Found")

# What the keys that the first files lack stood at.
_ADDED: dict[str, Any] = {"shared": [], "weights": None}

# These decide what the weights mean. Some leave the arrays' shapes alone, so those would not tell.
_OF_THE_TASK = ("observation", "action", "frame_stack", "mask", "critic_only", "shared")
_BY_SECTION = {
    "algorithm": ("name", "activation", "squash", "multi_pass"),
    "team": ("critic", "policies", "others_actions", "state", "agents", "critic_encoder"),
}
# Where a module's code or first weights lie, and whether it learns, is free to change.
_FREE_IN_AN_ENCODER = ("source", "path", "frozen", "learning_rate")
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
    changes = {
        f"algorithm.{key}" if str(key).partition(".")[0] in algorithm.model_fields else key: value
        for key, value in (overrides or {}).items()
    }
    data = merge(saved, changes)
    if data["weights"] not in (None, saved["weights"]):
        reason = "this starts a new agent, and `load` resumes one. Give it to the constructor."
        raise ConfigError(reason, ("weights",))
    if class_of(data["algorithm"]).name != algorithm.name:
        raise ConfigError("a checkpoint cannot change its algorithm.", ("algorithm", "name"))
    _check_code_is_named(path, data, ())
    try:
        config = kind.parse(data)
    except ConfigError as error:
        if changes:
            raise
        raise CheckpointError(f"{path} holds an invalid config: {error}") from None
    if not allow_code:
        _check_code_was_given(path, config, changes)
    config = without_files(config)
    if _depends_on_centring(config) and config.algorithm.unset("centre_actions"):
        config = config.replace(algorithm=config.algorithm.replace(centre_actions=False))
    if changes:
        if config.order != "c":  # Its axes have been turned round, and it would not say so.
            raise ConfigError(_CANNOT_CHANGE, ("order",))
        for keys, _, _ in other_meanings(config, saved):
            raise ConfigError(_CANNOT_CHANGE, keys)
    return config


def other_meanings(
    config: Config, saved: Mapping[str, Any], *also: str
) -> Iterator[tuple[Keys, Any, Any]]:
    """Each setting under which the weights of `saved` would mean something else: ours, theirs."""
    ours = config.to_data()
    wanted: dict[str, Any] = {key: ours.get(key) for key in (*_OF_THE_TASK, *also, "encoder")}
    for section, names in _BY_SECTION.items():
        if section in ours:
            wanted[section] = {key: item for key, item in ours[section].items() if key in names}
    saved = _ADDED | dict(saved)
    if _depends_on_centring(config):
        wanted["algorithm"]["centre_actions"] = "centre_actions" in ours["algorithm"]
        saved["algorithm"] = {"centre_actions": False} | saved["algorithm"]
    return _differences(wanted, saved, ())


def _depends_on_centring(config: Config) -> bool:
    members = config.team.agents if hasattr(config, "team") else [config]
    return hasattr(config.algorithm, "centre_actions") and any(
        member.action is not None and ActionCode(Spec(member.action, "action")).is_moved
        for member in members
    )


def _differences(ours: Any, saved: Any, keys: Keys) -> Iterator[tuple[Keys, Any, Any]]:
    """A setting that is newer than the file is no difference."""
    whole = keys in (("observation",), ("action",), ("team", "state"), ("team", "policies"))
    if isinstance(ours, dict) and isinstance(saved, dict) and not whole:
        free = _FREE_IN_AN_ENCODER if isinstance(ours.get("type"), str) else ()
        for key, item in ours.items():
            if key in saved and key not in free:
                yield from _differences(item, saved[key], (*keys, key))
    elif ours != saved:
        yield keys, ours, saved


def _check_code_was_given(path: PathLike, config: Config, overrides: Mapping[str, Any]) -> None:
    """This looks at parsed settings, so that no way of spelling a module gets past it."""
    given = set(_all_of(str, overrides))
    for custom in _all_of(Custom, config):
        if isinstance(custom.source, str) and custom.source not in given:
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


def _all_of(kind: type[Found], value: Any) -> Iterator[Found]:
    """At any depth of settings and mappings."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, Settings | Mapping):
        for item in dict(value).values():
            yield from _all_of(kind, item)
