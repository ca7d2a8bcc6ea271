"""Find, make and convert environments with PettingZoo's Parallel API.

They are recognised by their methods, so PettingZoo is imported only to convert a turn-based one.
"""

import importlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, Protocol

import gymnasium
from gymnasium import Space
from gymnasium.spaces import Dict

from trimtab.envs.adapters.base import AnyEnv
from trimtab.envs.adapters.masks import MASK_KEY, mask_size, some_action
from trimtab.envs.contract import checked_reset, checked_step
from trimtab.envs.making import own_maker
from trimtab.envs.two_step import TwoStep
from trimtab.errors import ConfigError, ContractError

_BUILT_IN = {"trimtab/TwoStep-v0": TwoStep}
_MODULE = re.compile(r"(\w+\.)*\w+_v\d+")
# Told by their form, so that telling imports nothing.
_REGISTRY_ID = re.compile(r"(atari|butterfly|classic|mpe|sisl)/\w+(-v\d+)?")
_PROBE_STEPS = 4


class ManyAgents(Protocol):
    possible_agents: list[Any]


Environment = str | AnyEnv | ManyAgents | Sequence[ManyAgents]
"""Whatever an agent or a team can be trained on."""


def is_parallel_id(env_id: object) -> bool:
    """Whether it is a module named `..._v1`, or an id in PettingZoo's registry."""
    if not isinstance(env_id, str) or env_id in gymnasium.registry:
        return False
    known = env_id in _BUILT_IN or _is_registered(env_id)
    return known or _MODULE.fullmatch(env_id) is not None


def is_for_a_team(env_id: object) -> bool:
    """As `is_parallel_id`, or a PettingZoo class of the user's own, whose code this runs."""
    bases = getattr(own_maker(env_id), "__mro__", ())
    return is_parallel_id(env_id) or any(x.__module__.startswith("pettingzoo.") for x in bases)


def _is_registered(env_id: str) -> bool:
    zoo = sys.modules.get("pettingzoo")
    ids = {*getattr(zoo, "parallel_registry", ()), *getattr(zoo, "aec_registry", ())}
    return env_id in ids or _REGISTRY_ID.fullmatch(env_id) is not None


def is_published(env_id: str) -> bool:
    """Whether making it imports only what PettingZoo's makers publish."""
    return not _MODULE.fullmatch(env_id) or env_id.startswith(("pettingzoo.", "mpe2."))


def make_parallel(env_id: str, options: Mapping[str, Any] | None = None) -> Any:
    if not (is_parallel_id(env_id) or own_maker(env_id)):
        raise ConfigError(
            "a team needs a PettingZoo module such as mpe2.simple_spread_v4, an id such as "
            f"classic/rps-v2, or {', '.join(_BUILT_IN)}; got {env_id!r}."
        )
    try:
        env = _maker(env_id)(**options or {})
    except Exception as error:
        given = f" with the options {dict(options)}" if options else ""
        raise ConfigError(f"cannot make {env_id}{given}: {str(error) or repr(error)}") from error
    return as_parallel(env)


def _maker(env_id: str) -> Any:
    if env_id in _BUILT_IN:
        return _BUILT_IN[env_id]
    if maker := own_maker(env_id):
        return maker
    if not _is_registered(env_id):
        module = importlib.import_module(env_id)
        return getattr(module, "parallel_env", None) or module.env
    import pettingzoo

    if env_id.startswith("mpe/"):
        importlib.import_module("mpe2")  # It registers them.
    try:
        return pettingzoo.spec("parallel", env_id).make
    except pettingzoo.env_registry.exceptions.PettingZooRegistryError:
        return pettingzoo.spec("aec", env_id).make


