"""The training loop: the calls that a caller's own loop would make, or compiled blocks of them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.vector import VectorEnv

from trimtab.agent.agent import Agent, SolverAgent, core_of
from trimtab.algorithms.table_family import TableAlgorithm
from trimtab.envs.adapters import Adapter, AnyEnv, adapt, open_env
from trimtab.envs.adapters.batches import rows_of
from trimtab.envs.adapters.copies import Copies
from trimtab.envs.adapters.parallel import Environment, open_parallel
from trimtab.envs.adapters.pure import PureAdapter
from trimtab.envs.contract import layers
from trimtab.envs.jax_env import JaxEnv, in_python
from trimtab.errors import ConfigError, ContractError, warn
from trimtab.ranks import Ranks
from trimtab.spaces.spec import Array
from trimtab.team.team import Team

if TYPE_CHECKING:
    from trimtab.runs.block_collector import Collector

# An arbitrary key that keeps the environment's seeds apart from the agent's own random streams.
_ENVIRONMENT_STREAM = 314_159
_NO_COST = 'the agent has a cost_limit, so each step of the environment must give info["cost"].'
_UNSEEN = (
    "episodes are truncated with no final observation, or with one that is the next episode's "
    'first, so {}. A batched simulator must give info["final_obs"]. In a same-step '
    "AsyncVectorEnv, an environment that reuses one array must return a copy from step()."
)


@contextmanager
def open_loop(
    agent: Agent | Team, env: Environment, steps: int, stop: Callable[[], bool], *, done: int = 0
) -> Iterator["Loop"]:
    """A loop that ends at `steps` transitions, of which `done` are behind it. Collective."""
    if isinstance(agent, SolverAgent) and agent.comm is not None:
        raise ConfigError(
            "with both `comm` and `solver_comm`, call act, observe and update yourself."
        )
    ranks = Ranks(agent.comm)
    with ExitStack() as stack:
        with ranks.together():
            adapter, step = _connect(agent, env, ranks, stack)
        yield Loop(
            agent, adapter, step, _collector(agent, adapter, ranks), ranks, steps, stop, done
        )


def _connect(
    agent: Agent | Team, env: Any, ranks: Ranks, stack: ExitStack
) -> tuple[Adapter | Copies, Callable[[int], int]]:
    """The environment's adapter, and a function that takes a step in so many of its streams."""
    if isinstance(agent, Team):
        envs = stack.enter_context(open_parallel(env))
        each = agent.observation_spaces, agent.action_spaces
        copies = Copies(envs, *each, agent.state_space, agent.mask)
        return copies, partial(_step_team, agent, copies)
    opened = stack.enter_context(open_env(env))
    _take_goal_reward(agent, opened)
    spaces = agent.observation_space, agent.action_space
    pure = _compiles(agent) and _is_quicker_in_jax(agent, opened, ranks)
    device = agent.config.get("device")
    adapter = stack.enter_context(adapt(opened, *spaces, mask=agent.mask, pure=pure, device=device))
    if agent.config.get("shared") and adapter.width > 1:
        raise ConfigError(
            "each copy of a vector environment has its own value of every leaf, so none can be "
            "shared. Call act and observe yourself, or leave `shared` out.",
            ("shared",),
        )
    return adapter, partial(_step_agent, agent, adapter, agent.config.get("cost_limit") is not None)


def _take_goal_reward(agent: Agent, env: Any) -> None:
    """From the outermost layer that has one, of the first copy. The caller's own stays."""
    hindsight = None if isinstance(agent, SolverAgent) else core_of(agent).trainer.hindsight
    if hindsight is None or hindsight.rule is not None:
        return
    if found := [layer for layer in layers(env, 0) if hasattr(layer, "compute_reward")]:
        terminated = getattr(found[0], "compute_terminated", None)
        agent.set_goal_reward(found[0].compute_reward, terminated)


def _compiles(agent: Agent) -> bool:
    """Whether all that it does to choose and store a step can be done for a block."""
    calls = [getattr(call, "__func__", None) for call in (agent.act, agent.observe)]
    if calls != [Agent.act, Agent.observe]:
        return False
    tabular = isinstance(agent.algorithm, TableAlgorithm)
    on_the_host = any(map(agent.config.get, ("shared", "baseline", "max_change", "cost_limit")))
    return not (tabular or on_the_host)


def _is_quicker_in_jax(agent: Agent, env: AnyEnv, ranks: Ranks) -> bool:
    """For single steps of one copy, a built-in environment is quickest in plain Python."""
    from trimtab.runs.block_collector import gains_from_blocks

    no_plain_form = isinstance(in_python(env).unwrapped, JaxEnv | VectorEnv)
    return no_plain_form or gains_from_blocks(agent.algorithm, ranks.size)


def _collector(agent: Agent | Team, adapter: Adapter | Copies, ranks: Ranks) -> "Collector | None":
    """What takes blocks of steps, if every rank can."""
    if not (isinstance(agent, Agent) and isinstance(adapter, PureAdapter) and _compiles(agent)):
        ranks.each(0)
        return None
    from trimtab.runs.block_collector import Collector

    widths = ranks.each(adapter.width)
    return Collector(agent, adapter, sum(widths)) if all(widths) else None


def _step_agent(agent: Agent, adapter: Adapter, with_costs: bool, count: int) -> int:
    """Returns how many of the `count` steps were stored."""
    if adapter.live:
        action = agent.act(adapter.observation, ids=adapter.ids)
        outcome = adapter.step(action, count)
        if adapter.unseen is not None and adapter.unseen.size:
            agent.abandon(adapter.unseen)
            outcome = rows_of(outcome, np.delete(np.arange(count), adapter.unseen))
            count -= adapter.unseen.size
        observation, reward, terminated, truncated, ids = outcome
        more = {"cost": _costs(adapter, ids, reward)} if with_costs else {}
        agent.observe(observation, reward, terminated, truncated, ids=ids, **more)
    else:
        adapter.step(None, 0)
    adapter.advance()
    return count


