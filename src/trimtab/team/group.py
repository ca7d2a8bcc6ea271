"""One policy of a team: an agent with a stream for each of its seats in each environment copy."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trimtab import undo
from trimtab.agent.assembly import build_model
from trimtab.agent.core import Core
from trimtab.agent.imported import with_graphs_alone
from trimtab.agent.policy import Policy, Trained
from trimtab.agent.queries import Queries
from trimtab.algorithms.base import Mode
from trimtab.config.config import Config
from trimtab.data.ranges import Ranges
from trimtab.data.ring import Steps
from trimtab.encoders import Custom
from trimtab.learning.model import Decision, Model
from trimtab.learning.progress import Plan
from trimtab.ranks import Ranks
from trimtab.spaces.spec import Array, Leaves
from trimtab.streams.call_checker import CallChecker
from trimtab.streams.index import Call
from trimtab.streams.recorder import Recorder
from trimtab.streams.streams import CLOSED
from trimtab.team.central import OWN, Seats, View, blanks, stacks_of
from trimtab.team.config import Name


class _SeatCall(Call):
    """A call whose messages name agents, not stream ids."""

    agents: Sequence[Name]

    def name(self, flags: Array) -> str:
        assert self.ids is not None
        number, seat = divmod(int(self.ids[flags][0]), len(self.agents))
        return f"agent {self.agents[seat]!r}" + (f" in copy {number}" if number else "")


class Move(NamedTuple):
    """Actions that are chosen, and not yet recorded."""

    live: Array
    call: Call
    plan: Plan | None
    decision: Decision


class Group:
    """`act` and `observe` come in halves, so that every policy is checked before any changes.

    `agents` are all those of its `role`, and `seats` flags the ones that this policy acts for.
    `own` is the config of the actor alone. Without a `view`, it is the whole config.
    """

    def __init__(
        self,
        role: str,
        agents: Sequence[Name],
        seats: Array,
        own: Config,
        view: View | None,
        critic_encoder: Any,
        ranks: Ranks,
    ) -> None:
        self.role, self.agents, self.seats = role, list(agents), seats
        self.view = view
        self.core = Core(own if view is None else view.config(own, critic_encoder), ranks)
        self._own = with_graphs_alone(own)
        self.problem = self.core.problem if view is None else own.problem()
        if view is not None:
            unscaled = self.core.problem.unscaled
            self.problem.unscaled = frozenset(i for i, at in enumerate(view.own) if at in unscaled)
        self.normalized = self.core.config.normalize_observations
        self.checker = CallChecker(self.problem, normalized=self.normalized)
        self._blank_obs = blanks(self.problem.observation)
        self._blank_action = blanks(self.problem.action)
        self._queries = Queries(self.core)

    def __getstate__(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if name != "_alone"}

    @property
    def own_agents(self) -> list[Name]:
        """Those that this policy acts for."""
        return list(itertools.compress(self.agents, self.seats))

    def empty_seats(self, copies: int) -> Seats:
        """Of the whole role, to be filled in."""
        shape = copies, len(self.agents)
        obs = [np.full(shape + leaf.shape, leaf) for leaf in self._blank_obs]
        return Seats(obs, np.zeros(shape, bool), np.zeros(shape, bool))

    def empty_actions(self, copies: int) -> Leaves:
        """Of the whole role, to be filled in."""
        shape = copies, len(self.agents)
        return [np.full(shape + leaf.shape, leaf) for leaf in self._blank_action]

    def _call(self, flags: Array, recorder: Recorder | None = None) -> Call:
        ids = np.flatnonzero(flags)
        call = _SeatCall(*(recorder or self.core.acting).streams.call(ids.shape, ids))
        call.agents = self.agents
        return call

    def choose(self, seats: Seats) -> Move:
        """Choose for the live seats. Only the random generator moves."""
        live, width = seats.live & self.seats, len(seats.live) * int(self.seats.sum())
        core, streams, call = self.core, self.core.acting.streams, self._call(live)
        frames = [leaf[live] for leaf in seats.obs]
        if self.view is not None:
            # The actor needs only `own`. `commit` writes the rest, once everyone has acted.
            rest = dict(enumerate(streams.newest(call)))
            if (starting := streams.phase[call.slots] == CLOSED).any():
                for position, leaf in rest.items():
                    leaf[starting] = self.view.blanks[position]
            frames = self.view.joined(frames, rest)
        core.acting.expect_act(call, frames)
        # Sizes follow all the seats, whoever happens to be there at the start.
        plan = core.progress.plan(width, "act", ragged=True)
        undo.keep_generator(core.rng)
        decision = core.model.act(
            streams.stacks(call),
            streams.carry[call.slots],
            "explore",
            core.progress.now(plan),
            core.rng,
            steady=call.size == width,
        )
        return Move(live, call, plan, decision)

    def commit(self, move: Move, everyone: Mapping[str, Seats], state: Leaves) -> None:
        core, recorder, (live, call, plan, decision) = self.core, self.core.acting, move
        core.progress.adopt(plan)
        if self.view is not None:
            recorder.amend(call, self.view.compose(everyone, state, *np.nonzero(live)))
            if core.model.remembers:  # The critic's memory must come from the finished frame.
                streams = recorder.streams
                _, carry = core.model.ask("value", streams.stacks(call), streams.carry[call.slots])
                decision = decision._replace(carry=carry)
        recorder.acted(call, *decision)
        core.trainer.acted(recorder.rows(call), decision.action)

    def add_actions(self, everyone: Mapping[str, Seats], state: Leaves) -> None:
        """As `choose` and `commit`, for actions that were given. A break starts a new episode."""
        core, recorder, seats = self.core, self.core.adding, everyone[self.role]
        live, width = seats.live & self.seats, len(seats.live) * int(self.seats.sum())
        frames, action = ([leaf[live] for leaf in part] for part in (seats.obs, seats.action or ()))
        core.progress.adopt(core.progress.plan(width, "add", ragged=True))
        call = self._call(live, recorder)
        if self.problem.mask is not None:
            self.checker.action(self.problem.action.nest(action), (call.size,), frames)
        if self.view is None:
            recorder.resume(call, frames)
        else:  # The others' actions are new, so they are no break.
            rest, newest = (
                self.view.compose(everyone, state, *np.nonzero(live)),
                recorder.streams.newest(call),
            )
            theirs = [i for others in self.view.others.values() for i in others.action]
            recorder.resume(call, self.view.joined(frames, rest | {i: newest[i] for i in theirs}))
            recorder.amend(call, {i: rest[i] for i in theirs})
        recorder.acted(call, action, None, None)

    def record(
        self,
        recorder: Recorder,
        acted: Array,
        steps: Steps,
        lost: Array,
        everyone: Mapping[str, Seats],
        state: Leaves,
    ) -> None:
        """Store the outcomes of the seats that `acted`. The arrays hold all seats."""
        obs = [leaf[acted] for leaf in steps.next_obs]
        if self.view is not None:
            obs = self.view.joined(obs, self.view.compose(everyone, state, *np.nonzero(acted)))
        ours = Steps([], steps.reward[acted], steps.terminated[acted], steps.truncated[acted], obs)
        recorder.record(self._call(acted, recorder), ours, lost[acted] if lost.any() else None)

    def draw_actions(self, groups: Mapping[str, "Group"], stacks: Leaves) -> None:
        """Write what the current policies would do into the newest frames of `stacks`."""
        assert self.view is not None
        for role, where in self.view.others.items():
            (rows, columns), theirs = stacks_of(stacks, where)
            for group in (group for group in groups.values() if group.role == role):
                # The viewer's own seat is left out of its role's stack.
                seats = group.seats
                seats = np.delete(seats, self.seats.argmax()) if role == self.role else seats
                if (its := seats[columns]).any():
                    drawn = group._draw([leaf[its] for leaf in theirs], self.core.rng)
                    for position, action in zip(where.action, drawn, strict=True):
                        stacks[position][rows[its], -1, columns[its]] = action

    def _draw(self, own: Leaves, rng: np.random.Generator) -> Leaves:
        assert self.view is not None
        core, leading = self.core, own[0].shape[:2]
        stacks = self.view.joined(own, dict(enumerate(self.view.spec.zeros(*leading))))
        # A deterministic policy's noise is only for exploring.
        mode: Mode = "greedy" if core.config.algorithm.deterministic else "sample"
        carry = np.zeros((leading[0], core.model.carry_size), np.float32)
        return core.model.act(stacks, carry, mode, core.progress.now(), rng).action

    def predict(self, own: Any, sample: bool, seed: int | None, history: bool) -> Any:
        obs = own if self.view is None else {OWN: own}
        return self._queries.predict(obs, sample, seed, history)

    def values(self, live: Array, everyone: Mapping[str, Seats], state: Leaves) -> Array:
        """The critic's answer for each `live` seat."""
        seats = everyone[self.role]
        obs = [leaf[live] for leaf in seats.obs]
        if self.view is not None:
            obs = self.view.joined(obs, self.view.compose(everyone, state, *np.nonzero(live)))
        action = None
        if seats.action is not None and self.core.config.algorithm.off_policy:
            action = self.problem.action.nest([leaf[live] for leaf in seats.action])
        return self._queries.value(self.core.problem.observation.nest(obs), action, False)

    @cached_property
    def _alone(self) -> tuple[Config, Model]:
        """The actor's config and networks. Every policy shares these, and their compilations."""
        algorithm = self.core.config.algorithm
        if isinstance(getattr(algorithm, "critic", None), Custom):
            algorithm = algorithm.replace(critic=None)  # It expects the composed observation.
        is_all_unscaled = self.problem.unscaled and not self.problem.normalized(self.normalized)
        config = self._own.replace(
            algorithm=algorithm,
            observation=self.problem.observation.space,
            # Leaves that only a PyTorch critic kept unscaled must stay so without it.
            normalize_observations=False if is_all_unscaled else self.normalized,
            normalize_rewards=False,
        )
        return config, build_model(config, self.problem)

    def actor(self, metadata: Any) -> Policy:
        """The policy on the agent's own observation, with no trace of the team."""
        if self.view is None:
            return self._queries.policy(metadata)
        config, trained = self._alone[0], self.core.model
        model = self._alone[1].frozen()
        model.restore(trained.frozen().state())
        for position, running in model.normalizers.leaves.items():
            running.use(trained.normalizers.leaves[self.view.own[position]].settled)
        seed, steps = int(self.core.query_rng.integers(2**63)), self.core.progress.steps
        seen = self.core.ranges().by_leaf
        ranges = Ranges({i: seen[at] for i, at in enumerate(self.view.own) if at in seen})
        trained_alone = Trained(config, self.problem, model, steps, ranges)
        return Policy(trained_alone, copy.deepcopy(metadata), seed)
