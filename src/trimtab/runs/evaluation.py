"""Measure a policy's return, apart from training."""

import math
import secrets
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from gymnasium.wrappers import TimeLimit
from numpy.typing import NDArray

from trimtab.agent.agent import Agent
from trimtab.agent.policy import Policy, quiet_copy
from trimtab.envs.adapters import Adapter, AnyEnv, adapt, open_env, spaces_of
from trimtab.envs.adapters.batched import as_vector
from trimtab.envs.adapters.copies import Copies, about
from trimtab.envs.adapters.parallel import Environment, open_parallel
from trimtab.envs.adapters.single import SingleAdapter
from trimtab.envs.contract import layers
from trimtab.envs.controllers import Controllers, is_controller
from trimtab.envs.statistics import frozen_statistics
from trimtab.errors import ConfigError, ContractError, warn
from trimtab.learning.sizing import counted
from trimtab.runs.arguments import whole_number
from trimtab.runs.progress import return_text
from trimtab.spaces.plain import PlainReader, flag_check, reward_check
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import Shape
from trimtab.streams.call_checker import CallChecker
from trimtab.team.team import Team

# A greedy policy can walk into a wall for ever.
_STEPS_WITHOUT_A_LIMIT = 10_000
_Played = tuple[float, int, bool, float]
"""An episode's return, its length, whether it was cut off, and its cost."""


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The return and length of each episode, and whether `max_steps` cut it off.

    A team's return is the sum over its agents, whose own are in `agent_returns`. `costs` has each
    episode's sum of `info["cost"]`, or is None unless every step gave one.
    """

    returns: NDArray[np.float64]
    lengths: NDArray[np.int64]
    cut_off: NDArray[np.bool_]
    agent_returns: dict[Any, NDArray[np.float64]] = field(default_factory=dict)
    costs: NDArray[np.float64] | None = None

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The standard deviation between episodes."""
        return float(self.returns.std())

    def __str__(self) -> str:
        cut = f", {self.cut_off.sum():,} cut off" if self.cut_off.any() else ""
        cost = "" if self.costs is None else f", cost {return_text(self.costs.mean())}"
        return (
            f"return {return_text(self.mean)} ± {return_text(self.std)} "
            f"over {counted(len(self.returns), 'episode')}{cut}{cost}"
        )

    def __repr__(self) -> str:
        return f"<Evaluation: {self}>"


class Predicts(Protocol):
    def predict(self, observation: Any, *, deterministic: bool) -> tuple[Any, Any]: ...


def evaluate(
    agent_or_policy: Agent | Policy | Team | Callable[[Any], Any] | Predicts,
    env: Environment,
    episodes: int = 10,
    *,
    seed: int | None = 0,
    sample: bool = False,
    max_steps: int | None = None,
) -> Evaluation:
    """Play `episodes` episodes without exploring or learning. It works on a frozen copy.

    What training would refuse from the environment is refused here too.

    Args:
        agent_or_policy: What to evaluate. It may also be a controller of your own: a function from
            one observation to an action, or an object with Stable-Baselines3's `predict`. One
            with state needs a `reset` method, which is called before each episode.
        env: A Gymnasium environment, a vector environment, or an id. For a team, a PettingZoo one.
        episodes: How many. A vector environment plays them in rounds of one per stream, so short
            episodes count no more often than long ones.
        seed: Seeds the environment and the sampled actions. With None, a fresh one is drawn.
        sample: Draw actions from the policy instead of taking the best.
        max_steps: Where an episode is cut off. By default that is left to the environment's time
            limit; if it declares none, episodes are cut at 10,000 steps, with a warning.
    """
    if not (isinstance(agent_or_policy, Policy | Team) or is_controller(agent_or_policy)):
        raise ConfigError(
            "expected an Agent or a Policy to evaluate, a Team, or a controller that is a function "
            f"or has a `predict` method; got {agent_or_policy!r}."
        )
    episodes = whole_number("episodes", episodes, least=1)
    seed = secrets.randbits(30) if seed is None else whole_number("seed", seed, least=0)
    limit = None if max_steps is None else whole_number("max_steps", max_steps, least=1)
    if not isinstance(sample, bool | np.bool_):
        raise ConfigError(f"expected True or False, got {sample!r}.", ("sample",))
    if isinstance(agent_or_policy, Team):
        limit = limit or _STEPS_WITHOUT_A_LIMIT
        result = _play_team(agent_or_policy, env, episodes, seed, sample, limit)
    else:
        result = _play(agent_or_policy, env, episodes, seed, sample, limit)
    if max_steps is None and result.cut_off.any():
        warn(
            f"{result.cut_off.sum()} of {episodes} episodes were cut off at "
            f"{_STEPS_WITHOUT_A_LIMIT:,} steps, because the environment has no time limit. Set "
            "the evaluation's max_steps to choose another."
        )
    return result


