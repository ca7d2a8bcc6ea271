"""The calls that a loop makes for many agents."""

import copy
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np
from gymnasium import Space

from trimtab import undo
from trimtab.agent import calls, logs
from trimtab.agent.checkpoint import check_same_file, file_of, for_ranks, reopened
from trimtab.agent.core import check_agreement
from trimtab.agent.forked import unless_forked
from trimtab.agent.imported import check_new, ready_for_graphs, with_graphs_alone
from trimtab.agent.policy import Policy
from trimtab.agent.pretrained import with_pretrained
from trimtab.agent.saved_config import saved_config
from trimtab.agent.weights import start_team, suited_to_weights
from trimtab.algorithms.base import Algorithm
from trimtab.config.config import open_config
from trimtab.data.store import Store
from trimtab.envs.adapters.copies import about
from trimtab.envs.adapters.parallel import open_parallel
from trimtab.errors import CheckpointError, ContractError
from trimtab.files.archive import PathLike, open_archive
from trimtab.learning.hindsight import require_goal_tolerance
from trimtab.ranks import Ranks
from trimtab.spaces.arguments import read_seed
from trimtab.spaces.spec import Array, Shape
from trimtab.team.assembly import build_groups, connected, sees_actions
from trimtab.team.central import Seats
from trimtab.team.checkpoint import restore_team, save_team
from trimtab.team.config import Name, TeamConfig, members, with_env
from trimtab.team.logs import stores_by_policy
from trimtab.team.reading import TeamCallChecker
from trimtab.team.turns import Turns, any_agent

ByAgent = Mapping[Any, Any]


