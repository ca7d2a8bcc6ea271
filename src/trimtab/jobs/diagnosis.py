"""Finds what will hinder learning in an environment, by playing episodes again and again.

Each trial plays one seed three times, in two instances of the environment: twice with the same
random actions, and once with others. What differs between the first two escapes the seed, and
what does not differ in the third is beyond the agent's reach.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env

from trimtab.envs.adapters import Adapter, adapt
from trimtab.envs.adapters.stand_ins import with_fixed_leaves
from trimtab.envs.jax_env import JaxEnv
from trimtab.jobs.baselines import mask_in, plain_policy, showing_mask
from trimtab.spaces.spec import Array
from trimtab.spaces.structure import Structure

_FEWEST_TRIALS, _FEWEST_ENDS = 2, 3
_MOST_ENTRIES = 4096
_SURE = 4.0
"""In standard errors."""


class Episode(NamedTuple):
    """It has a row of `obs`, and one of `actions`, for each step."""

    obs: Array
    actions: Array
    rewards: Array
    terminated: bool
    ended: bool


class Trial(NamedTuple):
    first: Episode
    again: Episode
    other: Episode


class Diagnosis:
    """From about `steps` steps. `limit` is where it cuts an episode off."""

    def __init__(self, make: Callable[[], Env[Any, Any]], steps: int) -> None:
        self.limit = max(steps // (3 * _FEWEST_TRIALS), 1)
        self._trials: list[Trial] = []
        with closing(_one_copy(make())) as one, closing(_one_copy(make())) as two:
            for seed in count():
                plays = (one, seed, seed), (two, seed, seed), (one, seed, seed + 2**20)
                self._trials.append(trial := Trial(*(_play(*x, self.limit) for x in plays)))
                if (steps := steps - sum(len(x.rewards) for x in trial)) <= 0:
                    break
        self._episodes = [x for trial in self._trials for x in (trial.first, trial.other)]
        self.usual_length = int(np.mean([len(x.rewards) for x in self._episodes]))

    def findings(self) -> Iterator[str]:
        trials = self._trials
        repeats = all(
            _same(x.first.obs, x.again.obs) and _same(x.first.rewards, x.again.rewards)
            for x in trials
        )
        if not all(_same(x.first.obs[0], x.again.obs[0]) for x in trials):
            yield (
                "reset ignores its seed, so no run can be repeated. Call super().reset(seed=seed), "
                "and draw from self.np_random."
            )
        elif not repeats:
            yield (
                "the same seed and actions give another episode, so no run can be repeated. Draw "
                "all noise from self.np_random, and clear all state in reset."
            )
        if (
            all(_same(x.first.rewards, x.other.rewards) for x in trials)
            if repeats
            else not _actions_matter(self._episodes)
        ):
            steps = sum(len(x.rewards) for x in self._episodes)
            yield (
                f"the actions did not move the reward in {steps:,} steps. Check that step uses "
                "them. If the reward is only rare, reward progress too, or give a `baseline`."
            )
        if length := _time_limit(self._episodes):
            yield (
                f"episodes are terminated at step {length:,}, which looks like a time limit. "
                "Return truncated=True for it. If the task does end then, observe the time."
            )
        if not any(x.ended for x in self._episodes):
            yield (
                f"no episode ended within {self.limit:,} steps. If none ever does, set the option "
                "max_episode_steps. Otherwise, check with more --steps."
            )


def _one_copy(env: Env[Any, Any]) -> Any:
    if isinstance(env.unwrapped, JaxEnv):
        env.unwrapped.num_envs = 1
    return with_fixed_leaves(showing_mask(env))


def _play(env: Any, seed: int, actions_seed: int, limit: int) -> Episode:
    policy = plain_policy(env, mask_in(env), np.random.default_rng([actions_seed, 1]))
    spaces = env.observation_space, env.action_space
    structures = [Structure(*x) for x in zip(spaces, ("observation", "action"), strict=True)]
    rows, terminated, truncated = list[tuple[Any, ...]](), False, False
    adapter: Adapter
    with adapt(env, *spaces) as adapter:
        adapter.reset(seed)
        while len(rows) < limit and not (terminated or truncated):
            if rows:
                adapter.advance()
            given = adapter.observation, policy(adapter.observation)
            flat = [_flat(each.split(x)) for each, x in zip(structures, given, strict=True)]
            _, reward, terminated, truncated, _ = adapter.step(deepcopy(given[1]), 1)
            rows.append((*flat, np.ravel(reward)[0]))
    obs, actions, rewards = map(np.array, zip(*rows, strict=True))
    return Episode(obs, actions, rewards, bool(terminated), bool(terminated or truncated))


def _flat(leaves: Sequence[Any]) -> Array:
    """Of a large leaf, only some entries."""
    arrays = [np.ravel(leaf) for leaf in leaves]
    return np.concatenate([x[:: len(x) // _MOST_ENTRIES + 1].real for x in arrays], dtype=float)


def _same(one: Array, other: Array) -> bool:
    return np.array_equal(one, other, equal_nan=True)


def _actions_matter(episodes: Sequence[Episode]) -> bool:
    """Where nothing repeats: whether the random actions correlate with what follows them."""
    actions = np.concatenate([x.actions for x in episodes])
    inputs = np.hstack([actions, np.square(actions - actions.mean(axis=0))])
    rewards, obs = (
        np.concatenate([x.rewards for x in episodes]),
        np.vstack([x.obs for x in episodes]),
    )
    if len({len(x.rewards) for x in episodes}) > 1:
        return True  # They may decide how long the rewards go on.
    # An action's effect may depend on the state, and show only in the next step's reward.
    state = _standardized(obs[:, :: obs.shape[1] // 8 + 1])
    inputs = _standardized(inputs[:, :: inputs.shape[1] // 16 + 1])
    inputs = np.hstack([inputs, *(inputs * x[:, None] for x in state.T)])
    for effect in (rewards, np.diff(rewards, prepend=0), np.diff(rewards, append=0)):
        products = inputs * (effect - effect.mean())[:, None]
        if (np.abs(products.sum(axis=0)) > _SURE * np.linalg.norm(products, axis=0)).any():
            return True
    return False


def _standardized(x: Array) -> Array:
    return np.asarray((x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300))


def _time_limit(episodes: Sequence[Episode]) -> int | None:
    """The length at which terminations pile up, unless the observation tells the time."""
    lengths = [len(x.rewards) for x in episodes]
    longest = max(lengths)
    full = [x for x in episodes if len(x.rewards) == longest and x.terminated]
    if longest == 1 or len(full) < _FEWEST_ENDS * (1 + lengths.count(longest - 1)):
        return None
    obs = np.array([x.obs for x in full])
    is_clock = (obs == obs[0]).all(axis=(0, 1)) & (obs[0, -1] != obs[0, -2])
    return None if is_clock.any() else longest
