"""What a central critic sees: one declared observation, of which the actor gets only `own`.

    own: the agent's observation
    others: {role: {observation, alive, action}}, with a first axis over its other agents
    state: the environment's global state

Stacking by role gives every agent of a role the same structure.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete, Tuple

from trimtab.config.config import Config
from trimtab.errors import ConfigError
from trimtab.spaces.kinds import Complex
from trimtab.spaces.problem import Problem
from trimtab.spaces.reader import Reader
from trimtab.spaces.spec import Array, Composed, Leaves, Spec

OWN = "own"


class Seats(NamedTuple):
    """One role's agents in every copy of the environment. Arrays are `[copies, agents, ...]`."""

    obs: Leaves
    live: Array
    """Who is there, and has not terminated."""
    truncated: Array
    action: Leaves | None = None


class Others(NamedTuple):
    """Where one role's agents lie among the leaves of the composed observation."""

    observation: list[int]
    alive: int
    action: list[int]


class CentralConfig(Config):
    def problem(self) -> Problem:
        problem = super().problem()
        problem.actor_root = (OWN,)
        return problem


def blanks(spec: Spec) -> Leaves:
    """What stands for an absent value: zero, or the bound that is nearest to it."""
    sample = Reader(spec, optional=range(len(spec.leaves))).read(None).arrays
    return [leaf[0, ...] for leaf in sample]


class View:
    """The composed observation of the role `name`, among `problems` with `sizes` agents each."""

    def __init__(
        self,
        name: str,
        problems: Mapping[str, Problem],
        sizes: Mapping[str, int],
        state: Space[Any] | None,
        with_actions: bool,
    ) -> None:
        self._name, self._own = name, problems[name]
        seen: dict[str, Space[Any]] = {}
        for role, problem in problems.items():
            if count := sizes[role] - (role == name):
                parts = {
                    "observation": _stacked(problem.observation.space, count),
                    "alive": MultiBinary(count),
                }
                if with_actions:
                    parts["action"] = _stacked(problem.action.space, count)
                seen[role] = Dict(parts)
        spaces = {OWN: self._own.observation.space, "others": Dict(seen) if seen else None}
        spaces["state"] = state
        self.spec = Spec(
            Composed({k: v for k, v in spaces.items() if v is not None}), "observation"
        )
        self.own, self._state = self._under(OWN), self._under("state")
        self.others = {
            role: Others(
                self._under("others", role, "observation"),
                self._under("others", role, "alive")[0],
                self._under("others", role, "action"),
            )
            for role in seen
        }
        self.blanks = blanks(self.spec)

    def _under(self, *path: str) -> list[int]:
        return [i for i, leaf in enumerate(self.spec.leaves) if leaf.path[: len(path)] == path]

    def config(self, own: Config, critic_encoder: Any) -> Config:
        """`own`, with its paths moved under `own` and everything else kept from the actor."""
        hidden = sorted({str(leaf.path[0]) for leaf in self.spec.leaves} - {OWN})
        if not isinstance(critic_encoder, dict | None) or any(
            path.partition("/")[0] not in hidden for path in critic_encoder or ()
        ):
            reason = f"expected a dict of encoders by paths that start with one of {hidden}."
            raise ConfigError(reason, ("team", "critic_encoder"))
        branches = own.encoder if isinstance(own.encoder, dict) else {"": own.encoder}
        encoder = {_moved(path): item for path, item in branches.items() if item is not None}
        changes = {
            "observation": self.spec.space,
            "mask": None if own.mask is None else _moved(own.mask),
            "critic_only": (*hidden, *map(_moved, own.critic_only)),
            "observation_limit": None,  # Each part was checked as it came.
            "encoder": encoder | (critic_encoder or {}) or None,
        }
        return CentralConfig.parse(dict(own) | changes)

    def compose(
        self, everyone: Mapping[str, Seats], state: Leaves, copies: Array, seats: Array
    ) -> dict[int, Array]:
        """The leaves other than `own`, by position, for the agents at `copies` and `seats`."""
        leaves = {i: values[copies] for i, values in zip(self._state, state, strict=True)}
        cut_off = everyone[self._name].truncated[copies, seats, None]
        for role, where in self.others.items():
            theirs = everyone[role]
            columns = np.arange(len(self.blanks[where.alive]))
            if role == self._name:
                columns = columns + (columns >= seats[:, None])
            index = copies[:, None], columns
            # An agent that is cut off bootstraps from a game in which those cut off with it go on.
            alive = theirs.live[index] & (cut_off | ~theirs.truncated[index])
            leaves[where.alive] = alive.astype(np.int8)
            sources = dict(zip(where.observation, theirs.obs, strict=True))
            if theirs.action is not None and where.action:
                sources |= zip(where.action, theirs.action, strict=True)
            else:
                for i in where.action:  # The next `act` writes these, or else `draw_actions`.
                    leaves[i] = np.repeat(self.blanks[i][None], len(copies), axis=0)
            for i, values in sources.items():
                leaves[i] = values[index]
                leaves[i][~alive] = self.blanks[i][0]
        return leaves

    def joined(self, own: Leaves, rest: Mapping[int, Array]) -> Leaves:
        """All leaves in their order."""
        leaves = {**rest, **dict(zip(self.own, own, strict=True))}
        return [leaves[i] for i in range(len(self.blanks))]


def stacks_of(stacks: Sequence[Array], where: Others) -> tuple[tuple[Array, Array], Leaves]:
    """The rows and columns of the live others in composed frame stacks, and their own stacks."""
    alive = stacks[where.alive] != 0
    rows, columns = np.nonzero(alive[:, -1])
    theirs = [stacks[i][rows, :, columns] for i in where.observation]
    for age in range(alive.shape[1] - 2, -1, -1):  # A newcomer's first frame fills its stack.
        absent = ~alive[rows, age, columns]
        for stack in theirs:
            stack[absent, age] = stack[absent, age + 1]
    return (rows, columns), theirs


def _moved(path: str) -> str:
    return f"{OWN}/{path}" if path else OWN


def _stacked(space: Space[Any], count: int) -> Space[Any]:
    """Gymnasium's `batch_space` would turn categories into numbers."""
    if isinstance(space, Dict):
        return Dict([(key, _stacked(member, count)) for key, member in space.items()])
    if isinstance(space, Tuple):
        return Tuple([_stacked(member, count) for member in space.spaces])
    [leaf] = Spec(space, "observation").leaves
    shape = (count, *leaf.shape)
    if leaf.kind in ("complex", "binary"):
        return MultiBinary(shape) if leaf.discrete else Complex(shape, leaf.dtype)
    low, high = (np.broadcast_to(bound, shape).copy() for bound in (leaf.low, leaf.high))
    if leaf.discrete:
        return MultiDiscrete(high - low + 1, leaf.dtype.type, start=low)
    return Box(low, high, shape, leaf.dtype.type)