class Team:
    """Many agents that act at the same time: an `Agent`'s calls, on dicts keyed by agent.

    Leading axes count copies of the environment. The options that are not listed here are those
    of `Agent`, and apply to every policy.

    Args:
        critic: A "central" critic also sees the other agents. An "independent" one does not, and
            ignores `others_actions`, `state_space` and `critic_encoder`. Actors never see them.
        policies: Who shares a policy, and so acts alike on the same observation. By default nobody
            does. With "roles", agents whose names differ only in a last number and whose spaces
            are equal. Or "shared", "each", or a dict from agent to name.
        others_actions: Whether the critic sees what the others do at the same step. By default it
            does if the algorithm is off-policy.
        state_space: The space of a global state for the critic, which calls then pass as `state`.
        critic_encoder: Encoders for the critic's `others` and `state`, by path.
        mask: The path of the action mask, or a dict of paths for the agents that have one.
    """

    metadata: Any
    """What the loaded checkpoint was saved with, or None."""

    def __init__(
        self,
        algorithm: Algorithm,
        observation_spaces: Mapping[Any, Space[Any]],
        action_spaces: Mapping[Any, Space[Any]],
        *,
        critic: Literal["central", "independent"] = "central",
        policies: Literal["roles", "shared", "each"] | Mapping[Any, str] | None = None,
        others_actions: bool | None = None,
        state_space: Space[Any] | None = None,
        critic_encoder: Mapping[str, Any] | None = None,
        seed: int | None = None,
        encoder: Any = None,
        frame_stack: int = 1,
        normalize_observations: bool | Literal["auto"] = "auto",
        normalize_rewards: bool | Literal["auto"] = "auto",
        mask: str | Mapping[Any, str] | None = None,
        critic_only: str | Sequence[str] = (),
        observation_limit: float | Mapping[str, float] | None = None,
        reward_limit: float | None = None,
        weights: PathLike | None = None,
        auto_update: bool | None = None,
        device: str | None = None,
        engine: Literal["auto", "xla", "simd"] = "auto",
        comm: Any = None,
    ) -> None:
        data = {
            "algorithm": algorithm,
            "team": {
                "critic": critic,
                "policies": policies,
                "others_actions": others_actions,
                "state": state_space,
                "critic_encoder": critic_encoder,
                "agents": members(observation_spaces, action_spaces),
            },
            "seed": seed,
            "encoder": encoder,
            "frame_stack": frame_stack,
            "normalize_observations": normalize_observations,
            "normalize_rewards": normalize_rewards,
            "mask": mask,
            "critic_only": critic_only,
            "observation_limit": observation_limit,
            "reward_limit": reward_limit,
            "weights": weights,
            "auto_update": auto_update,
            "device": device,
            "engine": engine,
        }
        ranks = Ranks(comm)
        with ranks.together("construction"):
            self._start(TeamConfig.parse(data), ranks)

    def _start(self, config: TeamConfig, ranks: Ranks) -> Self:
        check_new(config)
        if config.weights is not None and config.team.policies is None:
            # The file says who shares its weights. `start_team` reports one that cannot be read.
            with (
                suppress(CheckpointError),
                open_archive(file_of(config.weights), "team") as archive,
            ):
                policies = archive.manifest["config"]["team"]["policies"]
                config = config.replace(team=config.team.replace(policies=policies))
        config = suited_to_weights(config, "team").resolve()
        require_goal_tolerance(config.algorithm, "a team")
        self._build(config, ranks)
        start_team(self._config, self._cores)
        return self

    def _build(self, config: TeamConfig, ranks: Ranks) -> Self:
        config = ready_for_graphs(with_pretrained(config))
        self._seed: int = ranks.from_root(
            secrets.randbits(32) if config.seed is None else config.seed
        )
        self._config, self._ranks = config.replace(seed=self._seed), ranks
        check_agreement(self._config, ranks)
        self._auto_update = ranks.comm is None if config.auto_update is None else config.auto_update
        self._groups = groups = build_groups(config, self._seed, ranks)
        self._config = with_graphs_alone(self._config)
        self._cores = [group.core for group in groups.values()]
        central = config.team.critic == "central"
        # The policies of a role have the same spaces, so any of them can read a call for all.
        self._roles = {group.role: group for group in groups.values()}
        self._checker = TeamCallChecker(
            self._roles, self.state_space, config.observation_limit, ignores_state=not central
        )
        self._turns = Turns({role: group.agents for role, group in self._roles.items()})
        self.metadata = None
        return self._with_calls()

    def _with_calls(self) -> Self:
        """One call changes all policies, or none."""
        changing = [self._turns, *(each for core in self._cores for each in core.changing)]
        self._calls = undo.Calls(changing, *(core.forget for core in self._cores))
        return self

    @classmethod
    def for_env(
        cls, algorithm: Algorithm, env: Any, *, state: bool = False, **options: Any
    ) -> Self:
        """A team with the agents, spaces and action masks of a PettingZoo environment or its id.

        With `state`, the critic sees the environment's `state()`. `options` are the constructor's.
        """
        data = {key: options[key] for key in ("mask",) if key in options}
        with open_parallel(env) as envs:
            data = with_env(data | {"team": {"state": state}}, envs[0])
        observed, acted = (
            {agent["name"]: agent[key] for agent in data["team"]["agents"]}
            for key in ("observation", "action")
        )
        found = {"mask": data.get("mask"), "state_space": data["team"]["state"]}
        return cls(algorithm, observed, acted, **found | options)

    @classmethod
    def from_config(
        cls,
        path: PathLike | Mapping[str, Any],
        *,
        overrides: Mapping[str, Any] | None = None,
        comm: Any = None,
    ) -> Self:
        """Build from a YAML or JSON file with a `team` section, or from the same data as a dict."""
        ranks = Ranks(comm)
        with (
            ranks.together("construction"),
            open_config(path, overrides or {}, TeamConfig) as config,
        ):
            return cls.__new__(cls)._start(config, ranks)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        overrides: Mapping[str, Any] | None = None,
        device: str | None = None,
        comm: Any = None,
        allow_code: bool = False,
    ) -> Self:
        """Resume exactly where `save` left off. The options are `Agent.load`'s."""
        ranks = Ranks(comm)
        with ranks.together("load"):
            path = file_of(path)
            with open_archive(path, "team") as first:
                config = saved_config(first, path, overrides, device, allow_code, TeamConfig)
            team = cls.__new__(cls)._build(for_ranks(config, overrides, ranks), ranks)
            with reopened(first, path) as archive:
                check_same_file(archive, path, ranks)
                restore_team(team._cores, team._turns, archive)
                team.metadata = archive.manifest["metadata"]
            return team

    def save(self, path: PathLike, *, store: bool = True, metadata: Any = None) -> None:
        """Write all state of every policy to one file, with the caller's JSON `metadata`."""
        metadata = self.metadata if metadata is None else metadata
        self._calls.read(save_team, self._config, self._cores, self._turns, path, store, metadata)

    def act(
        self, obs: ByAgent, *, state: Any = None, live: ByAgent | None = None
    ) -> dict[Any, Any]:
        """Choose an action for each agent in `obs`, exploring. The outcomes must go to `observe`.

        Args:
            live: For an agent that is in only some copies, a flag for each. Its other rows may
                be NaN or None, and the actions in them mean nothing.
        """
        return self._calls.run(self._act, obs, state, live)

    def _act(self, obs: ByAgent, state: Any, live: ByAgent | None) -> dict[Any, Any]:
        leading, everyone = self._checker.observations(obs, live)
        flags = {role: seats.live for role, seats in everyone.items()}
        self._turns.expect_act(leading, flags)
        shown = self._checker.state(state, leading, any_agent(flags)) if obs else []
        moves = {
            group: group.choose(everyone[group.role])
            for group in self._groups.values()
            if (flags[group.role] & group.seats).any()
        }
        tables = {role: self._roles[role].empty_actions(len(flags[role])) for role in flags}
        for group, move in moves.items():
            for table, leaf in zip(tables[group.role], move.decision.action, strict=True):
                table[move.live] = leaf
        everyone = {role: seats._replace(action=tables[role]) for role, seats in everyone.items()}
        for group, move in moves.items():
            group.commit(move, everyone, shown)
        if moves:
            self._turns.act(leading, flags)
            self._learn_from_actions()
        actions = {}
        for agent in obs:
            role, seat = self._checker.place(agent)
            own = [table[:, seat] for table in tables[role]]
            actions[agent] = self._roles[role].problem.action.present(own, leading)
        return actions

    def observe(
        self,
        obs: ByAgent,
        reward: Any,
        terminated: Any = False,
        truncated: Any = False,
        *,
        state: Any = None,
        live: ByAgent | None = None,
    ) -> None:
        """Store what followed the last actions, and learn if that is due.

        Args:
            obs: The true successor of each agent that acted, and the first observation of each
                that has just joined.
            reward: A dict, or one team reward that every agent gets. So for the two flags.
            live: As in `act`. By default an agent that acted is in the copies where it did.
        """
        given = {"observation": obs, "reward": reward}
        given |= {"terminated": terminated, "truncated": truncated}
        self._calls.run(self._observe, given, state, live)

    def _observe(self, given: dict[str, Any], state: Any, live: ByAgent | None) -> None:
        leading, acted = self._turns.expect_outcome(), self._turns.acted
        everyone = self._record(given, state, live, leading, acted, adding=False)
        self._turns.observe({role: s.live & ~s.truncated for role, s in everyone.items()})
        self._after_step()

    def _record(
        self,
        given: dict[str, Any],
        state: Any,
        live: ByAgent | None,
        leading: Shape,
        acted: Mapping[str, Array],
        *,
        adding: bool,
    ) -> dict[str, Seats]:
        """Store the outcomes of those who `acted`. Returns who is where now."""
        outcomes = self._checker.outcomes(given, live, leading, acted)
        everyone = {role: seats for role, (seats, _, _) in outcomes.items()}
        valued = {role: acted[role] & seats.live for role, seats in everyone.items()}
        shown = self._checker.state(state, leading, any_agent(valued))
        for group in self._groups.values():
            _, steps, lost = outcomes[group.role]
            if (own := acted[group.role] & group.seats).any():
                recorder = group.core.adding if adding else group.core.acting
                group.record(recorder, own, steps, lost, everyone, shown)
        return everyone

    def _after_step(self) -> None:
        if self._auto_update:
            self._update(False)
        else:  # It reminds a rank that never updates.
            calls.after_step(self._cores[0])

    def add(
        self,
        obs: ByAgent,
        actions: ByAgent,
        reward: Any,
        next_obs: ByAgent,
        terminated: Any = False,
        truncated: Any = False,
        *,
        state: Any = None,
        next_state: Any = None,
        live: ByAgent | None = None,
        next_live: ByAgent | None = None,
    ) -> None:
        """Store a step in which the team did not choose the `actions`, and learn if that is due.

        `obs`, `state` and `live` are as in `act`, and the rest as in `observe`. These episodes are
        apart from those of `act`. Where a step does not go on from the last, a new one starts.
        """
        given = {"observation": next_obs, "reward": reward}
        given |= {"terminated": terminated, "truncated": truncated}
        self._calls.run(self._add, (obs, actions, state, live), (given, next_state, next_live))

    def _add(self, before: tuple[Any, ...], after: tuple[dict[str, Any], Any, Any]) -> None:
        calls.check_off_policy(self._cores[0], "add")
        obs, actions, state, live = before
        leading, everyone = self._checker.observations(obs, live)
        everyone = self._checker.with_actions(everyone, actions, leading)
        acted = {role: seats.live for role, seats in everyone.items()}
        if not (playing := any_agent(acted)).any():
            return
        shown = self._checker.state(state, leading, playing)
        for group in self._groups.values():
            if (acted[group.role] & group.seats).any():
                group.add_actions(everyone, shown)
        self._record(*after, leading, acted, adding=True)
        self._turns.count(int(playing.sum()))
        self._after_step()

    def add_store(
        self, stores: "Mapping[Any, Store] | Team", share: float | None = None, *, state: Any = None
    ) -> None:
        """Copy in recorded steps, as `Agent.add_store` does.

        Args:
            stores: A store of each agent's own steps, or another team of the same make-up. For a
                central critic, the stores must hold the same episodes in the same order.
            state: For a team with a `state_space`: each episode's states, the final one too.
        """
        self._calls.run(self._add_store, stores, share, state)

    def _add_store(self, stores: Any, share: float | None, state: Any) -> None:
        with (Ranks() if share is None else self._ranks).together("add_store"):
            calls.check_off_policy(self._cores[0], "add_store")
            if not isinstance(stores, Team):
                by_policy = stores_by_policy(self._groups, self._checker, stores, state)
            elif stores.policies == self.policies:
                by_policy = {name: Store(group.core.ring) for name, group in stores._groups.items()}
            else:
                raise ContractError(
                    f"add_store: that team's policies are {stores.policies}, not {self.policies}."
                )
            for name, group in self._groups.items():
                logs.add_store(group.core, by_policy[name], share)

    def abandon(self) -> None:
        """The simulation was reset: drop pending actions, and end every episode as truncated."""
        self._calls.run(self._abandon)

    def _abandon(self) -> None:
        for core in self._cores:
            core.acting.abandon()
            core.adding.abandon()
        self._turns.clear()
        self._learn_from_actions()

    def _learn_from_actions(self) -> None:
        if self._auto_update and any(core.trainer.waits_for_action for core in self._cores):
            self._update(False)

    def update(self, *, force: bool = False) -> dict[str, float]:
        """Run the learning that is due, as `Agent.update`. Metrics are named `policy/metric`."""
        return self._calls.run(self._update, force)

    def _update(self, force: bool) -> dict[str, float]:
        with self._ranks.together("update(force=True)" if force else "update"):
            self._turns.share(self._ranks)
            groups = self._groups.items()
            return self._named({name: calls.update(group.core, force) for name, group in groups})

    def predict(
        self, obs: ByAgent, *, sample: bool = False, seed: int | None = None, history: bool = False
    ) -> dict[Any, Any]:
        """Each agent's greedy action, or a draw, from its own observation. Nothing is stored."""
        seeds = None if seed is None else np.random.default_rng(read_seed(seed))
        actions = {}
        for agent, own in self._checker.keyed(obs, "observation").items():
            group = self._groups[self._policy_of(agent)]
            drawn = None if seeds is None else int(seeds.integers(2**31))
            with about(agent):
                actions[agent] = group.predict(own, sample, drawn, history)
        return actions

    def value(
        self, obs: ByAgent, actions: ByAgent | None = None, *, state: Any = None
    ) -> dict[Any, Array]:
        """What the critic of each agent in `obs` expects. Actions default to the greedy ones."""
        if self._config.frame_stack > 1 or self.algorithm.remembers:
            raise ContractError("value: with frame stacks or memory, one step is not enough.")
        leading, everyone = self._checker.observations(obs, None)
        if actions is None and sees_actions(self._config):
            actions = self.predict(obs)
        if actions is not None:
            everyone = self._checker.with_actions(everyone, actions, leading)
        playing = any_agent({role: seats.live for role, seats in everyone.items()})
        shown = self._checker.state(state, leading, playing)
        values = {role: np.zeros(seats.live.shape) for role, seats in everyone.items()}
        for group in self._groups.values():
            if (live := everyone[group.role].live & group.seats).any():
                values[group.role][live] = group.values(live, everyone, shown)
        places = {agent: self._checker.place(agent) for agent in obs}
        return {a: values[role][:, seat].reshape(leading) for a, (role, seat) in places.items()}

    def policy(self, agent: Name) -> Policy:
        """A frozen copy of one agent's actor, which runs, saves and exports without the team."""
        return self._groups[self._policy_of(agent)].actor(self.metadata)

    def _policy_of(self, agent: Name) -> str:
        role, seat = self._checker.place(agent)
        return str(self._roles[role].agents[seat]) if self._config.team.policies is None else role

    def _named(self, metrics: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
        """Each policy's metrics, and their means over each role."""
        found = defaultdict(list)
        for policy, own in metrics.items():
            role = self._groups[policy].role
            for name in (policy,) if role in self._groups else (role, policy):
                for key, value in own.items():
                    found[f"{name}/{key}"].append(value)
        return {name: sum(values) / len(values) for name, values in found.items()}

    @property
    def policies(self) -> dict[Name, str]:
        """The name of each agent's policy."""
        return {agent.name: self._policy_of(agent.name) for agent in self._config.team.agents}

    @property
    def observation_spaces(self) -> dict[Name, Space[Any]]:
        """Each agent's observation space."""
        return {a: self._groups[p].problem.observation.space for a, p in self.policies.items()}

    @property
    def action_spaces(self) -> dict[Name, Space[Any]]:
        """Each agent's action space."""
        return {agent.name: agent.action for agent in self._config.team.agents}

    @property
    def state_space(self) -> Space[Any] | None:
        """The space of the state that calls need, which is None unless the critic is central."""
        team = self._config.team
        return team.state if team.critic == "central" else None

    @property
    def steps(self) -> int:
        """Steps of the environment, however many agents acted: over all copies, and all ranks."""
        return self._turns.steps

    @property
    def updates(self) -> int:
        """Gradient steps, over all policies."""
        return sum(core.progress.updates for core in self._cores)

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each metric, named `policy/metric`, and its mean as `role/metric`."""
        return self._named({policy: group.core.metrics for policy, group in self._groups.items()})

    @property
    def algorithm(self) -> Algorithm:
        """The settings as given. Each policy fills in sizes of its own."""
        return self._config.algorithm

    @property
    def config(self) -> dict[str, Any]:
        """All settings as a config file holds them, less the defaults that follow the spaces."""
        return self._config.common_data(core.config for core in self._cores)

    @property
    def mask(self) -> str | dict[str, str] | None:
        """The path of the action mask, or a dict of them by agent, or None."""
        return self._config.mask

    @property
    def seed(self) -> int:
        """The seed that was given, or the one that was drawn."""
        return self._seed

    @property
    def comm(self) -> Any:
        """The communicator over whose ranks it trains, or None."""
        return self._ranks.comm

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_calls": None}

    @unless_forked
    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        connected(self._groups, self._config)
        self._with_calls()

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def __repr__(self) -> str:
        return (
            f"Team({type(self.algorithm).__name__}, {len(self.policies)} agents, "
            f"{self._config.team.critic} critic, {self.steps:,} steps)"
        )
