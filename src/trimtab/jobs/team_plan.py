"""Settle the config of a team's run, from a PettingZoo id or a config file that names one."""

from collections.abc import Mapping
from contextlib import closing
from os import PathLike
from typing import Any

from gymnasium.spaces import Dict

from trimtab.config.overrides import merge
from trimtab.envs.adapters.parallel import is_parallel_id, make_parallel
from trimtab.errors import ConfigError
from trimtab.jobs.plan import DEFAULT_STEPS, Plan, located, read_source, run_section
from trimtab.team.config import TeamConfig, with_env


def plan_team(source: str | PathLike[str], overrides: Mapping[str, Any] | None) -> Plan | None:
    """The plan, or None if the environment is not a team's."""
    data, file, given = read_source(source, overrides)
    if not isinstance(data.get("run"), Mapping) or not is_parallel_id(data["run"].get("env")):
        return None
    with located(file, given):
        run = run_section({key: value for key, value in data.items() if key != "team"})
        env_id, steps = str(run.env), run.steps or DEFAULT_STEPS
        with closing(make_parallel(env_id, run.env_options)) as env:
            data = with_env(data, env)
            observed = Dict({agent: env.observation_space(agent) for agent in env.possible_agents})
        if not isinstance(section := data.get("algorithm") or {}, Mapping):
            raise ConfigError(f"expected a name or settings, got {section!r}.", ("algorithm",))
        data = merge({"seed": 0} | data, {"run.steps": steps})
        data["algorithm"] = {"name": "ppo", **section}
        return Plan(data, TeamConfig.parse(data).run, env_id, observed, steps, None, file, given)
