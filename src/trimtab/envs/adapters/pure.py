"""The adapter for an environment made of pure functions."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from trimtab.envs.adapters.base import Adapter, Outcome
from trimtab.envs.jax_env import JaxEnv, simulator_of
from trimtab.spaces.spec import Array, Leaves
from trimtab.spaces.structure import Structure

if TYPE_CHECKING:
    from trimtab.learning.simulator import World


class PureAdapter(Adapter):
    """One stream for each copy. The copies' state is here, so runs never disturb each other.

    `step` and `advance` serve step calls. A compiled block steps `world` itself, and then calls
    `moved`.
    """

    env: JaxEnv
    world: "World"

    def __init__(self, env: JaxEnv, device: str | None) -> None:
        self.env, self.simulator, self._device = env, simulator_of(env), device
        self.width = self.live = env.num_envs
        self.ragged = self._started = False
        self.finished = []
        self._actions = Structure(env.action_space, "action")

    def reset(self, seed: int | None, *, named: bool = False) -> None:
        if seed is not None or not self._started:
            self._seeds = np.random.default_rng(seed)
        limit = self.env.max_episode_steps
        self.world, shown = self.simulator.start(self._seeds, self.width, limit, self._device)
        self.observation = self.simulator.observation.nest(shown)
        self.ids = np.arange(self.width) if named else None
        self._returns, self._lengths = np.zeros(self.width), np.zeros(self.width, np.int64)
        self._started = True

    def step(self, action: Any, count: int) -> Outcome:
        world, outcome = self.simulator.step(self.world, self._actions.split(action))
        self._last = world, outcome, count
        next_obs, reward, terminated, truncated, _ = outcome
        nest, ids = self.simulator.observation.nest, self.ids
        if count == self.width or ids is None:
            return nest(next_obs), reward, terminated, truncated, ids
        successor = nest([leaf[:count] for leaf in next_obs])
        return successor, reward[:count], terminated[:count], truncated[:count], ids[:count]

    def advance(self) -> None:
        world, (next_obs, reward, terminated, truncated, shown), count = self._last
        if np.count_nonzero(terminated) or np.count_nonzero(truncated):
            ended = np.logical_or(terminated, truncated)
            self.moved(world, next_obs, shown, reward[None], ended[None], count)
            return
        self.world, self.observation = world, self.simulator.observation.nest(next_obs)
        self._returns += reward
        self._lengths += 1

    def moved(
        self,
        world: "World",
        next_obs: Leaves,
        shown: Leaves,
        reward: Array,
        ended: Array,
        last: int,
    ) -> None:
        """Count a block of `[steps, copies]`, of whose last step only `last` copies were kept.

        The observations are those of that last step.
        """
        # A compiler may compute the two apart and round them differently. Continuity is exact.
        obs = [leaf.copy() for leaf in next_obs]
        for leaf, first in zip(obs, shown, strict=True):
            leaf[ended[-1]] = first[ended[-1]]
        self.world, self.observation = world, self.simulator.observation.nest(obs)
        # Rewards are added in the order of time, so that no sum depends on where blocks are cut.
        if not np.count_nonzero(ended):
            self._returns = np.concatenate([self._returns[None], reward]).cumsum(axis=0)[-1]
            self._lengths += len(reward)
            return
        ended = ended.copy()
        ended[-1, last:] = False
        # Episodes are numbered copy by copy, and each copy's last is the one that is still open.
        counts = ended.sum(axis=0) + 1
        open_one = np.cumsum(counts) - 1
        first = open_one - counts + 1
        episode = first + np.cumsum(ended, axis=0) - ended
        returns = np.bincount(
            np.append(first, episode), np.append(self._returns, reward), open_one[-1] + 1
        )
        lengths = np.bincount(episode.ravel(), minlength=len(returns))
        lengths[first] += self._lengths
        over, streams = episode[ended], np.nonzero(ended)[1]
        self.finished += zip(
            streams.tolist(), returns[over].tolist(), lengths[over].tolist(), strict=True
        )
        self._returns, self._lengths = returns[open_one], lengths[open_one]

    def return_so_far(self, stream: int) -> float:
        return float(self._returns[stream])

    @property
    def interrupted(self) -> bool:
        return not self._started

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint needs, to carry on in the middle of the episodes."""
        state, age, clock = self.world
        shown = Structure(self.env.observation_space, "observation").split(self.observation)
        return {
            "world": [np.array(leaf) for leaf in (*state, age, clock)],
            "observation": [leaf.copy() for leaf in shown],
            "returns": self._returns.copy(),
            "lengths": self._lengths.copy(),
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """After `reset`. Raises ValueError if the state is of another environment or width."""
        *state, age, clock = saved["world"]
        ours = [(leaf.shape, leaf.dtype) for leaf in (*self.world.state, self.world.age)]
        if [(leaf.shape, leaf.dtype) for leaf in (*state, age)] != ours:
            raise ValueError("the saved state of the environment has other shapes than this one's")
        world = self.world._replace(state=list(state), age=age, clock=clock)
        self.world = self.simulator.place(world, self._device)
        self.observation = self.simulator.observation.nest(saved["observation"])
        self._returns, self._lengths = np.array(saved["returns"]), np.array(saved["lengths"])