def _costs(adapter: Adapter, ids: Array | None, reward: Any) -> Array:
    if (costs := adapter.costs()) is None:
        raise ContractError(_NO_COST)
    return (costs if ids is None else costs[ids]).reshape(np.shape(reward))


def _step_team(team: Team, copies: Copies, count: int) -> int:
    obs, live, state = copies.batch(count)
    (obs, live, state), *outcome = copies.step(team.act(obs, state=state, live=live), count)
    team.observe(obs, *outcome, state=state, live=live)
    copies.advance()
    return count


class Loop:
    """Its calls are collective. All that lasts between them is in the agent and the adapter."""

    def __init__(
        self,
        agent: Agent | Team,
        adapter: Adapter | Copies,
        step: Callable[[int], int],
        collector: "Collector | None",
        ranks: Ranks,
        steps: int,
        stop: Callable[[], bool],
        done: int,
    ) -> None:
        self.adapter, self.ranks, self.steps, self.done = adapter, ranks, steps, done
        self.stopped = False
        """Whether `stop()` was true, on any rank, when `collect` last returned."""
        self._agent, self._step, self._collector, self._stop = agent, step, collector, stop
        self._updates_itself = ranks.comm is None and agent.config.get("auto_update") is not False
        self._warned = self._stalled = False

    def reset(self, seed: int | None = None) -> None:
        """Start an episode in every stream. Abandoning the agent's own is up to the caller."""
        agent, ranks = self._agent, self.ranks
        widths = ranks.each(self.adapter.width)
        if seed is None:
            # A second run must not replay the first one's episodes.
            seeds = np.random.default_rng([agent.seed, _ENVIRONMENT_STREAM, agent.steps])
            seed = ranks.from_root(int(seeds.integers(2**30)))
        # Calls without ids are the agent's fastest, but they cannot leave streams out.
        ragged = any(ranks.each(self.adapter.ragged))
        named = ragged or (self.steps - self.done) % sum(widths) != 0
        with ranks.together():
            self.adapter.reset(seed + sum(widths[: ranks.rank]), named=named)

    def collect(self, target: int) -> None:
        """Go on until `done` reaches `target` or `steps`, or `stop()` is true after a step."""
        self.stopped = False
        target = min(target, self.steps)
        if self._collector is not None:
            self._collect_blocks(self._collector, target)
        if self.ranks.size == 1:
            self._collect(target)
        else:
            self._collect_together(target)

    def _collect_blocks(self, collector: "Collector", target: int) -> None:
        """Every rank takes blocks of the same length. The run's very last step may be cut short."""
        ranks, width = self.ranks, self.adapter.width
        widths = ranks.each(width)
        streams, earlier = sum(widths), sum(widths[: ranks.rank])
        while self.done < target and not self.stopped and collector.wanted:
            steps = min(*ranks.each(collector.ready()), -(-(target - self.done) // streams))
            taken = min(steps * streams, self.steps - self.done)
            last = min(taken - (steps - 1) * streams - earlier, width)
            with ranks.together():
                if last > 0:
                    collector.collect(steps, last)
                elif steps > 1:
                    collector.collect(steps - 1, width)
            self.done += taken
            self._agent.update()
            self.stopped = any(ranks.each(self._stop()))

    def _collect(self, target: int) -> None:
        while self.done < target and not self.stopped:
            left, live = self.steps - self.done, self.adapter.live
            self.done += self._take(min(live, left))
            if left < live:
                self._restart_if_short()
            if not self._updates_itself:
                self._agent.update()
            self.stopped = self._stop()

    def _collect_together(self, target: int) -> None:
        """Ranks keep in step: each learns how many streams the others have, and how they fared."""
        adapter, ranks = self.adapter, self.ranks
        live, *_ = self._exchange(0, failed=False)
        while self.done < target and not self.stopped:
            left = self.steps - self.done
            count = min(adapter.live, max(left - int(live[: ranks.rank].sum()), 0))
            stored, failure, spent = 0, None, left < live.sum()
            try:
                if count or not adapter.live:
                    stored = self._take(count)
            except Exception as error:
                failure = error
            failed = failure is not None
            live, stored, any_failed, self.stopped = self._exchange(stored, failed=failed)
            self.done += stored
            if any_failed:
                with ranks.together():
                    if failure is not None:
                        raise failure
            if spent:
                self._restart_if_short()
            self._agent.update()

    def _take(self, count: int) -> int:
        """Step `count` streams. A step whose outcome was not seen is not stored, nor counted."""
        stored = self._step(count)
        if stored < count:
            if self._stalled and not stored:
                raise ContractError(_UNSEEN.format("those of one step leave nothing to store"))
            if not self._warned:
                warn(_UNSEEN.format("each is cut off before its last step"))
            self._warned = True
        self._stalled = count > 0 and not stored
        return stored

    def _restart_if_short(self) -> None:
        """After the call that was to be the last, which has spent the episodes."""
        if self.done < self.steps:
            with self.ranks.together():
                self._agent.abandon()
            self.reset()

    def _exchange(self, stored: int, *, failed: bool) -> tuple[Array, int, bool, bool]:
        """Each rank's live streams, the steps that all stored, and whether any failed or stops."""
        news = np.zeros(self.ranks.size + 3, np.int64)
        news[[self.ranks.rank, -3, -2, -1]] = self.adapter.live, stored, failed, self._stop()
        news = self.ranks.sum(news)
        return news[:-3], int(news[-3]), bool(news[-2]), bool(news[-1])
