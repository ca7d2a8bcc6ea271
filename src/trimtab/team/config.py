"""A team's config: an agent's, which serves every policy, and a `team` section."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from gymnasium import Space
from pydantic import PlainValidator

from trimtab.algorithms.auto import Auto
from trimtab.config.config import Config
from trimtab.encoders import Encoders
from trimtab.envs.adapters.masks import MASK_KEY, mask_size
from trimtab.envs.adapters.parallel import masked_agents, state_space_of
from trimtab.errors import ConfigError, suggest
from trimtab.settings import ANY_CASE, FixedByWeights, Settings
from trimtab.spaces.description import describe_space, parse_space
from trimtab.spaces.problem import Problem

Name = str | int
_RULES = ("roles", "shared", "each")


def _as_name(value: Any) -> Name:
    if isinstance(value, np.integer):
        return int(value)
    if not isinstance(value, str | int):
        raise ConfigError(f"an agent's name is text or an integer, got {value!r}.")
    return value


def _as_policies(value: Any) -> str | dict[str, str] | None:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {str(agent): str(policy) for agent, policy in value.items()}
    if (rule := str(value).strip().lower()) not in _RULES:
        raise ConfigError(
            f"expected a rule, or a dict from agent to policy name; got {value!r}. "
            f"{suggest(rule, _RULES)}"
        )
    return rule


def _as_masks(value: Any) -> str | dict[str, str] | None:
    def path(item: Any) -> str:
        if not isinstance(item, str | int) or isinstance(item, bool):
            raise ConfigError(f"expected a leaf's path, or a dict of them by agent; got {value!r}.")
        return str(item)

    if isinstance(value, Mapping):
        return {str(agent): path(item) for agent, item in value.items() if item is not None}
    return None if value is None else path(value)


def _check_agents(given: Iterable[str], names: list[str], *keys: str) -> None:
    if unknown := [name for name in given if name not in names]:
        raise ConfigError(f"there is no agent {unknown[0]!r}. {suggest(unknown[0], names)}", keys)


def _as_state(value: Any) -> Space[Any] | None:
    return None if value is None or value is False else parse_space(value)


_Space = Annotated[Space[Any], PlainValidator(lambda value: parse_space(value))]


class Member(Settings):
    name: Annotated[Name, PlainValidator(_as_name)]
    observation: _Space
    action: _Space

    def to_data(self) -> dict[str, Any]:
        spaces = {"observation": self.observation, "action": self.action}
        return {"name": self.name} | {key: describe_space(item) for key, item in spaces.items()}

    def resembles(self, other: "Member") -> bool:
        return (self.observation, self.action) == (other.observation, other.action)


class TeamSettings(Settings):
    critic: Annotated[Literal["central", "independent"], ANY_CASE] = "central"
    policies: Annotated[str | dict[str, str] | None, PlainValidator(_as_policies)] = None
    others_actions: bool | None = None
    state: Annotated[Space[Any] | None, PlainValidator(_as_state)] = None
    critic_encoder: Encoders = None
    agents: tuple[Member, ...] = ()

    def to_data(self) -> dict[str, Any]:
        state = None if self.state is None else describe_space(self.state)
        return super().to_data() | {"state": state}

    def roles(self) -> dict[str, list[Member]]:
        """The agents that a critic sees as one stack. They share a policy if `policies` is set."""
        if not self.agents:
            raise ConfigError("a team needs at least one agent.", ("team", "agents"))
        name, count = Counter(str(agent.name) for agent in self.agents).most_common(1)[0]
        if count > 1:
            raise ConfigError(f"two agents are named {name!r}.", ("team", "agents"))
        groups: dict[str, list[Member]] = defaultdict(list)
        for agent, policy in zip(self.agents, self._role_names(), strict=True):
            groups[policy].append(agent)
            if not agent.resembles(first := groups[policy][0]):
                raise ConfigError(
                    f"{first.name!r} and {agent.name!r} have different spaces, so they cannot "
                    "share a policy.",
                    ("team", "policies"),
                )
        return dict(groups)

    def _role_names(self) -> list[str]:
        names = [str(agent.name) for agent in self.agents]
        if isinstance(self.policies, dict):
            _check_agents(self.policies, names, "team", "policies")
            return [self.policies.get(name, name) for name in names]
        if self.policies in ("each", "shared"):
            return names if self.policies == "each" else ["shared"] * len(names)
        roles = [re.sub(r"[\W_]*\d+$", "", name) or "agent" for name in names]
        example = dict(zip(roles, self.agents, strict=True))
        mixed = {r for r, a in zip(roles, self.agents, strict=True) if not a.resembles(example[r])}
        return [name if role in mixed else role for name, role in zip(names, roles, strict=True)]


class TeamConfig(Config):
    mask: Annotated[str | dict[str, str] | None, PlainValidator(_as_masks)] = None  # type: ignore[assignment]
    team: Annotated[TeamSettings, FixedByWeights]

    def resolve(self, problem: Problem | None = None) -> Self:
        """All have one algorithm. Otherwise each policy has defaults of its own."""
        if not isinstance(self.algorithm, Auto):
            return self
        roles = self.team.roles().values()
        return self.chosen([self.for_policy(agents[0], 0).problem() for agents in roles])

    def common_data(self, policies: Iterable[Config]) -> dict[str, Any]:
        """Its data, less the algorithm's settings that one of the `policies` has adapted."""
        data, adapted = self.to_data(), [policy.algorithm.to_data() for policy in policies]
        common = {k: v for k, v in data["algorithm"].items() if all(a[k] == v for a in adapted)}
        return data | {"algorithm": common}

    def mask_of(self, member: Member) -> str | None:
        agents = self.team.agents
        if isinstance(self.mask, dict):
            _check_agents(self.mask, [str(agent.name) for agent in agents], "mask")
            return self.mask.get(str(member.name))
        # One path for the whole team passes over those with nothing to mask, unless all are such.
        if self.mask is None or mask_size(member.action):
            return self.mask
        return None if any(mask_size(agent.action) for agent in agents) else self.mask

    def for_policy(self, member: Member, seed: int) -> Config:
        """The config of an agent that is alone with `member`'s spaces. The team updates it."""
        for key in ("observation", "action"):
            if getattr(self, key) is not None:
                raise ConfigError("a team's spaces go under `team.agents`.", (key,))
        if self.order != "c":
            raise ConfigError("a team's spaces are in C order.", ("order",))
        if self.shared:
            raise ConfigError("what a team's agents have in common is `team.state`.", ("shared",))
        for key in (
            "baseline",
            "residual_scale",
            "max_change",
            "cost_limit",
            "log",
            "ignore",
            "max_size",
        ):
            if getattr(self, key) not in (None, ()):
                raise ConfigError("it is for one agent, which may have many streams.", (key,))
        spaces = {"observation": member.observation, "action": member.action}
        common = {key: value for key, value in self if key not in ("team", "run")}
        own = {"mask": self.mask_of(member), "seed": seed, "auto_update": False}
        return Config.parse(common | spaces | own)


