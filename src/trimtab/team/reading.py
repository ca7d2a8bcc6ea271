"""From a call's dicts, keyed by agent, to arrays by role. Nothing here changes any state."""

import math
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Space

from trimtab.data.ring import Steps
from trimtab.envs.adapters.copies import about
from trimtab.errors import ContractError, suggest
from trimtab.spaces.arguments import check_flag_shape, read_flag
from trimtab.spaces.notation import shape_text
from trimtab.spaces.reader import Reader, Reading
from trimtab.spaces.spec import Array, Leaves, Shape, Spec
from trimtab.streams.call_checker import check_leading
from trimtab.team.central import Seats
from trimtab.team.config import Name
from trimtab.team.group import Group


class TeamCallChecker:
    """`ignores_state` is for a team whose critics are independent.

    A `limit` that is one number holds for the state too. Paths name an agent's own leaves.
    """

    def __init__(
        self,
        groups: Mapping[str, Group],
        state: Space[Any] | None,
        limit: float | Mapping[str, float] | None,
        *,
        ignores_state: bool,
    ) -> None:
        self._groups, self._ignores_state = groups, ignores_state
        self._places = {
            agent: (role, seat)
            for role, group in groups.items()
            for seat, agent in enumerate(group.agents)
        }
        self._actions = {role: Reader(group.problem.action) for role, group in groups.items()}
        self._state = None
        if state is not None and not ignores_state:
            spec, normalized = Spec(state, "state"), next(iter(groups.values())).normalized
            leaves = range(len(spec.leaves))
            limits = dict.fromkeys(leaves, limit) if isinstance(limit, float) else None
            self._state = Reader(spec, as_float32=() if normalized else leaves, limits=limits)

    @property
    def has_state(self) -> bool:
        return self._state is not None

    def place(self, agent: Any, where: str = "") -> tuple[str, int]:
        """An agent's role, and its seat there."""
        if not isinstance(agent, Hashable) or agent not in self._places:
            raise ContractError(
                f"{where}there is no agent {agent!r}. {suggest(agent, self._places)}"
            )
        return self._places[agent]

    def keyed(self, value: Any, name: str) -> Mapping[Any, Any]:
        if not isinstance(value, Mapping):
            cure = " Unpack it: `obs, infos = env.reset()`." if isinstance(value, tuple) else ""
            raise ContractError(
                f"{name}: expected a dict keyed by agent, got a {type(value).__name__}.{cure}"
            )
        for agent in value:
            self.place(agent, f"{name}: ")
        return value

    def observations(self, obs: Any, live: Any) -> tuple[Shape, dict[str, Seats]]:
        """What actions are to be chosen on, and its leading axes."""
        flags = {} if live is None else self.keyed(live, "live")
        readings: dict[Name, tuple[Reading, Array]] = {}
        for agent, value in self.keyed(obs, "observation").items():
            with about(agent):
                there = read_flag(flags.get(agent, True), "live")
                if there.ndim or there:
                    checker = self._groups[self._places[agent][0]].checker
                    with _flags_called_live():
                        readings[agent] = checker.where_live(value, there), there
        leading = next((reading.leading for reading, _ in readings.values()), ())
        copies = math.prod(leading)
        everyone = {role: group.empty_seats(copies) for role, group in self._groups.items()}
        for agent, (reading, there) in readings.items():
            role, seat = self._places[agent]
            with about(agent):
                _check_copies("observation", reading.leading, leading)
            everyone[role].live[:, seat] = there.reshape(-1)
            for table, leaf in zip(everyone[role].obs, reading.arrays, strict=True):
                table[:, seat] = leaf
        return leading, everyone

    def outcomes(
        self, given: Mapping[str, Any], live: Any, leading: Shape, acted: Mapping[str, Array]
    ) -> dict[str, tuple[Seats, Steps, Array]]:
        """By role: who is where now, the outcomes, and which final observations were lost."""
        obs = self.keyed(given["observation"], "observation")
        flags = {} if live is None else self.keyed(live, "live")
        for name, value in given.items():
            if isinstance(value, Mapping):
                self.keyed(value, name)
        outcomes = {}
        for role, group in self._groups.items():
            seats = group.empty_seats(math.prod(leading))
            terminated, lost = np.zeros_like(seats.live), np.zeros_like(seats.live)
            steps = Steps([], np.zeros(lost.shape), terminated, seats.truncated, seats.obs)
            for seat, agent in enumerate(group.agents):
                waits = acted[role][:, seat]
                if agent not in obs and not waits.any():
                    continue
                with about(agent):
                    reading, one = _outcome(group, agent, given, flags, waits.reshape(leading))
                steps.reward[:, seat], terminated[:, seat] = one.reward, one.terminated
                seats.live[:, seat], seats.truncated[:, seat] = ~one.terminated, one.truncated
                if reading.lost is not None:
                    lost[:, seat] = reading.lost
                for table, leaf in zip(seats.obs, reading.arrays, strict=True):
                    table[:, seat] = leaf
            outcomes[role] = seats, steps, lost
        return outcomes

    def with_actions(
        self, everyone: Mapping[str, Seats], actions: Any, leading: Shape
    ) -> dict[str, Seats]:
        """With each agent's action in its seat. It needs none in the copies that it is not in."""
        actions, seated = self.keyed(actions, "actions"), {}
        for role, group in self._groups.items():
            live, tables = everyone[role].live, group.empty_actions(math.prod(leading))
            for seat in np.flatnonzero(live.any(axis=0)):
                with about(agent := group.agents[seat]), _flags_called_live():
                    if agent not in actions:
                        raise ContractError("actions: it has an observation, and no action.")
                    absent = ~live[:, seat].reshape(leading)
                    reading = self._actions[role].read(
                        actions[agent], absent if absent.any() else None
                    )
                    check_leading("action", reading.leading, leading)
                for table, leaf in zip(tables, reading.arrays, strict=True):
                    table[:, seat] = leaf
            seated[role] = everyone[role]._replace(action=tables)
        return seated

    def state(self, state: Any, leading: Shape, needed: Array) -> Leaves:
        """`needed` flags the copies in which a critic will look at it."""
        if self._state is None:
            if state is not None and not self._ignores_state:
                raise ContractError("state: the team was built without a `state_space`.")
            return []
        if state is None and needed.any():
            raise ContractError("state: the team has a `state_space`, so pass state=env.state().")
        reading = self._state.read(state, None if needed.all() else ~needed.reshape(leading))
        _check_copies("state", reading.leading, leading)
        return reading.arrays


