"""Finds what will hinder learning in an environment, from episodes of random actions.

Each seed is played twice, with different actions: what stays the same is beyond the agent's reach.
A second instance of the environment repeats some of those episodes: what differs escapes the seed.
Steps may be costly, so the same episodes serve the audit and the random baseline too.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env

from trimtab.data.recording import Recording
from trimtab.data.store import Store
from trimtab.envs.adapters.masks import observed_mask, showing_mask
from trimtab.envs.adapters.single import SingleAdapter
from trimtab.envs.adapters.stand_ins import with_fixed_leaves
from trimtab.envs.statistics import open_return, recorded_return
from trimtab.jobs.baselines import NOTHING, RANDOM, baselines_text, failure_text, plain_policy
from trimtab.jobs.collecting import at_step, one_copy
from trimtab.learning.sizing import counted
from trimtab.runs.arguments import whole_number
from trimtab.spaces.spec import Array
from trimtab.spaces.structure import Structure

_FEWEST_EPISODES, _FEWEST_ENDS, _MOST_BASELINE_EPISODES = 4, 3, 20
_MOST_ENTRIES = 4096
_SURE = 4.0
"""In standard errors."""


class Episode(NamedTuple):
    """It has a row of `obs`, and one of `actions`, for each step.

    It `is_whole` unless the steps ran out before it could end or reach the limit.
    """

    obs: Array
    actions: Array
    rewards: Array
    total: float
    terminated: bool
    ended: bool
    is_whole: bool


class Diagnosis:
    """It plays `steps` random steps into `store`.

    Repeating them takes at most a quarter as many more, and so does doing nothing.
    """

    def __init__(self, env_id: str, options: Mapping[str, Any], steps: Any) -> None:
        steps = whole_number("steps", steps, least=1)
        self._limit = limit = max(steps // _FEWEST_EPISODES, 1)
        self._by_seed: list[list[Episode]] = []
        self._repeats: list[tuple[Episode, Episode]] = []
        with one_copy(env_id, options) as one, one_copy(env_id, options) as two:
            player, repeater = _Player(one, steps, limit), _Player(two, limit, limit)
            for seed in count():
                draws = 2 * seed, 2 * seed + 1
                if not (played := [player.play(seed, draw) for draw in draws if player.left]):
                    break
                self._by_seed.append([x for x in played if x.is_whole])
                # The later one, since only that shows state which outlives a reset.
                if repeater.left and len(played) == len(draws):
                    self._repeats.append((played[-1], repeater.play(seed, draws[-1])))
            self.baselines = self._baselines(_Player(two, limit, limit))
        self.store = Store(player.recording.ring)
        self._episodes = [x for played in self._by_seed for x in played]

    def _baselines(self, idler: "_Player") -> str:
        """Both on the same seeds. A simulation may not survive doing nothing."""
        random = [played[0].total for played in self._by_seed[:_MOST_BASELINE_EPISODES] if played]
        nothing: float | str
        try:
            idle = [idler.play(seed, None) for seed in range(len(random)) if idler.left]
            totals = [x.total for x in idle if x.is_whole]
            random, nothing = random[: len(totals)], float(np.mean(totals))
        except Exception as error:
            nothing = failure_text(error)
        text = baselines_text({RANDOM: float(np.mean(random)), NOTHING: nothing})
        return f"{text}, over {counted(len(random), 'episode')} of up to {self._limit:,} steps"

    def findings(self) -> Iterator[str]:
        repeats = all(_is_repeated(x, again) for x, again in self._repeats)
        if not all(np.array_equal(x.obs[0], again.obs[0]) for x, again in self._repeats):
            yield (
                "reset ignores its seed, so no run can be repeated. Call super().reset(seed=seed), "
                "and draw from self.np_random."
            )
        elif not repeats:
            yield (
                "the same seed and actions give another episode, so no run can be repeated. Draw "
                "all noise from self.np_random, and clear all state in reset."
            )
        pairs = [played for played in self._by_seed if len(played) == 2]
        if repeats:
            moved = any(not np.array_equal(one.rewards, other.rewards) for one, other in pairs)
        else:
            moved = _actions_matter(self._episodes)
        if pairs and not moved:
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
                f"no episode ended within {self._limit:,} steps. If none ever does, set the option "
                "max_episode_steps. Otherwise, check with more --steps."
            )


class _Player:
    """Records episodes of up to `limit` steps, for as long as any steps are `left`."""

    def __init__(self, env: Env[Any, Any], steps: int, limit: int) -> None:
        self._env = env = with_fixed_leaves(showing_mask(env))
        self._adapter, self._limit = SingleAdapter(env), limit
        self._steps = self.left = steps
        # Every step may end an episode. Rows that are never written take no memory.
        self.recording = Recording(env.observation_space, env.action_space, 2 * steps)
        self._observations = Structure(env.observation_space, "observation")
        self._actions = Structure(env.action_space, "action")

    def play(self, seed: int, draw: int | None) -> Episode:
        """`draw` seeds the random actions. Without it, it does nothing."""
        env, adapter = self._env, self._adapter
        rng = None if draw is None else np.random.default_rng([draw, 1])
        policy = plain_policy(env, observed_mask(env), rng)
        rows, terminated, truncated = list[tuple[Any, ...]](), False, False
        adapter.reset(seed)
        while self.left and len(rows) < self._limit and not (terminated or truncated):
            with at_step(self._steps - self.left):
                if rows:
                    adapter.advance()
                else:
                    self.recording.start(adapter.observation)
                action = policy(adapter.observation)
                obs = _flat(self._observations.split(adapter.observation))
                # An environment may change the action that it is given.
                next_obs, reward, terminated, truncated, _ = adapter.step(deepcopy(action), 1)
                self.recording.add(action, reward, terminated, truncated, next_obs)
            rows.append((obs, _flat(self._actions.split(action)), float(np.ravel(reward)[0])))
            self.left -= 1
        obs, actions, rewards = map(np.array, zip(*rows, strict=True))
        total = recorded_return(adapter.info, open_return(env, rewards.sum(), 0), len(rows))
        ended = bool(terminated or truncated)
        is_whole = ended or len(rows) == self._limit
        return Episode(obs, actions, rewards, total, bool(terminated), ended, is_whole)


def _flat(leaves: Sequence[Any]) -> Array:
    """Of a large leaf, only some entries."""
    arrays = [np.ravel(leaf) for leaf in leaves]
    return np.concatenate([x[:: len(x) // _MOST_ENTRIES + 1].real for x in arrays], dtype=float)


def _is_repeated(one: Episode, other: Episode) -> bool:
    """If the steps ran out in either, as far as both go."""
    end = None if one.is_whole and other.is_whole else min(len(one.rewards), len(other.rewards))
    pairs = (one.obs, other.obs), (one.rewards, other.rewards)
    return all(np.array_equal(ours[:end], theirs[:end]) for ours, theirs in pairs)


def _actions_matter(episodes: Sequence[Episode]) -> bool:
    """Where nothing repeats: whether the random actions correlate with what follows them."""
    if len({len(x.rewards) for x in episodes}) > 1:
        return True  # They may decide how long the rewards go on.
    obs = np.concatenate([x.obs for x in episodes])
    actions = np.concatenate([x.actions for x in episodes])
    rewards = np.concatenate([x.rewards for x in episodes])
    inputs = np.hstack([actions, np.square(actions - actions.mean(axis=0))])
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