def _play_team(
    team: Team, env: Any, episodes: int, seed: int, sample: bool, limit: int
) -> Evaluation:
    """Each actor plays alone, as it would once deployed, in the first copy of the environment."""
    policies = {agent: quiet_copy(team.policy(agent)) for agent in team.policies}
    checks = {agent: _outcome_check(policy._checker, (1,)) for agent, policy in policies.items()}
    seeds = np.random.default_rng(seed)
    earned, lengths, cut_off = [], [], []
    with open_parallel(env) as envs:
        game = Copies(envs[:1], team.observation_spaces, team.action_spaces, None, team.mask)
        for episode in range(episodes):
            game.reset(None if episode else seed)
            for policy in policies.values():
                policy.reset()
            length = 0
            while not game.over(0) and length < limit:
                actions = {
                    agent: policies[agent].act(own, sample=sample, seed=int(seeds.integers(2**31)))
                    for agent, own in game.batch(1).obs.items()
                }
                after, *outcome = game.step(actions, 1)
                for agent in actions:
                    with about(agent):
                        checks[agent](after.obs[agent], *(own[agent] for own in outcome))
                length += 1
            earned.append(game.returns[0])
            lengths.append(length)
            cut_off.append(not game.over(0))
    each = {agent: np.array([own[agent] for own in earned]) for agent in policies}
    total = np.sum(list(each.values()), axis=0)
    return Evaluation(total, np.array(lengths), np.array(cut_off), each)


def _play(
    player: Any, env: Any, episodes: int, seed: int, sample: bool, limit: int | None
) -> Evaluation:
    played: list[_Played] = []
    with open_env(env) as opened, ExitStack() as stack:
        policy: Policy | Controllers
        if isinstance(player, Agent | Policy):
            policy = quiet_copy(player.policy() if isinstance(player, Agent) else player)
            config, spaces = policy.config, (policy.observation_space, policy.action_space)
            optional, device = tuple(config.get("critic_only") or ()), config.get("device")
            fitted = adapt(opened, *spaces, mask=policy.mask, optional=optional, device=device)
            adapter, checker = stack.enter_context(fitted), policy._checker
        else:
            spaces = spaces_of(as_vector(opened))
            adapter = stack.enter_context(adapt(opened, *spaces))
            checker = CallChecker(Problem(*spaces), normalized=True)
            width = None if isinstance(adapter, SingleAdapter) else adapter.width
            policy = Controllers(player, spaces[1], width)
        stack.enter_context(frozen_statistics(opened))
        if limit is None and not _has_time_limit(opened):
            limit = _STEPS_WITHOUT_A_LIMIT
        leading = () if isinstance(adapter, SingleAdapter) else (adapter.width,)
        check = _outcome_check(checker, leading)
        while (left := episodes - len(played)) > 0:
            count = min(left, adapter.width)
            played += _round(policy, adapter, check, count, None if played else seed, sample, limit)
    returns, lengths, cut_off, costs = map(np.array, zip(*played, strict=True))
    return Evaluation(returns, lengths, cut_off, costs=None if np.isnan(costs).any() else costs)


def _outcome_check(checker: CallChecker, leading: Shape) -> Callable[..., None]:
    """Training's checks, except that the leaves which only a critic sees may be absent."""
    checker = copy(checker)
    checker.observations = checker.for_actor
    plain = PlainReader(checker.problem, checker.observations, leading).read
    plain_reward, plain_flag = reward_check(leading, checker.reward_limit), flag_check(leading)

    def check(obs: Any, reward: Any, terminated: Any, truncated: Any) -> None:
        if None in (
            plain(obs),
            plain_reward(reward),
            plain_flag(terminated),
            plain_flag(truncated),
        ):
            checker.outcome(obs, reward, terminated, truncated, stored=True)

    return check


def _round(
    policy: Policy | Controllers,
    adapter: Adapter,
    check: Callable[..., None],
    count: int,
    seed: int | None,
    sample: bool,
    limit: int | None,
) -> list[_Played]:
    """The first episode after a reset, of each of the first `count` streams."""
    policy.reset()
    adapter.reset(seed)
    ended: dict[int, _Played] = {}
    length, costs = 0, np.zeros(adapter.width)
    while len(ended) < count and length != limit:
        action = policy.act(adapter.observation, ids=adapter.ids, sample=sample, seed=seed)
        seed = None
        obs, reward, terminated, truncated, _ = adapter.step(action, adapter.live)
        check(obs, reward, terminated, truncated)
        if adapter.live and not math.isnan(costs[0]):
            costs += _costs(adapter)
        adapter.advance()
        length += 1
        while adapter.finished:
            stream, total, _ = adapter.finished.pop()
            if stream < count:
                ended.setdefault(stream, (total, length, False, costs[stream]))
    cut = ((adapter.return_so_far(i), length, True, costs[i]) for i in range(count))
    return [ended.get(stream, cut_off) for stream, cut_off in enumerate(cut)]


def _costs(adapter: Adapter) -> Any:
    """NaN if there are none. Only training insists, since the key may mean something else."""
    try:
        costs = adapter.costs()
    except ContractError:
        costs = None
    return math.nan if costs is None else costs


def _has_time_limit(env: AnyEnv) -> bool:
    return any(
        isinstance(layer, TimeLimit)
        or vars(layer).get("max_episode_steps")  # A JaxEnv keeps its own.
        or getattr(layer.spec, "max_episode_steps", None)
        for layer in layers(env, 0)
    )
