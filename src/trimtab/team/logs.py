"""Recorded steps for a team: from a store for each agent, to a store for each policy."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trimtab.data.episodes import steps_by_episode
from trimtab.data.ring import Ring
from trimtab.data.store import Store, ring_of
from trimtab.envs.adapters.copies import about
from trimtab.errors import ContractError
from trimtab.spaces.spec import Array, Leaves
from trimtab.streams.logs import checked_ring
from trimtab.team.central import Seats
from trimtab.team.config import Name
from trimtab.team.group import Group
from trimtab.team.reading import TeamCallChecker

_SAME_GAME = "A central critic needs each agent's store to hold the same episodes, in one order."


class _Part(NamedTuple):
    """One agent's steps, episode after episode."""

    ring: Ring
    rows: Array
    lengths: Array


def stores_by_policy(
    groups: Mapping[str, Group], checker: TeamCallChecker, stores: Any, state: Any
) -> dict[str, Store]:
    rings = {}
    for agent, store in checker.keyed(stores, "add_store").items():
        role, _ = checker.place(agent)
        group = next(group for group in groups.values() if group.role == role)
        with about(agent):
            rings[agent] = checked_ring(store, group.problem, group.checker, "add_store")
    if any(group.view for group in groups.values()):
        return _Game(groups, checker, rings, state).stores()
    return {
        name: Store(group.core.log_ring([rings[a] for a in group.own_agents if a in rings]))
        for name, group in groups.items()
    }


class _Game:
    """The agents' steps side by side. Each step of the game stands where a copy of it would."""

    def __init__(
        self,
        groups: Mapping[str, Group],
        checker: TeamCallChecker,
        rings: Mapping[Name, Ring],
        state: Any,
    ) -> None:
        self._groups, roles = groups, {group.role: group for group in groups.values()}
        if missing := [a for group in roles.values() for a in group.agents if a not in rings]:
            raise ContractError(f"add_store: there is no store for {missing[0]!r}. {_SAME_GAME}")
        self._parts = {agent: _part(ring) for agent, ring in rings.items()}
        lengths = _common_lengths(self._parts)
        self._starts, size = np.cumsum(lengths) - lengths, int(lengths.sum())
        self._next = {role: group.empty_seats(size) for role, group in roles.items()}
        self._now = {
            role: group.empty_seats(size)._replace(action=group.empty_actions(size))
            for role, group in roles.items()
        }
        for role, group in roles.items():
            for seat, agent in enumerate(group.agents):
                self._seat(role, seat, self._parts[agent])
        self._state, self._next_state = _states(checker, state, lengths)

    def _steps(self, part: _Part) -> Array:
        """The steps of the game that the agent's own are."""
        shift = self._starts - (np.cumsum(part.lengths) - part.lengths)
        steps: Array = np.arange(len(part.rows)) + np.repeat(shift, part.lengths)
        return steps

    def _seat(self, role: str, seat: int, part: _Part) -> None:
        (ring, rows, lengths), steps = part, self._steps(part)
        now, after = self._now[role], self._next[role]
        terminated, successors = ring.gather([ring.terminated, ring.next], rows)
        values = ring.gather([*ring.observations, *ring.actions], rows)
        values += ring.gather(ring.observations, successors)
        for table, leaf in zip([*now.obs, *(now.action or ()), *after.obs], values, strict=True):
            table[steps, seat] = leaf
        now.live[steps, seat], after.live[steps, seat] = True, ~terminated
        last = np.cumsum(lengths) - 1
        after.truncated[steps[last], seat] = ~terminated[last]

    def stores(self) -> dict[str, Store]:
        return {
            name: Store(group.core.log_ring([self._ring(group, a) for a in group.own_agents]))
            for name, group in self._groups.items()
        }

    def _ring(self, group: Group, agent: Name) -> Ring:
        view, part, seat = group.view, self._parts[agent], group.agents.index(agent)
        assert view is not None
        if not len(steps := self._steps(part)):
            return group.core.log_ring([])
        ends = steps[np.cumsum(part.lengths) - 1]

        def seen(everyone: Mapping[str, Seats], state: Leaves, at: Array) -> Any:
            own = [leaf[at, seat] for leaf in everyone[group.role].obs]
            rest = view.compose(everyone, state, at, np.full(len(at), seat))
            return view.spec.nest(view.joined(own, rest))

        after, spec = self._next[group.role], group.problem.action
        store = Store.from_arrays(
            seen(self._now, self._state, steps),
            spec.nest([leaf[steps, seat] for leaf in self._now[group.role].action or ()]),
            part.ring.reward[part.rows % part.ring.capacity],
            ~after.live[steps, seat],
            after.truncated[steps, seat],
            convention="action_follows",
            final_observations=seen(self._next, self._next_state, ends),
            observation_space=view.spec.space,
            action_space=spec.space,
        )
        return ring_of(store)


def _part(ring: Ring) -> _Part:
    rows, last = steps_by_episode(ring)
    return _Part(ring, rows, np.diff(last, prepend=-1))


def _common_lengths(parts: Mapping[Name, _Part]) -> Array:
    """Of the game's episodes. All start together, and only one that terminates may leave early."""
    first, count = next((agent, len(part.lengths)) for agent, part in parts.items())
    for agent, part in parts.items():
        if len(part.lengths) != count:
            raise ContractError(
                f"add_store: {first!r} has {count:,} episodes, and {agent!r} has "
                f"{len(part.lengths):,}. {_SAME_GAME}"
            )
    lengths: Array = np.max([part.lengths for part in parts.values()], axis=0)
    for agent, (ring, rows, own) in parts.items():
        terminated = ring.terminated[rows[np.cumsum(own) - 1] % ring.capacity]
        for episode in np.flatnonzero((own < lengths) & ~terminated):
            raise ContractError(
                f"add_store: episode {episode:,} has {lengths[episode]:,} steps, and {agent!r} has "
                f"{own[episode]:,} without terminating. {_SAME_GAME} For agents that join late, "
                "use add."
            )
    return lengths


def _states(checker: TeamCallChecker, given: Any, lengths: Array) -> tuple[Leaves, Leaves]:
    """Before and after each step."""
    if given is None or not checker.has_state:
        return checker.state(given, (), np.array(len(lengths) > 0)), []
    if not isinstance(given, Sequence | np.ndarray) or len(given) != len(lengths):
        raise ContractError(
            f"state: expected a list with the states of each of the {len(lengths):,} episodes."
        )
    episodes = []
    for number, (states, length) in enumerate(zip(given, lengths.tolist(), strict=True)):
        try:
            episodes.append(checker.state(states, (length + 1,), np.ones(length + 1, bool)))
        except ContractError as error:
            first_sentence = str(error).partition(" They count")[0]
            raise ContractError(
                f"episode {number:,}, which needs its final state too: {first_sentence}"
            ) from None
    leaves = list(zip(*episodes, strict=True))
    before = [np.concatenate([states[:-1] for states in leaf]) for leaf in leaves]
    return before, [np.concatenate([states[1:] for states in leaf]) for leaf in leaves]