def members(observation_spaces: Any, action_spaces: Any) -> list[dict[str, Any]]:
    """The `team.agents` of a config."""
    given = {"observation_spaces": observation_spaces, "action_spaces": action_spaces}
    for argument, spaces in given.items():
        if not isinstance(spaces, Mapping):
            raise ConfigError(f"expected a dict from agent to space, got {spaces!r}.", (argument,))
    if set(observation_spaces) != set(action_spaces):
        raise ConfigError(
            f"expected the agents {list(observation_spaces)}, got {list(action_spaces)}.",
            ("action_spaces",),
        )
    return [
        {"name": name, "observation": space, "action": action_spaces[name]}
        for name, space in observation_spaces.items()
    ]


def with_env(data: Mapping[str, Any], env: Any) -> dict[str, Any]:
    """A config's data, with what it leaves open taken from a parallel environment."""
    team = {} if data.get("team") is None else data["team"]
    if not isinstance(team, Mapping):
        raise ConfigError(f"expected `key: value` settings, got {team!r}.", ("team",))
    team, names = dict(team), env.possible_agents
    if not team.get("agents"):
        team["agents"] = members(
            {name: env.observation_space(name) for name in names},
            {name: env.action_space(name) for name in names},
        )
    if team.get("state") is True:
        team["state"] = state_space_of(env)
    if "mask" in data or not (masked := masked_agents(env)):
        return {**data, "team": team}
    mask = MASK_KEY if len(masked) == len(names) else dict.fromkeys(masked, MASK_KEY)
    return {**data, "mask": mask, "team": team}
