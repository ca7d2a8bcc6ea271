"""Find, make and convert environments with PettingZoo's Parallel API.

They are recognised by their methods, so PettingZoo is imported only to convert a turn-based one.
"""

import importlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, Protocol

import gymnasium
from gymnasium import Space
from gymnasium.spaces import Dict

from trimtab.envs.adapters.base import AnyEnv
from trimtab.envs.adapters.masks import MASK_KEY
from trimtab.envs.two_step import TwoStep
from trimtab.errors import ConfigError

_BUILT_IN = {"trimtab/TwoStep-v0": TwoStep}


class ManyAgents(Protocol):
    possible_agents: list[Any]


Environment = str | AnyEnv | ManyAgents | Sequence[ManyAgents]
"""Whatever an agent or a team can be trained on."""


def is_parallel_id(env_id: object) -> bool:
    """PettingZoo's environments are modules named `..._v1`, where Gymnasium's ids have `-v1`."""
    if not isinstance(env_id, str) or env_id in gymnasium.registry:
        return False
    return env_id in _BUILT_IN or re.fullmatch(r"(\w+\.)*\w+_v\d+", env_id) is not None


def is_published(env_id: str) -> bool:
    """Whether making it imports only what PettingZoo's makers publish."""
    return env_id in _BUILT_IN or env_id.startswith(("pettingzoo.", "mpe2."))


def make_parallel(env_id: str, options: Mapping[str, Any] | None = None) -> Any:
    if not is_parallel_id(env_id):
        raise ConfigError(
            f"a team needs a PettingZoo module such as mpe2.simple_spread_v4, or "
            f"{', '.join(_BUILT_IN)}; got {env_id!r}."
        )
    try:
        make: Any = _BUILT_IN.get(env_id)
        if make is None:
            module = importlib.import_module(env_id)
            make = getattr(module, "parallel_env", None) or module.env
        env = make(**options or {})
    except Exception as error:
        given = f" with the options {dict(options)}" if options else ""
        raise ConfigError(f"cannot make {env_id}{given}: {str(error) or repr(error)}") from error
    return as_parallel(env)


def as_parallel(env: Any) -> Any:
    """`env`, converted if it is turn-based and PettingZoo can."""
    if not (hasattr(env, "possible_agents") and hasattr(env, "step")):
        raise ConfigError(
            "a team needs a PettingZoo environment that lists its `possible_agents`, a list of "
            f"copies of one, or an id; got {env!r}."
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
    """The agents with a mask in their observation or info. This may reset the environment."""
    spaces = {agent: env.observation_space(agent) for agent in env.possible_agents}
    inside = [a for a, s in spaces.items() if isinstance(s, Dict) and MASK_KEY in s.spaces]
    if inside:
        return inside
    _, infos = env.reset(seed=0)
    return [agent for agent in spaces if MASK_KEY in infos.get(agent, ())]
