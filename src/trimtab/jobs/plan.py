"""Settle a run's config from defaults, a preset or a file, and the caller's overrides."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Dict

from trimtab.algorithms.auto import USUAL_BUDGET, Auto
from trimtab.algorithms.registry import NAMES, find_algorithm, parse_algorithm
from trimtab.config.config import Config, located, with_code_beside
from trimtab.config.config_file import ConfigFile
from trimtab.config.overrides import merge
from trimtab.config.run_settings import RunSettings
from trimtab.envs.adapters import MASK_KEY, make_env
from trimtab.envs.adapters.base import spaces_of
from trimtab.envs.adapters.batched import as_vector
from trimtab.envs.adapters.masks import observed_mask, showing_mask
from trimtab.envs.adapters.parallel import is_for_a_team, is_parallel_id, make_parallel
from trimtab.envs.making import own_maker
from trimtab.errors import ConfigError, nearest, suggest
from trimtab.jobs.presets import load_preset, preset_names
from trimtab.team.config import TeamConfig, with_env
from trimtab.user_code import absolute

_DEFAULT_STEPS = 100_000
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Plan:
    """A whole config, spaces included, and where it came from.

    Attributes:
        data: The config, for `Agent.from_config` or `Team.from_config`.
        config: The same, parsed. Its `run` has the steps, and the environment's id and version.
        env_observation_space: What one agent's environment observes, before a mask is joined to it.
        preset: The preset that it rests on, such as "CartPole-v1/ppo".
        file: The config file that it rests on.
        overrides: What the caller laid over either.
    """

    data: dict[str, Any]
    config: Config
    env_observation_space: Space[Any]
    preset: str | None
    file: ConfigFile | None
    overrides: dict[str, Any]

    @property
    def run(self) -> RunSettings:
        return self.config.run


def plan_run(
    source: str | PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    preset: bool = True,
    needs_env: bool = True,
) -> Plan:
    """Plan a run from an environment id or a config file. `overrides` may have dotted keys."""
    data, file, given = _read_source(source, overrides)
    with located(file, given):
        env_id = run.get("env") if isinstance(run := data.get("run"), Mapping) else None
        if is_for_a_team(env_id) or ("team" in data and own_maker(env_id)):
            data = _for_team(data)
            return Plan(data, TeamConfig.parse(data), Dict(), None, file, given)
        if not needs_env and (settings := _run_section(data)).env is None:
            data = _with_run(data, None, settings)
            return Plan(data, Config.parse(data), Dict(), None, file, given)
        if file is None:
            data, env, name = _from_id(data, preset)
        else:
            env, name = _Survey.of(_run_section(data)), None
        data = _with_spaces(_with_run(data, env.id, _run_section(data)), env)
        return Plan(data, Config.parse(data), env.observation_space, name, file, given)


def _for_team(data: dict[str, Any]) -> dict[str, Any]:
    run = _run_section({key: value for key, value in data.items() if key != "team"})
    with closing(make_parallel(str(run.env), run.env_options)) as env:
        return _with_run(with_env(data, env), absolute(str(run.env)), run)


def _with_run(data: dict[str, Any], env_id: str | None, run: RunSettings) -> dict[str, Any]:
    settled: dict[str, Any] = {"run.env": env_id, "run.steps": run.steps or _steps(data)}
    if isinstance(run.to_beat, str):  # The run may be resumed from another folder.
        settled["run.to_beat"] = absolute(run.to_beat)
    return merge({"seed": 0} | data, settled)


def _steps(data: Mapping[str, Any]) -> int:
    """For a run that names none."""
    try:
        algorithm = parse_algorithm(data.get("algorithm"))
    except ConfigError as error:
        raise error.under("algorithm") from error.__cause__
    return algorithm.budget or USUAL_BUDGET if isinstance(algorithm, Auto) else _DEFAULT_STEPS


def _algorithm_section(data: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(section := data.get("algorithm") or {}, Mapping):
        raise ConfigError(f"expected a name or settings, got {section!r}.", ("algorithm",))
    return dict(section)


def _read_source(
    source: str | PathLike[str], overrides: Mapping[str, Any] | None
) -> tuple[dict[str, Any], ConfigFile | None, dict[str, Any]]:
    """The config as it was given, its file if it has one, and the overrides in nested form."""
    given = merge({}, overrides or {})
    if is_parallel_id(source) or not is_config_file(source):
        return merge({"run": {"env": source}}, given), None, given
    file = ConfigFile.read(source)
    with located(file, given):
        return merge(with_code_beside(file.path.resolve().parent, file.data), given), file, given


def is_config_file(source: str | PathLike[str]) -> bool:
    if not isinstance(source, str) or source.lower().endswith(_CONFIG_SUFFIXES):
        return True
    # A folder named after an environment, such as an earlier run's, must not hide the id.
    path = Path(source)
    return (path.is_file() and path.suffix != ".py") or (
        path.is_dir() and ("/" in source or "-v" not in source)
    )


def _run_section(data: Mapping[str, Any]) -> RunSettings:
    for key in data:
        if key not in Config.model_fields:
            raise ConfigError(f"unknown setting. {_suggestion(key)}", (key,))
    try:
        return RunSettings.parse({} if data.get("run") is None else data["run"])
    except ConfigError as error:
        raise error.under("run") from None


def _suggestion(key: str) -> str:
    """A key that is unknown at the top often belongs in a section."""
    places = {
        name: f"algorithm.{name}" for kind in NAMES for name in find_algorithm(kind).model_fields
    }
    places |= {name: f"run.{name}" for name in RunSettings.model_fields}
    places |= {name: name for name in Config.model_fields}
    if near := nearest(key, places):
        return f"Did you mean {places[near]!r}?"
    return suggest(key, Config.model_fields)


@dataclass(frozen=True)
class _Survey:
    """What can be learned only by making the environment."""

    id: str
    observation_space: Space[Any]
    action_space: Space[Any]
    masked_space: Space[Any] | None
    """The observation with the action mask in it, if the environment has a mask."""

    @classmethod
    def of(cls, run: RunSettings) -> "_Survey":
        if run.env is None:
            raise ConfigError(
                "training needs an environment. Add `run: {env: ID}`.", ("run", "env")
            )
        try:
            env = make_env(run.env, run.env_options)
        except ConfigError as error:
            raise _About(error.reason, ("run", "env")) from error.__cause__
        with closing(env):
            module, colon, given = run.env.rpartition(":")
            # An id without a version stands for the newest, which a later Gymnasium may change.
            exact = module + colon + (env.spec.id if env.spec else given)
            exact = absolute(run.env) if own_maker(run.env) else exact
            observed, acted = spaces_of(as_vector(env))
            shown = as_vector(showing_mask(env))
            masked = spaces_of(shown)[0] if observed_mask(shown) else None
            return cls(exact, observed, acted, masked)


class _About(ConfigError):
    """An error that has a line in a file, but is clear without its key."""

    def __str__(self) -> str:
        return self.reason


def _from_id(data: dict[str, Any], use_preset: bool) -> tuple[dict[str, Any], _Survey, str | None]:
    """`data` laid over its preset, the environment, and the preset's name."""
    run = _run_section(data)
    env = _Survey.of(run)
    env_id = env.id.rpartition(":")[2]
    settings = _algorithm_section(data)
    name = str(settings.pop("name", None) or Auto.name)
    if ":" in name:  # An algorithm of the user's own, which has no preset.
        return data | {"algorithm": {"name": name, **settings}}, env, None
    name = name.lower()
    if name not in preset_names(env_id):
        try:
            name = find_algorithm(name).name
        except ConfigError as error:
            raise error.under("algorithm") from None
    preset = load_preset(env_id, name, run.steps)
    if preset is None or not use_preset:
        name = name if preset is None else preset["algorithm"]["name"]
        return data | {"algorithm": {"name": name, **settings}}, env, None
    data = merge(preset, data | {"algorithm": settings})
    if (tuned := _run_section(data)).env_options != run.env_options:
        env = _Survey.of(tuned)
    return data, env, f"{env_id}/{name}"


def _with_spaces(data: dict[str, Any], env: _Survey) -> dict[str, Any]:
    """Fill in the environment's spaces, and its mask if the algorithm can use one."""
    if data.get("action") is None:
        data = data | {"action": env.action_space}
    if data.get("observation") is not None:
        return data
    plain = data | {"observation": env.observation_space}
    if env.masked_space is None or data.get("mask", MASK_KEY) != MASK_KEY:
        return plain
    masked = data | {"observation": env.masked_space, "mask": MASK_KEY}
    if "mask" not in data:
        try:
            Config.parse(masked).problem()
        except ConfigError:
            return plain
    return masked
