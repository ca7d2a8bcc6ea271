"""Gives an environment the padded and dropped leaves that its agent has."""

from typing import Any

from gymnasium import Env, ObservationWrapper, Space
from gymnasium.spaces import Dict, Discrete, Graph, OneOf, Sequence, Text, Tuple
from gymnasium.vector import VectorEnv

from trimtab.errors import ConfigError, ContractError
from trimtab.spaces.padded import (
    Ignored,
    PaddedGraph,
    PaddedSequence,
    StandIn,
    padded,
    parts_of,
    replaced,
)


class _WithStandIns(ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: Env[Any, Any], space: Space[Any]) -> None:
        super().__init__(env)
        self.observation_space = space

    def observation(self, observation: Any) -> Any:
        try:
            return _converted(self.observation_space, observation)
        except ContractError as error:
            raise ContractError(f"observation: {error}") from None


def _converted(space: Space[Any], value: Any) -> Any:
    """What does not fit is left for the agent's checks to name."""
    if isinstance(space, StandIn) and value is not None:
        return space.convert(value)
    if isinstance(space, Dict) and isinstance(value, dict):
        return {
            key: _converted(space[key], x) if key in space.spaces else x for key, x in value.items()
        }
    if isinstance(space, Tuple) and isinstance(value, tuple | list) and len(value) == len(space):
        return tuple(map(_converted, space, value))
    return value


def with_stand_ins_of(env: Any, ours: Space[Any]) -> Any:
    wanted = {
        path: part
        for path, part in parts_of(ours).items()
        if isinstance(part, Ignored | PaddedSequence | PaddedGraph)
    }

    def change(path: str, part: Space[Any]) -> Space[Any] | None:
        if isinstance(part, StandIn) or (stand_in := wanted.get(path)) is None:
            return None
        if isinstance(stand_in, Ignored):
            return stand_in
        return padded(part, stand_in.most) if isinstance(part, Sequence | Graph) else None

    theirs = env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space
    if not wanted or (space := replaced(theirs, change)) is theirs:
        return env
    if isinstance(env, VectorEnv):
        raise ConfigError(
            "with `ignore` or `max_size`, a vector environment needs your own loop of act and "
            "observe. Or give one environment, or a config's `run.num_envs`."
        )
    return _WithStandIns(env, space)


class _Blind(ObservationWrapper[Any, Any, Any]):
    def observation(self, observation: Any) -> int:
        return 0


def with_fixed_leaves(env: Any) -> Any:
    """Without those that an agent would need a setting for, for a policy that looks at none."""
    if isinstance(env, VectorEnv):
        return env
    space = replaced(
        env.observation_space,
        lambda _, part: Ignored() if isinstance(part, Text | Sequence | Graph | OneOf) else None,
    )
    if any(not isinstance(part, Dict | Tuple) for part in parts_of(space).values()):
        return with_stand_ins_of(env, space)
    (blind := _Blind(env)).observation_space = Discrete(1)
    return blind
