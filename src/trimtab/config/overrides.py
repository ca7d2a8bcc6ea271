"""Lay one config's plain data over another's."""

from collections.abc import Mapping, Sequence
from typing import Any

from trimtab.errors import ConfigError
from trimtab.settings import MOST_DEPTH, too_deep

TOO_DEEP = f"the settings nest too deeply (over {MOST_DEPTH} levels), or contain themselves."


class Whole(dict[str, Any]):
    """An override that replaces the old section, and is not laid over it."""


def check_overrides(overrides: object) -> None:
    if not isinstance(overrides, Mapping):
        raise ConfigError(f"overrides: expected a dict of settings, got {overrides!r:.80}.")


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `base` with `overrides` laid over it, section by section.

    A key of `overrides` may be dotted, as in `"algorithm.learning_rate"`. Lists are replaced whole.
    So is a space, or settings of another `type`, since their keys do not go with the old ones.
    """
    check_overrides(overrides)
    if too_deep(base) or too_deep(overrides):
        raise ConfigError(TOO_DEEP)
    merged: dict[str, Any] = _copy(dict(base))
    if isinstance(merged.get("algorithm"), str):
        merged["algorithm"] = {"name": merged["algorithm"]}
    for dotted, value in overrides.items():
        key, *inner = str(dotted).split(".")
        if not all((key, *inner)) or len(inner) > MOST_DEPTH:
            raise ConfigError(f"{dotted!r:.200} is not a key such as algorithm.learning_rate.")
        for name in reversed(inner):
            value = {name: value}
        if key == "algorithm" and isinstance(value, str):
            value = {"name": value}
        whole = key in ("observation", "action") and not inner
        merged[key] = _laid_over(None if whole else merged.get(key), value, key)
    return merged


def _laid_over(old: Any, new: Any, section: str) -> Any:
    if not isinstance(new, Mapping) or isinstance(new, Whole):
        return _copy(new)
    if hasattr(old, "to_data"):
        old = old.to_data()
    elif isinstance(old, str) and section != "run":  # A bare name stands for its defaults.
        old = {"type": old}
    if not isinstance(old, Mapping):
        return _copy(new)
    if section != "run" and "type" in old and new.get("type", old["type"]) != old["type"]:
        return _copy(new)
    laid = {key: _laid_over(old.get(key), value, section) for key, value in new.items()}
    return {**old, **laid}


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def is_set(overrides: Any, path: Sequence[str | int]) -> bool:
    """Whether `overrides`, with no dotted key, give the setting at `path` or a part of it."""
    if not path or not isinstance(overrides, Mapping):
        return True
    return path[0] in overrides and is_set(overrides[path[0]], path[1:])
