"""The training loop. It drives an agent through the same calls as a caller's own loop would."""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from functools import partial
from time import perf_counter
from typing import Any, cast

import numpy as np

from trimtab.agent.agent import Agent
from trimtab.agent.ranks import Ranks
from trimtab.envs.adapters import Adapter, adapt, open_env
from trimtab.envs.adapters.copies import Copies
from trimtab.envs.adapters.parallel import Environment, open_parallel
from trimtab.errors import ConfigError
from trimtab.runs.arguments import whole_number
from trimtab.runs.progress import Report, Reporter
from trimtab.spaces.spec import Array
from trimtab.team.team import Team

_DEFAULT_REPORTS = 100
# An arbitrary key that keeps the environment's seeds apart from the agent's own random streams.
_ENVIRONMENT_STREAM = 314_159


def run(
    agent: Agent | Team,
    env: Environment,
    steps: int,
    *,
    every: int | None = None,
    seed: int | None = None,
) -> Generator[Report, None, None]:
    """Train for exactly `steps` more transitions, and yield reports on the way.

    The run starts by resetting the environment. It abandons the agent's open episodes then, and
    again when it ends or is closed. If the agent has a `comm`, every rank must call this and take
    the same reports, and `steps` counts over all of them.

    Args:
        agent: The agent or team to train.
        env: A Gymnasium environment, a vector environment, or an id. One that is made from an id
            is closed at the end. A team takes a PettingZoo one, a list of copies, or an id.
        steps: Transitions over all streams. Where a vector environment's last call gives more than
            are left, the surplus is dropped. A team counts steps of its environment's copies.
        every: Transitions between reports; by default a hundredth of `steps`. The last step
            always gives one.
        seed: Seeds the environment. By default it follows from the agent's seed and step count.
    """
    return run_until(lambda: False, agent, env, steps, every=every, seed=seed)


def train(
    agent: Agent | Team,
    env: Environment,
    steps: int,
    *,
    every: int | None = None,
    seed: int | None = None,
) -> list[Report]:
    """Train for exactly `steps` more transitions, and return the reports that `run` would yield."""
    return list(run(agent, env, steps, every=every, seed=seed))


