"""Builds a team's policies from its config, and lets their critics see each other."""

import copy
from collections.abc import Iterable
from functools import partial

import numpy as np

from trimtab.errors import ConfigError, warn
from trimtab.ranks import Ranks
from trimtab.spaces.problem import Problem
from trimtab.spaces.spec import check_depth
from trimtab.team.central import View
from trimtab.team.config import Member, TeamConfig
from trimtab.team.group import Group

_MANY_POLICIES = 24


def build_groups(config: TeamConfig, seed: int, ranks: Ranks) -> dict[str, Group]:
    """By the name of the policy."""
    team, roles = config.team, config.team.roles()
    # Each policy's role, and its seats there.
    places = {role: (role, np.ones(len(agents), bool)) for role, agents in roles.items()}
    if team.policies is None:
        places = {
            str(agent.name): (role, np.arange(len(agents)) == seat)
            for role, agents in roles.items()
            for seat, agent in enumerate(agents)
        }
    problems = {role: _problem(config, agents) for role, agents in roles.items()}
    check_depth({"config": {"team": team.to_data()}}, "a space of the team")
    with_actions = sees_actions(config)
    views: dict[str, View] = {}
    if team.critic == "central":
        sizes = {role: len(agents) for role, agents in roles.items()}
        views = {role: View(role, problems, sizes, team.state, with_actions) for role in roles}
        _check_central(config, problems.values(), with_actions)
    seeds = np.random.SeedSequence(seed).generate_state(len(places)).tolist()
    groups = {}
    if team.policies is None:
        _allow_for_many(config, len(places), ranks)
    for (name, (role, seats)), own_seed in zip(places.items(), seeds, strict=True):
        own = config.for_policy(roles[role][0], own_seed)
        agents = [agent.name for agent in roles[role]]
        groups[name] = Group(role, agents, seats, own, views.get(role), team.critic_encoder, ranks)
    return connected(groups, config)


def _allow_for_many(config: TeamConfig, policies: int, ranks: Ranks) -> None:
    """With a policy for each agent, replay's costs grow with their number."""
    if not config.algorithm.off_policy:
        return
    if config.algorithm.unset("buffer_size"):
        ranks.memory //= policies  # So that all default stores together take what one would.
    if sees_actions(config) and policies > _MANY_POLICIES:
        warn(
            f"each of the {policies} agents has its own policy, and each update of one runs all "
            'the others, so training will be slow. If they do the same job, pass policies="roles". '
            "Otherwise others_actions=False is much quicker."
        )


def _problem(config: TeamConfig, role: list[Member]) -> Problem:
    if len({config.mask_of(agent) for agent in role}) > 1:
        raise ConfigError(
            f"{[agent.name for agent in role]} are alike, so they need the same mask. Give all of "
            'them one, or part them with policies="each".',
            ("mask",),
        )
    return config.for_policy(role[0], 0).problem()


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
    if getattr(algorithm, "hindsight", 0):
        raise ConfigError(
            'a central critic would see the others\' real goals. Choose critic="independent".',
            ("algorithm", "hindsight"),
        )
    if with_actions and algorithm.remembers:
        raise ConfigError(
            "a bootstrap needs the others' next actions, and a stored frame lacks the `memory` "
            "that they would choose with. Use frame_stack, or leave the actions out.",
            ("team", "others_actions"),
        )