def _outcome(
    group: Group, agent: Name, given: Mapping[str, Any], live: Mapping[Any, Any], waits: Array
) -> tuple[Reading, Steps]:
    """One agent's outcome, which counts as terminated in the copies that it is not in."""
    leading, acted, own = waits.shape, bool(waits.any()), {}
    for name, value in given.items():
        if isinstance(value, Mapping) and agent not in value:
            if acted and name in ("observation", "reward"):
                raise ContractError(
                    f"observe: it has acted, so it needs its {name}, even if it has finished."
                )
            own[name] = np.zeros(leading)
        else:
            own[name] = value[agent] if isinstance(value, Mapping) else value
    there = read_flag(live.get(agent, waits if acted else True), "live")
    if (waits & ~check_flag_shape(there, leading, "live")).any():
        raise ContractError("live: it has acted, so it is live up to its final observation.")
    over = check_flag_shape(read_flag(own["terminated"], "terminated"), leading, "terminated")
    reading, steps = group.checker.outcome(
        own["observation"], own["reward"], over | ~there, own["truncated"]
    )
    _check_copies("observation", reading.leading, leading)
    return reading, steps


@contextmanager
def _flags_called_live() -> Iterator[None]:
    """A reader knows the flags that excuse a value as `terminated`."""
    try:
        yield
    except ContractError as error:
        raise ContractError(re.sub("^terminated:", "live:", str(error))) from None


def _check_copies(name: str, got: Shape, expected: Shape) -> None:
    if got != expected:
        raise ContractError(
            f"{name}: expected the leading axes {shape_text(expected)}, got {shape_text(got)}. "
            "They count the copies of the environment, so they are the same throughout."
        )
