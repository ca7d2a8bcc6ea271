"""What stands behind a C handle. `trimtab_agent_act` is `HostAgent.act`, and so on.

Array arguments arrive as the addresses of `trimtab_array` structs, and text as bytes.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

from trimtab.agent.agent import Agent, spread
from trimtab.agent.policy import Policy
from trimtab.config.config_file import ConfigFile
from trimtab.native.arguments import (
    Flag,
    read_flags,
    read_metadata,
    read_overrides,
    read_path,
    require,
)
from trimtab.native.creating import create_agent, refuse_unstated_order
from trimtab.native.hosted import Hosted
from trimtab.native.journal import Journal
from trimtab.native.memory import array_at
from trimtab.native.mpi import NO_COMM, Communicators
from trimtab.native.shortcuts import Reader, Usual
from trimtab.native.values import write_result
from trimtab.serving.client import Client, link_of
from trimtab.serving.connecting import USUAL_TIMEOUT, SolverClient, open_client

_USUAL = -1  # As TRIMTAB_USUAL_TIMEOUT in trimtab.h.


class HostPolicy(Hosted):
    _keys = ("config", "metadata")

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._policy = policy

    @classmethod
    def load(cls, result: int, path: bytes | None, overrides: bytes | None, flags: int) -> Self:
        require(result, "policy")
        allow_code, _ = read_flags(flags, Flag.ALLOW_CODE, Flag.COLUMN_MAJOR)
        name, changes = read_path(path), read_overrides(overrides)
        return cls(Policy.load(name, overrides=changes, allow_code=allow_code))

    def save(self, path: bytes | None) -> None:
        self._policy.save(read_path(path))

    def act(self, obs: int, action: int, ids: int, seed: int, flags: int) -> None:
        [sample] = read_flags(flags, Flag.SAMPLE)
        act = partial(self._policy.act, sample=sample, seed=array_at(seed, "seed"))
        self._act(act, obs, action, ids)
        if not (ids or seed or flags):
            self._expect_act(Usual.POLICY_ACT, obs, action)

    def unfamiliar(self, obs: int, flags: int) -> None:
        write_result(flags, "flags", self._policy.unfamiliar(self._observations.read(obs)))

    def reset(self, ids: int) -> None:
        self._policy.reset(array_at(ids, "ids"))


class HostStepper(Hosted):
    """The calls that an agent and a client of a server both have."""

    def __init__(self, actor: Agent | Client, comms: Communicators) -> None:
        super().__init__(actor, comms.solver)
        self.comms, self._chooser = comms, actor
        self._stepper: Any = actor
        """What the calls that a log must hear of go through."""

    def act(self, obs: int, action: int, ids: int) -> None:
        self._act(self._chooser.act, obs, action, ids)
        if not ids:
            self._expect_act(Usual.AGENT_ACT, obs, action)

    def observe(
        self,
        obs: int,
        reward: int,
        terminated: int,
        truncated: int,
        ids: int,
        action: int,
        cost: int,
    ) -> None:
        outcome, streams = _outcome(reward, terminated, truncated), array_at(ids, "ids")
        observation, done = self._observations.read(obs), self._actions.read(action)
        self._stepper.observe(
            observation, *outcome, ids=streams, action=done, cost=array_at(cost, "cost")
        )
        if not (ids or action or cost) and (
            given := self._plain(obs, reward, terminated, truncated)
        ):
            # An absent flag reads as `bool()`, which is false.
            readers = (argument.reader() if argument else bool for argument in given)
            self._keep(Usual.AGENT_OBSERVE, partial(self._observe_again, *readers), given)

    def _observe_again(
        self, obs: Reader, reward: Reader, terminated: Reader, truncated: Reader
    ) -> None:
        self._stepper.observe(obs(), reward(), terminated(), truncated())

    def abandon(self, ids: int) -> None:
        self._stepper.abandon(array_at(ids, "ids"))

    def predict(self, obs: int, action: int, seed: int, flags: int) -> None:
        sample, history = read_flags(flags, Flag.SAMPLE, Flag.HISTORY)
        chosen = self._chooser.predict(
            self._observations.read(obs),
            sample=sample,
            seed=array_at(seed, "seed"),
            history=history,
        )
        self._actions.check_and_write(action, chosen)


class HostClient(HostStepper):
    _keys = ("steps", "config")

    def __init__(self, client: Client, comms: Communicators) -> None:
        super().__init__(client, comms)
        self._client = client

    @classmethod
    def connect(
        cls, result: int, folder: bytes | None, timeout: float, solver_comm: int, flags: int
    ) -> Self:
        comms = Communicators(NO_COMM, solver_comm, shares_node=False)
        with comms.closed_on_failure(), comms.of_the_solver("connect"):
            require(result, "agent")
            [fortran] = read_flags(flags, Flag.COLUMN_MAJOR)

            def build() -> Client:
                seconds = USUAL_TIMEOUT if timeout == _USUAL else timeout
                client = open_client(read_path(folder), seconds, None)
                if fortran and not link_of(client).notice.states_order:
                    refuse_unstated_order(client.observation_space, client.action_space)
                return client

            return cls(SolverClient(comms.solver, build) if comms.solver else build(), comms)

    def done(self, result: int) -> bool:
        require(result, "done")
        return self._client.done

    def saves(self) -> bool:
        return False

    def update(self, force: int) -> int:
        """The server learns by itself, so a loop that was written for `comm` needs no change."""
        return 0

    def close(self) -> None:
        if own := self.solver.own if self.solver else self._client:  # MPI may have ended.
            own.close()


class HostAgent(HostStepper):
    """In a collective call, each rank's own checks come first, and the ranks agree on them."""

    _keys = ("steps", "updates", "metrics", "config", "metadata")

    def __init__(
        self, comms: Communicators, build: Callable[[], tuple[Agent, Path | None]]
    ) -> None:
        """`build` gives the agent and the file that it is from. Of a solver, one rank calls it."""
        self.journal: Journal | None = None
        self._ranks = comms.ranks

        def logged() -> Agent:
            agent, origin = build()
            self.journal = Journal.open(agent, comms.ranks, origin)
            return agent

        if comms.solver is None:
            self._agent = logged()
        else:
            self._agent = Agent.__new__(Agent)
            spread(self._agent, comms.solver, comms.ranks.comm, logged)
            comms.solver.front = self.journal
        super().__init__(self._agent, comms)
        self._steps = self._agent.config["run"]["steps"]
        if self.journal and not comms.solver:
            self._stepper = self.journal

    @classmethod
    def create(
        cls,
        result: int,
        path: bytes | None,
        overrides: bytes | None,
        comm: int,
        flags: int,
        solver_comm: int,
    ) -> Self:
        comms = Communicators(comm, solver_comm)

        def build() -> tuple[Agent, Path | None]:
            with comms.ranks.together():
                require(result, "agent")
                [fortran] = read_flags(flags, Flag.COLUMN_MAJOR)
                file, changes = ConfigFile.read(read_path(path)), read_overrides(overrides)
            return create_agent(file, changes, comms.ranks, fortran=fortran)

        return cls._open(result, comms, build)

    @classmethod
    def load(
        cls,
        result: int,
        path: bytes | None,
        overrides: bytes | None,
        comm: int,
        flags: int,
        solver_comm: int,
    ) -> Self:
        comms = Communicators(comm, solver_comm)

        def build() -> tuple[Agent, Path | None]:
            with comms.ranks.together():
                require(result, "agent")
                allow_code, _ = read_flags(flags, Flag.ALLOW_CODE, Flag.COLUMN_MAJOR)
                name, changes = read_path(path), read_overrides(overrides)
            own = comms.ranks.comm
            return Agent.load(name, overrides=changes, comm=own, allow_code=allow_code), Path(name)

        return cls._open(result, comms, build)

    @classmethod
    def _open(
        cls, result: int, comms: Communicators, build: Callable[[], tuple[Agent, Path | None]]
    ) -> Self:
        with comms.closed_on_failure(), comms.of_the_solver("construction"):
            if comms.solver and comms.solver.ranks.rank:  # The first rank's `build` checks its own.
                require(result, "agent")
            return cls(comms, build)

    def save(self, path: bytes | None, metadata: bytes | None, flags: int) -> None:
        with self._ranks.together("save"):
            [without_store] = read_flags(flags, Flag.WITHOUT_STORE)
            name, data = read_path(path), read_metadata(metadata)
        self._agent.save(name, store=not without_store, metadata=data)

    def add(
        self,
        obs: int,
        action: int,
        reward: int,
        next_obs: int,
        terminated: int,
        truncated: int,
        ids: int,
        cost: int,
    ) -> None:
        rewards, *flags = _outcome(reward, terminated, truncated)
        before, after = self._observations.read(obs), self._observations.read(next_obs)
        actions = self._actions.read(action)
        streams, costs = array_at(ids, "ids"), array_at(cost, "cost")
        self._stepper.add(before, actions, rewards, after, *flags, ids=streams, cost=costs)

    def add_store(self, source: Self) -> None:
        holds_it = self.comms.solver is None or self.comms.solver.own is not None
        self._stepper.add_store(source._agent.store if holds_it else None)

    def done(self, result: int) -> bool:
        require(result, "done")
        steps = self._steps
        return steps is not None and self._agent.steps >= steps

    def update(self, force: int) -> int:
        return bool(self._stepper.update(force=bool(force)))

    def value(self, obs: int, value: int, action: int, flags: int) -> None:
        [history] = read_flags(flags, Flag.HISTORY)
        observation, actions = self._observations.read(obs), self._actions.read(action)
        write_result(value, "value", self._agent.value(observation, actions, history=history))

    def action_values(self, obs: int, values: int, flags: int) -> None:
        [history] = read_flags(flags, Flag.HISTORY)
        result = self._agent.action_values(self._observations.read(obs), history=history)
        write_result(values, "values", result, own_rank=1)

    def policy(self, result: int) -> HostPolicy:
        require(result, "policy")
        return HostPolicy(self._agent.policy())

    def saves(self) -> bool:
        return self.journal is not None and self.journal.saves

    def close(self) -> None:
        if self.journal:
            self.journal.finish()
            self.journal.close()


def _outcome(reward: int, terminated: int, truncated: int) -> tuple[Any, Any, Any]:
    return (
        array_at(reward, "reward"),
        array_at(terminated, "terminated", False),
        array_at(truncated, "truncated", False),
    )
