"""Train on an environment, and report on the way."""

import math
from collections.abc import Generator
from dataclasses import replace
from numbers import Real
from time import perf_counter
from typing import Any, cast

from trimtab.agent.agent import Agent
from trimtab.envs.adapters.parallel import Environment
from trimtab.errors import ConfigError
from trimtab.runs.arguments import whole_number
from trimtab.runs.evaluation import Evaluation, evaluate
from trimtab.runs.loop import Loop, open_loop
from trimtab.runs.progress import Report, Reporter, report_interval
from trimtab.team.team import Team


def run(
    agent: Agent | Team,
    env: Environment,
    steps: int,
    *,
    every: int | None = None,
    seed: int | None = None,
    to_beat: Any = None,
) -> Generator[Report, None, None]:
    """Train for exactly `steps` more transitions, and yield reports on the way.

    The run starts by resetting the environment. It abandons the agent's open episodes then, and
    again when it ends or is closed. If the agent has a `comm`, every rank must call this and take
    the same reports, and `steps` counts over all of them.

    Args:
        agent: The agent or team to train.
        env: A Gymnasium environment, a vector environment, or an id. One that is made from an id
            is closed at the end. A `tt.JaxEnv`, a gymnax environment and the built-in CartPole
            and Pendulum run in compiled blocks. A team takes a PettingZoo one, a list of copies,
            or an id.
        steps: Transitions over all streams. In a vector environment's last call, only as many
            streams count as there are steps left. A team counts steps of its environment's copies.
        every: Transitions between reports; by default a hundredth of `steps`. The last step
            always gives one.
        seed: Seeds the environment. By default it follows from the agent's seed and step count.
        to_beat: A return for the reports to show: a number, an `Evaluation`, or anything that
            `evaluate` takes, which then plays 10 episodes of `env` first.
    """
    if not isinstance(agent, Agent | Team):
        raise ConfigError(f"expected an Agent or a Team to train, got {agent!r}.")
    steps = whole_number("steps", steps, least=0)
    every = report_interval(steps) if every is None else whole_number("every", every, least=1)
    seed = None if seed is None else whole_number("seed", seed, least=0)
    line = _return_to_beat(to_beat, env)

    def reports() -> Generator[Report | None, None, None]:
        with open_loop(agent, env, steps, lambda: False) as loop:
            yield None
            if steps:
                yield from _reports(agent, loop, every, seed, line)

    # Run up to the first yield, so that a mistake is raised by this call, and so that an
    # environment is closed even if no report is ever asked for.
    started = reports()
    next(started)
    return cast("Generator[Report, None, None]", started)


def train(
    agent: Agent | Team,
    env: Environment,
    steps: int,
    *,
    every: int | None = None,
    seed: int | None = None,
    to_beat: Any = None,
) -> list[Report]:
    """Train for exactly `steps` more transitions, and return the reports that `run` would yield."""
    return list(run(agent, env, steps, every=every, seed=seed, to_beat=to_beat))


def _return_to_beat(given: Any, env: Environment) -> float | None:
    if given is None:
        return None
    if isinstance(given, Real) and not isinstance(given, bool) and math.isfinite(given):
        return float(given)
    try:
        return (given if isinstance(given, Evaluation) else evaluate(given, env)).mean
    except ConfigError as error:
        raise error.under("to_beat") from None


def _reports(
    agent: Agent | Team, loop: Loop, every: int, seed: int | None, to_beat: float | None
) -> Generator[Report, None, None]:
    adapter, ranks, reporter = loop.adapter, loop.ranks, Reporter(agent)
    handed_over_at = None
    try:
        while loop.done < loop.steps:
            start, before = perf_counter(), loop.done
            # The caller may have evaluated on this very environment since the last report.
            if any(ranks.each(adapter.interrupted)):
                with ranks.together():
                    agent.abandon()
                loop.reset(None if before else seed)
            loop.collect((before // every + 1) * every)
            finished = [episode for part in ranks.each(adapter.finished) for episode in part]
            adapter.finished.clear()
            report = reporter.report(finished, loop.done - before, perf_counter() - start)
            handed_over_at = agent.steps
            yield replace(report, to_beat=to_beat)
            handed_over_at = None
    finally:
        # A forgotten generator may be closed long after the agent has gone on to other work.
        if handed_over_at in (None, agent.steps):
            agent.abandon()