def run_until(
    stop: Callable[[], bool],
    agent: Agent | Team,
    env: Environment,
    steps: int,
    *,
    every: int | None = None,
    seed: int | None = None,
) -> Generator[Report, None, None]:
    """`run`, ended with a last report once `stop()` is true between two steps, on any rank."""
    if not isinstance(agent, Agent | Team):
        raise ConfigError(f"expected an Agent or a Team to train, got {agent!r}.")
    steps = whole_number("steps", steps, least=0)
    every = (
        -(-steps // _DEFAULT_REPORTS) if every is None else whole_number("every", every, least=1)
    )
    seed = None if seed is None else whole_number("seed", seed, least=0)

    def reports() -> Generator[Report | None, None, None]:
        ranks = Ranks(agent.comm if isinstance(agent, Agent) else None)
        with ExitStack() as stack:
            with ranks.together():
                adapter, step = _connect(agent, env, stack)
            yield None
            if steps:
                yield from _Loop(agent, adapter, step, ranks, steps, stop).reports(every, seed)

    # Run up to the first yield, so that a mistake is raised by this call, and so that an
    # environment is closed even if no report is ever asked for.
    started = reports()
    next(started)
    return cast("Generator[Report, None, None]", started)


def _connect(
    agent: Agent | Team, env: Any, stack: ExitStack
) -> tuple[Adapter | Copies, Callable[[int], None]]:
    """The environment's adapter, and a function that takes a step in so many of its streams."""
    if isinstance(agent, Team):
        envs = stack.enter_context(open_parallel(env))
        each = agent.observation_spaces, agent.action_spaces
        copies = Copies(envs, *each, agent.state_space, agent.mask)
        return copies, partial(_step_team, agent, copies)
    opened = stack.enter_context(open_env(env))
    spaces = agent.observation_space, agent.action_space
    adapter = stack.enter_context(adapt(opened, *spaces, mask=agent.mask))
    return adapter, partial(_step_agent, agent, adapter)


def _step_agent(agent: Agent, adapter: Adapter, count: int) -> None:
    if adapter.live:
        action = agent.act(adapter.observation, ids=adapter.ids)
        observation, reward, terminated, truncated, ids = adapter.step(action, count)
        agent.observe(observation, reward, terminated, truncated, ids=ids)
    else:
        adapter.step(None, 0)
    adapter.advance()


def _step_team(team: Team, copies: Copies, count: int) -> None:
    obs, live, state = copies.batch(count)
    (obs, live, state), *outcome = copies.step(team.act(obs, state=state, live=live), count)
    team.observe(obs, *outcome, state=state, live=live)
    copies.advance()


class _Loop:
    def __init__(
        self,
        agent: Agent | Team,
        adapter: Adapter | Copies,
        step: Callable[[int], None],
        ranks: Ranks,
        steps: int,
        stop: Callable[[], bool],
    ) -> None:
        self._agent = agent
        self._adapter = adapter
        self._step = step
        self._ranks = ranks
        self._steps = steps
        self._stop = stop
        self._stopped = False
        self._done = 0
        self._updates_itself = ranks.comm is None and agent.config.get("auto_update") is not False

    def reports(self, every: int, seed: int | None) -> Generator[Report, None, None]:
        agent, adapter, ranks = self._agent, self._adapter, self._ranks
        reporter = Reporter(agent)
        collect = self._collect if ranks.size == 1 else self._collect_together
        handed_over_at = None
        try:
            while self._done < self._steps and not self._stopped:
                start, before = perf_counter(), self._done
                # The caller may have evaluated on this very environment since the last report.
                if any(ranks.each(adapter.interrupted)):
                    self._restart(None if before else seed)
                collect(min(self._steps, (before // every + 1) * every))
                finished = [episode for part in ranks.each(adapter.finished) for episode in part]
                adapter.finished.clear()
                report = reporter.report(finished, self._done - before, perf_counter() - start)
                handed_over_at = agent.steps
                yield report
                handed_over_at = None
        finally:
            # A forgotten generator may be closed long after the agent has gone on to other work.
            if handed_over_at in (None, agent.steps):
                agent.abandon()

    def _restart(self, seed: int | None) -> None:
        agent, ranks = self._agent, self._ranks
        widths = ranks.each(self._adapter.width)
        if seed is None:
            # A second run must not replay the first one's episodes.
            seeds = np.random.default_rng([agent.seed, _ENVIRONMENT_STREAM, agent.steps])
            seed = ranks.from_root(int(seeds.integers(2**30)))
        # Calls without ids are the agent's fastest, but they cannot leave streams out.
        ragged = any(ranks.each(self._adapter.ragged))
        named = ragged or (self._steps - self._done) % sum(widths) != 0
        with ranks.together():
            agent.abandon()
            self._adapter.reset(seed + sum(widths[: ranks.rank]), named=named)

    def _collect(self, target: int) -> None:
        while self._done < target and not self._stopped:
            count = min(self._adapter.live, self._steps - self._done)
            self._step(count)
            self._done += count
            if not self._updates_itself:
                self._agent.update()
            self._stopped = self._stop()

    def _collect_together(self, target: int) -> None:
        """Ranks keep in step: each learns how many streams the others have, and how they fared."""
        adapter, ranks = self._adapter, self._ranks
        live, _, _ = self._exchange(failed=False)
        while self._done < target and not self._stopped:
            left = self._steps - self._done
            count = min(adapter.live, max(left - int(live[: ranks.rank].sum()), 0))
            failure = None
            try:
                if count or not adapter.live:
                    self._step(count)
            except Exception as error:
                failure = error
            self._done += min(left, int(live.sum()))
            live, any_failed, self._stopped = self._exchange(failed=failure is not None)
            if any_failed:
                with ranks.together():
                    if failure is not None:
                        raise failure
            self._agent.update()

    def _exchange(self, *, failed: bool) -> tuple[Array, bool, bool]:
        """Each rank's live streams, whether any has failed, and whether any was told to stop."""
        news = np.zeros(self._ranks.size + 2, np.int64)
        news[[self._ranks.rank, -2, -1]] = self._adapter.live, failed, self._stop()
        news = self._ranks.sum(news)
        return news[:-2], bool(news[-2]), bool(news[-1])
