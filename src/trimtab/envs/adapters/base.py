"""What the training and evaluation loops need from an environment."""

from abc import ABC, abstractmethod
from typing import Any
from weakref import WeakValueDictionary

from gymnasium import Env, Space
from gymnasium.vector import VectorEnv

from trimtab.envs.contract import layers
from trimtab.spaces.spec import Array

AnyEnv = Env[Any, Any] | VectorEnv[Any, Any, Any]
Outcome = tuple[Any, Any, Any, Any, Array | None]
"""The true successor, reward, terminated, truncated, and the ids of the streams they are for."""

# Whoever last reset each environment, by the environment's identity.
_DRIVERS: WeakValueDictionary[int, Any] = WeakValueDictionary()


def take_over(env: Any, driver: object) -> None:
    _DRIVERS[_identity(env)] = driver


def driver_of(env: Any) -> object:
    return _DRIVERS.get(_identity(env))


def _identity(env: Any) -> int:
    *_, innermost = layers(getattr(env, "unwrapped", env))
    return id(innermost)


def spaces_of(env: AnyEnv) -> tuple[Space[Any], Space[Any]]:
    """The observation and action spaces of one stream."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


class Adapter(ABC):
    """Steps an environment so that every outcome is a real transition.

    A step has two halves, because an environment may reuse its buffers: `step` gives an outcome,
    and `advance`, once that has been read, starts new episodes where any ended.

    Attributes:
        width: How many streams the environment has.
        ragged: Whether some of them sit a call out at times.
        live: How many of them want an action now.
        observation: What the live streams see.
        ids: Which streams those are, or None where they are always all of them.
        unseen: The streams that the last step truncated without showing their final observation.
            Their outcome is no transition. None if that cannot happen; otherwise there are `ids`.
        finished: The stream, return and length of each episode that ended. The caller clears it.
    """

    env: AnyEnv
    width: int
    ragged: bool
    live: int
    observation: Any
    ids: Array | None
    unseen: Array | None = None
    finished: list[tuple[int, float, int]]

    @abstractmethod
    def reset(self, seed: int | None, *, named: bool = False) -> None:
        """Start an episode in every stream. `named` asks for `ids` even if none sits out."""

    @abstractmethod
    def step(self, action: Any, count: int) -> Outcome:
        """Apply the live streams' action, and give the outcome of the first `count` of them.

        A count below `live` needs `ids`, and spends the episodes: only `reset` may follow it.
        """

    @abstractmethod
    def advance(self) -> None:
        """Count the last outcome, and set `observation` to what the next action is chosen on."""

    @abstractmethod
    def return_so_far(self, stream: int) -> float:
        """The rewards of a stream's open episode."""

    def costs(self) -> Array | None:
        """The last step's `info["cost"]` for every stream, or None if a live one gave none."""
        return None

    def release(self) -> None:  # noqa: B027
        """Undo whatever was attached to the environment. It stays open."""

    @property
    def interrupted(self) -> bool:
        """Whether another adapter has reset the environment since this one did."""
        return driver_of(self.env) is not self
