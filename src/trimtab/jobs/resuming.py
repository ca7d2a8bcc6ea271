"""Take up a checkpoint in place of a new agent, if it is the same run's."""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trimtab.agent.agent import Agent
from trimtab.errors import ConfigError
from trimtab.files.archive import open_archive
from trimtab.ranks import Ranks
from trimtab.team.team import Team

Trained = TypeVar("Trained", bound=Agent | Team)

# What the run learns from. The rest of `run` says only how long it goes on, and what it writes.
_TASK = ("run.env_options", "run.num_envs")
_ADJUSTABLE = ("algorithm", "observation_limit", "reward_limit", *_TASK)


class Change(NamedTuple):
    key: str
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.key} from {value_text(self.before)} to {value_text(self.after)}"

    @property
    def alters_environment(self) -> bool:
        return self.key in _TASK


def value_text(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str).replace('"', "")
    return text if len(text) <= 70 else f"{text[:67]}..."


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[Change]:
    """Between two configs. A key that only one has comes from another release, and is skipped."""
    own, theirs = (config.get("algorithm", {}).get("source") for config in (before, after))
    if (own is None) != (theirs is None):
        yield Change("algorithm.name", own or "a built-in one", theirs or "a built-in one")
    for key in after:
        if key in ("algorithm", "run") and isinstance(before.get(key), Mapping):
            for name, value in after[key].items():
                if before[key].get(name, value) != value:
                    yield Change(f"{key}.{name}", before[key][name], value)
        elif before.get(key, after[key]) != after[key]:
            yield Change(key, before[key], after[key])


def changes_for(
    saved: Mapping[str, Any],
    new: Agent | Team,
    *,
    any_seed: bool,
    deliberate: bool,
    refuse: Callable[[Change, bool], str],
) -> list[Change]:
    """How `new` differs from the `saved` config, in ways that the same run may.

    Args:
        any_seed: Whether `new` drew its seed.
        deliberate: Whether the caller is known to mean this run, and so may adjust it.
        refuse: The message for any other difference, given whether it could be deliberate.
    """
    found = list(differences(saved, json.loads(json.dumps(new.config, default=str))))
    keys, changes = {change.key for change in found}, []
    for change in sorted(found, key=lambda c: c.key not in ("run.env", "algorithm.name")):
        if change.key == "weights" and change.after is None:  # They mattered only at the start.
            continue
        section, _, name = change.key.partition(".")
        # The first call fills in a size, so one side may hold it and the other not.
        is_size = section == "algorithm" and name in new.algorithm.sized
        if (change.key == "seed" and any_seed) or (is_size and change.after is None):
            continue
        # A preset's schedules stretch with the run.
        stretched = "run.steps" in keys and section == "algorithm" and _is_schedule(change)
        fixed = change.key in ("run.env", "algorithm.name")
        adjustable = not fixed and (section in _ADJUSTABLE or change.key in _ADJUSTABLE)
        harmless = section in ("run", "device", "auto_update") and not (fixed or adjustable)
        unsized = is_size and change.before is None
        if not (harmless or stretched or unsized or (adjustable and deliberate)):
            raise ConfigError(refuse(change, adjustable))
        changes.append(change._replace(before=change.after) if unsized else change)
    return changes


def _is_schedule(change: Change) -> bool:
    return all(isinstance(value, Mapping) and "type" in value for value in change[1:])


def saved_config(path: Path, new: Agent | Team) -> dict[str, Any]:
    with open_archive(path, "team" if isinstance(new, Team) else "agent") as archive:
        return dict(archive.manifest["config"])


def load_in_place_of(new: Trained, path: Path, changes: list[Change]) -> Trained:
    """The saved agent, with `changes`. Whatever code it names, the caller's own config names."""
    overrides: dict[str, Any] = {}
    for change in changes:
        if isinstance(change.after, Mapping):  # It replaces the old value, and is not laid over it.
            overrides[change.key] = None
        section, _, name = change.key.rpartition(".")
        (overrides.setdefault(section, {}) if section else overrides)[name] = change.after
    options = {"device": new.config["device"], "allow_code": True}
    if isinstance(new, Agent):
        options["comm"] = new.comm
    ordered = dict(sorted(overrides.items(), key=lambda item: "." not in item[0]))
    loaded: Any = type(new).load(path, overrides=ordered, **options)
    return loaded  # type: ignore[no-any-return]


def start_afresh(agent: Agent | Team, ranks: Ranks) -> None:
    """For a loaded agent whose simulation starts anew. Afterwards all ranks agree on its steps."""
    with ranks.together():
        agent.abandon()
    if ranks.size > 1:
        agent.update()
