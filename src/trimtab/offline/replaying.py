"""What a policy would have done at each row of a log."""

from typing import Any

import numpy as np

from trimtab.agent.policy import Policy, trained_of
from trimtab.data.applied import as_chosen
from trimtab.data.episodes import steps_by_episode
from trimtab.data.ranges import beyond
from trimtab.data.ring import Ring
from trimtab.envs.controllers import Controller
from trimtab.spaces.spec import Array, Leaves

_ROWS_AT_ONCE = 4096


def actions_of(player: Any, log: Ring) -> Leaves:
    """For each row of a ring that starts at row 0. It is given each episode's history as logged."""
    rows, last = steps_by_episode(log)
    episodes = [
        steps if log.terminated[steps[-1]] else np.append(steps, log.next[steps[-1]])
        for steps in np.split(rows, last + 1)[:-1]
    ]
    actions = log.action.zeros(log.capacity)
    (_ask_policy if isinstance(player, Policy) else _ask_controller)(player, log, episodes, actions)
    return actions


def _ask_policy(policy: Policy, log: Ring, episodes: list[Array], actions: Leaves) -> None:
    config, problem, model, steps, ranges = trained_of(policy)
    ring, familiar, rng = as_chosen(log, problem), ranges.limits(), np.random.default_rng(0)
    now = config.algorithm.at(steps) | {"warm_up": 0.0}

    def choose(rows: Array, carry: Array) -> Array | None:
        stacks = ring.stacks(np.asarray(rows), problem.frame_stack)
        action, carried, _ = model.act(stacks, carry, "greedy", now, rng)
        if problem.actuator is not None:
            newest = [stack[:, -1] for stack in stacks]
            action = problem.actuator.action(newest, action, beyond(familiar, newest))
        for column, values in zip(actions, action, strict=True):
            column[rows] = values
        return carried

    if not model.remembers:
        rows = np.concatenate(episodes)
        for part in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
            choose(part, np.zeros((len(part), model.carry_size), np.float32))
        return
    # Longest first, so that those which go on are always the first few.
    episodes = sorted(episodes, key=len, reverse=True)
    carry: Any = np.zeros((len(episodes), model.carry_size), np.float32)
    for time in range(len(episodes[0])):
        rows = np.array([episode[time] for episode in episodes if time < len(episode)])
        carry = choose(rows, carry[: len(rows)])


def _ask_controller(given: Any, log: Ring, episodes: list[Array], actions: Leaves) -> None:
    controller = Controller(given, log.action.space).another()
    for rows in episodes:
        controller.reset()
        for row in rows:
            obs = log.observation.present(log.gather(log.observations, row[None]), ())
            for column, values in zip(actions, controller.leaves(obs), strict=True):
                column[row] = values[0]
