"""Steps copies of a parallel environment together, in the form that a team takes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from trimtab.envs.adapters.base import driver_of, take_over
from trimtab.envs.adapters.batches import rows_of
from trimtab.envs.adapters.making import check_spaces
from trimtab.envs.adapters.masks import (
    MASK_KEY,
    OBSERVATION_KEY,
    MaskReader,
    masked_space,
    needs_mask,
)
from trimtab.envs.adapters.parallel import mask_in, reset_game, state_space_of, step_game
from trimtab.errors import ConfigError, ContractError, warn
from trimtab.spaces.arguments import flatten_flag, read_flag, read_reward
from trimtab.spaces.spec import Array, Spec

ByAgent = dict[Any, Any]


class Batch(NamedTuple):
    """Each agent's observation in each copy, None where it is not `live`; and each copy's state."""

    obs: ByAgent
    live: dict[Any, Array]
    state: list[Any] | None


def _each(given: ByAgent, agents: Sequence[Any], read: Callable[[Any], Any]) -> ByAgent:
    """The agents' values, read before an array of one type can hide what they were."""
    values = {}
    for agent in filter(given.__contains__, agents):
        with about(agent):
            values[agent] = read(given[agent])
    return values


def _one_flag(value: Any, name: str) -> bool:
    return bool(flatten_flag(read_flag(value, name), (), name)[0])


@contextmanager
def about(agent: Any) -> Iterator[None]:
    try:
        yield
    except ContractError as error:
        raise ContractError(f"agent {agent!r}: {error}") from None


class Copies:
    """As with an `Adapter`, `step` gives an outcome, and `advance` then starts new episodes.

    Attributes:
        finished: The copy, return and length of each episode that ended. The caller clears it.
            The return is the sum over all agents.
        returns: What each agent has earned in each copy's open episode.
    """

    ragged = False

    def __init__(
        self,
        envs: Sequence[Any],
        observation_spaces: Mapping[Any, Space[Any]],
        action_spaces: Mapping[Any, Space[Any]],
        state_space: Space[Any] | None,
        mask: str | Mapping[str, str] | None,
    ) -> None:
        self._envs, self._with_state = envs, state_space is not None
        self._agents = list(observation_spaces)
        self.width = self.live = len(envs)
        self.finished: list[tuple[int, float, int]] = []
        self._masks: dict[Any, MaskReader] = {}
        self._unmasked: list[Any] = []
        for env in envs:
            if unknown := [agent for agent in env.possible_agents if agent not in action_spaces]:
                raise ConfigError(
                    f"the environment does not fit the team, which has no agent {unknown[0]!r}."
                )
            for agent in env.possible_agents:
                ours = observation_spaces[agent], action_spaces[agent]
                observed, acted = env.observation_space(agent), env.action_space(agent)
                path = mask.get(str(agent)) if isinstance(mask, Mapping) else mask
                if path is None:
                    self._unmasked.append(agent)
                if needs_mask(observed, ours[0], path):
                    observed, self._masks[agent] = masked_space(observed, acted), MaskReader(acted)
                if reason := check_spaces(*ours, observed, acted):
                    raise ConfigError(f"the environment does not fit agent {agent!r}. {reason}.")
            if state_space is not None:
                theirs = Spec(state_space_of(env), "state")
                if reason := Spec(state_space, "state").mismatch(theirs):
                    raise ConfigError(f"the environment does not fit the team. {reason}.")

    @property
    def interrupted(self) -> bool:
        """Whether somebody else has reset an environment since this did."""
        return any(driver_of(env) is not self for env in self._envs)

    def reset(self, seed: int | None, *, named: bool = False) -> None:
        self._seen: list[ByAgent] = [{}] * self.width
        self._states: list[Any] = [None] * self.width
        self.returns: list[dict[Any, float]] = [{}] * self.width
        self._lengths = [0] * self.width
        for copy, env in enumerate(self._envs):
            take_over(env, self)
            self._start(copy, None if seed is None else seed + copy)

    def _start(self, copy: int, seed: int | None) -> None:
        env = self._envs[copy]
        obs, infos = reset_game(env, seed)
        # The dicts may hold keys that are no agent's.
        self._seen[copy] = {a: self._observed(a, obs, infos) for a in env.agents}
        self._states[copy] = env.state() if self._with_state else None
        self.returns[copy], self._lengths[copy] = dict.fromkeys(self._agents, 0.0), 0

    def _observed(self, agent: Any, obs: ByAgent, infos: ByAgent) -> Any:
        value, mask = obs.get(agent), mask_in(infos, agent)
        if mask is not None and agent in self._unmasked:
            self._unmasked.clear()
            warn(
                f"the info of agent {agent!r} has an action mask, and the team was built without "
                f'one. To use it, build the team with mask="{MASK_KEY}".'
            )
        if value is None or agent not in self._masks:
            return value
        with about(agent):
            return {OBSERVATION_KEY: value, MASK_KEY: self._masks[agent].read(mask)}

    def batch(self, count: int) -> Batch:
        """What the agents of the first `count` copies are to act on."""
        return self._batch(self._seen[:count])

    def _batch(self, seen: list[ByAgent]) -> Batch:
        seen = seen + [{}] * (self.width - len(seen))
        agents = [agent for agent in self._agents if any(agent in own for own in seen)]
        return Batch(
            {agent: [own.get(agent) for own in seen] for agent in agents},
            {agent: np.array([agent in own for own in seen]) for agent in agents},
            list(self._states) if self._with_state else None,
        )

    def step(self, actions: ByAgent, count: int) -> tuple[Batch, ByAgent, ByAgent, ByAgent]:
        """Step the first `count` copies. Gives the successors, rewards and two kinds of ending."""
        reward, terminated, truncated = (
            {agent: np.zeros(self.width, dtype) for agent in self._agents}
            for dtype in (float, bool, bool)
        )
        successors = []
        for copy, env in enumerate(self._envs[:count]):
            acted = self._seen[copy]
            chosen = {agent: rows_of(actions[agent], copy) for agent in acted}
            obs, rewards, ends, cuts, infos = step_game(env, chosen)
            rewards = _each(rewards, self._agents, lambda value: read_reward(value, ())[0])
            ends = _each(ends, self._agents, lambda value: _one_flag(value, "terminated"))
            cuts = _each(cuts, self._agents, lambda value: _one_flag(value, "truncated"))
            # An agent that finishes on the step that it joins has nothing to learn or to show.
            going = [a for a in env.agents if not (ends.get(a) or cuts.get(a))]
            seen = {a: self._observed(a, obs, infos) for a in (*acted, *going)}
            for agent in self._agents:
                reward[agent][copy] = rewards.get(agent, 0.0)
                self.returns[copy][agent] += reward[agent][copy]
            for agent in acted.keys() - going:
                truncated[agent][copy] = cut = bool(cuts.get(agent))
                terminated[agent][copy] = bool(ends.get(agent)) or not cut
            if self._with_state and not all(terminated[agent][copy] for agent in seen):
                self._states[copy] = env.state()
            self._seen[copy] = {agent: seen[agent] for agent in going}
            self._lengths[copy] += 1
            successors.append(seen)
        return self._batch(successors), reward, terminated, truncated

    def over(self, copy: int) -> bool:
        return not self._seen[copy]

    def advance(self) -> None:
        for copy in filter(self.over, range(self.width)):
            self.finished.append((copy, sum(self.returns[copy].values()), self._lengths[copy]))
            self._start(copy, None)