def as_parallel(env: Any) -> Any:
    """`env`, converted if it is turn-based and PettingZoo can."""
    if isinstance(env, type) or inspect.isfunction(env):
        raise ConfigError(f"expected an environment, got {env!r}. Call it to make one.")
    if not (hasattr(env, "possible_agents") and hasattr(env, "step")):
        raise ConfigError(
            "a team needs a PettingZoo environment that lists its `possible_agents`, a list of "
            f"copies of one, or an id; got {env!r}."
        )
    for name in ("observation_space", "action_space"):
        if not callable(getattr(env, name, None)):
            raise ConfigError(
                f"the environment needs a method {name}(agent), as PettingZoo's have."
            )
    if not hasattr(env, "agent_iter"):
        return env
    if not env.metadata.get("is_parallelizable"):
        raise ConfigError(
            f"{env.metadata.get('name', 'the environment')} is turn-based, and a team's agents act "
            "at the same time. PettingZoo converts only a game that changes once in each round of "
            "turns, and says so with `is_parallelizable` in its metadata."
        )
    from pettingzoo.utils.conversions import aec_to_parallel

    return aec_to_parallel(env)


@contextmanager
def open_parallel(env: Any) -> Iterator[list[Any]]:
    """The caller's copies, left open, or one made from an id and closed afterwards."""
    if isinstance(env, str):
        with closing(make_parallel(env)) as made:
            yield [made]
        return
    copies = list(env) if isinstance(env, list | tuple) and env else [env]
    if len(set(map(id, copies))) < len(copies):
        raise ConfigError("the list holds one environment twice. Make each copy anew.")
    yield [as_parallel(copy) for copy in copies]


def state_space_of(env: Any) -> Space[Any]:
    if not isinstance(space := getattr(env, "state_space", None), Space):
        raise ConfigError("the environment has no `state_space`, so the critic cannot see a state.")
    return space


def masked_agents(env: Any) -> list[Any]:
    """The agents that need a mask. This may reset the environment, and take a few steps."""
    choosing = [agent for agent in env.possible_agents if mask_size(env.action_space(agent))]
    spaces = {agent: env.observation_space(agent) for agent in choosing}
    inside = [a for a, s in spaces.items() if isinstance(s, Dict) and MASK_KEY in s.spaces]
    rest = [agent for agent in choosing if agent not in inside]
    # An info can hold a mask at any time, so one that does speaks for all agents.
    return choosing if rest and _infos_hold_masks(env, rest) else inside


def _infos_hold_masks(env: Any, agents: list[Any]) -> bool:
    obs, infos = reset_game(env, 0)
    for step in range(_PROBE_STEPS + 1):
        if any(mask_in(infos, agent) is not None for agent in agents):
            return True
        if step == _PROBE_STEPS or not env.agents:
            break
        masks = {agent: mask_in(obs, agent) for agent in env.agents}
        actions = {agent: some_action(env.action_space(agent), masks[agent]) for agent in masks}
        obs, *_, infos = step_game(env, actions)
    return False


def mask_in(by_agent: Mapping[Any, Any], agent: Any) -> Any:
    """The mask in an agent's info or observation, or None."""
    return own.get(MASK_KEY) if isinstance(own := by_agent.get(agent), Mapping) else None


def reset_game(env: Any, seed: int | None) -> tuple[Any, Any]:
    obs, infos = checked_reset(env, seed=seed)
    _check_keyed("reset", observations=obs)
    if not getattr(env, "agents", None):
        raise ContractError("the environment has no `agents` after its reset.")
    return obs, infos


def step_game(env: Any, actions: Mapping[Any, Any]) -> tuple[Any, Any, Any, Any, Any]:
    obs, rewards, ends, cuts, infos = checked_step(env, actions)
    _check_keyed("step", observations=obs, rewards=rewards, terminations=ends, truncations=cuts)
    return obs, rewards, ends, cuts, infos or {}


def _check_keyed(call: str, **returned: Any) -> None:
    for name, value in returned.items():
        if not isinstance(value, Mapping):
            raise ContractError(
                f"the environment's {call} must return its {name} as a dict keyed by agent, "
                f"and gave a {type(value).__name__}."
            )
