"""Builds a team's policies from its config, and lets their critics see each other."""

import copy
from collections.abc import Iterable
from functools import partial

import numpy as np

from trimtab.errors import ConfigError
from trimtab.spaces.problem import Problem
from trimtab.team.central import View
from trimtab.team.config import TeamConfig
from trimtab.team.group import Group


def build_groups(config: TeamConfig, seed: int) -> dict[str, Group]:
    team, members = config.team, config.team.groups()
    seeds = np.random.SeedSequence(seed).generate_state(len(members)).tolist()
    configs = {
        name: config.for_policy(agents[0], own_seed)
        for (name, agents), own_seed in zip(members.items(), seeds, strict=True)
    }
    problems = {name: own.problem() for name, own in configs.items()}
    with_actions = sees_actions(config)
    views: dict[str, View] = {}
    if team.critic == "central":
        sizes = {name: len(agents) for name, agents in members.items()}
        views = {name: View(name, problems, sizes, team.state, with_actions) for name in members}
        _check_central(config, problems.values(), with_actions)
    groups = {
        name: Group([a.name for a in agents], configs[name], views.get(name), team.critic_encoder)
        for name, agents in members.items()
    }
    return connected(groups, config)


def connected(groups: dict[str, Group], config: TeamConfig) -> dict[str, Group]:
    """Let each trainer ask the other policies for their actions, if its critic sees those."""
    if sees_actions(config):
        for group in groups.values():
            group.core.trainer.complete = partial(group.draw_actions, groups)
    return groups


def sees_actions(config: TeamConfig) -> bool:
    """Q(s, a) needs the others' actions to stay fixed while they learn. V(s) does without."""
    wanted = config.team.others_actions
    default = config.algorithm.off_policy
    return config.team.critic == "central" and (default if wanted is None else wanted)


def _check_central(config: TeamConfig, problems: Iterable[Problem], with_actions: bool) -> None:
    algorithm = config.algorithm
    for problem in problems:
        # It serves the problem as it is, so it can object only to leaves that the actor lacks.
        hiding = copy.copy(problem)
        hiding.critic_only = frozenset({0})
        if algorithm.objection(hiding):
            raise ConfigError(
                f"{type(algorithm).__name__} acts on its values, so it has no critic to make "
                'central. Choose "independent", or PPO, A2C, Reinforce, SAC, TD3 or DDPG.',
                ("team", "critic"),
            )
    if with_actions and algorithm.remembers:
        raise ConfigError(
            "a bootstrap needs the others' next actions, and a stored frame lacks the `memory` "
            "that they would choose with. Use frame_stack, or leave the actions out.",
            ("team", "others_actions"),
        )
